//! Takes a snapshot of a volume. Every call blocks.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Timestamp, tz::TimeZone};
use rayon::prelude::*;
use rustic_core::TreeId;
use rustic_core::repofile::SnapshotFile;

use super::backend::{FileType, hex};
use super::contents::Contents;
use super::file::FileSaver;
use super::folder::Folder;
use super::pack::{Packer, put_file};
use super::read::{self, Parent, Pass, Reader};
use super::renames::TICK;
use super::tally::Tally;
use super::{Mount, Save, Snapshot, remote, tags};
use crate::store::Damage;

/// The same for every mover, so that restic groups a volume's snapshots whichever node they came from.
const HOST: &str = "ark";
/// Measuring a volume is a third of the work if little has changed. Until then the last snapshot's size will do.
const MEASURE_AFTER: Duration = Duration::from_secs(5);
/// A pass after the first reads only what is new, has changed or has moved.
pub(super) const PASSES: usize = 6;

/// The newest snapshot of the same volume.
pub(super) fn find_parent(contents: &Contents, identity: &str) -> Result<Option<SnapshotFile>> {
    let read = contents.backend.list(FileType::Snapshot)?.into_par_iter().map(|(id, _)| match contents.snapshot(&id) {
        Err(error) if error.is::<Damage>() => Ok(None),
        old => Ok(Some(old?).filter(|old| old.hostname == HOST && old.paths.iter().eq([identity]))),
    });
    read.try_reduce(|| None, |one, other| Ok(one.into_iter().chain(other).max_by_key(|old| old.time.timestamp())))
}

/// A volume's trees and blobs, all stored.
pub(super) struct Taken {
    pub(super) contents: Contents,
    pub(super) tree: TreeId,
    pub(super) uploaded: u64,
}

pub(super) fn take(contents: Contents, save: &Save, parent: Option<SnapshotFile>, tally: &Tally) -> Result<Snapshot> {
    let mut snapshot = SnapshotFile {
        time: Timestamp::now().to_zoned(TimeZone::UTC),
        hostname: HOST.to_owned(),
        program_version: format!("ark {}", crate::VERSION),
        parent: parent.as_ref().map(|parent| parent.id),
        ..SnapshotFile::default()
    };
    snapshot.paths.add(save.identity.clone());
    save.tags.iter().for_each(|(key, value)| snapshot.tags.add(format!("{key}={value}")));
    let Taken { contents, tree, uploaded } = match &save.mount {
        Mount::Local(folder) => take_local(contents, folder, &mut snapshot, parent, tally)?,
        Mount::Remote(remote) => remote::backup::take(contents, remote, &mut snapshot, parent, tally)?,
    };
    tally.total.store(tally.done.load(Ordering::Relaxed), Ordering::Relaxed);
    snapshot.tree = tree;
    tags::set_bytes(&mut snapshot, tally.bytes().0);
    Ok(Snapshot { id: hex(&put_file(&contents, FileType::Snapshot, &snapshot)?), uploaded })
}

fn take_local(
    contents: Contents,
    folder: &Path,
    snapshot: &mut SnapshotFile,
    parent: Option<SnapshotFile>,
    tally: &Tally,
) -> Result<Taken> {
    let root = Folder::root(folder).with_context(|| format!("cannot open {folder:?}"))?;
    let began = snapshot.time.timestamp();
    // A write through `mmap` moves the time stamps only if its page is clean, so all pages are made so first.
    let trusts_times = !root.is_in_memory() && rustix::fs::syncfs(&root.0).is_ok();
    if trusts_times {
        tags::set_trusts_times(snapshot);
    }
    tags::set_root(snapshot, &root).context("cannot read the volume's top folder")?;

    let (estimate, (reading, ended)) = (parent.as_ref().and_then(tags::bytes), mpsc::channel::<()>());
    tally.total.store(estimate.unwrap_or_default(), Ordering::Relaxed);
    let parent = parent.filter(|parent| trusts_times && tags::trusts_times(parent));
    let parent =
        parent.map_or(Parent::None, |old| Parent::Backup { tree: old.tree, began: tags::complete_until(&old) });
    std::thread::scope(|scope| {
        let (root, _reading) = (&root, reading);
        scope.spawn(move || {
            if estimate.is_none() || ended.recv_timeout(MEASURE_AFTER) == Err(RecvTimeoutError::Timeout) {
                read::measure(root, tally, || ended.try_recv() == Err(TryRecvError::Empty));
            }
        });
        Passes { root, tally, began, flushed: trusts_times.then_some(began) }.run(contents, parent)
    })
}

/// Records the damage that a pass has found. Says whether it may have leant on a pack before it found that corrupt.
pub(super) fn end_pass(contents: &Contents, tally: &Tally) -> Result<bool> {
    let found_corrupt = contents.index.packs.iter().any(|pack| pack.is_corrupt() && !pack.recorded);
    tally.note_damage(!contents.index.faults().is_empty());
    contents.record_corrupt_packs()?;
    Ok(found_corrupt)
}

/// Loads the index again, with what the last pass has stored.
pub(super) fn next_pass(contents: Contents, tally: &Tally) -> Result<Contents> {
    tracing::info!("the volume or the repository changed during the copy, so it is read again");
    let (backend, key) = (contents.backend.clone(), contents.key.clone());
    drop(contents);
    tally.start_again();
    Contents::load(backend, key, false)
}

#[derive(Clone, Copy)]
struct Passes<'a> {
    root: &'a Folder,
    tally: &'a Tally,
    began: Timestamp,
    flushed: Option<Timestamp>,
}

impl Passes<'_> {
    /// Goes over the volume until a pass has missed nothing.
    fn run(&self, mut contents: Contents, mut parent: Parent) -> Result<Taken> {
        let (Self { root, tally, flushed, .. }, mut uploaded, mut passes) = (*self, 0, 0);
        loop {
            let (packer, began) = (Packer::new(&contents), Timestamp::now());
            let files = FileSaver { contents: &contents, packer: &packer, tally, flushed };
            let Pass { tree, mut seen, inconsistent } = Reader::new(files, parent).read(root)?;
            let missed =
                seen.missed(root, began.checked_sub(TICK)?.max(self.began)).context("cannot list the volume")?;
            (uploaded, passes) = (uploaded + packer.finish()?, passes + 1);
            let found_corrupt = end_pass(&contents, tally)?;
            // What took the place of a file that vanished may be new, and hold its data. A busy volume always has some.
            let is_behind = !missed.is_empty() || (seen.disturbed && passes == 1);
            if !found_corrupt && (!is_behind || passes >= PASSES) {
                missed.iter().for_each(|path| tally.kept_moving(path));
                return Ok(Taken { contents, tree, uploaded });
            }
            drop(seen);
            (contents, parent) = (next_pass(contents, tally)?, Parent::Pass { tree, inconsistent });
        }
    }
}
