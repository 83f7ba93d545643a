//! What a bucket remembers of damage and of deletions, so that every cluster that reads it learns of them.
//!
//! Both are empty files. They are never encrypted, so their names say no more than the bucket's other keys do.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};

use super::{Store, layout};
use crate::api::Backup;

/// A cluster that has not synced for longer takes a deleted backup for a missing one.
const DELETIONS_KEPT: SignedDuration = SignedDuration::from_hours(180 * 24);

/// One damaged part of a stored backup.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DamageRecord {
    pub backup: String,
    pub attempt: String,
    /// One segment of a key.
    pub part: String,
}

impl Store {
    pub(crate) async fn damage_records(&self) -> Result<BTreeSet<DamageRecord>> {
        let records = self.bucket.list(layout::DAMAGED)?.try_filter_map(|file| async move {
            let key = file.location.as_ref().strip_prefix(layout::DAMAGED).unwrap_or_default();
            let parts: Vec<_> = key.split('/').skip(1).map(str::to_owned).collect();
            Ok(<[String; 3]>::try_from(parts).ok().map(|[backup, attempt, part]| DamageRecord {
                backup,
                attempt,
                part,
            }))
        });
        records.try_collect().await
    }

    pub(crate) async fn set_damaged(&self, record: &DamageRecord, damaged: bool) -> Result<()> {
        self.require_writable()?;
        let key = format!("{}/{}", layout::damaged(&record.backup, &record.attempt), record.part);
        if damaged { self.bucket.put(&key, Default::default()).await } else { self.bucket.delete(&key).await }
    }

    /// Whether Ark, in any cluster, has deleted the stored backup that this object stands for.
    pub(crate) async fn was_deleted(&self, backup: &Backup) -> Result<bool> {
        Ok(self.bucket.size(&deletion_key(backup)).await?.is_some())
    }

    pub(crate) async fn record_deletion(&self, backup: &Backup) -> Result<()> {
        self.bucket.put(&deletion_key(backup), Default::default()).await
    }

    pub(super) async fn sweep_deletions(&self) -> Result<()> {
        // A plugin's listings have no times.
        if self.through_plugin {
            return Ok(());
        }
        let (mut files, oldest) = (self.bucket.list(layout::DELETED)?, (Timestamp::now() - DELETIONS_KEPT).as_second());
        while let Some(file) = files.try_next().await? {
            if file.last_modified.timestamp() < oldest {
                self.bucket.try_delete(file.location.as_ref()).await;
            }
        }
        Ok(())
    }
}

/// Another program's backup has no attempt, and is told from a later one of the same name by its start.
fn deletion_key(backup: &Backup) -> String {
    let (name, status) =
        (backup.metadata.name.as_deref().unwrap_or_default(), backup.status.clone().unwrap_or_default().run);
    let started = || status.start_timestamp.map(|time| time.0.as_second().to_string()).unwrap_or_default();
    layout::deleted(name, &if status.attempt.is_empty() { started() } else { status.attempt })
}
