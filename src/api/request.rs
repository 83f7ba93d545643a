//! Requests for work on stored backups.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::run::set_outcome;

api_enum! {
    /// How far a request has come.
    pub enum RequestPhase {
        /// Not started.
        New = "New",
        /// A runner is working on it.
        InProgress = "InProgress",
        /// Done. It succeeded if there are no errors.
        Processed = "Processed",
    }
}

api_struct! {
    /// What to delete. Name a backup or a restore.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "DeleteBackupRequest", namespaced)]
    #[kube(status = "DeleteBackupRequestStatus", derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Deletes a backup or a restore together with its stored data.")]
    #[kube(printcolumn(name = "Backup", type_ = "string", json_path = ".spec.backupName"))]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct DeleteBackupRequestSpec {
        /// The Backup to delete, with its snapshots, files and Restores.
        pub backup_name: String,
        /// The Restore to delete, with its log and results.
        pub restore_name: String,
    }
}

api_struct! {
    /// What became of a deletion.
    pub struct DeleteBackupRequestStatus {
        /// New, InProgress or Processed.
        pub phase: RequestPhase,
        /// Finished once it is Processed, and Completed if that was without errors.
        pub conditions: Vec<Condition>,
        /// Why it was refused, or what could not be deleted.
        pub errors: Vec<String>,
    }
}

api_struct! {
    /// The file to download.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "DownloadRequest", namespaced)]
    #[kube(status = "DownloadRequestStatus", derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Asks for an expiring URL of a stored file.")]
    #[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".spec.target.kind"))]
    #[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"))]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct DownloadRequestSpec {
        /// The file.
        pub target: DownloadTarget,
        /// Have the Job serve the file itself, for a client that cannot reach the store. It always does where the store
        /// cannot sign URLs.
        pub serve: bool,
        /// A user who may then forward a port to the pod that serves the file.
        pub user: String,
    }
}

api_struct! {
    /// A stored file of a backup or restore.
    pub struct DownloadTarget {
        /// BackupContents, BackupIndex, BackupLog, BackupResults, RestoreLog or RestoreResults. With
        /// BackupStorageLocation, the Job serves all of that location's backups and repositories, as they are stored.
        /// With TenantBackups and no name, it serves all of a tenant's backups to `ark`.
        pub kind: String,
        /// The Backup, Restore or location.
        pub name: String,
    }
}

api_struct! {
    /// The result of a DownloadRequest.
    pub struct DownloadRequestStatus {
        /// New, InProgress or Processed.
        pub phase: RequestPhase,
        /// Finished once it is Processed, and Completed if that was without errors.
        pub conditions: Vec<Condition>,
        /// A signed URL. Whoever holds it can read the file until it expires.
        #[serde(rename = "downloadURL")]
        pub download_url: String,
        /// When the URL expires and the request is deleted.
        pub expiration: Option<Time>,
        /// The Job serves the file, and the URL is on the Job's loopback address.
        pub served: bool,
        /// The pod to forward the URL's port to, if the Job serves the file from one.
        pub pod: String,
        /// The namespace of that pod.
        pub namespace: String,
        /// The file's name. One that ends in `.age` is encrypted.
        pub file_name: String,
        /// The file's SHA-256, if the backup's commit record gives one or the Job has decrypted it.
        pub sha256: String,
        /// Why there is no URL.
        pub errors: Vec<String>,
    }
}

fn conclude(conditions: &mut Vec<Condition>, errors: &[String]) -> RequestPhase {
    let reason = if errors.is_empty() { "Completed" } else { "Failed" };
    set_outcome(conditions, errors.is_empty(), reason, &errors.join("; "));
    RequestPhase::Processed
}

impl DeleteBackupRequestStatus {
    /// Makes it Processed.
    pub(crate) fn finish(&mut self, error: Option<String>) {
        self.errors.extend(error);
        self.phase = conclude(&mut self.conditions, &self.errors);
    }
}

impl DownloadRequestStatus {
    /// Makes it Processed.
    pub(crate) fn finish(&mut self, error: Option<String>) {
        self.errors.extend(error);
        self.phase = conclude(&mut self.conditions, &self.errors);
    }
}
