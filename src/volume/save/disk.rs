//! Which claims a plugin snapshots: those that want a snapshot, and have no CSI class to take it with.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::Value;

use super::Saver;
use crate::api::Backup;
use crate::archive::ItemKey;
use crate::json;
use crate::run::Run;
use crate::volume::Disks;
use crate::volume::snapshotter::Disk;

pub(super) struct Native {
    disks: Disks,
    tags: BTreeMap<String, String>,
    /// The names of the saved PersistentVolumes.
    saved: BTreeSet<String>,
}

impl Native {
    pub(super) async fn new(run: &Run, backup: &Backup) -> Result<Option<Self>> {
        let disks = Disks::new(run.plugins(), &run.cluster);
        let wanted = disks.any_of(&backup.spec.volume_snapshot_locations).await?;
        Ok(wanted.then(|| Self { disks, tags: backup.labels().clone(), saved: BTreeSet::new() }))
    }

    pub(super) fn observe(&mut self, key: &ItemKey) {
        if key.resource == "persistentvolumes" {
            self.saved.insert(key.name.clone());
        }
    }
}

impl Saver {
    /// The disk behind a volume, if a plugin knows it, and the tags for its snapshot.
    pub(super) async fn disk_work(&self, volume: &Value) -> Result<Option<(Disk, BTreeMap<String, String>)>> {
        let Some(native) = &self.native else { return Ok(None) };
        let Some(disk) = native.disks.find(&self.spec.volume_snapshot_locations, volume).await? else {
            return Ok(None);
        };
        ensure!(
            native.saved.contains(json::name(volume)),
            "a disk snapshot is restored through its PersistentVolume, which this backup leaves out; include that, or \
             use --snapshot-volumes=false"
        );
        Ok(Some((disk, native.tags.clone())))
    }
}
