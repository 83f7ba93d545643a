//! The summary of a Backup or Restore.

use jiff::Timestamp;
use kube::ResourceExt;

use crate::api::{self, Phase, RunObject, RunStatus, condition, labels};
use crate::controller::metadata::Metadata;
use crate::tenant::Owner;

/// The [`labels::VERIFY`] token with which a Schedule asks for verification.
pub(in crate::controller) const SCHEDULE_VERIFY_TOKEN: &str = "schedule";
const DEFAULT_TTL: api::Duration = api::Duration::from_secs(720 * 3600);

#[derive(Debug, Default, PartialEq)]
pub(in crate::controller) struct RunSummary {
    pub phase: Phase,
    pub owner: Option<Owner>,
    pub manual: bool,
    pub synced: bool,
    pub cancel: bool,
    pub deleted_at: Option<Timestamp>,
    /// Holds [`labels::RUN_FINALIZER`].
    pub has_finalizer: bool,
    /// Holds [`labels::OLD_GC_FINALIZER`].
    pub has_old_finalizer: bool,
    /// The schedule's name as a label value; empty for an ad hoc run.
    pub schedule: String,
    pub location: String,
    /// The backup that a Restore reads.
    pub source: String,
    pub started: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub locked_until: Option<Timestamp>,
    pub keep_forever: bool,
    /// Another program wrote it, and decides when it expires.
    pub foreign: bool,
    /// Made under a Schedule's retention rules.
    pub retained: bool,
    /// Made by hand, though it bears a schedule's label.
    pub ad_hoc: bool,
    /// Some of its stored data is known to be lost or corrupt.
    pub damaged: bool,
    /// A restore would refuse it for its signature.
    pub untrusted: bool,
    pub gc_failure: Option<String>,
    pub verify_pending: bool,
    /// When it was last verified, and whether it passed.
    pub verified: Option<(Timestamp, bool)>,
    /// The result of a Backup's latest restore test, without its message.
    pub tested: Option<Box<api::TestResult>>,
    /// A RestoreTest that only previews.
    pub dry_run: bool,
    /// A RestoreTest may still have scratch namespaces.
    pub owes_cleanup: bool,
    /// Present once the phase is final.
    pub totals: Option<Totals>,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::controller) struct Totals {
    pub ended: Timestamp,
    /// Why it could not start, or not run to the end.
    pub cause: String,
    pub items: u64,
    pub errors: u64,
    pub warnings: u64,
    pub bytes: u64,
    /// Attempted and completed.
    pub csi_snapshots: (u64, u64),
    pub disk_snapshots: (u64, u64),
    pub pvcs_without_data: u64,
}

impl RunSummary {
    /// Whether it has a commit record.
    pub fn is_stored(&self) -> bool {
        matches!(self.phase, Phase::Completed | Phase::PartiallyFailed)
    }

    /// Damaged, or not passed by its last verification.
    pub fn failed_verification(&self) -> bool {
        matches!(self.verified, Some((_, false)))
    }

    fn of_run(object: &impl RunObject, status: &RunStatus) -> Self {
        let holds = |name: &str| object.finalizers().iter().any(|finalizer| finalizer == name);
        let schedule = object.label(labels::SCHEDULE_NAME).unwrap_or_default();
        let ended = status.completion_timestamp.as_ref().map_or(object.created_at(), |time| time.0);
        Self {
            phase: status.phase(),
            owner: Owner::of(object),
            manual: object.is_marked(labels::MANUAL),
            synced: object.is_marked(labels::SYNCED),
            cancel: object.cancel_requested(),
            deleted_at: object.deleted_at(),
            has_finalizer: holds(labels::RUN_FINALIZER),
            has_old_finalizer: holds(labels::OLD_GC_FINALIZER),
            schedule: schedule.to_owned(),
            started: status.start_timestamp.as_ref().map(|time| time.0),
            totals: status.phase().is_final().then(|| Totals {
                ended,
                cause: api::clip(status.validation_errors.first().unwrap_or(&status.failure_reason), 256),
                items: status.progress.total_items,
                errors: status.errors,
                warnings: status.warnings,
                ..Totals::default()
            }),
            ..Self::default()
        }
    }

