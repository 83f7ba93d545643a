//! Where the clone of a snapshot is made, and where the helper pod that reads it may run.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Affinity, Node, PersistentVolume, PersistentVolumeClaim, Pod, PodSpec, Toleration};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::PartialObjectMeta;

use crate::platform::{nodes, windows};
use crate::run::Run;
use crate::volume::helper_pod::HelperPod;
use crate::volume::record::CsiSnapshot;
use crate::volume::workload::{PodExt, PodSummary, PvcExt, User, is_tied_to, pods_mounting};

pub(super) struct ClonePlacement {
    /// The node that the clone's volume is to be made for, unless that is left to the scheduler.
    pub selected_node: Option<String>,
    /// Who reads the original's files.
    pub user: User,
    workload: Option<Pod>,
    /// The one node that has the snapshot.
    only_node: Option<String>,
}

impl ClonePlacement {
    pub async fn of(run: &Run, original: &PersistentVolumeClaim, snapshot: &CsiSnapshot) -> Result<Self> {
        let (namespace, name) = (original.namespace().unwrap_or_default(), original.name_any());
        let workload = pods_mounting(run, &namespace, &name).await?.into_iter().next();
        let used_on = workload.as_ref().and_then(PodExt::node).map(str::to_owned);
        if let Some(node) = &used_on {
            windows::refuse_node(&run.ark, node).await?;
        }
        let only_node = match snapshot.only_node() {
            Some(node) => Some(node.to_owned()),
            None => node_of_local_volume(run, original, used_on.as_deref()).await?,
        };
        // Such a class would pick a zone without asking the scheduler, and perhaps one that the workload keeps out of.
        let is_immediate = used_on.is_some() && binds_at_once(run, original).await?;
        let user = workload.as_ref().and_then(|pod| PodSummary::new(pod).volume_of(&name).map(|it| it.user.clone()));
        let selected_node = only_node.clone().or(used_on.filter(|_| is_immediate));
        Ok(Self { selected_node, user: user.unwrap_or_default(), workload, only_node })
    }

    /// It may run on the nodes that the workload may, which are known to reach its storage. Rules about other pods are
    /// left out, as the workload itself would be in the way.
    pub fn helper_pod(&self, run: &Run, clone: &PersistentVolumeClaim) -> HelperPod {
        let PodSpec { mut tolerations, node_selector, affinity, security_context, image_pull_secrets, .. } =
            self.workload.as_ref().and_then(|pod| pod.spec.clone()).unwrap_or_default();
        if self.only_node.is_some() {
            let any_taint = Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() };
            tolerations.get_or_insert_default().push(any_taint);
        }
        let affinity = affinity.map(|all| Affinity { node_affinity: all.node_affinity, ..Affinity::default() });
        let spec = PodSpec {
            tolerations,
            node_selector,
            affinity,
            security_context,
            image_pull_secrets,
            ..PodSpec::default()
        };
        let like = Pod { spec: Some(spec), ..Pod::default() };
        let mut helper_pod = HelperPod::new(run, &clone.namespace().unwrap_or_default(), &[clone], Some(&like));
        self.only_node.iter().for_each(|node| helper_pod.pin_to_node(node));
        helper_pod
    }
}

/// A local volume's snapshots stay on its node. Where one sidecar serves all nodes, as for TopoLVM, nothing else says so.
async fn node_of_local_volume(run: &Run, pvc: &PersistentVolumeClaim, used_on: Option<&str>) -> Result<Option<String>> {
    let pv = run.ark.api_all::<PersistentVolume>().get(pvc.volume_name()).await?;
    let Some(pv) = pv.filter(|pv| is_tied_to(pv, used_on.unwrap_or_default())) else { return Ok(None) };
    if used_on.is_some() {
        return Ok(used_on.map(str::to_owned));
    }
    let mut all = run.ark.api_all::<PartialObjectMeta<Node>>().list("").await?;
    all.retain(|node| nodes::can_mount(&node.metadata, &pv));
    Ok(if let [only] = &all[..] { Some(only.name_any()) } else { None })
}

async fn binds_at_once(run: &Run, pvc: &PersistentVolumeClaim) -> Result<bool> {
    let class = run.ark.api_all::<StorageClass>().get(pvc.class_name()).await?;
    Ok(class.is_some_and(|class| class.volume_binding_mode.as_deref() == Some("Immediate")))
}
