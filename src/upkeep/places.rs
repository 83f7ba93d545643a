//! Which location holds a backup, and the objects that the verbs start from.

use std::fmt::Debug;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, Preconditions};
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::api::{Backup, BackupStorageLocation, Restore, labels};
use crate::cluster::{ApiError, retry};
use crate::run::{Env, Locations};
use crate::store::{Store, StoredBackup};

pub(super) trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Kind for K {}

/// Ark's namespace, as one verb sees it.
#[derive(Clone, Copy)]
pub(super) struct Home<'a> {
    pub env: &'a Env,
    pub namespace: &'a str,
}

impl Home<'_> {
    pub(super) fn api<K: Kind>(self) -> kube::Api<K> {
        self.env.cluster.api(self.namespace)
    }

    pub(super) async fn find<K: Kind>(self, name: &str) -> Result<Option<K>> {
        let api = self.api::<K>();
        retry(|| api.get_opt(name)).await.with_context(|| format!("cannot read {} {name}", K::kind(&())))
    }

    pub(super) async fn get<K: Kind>(self, name: &str) -> Result<K> {
        self.find(name)
            .await?
            .with_context(|| format!("there is no {} {name} in namespace {}", K::kind(&()), self.namespace))
    }

    /// A malformed object is left out, so that it does not stop the work on the others.
    pub(super) async fn list<K: Kind>(self) -> Result<Vec<K>> {
        let api = self.env.cluster.api::<DeserializeGuard<K>>(self.namespace);
        let (mut params, mut all) = (ListParams::default().limit(500), Vec::new());
        loop {
            let page = retry(|| api.list(&params)).await.with_context(|| format!("cannot list {}", K::plural(&())))?;
            all.extend(page.items.into_iter().filter_map(|item| item.0.ok()));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Deletes this object and no successor of the same name; with `unchanged`, only if it is still as it was read.
    pub(super) async fn remove<K: Kind>(self, object: &K, unchanged: bool) -> Result<()> {
        let (api, name) = (self.api::<K>(), object.name_any());
        let preconditions =
            Preconditions { uid: object.uid(), resource_version: object.resource_version().filter(|_| unchanged) };
        let params = DeleteParams::background().preconditions(preconditions);
        match retry(|| api.delete(&name, &params)).await {
            Ok(_) | Err(ApiError { code: 404 | 409, .. }) => Ok(()),
            Err(error) => Err(error).with_context(|| format!("cannot delete {} {name}", K::kind(&()))),
        }
    }

    pub(super) async fn open(self, location: &BackupStorageLocation) -> Result<Store> {
        Store::connect(&self.env.cluster, location, &self.env.settings.store_options()).await
    }

    pub(super) async fn location_of(self, backup: &Backup) -> Result<BackupStorageLocation> {
        let locations = Locations::load(&self.env.cluster, self.namespace).await?;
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
            Some(name) => self.find(name).await,
        }
    }

    /// What this very object stored, rather than whatever now has its name.
    pub(super) async fn stored(self, backup: &Backup) -> Result<(Store, StoredBackup)> {
        let (store, name) = (self.open(&self.location_of(backup).await?).await?, backup.name_any());
        let found =
            store.find_backup(&name).await?.filter(|stored| stored.attempt().unwrap_or_default() == attempt_of(backup));
        let absent = || format!("backup {name} is {}, and location {} does not hold it", backup.phase(), store.name());
        let stored = found.with_context(absent)?;
        Ok((store, stored))
    }
}

pub(super) fn location_name(backup: &Backup) -> Option<&str> {
    let named = Some(backup.spec.storage_location.as_str()).filter(|name| !name.is_empty());
    named.or(backup.labels().get(labels::STORAGE_LOCATION).map(String::as_str))
}

/// Empty for a backup that never ran, and for one that another program wrote.
pub(super) fn attempt_of(backup: &Backup) -> &str {
    backup.status.as_ref().map_or("", |status| &status.run.attempt)
}

pub(super) fn is_foreign(backup: &Backup) -> bool {
    backup.labels().contains_key(labels::FOREIGN)
}
