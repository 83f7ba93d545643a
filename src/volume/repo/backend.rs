//! The blocking storage interface of `rustic_core`, over an `ObjectStore`.
//!
//! `rustic_core` cannot be cancelled, so every call here fails once `stop` fires. That is also what keeps a
//! half-read volume from becoming a snapshot: the snapshot file is the last write.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutPayload};
use rustic_core::{BytesList, ErrorKind, FileType, Id, ReadBackend, RusticError, RusticResult, WriteBackend};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::threads::lock;

/// Small files lie side by side in a pack, so one read of this size saves hundreds of requests.
const WINDOW: u64 = 1 << 20;
const WINDOWS_KEPT: usize = 16;
/// Blobs from this size up are worth a request of their own.
const LARGE_BLOB: u64 = 128 << 10;

pub(super) struct Backend {
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    stop: CancellationToken,
    windows: Mutex<VecDeque<(Id, u64, Window)>>,
}

/// Locked while it is fetched, so that threads which want one window share one request.
type Window = Arc<Mutex<Option<Bytes>>>;

impl Backend {
    /// `objects` is rooted at the repository. A failed write by `rustic_core` fires `stop`, as it may go on regardless.
    pub(super) fn new(objects: Arc<dyn ObjectStore>, runtime: Handle, stop: CancellationToken) -> Self {
        Self { objects, runtime, stop, windows: Mutex::default() }
    }

    fn call<T>(&self, what: &str, call: impl Future<Output = object_store::Result<T>>) -> RusticResult<T> {
        self.call_until(&self.stop, what, call)
    }

    fn call_until<T>(
        &self,
        stop: &CancellationToken,
        what: &str,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> RusticResult<T> {
        match self.runtime.block_on(stop.run_until_cancelled(call)) {
            Some(Ok(value)) => Ok(value),
            Some(Err(error)) => Err(RusticError::with_source(ErrorKind::Backend, format!("cannot {what}"), error)),
            None => Err(RusticError::new(ErrorKind::Backend, "the operation was stopped")),
        }
    }

    pub(super) fn put(&self, kind: FileType, id: &Id, content: PutPayload) -> RusticResult<()> {
        let path = path(kind, id);
        // A snapshot that is on its way may arrive. Its writer has to learn of it, or nobody would ever forget it.
        let is_committed = kind == FileType::Snapshot && !self.stop.is_cancelled();
        let stop = if is_committed { &CancellationToken::new() } else { &self.stop };
        self.call_until(stop, &format!("write {path}"), self.objects.put(&path, content)).map(drop)
    }

    fn range(&self, kind: FileType, id: &Id, start: u64, length: u64) -> RusticResult<Bytes> {
        let path = path(kind, id);
        self.call(&format!("read {path}"), self.objects.get_range(&path, start..start + length))
    }

    /// Starts reading a stretch of a pack.
    pub(super) fn stretch(&self, pack: &Id, start: u32, length: u32) -> RusticResult<Stretch<'_>> {
        let (path, start, length) = (path(FileType::Pack, pack), u64::from(start), u64::from(length));
        let what = format!("read {path}");
        let (arrived, rest) = if length < LARGE_BLOB {
            (self.range_through_windows(pack, start, length)?, stream::empty().boxed())
        } else {
            let options = GetOptions::new().with_range(Some(start..start + length));
            (Bytes::new(), self.call(&what, self.objects.get_opts(&path, options))?.into_stream())
        };
        Ok(Stretch { backend: self, what, arrived, rest })
    }

    fn window(&self, id: &Id, start: u64) -> RusticResult<Bytes> {
        let window = {
            let mut windows = lock(&self.windows);
            let known = windows.iter().position(|(pack, at, _)| pack == id && *at == start);
            let window = known.and_then(|at| windows.remove(at)).map(|(.., window)| window).unwrap_or_default();
            windows.push_front((*id, start, window.clone()));
            windows.truncate(WINDOWS_KEPT);
            window
        };
        let mut held = lock(&window);
        let bytes = held.take().map_or_else(|| self.range(FileType::Pack, id, start, WINDOW), Ok)?;
        Ok(held.insert(bytes).clone())
    }

    fn range_through_windows(&self, id: &Id, start: u64, length: u64) -> RusticResult<Bytes> {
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
pub(super) struct Stretch<'a> {
    backend: &'a Backend,
    what: String,
    arrived: Bytes,
    rest: BoxStream<'static, object_store::Result<Bytes>>,
}

impl Stretch<'_> {
    /// Replaces the content of `out` with the next `length` bytes.
    pub(super) fn next_into(&mut self, length: usize, out: &mut Vec<u8>) -> RusticResult<()> {
        out.clear();
        loop {
            out.extend_from_slice(&self.arrived.split_to(self.arrived.len().min(length - out.len())));
            if out.len() == length {
                return Ok(());
            }
            // Letting go of the last piece lets the connection use its buffer again.
            self.arrived = Bytes::new();
            self.arrived = self.backend.call(&self.what, self.rest.try_next())?.ok_or_else(|| truncated(&self.what))?;
        }
    }
}

fn truncated(what: &str) -> Box<RusticError> {
    RusticError::new(ErrorKind::Backend, format!("cannot {what}: it is truncated"))
}

fn path(kind: FileType, id: &Id) -> Path {
    let hex = id.to_hex();
    let hex = hex.as_str();
    match kind {
        FileType::Config => Path::from("config"),
        FileType::Pack => Path::from(format!("data/{}/{hex}", &hex[..2])),
        _ => Path::from(format!("{}/{hex}", kind.dirname())),
    }
}

impl ReadBackend for Backend {
    fn location(&self) -> String {
        "the volume repository".to_owned()
    }

    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        let size = |bytes: u64| u32::try_from(bytes).unwrap_or(u32::MAX);
        let folder = Path::from(kind.dirname());
        self.call(&format!("list {folder}"), async {
            if kind == FileType::Config {
                return match self.objects.head(&folder).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(Vec::new()),
                    found => Ok(vec![(Id::default(), size(found?.size))]),
                };
            }
            let files = self.objects.list(Some(&folder)).try_filter_map(|file| async move {
                let id = file.location.filename().and_then(|name| name.parse::<Id>().ok());
                Ok(id.map(|id| (id, size(file.size))))
            });
            files.try_collect().await
        })
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        let path = path(kind, id);
        self.call(&format!("read {path}"), async { self.objects.get(&path).await?.bytes().await })
    }

    fn read_partial(&self, kind: FileType, id: &Id, _: bool, offset: u32, length: u32) -> RusticResult<Bytes> {
        if kind == FileType::Pack {
            let mut bytes = Vec::with_capacity(length as usize);
            self.stretch(id, offset, length)?.next_into(length as usize, &mut bytes)?;
            return Ok(bytes.into());
        }
        let bytes = self.range(kind, id, offset.into(), length.into())?;
        if bytes.len() < length as usize {
            return Err(truncated(&format!("read {}", path(kind, id))));
        }
        Ok(bytes)
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        path(kind, id).to_string()
    }
}

impl WriteBackend for Backend {
    fn write_bytes(&self, kind: FileType, id: &Id, _: bool, content: BytesList) -> RusticResult<()> {
        self.put(kind, id, content.into_vec().into_iter().collect()).inspect_err(|_| self.stop.cancel())
    }

    fn remove(&self, kind: FileType, id: &Id, _: bool) -> RusticResult<()> {
        let path = path(kind, id);
        self.call(&format!("delete {path}"), super::delete(self.objects.as_ref(), &path))
    }
}
