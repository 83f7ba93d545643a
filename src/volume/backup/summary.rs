//! What a backup's records, report and status say of its volumes.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::task::{Task, Work};
use crate::api::{self, PvcMethod, PvcSummary, SavedPvc};
use crate::run::{Outcome, Run};
use crate::volume::record::{VolumeData, VolumeKey, VolumeRecord};
use crate::volume::report::report_volume;

/// A status must stay small. The backup's log has them all.
pub(super) const LISTED: usize = 100;
const REASON_BYTES: usize = 300;

/// How a bound PVC was to be saved.
pub(super) struct Choice {
    /// The PVC's `namespace/name`.
    pub name: String,
    pub from_snapshot: bool,
    pub reason: String,
}

/// Reports that a volume could not be saved, and gives what is recorded for it.
pub(super) fn report_failure(run: &Run, key: &VolumeKey, error: &anyhow::Error) -> VolumeData {
    report_volume(run, key, Outcome::Error, format!("its data was not saved: {error:#}"));
    VolumeData::Unusable { reason: format!("its backup failed: {error:#}") }
}

/// Reports a PVC whose data was to reach the storage location, and is only in the storage system.
pub(super) fn report_snapshot_only(run: &Run, key: &VolumeKey, what: &str, cause: &anyhow::Error) {
    let advice = "if a snapshot in the storage system is enough, use --snapshot-move-data=false";
    report_volume(run, key, Outcome::Error, format!("{what}: {cause:#}; {advice}"));
}

/// One record for each volume, and for each of the `duplicates` that shares another's file copy. Reports the failures.
/// A PVC may have both a file copy and a disk snapshot, and keeps whichever succeeded.
pub(super) fn to_records(
    run: &Run,
    results: Vec<(Task, Result<VolumeData>)>,
    duplicates: Vec<(VolumeKey, VolumeKey)>,
) -> Vec<VolumeRecord> {
    let (mut disks, mut others) = (BTreeMap::new(), BTreeMap::new());
    for (Task { key, work, .. }, result) in results {
        if matches!(work, Work::DiskSnapshot { .. }) { &mut disks } else { &mut others }.insert(key, result);
    }
    for (key, first) in duplicates {
        let shared = others.get(&first).map(|result| result.as_ref().cloned().map_err(|error| anyhow!("{error:#}")));
        others.extend(shared.map(|result| (key, result)));
    }
    let mut records = Vec::new();
    for (key, result) in others {
        let (data, disk_snapshot) = match (result, disks.remove(&key)) {
            (Ok(files), Some(Ok(VolumeData::DiskSnapshot(snapshot)))) => (files, Some(snapshot)),
            (Ok(files), Some(Err(error))) => {
                let message = format!("its files were copied, but its disk snapshot was not taken: {error:#}");
                report_volume(run, &key, Outcome::Error, message);
                (files, None)
            }
            (Ok(data), _) => (data, None),
            (Err(error), Some(Ok(snapshot))) => {
                report_snapshot_only(run, &key, "it has a disk snapshot, but its files were not copied", &error);
                (snapshot, None)
            }
            (Err(error), Some(Err(other))) => (report_failure(run, &key, &anyhow!("{other:#}; {error:#}")), None),
            (Err(error), None) => (report_failure(run, &key, &error), None),
        };
        records.push(VolumeRecord { key, data, disk_snapshot });
    }
    for (key, result) in disks {
        let data = result.unwrap_or_else(|error| report_failure(run, &key, &error));
        records.push(VolumeRecord::new(key, data));
    }
    records
}

/// Logs every bound PVC too. Those without data come first.
pub(super) fn summarise(run: &Run, records: &[VolumeRecord], choices: &BTreeMap<VolumeKey, Choice>) -> PvcSummary {
    let describe = |record: &VolumeRecord| {
        let choice = choices.get(&record.key)?;
        let (method, reason) = match &record.data {
            VolumeData::Files(_) if choice.from_snapshot => (PvcMethod::MovedSnapshot, &choice.reason),
            VolumeData::Files(_) => (PvcMethod::FileCopy, &choice.reason),
            VolumeData::CsiSnapshot(_) | VolumeData::DiskSnapshot(_) => (PvcMethod::Snapshot, &choice.reason),
            VolumeData::NotSaved { reason } => (PvcMethod::Skipped, reason),
            VolumeData::Unusable { reason } => (PvcMethod::Failed, reason),
        };
        Some(SavedPvc { name: choice.name.clone(), method, reason: api::clip(reason, REASON_BYTES) })
    };
    let mut items: Vec<_> = records.iter().filter_map(describe).collect();
    let has_data = |pvc: &SavedPvc| !matches!(pvc.method, PvcMethod::Skipped | PvcMethod::Failed);
    items.sort_by_key(has_data);
    items.iter().for_each(|pvc| run.report.info(format!("PVC {pvc}")));
    let (total, with_data) = (items.len() as u64, items.iter().filter(|pvc| has_data(pvc)).count() as u64);
    items.truncate(LISTED);
    PvcSummary { total, with_data, items }
}
