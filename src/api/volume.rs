//! The kinds through which volume files are copied.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::Duration;
use super::run::{condition, set_condition, set_outcome};

api_struct! {
    /// A mounted volume, and the repository that its files go to or come from.
    pub struct VolumeCopy {
        /// The node of the pod.
        pub node: String,
        /// The pod that mounts the volume.
        pub pod: ObjectReference,
        /// The volume's name in the pod.
        pub volume: String,
        /// The volume's folder on the node.
        pub host_path: String,
        /// The repository's folder, below the location's prefix.
        pub repo_identifier: String,
        /// How long the mover may run.
        pub timeout_seconds: u64,
        /// The location of the repository.
        pub backup_storage_location: String,
        /// Set to true to stop the copy.
        pub cancel: bool,
    }
}

api_struct! {
    /// The volume to save.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "PodVolumeBackup", namespaced)]
    #[kube(status = "VolumeCopyStatus", shortname = "pvb", derive = "PartialEq", attr = "non_exhaustive")]
    #[kube(category = "ark", doc = "Copies one volume's files into a repository. A Backup creates it.")]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Pod", type_ = "string", json_path = ".spec.pod.name"))]
    #[kube(printcolumn(name = "Volume", type_ = "string", json_path = ".spec.volume"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct PodVolumeBackupSpec {
        ..copy: VolumeCopy,
        /// The path that the snapshot records. The last snapshot with the same path is its parent.
        pub snapshot_path: String,
        /// Tags for the snapshot.
        pub tags: BTreeMap<String, String>,
    }
}

api_struct! {
    /// The volume to fill.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "PodVolumeRestore", namespaced)]
    #[kube(status = "VolumeCopyStatus", shortname = "pvr", derive = "PartialEq", attr = "non_exhaustive")]
    #[kube(category = "ark", doc = "Fills one volume from a repository. A Restore creates it.")]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Pod", type_ = "string", json_path = ".spec.pod.name"))]
    #[kube(printcolumn(name = "Volume", type_ = "string", json_path = ".spec.volume"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct PodVolumeRestoreSpec {
        ..copy: VolumeCopy,
        /// The snapshot to restore.
        #[serde(rename = "snapshotID")]
        pub snapshot_id: String,
        /// The namespace that the volume was saved from.
        pub source_namespace: String,
        /// In an encrypted location, the backup's wrapped copy of the repository's password.
        pub password_file: String,
        /// Delete what the volume holds first.
        pub replace: bool,
        /// Leave holes for long runs of zeros.
        pub sparse: bool,
    }
}

api_enum! {
    /// How far a file copy has come.
    pub enum VolumeCopyPhase {
        /// Not started.
        New = "New",
        /// A mover is copying.
        InProgress = "InProgress",
        /// Every file was copied.
        Completed = "Completed",
        /// It could not copy every file.
        Failed = "Failed",
        /// It was stopped on request.
        Canceled = "Canceled",
    }
}

impl VolumeCopyPhase {
    /// Whether the copy is over.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::New | Self::InProgress)
    }
}

api_struct! {
    /// What became of a file copy.
    pub struct VolumeCopyStatus {
        /// New, InProgress, Completed, Failed or Canceled.
        pub phase: VolumeCopyPhase,
        /// Finished once the phase is final, and Completed if that phase is Completed.
        pub conditions: Vec<Condition>,
        /// Why it failed.
        pub message: String,
        /// The snapshot that a backup wrote.
        #[serde(rename = "snapshotID")]
        pub snapshot_id: String,
        /// How far it has come.
        pub progress: VolumeProgress,
        /// What a backup added to the repository, after deduplication and compression.
        pub incremental_bytes: u64,
        /// How many files could not be read or written.
        pub failed_file_count: u64,
        /// The first of them, with the causes.
        pub failed_files: Vec<String>,
        /// When the mover started.
        pub start_timestamp: Option<Time>,
        /// When it ended.
        pub completion_timestamp: Option<Time>,
    }
}

impl VolumeCopyStatus {
    /// The status of a copy that somebody other than its mover ends.
    pub(crate) fn ended(phase: VolumeCopyPhase, why: &str) -> Self {
        let mut status = Self { phase, message: super::clip(why, 1024), ..Self::default() };
        status.conclude();
        status
    }

