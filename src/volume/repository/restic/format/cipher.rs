//! Restic's encryption: a nonce, AES-256-CTR ciphertext and a Poly1305-AES tag, one after another.

use aes256ctr_poly1305aes::aead::AeadInPlace;
use aes256ctr_poly1305aes::{Aes256CtrPoly1305Aes, Nonce, Tag};
use anyhow::{Context, Result, anyhow};
use rustic_core::repofile::MasterKey;

/// The bytes before the ciphertext, and as many after it.
pub(crate) const MARGIN: usize = 16;

pub(crate) struct Cipher(Aes256CtrPoly1305Aes);

impl Cipher {
    pub fn new(key: MasterKey) -> Result<Self> {
        let key = <[u8; 64]>::try_from([key.encrypt, key.mac.k, key.mac.r].concat());
        Ok(Self::from_bytes(key.ok().context("the volume repository's key is malformed")?))
    }

    pub fn from_bytes(key: [u8; 64]) -> Self {
        Self(Aes256CtrPoly1305Aes::new(&key.into()))
    }

    pub fn seal(&self, mut content: Vec<u8>) -> Result<Vec<u8>> {
        let [nonce, tag] = self.encrypt(&mut content)?;
        // In place, since the list of a huge folder may be a large part of a mover's memory.
        content.reserve_exact(2 * MARGIN);
        content.splice(..0, nonce);
        content.extend(tag);
        Ok(content)
    }

    /// Encrypts in place, and gives what goes before and after the ciphertext.
    pub fn encrypt(&self, content: &mut [u8]) -> Result<[[u8; MARGIN]; 2]> {
        let nonce: [u8; MARGIN] = rand::random();
        let tag = self.0.encrypt_in_place_detached(&Nonce::from(nonce), &[], content);
        Ok([nonce, tag.map_err(|_| anyhow!("cannot encrypt a blob"))?.into()])
    }

    /// Decrypts in place. `None` if the bytes were changed, or sealed with another key.
    pub fn open<'a>(&self, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<MARGIN>()?;
        let (content, tag) = rest.split_last_chunk_mut::<MARGIN>()?;
        self.0.decrypt_in_place_detached(&Nonce::from(*nonce), &[], content, &Tag::from(*tag)).ok()?;
        Some(content)
    }
}
