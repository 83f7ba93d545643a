//! What a restore knows of the backup's volumes, and of the PVCs and pods that it has come to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::volume_lease::VolumeLease;
use crate::api::{PodVolumeRestore, Restore, RestoreSpec};
use crate::archive::{ItemKey, Reader};
use crate::json;
use crate::run::{Outcome, Run};
use crate::store::StoredBackup;
use crate::threads::lock;
use crate::volume::dump;
use crate::volume::file_copy::Copier;
use crate::volume::record::{self, CsiSnapshot, DiskSnapshot, Files, Journal, VolumeData, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::repository_access::NEEDS_BUILT_IN_STORE;
use crate::volume::snapshot::plugin::Disks;
use crate::volume::workload::{AWAITS_DATA, PodSummary, PvcExt};

pub(crate) struct Filler {
    pub(super) run: Run,
    pub(super) spec: RestoreSpec,
    pub(super) backup_name: String,
    pub(super) archive: Reader,
    /// By the names in the source cluster. Empty under `restorePVs: false`.
    pub(super) volumes: BTreeMap<VolumeKey, VolumeData>,
    /// Disk snapshots that were taken as well as a file copy, and whose plugin is here.
    disk_snapshots: BTreeMap<VolumeKey, VolumeData>,
    /// The names that the PVCs would have if the copied volumes of pods were generic ephemeral ones.
    ephemeral_names: BTreeSet<VolumeKey>,
    /// Empty unless the location is encrypted.
    pub(super) password_file: String,
    pub(super) copier: Copier<PodVolumeRestore>,
    /// Held while a share is filled, since several pods or PVCs may name the same one.
    pub(super) share_lock: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

/// Everything here goes by the names in the target cluster, unless it says otherwise.
#[derive(Default)]
pub(super) struct State {
    pub to_fill: Vec<PendingPvc<Files>>,
    pub to_provision: Vec<PendingPvc<CsiSnapshot>>,
    pub provisioning: Vec<PersistentVolumeClaim>,
    /// PVCs that this restore made. A helper pod may mount them without taking them from anybody.
    pub created: BTreeMap<VolumeKey, PersistentVolumeClaim>,
    /// PVCs that are empty or half filled, and that no workload may start on.
    pub incomplete: BTreeSet<VolumeKey>,
    /// PVCs that this restore has put all their files into.
    pub filled: BTreeSet<VolumeKey>,
    /// Fires once a rollback's volumes need nothing more.
    pub refilled: CancellationToken,
    /// This restore's PVCs that lacked their data when it came to them.
    pub awaiting: BTreeSet<VolumeKey>,
    /// PVCs that an earlier restore left incomplete, and that this one hands to their workloads as they are.
    pub abandoned: Vec<VolumeKey>,
    /// PVCs that the restored pods mount.
    pub mounted: BTreeSet<VolumeKey>,
    /// The entries of `overwriteClaims` that matched a PVC.
    pub overwritten: BTreeSet<String>,
    /// PVCs, by their names in the source cluster, for which no disk could be made from their snapshot.
    failed_disks: BTreeSet<VolumeKey>,
    pub pending_pods: Vec<PendingPod>,
    /// The dumps whose pods are part of the restore, by their names in the source cluster.
    pub dumps: BTreeMap<VolumeKey, dump::Target>,
    /// Held until the workloads have been created, or another restore could empty a PVC as they start.
    pub leases: BTreeMap<VolumeKey, Arc<VolumeLease>>,
}

/// A PVC in the target cluster, and the data that it is to get.
pub(super) struct PendingPvc<T> {
    pub source: ItemKey,
    pub pvc: PersistentVolumeClaim,
    pub data: T,
}

/// A pod that waits for its own volumes, and their files by volume name.
pub(super) struct PendingPod {
    pub pod: PodSummary,
    pub volumes: Vec<(String, Files)>,
}

impl Filler {
    /// Only reads, so a dry run may call it.
    pub async fn new(run: &Run, restore: &Restore, backup: &StoredBackup, archive: &Reader) -> Result<Self> {
        let (mut volumes, mut disk_snapshots) = (BTreeMap::new(), BTreeMap::new());
        if restore.spec.restore_pvs != Some(false) {
            let records = record::read(backup, Some(archive)).await;
            let disks = Disks::new(run.plugins(), &run.ark);
            for record in records.context("to restore the objects alone, use --restore-volumes=false")? {
                if let Some(snapshot) = record.disk_snapshot {
                    match Box::pin(disks.check(&snapshot)).await {
                        Ok(()) => drop(disk_snapshots.insert(record.key.clone(), VolumeData::DiskSnapshot(snapshot))),
                        Err(error) => {
                            run.report.info(format!("{}: only its file copy can be used: {error:#}", record.key))
                        }
                    }
                }
                let data = match record.data {
                    VolumeData::Files(_) if run.store.through_plugin() => {
                        VolumeData::Unusable { reason: NEEDS_BUILT_IN_STORE.into() }
                    }
                    data => data,
                };
                volumes.insert(record.key, data);
            }
        }
        let ephemeral_names = volumes.iter().filter_map(|entry| match entry {
            (VolumeKey::PodVolume { namespace, pod, volume }, VolumeData::Files(_)) => {
                Some(VolumeKey::pvc(namespace, &format!("{pod}-{volume}")))
            }
            _ => None,
        });
        let password_file = run.store.encrypted().then(|| Journal::of(&run.store, backup).password_file());
        Ok(Self {
            run: run.clone(),
            spec: restore.spec.clone(),
            backup_name: backup.backup.name_any(),
            archive: archive.clone(),
            ephemeral_names: ephemeral_names.collect(),
            volumes,
            disk_snapshots,
            password_file: password_file.unwrap_or_default(),
            copier: Copier::new(run),
            share_lock: Default::default(),
            state: Mutex::default(),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn fail(&self, key: &VolumeKey, why: impl Display) {
        report_volume(&self.run, key, Outcome::Error, format!("its data was not restored: {why}"));
    }

    pub(super) async fn release(&self, lease: VolumeLease) {
        if let Err(error) = lease.release().await {
            self.run.report.warn(format!("a Lease is left behind, and expires in two minutes: {error:#}"));
        }
    }

    /// Whether the user has asked for workloads without their data.
    pub fn goes_without_data(&self) -> bool {
        self.spec.restore_pvs == Some(false)
    }

    /// Whether `overwriteClaims` names it.
    pub(super) fn is_named(&self, pvc: &PersistentVolumeClaim) -> bool {
        self.spec.overwrite_claims.contains(&pvc.path())
    }

    pub(super) fn data_of_pvc(&self, namespace: &str, pvc: &str) -> Option<&VolumeData> {
        self.volumes.get(&VolumeKey::pvc(namespace, pvc))
    }

    /// The same for a PVC that this restore creates. Only such a one can use a disk snapshot, which it then prefers.
    pub(super) fn data_of_new_pvc(&self, source: &ItemKey) -> Option<&VolumeData> {
        let key = VolumeKey::pvc(&source.namespace, &source.name);
        self.disk_snapshots.get(&key).filter(|_| !self.state().failed_disks.contains(&key)).or(self.volumes.get(&key))
    }

    /// After no disk could be made from a PVC's snapshot: has it get its file copy instead, and says whether it has one.
    pub fn fall_back_to_files(&self, source: &ItemKey) -> bool {
        let key = VolumeKey::pvc(&source.namespace, &source.name);
        self.disk_snapshots.contains_key(&key) && self.state().failed_disks.insert(key)
    }

    /// Whether an archived PVC is a generic ephemeral volume whose files come back with its pod.
    pub fn comes_with_its_pod(&self, source: &ItemKey) -> bool {
        self.ephemeral_names.contains(&VolumeKey::pvc(&source.namespace, &source.name))
            && parse::<PersistentVolumeClaim>(&self.archived(source)).is_ok_and(|pvc| pvc.owning_pod().is_some())
    }

    /// Whether the backup holds data that can be restored into an archived PVC.
    pub fn has_data(&self, namespace: &str, pvc: &str) -> bool {
        matches!(
            self.data_of_pvc(namespace, pvc),
            Some(VolumeData::Files(_) | VolumeData::CsiSnapshot(_) | VolumeData::DiskSnapshot(_))
        )
    }

    pub fn has_csi_snapshot(&self, source: &ItemKey) -> bool {
        matches!(self.data_of_pvc(&source.namespace, &source.name), Some(VolumeData::CsiSnapshot(_)))
    }

    /// The snapshot that a plugin is to make an archived PVC's new disk from.
    pub fn disk_snapshot(&self, source: &ItemKey) -> Option<&DiskSnapshot> {
        match self.data_of_new_pvc(source)? {
            VolumeData::DiskSnapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    /// Why an archived PVC's data cannot be restored, although its backup was asked for.
    pub fn unreadable(&self, namespace: &str, pvc: &str) -> Option<String> {
        match self.data_of_pvc(namespace, pvc)? {
            VolumeData::Unusable { reason } => Some(reason.clone()),
            _ => None,
        }
    }

    /// Whether the backup was asked for an archived PVC's data, whether or not that can be restored.
    pub fn should_have_data(&self, source: &ItemKey) -> bool {
        !matches!(self.data_of_pvc(&source.namespace, &source.name), None | Some(VolumeData::NotSaved { .. }))
    }

    /// The PVCs in the target cluster that are empty or half filled.
    pub fn incomplete_pvcs(&self) -> BTreeSet<ItemKey> {
        self.state().incomplete.iter().map(VolumeKey::item).collect()
    }

    /// The PVC or pod as it was saved, or null.
    pub(super) fn archived(&self, source: &ItemKey) -> Value {
        let entry = self.archive.get(source).ok().flatten();
        entry.and_then(|entry| json::parse(&entry.json).ok()).unwrap_or_default()
    }

    /// Whether a restore had left the PVC incomplete when it was saved.
    pub(super) fn was_incomplete(&self, source: &ItemKey) -> bool {
        json::annotation(&self.archived(source), AWAITS_DATA).is_some()
    }

    /// Whether it is the very PVC that was saved, and so has lost nothing.
    pub(super) fn is_original(&self, source: &ItemKey, live: &PersistentVolumeClaim) -> bool {
        live.uid().is_some_and(|uid| !uid.is_empty() && uid == json::uid(&self.archived(source)))
    }
}

/// Reads a pod or a PVC that the pipeline holds as raw JSON.
pub(super) fn parse<K: DeserializeOwned>(object: &Value) -> Result<K> {
    json::typed(object).with_context(|| format!("{}/{} is malformed", json::namespace(object), json::name(object)))
}
