//! Deletes a backup that another program wrote. Only a request that says so gets here.

use anyhow::{Context, Result, ensure};

use super::layout::{ARK_METADATA, LOCK, METADATA};
use crate::store::{File, Store, StoredBackup};

impl Store {
    /// The metadata goes last, so that a deletion which broke off can be asked for again.
    pub(crate) async fn remove_foreign(&self, backup: &StoredBackup) -> Result<()> {
        self.require_writable()?;
        ensure!(backup.foreign(), "it is one of Ark's own backups");
        let archive = backup.locate(File::Archive).context("it has no folder")?;
        let (folder, _) = archive.key.rsplit_once('/').context("it has no folder")?;
        let mut keys: Vec<_> = self.bucket.files(folder).await?.into_iter().map(|f| String::from(f.location)).collect();
        // Ark 0.9 kept each backup at the top of the bucket, where its name may be that of a folder with other uses.
        keys.retain(|key| key.rsplit_once('/').is_some_and(|(parent, _)| parent == folder));
        keys.sort_by_key(|key| [LOCK, ARK_METADATA, METADATA].iter().position(|last| key.ends_with(last)));
        for key in &keys {
            self.bucket.delete(key).await?;
        }
        self.bucket.remove_directory_if_empty(folder).await;
        Ok(())
    }
}
