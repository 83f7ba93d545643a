//! The Restore kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{ConfigMapReference, Duration, JobOptions, RestoreHooks, RollbackOptions, RollbackStatus, RunStatus};

api_struct! {
    /// What to bring back, and how. Only `cancel` can change once the restore has started.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "Restore", namespaced, status = "RestoreStatus")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Brings objects and volume data back from a backup.")]
    #[kube(printcolumn(name = "Backup", type_ = "string", json_path = ".spec.backupName"))]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Items", type_ = "integer", json_path = ".status.progress.itemsRestored"))]
    #[kube(printcolumn(name = "Errors", type_ = "integer", json_path = ".status.errors"))]
    #[kube(printcolumn(name = "Warnings", type_ = "integer", json_path = ".status.warnings"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct RestoreSpec {
        /// The backup to restore.
        pub backup_name: String,
        /// Restore this schedule's latest Completed backup. Ark then fills in `backupName`.
        pub schedule_name: String,
        /// Namespaces to restore, as names or globs, by their names in the backup. Empty means all.
        pub included_namespaces: Vec<String>,
        /// Namespaces to leave out. Exclusion wins.
        pub excluded_namespaces: Vec<String>,
        /// Resource types to restore, as names or globs. Empty means all.
        pub included_resources: Vec<String>,
        /// Resource types to leave out.
        pub excluded_resources: Vec<String>,
        /// Whether to restore cluster-scoped objects. Unset restores them all if every namespace is restored, and
        /// otherwise only those that the restored objects need.
        pub include_cluster_resources: Option<bool>,
        /// Restore only these objects, as `resource/namespace/name` or `resource/name` globs.
        pub included_items: Vec<String>,
        /// Restore only objects with these labels, and what they need.
        pub label_selector: Option<LabelSelector>,
        /// Restore objects that match any of these. Cannot be combined with `labelSelector`.
        pub or_label_selectors: Vec<LabelSelector>,
        /// Namespaces to restore under another name, from source to target.
        pub namespace_mapping: BTreeMap<String, String>,
        /// False restores PVCs without their data.
        #[serde(rename = "restorePVs")]
        pub restore_pvs: Option<bool>,
        /// Existing PVCs to overwrite with the backup's files, as `namespace/name` in the target cluster.
        pub overwrite_claims: Vec<String>,
        /// Files and folders to put back into live PVCs, as `namespace/claim:path`. Nothing else is restored then.
        pub files: Vec<String>,
        /// Keep the node ports that the old cluster assigned.
        pub preserve_node_ports: Option<bool>,
        /// What to do with an object that exists and differs: none (the default), update or recreate.
        pub existing_resource_policy: ExistingResourcePolicy,
        /// The types whose status is restored too. Absent means none, and empty means all.
        pub restore_status: Option<RestoreStatusFilter>,
        /// A ConfigMap of patches to apply on the way in.
        pub resource_modifier: Option<ConfigMapReference>,
        /// How long to wait for a snapshot's data to be restored. Defaults to 4h.
        pub item_operation_timeout: Option<Duration>,
        /// Tuning of the file copy.
        pub uploader_config: Option<RestoreUploaderConfig>,
        /// Init containers and commands for restored pods.
        pub hooks: RestoreHooks,
        /// Write nothing, and report what would be done.
        pub dry_run: bool,
        /// Return the one live namespace in `includedNamespaces` to the backup, after a safety backup.
        pub rollback: Option<RollbackOptions>,
        /// Restore what is intact in a damaged archive instead of refusing it.
        pub salvage: bool,
        /// Restore a backup that has no signature, a wrong one, or one by a key that is not trusted.
        pub allow_unsigned: bool,
        /// Resources, deadline and placement of the Job.
        pub job: JobOptions,
        /// Set to true to stop the restore. What it has created stays.
        pub cancel: bool,
    }
}

api_enum! {
    /// What a restore does with an object that exists and differs from the backup.
    pub enum ExistingResourcePolicy {
        /// Leave it, and warn.
        None = "none",
        /// Patch it.
        Update = "update",
        /// Patch it, or replace it if it cannot be patched.
        Recreate = "recreate",
    }
}

api_struct! {
    /// The types whose status is restored.
    pub struct RestoreStatusFilter {
        /// Types whose status is restored. Empty means all.
        pub included_resources: Vec<String>,
        /// Types whose status is not.
        pub excluded_resources: Vec<String>,
    }
}

api_struct! {
    /// Tuning of a restore's file copy.
    pub struct RestoreUploaderConfig {
        /// Write runs of zeros as holes.
        pub write_sparse_files: Option<bool>,
        /// How many files are written at once.
        pub parallel_files_download: u32,
    }
}

api_struct! {
    /// What became of a Restore.
    pub struct RestoreStatus {
        ..run: RunStatus,
        /// The location that the backup was read from, which also holds this restore's log and results.
        pub storage_location: String,
        /// The number of items with each outcome.
        pub outcomes: BTreeMap<String, u64>,
        /// How far a rollback has come.
        pub rollback: Option<RollbackStatus>,
    }
}
