//! Finds the disks that the plugins of a backup's snapshot locations can snapshot.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::api::Backup;
use crate::run::Run;
use crate::volume::snapshot::plugin::{Disk, Disks};

pub(super) struct DiskFinder {
    disks: Disks,
    locations: Vec<String>,
    /// The names of the saved PersistentVolumes.
    saved: BTreeSet<String>,
}

impl DiskFinder {
    /// `None` unless a snapshot location of the backup has a plugin for its provider.
    pub async fn new(run: &Run, backup: &Backup) -> Result<Option<Self>> {
        let (disks, locations) = (Disks::new(run.plugins(), &run.ark), backup.spec.volume_snapshot_locations.clone());
        Ok(disks.any_of(&locations).await?.then(|| Self { disks, locations, saved: BTreeSet::new() }))
    }

    pub fn observe_pv(&mut self, name: &str) {
        self.saved.insert(name.to_owned());
    }

    /// The disk behind a PersistentVolume, if a plugin knows it.
    pub async fn find(&self, pv: &PersistentVolume) -> Result<Option<Disk>> {
        let disk = self.disks.find(&self.locations, pv).await?;
        ensure!(
            disk.is_none() || self.saved.contains(&pv.name_any()),
            "a disk snapshot is restored through its PersistentVolume, which this backup leaves out; include that, or \
             use --snapshot-volumes=false"
        );
        Ok(disk)
    }
}
