//! Verifying and deleting a snapshot by its stored handle.

use anyhow::Result;
use kube::ResourceExt;

use super::content::{self, Content, digest};
use super::group;
use super::resources::{DeletionPolicy, FINALIZER, VolumeSnapshotContent};
use crate::cluster::Cluster;
use crate::volume::record::CsiSnapshot;

const NO_SUCH_HANDLE: &str = "ark-no-such-snapshot";

/// Whether a verification could see the snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checked {
    Yes,
    No,
}

/// A content that no VolumeSnapshot will be bound to. It takes the place of one that a killed run has left.
async fn temporary(cluster: &Cluster, purpose: &str, snapshot: &CsiSnapshot) -> Result<Content> {
    let content = Content::new(cluster, "default", &format!("ark-{purpose}-{}", digest(snapshot)), snapshot).await?;
    content.remove().await?;
    Ok(content)
}

/// If a driver has no ListSnapshots, its sidecar calls every handle ready. So its word counts only if it refuses a
/// handle that never existed.
pub(crate) async fn verify(cluster: &Cluster, snapshot: &CsiSnapshot) -> Result<Checked> {
    let (real, mut made_up) =
        (temporary(cluster, "verify", snapshot).await?, temporary(cluster, "probe", snapshot).await?);
    NO_SUCH_HANDLE.clone_into(&mut made_up.manifest.spec.source.snapshot_handle);
    let checked = async {
        made_up.ensure().await?;
        real.until_ready().await?;
        made_up
            .ask_driver(|status| match status.snapshot_handle.is_empty() {
                true => status.is_refused().then_some(Checked::Yes),
                false => Some(Checked::No),
            })
            .await
    };
    let checked = checked.await;
    real.remove().await?;
    made_up.remove().await?;
    checked
}

/// A member of a group takes the others with it.
pub(crate) async fn delete(cluster: &Cluster, snapshot: &CsiSnapshot) -> Result<()> {
    if let Some(whole) = &snapshot.group {
        return Box::pin(group::delete(cluster, &snapshot.driver, whole)).await;
    }
    content::remove_all(cluster, snapshot).await?;
    let content = temporary(cluster, "delete", snapshot).await?;
    // The sidecar deletes only a snapshot whose handle it has put in the status.
    let exists = content.ask_driver(|status| match status.snapshot_handle.is_empty() {
        true => status.is_gone().then_some(false),
        false => Some(true),
    });
    let exists = exists.await;
    if !matches!(exists, Ok(true)) {
        content.remove().await?;
        return exists.map(drop);
    }
    // The sidecar takes the finalizer off once the snapshot is deleted, so the object's end confirms the deletion.
    let delete_snapshot_too = |content: &mut VolumeSnapshotContent| {
        content.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        content.spec.deletion_policy = DeletionPolicy::Delete;
    };
    let name = content.manifest.name_any();
    content.api.update(&name, delete_snapshot_too).await?;
    content.api.delete_and_wait(&name).await
}
