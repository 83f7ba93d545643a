//! DeleteBackupRequests: launches `delete`, and later removes the processed request.

use std::time::Duration;

use anyhow::Result;

use crate::api::{self, DeleteBackupRequest, RequestPhase, labels};
use crate::controller::context::Context;
use crate::controller::job::{self, Subcommand, Task, TaskState};
use crate::controller::key::Kind;
use crate::controller::metadata::Metadata;
use crate::controller::options::RESTORE_ONLY;
use crate::controller::summary::Summarize;

const KEPT_FOR: api::Duration = api::Duration::from_secs(24 * 3600);

pub(super) async fn reconcile(cx: &mut Context, request: &mut DeleteBackupRequest) -> Result<()> {
    let (key, status) = (request.key(), request.status.clone().unwrap_or_default());
    if status.phase == RequestPhase::Processed {
        // Garbage collection tries again once its failed request is gone.
        let kept_for = match request.is_marked(labels::EXPIRED) {
            true if status.errors.is_empty() => api::Duration::default(),
            true => cx.options.garbage_collection_frequency,
            false => KEPT_FOR,
        };
        if cx.is_due(&key, kept_for.after(request.created_at())) {
            cx.delete::<DeleteBackupRequest>(&key.name).await?;
        }
        return Ok(());
    }
    let cause = if cx.options.restore_only && status.phase == RequestPhase::New {
        format!("deletion is switched off: {RESTORE_ONLY}")
    } else {
        let target = match request.spec.restore_name.as_str() {
            "" => Kind::Backup.named(&request.spec.backup_name),
            restore => Kind::Restore.named(restore),
        };
        let mut task = Task::new(Subcommand::Delete, request, cx.cache.location_of(&target));
        // Each night's expiries of all tenants would otherwise stand before the admin's own deletions.
        if request.is_marked(labels::EXPIRED) {
            task.tenant = cx.cache.run(&target).and_then(|run| Some(run.owner.as_ref()?.namespace.clone()));
        }
        let TaskState::Failed(cause) = job::ensure(cx, &task).await? else { return Ok(()) };
        format!("the deletion did not finish: {cause}")
    };
    cx.update_status(request, |request| request.status.get_or_insert_default().finish(Some(cause))).await?;
    cx.wake(&key, Duration::ZERO);
    Ok(())
}
