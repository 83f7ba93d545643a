//! The VolumeSnapshotContent in which a stored handle is given back to its driver.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::class::class_of_stored;
use super::resources::{
    DeletionPolicy, MANAGED_BY, VolumeSnapshot, VolumeSnapshotContent, VolumeSnapshotContentSource,
    VolumeSnapshotContentSpec, VolumeSnapshotContentStatus,
};
use crate::api::labels;
use crate::cluster::{Api, Cluster};
use crate::store::Damage;
use crate::volume::record::CsiSnapshot;
use crate::volume::report::together;
use crate::wait::{Wait, poll};

pub(super) const COMPONENT: &str = "snapshot";
/// Label on each content that Ark makes or keeps: the [`digest`] of its snapshot, which finds those of a killed run.
pub(super) const SNAPSHOT: &str = "ark.heptio.com/snapshot";
pub(super) const DRIVER_LIMIT: Duration = Duration::from_secs(120);

/// A handle can be too long for a label.
pub(super) fn digest(snapshot: &CsiSnapshot) -> String {
    digest_of(&snapshot.driver, &snapshot.handle)
}

pub(super) fn digest_of(driver: &str, handle: &str) -> String {
    hex::encode(&Sha256::digest(format!("{driver}/{handle}"))[..16])
}

/// Its policy is `Retain`, so deleting it leaves the snapshot alone.
pub(super) struct Content {
    pub api: Api<VolumeSnapshotContent>,
    pub manifest: Box<VolumeSnapshotContent>,
}

impl Content {
    /// It is reserved for the VolumeSnapshot of the same name in `namespace`.
    pub async fn new(cluster: &Cluster, namespace: &str, name: &str, snapshot: &CsiSnapshot) -> Result<Self> {
        // The sidecar takes the Secret for finding a snapshot from the class, and that for deleting it from annotations.
        let class = class_of_stored(cluster, snapshot).await?;
        let annotations = match &class {
            Some(class) if snapshot.annotations.is_empty() => class.deletion_secret(),
            _ => snapshot.annotations.clone(),
        };
        let spec = VolumeSnapshotContentSpec {
            driver: snapshot.driver.clone(),
            deletion_policy: DeletionPolicy::Retain,
            source: VolumeSnapshotContentSource { snapshot_handle: snapshot.handle.clone() },
            source_volume_mode: Some(snapshot.volume_mode.clone()).filter(|mode| !mode.is_empty()),
            volume_snapshot_class_name: class.map(|class| class.name_any()),
            volume_snapshot_ref: ObjectReference {
                name: Some(name.to_owned()),
                namespace: Some(namespace.to_owned()),
                ..ObjectReference::default()
            },
        };
        let mut manifest = Box::new(VolumeSnapshotContent::new(name, spec));
        manifest.metadata.annotations = Some(annotations);
        manifest.metadata.labels = Some(labels::map([(labels::COMPONENT, COMPONENT), (SNAPSHOT, &digest(snapshot))]));
        if !snapshot.node.is_empty() {
            manifest.labels_mut().insert(MANAGED_BY.to_owned(), snapshot.node.clone());
        }
        Ok(Self { api: cluster.api_all(), manifest })
    }

    /// Creates it unless it exists, and gives its status.
    pub async fn ensure(&self) -> Result<VolumeSnapshotContentStatus> {
        if let Some(live) = self.api.get(&self.manifest.name_any()).await? {
            return Ok(live.status.unwrap_or_default());
        }
        match self.api.get_or_create(&self.manifest).await {
            // Which says nothing of whether the snapshot exists.
            Err(error) if error.is_not_found() => bail!(
                "driver {} cannot be asked about snapshot {}: this cluster does not serve \
                 volumesnapshotcontents.snapshot.storage.k8s.io; use the cluster that has the driver",
                self.manifest.spec.driver,
                self.manifest.spec.source.snapshot_handle
            ),
            created => Ok(created?.status.unwrap_or_default()),
        }
    }

    /// Creates it, and waits until `outcome` makes something of what the driver says.
    pub async fn ask_driver<T>(&self, outcome: impl Fn(&VolumeSnapshotContentStatus) -> Option<T>) -> Result<T> {
        let VolumeSnapshotContentSpec { driver, source, .. } = &self.manifest.spec;
        let node = self.manifest.labels().get(MANAGED_BY).map(|node| format!(" on node {node}")).unwrap_or_default();
        let awaited = format!("driver {driver}{node} to find snapshot {}", source.snapshot_handle);
        poll(&awaited, DRIVER_LIMIT, &CancellationToken::new(), || async {
            let status = self.ensure().await?;
            Ok(match (outcome(&status), status.error.message) {
                (Some(outcome), _) => Wait::Done(outcome),
                (None, error) if !error.is_empty() => Wait::Not(error),
                _ if !status.snapshot_handle.is_empty() => Wait::Not("the snapshot is not ready to use".to_owned()),
                _ => Wait::Not("it has not responded; is it installed?".to_owned()),
            })
        })
        .await
    }

    /// Fails with [`Damage`] if the driver says that the snapshot is gone.
    pub async fn until_ready(&self) -> Result<()> {
        let is_ready =
            self.ask_driver(|status| (status.ready_to_use || status.is_gone()).then_some(status.ready_to_use));
        if is_ready.await? { Ok(()) } else { Err(self.gone()) }
    }

    fn gone(&self) -> anyhow::Error {
        let VolumeSnapshotContentSpec { driver, source, .. } = &self.manifest.spec;
        anyhow::anyhow!(Damage(format!("driver {driver} no longer has snapshot {}", source.snapshot_handle)))
    }

    pub async fn remove(&self) -> Result<()> {
        remove_unbound(&self.api, &self.manifest.name_any()).await
    }
}

/// Removes a content even if no driver is there to take its finalizer off.
async fn remove_unbound(api: &Api<VolumeSnapshotContent>, name: &str) -> Result<()> {
    api.delete(name).await?;
    Ok(api.update_if_exists(name, |content| content.metadata.finalizers = None).await?)
}

/// Removes a content together with the VolumeSnapshot that it is reserved for.
pub(super) async fn remove_with_snapshot(cluster: &Cluster, content: &VolumeSnapshotContent) -> Result<()> {
    let (api, ObjectReference { namespace, name, .. }) = (cluster.api_all(), &content.spec.volume_snapshot_ref);
    if let (Some(namespace), Some(name)) = (namespace, name) {
        cluster.api::<VolumeSnapshot>(namespace).delete(name).await?;
    }
    remove_unbound(&api, &content.name_any()).await
}

/// Removes every object of Ark's that names the snapshot.
pub(super) async fn remove_all(cluster: &Cluster, snapshot: &CsiSnapshot) -> Result<()> {
    let mut outcomes = Vec::new();
    for content in cluster.api_all().list_if_served(&format!("{SNAPSHOT}={}", digest(snapshot))).await? {
        outcomes.push(remove_with_snapshot(cluster, &content).await);
    }
    together(outcomes)
}
