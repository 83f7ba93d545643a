//! The cluster's nodes and the volumes in use, read once for the checks that look beyond Ark's namespace.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Node, PersistentVolume, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::api::labels;
use crate::cluster::{Cluster, ListOptions};
use crate::platform::windows::{is_windows, only_user_of};
use crate::volume::parse_amount;

/// What the scheduler counts on every node.
const RESOURCES: [&str; 3] = ["cpu", "memory", "pods"];

/// An amount of each of [`RESOURCES`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Room([f64; 3]);

impl Room {
    fn of(amounts: Option<&BTreeMap<String, Quantity>>) -> Self {
        Self(RESOURCES.map(|name| amounts.and_then(|all| parse_amount(&all.get(name)?.0)).unwrap_or_default()))
    }

    /// Init containers run one at a time before the others, unless they are sidecars.
    pub(super) fn taken_by(pod: &PodSpec) -> Self {
        let requests = |it: &Container| Self::of(it.resources.as_ref().and_then(|sizes| sizes.requests.as_ref()));
        let inits = pod.init_containers.iter().flatten();
        let (sidecars, inits): (Vec<_>, Vec<_>) = inits.partition(|it| it.restart_policy.is_some());
        let sum = |a: Self, b: Self| a.combine(b, |a, b| a + b);
        let running = pod.containers.iter().chain(sidecars).map(requests).fold(Self([0.0, 0.0, 1.0]), sum);
        let most = inits.into_iter().map(requests).fold(running, |a, b| a.combine(b, f64::max));
        sum(most, Self::of(pod.overhead.as_ref()))
    }

    fn combine(self, other: Self, how: fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|index| how(self.0[index], other.0[index])))
    }

    /// The first resource of which there is less than is `needed`.
    pub(super) fn lacks(self, needed: Self) -> Option<&'static str> {
        // Thousandths of a CPU do not add up exactly.
        RESOURCES.into_iter().zip(self.combine(needed, |a, b| a - b).0).find(|(_, left)| *left < -1e-6).map(|it| it.0)
    }
}

pub(super) struct NodeUse {
    pub(super) is_windows: bool,
    pub(super) free: Room,
    /// Those that its pods mount, as `namespace/name`.
    pub(super) pvcs: BTreeSet<String>,
}

/// A bound PersistentVolume.
pub(super) struct Volume {
    pub(super) namespace: String,
    /// As `namespace/name`.
    pub(super) pvc: String,
    pub(super) csi_driver: Option<String>,
    pub(super) is_in_tree_share: bool,
    pub(super) is_for_windows: bool,
}

pub(super) struct Survey {
    pub(super) nodes: BTreeMap<String, NodeUse>,
    pub(super) volumes: Vec<Volume>,
}

impl Survey {
    pub(super) async fn read(cluster: &Cluster) -> Result<Self> {
        let field_selector = "status.phase!=Succeeded,status.phase!=Failed".to_owned();
        let (nodes, pods, pvs) = (cluster.api_all(), cluster.api_all(), cluster.api_all());
        let nodes = nodes.list_map(ListOptions::default(), empty_node).await?;
        let (labels, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().unzip();
        let (pods, volumes) = tokio::try_join!(
            pods.list_map(ListOptions { field_selector, ..ListOptions::default() }, placed_pod),
            pvs.list_map(ListOptions::default(), |pv| bound_volume(pv, &labels)),
        )?;
        let mut nodes = BTreeMap::from_iter(nodes);
        for (node, taken, pvcs) in pods {
            if let Some(node) = nodes.get_mut(&node) {
                node.free = node.free.combine(taken, |free, taken| free - taken);
                node.pvcs.extend(pvcs);
            }
        }
        Ok(Self { nodes, volumes })
    }
}

/// Also gives its name and labels.
fn empty_node(node: Node) -> Option<(ObjectMeta, (String, NodeUse))> {
    let free = Room::of(node.status.as_ref().and_then(|status| status.allocatable.as_ref()));
    let unused = (node.name_any(), NodeUse { is_windows: is_windows(&node.metadata), free, pvcs: BTreeSet::new() });
    Some((ObjectMeta { name: node.metadata.name, labels: node.metadata.labels, ..ObjectMeta::default() }, unused))
}

/// Its node, what it takes there, and its PVCs. Ark's own Jobs make room again by themselves.
fn placed_pod(pod: Pod) -> Option<(String, Room, Vec<String>)> {
    let spec = pod.spec.as_ref().filter(|_| !pod.labels().contains_key(labels::SUBCOMMAND))?;
    let namespace = pod.namespace()?;
    let pvcs = spec.volumes.iter().flatten().filter_map(|volume| match &volume.persistent_volume_claim {
        Some(pvc) => Some(format!("{namespace}/{}", pvc.claim_name)),
        None => volume.ephemeral.as_ref().map(|_| format!("{namespace}/{}-{}", pod.name_any(), volume.name)),
    });
    Some((spec.node_name.clone()?, Room::taken_by(spec), pvcs.collect()))
}

fn bound_volume(pv: PersistentVolume, nodes: &[ObjectMeta]) -> Option<Volume> {
    let is_for_windows = only_user_of(&pv, nodes).is_some();
    let spec = pv.spec.filter(|_| pv.status.is_some_and(|status| status.phase.as_deref() == Some("Bound")))?;
    let (namespace, name) = spec.claim_ref.and_then(|pvc| pvc.namespace.zip(pvc.name))?;
    Some(Volume {
        pvc: format!("{namespace}/{name}"),
        namespace,
        csi_driver: spec.csi.map(|csi| csi.driver),
        is_in_tree_share: spec.nfs.is_some() || spec.azure_file.is_some(),
        is_for_windows,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_takes_what_the_scheduler_reserves_for_it() {
        let asking = |cpu: &str, memory: &str| json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let mut sidecar = asking("1", "10");
        sidecar["restartPolicy"] = "Always".into();
        let pod = json!({"containers": [asking("2", "10")], "initContainers": [asking("1", "50"), sidecar], "overhead": {"cpu": "1"}});
        let taken = Room::taken_by(&from_value(pod).unwrap());
        assert_eq!(taken, Room([4.0, 50.0, 1.0]));
        let free = [[4.0, 50.0, 1.0], [4.0, 49.0, 1.0], [9.0, 99.0, 0.0]];
        assert_eq!(free.map(|free| Room(free).lacks(taken)), [None, Some("memory"), Some("pods")]);
    }
}
