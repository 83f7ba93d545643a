//! Restic repositories in an object store. This module knows nothing of clusters.
//!
//! ```text
//! backup ── read, file, renames ── tree, pack ──┐                ┌── check, prune
//!                                               ├── index ── backend
//! restore ── target, write ── contents ─────────┘
//! ```
//!
//! `remote` does the same for a volume that only a shell in a pod can reach.
//!
//! Opening a repository costs 128 MiB for scrypt, so a run does it only if it has no mover to do it.

mod backend;
mod backup;
mod check;
mod cipher;
mod contents;
mod file;
mod folder;
mod format;
mod index;
mod key;
mod lock;
mod metadata;
mod node;
mod pack;
mod prune;
mod ranges;
mod read;
mod remote;
mod renames;
mod restore;
mod tags;
mod tally;
mod target;
#[cfg(test)]
mod tests;
mod tree;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use rustic_core::Id;
use tokio_util::sync::CancellationToken;

use self::backend::{Backend, FileType};
pub(crate) use self::check::Findings;
use self::contents::Contents;
use self::key::Key;
pub(super) use self::key::WrongPassword;
use self::lock::{Lock, Purpose};
pub(crate) use self::prune::Goal;
pub(super) use self::remote::{Exec, Remote};
pub(super) use self::restore::NotEmpty;
pub(super) use self::tags::SNAPSHOT_TIME;
pub(super) use self::tally::Tally;
use crate::store::{Damage, explain};
use crate::threads::blocking;

/// A thread spends much of its time waiting for the store. One that handles whole packs holds one meanwhile, and one
/// that restores only a blob.
const PACK_THREADS: usize = 4;
const BLOB_THREADS: usize = 8;

/// Where a repository is, or is to be.
#[derive(Clone)]
pub(super) struct Storage {
    objects: Arc<dyn ObjectStore>,
    /// Nothing is written, not even the record of damage.
    read_only: bool,
    stop: CancellationToken,
}

/// An open repository.
#[derive(Clone)]
pub(super) struct Repository {
    storage: Storage,
    key: Arc<Key>,
}

/// Where a volume's files are.
#[derive(Clone)]
pub(super) enum Mount {
    Local(PathBuf),
    Remote(Remote),
}

/// A volume to save. The last snapshot with the same `identity` is the parent, whatever pod it came from.
pub(super) struct Save {
    pub(super) mount: Mount,
    pub(super) identity: String,
    pub(super) tags: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) id: String,
    pub(super) uploaded: u64,
}

#[derive(Clone)]
pub(super) struct Load {
    pub(super) snapshot: String,
    pub(super) mount: Mount,
    pub(super) old_files: OldFiles,
    pub(super) sparse: bool,
}

/// What a restore does about files that the volume holds already. It never mixes them with the snapshot's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OldFiles {
    /// Fail with [`NotEmpty`].
    Refuse,
    /// Delete them, once the snapshot is known to be whole and to fit.
    Replace,
    /// Delete them unasked: an interrupted restore wrote them.
    Discard,
}

impl Storage {
    pub(super) fn new(store: Arc<dyn ObjectStore>, path: &str, read_only: bool, stop: &CancellationToken) -> Self {
        Self { objects: Arc::new(PrefixStore::new(store, path)), read_only, stop: stop.child_token() }
    }

    /// Creates the repository unless it exists.
    pub(super) async fn create(&self, password: &str) -> Result<()> {
        key::create(self, password).await
    }

    pub(super) async fn open(self, passwords: &[String]) -> Result<Repository> {
        Ok(Repository { key: Arc::new(key::open(&self, passwords).await?), storage: self })
    }
}

