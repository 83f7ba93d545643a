//! Restic repositories in an object store. This module knows nothing of clusters.
//!
//! `rustic_core` opens, reads, checks and prunes a repository. Ark supplies the storage (`backend`), both ends that
//! touch a volume (`read`, `write`), the writing of packs (`pack`), and the rule for sharing (`turns`).
//! Opening a repository costs 128 MiB for scrypt, so only movers and upkeep Jobs do it, never a run.

mod backend;
mod cipher;
mod contents;
mod files;
mod metadata;
mod node;
mod pack;
mod read;
mod snapshot;
mod stretches;
#[cfg(test)]
mod tests;
mod turns;
mod write;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use rustic_core::{
    CheckOptions, ConfigOptions, Credentials, KeyOptions, OpenStatus, PruneOptions, RepositoryBackends,
    RepositoryOptions, RusticError,
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::backend::Backend;
pub(super) use self::files::Tally;
use self::turns::{Side, Turn};
use crate::threads::blocking;

/// Holds the key file and the config of a new repository; see [`Repository::ensure`].
const SEED: &str = "ark-seed.json";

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
        let repository = draft.unopened()?;
        blocking(move || repository.init(&credentials, &KeyOptions::default(), &frugal()).map(drop).map_err(explain))
            .await?;
        let mut seed = BTreeMap::new();
        for file in objects.list(None).try_collect::<Vec<_>>().await? {
            let content = objects.get(&file.location).await?.bytes().await?;
            seed.insert(file.location.to_string(), BASE64_STANDARD.encode(content));
        }
        Ok(seed)
    }

    fn backend(&self) -> Backend {
        Backend::new(self.objects.clone(), Handle::current(), self.stop.clone())
    }

    fn unopened(&self) -> Result<rustic_core::Repository<()>> {
        let backends = RepositoryBackends::new(Arc::new(self.backend()), None);
        rustic_core::Repository::new(&RepositoryOptions::default().no_cache(true), &backends).map_err(explain)
    }

    async fn with_open<T: Send + 'static>(
        &self,
        work: impl FnOnce(rustic_core::Repository<OpenStatus>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.exists().await? {
            bail!("the volume repository is missing from the bucket");
        }
        let (repository, credentials) = (self.unopened()?, Credentials::Password(self.password.clone()));
        blocking(move || match repository.open(&credentials) {
            Err(error) if error.is_incorrect_password() => Err(anyhow!(WrongPassword)),
            opened => work(opened.map_err(explain)?),
        })
        .await
    }

    /// Takes a snapshot. Files that cannot be read are left out of it, and named in `tally`.
    pub(super) async fn save(&self, save: Save, tally: Arc<Tally>) -> Result<Snapshot> {
        let turn = Turn::announce(self.objects.clone(), Side::Backup).await?;
        let saved = async {
            self.stop.run_until_cancelled(turn.until_contested_is(false)).await.context("the copy was stopped")??;
            let (backend, stop) = (self.backend(), self.stop.clone());
            self.with_open(move |repository| snapshot::take(repository, backend, &save, &tally, &stop)).await
        }
        .await;
        turn.end().await;
        saved
    }

    /// Writes a snapshot into a folder. Files that cannot be written are named in `tally`.
    pub(super) async fn load(&self, load: Load, tally: Arc<Tally>) -> Result<()> {
        let (backend, stop) = (self.backend(), self.stop.clone());
        self.with_open(move |repository| snapshot::restore(repository, backend, &load, &tally, &stop)).await
    }

    /// Reads all of each snapshot, and gives the outcomes in the same order.
    pub(super) async fn verify(&self, snapshots: Vec<String>) -> Result<Vec<Result<()>>> {
        let backend = self.backend();
        self.with_open(move |repository| snapshot::verify(repository, backend, &snapshots)).await
    }

    /// Checks that indexes, packs and trees agree. It does not read file contents.
    pub(super) async fn check(&self) -> Result<()> {
        self.with_open(|repository| {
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
            let mut prune = std::pin::pin!(this.with_open(move |repository| {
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

/// Pruning holds several packs at once. By default they start at 32 MiB and grow with the repository.
fn frugal() -> ConfigOptions {
    let mut options = ConfigOptions::default();
    options.set_datapack_size = "16MiB".parse().ok();
    options.set_datapack_growfactor = Some(0);
    options.set_treepack_growfactor = Some(0);
    // It would hold two more copies of each blob, and the tree of a large folder is one blob.
    options.set_extra_verify = Some(false);
    options
}

/// The usual rendering of these errors is a page long.
#[allow(clippy::boxed_local, reason = "this is how rustic_core returns its errors")]
fn explain(error: Box<RusticError>) -> anyhow::Error {
    anyhow!("{}", error.display_log().trim_start_matches("Error: ").replace('\n', " "))
}
