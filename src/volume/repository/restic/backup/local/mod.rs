//! Reads a volume that is mounted in this process.

mod file;
mod search;
mod walk;

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustic_core::repofile::SnapshotFile;

use self::search::ListedFolders;
use super::parent::Parent;
use super::passes::{self, Pass, Source, Stored};
use super::saver::Saver;
use super::unsaved::Search;
use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::local::measure::sizes_so_far;
use crate::volume::repository::local::metadata::Target;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::tags;

/// Measuring a volume is a third of the work if little has changed. Until then the last snapshot's size will do.
const MEASURE_AFTER: Duration = Duration::from_secs(5);

/// On a share, a pass would fill this node's cache of time stamps, and the next would miss what another node then wrote.
pub(crate) fn can_copy_ahead(folder: &Path) -> bool {
    Folder::root(folder).is_ok_and(|root| root.is_on_own_disk())
}

pub(crate) fn copy(
    reader: Reader,
    folder: &Path,
    snapshot: &mut SnapshotFile,
    parent: Option<SnapshotFile>,
    is_ahead: bool,
    progress: &Progress,
) -> Result<Stored> {
    let root = &Folder::root(folder).with_context(|| format!("cannot open {folder:?}"))?;
    // A write through `mmap` moves the time stamps only if its page is clean, so all pages are made so first.
    let trusts_times = !root.is_in_memory() && rustix::fs::syncfs(&root.0).is_ok();
    if trusts_times {
        tags::set_trusts_times(snapshot);
    }
    let mut describe_top = || tags::set_top_folder(snapshot, &root.stat()?, Some(Target::Open(&root.0).attributes()?));
    describe_top().context("cannot read the volume's top folder")?;
    let flushed = trusts_times.then_some(snapshot.time.timestamp());

    let (estimate, (reading, ended)) = (parent.as_ref().and_then(tags::bytes), mpsc::channel::<()>());
    progress.set_total(estimate.unwrap_or_default());
    let parent = parent.filter(|parent| trusts_times && tags::trusts_times(parent));
    let parent =
        parent.map_or(Parent::None, |old| Parent::Backup { tree: old.tree, began: tags::complete_until(&old) });
    std::thread::scope(|scope| {
        let _reading = reading;
        scope.spawn(move || {
            if estimate.is_none() || ended.recv_timeout(MEASURE_AFTER) == Err(RecvTimeoutError::Timeout) {
                measure(root, progress, || ended.try_recv() == Err(TryRecvError::Empty));
            }
        });
        let run = if is_ahead { passes::run_ahead } else { passes::run };
        run(&mut Volume { root, flushed, listed: ListedFolders::default() }, reader, parent, progress)
    })
}

/// The total grows from the last snapshot's size, and ends as the one that was measured.
fn measure(root: &Folder, progress: &Progress, goes_on: impl Fn() -> bool) {
    let (_, estimate) = progress.bytes();
    let sizes = sizes_so_far(root).take_while(|_| goes_on()).inspect(|size| progress.set_total(estimate.max(*size)));
    progress.set_total(sizes.last().unwrap_or_default());
}

struct Volume<'a> {
    root: &'a Folder,
    flushed: Option<Timestamp>,
    listed: ListedFolders,
}

impl Source for Volume<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn flushed(&self) -> Option<Timestamp> {
        self.flushed
    }

    fn read(&mut self, saver: &Saver, parent: &Parent) -> Result<Pass> {
        self.listed = ListedFolders::default();
        walk::read(self.root, saver, parent, &mut self.listed)
    }

    fn search(&mut self, search: &mut Search) -> Result<bool> {
        Ok(self.listed.search(self.root, search)?)
    }
}
