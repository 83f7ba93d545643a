//! The checks that commands make of storage and snapshot locations.

use anyhow::{Context as _, Result, ensure};
use kube::ResourceExt;

use super::api::Objects;
use crate::api::{
    BackupSpec, BackupStorageLocation, BackupStorageLocationSpec, BackupStorageLocationStatus, Duration,
    VolumeSnapshotLocation, labels,
};
use crate::cli::context::Context;
use crate::store;

/// Catches a mistyped location while its name is still free to be used again.
pub(crate) async fn ensure_exist(cx: &Context, spec: &BackupSpec) -> Result<()> {
    // The server tells a tenant, who sees no locations.
    if cx.tenant().await?.is_some() {
        return Ok(());
    }
    // The location named `default` may stand for the Config object, which only the server resolves.
    if !matches!(spec.storage_location.as_str(), "" | "default") {
        Objects::<BackupStorageLocation>::new(cx).await?.get(&spec.storage_location).await?;
    }
    for name in spec.volume_snapshot_locations.iter().filter(|name| *name != "default") {
        Objects::<VolumeSnapshotLocation>::new(cx).await?.get(name).await?;
    }
    Ok(())
}

/// For a new location whose spec says nothing of encryption: only backups that it holds already can say.
pub(crate) async fn require_backups(spec: &BackupStorageLocationSpec, credentials: Option<String>) -> Result<()> {
    let shown = futures::future::OptionFuture::from(credentials.map(|file| store::shows_backups(spec, file)));
    ensure!(shown.await == Some(true), store::CHOOSE_ENCRYPTION);
    Ok(())
}

/// Has the server check and sync a location now, and gives what it found.
pub(crate) async fn recheck(
    locations: &Objects<BackupStorageLocation>,
    location: &BackupStorageLocation,
    limit: Duration,
) -> Result<BackupStorageLocationStatus> {
    let name = location.name_any();
    let token = locations.request(location, labels::SYNC).await?;
    let awaited = format!("backup-location {name:?} to be synced");
    let synced = locations.until(&name, limit.get(), &awaited, |location| {
        let Some(location) = location else { return Some(None) };
        // If somebody asks again meanwhile, the result of that later request serves both.
        let asked = location.annotations().get(labels::SYNC).unwrap_or(&token).clone();
        location.status.filter(|status| [&token, &asked].contains(&&status.last_sync_request)).map(Some)
    });
    synced.await?.with_context(|| format!("backup-location {name:?} was deleted"))
}

/// Its access mode, for a table.
pub(crate) fn access(spec: &BackupStorageLocationSpec) -> String {
    spec.as_of.as_ref().map_or(spec.access_mode.to_string(), |time| format!("ReadOnly as of {:.0}", time.0))
}
