//! Finds what a tenant may download. Whatever is somebody else's is reported as what does not exist.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;

use super::download_plain::{NO_IDENTITY, PlainFile, in_memory};
use super::download_target::{self, Target};
use super::installation::{Installation, location_name};
use crate::api::{Backup, BackupStorageLocation, Leasable, Restore, Tenant};
use crate::restore::kept_files;
use crate::store::{File, Store, StoredBackup};
use crate::tenant::Owner;

/// How far a store's clock may be behind the API server's.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// Its methods take full names, and its errors have short ones.
pub(super) struct Holdings<'a> {
    pub installation: Installation<'a>,
    pub owner: Owner,
    /// By location.
    stores: tokio::sync::Mutex<BTreeMap<String, Store>>,
}

impl<'a> Holdings<'a> {
    pub(super) fn new(installation: Installation<'a>, owner: Owner) -> Self {
        Self { installation, owner, stores: Default::default() }
    }

    pub(super) async fn tenant(&self) -> Result<Tenant> {
        let namespace = &self.owner.namespace;
        let tenant = self.installation.api::<Tenant>().get(namespace).await?;
        tenant.with_context(|| {
            format!("namespace {namespace} is no tenant; an admin runs `ark tenant enable {namespace}`")
        })
    }

    /// Both the object and the record in the bucket must be the owner's, since either may outlive the other.
    pub(super) async fn backup(&self, name: &str) -> Result<StoredBackup> {
        let (tenant, short) = (self.tenant().await?, self.owner.short_name(name));
        let absent = || format!("there is no stored backup {short:?} in namespace {:?}", self.owner.namespace);
        let backup = self.installation.api::<Backup>().get(name).await?;
        let backup = backup.filter(|backup| self.owner.has(backup, &tenant)).with_context(absent)?;
        let store = self.store(location_name(&backup).with_context(absent)?).await?;
        let is_own = |stored: &StoredBackup| {
            stored.attempt() == Some(backup.attempt()) && self.owner.has(&stored.backup, &tenant)
        };
        let stored = store.find_backup(name).await?.filter(is_own).with_context(absent)?;
        let verdict = store.verdict(&stored).await?;
        ensure!(!verdict.is_refused(), "backup {short:?} is not trusted, so only the admin can read it: {verdict}");
        ensure!(stored.require_key().is_ok(), "cannot read backup {short:?}: {NO_IDENTITY}");
        Ok(verdict.hold(&stored))
    }

    pub(super) async fn file(&self, target: Target<'_>) -> Result<PlainFile> {
        match target.owner {
            download_target::Owner::Backup => PlainFile::of_stored(&target.of(&self.backup(target.name).await?)?).await,
            download_target::Owner::Restore => self.restore_file(target.name, target.file).await,
        }
    }

    async fn restore_file(&self, name: &str, file: File) -> Result<PlainFile> {
        let (installation, tenant, short) = (self.installation, self.tenant().await?, self.owner.short_name(name));
        let restore = installation.api::<Restore>().get(name).await?.filter(|it| self.owner.has(it, &tenant));
        let restore = restore
            .with_context(|| format!("there is no restore {short:?} in namespace {:?}", self.owner.namespace))?;
        let is_results = file == File::Results;
        let kept = kept_files::read(&installation.env.ark, installation.namespace, name, is_results).await;
        if let Ok(Some(bytes)) = kept {
            return PlainFile::new(if is_results { "results.jsonl.gz" } else { "log.gz" }, in_memory(bytes.into()))
                .await;
        }
        if let Some(location) = installation.location_of_restore(&restore).await? {
            let store = installation.open(&location).await?;
            // A restore's files bear no owner, and an earlier one of this name may have left its own.
            let created = restore.creation_timestamp().map(|time| time.0).unwrap_or_default();
            if store.has_restore_file_since(name, file, created.checked_sub(CLOCK_SKEW)?).await?
                && let Some(stored) = store.locate_restore_file(name, file).await?
            {
                return PlainFile::of_stored(&stored).await;
            }
        }
        kept?;
        bail!("restore {short:?} has stored no {}", if is_results { "results" } else { "log" })
    }

    async fn store(&self, location: &str) -> Result<Store> {
        let mut stores = self.stores.lock().await;
        if let Some(store) = stores.get(location) {
            return Ok(store.clone());
        }
        let found = self.installation.api::<BackupStorageLocation>().require(location).await?;
        let store = self.installation.open(&found).await?;
        stores.insert(location.to_owned(), store.clone());
        Ok(store)
    }
}
