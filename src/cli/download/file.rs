//! The local copy of a stored file.

use std::fs::File;
use std::io::{Read, Seek};

use anyhow::{Context, Result};

use crate::api::DownloadTarget;
use crate::archive::{Keys, Source};
use crate::maintenance::download_target::Target;
use crate::store::Store;

/// A checked local copy of a stored file.
pub(crate) struct DownloadedFile {
    pub file_name: String,
    pub(super) copy: File,
    /// Set if the file is encrypted.
    pub(super) keys: Option<Keys>,
}

impl DownloadedFile {
    /// The bytes as they are in the bucket.
    pub(crate) fn stored(mut self) -> Result<File> {
        self.copy.rewind()?;
        Ok(self.copy)
    }

    /// Decrypted, and still compressed.
    pub(crate) fn open(self) -> Result<Box<dyn Read + Send>> {
        let name = self.file_name.clone();
        self.source()?.reader().with_context(|| format!("cannot read {name}"))
    }

    pub(super) fn source(self) -> Result<Source> {
        Source::from_file(self.copy, self.keys)
    }
}

pub(crate) async fn from_store(store: &Store, target: &DownloadTarget) -> Result<DownloadedFile> {
    let target = Target::parse(target)?;
    let file = target.find_in(store).await?.with_context(|| target.absent(store.name()))?;
    Ok(DownloadedFile {
        file_name: file.name().to_owned(),
        copy: file.spool(&std::env::temp_dir()).await?,
        keys: file.keys(),
    })
}
