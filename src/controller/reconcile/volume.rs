//! Launches a mover for each volume copy, and `maintain` for each repository that is due or has been asked for a check or repair.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::RESTORE_ONLY;
use crate::api::{self, RepositoryAction, VolumeCopyPhase, VolumeCopyStatus};
use crate::controller::context::Context;
use crate::controller::job::state::JobState;
use crate::controller::job::{Standing, Task, Verb};
use crate::controller::object::{Kind, Object};
use crate::controller::view::View;

fn location(object: &Object) -> Option<String> {
    Some(object.text("spec/backupStorageLocation").to_owned())
}

pub(super) async fn copy(cx: &mut Context, object: &mut Object) -> Result<()> {
    let Some(&View::Mover { finished: false, cancel, .. }) = cx.world.view(&object.key) else { return Ok(()) };
    let verb = if object.key.kind == Kind::VolumeBackup { Verb::VolumeBackup } else { Verb::VolumeRestore };
    let task = Task::new(verb, object, location(object));
    let job = cx.job_state(&task.job_name(0));
    let (phase, message) = if cancel && job != Some(JobState::Running) {
        (VolumeCopyPhase::Canceled, "cancelled".to_owned())
    } else if job.is_none() && object.text("status/phase") == "InProgress" {
        if !cx.is_job_gone(&task.job_name(0)).await? {
            return Ok(());
        }
        (VolumeCopyPhase::Failed, "the mover's Job was deleted".to_owned())
    } else {
        let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
        (VolumeCopyPhase::Failed, cause)
    };
    cx.patch_status(object, json!(VolumeCopyStatus::ended(phase, &message))).await?;
    cx.stop_jobs_of(object).await
}

pub(super) async fn maintain(cx: &mut Context, object: &mut Object) -> Result<()> {
    let repository: api::BackupRepository = object.parse()?;
    let requests = repository.pending_requests();
    if !requests.is_empty() {
        return answer(cx, object, requests).await;
    }
    let Some(due) = repository.maintenance_due_at() else { return Ok(()) };
    let name = object.text("spec/backupStorageLocation");
    let writable = cx.world.locations().any(|(other, location)| other == name && !location.read_only);
    // Pruning deletes data.
    if !writable || cx.options.restore_only || !cx.is_due(&object.key, due) {
        return Ok(());
    }
    let task = Task { round: due.to_string(), ..Task::new(Verb::Maintain, object, location(object)) };
    let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
    let record = |status: &mut api::BackupRepositoryStatus| status.record_maintenance(api::now(), Some(&cause));
    cx.edit_status(object, record).await?;
    cx.wake(&object.key, Duration::ZERO);
    Ok(())
}

/// The Job records each result itself. What it cannot is recorded here.
async fn answer(cx: &mut Context, object: &mut Object, mut requests: Vec<(RepositoryAction, String)>) -> Result<()> {
    let writes = |(action, _): &(RepositoryAction, String)| action.writes();
    let cause = if cx.options.restore_only && requests.iter().any(writes) {
        requests.retain(writes);
        format!("repairs and prunes are switched off: {RESTORE_ONLY}")
    } else {
        let round = requests.iter().map(|(action, token)| format!("{action}={token}/")).collect();
        let task = Task { round, ..Task::new(Verb::Maintain, object, location(object)) };
        let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
        cause
    };
    let record = |status: &mut api::BackupRepositoryStatus| {
        requests.iter().for_each(|(action, token)| status.record_request(*action, token, false, &cause));
    };
    cx.edit_status(object, record).await?;
    cx.wake(&object.key, Duration::ZERO);
    Ok(())
}
