//! Lists and reads single files of a snapshot of any format. Paths start at the volume's top, and no link is followed.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use serde::Serialize;
use tokio_util::sync::DropGuard;

use super::entry::{Entry, Kind};
use super::lookup::find;
use super::restore::download::{self, Downloaded};
use super::snapshot::Snapshot;
use crate::threads::{blocking, lock, on_threads};

/// A snapshot gives its bytes out of order, so they are put in order in memory: a few to start with, and then more.
const FIRST_WINDOW_BYTES: u64 = 64 << 10;
const WINDOW_BYTES: u64 = 16 << 20;
/// They mostly wait for the store.
const THREADS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum FileKind {
    File,
    Folder,
    Symlink,
    /// A device, a pipe or a socket.
    Special,
}

/// One entry of a folder. What the snapshot does not record is `None`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct FileInfo {
    /// With U+FFFD for bytes that are not UTF-8.
    pub name: String,
    /// Exactly as it was saved, to be joined to its folder's path.
    #[serde(skip)]
    pub raw_name: OsString,
    #[serde(rename = "type")]
    pub kind: FileKind,
    pub size: u64,
    /// The Unix mode without the type.
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub modified: Option<Timestamp>,
    /// Where a symlink points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

impl From<Entry> for FileInfo {
    fn from(Entry { name, kind, size, meta, .. }: Entry) -> Self {
        let (kind, target) = match kind {
            Kind::File => (FileKind::File, None),
            Kind::Folder => (FileKind::Folder, None),
            Kind::Symlink(target) => (FileKind::Symlink, Some(target.to_string_lossy().into_owned())),
            _ => (FileKind::Special, None),
        };
        let (mode, uid, gid, modified) = (meta.permissions, meta.uid, meta.gid, meta.modified);
        Self { name: name.to_string_lossy().into_owned(), raw_name: name, kind, size, mode, uid, gid, modified, target }
    }
}

/// An open copy of a volume. Clones share its index. Reading ends when the last of them is dropped.
#[derive(Clone)]
pub(crate) struct VolumeFiles {
    snapshot: Arc<dyn Snapshot>,
    _stop: Arc<DropGuard>,
}

impl VolumeFiles {
    /// `stop` is the guard of the token that the snapshot's repository was opened with.
    pub(in crate::volume) fn new(snapshot: Arc<dyn Snapshot>, stop: DropGuard) -> Self {
        Self { snapshot, _stop: Arc::new(stop) }
    }

    /// A folder's entries, by name. Anything else lists as itself.
    pub async fn list(&self, path: &Path) -> Result<Vec<FileInfo>> {
        let (snapshot, path) = (self.snapshot.clone(), path.to_owned());
        blocking(move || match find(&*snapshot, &path)? {
            folder if folder.kind == Kind::Folder => {
                snapshot.list(&folder)?.map(|entry| entry.map(FileInfo::from)).collect()
            }
            other => Ok(vec![other.into()]),
        })
        .await
    }

    /// A file and its bytes, which are fetched as they are taken and checked before they are given.
    pub async fn read(&self, path: &Path) -> Result<(FileInfo, BoxStream<'static, Result<Bytes>>)> {
        let (snapshot, path) = (self.snapshot.clone(), path.to_owned());
        let file = blocking(move || {
            let entry = find(&*snapshot, &path)?;
            match &entry.kind {
                Kind::File => {}
                Kind::Folder => bail!("{path:?} is a folder; name a file in it"),
                Kind::Symlink(target) => bail!("{path:?} is a link to {target:?}; name that instead"),
                _ => bail!("{path:?} is a device, a pipe or a socket, and has no content"),
            }
            // A file that grew while it was saved has more content than its entry says.
            Ok(Entry { size: snapshot.read(&entry, 0..0, &|_, _| Ok(()))?, ..entry })
        });
        let (file, this) = (file.await?, self.clone());
        let info = FileInfo::from(file.clone());
        let bytes = stream::iter(windows(file.size)).map(move |range| this.clone().window(file.clone(), range));
        Ok((info, bytes.buffered(2).boxed()))
    }

    async fn window(self, file: Entry, range: Range<u64>) -> Result<Bytes> {
        let snapshot = self.snapshot.clone();
        on_threads(THREADS, move || {
            let window = Mutex::new((vec![0; (range.end - range.start) as usize], 0));
            snapshot.read(&file, range.clone(), &|offset, bytes| {
                let (at, (window, filled)) = (offset.saturating_sub(range.start) as usize, &mut *lock(&window));
                window.get_mut(at..at + bytes.len()).context("a piece is out of place")?.copy_from_slice(bytes);
                *filled += bytes.len();
                Ok(())
            })?;
            let (window, filled) = std::mem::take(&mut *lock(&window));
            ensure!(filled == window.len(), "a piece is missing");
            Ok(Bytes::from(window))
        })
        .await
    }

    /// Saves a file or a folder on this machine as `target`, which must not exist. `count` hears of the bytes written.
    pub async fn download(
        &self,
        path: &Path,
        target: PathBuf,
        count: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<Downloaded> {
        let (snapshot, path) = (self.snapshot.clone(), path.to_owned());
        on_threads(THREADS, move || download::run(&*snapshot, find(&*snapshot, &path)?, &target, &count)).await
    }
}

fn windows(size: u64) -> impl Iterator<Item = Range<u64>> + Send {
    let next = move |last: &Range<u64>| Some(last.end..size.min(last.end.saturating_add(WINDOW_BYTES)));
    std::iter::successors(Some(0..size.min(FIRST_WINDOW_BYTES)), next).take_while(|range| !range.is_empty())
}
