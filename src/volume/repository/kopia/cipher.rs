//! Key derivation and decryption.

use anyhow::{Context, Result, bail};
use aws_lc_rs::aead::{AES_256_GCM, Aad, Algorithm, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::{hkdf, hmac, pbkdf2};
use bytes::Bytes;

pub(super) type Key = [u8; 32];

/// What encryption adds to a content: a nonce before it and a tag after it.
pub(super) const OVERHEAD: u64 = 28;

/// Decrypts contents and index blobs, each of which has a key of its own.
pub(super) struct Cipher {
    algorithm: &'static Algorithm,
    secret: hmac::Key,
}

impl Cipher {
    pub fn new(name: &str, master_key: &[u8]) -> Result<Self> {
        let algorithm = match name {
            "AES256-GCM-HMAC-SHA256" => &AES_256_GCM,
            "CHACHA20-POLY1305-HMAC-SHA256" => &CHACHA20_POLY1305,
            _ => bail!(unsupported(format_args!("the cipher {name:?}"))),
        };
        Ok(Self { algorithm, secret: hmac::Key::new(hmac::HMAC_SHA256, &derive(master_key, b"encryption", b"")?) })
    }

    /// `None` unless `sealed` is just what was stored under this hash.
    pub fn open(&self, hash: &[u8; 16], sealed: Vec<u8>) -> Option<Bytes> {
        open(self.algorithm, hmac::sign(&self.secret, hash).as_ref(), hash, sealed)
    }

    #[cfg(test)]
    pub fn seal(&self, hash: &[u8; 16], mut plain: Vec<u8>) -> Vec<u8> {
        let key = LessSafeKey::new(UnboundKey::new(self.algorithm, hmac::sign(&self.secret, hash).as_ref()).unwrap());
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key([0; NONCE_LEN]), Aad::from(hash), &mut plain)
            .unwrap();
        [vec![0; NONCE_LEN], plain].concat()
    }
}

/// The error for what is sound, for all that Ark can tell, but is not written by Velero.
pub(super) fn unsupported(what: impl std::fmt::Display) -> String {
    format!("Ark cannot read Kopia data that uses {what}; restore it with Velero or `kopia`")
}

/// The costs are part of the names, so a repository cannot ask for more memory or time.
pub(super) fn password_key(algorithm: &str, password: &str, salt: &[u8]) -> Result<Key> {
    let mut key = Key::default();
    match algorithm {
        "scrypt-65536-8-1" => {
            let costs = scrypt::Params::new(16, 8, 1).ok().context("scrypt refuses its costs")?;
            scrypt::scrypt(password.as_bytes(), salt, &costs, &mut key).ok().context("scrypt failed")?;
        }
        "pbkdf2-sha256-600000" => {
            pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, 600_000_u32.try_into()?, salt, password.as_bytes(), &mut key);
        }
        _ => bail!(unsupported(format_args!("the key derivation {algorithm:?}"))),
    }
    Ok(key)
}

/// Decrypts the settings in `kopia.repository`. `None` if the key does not fit.
pub(super) fn open_settings(key: &Key, salt: &[u8], sealed: Vec<u8>) -> Result<Option<Bytes>> {
    Ok(open(&AES_256_GCM, &derive(key, salt, b"AES")?, &derive(key, salt, b"CHECKSUM")?, sealed))
}

fn derive(secret: &[u8], salt: &[u8], purpose: &[u8]) -> Result<Key> {
    let (mut key, extracted) = (Key::default(), hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret));
    let derived = extracted.expand(&[purpose], hkdf::HKDF_SHA256).and_then(|expanded| expanded.fill(&mut key));
    derived.ok().context("a key cannot be derived")?;
    Ok(key)
}

fn open(algorithm: &'static Algorithm, key: &[u8], associated: &[u8], mut sealed: Vec<u8>) -> Option<Bytes> {
    let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
    let key = LessSafeKey::new(UnboundKey::new(algorithm, key).ok()?);
    let length = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(associated), rest).ok()?.len();
    Some(Bytes::from(sealed).slice(NONCE_LEN..NONCE_LEN + length))
}
