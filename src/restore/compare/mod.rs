//! Compares objects by what a user means, not by what a cluster assigned.

pub(crate) mod diff;

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::rules::sanitize::{self, LAST_APPLIED};
use crate::api::labels;
use crate::json::{at, each, list, parse_without, remove, set, set_default, text};
use crate::kinds::*;

/// Labels that restores write, Ark's old ones and Velero's included.
const RESTORE_LABELS: [&str; 5] =
    [labels::BACKUP_NAME, labels::RESTORE_NAME, "ark-restore", "velero.io/backup-name", "velero.io/restore-name"];

/// Annotations in which controllers and clients keep their own state.
const BOOKKEEPING: [&str; 13] = [
    LAST_APPLIED,
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "batch.kubernetes.io/job-tracking",
    "control-plane.alpha.kubernetes.io/leader",
    "deployment.kubernetes.io/desired-replicas",
    "deployment.kubernetes.io/max-replicas",
    "deployment.kubernetes.io/revision",
    "deployment.kubernetes.io/revision-history",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/last-change-trigger-time",
    "pv.kubernetes.io/migrated-to",
    "volume.kubernetes.io/storage-resizer",
];

const TOKEN_VOLUME: &str = "kube-api-access-";

/// Parses as much as it takes to select an object and to [`normalize`] it. Its managed fields are often half the work,
/// and matter to that only in a Service, where they say who chose a node port.
pub(crate) fn parse_to_compare(resource: &str, json: &[u8]) -> serde_json::Result<Value> {
    match resource {
        SERVICES => crate::json::parse(json),
        // The full parser takes any shape, and so its errors never quote a value.
        _ => parse_without(json, &["metadata", "managedFields"]),
    }
}

/// Reduces an object, exactly as a cluster or an archive has it, to what its user wrote.
pub(crate) fn normalize(resource: &str, mut object: Value, preserve_node_ports: bool) -> Value {
    sanitize::apply(resource, &mut object, preserve_node_ports);
    normalize_sanitized(resource, object)
}

/// The same for an object that has been through [`sanitize::apply`].
pub(crate) fn normalize_sanitized(resource: &str, mut object: Value) -> Value {
    remove(&mut object, "", &["apiVersion", "kind"]);
    // Controllers add and remove finalizers as they go.
    remove(&mut object, "metadata", &["finalizers"]);
    remove(&mut object, "metadata/labels", &RESTORE_LABELS);
    remove(&mut object, "metadata/annotations", &BOOKKEEPING);
    match resource {
        NAMESPACES => remove(&mut object, "", &["spec"]),
        SECRETS => remove(&mut object, "metadata/labels", &["kubernetes.io/legacy-token-last-used"]),
        _ => {}
    }
    // A custom resource keeps what it is given: in Helm values, a null or an empty list overrides a default.
    // The schemas in a CRD have such values too.
    let content = if is_custom(resource) || resource == CRDS { "metadata" } else { "" };
    each(&mut object, content, drop_absent);
    // With both maps always there, a patch changes single keys and never removes the ones that were left out above.
    set_default(&mut object, "metadata", "labels", json!({}));
    set_default(&mut object, "metadata", "annotations", json!({}));
    object
}

/// To Kubernetes a null or an empty list is the same as no field. An empty map is not: `emptyDir: {}` means something.
fn drop_absent(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, field| !field.is_null() && !field.as_array().is_some_and(Vec::is_empty));
            map.values_mut().for_each(drop_absent);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_absent),
        _ => {}
    }
}

/// Gives `desired` what the cluster has assigned to `live` and no update could change. Both are normalized.
pub(crate) fn accept_assigned(resource: &str, live: &Value, desired: &mut Value) {
    let assigned: &[&str] = match resource {
        PVCS if desired["spec"]["storageClassName"].is_null() => {
            &["volumeName", "dataSource", "dataSourceRef", "selector", "storageClassName"]
        }
        PVCS => &["volumeName", "dataSource", "dataSourceRef", "selector"],
        PVS => &["claimRef"],
        PODS => return accept_token_volume(live, desired),
        _ => return,
    };
    remove(desired, "spec", assigned);
    for field in assigned.iter().filter(|field| !live["spec"][**field].is_null()) {
        set(desired, "spec", field, live["spec"][*field].clone());
    }
}

