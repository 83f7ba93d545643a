//! An open Kopia repository.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::blobs::Blobs;
use super::contents::Contents;
use super::format::Format;
use super::manifest::Manifests;
use super::snapshot::KopiaSnapshot;
use crate::store::Damage;
use crate::threads::{blocking, on_threads};
use crate::volume::repository::Repository;
use crate::volume::repository::options::{BackupOptions, Goal};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::results::{Findings, NewSnapshot};
use crate::volume::repository::single_file::NewFile;
use crate::volume::repository::snapshot::Snapshot;
use crate::volume::repository::storage::Storage;

/// A thread spends much of its time waiting for the store, and holds one content meanwhile.
const THREADS: usize = 8;
const READ_ONLY: &str = "Ark only restores and verifies the backups in a Kopia repository";

struct Kopia {
    storage: Storage,
    format: Arc<Format>,
}

impl Storage {
    pub async fn open_kopia(self, passwords: &[String]) -> Result<Arc<dyn Repository>> {
        let (blobs, passwords) = (Blobs::new(&self), passwords.to_vec());
        let format = blocking(move || Format::unlock(&blobs, &passwords)).await?;
        Ok(Arc::new(Kopia { storage: self, format: Arc::new(format) }))
    }
}

impl Kopia {
    /// Runs `work` on a pool of threads, with the index loaded.
    async fn with_index<T: Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Contents>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (blobs, format) = (Blobs::new(&self.storage), self.format.clone());
        on_threads(THREADS, move || work(Arc::new(Contents::load(blobs, format)?))).await
    }
}

#[async_trait]
impl Repository for Kopia {
    fn until(&self, stop: &CancellationToken) -> Arc<dyn Repository> {
        Arc::new(Self { storage: Storage { stop: stop.clone(), ..self.storage.clone() }, format: self.format.clone() })
    }

    async fn snapshot(&self, id: &str) -> Result<Arc<dyn Snapshot>> {
        let id = id.to_owned();
        let open = move |contents: Arc<Contents>| {
            KopiaSnapshot::open(&contents, &Manifests::find(&contents, std::slice::from_ref(&id))?, &id)
        };
        Ok(Arc::new(self.with_index(open).await?))
    }

    async fn verify(&self, snapshots: Vec<String>) -> Result<(Vec<Result<()>>, bool)> {
        let verify = move |contents: Arc<Contents>| {
            let manifests = Manifests::find(&contents, &snapshots)?;
            let verify = |id: &String| KopiaSnapshot::open(&contents, &manifests, id)?.verify();
            let results: Vec<_> = snapshots.iter().map(verify).collect();
            let has_failed = results.iter().any(|result| result.as_ref().is_err_and(|error| error.is::<Damage>()));
            Ok((results, has_failed || contents.index_damage.is_some()))
        };
        self.with_index(verify).await
    }

    async fn backup(&self, _: BackupOptions, _: Arc<Progress>, _: BoxFuture<'_, Result<()>>) -> Result<NewSnapshot> {
        bail!(READ_ONLY)
    }

    async fn backup_file(&self, _: NewFile, _: Arc<Progress>) -> Result<NewSnapshot> {
        bail!(READ_ONLY)
    }

    async fn check(&self, _: bool) -> Result<Findings> {
        bail!(READ_ONLY)
    }

    async fn prune(&self, _: Goal, _: Timestamp) -> Result<bool> {
        bail!(READ_ONLY)
    }
}
