//! KubeVirt's virtual machines, and the disks that its importer, CDI, fills for them.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::json::{self, annotation, each, label, list, remove, set, text};
use crate::kinds::*;
use crate::related::kubevirt::revision_of;

/// On a PVC, the DataVolume that may adopt it as it is. On a DataVolume, that it must fill no PVC.
const POPULATED_FOR: &str = "cdi.kubevirt.io/storage.populatedFor";
const PRE_POPULATED: &str = "cdi.kubevirt.io/storage.prePopulated";
const IMPORT_PHASE: &str = "cdi.kubevirt.io/storage.pod.phase";
/// What Velero's KubeVirt plugin puts on a PVC that is not filled yet.
const IN_PROGRESS: &str = "kvp.kubevirt.io/storage.inprogress";

/// They describe a running guest, and KubeVirt's webhook refuses them from anyone else.
const RUNTIME_LABELS: [&str; 6] = [
    "kubevirt.io/created-by",
    "kubevirt.io/install-strategy",
    "kubevirt.io/migrationJobUID",
    "kubevirt.io/migrationTargetNodeName",
    "kubevirt.io/nodeName",
    "kubevirt.io/schedulable",
];

/// Why an object is not restored, if it is one that KubeVirt or CDI makes for its own work.
pub(super) fn skip(resource: &str, object: &Value) -> Option<&'static str> {
    let is_cdis = label(object, "app") == Some("containerized-data-importer");
    let is_made_again = match resource {
        PODS => {
            matches!(label(object, "kubevirt.io"), Some("virt-launcher" | "hotplug-disk"))
                || (is_cdis && owner(object, "PersistentVolumeClaim").is_some())
        }
        VIRTUAL_MACHINE_INSTANCES => {
            owner(object, "VirtualMachine").or(owner(object, "VirtualMachineInstanceReplicaSet")).is_some()
        }
        PVCS if owner(object, "DataVolume").is_some() && is_being_filled(object) => {
            return Some("CDI had not finished filling it, and starts again");
        }
        // An import's scratch space, and the PVC that is filled in another's place.
        PVCS => is_cdis && owner(object, "Pod").or(owner(object, "PersistentVolumeClaim")).is_some(),
        "virtualmachineinstancemigrations.kubevirt.io"
        | "virtualmachinerestores.snapshot.kubevirt.io"
        | "virtualmachineclones.clone.kubevirt.io" => return Some("KubeVirt would carry it out again"),
        _ => false,
    };
    is_made_again.then_some("KubeVirt makes it again")
}

fn owner<'a>(object: &'a Value, kind: &str) -> Option<&'a str> {
    let owners = list(object, "metadata/ownerReferences");
    owners.iter().find(|owner| owner["kind"] == kind).map(|owner| text(owner, "name"))
}

/// Only plain evidence counts: a PVC that is wrongly taken for unfinished would lose its data to a new import.
fn is_being_filled(pvc: &Value) -> bool {
    annotation(pvc, POPULATED_FOR).is_none()
        && (text(pvc, "status/phase") == "Pending"
            || annotation(pvc, IN_PROGRESS).is_some()
            || annotation(pvc, IMPORT_PHASE).is_some_and(|phase| phase != "Succeeded"))
}

/// Writes down what only the status and the owners say, before those are removed.
pub(crate) fn keep_state(resource: &str, object: &mut Value) {
    match resource {
        PVCS if !is_being_filled(object) => {
            if let Some(data_volume) = owner(object, "DataVolume").map(str::to_owned) {
                set(object, "metadata/annotations", POPULATED_FOR, data_volume);
            }
        }
        DATA_VOLUMES if text(object, "status/phase") == "Succeeded" => {
            set(object, "metadata/annotations", PRE_POPULATED, json::name(object).to_owned());
        }
        // Without its revision a machine would get the instance type as it is today.
        VIRTUAL_MACHINES => {
            for field in ["instancetype", "preference"] {
                let revision = revision_of(object, field).to_owned();
                if !revision.is_empty() && object["spec"][field].is_object() {
                    set(object, &format!("spec/{field}"), "revisionName", revision);
                }
            }
        }
        _ => {}
    }
}

pub(super) fn drop_runtime_labels(instance: &mut Value) {
    remove(instance, "metadata/labels", &RUNTIME_LABELS);
}

/// Gives the copy of a machine in `namespace` its own MAC addresses and firmware UUID.
pub(crate) fn renew_identity(resource: &str, object: &mut Value, namespace: &str) {
    let domain = match resource {
        VIRTUAL_MACHINES => "spec/template/spec/domain",
        VIRTUAL_MACHINE_INSTANCES => "spec/domain",
        _ => return,
    };
    let name = json::name(object).to_owned();
    each(object, domain, |domain| {
        remove(domain, "devices/interfaces/*", &["macAddress"]);
        // Before KubeVirt 1.6 a missing UUID is derived from the name alone, and so would be the original's.
        let old = text(domain, "firmware/uuid");
        let uuid = uuid_of(&format!("{old}/{namespace}/{name}"));
        // KubeVirt makes up a serial in the form of a UUID. Any other is the user's, and may configure cloud-init.
        let serial = text(domain, "firmware/serial");
        if uuid::Uuid::try_parse(serial).is_ok() {
            set(domain, "firmware", "serial", uuid_of(&format!("{serial}/{uuid}")));
        }
        set(domain, "firmware", "uuid", uuid);
    });
}

/// The same for each restore into one namespace, so that a second finds nothing to change.
fn uuid_of(seed: &str) -> String {
    let bytes = Sha256::digest(seed).first_chunk().copied().unwrap_or_default();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_disk_is_imported_again_only_if_its_import_had_plainly_not_finished() {
        for (phase, annotations, is_kept) in [
            ("Bound", json!({IMPORT_PHASE: "Succeeded"}), true),
            ("Bound", json!({}), true),
            ("Lost", json!({}), true),
            ("Pending", json!({POPULATED_FOR: "disk"}), true),
            ("Bound", json!({IMPORT_PHASE: "Running"}), false),
            ("Bound", json!({IN_PROGRESS: "disk"}), false),
            ("Pending", json!({}), false),
        ] {
            let owners = json!([{"kind": "DataVolume", "name": "disk"}]);
            let metadata = json!({"annotations": annotations, "ownerReferences": owners});
            let mut pvc = json!({"metadata": metadata, "status": {"phase": phase}});
            assert_eq!(skip(PVCS, &pvc).is_none(), is_kept, "{pvc}");
            keep_state(PVCS, &mut pvc);
            assert_eq!(annotation(&pvc, POPULATED_FOR), is_kept.then_some("disk"), "{pvc}");
        }
    }

    #[test]
    fn each_copy_has_its_own_uuid_and_keeps_a_serial_that_the_user_wrote() {
        let firmware = |namespace, serial: &str| {
            let mut instance =
                json!({"metadata": {"name": "vm"}, "spec": {"domain": {"firmware": {"serial": serial}}}});
            renew_identity(VIRTUAL_MACHINE_INSTANCES, &mut instance, namespace);
            instance["spec"]["domain"]["firmware"].take()
        };
        let generated = uuid_of("any");
        assert_eq!(firmware("a", &generated), firmware("a", &generated));
        assert_ne!(firmware("a", "")["uuid"], firmware("b", "")["uuid"]);
        assert_ne!(firmware("a", &generated)["serial"], generated);
        assert_eq!(firmware("a", "ds=nocloud")["serial"], "ds=nocloud");
    }
}