impl Repository {
    /// Runs `work` on a pool of `threads`, with the index loaded. For `unlisted`, see `Index::load`.
    async fn with_index<T: Send + 'static>(
        &self,
        threads: usize,
        unlisted: bool,
        work: impl FnOnce(Contents) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (backend, key) = (self.backend(), self.key.clone());
        on_threads(threads, move || work(Contents::load(backend, key, unlisted)?)).await
    }

    fn backend(&self) -> Backend {
        Backend::new(self.storage.objects.clone(), self.storage.stop.clone())
    }

    /// Takes a snapshot. It gets ready, awaits `go`, and only then reads the volume. What it could not save whole is
    /// named in `tally`.
    pub(super) async fn save(
        &self,
        save: Save,
        tally: Arc<Tally>,
        go: impl Future<Output = Result<()>>,
    ) -> Result<Snapshot> {
        let version = self.key.version;
        ensure!(version == 2, "the volume repository has format {version}, and Ark writes only format 2");
        let lock = Lock::announce(self.storage.objects.clone(), Purpose::Backup).await?;
        let saved = async {
            let unpruned = self.storage.stop.run_until_cancelled(lock.until_seen_is(Purpose::Prune, false));
            unpruned.await.context("the copy was stopped")??;
            let identity = save.identity.clone();
            let find_parent = move |contents| Ok((backup::find_parent(&contents, &identity)?, contents));
            let (parent, contents) = self.with_index(PACK_THREADS, false, find_parent).await?;
            go.await?;
            on_threads(PACK_THREADS, move || backup::take(contents, &save, parent, &tally)).await
        };
        let saved = saved.await;
        lock.release().await;
        saved
    }

    /// Writes a snapshot into a folder. It makes its checks, awaits `go`, and only then changes anything. Files that
    /// cannot be written are named in `tally`.
    pub(super) async fn load(&self, load: Load, tally: Arc<Tally>, go: impl Future<Output = Result<()>>) -> Result<()> {
        let contents = self.with_index(BLOB_THREADS, true, |contents| Ok(Arc::new(contents))).await?;
        let inputs = (contents.clone(), load, tally.clone());
        let loaded = async {
            let prepare = move || Ok((restore::prepare(&inputs.0, &inputs.1, &inputs.2)?, inputs));
            let (snapshot, (contents, load, tally)) = on_threads(BLOB_THREADS, prepare).await?;
            go.await?;
            on_threads(BLOB_THREADS, move || restore::write(&contents, &snapshot, &load, &tally)).await
        };
        let loaded = loaded.await;
        tally.note_damage(
            loaded.as_ref().is_err_and(|error| error.is::<Damage>()) || !contents.index.faults().is_empty(),
        );
        self.record_corrupt_packs(contents).await;
        loaded
    }

    /// The owners and groups of a snapshot's top folder and of its first entries.
    pub(super) async fn owners(&self, snapshot: String) -> Result<Vec<(u32, u32)>> {
        let read = move |contents: Contents| {
            let snapshot = contents.find_snapshot(&snapshot)?;
            let entries = contents.nodes(&snapshot.tree)?.take(100).map(|node| Ok(node?.meta));
            let metas = tags::Root::of(&snapshot).map(|top| Ok(top.meta)).into_iter().chain(entries);
            metas.map(|meta| meta.map(|it| (it.uid.unwrap_or_default(), it.gid.unwrap_or_default()))).collect()
        };
        self.with_index(BLOB_THREADS, true, read).await
    }

    /// The same repository, for work that `stop` ends.
    pub(super) fn until(&self, stop: &CancellationToken) -> Self {
        Self { storage: Storage { stop: stop.clone(), ..self.storage.clone() }, key: self.key.clone() }
    }

    /// Reads all of each snapshot. Gives the outcomes in the same order, and whether the repository has any damage.
    pub(super) async fn verify(&self, snapshots: Vec<String>) -> Result<(Vec<Result<()>>, bool)> {
        let read = move |contents: Contents| {
            let read = |id: &String| restore::read_all(&contents, contents.find_snapshot(id)?.tree, false, |_, _| {});
            Ok((snapshots.iter().map(read).collect::<Vec<_>>(), contents))
        };
        let (outcomes, contents) = self.with_index(BLOB_THREADS, true, read).await?;
        let mut errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        let damaged = errors.any(|error| error.is::<Damage>()) || !contents.index.faults().is_empty();
        self.record_corrupt_packs(Arc::new(contents)).await;
        Ok((outcomes, damaged))
    }

    /// A store that takes no writes must not hide what was found.
    async fn record_corrupt_packs(&self, contents: Arc<Contents>) {
        if !self.storage.read_only
            && let Err(error) = blocking(move || contents.record_corrupt_packs()).await
        {
            tracing::warn!("cannot record which packs are corrupt: {error:#}");
        }
    }

    /// Checks that the index, the packs and the trees agree. With `read_data` it reads every pack too.
    pub(super) async fn check(&self, read_data: bool) -> Result<Findings> {
        let snapshots = self.snapshots().await?;
        let check = move |contents| Ok((check::check(&contents, &snapshots, read_data)?, contents));
        let (findings, contents) = self.with_index(PACK_THREADS, true, check).await?;
        self.record_corrupt_packs(Arc::new(contents)).await;
        Ok(findings)
    }

    /// A snapshot is written after its index, so they must be listed before the index is loaded.
    async fn snapshots(&self) -> Result<Vec<Id>> {
        let backend = self.backend();
        blocking(move || Ok(backend.list(FileType::Snapshot)?.into_keys().collect())).await
    }

    /// Prunes or repairs. Returns `false` if it gave way to a backup, or to another prune.
    pub(super) async fn rewrite(&self, goal: Goal, now: Timestamp) -> Result<bool> {
        let lock = Lock::announce(self.storage.objects.clone(), Purpose::Prune).await?;
        let rewritten = async {
            if lock.sees(&[Purpose::Backup, Purpose::Prune]).await? {
                return Ok(false);
            }
            let storage = Storage { stop: self.storage.stop.child_token(), ..self.storage.clone() };
            let (this, snapshots) = (Self { storage, ..self.clone() }, self.snapshots().await?);
            let work = move |contents| prune::rewrite(&contents, &snapshots, goal, now);
            let mut work = std::pin::pin!(this.with_index(PACK_THREADS, true, work));
            tokio::select! {
                done = &mut work => done.map(|()| true),
                seen = lock.until_seen_is(Purpose::Backup, true) => {
                    this.storage.stop.cancel();
                    let finished = work.await.is_ok();
                    seen.map(|()| finished)
                }
            }
        };
        let rewritten = rewritten.await;
        lock.release().await;
        rewritten
    }
}

