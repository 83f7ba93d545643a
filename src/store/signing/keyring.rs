//! What a cluster or a machine remembers about signing, and where it keeps that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::endorsement::Endorser;
use super::key::{Signer, SigningKey};
use crate::api::{LocationSigning, labels};
use crate::cluster::Cluster;

const SECRET: &str = "ark-signing-key";
/// The key in the Secret, and the file in the config folder.
const FILE: &str = "signing-key.json";
pub(super) const VARIABLE: &str = "ARK_SIGNING_KEY";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keyring {
    pub private_key: SigningKey,
    /// Of that key, by age recipient.
    #[serde(default)]
    pub endorsements: BTreeMap<String, String>,
    /// Earlier public keys that are still trusted.
    #[serde(default)]
    pub retired: BTreeSet<String>,
    /// Earlier public keys that nothing makes trusted again.
    #[serde(default)]
    pub revoked: BTreeSet<String>,
    /// The buckets in which signing has begun, each with the keys that were signing there before and could not be
    /// judged. It is kept here, or emptying a bucket would make Ark begin again and list whatever was planted.
    #[serde(default)]
    pub buckets: BTreeMap<String, BTreeSet<String>>,
}

impl Keyring {
    pub(super) fn generate() -> Result<Self> {
        let (endorsements, retired, revoked, buckets) = Default::default();
        Ok(Self { private_key: SigningKey::generate()?, endorsements, retired, revoked, buckets })
    }

    /// The parser's error is dropped, since it may quote the key.
    fn parse(bytes: &[u8], home: &KeyHome) -> Result<Self> {
        let parsed = serde_json::from_slice(bytes).ok();
        parsed.with_context(|| format!("{home} does not hold a signing key as Ark writes one; repair or remove it"))
    }

    pub(crate) fn public(&self) -> String {
        self.private_key.public()
    }

    pub(crate) fn endorse(&mut self, endorsers: &[Endorser]) {
        let public = self.public();
        self.endorsements.extend(endorsers.iter().map(|by| (by.recipient.clone(), by.endorse(&public))));
    }

    pub(crate) fn rotate(&mut self, new: &SigningKey, revoke: bool) {
        if self.public() != new.public() {
            self.retired.insert(self.public());
            self.endorsements.clear();
            self.private_key = new.clone();
        }
        if revoke {
            self.revoked.append(&mut self.retired);
        }
    }

    /// It carries only the endorsements of `recipients`, or a bucket would show how many other identities there are.
    pub(super) fn signer(&self, recipients: &[String]) -> Signer {
        let endorsements = recipients.iter().filter_map(|recipient| self.endorsements.get(recipient).cloned());
        Signer { key: self.private_key.clone(), endorsements: endorsements.collect() }
    }

    pub(crate) fn status(&self) -> LocationSigning {
        LocationSigning {
            key: self.public(),
            retired_keys: self.retired.iter().cloned().collect(),
            endorsed_by: self.endorsements.keys().cloned().collect(),
        }
    }

    /// The value of [`VARIABLE`].
    pub(crate) fn export(&self) -> Result<String> {
        Ok(serde_json::to_string(&Self { buckets: BTreeMap::new(), ..self.clone() })?)
    }
}

/// Where a keyring is kept.
#[derive(Clone)]
pub(crate) enum KeyHome {
    /// A Secret in this namespace.
    Cluster(Cluster, String),
    Folder(PathBuf),
    /// The value of [`VARIABLE`], which cannot be changed.
    Given(String),
    Nowhere,
}

impl std::fmt::Display for KeyHome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cluster(_, namespace) => write!(f, "Secret {namespace}/{SECRET}"),
            Self::Folder(folder) => write!(f, "{}", folder.join(FILE).display()),
            Self::Given(_) | Self::Nowhere => f.write_str(VARIABLE),
        }
    }
}

impl KeyHome {
    /// That of direct mode.
    pub(crate) fn local(config_dir: Option<PathBuf>) -> Self {
        match std::env::var(VARIABLE).ok().filter(|given| !given.trim().is_empty()) {
            Some(given) => Self::Given(given),
            None => config_dir.map_or(Self::Nowhere, Self::Folder),
        }
    }

    pub(crate) async fn load(&self) -> Result<Option<Keyring>> {
        match self {
            Self::Cluster(cluster, namespace) => {
                cluster.api::<Secret>(namespace).get(SECRET).await?.map(|secret| self.in_secret(&secret)).transpose()
            }
            Self::Folder(folder) => self.in_folder(folder),
            Self::Given(given) => Keyring::parse(given.as_bytes(), self).map(Some),
            Self::Nowhere => Ok(None),
        }
    }

    /// Makes a key if there is none, and changes the keyring. `edit` must accept finding its own change made.
    pub(crate) async fn update(&self, edit: &(dyn Fn(&mut Keyring) + Sync)) -> Result<Keyring> {
        match self {
            Self::Cluster(cluster, namespace) => self.update_secret(cluster, namespace, edit).await,
            Self::Folder(folder) => self.update_file(folder, edit).with_context(|| format!("cannot write {self}")),
            Self::Given(_) => bail!("{VARIABLE} is set, and Ark cannot change it; unset it first"),
            Self::Nowhere => bail!("there is no home folder to keep a signing key in"),
        }
    }

    fn in_secret(&self, secret: &Secret) -> Result<Keyring> {
        let content = secret.data.as_ref().and_then(|data| data.get(FILE));
        Keyring::parse(content.map_or(&[][..], |content| &content.0), self)
    }

    fn in_folder(&self, folder: &Path) -> Result<Option<Keyring>> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        Keyring::parse(&fs::read(path).with_context(|| format!("cannot read {self}"))?, self).map(Some)
    }

    async fn update_secret(
        &self,
        cluster: &Cluster,
        namespace: &str,
        edit: &(dyn Fn(&mut Keyring) + Sync),
    ) -> Result<Keyring> {
        let data = |mut keyring: Keyring| {
            edit(&mut keyring);
            anyhow::Ok(Some(BTreeMap::from([(FILE.to_owned(), ByteString(serde_json::to_vec(&keyring)?))])))
        };
        let secrets = cluster.api::<Secret>(namespace);
        if secrets.get(SECRET).await?.is_none() {
            // The label keeps it out of backups.
            let labels = Some(labels::map([(labels::COMPONENT, "signing-key")]));
            let metadata = ObjectMeta { name: Some(SECRET.to_owned()), labels, ..ObjectMeta::default() };
            let new = Secret { metadata, data: data(Keyring::generate()?)?, ..Secret::default() };
            secrets.get_or_create(&new).await?;
        }
        // A Secret that cannot be parsed is left as it is, and reported below.
        let change = |secret: &mut Secret| {
            if let Ok(new) = self.in_secret(secret).and_then(data) {
                secret.data = new;
            }
        };
        self.in_secret(&secrets.update(SECRET, change).await?)
    }

    fn update_file(&self, folder: &Path, edit: &dyn Fn(&mut Keyring)) -> Result<Keyring> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::create(folder.join("signing-key.lock"))?;
        lock.lock()?;
        let mut keyring = self.in_folder(folder)?.map_or_else(Keyring::generate, Ok)?;
        edit(&mut keyring);
        // A temporary file is its owner's alone.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec_pretty(&keyring)?)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(FILE))?;
        Ok(keyring)
    }
}
