//! Goes over a live volume until the snapshot holds each file that existed throughout.
//!
//! A pass misses a file that moves from where the pass has yet to go to where it has been. So each pass is followed by
//! a search for entries that it has not saved. If a search finds none, and no folder changed during it, then the pass
//! holds every file that the volume had at that moment. That is proof, and the copy ends.
//!
//! A busy volume never gives that proof: a new temporary file looks just like an old file that was replaced and moved.
//! There the copy makes several passes and merges them, so that a file which any pass has saved stays in the snapshot.
//! A file that none has saved is an error, if it is older than the last pass. `moving_files` names those.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustic_core::TreeId;

use super::merge::{Dropped, merge};
use super::moving_files::MovingFiles;
use super::parent::Parent;
use super::saver::Saver;
use super::unsaved::{FileKey, Search};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::stat::TICK;

/// A copy that gets no proof makes at least this many passes, and more while they take little time.
const MIN_PASSES: u32 = 3;
const USUAL_PASSES: u32 = 6;
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
/// It makes up to this many while it knows of a file that it lacks.
const MAX_PASSES: u32 = 10;
/// Doubles from pass to pass, so that a burst of changes has time to end.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A search is repeated while folders change during it: at least this often, and more while that takes little time.
const MIN_SEARCHES: u32 = 3;
const MAX_SEARCHES: u32 = 12;
const SEARCH_TIME: Duration = Duration::from_secs(3);
/// A temporary file that no pass could catch is deleted within the time of a pass. It is watched for that long, up to this.
const MAX_WATCH_TIME: Duration = Duration::from_secs(60);

/// A way to read a volume.
pub(crate) trait Source {
    /// The volume's clock shows at least this.
    fn now(&self) -> Timestamp;

    /// When the volume's pages were all made clean, if they could be.
    fn flushed(&self) -> Option<Timestamp>;

    /// Makes one pass.
    fn read(&mut self, saver: &Saver, parent: &Parent) -> Result<Pass>;

    /// Shows `search` each entry that the last pass may lack. Says whether no folder has changed since the last look.
    fn search(&mut self, search: &mut Search) -> Result<bool>;

    /// Those of `inodes` whose files are deleted within `limit`. Only a source that is too slow to catch temporary files
    /// needs to look.
    fn watch_deletions(&self, _inodes: &[u64], _limit: Duration) -> Result<HashSet<u64>> {
        Ok(HashSet::new())
    }
}

pub(crate) struct Pass {
    pub tree: TreeId,
    /// Every entry that is in the tree, or has been reported.
    pub saved: Vec<FileKey>,
    /// The latest of their birth times.
    pub youngest: Option<Timestamp>,
    /// The inodes of the files that never held still.
    pub inconsistent: HashSet<u64>,
}

/// A volume's trees and blobs, all stored.
pub(crate) struct Stored {
    pub reader: Reader,
    pub tree: TreeId,
    pub uploaded: u64,
}

pub(crate) fn run(
    source: &mut impl Source,
    mut reader: Reader,
    mut parent: Parent,
    progress: &Progress,
) -> Result<Stored> {
    let (mut number, mut uploaded, mut earlier, mut first_ended) = (0, 0, None, None);
    let (mut dropped, mut moving, mut youngest_earlier) = (Dropped::new(), MovingFiles::default(), None);
    loop {
        number += 1;
        // A file's time stamps may lag behind the clock by a tick.
        let (began, saver) = (source.now().checked_sub(TICK)?, Saver::new(&reader, progress, source.flushed()));
        let Pass { tree, saved, youngest, inconsistent } = source.read(&saver, &parent)?;
        let watch_time = source.now().duration_since(began).unsigned_abs().min(MAX_WATCH_TIME);
        let is_slow = first_ended.get_or_insert_with(Instant::now).elapsed() > CATCH_UP_TIME;
        let may_end = number >= if is_slow { MIN_PASSES } else { USUAL_PASSES };
        let mut search = Search::new(saved, began, youngest_earlier);
        youngest_earlier = youngest_earlier.max(youngest);
        let is_proven = search_volume(source, &mut search, may_end).context("cannot list the volume")?;
        // A folder that moves ahead of the pass is saved twice. The next pass saves it once.
        let is_done = is_proven && !(number == 1 && search.has_duplicates());
        let unsaved = search.finish();
        uploaded += saver.finish()?;
        let is_sound = record_damage(&reader, progress)?;
        if is_done && is_sound {
            return Ok(Stored { reader, tree, uploaded });
        }

        reader = reload(reader)?;
        if is_sound && let Some(before) = earlier {
            let saver = Saver::new(&reader, progress, None);
            let mut merged = merge(&saver, before, tree, &unsaved, &parent, dropped)?;
            uploaded += saver.finish()?;
            if may_end {
                let escaped =
                    moving.escaped(&unsaved, &mut merged, |inodes| source.watch_deletions(inodes, watch_time))?;
                if (escaped.is_empty() || number >= MAX_PASSES) && record_damage(&reader, progress)? {
                    escaped.iter().for_each(|path| progress.kept_moving(path));
                    return Ok(Stored { reader, tree: merged.tree, uploaded });
                }
            }
            (earlier, dropped) = (Some(merged.tree), merged.dropped);
        } else if is_sound {
            earlier = Some(tree);
        }
        moving.note(&unsaved);
        tracing::info!("the volume or the repository changed during the copy, so it is read again");
        if !may_end {
            std::thread::sleep(FIRST_PAUSE * (1 << (number - 1)));
        }
        progress.start_again();
        parent = Parent::Pass { tree, began, inconsistent };
    }
}

/// Makes one pass that proves nothing. Its tree only serves as the parent of a copy that follows.
pub(crate) fn run_ahead(
    source: &mut impl Source,
    reader: Reader,
    parent: Parent,
    progress: &Progress,
) -> Result<Stored> {
    let mut saver = Saver::new(&reader, progress, source.flushed());
    saver.is_ahead = true;
    let tree = source.read(&saver, &parent)?.tree;
    let uploaded = saver.finish()?;
    record_damage(&reader, progress)?;
    Ok(Stored { reader: reload(reader)?, tree, uploaded })
}

/// Says whether the last pass is proven to hold every file. Unless it is `thorough` it ends at the first that is lacking.
fn search_volume(source: &mut impl Source, search: &mut Search, thorough: bool) -> Result<bool> {
    let began = Instant::now();
    for number in 1..=MAX_SEARCHES {
        if source.search(search)? {
            return Ok(!search.found_any);
        }
        let is_enough = number >= MIN_SEARCHES && (!thorough || began.elapsed() > SEARCH_TIME);
        if is_enough || (search.found_any && !thorough) {
            break;
        }
        std::thread::sleep(TICK.unsigned_abs());
    }
    Ok(false)
}

/// Records the damage that a pass has found. Gives `false` if it may have relied on a pack before it found that corrupt.
pub(super) fn record_damage(reader: &Reader, progress: &Progress) -> Result<bool> {
    let found_corrupt = reader.index.packs.iter().any(|pack| pack.is_corrupt() && !pack.recorded);
    progress.note_damage(!reader.index.faults().is_empty());
    reader.record_corrupt_packs()?;
    Ok(!found_corrupt)
}

/// Loads the index again, with what the last pass has stored.
fn reload(reader: Reader) -> Result<Reader> {
    let (backend, key) = (reader.backend.clone(), reader.key.clone());
    drop(reader);
    Reader::load(backend, key, false)
}
