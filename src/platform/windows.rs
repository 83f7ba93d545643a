//! Windows nodes, on which no mover or helper can run.
//!
//! These checks only put a clear error in place of a long wait. So one that may not read nodes lets the copy be tried.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm, PersistentVolume, PodSpec};
use kube::api::{ObjectMeta, PartialObjectMeta};

use super::nodes::{OS, can_mount, node_selector_terms};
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
    let demands_it = |term: &NodeSelectorTerm| {
        let mut rules = term.match_expressions.iter().flatten();
        rules.any(|rule| rule.key == OS && rule.operator == "In" && rule.values.iter().flatten().eq([WINDOWS]))
    };
    let nodes = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = nodes.and_then(|nodes| nodes.required_during_scheduling_ignored_during_execution.as_ref());
    pod.os.as_ref().is_some_and(|os| os.name == WINDOWS)
        || pod.node_selector.as_ref().and_then(|selector| selector.get(OS)).is_some_and(|os| os == WINDOWS)
        || required.is_some_and(|required| required.node_selector_terms.iter().all(demands_it))
}

/// Fails for a volume that is mounted on a Windows node.
pub(crate) async fn refuse_node(cluster: &Cluster, name: &str) -> Result<()> {
    match cluster.api_all::<PartialObjectMeta<Node>>().get(name).await {
        Ok(Some(node)) if is_windows(&node.metadata) => refuse(name),
        _ => Ok(()),
    }
}

/// Fails for a PersistentVolume that only Windows nodes can use.
pub(crate) async fn refuse_volume(cluster: &Cluster, name: &str) -> Result<()> {
    let pv = cluster.api_all::<PersistentVolume>().get(name).await.unwrap_or_default();
    let Some(pv) = pv.filter(|pv| is_ntfs(pv) || !node_selector_terms(pv).is_empty()) else { return Ok(()) };
    let list = async |labels: String| {
        let nodes = cluster.api_all::<PartialObjectMeta<Node>>().list(&labels).await;
        nodes.map(|nodes| Vec::from_iter(nodes.into_iter().map(|node| node.metadata)))
    };
    // Most clusters have no Windows node, and so are spared the list of all the others.
    let mut nodes = list(format!("{OS}={WINDOWS}")).await.unwrap_or_default();
    if only_user_of(&pv, &nodes).is_some() {
        let Ok(others) = list(format!("{OS}!={WINDOWS}")).await else { return Ok(()) };
        nodes.extend(others);
    }
    only_user_of(&pv, &nodes).map_or(Ok(()), refuse)
}

/// One of the Windows nodes that can use a PersistentVolume, unless another of `nodes` can too.
pub(crate) fn only_user_of<'a>(pv: &PersistentVolume, nodes: &'a [ObjectMeta]) -> Option<&'a str> {
    let first = nodes.iter().find(|node| is_windows(node) && can_mount(node, pv))?;
    let is_shared = !is_ntfs(pv) && nodes.iter().any(|node| !is_windows(node) && can_mount(node, pv));
    first.name.as_deref().filter(|_| !is_shared)
}

fn is_ntfs(pv: &PersistentVolume) -> bool {
    let kind = pv.spec.as_ref().and_then(|spec| spec.csi.as_ref()?.fs_type.as_ref());
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case("ntfs"))
}

fn refuse(node: &str) -> Result<()> {
    bail!("it is on the Windows node {node}, and Ark copies files only on Linux; {ADVICE}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn any_of(systems: &[&str]) -> Value {
        let term = |os| json!({"matchExpressions": [{"key": OS, "operator": "In", "values": [os]}]});
        json!({"nodeSelectorTerms": Vec::from_iter(systems.iter().map(term))})
    }

    #[test]
    fn a_pod_or_a_volume_is_for_windows_only_if_linux_will_not_do() {
        let nodes = ["linux", WINDOWS].map(|os| from_value(json!({"name": os, "labels": {OS: os}})).unwrap());
        let user = |spec: Value| only_user_of(&from_value(json!({"spec": spec})).unwrap(), &nodes);
        for (systems, expected) in [(&[WINDOWS][..], true), (&["linux"], false), (&[WINDOWS, "linux"], false)] {
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": any_of(systems)}});
            assert_eq!(is_wanted_by(&from_value(json!({"affinity": affinity})).unwrap()), expected);
            assert_eq!(user(json!({"nodeAffinity": {"required": any_of(systems)}})), expected.then_some(WINDOWS));
        }
        let disk = |kind: &str| user(json!({"csi": {"driver": "disk", "volumeHandle": "a", "fsType": kind}}));
        assert_eq!([disk("NTFS"), disk("ext4")], [Some(WINDOWS), None]);
    }
}
