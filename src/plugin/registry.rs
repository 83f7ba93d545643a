//! Plugins that are Rust values.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::protocol::kind;
use super::{BackupItemAction, Config, DeleteItemAction, ObjectStore, RestoreItemAction, Result, VolumeSnapshotter};

pub(super) type Opener<T> = Arc<dyn Fn(&Config) -> Result<Arc<T>> + Send + Sync>;

/// A set of plugins. Each has a name of the form `example.com/thing`.
#[derive(Clone, Default)]
pub struct Plugins {
    pub(super) stores: BTreeMap<String, Opener<dyn ObjectStore>>,
    pub(super) snapshotters: BTreeMap<String, Opener<dyn VolumeSnapshotter>>,
    pub(super) backup_actions: BTreeMap<String, Arc<dyn BackupItemAction>>,
    pub(super) restore_actions: BTreeMap<String, Arc<dyn RestoreItemAction>>,
    pub(super) delete_actions: BTreeMap<String, Arc<dyn DeleteItemAction>>,
}

impl Plugins {
    /// Adds a provider for BackupStorageLocations. `open` is called with the config of each.
    #[must_use]
    pub fn object_store<T: ObjectStore + 'static>(
        mut self,
        name: &str,
        open: impl Fn(&Config) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.stores.insert(name.to_owned(), Arc::new(move |config| Ok(Arc::new(open(config)?))));
        self
    }

    /// Adds a provider for VolumeSnapshotLocations. `open` is called with the config of each.
    #[must_use]
    pub fn volume_snapshotter<T: VolumeSnapshotter + 'static>(
        mut self,
        name: &str,
        open: impl Fn(&Config) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.snapshotters.insert(name.to_owned(), Arc::new(move |config| Ok(Arc::new(open(config)?))));
        self
    }

    /// Adds an action for every backup. Actions run in the order of their names.
    #[must_use]
    pub fn backup_action(mut self, name: &str, action: impl BackupItemAction + 'static) -> Self {
        self.backup_actions.insert(name.to_owned(), Arc::new(action));
        self
    }

    /// Adds an action for every restore.
    #[must_use]
    pub fn restore_action(mut self, name: &str, action: impl RestoreItemAction + 'static) -> Self {
        self.restore_actions.insert(name.to_owned(), Arc::new(action));
        self
    }

    /// Adds an action for every deletion of a backup.
    #[must_use]
    pub fn delete_action(mut self, name: &str, action: impl DeleteItemAction + 'static) -> Self {
        self.delete_actions.insert(name.to_owned(), Arc::new(action));
        self
    }

    /// The kind and name of each.
    pub(super) fn names(&self) -> Vec<(&'static str, &String)> {
        let stores = self.stores.keys().map(|name| (kind::STORE, name));
        stores
            .chain(self.snapshotters.keys().map(|name| (kind::SNAPSHOTTER, name)))
            .chain(self.backup_actions.keys().map(|name| (kind::BACKUP_V2, name)))
            .chain(self.restore_actions.keys().map(|name| (kind::RESTORE_V2, name)))
            .chain(self.delete_actions.keys().map(|name| (kind::DELETE, name)))
            .collect()
    }
}

impl fmt::Debug for Plugins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

/// Two sets are equal if they have the same names for the same kinds.
impl PartialEq for Plugins {
    fn eq(&self, other: &Self) -> bool {
        self.names() == other.names()
    }
}
