//! The locations of an installation, as validation sees them.

use std::collections::HashSet;

use anyhow::Result;
use kube::ResourceExt;

use super::Settings;
use crate::{
    api::{BackupStorageLocation, LocationPhase, VolumeSnapshotLocation},
    cluster::Cluster,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Locations {
    pub storage: Vec<BackupStorageLocation>,
    pub snapshot: Vec<VolumeSnapshotLocation>,
}

impl Locations {
    /// A malformed location is left out, so that it fails only the runs that name it.
    pub async fn load(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let (storage, snapshot) = (cluster.api(namespace), cluster.api(namespace));
        let (storage, snapshot) = tokio::try_join!(storage.list_readable(), snapshot.list_readable())?;
        Ok(Self { storage, snapshot })
    }

    pub fn get(&self, name: &str) -> Option<&BackupStorageLocation> {
        self.storage.iter().find(|location| location.metadata.name.as_deref() == Some(name))
    }

    /// The names of the Secrets that hold a location's credentials or private keys.
    pub fn key_secrets(&self) -> HashSet<String> {
        let storage = self.storage.iter().flat_map(|BackupStorageLocation { spec, .. }| {
            let identity = spec.encryption.as_ref().and_then(|encryption| encryption.identity.as_ref());
            let customer_key = spec.config.get("customerKeyEncryptionSecret").and_then(|path| path.split('/').next());
            spec.credential.iter().chain(identity).map(|secret| &*secret.name).chain(customer_key)
        });
        let snapshot = self.snapshot.iter().filter_map(|location| Some(&*location.spec.credential.as_ref()?.name));
        storage.chain(snapshot).map(str::to_owned).collect()
    }

    /// The location marked as the default, or else the one that the settings name.
    pub fn default_name(&self, settings: &Settings) -> Result<String, String> {
        let marked: Vec<_> = self.storage.iter().filter(|l| l.spec.default).map(ResourceExt::name_any).collect();
        match &marked[..] {
            [] => Ok(settings.default_backup_storage_location.clone()),
            [only] => Ok(only.clone()),
            several => Err(format!(
                "locations {} are all marked as the default; name one, or run `ark backup-location set NAME --default`",
                several.join(", ")
            )),
        }
    }

    /// The named location, if a run can use it.
    pub fn usable(&self, name: &str) -> Result<&BackupStorageLocation, Vec<String>> {
        let Some(location) = self.get(name) else {
            // A tenant reads this too, so it names no other location.
            let advice = match self.storage.is_empty() {
                true => "add it with `ark backup-location create`",
                false => "`ark backup-location get` lists those that do",
            };
            return Err(vec![format!("storage location {name:?} does not exist; {advice}")]);
        };
        let mut errors = crate::store::validate(&location.spec);
        // A check of an earlier spec says nothing about this one.
        let current = location.status.as_ref().filter(|s| Some(s.observed_generation) == location.metadata.generation);
        if let Some(status) = current.filter(|status| errors.is_empty() && status.phase == LocationPhase::Unavailable) {
            errors.push(format!(
                "unavailable: {}; once that is fixed, run `ark backup-location sync {name}`",
                status.message
            ));
        }
        if errors.is_empty() {
            return Ok(location);
        }
        Err(errors.iter().map(|error| format!("storage location {name:?}: {error}")).collect())
    }
}