    /// Sets the end time and the conditions, once the phase is final.
    pub(crate) fn conclude(&mut self) {
        self.completion_timestamp = Some(super::now());
        set_outcome(&mut self.conditions, self.phase == VolumeCopyPhase::Completed, self.phase.as_str(), &self.message);
    }
}

api_struct! {
    /// Bytes copied.
    pub struct VolumeProgress {
        /// Bytes to copy.
        pub total_bytes: u64,
        /// Bytes copied.
        pub bytes_done: u64,
    }
}

api_struct! {
    /// Whose volumes the repository holds, and where.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "BackupRepository", namespaced)]
    #[kube(status = "BackupRepositoryStatus", derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "A restic repository with the volume files of one namespace.")]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Last Maintenance", type_ = "date", json_path = ".status.lastMaintenanceTime"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct BackupRepositorySpec {
        /// The namespace whose volumes it holds.
        pub volume_namespace: String,
        /// The location that holds it.
        pub backup_storage_location: String,
        /// Its folder, below the location's prefix.
        pub restic_identifier: String,
        /// How often it is pruned and checked. Defaults to 168h.
        pub maintenance_frequency: Option<Duration>,
    }
}

api_enum! {
    /// Whether a repository can be used.
    pub enum RepositoryPhase {
        /// Not opened yet.
        New = "New",
        /// It works.
        Ready = "Ready",
        /// It could not be opened, or failed its check.
        NotReady = "NotReady",
    }
}

api_struct! {
    /// The state of a repository.
    pub struct BackupRepositoryStatus {
        /// New, Ready or NotReady.
        pub phase: RepositoryPhase,
        /// The Ready condition.
        pub conditions: Vec<Condition>,
        /// Why it is NotReady.
        pub message: String,
        /// When it was last pruned and checked.
        pub last_maintenance_time: Option<Time>,
        /// The last three rounds of maintenance, oldest first.
        pub recent_maintenance: Vec<Maintenance>,
    }
}

api_struct! {
    /// One round of pruning and checking.
    pub struct Maintenance {
        /// Succeeded or Failed.
        pub result: String,
        /// Why it failed.
        pub message: String,
        /// When it started.
        pub start_timestamp: Option<Time>,
        /// When it ended.
        pub complete_timestamp: Option<Time>,
    }
}

impl BackupRepository {
    /// When maintenance is next due. A failed round is tried again within the hour.
    pub(crate) fn maintenance_due_at(&self) -> Option<jiff::Timestamp> {
        const WEEK: Duration = Duration::from_secs(168 * 3600);
        let every = self.spec.maintenance_frequency.filter(|every| !every.get().is_zero()).unwrap_or(WEEK).get();
        let last = self.status.as_ref().and_then(|status| status.recent_maintenance.last());
        let failed = last.is_some_and(|round| round.result != "Succeeded");
        let since =
            last.and_then(|round| round.complete_timestamp.as_ref()).or(self.metadata.creation_timestamp.as_ref());
        since?.0.checked_add(if failed { every.min(std::time::Duration::from_secs(3600)) } else { every }).ok()
    }
}

impl BackupRepositoryStatus {
    /// The status of a repository that has taken its first snapshot.
    pub(crate) fn ready() -> Self {
        let mut status = Self::default();
        status.set_health(None);
        status
    }

    fn set_health(&mut self, failure: Option<&str>) {
        self.phase = if failure.is_some() { RepositoryPhase::NotReady } else { RepositoryPhase::Ready };
        self.message = super::clip(failure.unwrap_or_default(), 1024);
        set_condition(&mut self.conditions, condition::READY, failure.is_none(), self.phase.as_str(), &self.message);
    }

    /// Notes a round of maintenance that has just ended.
    pub(crate) fn record_maintenance(&mut self, started: Time, failure: Option<&str>) {
        self.set_health(failure);
        if failure.is_none() {
            self.last_maintenance_time = Some(super::now());
        }
        self.recent_maintenance.push(Maintenance {
            result: if failure.is_some() { "Failed" } else { "Succeeded" }.to_owned(),
            message: self.message.clone(),
            start_timestamp: Some(started),
            complete_timestamp: Some(super::now()),
        });
        self.recent_maintenance.drain(..self.recent_maintenance.len().saturating_sub(3));
    }
}
