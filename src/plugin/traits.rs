//! What a plugin implements. Kubernetes objects, and the Backup or Restore itself, are plain JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde_json::Value;

/// Why a call failed. Its text reaches the run's status, so it must hold no secret.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What every call of a plugin returns.
pub type Result<T> = std::result::Result<T, Error>;

/// A location's `config`, with `credentialsFile` if it has credentials. A store's also has `bucket`, `prefix` and,
/// if set, `caCert`.
pub type Config = BTreeMap<String, String>;

/// The content of a stored object.
pub type Body = BoxStream<'static, std::io::Result<Bytes>>;

/// A bucket. Keys already start with the location's prefix.
///
/// A write must be whole or absent, and reads and listings must show it as soon as it has returned.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// Writes an object, in place of any with that key.
    async fn put(&self, key: &str, body: Body) -> Result<()>;

    /// Reads an object.
    async fn get(&self, key: &str) -> Result<Body>;

    /// Whether an object exists. It must fail, and not say no, when it cannot tell.
    async fn exists(&self, key: &str) -> Result<bool>;

    /// Every key that starts with `prefix`.
    async fn list(&self, prefix: &str) -> Result<Vec<String>>;

    /// The distinct beginnings of those keys, each up to and including the first `/` after `prefix`.
    async fn folders(&self, prefix: &str) -> Result<Vec<String>> {
        let folder = |key: &String| Some(format!("{prefix}{}/", key.strip_prefix(prefix)?.split_once('/')?.0));
        let folders: std::collections::BTreeSet<_> = self.list(prefix).await?.iter().filter_map(folder).collect();
        Ok(folders.into_iter().collect())
    }

    /// Deletes an object.
    async fn delete(&self, key: &str) -> Result<()>;
}

/// A block store that snapshots disks by its own means.
#[async_trait]
pub trait VolumeSnapshotter: Send + Sync {
    /// The disk behind a PersistentVolume, or `None` if it is not one of this store's.
    async fn volume_id(&self, volume: &Value) -> Result<Option<String>>;

    /// What it would take to make such a disk again. `zone` may be empty.
    async fn volume_info(&self, volume_id: &str, zone: &str) -> Result<VolumeInfo>;

    /// Snapshots a disk and gives the snapshot's ID. The application is thawed as soon as this returns.
    async fn create_snapshot(&self, volume_id: &str, zone: &str, tags: &BTreeMap<String, String>) -> Result<String>;

    /// Makes a new disk from a snapshot and gives the disk's ID.
    async fn create_volume(&self, snapshot_id: &str, zone: &str, info: &VolumeInfo) -> Result<String>;

    /// Points a PersistentVolume at another disk.
    async fn set_volume_id(&self, volume: Value, volume_id: &str) -> Result<Value>;

    /// Deletes a snapshot. One that is already gone is no error, since a deletion may be repeated.
    async fn delete_snapshot(&self, snapshot_id: &str) -> Result<()>;
}

/// Changes objects on their way into a backup.
#[async_trait]
pub trait BackupItemAction: Send + Sync {
    /// The objects that it is to see.
    async fn applies_to(&self) -> Result<Scope>;

    /// Acts on one object. An error leaves the object out and makes the backup PartiallyFailed.
    async fn execute(&self, item: Value, backup: &Value) -> Result<BackupOutput>;

    /// How far an operation that `execute` started has come.
    async fn progress(&self, operation_id: &str, _backup: &Value) -> Result<Progress> {
        Err(format!("there is no operation {operation_id}").into())
    }

    /// Stops an operation that is no longer waited for.
    async fn cancel(&self, _operation_id: &str, _backup: &Value) -> Result<()> {
        Ok(())
    }
}

/// Changes objects on their way into a cluster.
#[async_trait]
pub trait RestoreItemAction: Send + Sync {
    /// The objects that it is to see.
    async fn applies_to(&self) -> Result<Scope>;

