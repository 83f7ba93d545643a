//! A location as a [`Store`] that this machine can read in ranges: with its own keys, or else through a download Job.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kube::ResourceExt;

use super::relay;
use crate::api::BackupStorageLocation;
use crate::cli::context::Context;
use crate::cli::objects::{Objects, backups};
use crate::store::{Store, StoredBackup};

/// How long a location gets to show that it can be reached from here.
pub(super) const REACH: Duration = Duration::from_secs(3);

/// A stored backup, from `--store` or from its location.
pub(crate) async fn find(cx: &Context, name: &str) -> Result<(Store, StoredBackup)> {
    if cx.direct() {
        return backups::stored(cx, name).await;
    }
    let store = open(cx, &backups::location_of(cx, name).await?, name).await?;
    let stored = store.find_backup(name).await?;
    let stored =
        stored.with_context(|| format!("backup {name:?} is no longer in backup-location {:?}", store.name()))?;
    Ok((store, stored))
}

/// `backup` is one that the location holds. Without it, another folder of the same path could pass for the location's.
pub(crate) async fn of_location(cx: &Context, location: &str, backup: &str) -> Result<Store> {
    open(cx, &Objects::<BackupStorageLocation>::new(cx).await?.get(location).await?, backup).await
}

async fn open(cx: &Context, location: &BackupStorageLocation, backup: &str) -> Result<Store> {
    let (cluster, options, name) = (cx.cluster().await?, cx.store_options()?, location.name_any());
    if !relay::is_needed(&name) {
        let reached = async {
            let store = Store::connect(&cluster, location, &options).await?;
            store.find_backup(backup).await?.context("it lacks the backup").map(|_| store)
        };
        // The store is a PVC, or has an address inside the cluster, or the user may not read its keys.
        match tokio::time::timeout(REACH, Box::pin(reached)).await {
            Ok(Ok(store)) => return Ok(store),
            Ok(Err(error)) => tracing::debug!("location {name} is read through a Job: {error:#}"),
            Err(_) => tracing::debug!("location {name} is read through a Job: it does not respond"),
        }
    }
    let route = relay::open(&cluster, cx.namespace(), &name).await?;
    Store::connect_through(&cluster, location, &options, Some(route)).await
}
