//! A snapshot with only the files and folders that a user chose, for putting them back into a volume that is in use.
//!
//! They are restored like any snapshot into a new folder at the volume's top. Only once all are whole there is each
//! renamed to its place, so a workload sees its old file or the saved one, and a failed copy costs it nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_util::sync::CancellationToken;

use crate::volume::repository::entry::{Entry, FileMetadata};
use crate::volume::repository::lookup::{find, path_names};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::snapshot::{Entries, Sink, Snapshot};
use crate::volume::repository::stat::Space;

/// A restore holds the volume's Lease, so one that it finds is left over from a restore that was killed.
pub(crate) const STAGING: &str = ".ark-restoring";
pub(crate) const OTHER_TYPE: &str =
    "only one of it and the live entry of that name is a folder; move the live one away, and restore again";

pub(crate) struct Chosen {
    whole: Arc<dyn Snapshot>,
    root: Entry,
}

/// The content of a folder on the way to what was chosen.
struct OnTheWay(Vec<Entry>);

impl Chosen {
    /// Fails unless the snapshot has each of them. It blocks.
    pub fn new(whole: Arc<dyn Snapshot>, paths: &[PathBuf]) -> Result<Self> {
        let mut ways = Vec::new();
        for path in paths {
            find(&*whole, path)?;
            let names = path_names(path)?;
            ensure!(names.first().is_none_or(|first| *first != STAGING), "{path:?} is a restore's own folder");
            ways.push(names);
        }
        let top = match ways.iter().any(Vec::is_empty) {
            true => {
                let mut entries = whole.list(whole.root())?.collect::<Result<Vec<_>>>()?;
                entries.retain(|entry| entry.name != STAGING && entry.name != "lost+found");
                Entry { content: Arc::new(OnTheWay(entries)), ..whole.root().clone() }
            }
            false => narrow(&*whole, whole.root().clone(), ways.iter().map(Vec::as_slice).collect())?,
        };
        // The staging folder is to get no owner and no mode, and to hand down no ACL.
        let meta = FileMetadata { attributes: Some(Vec::new()), ..FileMetadata::default() };
        Ok(Self { whole, root: Entry { meta, ..top } })
    }
}

/// `ways` lead from `entry` to what was chosen. An empty one chooses all of it.
fn narrow(snapshot: &dyn Snapshot, entry: Entry, ways: Vec<&[&OsStr]>) -> Result<Entry> {
    let mut below = BTreeMap::<&OsStr, Vec<&[&OsStr]>>::new();
    for way in ways {
        let Some((name, rest)) = way.split_first() else { return Ok(entry) };
        below.entry(*name).or_default().push(rest);
    }
    let mut entries = Vec::new();
    for (name, ways) in below {
        let found = snapshot.find(&entry, name)?.with_context(|| format!("the volume's copy has no {name:?}"))?;
        entries.push(narrow(snapshot, found, ways)?);
    }
    Ok(Entry { content: Arc::new(OnTheWay(entries)), ..entry })
}

impl Snapshot for Chosen {
    fn root(&self) -> &Entry {
        &self.root
    }

    fn size(&self) -> Option<u64> {
        None
    }

    fn list(&self, folder: &Entry) -> Result<Entries> {
        match folder.content.downcast_ref() {
            Some(OnTheWay(entries)) => Ok(Box::new(entries.clone().into_iter().map(Ok))),
            None => self.whole.list(folder),
        }
    }

    fn list_as_stored(&self, folder: &Entry) -> Result<Entries> {
        if folder.content.is::<OnTheWay>() { self.list(folder) } else { self.whole.list_as_stored(folder) }
    }

    fn read(&self, file: &Entry, range: Range<u64>, sink: Sink) -> Result<u64> {
        self.whole.read(file, range, sink)
    }

    fn record_damage(&self) -> bool {
        self.whole.record_damage()
    }

    fn stop(&self) -> &CancellationToken {
        self.whole.stop()
    }
}

/// What the staging folder may take of the `free` space. The workload goes on writing meanwhile, and keeps a tenth.
pub(crate) fn usable(free: Space) -> Space {
    Space { bytes: free.bytes - free.bytes / 10, inodes: free.inodes - free.inodes / 10 }
}

/// Passes on the result of the restore into the staging folder, unless some file failed there.
pub(crate) fn require_all(staged: Result<()>, progress: &Progress) -> Result<()> {
    let check = |()| {
        let report = progress.report();
        let first = report.named.first().map_or("", String::as_str);
        ensure!(report.failed == 0, "{} files could not be restored, such as {first}", report.failed);
        Ok(())
    };
    staged.and_then(check).context("no live file was changed")
}

pub(crate) fn note_leftover(progress: &Progress, removed: Result<()>) {
    if let Err(error) = removed {
        progress.fail(Path::new(STAGING), format_args!("this folder is left behind, and can be deleted: {error:#}"));
    }
}
