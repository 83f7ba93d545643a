//! BackupStorageLocations: launches `sync` when one has changed, has a new sync token, or is due.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::api::{self, BackupStorageLocation, LocationPhase, labels};
use crate::controller::context::Context;
use crate::controller::job::{self, Subcommand, Task, TaskState};
use crate::controller::metadata::Metadata;
use crate::controller::summary::Summarize;

/// The controller cannot see a Secret being fixed, so it keeps checking a location that is down.
const RECHECK_UNAVAILABLE: Duration = Duration::from_secs(60);
const MIN_LOCK_CHECK: Duration = Duration::from_secs(10);

pub(super) async fn reconcile(cx: &mut Context, location: &mut BackupStorageLocation) -> Result<()> {
    let (key, token) = (location.key(), location.annotation(labels::SYNC).unwrap_or_default().to_owned());
    if !next_sync(location, &token, cx.options.backup_sync_period).is_some_and(|due| cx.is_due(&key, due)) {
        return Ok(());
    }
    let generation = location.metadata.generation.unwrap_or_default();
    let checked = location.status.as_ref().and_then(|status| status.last_validation_time.as_ref());
    let round = format!("{generation}/{token}/{}", checked.map(|time| time.0.to_string()).unwrap_or_default());
    let task = Task { round, ..Task::new(Subcommand::Sync, location, Some(key.name.clone())) };
    let TaskState::Failed(cause) = job::ensure(cx, &task).await? else { return Ok(()) };
    let record = |location: &mut BackupStorageLocation| {
        let status = location.status.get_or_insert_default();
        status.phase = LocationPhase::Unavailable;
        status.message = api::clip(&format!("the location could not be checked: {cause}"), 1024);
        api::set_condition(&mut status.conditions, "Available", false, "JobFailed", &status.message);
        status.last_validation_time = Some(api::now());
        status.observed_generation = generation;
        status.last_sync_request = token;
    };
    cx.update_status(location, record).await?;
    cx.wake(&key, Duration::ZERO);
    Ok(())
}

fn next_sync(location: &BackupStorageLocation, token: &str, default_period: api::Duration) -> Option<Timestamp> {
    let (spec, status) = (&location.spec, location.status.clone().unwrap_or_default());
    let asked = !token.is_empty() && token != status.last_sync_request;
    let changed = location.metadata.generation != Some(status.observed_generation);
    let Some(checked) = status.last_validation_time.filter(|_| !asked && !changed) else {
        return Some(Timestamp::UNIX_EPOCH);
    };
    let periods = [spec.backup_sync_period, spec.validation_frequency].map(|own| own.unwrap_or(default_period).get());
    // A sync renews locks in the last twentieth of a period before they would be too short, so two fall into that.
    let renewal = spec.lock_period().map(|period| (period.get() / 40).max(MIN_LOCK_CHECK));
    let period =
        periods.into_iter().filter(|period| !period.is_zero()).chain(renewal).min()?.max(Duration::from_secs(1));
    let is_down = status.phase == LocationPhase::Unavailable;
    Some(api::Duration::from(if is_down { period.min(RECHECK_UNAVAILABLE) } else { period }).after(checked.0))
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
        let locked = json!({"backupSyncPeriod": "0s", "validationFrequency": "0s", "objectLock": {"period": "80h"}});
        assert_eq!(wait(locked, "Available", 1, "a"), Some(7200));
    }
}
