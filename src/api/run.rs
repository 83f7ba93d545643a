//! What Backups and Restores have in common.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};

use super::{Duration, Leasable};

api_enum! {
    /// Where a Backup or Restore is in its life.
    pub enum Phase {
        /// Not started. It may be waiting for a slot.
        New = "New",
        /// A runner is working on it.
        InProgress = "InProgress",
        /// Everything that was asked for was done.
        Completed = "Completed",
        /// It ran to the end, but some items failed.
        PartiallyFailed = "PartiallyFailed",
        /// It could not run to the end.
        Failed = "Failed",
        /// The spec is wrong, and nothing was done.
        FailedValidation = "FailedValidation",
        /// It was stopped on request.
        Cancelled = "Cancelled",
        /// Its stored data is being deleted.
        Deleting = "Deleting",
        /// It is no longer in its location, and Ark did not delete it.
        Missing = "Missing",
    }
}

impl Phase {
    /// Whether the run is over.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::New | Self::InProgress)
    }
}

api_struct! {
    /// The status of a run.
    pub struct RunStatus {
        /// New, InProgress, Completed, PartiallyFailed, Failed, FailedValidation, Cancelled, Deleting or Missing.
        pub phase: Option<Phase>,
        /// Queued while it waits for a slot, Finished once the phase is final, Completed if that phase is Completed,
        /// on a Backup, Trusted, Verified and Tested, and on a RestoreTest, CleanedUp.
        pub conditions: Vec<Condition>,
        /// Everything that is wrong with the spec.
        pub validation_errors: Vec<String>,
        /// Why the run ended as Failed or Cancelled.
        pub failure_reason: String,
        /// The number of warnings.
        pub warnings: u64,
        /// The number of errors.
        pub errors: u64,
        /// The first errors, then the first warnings. The results file has them all.
        pub problems: Vec<String>,
        /// When a runner started on it.
        pub start_timestamp: Option<Time>,
        /// When the run ended.
        pub completion_timestamp: Option<Time>,
        /// The ID of that runner's attempt.
        pub attempt: String,
        /// When that runner last showed that it is alive.
        pub heartbeat: Option<Time>,
        /// How far the run has come.
        pub progress: Progress,
        /// How many hooks ran.
        pub hook_status: HookStatus,
    }
}

api_struct! {
    /// How far a run has come. Totals can grow while it runs.
    pub struct Progress {
        /// Objects to save or restore.
        pub total_items: u64,
        /// Objects saved, in a Backup.
        pub items_backed_up: u64,
        /// Objects dealt with, in a Restore.
        pub items_restored: u64,
        /// Bytes of volume data to copy.
        pub total_bytes: u64,
        /// Bytes of volume data copied.
        pub bytes_done: u64,
        /// A mover or helper pod that has yet to start, and why.
        pub waiting_for: String,
    }
}

api_struct! {
    /// How many hooks a run has executed.
    pub struct HookStatus {
        /// Hooks that were tried.
        pub hooks_attempted: u64,
        /// Hooks that failed or timed out.
        pub hooks_failed: u64,
    }
}

api_struct! {
    /// A run's changes to the Job template. The image, account and volumes are the operator's alone.
    pub struct JobOptions {
        /// Requests and limits of the runner.
        pub resources: Option<ResourceRequirements>,
        /// How long the Job may run.
        pub timeout: Option<Duration>,
        /// Labels that the node must have.
        pub node_selector: BTreeMap<String, String>,
        /// Taints that the Job tolerates.
        pub tolerations: Vec<Toleration>,
        /// The priority class of the Job's pod.
        pub priority_class_name: String,
    }
}

api_struct! {
    /// A ConfigMap in Ark's namespace.
    pub struct ConfigMapReference {
        /// Empty: ConfigMaps are in the core group.
        pub api_group: Option<String>,
        /// `configmap`, in any letter case.
        pub kind: String,
        /// The ConfigMap's name.
        pub name: String,
    }
}

/// The types of condition that Ark sets.
pub(crate) mod condition {
    pub const QUEUED: &str = "Queued";
    /// Set before a backup is committed. Without it, `finalize` knows that no commit can still arrive.
    pub const COMMITTING: &str = "Committing";
    pub const FINISHED: &str = "Finished";
    pub const COMPLETED: &str = "Completed";
    pub const VERIFIED: &str = "Verified";
    /// False if a restore would refuse the backup for its signature, and Unknown if there is no key to go by.
    pub const TRUSTED: &str = "Trusted";
    pub const READY: &str = "Ready";
    pub const TESTED: &str = "Tested";
    /// False on a RestoreTest for as long as its scratch namespaces or disks may exist.
    pub const CLEANED_UP: &str = "CleanedUp";

    /// The reason of a Verified condition that is false because stored data is known to be lost or corrupt.
    pub const DAMAGED: &str = "Damaged";
    /// The reason of a CleanedUp condition that stays false, because every try has failed.
    pub const GIVEN_UP: &str = "CleanupFailed";
}

