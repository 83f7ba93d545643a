//! The snapshots that one attempt at a backup has made, one small file each, written as soon as each exists.
//!
//! The stored list of volumes is encrypted and appears only with the commit. This one holds bare IDs, so that
//! deletion needs no private key and an attempt that died can be cleaned up after.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use sha2::{Digest, Sha256};

use super::volume_list::{Files, VolumeData};
use crate::store::{Store, StoredBackup, explain};
use crate::volume::repository;

const ROOT: &str = "plugins/ark/volumes";

pub(crate) struct Journal {
    objects: Arc<dyn ObjectStore>,
    folder: String,
}

impl Journal {
    /// Without an attempt, it spans all attempts at that name.
    pub fn new(store: &Store, backup: &str, attempt: Option<&str>) -> Self {
        let folder = format!("{ROOT}/{backup}");
        Self {
            objects: store.objects(),
            folder: attempt.map_or(folder.clone(), |attempt| format!("{folder}/{attempt}")),
        }
    }

    pub fn of(store: &Store, backup: &StoredBackup) -> Self {
        Self::new(store, backup.backup.metadata.name.as_deref().unwrap_or("-"), backup.attempt())
    }

    /// Where an encrypted location keeps this attempt's wrapped copy of the repository password.
    pub fn password_file(&self) -> String {
        format!("{}/password.age", self.folder)
    }

    fn entry(&self, data: &VolumeData) -> Result<(Path, Vec<u8>)> {
        let json = serde_json::to_vec(data)?;
        Ok((Path::parse(format!("{}/{}", self.folder, file_name(&json)))?, json))
    }

    pub async fn add(&self, data: &VolumeData) -> Result<()> {
        let (path, json) = self.entry(data)?;
        self.objects.put(&path, json.into()).await.map(drop).map_err(|error| explain("write", path.as_ref(), error))
    }

    pub async fn add_file_copy(&self, repository: &str, snapshot: &str) -> Result<()> {
        self.add(&file_copy(repository, snapshot)).await
    }

    pub async fn remove_file_copy(&self, repository: &str, snapshot: &str) -> Result<()> {
        Ok(repository::delete(self.objects.as_ref(), &self.entry(&file_copy(repository, snapshot))?.0).await?)
    }

    async fn files(&self) -> Result<Vec<Path>> {
        let files = self.objects.list(Some(&Path::parse(&self.folder)?)).map_ok(|file| file.location);
        files.try_collect().await.map_err(|error| explain("list", &self.folder, error))
    }

    /// A damaged entry is skipped, or it would make its backup undeletable.
    pub async fn entries(&self) -> Result<Vec<VolumeData>> {
        let mut entries = Vec::new();
        for path in self.files().await?.iter().filter(|path| path.extension() == Some("json")) {
            let json = match async { self.objects.get(path).await?.bytes().await }.await {
                // Its backup is being deleted.
                Err(object_store::Error::NotFound { .. }) => continue,
                read => read.map_err(|error| explain("read", path.as_ref(), error))?,
            };
            match serde_json::from_slice(&json) {
                Ok(data) => entries.push(data),
                Err(error) => tracing::warn!("{path} is damaged: {error}"),
            }
        }
        Ok(entries)
    }

    pub async fn clear(&self) -> Result<()> {
        for path in self.files().await? {
            repository::delete(self.objects.as_ref(), &path).await?;
        }
        Ok(())
    }
}

fn file_copy(repository: &str, snapshot: &str) -> VolumeData {
    VolumeData::Files(Files { repository: repository.to_owned(), snapshot: snapshot.to_owned(), ..Files::default() })
}

fn file_name(json: &[u8]) -> String {
    format!("{}.json", hex::encode(&Sha256::digest(json)[..16]))
}

/// Which backup each snapshot in a location belongs to. An entry is named by its hash, so one listing tells.
pub(super) struct Owners(BTreeMap<String, (String, String)>);

impl Owners {
    pub async fn list(store: &Store) -> Result<Self> {
        let owners = store.objects().list(Some(&Path::from(ROOT))).try_filter_map(|file| async move {
            let mut parts = file.location.as_ref().rsplit('/').map(str::to_owned);
            let mut owner = || Some((parts.next()?, parts.next()?, parts.next()?));
            Ok(owner().map(|(entry, attempt, backup)| (entry, (backup, attempt))))
        });
        Ok(Self(owners.try_collect().await.map_err(|error| explain("list", ROOT, error))?))
    }

    /// The backup's name and attempt.
    pub fn of(&self, repository: &str, snapshot: &str) -> Option<&(String, String)> {
        self.0.get(&file_name(&serde_json::to_vec(&file_copy(repository, snapshot)).ok()?))
    }
}
