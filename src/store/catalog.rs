//! Finds the backups in a location.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::commit_record::{self, NewerFormat, Record};
use super::{Damage, Store, StoredBackup, layout, test_results};

/// Records read at once.
pub(super) const PARALLEL_READS: usize = 8;

/// Both lists are sorted by name.
#[derive(Default)]
pub(crate) struct Listing {
    pub backups: Vec<StoredBackup>,
    pub unreadable: Vec<Unreadable>,
    /// By name: a file that the backup's record names, and that is gone or has another size.
    pub lost_files: BTreeMap<String, String>,
    /// By name: whether a backup is to be kept for ever, where that was decided after its commit.
    pub keep: BTreeMap<String, bool>,
}

/// Something that looks like a backup and cannot be read as one.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub name: String,
    pub cause: String,
    /// Its deletion has begun.
    pub deleting: bool,
    /// Its record is lost or corrupt, as opposed to newer than this Ark, or not delivered by the store.
    pub damaged: bool,
}

/// What a listing shows of one backup's folder.
#[derive(Default)]
pub(super) struct Folder {
    pub record: bool,
    pub tombstone: bool,
    /// Each attempt with files, and whether it still has its marker.
    pub attempts: BTreeMap<String, bool>,
    /// What the keep and release markers say, by attempt. Keep wins.
    keep: BTreeMap<String, bool>,
    /// By key.
    sizes: BTreeMap<String, u64>,
}

impl Store {
    /// Ark's own backup of that name, else one that Velero or early Ark wrote. One that is being deleted is not found.
    pub(crate) async fn find_backup(&self, name: &str) -> Result<Option<StoredBackup>> {
        layout::check_name(name)?;
        // The record goes first: only the response to a GET tells a missing bucket from a missing file.
        match self.record_bytes(name).await? {
            Some(_) if self.is_being_deleted(name).await? => Ok(None),
            Some(bytes) => self.decode(name, &bytes).map(Some),
            None => self.find_foreign(name).await,
        }
    }

    /// The names that start with `prefix` among Ark's own backups and attempts, sorted. It reads no record.
    pub(crate) async fn backup_names_from(&self, prefix: &str) -> Result<Vec<String>> {
        let mut names = self.bucket.folders(layout::BACKUPS).await?;
        names.retain(|name| name.starts_with(prefix));
        names.sort();
        Ok(names)
    }

    /// Fails if any listing fails, so a name that is absent from the result is absent from the bucket.
    pub(crate) async fn list_backups(&self) -> Result<Listing> {
        let mut folders = self.list_backup_folders(layout::BACKUPS).await?;
        let mut names: BTreeSet<String> = self.foreign_names().await?;
        names.extend(folders.keys().cloned());
        let reads = names.into_iter().map(|name| {
            let folder = folders.remove(&name).unwrap_or_default();
            async move {
                let read = async {
                    let Some(mut found) = self.read_listed(&name, &folder).await? else { return Ok(None) };
                    if let Some(key) = test_results::key(&found).filter(|key| folder.sizes.contains_key(key))
                        && let Some(result) = self.test_result(&key).await
                    {
                        found.backup.status.get_or_insert_default().set_tested(&result);
                    }
                    anyhow::Ok(Some((self.lost_file(&found, &folder).await?, found)))
                };
                let read = read.await.map_err(|error| {
                    let (deleting, damaged) = (folder.tombstone, error.is::<Damage>());
                    Unreadable { name, cause: format!("{error:#}"), deleting, damaged }
                });
                (read, folder.keep)
            }
        });
        let mut reads = stream::iter(reads).buffered(PARALLEL_READS).boxed();
        let mut listing = Listing::default();
        while let Some((read, keep)) = reads.next().await {
            match read {
                Ok(None) => {}
                Ok(Some((lost, found))) => {
                    listing.lost_files.extend(found.backup.metadata.name.clone().zip(lost));
                    let keep = found.attempt().and_then(|attempt| keep.get(attempt));
                    listing.keep.extend(found.backup.metadata.name.clone().zip(keep.copied()));
                    listing.backups.push(found);
                }
                Err(unreadable) => listing.unreadable.push(unreadable),
            }
        }
        Ok(listing)
    }

