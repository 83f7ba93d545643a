//! Blocking access to a repository's files, for the threads that hash and encrypt.
//!
//! Every call fails once `stop` fires. That is also what keeps a half-read volume from becoming a snapshot: the
//! snapshot file is the last write. A file that is not there is [`Damage`], and any other failure says nothing of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use rustic_core::Id;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::store::{Damage, explain};
use crate::threads::lock;

/// Small files lie side by side in a pack, so one read of this size saves hundreds of requests.
const WINDOW: u64 = 1 << 20;
const WINDOWS_KEPT: usize = 16;
/// Blobs from this size up are worth a request of their own.
const LARGE_BLOB: u64 = 128 << 10;

/// The kinds of file that are named by an ID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileType {
    Pack,
    Index,
    Snapshot,
    /// Ark's own: an empty file that says that the pack of the same name is corrupt.
    CorruptPack,
}

impl FileType {
    fn folder(self) -> &'static str {
        match self {
            Self::Pack => "data",
            Self::Index => "index",
            Self::Snapshot => "snapshots",
            Self::CorruptPack => "ark-corrupt",
        }
    }

    fn path(self, id: &Id) -> Path {
        let (folder, hex) = (self.folder(), hex(id));
        Path::from(if self == Self::Pack { format!("{folder}/{}/{hex}", &hex[..2]) } else { format!("{folder}/{hex}") })
    }
}

/// All 64 digits. An ID displays as its first eight.
pub(super) fn hex(id: &Id) -> String {
    id.to_hex().as_str().to_owned()
}

#[derive(Clone)]
pub(super) struct Backend {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    pub(super) stop: CancellationToken,
    windows: Arc<Mutex<VecDeque<(Id, u64, Window)>>>,
}

/// Locked while it is fetched, so that threads which want one window share one request.
type Window = Arc<Mutex<Option<Bytes>>>;

impl Backend {
    /// `objects` is rooted at the repository.
    pub(super) fn new(objects: Arc<dyn ObjectStore>, stop: CancellationToken) -> Self {
        Self { objects, runtime: Handle::current(), stop, windows: Arc::default() }
    }

    fn call<T>(&self, verb: &str, path: &Path, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let result = self.runtime.block_on(self.stop.run_until_cancelled(call)).context("the operation was stopped")?;
        result.map_err(|error| explain(verb, path.as_ref(), error))
    }

    /// The size of each file.
    pub(super) fn list(&self, kind: FileType) -> Result<BTreeMap<Id, u64>> {
        let folder = Path::from(kind.folder());
        let files = self.objects.list(Some(&folder)).try_filter_map(|file| async move {
            Ok(file.location.filename().and_then(|name| name.parse::<Id>().ok()).map(|id| (id, file.size)))
        });
        self.call("list", &folder, files.try_collect())
    }

    pub(super) fn get(&self, kind: FileType, id: &Id) -> Result<Bytes> {
        let path = kind.path(id);
        self.call("read", &path, async { self.objects.get(&path).await?.bytes().await })
    }

    pub(super) fn put(&self, kind: FileType, id: &Id, content: Vec<u8>) -> Result<()> {
        let path = kind.path(id);
        // A snapshot that is on its way may arrive. Its writer has to learn of it, or nobody would ever forget it.
        let is_committed = kind == FileType::Snapshot && !self.stop.is_cancelled();
        let this = if is_committed { &Self { stop: CancellationToken::new(), ..self.clone() } } else { self };
        this.call("write", &path, self.objects.put(&path, content.into())).map(drop)
    }

    pub(super) fn delete(&self, kind: FileType, id: &Id) -> Result<()> {
        let path = kind.path(id);
        self.call("delete", &path, super::delete(self.objects.as_ref(), &path))
    }

    /// Part of a pack, straight from the store. It is shorter than `length` if the pack ends first.
    pub(super) fn get_range(&self, pack: &Id, start: u64, length: u64) -> Result<Bytes> {
        let path = FileType::Pack.path(pack);
        self.call("read", &path, self.objects.get_range(&path, start..start + length))
    }

    /// Starts reading a range of a pack.
    pub(super) fn stream(&self, pack: &Id, start: u32, length: u32) -> Result<PackStream<'_>> {
        let (path, start, length) = (FileType::Pack.path(pack), u64::from(start), u64::from(length));
        let (arrived, rest) = if length < LARGE_BLOB {
            (self.range_through_windows(pack, start, length)?, stream::empty().boxed())
        } else {
            let options = GetOptions::new().with_range(Some(start..start + length));
            (Bytes::new(), self.call("read", &path, self.objects.get_opts(&path, options))?.into_stream())
        };
        Ok(PackStream { backend: self, path, arrived, rest })
    }

    fn window(&self, id: &Id, start: u64) -> Result<Bytes> {
        let window = {
            let mut windows = lock(&self.windows);
            let known = windows.iter().position(|(pack, at, _)| pack == id && *at == start);
            let window = known.and_then(|at| windows.remove(at)).map(|(.., window)| window).unwrap_or_default();
            windows.push_front((*id, start, window.clone()));
            windows.truncate(WINDOWS_KEPT);
            window
        };
        let mut held = lock(&window);
        let bytes = held.take().map_or_else(|| self.get_range(id, start, WINDOW), Ok)?;
        Ok(held.insert(bytes).clone())
    }

    fn range_through_windows(&self, id: &Id, start: u64, length: u64) -> Result<Bytes> {
        let mut out = BytesMut::new();
        for at in (start - start % WINDOW..start + length).step_by(WINDOW as usize) {
            let window = self.window(id, at)?;
            let to = window.len().min((start + length - at) as usize);
            out.extend_from_slice(window.get(start.saturating_sub(at) as usize..to).unwrap_or_default());
        }
        Ok(out.freeze())
    }
}

/// Bytes of a pack, taken as they arrive.
pub(super) struct PackStream<'a> {
    backend: &'a Backend,
    path: Path,
    arrived: Bytes,
    rest: BoxStream<'static, object_store::Result<Bytes>>,
}

impl PackStream<'_> {
    /// Replaces the content of `out` with the next `length` bytes.
    pub(super) fn next_into(&mut self, length: usize, out: &mut Vec<u8>) -> Result<()> {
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
