//! Finds and opens a backup's file copies for somebody who only reads them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::record::{self, Files, Journal, VolumeData, VolumeKey, VolumeRecord};
pub(crate) use super::repository::{FileInfo, FileKind, VolumeFiles};
pub(crate) use super::repository_access::lacks_password;
use super::repository_access::open_to_read;
use crate::cluster::Cluster;
use crate::store::{Store, StoredBackup};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub(crate) enum VolumeKind {
    Claim,
    /// A raw block claim. Its image is the file `device`.
    Block,
    /// A volume that lives and dies with its pod.
    PodVolume,
    /// The output of a pod's dump command, as one file.
    Dump,
}

/// What a backup has of one volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SavedVolume {
    /// `NS/CLAIM`, `NS/POD/VOLUME` or, for a dump, `NS/POD`.
    pub name: String,
    pub kind: VolumeKind,
    /// 0 if the backup does not say.
    pub bytes: u64,
    /// Files that the backup could not read.
    pub missing_files: u64,
    /// Files that kept changing while the backup read them, and so may be inconsistent.
    pub changing_files: u64,
    /// Why it has no files to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// Whether it can be restored, if only from a snapshot.
    #[serde(skip)]
    pub has_data: bool,
    #[serde(skip)]
    files: Files,
}

/// By name. Another program's archive is read in full, since only that says which claim a copy is of.
pub(crate) async fn saved_volumes(backup: &StoredBackup) -> Result<Vec<SavedVolume>> {
    let archive = if backup.foreign() { Some(backup.fetch(&std::env::temp_dir(), false).await?) } else { None };
    Ok(named(record::read(backup, archive.as_ref()).await?))
}

fn named(records: Vec<VolumeRecord>) -> Vec<SavedVolume> {
    let mut volumes: Vec<_> = records.into_iter().map(SavedVolume::new).collect();
    // A pod may have the name of a claim. The one with files keeps it, and the claim if both have.
    volumes.sort_by_key(|volume| (volume.unreadable.is_some(), volume.kind == VolumeKind::Dump));
    let mut taken = BTreeSet::new();
    for volume in &mut volumes {
        if !taken.insert(volume.name.clone()) {
            volume.name = format!("{}:{}", volume.name, volume.kind);
        }
    }
    volumes.sort_by(|a, b| a.name.cmp(&b.name));
    volumes
}

impl SavedVolume {
    fn new(VolumeRecord { key, data, .. }: VolumeRecord) -> Self {
        let has_data = !matches!(data, VolumeData::Unusable { .. } | VolumeData::NotSaved { .. });
        let (files, unreadable) = match data.into_files() {
            Ok(files) => (files, None),
            Err(reason) => (Files::default(), Some(reason)),
        };
        let (name, kind) = match key {
            VolumeKey::Pvc { namespace, name } if files.is_block => (format!("{namespace}/{name}"), VolumeKind::Block),
            VolumeKey::Pvc { namespace, name } => (format!("{namespace}/{name}"), VolumeKind::Claim),
            VolumeKey::PodVolume { namespace, pod, volume } => {
                (format!("{namespace}/{pod}/{volume}"), VolumeKind::PodVolume)
            }
            VolumeKey::Dump { namespace, pod, .. } => (format!("{namespace}/{pod}"), VolumeKind::Dump),
        };
        let Files { bytes, missing_files, changing_files, .. } = files;
        Self { name, kind, bytes, missing_files, changing_files, unreadable, has_data, files }
    }

    /// `namespace` is Ark's own, whose Secrets may hold the repository's password.
    pub(crate) async fn open(
        &self,
        store: &Store,
        backup: &StoredBackup,
        cluster: Option<&Cluster>,
        namespace: &str,
    ) -> Result<VolumeFiles> {
        if let Some(reason) = &self.unreadable {
            bail!("{reason}");
        }
        let (password_file, stop) = (Journal::of(store, backup).password_file(), CancellationToken::new());
        let repository = open_to_read(store, &self.files.repository, &password_file, (cluster, namespace), &stop);
        let snapshot = repository.await?.snapshot(&self.files.snapshot).await?;
        Ok(VolumeFiles::new(snapshot, stop.drop_guard()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::record::VolumeData;

    #[test]
    fn a_name_that_a_pod_and_a_claim_share_goes_to_the_one_with_files() {
        let (files, none) = (VolumeData::Files(Files::default()), VolumeData::NotSaved { reason: "dumped".into() });
        let records = vec![
            VolumeRecord::new(VolumeKey::dump("shop", "a", "dump.sql"), files.clone()),
            VolumeRecord::new(VolumeKey::pvc("shop", "a"), files.clone()),
            VolumeRecord::new(VolumeKey::pvc("shop", "b"), none),
            VolumeRecord::new(VolumeKey::dump("shop", "b", "dump.sql"), files.clone()),
            VolumeRecord::new(VolumeKey::pod_volume("shop", "b", "cache"), files),
        ];
        let shown: Vec<_> = named(records).iter().map(|volume| format!("{} {}", volume.name, volume.kind)).collect();
        assert_eq!(
            shown,
            ["shop/a claim", "shop/a:dump dump", "shop/b dump", "shop/b/cache podVolume", "shop/b:claim claim"]
        );
    }
}
