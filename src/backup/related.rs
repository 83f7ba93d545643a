//! What a saved object needs in order to work again.

use serde_json::Value;

use crate::{archive::ItemKey, cluster::RawObject};

pub(super) const PODS: &str = "pods";
pub(super) const CLAIMS: &str = "persistentvolumeclaims";
pub(super) const VOLUMES: &str = "persistentvolumes";
pub(super) const ACCOUNTS: &str = "serviceaccounts";
pub(super) const CLUSTER_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";
const BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";
const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
const STORAGE_CLASSES: &str = "storageclasses.storage.k8s.io";
const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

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
pub(super) fn has_needs(resource: &str) -> bool {
    [PODS, CLAIMS, VOLUMES, BINDINGS, CLUSTER_BINDINGS].contains(&resource)
}

/// Whether objects of this type can be needed, so that a backup must remember which it has.
pub(super) fn can_be_needed(resource: &str) -> bool {
    [CLAIMS, VOLUMES, ACCOUNTS, CLUSTER_BINDINGS, CLUSTER_ROLES, PRIORITY_CLASSES, STORAGE_CLASSES, CRDS]
        .contains(&resource)
}

/// A class name can merely pair a claim with a static volume, and an aggregated API has no CRD.
pub(super) fn may_be_missing(key: &ItemKey) -> bool {
    [STORAGE_CLASSES, CRDS].contains(&&*key.resource)
}

/// Every API server creates these for itself, in the form that its version needs.
pub(super) fn is_in_every_cluster(key: &ItemKey, object: &RawObject) -> bool {
    object.labels.get("kubernetes.io/bootstrapping").is_some_and(|value| value == "rbac-defaults")
        || (key.resource == PRIORITY_CLASSES && key.name.starts_with("system-"))
}

pub(super) fn definition_of(resource: &str) -> Option<ItemKey> {
    let (_, group) = resource.split_once('.')?;
    (group.contains('.') && !BUILT_IN_GROUPS.contains(&group)).then(|| ItemKey::new(CRDS, "", resource))
}

pub(super) fn needs(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let named = |resource: &str, namespace: &str, name: &Value| {
        name.as_str().filter(|name| !name.is_empty()).map(|name| ItemKey::new(resource, namespace, name))
    };
    let spec = &object["spec"];
    let class = named(STORAGE_CLASSES, "", &spec["storageClassName"]);
    match &*key.resource {
        PODS => {
            let claim = |volume: &Value| match volume["name"].as_str() {
                // Kubernetes names a generic ephemeral volume's claim after the pod and the volume.
                Some(name) if volume["ephemeral"].is_object() => {
                    Some(ItemKey::new(CLAIMS, &key.namespace, format!("{}-{name}", key.name)))
                }
                _ => named(CLAIMS, &key.namespace, &volume["persistentVolumeClaim"]["claimName"]),
            };
            let claims = spec["volumes"].as_array().into_iter().flatten().filter_map(claim);
            claims.chain(named(PRIORITY_CLASSES, "", &spec["priorityClassName"])).collect()
        }
        CLAIMS => {
            let volume = named(VOLUMES, "", &spec["volumeName"]).filter(|_| object["status"]["phase"] == "Bound");
            volume.into_iter().chain(class).collect()
        }
        VOLUMES => class.into_iter().collect(),
        BINDINGS | CLUSTER_BINDINGS if object["roleRef"]["kind"] == "ClusterRole" => {
            named(CLUSTER_ROLES, "", &object["roleRef"]["name"]).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// The service accounts that a binding names, also where it names them as users.
pub(super) fn accounts_in(binding: &Value) -> impl Iterator<Item = ItemKey> {
    binding["subjects"].as_array().into_iter().flatten().filter_map(|subject| {
        let name = subject["name"].as_str()?;
        let (namespace, name) = match subject["kind"].as_str()? {
            "ServiceAccount" => (subject["namespace"].as_str()?, name),
            "User" => name.strip_prefix("system:serviceaccount:")?.split_once(':')?,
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
            [format!("{CLAIMS}/shop/data"), format!("{CLAIMS}/shop/db-tmp"), format!("{PRIORITY_CLASSES}/high")]
        );
    }

    #[test]
    fn only_custom_types_have_a_definition() {
        let has = |resource| definition_of(resource).is_some();
        assert_eq!(
            ["pods", "jobs.batch", BINDINGS, "gateways.gateway.networking.k8s.io"].map(has),
            [false, false, false, true]
        );
    }
}
