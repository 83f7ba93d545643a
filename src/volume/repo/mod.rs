//! Restic repositories in an object store. This module knows nothing of clusters.
//!
//! `rustic_core` supplies the format: chunking, encryption, packs, indexes and pruning. Ark supplies the storage
//! (`backend`), both ends that touch a volume (`read`, `write`), and the rule for sharing (`turns`).
//! Opening a repository costs 128 MiB for scrypt, so only movers and upkeep Jobs do it, never a run.

mod backend;
mod contents;
mod files;
mod read;
#[cfg(test)]
mod tests;
mod turns;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use rustic_core::repofile::{Metadata, SnapshotFile};
use rustic_core::{
    BackupOptions, CheckOptions, ConfigOptions, Credentials, KeyOptions, OpenStatus, PruneOptions, RepositoryBackends,
    RepositoryOptions, RusticError,
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::backend::Backend;
use self::contents::Contents;
pub(super) use self::files::Tally;
use self::files::{Folder, restic_mode};
use self::read::{Meter, Source};
use self::turns::{Side, Turn};
use self::write::{Chmod, Writer};

/// Holds the key file and the config of a new repository; see [`Repository::ensure`].
const SEED: &str = "ark-seed.json";
/// Restic has no node for the top folder, yet databases insist on its owner and mode. A tag carries them.
const ROOT_TAG: &str = "root=";

#[derive(Clone)]
pub(super) struct Repository {
    objects: Arc<dyn ObjectStore>,
    password: String,
    stop: CancellationToken,
}

/// A volume to save. The last snapshot with the same `identity` is the parent, whatever pod it came from.
pub(super) struct Save {
    pub(super) folder: PathBuf,
    pub(super) identity: String,
    pub(super) tags: BTreeMap<String, String>,
}

pub(super) struct Snapshot {
    pub(super) id: String,
    pub(super) uploaded: u64,
}

pub(super) struct Load {
    pub(super) snapshot: String,
    pub(super) folder: PathBuf,
    /// Empty the folder first.
    pub(super) replace: bool,
    pub(super) sparse: bool,
}

impl Repository {
    pub(super) fn new(store: Arc<dyn ObjectStore>, path: &str, password: String, stop: &CancellationToken) -> Self {
        Self { objects: Arc::new(PrefixStore::new(store, path)), password, stop: stop.child_token() }
    }

    pub(super) async fn exists(&self) -> Result<bool> {
        match self.objects.head(&Path::from("config")).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true).context("cannot reach the volume repository")?),
        }
    }

    /// Creates the repository unless it exists.
    ///
    /// A key file and a config only work as a pair, and several movers may get here at once. So the pair is made
    /// in memory and published as one conditional write; everybody then copies the winning pair into place.
    pub(super) async fn ensure(&self) -> Result<()> {
        if self.exists().await? {
            return Ok(());
        }
        let path = Path::from(SEED);
        let seed = serde_json::to_vec(&self.seed().await?)?;
        match self.objects.put_opts(&path, seed.into(), PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
            Err(error) => return Err(error).context("cannot create the volume repository"),
        }
        let seed: BTreeMap<String, String> = serde_json::from_slice(&self.objects.get(&path).await?.bytes().await?)?;
        // Backwards, so that `config` lands after `keys/`: its presence says that the repository is whole.
        for (name, content) in seed.into_iter().rev() {
            self.objects.put(&Path::from(name), BASE64_STANDARD.decode(content)?.into()).await?;
        }
        Ok(())
    }

    async fn seed(&self) -> Result<BTreeMap<String, String>> {
        let draft = Self { objects: Arc::new(InMemory::new()), ..self.clone() };
        let objects = draft.objects.clone();
        let credentials = Credentials::Password(self.password.clone());
        let repository = draft.unopened(Arc::default())?;
        blocking(move || repository.init(&credentials, &KeyOptions::default(), &frugal()).map(drop).map_err(explain))
            .await?;
        let mut seed = BTreeMap::new();
        for file in objects.list(None).try_collect::<Vec<_>>().await? {
            let content = objects.get(&file.location).await?.bytes().await?;
            seed.insert(file.location.to_string(), BASE64_STANDARD.encode(content));
        }
        Ok(seed)
    }

    fn unopened(&self, tally: Arc<Tally>) -> Result<rustic_core::Repository<()>> {
        let backend = Backend::new(self.objects.clone(), Handle::current(), self.stop.clone());
        let backends = RepositoryBackends::new(Arc::new(backend), None);
        let options = RepositoryOptions::default().no_cache(true);
        rustic_core::Repository::new_with_progress(&options, &backends, Meter(tally)).map_err(explain)
    }

    async fn with_open<T: Send + 'static>(
        &self,
        tally: Arc<Tally>,
        work: impl FnOnce(rustic_core::Repository<OpenStatus>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.exists().await? {
            bail!("the volume repository is missing from the bucket");
        }
        let (repository, credentials) = (self.unopened(tally)?, Credentials::Password(self.password.clone()));
        blocking(move || match repository.open(&credentials) {
            Err(error) if error.is_incorrect_password() => Err(anyhow!(WrongPassword)),
            opened => work(opened.map_err(explain)?),
        })
        .await
    }

    /// Takes a snapshot. Files that cannot be read are left out of it, and named in `tally`.
    pub(super) async fn save(&self, save: Save, tally: Arc<Tally>) -> Result<Snapshot> {
        let root = Arc::new(Folder::root(&save.folder).with_context(|| format!("cannot open {:?}", save.folder))?);
        let mut snapshot = SnapshotFile { hostname: "ark".to_owned(), ..SnapshotFile::default() };
        let top = root.0.metadata()?;
        snapshot.tags.add(format!("{ROOT_TAG}{}:{}:{:o}", top.uid(), top.gid(), top.mode() & 0o7777));
        save.tags.iter().for_each(|(key, value)| snapshot.tags.add(format!("{key}={value}")));
        let source = Source { root, tally: tally.clone(), stop: self.stop.clone() };

        let turn = Turn::announce(self.objects.clone(), Side::Backup).await?;
        let saved = async {
            self.stop.run_until_cancelled(turn.until_contested_is(false)).await.context("the copy was stopped")??;
            self.with_open(tally, move |repository| {
                let repository = repository.to_indexed_ids().map_err(explain)?;
                let paths = [PathBuf::from(save.identity)];
                repository.archive(&BackupOptions::default(), &source, snapshot, &paths).map_err(explain)
            })
            .await
        }
        .await;
        turn.end().await;
        let saved = saved?;
        let uploaded = saved.summary.as_ref().map_or(0, |summary| summary.data_added_packed);
        Ok(Snapshot { id: saved.id.to_hex().as_str().to_owned(), uploaded })
    }

    /// Writes a snapshot into a folder. Files that cannot be written are named in `tally`.
    pub(super) async fn load(&self, load: Load, tally: Arc<Tally>) -> Result<()> {
        let root = Folder::root(&load.folder).with_context(|| format!("cannot open {:?}", load.folder))?;
        let stop = self.stop.clone();
        self.with_open(Arc::default(), move |repository| {
            let snapshot = find(&repository, &load.snapshot)?;
            let contents = Contents(repository.to_indexed().map_err(explain)?);
            tally.total.store(contents.size(snapshot.tree).context("the snapshot is damaged")?, Ordering::Relaxed);
            if load.replace {
                // Nothing is deleted for a snapshot that could not take its place.
                contents.verify(snapshot.tree).context("the snapshot is damaged, so the volume was left as it is")?;
                for name in root.names()?.iter().filter(|name| *name != "lost+found") {
                    write::remove(&root.entry(name)).with_context(|| format!("cannot remove the old {name:?}"))?;
                }
            }
            let linked = HashMap::new();
            Writer { contents: &contents, root: &root, sparse: load.sparse, tally: &tally, stop: &stop, linked }
                .write(snapshot.tree)?;
            if let Err(error) = restore_root(&root, &snapshot) {
                tally.fail(".".as_ref(), error);
            }
            // Network file systems report a full disk only now.
            rustix::fs::syncfs(&root.0).context("cannot flush the volume; it may be full")
        })
        .await
    }

    /// Reads all of each snapshot, and gives the outcomes in the same order.
    pub(super) async fn verify(&self, snapshots: Vec<String>) -> Result<Vec<Result<()>>> {
        self.with_open(Arc::default(), move |repository| {
            let found: Vec<_> = snapshots.iter().map(|id| find(&repository, id)).collect();
            let contents = Contents(repository.to_indexed().map_err(explain)?);
            Ok(found.into_iter().map(|snapshot| contents.verify(snapshot?.tree)).collect())
        })
        .await
    }

    /// Checks that indexes, packs and trees agree. It does not read file contents.
    pub(super) async fn check(&self) -> Result<()> {
        self.with_open(Arc::default(), |repository| {
            let results = repository.check(CheckOptions::default()).map_err(explain)?;
            let findings: Vec<_> = results.0.iter().take(3).map(|(_, finding)| finding.to_string()).collect();
            results.is_ok().map_err(|_| anyhow!("the repository is damaged: {}", findings.join("; ")))
        })
        .await
    }

    /// Frees what no snapshot needs. Returns `false` if it gave way to a backup.
    pub(super) async fn prune(&self) -> Result<bool> {
        self.prune_with(PruneOptions::default()).await
    }

    async fn prune_with(&self, options: PruneOptions) -> Result<bool> {
        let turn = Turn::announce(self.objects.clone(), Side::Prune).await?;
        let pruned = async {
            if turn.contested().await? {
                return Ok(false);
            }
            let this = Self { stop: self.stop.child_token(), ..self.clone() };
            let mut prune = std::pin::pin!(this.with_open(Arc::default(), move |repository| {
                let plan = repository.prune_plan(&options).map_err(explain)?;
                repository.prune(&options, plan).map_err(explain)
            }));
            tokio::select! {
                done = &mut prune => done.map(|()| true),
                seen = turn.until_contested_is(true) => {
                    this.stop.cancel();
                    let finished = prune.await.is_ok();
                    seen.map(|()| finished)
                }
            }
        }
        .await;
        turn.end().await;
        pruned
    }
}

