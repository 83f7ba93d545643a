//! Copies of backups that Velero can sync and restore, in its own layout under `backups/<name>/`.
//!
//! A copy is made from a checked archive, and holds objects only. One that `archiveFormat: velero` asks for is
//! *bound* to its attempt: it is whole before the backup commits, and goes when the attempt's files go. One that
//! `ark backup export` makes stands alone, and outlives the backup.
//!
//! Velero's keys are the same for every writer, so a writer first locks the folder with a conditional write. The
//! lock file lies in the folder, where Velero ignores it and deletes it with the rest. The metadata is written last:
//! to Velero, its presence is what makes a backup exist.

use std::io::{BufWriter, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncRead;

use super::documents;
use super::layout::{ARK_METADATA, COPY_OF, LOCK, METADATA, folder, key};
use crate::archive::{Keys, sha256};
use crate::json;
use crate::store::commit_record::FileRecord;
use crate::store::signing::Listed;
use crate::store::upload::{Upload, send};
use crate::store::{File, Store, StoredBackup, commit_record, layout};
use crate::threads::blocking;

/// Who may write a folder. Two writers of one attempt write the same files, so they need not be told apart.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct FolderLock {
    attempt: String,
    bound: bool,
}

/// What an export did.
pub(crate) struct Exported {
    /// False if the copy was there already.
    pub written: bool,
    /// The volumes whose data the backup has and the copy has not.
    pub left_behind: Vec<String>,
    /// The copy, if it was written.
    entry: Option<Listed>,
}

impl Store {
    /// Writes a copy of `source` here that stands alone. An export that broke off is finished by running it again.
    pub(crate) async fn export(&self, source: &StoredBackup) -> Result<Exported> {
        let verdict = source.store().verdict(source).await?;
        // Velero checks no signature, so this is the last chance.
        ensure!(!verdict.is_refused() || source.foreign(), "{verdict}");
        let mut exported = self.copy_for_velero(source, false).await?;
        if let Some(entry) = exported.entry.take().filter(|_| verdict.is_trusted()) {
            self.list_copy(&source.backup.name_any(), entry).await?;
        }
        Ok(exported)
    }

    pub(in crate::store) async fn copy_for_velero(&self, source: &StoredBackup, bound: bool) -> Result<Exported> {
        self.require_writable()?;
        let name = &source.backup.name_any();
        layout::check_name(name)?;
        let attempt = source.attempt().with_context(|| {
            format!("another program wrote backup {name}, so there is nothing to convert; copy its folder as it is")
        })?;
        let left_behind = documents::left_behind(source.read_file(File::Volumes).await?)?;
        self.bucket.create_folder()?;
        let lock = FolderLock { attempt: attempt.to_owned(), bound };
        if let Some(stored) = self.velero_metadata(name).await? {
            ensure!(is_copy_of(&stored, attempt), self.name_taken(name));
            // From now on the copy outlives its backup.
            self.bucket.put(&key(name, LOCK), serde_json::to_vec(&lock)?.into()).await?;
            return Ok(Exported { written: false, left_behind, entry: None });
        }

        let scratch = std::env::temp_dir();
        let reader = source.fetch(&scratch, false).await?;
        let (archive, list) = blocking(move || {
            let no_room = || format!("cannot write the archive under {}", scratch.display());
            let mut file = tempfile::tempfile_in(&scratch).with_context(no_room)?;
            let list = reader.write_velero(BufWriter::new(&file)).with_context(no_room)?;
            file.rewind()?;
            Ok((file, list))
        })
        .await?;
        let (results, remarks) = (source.read_file(File::Results).await?, left_behind.clone());
        let mut files = blocking(move || documents::side_files(&list, results, &remarks)).await?;
        if let Some(mut log) = source.read_file(File::Log).await? {
            let mut content = Vec::new();
            log.read_to_end(&mut content)?;
            files.push(("logs.gz", content));
        }

        self.lock_folder(name, &lock).await?;
        let archive = tokio::fs::File::from_std(archive);
        let mut sent = vec![self.send_plain(&key(name, &format!("{name}.tar.gz")), archive).await?];
        for (suffix, content) in &files {
            sent.push(self.send_plain(&key(name, &format!("{name}-{suffix}")), &content[..]).await?);
        }
        ensure!(
            self.lock_on(name).await?.is_some_and(|held| held.attempt == attempt),
            "{} in {} was removed while it was being written",
            folder(name),
            self.bucket
        );
        let metadata = documents::metadata(&source.backup, attempt, left_behind.len(), jiff::Timestamp::now());
        let stored = self.write_once(&key(name, METADATA), serde_json::to_vec(&metadata)?.into()).await?;
        ensure!(is_copy_of(&serde_json::from_slice(&stored)?, attempt), self.name_taken(name));
        let entry = Listed { checksum: sha256(serde_json::to_value(&metadata)?.to_string().as_bytes()), files: sent };
        Ok(Exported { written: true, left_behind, entry: Some(entry) })
    }

