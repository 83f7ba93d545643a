//! The little that the controller remembers of each object.
//!
//! A view leaves out progress and heartbeats, so a change of view is a change that may need a decision.

use anyhow::Result;
use jiff::Timestamp;

use super::cron::Timetable;
use super::job::state::{JobView, PodView};
use super::object::{Kind, Object};
use super::reconcile::{expiry::EXPIRED, schedule::VERIFY_TOKEN};
use crate::api::{self, Phase, RunStatus, condition, labels};

#[derive(Debug, PartialEq)]
pub(super) enum View {
    Run(Box<RunView>),
    Location(LocationView),
    Schedule(Box<ScheduleView>),
    Deletion {
        backup: String,
        processed: bool,
        failed: bool,
        expiry: bool,
    },
    Mover {
        finished: bool,
        succeeded: bool,
        cancel: bool,
    },
    Repository {
        latest: Option<Maintenance>,
        ready: bool,
    },
    Config(Box<api::ConfigSpec>),
    /// An object on which nothing else depends.
    Other,
    Job(JobView),
    Pod(PodView),
    Malformed(String),
}

/// A Backup or a Restore.
#[derive(Debug, Default, PartialEq)]
pub(super) struct RunView {
    pub phase: Phase,
    pub manual: bool,
    pub synced: bool,
    pub cancel: bool,
    pub deleted_at: Option<Timestamp>,
    /// Holds [`labels::RUN_FINALIZER`].
    pub held: bool,
    /// Holds [`labels::OLD_GC_FINALIZER`].
    pub held_by_old_gc: bool,
    /// The schedule's name as a label value; empty for an ad hoc run.
    pub schedule: String,
    pub location: String,
    /// The backup that a Restore reads.
    pub source: String,
    pub started: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub keep_forever: bool,
    /// Another program wrote it, and still decides its fate.
    pub foreign: bool,
    /// Made under a Schedule's retention rules.
    pub retained: bool,
    /// Made by hand, though it bears a schedule's label.
    pub ad_hoc: bool,
    /// Some of its stored data is known to be lost or corrupt.
    pub damaged: bool,
    pub gc_failure: Option<String>,
    pub verify_pending: bool,
    /// When it was last verified, and whether it passed.
    pub verified: Option<(Timestamp, bool)>,
    /// Present once the phase is final.
    pub totals: Option<Totals>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Totals {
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
    pub claims_without_data: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct LocationView {
    pub read_only: bool,
    pub default: bool,
    pub phase: api::LocationPhase,
    pub folder: Option<Folder>,
}

/// Where a `filesystem` location keeps its files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Folder {
    Claim(String),
    Path(String),
}

#[derive(Debug, PartialEq)]
pub(super) struct ScheduleView {
    pub paused: bool,
    /// Absent when the cron line is wrong.
    pub zone: Option<jiff::tz::TimeZone>,
    pub interval_seconds: Option<i64>,
    pub invalid: bool,
    pub retention: Option<api::Retention>,
    pub has_ttl: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Maintenance {
    pub ended: Timestamp,
    pub seconds: i64,
    pub succeeded: bool,
}

const DEFAULT_TTL: std::time::Duration = std::time::Duration::from_secs(720 * 3600);

impl View {
    pub fn of(object: &Object) -> Self {
        Self::read(object).unwrap_or_else(|error| Self::Malformed(format!("{error:#}")))
    }

    fn read(object: &Object) -> Result<Self> {
        Ok(match object.key.kind {
            Kind::Backup => Self::Run(Box::new(RunView::of_backup(object, object.parse()?))),
            Kind::Restore => Self::Run(Box::new(RunView::of_restore(object, object.parse()?))),
            Kind::Location => Self::Location(LocationView::of(object.parse()?)),
            Kind::Schedule => Self::Schedule(Box::new(ScheduleView::of(object.parse()?))),
            Kind::Config => Self::Config(Box::new(object.parse::<api::Config>()?.spec)),
            Kind::Deletion => {
                let request: api::DeleteBackupRequest = object.parse()?;
                let status = request.status.unwrap_or_default();
                let processed = status.phase == api::RequestPhase::Processed;
                let (failed, expiry) = (!status.errors.is_empty(), object.is_marked(EXPIRED));
                Self::Deletion { backup: request.spec.backup_name, processed, failed, expiry }
            }
            Kind::VolumeBackup | Kind::VolumeRestore => {
                let phase = object.text("status/phase");
                Self::Mover {
                    finished: matches!(phase, "Completed" | "Failed" | "Canceled"),
                    succeeded: phase == "Completed",
                    cancel: object.json["spec"]["cancel"] == true,
                }
            }
            Kind::Repository => Self::Repository {
                latest: Maintenance::latest(object),
                ready: object.text("status/phase") != api::RepositoryPhase::NotReady.as_str(),
            },
            Kind::Download | Kind::SnapshotLocation => Self::Other,
            Kind::Job => Self::Job(JobView::of(object)),
            Kind::Pod => Self::Pod(PodView::of(object)),
        })
    }

    /// Whether nothing is left to do, so that reconciling needs no request.
    pub fn is_settled(&self) -> bool {
        match self {
            Self::Run(run) => run.phase.is_final() && !run.held && !run.held_by_old_gc && !run.verify_pending,
            Self::Mover { finished, .. } => *finished,
            _ => false,
        }
    }
}

impl RunView {
    /// Whether a commit record stands behind it.
    pub fn is_stored(&self) -> bool {
        matches!(self.phase, Phase::Completed | Phase::PartiallyFailed)
    }

    /// Damaged, or not passed by its last verification.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.verified, Some((_, false)))
    }

