//! Taking a snapshot, and then either keeping its handle or destroying it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::content::{SNAPSHOT, digest};
use super::resources::{
    BEING_DELETED, DeletionPolicy, FINALIZER, VolumeSnapshot, VolumeSnapshotContent, VolumeSnapshotContentStatus,
    VolumeSnapshotSource, VolumeSnapshotSpec,
};
use crate::api::labels;
use crate::cluster::{Api, Cluster};
use crate::run::Run;
use crate::volume::helper_pod::Expiry;
use crate::volume::record::{CsiSnapshot, SnapshotGroup};
use crate::volume::report::together;
use crate::volume::workload::{PvcExt, is_tied_to};
use crate::wait::{Wait, poll};

/// The component label of a snapshot or clone that a backup is still working on.
const IN_PROGRESS: &str = "snapshot-in-progress";

/// Selects the snapshots and clones that a run is working on.
pub(super) fn in_progress(run_uid: &str) -> String {
    format!("{}={run_uid},{}={IN_PROGRESS}", labels::RUN_UID, labels::COMPONENT)
}

/// The name and labels of a snapshot that a run is about to ask for.
pub(super) fn new_metadata(run: &Run, of: &str) -> ObjectMeta {
    let stem: String = of.chars().take(40).collect();
    let name = format!("ark-{}-{:08x}", stem.trim_end_matches(['.', '-']), rand::random::<u32>());
    let labels = labels::map([
        (labels::COMPONENT, IN_PROGRESS),
        (labels::RUN_UID, &run.uid),
        (labels::BACKUP_NAME, &labels::value(&run.name)),
    ]);
    ObjectMeta { name: Some(name), labels: Some(labels), ..ObjectMeta::default() }
}

/// A VolumeSnapshot that a backup has asked for. It must end in `keep` or `destroy`.
pub(crate) struct NewSnapshot {
    snapshots: Api<VolumeSnapshot>,
    contents: Api<VolumeSnapshotContent>,
    /// Its name, labels and owner, which its clone gets too.
    pub(super) metadata: ObjectMeta,
    name: String,
    content_name: String,
    /// Set in direct mode, if the user may have Jobs.
    expiry: Option<Expiry>,
    /// Set for a member of a group snapshot. It is kept or destroyed with its group, and not by itself.
    group: Option<SnapshotGroup>,
}

impl NewSnapshot {
    fn of(cluster: &Cluster, snapshot: &VolumeSnapshot) -> Self {
        let ObjectMeta { name, labels, owner_references, .. } = snapshot.metadata.clone();
        Self {
            snapshots: cluster.api(&snapshot.namespace().unwrap_or_default()),
            contents: cluster.api_all(),
            metadata: ObjectMeta { name, labels, owner_references, ..ObjectMeta::default() },
            name: snapshot.name_any(),
            // The snapshot controller creates the content before it writes this name in the status.
            content_name: format!("snapcontent-{}", snapshot.uid().unwrap_or_default()),
            expiry: None,
            group: None,
        }
    }

    /// A member of the group snapshot that has the metadata `owner`. `None` until it has a content.
    pub(super) fn in_group(
        cluster: &Cluster,
        snapshot: &VolumeSnapshot,
        owner: &ObjectMeta,
        group: SnapshotGroup,
    ) -> Option<Self> {
        let (mut new, content_name) = (Self::of(cluster, snapshot), snapshot.content_name()?.to_owned());
        (new.metadata.labels, new.metadata.owner_references) = (owner.labels.clone(), owner.owner_references.clone());
        Some(Self { content_name, group: Some(group), ..new })
    }

    pub async fn create(run: &Run, pvc: &PersistentVolumeClaim, class: &str) -> Result<Self> {
        let namespace = pvc.namespace().unwrap_or_default();
        let source = VolumeSnapshotSource { persistent_volume_claim_name: Some(pvc.name_any()), ..Default::default() };
        let spec = VolumeSnapshotSpec { volume_snapshot_class_name: Some(class.to_owned()), source };
        let mut snapshot = VolumeSnapshot { metadata: new_metadata(run, &pvc.name_any()), spec, status: None };
        let expiry = Box::pin(Expiry::if_direct(run, &namespace, &snapshot)).await;
        snapshot.owner_references_mut().extend(expiry.as_ref().and_then(|expiry| expiry.owner.clone()));
        let created = run.ark.api(&namespace).get_or_create(&snapshot).await?;
        Ok(Self { expiry, ..Self::of(&run.ark, &created) })
    }

    /// Once the driver has named a handle the snapshot's content is fixed, and the application can go on.
    pub async fn until_taken(&self, run: &Run, limit: Duration) -> Result<()> {
        let is_taken = |status: &VolumeSnapshotContentStatus| !status.snapshot_handle.is_empty();
        self.until(run, "to be taken (--csi-snapshot-timeout)", limit, is_taken).await.map(drop)
    }

