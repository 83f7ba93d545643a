//! An age identity's word that a signing key is its owner's.
//!
//! Anybody can encrypt to a recipient, so nothing that is made with the recipient alone tells the owner from a forger.
//! An endorsement is an HMAC of the public signing key, under a key that is derived from the identity. It is no secret,
//! and only the identity's holder can make or check it.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::hmac;

use crate::archive::{Keys, sha256};

const FOLDER: &str = "endorsement-keys";

/// It can endorse, and cannot decrypt.
#[derive(Clone)]
pub(crate) struct Endorser {
    pub recipient: String,
    key: Vec<u8>,
}

impl Endorser {
    /// One for each identity.
    pub(crate) fn of(keys: &Keys) -> Vec<Self> {
        let derived = keys.derive("ark endorsement key");
        derived.into_iter().map(|(recipient, key)| Self { recipient, key }).collect()
    }

    /// Those of the identities, and those that `config_dir` has for the recipients.
    pub(crate) fn at_hand(keys: &Keys, config_dir: Option<&Path>, recipients: &[String]) -> Vec<Self> {
        let recall = |recipient: &String| {
            let key = hex::decode(fs::read(path(config_dir?, recipient.trim())).ok()?).ok()?;
            (key.len() == 32).then(|| Self { recipient: recipient.trim().to_owned(), key })
        };
        recipients.iter().filter_map(recall).chain(Self::of(keys)).collect()
    }

    /// Lets this machine endorse when it is given only the recipient.
    pub(crate) fn keep(&self, config_dir: &Path) -> Result<PathBuf> {
        let (folder, path) = (config_dir.join(FOLDER), path(config_dir, &self.recipient));
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(hex::encode(&self.key).as_bytes())
        };
        write().with_context(|| format!("cannot write to {}", folder.display()))?;
        Ok(folder)
    }

    pub(super) fn endorse(&self, public_key: &str) -> String {
        hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.key), public_key.as_bytes()))
    }
}

fn path(config_dir: &Path, recipient: &str) -> PathBuf {
    config_dir.join(FOLDER).join(&sha256(recipient.as_bytes())[..32])
}
