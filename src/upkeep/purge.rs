//! Removes what a location holds of one backup, in an order that lets a second try finish what the first left.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;

use super::has_volume_data;
use super::places::Home;
use crate::action::DeleteActions;
use crate::api::Backup;
use crate::archive::Reader;
use crate::store::{Remains, Store, StoredBackup};
use crate::volume;

const ACTIONS_NEED_ARCHIVE: &str =
    "a plugin's delete action needs the archive; to delete without it, remove the plugin";

/// Every reason to refuse, found while the backup is still whole.
pub(super) async fn preflight(store: &Store, home: Option<Home<'_>>, name: &str, remains: &Remains) -> Result<Actions> {
    ensure!(
        home.is_some() || !remains.backup.as_ref().is_some_and(has_volume_data),
        "backup {name} has volume data, and deleting that needs its cluster's kubeconfig"
    );
    Actions::prepare(store, home, remains.backup.as_ref()).await
}

/// The files stay if the snapshots cannot be deleted, being the only record of them.
pub(super) async fn purge(
    store: &Store,
    home: Option<Home<'_>>,
    name: &str,
    remains: &Remains,
    actions: Actions,
) -> Result<()> {
    let with_data = remains.backup.as_ref().filter(|stored| has_volume_data(stored));
    store.mark_deleting(name, remains).await?;
    actions.apply().await?;
    if let Some((Home { env, namespace }, stored)) = home.zip(with_data) {
        volume::delete_data(env, namespace, store, stored).await.context("cannot delete the backup's volume data")?;
    }
    // Without a record that can be read, each attempt's own list of snapshots is what is left to go by.
    match home {
        Some(home) => {
            for attempt in remains.attempts() {
                let discarded = volume::discard(&home.env.cluster, store, name, attempt).await;
                discarded.context("cannot delete the backup's volume data")?;
            }
        }
        None if remains.backup.is_none() => {
            tracing::warn!("any snapshots of backup {name} stay: there is no kubeconfig")
        }
        None => {}
    }
    // The backup's own files go last: once they are gone, nothing leads a second try here.
    for restore in store.list_restores().await?.iter().filter(|restore| restore.spec.backup_name == name) {
        store.remove_restore(&restore.name_any()).await?;
    }
    store.remove_backup(name, remains).await
}

pub(super) async fn purge_foreign(store: &Store, home: Home<'_>, stored: &StoredBackup) -> Result<()> {
    Actions::prepare(store, Some(home), Some(stored)).await?.apply().await?;
    let data = volume::delete_data(home.env, home.namespace, store, stored).await;
    data.context("cannot delete the backup's volume data")?;
    let recorded = store.record_deletion(&stored.backup).await;
    store.remove_foreign(stored).await?;
    // A store that was full may have room now.
    if recorded.is_err() { store.record_deletion(&stored.backup).await } else { Ok(()) }
}

/// The plugins' delete actions, if there are any, with what they are to be shown.
pub(super) struct Actions(Option<(DeleteActions, Backup, Reader)>);

impl Actions {
    /// Fetches the archive before anything is deleted. In a full bucket it is the first file to go.
    async fn prepare(store: &Store, home: Option<Home<'_>>, stored: Option<&StoredBackup>) -> Result<Self> {
        let actions = DeleteActions::load(store.plugins(), home.map(|home| &home.env.cluster)).await?;
        let Some(stored) = stored.filter(|_| !actions.is_empty()) else { return Ok(Self(None)) };
        stored.require_key().context(ACTIONS_NEED_ARCHIVE)?;
        let archive = stored.fetch(&std::env::temp_dir(), true).await.context(ACTIONS_NEED_ARCHIVE)?;
        Ok(Self(Some((actions, stored.backup.clone(), archive))))
    }

    async fn apply(self) -> Result<()> {
        let Some((actions, backup, archive)) = self.0 else { return Ok(()) };
        actions.apply(&backup, archive).await
    }
}
