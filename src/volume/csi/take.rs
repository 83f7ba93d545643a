//! Taking a snapshot, and then either keeping its handle or cloning it for a mover.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{GROUP, WORKING};
use crate::api::labels;
use crate::cluster::Cluster;
use crate::json::{self, text};
use crate::run::Run;
use crate::volume::objects::{Kind, Objects};
use crate::volume::quantity::quantity;
use crate::volume::record::CsiSnapshot;
use crate::wait::{Wait, poll};

const DELETION_SECRET: &str = "snapshot.storage.kubernetes.io/deletion-secret-";

/// A VolumeSnapshot that a backup has asked for. It must end in `keep` or `destroy`.
pub(in crate::volume) struct Taken {
    snapshots: Objects,
    contents: Objects,
    name: String,
}

impl Taken {
    pub(in crate::volume) fn existing(cluster: &Cluster, snapshot: &Value) -> Self {
        Self {
            snapshots: Objects::new(cluster, Kind::Snapshot, json::namespace(snapshot)),
            contents: Objects::new(cluster, Kind::SnapshotContent, ""),
            name: json::name(snapshot).to_owned(),
        }
    }

    pub(in crate::volume) async fn request(run: &Run, claim: &Value, class: &str) -> Result<Self> {
        let stem: String = json::name(claim).chars().take(40).collect();
        let name = format!("ark-{}-{:08x}", stem.trim_end_matches(['.', '-']), rand::random::<u32>());
        let spec =
            json!({"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": json::name(claim)}});
        let snapshots = Objects::new(&run.cluster, Kind::Snapshot, json::namespace(claim));
        let snapshot = snapshots.ensure(json!({"metadata": metadata(run, &name), "spec": spec})).await?;
        Ok(Self::existing(&run.cluster, &snapshot))
    }

    /// Once the driver has named a handle the snapshot's moment is fixed, and the application can go on.
    pub(in crate::volume) async fn until_cut(&self, run: &Run, limit: Duration) -> Result<()> {
        let cut = |content: &Value| !text(content, "status/snapshotHandle").is_empty();
        self.until(run, "to be taken (--csi-snapshot-timeout)", limit, cut).await.map(drop)
    }

    pub(in crate::volume) async fn until_ready(&self, run: &Run, limit: Duration) -> Result<CsiSnapshot> {
        let ready = |content: &Value| content["status"]["readyToUse"] == true;
        let content = self.until(run, "to become ready (--item-operation-timeout)", limit, ready).await?;
        let annotations = content["metadata"]["annotations"].as_object().into_iter().flatten();
        let annotations = annotations.filter(|(key, _)| key.starts_with(DELETION_SECRET));
        Ok(CsiSnapshot {
            driver: text(&content, "spec/driver").to_owned(),
            handle: text(&content, "status/snapshotHandle").to_owned(),
            class: text(&content, "spec/volumeSnapshotClassName").to_owned(),
            restore_size: content["status"]["restoreSize"].as_u64().unwrap_or_default(),
            volume_mode: text(&content, "spec/sourceVolumeMode").to_owned(),
            annotations: annotations.map(|(key, value)| (key.clone(), text(value, "").to_owned())).collect(),
        })
    }

    /// An error in the status does not end the wait, since the snapshotter retries.
    async fn until(&self, run: &Run, what: &str, limit: Duration, done: impl Fn(&Value) -> bool) -> Result<Value> {
        poll(&format!("VolumeSnapshot {} {what}", self.name), limit, &run.cancel, || async {
            let Some(snapshot) = self.snapshots.get(&self.name).await? else { bail!("{} was deleted", self.name) };
            let content = self.content_of(&snapshot).await?.unwrap_or_default();
            let errors = [&content, &snapshot].map(|object| text(object, "status/error/message"));
            let why =
                errors.into_iter().find(|error| !error.is_empty()).unwrap_or("the driver has not answered").to_owned();
            Ok(if done(&content) { Wait::Done(content) } else { Wait::Not(why) })
        })
        .await
    }

    async fn content_of(&self, snapshot: &Value) -> Result<Option<Value>> {
        match text(snapshot, "status/boundVolumeSnapshotContentName") {
            "" => Ok(None),
            name => self.contents.get(name).await,
        }
    }

    /// Removes both objects and leaves the snapshot with the driver.
    pub(in crate::volume) async fn keep(&self) -> Result<()> {
        let content = self.set_policy("Retain").await?.context("its VolumeSnapshotContent is gone")?;
        self.snapshots.delete_and_wait(&self.name).await?;
        self.contents.delete(&content).await
    }

    /// Deletes the snapshot itself, whatever its class says.
    pub(in crate::volume) async fn destroy(&self) -> Result<()> {
        self.set_policy("Delete").await?;
        self.snapshots.delete(&self.name).await
    }

    async fn set_policy(&self, policy: &str) -> Result<Option<String>> {
        let snapshot = self.snapshots.get(&self.name).await?.unwrap_or_default();
        let Some(content) = self.content_of(&snapshot).await? else { return Ok(None) };
        self.contents.patch(json::name(&content), json!({"spec": {"deletionPolicy": policy}})).await?;
        Ok(Some(json::name(&content).to_owned()))
    }

    /// The name of the claim that `create_clone` makes.
    pub(in crate::volume) fn clone_name(&self) -> &str {
        &self.name
    }

    /// A claim like the original, with the snapshot's content.
    pub(in crate::volume) async fn create_clone(&self, run: &Run, claim: &Value, restore_size: u64) -> Result<Value> {
        let size = quantity(text(claim, "spec/resources/requests/storage")).unwrap_or_default().max(restore_size);
        let spec = json!({
            "accessModes": claim["spec"]["accessModes"],
            "storageClassName": claim["spec"]["storageClassName"],
            "resources": {"requests": {"storage": size.to_string()}},
            "dataSource": {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": self.name},
        });
        let claims = Objects::new(&run.cluster, Kind::Claim, json::namespace(claim));
        claims.ensure(json!({"metadata": metadata(run, &self.name), "spec": spec})).await
    }
}

/// Deletes a clone and its disk, which a class with `Retain` would otherwise keep for ever.
pub(in crate::volume) async fn remove_clone(cluster: &Cluster, namespace: &str, name: &str) -> Result<()> {
    let claims = Objects::new(cluster, Kind::Claim, namespace);
    let Some(claim) = claims.get(name).await? else { return Ok(()) };
    let volume = text(&claim, "spec/volumeName");
    if !volume.is_empty() {
        let delete = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        Objects::new(cluster, Kind::Volume, "").patch(volume, delete).await?;
    }
    claims.delete(name).await
}

fn metadata(run: &Run, name: &str) -> Value {
    let labels =
        json!({labels::COMPONENT: WORKING, labels::RUN_UID: run.uid, labels::BACKUP_NAME: labels::value(&run.name)});
    json!({"name": name, "labels": labels})
}
