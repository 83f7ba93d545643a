//! Lists and reads single files of a snapshot of any format. Paths start at the volume's top, and no link is followed.
//!
//! The snapshot may be open in another process, which then answers for it: that is how a tenant reads with no keys.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::BufWriter;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::io::{ReaderStream, SyncIoBridge};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::entry::{Entry, FileMetadata, Kind};
use super::lookup::find;
use super::restore::download::{self, Downloaded};
use super::restore::tarball;
use super::snapshot::{Entries, Sink, Snapshot, read_window, windows, with_true_size};
use crate::threads::{blocking, lock, on_threads};

/// They mostly wait for the store.
const THREADS: usize = 8;
/// The most of a file that one answer holds.
const ANSWER_BYTES: u64 = 4 << 20;
const PIPE_BYTES: usize = 256 << 10;
/// How many listed entries are remembered before they are all forgotten.
const LISTED: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// What `answer` has listed. Without it, each file of a folder would have that folder read again.
    listed: Arc<Mutex<HashMap<PathBuf, Entry>>>,
    _stop: Arc<DropGuard>,
}

impl VolumeFiles {
    /// `stop` is the guard of the token that the snapshot's repository was opened with.
    pub(in crate::volume) fn new(snapshot: Arc<dyn Snapshot>, stop: DropGuard) -> Self {
        Self { snapshot, listed: Arc::default(), _stop: Arc::new(stop) }
    }

    /// A copy that is open elsewhere. `ask` blocks, and gives what [`answer`](Self::answer) gives there.
    pub fn remote(ask: impl Fn(&Path, Option<Range<u64>>) -> Result<Bytes> + Send + Sync + 'static) -> Self {
        let (content, meta) = (Arc::new(PathBuf::new()), FileMetadata::default());
        let root = Entry { name: OsString::new(), kind: Kind::Folder, size: 0, meta, hard_link: None, content };
        let stop = CancellationToken::new();
        Self::new(Arc::new(Remote { ask: Box::new(ask), root, stop: stop.clone() }), stop.drop_guard())
    }

    /// A folder's entries as JSON. With a `range`, a file's size in eight bytes, and then what it holds there.
    pub async fn answer(&self, path: PathBuf, range: Option<Range<u64>>) -> Result<Bytes> {
        let this = self.clone();
        let Some(range) = range else { return blocking(move || this.answer_folder(&path)).await };
        let file = blocking(move || {
            let entry = this.entry(&path)?;
            ensure!(entry.kind == Kind::File, "{path:?} is not a file");
            with_true_size(&*this.snapshot, entry)
        });
        let file = file.await?;
        let (size, end) = (file.size, range.end.min(file.size).min(range.start.saturating_add(ANSWER_BYTES)));
        let bytes = if range.start < end { self.clone().window(file, range.start..end).await? } else { Bytes::new() };
        Ok([&size.to_be_bytes()[..], &bytes[..]].concat().into())
    }

    fn answer_folder(&self, path: &Path) -> Result<Bytes> {
        let folder = self.entry(path)?;
        ensure!(folder.kind == Kind::Folder, "{path:?} is not a folder");
        let entries = self.snapshot.list(&folder)?.collect::<Result<Vec<_>>>()?;
        let answer = serde_json::to_vec(&Vec::from_iter(entries.iter().map(Listed::of)))?;
        let mut listed = lock(&self.listed);
        if listed.len() > LISTED {
            listed.clear();
        }
        let safe = entries.into_iter().filter(|entry| entry.safe_name().is_ok());
        listed.extend(safe.map(|entry| (path.join(&entry.name), entry)));
        Ok(answer.into())
    }

    fn entry(&self, path: &Path) -> Result<Entry> {
        let listed = lock(&self.listed).get(path).cloned();
        listed.map_or_else(|| find(&*self.snapshot, path), Ok)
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
            with_true_size(&*snapshot, entry)
        });
        let (file, this) = (file.await?, self.clone());
        let info = FileInfo::from(file.clone());
        let bytes = stream::iter(windows(file.size)).map(move |range| this.clone().window(file.clone(), range));
        Ok((info, bytes.buffered(2).boxed()))
    }

    async fn window(self, file: Entry, range: Range<u64>) -> Result<Bytes> {
        let snapshot = self.snapshot.clone();
        on_threads(THREADS, move || read_window(&*snapshot, &file, range).map(Bytes::from)).await
    }

    /// A folder as a tar archive, whose paths start with `name`. If any of it cannot be read, the stream ends in an error.
    pub async fn archive(&self, path: &Path, name: PathBuf) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (this, path) = (self.clone(), path.to_owned());
        let folder = blocking(move || this.entry(&path)).await?;
        ensure!(folder.kind == Kind::Folder, "{name:?} is not a folder");
        let (this, (written, read)) = (self.clone(), tokio::io::duplex(PIPE_BYTES));
        let written = BufWriter::with_capacity(PIPE_BYTES, SyncIoBridge::new(written));
        let writing =
            tokio::spawn(on_threads(THREADS, move || tarball::write(&*this.snapshot, &folder, &name, written)));
        let end =
            stream::once(writing).filter_map(async |ended| ended.unwrap_or_else(|it| Err(it.into())).err().map(Err));
        Ok(ReaderStream::with_capacity(read, PIPE_BYTES).map(|piece| Ok(piece?)).chain(end).boxed())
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