    pub(super) fn of_restore(restore: &api::Restore) -> Self {
        let status = restore.status.clone().unwrap_or_default();
        let labelled = || restore.label(labels::STORAGE_LOCATION).unwrap_or_default().to_owned();
        Self {
            location: Some(status.storage_location).filter(|name| !name.is_empty()).unwrap_or_else(labelled),
            schedule: labels::value(&restore.spec.schedule_name),
            source: restore.spec.backup_name.clone(),
            ..Self::of_run(restore, &status.run)
        }
    }

    pub(super) fn of_test(test: &api::RestoreTest) -> Self {
        let status = test.run_status().cloned().unwrap_or_default();
        Self {
            location: test.label(labels::STORAGE_LOCATION).unwrap_or_default().to_owned(),
            source: test.spec.backup_name.clone(),
            dry_run: test.spec.dry_run,
            owes_cleanup: status.owes_cleanup(),
            ..Self::of_run(test, &status)
        }
    }

    pub(super) fn of_backup(backup: &api::Backup) -> Self {
        let (spec, status) = (&backup.spec, backup.status.clone().unwrap_or_default());
        let mut run = Self::of_run(backup, &status.run);
        if let Some(totals) = &mut run.totals {
            totals.bytes = status.archive_bytes;
            totals.csi_snapshots = (status.volumes.csi_snapshots_attempted, status.volumes.csi_snapshots_completed);
            totals.pvcs_without_data = status.claims.total.saturating_sub(status.claims.with_data);
            totals.disk_snapshots = (status.volumes.disk_snapshots_attempted, status.volumes.disk_snapshots_completed);
        }
        // A backup that never started was given no expiration.
        let ttl = api::Duration::or_default(spec.ttl, DEFAULT_TTL).get();
        let unstarted_expiry = backup.created_at().checked_add(ttl).ok().filter(|_| !run.is_stored());
        let verification = status.verification.unwrap_or_default();
        let verified = status.run.conditions.iter().find(|old| old.type_ == condition::VERIFIED);
        let requested = backup.annotation(labels::VERIFY).filter(|token| !token.is_empty());
        let verify_pending = requested.is_some_and(|token| {
            let has_result = run.is_stored() || (run.phase.is_final() && token != SCHEDULE_VERIFY_TOKEN);
            has_result && token != verification.request
        });
        let untrusted = status.run.distrust().is_some();
        RunSummary {
            untrusted,
            location: spec.storage_location.clone(),
            expires: status.expiration.map(|time| time.0).or(unstarted_expiry),
            locked_until: backup.locked_until(None),
            // Deleting a forged backup would delete whichever snapshots it names, and it may be another cluster's.
            keep_forever: backup.is_marked(labels::KEEP) || (untrusted && !backup.is_marked(labels::ADOPTED)),
            foreign: backup.label(labels::FOREIGN).is_some() && !backup.is_marked(labels::ADOPTED),
            retained: backup.is_marked(labels::RETAINED),
            ad_hoc: backup.is_marked(labels::AD_HOC)
                || (!run.phase.is_final() && backup.annotation(labels::TICK) != backup.metadata.name.as_deref()),
            damaged: run.is_stored() && status.run.damage().is_some(),
            gc_failure: backup.label(labels::GC_FAILURE).map(str::to_owned),
            verify_pending,
            tested: status.test.map(|result| Box::new(api::TestResult { message: String::new(), ..result })),
            verified: verified.map(|verified| {
                let time = verification.completion_timestamp.as_ref().unwrap_or(&verified.last_transition_time);
                (time.0, verified.status == "True")
            }),
            ..run
        }
    }
}
