//! The one table of related objects: what an object needs besides itself.
//!
//! A backup and a restore both go by it, so that neither drops what the other keeps.

pub(crate) mod kubevirt;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::archive::ItemKey;
use crate::json::{self, at, list, text};
use crate::kinds::*;

/// The types that others can need, each after all that can need it. Going through them in this order takes one pass.
pub(crate) const NEEDED_LAST: [&str; 20] = [
    VIRTUAL_MACHINE_INSTANCES,
    DATA_VOLUMES,
    kubevirt::INSTANCE_TYPES[0],
    kubevirt::INSTANCE_TYPES[1],
    kubevirt::INSTANCE_TYPES[2],
    kubevirt::INSTANCE_TYPES[3],
    REVISIONS,
    CONFIG_MAPS,
    SECRETS,
    SERVICE_ACCOUNTS,
    PODS,
    PVCS,
    PVS,
    STORAGE_CLASSES,
    PRIORITY_CLASSES,
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    ENDPOINTS,
    CRDS,
    NAMESPACES,
];

/// In a key's name: any ordinal of a StatefulSet, or any generated ending. As a whole name: every account of the namespace.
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
    uses_pvcs(resource) || [PVCS, PVS, ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS].contains(&resource)
}

/// Whether objects of this type start something that uses PVCs.
pub(crate) fn uses_pvcs(resource: &str) -> bool {
    pod_spec(resource).is_some() || kubevirt::has_needs(resource)
}

/// Whether objects of this type can be needed, so that a backup must remember which it has.
pub(crate) fn can_be_needed(resource: &str, cluster_has_kubevirt: bool) -> bool {
    [PVCS, PVS, SERVICE_ACCOUNTS, CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, PRIORITY_CLASSES, STORAGE_CLASSES, CRDS]
        .contains(&resource)
        || (cluster_has_kubevirt && kubevirt::can_be_needed(resource))
}

/// Kubernetes keeps these for as long as they are in use, so one that is being deleted may hold a workload's live data.
pub(crate) fn outlives_deletion(resource: &str) -> bool {
    matches!(resource, PVCS | PVS)
}

/// A class name can merely pair a PVC with a static volume, an aggregated API has no CRD, and a template may be of a
/// revision that will never run again, or of a virtual machine that is stopped.
pub(crate) fn may_be_missing(key: &ItemKey, by: &ItemKey) -> bool {
    [STORAGE_CLASSES, CRDS].contains(&&*key.resource) || (by.resource != PODS && uses_pvcs(&by.resource))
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
        PVCS => vec![cluster(PVS, "spec/volumeName"), cluster(STORAGE_CLASSES, "spec/storageClassName")],
        PVS => vec![cluster(STORAGE_CLASSES, "spec/storageClassName")],
        ROLE_BINDINGS | CLUSTER_ROLE_BINDINGS if object["roleRef"]["kind"] == "ClusterRole" => {
            vec![cluster(CLUSTER_ROLES, "roleRef/name")]
        }
        resource if kubevirt::has_needs(resource) => machine_needs(key, object),
        resource => pod_spec(resource).map(|spec| workload_needs(key, object, at(object, spec))).unwrap_or_default(),
    };
    // A PVC that has lost its volume, or has yet to get it, still names it.
    let is_unbound = key.resource == PVCS && matches!(text(object, "status/phase"), "Pending" | "Lost");
    needed.retain(|key| !(key.name.is_empty() || (is_unbound && key.resource == PVS)));
    needed
}

fn machine_needs(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let patterns = kubevirt::generated(key).into_iter().map(|start| ItemKey { name: start.name + ANY, ..start });
    kubevirt::named(key, object).into_iter().filter(|key| !key.name.is_empty()).chain(patterns).collect()
}

fn workload_needs(key: &ItemKey, workload: &Value, pod: &Value) -> Vec<ItemKey> {
    let class = |template: &Value| ItemKey::new(STORAGE_CLASSES, "", text(template, "spec/storageClassName"));
    let mut needed = vec![ItemKey::new(PRIORITY_CLASSES, "", text(pod, "priorityClassName"))];
    needed.extend(named_pvcs(key, workload));
    for volume in list(pod, "volumes").iter().filter(|volume| volume["ephemeral"].is_object()) {
        needed.push(match key.resource.as_str() {
            // Kubernetes names a generic ephemeral volume's PVC after the pod and the volume.
            PODS => ItemKey::new(PVCS, &key.namespace, format!("{}-{}", key.name, text(volume, "name"))),
            _ => class(&volume["ephemeral"]["volumeClaimTemplate"]),
        });
    }
    needed.extend(list(workload, "spec/volumeClaimTemplates").iter().map(class));
    needed
}

