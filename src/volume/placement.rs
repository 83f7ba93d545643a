//! Gives a holder the scheduling constraints of the pod that it stands in for.
//!
//! A holder cannot carry the pod's labels, or Services and ReplicaSets would select it. It carries them under
//! other keys, and rules about other pods are rewritten onto those keys, so holders keep apart as the pods will.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::api::labels;
use crate::json::{list, set, take};

const COPIED: [&str; 5] = ["nodeSelector", "tolerations", "priorityClassName", "runtimeClassName", "schedulerName"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn holder_key(key: &str) -> String {
    format!("holder.ark.heptio.com/{}", hex::encode(&Sha256::digest(key)[..8]))
}

/// Adds the constraints of `pod` to `holder`.
pub(super) fn imitate(holder: &mut Value, pod: &Value) {
    let (spec, pod_labels) = (&pod["spec"], &pod["metadata"]["labels"]);
    for (key, value) in pod_labels.as_object().into_iter().flatten() {
        set(holder, "metadata/labels", &holder_key(key), value.clone());
    }
    for field in COPIED.into_iter().filter(|field| !spec[field].is_null()) {
        set(holder, "spec", field, spec[field].clone());
    }
    let spread = list(spec, "topologySpreadConstraints").iter().map(|rule| among_holders(rule, pod_labels));
    set(holder, "spec", "topologySpreadConstraints", spread.collect::<Value>());

    // Each rule counts twice: for the real pods that exist already, and for the other holders.
    let both = |term: &Value| [folded(term, pod_labels), among_holders(term, pod_labels)];
    let required = |kind: &str| list(&spec["affinity"][kind][REQUIRED], "").iter().flat_map(both);
    let preferred = |kind: &str| {
        list(&spec["affinity"][kind][PREFERRED], "").iter().flat_map(|rule| {
            both(&rule["podAffinityTerm"]).map(|term| json!({"weight": rule["weight"], "podAffinityTerm": term}))
        })
    };
    // The pod that it must be near may not be restored yet, so that rule can only be a wish.
    let wishes = required("podAffinity").map(|term| json!({"weight": 100, "podAffinityTerm": term}));
    let affinity = json!({
        "nodeAffinity": spec["affinity"]["nodeAffinity"],
        "podAffinity": {PREFERRED: wishes.chain(preferred("podAffinity")).collect::<Value>()},
        "podAntiAffinity": {
            REQUIRED: required("podAntiAffinity").collect::<Value>(),
            PREFERRED: preferred("podAntiAffinity").collect::<Value>(),
        },
    });
    set(holder, "spec", "affinity", affinity);
}

/// Keeps a holder on the node of the holder with this label.
pub(super) fn join(holder: &mut Value, label: &str, value: &str) {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {label: value}}});
    set(holder, "spec/affinity/podAffinity", REQUIRED, json!([term]));
}

/// Keeps a holder on one node. Unlike `nodeName`, this leaves the scheduler its say on volumes.
pub(super) fn pin(holder: &mut Value, node: &str) {
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
    set(holder, &format!("spec/affinity/nodeAffinity/{REQUIRED}"), "nodeSelectorTerms", terms);
}

/// The same rule with a selector of expressions only, and the keys that refer to the pod's own labels resolved.
fn folded(rule: &Value, pod_labels: &Value) -> Value {
    let mut rule = rule.clone();
    let selector = rule["labelSelector"].clone();
    let mut expressions = list(&selector, "matchExpressions").to_vec();
    let one = |key: &str, operator: &str, value: &Value| json!({"key": key, "operator": operator, "values": [value]});
    expressions
        .extend(selector["matchLabels"].as_object().into_iter().flat_map(Map::iter).map(|(k, v)| one(k, "In", v)));
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        let keys = take(&mut rule, field).unwrap_or_default();
        let keys = list(&keys, "").iter().filter_map(Value::as_str);
        expressions.extend(keys.filter_map(|key| Some(one(key, operator, pod_labels.get(key)?))));
    }
    // A null selector matches nothing, and an empty one everything.
    if !selector.is_null() {
        set(&mut rule, "", "labelSelector", json!({"matchExpressions": expressions}));
    }
    rule
}

fn among_holders(rule: &Value, pod_labels: &Value) -> Value {
    let mut rule = folded(rule, pod_labels);
    if let Some(Value::Array(expressions)) = rule.pointer_mut("/labelSelector/matchExpressions") {
        for expression in expressions.iter_mut() {
            let key = holder_key(expression["key"].as_str().unwrap_or_default());
            set(expression, "", "key", key);
        }
        expressions.push(json!({"key": labels::COMPONENT, "operator": "In", "values": [super::holder::COMPONENT]}));
    }
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_keep_apart_by_labels_that_no_service_selects() {
        let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}});
        let pod = json!({
            "metadata": {"labels": {"app": "db", "hash": "h1"}},
            "spec": {
                "nodeSelector": {"disk": "ssd"},
                "affinity": {"podAntiAffinity": {REQUIRED: [term]}, "podAffinity": {REQUIRED: [term]}},
                "topologySpreadConstraints": [{"maxSkew": 1, "labelSelector": {}, "matchLabelKeys": ["hash"]}],
            },
        });
        let mut holder = json!({});
        imitate(&mut holder, &pod);

        assert_eq!(holder["metadata"]["labels"], json!({holder_key("app"): "db", holder_key("hash"): "h1"}));
        assert_eq!(holder["spec"]["nodeSelector"], pod["spec"]["nodeSelector"]);
        let first_key = |rule: &Value| rule["labelSelector"]["matchExpressions"][0]["key"].clone();
        let apart = &holder["spec"]["affinity"]["podAntiAffinity"][REQUIRED];
        assert_eq!([first_key(&apart[0]), first_key(&apart[1])], [json!("app"), json!(holder_key("app"))]);
        assert_eq!(first_key(&holder["spec"]["topologySpreadConstraints"][0]), holder_key("hash"));
        assert!(holder["spec"]["affinity"]["podAffinity"][REQUIRED].is_null());
    }
}
