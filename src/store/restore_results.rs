//! The log and results of restores. They are reports, not backups: a later restore of the same name replaces them.

use std::path::Path;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::catalog::PARALLEL_READS;
use super::upload::{self, Upload};
use super::{File, Store, StoredFile, commit_record, layout};
use crate::api::Restore;

impl Store {
    pub(crate) async fn put_restore_file(&self, restore: &str, file: File, path: &Path) -> Result<()> {
        self.require_writable()?;
        layout::check_name(restore)?;
        // Whoever restores an encrypted backup may hold only the private key, and the log names what was in the backup.
        let keys = self.keys.clone().or_to_self();
        let upload = Upload::new(&self.bucket, &layout::in_restore(restore, &file.name(keys.encrypts())))?;
        upload::send(upload, &keys, upload::open(path).await?).await?;
        self.bucket.try_delete(&layout::in_restore(restore, &file.name(!keys.encrypts()))).await;
        Ok(())
    }

    pub(crate) async fn locate_restore_file(&self, restore: &str, file: File) -> Result<Option<StoredFile>> {
        layout::check_name(restore)?;
        let files = self.bucket.files(&layout::restore(restore)).await?;
        Ok([true, false].into_iter().find_map(|encrypted| {
            let found = files.iter().find(|found| found.location.filename() == Some(&file.name(encrypted)))?;
            Some(StoredFile { store: self.clone(), key: found.location.to_string(), encrypted, expected: None })
        }))
    }

    /// Whether the file was written at `time` or later. A plugin's listing has no times, so there any file counts.
    pub(crate) async fn has_restore_file_since(
        &self,
        restore: &str,
        file: File,
        time: jiff::Timestamp,
    ) -> Result<bool> {
        layout::check_name(restore)?;
        let (files, names) = (self.bucket.files(&layout::restore(restore)).await?, [file.name(true), file.name(false)]);
        Ok(files.iter().any(|found| {
            names.iter().any(|name| found.location.filename() == Some(name.as_str()))
                && (self.through_plugin || found.last_modified.timestamp() >= time.as_second())
        }))
    }

    /// Keeps a finished Restore where no cluster does: in direct mode.
    pub(crate) async fn put_restore(&self, restore: &Restore) -> Result<()> {
        self.require_writable()?;
        let name = restore.metadata.name.as_deref().unwrap_or_default();
        layout::check_name(name)?;
        let mut restore = restore.clone();
        restore.metadata = commit_record::portable_metadata(&restore.metadata);
        if self.keys.clone().or_to_self().encrypts() {
            restore.spec.hooks = Default::default();
            restore.status.iter_mut().for_each(|status| commit_record::conceal(&mut status.run));
        }
        self.bucket.put(&layout::in_restore(name, layout::RESTORE), serde_json::to_vec_pretty(&restore)?.into()).await
    }

    /// What [`put_restore`](Self::put_restore) kept, sorted by name.
    pub(crate) async fn list_restores(&self) -> Result<Vec<Restore>> {
        let mut names = self.bucket.folders(layout::RESTORES).await?;
        names.sort();
        let reads: Vec<_> = names.into_iter().map(|name| self.read_restore(name)).collect();
        let found: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Removes a restore's files, and says whether there were any.
    pub(crate) async fn remove_restore(&self, restore: &str) -> Result<bool> {
        self.require_writable()?;
        layout::check_name(restore)?;
        let folder = layout::restore(restore);
        let existed = !self.bucket.files(&folder).await?.is_empty();
        // Only this file says which backup the others belong to, so a second try needs it.
        self.remove_folder(&folder, &layout::in_restore(restore, layout::RESTORE)).await?;
        Ok(existed)
    }

    /// A damaged one is passed over: it must not hide the others, nor block the deletion of a backup.
    async fn read_restore(&self, name: String) -> Result<Option<Restore>> {
        let key = layout::in_restore(&name, layout::RESTORE);
        let Some(bytes) = self.bucket.get(&key, commit_record::MAX_BYTES).await? else { return Ok(None) };
        let restore = serde_json::from_slice(&bytes).with_context(|| format!("{key} in {} is damaged", self.bucket));
        Ok(restore.inspect_err(|error| tracing::warn!("{error:#}")).ok())
    }
}
