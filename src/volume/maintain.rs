//! `ark-run maintain`: prunes and checks one repository.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::time::Instant;

use super::objects::{Kind, Objects};
use super::repository::{self, Access};
use crate::api::{self, BackupRepository};
use crate::run::Env;

/// How long pruning waits for a gap between backups.
const PATIENCE: Duration = Duration::from_secs(20 * 60);
const PAUSE: Duration = Duration::from_secs(10);

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let repositories = Objects::new(&env.cluster, Kind::Repository, namespace);
    let object: BackupRepository = serde_json::from_value(repositories.require(name).await?)?;
    let started = api::now();
    let outcome = maintain(env, namespace, &object.spec).await;
    // A Job that was stopped says nothing about the repository, and is launched again.
    if env.cancel.is_cancelled() {
        return outcome;
    }
    let mut status = object.status.unwrap_or_default();
    status.record_maintenance(started, outcome.as_ref().err().map(|error| format!("{error:#}")).as_deref());
    // An empty message is left out of the JSON, and a merge patch would keep the old one.
    let mut patch = json!({"status": status});
    patch["status"]["message"] = status.message.into();
    repositories.patch_status(name, patch).await?;
    outcome
}

async fn maintain(env: &Env, namespace: &str, spec: &api::BackupRepositorySpec) -> Result<()> {
    let path = spec.restic_identifier.as_str();
    if !path.starts_with("plugins/ark/") {
        bail!("resticIdentifier {path:?} is not one of Ark's repositories; pruning another program's could destroy it");
    }
    let store = repository::connect(env, namespace, &spec.backup_storage_location).await?;
    let access = Access { cluster: &env.cluster, namespace, store: &store, path, password_file: "", stop: &env.cancel };
    let (deadline, read_only) = (Instant::now() + PATIENCE, store.read_only());
    access
        .open(|repository| async move {
            while !read_only && !repository.prune().await? {
                if Instant::now() > deadline {
                    bail!("backups kept it busy for {}, so it was not pruned", api::Duration::from(PATIENCE));
                }
                env.cancel.run_until_cancelled(tokio::time::sleep(PAUSE)).await.context("maintenance was stopped")?;
            }
            repository.check().await
        })
        .await
}
