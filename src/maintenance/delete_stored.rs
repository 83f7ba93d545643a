//! Removes what a location holds of one backup, in an order that lets a second try finish what the first left.

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;

use super::installation::Installation;
use super::installation::has_volume_data;
use crate::action::DeleteActions;
use crate::api::Backup;
use crate::archive::Reader;
use crate::store::{Remains, Store, StoredBackup};
use crate::tenant::Owner;
use crate::volume;

const ACTIONS_NEED_ARCHIVE: &str =
    "a plugin's delete action needs the archive; to delete without it, remove the plugin";

/// Every reason to refuse, found while the backup is still whole.
pub(super) async fn preflight(
    store: &Store,
    installation: Option<Installation<'_>>,
    name: &str,
    remains: &Remains,
) -> Result<Actions> {
    store.require_writable()?;
    if let Some(stored) = &remains.backup
        && let Some(until) = store.locked_until(stored).await
    {
        bail!("backup {name} is locked until {until:.0}; it can be deleted after that");
    }
    ensure!(
        installation.is_some() || !remains.backup.as_ref().is_some_and(has_volume_data),
        "backup {name} has volume data, and deleting that needs its cluster's kubeconfig"
    );
    Actions::prepare(store, installation, remains.backup.as_ref()).await
}

/// The files stay if the snapshots cannot be deleted, being the only record of them.
pub(super) async fn purge(
    store: &Store,
    installation: Option<Installation<'_>>,
    name: &str,
    remains: &Remains,
    actions: Actions,
) -> Result<()> {
    let is_refused = actions.is_refused;
    let with_data = remains.backup.as_ref().filter(|stored| !is_refused && has_volume_data(stored));
    store.mark_deleting(name, remains).await?;
    actions.apply().await?;
    if let Some((Installation { env, namespace }, stored)) = installation.zip(with_data) {
        volume::delete_data(env, namespace, store, stored).await.context("cannot delete the backup's volume data")?;
    }
    // Without a record that can be read, each attempt's own list of snapshots is what is left to go by.
    match installation {
        _ if is_refused => {
            for attempt in remains.attempts() {
                volume::clear_journal(store, name, attempt).await?;
            }
        }
        Some(installation) => {
            for attempt in remains.attempts() {
                let discarded = volume::discard(&installation.env.ark, store, name, attempt).await;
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

pub(super) async fn purge_foreign(store: &Store, installation: Installation<'_>, stored: &StoredBackup) -> Result<()> {
    store.require_writable()?;
    let actions = Actions::prepare(store, Some(installation), Some(stored)).await?;
    if !actions.is_refused {
        actions.apply().await?;
        let data = volume::delete_data(installation.env, installation.namespace, store, stored).await;
        data.context("cannot delete the backup's volume data")?;
    }
    let recorded = store.record_deletion(&stored.backup).await;
    store.remove_foreign(stored).await?;
    // A store that was full may have room now.
    if recorded.is_err() { store.record_deletion(&stored.backup).await } else { Ok(()) }
}

/// What a deletion does beyond the backup's own files.
pub(super) struct Actions {
    /// The plugins' delete actions, if there are any, with what they are to be shown.
    plugins: Option<(DeleteActions, Backup, Reader)>,
    /// A forged backup can name any other backup's snapshots, so nothing that it names is deleted.
    is_refused: bool,
}

impl Actions {
    /// Fetches the archive before anything is deleted. In a full bucket it is the first file to go.
    async fn prepare(
        store: &Store,
        installation: Option<Installation<'_>>,
        stored: Option<&StoredBackup>,
    ) -> Result<Self> {
        if let Some(stored) = stored
            && Box::pin(store.verdict(stored)).await?.is_refused()
        {
            let name = stored.backup.name_any();
            tracing::warn!("backup {name} is not trusted, so only its own files go, and any snapshots stay");
            return Ok(Self { plugins: None, is_refused: true });
        }
        // No item action sees a tenant's objects.
        if stored.is_some_and(|stored| Owner::of(&stored.backup).is_some()) {
            return Ok(Self { plugins: None, is_refused: false });
        }
        let actions =
            DeleteActions::load(store.plugins(), installation.map(|installation| &installation.env.ark)).await?;
        let Some(stored) = stored.filter(|_| !actions.is_empty()) else {
            return Ok(Self { plugins: None, is_refused: false });
        };
        stored.require_key().context(ACTIONS_NEED_ARCHIVE)?;
        let archive = stored.fetch(&std::env::temp_dir(), true).await.context(ACTIONS_NEED_ARCHIVE)?;
        Ok(Self { plugins: Some((actions, stored.backup.clone(), archive)), is_refused: false })
    }

    async fn apply(self) -> Result<()> {
        let Some((actions, backup, archive)) = self.plugins else { return Ok(()) };
        actions.apply(&backup, archive).await
    }
}
