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
        /// The public keys, beside this cluster's own, whose backups are restored. An age public key stands for the keys
        /// that its identity has endorsed, and so does an empty list.
        pub trusted_keys: Vec<String>,
        /// With `velero`, each backup also gets a copy of its objects that Velero can restore. Defaults to `ark`.
        pub archive_format: ArchiveFormat,
        /// Locks every file that a stored backup needs. The bucket must have versioning and object lock.
        pub object_lock: Option<ObjectLock>,
        /// Reads a versioned bucket as it was at this time. The location is then read-only.
        pub as_of: Option<Time>,
    }
}

impl BackupStorageLocationSpec {
    /// Whether Ark may only sync and restore from it.
    pub(crate) fn is_read_only(&self) -> bool {
        self.access_mode == AccessMode::ReadOnly || self.as_of.is_some()
    }

    /// The flag of `ark backup-location set` that a read-only location needs first to become writable.
    pub(crate) fn flag_to_write(&self) -> &'static str {
        if self.as_of.is_some() { "--as-of none" } else { "--access-mode ReadWrite" }
    }

    /// Set if Ark locks its files.
    pub(crate) fn lock_period(&self) -> Option<Duration> {
        self.object_lock.as_ref().filter(|_| !self.is_read_only()).map(ObjectLock::period)
    }
}

api_struct! {
    /// How stored files are locked against deletion.
    pub struct ObjectLock {
        /// With `governance`, a special right lifts a lock. With `compliance`, nothing does.
        pub mode: Option<LockMode>,
        /// The least time that each lock has left to run, and for which a new backup is not deleted. Defaults to 720h.
        pub period: Option<Duration>,
    }
}

impl ObjectLock {
    pub(crate) fn period(&self) -> Duration {
        self.period.unwrap_or(Duration::from_secs(720 * 3600))
    }
}

api_enum! {
    /// Who can lift a lock.
    pub enum LockMode {
        /// Whoever has the right to bypass it.
        Governance = "governance",
        /// Nobody.
        Compliance = "compliance",
    }
}

api_struct! {
    /// The last renewal of a location's locks.
    pub struct ObjectLockStatus {
        /// When it began.
        pub renewal_time: Option<Time>,
        /// Every file that a backup then needed is locked until this time, or longer.
        pub locked_until: Option<Time>,
        /// The generation of the spec that it followed.
        pub observed_generation: i64,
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
        /// The token of the `ark.heptio.com/sync` annotation that was last processed.
        pub last_sync_request: String,
        /// The last renewal of its locks.
        pub object_lock: Option<ObjectLockStatus>,
        /// The key that this cluster signs backups with. The first backup makes it.
        pub signing: Option<LocationSigning>,
    }
}

api_struct! {
    /// The public part of a cluster's signing key.
    pub struct LocationSigning {
        /// The public key, for another cluster's `trustedKeys`.
        pub key: String,
        /// Earlier keys, which are still trusted.
        pub retired_keys: Vec<String>,
        /// The age public keys whose identities have endorsed the key.
        pub endorsed_by: Vec<String>,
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
