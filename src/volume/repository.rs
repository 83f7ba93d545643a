//! Repositories as the cluster sees them: finding them, their BackupRepository objects, and their passwords.

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::keys::{self, Keys};
use super::objects::{Kind, Objects};
use super::repo::{Repository, Storage, WrongPassword};
use crate::api::{BackupRepositoryStatus, RepositoryAction, labels};
use crate::cluster::Cluster;
use crate::run::{Env, Run};
use crate::store::Store;

pub(super) async fn connect(env: &Env, namespace: &str, location: &str) -> Result<Store> {
    let location = Objects::new(&env.cluster, Kind::Location, namespace).require(location).await?;
    Store::connect(&env.cluster, &serde_json::from_value(location)?, &env.settings.store_options()).await
}

/// Ark only reads the repositories of other programs.
pub(super) fn is_arks(path: &str) -> bool {
    path.starts_with(keys::ROOT)
}

/// The namespace whose volumes a repository holds.
pub(crate) fn namespace_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The paths of Ark's repositories in a location.
pub(crate) async fn find_all(store: &Store) -> Result<Vec<String>> {
    let (parent, stem) = keys::ROOT.rsplit_once('/').unwrap_or_default();
    let mut paths = Vec::new();
    for folder in store.folders(parent).await?.iter().filter(|folder| folder.starts_with(stem)) {
        let folder = format!("{parent}/{folder}");
        paths.extend(store.folders(&folder).await?.iter().map(|namespace| format!("{folder}/{namespace}")));
    }
    Ok(paths)
}

#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    pub(super) cluster: &'a Cluster,
    /// Ark's namespace.
    pub(super) namespace: &'a str,
    pub(super) store: &'a Store,
    pub(super) path: &'a str,
    pub(super) password_file: &'a str,
    pub(super) stop: &'a CancellationToken,
}

impl Access<'_> {
    pub(super) async fn open(self) -> Result<Repository> {
        self.unlock(false).await
    }

    pub(super) async fn open_or_create(self) -> Result<Repository> {
        self.unlock(true).await
    }

    async fn unlock(self, create: bool) -> Result<Repository> {
        let Self { cluster, namespace, store, path, password_file, stop } = self;
        let opened = async {
            let passwords = Keys::new(cluster, namespace, store).candidates(path, password_file).await?;
            let storage = Storage::new(store.objects(), path, store.read_only() || !is_arks(path), stop);
            if let Some(password) = passwords.first().filter(|_| create) {
                storage.create(password).await?;
            }
            storage.open(&passwords).await
        };
        match opened.await {
            Err(error) if error.is::<WrongPassword>() => Err(anyhow!("{WrongPassword}; {}", keys::advice())),
            opened => opened,
        }
        .with_context(|| format!("repository {path}"))
    }
}

/// Makes sure that a repository has its object, and so gets maintained. Gives the object's name.
pub(crate) async fn register(cluster: &Cluster, namespace: &str, location: &str, path: &str) -> Result<String> {
    let volume_namespace = namespace_of(path);
    let name = format!("{volume_namespace}-{}", hex::encode(&Sha256::digest(format!("{location}/{path}"))[..4]));
    let repositories = Objects::new(cluster, Kind::Repository, namespace);
    let labels = json!({
        labels::COMPONENT: "repository",
        labels::STORAGE_LOCATION: labels::value(location),
        "ark.heptio.com/volume-namespace": volume_namespace,
    });
    let spec = json!({
        "volumeNamespace": volume_namespace,
        "backupStorageLocation": location,
        "resticIdentifier": path,
        "maintenanceFrequency": "168h",
    });
    let repository = repositories.ensure(json!({"metadata": {"name": name, "labels": labels}, "spec": spec})).await?;
    if repository["status"]["phase"].is_null() {
        repositories.patch_status(&name, json!({"status": BackupRepositoryStatus::ready()})).await?;
    }
    Ok(name)
}

/// Has the server find out which backups the damage that a mover came upon has hurt, and which are whole again.
pub(super) async fn request_check(run: &Run, path: &str) {
    if !is_arks(path) {
        return;
    }
    let requested = async {
        let name = register(&run.cluster, &run.namespace, run.store.name(), path).await?;
        let request = json!({"metadata": {"annotations": {RepositoryAction::Check.annotation(): run.attempt}}});
        Objects::new(&run.cluster, Kind::Repository, &run.namespace).patch(&name, request).await
    };
    match requested.await {
        Ok(()) => run.report.info(format!("repository {path} has damage, so a check of it was asked for")),
        Err(error) => run.report.warn(format!("repository {path} has damage; run `ark repo check`: {error:#}")),
    }
}
