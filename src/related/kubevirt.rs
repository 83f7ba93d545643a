//! What KubeVirt's virtual machines need besides themselves.

use serde_json::Value;

use crate::archive::ItemKey;
use crate::json::{self, at, list, text};
use crate::kinds::*;

/// KubeVirt's own names for the pod that runs a guest, and for the PVC with its TPM and EFI state.
const LAUNCHER: &str = "virt-launcher-";
const PERSISTENT_STATE: &str = "persistent-state-for-";
/// The API server cuts a `generateName` to this length, and adds this many letters.
const GENERATED: (usize, usize) = (58, 5);

pub(super) const INSTANCE_TYPES: [&str; 4] = [
    "virtualmachineinstancetypes.instancetype.kubevirt.io",
    "virtualmachineclusterinstancetypes.instancetype.kubevirt.io",
    "virtualmachinepreferences.instancetype.kubevirt.io",
    "virtualmachineclusterpreferences.instancetype.kubevirt.io",
];

/// Where a guest's volume names another object.
const VOLUME_SOURCES: [(&str, &str); 15] = [
    (DATA_VOLUMES, "dataVolume/name"),
    (PVCS, "dataVolume/name"),
    (PVCS, "persistentVolumeClaim/claimName"),
    (PVCS, "ephemeral/persistentVolumeClaim/claimName"),
    (PVCS, "memoryDump/claimName"),
    (CONFIG_MAPS, "configMap/name"),
    (CONFIG_MAPS, "sysprep/configMap/name"),
    (SERVICE_ACCOUNTS, "serviceAccount/serviceAccountName"),
    (SECRETS, "secret/secretName"),
    (SECRETS, "sysprep/secret/name"),
    (SECRETS, "containerDisk/imagePullSecret"),
    (SECRETS, "cloudInitNoCloud/secretRef/name"),
    (SECRETS, "cloudInitNoCloud/networkDataSecretRef/name"),
    (SECRETS, "cloudInitConfigDrive/secretRef/name"),
    (SECRETS, "cloudInitConfigDrive/networkDataSecretRef/name"),
];

pub(super) fn has_needs(resource: &str) -> bool {
    matches!(resource, VIRTUAL_MACHINES | VIRTUAL_MACHINE_INSTANCES | DATA_VOLUMES)
}

/// The types that only a virtual machine can need.
pub(super) fn can_be_needed(resource: &str) -> bool {
    matches!(resource, VIRTUAL_MACHINE_INSTANCES | DATA_VOLUMES | PODS | SECRETS | CONFIG_MAPS | REVISIONS)
        || INSTANCE_TYPES.contains(&resource)
}

/// The objects that it names. A name is empty where a field is not set.
pub(super) fn named(key: &ItemKey, object: &Value) -> Vec<ItemKey> {
    let beside = |resource: &str, name: &str| ItemKey::new(resource, &key.namespace, name);
    let guest = match key.resource.as_str() {
        VIRTUAL_MACHINES => at(object, "spec/template/spec"),
        VIRTUAL_MACHINE_INSTANCES => &object["spec"],
        _ => return vec![beside(PVCS, &key.name)],
    };
    let mut named = vec![
        beside(VIRTUAL_MACHINE_INSTANCES, &key.name),
        // Before KubeVirt 1.4 its name was not generated.
        beside(PVCS, &format!("{PERSISTENT_STATE}{}", key.name)),
        ItemKey::new(PRIORITY_CLASSES, "", text(guest, "priorityClassName")),
    ];
    for volume in list(guest, "volumes") {
        named.extend(VOLUME_SOURCES.map(|(resource, path)| beside(resource, text(volume, path))));
    }
    for credential in list(guest, "accessCredentials") {
        let secret = |kind: &str| beside(SECRETS, text(&credential[kind], "source/secret/secretName"));
        named.extend(["sshPublicKey", "userPassword"].map(secret));
    }
    for template in list(object, "spec/dataVolumeTemplates") {
        named.extend([DATA_VOLUMES, PVCS].map(|resource| beside(resource, json::name(template))));
    }
    for (field, [namespaced, cluster_wide]) in
        ["instancetype", "preference"].into_iter().zip(INSTANCE_TYPES.as_chunks().0)
    {
        let matcher = &object["spec"][field];
        let (name, kind) = (text(matcher, "name"), text(matcher, "kind").to_lowercase());
        let is_namespaced = !kind.is_empty() && !kind.contains("cluster");
        named.push(if is_namespaced { beside(namespaced, name) } else { ItemKey::new(*cluster_wide, "", name) });
        named.push(beside(REVISIONS, revision_of(object, field)));
    }
    named.retain(|other| other != key);
    named
}

/// The ControllerRevision that holds a machine's `instancetype` or `preference` as it was when the machine was made.
pub(crate) fn revision_of<'a>(machine: &'a Value, field: &str) -> &'a str {
    let in_status = at(machine, &format!("status/{field}Ref/controllerRevisionRef/name")).as_str();
    in_status.unwrap_or(text(&machine["spec"][field], "revisionName"))
}

/// The objects with generated names that belong to it, each by the start of its name.
pub(super) fn generated(key: &ItemKey) -> Vec<ItemKey> {
    let by_start = |(resource, prefix): (&str, &str)| {
        let start: String = format!("{prefix}{}-", key.name).chars().take(GENERATED.0).collect();
        ItemKey::new(resource, &key.namespace, start)
    };
    match key.resource.as_str() {
        VIRTUAL_MACHINES => vec![by_start((PVCS, PERSISTENT_STATE))],
        // The pod has the hooks that freeze the guest.
        VIRTUAL_MACHINE_INSTANCES => [(PVCS, PERSISTENT_STATE), (PODS, LAUNCHER)].map(by_start).into(),
        _ => Vec::new(),
    }
}

/// The start of a name that KubeVirt may have had generated.
pub(super) fn generated_start(key: &ItemKey) -> Option<&str> {
    let prefix = match key.resource.as_str() {
        PODS => LAUNCHER,
        PVCS => PERSISTENT_STATE,
        _ => return None,
    };
    key.name.get(..key.name.len().checked_sub(GENERATED.1)?).filter(|start| start.starts_with(prefix))
}
