//! The Backup kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};

use super::{BackupHooks, ConfigMapReference, Duration, JobOptions, RunStatus, TestResult, condition, set_condition};

api_struct! {
    /// What to save, where, and for how long. Only `cancel` can change once the backup has started.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "Backup", namespaced, status = "BackupStatus")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "A copy of cluster objects and volume data in a storage location.")]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Items", type_ = "integer", json_path = ".status.progress.itemsBackedUp"))]
    #[kube(printcolumn(name = "Errors", type_ = "integer", json_path = ".status.errors"))]
    #[kube(printcolumn(name = "Warnings", type_ = "integer", json_path = ".status.warnings"))]
    #[kube(printcolumn(name = "Location", type_ = "string", json_path = ".spec.storageLocation"))]
    #[kube(printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiration"))]
    #[kube(printcolumn(name = "Verified", type_ = "string", json_path = ".status.conditions[?(@.type=='Verified')].reason"))]
    #[kube(printcolumn(name = "Tested", type_ = "string", json_path = ".status.test.verdict"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct BackupSpec {
        /// Namespaces to save, as names or globs. Empty means all.
        pub included_namespaces: Vec<String>,
        /// Namespaces to leave out. Exclusion wins.
        pub excluded_namespaces: Vec<String>,
        /// Resource types to save, as names or globs. Empty means all.
        pub included_resources: Vec<String>,
        /// Resource types to leave out.
        pub excluded_resources: Vec<String>,
        /// Whether to save cluster-scoped objects. Unset saves them all in a backup of every namespace, and otherwise
        /// only those that the saved objects need.
        pub include_cluster_resources: Option<bool>,
        /// Cluster-scoped types to save. The four scoped lists cannot be mixed with the three fields above.
        pub included_cluster_scoped_resources: Vec<String>,
        /// Cluster-scoped types to leave out.
        pub excluded_cluster_scoped_resources: Vec<String>,
        /// Namespaced types to save. Empty means all.
        pub included_namespace_scoped_resources: Vec<String>,
        /// Namespaced types to leave out.
        pub excluded_namespace_scoped_resources: Vec<String>,
        /// Save only objects with these labels, and what they need.
        pub label_selector: Option<LabelSelector>,
        /// Save objects that match any of these. Cannot be combined with `labelSelector`.
        pub or_label_selectors: Vec<LabelSelector>,
        /// Objects to save before the others of their type, as a map from resource to `ns/a,ns/b`. For pods this is
        /// the order in which their hooks run and their volumes are saved.
        pub ordered_resources: BTreeMap<String, String>,
        /// PerResource (the default) reads each type as it is when its turn comes. PointInTime reads all types as
        /// they were at one moment.
        pub consistency: Consistency,
        /// How long the backup is kept. Defaults to 720h.
        pub ttl: Option<Duration>,
        /// The BackupStorageLocation to write to. Defaults to the default location.
        pub storage_location: String,
        /// VolumeSnapshotLocations, at most one per provider. A provider's only location is chosen by default.
        pub volume_snapshot_locations: Vec<String>,
        /// False turns volume snapshots off. Only volumes whose files are asked for are then saved.
        pub snapshot_volumes: Option<bool>,
        /// False keeps CSI snapshots in the storage system. Otherwise their files are copied to the storage location.
        pub snapshot_move_data: Option<bool>,
        /// Empty, `ark` or `velero`: all mean the built-in mover.
        pub datamover: String,
        /// True copies the files of every volume that does not opt out, and false only of those that opt in. Unset, a
        /// PVC is copied if it can have no snapshot.
        pub default_volumes_to_fs_backup: Option<bool>,
        /// An older name for `defaultVolumesToFsBackup`.
        pub default_volumes_to_restic: Option<bool>,
        /// How long to wait for a CSI driver to take a snapshot. Defaults to 10m.
        pub csi_snapshot_timeout: Option<Duration>,
        /// How long to wait for a snapshot to become ready, or for its data to be moved. Defaults to 4h.
        pub item_operation_timeout: Option<Duration>,
        /// A ConfigMap of volume policies.
        pub resource_policy: Option<ConfigMapReference>,
        /// Tuning of the file copy.
        pub uploader_config: Option<BackupUploaderConfig>,
        /// PVCs with the same value of this label share a group snapshot. Defaults to `velero.io/volume-group`.
        pub volume_group_snapshot_label_key: String,
        /// Commands to run in pods around the saving of their volumes.
        pub hooks: BackupHooks,
        /// Metadata for the Backup, for use in a Schedule's template.
        pub metadata: BackupMetadata,
        /// Resources, deadline and placement of the Job.
        pub job: JobOptions,
        /// Set to true to stop the backup.
        pub cancel: bool,
    }
}

api_enum! {
    /// How the objects of a backup relate in time.
    pub enum Consistency {
        /// Each type is read as it is when its turn comes.
        PerResource = "PerResource",
        /// All types are read at one resource version.
        PointInTime = "PointInTime",
    }
}

api_struct! {
    /// Metadata that a template gives to a Backup.
    pub struct BackupMetadata {
        /// Labels for the Backup.
        pub labels: BTreeMap<String, String>,
    }
}

api_struct! {
    /// Tuning of a backup's file copy.
    pub struct BackupUploaderConfig {
        /// How many files are read at once.
        pub parallel_files_upload: u32,
    }
}

