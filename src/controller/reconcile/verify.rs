//! Launches `verify` for a Backup that has a new verification token.

use anyhow::Result;

use crate::api::{self, Backup, condition, labels};
use crate::controller::context::Context;
use crate::controller::job::{self, Subcommand, Task, TaskState};
use crate::controller::metadata::Metadata;
use crate::controller::summary::Summarize;

pub(super) async fn reconcile(cx: &mut Context, backup: &mut Backup) -> Result<()> {
    let Some(run) = cx.cache.run(&backup.key()).filter(|run| run.verify_pending && run.deleted_at.is_none()) else {
        return Ok(());
    };
    let token = backup.annotation(labels::VERIFY).unwrap_or_default().to_owned();
    let cause = if run.is_stored() {
        let task = Task { round: token.clone(), ..Task::new(Subcommand::Verify, backup, Some(run.location.clone())) };
        let TaskState::Failed(cause) = job::ensure(cx, &task).await? else { return Ok(()) };
        cause
    } else {
        format!("the backup is {}, so nothing is stored", run.phase)
    };
    let record = |backup: &mut Backup| {
        let (status, message) =
            (backup.status.get_or_insert_default(), format!("the backup could not be verified: {cause}"));
        api::set_condition(&mut status.run.conditions, condition::VERIFIED, false, "NotChecked", &message);
        status.verification = Some(api::Verification { request: token, completion_timestamp: Some(api::now()) });
    };
    Ok(cx.update_status(backup, record).await?)
}