    /// Acts on `item`, which is `archived` as Ark would create it. An error fails the object.
    async fn execute(&self, item: Value, archived: &Value, restore: &Value) -> Result<RestoreOutput>;

    /// Whether the additional items can be used yet. Asked only if `execute` set `wait_for_items`.
    async fn items_ready(&self, _items: &[ItemRef], _restore: &Value) -> Result<bool> {
        Ok(true)
    }

    /// How far an operation that `execute` started has come.
    async fn progress(&self, operation_id: &str, _restore: &Value) -> Result<Progress> {
        Err(format!("there is no operation {operation_id}").into())
    }

    /// Stops an operation that is no longer waited for.
    async fn cancel(&self, _operation_id: &str, _restore: &Value) -> Result<()> {
        Ok(())
    }
}

/// Removes what was made for the objects of a backup, when that backup is deleted.
#[async_trait]
pub trait DeleteItemAction: Send + Sync {
    /// The objects that it is to see.
    async fn applies_to(&self) -> Result<Scope>;

    /// Acts on one archived object. An error stops the deletion, and the next try calls this again.
    async fn execute(&self, item: Value, backup: &Value) -> Result<()>;
}

/// The objects that an action applies to. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Scope {
    /// Namespaces or globs. Empty means all.
    pub included_namespaces: Vec<String>,
    /// Namespaces to leave out.
    pub excluded_namespaces: Vec<String>,
    /// Types, as `kubectl` takes them. Empty means all.
    pub included_resources: Vec<String>,
    /// Types to leave out.
    pub excluded_resources: Vec<String>,
    /// A label selector, as `kubectl` takes it.
    pub label_selector: String,
}

impl Scope {
    /// Every object of these types.
    pub fn resources(resources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { included_resources: resources.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// The address of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ItemRef {
    /// The plural and the group, such as `deployments.apps` or `secrets`.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl ItemRef {
    /// The object `namespace/name` of type `resource`.
    pub fn new(resource: impl Into<String>, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { resource: resource.into(), namespace: namespace.into(), name: name.into() }
    }
}

/// What a [`BackupItemAction`] made of an object.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BackupOutput {
    /// The object to save.
    pub item: Value,
    /// Other objects to save with it.
    pub additional_items: Vec<ItemRef>,
    /// Work that goes on after the call, and that the backup waits for.
    pub operation_id: Option<String>,
    /// Objects to read and save only once that work has ended.
    pub post_operation_items: Vec<ItemRef>,
}

impl BackupOutput {
    /// Saves `item`, and does nothing else.
    pub fn new(item: Value) -> Self {
        Self { item, ..Self::default() }
    }
}

/// What a [`RestoreItemAction`] made of an object.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOutput {
    /// The object to create.
    pub item: Value,
    /// Do not restore it after all.
    pub skip: bool,
    /// Objects to restore before it, by their names in the backup.
    pub additional_items: Vec<ItemRef>,
    /// Wait this long for `items_ready` to say yes. Zero stands for the `resource-timeout` setting.
    pub wait_for_items: Option<Duration>,
    /// Work that goes on after the call, and that the restore waits for.
    pub operation_id: Option<String>,
}

impl RestoreOutput {
    /// Restores `item`, and does nothing else.
    pub fn new(item: Value) -> Self {
        Self { item, ..Self::default() }
    }
}

/// The state of an action's operation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// It goes on. The text says what it is doing.
    Running(String),
    /// It has succeeded.
    Completed,
    /// It has failed, for this reason.
    Failed(String),
}

/// The kind of a disk, in the block store's own terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VolumeInfo {
    /// Its type, such as `gp3`.
    pub volume_type: String,
    /// Its provisioned IOPS, or 0.
    pub iops: i64,
}

impl VolumeInfo {
    /// A disk of this type.
    pub fn new(volume_type: impl Into<String>, iops: i64) -> Self {
        Self { volume_type: volume_type.into(), iops }
    }
}
