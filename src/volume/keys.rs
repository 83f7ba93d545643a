//! Where repositories live, and their passwords.
//!
//! An unencrypted location uses `restic/<namespace>` and a password that is public unless the operator sets one,
//! so that the bucket alone is enough. An encrypted location uses `restic-<key ID>/<namespace>` and a random
//! password, kept in a Secret for backing up and age-wrapped in the bucket for restoring. Without the Secret a new
//! key and new repositories begin, so backing up never needs the private key.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use serde_json::{Value, json};

use super::objects::{Kind, Objects};
use crate::api::labels;
use crate::cluster::Cluster;
use crate::store::Store;

const PLAIN_SECRET: &str = "ark-restic-credentials";
const VELERO_SECRETS: [&str; 2] = ["velero-repo-credentials", "velero-restic-credentials"];
const PASSWORD: &str = "repository-password";
const KEY_ID: &str = "key-id";
/// What every Ark and Velero release has used by default.
const WELL_KNOWN: &str = "static-passw0rd";
pub(super) const ROOT: &str = "plugins/ark/restic";

#[derive(Debug, thiserror::Error)]
#[error("the repository's password is not in this cluster, and its copy in the bucket cannot be opened")]
pub(crate) struct NoPassword;

pub(super) struct Keys<'a> {
    secrets: Objects,
    store: &'a Store,
}

impl<'a> Keys<'a> {
    pub(super) fn new(cluster: &Cluster, namespace: &str, store: &'a Store) -> Self {
        Self { secrets: Objects::new(cluster, Kind::Secret, namespace), store }
    }

    fn location_secret(&self) -> String {
        format!("ark-repository-{}", labels::value(self.store.name()))
    }

    /// Makes sure that the location has a password, and returns the folder of its repositories.
    /// In an encrypted location, a wrapped copy goes to `password_file` too.
    pub(super) async fn ensure(&self, password_file: &str) -> Result<String> {
        if !self.store.encrypted() {
            self.ensure_secret(PLAIN_SECRET, json!({PASSWORD: WELL_KNOWN})).await?;
            return Ok(ROOT.to_owned());
        }
        let fresh =
            json!({KEY_ID: hex::encode(rand::random::<[u8; 6]>()), PASSWORD: hex::encode(rand::random::<[u8; 32]>())});
        let name = self.location_secret();
        let secret = self.ensure_secret(&name, fresh).await?;
        let id = field(&secret, KEY_ID).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let (id, password) = id.zip(field(&secret, PASSWORD)).with_context(|| {
            format!("Secret {name} lacks a valid {KEY_ID} or {PASSWORD}; delete it to start new repositories")
        })?;
        let folder = format!("{ROOT}-{id}");
        // The folder's copy follows today's recipients. The backup's own stays readable with the keys of its day.
        let sealed = bytes::Bytes::from(self.store.seal(password.as_bytes())?);
        for path in [format!("{folder}/password.age").as_str(), password_file] {
            let stored = self.store.objects().put(&Path::parse(path)?, sealed.clone().into()).await;
            stored.context("cannot store the wrapped repository password")?;
        }
        Ok(folder)
    }

    async fn ensure_secret(&self, name: &str, data: Value) -> Result<Value> {
        if let Some(secret) = self.secrets.get(name).await? {
            return Ok(secret);
        }
        let metadata = json!({"name": name, "labels": {labels::COMPONENT: "repository-key"}});
        self.secrets.ensure(json!({"metadata": metadata, "stringData": data})).await
    }

    /// The passwords that may open a repository, likeliest first. `password_file` may be empty.
    pub(super) async fn candidates(&self, repository: &str, password_file: &str) -> Result<Vec<String>> {
        let folder = repository.rsplit_once('/').map_or("", |(folder, _)| folder);
        if let Some(id) = folder.strip_prefix(ROOT).and_then(|rest| rest.strip_prefix('-')) {
            return Ok(vec![self.random_password(id, folder, password_file).await?]);
        }
        let mut passwords = Vec::new();
        let foreign = if folder == ROOT { &[][..] } else { &VELERO_SECRETS };
        for name in foreign.iter().chain(&[PLAIN_SECRET]) {
            passwords.extend(self.secrets.get(name).await?.and_then(|secret| field(&secret, PASSWORD)));
        }
        passwords.push(WELL_KNOWN.to_owned());
        passwords.dedup();
        Ok(passwords)
    }

    async fn random_password(&self, id: &str, folder: &str, password_file: &str) -> Result<String> {
        let secret = self.secrets.get(&self.location_secret()).await?;
        let own = secret.filter(|secret| field(secret, KEY_ID).as_deref() == Some(id));
        if let Some(password) = own.and_then(|secret| field(&secret, PASSWORD)) {
            return Ok(password);
        }
        if !password_file.is_empty()
            && let Ok(password) = self.unwrap(password_file).await
        {
            return Ok(password);
        }
        self.unwrap(&format!("{folder}/password.age")).await.context(NoPassword)
    }

    async fn unwrap(&self, path: &str) -> Result<String> {
        let sealed = self.store.objects().get(&Path::parse(path)?).await?.bytes().await?;
        String::from_utf8(self.store.unseal(&sealed)?).ok().context("it is not text")
    }
}

/// Trimmed, as restic trims a password file.
fn field(secret: &Value, key: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()?;
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}

/// What to do when no candidate opens a repository.
pub(super) fn advice() -> String {
    format!("put the right one in key {PASSWORD} of Secret {PLAIN_SECRET}, in Ark's namespace")
}