/// The PVCs that a workload's pods mount and that outlive them. A StatefulSet's are patterns: one that was scaled down
/// gets its old PVCs back when it is scaled up.
pub(crate) fn named_pvcs(key: &ItemKey, workload: &Value) -> Vec<ItemKey> {
    if kubevirt::has_needs(&key.resource) {
        return machine_needs(key, workload).into_iter().filter(|key| key.resource == PVCS).collect();
    }
    let Some(spec) = pod_spec(&key.resource) else { return Vec::new() };
    let volumes = list(at(workload, spec), "volumes").iter();
    let named = volumes.filter_map(|volume| at(volume, "persistentVolumeClaim/claimName").as_str()).map(str::to_owned);
    let templates = list(workload, "spec/volumeClaimTemplates").iter();
    let patterns = templates.map(|template| format!("{}-{}-{ANY}", json::name(template), key.name));
    named.chain(patterns).map(|name| ItemKey::new(PVCS, &key.namespace, name)).collect()
}

/// What admission looks up when a pod is created, each with the field of the pod that names it.
const POD_PREREQUISITES: [(&str, &str); 3] = [
    (SERVICE_ACCOUNTS, "spec/serviceAccountName"),
    (PRIORITY_CLASSES, "spec/priorityClassName"),
    (RUNTIME_CLASSES, "spec/runtimeClassName"),
];

pub(crate) fn is_pod_prerequisite(resource: &str) -> bool {
    POD_PREREQUISITES.iter().any(|(prerequisite, _)| *prerequisite == resource)
}

/// The objects without which the API server refuses to create this one.
pub(crate) fn prerequisites(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let of_pod = POD_PREREQUISITES.iter().filter(|_| key.resource == PODS).map(|&(resource, field)| {
        ItemKey::new(resource, if resource == SERVICE_ACCOUNTS { &key.namespace } else { "" }, text(object, field))
    });
    std::iter::once(ItemKey::new(NAMESPACES, "", &key.namespace)).chain(of_pod).collect()
}

/// Whether `key` is among `needed`, outright or through a pattern.
pub(crate) fn is_among(key: &ItemKey, needed: &[ItemKey]) -> bool {
    needed.contains(key) || (needed.iter().any(is_pattern) && pattern_of(key).is_some_and(|it| needed.contains(&it)))
}

pub(crate) fn is_pattern(key: &ItemKey) -> bool {
    key.name.ends_with(ANY)
}

/// The pattern that stands for a PVC among those of a StatefulSet, for an account among those of its namespace, or for
/// an object whose name KubeVirt had generated.
pub(crate) fn pattern_of(key: &ItemKey) -> Option<ItemKey> {
    let name = match (key.resource.as_str(), key.name.rsplit_once('-')) {
        (SERVICE_ACCOUNTS, _) => ANY.to_owned(),
        _ if let Some(start) = kubevirt::generated_start(key) => format!("{start}{ANY}"),
        (PVCS, Some((stem, ordinal))) if ordinal.parse::<u32>().is_ok() => format!("{stem}-{ANY}"),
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
        Some(ItemKey::new(SERVICE_ACCOUNTS, namespace, name))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_pvcs_and_its_priority_class() {
        let volumes = json!([{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "tmp", "ephemeral": {}}, {"name": "c"}]);
        let pod = json!({"spec": {"volumes": volumes, "priorityClassName": "high"}});
        let needed: Vec<_> = needs(&ItemKey::new(PODS, "shop", "db"), &pod).iter().map(ItemKey::to_string).collect();
        assert_eq!(
            needed,
            [format!("{PRIORITY_CLASSES}/high"), format!("{PVCS}/shop/data"), format!("{PVCS}/shop/db-tmp")]
        );
    }

    #[test]
    fn a_template_needs_what_its_pods_would() {
        let pod = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
        let cron = json!({"spec": {"jobTemplate": {"spec": {"template": pod}}}});
        assert_eq!(needs(&ItemKey::new(CRON_JOBS, "shop", "report"), &cron), [ItemKey::new(PVCS, "shop", "data")]);
        let set = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
        let needed = needs(&ItemKey::new(STATEFUL_SETS, "shop", "db"), &set).pop();
        let is_needed = |name| pattern_of(&ItemKey::new(PVCS, "shop", name)) == needed;
        assert_eq!(["data-db-12", "data-db-x", "data-db-2-0"].map(is_needed), [true, false, false]);
    }

    #[test]
    fn a_guest_needs_its_own_launcher_pod_however_long_its_name() {
        let long = "a".repeat(60);
        for (guest, pod, is_needed) in [
            ("vm", "virt-launcher-vm-x7k2p".to_owned(), true),
            ("vm", "virt-launcher-vm-2-x7k2p".to_owned(), false),
            (&long, format!("virt-launcher-{}x7k2p", &long[..44]), true),
        ] {
            let needed = needs(&ItemKey::new(VIRTUAL_MACHINE_INSTANCES, "shop", guest), &json!({}));
            assert_eq!(is_among(&ItemKey::new(PODS, "shop", &pod), &needed), is_needed, "{pod}");
        }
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
