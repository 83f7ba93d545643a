//! Windows nodes, on which no mover or helper can run.
//!
//! These checks only put a clear error in place of a long wait. So one that may not read nodes lets the copy be tried.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Node, NodeSelector, PersistentVolume, PodSpec};
use kube::api::{ObjectMeta, PartialObjectMeta};

use super::nodes::{OS, selects};
use crate::cluster::Cluster;

const WINDOWS: &str = "windows";
/// What to do about a volume that only Windows can mount.
pub(crate) const ADVICE: &str =
    "keep a CSI snapshot of it with --snapshot-move-data=false, or skip it with a volume policy";

pub(crate) fn is_windows(node: &ObjectMeta) -> bool {
    node.labels.as_ref().and_then(|labels| labels.get(OS)).is_some_and(|os| os == WINDOWS)
}

/// Whether a pod asks for a Windows node.
pub(crate) fn is_wanted_by(pod: &PodSpec) -> bool {
    pod.os.as_ref().is_some_and(|os| os.name == WINDOWS)
        || pod.node_selector.as_ref().and_then(|selector| selector.get(OS)).is_some_and(|os| os == WINDOWS)
}

/// Fails for a volume that is mounted on a Windows node.
pub(crate) async fn refuse_node(cluster: &Cluster, name: &str) -> Result<()> {
    match cluster.api_all::<PartialObjectMeta<Node>>().get(name).await {
        Ok(Some(node)) if is_windows(&node.metadata) => refuse(name),
        _ => Ok(()),
    }
}

/// Fails for a PersistentVolume that only Windows nodes can reach.
pub(crate) async fn refuse_volume(cluster: &Cluster, name: &str) -> Result<()> {
    let pv = cluster.api_all::<PersistentVolume>().get(name).await.unwrap_or_default();
    let Some(affinity) = pv.and_then(|pv| pv.spec?.node_affinity?.required) else { return Ok(()) };
    // Most clusters have no Windows node, and so are spared the list of all the others.
    let Ok(Some(node)) = first_node(cluster, &format!("{OS}={WINDOWS}"), &affinity).await else { return Ok(()) };
    match first_node(cluster, &format!("{OS}!={WINDOWS}"), &affinity).await {
        Ok(None) => refuse(&node),
        _ => Ok(()),
    }
}

async fn first_node(cluster: &Cluster, labels: &str, affinity: &NodeSelector) -> Result<Option<String>> {
    let nodes = cluster.api_all::<PartialObjectMeta<Node>>().list(labels).await?;
    let is_selected = |node: &ObjectMeta| affinity.node_selector_terms.iter().any(|term| selects(term, node));
    Ok(nodes.into_iter().map(|node| node.metadata).find(is_selected).and_then(|node| node.name))
}

fn refuse(node: &str) -> Result<()> {
    bail!("it is on the Windows node {node}, and Ark copies files only on Linux; {ADVICE}")
}
