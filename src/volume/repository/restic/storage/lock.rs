//! Keeps work that must not overlap apart, with lock files in the repository. It needs no conditional writes.
//!
//! Each process writes its file and then looks for the others', so of two that overlap at least one sees the other.
//! Backups run side by side. They win over a prune, which stops as soon as it sees one. Lock files are renewed, and
//! aged by the store's clock, so a dead process blocks nobody for long.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use tokio_util::task::AbortOnDropHandle;

use super::backend::delete;
use crate::store::explain;

const FOLDER: &str = "ark-busy";
const RENEW: Duration = Duration::from_secs(20);
const STALE_SECONDS: i64 = 120;
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Create,
    Backup,
    Prune,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Backup => "backup",
            Self::Prune => "prune",
        }
    }
}

pub(crate) struct Lock {
    objects: Arc<dyn ObjectStore>,
    file: Path,
    renewal: AbortOnDropHandle<()>,
}

impl Lock {
    pub async fn announce(objects: Arc<dyn ObjectStore>, purpose: Purpose) -> Result<Self> {
        let file = Path::from(format!("{FOLDER}/{}-{:016x}", purpose.name(), rand::random::<u64>()));
        let (store, path) = (objects.clone(), file.clone());
        let write = async move || {
            store.put(&path, PutPayload::from_static(b"\n")).await.map_err(|error| explain("write", FOLDER, error))
        };
        write().await?;
        let renewal = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW).await;
                if let Err(error) = write().await {
                    tracing::warn!("cannot renew a lock: {error:#}");
                }
            }
        }));
        Ok(Self { objects, file, renewal })
    }

    /// Whether another process holds a lock for one of `purposes`. Those of dead processes are removed on the way.
    pub async fn sees(&self, purposes: &[Purpose]) -> Result<bool> {
        let files = self.objects.list(Some(&Path::from(FOLDER))).try_collect::<Vec<ObjectMeta>>().await;
        let files = files.map_err(|error| explain("list", FOLDER, error))?;
        let now = files.iter().map(|file| file.last_modified.timestamp()).max().unwrap_or_default();
        let mut seen = false;
        for file in files.iter().filter(|file| file.location != self.file) {
            if now - file.last_modified.timestamp() > STALE_SECONDS {
                let deleted = delete(self.objects.as_ref(), &file.location).await;
                deleted.map_err(|error| explain("delete", file.location.as_ref(), error))?;
            } else {
                let name = file.location.filename().unwrap_or_default();
                seen |= purposes.iter().any(|purpose| name.starts_with(purpose.name()));
            }
        }
        Ok(seen)
    }

    /// Waits until another process holds a lock for `purpose`, or until none does.
    pub async fn until_seen_is(&self, purpose: Purpose, wanted: bool) -> Result<()> {
        while self.sees(&[purpose]).await? != wanted {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    pub async fn release(self) {
        self.renewal.abort();
        if let Err(error) = delete(self.objects.as_ref(), &self.file).await {
            let error = explain("delete", self.file.as_ref(), error);
            tracing::warn!("{error:#}; the lock lapses in {STALE_SECONDS} seconds");
        }
    }
}
