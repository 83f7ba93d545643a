//! Pods as far as volumes care, and where the kubelet mounts their volumes.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value;

use super::objects::{Kind, Objects};
use super::user::User;
use crate::api::labels;
use crate::api::labels::annotation;
use crate::cluster::Cluster;
use crate::json::{self, list, text};

/// Volume types that Kubernetes fills by itself.
const GENERATED: [&str; 6] = ["secret", "configMap", "projected", "downwardAPI", "image", "gitRepo"];
/// In-tree types that the kubelet now mounts through their CSI drivers.
const MIGRATED: [&str; 7] = [
    "awsElasticBlockStore",
    "gcePersistentDisk",
    "azureDisk",
    "azureFile",
    "cinder",
    "vsphereVolume",
    "portworxVolume",
];

#[derive(Clone, Debug)]
pub(super) struct Pod {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) node: String,
    pub(super) phase: String,
    pub(super) runtime_class: String,
    /// Without the generated ones, unless an annotation names them.
    pub(super) volumes: Vec<PodVolume>,
    /// Names in the opt-in annotation that match no volume.
    pub(super) unknown_volumes: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct PodVolume {
    pub(super) name: String,
    /// The claim behind it, a generic ephemeral one included.
    pub(super) claim: Option<String>,
    /// The entry of `spec.volumes`; null for a plain claim.
    pub(super) source: Value,
    /// The kubelet mounts only what some container uses.
    pub(super) mounted: bool,
    pub(super) opted_in: bool,
    pub(super) opted_out: bool,
    pub(super) user: User,
}

impl Pod {
    pub(super) fn new(pod: &Value) -> Self {
        let names = |key| annotation(pod, key).unwrap_or_default().split(',').map(str::trim).filter(|n| !n.is_empty());
        let opted_in: Vec<_> = names("backup.ark.heptio.com/backup-volumes").collect();
        let opted_out: Vec<_> = names("backup.ark.heptio.com/backup-volumes-excludes").collect();
        let containers = list(pod, "spec/containers").iter().chain(list(pod, "spec/initContainers"));
        let mounts: Vec<_> = containers.flat_map(|c| list(c, "volumeMounts")).map(json_name).collect();
        let declared = list(pod, "spec/volumes");
        let volumes = declared.iter().filter_map(|volume| {
            let name = json_name(volume);
            if !opted_in.contains(&name) && GENERATED.iter().any(|kind| volume[kind].is_object()) {
                return None;
            }
            let claim = volume["persistentVolumeClaim"]["claimName"].as_str();
            let ephemeral = volume["ephemeral"].is_object().then(|| format!("{}-{name}", json::name(pod)));
            Some(PodVolume {
                name: name.to_owned(),
                claim: claim.map(str::to_owned).or(ephemeral),
                source: if claim.is_some() { Value::Null } else { volume.clone() },
                mounted: mounts.contains(&name),
                opted_in: opted_in.contains(&name),
                opted_out: opted_out.contains(&name),
                user: User::of(pod, name),
            })
        });
        let unknown = opted_in.iter().filter(|name| !declared.iter().any(|volume| json_name(volume) == **name));
        Self {
            namespace: json::namespace(pod).to_owned(),
            name: json::name(pod).to_owned(),
            uid: json::uid(pod).to_owned(),
            node: text(pod, "spec/nodeName").to_owned(),
            phase: text(pod, "status/phase").to_owned(),
            runtime_class: text(pod, "spec/runtimeClassName").to_owned(),
            volumes: volumes.collect(),
            unknown_volumes: unknown.map(|name| (*name).to_owned()).collect(),
        }
    }

    pub(super) fn running(&self) -> bool {
        self.phase == "Running"
    }

    /// The kubelet unmounts the volumes of a finished pod.
    pub(super) fn finished(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    pub(super) fn volume_of(&self, claim: &str) -> Option<&PodVolume> {
        self.volumes.iter().find(|volume| volume.mounted && volume.claim.as_deref() == Some(claim))
    }
}

impl PodVolume {
    /// Whether it belongs to its pod alone, so that a restore must fill it after creating the pod.
    pub(super) fn is_private(&self) -> bool {
        self.source["emptyDir"].is_object() || self.source["ephemeral"].is_object()
    }

    /// Whether the pod names a share or a CSI driver outright, and may write to it. Drivers that only show Secrets or
    /// certificates demand `readOnly`.
    pub(super) fn is_inline_share(&self) -> bool {
        ["nfs", "csi"].iter().any(|kind| self.source[kind].is_object() && self.source[kind]["readOnly"] != true)
    }
}

/// What volume work needs of a claim. There may be thousands.
pub(super) fn claim_sketch(claim: &Value) -> Value {
    let mut sketch = serde_json::json!({"metadata": claim["metadata"], "spec": claim["spec"], "status": {"phase": claim["status"]["phase"]}});
    json::remove(&mut sketch, "metadata", &["managedFields"]);
    json::remove(&mut sketch, "metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration"]);
    sketch
}

/// The live pods that mount a claim, apart from Ark's own.
pub(super) async fn users(cluster: &Cluster, namespace: &str, claim: &str) -> Result<Vec<Value>> {
    let pods = Objects::new(cluster, Kind::Pod, namespace);
    pods.list_where(&format!("!{}", labels::COMPONENT), |pod| Pod::new(pod).volume_of(claim).is_some()).await
}

fn json_name(entry: &Value) -> &str {
    text(entry, "name")
}

/// The folder on the node. `volume` is the PersistentVolume, or null for an `emptyDir` called `name`.
pub(super) fn host_path(kubelet: &Path, pod_uid: &str, name: &str, volume: &Value) -> Result<String> {
    let (spec, volume_name) = (&volume["spec"], json::name(volume));
    let has = |kind: &&str| spec[*kind].is_object();
    let below = match ["hostPath", "csi", "local", "nfs", "iscsi", "fc"].into_iter().chain(MIGRATED).find(has) {
        None if volume.is_null() => format!("empty-dir/{name}"),
        None => bail!("Ark does not know where the kubelet mounts volumes of the type of {volume_name}"),
        Some("hostPath") => return Ok(text(spec, "hostPath/path").to_owned()),
        Some("local") => format!("local-volume/{volume_name}"),
        Some(plugin @ ("nfs" | "iscsi" | "fc")) => format!("{plugin}/{volume_name}"),
        Some(_) => format!("csi/{volume_name}/mount"),
    };
    Ok(kubelet.join(format!("pods/{pod_uid}/volumes/kubernetes.io~{below}")).to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_volume_type_has_its_folder() {
        let path = |spec: Value| {
            let volume = if spec.is_null() { spec } else { json!({"metadata": {"name": "pv"}, "spec": spec}) };
            host_path("/k/".as_ref(), "u", "cache", &volume)
                .map(|path| path.replace("/k/pods/u/volumes/kubernetes.io", ""))
        };
        assert_eq!(path(Value::Null).unwrap(), "~empty-dir/cache");
        assert_eq!(path(json!({"csi": {}})).unwrap(), "~csi/pv/mount");
        assert_eq!(path(json!({"gcePersistentDisk": {}})).unwrap(), "~csi/pv/mount");
        assert_eq!(path(json!({"nfs": {}})).unwrap(), "~nfs/pv");
        assert_eq!(path(json!({"hostPath": {"path": "/srv/a"}})).unwrap(), "/srv/a");
        assert!(path(json!({"flexVolume": {}})).is_err());
    }
}
