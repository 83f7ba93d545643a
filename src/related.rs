//! What an object needs besides itself. A backup and a restore both go by this, so that neither drops what the other keeps.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::archive::ItemKey;
use crate::json::{self, at, list, text};
use crate::kinds::*;

/// The types that others can need, each after all that can need it. Going through them in this order takes one pass.
pub(crate) const NEEDED_LAST: [&str; 10] = [
    PODS,
    CLAIMS,
    VOLUMES,
    STORAGE_CLASSES,
    PRIORITY_CLASSES,
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    ENDPOINTS,
    CRDS,
    NAMESPACES,
];

/// In a key's name: any ordinal of a StatefulSet. As a whole name: every account of the namespace.
const ANY: &str = "*";

/// The groups with a dot that Kubernetes itself serves. Any other may come from a CRD.
const BUILT_IN_GROUPS: [&str; 16] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "internal.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "storagemigration.k8s.io",
];

/// Whether objects of this type must be parsed to see what they need.
pub(crate) fn has_needs(resource: &str) -> bool {
    pod_spec(resource).is_some() || [CLAIMS, VOLUMES, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS].contains(&resource)
}

/// Whether objects of this type can be needed, so that a backup must remember which it has.
pub(crate) fn can_be_needed(resource: &str) -> bool {
    [CLAIMS, VOLUMES, ACCOUNTS, CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, PRIORITY_CLASSES, STORAGE_CLASSES, CRDS]
        .contains(&resource)
}

/// Kubernetes keeps these for as long as they are in use, so one that is being deleted may hold a workload's live data.
pub(crate) fn outlives_deletion(resource: &str) -> bool {
    matches!(resource, CLAIMS | VOLUMES)
}

/// A class name can merely pair a claim with a static volume, an aggregated API has no CRD, and a template may be of a
/// revision that will never run again.
pub(crate) fn may_be_missing(key: &ItemKey, by: &ItemKey) -> bool {
    [STORAGE_CLASSES, CRDS].contains(&&*key.resource) || (by.resource != PODS && pod_spec(&by.resource).is_some())
}

/// Every API server creates these for itself, in the form that its version needs.
pub(crate) fn is_in_every_cluster(key: &ItemKey, labels: &BTreeMap<String, String>) -> bool {
    labels.get("kubernetes.io/bootstrapping").is_some_and(|value| value == "rbac-defaults")
        || (key.resource == PRIORITY_CLASSES && key.name.starts_with("system-"))
}

pub(crate) fn definition_of(resource: &str) -> Option<ItemKey> {
    let group = group(resource);
    (group.contains('.') && !BUILT_IN_GROUPS.contains(&group)).then(|| ItemKey::new(CRDS, "", resource))
}

/// The objects that `object` refers to and does not work without. Some may be patterns; see [`pattern_of`].
pub(crate) fn needs(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let cluster = |resource, path| ItemKey::new(resource, "", text(object, path));
    let mut needed = match key.resource.as_str() {
        CLAIMS => vec![cluster(VOLUMES, "spec/volumeName"), cluster(STORAGE_CLASSES, "spec/storageClassName")],
        VOLUMES => vec![cluster(STORAGE_CLASSES, "spec/storageClassName")],
        ROLE_BINDINGS | CLUSTER_ROLE_BINDINGS if object["roleRef"]["kind"] == "ClusterRole" => {
            vec![cluster(CLUSTER_ROLES, "roleRef/name")]
        }
        resource => pod_spec(resource).map(|spec| workload_needs(key, object, at(object, spec))).unwrap_or_default(),
    };
    // A claim that has lost its volume, or has yet to get it, still names it.
    let is_unbound = key.resource == CLAIMS && matches!(text(object, "status/phase"), "Pending" | "Lost");
    needed.retain(|key| !(key.name.is_empty() || (is_unbound && key.resource == VOLUMES)));
    needed
}

