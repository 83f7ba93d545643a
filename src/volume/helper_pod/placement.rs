//! Gives a helper pod the scheduling constraints of the pod that it stands in for.
//!
//! It cannot carry the pod's labels, or Services and ReplicaSets would select it. It carries them under other keys,
//! and rules about other pods are rewritten onto those keys, so helper pods keep apart as the real ones will.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Pod, PodAffinity, PodAffinityTerm, PodAntiAffinity, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::ResourceExt;
use sha2::{Digest, Sha256};

use crate::api::labels;

/// The component label of a helper pod.
pub(super) const COMPONENT: &str = "helper";
/// Label on a helper pod: its own name, for others that must share its node.
pub(super) const NAME: &str = "ark.heptio.com/helper";

type Labels = BTreeMap<String, String>;

fn helper_key(key: &str) -> String {
    format!("helper.ark.heptio.com/{}", hex::encode(&Sha256::digest(key)[..8]))
}

/// Adds the constraints of `pod` to `helper`.
pub(super) fn imitate(helper: &mut Pod, pod: &Pod) {
    let labels = pod.labels();
    helper.labels_mut().extend(labels.iter().map(|(key, value)| (helper_key(key), value.clone())));
    let (spec, Some(original)) = (helper.spec.get_or_insert_default(), &pod.spec) else { return };
    spec.node_selector.clone_from(&original.node_selector);
    spec.tolerations.clone_from(&original.tolerations);
    spec.priority_class_name.clone_from(&original.priority_class_name);
    spec.runtime_class_name.clone_from(&original.runtime_class_name);
    spec.scheduler_name.clone_from(&original.scheduler_name);
    let spread = original.topology_spread_constraints.iter().flatten().cloned().map(|mut rule| {
        let selector = resolve(rule.label_selector.take(), rule.match_label_keys.take(), None, labels);
        TopologySpreadConstraint { label_selector: selector.map(among_helpers), ..rule }
    });
    spec.topology_spread_constraints = Some(spread.collect());
    spec.affinity = original.affinity.clone().map(|affinity| imitate_affinity(affinity, labels));
}

fn imitate_affinity(affinity: Affinity, labels: &Labels) -> Affinity {
    // Each rule counts twice: for the real pods that exist already, and for the other helper pods.
    let both = |mut term: PodAffinityTerm| {
        let (matched, mismatched) = (term.match_label_keys.take(), term.mismatch_label_keys.take());
        term.label_selector = resolve(term.label_selector.take(), matched, mismatched, labels);
        let label_selector = term.label_selector.clone().map(among_helpers);
        [term.clone(), PodAffinityTerm { label_selector, ..term }]
    };
    let weighted =
        |weight, term| both(term).map(|pod_affinity_term| WeightedPodAffinityTerm { weight, pod_affinity_term });
    let preferred = |rules: Option<Vec<WeightedPodAffinityTerm>>| {
        rules.into_iter().flatten().flat_map(|rule| weighted(rule.weight, rule.pod_affinity_term))
    };
    let (near, apart) = (affinity.pod_affinity.unwrap_or_default(), affinity.pod_anti_affinity.unwrap_or_default());
    // The pod that it must be near may not be restored yet, so that rule can only be a preference.
    let must_be_near = near.required_during_scheduling_ignored_during_execution.into_iter().flatten();
    let near = must_be_near
        .flat_map(|term| weighted(100, term))
        .chain(preferred(near.preferred_during_scheduling_ignored_during_execution));
    let must_be_apart = apart.required_during_scheduling_ignored_during_execution.into_iter().flatten();
    let apart = preferred(apart.preferred_during_scheduling_ignored_during_execution);
    Affinity {
        node_affinity: affinity.node_affinity,
        pod_affinity: Some(PodAffinity {
            required_during_scheduling_ignored_during_execution: None,
            preferred_during_scheduling_ignored_during_execution: Some(near.collect()),
        }),
        pod_anti_affinity: Some(PodAntiAffinity {
            required_during_scheduling_ignored_during_execution: Some(must_be_apart.flat_map(both).collect()),
            preferred_during_scheduling_ignored_during_execution: Some(apart.collect()),
        }),
    }
}

