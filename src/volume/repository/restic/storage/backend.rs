//! Blocking access to a repository's files, for the threads that hash and encrypt.
//!
//! Every call fails once `stop` fires. That is also what keeps a half-read volume from becoming a snapshot: the
//! snapshot file is written after all that it refers to.
//!
//! A file that is not there is [`Damage`], and any other failure says nothing of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use rustic_core::Id;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::api::Duration;
use crate::store::{Damage, explain, with_known_hash};
use crate::volume::repository::windows::{LARGE_RANGE, Windows};

/// The kinds of file that are named by an ID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileType {
    Pack,
    Index,
    Snapshot,
    /// Ark's own: an empty file that says that the pack of the same name is corrupt.
    CorruptPack,
    /// Ark's own: the ID of one volume's latest snapshot.
    Latest,
}

impl FileType {
    fn folder(self) -> &'static str {
        match self {
            Self::Pack => "data",
            Self::Index => "index",
            Self::Snapshot => "snapshots",
            Self::CorruptPack => "ark-corrupt",
            Self::Latest => "ark-latest",
        }
    }

    fn path(self, id: &Id) -> Path {
        let (folder, hex) = (self.folder(), hex(id));
        Path::from(if self == Self::Pack { format!("{folder}/{}/{hex}", &hex[..2]) } else { format!("{folder}/{hex}") })
    }
}

/// Deletes a file that may be gone already.
pub(crate) async fn delete(store: &dyn ObjectStore, path: &Path) -> object_store::Result<()> {
    match store.delete(path).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        deleted => deleted,
    }
}

/// All 64 digits. An ID displays as its first eight.
pub(crate) fn hex(id: &Id) -> String {
    id.to_hex().as_str().to_owned()
}

#[derive(Clone)]
pub(crate) struct Backend {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    pub stop: CancellationToken,
    windows: Arc<Windows>,
}

impl Backend {
    /// `objects` is rooted at the repository.
    pub fn new(objects: Arc<dyn ObjectStore>, stop: CancellationToken) -> Self {
        let windows = Arc::new(Windows::new(objects.clone()));
        Self { objects, runtime: Handle::current(), stop, windows }
    }

    fn call<T>(&self, verb: &str, path: &Path, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let result = self.runtime.block_on(self.stop.run_until_cancelled(call)).context("the operation was stopped")?;
        result.map_err(|error| explain(verb, path.as_ref(), error))
    }

    /// The size of each file.
    pub fn list(&self, kind: FileType) -> Result<BTreeMap<Id, u64>> {
        let folder = Path::from(kind.folder());
        let files = self.objects.list(Some(&folder)).try_filter_map(|file| async move {
            Ok(file.location.filename().and_then(|name| name.parse::<Id>().ok()).map(|id| (id, file.size)))
        });
        self.call("list", &folder, files.try_collect())
    }

    /// The packs that are in their first lock `period`, each with the end of that.
    pub fn locked_packs(&self, period: Option<Duration>, now: Timestamp) -> Result<BTreeMap<Id, Timestamp>> {
        let Some(period) = period else { return Ok(BTreeMap::new()) };
        let folder = Path::from(FileType::Pack.folder());
        let locked = self.objects.list(Some(&folder)).try_filter_map(|file| async move {
            let until = Timestamp::from_second(file.last_modified.timestamp()).ok().map(|time| period.after(time));
            let id = file.location.filename().and_then(|name| name.parse::<Id>().ok());
            Ok(id.zip(until.filter(|until| *until > now)))
        });
        self.call("list", &folder, locked.try_collect())
    }

    pub fn get(&self, kind: FileType, id: &Id) -> Result<Bytes> {
        let path = kind.path(id);
        self.call("read", &path, async { self.objects.get(&path).await?.bytes().await })
    }

    pub fn put(&self, kind: FileType, id: &Id, content: Vec<u8>) -> Result<()> {
        let path = kind.path(id);
        // A snapshot that is on its way may arrive. Its writer has to learn of it, or nobody would ever forget it.
        let is_committed = kind == FileType::Snapshot && !self.stop.is_cancelled();
        let this = if is_committed { &Self { stop: CancellationToken::new(), ..self.clone() } } else { self };
        this.call("write", &path, self.objects.put(&path, content.into())).map(drop)
    }

    /// Stores a pack under its hash, which it gives.
    pub fn put_pack(&self, content: Bytes) -> Result<Id> {
        let hash = Sha256::digest(&content).into();
        let path = FileType::Pack.path(&Id::new(hash));
        let upload = with_known_hash(content.clone(), hash, self.objects.put(&path, content.into()));
        self.call("write", &path, upload).map(|_| Id::new(hash))
    }

    pub fn delete(&self, kind: FileType, id: &Id) -> Result<()> {
        let path = kind.path(id);
        self.call("delete", &path, delete(self.objects.as_ref(), &path))
    }

    /// Part of a pack, straight from the store. It is shorter than `length` if the pack ends first.
    pub fn get_range(&self, pack: &Id, start: u64, length: u64) -> Result<Bytes> {
        let path = FileType::Pack.path(pack);
        self.call("read", &path, self.objects.get_range(&path, start..start + length))
    }

    /// Starts reading a range of a pack.
    pub fn stream(&self, pack: &Id, start: u32, length: u32) -> Result<PackStream<'_>> {
        let (path, start, length) = (FileType::Pack.path(pack), u64::from(start), u64::from(length));
        let (arrived, rest) = if length < LARGE_RANGE {
            (self.call("read", &path, self.windows.read(&path, start..start + length))?, stream::empty().boxed())
        } else {
            let options = GetOptions::new().with_range(Some(start..start + length));
            (Bytes::new(), self.call("read", &path, self.objects.get_opts(&path, options))?.into_stream())
        };
        Ok(PackStream { backend: self, path, arrived, rest })
    }
}

/// Bytes of a pack, taken as they arrive.
pub(crate) struct PackStream<'a> {
    backend: &'a Backend,
    path: Path,
    arrived: Bytes,
    rest: BoxStream<'static, object_store::Result<Bytes>>,
}

impl PackStream<'_> {
    /// Replaces the content of `out` with the next `length` bytes.
    pub fn next_into(&mut self, length: usize, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        out.reserve(length);
        loop {
            out.extend_from_slice(&self.arrived.split_to(self.arrived.len().min(length - out.len())));
            if out.len() == length {
                return Ok(());
            }
            // Letting go of the last piece lets the connection use its buffer again.
            self.arrived = Bytes::new();
            match self.backend.call("read", &self.path, self.rest.try_next())? {
                Some(bytes) => self.arrived = bytes,
                None => bail!(Damage(format!("{} is truncated", self.path))),
            }
        }
    }
}
