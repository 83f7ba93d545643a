//! Decides when to sync, verify, delete and download. The verb records its result; if it dies, that is recorded here.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::{RESTORE_ONLY, expiry, location_of};
use crate::api::{self, LocationPhase, RequestPhase, condition, labels};
use crate::controller::context::{Context, after};
use crate::controller::job::{Standing, Task, Verb};
use crate::controller::object::{Kind, Object};

/// The controller cannot see a Secret being mended, so it keeps checking a location that is down.
const RECHECK_UNAVAILABLE: Duration = Duration::from_secs(60);
const DELETION_KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const FAILED_DOWNLOAD_KEPT_FOR: Duration = Duration::from_secs(600);

pub(super) async fn sync(cx: &mut Context, object: &mut Object) -> Result<()> {
    let location: api::BackupStorageLocation = object.parse()?;
    let token = object.annotation(labels::SYNC).unwrap_or_default().to_owned();
    let generation = object.meta.generation.unwrap_or_default();
    let due = next_sync(&location, &token, cx.options.backup_sync_period);
    if !due.is_some_and(|due| cx.is_due(&object.key, due)) {
        return Ok(());
    }
    let round = format!("{generation}/{token}/{}", object.text("status/lastValidationTime"));
    let task = Task { round, ..Task::new(Verb::Sync, object, Some(object.key.name.clone())) };
    let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
    let record = |status: &mut api::BackupStorageLocationStatus| {
        status.phase = LocationPhase::Unavailable;
        status.message = api::clip(&format!("the location could not be checked: {cause}"), 1024);
        api::set_condition(&mut status.conditions, "Available", false, "JobFailed", &status.message);
        status.last_validation_time = Some(api::now());
        status.observed_generation = generation;
        status.last_sync_request = token;
    };
    cx.edit_status(object, record).await?;
    cx.wake(&object.key, Duration::ZERO);
    Ok(())
}

fn next_sync(location: &api::BackupStorageLocation, token: &str, default_period: api::Duration) -> Option<Timestamp> {
    let (spec, status) = (&location.spec, location.status.clone().unwrap_or_default());
    let asked = !token.is_empty() && token != status.last_sync_request;
    let changed = location.metadata.generation != Some(status.observed_generation);
    let Some(checked) = status.last_validation_time.filter(|_| !asked && !changed) else {
        return Some(Timestamp::UNIX_EPOCH);
    };
    let periods = [spec.backup_sync_period, spec.validation_frequency].map(|own| own.unwrap_or(default_period).get());
    let period = periods.into_iter().filter(|period| !period.is_zero()).min()?.max(Duration::from_secs(1));
    let is_down = status.phase == LocationPhase::Unavailable;
    Some(after(checked.0, if is_down { period.min(RECHECK_UNAVAILABLE) } else { period }))
}

pub(super) async fn verify(cx: &mut Context, object: &mut Object) -> Result<()> {
    let Some(run) = cx.world.run(&object.key).filter(|run| run.verify_pending && run.deleted_at.is_none()) else {
        return Ok(());
    };
    let token = object.annotation(labels::VERIFY).unwrap_or_default().to_owned();
    let cause = if run.is_stored() {
        let task = Task { round: token.clone(), ..Task::new(Verb::Verify, object, location_of(cx, &object.key)) };
        let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
        cause
    } else {
        format!("the backup is {}, so nothing is stored", run.phase)
    };
    let record = |status: &mut api::BackupStatus| {
        let message = format!("the backup could not be verified: {cause}");
        api::set_condition(&mut status.run.conditions, condition::VERIFIED, false, "NotChecked", &message);
        status.verification = Some(api::Verification { request: token, completion_timestamp: Some(api::now()) });
    };
    cx.edit_status(object, record).await
}

pub(super) async fn delete(cx: &mut Context, object: &mut Object) -> Result<()> {
    let api::DeleteBackupRequest { spec, status, .. } = object.parse()?;
    let status = status.unwrap_or_default();
    if status.phase == RequestPhase::Processed {
        // Expiry tries again once its failed request is gone.
        let kept_for = match object.is_marked(expiry::EXPIRED) {
            true if status.errors.is_empty() => Duration::ZERO,
            true => cx.options.garbage_collection_frequency.get(),
            false => DELETION_KEPT_FOR,
        };
        return remove_at(cx, object, after(object.created(), kept_for)).await;
    }
    let cause = if cx.options.restore_only && status.phase == RequestPhase::New {
        format!("deletion is switched off: {RESTORE_ONLY}")
    } else {
        let target = match spec.restore_name.as_str() {
            "" => Kind::Backup.named(&spec.backup_name),
            restore => Kind::Restore.named(restore),
        };
        let task = Task::new(Verb::Delete, object, location_of(cx, &target));
        let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
        format!("the deletion did not finish: {cause}")
    };
    let record = |status: &mut api::DeleteBackupRequestStatus| status.finish(Some(cause));
    cx.edit_status(object, record).await?;
    cx.wake(&object.key, Duration::ZERO);
    Ok(())
}

pub(super) async fn download(cx: &mut Context, object: &mut Object) -> Result<()> {
    let api::DownloadRequest { spec, status, .. } = object.parse()?;
    let status = status.unwrap_or_default();
    if status.phase == RequestPhase::Processed {
        let expiry = status.expiration.map_or(after(object.created(), FAILED_DOWNLOAD_KEPT_FOR), |time| time.0);
        return remove_at(cx, object, expiry).await;
    }
    let kind = if spec.target.kind.starts_with("Restore") { Kind::Restore } else { Kind::Backup };
    let task = Task::new(Verb::Download, object, location_of(cx, &kind.named(&spec.target.name)));
    let Standing::Failed(cause) = cx.drive(&task).await? else { return Ok(()) };
    let expiration =
        Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(after(api::now().0, FAILED_DOWNLOAD_KEPT_FOR)));
    let record = |status: &mut api::DownloadRequestStatus| {
        status.expiration = expiration;
        status.finish(Some(cause));
    };
    cx.edit_status(object, record).await?;
    cx.wake(&object.key, Duration::ZERO);
    Ok(())
}

async fn remove_at(cx: &mut Context, object: &Object, time: Timestamp) -> Result<()> {
    if cx.is_due(&object.key, time) { cx.delete(&object.key).await } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn wait(spec: Value, phase: &str, generation: i64, token: &str) -> Option<i64> {
        let checked = "1970-01-02T00:00:00Z";
        let status =
            json!({"phase": phase, "lastValidationTime": checked, "observedGeneration": 1, "lastSyncRequest": "a"});
        let location = json!({"metadata": {"generation": generation}, "spec": spec, "status": status});
        let due = next_sync(&serde_json::from_value(location).unwrap(), token, api::Duration::from_secs(3600));
        due.map(|due| (due.as_second() - 86400).max(0))
    }

    #[test]
    fn a_location_syncs_when_changed_asked_or_due() {
        let never = json!({"backupSyncPeriod": "0s", "validationFrequency": "0s"});
        assert_eq!(wait(json!({}), "Available", 1, "a"), Some(3600));
        assert_eq!(wait(json!({"validationFrequency": "5m"}), "Available", 1, ""), Some(300));
        assert_eq!(wait(json!({}), "Unavailable", 1, "a"), Some(60));
        assert_eq!(wait(never.clone(), "Available", 1, "a"), None);
        assert_eq!(wait(never.clone(), "Available", 2, "a"), Some(0));
        assert_eq!(wait(never, "Available", 1, "b"), Some(0));
    }
}
