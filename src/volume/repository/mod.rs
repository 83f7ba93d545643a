//! Repositories of volume data in an object store. This module knows nothing of clusters.
//!
//! | Folder | Holds |
//! |---|---|
//! | the top | The [`Repository`] and [`Snapshot`] traits, and the types that they take and give |
//! | `restore` | Writing a [`Snapshot`] of any format into a volume |
//! | `restic` | The restic format: backup, reading, check and prune |
//! | `kopia` | The Kopia format, which Velero writes: reading only |
//! | `local` | Access to a volume that is mounted in this process, as in a mover |
//! | `shell` | Access to a volume through a shell in a helper container |
//!
//! To read another format, implement the two traits in a folder beside `restic`.

mod browse;
mod entry;
mod kopia;
mod local;
mod lookup;
mod losses;
mod options;
mod permissions;
mod progress;
mod restic;
mod restore;
mod results;
mod shell;
mod single_file;
mod snapshot;
mod stat;
mod storage;
#[cfg(test)]
mod tests;
mod windows;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub(crate) use self::browse::{FileInfo, FileKind, VolumeFiles};
pub(crate) use self::local::measure::is_within;
pub(crate) use self::lookup::path_names;
pub(crate) use self::options::{BackupOptions, ExistingFiles, Goal, Mount, RestoreOptions, Workload};
pub(crate) use self::permissions::main_owner;
pub(crate) use self::progress::Progress;
pub(crate) use self::restic::{ATTEMPT_TAG, Backups, SNAPSHOT_TIME, delete, forget, snapshot_fault, snapshot_ids};
pub(crate) use self::results::{Findings, NewSnapshot, NotEmpty, WrongPassword};
pub(crate) use self::shell::device::Device;
pub(crate) use self::shell::exec::{Exec, Shell};
pub(crate) use self::single_file::{CheckedFile, NewFile, Pieces};
use self::snapshot::Snapshot;
pub(crate) use self::storage::{Storage, WELL_KNOWN_PASSWORD};
use crate::store::Damage;
use crate::threads::blocking;

/// An open repository.
#[async_trait]
pub(crate) trait Repository: Send + Sync {
    /// The same repository, for work that `stop` ends.
    fn until(&self, stop: &CancellationToken) -> Arc<dyn Repository>;

    /// Opens a snapshot, to list its folders and read its files.
    async fn snapshot(&self, id: &str) -> Result<Arc<dyn Snapshot>>;

    /// Makes one backup, as [`Backups::take`] does.
    async fn backup(
        &self,
        options: BackupOptions,
        progress: Arc<Progress>,
        go: BoxFuture<'_, Result<()>>,
    ) -> Result<NewSnapshot>;

    /// Takes a snapshot of one file. There is none if its content breaks off.
    async fn backup_file(&self, file: NewFile, progress: Arc<Progress>) -> Result<NewSnapshot>;

    /// Writes a snapshot into a volume. It makes its checks, awaits `go`, and only then changes anything. Files that
    /// cannot be written are named in `progress`, and metadata that cannot be set is counted there.
    async fn restore(
        &self,
        options: RestoreOptions,
        progress: Arc<Progress>,
        go: BoxFuture<'_, Result<()>>,
    ) -> Result<()> {
        let restored = async {
            let snapshot = self.snapshot(&options.snapshot).await?;
            let restored = restore::run(snapshot.clone(), options, progress.clone(), go).await;
            progress.note_damage(blocking(move || Ok(snapshot.record_damage())).await?);
            restored
        };
        restored.await.inspect_err(|error: &anyhow::Error| progress.note_damage(error.is::<Damage>()))
    }

    /// Fails unless a snapshot has each of these files or folders. Says whether any is a folder.
    async fn require_paths(&self, snapshot: &str, paths: Vec<PathBuf>) -> Result<bool> {
        let snapshot = self.snapshot(snapshot).await?;
        let is_folder = move |path: &PathBuf| anyhow::Ok(lookup::find(&*snapshot, path)?.kind == entry::Kind::Folder);
        blocking(move || paths.iter().try_fold(false, |any, path| Ok(is_folder(path)? || any))).await
    }

    /// The owners and groups of a snapshot's top folder and of its first entries.
    async fn owners(&self, snapshot: String) -> Result<Vec<(u32, u32)>> {
        let snapshot = self.snapshot(&snapshot).await?;
        blocking(move || snapshot::owners(&*snapshot)).await
    }

    /// Reads all of each snapshot. Gives the results in the same order, and whether the repository has any damage.
    async fn verify(&self, snapshots: Vec<String>) -> Result<(Vec<Result<()>>, bool)>;

    /// Checks that the repository holds all that its snapshots refer to. With `read_data` it reads every byte too.
    async fn check(&self, read_data: bool) -> Result<Findings>;

    /// Prunes or repairs. Returns `false` if it gave way to a backup, or to another prune.
    async fn prune(&self, goal: Goal, now: Timestamp) -> Result<bool>;
}
