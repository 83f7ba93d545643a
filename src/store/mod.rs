//! Storage locations: how to reach one, and what Ark keeps in it.
//!
//! A backup is written as an [`Attempt`], into a folder of its own, and exists only once its commit record names that
//! folder's files with their hashes. The record is written last and only if there is none, so a stored backup never
//! changes. Reading goes the other way: a [`StoredBackup`] trusts no file until it matches the record.
//!
//! `layout` names every key, `provider` turns a location into a `Bucket`, and `foreign` reads what Velero and early
//! Ark wrote, in place. `velero` writes copies that Velero can read.

mod attempt;
mod bucket;
mod catalog;
mod commit;
mod connect;
mod damage;
mod encryption;
mod foreign;
mod layout;
mod provider;
mod record;
mod removal;
mod restores;
mod sink;
mod stored;
#[cfg(test)]
mod tests;
mod upload;
mod velero;

use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use object_store::ObjectStore;

pub(crate) use self::attempt::Attempt;
use self::bucket::Bucket;
pub(crate) use self::bucket::explain;
pub(crate) use self::catalog::Listing;
pub(crate) use self::connect::{add_identity, credentials_file, load_keys, plugin_credentials, validate};
pub(crate) use self::damage::{Damage, DamageRecord};
pub(crate) use self::encryption::{CHOOSE as CHOOSE_ENCRYPTION, lacks_encryption_choice, shows_backups};
pub(crate) use self::layout::File;
pub(crate) use self::removal::Remains;
pub(crate) use self::sink::ArchiveSink;
pub(crate) use self::stored::{StoredBackup, StoredFile};
use crate::api::ArchiveFormat;
use crate::archive::Keys;
pub(crate) use crate::archive::generate_key;
use crate::plugin::Host;

/// What the process adds to a location.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Where the claims of `filesystem` locations are mounted, each under its name.
    pub stores_dir: PathBuf,
    /// age public keys, beside the location's own.
    pub recipients: Vec<String>,
    /// Files of age private keys, beside the location's own.
    pub identity_files: Vec<PathBuf>,
    /// In direct mode: unencrypted backups were asked for.
    pub no_encryption: bool,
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
        self.bucket.tidy(&key).await;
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

    fn require_writable(&self) -> Result<()> {
        ensure!(!self.read_only, "location {} is read-only; set its accessMode to ReadWrite to change it", self.name);
        Ok(())
    }
}

fn seal(keys: &Keys, plain: &[u8]) -> Result<Vec<u8>> {
    let mut sealed = keys.encrypt(Vec::new())?;
    sealed.write_all(plain)?;
    Ok(sealed.finish()?)
}