fn workload_needs(key: &ItemKey, workload: &Value, pod: &Value) -> Vec<ItemKey> {
    let claim = |name: &str| ItemKey::new(CLAIMS, &key.namespace, name);
    let class = |template: &Value| ItemKey::new(STORAGE_CLASSES, "", text(template, "spec/storageClassName"));
    let mut needed = vec![ItemKey::new(PRIORITY_CLASSES, "", text(pod, "priorityClassName"))];
    for volume in list(pod, "volumes") {
        needed.push(match &volume["ephemeral"]["volumeClaimTemplate"] {
            _ if !volume["ephemeral"].is_object() => claim(text(volume, "persistentVolumeClaim/claimName")),
            // Kubernetes names a generic ephemeral volume's claim after the pod and the volume.
            _ if key.resource == PODS => claim(&format!("{}-{}", key.name, text(volume, "name"))),
            template => class(template),
        });
    }
    // A StatefulSet that was scaled down gets its old claims back when it is scaled up.
    for template in list(workload, "spec/volumeClaimTemplates") {
        needed.extend([claim(&format!("{}-{}-{ANY}", json::name(template), key.name)), class(template)]);
    }
    needed
}

pub(crate) fn is_pattern(key: &ItemKey) -> bool {
    key.name.ends_with(ANY)
}

/// The pattern that stands for a claim among those of a StatefulSet, or for an account among those of its namespace.
pub(crate) fn pattern_of(key: &ItemKey) -> Option<ItemKey> {
    let name = match (key.resource.as_str(), key.name.rsplit_once('-')) {
        (ACCOUNTS, _) => ANY.to_owned(),
        (CLAIMS, Some((stem, ordinal))) if ordinal.parse::<u32>().is_ok() => format!("{stem}-{ANY}"),
        _ => return None,
    };
    Some(ItemKey::new(&key.resource, &key.namespace, name))
}

/// The service accounts that a binding grants its role to, in any spelling. They need it, though they do not name it.
pub(crate) fn accounts_in(binding: &Value) -> impl Iterator<Item = ItemKey> {
    list(binding, "subjects").iter().filter_map(|subject| {
        let name = subject["name"].as_str()?;
        let (namespace, name) = match subject["kind"].as_str()? {
            "ServiceAccount" => (subject["namespace"].as_str()?, name),
            "User" => name.strip_prefix("system:serviceaccount:")?.split_once(':')?,
            "Group" => (name.strip_prefix("system:serviceaccounts:")?, ANY),
            _ => return None,
        };
        Some(ItemKey::new(ACCOUNTS, namespace, name))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_claims_and_its_priority_class() {
        let volumes = json!([{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "tmp", "ephemeral": {}}, {"name": "c"}]);
        let pod = json!({"spec": {"volumes": volumes, "priorityClassName": "high"}});
        let needed: Vec<_> = needs(&ItemKey::new(PODS, "shop", "db"), &pod).iter().map(ItemKey::to_string).collect();
        assert_eq!(
            needed,
            [format!("{PRIORITY_CLASSES}/high"), format!("{CLAIMS}/shop/data"), format!("{CLAIMS}/shop/db-tmp")]
        );
    }

    #[test]
    fn a_template_needs_what_its_pods_would() {
        let pod = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
        let cron = json!({"spec": {"jobTemplate": {"spec": {"template": pod}}}});
        assert_eq!(needs(&ItemKey::new(CRON_JOBS, "shop", "report"), &cron), [ItemKey::new(CLAIMS, "shop", "data")]);
        let set = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
        let needed = needs(&ItemKey::new(STATEFUL_SETS, "shop", "db"), &set).pop();
        let is_needed = |name| pattern_of(&ItemKey::new(CLAIMS, "shop", name)) == needed;
        assert_eq!(["data-db-12", "data-db-x", "data-db-2-0"].map(is_needed), [true, false, false]);
    }

    #[test]
    fn only_custom_types_have_a_definition() {
        let has = |resource| definition_of(resource).is_some();
        assert_eq!(
            ["pods", "jobs.batch", ROLE_BINDINGS, "gateways.gateway.networking.k8s.io"].map(has),
            [false, false, false, true]
        );
    }
}
