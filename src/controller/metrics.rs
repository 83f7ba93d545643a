//! Prometheus metrics, under Velero's names with the prefix `ark_`.
//!
//! Counters count the changes that the leader sees. Gauges are computed from the cache, so a restart changes none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use super::cache::Cache;
use super::job::Subcommand;
use super::key::{Key, Kind};
use super::options::Options;
use super::summary::{RunSummary, Summary, Totals};
use crate::api::{LocationPhase, Phase, Verdict, labels};
use crate::threads::lock;

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

const SCHEDULE_COUNTERS: &[(&str, &str)] = &[
    ("backup_attempt", "Backups that ended, in any phase"),
    ("backup_success", "Backups that ended Completed"),
    ("backup_partial_failure", "Backups that ended PartiallyFailed"),
    ("backup_failure", "Backups that ended Failed"),
    ("backup_validation_failure", "Backups that ended FailedValidation"),
    ("backup_warning", "Backups that ended with warnings"),
    ("backup_deletion_attempt", "Deletions that ended"),
    ("backup_deletion_success", "Deletions that succeeded"),
    ("backup_deletion_failure", "Deletions that were refused or failed"),
    ("backup_verification_success", "Verifications that passed"),
    ("backup_verification_failure", "Verifications that did not pass"),
    ("restore_attempt", "Restores that ended, in any phase"),
    ("restore_success", "Restores that ended Completed"),
    ("restore_partial_failure", "Restores that ended PartiallyFailed"),
    ("restore_failed", "Restores that ended Failed"),
    ("restore_validation_failed", "Restores that ended FailedValidation"),
    ("restore_test_success", "RestoreTests that ended Completed"),
    ("restore_test_failure", "RestoreTests that failed, with or without a verdict on their backup"),
    ("csi_snapshot_attempt", "CSI snapshots requested"),
    ("csi_snapshot_success", "CSI snapshots that became ready"),
    ("csi_snapshot_failure", "CSI snapshots that did not become ready"),
    ("volume_snapshot_attempt", "Disk snapshots asked of plugins"),
    ("volume_snapshot_success", "Disk snapshots that plugins took"),
    ("volume_snapshot_failure", "Disk snapshots that plugins did not take"),
];

const OTHER_COUNTERS: &[(&str, &str)] = &[
    ("repo_maintenance_success", "Repository maintenance runs that succeeded"),
    ("repo_maintenance_failure", "Repository maintenance runs that failed"),
    ("volume_copy", "File copies of volumes that ended"),
    ("reconcile", "Reconciliations"),
];

const GAUGES: &[(&str, &str)] = &[
    ("backup_total", "Backup objects"),
    ("restore_total", "Restore objects"),
    ("backup_last_successful_timestamp", "When the newest Completed backup ended, unless it failed verification"),
    ("backup_last_status", "1 if the latest backup that ended was Completed"),
    ("restore_last_status", "1 if the latest restore that ended was Completed"),
    ("backup_tarball_size_bytes", "The archive size of the newest stored backup"),
    ("backup_items_total", "Items in the newest stored backup"),
    ("backup_items_errors", "Errors in the newest stored backup"),
    ("backup_claims_without_data", "Bound PVCs whose data the newest stored backup lacks"),
    ("backup_last_verification_status", "1 if the latest verification passed"),
    ("backup_last_test_status", "1 if the latest restore test passed, in whole or in part"),
    ("backup_last_test_partial", "1 if the latest restore test passed only in part"),
    ("backup_last_passed_test_timestamp", "When a restore test last passed"),
    ("backup_test_restore_seconds", "How long that test took to restore the objects and volume data"),
    ("backup_test_recovery_seconds", "How long it took until the workloads were ready too"),
    ("backup_damaged", "Stored backups that rely on lost or corrupt data"),
    ("backup_missing", "Backups that have vanished from their location, though Ark did not delete them"),
    ("repo_ready", "0 if the repository cannot be opened or needs a repair"),
    ("backup_location_status_gauge", "1 if the location is Available, 0 if Unavailable"),
    ("backup_location_lock_period_seconds", "The least time that the location's object locks should have left, or 0"),
    ("backup_location_locked_until_timestamp", "When its object locks run out unless renewed; 0 before they are set"),
    ("schedule_expected_interval_seconds", "The longest gap between the ticks of a schedule that should be firing"),
    ("schedule_test_interval_seconds", "The time between the restore tests of a schedule that should be firing"),
    ("schedule_created_timestamp", "When the schedule was created"),
    ("schedule_valid", "0 if the schedule failed validation"),
    ("runs_queued", "Backups and Restores that wait for a slot"),
    ("jobs_active", "Jobs that have not ended"),
    ("reconcile_queue_depth", "Objects that are due to be reconciled"),
    ("leader", "1 if this server holds the lease"),
];

