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

use super::local_keys;
use super::objects::{Kind, Objects};
use crate::api::labels;
use crate::cluster::{ApiError, Cluster};
use crate::store::Store;

const PLAIN_SECRET: &str = "ark-restic-credentials";
const VELERO_SECRETS: [&str; 2] = ["velero-repo-credentials", "velero-restic-credentials"];
const PASSWORD: &str = "repository-password";
const KEY_COMPONENT: &str = "repository-key";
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
            if !self.store.is_direct() {
                self.ensure_secret(PLAIN_SECRET, json!({PASSWORD: WELL_KNOWN})).await?;
            }
            return Ok(ROOT.to_owned());
        }
        let fresh = (hex::encode(rand::random::<[u8; 6]>()), hex::encode(rand::random::<[u8; 32]>()));
        let (id, password) =
            if self.store.is_direct() { self.direct_key(fresh).await? } else { self.location_key(fresh).await? };
        let folder = format!("{ROOT}-{id}");
        // The folder's copy follows today's recipients. The backup's own stays readable with the keys of its day.
        let sealed = bytes::Bytes::from(self.store.seal(password.as_bytes())?);
        for path in [format!("{folder}/password.age").as_str(), password_file] {
            let stored = self.store.objects().put(&Path::parse(path)?, sealed.clone().into()).await;
            stored.context("cannot store the wrapped repository password")?;
        }
        Ok(folder)
    }

    async fn location_key(&self, (id, password): (String, String)) -> Result<(String, String)> {
        let name = self.location_secret();
        let secret = self.ensure_secret(&name, json!({KEY_ID: id, PASSWORD: password})).await?;
        key_in(&secret).with_context(|| {
            format!("Secret {name} lacks a valid {KEY_ID} or {PASSWORD}; delete it to start new repositories")
        })
    }

    /// The key of repositories that the bucket has already, if the server or this machine knows one.
    async fn direct_key(&self, (id, password): (String, String)) -> Result<(String, String)> {
        if let Some(given) = local_keys::from_environment() {
            return local_keys::require_strong(&given.1).map(|()| given);
        }
        let (parent, stem) = ROOT.rsplit_once('/').unwrap_or_default();
        let folders = self.store.folders(parent).await?;
        let ids: Vec<_> = folders.iter().filter_map(|folder| folder.strip_prefix(stem)?.strip_prefix('-')).collect();
        let of_server = self.keys_in_cluster().await?.into_iter().find(|(id, _)| ids.contains(&id.as_str()));
        if let Some(known) =
            of_server.or_else(|| ids.iter().find_map(|id| Some(((*id).to_owned(), local_keys::recall(id)?))))
        {
            return Ok(known);
        }
        local_keys::remember(&id, &password)
            .with_context(|| format!("cannot keep the repository's password; set {} instead", local_keys::VARIABLE))?;
        Ok((id, password))
    }

    async fn keys_in_cluster(&self) -> Result<Vec<(String, String)>> {
        let secrets = self.secrets.list(&format!("{}={KEY_COMPONENT}", labels::COMPONENT)).await;
        Ok(self.unless_forbidden(secrets)?.iter().filter_map(key_in).collect())
    }

    /// Direct mode needs no rights in Ark's namespace.
    fn unless_forbidden<T: Default>(&self, read: Result<T>) -> Result<T> {
        let is_forbidden = |error: &anyhow::Error| error.downcast_ref::<ApiError>().is_some_and(|it| it.code == 403);
        read.or_else(|error| if self.store.is_direct() && is_forbidden(&error) { Ok(T::default()) } else { Err(error) })
    }

    async fn ensure_secret(&self, name: &str, data: Value) -> Result<Value> {
        if let Some(secret) = self.secrets.get(name).await? {
            return Ok(secret);
        }
        let metadata = json!({"name": name, "labels": {labels::COMPONENT: KEY_COMPONENT}});
        self.secrets.ensure(json!({"metadata": metadata, "stringData": data})).await
    }

    /// The passwords that may open a repository, likeliest first. `password_file` may be empty.
    pub(super) async fn candidates(&self, repository: &str, password_file: &str) -> Result<Vec<String>> {
        let folder = repository.rsplit_once('/').map_or("", |(folder, _)| folder);
        if let Some(id) = folder.strip_prefix(ROOT).and_then(|rest| rest.strip_prefix('-')) {
            return Ok(vec![self.random_password(id, folder, password_file).await?]);
        }
        let mut passwords = Vec::from_iter(self.given().map(|(_, password)| password));
        let foreign = if folder == ROOT { &[][..] } else { &VELERO_SECRETS };
        for name in foreign.iter().chain(&[PLAIN_SECRET]) {
            passwords.extend(
                self.unless_forbidden(self.secrets.get(name).await)?.and_then(|secret| field(&secret, PASSWORD)),
            );
        }
        passwords.push(WELL_KNOWN.to_owned());
        passwords.dedup();
        Ok(passwords)
    }

    fn given(&self) -> Option<(String, String)> {
        local_keys::from_environment().filter(|_| self.store.is_direct())
    }

    async fn random_password(&self, id: &str, folder: &str, password_file: &str) -> Result<String> {
        let known = match self.store.is_direct() {
            true => {
                let recalled = local_keys::recall(id).map(|password| (id.to_owned(), password));
                self.given().into_iter().chain(recalled).chain(self.keys_in_cluster().await?).collect()
            }
            false => Vec::from_iter(self.secrets.get(&self.location_secret()).await?.as_ref().and_then(key_in)),
        };
        if let Some((_, password)) = known.into_iter().find(|(known, _)| known == id) {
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

/// A key ID and its password.
fn key_in(secret: &Value) -> Option<(String, String)> {
    field(secret, KEY_ID).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).zip(field(secret, PASSWORD))
}

/// Trimmed, as restic trims a password file.
fn field(secret: &Value, key: &str) -> Option<String> {
    let text = String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()?;
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}

/// What to do when no candidate opens a repository.
pub(super) fn advice() -> String {
    format!(
        "put the right one in key {PASSWORD} of Secret {PLAIN_SECRET}, in Ark's namespace, or with --store in {}",
        local_keys::VARIABLE
    )
}
