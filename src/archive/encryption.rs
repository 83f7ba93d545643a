//! age keys: recipients encrypt, identities decrypt, and either may be held without the other.

#![expect(deprecated, reason = "X25519 is the only kind of key that every release of the age command can open")]

use std::io::{self, Read, Write};
use std::sync::Arc;

use age::secrecy::ExposeSecret;
use age::stream::{StreamReader, StreamWriter};
use age::{DecryptError, pq, x25519};
use anyhow::{Result, anyhow, bail, ensure};
use aws_lc_rs::hmac;

const PRIVATE_PREFIX: &str = "AGE-SECRET-KEY-";
const POST_QUANTUM_PREFIX: &str = "age1pq1";
/// The length of an X25519 public key. A post-quantum one is thirty times as long.
const SHOWN_BYTES: usize = 62;

pub(crate) struct GeneratedKey {
    /// The public key.
    pub recipient: String,
    /// The private key, as the text of an age identity file.
    pub file: String,
}

pub(crate) fn generate_key() -> GeneratedKey {
    let identity = x25519::Identity::generate();
    let recipient = identity.to_public().to_string();
    let (created, private) = (jiff::Timestamp::now(), identity.to_string());
    let file = format!("# created: {created:.0}\n# public key: {recipient}\n{}\n", private.expose_secret());
    GeneratedKey { recipient, file }
}

#[derive(Clone)]
struct Recipient {
    text: String,
    key: Arc<dyn age::Recipient + Send + Sync>,
}

impl Recipient {
    fn new(key: impl age::Recipient + ToString + Send + Sync + 'static) -> Self {
        Self { text: key.to_string(), key: Arc::new(key) }
    }

    fn parse(text: &str) -> Option<Self> {
        text.parse::<x25519::Recipient>().map(Self::new).or_else(|_| text.parse::<pq::Recipient>().map(Self::new)).ok()
    }

    fn is_post_quantum(&self) -> bool {
        self.text.starts_with(POST_QUANTUM_PREFIX) && self.text.len() > SHOWN_BYTES
    }
}

#[derive(Clone)]
struct Identity {
    public: Recipient,
    key: Arc<dyn age::Identity + Send + Sync>,
    /// The private key's text, for deriving other keys.
    root: Arc<hmac::Key>,
}

impl Identity {
    fn parse(text: &str) -> Option<Self> {
        let new = |public: Recipient, key: Arc<dyn age::Identity + Send + Sync>| Self {
            public,
            key,
            root: Arc::new(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())),
        };
        let classic = |key: x25519::Identity| new(Recipient::new(key.to_public()), Arc::new(key));
        let post_quantum = |key: pq::Identity| new(Recipient::new(key.to_public()), Arc::new(key));
        text.parse().map(classic).or_else(|_| text.parse().map(post_quantum)).ok()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Keys {
    recipients: Vec<Recipient>,
    identities: Vec<Identity>,
    /// Why an identity that was named is not here. It matters only to whoever needs to decrypt.
    missing: Option<String>,
}

impl Keys {
    /// Errors never quote the text: it may be a private key in the wrong place.
    pub(crate) fn add_recipient(&mut self, text: &str) -> Result<()> {
        ensure!(
            !text.to_ascii_uppercase().contains(PRIVATE_PREFIX),
            "it is a private key; give the public key, which starts with \"age1\""
        );
        let recipient = Recipient::parse(text.trim());
        let recipient =
            recipient.ok_or_else(|| anyhow!("it is not an age public key, as `ark key generate` prints one"))?;
        ensure!(
            self.recipients.iter().all(|other| other.is_post_quantum() == recipient.is_post_quantum()),
            "age does not mix post-quantum and X25519 recipients; keep one kind"
        );
        self.recipients.push(recipient);
        Ok(())
    }

    /// Adds every key in the text of an identity file.
    pub(crate) fn add_identities(&mut self, text: &str) -> Result<()> {
        let before = self.identities.len();
        for (line, number) in text.lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            match Identity::parse(&line.to_ascii_uppercase()) {
                Some(identity) => self.identities.push(identity),
                None if line.starts_with("age1") => {
                    bail!("line {number} is a public key; give the private key, which starts with {PRIVATE_PREFIX}")
                }
                None => bail!("line {number} is not an age private key, which starts with {PRIVATE_PREFIX}"),
            }
        }
        ensure!(self.identities.len() > before, "it holds no key");
        Ok(())
    }

