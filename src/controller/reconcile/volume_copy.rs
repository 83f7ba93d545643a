//! PodVolumeBackups and PodVolumeRestores: launches a mover for each that shares no other's.

use anyhow::Result;

use crate::api::{self, PodVolumeBackup, PodVolumeRestore, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus};
use crate::controller::context::Context;
use crate::controller::job::{self, JobState, Subcommand, Task, TaskState};
use crate::controller::summary::Summarize;

pub(super) async fn reconcile_backup(cx: &mut Context, backup: &mut PodVolumeBackup) -> Result<()> {
    let task = task(Subcommand::VolumeBackup, backup, &backup.spec.copy);
    let Some(status) = supervise(cx, &task, backup.status.clone().unwrap_or_default()).await? else { return Ok(()) };
    let has_ended = status.phase.is_final();
    cx.update_status(backup, |backup| backup.status = Some(status)).await?;
    if has_ended { job::stop_all_of(cx, &task.object_uid).await } else { Ok(()) }
}

pub(super) async fn reconcile_restore(cx: &mut Context, restore: &mut PodVolumeRestore) -> Result<()> {
    let task = task(Subcommand::VolumeRestore, restore, &restore.spec.copy);
    let Some(status) = supervise(cx, &task, restore.status.clone().unwrap_or_default()).await? else { return Ok(()) };
    let has_ended = status.phase.is_final();
    cx.update_status(restore, |restore| restore.status = Some(status)).await?;
    if has_ended { job::stop_all_of(cx, &task.object_uid).await } else { Ok(()) }
}

fn task(subcommand: Subcommand, object: &impl Summarize, copy: &VolumeCopy) -> Task {
    Task { copy: copy.clone(), ..Task::new(subcommand, object, Some(copy.backup_storage_location.clone())) }
}

/// Makes sure that the copy has a mover. Returns a new status if no mover will end the copy, or to say why its mover
/// has yet to start.
async fn supervise(cx: &mut Context, task: &Task, mut status: VolumeCopyStatus) -> Result<Option<VolumeCopyStatus>> {
    // A copy that uses another's mover is ended by that, or else by its run.
    if status.phase.is_final() || !task.copy.uses_mover_of.is_empty() {
        return Ok(None);
    }
    let job = job::cached_state(cx, &task.job_name(0));
    let (phase, why) = if task.copy.cancel && job != Some(JobState::Running) {
        (VolumeCopyPhase::Canceled, "cancelled".to_owned())
    } else if job.is_none() && status.phase == VolumeCopyPhase::InProgress {
        if !job::is_gone(cx, &task.job_name(0)).await? {
            return Ok(None);
        }
        (VolumeCopyPhase::Failed, "the mover's Job was deleted".to_owned())
    } else {
        match job::ensure(cx, task).await? {
            TaskState::Failed(cause) => (VolumeCopyPhase::Failed, cause),
            TaskState::Launched(obstacle) if status.phase == VolumeCopyPhase::New => {
                let message = api::clip(&obstacle.unwrap_or_default(), 1024);
                return Ok((message != status.message).then_some(VolumeCopyStatus { message, ..status }));
            }
            TaskState::Launched(_) | TaskState::Queued => return Ok(None),
        }
    };
    status.end(phase, &why);
    Ok(Some(status))
}
