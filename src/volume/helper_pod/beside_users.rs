//! Places a helper pod for a PVC that exists already.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod, PodSpec, Toleration};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use super::pod::HelperPod;
use crate::platform::nodes::node_selector_terms;
use crate::run::Run;
use crate::volume::workload::{PodExt, PvcExt, VolumeSource};

/// A helper pod on the node where the PVC is in use, or where its files are. `users` are the pods that name it.
pub(crate) async fn beside_users(run: &Run, pvc: &PersistentVolumeClaim, users: &[Pod]) -> Result<HelperPod> {
    let pv: PersistentVolume = run.ark.api_all().require(pvc.volume_name()).await?;
    let is_node_local = VolumeSource::of_pv(&pv).is_node_local();
    let user = users.iter().find(|pod| pod.node().is_some() && (is_node_local || !pod.phase().is_finished()));
    let PodSpec { mut tolerations, security_context, image_pull_secrets, .. } =
        user.and_then(|pod| pod.spec.clone()).unwrap_or_default();
    if user.is_some() || is_node_local {
        // That node may have been cordoned since.
        let (operator, effect) = (Some("Exists".to_owned()), Some("NoSchedule".to_owned()));
        tolerations.get_or_insert_default().push(Toleration { operator, effect, ..Toleration::default() });
    }
    let like = Pod {
        spec: Some(PodSpec { tolerations, security_context, image_pull_secrets, ..PodSpec::default() }),
        ..Pod::default()
    };
    let mut helper_pod = HelperPod::new(run, &pvc.namespace().unwrap_or_default(), &[pvc], Some(&like));
    if let Some(node) = user.and_then(PodExt::node) {
        helper_pod.pin_to_node(node);
    } else if is_node_local && node_selector_terms(&pv).is_empty() {
        // On the wrong node the folder would be empty, and would pass for the data.
        let nodes = run.ark.api_all::<PartialObjectMeta<Node>>().list("").await?.len();
        ensure!(
            nodes == 1,
            "no pod mounts it, and hostPath volume {} has no nodeAffinity to say where it is",
            pvc.volume_name()
        );
    }
    Ok(helper_pod)
}
