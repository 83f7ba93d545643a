//! The kinds through which volume files are copied.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::{Leasable, run::set_outcome};

/// In the message of a run or a copy whose Job finds no node with room.
pub(crate) const UNSCHEDULABLE: &str = "the runner's pod is unschedulable";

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
        /// For an `emptyDir`: the device and inode of the folder that the pod sees. The mover must find the same.
        #[serde(rename = "folderID")]
        pub folder_id: String,
        /// The repository's folder, below the location's prefix.
        pub repo_identifier: String,
        /// How long the mover may run.
        pub timeout_seconds: u64,
        /// The location of the repository.
        pub backup_storage_location: String,
        /// While this is true, the mover gets ready and then waits. A backup's copies ahead, and a restore's changes nothing.
        pub paused: bool,
        /// It goes first in the line for a mover slot, because an application is frozen for it.
        pub urgent: bool,
        /// Set to true to stop the copy.
        pub cancel: bool,
        /// Other copies that this one's mover makes first. In a backup it passes over each volume that is not small.
        pub shares_mover_with: Vec<SharedVolume>,
        /// The copy whose mover makes this one, which then gets no Job.
        pub uses_mover_of: String,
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
    /// A further volume that a mover mounts.
    pub struct SharedVolume {
        /// The name of its copy.
        pub name: String,
        /// Its folder on the node.
        pub host_path: String,
    }
}

impl SharedVolume {
    /// Where a mover has the one at `index`, if its own volume is at `own`.
    pub(crate) fn mount_path(own: &Path, index: usize) -> PathBuf {
        format!("{}-{index}", own.display()).into()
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
        /// Delete what the volume holds, once the snapshot is known to be whole and to fit. Without this or `restart`, a
        /// volume that is not empty is refused.
        pub replace: bool,
        /// Delete what the volume holds without those checks, because an interrupted restore wrote it.
        pub restart: bool,
        /// Restore only these files and folders, in place of the live ones, and leave all others as they are.
        pub paths: Vec<String>,
        /// Leave holes for long runs of zeros.
        pub sparse: bool,
        /// Who the workload runs as. If owners, modes or ACLs cannot be set, the copy fails unless this user can still
        /// read the files.
        pub workload: VolumeUser,
    }
}

api_struct! {
    /// A user and its groups.
    pub struct VolumeUser {
        /// The user ID. The default is the first owner of the saved files who is not root.
        pub run_as_user: Option<u32>,
        /// The group ID. The default is the group of that user's saved files.
        pub run_as_group: Option<u32>,
        /// Its other groups, `fsGroup` among them.
        pub supplemental_groups: Vec<u32>,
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
        /// Why it failed, or while it is New, what keeps its mover from starting.
        pub message: String,
        /// The owners, modes and other metadata that a restore could not set.
        pub warning: String,
        /// The mover is ready, and waits for `spec.paused` to be cleared.
        pub prepared: bool,
        /// A restore was refused because the volume holds files.
        pub not_empty: bool,
        /// The mover came upon damage in the repository, which may or may not have hurt this copy.
        pub repository_damaged: bool,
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
        /// How many of them were saved, but kept changing while they were read.
        pub changing_file_count: u64,
        /// Folders in which the storage system shows its own snapshots. They are neither copied nor changed.
        pub skipped_folders: Vec<String>,
        /// The ID of the mover's attempt.
        pub attempt: String,
        /// When the mover started.
        pub start_timestamp: Option<Time>,
        /// When it ended.
        pub completion_timestamp: Option<Time>,
    }
}

impl VolumeCopyStatus {
    /// Ends a copy that its mover has not ended.
    pub(crate) fn end(&mut self, phase: VolumeCopyPhase, why: &str) {
        (self.phase, self.message) = (phase, super::clip(why, 1024));
        self.conclude();
    }

    /// Sets the end time and the conditions, once the phase is final.
    pub(crate) fn conclude(&mut self) {
        self.completion_timestamp = Some(super::now());
        set_outcome(&mut self.conditions, self.phase == VolumeCopyPhase::Completed, self.phase.as_str(), &self.message);
    }
}

macro_rules! leasable_copy {
    ($kind:ty) => {
        impl Leasable for $kind {
            fn is_new(&self) -> bool {
                self.status.as_ref().is_none_or(|status| status.phase == VolumeCopyPhase::New)
            }

            fn is_final(&self) -> bool {
                self.status.as_ref().is_some_and(|status| status.phase.is_final())
            }

            fn attempt(&self) -> &str {
                self.status.as_ref().map_or("", |status| &status.attempt)
            }

            fn begin(&mut self, attempt: &str) {
                let status = self.status.get_or_insert_default();
                (status.phase, status.start_timestamp) = (VolumeCopyPhase::InProgress, Some(super::now()));
                attempt.clone_into(&mut status.attempt);
                status.message.clear();
            }

            fn cancel_requested(&self) -> bool {
                self.spec.copy.cancel
            }
        }
    };
}

leasable_copy!(PodVolumeBackup);
leasable_copy!(PodVolumeRestore);

api_struct! {
    /// Bytes copied.
    pub struct VolumeProgress {
        /// Bytes to copy.
        pub total_bytes: u64,
        /// Bytes copied.
        pub bytes_done: u64,
    }
}
