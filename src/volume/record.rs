//! What a backup knows about its volumes: the file stored beside the archive.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::DiskSnapshot;
use crate::archive::ItemKey;
use crate::kinds::{CLAIMS, PODS};
use crate::store::{File, StoredBackup};

/// Far above the list of any real cluster.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Whose data it is, by the names in the source cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Subject {
    Claim {
        namespace: String,
        claim: String,
    },
    /// A volume that lives and dies with its pod.
    PodVolume {
        namespace: String,
        pod: String,
        volume: String,
    },
}

impl Subject {
    pub(super) fn claim(namespace: &str, claim: &str) -> Self {
        Self::Claim { namespace: namespace.to_owned(), claim: claim.to_owned() }
    }

    pub(super) fn pod_volume(namespace: &str, pod: &str, volume: &str) -> Self {
        Self::PodVolume { namespace: namespace.to_owned(), pod: pod.to_owned(), volume: volume.to_owned() }
    }

    pub(super) fn namespace(&self) -> &str {
        let (Self::Claim { namespace, .. } | Self::PodVolume { namespace, .. }) = self;
        namespace
    }

    pub(super) fn key(&self) -> ItemKey {
        match self {
            Self::Claim { namespace, claim } => ItemKey::new(CLAIMS, namespace, claim),
            Self::PodVolume { namespace, pod, .. } => ItemKey::new(PODS, namespace, pod),
        }
    }

    /// The path that its restic snapshots record. A claim keeps it when its pod is replaced.
    pub(super) fn snapshot_path(&self) -> String {
        match self {
            Self::Claim { claim, .. } => format!("/claims/{claim}"),
            Self::PodVolume { pod, volume, .. } => format!("/pods/{pod}/{volume}"),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim { namespace, claim } => write!(f, "claim {namespace}/{claim}"),
            Self::PodVolume { namespace, pod, volume } => write!(f, "volume {volume} of pod {namespace}/{pod}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "camelCase")]
pub(super) enum Data {
    Files(Files),
    CsiSnapshot(CsiSnapshot),
    /// Taken by a plugin.
    DiskSnapshot(DiskSnapshot),
    /// It was asked for, but Ark cannot give it back.
    Unusable {
        reason: String,
    },
    /// Nobody asked for it.
    NotSaved {
        reason: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Files {
    /// Below the location's prefix.
    pub(super) repository: String,
    pub(super) snapshot: String,
    pub(super) bytes: u64,
    /// Files that the backup could not read.
    pub(super) missing_files: u64,
    /// Files that kept changing while the backup read them.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) changing_files: u64,
}

/// A ledger entry is named by the hash of its JSON, which a new field must therefore leave as it is.
fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CsiSnapshot {
    pub(super) driver: String,
    pub(super) handle: String,
    pub(super) class: String,
    pub(super) restore_size: u64,
    pub(super) volume_mode: String,
    /// They name the Secret that the driver needs to delete the snapshot.
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Volume {
    #[serde(flatten)]
    pub(super) subject: Subject,
    #[serde(flatten)]
    pub(super) data: Data,
}

/// The volumes of a backup that Ark wrote.
pub(super) async fn read(backup: &StoredBackup) -> Result<Vec<Volume>> {
    let Some(file) = backup.read_file(File::Volumes).await? else { return Ok(Vec::new()) };
    let parse = move || serde_json::from_reader(std::io::BufReader::new(file.take(MAX_FILE_BYTES)));
    tokio::task::spawn_blocking(parse).await?.context("the backup's list of volumes cannot be read")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_stable() {
        let stored = serde_json::json!([
            {"namespace": "shop", "claim": "data", "method": "files", "repository": "r", "snapshot": "ab", "bytes": 3,
             "missingFiles": 0},
            {"namespace": "shop", "pod": "web", "volume": "cache", "method": "unusable", "reason": "why"},
        ]);
        let volumes: Vec<Volume> = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(volumes[0].subject, Subject::claim("shop", "data"));
        assert_eq!(volumes[1].subject, Subject::pod_volume("shop", "web", "cache"));
        assert_eq!(serde_json::to_value(volumes).unwrap(), stored);
    }
}
