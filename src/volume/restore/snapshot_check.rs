//! Checks, before anything is written, that a repository has the very snapshots that a backup names.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::filler::Filler;
use crate::volume::record::{Files, VolumeData, VolumeKey};
use crate::volume::repository::snapshot_fault;
use crate::volume::repository_access::is_arks;

const PARALLEL_READS: usize = 8;

impl Filler {
    /// One line for each volume, in the source namespaces that `is_due` picks, whose snapshot is missing or another.
    pub async fn wrong_snapshots(&self, is_due: &(dyn Fn(&str) -> bool + Sync)) -> Result<Vec<String>> {
        let mut checks = Vec::new();
        for (key, data) in &self.volumes {
            if let VolumeData::Files(files) = data
                && is_arks(&files.repository)
                && is_due(key.namespace())
            {
                checks.push(self.wrong_snapshot(key, files));
            }
        }
        let faults: Vec<_> = stream::iter(checks).buffered(PARALLEL_READS).try_collect().await?;
        Ok(faults.into_iter().flatten().collect())
    }

    async fn wrong_snapshot(&self, key: &VolumeKey, files: &Files) -> Result<Option<String>> {
        let fault = snapshot_fault(self.run.store.objects().as_ref(), &files.repository, &files.snapshot).await?;
        Ok(fault.map(|fault| format!("the snapshot of {key} {fault}")))
    }
}
