//! Backups that Velero and Ark up to 0.10 wrote. They are read where they lie.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use futures::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::layout::{ARK_METADATA, BACKUPS, METADATA};
use crate::api::{Backup, BackupStatus, Phase, labels};
use crate::json::without_nulls;
use crate::store::{Store, StoredBackup, commit_record, layout};

const SCHEDULE_LABELS: [&str; 2] = ["velero.io/schedule-name", "ark-schedule"];

impl Store {
    /// Every folder that may hold such a backup.
    pub(in crate::store) async fn foreign_names(&self) -> Result<BTreeSet<String>> {
        let (nested, flat) = tokio::try_join!(self.bucket.folders(BACKUPS), self.bucket.folders(""))?;
        Ok(nested.into_iter().chain(flat).filter(|name| layout::check_name(name).is_ok()).collect())
    }

    pub(in crate::store) async fn find_foreign(&self, name: &str) -> Result<Option<StoredBackup>> {
        let nested = format!("{BACKUPS}/{name}");
        let places = [(nested.as_str(), METADATA), (&nested, ARK_METADATA), (name, ARK_METADATA)];
        let keys = places.map(|(folder, file)| format!("{folder}/{file}"));
        let reads = join_all(keys.each_ref().map(|key| self.bucket.get(key, commit_record::MAX_BYTES))).await;
        for ((folder, file), read) in places.into_iter().zip(reads) {
            let Some(bytes) = read? else { continue };
            let unusable = || format!("cannot use backup {name} in {}", self.bucket);
            let metadata = serde_json::from_slice(&bytes)
                .with_context(|| format!("{file} is not valid JSON"))
                .with_context(unusable)?;
            if self.is_uncommitted_copy(name, &metadata).await? {
                return Ok(None);
            }
            let backup = convert(name, &metadata).with_context(unusable)?;
            return Ok(Some(StoredBackup::of_another_program(self.clone(), name, folder.to_owned(), backup, metadata)));
        }
        Ok(None)
    }
}

/// The other program's Backup as one of Ark's, with every field that the two have in common.
fn convert(name: &str, stored: &Value) -> Result<Backup> {
    let phase = match stored["status"]["phase"].as_str().map(|phase| (phase.parse(), phase)) {
        Some((Ok(phase @ (Phase::Completed | Phase::PartiallyFailed | Phase::Failed)), _)) => phase,
        Some((_, phase)) => bail!("the program that writes it has not finished: its phase is {phase:?}"),
        None => bail!("its metadata is not that of a finished Backup"),
    };
    let mut backup = Backup::new(name, common_fields(&stored["spec"]));
    backup.metadata = commit_record::portable_metadata(&common_fields(&stored["metadata"]));
    backup.metadata.name = Some(name.to_owned());
    let backup_labels = backup.metadata.labels.get_or_insert_default();
    if let Some(schedule) = SCHEDULE_LABELS.iter().find_map(|label| backup_labels.get(*label)).cloned() {
        backup_labels.insert(labels::SCHEDULE_NAME.to_owned(), schedule);
    }
    // Only the operator adopts a backup: not a label that came with it.
    backup_labels.remove(labels::ADOPTED);
    backup_labels.insert(labels::FOREIGN.to_owned(), "true".to_owned());

    let mut status: BackupStatus = common_fields(&stored["status"]);
    let (ended, reason) = (status.run.completion_timestamp.take(), status.run.failure_reason.clone());
    status.run.start_timestamp = status.run.start_timestamp.or(backup.metadata.creation_timestamp.clone());
    status.run.finish(phase, &reason);
    // Ark 0.9 stored the object before it had noted the end.
    status.run.completion_timestamp = ended.or(status.run.start_timestamp.clone());
    backup.status = Some(status);
    Ok(backup)
}

/// Leaves out each field that does not fit: Go writes `null` for an empty list, and releases differ in their types.
fn common_fields<T: DeserializeOwned + Default>(object: &Value) -> T {
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), without_nulls(value)));
    let fitting: Map<_, _> = fields.filter(|(key, value)| T::deserialize(&json!({key: value})).is_ok()).collect();
    T::deserialize(Value::Object(fitting)).unwrap_or_default()
}