/// An entry as it travels. Names are any bytes.
#[derive(Serialize, Deserialize)]
struct Listed {
    name: OsString,
    kind: FileKind,
    target: Option<OsString>,
    size: u64,
    mode: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
    modified: Option<Timestamp>,
}

impl Listed {
    fn of(entry: &Entry) -> Self {
        let FileInfo { raw_name: name, kind, size, mode, uid, gid, modified, .. } = FileInfo::from(entry.clone());
        let target = if let Kind::Symlink(target) = &entry.kind { Some(target.as_os_str().to_owned()) } else { None };
        Self { name, kind, target, size, mode, uid, gid, modified }
    }

    fn into_entry(self, folder: &Path) -> Entry {
        let Self { name, kind, target, size, mode, uid, gid, modified } = self;
        let kind = match kind {
            FileKind::File => Kind::File,
            FileKind::Folder => Kind::Folder,
            FileKind::Symlink => Kind::Symlink(target.unwrap_or_default().into()),
            // A reader tells none of these from another.
            FileKind::Special => Kind::Fifo,
        };
        let meta = FileMetadata { uid, gid, permissions: mode, modified, ..FileMetadata::default() };
        Entry { content: Arc::new(folder.join(&name)), name, kind, size, meta, hard_link: None }
    }
}

type Ask = dyn Fn(&Path, Option<Range<u64>>) -> Result<Bytes> + Send + Sync;

/// A snapshot that another process answers for. An entry's content is its path.
struct Remote {
    ask: Box<Ask>,
    root: Entry,
    stop: CancellationToken,
}

fn path_of(entry: &Entry) -> Result<&PathBuf> {
    entry.content.downcast_ref::<PathBuf>().context("it is of another snapshot")
}

impl Snapshot for Remote {
    fn root(&self) -> &Entry {
        &self.root
    }

    fn size(&self) -> Option<u64> {
        None
    }

    fn list(&self, folder: &Entry) -> Result<Entries> {
        let path = path_of(folder)?.clone();
        let listed: Vec<Listed> = serde_json::from_slice(&(self.ask)(&path, None)?)?;
        Ok(Box::new(listed.into_iter().map(move |listed| Ok(listed.into_entry(&path)))))
    }

    fn read(&self, file: &Entry, range: Range<u64>, sink: Sink) -> Result<u64> {
        let (path, mut at) = (path_of(file)?, range.start);
        loop {
            let end = range.end.min(at.saturating_add(ANSWER_BYTES));
            let mut bytes = (self.ask)(path, Some(at..end))?;
            ensure!(bytes.len() >= size_of::<u64>(), "a piece is missing");
            let size = bytes.get_u64();
            ensure!(bytes.len() as u64 == end.min(size).saturating_sub(at), "a piece is missing");
            if !bytes.is_empty() {
                sink(at, &bytes)?;
            }
            if end >= range.end.min(size) {
                return Ok(size);
            }
            at = end;
        }
    }

    fn record_damage(&self) -> bool {
        false
    }

    fn stop(&self) -> &CancellationToken {
        &self.stop
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    /// Answers for a folder `d` with one file `f`, and loses the last byte of each piece from `cut` on.
    fn holding(content: Bytes, cut: u64) -> VolumeFiles {
        VolumeFiles::remote(move |path, range| {
            let size = content.len() as u64;
            let Some(Range { start, end }) = range else {
                let (name, kind) = if path == Path::new("") { ("d", FileKind::Folder) } else { ("f", FileKind::File) };
                let (target, uid, gid, modified) = Default::default();
                let only = Listed { name: name.into(), kind, target, size, mode: Some(0o640), uid, gid, modified };
                return Ok(serde_json::to_vec(&[only])?.into());
            };
            assert_eq!(path, Path::new("d/f"));
            let piece = &content[start as usize..end.min(size) as usize - usize::from(start >= cut)];
            Ok([&size.to_be_bytes()[..], piece].concat().into())
        })
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_remote_copy_reads_as_a_local_one_and_a_short_piece_is_an_error() {
        let content = Bytes::from_iter((0..ANSWER_BYTES + 100_000).map(|at| (at % 251) as u8));
        let (served, runtime) = (holding(content.clone(), u64::MAX), tokio::runtime::Handle::current());
        let files = VolumeFiles::remote(move |path, range| runtime.block_on(served.answer(path.to_owned(), range)));
        let listed = files.list(Path::new("/d")).await.unwrap();
        assert_eq!((listed[0].name.as_str(), listed[0].mode, listed.len()), ("f", Some(0o640), 1));
        let pieces: Vec<Bytes> = files.read(Path::new("d/f")).await.unwrap().1.try_collect().await.unwrap();
        assert!(pieces.concat() == content[..]);

        let to = tempfile::tempdir().unwrap();
        files.download(Path::new("d"), to.path().join("whole"), |_| {}).await.unwrap();
        assert!(std::fs::read(to.path().join("whole/f")).unwrap() == content[..]);
        let archive = async |files: &VolumeFiles| {
            files.archive(Path::new("d"), "top".into()).await?.try_collect::<Vec<_>>().await.map(|all| all.concat())
        };
        tar::Archive::new(&archive(&files).await.unwrap()[..]).unpack(to.path()).unwrap();
        assert!(std::fs::read(to.path().join("top/f")).unwrap() == content[..]);
        let cut = holding(content, ANSWER_BYTES);
        assert!(archive(&cut).await.is_err());
        assert!(cut.download(Path::new("d"), to.path().join("cut"), |_| {}).await.is_err());
        assert!(!to.path().join("cut").exists());
    }
}
