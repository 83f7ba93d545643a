//! An open restic repository.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::BoxFuture;
use jiff::Timestamp;
use rustic_core::Id;
use tokio_util::sync::CancellationToken;

use super::backups::Backups;
use super::blobs::packer::PACK_THREADS;
use super::blobs::reader::Reader;
use super::maintenance::{check, prune};
use super::snapshot::{self, ResticSnapshot};
use super::storage::backend::{Backend, FileType};
use super::storage::key::{self, Key};
use super::storage::lock::{Lock, Purpose};
use crate::store::Damage;
use crate::threads::{blocking, on_threads};
use crate::volume::repository::Repository;
use crate::volume::repository::options::{BackupOptions, Goal};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::results::{Findings, NewSnapshot};
use crate::volume::repository::single_file::NewFile;
use crate::volume::repository::snapshot::Snapshot;
use crate::volume::repository::storage::Storage;

/// A thread spends much of its time waiting for the store, and holds only a blob meanwhile.
const BLOB_THREADS: usize = 8;

#[derive(Clone)]
pub(crate) struct Restic {
    pub storage: Storage,
    pub key: Arc<Key>,
}

impl Storage {
    /// With `create`, a repository that does not exist is made with the first of the passwords.
    pub async fn open(self, passwords: &[String], create: bool) -> Result<Arc<dyn Repository>> {
        Ok(Arc::new(Restic { key: Arc::new(key::open(&self, passwords, create).await?), storage: self }))
    }

    /// Opens or creates the repository, and locks it for one or more backups.
    pub async fn begin_backups(self, passwords: &[String]) -> Result<Backups> {
        Backups::begin(self.clone(), async { key::open(&self, passwords, true).await.map(Arc::new) }).await
    }
}

impl Restic {
    /// Runs `work` on a pool of `threads`, with the index loaded and the packs that it lacks looked into.
    async fn with_index<T: Send + 'static>(
        &self,
        threads: usize,
        work: impl FnOnce(Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (backend, key) = (self.backend(), self.key.clone());
        on_threads(threads, move || work(Reader::load(backend, key, true)?)).await
    }

    async fn begin_backups(&self) -> Result<Backups> {
        Backups::begin(self.storage.clone(), async { Ok(self.key.clone()) }).await
    }

    fn backend(&self) -> Backend {
        Backend::new(self.storage.objects.clone(), self.storage.stop.clone())
    }

    /// A snapshot is written after its index, so they must be listed before the index is loaded.
    async fn snapshots(&self) -> Result<Vec<Id>> {
        let backend = self.backend();
        blocking(move || Ok(backend.list(FileType::Snapshot)?.into_keys().collect())).await
    }
}

#[async_trait]
impl Repository for Restic {
    fn until(&self, stop: &CancellationToken) -> Arc<dyn Repository> {
        Arc::new(Self { storage: Storage { stop: stop.clone(), ..self.storage.clone() }, key: self.key.clone() })
    }

    async fn snapshot(&self, id: &str) -> Result<Arc<dyn Snapshot>> {
        let (id, read_only) = (id.to_owned(), self.storage.read_only);
        let (backend, key) = (self.backend(), self.key.clone());
        Ok(Arc::new(on_threads(BLOB_THREADS, move || ResticSnapshot::open(backend, key, &id, read_only)).await?))
    }

    async fn backup(
        &self,
        options: BackupOptions,
        progress: Arc<Progress>,
        go: BoxFuture<'_, Result<()>>,
    ) -> Result<NewSnapshot> {
        let mut backups = self.begin_backups().await?;
        let saved = backups.take(options, progress, go).await;
        backups.end().await;
        saved
    }

    async fn backup_file(&self, file: NewFile, progress: Arc<Progress>) -> Result<NewSnapshot> {
        let backups = self.begin_backups().await?;
        let saved = backups.take_file(file, progress).await;
        backups.end().await;
        saved
    }

    async fn verify(&self, snapshots: Vec<String>) -> Result<(Vec<Result<()>>, bool)> {
        let read_only = self.storage.read_only;
        let verify = move |reader: Reader| {
            let results: Vec<_> = snapshots.iter().map(|id| snapshot::verify(&reader, id)).collect();
            let has_failed = results.iter().any(|result| result.as_ref().is_err_and(|error| error.is::<Damage>()));
            Ok((results, snapshot::record_damage(&reader, read_only) || has_failed))
        };
        self.with_index(BLOB_THREADS, verify).await
    }

    async fn check(&self, read_data: bool) -> Result<Findings> {
        let (snapshots, read_only) = (self.snapshots().await?, self.storage.read_only);
        let lock_period = self.storage.lock_period;
        let check = move |reader| {
            let mut findings = check::check(&reader, &snapshots, read_data)?;
            findings.locked = prune::awaited_locks(&reader, lock_period)?;
            snapshot::record_damage(&reader, read_only);
            Ok(findings)
        };
        self.with_index(PACK_THREADS, check).await
    }

    async fn prune(&self, goal: Goal, now: Timestamp) -> Result<bool> {
        let lock = Lock::announce(self.storage.objects.clone(), Purpose::Prune).await?;
        let rewritten = async {
            if lock.sees(&[Purpose::Backup, Purpose::Prune]).await? {
                return Ok(false);
            }
            let storage = Storage { stop: self.storage.stop.child_token(), ..self.storage.clone() };
            let (this, snapshots) = (Self { storage, ..self.clone() }, self.snapshots().await?);
            let lock_period = self.storage.lock_period;
            let work = move |reader| prune::rewrite(&reader, &snapshots, goal, lock_period, now);
            let mut work = std::pin::pin!(this.with_index(PACK_THREADS, work));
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