    /// Overrides what a backup's record says of keeping it for ever.
    pub(crate) async fn set_keep(&self, name: &str, attempt: &str, keep: bool) -> Result<()> {
        self.require_writable()?;
        let (new, old) = if keep { (layout::KEEP, layout::RELEASE) } else { (layout::RELEASE, layout::KEEP) };
        self.bucket.put(&layout::in_attempt(name, attempt, new), Default::default()).await?;
        self.bucket.delete(&layout::in_attempt(name, attempt, old)).await
    }

    async fn read_listed(&self, name: &str, folder: &Folder) -> Result<Option<StoredBackup>> {
        ensure!(!folder.tombstone, "backup {name} is being deleted; if that has stopped, delete it again");
        // An attempt loses its marker when it commits, which it may have done since the listing.
        let committed = folder.record || folder.attempts.values().any(|marked| !marked);
        if !committed {
            return self.find_foreign(name).await;
        }
        let bytes = self.record_bytes(name).await?.with_context(|| {
            Damage(format!(
                "backup {name} in {} has files but no commit record; delete it, or open its archive by hand",
                self.bucket
            ))
        })?;
        self.decode(name, &bytes).map(Some)
    }

    /// The listing may be older than the record, so what it lacks is looked up before it counts as lost.
    async fn lost_file(&self, backup: &StoredBackup, folder: &Folder) -> Result<Option<String>> {
        for file in backup.recorded_files() {
            let expected = file.expected.as_ref().map(|expected| expected.size);
            let fits = |size: Option<u64>| size == expected || (self.through_plugin && size.is_some());
            if !fits(folder.sizes.get(&file.key).copied()) && !fits(self.bucket.size(&file.key).await?) {
                return Ok(Some(file.name().to_owned()));
            }
        }
        Ok(None)
    }

    /// The folders of all backups, or of one, by name.
    pub(super) async fn list_backup_folders(&self, under: &str) -> Result<BTreeMap<String, Folder>> {
        let mut folders = BTreeMap::<String, Folder>::new();
        let mut files = self.bucket.list(under)?;
        while let Some(ObjectMeta { location, size, .. }) = files.try_next().await? {
            let key = location.as_ref().strip_prefix(layout::BACKUPS).unwrap_or_default();
            let Some((name, rest)) = key.trim_start_matches('/').split_once('/') else { continue };
            let folder = folders.entry(name.to_owned()).or_default();
            match rest.split_once('/') {
                Some((attempt, file)) => {
                    folder.sizes.insert(location.to_string(), size);
                    *folder.attempts.entry(attempt.to_owned()).or_default() |= file == layout::MARKER;
                    if matches!(file, layout::KEEP | layout::RELEASE) {
                        *folder.keep.entry(attempt.to_owned()).or_default() |= file == layout::KEEP;
                    }
                }
                None => {
                    folder.record |= rest == layout::RECORD;
                    folder.tombstone |= rest == layout::TOMBSTONE;
                }
            }
        }
        Ok(folders)
    }

    pub(super) async fn record_bytes(&self, name: &str) -> Result<Option<bytes::Bytes>> {
        self.bucket.get(&layout::record(name), commit_record::MAX_BYTES).await
    }

    pub(super) fn decode(&self, name: &str, bytes: &[u8]) -> Result<StoredBackup> {
        let record = Record::decode(name, bytes).map_err(|error| match error.is::<NewerFormat>() {
            true => error,
            false => anyhow!(Damage(format!("{error:#}"))),
        });
        let record = record.with_context(|| format!("cannot use backup {name} in {}", self.bucket))?;
        Ok(StoredBackup::native(self.clone(), record))
    }

    pub(super) async fn is_being_deleted(&self, name: &str) -> Result<bool> {
        Ok(self.bucket.size(&layout::tombstone(name)).await?.is_some())
    }
}
