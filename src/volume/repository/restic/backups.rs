//! Backups in a row into one repository. They take its lock once, and read its index once.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::backup;
use super::blobs::index::Index;
use super::blobs::packer::PACK_THREADS;
use super::blobs::reader::Reader;
use super::storage::backend::Backend;
use super::storage::key::Key;
use super::storage::lock::{Lock, Purpose};
use crate::threads::on_threads;
use crate::volume::repository::options::BackupOptions;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::results::NewSnapshot;
use crate::volume::repository::single_file::NewFile;
use crate::volume::repository::storage::Storage;

/// It keeps prunes from starting, and must be ended with [`Backups::end`].
pub(crate) struct Backups {
    storage: Storage,
    key: Arc<Key>,
    lock: Lock,
    /// As the last backup had it. What it lists stays while the lock is held, and what it lacks is only stored again.
    index: Option<Index>,
}

impl Backups {
    /// Waits until any prune has given way. The lock needs no `key`, which is opened meanwhile.
    pub(super) async fn begin(storage: Storage, key: impl Future<Output = Result<Arc<Key>>>) -> Result<Self> {
        let (lock, key) = tokio::join!(lock_for_backups(&storage), key);
        let key = key.and_then(|key| {
            ensure!(key.version == 2, "the volume repository has format {}, and Ark writes only format 2", key.version);
            Ok(key)
        });
        match (key, lock) {
            (Ok(key), lock) => Ok(Self { storage, key, lock: lock?, index: None }),
            (Err(error), Ok(lock)) => {
                lock.release().await;
                Err(error)
            }
            (Err(error), Err(_)) => Err(error),
        }
    }

    /// From here on it is `stop` that ends a backup.
    pub fn until(&mut self, stop: &CancellationToken) -> &mut Self {
        self.storage.stop = stop.clone();
        self
    }

    /// Takes a snapshot. It gets ready, awaits `go`, and saves the volume as it is then. What it could not save whole is
    /// named in `progress`.
    pub async fn take(
        &mut self,
        options: BackupOptions,
        progress: Arc<Progress>,
        go: BoxFuture<'_, Result<()>>,
    ) -> Result<NewSnapshot> {
        let repository = (self.backend(), self.key.clone(), self.index.take());
        let (key, reported) = (self.storage.signing_key.clone(), progress.clone());
        let prepare = move || Ok((backup::prepare(repository, &options, key.as_ref(), &reported)?, options, key));
        let (base, options, key) = on_threads(PACK_THREADS, prepare).await?;
        go.await?;
        let take = move || backup::take(base, &options, key.as_ref(), &progress);
        let (snapshot, index) = on_threads(PACK_THREADS, take).await?;
        self.index = Some(index);
        Ok(snapshot)
    }

    pub(super) async fn take_file(&self, file: NewFile, progress: Arc<Progress>) -> Result<NewSnapshot> {
        let (backend, key) = (self.backend(), self.key.clone());
        on_threads(PACK_THREADS, move || backup::take_file(Reader::load(backend, key, false)?, file, &progress)).await
    }

    pub async fn end(self) {
        self.lock.release().await;
    }

    fn backend(&self) -> Backend {
        Backend::new(self.storage.objects.clone(), self.storage.stop.clone())
    }
}

async fn lock_for_backups(storage: &Storage) -> Result<Lock> {
    let lock = Lock::announce(storage.objects.clone(), Purpose::Backup).await?;
    let unpruned = storage.stop.run_until_cancelled(lock.until_seen_is(Purpose::Prune, false)).await;
    if let Err(error) = unpruned.context("the copy was stopped").flatten() {
        lock.release().await;
        return Err(error);
    }
    Ok(lock)
}
