//! Reading a snapshot: all that a restore needs of a repository's format.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::entry::{Entry, Kind};
use crate::threads::lock;

pub(crate) type Entries = Box<dyn Iterator<Item = Result<Entry>> + Send>;

/// Takes some bytes of a file, with their offset in it.
pub(crate) type Sink<'a> = &'a (dyn Fn(u64, &[u8]) -> Result<()> + Sync);

pub(crate) const WHOLE_FILE: Range<u64> = 0..u64::MAX;

/// A snapshot gives its bytes out of order, so they are put in order in memory: a few to start with, and then more.
const FIRST_WINDOW_BYTES: u64 = 64 << 10;
const WINDOW_BYTES: u64 = 16 << 20;

/// An open snapshot. Every call blocks. Data that is missing or corrupt is a `Damage` error.
pub(crate) trait Snapshot: Send + Sync {
    /// The volume's top folder.
    fn root(&self) -> &Entry;

    /// The size of its files, if it records that.
    fn size(&self) -> Option<u64>;

    /// Whether no piece that `read` hands over is larger than Ark cuts them.
    fn has_small_pieces(&self) -> bool {
        false
    }

    /// In the byte order of their names.
    fn list(&self, folder: &Entry) -> Result<Entries>;

    /// The same entries, in the order in which they are quickest to read.
    fn list_as_stored(&self, folder: &Entry) -> Result<Entries> {
        self.list(folder)
    }

    /// One entry of a folder.
    fn find(&self, folder: &Entry, name: &OsStr) -> Result<Option<Entry>> {
        first_named(self.list(folder)?, name)
    }

    /// Hands over what a file holds in `range`, several pieces at once and roughly in order. Gives the file's size.
    fn read(&self, file: &Entry, range: Range<u64>, sink: Sink) -> Result<u64>;

    /// Records in the repository the damage that reading has found. Says whether the repository is known to have any.
    fn record_damage(&self) -> bool;

    /// Fires when reading is to end.
    fn stop(&self) -> &CancellationToken;
}

pub(crate) fn first_named(mut entries: Entries, name: &OsStr) -> Result<Option<Entry>> {
    entries.find(|entry| entry.as_ref().map_or(true, |entry| entry.name == name)).transpose()
}

/// `file` with the size of its content. One that grew while it was saved has more than its entry says.
pub(crate) fn with_true_size(snapshot: &dyn Snapshot, file: Entry) -> Result<Entry> {
    Ok(Entry { size: snapshot.read(&file, 0..0, &|_, _| Ok(()))?, ..file })
}

/// The ranges in which a file is read from start to end.
pub(crate) fn windows(size: u64) -> impl Iterator<Item = Range<u64>> + Send {
    let next = move |last: &Range<u64>| Some(last.end..size.min(last.end.saturating_add(WINDOW_BYTES)));
    std::iter::successors(Some(0..size.min(FIRST_WINDOW_BYTES)), next).take_while(|range| !range.is_empty())
}

pub(crate) fn read_window(snapshot: &dyn Snapshot, file: &Entry, range: Range<u64>) -> Result<Vec<u8>> {
    let window = Mutex::new((vec![0; (range.end - range.start) as usize], 0));
    snapshot.read(file, range.clone(), &|offset, bytes| {
        let (at, (window, filled)) = (offset.saturating_sub(range.start) as usize, &mut *lock(&window));
        window.get_mut(at..at + bytes.len()).context("a piece is out of place")?.copy_from_slice(bytes);
        *filled += bytes.len();
        Ok(())
    })?;
    let (window, filled) = std::mem::take(&mut *lock(&window));
    ensure!(filled == window.len(), "a piece is missing");
    Ok(window)
}

/// The owners and groups of a snapshot's top folder and of its first entries.
pub(crate) fn owners(snapshot: &dyn Snapshot) -> Result<Vec<(u32, u32)>> {
    let entries = snapshot.list(snapshot.root())?.take(100).collect::<Result<Vec<_>>>()?;
    let top = Some(snapshot.root()).filter(|top| top.meta.permissions.is_some());
    let metas = top.into_iter().chain(&entries).map(|entry| &entry.meta);
    Ok(metas.map(|meta| (meta.uid.unwrap_or_default(), meta.gid.unwrap_or_default())).collect())
}

/// Every entry of a snapshot with its path, each folder after its own entries.
pub(crate) struct Walk<'a> {
    snapshot: &'a dyn Snapshot,
    /// Top entries to leave out.
    skipped: &'a [OsString],
    stack: Vec<(PathBuf, Option<Entry>, Entries)>,
}

impl<'a> Walk<'a> {
    pub fn new(snapshot: &'a dyn Snapshot, skipped: &'a [OsString]) -> Result<Self> {
        Self::under(snapshot, snapshot.root(), skipped).context("the list of the volume's top folder cannot be read")
    }

    /// The same for one folder, from which the paths then start.
    pub fn under(snapshot: &'a dyn Snapshot, folder: &Entry, skipped: &'a [OsString]) -> Result<Self> {
        Ok(Self { snapshot, skipped, stack: vec![(PathBuf::new(), None, snapshot.list_as_stored(folder)?)] })
    }
}

impl Iterator for Walk<'_> {
    type Item = (PathBuf, Result<Entry>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (folder, _, entries) = self.stack.last_mut()?;
            let entry = match entries.next() {
                Some(Ok(entry)) => entry,
                Some(Err(error)) => return Some((folder.clone(), Err(error))),
                None => return self.stack.pop().and_then(|(path, entry, _)| Some((path, Ok(entry?)))),
            };
            let path = match entry.safe_name() {
                Ok(name) => folder.join(name),
                Err(error) => return Some((folder.clone(), Err(error))),
            };
            if self.skipped.iter().any(|name| path == *name) {
                continue;
            }
            if entry.kind != Kind::Folder {
                return Some((path, Ok(entry)));
            }
            match self.snapshot.list_as_stored(&entry) {
                Ok(entries) => self.stack.push((path, Some(entry), entries)),
                Err(error) => return Some((path, Err(error))),
            }
        }
    }
}