pub(super) struct Metrics {
    /// Held while gauges are recomputed, so that no scrape sees half of them.
    registry: Mutex<Registry>,
    counters: HashMap<&'static str, Family<Labels, Counter>>,
    gauges: HashMap<&'static str, Family<Labels, Gauge>>,
    backup_duration: Histograms,
    maintenance_duration: Histograms,
    reconcile_duration: Histograms,
    /// A deletion ends by removing its Backup, so the schedule is noted when the request appears.
    deleting: Mutex<HashMap<String, String>>,
}

fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

fn long_buckets() -> Histogram {
    Histogram::new([1.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 180.0, 240.0].map(|minutes| minutes * 60.0))
}

fn short_buckets() -> Histogram {
    Histogram::new([0.001, 0.01, 0.1, 1.0, 10.0])
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("ark");
        let (mut counters, mut gauges) = (HashMap::new(), HashMap::new());
        for (name, help) in SCHEDULE_COUNTERS.iter().chain(OTHER_COUNTERS) {
            registry.register(*name, *help, Family::clone(counters.entry(*name).or_default()));
        }
        for (name, help) in GAUGES {
            registry.register(*name, *help, Family::clone(gauges.entry(*name).or_default()));
        }
        let mut histogram = |name: &str, help: &str, buckets: fn() -> Histogram| {
            let family = Histograms::new_with_constructor(buckets);
            registry.register(name, help, family.clone());
            family
        };
        Self {
            backup_duration: histogram("backup_duration_seconds", "How long stored backups took", long_buckets),
            maintenance_duration: histogram(
                "repo_maintenance_duration_seconds",
                "How long maintenance took",
                long_buckets,
            ),
            reconcile_duration: histogram("reconcile_duration_seconds", "How long reconciling took", short_buckets),
            registry: Mutex::new(registry),
            counters,
            gauges,
            deleting: Mutex::default(),
        }
    }

    /// The OpenMetrics text.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &lock(&self.registry))?;
        Ok(text)
    }

    fn add(&self, name: &str, labels: &Labels, count: u64) {
        if let Some(family) = self.counters.get(name) {
            family.get_or_create(labels).inc_by(count);
        }
    }

    fn set(&self, name: &str, labels: &Labels, value: impl TryInto<i64>) {
        if let Some(family) = self.gauges.get(name) {
            family.get_or_create(labels).set(value.try_into().unwrap_or(i64::MAX));
        }
    }

    pub fn reconciled(&self, kind: &str, result: &str, took: Duration, backlog: usize) {
        self.add("reconcile", &vec![("kind", kind.to_owned()), ("result", result.to_owned())], 1);
        self.reconcile_duration.get_or_create(&label("kind", kind)).observe(took.as_secs_f64());
        self.set("reconcile_queue_depth", &Labels::new(), backlog);
    }

    /// Counts a change of summary.
    pub fn count(&self, key: &Key, old: Option<&Summary>, new: &Summary, cache: &Cache) {
        let outcome = |good: bool| if good { "success" } else { "failure" };
        match (old, new) {
            (Some(Summary::Run(old)), Summary::Run(new)) => {
                if let (None, Some(totals), false) = (&old.totals, &new.totals, new.synced || new.dry_run) {
                    self.count_run(key.kind, new, totals, cache);
                }
                if let (true, false, Some((_, passed))) = (old.verify_pending, new.verify_pending, new.verified) {
                    self.add(
                        &format!("backup_verification_{}", outcome(passed)),
                        &label("schedule", &series(new, cache)),
                        1,
                    );
                }
            }
            (None, Summary::Deletion { backup, processed: false, .. }) => {
                if let Some(run) = cache.run(&Kind::Backup.named(backup)) {
                    lock(&self.deleting).insert(key.name.clone(), series(run, cache));
                }
            }
            (
                Some(Summary::Deletion { processed: false, .. }),
                Summary::Deletion { backup, processed: true, failed, .. },
            ) if !backup.is_empty() => {
                let schedule = label("schedule", &lock(&self.deleting).remove(&key.name).unwrap_or_default());
                self.add("backup_deletion_attempt", &schedule, 1);
                self.add(&format!("backup_deletion_{}", outcome(!failed)), &schedule, 1);
            }
            (
                Some(Summary::VolumeCopy { finished: false, .. }),
                Summary::VolumeCopy { finished: true, succeeded: Some(succeeded), .. },
            ) => {
                let labels = vec![("kind", key.kind.to_string()), ("result", outcome(*succeeded).to_owned())];
                self.add("volume_copy", &labels, 1);
            }
            (Some(Summary::Repository { latest: old, .. }), Summary::Repository { latest: Some(new), .. })
                if old.as_ref() != Some(new) =>
            {
                let repository = label("repository_name", &key.name);
                self.add(&format!("repo_maintenance_{}", outcome(new.succeeded)), &repository, 1);
                self.maintenance_duration.get_or_create(&repository).observe(new.seconds as f64);
            }
            _ => {}
        }
    }

    fn count_run(&self, kind: Kind, run: &RunSummary, totals: &Totals, cache: &Cache) {
        let schedule = label("schedule", &series(run, cache));
        if kind == Kind::RestoreTest {
            self.add("restore_test_success", &schedule, u64::from(run.phase == Phase::Completed));
            let failed = !matches!(run.phase, Phase::Completed | Phase::Cancelled);
            return self.add("restore_test_failure", &schedule, u64::from(failed));
        }
        let (prefix, failed) = if kind == Kind::Backup { ("backup", "failure") } else { ("restore", "failed") };
        self.add(&format!("{prefix}_attempt"), &schedule, 1);
        match run.phase {
            Phase::Completed => self.add(&format!("{prefix}_success"), &schedule, 1),
            Phase::PartiallyFailed => self.add(&format!("{prefix}_partial_failure"), &schedule, 1),
            Phase::Failed => self.add(&format!("{prefix}_{failed}"), &schedule, 1),
            Phase::FailedValidation => self.add(&format!("{prefix}_validation_{failed}"), &schedule, 1),
            _ => {}
        }
        if kind != Kind::Backup {
            return;
        }
        self.add("backup_warning", &schedule, u64::from(totals.warnings > 0));
        for (kind, (attempted, completed)) in [("csi", totals.csi_snapshots), ("volume", totals.disk_snapshots)] {
            self.add(&format!("{kind}_snapshot_attempt"), &schedule, attempted);
            self.add(&format!("{kind}_snapshot_success"), &schedule, completed);
            self.add(&format!("{kind}_snapshot_failure"), &schedule, attempted.saturating_sub(completed));
        }
        if let Some(started) = run.started.filter(|_| run.is_stored()) {
            self.backup_duration.get_or_create(&schedule).observe(totals.ended.duration_since(started).as_secs_f64());
        }
    }

    /// Only the leader has a `backlog`.
    pub fn compute_gauges(&self, cache: &Cache, options: &Options, runs_queued: usize, backlog: Option<usize>) {
        let _no_scrapes = lock(&self.registry);
        self.gauges.values().for_each(Family::clear);
        let none = Labels::new();
        self.set("backup_total", &none, cache.of_kind(Kind::Backup).count());
        self.set("restore_total", &none, cache.of_kind(Kind::Restore).count());
        self.set("runs_queued", &none, runs_queued);
        self.set("reconcile_queue_depth", &none, backlog.unwrap_or_default());
        self.set("leader", &none, backlog.is_some());
        for subcommand in Subcommand::iter() {
            let active = cache.jobs().filter(|(_, job)| job.subcommand == Some(subcommand) && job.end.is_none());
            self.set("jobs_active", &label("verb", &subcommand.to_string()), active.count());
        }
        for (name, location) in cache.locations().filter(|(_, location)| location.phase != LocationPhase::Unknown) {
            let available = location.phase == LocationPhase::Available;
            self.set("backup_location_status_gauge", &label("backup_location_name", name), available);
        }
        for (name, location) in cache.locations() {
            let period = location.lock_period.unwrap_or_default();
            let (name, until) = (label("backup_location_name", name), location.locked_until.unwrap_or_default());
            self.set("backup_location_lock_period_seconds", &name, period.get().as_secs());
            self.set("backup_location_locked_until_timestamp", &name, until.as_second());
        }
        for (key, entry) in cache.of_kind(Kind::BackupRepository) {
            self.set(
                "repo_ready",
                &label("repository_name", &key.name),
                matches!(entry.summary, Summary::Repository { ready: true, .. }),
            );
        }
        self.schedule_gauges(cache, options);
        for kind in [Kind::Backup, Kind::Restore] {
            let mut by_schedule = BTreeMap::<_, Vec<_>>::new();
            for (_, _, run) in cache.runs(kind) {
                by_schedule
                    .entry(series(run, cache))
                    .or_default()
                    .extend(run.totals.as_ref().map(|totals| (run, totals)));
            }
            for (schedule, mut runs) in by_schedule {
                runs.sort_by_key(|(run, totals)| std::cmp::Reverse((totals.ended, run.started)));
                self.run_gauges(kind, &label("schedule", &schedule), &runs);
            }
        }
    }

    fn schedule_gauges(&self, cache: &Cache, options: &Options) {
        // `increase()` misses the first event of a series that did not start at zero.
        let start_at_zero =
            |schedule: &Labels| SCHEDULE_COUNTERS.iter().for_each(|(name, _)| self.add(name, schedule, 0));
        start_at_zero(&label("schedule", ""));
        for (key, entry) in cache.of_kind(Kind::Schedule) {
            let name = label("schedule", &labels::value(&key.name));
            start_at_zero(&name);
            self.set("schedule_created_timestamp", &name, entry.created.as_second());
            let Summary::Schedule(schedule) = &entry.summary else {
                self.set("schedule_valid", &name, false);
                continue;
            };
            self.set("schedule_valid", &name, !schedule.invalid);
            if let Some(interval) = schedule.interval_seconds.filter(|_| !schedule.paused && !options.restore_only) {
                self.set("schedule_expected_interval_seconds", &name, interval);
                if let Some(interval) = schedule.test_interval_seconds {
                    self.set("schedule_test_interval_seconds", &name, interval);
                }
            }
        }
    }

    fn run_gauges(&self, kind: Kind, schedule: &Labels, newest_first: &[(&RunSummary, &Totals)]) {
        // A forged backup must not pass for the schedule's last success.
        let counts = |run: &RunSummary| match run.phase {
            Phase::Cancelled | Phase::Deleting => false,
            _ => !(run.untrusted && run.is_stored()),
        };
        let runs = || newest_first.iter().filter(|(run, _)| counts(run));
        let last_status = if kind == Kind::Backup { "backup_last_status" } else { "restore_last_status" };
        if let Some((run, _)) = runs().next() {
            self.set(last_status, schedule, run.phase == Phase::Completed);
        }
        if kind != Kind::Backup {
            return;
        }
        self.set("backup_damaged", schedule, runs().filter(|(run, _)| run.damaged).count());
        self.set("backup_missing", schedule, runs().filter(|(run, _)| run.phase == Phase::Missing).count());
        if let Some((_, totals)) = runs().find(|(run, _)| run.phase == Phase::Completed && !run.failed_verification()) {
            self.set("backup_last_successful_timestamp", schedule, totals.ended.as_second());
        }
        if let Some((_, totals)) = runs().find(|(run, _)| run.is_stored()) {
            self.set("backup_tarball_size_bytes", schedule, totals.bytes);
            self.set("backup_items_total", schedule, totals.items);
            self.set("backup_items_errors", schedule, totals.errors);
            self.set("backup_claims_without_data", schedule, totals.pvcs_without_data);
        }
        if let Some((_, passed)) = runs().filter(|(run, _)| run.is_stored()).filter_map(|(run, _)| run.verified).max() {
            self.set("backup_last_verification_status", schedule, passed);
        }
        let mut tests: Vec<_> =
            runs().filter(|(run, _)| run.is_stored()).filter_map(|(run, _)| run.tested.as_deref()).collect();
        tests.sort_by_key(|test| test.completion_timestamp.clone());
        if let Some(test) = tests.last() {
            self.set("backup_last_test_status", schedule, test.passed());
            self.set("backup_last_test_partial", schedule, test.verdict == Verdict::PartlyPassed);
        }
        if let Some(test) = tests.iter().rfind(|test| test.passed()) {
            let time = test.completion_timestamp.as_ref().map_or(0, |time| time.0.as_second());
            self.set("backup_last_passed_test_timestamp", schedule, time);
            self.set("backup_test_restore_seconds", schedule, test.restore_seconds);
            if let Some(seconds) = test.recovery_seconds {
                self.set("backup_test_recovery_seconds", schedule, seconds);
            }
        }
    }
}

/// A run's label `schedule`. A tenant's ad hoc runs must neither raise nor clear the admin's alerts, and the names that
/// it makes up must add no series.
fn series(run: &RunSummary, cache: &Cache) -> String {
    match &run.owner {
        Some(owner) if cache.get(&Kind::Schedule.named(&run.schedule)).is_none() => format!("{}.", owner.namespace),
        _ => run.schedule.clone(),
    }
}
