//! Ark's objects in its namespace, and which of its locations holds a backup.

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::api::{Backup, BackupStorageLocation, Leasable, Restore, labels};
use crate::cluster::Api;
use crate::run::{Env, Locations};
use crate::store::{Store, StoredBackup};

#[derive(Clone, Copy)]
pub(super) struct Installation<'a> {
    pub env: &'a Env,
    pub namespace: &'a str,
}

impl Installation<'_> {
    pub(super) fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(self) -> Api<K> {
        self.env.ark.api(self.namespace)
    }

    /// Deletes this object and no successor of the same name; with `unchanged`, only if it is still as it was read.
    pub(super) async fn remove<K>(self, object: &K, unchanged: bool) -> Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned,
    {
        let preconditions =
            Preconditions { uid: object.uid(), resource_version: object.resource_version().filter(|_| unchanged) };
        let params = DeleteParams::background().preconditions(preconditions);
        match self.api::<K>().delete_with(&object.name_any(), &params).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) async fn open(self, location: &BackupStorageLocation) -> Result<Store> {
        Store::connect(&self.env.ark, location, &self.env.settings.store_options()).await
    }

    pub(super) async fn location_of(self, backup: &Backup) -> Result<BackupStorageLocation> {
        let locations = Locations::load(&self.env.ark, self.namespace).await?;
        let name = match location_name(backup) {
            Some(name) => name.to_owned(),
            None => locations.default_name(&self.env.settings).map_err(anyhow::Error::msg)?,
        };
        let lost =
            || format!("backup {} is in location {name}, which no longer exists; create it again", backup.name_any());
        locations.get(&name).cloned().with_context(lost)
    }

    /// The location that a restore read from, and so wrote its log to. `None` if it never got that far, or that is gone.
    pub(super) async fn location_of_restore(self, restore: &Restore) -> Result<Option<BackupStorageLocation>> {
        match restore.status.as_ref().map(|status| status.storage_location.as_str()) {
            None | Some("") => Ok(None),
            Some(name) => Ok(self.api().get(name).await?),
        }
    }

    /// What this very object stored, rather than whatever now has its name.
    pub(super) async fn stored(self, backup: &Backup) -> Result<(Store, StoredBackup)> {
        let (store, name) = (self.open(&self.location_of(backup).await?).await?, backup.name_any());
        let found =
            store.find_backup(&name).await?.filter(|stored| stored.attempt().unwrap_or_default() == backup.attempt());
        let absent = || format!("backup {name} is {}, and location {} does not hold it", backup.phase(), store.name());
        let stored = found.with_context(absent)?;
        Ok((store, stored))
    }
}

pub(super) fn location_name(backup: &Backup) -> Option<&str> {
    let named = Some(backup.spec.storage_location.as_str()).filter(|name| !name.is_empty());
    named.or(backup.labels().get(labels::STORAGE_LOCATION).map(String::as_str))
}

pub(super) fn is_foreign(backup: &Backup) -> bool {
    backup.labels().contains_key(labels::FOREIGN)
}

/// Another program's metadata does not say, so its backups are taken to have some.
pub(super) fn has_volume_data(stored: &StoredBackup) -> bool {
    let volumes = stored.backup.status.as_ref().map(|status| &status.volumes);
    stored.foreign()
        || volumes
            .is_some_and(|of| of.repository_snapshots() + of.csi_snapshots_attempted + of.disk_snapshots_attempted > 0)
}