    pub(crate) fn note_missing_identity(&mut self, cause: String) {
        self.missing = Some(cause);
    }

    pub(crate) fn encrypts(&self) -> bool {
        !self.recipients.is_empty()
    }

    /// The public keys that new files are encrypted to.
    pub(crate) fn recipients(&self) -> Vec<String> {
        self.recipients.iter().map(|recipient| recipient.text.clone()).collect()
    }

    /// For each identity, its public key and a secret for `purpose`, from which the identity cannot be worked out.
    pub(crate) fn derive(&self, purpose: &str) -> Vec<(String, Vec<u8>)> {
        let secret = |identity: &Identity| hmac::sign(&identity.root, purpose.as_bytes()).as_ref().to_vec();
        self.identities.iter().map(|identity| (identity.public.text.clone(), secret(identity))).collect()
    }

    /// These keys, encrypting to their own identities if they have no recipients.
    pub(crate) fn or_to_self(mut self) -> Self {
        if self.recipients.is_empty() {
            self.recipients = self.identities.iter().map(|identity| identity.public.clone()).collect();
            if self.recipients.iter().any(Recipient::is_post_quantum) {
                self.recipients.retain(Recipient::is_post_quantum);
            }
        }
        self
    }

    /// Fails unless one of the identities opens what was encrypted to `recipients`.
    pub(crate) fn require_one_of(&self, recipients: &[String]) -> Result<()> {
        if self.identities.iter().any(|identity| recipients.contains(&identity.public.text)) {
            return Ok(());
        }
        bail!("it is encrypted to {}, and {}", show(recipients.iter()), self.lack())
    }

    fn lack(&self) -> String {
        let held = show(self.identities.iter().map(|identity| &identity.public.text));
        let state = match &self.missing {
            _ if !held.is_empty() => format!("the private key given is the wrong one (it belongs to {held})"),
            Some(cause) => format!("the private key cannot be read ({cause})"),
            None => "no private key was given".to_owned(),
        };
        format!("{state}; pass the key with --identity, or name its Secret in the location's spec.encryption.identity")
    }

    /// Encrypts what is written, if there are recipients.
    pub(crate) fn encrypt<W: Write>(&self, output: W) -> Result<Sealed<W>> {
        if !self.encrypts() {
            return Ok(Sealed::Plain(output));
        }
        let encryptor = age::Encryptor::with_recipients(
            self.recipients.iter().map(|recipient| &*recipient.key as &dyn age::Recipient),
        )?;
        Ok(Sealed::Age(encryptor.wrap_output(output)?))
    }

    pub(crate) fn decrypt<R: Read>(&self, input: R) -> Result<StreamReader<R>> {
        let identities = self.identities.iter().map(|identity| &*identity.key as &dyn age::Identity);
        age::Decryptor::new(input).and_then(|file| file.decrypt(identities)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => anyhow!("it is encrypted, and {}", self.lack()),
            DecryptError::Io(error) => anyhow::Error::new(error).context("its encryption header cannot be read"),
            _ => anyhow!("its encryption header is damaged"),
        })
    }
}

fn show<'a>(public_keys: impl Iterator<Item = &'a String>) -> String {
    public_keys.map(|key| &key[..key.floor_char_boundary(SHOWN_BYTES)]).collect::<Vec<_>>().join(", ")
}

/// A stream that is encrypted or not, as its keys decide.
pub(crate) enum Sealed<W> {
    Plain(W),
    Age(StreamWriter<W>),
}

impl<W: Write> Sealed<W> {
    pub(crate) fn finish(self) -> io::Result<W> {
        match self {
            Self::Plain(output) => Ok(output),
            Self::Age(stream) => stream.finish(),
        }
    }
}

impl<W: Write> Write for Sealed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(output) => output.write(bytes),
            Self::Age(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(output) => output.flush(),
            Self::Age(stream) => stream.flush(),
        }
    }
}
