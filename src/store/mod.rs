//! Storage locations: how to reach one, and what Ark keeps in it.
//!
//! A backup is written as an [`Attempt`], into a folder of its own, and exists only once its commit record names that
//! folder's files with their hashes. The record is written last and only if there is none, so a stored backup never
//! changes. Reading goes the other way: a [`StoredBackup`] trusts no file until it matches the record, and
//! `signing` tells whose the record is.
//!
//! `layout` names every key, and `provider` turns a location into a `Bucket`: a new kind of store goes there. `velero`
//! reads what Velero and early Ark wrote, in place, and writes copies that Velero can read.

mod archive_upload;
mod as_of;
mod attempt;
mod bucket;
mod catalog;
mod commit;
mod commit_record;
mod connect;
mod damage_records;
mod delete;
mod encryption_choice;
mod error;
mod known_hash;
mod layout;
mod object_lock;
mod provider;
pub(crate) mod relay;
mod restore_results;
mod signing;
mod stored_backup;
mod stored_file;
mod test_results;
#[cfg(test)]
mod tests;
pub(crate) mod tls;
mod upload;
mod velero;
mod versions;

use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use object_store::ObjectStore;

pub(crate) use self::archive_upload::ArchiveUpload;
pub(crate) use self::attempt::Attempt;
use self::bucket::Bucket;
pub(crate) use self::bucket::{FOLDER_ADVICE, explain};
pub(crate) use self::catalog::Listing;
pub(crate) use self::connect::{add_identity, credentials_file, load_keys, plugin_credentials, validate};
pub(crate) use self::damage_records::DamageRecord;
pub(crate) use self::delete::Remains;
pub(crate) use self::encryption_choice::{CHOOSE as CHOOSE_ENCRYPTION, lacks_encryption_choice, shows_backups};
pub(crate) use self::error::Damage;
pub(crate) use self::known_hash::with_known_hash;
pub(crate) use self::layout::File;
use self::signing::Setup;
pub(crate) use self::signing::{Endorser, KeyHome, Keyring, SigningKey, Verdict};
pub(crate) use self::stored_backup::StoredBackup;
pub(crate) use self::stored_file::StoredFile;
use crate::api::{ArchiveFormat, ObjectLock};
use crate::archive::Keys;
pub(crate) use crate::archive::generate_key;
use crate::plugin::Host;

/// What the process adds to a location.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Where the PVCs of `filesystem` locations are mounted, each under its name.
    pub stores_dir: PathBuf,
    /// age public keys, beside the location's own.
    pub recipients: Vec<String>,
    /// Files of age private keys, beside the location's own.
    pub identity_files: Vec<PathBuf>,
    /// In direct mode: unencrypted backups were asked for.
    pub no_encryption: bool,
    /// In direct mode: what a location's `objectLock` and `asOf` would say.
    pub object_lock: Option<ObjectLock>,
    pub as_of: Option<jiff::Timestamp>,
    /// In direct mode: the public keys whose backups are restored.
    pub trusted_keys: Vec<String>,
    /// In direct mode: Ark's folder among the user's settings, which holds the signing key.
    pub config_dir: Option<PathBuf>,
    pub plugins: Host,
}

/// An open storage location. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Store {
    name: Arc<str>,
    read_only: bool,
    /// With `Velero`, each backup gets a copy in that layout.
    format: ArchiveFormat,
    bucket: Arc<Bucket>,
    keys: Keys,
    signing: Arc<Setup>,
    /// Unencrypted backups were asked for.
    no_encryption: bool,
    plugins: Arc<Host>,
    through_plugin: bool,
    direct: bool,
}

impl Store {
    /// The location's name, or in direct mode its URL.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether it was opened from a URL, so that no location and no Secret of Ark's need exist.
    pub(crate) fn is_direct(&self) -> bool {
        self.direct
    }

    pub(crate) fn read_only(&self) -> bool {
        self.read_only
    }

    /// The plugins of the installation that the location belongs to.
    pub(crate) fn plugins(&self) -> &Host {
        &self.plugins
    }

    /// Whether a plugin serves the bucket, whose listings then lack sizes and times.
    pub(crate) fn through_plugin(&self) -> bool {
        self.through_plugin
    }

    /// Whether new backups are encrypted.
    pub(crate) fn encrypted(&self) -> bool {
        self.keys.encrypts()
    }

    /// The same store, encrypting to its own private keys unless it has been told what to do.
    pub(crate) fn encrypting_to_identities(self) -> Self {
        if self.no_encryption { self } else { Self { keys: self.keys.or_to_self(), ..self } }
    }

    /// The location's objects, rooted at its prefix.
    pub(crate) fn objects(&self) -> Arc<dyn ObjectStore> {
        self.bucket.objects.clone()
    }

    /// The names of the folders directly under one.
    pub(crate) async fn folders(&self, under: &str) -> Result<Vec<String>> {
        self.bucket.folders(under).await
    }

    /// Proves that the location can be listed and, unless it is read-only, written and read back.
    pub(crate) async fn check(&self) -> Result<()> {
        self.bucket.folders(layout::ROOT).await?;
        if self.read_only {
            return Ok(());
        }
        let key = layout::probe();
        self.bucket.put(&key, key.clone().into()).await?;
        let echo = self.bucket.get(&key, 1024).await;
        // A bucket that refuses deletion still takes backups.
        self.bucket.try_delete(&key).await;
        ensure!(echo?.is_some_and(|echo| echo == key), "{} did not return what was just written to it", self.bucket);
        Ok(())
    }

    /// Encrypts a small value to the location's recipients.
    pub(crate) fn seal(&self, plain: &[u8]) -> Result<Vec<u8>> {
        ensure!(self.encrypted(), "location {} has no recipients to encrypt to", self.name);
        seal(&self.keys, plain)
    }

    pub(crate) fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        self.keys.decrypt(sealed)?.read_to_end(&mut plain)?;
        Ok(plain)
    }

    pub(crate) fn require_writable(&self) -> Result<()> {
        ensure!(self.bucket.as_of.is_none(), "{} is read-only; the past cannot be changed", self.bucket);
        ensure!(!self.read_only, "location {} is read-only; set its accessMode to ReadWrite to change it", self.name);
        Ok(())
    }
}

fn seal(keys: &Keys, plain: &[u8]) -> Result<Vec<u8>> {
    let mut sealed = keys.encrypt(Vec::new())?;
    sealed.write_all(plain)?;
    Ok(sealed.finish()?)
}