/// Keeps a helper pod on the node of another.
pub(super) fn join(helper: &mut Pod, other: &str) {
    let selector = LabelSelector { match_labels: Some(labels::map([(NAME, other)])), match_expressions: None };
    let topology_key = "kubernetes.io/hostname".to_owned();
    let term = PodAffinityTerm { topology_key, label_selector: Some(selector), ..PodAffinityTerm::default() };
    let near = affinity_of(helper).pod_affinity.get_or_insert_default();
    near.required_during_scheduling_ignored_during_execution = Some(vec![term]);
}

fn affinity_of(pod: &mut Pod) -> &mut Affinity {
    pod.spec.get_or_insert_default().affinity.get_or_insert_default()
}

fn requirement(key: String, operator: &str, value: &str) -> LabelSelectorRequirement {
    LabelSelectorRequirement { key, operator: operator.to_owned(), values: Some(vec![value.to_owned()]) }
}

/// The same selector as expressions only, with the keys that refer to the pod's own labels resolved. An absent selector
/// matches nothing, and stays absent.
fn resolve(
    selector: Option<LabelSelector>,
    match_keys: Option<Vec<String>>,
    mismatch_keys: Option<Vec<String>>,
    labels: &Labels,
) -> Option<LabelSelector> {
    let LabelSelector { match_expressions, match_labels } = selector?;
    let mut expressions = match_expressions.unwrap_or_default();
    expressions.extend(match_labels.into_iter().flatten().map(|(key, value)| requirement(key, "In", &value)));
    for (keys, operator) in [(match_keys, "In"), (mismatch_keys, "NotIn")] {
        let own = |key: String| labels.get(&key).map(|value| requirement(key, operator, value));
        expressions.extend(keys.into_iter().flatten().filter_map(own));
    }
    Some(LabelSelector { match_expressions: Some(expressions), match_labels: None })
}

/// Turns a resolved selector of pods into one of the helper pods that stand in for them.
fn among_helpers(mut selector: LabelSelector) -> LabelSelector {
    let expressions = selector.match_expressions.get_or_insert_default();
    expressions.iter_mut().for_each(|expression| expression.key = helper_key(&expression.key));
    expressions.push(requirement(labels::COMPONENT.to_owned(), "In", COMPONENT));
    selector
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn helper_pods_keep_apart_by_labels_that_no_service_selects() {
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}});
        let pod = json!({
            "metadata": {"labels": {"app": "db", "hash": "h1"}},
            "spec": {
                "nodeSelector": {"disk": "ssd"},
                "affinity": {"podAntiAffinity": {required: [term]}, "podAffinity": {required: [term]}},
                "topologySpreadConstraints": [{"maxSkew": 1, "labelSelector": {}, "matchLabelKeys": ["hash"]}],
            },
        });
        let mut helper = Pod::default();
        imitate(&mut helper, &from_value(pod.clone()).unwrap());
        let helper = json!(helper);

        assert_eq!(helper["metadata"]["labels"], json!({helper_key("app"): "db", helper_key("hash"): "h1"}));
        assert_eq!(helper["spec"]["nodeSelector"], pod["spec"]["nodeSelector"]);
        let first_key = |rule: &Value| rule["labelSelector"]["matchExpressions"][0]["key"].clone();
        let apart = &helper["spec"]["affinity"]["podAntiAffinity"][required];
        assert_eq!([first_key(&apart[0]), first_key(&apart[1])], [json!("app"), json!(helper_key("app"))]);
        assert_eq!(first_key(&helper["spec"]["topologySpreadConstraints"][0]), helper_key("hash"));
        assert!(helper["spec"]["affinity"]["podAffinity"][required].is_null());
    }
}
