//! Gathers what it takes to judge a location's backups. It only reads.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::ResourceExt;

use super::endorsement::Endorser;
use super::keyring::KeyHome;
use super::setup::{Server, bucket_name, place};
use super::signer_file::{self, SignerFile};
use super::trust::{Trust, Verdict};
use crate::api::{BackupStorageLocation, LocationSigning};
use crate::cluster::{ApiError, Cluster};
use crate::store::{Listing, Store, StoredBackup, layout};

impl Store {
    /// In direct mode, takes up the keys of the Ark in `namespace` if it has a location in the same place. That is what
    /// lets a backup that was made one way be restored the other.
    pub(crate) async fn share_keys_with(&self, cluster: &Cluster, namespace: &str) -> Result<()> {
        if !self.direct || self.signing.server.get().is_some() {
            return Ok(());
        }
        // Ark need not be installed, and direct mode needs no rights in its namespace.
        let is_absent = |error: &ApiError| error.code == 403 || error.is_not_found();
        let mut locations = match cluster.api::<BackupStorageLocation>(namespace).list_readable().await {
            Err(error) if is_absent(&error) => return Ok(()),
            listed => listed.context("cannot look for the cluster's signing key")?,
        };
        locations.retain(|location| place(&location.spec) == self.signing.place);
        if locations.is_empty() {
            return Ok(());
        }
        let keyring = match KeyHome::Cluster(cluster.clone(), namespace.to_owned()).load().await {
            Err(error) if error.downcast_ref().is_some_and(is_absent) => None,
            loaded => loaded?,
        };
        // This machine may reach the same server by another address than the cluster does.
        let names: Vec<_> = locations.iter().map(|location| bucket_name(&location.spec)).collect();
        let bucket = names.iter().find(|name| **name == self.signing.bucket).or(names.first());
        let bucket = bucket.cloned().unwrap_or_default();
        let trusted_keys = locations.into_iter().flat_map(|location| location.spec.trusted_keys).collect();
        self.signing.server.set(Server { keyring, trusted_keys, bucket }).ok();
        Ok(())
    }

    /// The public part of the key, if one has been made.
    pub(crate) async fn signing_status(&self) -> Result<Option<LocationSigning>> {
        Ok(self.signing.home.load().await?.map(|keyring| keyring.status()))
    }

    pub(crate) async fn verdict(&self, backup: &StoredBackup) -> Result<Verdict> {
        let mut trust = self.own_trust().await?;
        trust.see(backup.signed());
        // Nothing else in the bucket can take away from a trusted signature, so the reading stops at the first.
        if !judge(&trust, backup).is_trusted() {
            self.see_signer_files(&mut trust).await?;
        }
        if !judge(&trust, backup).is_trusted() {
            self.list_backups().await?.backups.iter().for_each(|stored| trust.see(stored.signed()));
        }
        Ok(judge(&trust, backup))
    }

    /// By name, for all of a listing's backups.
    pub(crate) async fn verdicts(&self, listing: &Listing) -> Result<BTreeMap<String, Verdict>> {
        let trust = self.trust(listing).await?;
        Ok(listing.backups.iter().map(|stored| (stored.backup.name_any(), judge(&trust, stored))).collect())
    }

    pub(super) async fn trust(&self, listing: &Listing) -> Result<Trust> {
        let mut trust = self.own_trust().await?;
        listing.backups.iter().for_each(|stored| trust.see(stored.signed()));
        self.see_signer_files(&mut trust).await?;
        Ok(trust)
    }

    /// What is known without the bucket.
    async fn own_trust(&self) -> Result<Trust> {
        let setup = &self.signing;
        let mut trust = Trust::new(setup.named_keys(), Endorser::of(&self.keys));
        if let Some(keyring) = setup.home.load().await.context("cannot check signatures")? {
            trust.add_own(&keyring, &setup.bucket);
        }
        if let Some(Server { keyring: Some(keyring), bucket, .. }) = setup.server.get() {
            trust.add_own(keyring, bucket);
        }
        Ok(trust)
    }

    async fn see_signer_files(&self, trust: &mut Trust) -> Result<()> {
        for file in self.bucket.files(layout::SIGNERS).await? {
            if file.size <= signer_file::MAX_BYTES
                && let Some(file) = self.signer_file(file.location.as_ref()).await?
            {
                trust.see_file(file);
            }
        }
        Ok(())
    }

    pub(super) async fn signer_file(&self, key: &str) -> Result<Option<SignerFile>> {
        Ok(self.bucket.get(key, signer_file::MAX_BYTES).await?.and_then(|bytes| SignerFile::decode(&bytes)))
    }
}

pub(super) fn judge(trust: &Trust, stored: &StoredBackup) -> Verdict {
    trust.judge(&stored.backup.name_any(), stored.checksum(), stored.signed())
}

impl Verdict {
    /// The backup, of which nothing can be read but what its signer vouches for.
    pub(crate) fn hold(&self, backup: &StoredBackup) -> StoredBackup {
        if self.key.is_some() { backup.held_to(self.files.clone()) } else { backup.clone() }
    }
}
