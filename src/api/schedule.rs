//! The Schedule kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{BackupSpec, ScheduledTest};

api_struct! {
    /// When to back up, what, and which backups to keep.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "Schedule", namespaced, status = "ScheduleStatus")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Creates Backups on a timetable.")]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule"))]
    #[kube(printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"))]
    #[kube(printcolumn(name = "Last Backup", type_ = "date", json_path = ".status.lastBackup"))]
    #[kube(printcolumn(name = "Next Backup", type_ = "string", json_path = ".status.nextBackup"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct ScheduleSpec {
        /// Five cron fields, a name such as `@daily`, or `@every 6h`. May start with `CRON_TZ=<zone>`.
        pub schedule: String,
        /// The time zone of the cron line, such as `Europe/Berlin`. Defaults to UTC.
        pub time_zone: String,
        /// The spec of each Backup.
        pub template: BackupSpec,
        /// Create no backups. Ticks that pass meanwhile are not made up for.
        pub paused: bool,
        /// What a tick does while the last backup still runs: Forbid (the default), Allow or Replace.
        pub concurrency_policy: ConcurrencyPolicy,
        /// Skip a tick that could not be acted on within this many seconds.
        pub starting_deadline_seconds: Option<u32>,
        /// Which backups to keep.
        pub retention: Option<Retention>,
        /// Verify each backup once it is stored.
        pub verify: bool,
        /// Test the newest backup at intervals, by restoring it into scratch namespaces.
        pub restore_test: Option<ScheduledTest>,
        /// Delete the Backup objects, though not their stored data, with the Schedule.
        pub use_owner_references_in_backup: Option<bool>,
        /// Skip a tick that is due now. Ark sets this back to false.
        pub skip_immediately: Option<bool>,
    }
}

api_enum! {
    /// What a tick does while the schedule's last backup still runs.
    pub enum ConcurrencyPolicy {
        /// Wait for it.
        Forbid = "Forbid",
        /// Start another beside it.
        Allow = "Allow",
        /// Cancel it and start another.
        Replace = "Replace",
    }
}

api_struct! {
    /// Which of a schedule's backups to keep. A backup stays if any rule wants it.
    pub struct Retention {
        /// The newest this many.
        pub keep_last: u32,
        /// The newest of each of this many hours.
        pub keep_hourly: u32,
        /// The newest of each of this many days.
        pub keep_daily: u32,
        /// The newest of each of this many weeks.
        pub keep_weekly: u32,
        /// The newest of each of this many months.
        pub keep_monthly: u32,
        /// The newest of each of this many years.
        pub keep_yearly: u32,
    }
}

api_enum! {
    /// Whether a Schedule is in force.
    pub enum SchedulePhase {
        /// Not looked at yet.
        New = "New",
        /// Valid.
        Enabled = "Enabled",
        /// The spec is wrong.
        FailedValidation = "FailedValidation",
    }
}

api_struct! {
    /// The state of a Schedule.
    pub struct ScheduleStatus {
        /// New, Enabled or FailedValidation.
        pub phase: SchedulePhase,
        /// The Ready condition.
        pub conditions: Vec<Condition>,
        /// Everything that is wrong with the spec.
        pub validation_errors: Vec<String>,
        /// The last tick that made a backup.
        pub last_backup: Option<Time>,
        /// Ticks up to this time were passed over.
        pub last_skipped: Option<Time>,
        /// The next tick.
        pub next_backup: Option<Time>,
        /// When the last RestoreTest was created.
        pub last_test: Option<Time>,
    }
}
