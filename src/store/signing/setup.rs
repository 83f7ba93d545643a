//! What an open location signs with and trusts.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, ensure};

use super::key::{Signer, parse_public};
use super::keyring::{KeyHome, Keyring};
use crate::api::BackupStorageLocationSpec;
use crate::archive::Keys;

pub(crate) struct Setup {
    pub(super) home: KeyHome,
    pub(super) config_dir: Option<PathBuf>,
    pub(super) trusted_keys: Vec<String>,
    /// The bucket and prefix, however they are reached.
    pub(super) place: String,
    /// What the keyring calls the bucket.
    pub(super) bucket: String,
    /// In direct mode, the cluster's own Ark, if it has a location in the same place.
    pub(super) server: OnceLock<Server>,
    /// Set once signing has begun.
    pub(super) signer: OnceLock<Signer>,
}

pub(super) struct Server {
    pub keyring: Option<Keyring>,
    pub trusted_keys: Vec<String>,
    /// What its keyring calls the bucket.
    pub bucket: String,
}

impl Setup {
    pub(crate) fn of_location(home: KeyHome, spec: &BackupStorageLocationSpec) -> Self {
        let (place, server, signer) = (place(spec), OnceLock::new(), OnceLock::new());
        let trusted_keys = spec.trusted_keys.clone();
        Self { home, config_dir: None, trusted_keys, bucket: bucket_name(spec), place, server, signer }
    }

    pub(crate) fn direct(config_dir: Option<PathBuf>, spec: &BackupStorageLocationSpec) -> Self {
        let setup = Self::of_location(KeyHome::local(config_dir.clone()), spec);
        Self { config_dir, ..setup }
    }

    pub(crate) fn signer(&self) -> Option<&Signer> {
        self.signer.get()
    }

    /// The server's keyring, if it signs in this place.
    pub(super) fn servers_keyring(&self) -> Option<&Keyring> {
        let server = self.server.get()?;
        server.keyring.as_ref().filter(|keyring| keyring.buckets.contains_key(&server.bucket))
    }

    /// `--trusted-key` takes the place of the server's list.
    pub(super) fn named_keys(&self) -> &[String] {
        self.server.get().filter(|_| self.trusted_keys.is_empty()).map_or(&self.trusted_keys, |it| &it.trusted_keys)
    }
}

pub(super) fn place(spec: &BackupStorageLocationSpec) -> String {
    let provider = spec.provider.trim().to_ascii_lowercase();
    let root = spec.config.get("path").unwrap_or(&spec.object_storage.bucket);
    let parts = root.trim().split('/').chain(spec.object_storage.prefix.trim().split('/'));
    let parts: Vec<_> = parts.filter(|part| !["", "."].contains(part)).collect();
    format!("{}:{}", provider.trim_start_matches("velero.io/"), parts.join("/"))
}

/// One cluster or machine may use buckets of the same name on several servers.
pub(super) fn bucket_name(spec: &BackupStorageLocationSpec) -> String {
    let servers = ["s3Url", "storageAccount", "storageAccountURI", "storeEndpoint"];
    let servers = servers.iter().filter_map(|key| spec.config.get(*key));
    servers.fold(place(spec), |name, server| format!("{name} {server}"))
}

/// The error never quotes the text: it may be a private key in the wrong place.
pub(crate) fn check_trusted_key(text: &str) -> Result<()> {
    ensure!(
        parse_public(text.trim()).is_some() || Keys::default().add_recipient(text).is_ok(),
        "it is neither a public signing key, as `ark key show` prints one, nor an age public key"
    );
    Ok(())
}
