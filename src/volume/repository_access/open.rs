//! Opens a repository with whichever password fits.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::local_passwords;
use super::passwords::{self, NoPassword, Passwords};
use super::paths::{is_arks, is_kopias};
use crate::cluster::Cluster;
use crate::store::Store;
use crate::volume::repository::{Backups, Repository, Storage, WrongPassword};

pub(crate) const NEEDS_BUILT_IN_STORE: &str =
    "files cannot be copied through a plugin's store; use a snapshot, or a location with a built-in provider";

#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub cluster: &'a Cluster,
    /// Ark's namespace.
    pub namespace: &'a str,
    pub store: &'a Store,
    pub path: &'a str,
    pub password_file: &'a str,
    pub stop: &'a CancellationToken,
}

impl Access<'_> {
    pub async fn open(self) -> Result<Arc<dyn Repository>> {
        let storage = self.storage(false).await?;
        self.unlock(async |passwords| open(storage, self.path, passwords).await).await
    }

    pub async fn open_or_create(self) -> Result<Arc<dyn Repository>> {
        let storage = self.storage(true).await?;
        self.unlock(async |passwords| storage.open(passwords, true).await).await
    }

    /// Opens or creates it, and locks it for one or more backups.
    pub async fn begin_backups(self) -> Result<Backups> {
        let storage = self.storage(true).await?;
        self.unlock(async |passwords| storage.begin_backups(passwords).await).await
    }

    async fn unlock<T>(self, open: impl AsyncFnOnce(&[String]) -> Result<T>) -> Result<T> {
        unlock(self.path, Passwords::new(self.cluster, self.namespace, self.store), self.password_file, open).await
    }

    async fn storage(self, create: bool) -> Result<Storage> {
        let Self { store, path, stop, .. } = self;
        ensure!(!create || is_arks(path), "{path:?} is not one of Ark's repositories, so Ark only reads it");
        let storage = Storage::new(store.objects(), path, store.read_only() || !is_arks(path), stop);
        let has_random_password = store.encrypted() && local_passwords::from_environment().is_none();
        let mut storage = Storage { lock_period: store.lock_period(), has_random_password, ..storage };
        // The password may be public. A planted parent would then put its files into a signed backup.
        if create && !store.encrypted() {
            storage.signing_key = store.signing_key().await?;
        }
        Ok(storage)
    }
}

/// For a user who reads single files, and may have no cluster or no right to its Secrets. It never writes.
pub(crate) async fn open_to_read(
    store: &Store,
    path: &str,
    password_file: &str,
    (cluster, namespace): (Option<&Cluster>, &str),
    stop: &CancellationToken,
) -> Result<Arc<dyn Repository>> {
    ensure!(!store.through_plugin(), NEEDS_BUILT_IN_STORE);
    let storage = Storage::new(store.objects(), path, true, stop);
    let passwords = Passwords::of_user(cluster, namespace, store);
    unlock(path, passwords, password_file, async |passwords| open(storage, path, passwords).await).await
}

#[derive(Debug, thiserror::Error)]
#[error("{}; {}", WrongPassword, passwords::advice())]
struct NoneFits;

/// Whether a repository failed to open for want of its password.
pub(crate) fn lacks_password(error: &anyhow::Error) -> bool {
    error.is::<NoneFits>() || error.is::<NoPassword>()
}

async fn open(storage: Storage, path: &str, passwords: &[String]) -> Result<Arc<dyn Repository>> {
    if is_kopias(path) { storage.open_kopia(passwords).await } else { storage.open(passwords, false).await }
}

async fn unlock<T>(
    path: &str,
    passwords: Passwords<'_>,
    password_file: &str,
    open: impl AsyncFnOnce(&[String]) -> Result<T>,
) -> Result<T> {
    let opened = async { open(&passwords.candidates(path, password_file).await?).await };
    match opened.await {
        Err(error) if error.is::<WrongPassword>() => Err(anyhow!(NoneFits)),
        opened => opened,
    }
    .with_context(|| format!("repository {path}"))
}
