//! The objects of a backup, by the cheapest way that this machine has to them.

use anyhow::Result;
use kube::ResourceExt;

use super::relay::START_LIMIT;
use super::request;
use super::stores::REACH;
use super::tenant::TenantBackups;
use crate::api::Backup;
use crate::archive::{Entry, ItemKey, Reader};
use crate::cli::context::Context;
use crate::cli::objects::{Objects, backups};
use crate::store::StoredBackup;
use crate::threads::blocking;

pub(crate) struct Contents {
    pub(crate) backup: Backup,
    origin: Origin,
}

enum Origin {
    /// Read in ranges, as far as its format allows.
    Stored(Box<StoredBackup>),
    Downloaded(Reader),
    Tenant(TenantBackups),
}

impl Contents {
    pub(crate) async fn open(cx: &Context, name: &str) -> Result<Self> {
        let stored =
            |stored: StoredBackup| Self { backup: stored.backup.clone(), origin: Origin::Stored(Box::new(stored)) };
        if cx.direct() {
            return Ok(stored(backups::stored(cx, name).await?.1));
        }
        if cx.tenant().await?.is_some() {
            let backup = backups::finished(cx, name).await?;
            return Ok(Self { backup, origin: Origin::Tenant(TenantBackups::open(cx).await?) });
        }
        backups::location_of(cx, name).await?;
        if let Ok(Ok((_, found))) = tokio::time::timeout(REACH, backups::stored(cx, name)).await {
            return Ok(stored(found));
        }
        // The store is a PVC, or has an address inside the cluster, or the user may not read its keys.
        let options = request::Options {
            timeout: START_LIMIT,
            ca_cert: None,
            insecure_skip_tls_verify: false,
            store: cx.store_options()?,
            user: String::new(),
        };
        let reader = request::archive(&cx.cluster().await?, cx.namespace(), name, &options).await?;
        Ok(Self { backup: Objects::new(cx).await?.get(name).await?, origin: Origin::Downloaded(reader) })
    }

    /// Every key, sorted.
    pub(crate) async fn keys(&self) -> Result<Vec<ItemKey>> {
        match &self.origin {
            Origin::Stored(stored) => stored.keys().await,
            Origin::Tenant(job) => job.keys(&self.backup.name_any()).await,
            Origin::Downloaded(reader) => {
                let reader = reader.clone();
                blocking(move || reader.keys()).await
            }
        }
    }

    pub(crate) async fn get(&self, key: &ItemKey) -> Result<Option<Entry>> {
        match &self.origin {
            Origin::Stored(stored) => stored.read_item(key).await,
            Origin::Tenant(job) => job.get(&self.backup.name_any(), key).await,
            Origin::Downloaded(reader) => {
                let (reader, key) = (reader.clone(), key.clone());
                blocking(move || reader.get(&key)).await
            }
        }
    }

    /// The whole archive.
    pub(crate) async fn reader(&self) -> Result<Reader> {
        match &self.origin {
            Origin::Stored(stored) => stored.fetch(&std::env::temp_dir(), false).await,
            Origin::Tenant(job) => job.reader(&self.backup.name_any()).await,
            Origin::Downloaded(reader) => Ok(reader.clone()),
        }
    }
}