    pub async fn until_ready(&self, run: &Run, pvc: &PersistentVolumeClaim, limit: Duration) -> Result<CsiSnapshot> {
        let ready = self.until(run, "to become ready (--item-operation-timeout)", limit, |status| status.ready_to_use);
        let VolumeSnapshotContent { metadata, spec, status } = ready.await?;
        let status = status.unwrap_or_default();
        let snapshot = CsiSnapshot {
            driver: spec.driver,
            handle: status.snapshot_handle,
            class: spec.volume_snapshot_class_name.unwrap_or_default(),
            restore_size: status.restore_size,
            volume_mode: spec.source_volume_mode.unwrap_or_default(),
            group: self.group.clone().map(Box::new),
            ..CsiSnapshot::default()
        };
        let mut snapshot = snapshot.reached_as(metadata);
        if !snapshot.node.is_empty() {
            let pv = run.ark.api_all().get(pvc.volume_name()).await?;
            snapshot.is_node_local = pv.is_some_and(|pv| is_tied_to(&pv, &snapshot.node));
        }
        Ok(snapshot)
    }

    /// An error in the status does not end the wait, since the snapshotter retries.
    async fn until(
        &self,
        run: &Run,
        what: &str,
        limit: Duration,
        is_done: fn(&VolumeSnapshotContentStatus) -> bool,
    ) -> Result<VolumeSnapshotContent> {
        poll(&format!("VolumeSnapshot {} {what}", self.name), limit, &run.cancel, || async {
            let Some(snapshot) = self.snapshots.get(&self.name).await? else { bail!("{} was deleted", self.name) };
            let own_error = snapshot.status.unwrap_or_default().error.message;
            let Some(content) = self.contents.get(&self.content_name).await? else {
                let silent = "the snapshot controller has not responded; is it installed?";
                return Ok(Wait::Not(if own_error.is_empty() { silent.to_owned() } else { own_error }));
            };
            // Until it is kept, the snapshot must go with its VolumeSnapshot, whoever deletes that.
            if matches!(content.spec.deletion_policy, DeletionPolicy::Retain) {
                self.contents.patch(&content, |content| content.spec.deletion_policy = DeletionPolicy::Delete).await?;
            }
            let status = content.status.clone().unwrap_or_default();
            let error = [&status.error.message, &own_error].into_iter().find(|error| !error.is_empty());
            Ok(match is_done(&status) {
                true => Wait::Done(content),
                false => Wait::Not(error.map_or("the driver has not responded", String::as_str).to_owned()),
            })
        })
        .await
    }

    /// Removes both objects and leaves the snapshot with the driver.
    pub async fn keep(&mut self, snapshot: &CsiSnapshot) -> Result<()> {
        if self.group.is_some() {
            return Ok(());
        }
        let retain = |content: &mut VolumeSnapshotContent| {
            content.spec.deletion_policy = DeletionPolicy::Retain;
            content.labels_mut().insert(SNAPSHOT.to_owned(), digest(snapshot));
        };
        let kept = self.contents.update(&self.content_name, retain).await.context("it cannot be kept")?;
        if kept.metadata.deletion_timestamp.is_some() {
            bail!("{} was deleted", self.name);
        }
        self.snapshots.delete_and_wait(&self.name).await?;
        self.contents.delete(&self.content_name).await?;
        self.end_expiry().await;
        Ok(())
    }

    /// Deletes the snapshot itself, whatever its class says. A driver that is still taking it deletes it afterwards.
    pub async fn destroy(&mut self) -> Result<()> {
        if self.group.is_some() {
            return Ok(());
        }
        let doom = |content: &mut VolumeSnapshotContent| {
            content.spec.deletion_policy = DeletionPolicy::Delete;
            content.annotations_mut().insert(BEING_DELETED.to_owned(), "yes".to_owned());
            if content.metadata.deletion_timestamp.is_none() && !content.finalizers().iter().any(|it| it == FINALIZER) {
                content.finalizers_mut().push(FINALIZER.to_owned());
            }
        };
        // Before, since only the VolumeSnapshot leads to the content; and after, since that may only just have appeared.
        self.contents.update_if_exists(&self.content_name, doom).await?;
        self.snapshots.delete(&self.name).await?;
        self.contents.update_if_exists(&self.content_name, doom).await?;
        // The snapshot controller may still have the old policy in its cache.
        self.contents.delete(&self.content_name).await?;
        self.end_expiry().await;
        Ok(())
    }

    async fn end_expiry(&mut self) {
        if let Some(expiry) = self.expiry.take() {
            expiry.remove().await;
        }
    }
}

/// Destroys the snapshots that a run was still working on when it ended.
pub(crate) async fn remove_in_progress(cluster: &Cluster, run_uid: &str) -> Result<()> {
    let mut outcomes = Vec::new();
    for snapshot in cluster.api_all().list_if_served(&in_progress(run_uid)).await? {
        outcomes.push(NewSnapshot::of(cluster, &snapshot).destroy().await);
    }
    together(outcomes)
}