/// Admission gives each pod's token volume a random suffix.
fn accept_token_volume(live: &Value, desired: &mut Value) {
    let mut names = list(live, "spec/volumes").iter().map(|volume| text(volume, "name"));
    let Some(live_name) = names.find(|name| name.starts_with(TOKEN_VOLUME)) else { return };
    for path in ["spec/volumes/*/name", "spec/*/*/volumeMounts/*/name"] {
        each(desired, path, |name| {
            if text(name, "").starts_with(TOKEN_VOLUME) {
                *name = live_name.into();
            }
        });
    }
}

/// A hash of a normalized object and the names of its owners, so that a list of any length can be compared in 16
/// bytes an object.
pub(crate) fn fingerprint(normalized: &Value, owners: &[Value]) -> u64 {
    let mut names: Vec<_> = owners.iter().map(|owner| (text(owner, "kind"), text(owner, "name"))).collect();
    names.sort_unstable();
    hash(&(normalized, names))
}

pub(crate) fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The JSON pointers of the members that are null in `goal` and missing from `result`.
pub(crate) fn lost_nulls(goal: &Value, result: &Value) -> Vec<String> {
    let below = |step: String, goal: &Value, result: Option<&Value>| match result {
        None if goal.is_null() => vec![format!("/{step}")],
        None => Vec::new(),
        Some(result) => lost_nulls(goal, result).iter().map(|rest| format!("/{step}{rest}")).collect(),
    };
    match (goal, result) {
        (Value::Object(goal), Value::Object(result)) => {
            let escape = |key: &str| key.replace('~', "~0").replace('/', "~1");
            goal.iter().flat_map(|(key, goal)| below(escape(key), goal, result.get(key))).collect()
        }
        (Value::Array(goal), Value::Array(result)) => {
            let pairs = goal.iter().zip(result).enumerate();
            pairs.flat_map(|(index, (goal, result))| below(index.to_string(), goal, Some(result))).collect()
        }
        _ => Vec::new(),
    }
}

/// Adds to a patch which restore wrote `desired`, and what `kubectl apply` last sent.
pub(crate) fn add_provenance(patch: &mut Value, desired: &Value) {
    let notes = [("labels", labels::BACKUP_NAME), ("labels", labels::RESTORE_NAME), ("annotations", LAST_APPLIED)];
    for (map, key) in notes {
        let path = format!("metadata/{map}");
        set(patch, &path, key, at(desired, &path)[key].clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::merge_patch;

    #[test]
    fn two_lives_of_a_service_mean_the_same() {
        let service = |n: u32| {
            json!({
                "metadata": {"name": "web", "uid": n, "labels": {labels::RESTORE_NAME: n.to_string()}, "finalizers": [n]},
                "spec": {"clusterIP": format!("10.0.0.{n}"), "ports": [{"port": 80, "nodePort": 30000 + n}]},
                "status": {"loadBalancer": n},
            })
        };
        assert_eq!(normalize(SERVICES, service(1), false), normalize(SERVICES, service(2), false));
        assert_ne!(normalize(SERVICES, service(1), true), normalize(SERVICES, service(2), true));
    }

    #[test]
    fn leaving_field_owners_unparsed_changes_no_meaning() {
        let owned =
            json!([{"fieldsV1": {"f:spec": {"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {"f:nodePort": {}}}}}}]);
        let ports = json!([{"port": 80, "protocol": "TCP", "nodePort": 30080}]);
        let spec = json!({"type": "NodePort", "ports": ports, "managedFields": 1, "metadata": {"managedFields": 2}});
        let object = json!({"metadata": {"name": "a", "managedFields": owned}, "spec": spec});
        let parsed = |resource| parse_to_compare(resource, object.to_string().as_bytes()).unwrap();
        assert_eq!(parsed(SECRETS), json!({"metadata": {"name": "a"}, "spec": spec}));
        assert_eq!(normalize(SECRETS, parsed(SECRETS), false), normalize(SECRETS, object.clone(), false));
        assert_eq!(normalize(SERVICES, parsed(SERVICES), false)["spec"]["ports"], ports);
        assert_eq!(parse_to_compare(SECRETS, br#"{"metadata":"a"}"#).unwrap(), json!({"metadata": "a"}));
    }

    #[test]
    fn a_patch_removes_single_annotations() {
        let live = json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "3", "new": "x"}}, "spec": {"a": 1, "b": 2}});
        let desired = json!({"metadata": {}, "spec": {"a": 1, "b": 3}});
        let patch = merge_patch(&normalize(DEPLOYMENTS, live, false), &normalize(DEPLOYMENTS, desired, false));
        assert_eq!(patch, json!({"metadata": {"annotations": {"new": null}}, "spec": {"b": 3}}));
    }
}
