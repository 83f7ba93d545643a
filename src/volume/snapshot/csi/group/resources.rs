//! The kinds for group snapshots. Their versions agree in the fields that Ark uses, so it takes the newest served.

use anyhow::Result;
use kube::api::{DynamicObject, ObjectMeta, TypeMeta};
use serde_json::{Value, json};

use crate::cluster::{Api, Cluster, ResourceType};
use crate::json;

const GROUP: &str = "groupsnapshot.storage.k8s.io";
const VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];
pub(super) const SNAPSHOT: &str = "VolumeGroupSnapshot";
pub(super) const CONTENT: &str = "VolumeGroupSnapshotContent";
pub(super) const CLASS: &str = "VolumeGroupSnapshotClass";

/// Keeps a content until its driver's sidecar has acted on its deletion policy.
pub(super) const FINALIZER: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";
/// Annotation without which the sidecar ignores the deletion of a content that has been bound.
pub(super) const BEING_DELETED: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted";
/// How a content's annotations that name the Secret begin.
pub(super) const DELETION_SECRET: &str = "groupsnapshot.storage.kubernetes.io/deletion-secret-";

#[derive(Clone)]
pub(super) struct GroupApi {
    pub cluster: Cluster,
    api_version: String,
}

impl GroupApi {
    /// `None` if the cluster takes no group snapshots.
    pub async fn discover(cluster: &Cluster) -> Result<Option<Self>> {
        let served = cluster.get_path(&format!("/apis/{GROUP}")).await?.unwrap_or_default();
        let is_served = |version: &&str| json::list(&served, "versions").iter().any(|it| it["version"] == *version);
        let version = VERSIONS.into_iter().find(is_served);
        Ok(version.map(|version| Self { cluster: cluster.clone(), api_version: format!("{GROUP}/{version}") }))
    }

    /// `namespace` is empty for contents and classes.
    pub fn of(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        self.cluster.dynamic_api(ResourceType::from_kind(&self.api_version, kind), namespace)
    }

    pub fn manifest(&self, kind: &str, metadata: ObjectMeta, spec: Value) -> DynamicObject {
        let types = Some(TypeMeta { api_version: self.api_version.clone(), kind: kind.to_owned() });
        DynamicObject { types, metadata, data: json!({"spec": spec}) }
    }

    pub async fn classes_of(&self, driver: &str) -> Result<Vec<DynamicObject>> {
        let mut classes = self.of(CLASS, "").list("").await?;
        classes.retain(|class| class.data["driver"] == driver);
        Ok(classes)
    }
}

/// Empty until the driver has taken or found the group snapshot.
pub(super) fn handle_of(content: &DynamicObject) -> &str {
    json::text(&content.data, "status/volumeGroupSnapshotHandle")
}

pub(super) fn error_of(object: &DynamicObject) -> &str {
    json::text(&object.data, "status/error/message")
}

/// The handles of a content's members.
pub(super) fn members_of(content: &DynamicObject) -> Vec<String> {
    let lists = ["status/volumeSnapshotInfoList", "status/volumeSnapshotHandlePairList"];
    let members = lists.into_iter().flat_map(|list| json::list(&content.data, list));
    members.map(|member| json::text(member, "snapshotHandle").to_owned()).collect()
}
