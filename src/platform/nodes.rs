//! Which nodes a pod or a volume can be on.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PodSpec};
use kube::api::ObjectMeta;

/// The label that every kubelet gives its node.
pub(super) const OS: &str = "kubernetes.io/os";

/// Nothing else keeps a pod off the Windows nodes of a mixed cluster, which need not be tainted.
pub(crate) fn require_linux(pod: &mut PodSpec) {
    pod.node_selector.get_or_insert_default().insert(OS.to_owned(), "linux".to_owned());
}

/// Keeps a pod on one node. With `nodeName` a full node would reject the pod, and nothing would check its volumes.
/// This way it waits for room, and the scheduler says why.
pub(crate) fn pin(pod: &mut PodSpec, node: &str) {
    let (key, operator, values) = ("metadata.name".to_owned(), "In".to_owned(), Some(vec![node.to_owned()]));
    let match_fields = Some(vec![NodeSelectorRequirement { key, operator, values }]);
    let node_selector_terms = vec![NodeSelectorTerm { match_fields, match_expressions: None }];
    let nodes = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    nodes.required_during_scheduling_ignored_during_execution = Some(NodeSelector { node_selector_terms });
    pod.node_name = None;
}

/// The terms of a PersistentVolume's node affinity. A node must match one of them, if there are any.
pub(crate) fn node_selector_terms(pv: &PersistentVolume) -> &[NodeSelectorTerm] {
    let required = pv.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.map_or(&[], |selector| &selector.node_selector_terms)
}

pub(crate) fn can_mount(node: &ObjectMeta, pv: &PersistentVolume) -> bool {
    let terms = node_selector_terms(pv);
    terms.is_empty() || terms.iter().any(|term| selects(term, node))
}

pub(crate) fn selects(term: &NodeSelectorTerm, node: &ObjectMeta) -> bool {
    let holds = |rule: &NodeSelectorRequirement, value: Option<&String>| {
        let listed = rule.values.as_deref().unwrap_or_default();
        let is_listed = value.is_some_and(|value| listed.contains(value));
        let [number, bound] = [value, listed.first()].map(|text| text?.parse::<i64>().ok());
        match rule.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => number.zip(bound).is_some_and(|(number, bound)| number > bound),
            "Lt" => number.zip(bound).is_some_and(|(number, bound)| number < bound),
            _ => true,
        }
    };
    let label = |key: &String| node.labels.as_ref()?.get(key);
    term.match_expressions.iter().flatten().all(|rule| holds(rule, label(&rule.key)))
        && term.match_fields.iter().flatten().all(|rule| holds(rule, node.name.as_ref()))
}