/// Forgets a snapshot, which needs no password. Its data goes with a later prune.
pub(super) async fn forget(store: &dyn ObjectStore, repository: &str, snapshot: &str) -> Result<()> {
    if snapshot.len() < 8 || !snapshot.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!("{snapshot:?} is not a snapshot ID");
    }
    let folder = Path::parse(format!("{repository}/snapshots"))?;
    if snapshot.len() == 64 {
        return Ok(delete(store, &Path::parse(format!("{folder}/{snapshot}"))?).await?);
    }
    // Velero recorded only the first eight digits.
    let mut files: Vec<_> = store.list(Some(&folder)).try_collect().await?;
    files.retain(|file| file.location.filename().is_some_and(|name| name.starts_with(snapshot)));
    match files.as_slice() {
        [] => Ok(()),
        [only] => Ok(delete(store, &only.location).await?),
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

#[derive(Debug, thiserror::Error)]
#[error("the password does not open the volume repository")]
pub(super) struct WrongPassword;

/// Several packs and chunks are in flight at once, so their sizes set a mover's memory. By default packs start
/// at 32 MiB and grow with the repository.
fn frugal() -> ConfigOptions {
    let mut options = ConfigOptions::default();
    options.set_datapack_size = "16MiB".parse().ok();
    options.set_datapack_growfactor = Some(0);
    options.set_treepack_growfactor = Some(0);
    options.set_chunk_max_size = "2MiB".parse().ok();
    // It would hold two more copies of each blob, and the tree of a large folder is one blob.
    options.set_extra_verify = Some(false);
    options
}

fn find(repository: &rustic_core::Repository<OpenStatus>, id: &str) -> Result<SnapshotFile> {
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!("{id:?} is not a snapshot ID");
    }
    repository
        .get_snapshot_from_str(id, |_| true)
        .map_err(explain)
        .with_context(|| format!("cannot read snapshot {id}"))
}

/// Touches the top folder only where it differs: on many network shares nobody may change it.
fn restore_root(root: &Folder, snapshot: &SnapshotFile) -> std::io::Result<()> {
    let recorded = snapshot.tags.iter().find_map(|tag| {
        let mut parts = tag.strip_prefix(ROOT_TAG)?.split(':');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, u32::from_str_radix(parts.next()?, 8).ok()?))
    });
    let now = root.0.metadata()?;
    let Some((uid, gid, mode)) = recorded.filter(|top| *top != (now.uid(), now.gid(), now.mode() & 0o7777)) else {
        return Ok(());
    };
    let meta = Metadata { uid: Some(uid), gid: Some(gid), mode: Some(restic_mode(mode)), ..Metadata::default() };
    write::apply(&root.entry(".".as_ref()), &meta, Chmod::Open(&root.0))
}

/// The usual rendering of these errors is a page long.
#[allow(clippy::boxed_local, reason = "this is how rustic_core returns its errors")]
fn explain(error: Box<RusticError>) -> anyhow::Error {
    anyhow!("{}", error.display_log().trim_start_matches("Error: ").replace('\n', " "))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("the repository library crashed")?
}