async fn on_threads<T: Send + 'static>(count: usize, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    blocking(move || {
        rayon::ThreadPoolBuilder::new().num_threads(count).build().context("cannot start threads")?.install(work)
    })
    .await
}

fn check_snapshot_id(id: &str) -> Result<()> {
    ensure!(id.len() >= 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()), "{id:?} is not a snapshot ID");
    Ok(())
}

/// The IDs of a repository's snapshots, which needs no password.
pub(super) async fn snapshot_ids(store: &dyn ObjectStore, repository: &str) -> Result<Vec<String>> {
    let folder = Path::parse(format!("{repository}/snapshots"))?;
    let ids = store.list(Some(&folder)).map_ok(|file| file.location.filename().unwrap_or_default().to_owned());
    ids.try_collect().await.map_err(|error| explain("list", folder.as_ref(), error))
}

/// Forgets a snapshot, which needs no password. Its data goes with a later prune.
pub(super) async fn forget(store: &dyn ObjectStore, repository: &str, snapshot: &str) -> Result<()> {
    check_snapshot_id(snapshot)?;
    // Velero recorded only the first eight digits.
    let mut ids =
        if snapshot.len() == 64 { vec![snapshot.to_owned()] } else { snapshot_ids(store, repository).await? };
    ids.retain(|id| id.starts_with(snapshot));
    match ids.as_slice() {
        [] => Ok(()),
        [id] => {
            let path = Path::parse(format!("{repository}/snapshots/{id}"))?;
            delete(store, &path).await.map_err(|error| explain("delete", path.as_ref(), error))
        }
        _ => bail!("several snapshots in {repository} start with {snapshot}"),
    }
}

/// Deletes a file that may be gone already.
pub(super) async fn delete(store: &dyn ObjectStore, path: &Path) -> object_store::Result<()> {
    match store.delete(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        deleted => deleted,
    }
}
