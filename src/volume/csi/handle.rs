//! Giving a stored handle back to its driver: to restore from it, to see that it exists, or to delete it.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::GROUP;
use crate::api::labels;
use crate::api::labels::annotation;
use crate::cluster::{Cluster, Involved};
use crate::json::{self, remove, set, text};
use crate::run::Run;
use crate::store::Damage;
use crate::volume::objects::{Kind, Objects};
use crate::volume::quantity::quantity;
use crate::volume::record::CsiSnapshot;
use crate::wait::{Wait, poll};

const COMPONENT: &str = "snapshot";
/// The driver's sidecar removes it once the snapshot is deleted, so the object's end confirms the deletion.
const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const DRIVER_LIMIT: Duration = Duration::from_secs(120);
/// How long a claim that a restored pod mounts may take to be scheduled.
const SCHEDULING_GRACE: Duration = Duration::from_secs(120);

fn content(name: &str, namespace: &str, snapshot: &CsiSnapshot) -> Value {
    let optional = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "metadata": {"name": name, "labels": {labels::COMPONENT: COMPONENT}, "annotations": snapshot.annotations},
        "spec": {
            "driver": snapshot.driver,
            "deletionPolicy": "Retain",
            "source": {"snapshotHandle": snapshot.handle},
            "sourceVolumeMode": optional(&snapshot.volume_mode),
            "volumeSnapshotRef": {"namespace": namespace, "name": name},
        },
    })
}

/// Shows the handle to the driver. Returns whether it knows the snapshot.
async fn ask_driver(contents: &Objects, name: &str, snapshot: &CsiSnapshot) -> Result<bool> {
    let mut content = content(name, "default", snapshot);
    // The class may name the Secret that the driver needs to look the snapshot up.
    if !snapshot.class.is_empty() && contents.of(Kind::SnapshotClass).get(&snapshot.class).await?.is_some() {
        content["spec"]["volumeSnapshotClassName"] = snapshot.class.as_str().into();
    }
    contents.ensure(content).await?;
    await_driver(contents, name, snapshot, |status| !text(status, "snapshotHandle").is_empty()).await
}

/// Waits until a content's status is `done`. Returns `false` if the driver does not know the snapshot.
async fn await_driver(
    contents: &Objects,
    name: &str,
    snapshot: &CsiSnapshot,
    done: fn(&Value) -> bool,
) -> Result<bool> {
    let what = format!("driver {} to find snapshot {}", snapshot.driver, snapshot.handle);
    poll(&what, DRIVER_LIMIT, &CancellationToken::new(), || async {
        let content = contents.require(name).await?;
        let error = text(&content, "status/error/message");
        Ok(match error.to_lowercase() {
            _ if done(&content["status"]) => Wait::Done(true),
            lower if lower.contains("can not find snapshot") || lower.contains("code = notfound") => Wait::Done(false),
            _ if error.is_empty() => Wait::Not("it has not answered; is it installed?".to_owned()),
            _ => Wait::Not(error.to_owned()),
        })
    })
    .await
}

fn probe(cluster: &Cluster) -> (Objects, String) {
    (Objects::new(cluster, Kind::SnapshotContent, ""), format!("ark-{:016x}", rand::random::<u64>()))
}

/// Removes a content whose policy is `Retain`, even if no driver is there to take its finalizer off.
async fn withdraw(contents: &Objects, name: &str) -> Result<()> {
    contents.delete(name).await?;
    contents.patch(name, json!({"metadata": {"finalizers": null}})).await
}

pub(in crate::volume) async fn verify(cluster: &Cluster, snapshot: &CsiSnapshot) -> Result<()> {
    let (contents, name) = probe(cluster);
    let known = ask_driver(&contents, &name, snapshot).await;
    withdraw(&contents, &name).await?;
    ensure_known(known?, snapshot)
}

fn ensure_known(known: bool, snapshot: &CsiSnapshot) -> Result<()> {
    ensure!(known, Damage(format!("driver {} no longer has snapshot {}", snapshot.driver, snapshot.handle)));
    Ok(())
}

