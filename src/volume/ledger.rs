//! The snapshots that one attempt at a backup has made, one small file each, written as soon as each exists.
//!
//! The stored list of volumes is encrypted and appears only with the commit. This one holds bare IDs, so that
//! deletion needs no private key and an attempt that died can be cleaned up after.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use sha2::{Digest, Sha256};

use super::record::Data;
use super::repo;
use crate::store::Store;

pub(super) struct Ledger {
    objects: Arc<dyn ObjectStore>,
    folder: String,
}

impl Ledger {
    /// Without an attempt, it spans all attempts at that name.
    pub(super) fn new(store: &Store, backup: &str, attempt: Option<&str>) -> Self {
        let folder = format!("plugins/ark/volumes/{backup}");
        Self {
            objects: store.objects(),
            folder: attempt.map_or(folder.clone(), |attempt| format!("{folder}/{attempt}")),
        }
    }

    pub(super) fn password_file(&self) -> String {
        format!("{}/password.age", self.folder)
    }

    fn entry(&self, data: &Data) -> Result<(Path, Vec<u8>)> {
        let json = serde_json::to_vec(data)?;
        Ok((Path::parse(format!("{}/{}.json", self.folder, hex::encode(&Sha256::digest(&json)[..16])))?, json))
    }

    pub(super) async fn add(&self, data: &Data) -> Result<()> {
        let (path, json) = self.entry(data)?;
        self.objects.put(&path, json.into()).await.map(drop).context("cannot record the snapshot in the bucket")
    }

    pub(super) async fn remove(&self, data: &Data) -> Result<()> {
        Ok(repo::delete(self.objects.as_ref(), &self.entry(data)?.0).await?)
    }

    async fn files(&self) -> Result<Vec<Path>> {
        let files = self.objects.list(Some(&Path::parse(&self.folder)?)).map_ok(|file| file.location);
        files.try_collect().await.context("cannot list the backup's snapshots")
    }

    /// A damaged entry is passed over, or it would make its backup undeletable.
    pub(super) async fn entries(&self) -> Result<Vec<Data>> {
        let mut entries = Vec::new();
        for path in self.files().await?.iter().filter(|path| path.extension() == Some("json")) {
            match serde_json::from_slice(&self.objects.get(path).await?.bytes().await?) {
                Ok(data) => entries.push(data),
                Err(error) => tracing::warn!("{path} is damaged: {error}"),
            }
        }
        Ok(entries)
    }

    pub(super) async fn clear(&self) -> Result<()> {
        for path in self.files().await? {
            repo::delete(self.objects.as_ref(), &path).await?;
        }
        Ok(())
    }
}
