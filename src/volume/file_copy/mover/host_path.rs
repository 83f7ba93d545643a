//! Where on its node the kubelet mounts a pod's volume.

use std::path::Path;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::volume::workload::{VolumeSource, VolumeType};

pub(crate) fn empty_dir_path(kubelet: &Path, pod_uid: &str, volume: &str) -> String {
    below_pod(kubelet, pod_uid, &format!("empty-dir/{volume}"))
}

/// `None` for a type whose folder Ark does not know.
pub(crate) fn pv_path(kubelet: &Path, pod_uid: &str, pv: &PersistentVolume) -> Option<String> {
    use VolumeType::*;
    let name = pv.name_any();
    let folder = match VolumeSource::of_pv(pv).kind? {
        HostPath => return Some(pv.spec.as_ref()?.host_path.as_ref()?.path.clone()),
        Local => format!("local-volume/{name}"),
        plugin @ (Nfs | Iscsi | Fc) => format!("{}/{name}", plugin.as_ref()),
        // The kubelet now mounts these in-tree types through their CSI drivers.
        Csi | AwsElasticBlockStore | GcePersistentDisk | AzureDisk | AzureFile | Cinder | VsphereVolume
        | PortworxVolume => format!("csi/{name}/mount"),
        _ => return None,
    };
    Some(below_pod(kubelet, pod_uid, &folder))
}

fn below_pod(kubelet: &Path, pod_uid: &str, folder: &str) -> String {
    kubelet.join(format!("pods/{pod_uid}/volumes/kubernetes.io~{folder}")).to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn each_volume_type_has_its_folder() {
        let path = |spec: Value| {
            let pv = from_value(json!({"metadata": {"name": "pv"}, "spec": spec})).unwrap();
            pv_path("/k/".as_ref(), "u", &pv).map(|path| path.replace("/k/pods/u/volumes/kubernetes.io", ""))
        };
        assert_eq!(empty_dir_path("/k/".as_ref(), "u", "cache"), "/k/pods/u/volumes/kubernetes.io~empty-dir/cache");
        assert_eq!(path(json!({"csi": {}})).unwrap(), "~csi/pv/mount");
        assert_eq!(path(json!({"gcePersistentDisk": {}})).unwrap(), "~csi/pv/mount");
        assert_eq!(path(json!({"nfs": {}})).unwrap(), "~nfs/pv");
        assert_eq!(path(json!({"hostPath": {"path": "/srv/a"}})).unwrap(), "/srv/a");
        assert_eq!(path(json!({"flexVolume": {}})), None);
    }
}
