//! A pod reduced to its volumes. A backup keeps one for each pod with data, so it is far smaller than the pod.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;

use super::pod::{PodExt, PodPhase};
use super::source::{VolumeSource, VolumeType};
use super::user::User;
use crate::api::labels;
use crate::cluster::{Cluster, ListOptions};
use crate::json;
use crate::run::Run;

const OPT_IN: &str = "backup.ark.heptio.com/backup-volumes";
const OPT_OUT: &str = "backup.ark.heptio.com/backup-volumes-excludes";

#[derive(Clone, Debug, Default)]
pub(crate) struct PodSummary {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    pub phase: PodPhase,
    pub runtime_class: String,
    /// Whether this run started it as a helper pod.
    pub is_helper: bool,
    /// Without those that Kubernetes generates, unless an annotation names them.
    pub volumes: Vec<PodVolume>,
    /// Names in the opt-in annotation that match no volume.
    pub unknown_volumes: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct PodVolume {
    pub name: String,
    /// The PVC behind it, a generic ephemeral one included.
    pub pvc: Option<String>,
    pub source: VolumeSource,
    /// The kubelet mounts only what some container uses.
    pub mounted: bool,
    /// Whether a container has it as a raw block device, which counts as mounting it.
    pub is_device: bool,
    pub opted_in: bool,
    pub opted_out: bool,
    pub user: User,
}

impl PodSummary {
    pub fn new(pod: &Pod) -> Self {
        let names = |key| -> Vec<_> {
            let listed = labels::get(pod.annotations(), key).unwrap_or_default();
            listed.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
        };
        let (opted_in, opted_out, pod_name) = (names(OPT_IN), names(OPT_OUT), pod.name_any());
        let volumes = pod.volumes().iter().filter_map(|volume| {
            let (name, source) = (volume.name.as_str(), VolumeSource::of_pod_volume(volume));
            if !opted_in.contains(&name) && source.is_any(&VolumeType::GENERATED) {
                return None;
            }
            let named = volume.persistent_volume_claim.as_ref().map(|pvc| pvc.claim_name.clone());
            let mut mounts = pod.all_containers().flat_map(|container| container.volume_mounts.iter().flatten());
            let mut devices = pod.all_containers().flat_map(|container| container.volume_devices.iter().flatten());
            let is_device = devices.any(|device| device.name == name);
            Some(PodVolume {
                name: name.to_owned(),
                pvc: named.or_else(|| volume.ephemeral.as_ref().map(|_| format!("{pod_name}-{name}"))),
                source,
                mounted: is_device || mounts.any(|mount| mount.name == name),
                is_device,
                opted_in: opted_in.contains(&name),
                opted_out: opted_out.contains(&name),
                user: User::of(pod, name),
            })
        });
        let unknown = opted_in.iter().filter(|name| !pod.volumes().iter().any(|volume| volume.name == **name));
        Self {
            volumes: volumes.collect(),
            unknown_volumes: unknown.map(|name| (*name).to_owned()).collect(),
            namespace: pod.namespace().unwrap_or_default(),
            name: pod_name,
            uid: pod.uid().unwrap_or_default(),
            node: pod.node().unwrap_or_default().to_owned(),
            phase: pod.phase(),
            runtime_class: pod.spec.as_ref().and_then(|spec| spec.runtime_class_name.clone()).unwrap_or_default(),
            is_helper: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.phase == PodPhase::Running
    }

    /// The volume through which one of its containers mounts a PVC.
    pub fn volume_of(&self, pvc: &str) -> Option<&PodVolume> {
        self.volumes.iter().find(|volume| volume.mounted && volume.pvc.as_deref() == Some(pvc))
    }

    /// The client for this pod and its PVCs.
    pub fn cluster<'a>(&self, run: &'a Run) -> &'a Cluster {
        if self.is_helper { run.for_helper_pods() } else { &run.workloads }
    }

    /// The pod as it is now. `None` if it is gone, or if another has its name.
    pub async fn find(&self, run: &Run) -> Result<Option<Pod>> {
        let live = self.cluster(run).api::<Pod>(&self.namespace).get(&self.name).await?;
        Ok(live.filter(|live| live.metadata.uid.as_ref() == Some(&self.uid)))
    }

    /// Fails once the pod has ended. Its volumes' folders are then empty, and an empty folder could pass for the data.
    pub async fn require_alive(&self, run: &Run) -> Result<Pod> {
        let live = self.find(run).await?.filter(|live| !live.phase().is_finished());
        live.with_context(|| format!("pod {}, which mounted the volume, ended before the copy did", self.name))
    }
}

impl PodVolume {
    pub fn is_empty_dir(&self) -> bool {
        self.source.is(VolumeType::EmptyDir)
    }

    pub fn is_ephemeral(&self) -> bool {
        self.source.is(VolumeType::Ephemeral)
    }

    /// Whether it belongs to its pod alone, so that a restore must fill it after creating the pod.
    pub fn is_private(&self) -> bool {
        self.is_empty_dir() || self.is_ephemeral()
    }

    /// Whether the pod names a share or a CSI driver outright, and may write to it. Drivers that only show Secrets or
    /// certificates demand `readOnly`.
    pub fn is_inline_share(&self) -> bool {
        self.source.is_any(&[VolumeType::Nfs, VolumeType::Csi]) && !self.source.read_only
    }
}

/// Whether a pod is worth parsing. Most pods of a large backup have only volumes that Kubernetes generates.
pub(crate) fn may_have_data(pod: &Value) -> bool {
    let is_generated = |volume: &Value| VolumeType::GENERATED.iter().any(|kind| volume[kind.as_ref()].is_object());
    labels::annotation(pod, OPT_IN).is_some() || !json::list(pod, "spec/volumes").iter().all(is_generated)
}

/// The live pods that mount a PVC, apart from Ark's own.
pub(crate) async fn pods_mounting(run: &Run, namespace: &str, pvc: &str) -> Result<Vec<Pod>> {
    let (pods, not_arks) = (run.workloads.api(namespace), ListOptions::labels(&format!("!{}", labels::COMPONENT)));
    Ok(pods.list_where(not_arks, |pod| PodSummary::new(pod).volume_of(pvc).is_some()).await?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pod_whose_volumes_are_all_generated_goes_unparsed() {
        let pod = |volume: Value| json!({"spec": {"volumes": [{"projected": {}}, volume]}});
        assert!(!may_have_data(&json!({})) && !may_have_data(&pod(json!({"downwardAPI": {}}))));
        assert!(may_have_data(&pod(json!({"emptyDir": {}}))) && may_have_data(&pod(json!("malformed"))));
        assert!(may_have_data(&json!({"metadata": {"annotations": {"backup.velero.io/backup-volumes": "typo"}}})));
    }
}
