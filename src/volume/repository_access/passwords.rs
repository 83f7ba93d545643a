//! The passwords of repositories.
//!
//! An unencrypted location uses `restic/<namespace>` and a password that is public unless the operator sets one,
//! so that the bucket alone is enough. An encrypted location uses `restic-<key ID>/<namespace>` and a random
//! password, kept in a Secret for backing up and age-wrapped in the bucket for restoring. Without the Secret a new
//! key and new repositories begin, so backing up never needs the private key.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::local_passwords;
use super::paths::ROOT;
use crate::api::labels;
use crate::cluster::{Api, ApiError, Cluster};
use crate::store::Store;
use crate::volume::repository::WELL_KNOWN_PASSWORD;

const PLAIN_SECRET: &str = "ark-restic-credentials";
const VELERO_SECRETS: [&str; 2] = ["velero-repo-credentials", "velero-restic-credentials"];
const PASSWORD: &str = "repository-password";
const KEY_COMPONENT: &str = "repository-key";
const KEY_ID: &str = "key-id";

#[derive(Debug, thiserror::Error)]
#[error("the repository's password is not in this cluster, and its copy in the bucket cannot be opened")]
pub(crate) struct NoPassword;

pub(crate) struct Passwords<'a> {
    secrets: Option<Api<Secret>>,
    store: &'a Store,
    /// It works on a user's machine, who needs no rights in Ark's namespace and may give a password.
    is_users: bool,
}

impl<'a> Passwords<'a> {
    pub fn new(cluster: &Cluster, namespace: &str, store: &'a Store) -> Self {
        Self { secrets: Some(cluster.api(namespace)), store, is_users: store.is_direct() }
    }

    /// As in direct mode, whatever the store.
    pub fn of_user(cluster: Option<&Cluster>, namespace: &str, store: &'a Store) -> Self {
        Self { secrets: cluster.map(|cluster| cluster.api(namespace)), store, is_users: true }
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        let Some(secrets) = &self.secrets else { return Ok(None) };
        self.unless_forbidden(secrets.get(name).await)
    }

    fn location_secret(&self) -> String {
        format!("ark-repository-{}", labels::value(self.store.name()))
    }

    /// Makes sure that the location has a password, and returns the folder of its repositories.
    /// In an encrypted location, a wrapped copy goes to `password_file` too.
    pub async fn ensure(&self, password_file: &str) -> Result<String> {
        if !self.store.encrypted() {
            if !self.store.is_direct() {
                self.ensure_secret(PLAIN_SECRET, &[(PASSWORD, WELL_KNOWN_PASSWORD)]).await?;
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
        let secret = self.ensure_secret(&name, &[(KEY_ID, &id), (PASSWORD, &password)]).await?;
        key_in(&secret).with_context(|| {
            format!("Secret {name} lacks a valid {KEY_ID} or {PASSWORD}; delete it to start new repositories")
        })
    }

    /// The key of repositories that the bucket has already, if the server or this machine knows one.
    async fn direct_key(&self, (id, password): (String, String)) -> Result<(String, String)> {
        if let Some(given) = local_passwords::from_environment() {
            return local_passwords::require_strong(&given.1).map(|()| given);
        }
        let (parent, stem) = ROOT.rsplit_once('/').unwrap_or_default();
        let folders = self.store.folders(parent).await?;
        let ids: Vec<_> = folders.iter().filter_map(|folder| folder.strip_prefix(stem)?.strip_prefix('-')).collect();
        let of_server = self.keys_in_cluster().await?.into_iter().find(|(id, _)| ids.contains(&id.as_str()));
        if let Some(known) =
            of_server.or_else(|| ids.iter().find_map(|id| Some(((*id).to_owned(), local_passwords::load(id)?))))
        {
            return Ok(known);
        }
        local_passwords::save(&id, &password).with_context(|| {
            format!("cannot keep the repository's password; set {} instead", local_passwords::VARIABLE)
        })?;
        Ok((id, password))
    }

    async fn keys_in_cluster(&self) -> Result<Vec<(String, String)>> {
        let Some(secrets) = &self.secrets else { return Ok(Vec::new()) };
        let secrets = secrets.list(&format!("{}={KEY_COMPONENT}", labels::COMPONENT)).await;
        Ok(self.unless_forbidden(secrets)?.iter().filter_map(key_in).collect())
    }

    fn unless_forbidden<T: Default>(&self, read: Result<T, ApiError>) -> Result<T> {
        match read {
            Err(error) if error.code == 403 && self.is_users => Ok(T::default()),
            read => Ok(read?),
        }
    }

    async fn ensure_secret(&self, name: &str, data: &[(&str, &str)]) -> Result<Secret> {
        let secrets = self.secrets.as_ref().context("there is no cluster to keep the password in")?;
        if let Some(secret) = secrets.get(name).await? {
            return Ok(secret);
        }
        let labels = Some(labels::map([(labels::COMPONENT, KEY_COMPONENT)]));
        let secret = Secret {
            metadata: ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() },
            string_data: Some(data.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()),
            ..Secret::default()
        };
        Ok(secrets.get_or_create(&secret).await?)
    }

    /// The passwords that may open a repository, likeliest first. `password_file` may be empty.
    pub async fn candidates(&self, repository: &str, password_file: &str) -> Result<Vec<String>> {
        let folder = repository.rsplit_once('/').map_or("", |(folder, _)| folder);
        if let Some(id) = folder.strip_prefix(ROOT).and_then(|rest| rest.strip_prefix('-')) {
            return Ok(vec![self.random_password(id, folder, password_file).await?]);
        }
        let mut passwords = Vec::from_iter(self.given().map(|(_, password)| password));
        let foreign = if folder == ROOT { &[][..] } else { &VELERO_SECRETS };
        for name in foreign.iter().chain(&[PLAIN_SECRET]) {
            passwords.extend(self.secret(name).await?.and_then(|secret| field(&secret, PASSWORD)));
        }
        passwords.push(WELL_KNOWN_PASSWORD.to_owned());
        passwords.dedup();
        Ok(passwords)
    }

    fn given(&self) -> Option<(String, String)> {
        local_passwords::from_environment().filter(|_| self.is_users)
    }

    async fn random_password(&self, id: &str, folder: &str, password_file: &str) -> Result<String> {
        let known = match self.is_users {
            true => {
                let saved = local_passwords::load(id).map(|password| (id.to_owned(), password));
                self.given().into_iter().chain(saved).chain(self.keys_in_cluster().await?).collect()
            }
            false => Vec::from_iter(self.secret(&self.location_secret()).await?.as_ref().and_then(key_in)),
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
fn key_in(secret: &Secret) -> Option<(String, String)> {
    field(secret, KEY_ID).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).zip(field(secret, PASSWORD))
}

/// Trimmed, as restic trims a password file.
fn field(secret: &Secret, key: &str) -> Option<String> {
    let text = crate::text::decode(&secret.data.as_ref()?.get(key)?.0).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// What to do when no candidate opens a repository.
pub(super) fn advice() -> String {
    format!(
        "put the right one in key {PASSWORD} of Secret {PLAIN_SECRET}, in Ark's namespace, or with --store in {}",
        local_passwords::VARIABLE
    )
}
