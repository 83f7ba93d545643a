//! Takes a snapshot of a volume. Every call blocks.

use std::path::PathBuf;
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
use super::tally::Tally;
use super::{Save, Snapshot, tags};
use crate::store::Damage;

/// The same for every mover, so that restic groups a volume's snapshots whichever node they came from.
const HOST: &str = "ark";
/// Measuring a volume is a third of the work if little has changed. Until then the last snapshot's size will do.
const MEASURE_AFTER: Duration = Duration::from_secs(5);
/// A pass after the first reads only what is new, has changed or has moved.
const PASSES: usize = 6;

/// The newest snapshot of the same volume.
pub(super) fn find_parent(contents: &Contents, identity: &str) -> Result<Option<SnapshotFile>> {
    let read = contents.backend.list(FileType::Snapshot)?.into_par_iter().map(|(id, _)| match contents.snapshot(&id) {
        Err(error) if error.is::<Damage>() => Ok(None),
        old => Ok(Some(old?).filter(|old| old.hostname == HOST && old.paths.iter().eq([identity]))),
    });
    read.try_reduce(|| None, |one, other| Ok(one.into_iter().chain(other).max_by_key(|old| old.time.timestamp())))
}

pub(super) fn take(contents: Contents, save: &Save, parent: Option<SnapshotFile>, tally: &Tally) -> Result<Snapshot> {
    let root = Folder::root(&save.folder).with_context(|| format!("cannot open {:?}", save.folder))?;
    let began = Timestamp::now();
    // A write through `mmap` moves the time stamps only if its page is clean, so all pages are made so first.
    let trusts_times = !root.is_in_memory() && rustix::fs::syncfs(&root.0).is_ok();
    let mut snapshot = SnapshotFile {
        time: began.to_zoned(TimeZone::UTC),
        hostname: HOST.to_owned(),
        program_version: format!("ark {}", crate::VERSION),
        parent: parent.as_ref().map(|parent| parent.id),
        ..SnapshotFile::default()
    };
    snapshot.paths.add(save.identity.clone());
    save.tags.iter().for_each(|(key, value)| snapshot.tags.add(format!("{key}={value}")));
    tags::set_root(&mut snapshot, &root).context("cannot read the volume's top folder")?;

    let (estimate, (reading, ended)) = (parent.as_ref().and_then(tags::bytes), mpsc::channel::<()>());
    tally.total.store(estimate.unwrap_or_default(), Ordering::Relaxed);
    let parent = parent.filter(|parent| trusts_times && tags::trusts_times(parent));
    let parent =
        parent.map_or(Parent::None, |old| Parent::Backup { tree: old.tree, began: tags::complete_until(&old) });
    let (contents, tree, uploaded) = std::thread::scope(|scope| {
        let (root, _reading) = (&root, reading);
        scope.spawn(move || {
            if estimate.is_none() || ended.recv_timeout(MEASURE_AFTER) == Err(RecvTimeoutError::Timeout) {
                read::measure(root, tally, || ended.try_recv() == Err(TryRecvError::Empty));
            }
        });
        Passes { root, tally, began, flushed: trusts_times.then_some(began) }.run(contents, parent)
    })?;
    tally.total.store(tally.done.load(Ordering::Relaxed), Ordering::Relaxed);
    snapshot.tree = tree;
    tags::set_outcome(&mut snapshot, tally.bytes().0, trusts_times);
    Ok(Snapshot { id: hex(&put_file(&contents, FileType::Snapshot, &snapshot)?), uploaded })
}

#[derive(Clone, Copy)]
struct Passes<'a> {
    root: &'a Folder,
    tally: &'a Tally,
    began: Timestamp,
    flushed: Option<Timestamp>,
}

impl Passes<'_> {
    /// Goes over the volume until a pass has missed nothing. Gives the top tree, and the bytes that were uploaded.
    fn run(&self, mut contents: Contents, mut parent: Parent) -> Result<(Contents, TreeId, u64)> {
        let (Self { root, tally, flushed, .. }, mut uploaded, mut passes) = (*self, 0, 0);
        loop {
            let packer = Packer::new(&contents);
            let files = FileSaver { contents: &contents, packer: &packer, tally, flushed };
            let Pass { tree, mut seen, inconsistent } = Reader::new(files, parent).read(root)?;
            let missed = seen.missed(root, self.began).context("cannot list the volume")?;
            (uploaded, passes) = (uploaded + packer.finish()?, passes + 1);
            // The pass may have leant on a pack before it found that pack corrupt.
            let found_corrupt = contents.index.packs.iter().any(|pack| pack.is_corrupt() && !pack.recorded);
            tally.note_damage(!contents.index.faults().is_empty());
            contents.record_corrupt_packs()?;
            // What took the place of a file that vanished may be new, and hold its data. A busy volume always has some.
            let is_behind = !missed.is_empty() || (seen.disturbed && passes == 1);
            if !found_corrupt && (!is_behind || passes >= PASSES) {
                missed
                    .iter()
                    .for_each(|path: &PathBuf| tally.fail(path, "it kept moving; pause its writer with a pre hook"));
                return Ok((contents, tree, uploaded));
            }
            tracing::info!("the volume or the repository changed during the copy, so it is read again");
            let (backend, key) = (contents.backend.clone(), contents.key.clone());
            drop((contents, seen));
            (contents, parent) = (Contents::load(backend, key, false)?, Parent::Pass { tree, inconsistent });
            tally.start_again();
        }
    }
}
