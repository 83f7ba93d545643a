//! PersistentVolumes and PersistentVolumeClaims.

use serde_json::Value;

use crate::json::{remove, text};
use crate::volume;

/// These say that a binding is complete, so that the PVC would be Lost, or pin it to an old node or provisioner.
const BINDING_ANNOTATIONS: [&str; 5] = [
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
];

pub(super) fn pvc(pvc: &mut Value) {
    // A bound PVC's source may be gone, and would then block provisioning.
    if !text(pvc, "spec/volumeName").is_empty() {
        remove(pvc, "spec", &["dataSource", "dataSourceRef"]);
    }
    remove(pvc, "metadata/annotations", &BINDING_ANNOTATIONS);
    remove(pvc, "metadata/annotations", &[volume::AWAITS_DATA, volume::FILL]);
}

/// With the old PVC's UID in its reference, the volume would sit Released.
pub(super) fn pv(volume: &mut Value) {
    remove(volume, "spec/claimRef", &["uid", "resourceVersion"]);
    remove(volume, "metadata/annotations", &BINDING_ANNOTATIONS);
}
