//! Where backups and volume snapshots are kept.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::Duration;

api_struct! {
    /// A bucket or folder, and how to reach it.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "BackupStorageLocation", namespaced)]
    #[kube(status = "BackupStorageLocationStatus", shortname = "bsl")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "A bucket or folder that holds backups.")]
    #[kube(printcolumn(name = "Provider", type_ = "string", json_path = ".spec.provider"))]
    #[kube(printcolumn(name = "Bucket", type_ = "string", json_path = ".spec.objectStorage.bucket"))]
    #[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
    #[kube(printcolumn(name = "Last Validated", type_ = "date", json_path = ".status.lastValidationTime"))]
    #[kube(printcolumn(name = "Default", type_ = "boolean", json_path = ".spec.default"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct BackupStorageLocationSpec {
        /// `aws` (any S3 store), `gcp`, `azure` or `filesystem`.
        pub provider: String,
        /// The bucket and prefix.
        pub object_storage: ObjectStorage,
        /// The provider's settings.
        pub config: BTreeMap<String, String>,
        /// The credentials file. Defaults to the key `cloud` of the Secret `cloud-credentials`.
        pub credential: Option<SecretKey>,
        /// Use this location for backups that name none.
        pub default: bool,
        /// ReadWrite (the default) or ReadOnly.
        pub access_mode: AccessMode,
        /// How often stored backups are mirrored as Backup objects. 0s turns that off.
        pub backup_sync_period: Option<Duration>,
        /// How often the location is checked. 0s turns that off.
        pub validation_frequency: Option<Duration>,
        /// Encrypts what is written here.
        pub encryption: Option<Encryption>,
        /// With `velero`, each backup also gets a copy of its objects that Velero can restore. Defaults to `ark`.
        pub archive_format: ArchiveFormat,
    }
}

api_struct! {
    /// A place in an object store.
    pub struct ObjectStorage {
        /// The bucket, Azure container or, for `filesystem`, the PersistentVolumeClaim.
        pub bucket: String,
        /// A folder in the bucket.
        pub prefix: String,
        /// A base64 PEM bundle of certificate authorities to trust.
        pub ca_cert: String,
        /// The same bundle, from a Secret.
        pub ca_cert_ref: Option<SecretKey>,
    }
}

api_struct! {
    /// One key of a Secret in Ark's namespace.
    pub struct SecretKey {
        /// The Secret.
        pub name: String,
        /// The key.
        pub key: String,
    }
}

api_struct! {
    /// Encryption with age.
    pub struct Encryption {
        /// Public keys. The private key of any one opens a backup.
        pub recipients: Vec<String>,
        /// The private keys. Needed to restore and verify, never to back up.
        pub identity: Option<SecretKey>,
        /// Write backups, with their Secrets, unencrypted. A new writable bucket needs this or recipients.
        pub disabled: bool,
    }
}

api_enum! {
    /// Whether Ark may change a location.
    pub enum AccessMode {
        /// Backups are written and deleted.
        ReadWrite = "ReadWrite",
        /// Backups are only synced and restored.
        ReadOnly = "ReadOnly",
    }
}

api_enum! {
    /// The layout that backups are written in.
    pub enum ArchiveFormat {
        /// Ark's own.
        Ark = "ark",
        /// Ark's own, and a copy in Velero's.
        Velero = "velero",
    }
}

api_enum! {
    /// What the last check of a location found.
    pub enum LocationPhase {
        /// It has not been checked.
        Unknown = "Unknown",
        /// It works.
        Available = "Available",
        /// It does not work.
        Unavailable = "Unavailable",
    }
}

api_struct! {
    /// The state of a storage location.
    pub struct BackupStorageLocationStatus {
        /// Available or Unavailable.
        pub phase: LocationPhase,
        /// Why it is Unavailable, or which stored backups could not be read.
        pub message: String,
        /// The Available condition.
        pub conditions: Vec<Condition>,
        /// When its backups were last mirrored.
        pub last_synced_time: Option<Time>,
        /// When it was last checked.
        pub last_validation_time: Option<Time>,
        /// The generation of the spec that was checked.
        pub observed_generation: i64,
        /// The token of the `ark.heptio.com/sync` annotation that was last answered.
        pub last_sync_request: String,
    }
}

api_struct! {
    /// A provider of volume snapshots, and its settings.
    #[derive(kube::CustomResource)]
    #[kube(group = "ark.heptio.com", version = "v1", kind = "VolumeSnapshotLocation", namespaced)]
    #[kube(status = "VolumeSnapshotLocationStatus", shortname = "vsl")]
    #[kube(derive = "PartialEq", attr = "non_exhaustive", category = "ark")]
    #[kube(doc = "Where a provider keeps volume snapshots.")]
    #[kube(printcolumn(name = "Provider", type_ = "string", json_path = ".spec.provider"))]
    #[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
    pub struct VolumeSnapshotLocationSpec {
        /// The provider.
        pub provider: String,
        /// The provider's settings.
        pub config: BTreeMap<String, String>,
        /// The provider's credentials file.
        pub credential: Option<SecretKey>,
    }
}

api_struct! {
    /// Ark leaves this empty: a snapshot location is tried only by a backup that uses it.
    pub struct VolumeSnapshotLocationStatus {
        /// Available or Unavailable.
        pub phase: LocationPhase,
        /// Why it is Unavailable.
        pub message: String,
        /// The Available condition.
        pub conditions: Vec<Condition>,
    }
}