api_struct! {
    /// What became of a Backup.
    pub struct BackupStatus {
        ..run: RunStatus,
        /// The major version of the archive's inner layout.
        pub version: u32,
        /// The full version of the archive's inner layout.
        pub format_version: String,
        /// When the backup may be deleted.
        pub expiration: Option<Time>,
        /// The end of its first object lock, before which it is not deleted.
        pub locked_until: Option<Time>,
        /// The size of the stored archive, without volume data.
        pub archive_bytes: u64,
        /// The resource version at which a PointInTime backup read the cluster.
        pub resource_version: String,
        /// How the volumes were saved.
        pub volumes: VolumeCounts,
        /// Which PVCs have their data in the backup, and by what method.
        pub claims: PvcSummary,
        /// Up to 100 of the dumps that were saved. The log has them all.
        pub dumps: Vec<SavedDump>,
        /// The latest verification. Its result is the Verified condition.
        pub verification: Option<Verification>,
        /// The latest restore test. The Tested condition sums it up.
        pub test: Option<TestResult>,
        /// Native snapshots of a backup that Ark 0.9 wrote.
        #[schemars(schema_with = "super::crd::free_form")]
        pub volume_backups: Option<serde_json::Value>,
    }
}

impl Backup {
    /// The end of its first lock. One from before its location had a lock `period` counts from its own end.
    pub(crate) fn locked_until(&self, period: Option<Duration>) -> Option<jiff::Timestamp> {
        let status = self.status.as_ref()?;
        let implied = || Some(period?.after(status.run.completion_timestamp.as_ref()?.0));
        status.locked_until.as_ref().map(|time| time.0).or_else(implied)
    }
}

impl BackupStatus {
    /// Whether `result` would change what is shown of the latest restore test.
    pub(crate) fn lacks(&self, result: &TestResult) -> bool {
        self.test.as_ref().is_none_or(|old| {
            (&old.name, &old.completion_timestamp) != (&result.name, &result.completion_timestamp)
                && result.replaces(old)
        })
    }

    /// Shows the result of a restore test, unless a later one is shown. The condition's time is that of the test.
    pub(crate) fn set_tested(&mut self, result: &TestResult) {
        if !self.lacks(result) {
            return;
        }
        let conditions = &mut self.run.conditions;
        set_condition(conditions, condition::TESTED, result.passed(), result.verdict.as_str(), &result.to_string());
        let tested = conditions.iter_mut().find(|old| old.type_ == condition::TESTED);
        if let Some((tested, time)) = tested.zip(result.completion_timestamp.clone()) {
            tested.last_transition_time = time;
        }
        self.test = Some(result.following(self.test.as_ref()));
    }
}

api_struct! {
    /// How a backup saved its volumes.
    pub struct VolumeCounts {
        /// File copies started.
        pub file_copies_attempted: u64,
        /// File copies that saved every file.
        pub file_copies_completed: u64,
        /// CSI snapshots requested.
        pub csi_snapshots_attempted: u64,
        /// CSI snapshots that became ready.
        pub csi_snapshots_completed: u64,
        /// Disk snapshots asked of a plugin.
        pub disk_snapshots_attempted: u64,
        /// Disk snapshots that a plugin took.
        pub disk_snapshots_completed: u64,
        /// PVCs whose data was not saved.
        pub claims_without_data: u64,
        /// Dumps that pods asked for.
        pub dumps_attempted: u64,
        /// Dumps that were saved.
        pub dumps_completed: u64,
    }
}

impl VolumeCounts {
    /// The most snapshots that the backup can have in repositories.
    pub(crate) fn repository_snapshots(&self) -> u64 {
        self.file_copies_attempted + self.dumps_attempted
    }
}

api_struct! {
    /// The saved output of a pod's dump command.
    pub struct SavedDump {
        /// The pod's namespace and name.
        pub pod: String,
        /// The snapshot that holds it, in the repository of that namespace.
        #[serde(rename = "snapshotID")]
        pub snapshot_id: String,
        /// Its name in the snapshot.
        pub file: String,
        /// Its size.
        pub bytes: u64,
    }
}

api_struct! {
    /// The bound PersistentVolumeClaims in a backup.
    pub struct PvcSummary {
        /// How many there are.
        pub total: u64,
        /// How many have a file copy or a snapshot.
        pub with_data: u64,
        /// Up to 100 of them, those without data first. The log has them all.
        pub items: Vec<SavedPvc>,
    }
}

api_struct! {
    /// What became of a PVC's data.
    pub struct SavedPvc {
        /// Its namespace and name.
        pub name: String,
        /// FileCopy, MovedSnapshot, Snapshot, Skipped or Failed.
        pub method: PvcMethod,
        /// Why.
        pub reason: String,
    }
}

impl std::fmt::Display for SavedPvc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}, since {}", self.name, self.method, self.reason)
    }
}

api_enum! {
    /// How a PVC's data was saved.
    pub enum PvcMethod {
        /// It was not, by choice.
        Skipped = "Skipped",
        /// It could not be.
        Failed = "Failed",
        /// Its files were copied to the storage location.
        FileCopy = "FileCopy",
        /// The files of a CSI snapshot were copied to the storage location.
        MovedSnapshot = "MovedSnapshot",
        /// It has a snapshot in the storage system only.
        Snapshot = "Snapshot",
    }
}

api_struct! {
    /// A verification of a stored backup.
    pub struct Verification {
        /// The token of the `ark.heptio.com/verify` annotation that it was made for.
        pub request: String,
        /// When it ended.
        pub completion_timestamp: Option<Time>,
    }
}
