//! Restic's encryption: a nonce, AES-256-CTR ciphertext and a Poly1305-AES tag, one after another.

use aes256ctr_poly1305aes::aead::AeadInPlace;
use aes256ctr_poly1305aes::{Aes256CtrPoly1305Aes, Nonce, Tag};
use anyhow::{Context, Result, anyhow};
use rustic_core::repofile::MasterKey;

pub(super) struct Cipher(Aes256CtrPoly1305Aes);

pub(super) struct Sealed([u8; 16], Vec<u8>, [u8; 16]);

impl Cipher {
    pub(super) fn new(key: MasterKey) -> Result<Self> {
        let key = <[u8; 64]>::try_from([key.encrypt, key.mac.k, key.mac.r].concat());
        Ok(Self(Aes256CtrPoly1305Aes::new(&key.ok().context("the volume repository's key is malformed")?.into())))
    }

    pub(super) fn seal(&self, mut content: Vec<u8>) -> Result<Sealed> {
        let nonce: [u8; 16] = rand::random();
        let tag = self.0.encrypt_in_place_detached(&Nonce::from(nonce), &[], &mut content);
        Ok(Sealed(nonce, content, tag.map_err(|_| anyhow!("cannot encrypt a blob"))?.into()))
    }

    /// Decrypts in place. `None` if the bytes were changed, or sealed with another key.
    pub(super) fn open<'a>(&self, sealed: &'a mut [u8]) -> Option<&'a [u8]> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<16>()?;
        let (content, tag) = rest.split_last_chunk_mut::<16>()?;
        self.0.decrypt_in_place_detached(&Nonce::from(*nonce), &[], content, &Tag::from(*tag)).ok()?;
        Some(content)
    }
}

impl Sealed {
    /// Gives the number of bytes appended.
    pub(super) fn append_to(&self, out: &mut Vec<u8>) -> Result<u32> {
        let parts = [&self.0[..], &self.1, &self.2];
        parts.iter().for_each(|part| out.extend_from_slice(part));
        Ok(parts.iter().map(|part| part.len()).sum::<usize>().try_into()?)
    }
}
