//! What a backup knows about its volumes: the file stored beside the archive.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::archive::ItemKey;
use crate::kinds::{PODS, PVCS};
use crate::store::{File, StoredBackup};

/// Far above the list of any real cluster.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Names a volume. A record has the names of the source cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum VolumeKey {
    Pvc {
        namespace: String,
        #[serde(rename = "claim")]
        name: String,
    },
    /// A volume that lives and dies with its pod.
    PodVolume { namespace: String, pod: String, volume: String },
    /// The output of a pod's dump command, and its name in the snapshot.
    Dump {
        namespace: String,
        pod: String,
        #[serde(rename = "dump")]
        file: String,
    },
}

impl VolumeKey {
    pub fn pvc(namespace: &str, name: &str) -> Self {
        Self::Pvc { namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(pvc: &PersistentVolumeClaim) -> Self {
        Self::Pvc { namespace: pvc.namespace().unwrap_or_default(), name: pvc.name_any() }
    }

    pub fn pod_volume(namespace: &str, pod: &str, volume: &str) -> Self {
        Self::PodVolume { namespace: namespace.to_owned(), pod: pod.to_owned(), volume: volume.to_owned() }
    }

    pub fn dump(namespace: &str, pod: &str, file: &str) -> Self {
        Self::Dump { namespace: namespace.to_owned(), pod: pod.to_owned(), file: file.to_owned() }
    }

    pub fn namespace(&self) -> &str {
        let (Self::Pvc { namespace, .. } | Self::PodVolume { namespace, .. } | Self::Dump { namespace, .. }) = self;
        namespace
    }

    /// The PVC or the pod.
    pub fn item(&self) -> ItemKey {
        match self {
            Self::Pvc { namespace, name } => ItemKey::new(PVCS, namespace, name),
            Self::PodVolume { namespace, pod, .. } | Self::Dump { namespace, pod, .. } => {
                ItemKey::new(PODS, namespace, pod)
            }
        }
    }

    /// The path that its restic snapshots record. A PVC keeps it when its pod is replaced.
    pub fn snapshot_path(&self) -> String {
        match self {
            Self::Pvc { name, .. } => format!("/claims/{name}"),
            Self::PodVolume { pod, volume, .. } => format!("/pods/{pod}/{volume}"),
            Self::Dump { pod, .. } => format!("/dumps/{pod}"),
        }
    }
}

impl fmt::Display for VolumeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pvc { namespace, name } => write!(f, "PVC {namespace}/{name}"),
            Self::PodVolume { namespace, pod, volume } => write!(f, "volume {volume} of pod {namespace}/{pod}"),
            Self::Dump { namespace, pod, .. } => write!(f, "the dump of pod {namespace}/{pod}"),
        }
    }
}

