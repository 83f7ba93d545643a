//! Repositories as the cluster sees them: their BackupRepository objects, and opening one with the right password.

use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::keys::{self, Keys};
use super::objects::{Kind, Objects};
use super::repo::{Repository, WrongPassword};
use crate::api::{BackupRepositoryStatus, labels};
use crate::cluster::Cluster;
use crate::run::{Env, Run};
use crate::store::Store;

pub(super) async fn connect(env: &Env, namespace: &str, location: &str) -> Result<Store> {
    let location = Objects::new(&env.cluster, Kind::Location, namespace).require(location).await?;
    Store::connect(&env.cluster, &serde_json::from_value(location)?, &env.settings.store_options()).await
}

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
    /// Does `work` with the first password that opens the repository.
    pub(super) async fn open<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Repository) -> F) -> Result<T> {
        let keys = Keys::new(self.cluster, self.namespace, self.store);
        let attempts = async {
            for password in keys.candidates(self.path, self.password_file).await? {
                match work(Repository::new(self.store.objects(), self.path, password, self.stop)).await {
                    Err(error) if error.is::<WrongPassword>() => {}
                    outcome => return outcome,
                }
            }
            anyhow::bail!("{WrongPassword}; {}", keys::advice())
        };
        attempts.await.with_context(|| format!("repository {}", self.path))
    }
}

/// Makes sure that a repository which has just taken a snapshot has its object, and so gets maintained.
pub(super) async fn register(run: &Run, volume_namespace: &str, path: &str) -> Result<()> {
    let location = run.store.name();
    let name = format!("{volume_namespace}-{}", hex::encode(&Sha256::digest(format!("{location}/{path}"))[..4]));
    let repositories = Objects::new(&run.cluster, Kind::Repository, &run.namespace);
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
    Ok(())
}
