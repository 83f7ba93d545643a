//! `ark-run volume-backup`: saves one volume, and before it those that share its mover.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::OnceCell;

use super::mount_check::Mounted;
use super::process::{Mover, exit_result};
use super::shared::SMALL_BYTES;
use crate::api::{PodVolumeBackup, VolumeCopyPhase, VolumeCopyStatus};
use crate::run::Env;
use crate::store::Store;
use crate::threads::blocking;
use crate::volume::file_copy::request::{BACKUP_TAG, backup_options};
use crate::volume::record::Journal;
use crate::volume::repository::{ATTEMPT_TAG, Backups, Mount, forget, is_within};
use crate::volume::repository_access::Access;

/// A shared mover has to be brief: until it ends, none of its volumes can be detached from the node. So it copies only
/// small volumes with up to these entries, and starts on none after this time.
const SMALL_ENTRIES: usize = 10_000;
const SHARED_FOR: Duration = Duration::from_secs(60);
/// A share that does not respond must not hold up the others.
const MEASURE_LIMIT: Duration = Duration::from_secs(5);

pub(crate) async fn backup(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let (mover, mut target) = (Mover::<PodVolumeBackup>::start(env, namespace, name).await?, Target::default());
    let (shared, began) = (mover.shared(), Instant::now());
    let takes = async |folder: PathBuf| {
        let has_time = began.elapsed() < SHARED_FOR && !mover.stop.is_cancelled();
        let is_small = blocking(move || Ok(is_within(&folder, SMALL_ENTRIES, SMALL_BYTES)));
        has_time && matches!(tokio::time::timeout(MEASURE_LIMIT, is_small).await, Ok(Ok(true)))
    };
    for (volume, folder) in &shared {
        let saved = async {
            if !takes(folder.clone()).await {
                return Ok(());
            }
            let other = mover.start_shared(volume).await?;
            ensure!(!other.request.spec.copy.cancel, "the copy was cancelled");
            target.save(&other, folder, false).await
        };
        if let Err(error) = saved.await {
            tracing::warn!("{}: {error:#}", volume.name);
        }
    }
    if shared.is_empty() || takes(mover.folder()).await {
        return target.save(&mover, &mover.folder(), true).await;
    }
    Target::close(target.open).await;
    let mut status = VolumeCopyStatus::default();
    status.end(VolumeCopyPhase::Canceled, "it is left for a mover of its own");
    mover.release(&status).await.map(drop)
}

/// The location that a mover writes to.
#[derive(Default)]
struct Target {
    store: OnceCell<Store>,
    /// The repository of the last copy, with its path.
    open: Option<(String, Backups)>,
}

impl Target {
    /// Makes a copy and writes its final status. The last one gives up the repository's lock before that.
    async fn save(&mut self, mover: &Mover<'_, PodVolumeBackup>, folder: &Path, is_last: bool) -> Result<()> {
        let (Self { store, open }, spec) = (self, &mover.request.spec);
        let (repository, mut written) = (&spec.copy.repo_identifier, None);
        let journal = |store| Some(Journal::new(store, spec.tags.get(BACKUP_TAG)?, Some(spec.tags.get(ATTEMPT_TAG)?)));
        let saved = mover.supervise(async {
            let mounted = Mounted::prove(folder, &spec.copy)?;
            let store = store.get_or_try_init(|| mover.connect()).await?;
            let backups = Self::open(open, mover.access(store, "")).await?;
            let (options, resumed) = (backup_options(spec, Mount::Local(folder.into())), mover.until_resumed(&mounted));
            let snapshot = written.insert(backups.take(options, mover.progress.clone(), Box::pin(resumed)).await?);
            mounted.confirm()?;
            let noted = async {
                let Some(journal) = journal(store) else { return Ok(()) };
                journal.add_file_copy(repository, &snapshot.id).await
            };
            tokio::join!(noted, Self::close(open.take_if(|_| is_last))).0?;
            Ok((snapshot.id.clone(), snapshot.uploaded))
        });
        let saved = saved.await;
        // After a failure the repository is still open.
        Self::close(open.take_if(|_| is_last)).await;
        let mut status = mover.final_status(&saved);
        (status.snapshot_id, status.incremental_bytes) = saved.unwrap_or_default();
        let is_wanted = mover.release(&status).await?;
        // Nothing will ever refer to the snapshot of a copy that failed at its end, or that the run gave up on meanwhile.
        let is_orphan = !is_wanted || status.snapshot_id.is_empty();
        if let Some((store, snapshot)) = store.get().zip(written).filter(|_| is_orphan) {
            forget(store.objects().as_ref(), repository, &snapshot.id).await?;
            if let Some(journal) = journal(store) {
                journal.remove_file_copy(repository, &snapshot.id).await?;
            }
        }
        exit_result(is_wanted, &status)
    }

    async fn open<'a>(open: &'a mut Option<(String, Backups)>, access: Access<'_>) -> Result<&'a mut Backups> {
        Self::close(open.take_if(|(path, _)| path != access.path)).await;
        let opened = match open.take() {
            Some(same) => same,
            None => (access.path.to_owned(), access.begin_backups().await?),
        };
        Ok(open.insert(opened).1.until(access.stop))
    }

    async fn close(open: Option<(String, Backups)>) {
        if let Some((_, backups)) = open {
            backups.end().await;
        }
    }
}
