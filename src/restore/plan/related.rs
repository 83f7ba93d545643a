//! What an object needs besides itself.

use serde_json::Value;

use crate::archive::ItemKey;
use crate::json::{list, name, text};
use crate::restore::object::kinds::*;

/// The types that others can need, each after all that can need it. Surveying in this order takes a single pass.
pub(super) const NEEDED_LAST: [&str; 10] = [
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

/// The objects that `object` refers to and does not work without.
pub(super) fn needs(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let cluster = |resource, path| ItemKey::new(resource, "", text(object, path));
    let mut needed = match key.resource.as_str() {
        PODS => claims(&key.namespace, object).chain([cluster(PRIORITY_CLASSES, "spec/priorityClassName")]).collect(),
        CLAIMS => vec![cluster(VOLUMES, "spec/volumeName"), cluster(STORAGE_CLASSES, "spec/storageClassName")],
        ROLE_BINDINGS | CLUSTER_ROLE_BINDINGS if object["roleRef"]["kind"] == "ClusterRole" => {
            vec![cluster(CLUSTER_ROLES, "roleRef/name")]
        }
        _ => Vec::new(),
    };
    needed.retain(|key| !key.name.is_empty());
    needed
}

fn claims<'a>(namespace: &'a str, pod: &'a Value) -> impl Iterator<Item = ItemKey> + 'a {
    list(pod, "spec/volumes").iter().map(move |volume| match volume["ephemeral"].is_object() {
        true => ItemKey::new(CLAIMS, namespace, format!("{}-{}", name(pod), text(volume, "name"))),
        false => ItemKey::new(CLAIMS, namespace, text(volume, "persistentVolumeClaim/claimName")),
    })
}

/// The accounts that a binding grants its role to. They need it, though nothing in them says so.
pub(super) fn bound_accounts(binding: &Value) -> impl Iterator<Item = ItemKey> {
    let accounts = list(binding, "subjects").iter().filter(|subject| subject["kind"] == "ServiceAccount");
    accounts.map(|subject| ItemKey::new(ACCOUNTS, text(subject, "namespace"), text(subject, "name")))
}
