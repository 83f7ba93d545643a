//! Repository passwords in direct mode, which writes no Secret.
//!
//! A password is never taken from the bucket for a backup, even with the private key at hand: whoever can write there
//! and knows the public key could plant one.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub(super) const VARIABLE: &str = "ARK_REPOSITORY_PASSWORD";
/// Its hash is in the name of its repositories' folder, so it must be beyond guessing.
const MIN_LENGTH: usize = 32;

/// The key ID and the password that the environment gives.
pub(super) fn from_environment() -> Option<(String, String)> {
    let password = std::env::var(VARIABLE).unwrap_or_default().trim().to_owned();
    (!password.is_empty()).then(|| (hex::encode(&Sha256::digest(&password)[..6]), password))
}

/// For the password of an encrypted store.
pub(super) fn require_strong(password: &str) -> Result<()> {
    ensure!(
        password.len() >= MIN_LENGTH,
        "{VARIABLE} needs {MIN_LENGTH} characters or more; `openssl rand -hex 32` prints such a password"
    );
    Ok(())
}

fn folder() -> Option<PathBuf> {
    Some(dirs::data_local_dir()?.join("ark/repository-passwords"))
}

/// The password of this key ID, if this machine made it.
pub(super) fn load(id: &str) -> Option<String> {
    fs::read_to_string(folder()?.join(id)).ok().filter(|password| !password.is_empty())
}

pub(super) fn save(id: &str, password: &str) -> Result<()> {
    let folder = folder().context("there is no home folder")?;
    let write = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(folder.join(id))?
            .write_all(password.as_bytes())
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
