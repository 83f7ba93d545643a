//! What a rollback needs to know of a backup's volumes, and how it steers the [`Filler`].

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::filler::Filler;
use crate::archive::{ItemKey, Reader};
use crate::json;
use crate::store::StoredBackup;
use crate::threads::blocking;
use crate::volume::dump::load_command;
use crate::volume::record::{self, VolumeData, VolumeKey};
use crate::volume::workload::{PodExt, pods_mounting};

/// What a backup can put into a PVC that exists.
#[derive(Debug, PartialEq)]
pub(crate) enum PvcData {
    /// All of its files. They are steady if none kept changing while it was read.
    Files {
        is_steady: bool,
    },
    /// Nothing, though it could make a new volume.
    Snapshot,
    Unusable(String),
    /// Nobody asked for its data.
    None(String),
}

/// The volumes that a backup has of one namespace.
#[derive(Debug, Default)]
pub(crate) struct SavedVolumes {
    volumes: BTreeMap<VolumeKey, VolumeData>,
    /// The pods that have a dump, and a command to load it.
    dumped: Vec<ItemKey>,
}

impl SavedVolumes {
    /// Without the `archive` it knows of no dumps.
    pub async fn read(backup: &StoredBackup, archive: Option<&Reader>, namespace: &str) -> Result<Self> {
        let records = record::read(backup, archive).await?.into_iter().filter(|it| it.key.namespace() == namespace);
        let mut saved = Self { volumes: records.map(|it| (it.key, it.data)).collect(), dumped: Vec::new() };
        for (key, data) in &saved.volumes {
            let (VolumeKey::Dump { .. }, VolumeData::Files(_), Some(archive)) = (key, data, archive) else { continue };
            let (archive, pod) = (archive.clone(), key.item());
            if let Some(entry) = blocking(move || archive.get(&pod)).await?
                && load_command(&json::parse(&entry.json)?).is_some()
            {
                saved.dumped.push(entry.key);
            }
        }
        Ok(saved)
    }

    pub fn of_pvc(&self, pvc: &ItemKey) -> PvcData {
        match self.volumes.get(&VolumeKey::pvc(&pvc.namespace, &pvc.name)) {
            Some(VolumeData::Files(files)) if files.missing_files > 0 => {
                PvcData::Unusable(format!("the backup lacks {} of its files", files.missing_files))
            }
            Some(VolumeData::Files(files)) => PvcData::Files { is_steady: files.changing_files == 0 },
            Some(VolumeData::CsiSnapshot(_) | VolumeData::DiskSnapshot(_)) => PvcData::Snapshot,
            Some(VolumeData::Unusable { reason }) => PvcData::Unusable(reason.clone()),
            Some(VolumeData::NotSaved { reason }) => PvcData::None(reason.clone()),
            None => PvcData::None("it was not asked for".to_owned()),
        }
    }

    pub fn dumped_pods(&self) -> &[ItemKey] {
        &self.dumped
    }

    /// The pods whose own volumes, such as an `emptyDir`, were copied.
    pub fn pods_with_files(&self) -> BTreeSet<ItemKey> {
        let is_pods_own =
            |entry: &(&VolumeKey, &VolumeData)| matches!(entry, (VolumeKey::PodVolume { .. }, VolumeData::Files(_)));
        self.volumes.iter().filter(is_pods_own).map(|(key, _)| key.item()).collect()
    }

    pub fn has_pvc_files(&self) -> bool {
        self.volumes.iter().any(|(key, data)| is_pvc_files(key, data))
    }

    /// Takes the files of each PVC that a later backup has.
    pub fn update_from(&mut self, later: Self) {
        self.volumes.extend(later.volumes.into_iter().filter(|(key, data)| is_pvc_files(key, data)));
    }

    #[cfg(test)]
    pub fn of(records: serde_json::Value) -> Self {
        let records: Vec<record::VolumeRecord> = serde_json::from_value(records).unwrap();
        Self { volumes: records.into_iter().map(|it| (it.key, it.data)).collect(), dumped: Vec::new() }
    }
}

fn is_pvc_files(key: &VolumeKey, data: &VolumeData) -> bool {
    matches!((key, data), (VolumeKey::Pvc { .. }, VolumeData::Files(_)))
}

impl Filler {
    pub fn is_rollback(&self) -> bool {
        self.spec.rollback.is_some()
    }

    /// Has the PVCs in `overwrite` get the data in `saved`, and those in `leave` none of its files.
    pub fn roll_back(
        &mut self,
        saved: SavedVolumes,
        overwrite: &BTreeSet<ItemKey>,
        leave: &BTreeSet<ItemKey>,
        loads_dumps: bool,
    ) {
        self.spec.overwrite_claims = overwrite.iter().map(|pvc| format!("{}/{}", pvc.namespace, pvc.name)).collect();
        self.volumes.extend(saved.volumes.into_iter().filter(|(key, data)| is_pvc_files(key, data)));
        self.volumes.retain(|key, _| match key {
            VolumeKey::Pvc { .. } => !leave.contains(&key.item()),
            VolumeKey::Dump { .. } => loads_dumps,
            VolumeKey::PodVolume { .. } => true,
        });
    }

    /// Fires before the first workload starts, if the volumes then have all their data. With dumps they have not.
    pub fn refilled(&self) -> CancellationToken {
        self.state().refilled.clone()
    }

    /// In a rollback, fails unless every PVC was refilled with no pod on it. The backup's workloads must not start on
    /// newer data, which a PVC keeps if its copy fails before the first write.
    pub async fn confirm_refills(&self) -> Result<()> {
        let claims = if self.is_rollback() { &self.spec.overwrite_claims[..] } else { &[] };
        for path in claims {
            let Some((namespace, name)) = path.split_once('/') else { continue };
            if !self.has_data(namespace, name) {
                continue;
            }
            let key = VolumeKey::pvc(namespace, name);
            ensure!(self.state().filled.contains(&key), "{key} was not refilled, so the workloads stay stopped");
            if let Some(pod) =
                pods_mounting(&self.run, namespace, name).await?.iter().find(|it| !it.phase().is_finished())
            {
                bail!("pod {} started while {key} was being refilled; pause whatever started it", pod.name_any());
            }
        }
        if self.is_rollback() && !self.volumes.keys().any(|key| matches!(key, VolumeKey::Dump { .. })) {
            self.refilled().cancel();
            // The rollback notes that in its journal before it lets the restore go on.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
