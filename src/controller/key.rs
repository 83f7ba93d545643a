//! How the controller names an object: by kind and name, since it serves one namespace.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::api;

/// The kinds that the controller caches, under their Kubernetes names.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
pub(super) enum Kind {
    Config,
    BackupStorageLocation,
    Backup,
    Restore,
    RestoreTest,
    Schedule,
    DeleteBackupRequest,
    DownloadRequest,
    PodVolumeBackup,
    PodVolumeRestore,
    BackupRepository,
    Tenant,
    Job,
    Pod,
    /// Written for a Config, and not watched.
    VolumeSnapshotLocation,
}

impl Kind {
    pub fn is_custom_resource(self) -> bool {
        !matches!(self, Self::Job | Self::Pod)
    }

    pub fn api_version(self) -> String {
        match self {
            Self::Job => "batch/v1".to_owned(),
            Self::Pod => "v1".to_owned(),
            _ => format!("{}/v1", api::GROUP),
        }
    }

    pub fn named(self, name: &str) -> Key {
        Key { kind: self, name: name.to_owned() }
    }
}

/// An object in the controller's namespace. Written as `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub kind: Kind,
    pub name: String,
}

impl Key {
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once('/')?;
        Some(kind.parse::<Kind>().ok()?.named(name))
    }

    /// Makes this object the controlling owner of another.
    pub fn owner_reference(&self, uid: &str) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api_version(),
            kind: self.kind.to_string(),
            name: self.name.clone(),
            uid: uid.to_owned(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Cuts a name to `limit` bytes, such that a dash and a suffix may follow it.
pub(super) fn name_prefix(name: &str, limit: usize) -> &str {
    name[..name.floor_char_boundary(limit)].trim_end_matches(['.', '-'])
}
