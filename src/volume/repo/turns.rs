//! Keeps pruning and backing up apart, with markers in the repository.
//!
//! Pruning only marks packs and deletes them a day later, so it never destroys what a running backup refers to.
//! But a snapshot that refers to marked packs is unreadable until the next prune. So each side writes its marker
//! and then looks for the other's. Backups win, since an application may be frozen for them: a prune stops as
//! soon as it sees one. Markers are renewed, and aged by the store's clock, so a dead process blocks nobody.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use tokio_util::task::AbortOnDropHandle;

const FOLDER: &str = "ark-busy";
const RENEW: Duration = Duration::from_secs(20);
const STALE_SECONDS: i64 = 120;
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Side {
    Backup,
    Prune,
}

impl Side {
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Backup => ("backup", "prune"),
            Self::Prune => ("prune", "backup"),
        }
    }
}

pub(super) struct Turn {
    objects: Arc<dyn ObjectStore>,
    marker: Path,
    rival: &'static str,
    renewal: AbortOnDropHandle<()>,
}

impl Turn {
    pub(super) async fn announce(objects: Arc<dyn ObjectStore>, side: Side) -> Result<Self> {
        let (own, rival) = side.names();
        let marker = Path::from(format!("{FOLDER}/{own}-{:016x}", rand::random::<u64>()));
        objects.put(&marker, PutPayload::from_static(b"\n")).await.context("cannot write to the volume repository")?;
        let (store, path) = (objects.clone(), marker.clone());
        let renewal = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW).await;
                if let Err(error) = store.put(&path, PutPayload::from_static(b"\n")).await {
                    tracing::warn!("cannot renew {path}: {error}");
                }
            }
        }));
        Ok(Self { objects, marker, rival, renewal })
    }

    /// Whether the other side is at work. Markers of dead processes are removed on the way.
    pub(super) async fn contested(&self) -> Result<bool> {
        let markers: Vec<ObjectMeta> = self.objects.list(Some(&Path::from(FOLDER))).try_collect().await?;
        let now = markers.iter().map(|marker| marker.last_modified.timestamp()).max().unwrap_or_default();
        let mut contested = false;
        for marker in markers {
            if now - marker.last_modified.timestamp() > STALE_SECONDS {
                super::delete(self.objects.as_ref(), &marker.location).await?;
            } else {
                contested |= marker.location.filename().is_some_and(|name| name.starts_with(self.rival));
            }
        }
        Ok(contested)
    }

    pub(super) async fn until_contested_is(&self, wanted: bool) -> Result<()> {
        while self.contested().await.context("cannot see who else uses the volume repository")? != wanted {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    pub(super) async fn end(self) {
        self.renewal.abort();
        if let Err(error) = super::delete(self.objects.as_ref(), &self.marker).await {
            tracing::warn!("cannot remove {}; it lapses in {STALE_SECONDS} seconds: {error}", self.marker);
        }
    }
}
