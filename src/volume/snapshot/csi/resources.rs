//! The external-snapshotter's kinds, with only the fields that Ark uses.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ObjectReference, TypedLocalObjectReference};
use kube::CustomResource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::volume::record::CsiSnapshot;

const GROUP: &str = "snapshot.storage.k8s.io";
/// Keeps a content until its driver's sidecar has acted on its deletion policy.
pub(super) const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
/// Annotation without which the sidecar ignores the deletion of a content that has been bound.
pub(super) const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";
pub(super) const MANAGED_BY: &str = CsiSnapshot::NODE_LABEL;
/// Annotation on a PVC once a provisioner has been asked for its volume.
pub(super) const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// Annotation on a PVC: the node that its volume is to be made for. The scheduler keeps to it.
pub(super) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshot", namespaced)]
#[kube(status = "VolumeSnapshotStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshotSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
    pub source: VolumeSnapshotSource,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshotSource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_content_name: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshotStatus {
    pub bound_volume_snapshot_content_name: Option<String>,
    pub error: SnapshotError,
}

impl VolumeSnapshot {
    pub(super) fn content_name(&self) -> Option<&str> {
        self.status.as_ref()?.bound_volume_snapshot_content_name.as_deref()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SnapshotError {
    pub message: String,
}

#[derive(Clone, Debug, Default, CustomResource, Serialize, Deserialize)]
#[kube(group = "snapshot.storage.k8s.io", version = "v1", kind = "VolumeSnapshotContent")]
#[kube(status = "VolumeSnapshotContentStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshotContentSpec {
    pub driver: String,
    pub deletion_policy: DeletionPolicy,
    pub source: VolumeSnapshotContentSource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_volume_mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
    pub volume_snapshot_ref: ObjectReference,
}

/// What happens to the snapshot when its VolumeSnapshotContent is deleted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshotContentSource {
    pub snapshot_handle: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSnapshotContentStatus {
    /// Empty until the driver has taken or found the snapshot.
    pub snapshot_handle: String,
    pub ready_to_use: bool,
    pub restore_size: u64,
    pub error: SnapshotError,
}

impl VolumeSnapshotContentStatus {
    /// The sidecar's words for an empty list, or the driver's own error.
    pub fn is_gone(&self) -> bool {
        ["can not find snapshot", "code = NotFound"].iter().any(|words| self.error.message.contains(words))
    }

    /// Whether the driver was asked to list the snapshot and did not. Many call a handle of the wrong form invalid.
    pub fn is_refused(&self) -> bool {
        let message = &self.error.message;
        self.is_gone() || (message.contains("rpc error") && !message.contains("ListSnapshots is supported"))
    }
}

/// It has no spec, so [`CustomResource`] cannot derive it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct VolumeSnapshotClass {
    pub metadata: ObjectMeta,
    pub driver: String,
    pub parameters: BTreeMap<String, String>,
}

impl VolumeSnapshotClass {
    /// The annotations that the snapshot controller gives this class's contents. None if the Secret's name is a
    /// template, as that refers to objects which are gone.
    pub fn deletion_secret(&self) -> BTreeMap<String, String> {
        let annotation = |part: &str| {
            let value = self.parameters.get(&format!("csi.storage.k8s.io/snapshotter-secret-{part}"))?;
            (!value.contains("${")).then(|| (format!("{}{part}", CsiSnapshot::DELETION_SECRET), value.clone()))
        };
        ["name", "namespace"].into_iter().map(annotation).collect::<Option<_>>().unwrap_or_default()
    }
}

impl k8s_openapi::Resource for VolumeSnapshotClass {
    const API_VERSION: &str = "snapshot.storage.k8s.io/v1";
    const GROUP: &str = GROUP;
    const KIND: &str = "VolumeSnapshotClass";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "volumesnapshotclasses";
    type Scope = k8s_openapi::ClusterResourceScope;
}

impl k8s_openapi::Metadata for VolumeSnapshotClass {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The `dataSource` of a PVC that is provisioned from a VolumeSnapshot.
pub(super) fn data_source(snapshot: &str) -> TypedLocalObjectReference {
    TypedLocalObjectReference {
        api_group: Some(GROUP.to_owned()),
        kind: "VolumeSnapshot".to_owned(),
        name: snapshot.to_owned(),
    }
}
