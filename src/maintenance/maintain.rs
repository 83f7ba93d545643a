//! `maintain`: does what was asked of a BackupRepository, or if nothing was, its regular maintenance.

use anyhow::{Result, anyhow, ensure};

use super::installation::Installation;
use super::{mirror, result::describe};
use crate::api::{self, BackupRepository, RepositoryAction};
use crate::run::Env;
use crate::store::{Damage, Store};
use crate::volume::{self, NoPassword, maintain::Health};

const NOT_MAINTAINED: &str = "it is not checked or pruned from this cluster, which has no identity for its password";

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let installation = Installation { env, namespace };
    let repository: BackupRepository = installation.api().require(name).await?;
    let mut requests: Vec<_> = repository.pending_requests().into_iter().map(Some).collect();
    if requests.is_empty() {
        requests.push(None);
    }
    let mut outcomes = Vec::new();
    for request in requests {
        let (started, action) = (api::now(), request.as_ref().map(|(action, _)| *action));
        let outcome = maintain(installation, &repository.spec, action).await;
        // A Job that was stopped says nothing about the repository, and is launched again.
        ensure!(!env.cancel.is_cancelled(), "stopped before the work was done; it is safe to run again");
        // A rebuilt cluster, or a second one, may have only the public key. That says nothing about the repository.
        let lacks_identity = request.is_none() && outcome.as_ref().is_err_and(|error| error.is::<NoPassword>());
        let failure = outcome.as_ref().err().filter(|_| !lacks_identity).map(describe);
        let result = if lacks_identity { Ok(NOT_MAINTAINED.to_owned()) } else { summarise(&outcome, action) };
        let record = |now: &mut BackupRepository| {
            let status = now.status.get_or_insert_default();
            match &request {
                Some((action, token)) => {
                    status.record_request(*action, token, result.is_ok(), result.as_ref().unwrap_or_else(|why| why));
                }
                None => status.record_maintenance(started.clone(), failure.as_deref()),
            }
            match &outcome {
                Ok(health) => status.set_health(health.faults().as_deref()),
                Err(_) if lacks_identity => NOT_MAINTAINED.clone_into(&mut status.message),
                // Nothing would try a request again, so only what it has found counts.
                Err(error) if request.is_some() && !error.is::<Damage>() => {}
                Err(_) => status.set_health(failure.as_deref()),
            }
        };
        installation.api().update_status(name, record).await?;
        outcomes.push(result.map(|summary| tracing::info!("{summary}")).map_err(|why| anyhow!(why)));
    }
    volume::together(outcomes)
}

/// Checks or repairs a repository that no object stands for, and says what was found.
pub(crate) async fn direct(
    env: &Env,
    namespace: &str,
    store: &Store,
    path: &str,
    action: RepositoryAction,
) -> Result<String, String> {
    summarise(&volume::maintain::run(env, namespace, store, path, Some(action)).await, Some(action))
}

fn summarise(outcome: &Result<Health>, action: Option<RepositoryAction>) -> Result<String, String> {
    let health = outcome.as_ref().map_err(describe)?;
    if health.satisfies(action) { Ok(health.summary()) } else { Err(health.summary()) }
}

async fn maintain(
    installation: Installation<'_>,
    spec: &api::BackupRepositorySpec,
    action: Option<RepositoryAction>,
) -> Result<Health> {
    let store = installation.open(&installation.api().require(&spec.backup_storage_location).await?).await?;
    let known = store.damage_records().await?;
    let health =
        volume::maintain::run(installation.env, installation.namespace, &store, &spec.restic_identifier, action).await;
    if health.is_err() || store.damage_records().await? != known {
        mirror::show_damage(installation, &store).await;
    }
    health
}
