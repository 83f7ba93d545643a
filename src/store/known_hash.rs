//! Spares an upload to S3 the hashing of content whose SHA-256 its writer already has.
//!
//! S3's signature covers the hash of the body, and a restic pack is named by that same hash. `object_store` takes no
//! hash from its caller, but it does take the code that hashes. The store still checks the body against it.

use aws_lc_rs::hmac;
use bytes::Bytes;
use object_store::client::{CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm};
use object_store::{Error, Result};
use sha2::{Digest, Sha256};

tokio::task_local! {
    static KNOWN: (Bytes, [u8; 32]);
}

/// Runs an `upload` of `content`, whose SHA-256 is `hash`.
pub(crate) async fn with_known_hash<T>(content: Bytes, hash: [u8; 32], upload: impl Future<Output = T>) -> T {
    KNOWN.scope((content, hash), upload).await
}

#[derive(Debug)]
pub(super) struct S3Crypto;

impl CryptoProvider for S3Crypto {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        require_sha256(algorithm).map(|()| Box::<Hashing>::default() as _)
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        let context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret));
        require_sha256(algorithm).map(|()| Box::new(Hmac { context, tag: None }) as _)
    }

    fn sign(&self, algorithm: SigningAlgorithm, _pem: &[u8]) -> Result<Box<dyn Signer>> {
        Err(unused(algorithm))
    }
}

fn require_sha256(algorithm: DigestAlgorithm) -> Result<()> {
    if algorithm == DigestAlgorithm::Sha256 { Ok(()) } else { Err(unused(algorithm)) }
}

fn unused(algorithm: impl std::fmt::Debug) -> Error {
    Error::NotSupported { source: format!("S3's signatures do not use {algorithm:?}").into() }
}

#[derive(Default)]
struct Hashing {
    has_begun: bool,
    /// Set while the known content is all that has come.
    known: Option<(Bytes, [u8; 32])>,
    hasher: Sha256,
    hash: [u8; 32],
}

impl DigestContext for Hashing {
    fn update(&mut self, data: &[u8]) {
        if let Some((content, _)) = self.known.take() {
            self.hasher.update(content);
        } else if !std::mem::replace(&mut self.has_begun, true) {
            self.known = KNOWN.try_get().ok().filter(|(content, _)| std::ptr::eq(&content[..], data));
        }
        if self.known.is_none() {
            self.hasher.update(data);
        }
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.hash = self.known.take().map_or_else(|| self.hasher.finalize_reset().into(), |(_, hash)| hash);
        Ok(&self.hash)
    }
}

struct Hmac {
    context: hmac::Context,
    tag: Option<hmac::Tag>,
}

impl HmacContext for Hmac {
    fn update(&mut self, data: &[u8]) {
        self.context.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok(hmac::Tag::as_ref(self.tag.insert(self.context.clone().sign())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_known_hash_stands_only_for_the_very_content_that_it_came_with() {
        let hash = |parts: &[&[u8]]| {
            let mut hashing = S3Crypto.digest(DigestAlgorithm::Sha256).unwrap();
            parts.iter().for_each(|part| hashing.update(part));
            hashing.finish().unwrap().to_vec()
        };
        let (content, known) = (Bytes::from(b"pack".to_vec()), [7; 32]);
        with_known_hash(content.clone(), known, async {
            assert_eq!(hash(&[&content]), known);
            for parts in [&[&b"pack"[..]][..], &[&content[..3]], &[&content, b"+"], &[b"+", &content], &[]] {
                assert_eq!(hash(parts), Sha256::digest(parts.concat()).to_vec());
            }
        })
        .await;
        assert_eq!(hash(&[&content]), Sha256::digest(&content).to_vec());
    }
}