/// How a volume was saved, or why it was not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", rename_all = "camelCase")]
pub(crate) enum VolumeData {
    Files(Files),
    CsiSnapshot(CsiSnapshot),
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

impl VolumeData {
    /// The file copy, or why single files cannot be had.
    pub fn into_files(self) -> Result<Files, String> {
        match self {
            Self::Files(files) => Ok(files),
            Self::CsiSnapshot(_) | Self::DiskSnapshot(_) => {
                Err("only its storage system can read its snapshot; restore it into another namespace".to_owned())
            }
            Self::Unusable { reason } => Err(reason),
            Self::NotSaved { reason } => Err(format!("its data was not saved: {reason}")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Files {
    /// Below the location's prefix.
    pub repository: String,
    pub snapshot: String,
    pub bytes: u64,
    /// Files that the backup could not read.
    pub missing_files: u64,
    /// Files that kept changing while the backup read them.
    #[serde(skip_serializing_if = "is_zero")]
    pub changing_files: u64,
    /// The snapshot holds the image of a raw block volume.
    #[serde(rename = "block", skip_serializing_if = "std::ops::Not::not")]
    pub is_block: bool,
}

/// A journal entry is named by the hash of its JSON, which a new field must therefore leave as it is.
fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CsiSnapshot {
    pub driver: String,
    pub handle: String,
    pub class: String,
    pub restore_size: u64,
    pub volume_mode: String,
    /// They name the Secret that the driver needs to delete the snapshot.
    pub annotations: BTreeMap<String, String>,
    /// Its content's [`Self::NODE_LABEL`]. Where any driver has a snapshotter on each node, those of zonal disks have one too.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Whether its volume was that node's own, so that no other node can reach the snapshot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_node_local: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Box<SnapshotGroup>>,
}

/// The group snapshot that a CSI snapshot is a member of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SnapshotGroup {
    pub handle: String,
    pub class: String,
    /// The handles of all of its snapshots, also of PVCs that the backup lacks.
    pub members: Vec<String>,
    /// They name the Secret that the driver needs to delete the group.
    pub annotations: BTreeMap<String, String>,
}

impl CsiSnapshot {
    /// How a VolumeSnapshotContent's annotations that name the Secret begin.
    pub const DELETION_SECRET: &str = "snapshot.storage.kubernetes.io/deletion-secret-";
    /// Label on a VolumeSnapshotContent. A snapshotter that serves one node sees only those that name it.
    pub const NODE_LABEL: &str = "snapshot.storage.kubernetes.io/managed-by";

    pub fn only_node(&self) -> Option<&str> {
        self.is_node_local.then_some(&self.node)
    }

    /// Adds what its VolumeSnapshotContent's metadata says of how to reach it.
    pub fn reached_as(self, content: ObjectMeta) -> Self {
        let annotations = content.annotations.into_iter().flatten();
        Self {
            annotations: annotations.filter(|(key, _)| key.starts_with(Self::DELETION_SECRET)).collect(),
            node: content.labels.unwrap_or_default().remove(Self::NODE_LABEL).unwrap_or_default(),
            ..self
        }
    }
}

/// A snapshot that a plugin took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DiskSnapshot {
    /// Empty in the backups of Ark 0.9.
    pub location: String,
    /// Empty in the backups of other programs.
    pub provider: String,
    pub snapshot_id: String,
    pub volume_type: String,
    pub zone: String,
    pub iops: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct VolumeRecord {
    #[serde(flatten)]
    pub key: VolumeKey,
    #[serde(flatten)]
    pub data: VolumeData,
    /// Taken as well as a file copy.
    #[serde(default, rename = "diskSnapshot", skip_serializing_if = "Option::is_none")]
    pub disk_snapshot: Option<DiskSnapshot>,
}

impl VolumeRecord {
    pub fn new(key: VolumeKey, data: VolumeData) -> Self {
        Self { key, data, disk_snapshot: None }
    }

    /// Everything that was saved of the volume.
    pub fn into_data(self) -> impl Iterator<Item = VolumeData> {
        [self.data].into_iter().chain(self.disk_snapshot.map(VolumeData::DiskSnapshot))
    }
}

/// The volumes of a backup that Ark wrote.
pub(super) async fn read(backup: &StoredBackup) -> Result<Vec<VolumeRecord>> {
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
            {"namespace": "shop", "claim": "raw", "method": "files", "repository": "r", "snapshot": "ef", "bytes": 512,
             "missingFiles": 0, "block": true},
            {"namespace": "shop", "claim": "disk", "method": "files", "repository": "r", "snapshot": "cd", "bytes": 3,
             "missingFiles": 0,
             "diskSnapshot": {"location": "l", "provider": "p", "snapshotId": "s", "volumeType": "", "zone": "", "iops": 0}},
            {"namespace": "shop", "pod": "db-0", "dump": "dump.sql", "method": "notSaved", "reason": "why"},
        ]);
        let volumes: Vec<VolumeRecord> = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(volumes[0].key, VolumeKey::pvc("shop", "data"));
        assert_eq!(volumes[1].key, VolumeKey::pod_volume("shop", "web", "cache"));
        assert_eq!(volumes[4].key, VolumeKey::dump("shop", "db-0", "dump.sql"));
        assert_eq!(serde_json::to_value(volumes).unwrap(), stored);
    }
}
