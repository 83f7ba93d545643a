//! Ed25519 keys, and the `signature` field of a stored document.

use std::sync::Arc;

use anyhow::{Context, Result};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const PUBLIC_PREFIX: &str = "ed25519:";

/// A private key. It is stored as its seed, in hex.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct SigningKey {
    seed: Vec<u8>,
    pair: Arc<Ed25519KeyPair>,
}

impl SigningKey {
    pub(crate) fn generate() -> Result<Self> {
        hex::encode(rand::random::<[u8; 32]>()).try_into()
    }

    pub(crate) fn public(&self) -> String {
        format!("{PUBLIC_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.pair.public_key()))
    }

    /// `kind` keeps the signature of one kind of thing from passing for that of another.
    pub(crate) fn sign(&self, kind: &str, content: &str) -> Result<String> {
        let signature = self.pair.try_sign(message(kind, content).as_bytes()).ok().context("cannot sign")?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    pub(crate) fn has_signed(&self, kind: &str, content: &str, signature: &str) -> bool {
        verifies(&self.public(), kind, content, signature)
    }
}

impl TryFrom<String> for SigningKey {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let seed = hex::decode(text).ok().filter(|seed| seed.len() == 32).context("it is not a signing key")?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok().context("it is not a signing key")?;
        Ok(Self { seed, pair: Arc::new(pair) })
    }
}

impl From<SigningKey> for String {
    fn from(key: SigningKey) -> Self {
        hex::encode(key.seed)
    }
}

fn message(kind: &str, content: &str) -> String {
    format!("ark {kind}\n{content}")
}

/// Each key has one spelling, so keys can be compared as text.
pub(super) fn parse_public(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix(PUBLIC_PREFIX)?).ok().filter(|key| key.len() == 32)
}

fn verifies(key: &str, kind: &str, content: &str, signature: &str) -> bool {
    parse_public(key).zip(BASE64_URL_SAFE_NO_PAD.decode(signature).ok()).is_some_and(|(key, signature)| {
        UnparsedPublicKey::new(&ED25519, key).verify(message(kind, content).as_bytes(), &signature).is_ok()
    })
}

#[derive(Serialize, Deserialize)]
struct Field {
    key: String,
    value: String,
    /// Each proves itself, so the signature need not cover them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    endorsements: Vec<String>,
}

/// A key, and the endorsements that go with all that it signs.
#[derive(Clone)]
pub(crate) struct Signer {
    pub key: SigningKey,
    pub endorsements: Vec<String>,
}

impl Signer {
    /// The `signature` of the document that has this checksum.
    pub(crate) fn field(&self, kind: &str, checksum: &str) -> Result<Value> {
        let (key, value) = (self.key.public(), self.key.sign(kind, checksum)?);
        Ok(serde_json::to_value(Field { key, value, endorsements: self.endorsements.clone() })?)
    }
}

/// What a document's signature proves. Whether its key is trusted is another question.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Signed {
    #[default]
    No,
    Wrong,
    By {
        key: String,
        endorsements: Vec<String>,
    },
}

impl Signed {
    pub(crate) fn check(kind: &str, checksum: &str, field: &Value) -> Self {
        match Field::deserialize(field) {
            _ if field.is_null() => Self::No,
            Ok(Field { key, value, endorsements }) if verifies(&key, kind, checksum, &value) => {
                Self::By { key, endorsements }
            }
            _ => Self::Wrong,
        }
    }

    pub(super) fn endorsements(&self) -> &[String] {
        match self {
            Self::By { endorsements, .. } => endorsements,
            Self::No | Self::Wrong => &[],
        }
    }

    pub(super) fn key(&self) -> Option<&str> {
        match self {
            Self::By { key, .. } => Some(key),
            Self::No | Self::Wrong => None,
        }
    }
}
