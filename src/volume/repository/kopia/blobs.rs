//! Blocking, read-only access to a repository's blobs. Every call fails once `stop` fires.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::store::{Damage, explain};
use crate::volume::repository::storage::Storage;
use crate::volume::repository::windows::{LARGE_RANGE, Windows};

pub(super) struct Blobs {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    pub stop: CancellationToken,
    windows: Windows,
}

impl Blobs {
    pub fn new(storage: &Storage) -> Self {
        let (objects, stop) = (storage.objects.clone(), storage.stop.clone());
        Self { windows: Windows::new(objects.clone()), objects, runtime: Handle::current(), stop }
    }

    fn call<T>(&self, verb: &str, what: &str, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let result = self.runtime.block_on(self.stop.run_until_cancelled(call)).context("the operation was stopped")?;
        result.map_err(|error| explain(verb, what, error))
    }

    /// The names that start with `prefix`. The store is spared listing those that sort before it, such as the packs.
    pub fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.objects.list_with_offset(None, &Path::from(prefix)).try_filter_map(|blob| async move {
            Ok(Some(String::from(blob.location)).filter(|name| name.starts_with(prefix) && !name.contains('/')))
        });
        self.call("list", "the index blobs", names.try_collect())
    }

    pub fn get(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        let found = self.call("read", name, self.objects.get(&Path::from(name)))?;
        ensure!(found.meta.size <= limit, Damage(format!("{name} is larger than {limit} bytes")));
        Ok(self.call("read", name, found.bytes())?.into())
    }

    pub fn get_range(&self, name: &str, start: u32, length: u32) -> Result<Vec<u8>> {
        let (path, start, length) = (Path::from(name), u64::from(start), u64::from(length));
        let read = match length {
            ..LARGE_RANGE => self.call("read", name, self.windows.read(&path, start..start + length)),
            _ => self.call("read", name, self.objects.get_range(&path, start..start + length)),
        };
        let is_truncated = match read.as_ref().map(Bytes::len) {
            Ok(read) => read as u64 != length,
            // Each store has its own way to refuse a range that starts past the end.
            Err(_) => self.call("read", name, self.objects.head(&path)).is_ok_and(|blob| blob.size < start + length),
        };
        ensure!(!is_truncated, Damage(format!("{name} is truncated")));
        Ok(read?.into())
    }
}
