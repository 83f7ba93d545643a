//! The VolumeGroupSnapshotContent in which a stored group's handles are given back to its driver.

use anyhow::{Context, Result};
use kube::api::{DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::resources::{CONTENT, FINALIZER, GroupApi, error_of, handle_of};
use crate::api::labels;
use crate::cluster::{Api, Cluster};
use crate::json;
use crate::volume::record::{CsiSnapshot, SnapshotGroup};
use crate::volume::snapshot::csi::content::{self, COMPONENT, DRIVER_LIMIT, SNAPSHOT, digest_of};
use crate::volume::snapshot::csi::resources::VolumeSnapshotContent;
use crate::wait::{Wait, poll};

/// Its policy is `Retain`, and no VolumeGroupSnapshot will be bound to it.
async fn manifest(api: &GroupApi, name: &str, driver: &str, group: &SnapshotGroup) -> Result<DynamicObject> {
    // The class names the Secret for finding the group. A rebuilt cluster may call it otherwise.
    let classes = api.classes_of(driver).await?;
    let class = classes.iter().find(|class| class.name_any() == group.class).or(classes.first());
    let mut spec = json!({
        "driver": driver, "deletionPolicy": "Retain", "volumeGroupSnapshotRef": {"namespace": "default", "name": name},
        "source": {"groupSnapshotHandles": {"volumeGroupSnapshotHandle": group.handle, "volumeSnapshotHandles": group.members}},
    });
    if let Some(class) = class {
        spec["volumeGroupSnapshotClassName"] = class.name_any().into();
    }
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels::map([(labels::COMPONENT, COMPONENT), (SNAPSHOT, &digest_of(driver, &group.handle))])),
        annotations: Some(group.annotations.clone()),
        ..ObjectMeta::default()
    };
    Ok(api.manifest(CONTENT, metadata, spec))
}

/// If a driver says that a snapshot is in a group, the snapshot controller does not call it ready until a content
/// names that group. This makes one, which goes with the `member`.
pub(crate) async fn introduce(cluster: &Cluster, member: &VolumeSnapshotContent, group: &SnapshotGroup) -> Result<()> {
    let Some(api) = GroupApi::discover(cluster).await? else { return Ok(()) };
    let mut content = manifest(&api, &member.name_any(), &member.spec.driver, group).await?;
    content.owner_references_mut().extend(member.owner_ref(&()));
    Ok(api.of(CONTENT, "").get_or_create(&content).await.map(drop)?)
}

/// Deletes a group snapshot with all of its members.
pub(crate) async fn delete(cluster: &Cluster, driver: &str, group: &SnapshotGroup) -> Result<()> {
    let api = GroupApi::discover(cluster).await?.with_context(|| {
        format!(
            "driver {driver} cannot be asked to delete group snapshot {}: this cluster does not serve \
             volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io; use the cluster that has the driver",
            group.handle
        )
    })?;
    let (contents, digest) = (api.of(CONTENT, ""), digest_of(driver, &group.handle));
    for handle in &group.members {
        let member = CsiSnapshot { driver: driver.to_owned(), handle: handle.clone(), ..CsiSnapshot::default() };
        content::remove_all(cluster, &member).await?;
    }
    for left in contents.list(&format!("{SNAPSHOT}={digest}")).await? {
        remove(&contents, &left.name_any()).await?;
    }
    let name = format!("ark-delete-{digest}");
    let manifest = manifest(&api, &name, driver, group).await?;
    contents.get_or_create(&manifest).await?;
    // The sidecar deletes only a group whose handle it has put in the status.
    let awaited = format!("driver {driver} to find group snapshot {}", group.handle);
    let exists = poll(&awaited, DRIVER_LIMIT, &CancellationToken::new(), || async {
        let live = contents.require(&name).await?;
        Ok(match error_of(&live) {
            _ if !handle_of(&live).is_empty() => Wait::Done(true),
            error if error.contains("code = NotFound") => Wait::Done(false),
            "" => Wait::Not("it has not responded; is it installed?".to_owned()),
            error => Wait::Not(error.to_owned()),
        })
    })
    .await;
    if !matches!(exists, Ok(true)) {
        remove(&contents, &name).await?;
        return exists.map(drop);
    }
    // The sidecar takes the finalizer off once the group is deleted, so the object's end confirms the deletion.
    let delete_group_too = |content: &mut DynamicObject| {
        content.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        json::set(&mut content.data, "spec", "deletionPolicy", "Delete");
    };
    contents.update(&name, delete_group_too).await?;
    contents.delete_and_wait(&name).await
}

/// Removes a content even if no driver is there to take its finalizer off.
async fn remove(contents: &Api<DynamicObject>, name: &str) -> Result<()> {
    contents.delete(name).await?;
    Ok(contents.update_if_exists(name, |content| content.metadata.finalizers = None).await?)
}
