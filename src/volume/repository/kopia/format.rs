//! The blob `kopia.repository`, which holds a repository's settings and master key under its password.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use serde::Deserialize;

use super::blobs::Blobs;
use super::cipher::{self, Cipher, unsupported};
use crate::store::Damage;
use crate::volume::repository::results::WrongPassword;

const NAME: &str = "kopia.repository";
const MAX_BYTES: u64 = 1 << 20;
/// Twice what Kopia writes.
const MAX_SALT_BYTES: usize = 64;

pub(super) struct Format {
    pub cipher: Cipher,
    /// Whether the index blobs are kept by epoch, as they are from format 2 on.
    pub has_epochs: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    #[serde(rename = "uniqueID")]
    salt: ByteString,
    key_algo: String,
    encryption: String,
    encrypted_block_format: ByteString,
}

#[derive(Deserialize)]
struct Decrypted {
    format: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    version: u64,
    index_version: u64,
    encryption: String,
    master_key: ByteString,
    ecc_overhead_percent: u64,
    epoch_parameters: Epochs,
    required_features: Vec<Feature>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Epochs {
    enabled: bool,
}

#[derive(Deserialize)]
struct Feature {
    feature: String,
}

impl Format {
    /// Blocks, and takes 64 MiB for scrypt.
    pub fn unlock(blobs: &Blobs, passwords: &[String]) -> Result<Self> {
        let Envelope { salt, key_algo, encryption, encrypted_block_format } =
            serde_json::from_slice(&blobs.get(NAME, MAX_BYTES)?).ok().with_context(corrupt)?;
        ensure!(salt.0.len() <= MAX_SALT_BYTES, corrupt());
        ensure!(encryption == "AES256_GCM", unsupported(format_args!("the cipher {encryption:?}")));
        for password in passwords {
            let key = cipher::password_key(&key_algo, password, &salt.0)?;
            if let Some(settings) = cipher::open_settings(&key, &salt.0, encrypted_block_format.0.clone())? {
                return Self::parse(&settings);
            }
        }
        bail!(WrongPassword)
    }

    pub fn parse(decrypted: &[u8]) -> Result<Self> {
        // The parser's message could quote the master key.
        let settings = serde_json::from_slice::<Decrypted>(decrypted).ok().with_context(corrupt)?.format;
        let Settings { version, index_version, .. } = settings;
        ensure!(matches!(version, 1..=3), unsupported(format_args!("repository format {version}")));
        ensure!(index_version <= 2, unsupported(format_args!("index format {index_version}")));
        ensure!(settings.ecc_overhead_percent == 0, unsupported("error correction"));
        for Feature { feature } in &settings.required_features {
            ensure!(
                matches!(&**feature, "index-v1" | "index-v2"),
                unsupported(format_args!("the feature {feature:?}"))
            );
        }
        let cipher = Cipher::new(&settings.encryption, &settings.master_key.0)?;
        Ok(Self { cipher, has_epochs: settings.epoch_parameters.enabled })
    }
}

fn corrupt() -> Damage {
    Damage(format!("{NAME} is corrupt"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_unknown_is_named_and_is_not_damage() {
        for (key, value, named) in [
            ("version", json!(4), "repository format 4"),
            ("indexVersion", json!(3), "index format 3"),
            ("encryption", json!("ROT13"), "the cipher \"ROT13\""),
            ("eccOverheadPercent", json!(2), "error correction"),
            ("requiredFeatures", json!([{"feature": "index-v2"}, {"feature": "x"}]), "the feature \"x\""),
        ] {
            let mut settings = json!({"version": 3, "encryption": "AES256-GCM-HMAC-SHA256", "masterKey": "AAAA"});
            settings[key] = value;
            let error = Format::parse(json!({"format": settings}).to_string().as_bytes()).err().unwrap();
            assert!(error.to_string().contains(named) && !error.is::<Damage>(), "{error}");
        }
    }
}