    /// Removes an attempt's bound copy, or its export that never finished. Nothing else in the folder is touched.
    pub(in crate::store) async fn remove_velero_copy(&self, name: &str, attempt: &str) -> Result<()> {
        let Some(lock) = self.lock_on(name).await?.filter(|lock| lock.attempt == attempt) else { return Ok(()) };
        match self.velero_metadata(name).await? {
            // Velero takes no lock, so it may have written a backup of its own over the copy.
            Some(stored) if !lock.bound || !is_copy_of(&stored, attempt) => return Ok(()),
            Some(_) => self.bucket.delete(&key(name, METADATA)).await?,
            None => {}
        }
        self.remove_folder(&folder(name), &key(name, LOCK)).await
    }

    /// Whether Velero's `metadata` is that of a copy whose attempt has yet to commit, or is being deleted.
    pub(in crate::store) async fn is_uncommitted_copy(&self, name: &str, metadata: &Value) -> Result<bool> {
        match json::annotation(metadata, COPY_OF).filter(|id| layout::check_name(id).is_ok()) {
            Some(attempt) => Ok(!self.bucket.files(&layout::attempt(name, attempt)).await?.is_empty()),
            None => Ok(false),
        }
    }

    async fn lock_folder(&self, name: &str, lock: &FolderLock) -> Result<()> {
        // The listing comes first: files that it shows are Ark's only if a lock was written before them.
        let occupied = !self.bucket.files(&folder(name)).await?.is_empty();
        let held = match self.lock_on(name).await? {
            None if !occupied => {
                serde_json::from_slice(&self.write_once(&key(name, LOCK), serde_json::to_vec(lock)?.into()).await?).ok()
            }
            held => held,
        };
        if held.is_none_or(|held| held.attempt != lock.attempt) {
            bail!(
                "{} in {} holds files of another backup named {name}; choose another name or, if nothing is writing \
                 there any more, remove that folder",
                folder(name),
                self.bucket
            );
        }
        Ok(())
    }

    /// Writes a small file unless it exists, and returns what is there afterwards: a response can be lost.
    async fn write_once(&self, key: &str, content: Bytes) -> Result<Bytes> {
        let read = || self.bucket.get(key, commit_record::MAX_BYTES);
        // Some stores refuse conditional writes, and some ignore the condition.
        if read().await?.is_none()
            && self.bucket.create(key, content.clone().into()).await.is_err()
            && read().await?.is_none()
        {
            self.bucket.put(key, content.into()).await?;
        }
        read().await?.with_context(|| format!("{key} is missing from {}, although it was written", self.bucket))
    }

    async fn send_plain(&self, key: &str, content: impl AsyncRead + Unpin) -> Result<FileRecord> {
        send(Upload::new(&self.bucket, key)?, &Keys::default(), content).await
    }

    async fn lock_on(&self, name: &str) -> Result<Option<FolderLock>> {
        let stored = self.bucket.get(&key(name, LOCK), commit_record::MAX_BYTES).await?;
        Ok(stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Null for metadata that cannot be parsed, which is still somebody's. Ark 0.10 had the same folders.
    async fn velero_metadata(&self, name: &str) -> Result<Option<Value>> {
        for file in [METADATA, ARK_METADATA] {
            if let Some(bytes) = self.bucket.get(&key(name, file), commit_record::MAX_BYTES).await? {
                return Ok(Some(serde_json::from_slice(&bytes).unwrap_or_default()));
            }
        }
        Ok(None)
    }
}

fn is_copy_of(metadata: &Value, attempt: &str) -> bool {
    json::annotation(metadata, COPY_OF) == Some(attempt)
}
