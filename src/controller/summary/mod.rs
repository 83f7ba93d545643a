//! The little that the controller keeps in memory of each object.
//!
//! A summary leaves out progress and heartbeats, so when it changes there may be something to decide.

mod job;
mod location;
mod pod;
mod run;
mod schedule;

use std::fmt::Debug;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

pub(super) use self::job::{JobEnd, JobSummary};
pub(super) use self::location::{Folder, LocationSummary};
pub(super) use self::pod::PodSummary;
pub(super) use self::run::{RunSummary, SCHEDULE_VERIFY_TOKEN, Totals};
pub(super) use self::schedule::ScheduleSummary;
use super::key::{Key, Kind};
use super::metadata::Metadata;
use crate::api::{self, RepositoryPhase, RequestPhase, VolumeCopyPhase, labels};

#[derive(Debug, PartialEq)]
pub(super) enum Summary {
    Run(Box<RunSummary>),
    Location(LocationSummary),
    Schedule(Box<ScheduleSummary>),
    Deletion {
        backup: String,
        processed: bool,
        failed: bool,
        /// Garbage collection asked for it.
        expiry: bool,
    },
    VolumeCopy {
        finished: bool,
        /// `None` if it has no result, because a shared mover leaves it to another.
        succeeded: Option<bool>,
        cancel: bool,
    },
    Repository {
        latest: Option<MaintenanceRound>,
        ready: bool,
    },
    Config(Box<api::ConfigSpec>),
    Tenant(Box<TenantSummary>),
    /// An object on which nothing else depends.
    Other,
    Job(JobSummary),
    Pod(PodSummary),
    /// A custom resource that the API server accepted, but that does not fit its Rust type.
    Malformed,
}

#[derive(Debug, PartialEq)]
pub(super) struct TenantSummary {
    pub limits: api::TenantLimits,
    pub namespace_uid: String,
    pub ready_since: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(super) struct MaintenanceRound {
    pub ended: Timestamp,
    pub seconds: i64,
    pub succeeded: bool,
}

impl Summary {
    /// Whether nothing is left to do, so that reconciling needs no request.
    pub fn is_settled(&self) -> bool {
        match self {
            Self::Run(run) => {
                let is_owed = run.has_finalizer || run.has_old_finalizer || run.verify_pending || run.owes_cleanup;
                run.phase.is_final() && !is_owed
            }
            Self::VolumeCopy { finished, .. } => *finished,
            Self::Tenant(_) => true,
            _ => false,
        }
    }

    fn of_deletion(request: &api::DeleteBackupRequest) -> Self {
        let status = request.status.clone().unwrap_or_default();
        Self::Deletion {
            backup: request.spec.backup_name.clone(),
            processed: status.phase == RequestPhase::Processed,
            failed: !status.errors.is_empty(),
            expiry: request.is_marked(labels::EXPIRED),
        }
    }

    /// What a shared mover has not `come_to` gets a mover of its own, and counts then.
    fn of_volume_copy(spec: &api::VolumeCopy, status: Option<&api::VolumeCopyStatus>, come_to: bool) -> Self {
        let is_alone = spec.shares_mover_with.is_empty() && spec.uses_mover_of.is_empty();
        let phase = status.map(|status| status.phase).unwrap_or_default();
        Self::VolumeCopy {
            finished: phase.is_final(),
            succeeded: (is_alone || come_to).then_some(phase == VolumeCopyPhase::Completed),
            cancel: spec.cancel,
        }
    }

    fn of_repository(repository: &api::BackupRepository) -> Self {
        let status = repository.status.clone().unwrap_or_default();
        let rounds = status.recent_maintenance.into_iter().filter_map(|round| {
            let ended = round.complete_timestamp?.0;
            let seconds = ended.duration_since(round.start_timestamp.map_or(ended, |time| time.0)).as_secs();
            Some(MaintenanceRound { ended, seconds, succeeded: round.result == "Succeeded" })
        });
        Self::Repository {
            latest: rounds.max_by_key(|round| round.ended),
            ready: status.phase != RepositoryPhase::NotReady,
        }
    }
}

/// A type of object that the cache can hold.
pub(super) trait Summarize:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    const KIND: Kind;

    fn summary(&self) -> Summary;

    fn heartbeat(&self) -> Option<Timestamp> {
        None
    }

    fn key(&self) -> Key {
        Self::KIND.named(&self.name_any())
    }
}

