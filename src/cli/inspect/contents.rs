//! The objects of a backup, by the cheapest way that this machine has to them.

use std::time::Duration;

use anyhow::Result;

use crate::api::Backup;
use crate::archive::{Entry, ItemKey, Reader};
use crate::cli::context::Context;
use crate::cli::objects::Objects;
use crate::store::StoredBackup;
use crate::threads::blocking;
use crate::upkeep::client;

/// How long a location gets to show that it can be reached from here.
const REACH: Duration = Duration::from_secs(3);
/// How long a download Job gets to start.
const DOWNLOAD_START: Duration = Duration::from_secs(120);

pub(super) struct Contents {
    pub(super) backup: Backup,
    origin: Origin,
}

enum Origin {
    /// Read in ranges, as far as its format allows.
    Stored(Box<StoredBackup>),
    Downloaded(Reader),
}

impl Contents {
    pub(super) async fn open(cx: &Context, name: &str) -> Result<Self> {
        let stored =
            |stored: StoredBackup| Self { backup: stored.backup.clone(), origin: Origin::Stored(Box::new(stored)) };
        if cx.direct() {
            return Ok(stored(cx.stored_backup(name).await?.1));
        }
        cx.location_of(name).await?;
        if let Ok(Ok((_, found))) = tokio::time::timeout(REACH, cx.stored_backup(name)).await {
            return Ok(stored(found));
        }
        // The store is a claim, or has an address inside the cluster, or the user may not read its keys.
        let options = client::Options {
            timeout: DOWNLOAD_START,
            ca_cert: None,
            insecure_skip_tls_verify: false,
            store: cx.store_options()?,
        };
        let reader = client::archive(&cx.cluster().await?, cx.namespace(), name, &options).await?;
        Ok(Self { backup: Objects::new(cx).await?.get(name).await?, origin: Origin::Downloaded(reader) })
    }

    /// Every key, sorted.
    pub(super) async fn keys(&self) -> Result<Vec<ItemKey>> {
        match &self.origin {
            Origin::Stored(stored) => stored.keys().await,
            Origin::Downloaded(reader) => {
                let reader = reader.clone();
                blocking(move || reader.keys()).await
            }
        }
    }

    pub(super) async fn get(&self, key: &ItemKey) -> Result<Option<Entry>> {
        match &self.origin {
            Origin::Stored(stored) => stored.read_item(key).await,
            Origin::Downloaded(reader) => {
                let (reader, key) = (reader.clone(), key.clone());
                blocking(move || reader.get(&key)).await
            }
        }
    }

    /// The whole archive.
    pub(super) async fn reader(&self) -> Result<Reader> {
        match &self.origin {
            Origin::Stored(stored) => stored.fetch(&std::env::temp_dir(), false).await,
            Origin::Downloaded(reader) => Ok(reader.clone()),
        }
    }
}
