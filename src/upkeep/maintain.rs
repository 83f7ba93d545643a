//! `maintain`: does what was asked of a BackupRepository, or if nothing was, its regular maintenance.

use anyhow::{Result, anyhow, ensure};

use super::places::Home;
use super::{describe, mirror};
use crate::api::{self, BackupRepository, RepositoryAction};
use crate::run::{Env, update_status};
use crate::store::{Damage, Store};
use crate::volume::{self, NoPassword, maintain::Health};

const NOT_MAINTAINED: &str = "it is not checked or pruned from this cluster, which has no identity for its password";

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let home = Home { env, namespace };
    let repository: BackupRepository = home.get(name).await?;
    let mut requests: Vec<_> = repository.pending_requests().into_iter().map(Some).collect();
    if requests.is_empty() {
        requests.push(None);
    }
    let mut outcomes = Vec::new();
    for request in requests {
        let (started, action) = (api::now(), request.as_ref().map(|(action, _)| *action));
        let outcome = maintain(home, &repository.spec, action).await;
        // A Job that was stopped says nothing about the repository, and is launched again.
        ensure!(!env.cancel.is_cancelled(), "stopped before the work was done; it is safe to run again");
        // A rebuilt cluster, or a second one, may have only the public key. That is no fault of the repository.
        let is_anothers = request.is_none() && outcome.as_ref().is_err_and(|error| error.is::<NoPassword>());
        let failure = outcome.as_ref().err().filter(|_| !is_anothers).map(describe);
        let verdict = if is_anothers { Ok(NOT_MAINTAINED.to_owned()) } else { verdict(&outcome, action) };
        let record = |now: &mut BackupRepository| {
            let status = now.status.get_or_insert_default();
            match &request {
                Some((action, token)) => {
                    status.record_request(*action, token, verdict.is_ok(), verdict.as_ref().unwrap_or_else(|why| why));
                }
                None => status.record_maintenance(started.clone(), failure.as_deref()),
            }
            match &outcome {
                Ok(health) => status.set_health(health.faults().as_deref()),
                Err(_) if is_anothers => NOT_MAINTAINED.clone_into(&mut status.message),
                // Nothing would try a request again, so only what it has found counts.
                Err(error) if request.is_some() && !error.is::<Damage>() => {}
                Err(_) => status.set_health(failure.as_deref()),
            }
        };
        update_status(&home.api(), name, record).await?;
        outcomes.push(verdict.map(|summary| tracing::info!("{summary}")).map_err(|why| anyhow!(why)));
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
    verdict(&volume::maintain::run(env, namespace, store, path, Some(action)).await, Some(action))
}

fn verdict(outcome: &Result<Health>, action: Option<RepositoryAction>) -> Result<String, String> {
    let health = outcome.as_ref().map_err(describe)?;
    if health.satisfies(action) { Ok(health.summary()) } else { Err(health.summary()) }
}

async fn maintain(
    home: Home<'_>,
    spec: &api::BackupRepositorySpec,
    action: Option<RepositoryAction>,
) -> Result<Health> {
    let store = home.open(&home.get(&spec.backup_storage_location).await?).await?;
    let known = store.damage_records().await?;
    let health = volume::maintain::run(home.env, home.namespace, &store, &spec.restic_identifier, action).await;
    if health.is_err() || store.damage_records().await? != known {
        mirror::show_damage(home, &store).await;
    }
    health
}