/// Custom resources are read through the guard, so that a malformed one breaks neither a watch nor a list.
impl<K: Summarize> Summarize for DeserializeGuard<K> {
    const KIND: Kind = K::KIND;

    fn summary(&self) -> Summary {
        self.0.as_ref().map_or(Summary::Malformed, K::summary)
    }

    fn heartbeat(&self) -> Option<Timestamp> {
        self.0.as_ref().ok()?.heartbeat()
    }
}

impl Summarize for api::Backup {
    const KIND: Kind = Kind::Backup;

    fn summary(&self) -> Summary {
        Summary::Run(Box::new(RunSummary::of_backup(self)))
    }

    fn heartbeat(&self) -> Option<Timestamp> {
        Some(self.status.as_ref()?.run.heartbeat.as_ref()?.0)
    }
}

impl Summarize for api::Restore {
    const KIND: Kind = Kind::Restore;

    fn summary(&self) -> Summary {
        Summary::Run(Box::new(RunSummary::of_restore(self)))
    }

    fn heartbeat(&self) -> Option<Timestamp> {
        Some(self.status.as_ref()?.run.heartbeat.as_ref()?.0)
    }
}

impl Summarize for api::RestoreTest {
    const KIND: Kind = Kind::RestoreTest;

    fn summary(&self) -> Summary {
        Summary::Run(Box::new(RunSummary::of_test(self)))
    }

    fn heartbeat(&self) -> Option<Timestamp> {
        Some(self.status.as_ref()?.run.heartbeat.as_ref()?.0)
    }
}

impl Summarize for api::Schedule {
    const KIND: Kind = Kind::Schedule;

    fn summary(&self) -> Summary {
        Summary::Schedule(Box::new(ScheduleSummary::of(self)))
    }
}

impl Summarize for api::Config {
    const KIND: Kind = Kind::Config;

    fn summary(&self) -> Summary {
        Summary::Config(Box::new(self.spec.clone()))
    }
}

impl Summarize for api::BackupStorageLocation {
    const KIND: Kind = Kind::BackupStorageLocation;

    fn summary(&self) -> Summary {
        Summary::Location(LocationSummary::of(self))
    }
}

impl Summarize for api::VolumeSnapshotLocation {
    const KIND: Kind = Kind::VolumeSnapshotLocation;

    fn summary(&self) -> Summary {
        Summary::Other
    }
}

impl Summarize for api::DeleteBackupRequest {
    const KIND: Kind = Kind::DeleteBackupRequest;

    fn summary(&self) -> Summary {
        Summary::of_deletion(self)
    }
}

impl Summarize for api::DownloadRequest {
    const KIND: Kind = Kind::DownloadRequest;

    fn summary(&self) -> Summary {
        Summary::Other
    }
}

impl Summarize for api::PodVolumeBackup {
    const KIND: Kind = Kind::PodVolumeBackup;

    fn summary(&self) -> Summary {
        let is_saved = self.status.as_ref().is_some_and(|status| !status.snapshot_id.is_empty());
        Summary::of_volume_copy(&self.spec.copy, self.status.as_ref(), is_saved)
    }
}

impl Summarize for api::PodVolumeRestore {
    const KIND: Kind = Kind::PodVolumeRestore;

    fn summary(&self) -> Summary {
        Summary::of_volume_copy(&self.spec.copy, self.status.as_ref(), !self.spec.copy.paused)
    }
}

impl Summarize for api::BackupRepository {
    const KIND: Kind = Kind::BackupRepository;

    fn summary(&self) -> Summary {
        Summary::of_repository(self)
    }
}

impl Summarize for api::Tenant {
    const KIND: Kind = Kind::Tenant;

    fn summary(&self) -> Summary {
        let namespace_uid = self.status.as_ref().map(|status| status.namespace_uid.clone()).unwrap_or_default();
        let ready_since = self.ready().filter(|_| self.is_ready()).map(|ready| ready.last_transition_time.0);
        Summary::Tenant(Box::new(TenantSummary { limits: self.spec.limits.clone(), namespace_uid, ready_since }))
    }
}

impl Summarize for Job {
    const KIND: Kind = Kind::Job;

    fn summary(&self) -> Summary {
        Summary::Job(JobSummary::of(self))
    }
}

impl Summarize for Pod {
    const KIND: Kind = Kind::Pod;

    fn summary(&self) -> Summary {
        Summary::Pod(PodSummary::of(self))
    }
}