    fn of_run(object: &Object, status: &RunStatus, cancel: bool) -> Self {
        let holds = |name: &str| object.finalizers().iter().any(|finalizer| finalizer == name);
        let schedule = object.label(labels::SCHEDULE_NAME).unwrap_or_default();
        let ended = status.completion_timestamp.as_ref().map_or(object.created(), |time| time.0);
        Self {
            phase: status.phase(),
            manual: object.is_marked(labels::MANUAL),
            synced: object.is_marked(labels::SYNCED),
            cancel,
            deleted_at: object.meta.deletion_timestamp.as_ref().map(|time| time.0),
            held: holds(labels::RUN_FINALIZER),
            held_by_old_gc: holds(labels::OLD_GC_FINALIZER),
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

    fn of_restore(object: &Object, restore: api::Restore) -> Self {
        let status = restore.status.unwrap_or_default();
        let run = Self::of_run(object, &status.run, restore.spec.cancel);
        let named = || object.label(labels::STORAGE_LOCATION).unwrap_or_default().to_owned();
        let location = Some(status.storage_location).filter(|name| !name.is_empty()).unwrap_or_else(named);
        Self { location, schedule: labels::value(&restore.spec.schedule_name), source: restore.spec.backup_name, ..run }
    }

    fn of_backup(object: &Object, backup: api::Backup) -> Self {
        let (spec, status) = (backup.spec, backup.status.unwrap_or_default());
        let mut run = Self::of_run(object, &status.run, spec.cancel);
        if let Some(totals) = &mut run.totals {
            totals.bytes = status.archive_bytes;
            totals.csi_snapshots = (status.volumes.csi_snapshots_attempted, status.volumes.csi_snapshots_completed);
            totals.claims_without_data = status.claims.total.saturating_sub(status.claims.with_data);
            totals.disk_snapshots = (status.volumes.disk_snapshots_attempted, status.volumes.disk_snapshots_completed);
        }
        // A backup that never started was given no expiration.
        let ttl = spec.ttl.map(api::Duration::get).filter(|ttl| !ttl.is_zero()).unwrap_or(DEFAULT_TTL);
        let unstarted_expiry = object.created().checked_add(ttl).ok().filter(|_| !run.is_stored());
        let verification = status.verification.unwrap_or_default();
        let verdict = status.run.conditions.iter().find(|old| old.type_ == condition::VERIFIED);
        let asked = object.annotation(labels::VERIFY).filter(|token| !token.is_empty());
        let verify_pending = asked.is_some_and(|token| {
            let answerable = run.is_stored() || (run.phase.is_final() && token != VERIFY_TOKEN);
            answerable && token != verification.request
        });
        RunView {
            location: spec.storage_location,
            expires: status.expiration.map(|time| time.0).or(unstarted_expiry),
            keep_forever: object.is_marked(labels::KEEP),
            foreign: object.label(labels::FOREIGN).is_some() && !object.is_marked(labels::ADOPTED),
            retained: object.is_marked(labels::RETAINED),
            ad_hoc: object.is_marked(labels::AD_HOC)
                || (!run.phase.is_final() && object.annotation(labels::TICK) != Some(&object.key.name)),
            damaged: run.is_stored() && status.run.damage().is_some(),
            gc_failure: object.label(labels::GC_FAILURE).map(str::to_owned),
            verify_pending,
            verified: verdict.map(|verdict| {
                let time = verification.completion_timestamp.as_ref().unwrap_or(&verdict.last_transition_time);
                (time.0, verdict.status == "True")
            }),
            ..run
        }
    }
}

impl LocationView {
    fn of(location: api::BackupStorageLocation) -> Self {
        let spec = location.spec;
        let is_folder = spec.provider.trim().to_ascii_lowercase().rsplit('/').next() == Some("filesystem");
        let folder = is_folder.then(|| match spec.config.get("path").filter(|path| !path.is_empty()) {
            Some(path) => Folder::Path(path.clone()),
            None => Folder::Claim(spec.object_storage.bucket.trim().trim_matches('/').to_owned()),
        });
        let phase = location.status.unwrap_or_default().phase;
        Self { read_only: spec.access_mode == api::AccessMode::ReadOnly, default: spec.default, phase, folder }
    }
}

impl ScheduleView {
    fn of(schedule: api::Schedule) -> Self {
        let spec = schedule.spec;
        let timetable = Timetable::parse(&spec.schedule, Some(&spec.time_zone)).ok();
        let created = schedule.metadata.creation_timestamp.unwrap_or_else(api::now).0;
        Self {
            paused: spec.paused,
            interval_seconds: timetable.as_ref().and_then(|ticks| ticks.longest_gap(created)).map(|gap| gap.as_secs()),
            zone: timetable.map(|ticks| ticks.zone().clone()),
            invalid: schedule.status.is_some_and(|status| status.phase == api::SchedulePhase::FailedValidation),
            retention: spec.retention.filter(|rules| *rules != api::Retention::default()),
            has_ttl: spec.template.ttl.is_some_and(|ttl| !ttl.get().is_zero()),
        }
    }
}

impl Maintenance {
    fn latest(object: &Object) -> Option<Self> {
        let history = object.json["status"]["recentMaintenance"].as_array()?;
        let records = history.iter().filter_map(|record| {
            let time = |field: &str| record[field].as_str()?.parse::<Timestamp>().ok();
            let ended = time("completeTimestamp")?;
            let seconds = ended.duration_since(time("startTimestamp").unwrap_or(ended)).as_secs();
            Some(Self { ended, seconds, succeeded: record["result"] == "Succeeded" })
        });
        records.max_by_key(|record| record.ended)
    }
}
