//! The files in a backup's volume copies, as data. Nothing here prints.
//!
//! It reads from this machine where it can, and else through a download Job. Either way only stored bytes travel, in
//! the ranges that are needed, and are decrypted on this side. For a tenant, the Job decrypts.

use anyhow::{Context as _, Result};

use super::context::Context;
use super::download::{TenantBackups, stores};
use super::objects::{Objects, backups, runs};
use super::output::{count, did_you_mean};
use crate::api::Backup;
use crate::store::{Store, StoredBackup};
use crate::volume::browse;
/// `SavedVolume` is in `volume/browse.rs`, and the others are in `volume/repository/browse.rs`.
pub(crate) use crate::volume::browse::{FileInfo, FileKind, SavedVolume, VolumeFiles};

/// What is wrong with a copy, such as `lacks 2 files`.
pub(crate) fn flaws(volume: &SavedVolume) -> Option<String> {
    let (missing, changing) = (volume.missing_files, volume.changing_files);
    let missing = (missing > 0).then(|| format!("lacks {}", count(missing, "file")));
    let changing = (changing > 0).then(|| format!("has {} that kept changing", count(changing, "file")));
    missing.into_iter().chain(changing).reduce(|one, other| format!("{one}, and {other}"))
}

/// The volumes of one backup. It may be kept for as long as the backup exists.
pub(crate) struct Volumes {
    /// By name. Those whose files cannot be read say why.
    pub list: Vec<SavedVolume>,
    name: String,
    origin: Origin,
}

enum Origin {
    Stored(Box<(Store, StoredBackup)>),
    Tenant(TenantBackups),
}

impl Volumes {
    pub(crate) async fn of(cx: &Context, backup: &str) -> Result<Self> {
        let name = backup.to_owned();
        if cx.tenant().await?.is_some() {
            backups::finished(cx, backup).await?;
            let job = TenantBackups::open(cx).await?;
            return Ok(Self { list: job.volumes(backup).await?, name, origin: Origin::Tenant(job) });
        }
        let found = Box::new(stores::find(cx, backup).await?);
        Ok(Self { list: browse::saved_volumes(&found.1).await?, name, origin: Origin::Stored(found) })
    }

    /// Why a restore would refuse the backup, if it would.
    pub(crate) async fn distrust(&self, cx: &Context) -> Result<Option<String>> {
        let (store, stored) = match &self.origin {
            Origin::Stored(found) if cx.direct() => &**found,
            _ => {
                let backup = Objects::<Backup>::new(cx).await?.get(&self.name).await?;
                return Ok(runs::status_of(&backup).distrust().map(str::to_owned));
            }
        };
        if !store.verdict(stored).await?.is_refused() {
            return Ok(None);
        }
        backups::share_keys(cx, store).await;
        let verdict = store.verdict(stored).await?;
        Ok(verdict.is_refused().then(|| verdict.to_string()))
    }

    /// Opens the volume with this [`SavedVolume::name`]. That takes about a second, so keep the result to read more.
    pub(crate) async fn open(&self, cx: &Context, volume: &str) -> Result<VolumeFiles> {
        let found = self.list.iter().find(|saved| saved.name == volume).with_context(|| {
            let readable = self.list.iter().filter(|saved| saved.unreadable.is_none()).map(|saved| &saved.name);
            format!("there is no copy of {volume:?} in backup {:?}{}", self.name, did_you_mean(volume, readable))
        })?;
        let unread = || format!("cannot read {volume} in backup {:?}", self.name);
        let (store, stored) = match &self.origin {
            Origin::Stored(pair) => &**pair,
            Origin::Tenant(job) => return job.files(&self.name, found).with_context(unread),
        };
        // With --store the cluster may be gone. It is only asked for a password that nothing else gives.
        let cluster = if cx.direct() { None } else { Some(cx.cluster().await?) };
        let mut opened = found.open(store, stored, cluster.as_ref(), cx.namespace()).await;
        if cx.direct()
            && opened.as_ref().is_err_and(browse::lacks_password)
            && let Ok(cluster) = cx.cluster().await
        {
            let again = found.open(store, stored, Some(&cluster), cx.namespace()).await;
            opened = again.or(opened);
        }
        opened.with_context(unread)
    }
}
