//! Deletes the volume data of a backup, or of an attempt that did not become one.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::run::Env;
use crate::store::{Store, StoredBackup};
use crate::volume::record::{self, CsiSnapshot, Files, Journal, VolumeData, VolumeRecord};
use crate::volume::report::together;
use crate::volume::repository;
use crate::volume::repository_access::is_kopias;
use crate::volume::snapshot::csi;
use crate::volume::snapshot::plugin::Disks;

/// Deletes the snapshots of an attempt that did not become a backup.
pub(crate) async fn discard(cluster: &Cluster, store: &Store, backup: &str, attempt: &str) -> Result<()> {
    let journal = Journal::new(store, backup, Some(attempt));
    let entries = journal.entries().await?;
    // A commit can succeed although its response was lost, so ask the bucket.
    if !entries.is_empty()
        && let Some(stored) = store.find_backup(backup).await?
        && stored.attempt().is_none_or(|committed| committed == attempt)
    {
        return Ok(());
    }
    delete_all(cluster, store, &entries).await?;
    journal.clear().await
}

/// Removes an attempt's list of snapshots, and leaves the snapshots.
pub(crate) async fn clear_journal(store: &Store, backup: &str, attempt: &str) -> Result<()> {
    Journal::new(store, backup, Some(attempt)).clear().await
}

/// Deletes a backup's snapshots. It can be repeated, and needs no private key.
pub(crate) async fn delete_data(env: &Env, _namespace: &str, store: &Store, backup: &StoredBackup) -> Result<()> {
    let journal = Journal::of(store, backup);
    let mut entries = journal.entries().await?;
    let mut listed = match record::read(backup, None).await {
        // Ark's own list may be encrypted or damaged, and the journal has the same. Other programs keep no journal.
        Err(_) if !backup.foreign() => Vec::new(),
        listed => listed?,
    };
    if backup.foreign() {
        match archived_csi_snapshots(backup).await {
            Ok(snapshots) => {
                listed.retain(|record| !is_csi(record));
                listed.extend(snapshots);
            }
            // Damage must not make it undeletable, and the driver's VolumeSnapshotClass usually names the same Secret.
            Err(error) => tracing::warn!("the archive cannot be searched for CSI snapshots: {error:#}"),
        }
    }
    for data in listed.into_iter().flat_map(VolumeRecord::into_data) {
        let same = |other: &VolumeData| match (other, &data) {
            (VolumeData::Files(a), VolumeData::Files(b)) => a.snapshot == b.snapshot,
            (a, b) => a == b,
        };
        if let (true, VolumeData::Unusable { reason }) = (backup.foreign(), &data) {
            tracing::warn!("a volume's data stays where it is: {reason}");
        } else if !entries.iter().any(same) {
            entries.push(data);
        }
    }
    delete_all(&env.ark, store, &entries).await?;
    journal.clear().await
}

/// Velero keeps part of what it takes to delete a CSI snapshot in the archive alone. Nothing else is taken from there: a
/// pod's annotations may name another backup's restic snapshot.
async fn archived_csi_snapshots(backup: &StoredBackup) -> Result<Vec<VolumeRecord>> {
    let archive = backup.fetch(&std::env::temp_dir(), false).await?;
    Ok(record::read(backup, Some(&archive)).await?.into_iter().filter(is_csi).collect())
}

fn is_csi(record: &VolumeRecord) -> bool {
    matches!(record.data, VolumeData::CsiSnapshot(_))
}

async fn delete_all(cluster: &Cluster, store: &Store, entries: &[VolumeData]) -> Result<()> {
    let (mut outcomes, disks) = (Vec::new(), Disks::new(store.plugins().clone(), cluster));
    let mut groups = BTreeSet::new();
    for data in entries {
        outcomes.push(match data {
            VolumeData::Files(Files { repository, .. }) if is_kopias(repository) => {
                tracing::warn!("a volume's data stays in {repository}: Ark does not change a Kopia repository");
                Ok(())
            }
            VolumeData::Files(files) => {
                repository::forget(store.objects().as_ref(), &files.repository, &files.snapshot).await
            }
            // It went with an earlier member.
            VolumeData::CsiSnapshot(CsiSnapshot { driver, group: Some(group), .. })
                if !groups.insert((driver, &group.handle)) =>
            {
                Ok(())
            }
            VolumeData::CsiSnapshot(snapshot) => csi::delete(cluster, snapshot).await,
            VolumeData::DiskSnapshot(snapshot) => disks.delete(snapshot).await,
            VolumeData::Unusable { .. } | VolumeData::NotSaved { .. } => Ok(()),
        });
    }
    together(outcomes)
}