/// Sets a condition. Its time moves only when its truth changes, so setting it again is no change.
pub(crate) fn set_condition(conditions: &mut Vec<Condition>, kind: &str, holds: bool, reason: &str, message: &str) {
    let mut new = Condition {
        type_: kind.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: clip(message, 512),
        last_transition_time: now(),
        observed_generation: None,
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}

/// Marks any piece of work as over. `kubectl wait` takes one condition, so Finished is there to end a wait either way.
pub(super) fn set_outcome(conditions: &mut Vec<Condition>, succeeded: bool, reason: &str, message: &str) {
    set_condition(conditions, condition::FINISHED, true, reason, "");
    set_condition(conditions, condition::COMPLETED, succeeded, reason, message);
}

/// The present, in the whole seconds that the API server keeps.
pub(crate) fn now() -> Time {
    let now = jiff::Timestamp::now();
    Time(jiff::Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// Shortens text to `limit` bytes, so that a status stays small whatever a server or hook has said.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))])
}

impl RunStatus {
    /// The phase. A blank one means New.
    pub fn phase(&self) -> Phase {
        self.phase.unwrap_or_default()
    }

    fn begin(&mut self, attempt: &str) {
        self.phase = Some(Phase::InProgress);
        attempt.clone_into(&mut self.attempt);
        (self.start_timestamp, self.heartbeat) = (Some(now()), Some(now()));
        self.conditions.retain(|old| old.type_ != condition::QUEUED);
    }

    /// Ends the run. `reason` says why it was not Completed, and is otherwise empty.
    pub(crate) fn finish(&mut self, phase: Phase, reason: &str) {
        self.phase = Some(phase);
        self.completion_timestamp = Some(now());
        self.heartbeat = None;
        self.progress.waiting_for.clear();
        if matches!(phase, Phase::Failed | Phase::Cancelled) {
            self.failure_reason = clip(reason, 1024);
        }
        self.conditions.retain(|old| ![condition::QUEUED, condition::COMMITTING].contains(&&*old.type_));
        set_outcome(&mut self.conditions, phase == Phase::Completed, phase.as_str(), reason);
    }

    /// Says that the stored backup is gone.
    pub(crate) fn set_missing(&mut self, message: &str) {
        self.phase = Some(Phase::Missing);
        for kind in [condition::COMPLETED, condition::VERIFIED] {
            set_condition(&mut self.conditions, kind, false, Phase::Missing.as_str(), message);
        }
    }

    pub(crate) fn set_damaged(&mut self, message: &str) {
        set_condition(&mut self.conditions, condition::VERIFIED, false, condition::DAMAGED, message);
    }

    /// What is known to be lost or corrupt in a stored backup.
    pub(crate) fn damage(&self) -> Option<&str> {
        let damaged = self.conditions.iter().find(|c| c.type_ == condition::VERIFIED && c.reason == condition::DAMAGED);
        damaged.map(|condition| condition.message.as_str())
    }

    /// Why a restore would refuse a stored backup for its signature.
    pub(crate) fn distrust(&self) -> Option<&str> {
        let untrusted = self.conditions.iter().find(|c| c.type_ == condition::TRUSTED && c.status == "False");
        untrusted.map(|condition| condition.message.as_str())
    }

    /// Whether a restore test may have scratch namespaces that Ark is yet to remove.
    pub(crate) fn owes_cleanup(&self) -> bool {
        let cleaned = self.conditions.iter().find(|c| c.type_ == condition::CLEANED_UP);
        cleaned.is_some_and(|c| c.status == "False" && c.reason != condition::GIVEN_UP)
    }

    /// Ends the run as FailedValidation.
    pub(crate) fn reject(&mut self, errors: &[String]) {
        self.validation_errors = errors.iter().take(20).map(|error| clip(error, 320)).collect();
        self.finish(Phase::FailedValidation, &errors.join("; "));
    }
}

/// A Backup, a Restore or a RestoreTest.
pub(crate) trait RunObject: Leasable {
    /// The `ark-run` subcommand that runs it.
    const SUBCOMMAND: &'static str;

    fn run_status(&self) -> Option<&RunStatus>;

    fn run_status_mut(&mut self) -> &mut RunStatus;

    /// Copies the whole status, with the fields of the kind's own.
    fn take_status_from(&mut self, other: &Self);

    fn set_cancel(&mut self, cancel: bool);

    fn job_options(&self) -> &JobOptions;

    fn phase(&self) -> Phase {
        self.run_status().map(RunStatus::phase).unwrap_or_default()
    }
}

macro_rules! run_object {
    ($kind:ty, $subcommand:literal) => {
        impl $kind {
            /// The phase. A blank one means New.
            pub fn phase(&self) -> Phase {
                RunObject::phase(self)
            }
        }

        impl Leasable for $kind {
            fn is_new(&self) -> bool {
                self.phase() == Phase::New
            }

            fn is_final(&self) -> bool {
                self.phase().is_final()
            }

            fn attempt(&self) -> &str {
                self.run_status().map_or("", |status| &status.attempt)
            }

            fn begin(&mut self, attempt: &str) {
                self.run_status_mut().begin(attempt);
            }

            fn cancel_requested(&self) -> bool {
                self.spec.cancel
            }
        }

        impl RunObject for $kind {
            const SUBCOMMAND: &'static str = $subcommand;

            fn run_status(&self) -> Option<&RunStatus> {
                self.status.as_ref().map(|status| &status.run)
            }

            fn run_status_mut(&mut self) -> &mut RunStatus {
                &mut self.status.get_or_insert_default().run
            }

            fn set_cancel(&mut self, cancel: bool) {
                self.spec.cancel = cancel;
            }

            fn take_status_from(&mut self, other: &Self) {
                self.status.clone_from(&other.status);
            }

            fn job_options(&self) -> &JobOptions {
                &self.spec.job
            }
        }
    };
}

run_object!(super::Backup, "backup");
run_object!(super::Restore, "restore");
run_object!(super::RestoreTest, "test");
