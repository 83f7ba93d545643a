//! Deletes backups, and sweeps what dead attempts left.
//!
//! A deletion first leaves a tombstone, which hides the backup from every cluster. The record stays while snapshots are
//! removed, so that a deletion which crashed can find them again. Then go the record, the files and the tombstone.
//! An empty file stays, by which other clusters tell a backup that was deleted from one that was lost.

use anyhow::{Context, Result};
use futures::future::join_all;
use jiff::Timestamp;

use super::attempt::Marker;
use super::catalog::Folder;
use super::commit_record::NewerFormat;
use super::{File, Store, StoredBackup, layout, upload};

/// What a location holds under a backup's name, including what cannot be restored.
pub(crate) struct Remains {
    /// Set if the record can be read, or another program's metadata.
    pub backup: Option<StoredBackup>,
    folder: Folder,
}

impl Remains {
    /// Whether there is anything for [`Store::remove_backup`] to remove.
    pub(crate) fn is_empty(&self) -> bool {
        !self.folder.record && !self.folder.tombstone && self.folder.attempts.values().all(|marked| *marked)
    }

    /// Whether there is something, but no backup that a sync would show.
    pub(crate) fn is_unrestorable(&self) -> bool {
        !self.is_empty() && (self.backup.is_none() || self.folder.tombstone)
    }

    /// The attempts that go with the backup: all but those that may still be running.
    pub(crate) fn attempts(&self) -> Vec<&str> {
        let committed = self.backup.as_ref().and_then(StoredBackup::attempt);
        let attempts = self.folder.attempts.iter().filter(|(attempt, marked)| !**marked || committed == Some(attempt));
        attempts.map(|(attempt, _)| attempt.as_str()).collect()
    }

    /// Whether these are the remains of the backup that `attempt` committed, rather than of another with its name.
    pub(crate) fn belong_to(&self, attempt: &str) -> bool {
        match &self.backup {
            Some(backup) => backup.attempt() == Some(attempt),
            None => self.folder.attempts.get(attempt) == Some(&false) || self.folder.tombstone && !self.folder.record,
        }
    }
}

impl Store {
    pub(crate) async fn remains(&self, name: &str) -> Result<Remains> {
        layout::check_name(name)?;
        let folder = self.list_backup_folders(&layout::backup(name)).await?.remove(name).unwrap_or_default();
        let backup = match self.record_bytes(name).await?.map(|bytes| self.decode(name, &bytes)) {
            Some(Err(error)) if error.is::<NewerFormat>() => return Err(error),
            Some(decoded) => decoded.ok(),
            None if folder.tombstone || !folder.attempts.is_empty() => None,
            None => self.find_foreign(name).await?,
        };
        Ok(Remains { backup, folder })
    }

    /// From here on the backup does not look restorable.
    pub(crate) async fn mark_deleting(&self, name: &str, remains: &Remains) -> Result<()> {
        self.require_writable()?;
        let tombstone = layout::tombstone(name);
        if remains.folder.tombstone || self.bucket.put(&tombstone, Default::default()).await.is_ok() {
            return Ok(());
        }
        // The store is probably full. Without its archive the backup cannot be restored, and there is room again.
        if let Some(archive) = remains.backup.as_ref().and_then(|backup| backup.locate(File::Archive)) {
            self.bucket.delete(&archive.key).await?;
        } else if remains.folder.record {
            // It is damaged, and would make every later step doubt whether the backup still counts.
            self.bucket.delete(&layout::record(name)).await?;
        }
        self.bucket.put(&tombstone, Default::default()).await.ok();
        Ok(())
    }

    /// Removes a backup's record and files. An attempt that is still running under the same name is left alone.
    pub(crate) async fn remove_backup(&self, name: &str, remains: &Remains) -> Result<()> {
        self.require_writable()?;
        let mut attempts = remains.attempts();
        attempts.extend(remains.backup.as_ref().and_then(StoredBackup::attempt).filter(|id| !attempts.contains(id)));
        let record_deletion = || async {
            for attempt in &attempts {
                self.bucket.put(&layout::deleted(name, attempt), Default::default()).await?;
            }
            anyhow::Ok(())
        };
        let recorded = record_deletion().await;
        if let Some(backup) = &remains.backup {
            self.remember_encryption_of(backup).await?;
        }
        if remains.folder.record {
            self.bucket.delete(&layout::record(name)).await?;
        }
        for attempt in &attempts {
            self.remove_attempt(name, attempt).await?;
        }
        // A store that was full may have room now. If not, that is no reason to keep the backup.
        if recorded.is_err()
            && let Err(error) = record_deletion().await
        {
            tracing::warn!("other clusters will show backup {name} as Missing: {error:#}");
        }
        self.bucket.delete(&layout::tombstone(name)).await?;
        self.bucket.remove_directory_if_empty(&layout::backup(name)).await;
        Ok(())
    }

