//! BackupRepositories: launches `maintain` for one that is due, or has a request for a check or repair.

use std::time::Duration;

use anyhow::Result;

use crate::api::{self, BackupRepository, RepositoryAction};
use crate::controller::context::Context;
use crate::controller::job::{self, Subcommand, Task, TaskState};
use crate::controller::options::RESTORE_ONLY;
use crate::controller::summary::Summarize;

pub(super) async fn reconcile(cx: &mut Context, repository: &mut BackupRepository) -> Result<()> {
    let requests = repository.pending_requests();
    if !requests.is_empty() {
        return run_requests(cx, repository, requests).await;
    }
    let Some(due) = repository.maintenance_due_at() else { return Ok(()) };
    let name = &repository.spec.backup_storage_location;
    let writable = cx.cache.locations().any(|(other, location)| other == name && !location.read_only);
    // Pruning deletes data.
    if !writable || cx.options.restore_only || !cx.is_due(&repository.key(), due) {
        return Ok(());
    }
    let TaskState::Failed(cause) = job::ensure(cx, &task(repository, due.to_string())).await? else { return Ok(()) };
    let record = |repository: &mut BackupRepository| {
        repository.status.get_or_insert_default().record_maintenance(api::now(), Some(&cause));
    };
    cx.update_status(repository, record).await?;
    cx.wake(&repository.key(), Duration::ZERO);
    Ok(())
}

fn task(repository: &BackupRepository, round: String) -> Task {
    let location = repository.spec.backup_storage_location.clone();
    Task { round, ..Task::new(Subcommand::Maintain, repository, Some(location)) }
}

async fn run_requests(
    cx: &mut Context,
    repository: &mut BackupRepository,
    mut requests: Vec<(RepositoryAction, String)>,
) -> Result<()> {
    let writes = |(action, _): &(RepositoryAction, String)| action.writes();
    let cause = if cx.options.restore_only && requests.iter().any(writes) {
        requests.retain(writes);
        format!("repairs and prunes are switched off: {RESTORE_ONLY}")
    } else {
        let round = requests.iter().map(|(action, token)| format!("{action}={token}/")).collect();
        let TaskState::Failed(cause) = job::ensure(cx, &task(repository, round)).await? else { return Ok(()) };
        cause
    };
    let record = |repository: &mut BackupRepository| {
        let status = repository.status.get_or_insert_default();
        requests.iter().for_each(|(action, token)| status.record_request(*action, token, false, &cause));
    };
    cx.update_status(repository, record).await?;
    cx.wake(&repository.key(), Duration::ZERO);
    Ok(())
}