pub(in crate::volume) async fn delete(cluster: &Cluster, snapshot: &CsiSnapshot) -> Result<()> {
    let (contents, name) = probe(cluster);
    let known = ask_driver(&contents, &name, snapshot).await;
    if !matches!(known, Ok(true)) {
        withdraw(&contents, &name).await?;
        return known.map(drop);
    }
    contents
        .patch(&name, json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {"deletionPolicy": "Delete"}}))
        .await?;
    contents.delete_and_wait(&name).await
}

/// The pair of objects that a restored claim is provisioned from.
pub(in crate::volume) struct Source {
    snapshots: Objects,
    name: String,
}

impl Source {
    /// Makes a claim that is about to be created draw on the snapshot. Its request must cover the snapshot's size.
    pub(in crate::volume) fn attach(claim: &mut Value, restore_uid: &str, snapshot: &CsiSnapshot) {
        let digest = Sha256::digest(format!("{restore_uid}/{}/{}", json::namespace(claim), json::name(claim)));
        let name = format!("ark-{}", hex::encode(&digest[..16]));
        remove(claim, "spec", &["dataSourceRef"]);
        set(claim, "spec", "dataSource", json!({"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": name}));
        if quantity(text(claim, "spec/resources/requests/storage")).is_none_or(|size| size < snapshot.restore_size) {
            set(claim, "spec/resources/requests", "storage", snapshot.restore_size.to_string());
        }
    }

    /// Whether a claim still waits for a pair that this or an earlier restore named.
    pub(in crate::volume) fn is_awaited_by(claim: &Value) -> bool {
        text(claim, "spec/dataSource/name").starts_with("ark-") && text(claim, "spec/volumeName").is_empty()
    }

    pub(in crate::volume) fn of(cluster: &Cluster, claim: &Value) -> Self {
        let snapshots = Objects::new(cluster, Kind::Snapshot, json::namespace(claim));
        Self { snapshots, name: text(claim, "spec/dataSource/name").to_owned() }
    }

    pub(in crate::volume) async fn create(&self, claim: &Value, snapshot: &CsiSnapshot) -> Result<()> {
        let contents = self.snapshots.of(Kind::SnapshotContent);
        contents.ensure(content(&self.name, json::namespace(claim), snapshot)).await?;
        let owner = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": json::name(claim), "uid": json::uid(claim)});
        let metadata = json!({"name": self.name, "labels": {labels::COMPONENT: COMPONENT}, "ownerReferences": [owner]});
        let spec = json!({"source": {"volumeSnapshotContentName": self.name}});
        self.snapshots.ensure(json!({"metadata": metadata, "spec": spec})).await?;
        let is_ready = |status: &Value| status["readyToUse"] == true;
        ensure_known(await_driver(&contents, &self.name, snapshot, is_ready).await?, snapshot)
    }

    /// Waits for the claim to be provisioned. Returns `false` if that waits for a first pod, which is not coming.
    pub(in crate::volume) async fn until_bound(
        &self,
        run: &Run,
        claim: &Value,
        mounted: bool,
        limit: Duration,
    ) -> Result<bool> {
        let claims = self.snapshots.of(Kind::Claim);
        let grace = Instant::now() + if mounted { SCHEDULING_GRACE } else { Duration::from_secs(3) };
        let awaited = "the claim to be provisioned from its snapshot (--item-operation-timeout)";
        let bound = poll(awaited, limit, &run.cancel, || async {
            let claim = claims.require(json::name(claim)).await?;
            Ok(if text(&claim, "status/phase") == "Bound" {
                Wait::Done(true)
            } else if annotation(&claim, "volume.kubernetes.io/storage-provisioner").is_none() && Instant::now() > grace
            {
                Wait::Done(false)
            } else {
                Wait::Not("it is pending".to_owned())
            })
        });
        run.cluster.quoting_events(bound.await, &[Involved::of("PersistentVolumeClaim", claim)]).await
    }

    /// The snapshot itself stays, since the content's policy is `Retain`.
    pub(in crate::volume) async fn remove(&self) -> Result<()> {
        self.snapshots.delete(&self.name).await?;
        self.snapshots.of(Kind::SnapshotContent).delete(&self.name).await
    }
}