    /// Removes attempts that are past their deadline and finishes deletions that lost their record. `release` is first
    /// given each such attempt's backup name and ID, to delete its snapshots. One failure does not stop the rest; each
    /// is returned.
    pub(crate) async fn sweep<F>(&self, release: impl Fn(String, String) -> F) -> Result<Vec<anyhow::Error>>
    where
        F: Future<Output = Result<()>>,
    {
        self.require_writable()?;
        let mut failures = Vec::new();
        for (name, folder) in self.list_backup_folders(layout::BACKUPS).await? {
            for (attempt, marked) in &folder.attempts {
                let swept = async {
                    if *marked && self.is_overdue(&name, attempt).await? {
                        tracing::info!(backup = name, attempt, "sweeping an attempt that is past its deadline");
                        release(name.clone(), attempt.clone()).await?;
                        self.remove_attempt_unless_committed(&name, attempt).await?;
                    }
                    anyhow::Ok(())
                };
                failures.extend(swept.await.with_context(|| format!("cannot sweep an attempt at backup {name}")).err());
            }
            if folder.tombstone && !folder.record {
                failures.extend(self.finish_deletion(&name).await.err());
            }
        }
        failures.extend(self.sweep_deletions().await.err());
        Ok(failures)
    }

    async fn is_overdue(&self, name: &str, attempt: &str) -> Result<bool> {
        let key = layout::in_attempt(name, attempt, layout::MARKER);
        let Some(marker) = self.bucket.get(&key, 4096).await? else { return Ok(false) };
        let marker: Marker = serde_json::from_slice(&marker).with_context(|| format!("{key} is damaged"))?;
        Ok(marker.deadline < Timestamp::now())
    }

    /// Looks again first: since the listing, the deletion may have ended and the name been used anew.
    async fn finish_deletion(&self, name: &str) -> Result<()> {
        let remains = self.remains(name).await?;
        if remains.folder.tombstone && !remains.folder.record {
            self.remove_backup(name, &remains).await?;
        }
        Ok(())
    }

    /// A record that cannot be read might name this attempt, so it is an error and nothing is removed.
    pub(super) async fn remove_attempt_unless_committed(&self, name: &str, attempt: &str) -> Result<()> {
        let committed = self.record_bytes(name).await?.map(|bytes| self.decode(name, &bytes)).transpose()?;
        if committed.is_some_and(|backup| backup.attempt() == Some(attempt)) {
            self.bucket.delete(&layout::in_attempt(name, attempt, layout::INTENT)).await?;
            return self.bucket.delete(&layout::in_attempt(name, attempt, layout::MARKER)).await;
        }
        self.remove_attempt(name, attempt).await?;
        self.bucket.remove_directory_if_empty(&layout::backup(name)).await;
        Ok(())
    }

    /// The marker goes last, so that a sweep finishes what a crash interrupts.
    async fn remove_attempt(&self, name: &str, attempt: &str) -> Result<()> {
        self.remove_velero_copy(name, attempt).await?;
        self.remove_folder(&layout::damaged(name, attempt), "").await?;
        let marker = layout::in_attempt(name, attempt, layout::MARKER);
        self.remove_folder(&layout::attempt(name, attempt), &marker).await
    }

    /// Deletes every file that it can, aborting unfinished uploads, and `last` only if all the others went.
    pub(super) async fn remove_folder(&self, folder: &str, last: &str) -> Result<()> {
        let keys = self.bucket.files(folder).await?.into_iter().map(|file| String::from(file.location));
        let (last, first): (Vec<_>, Vec<_>) = keys.partition(|key| key == last);
        for keys in [first, last] {
            join_all(keys.into_iter().map(|key| self.remove_file(key))).await.into_iter().collect::<Result<()>>()?;
        }
        self.bucket.remove_directory(folder).await;
        Ok(())
    }

    async fn remove_file(&self, key: String) -> Result<()> {
        upload::abort_noted(&self.bucket, &key).await?;
        self.bucket.delete(&key).await
    }
}
