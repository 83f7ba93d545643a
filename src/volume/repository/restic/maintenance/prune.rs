//! Pruning and repair. Both copy what is still needed out of some packs, and write the index anew.
//!
//! `rustic_core` and restic refuse to prune while any snapshot lacks a blob, which would leave a choice between a
//! repository that grows for ever and the loss of a damaged backup's other files. Here a damaged snapshot keeps what it
//! has. A pack is first only listed for deletion, and can be read, and be taken back into use, until a later prune.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;
use rustic_core::Id;
use rustic_core::repofile::BlobType;

use super::check::{Usage, read_packs};
use crate::api::Duration;
use crate::store::Damage;
use crate::volume::repository::options::Goal;
use crate::volume::repository::restic::blobs::index::{Health, Listed};
use crate::volume::repository::restic::blobs::packer::Packer;
use crate::volume::repository::restic::blobs::reader::{Opener, Reader};
use crate::volume::repository::restic::blobs::uploads::{INDEX_BLOBS, put_index};
use crate::volume::repository::restic::format::files::{IndexFile, IndexedPack};
use crate::volume::repository::restic::storage::backend::FileType;
use crate::volume::repository::restic::storage::latest;

/// A backup that lost its lock has this long to finish before a pack that it refers to can go.
const GRACE: SignedDuration = SignedDuration::from_hours(23);
/// Packs are repacked until the unused bytes in those that stay are at most this share.
const UNUSED_PERCENT: u64 = 5;
/// One prune copies at most a tenth of the repository, or this much if that is more.
const REPACK_BYTES: u64 = 1 << 30;
/// Each backup leaves two packs that may be tiny. They are joined once there are this many.
const SMALL_PACKS: (u64, usize) = (1 << 20, 20);
/// Each backup also leaves an index file, and the next one has to read them all.
const SMALL_INDEX_FILES: usize = 10;

#[derive(Clone, Copy, Debug)]
struct PackUsage {
    health: Health,
    listed: Listed,
    used: u64,
    unused: u64,
    is_locked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Keep,
    /// Copy the blobs that are in use into new packs, and list it for deletion.
    Repack,
    Retire,
    Delete,
    /// It is not in the store, so it leaves the index.
    Forget,
}

/// `frees` is false where nothing may be deleted.
fn plan(packs: &[PackUsage], frees: bool, now: Timestamp) -> Vec<Action> {
    let is_due =
        |pack: &PackUsage| matches!(pack.listed, Listed::ToDelete { since } if now.duration_since(since) >= GRACE);
    let action = |pack: &PackUsage| match pack.health {
        Health::Missing => Action::Forget,
        Health::Whole if pack.used > 0 => Action::Keep,
        _ if pack.used > 0 => Action::Repack,
        _ if frees && is_due(pack) && !pack.is_locked => Action::Delete,
        Health::Whole if !frees && pack.listed == Listed::InUse => Action::Keep,
        _ => Action::Retire,
    };
    let mut actions: Vec<_> = packs.iter().map(action).collect();
    if frees {
        choose_repacks(packs, &mut actions);
    }
    actions
}

fn choose_repacks(packs: &[PackUsage], actions: &mut [Action]) {
    let mut kept: Vec<_> = packs.iter().zip(actions).filter(|(_, action)| **action == Action::Keep).collect();
    let size = |pack: &PackUsage| pack.used + pack.unused;
    let total: u64 = kept.iter().map(|(pack, _)| size(pack)).sum();
    let mut unused: u64 = kept.iter().map(|(pack, _)| pack.unused).sum();
    let is_small = |pack: &PackUsage| size(pack) < SMALL_PACKS.0;
    let joins = kept.iter().filter(|(pack, _)| is_small(pack)).count() >= SMALL_PACKS.1;
    let mut allowance = REPACK_BYTES.max(total / 10);
    kept.sort_by_key(|(pack, _)| pack.used * 1000 / size(pack).max(1));
    for (pack, action) in kept {
        let is_wasteful = pack.unused > 0 && unused * 100 > total * UNUSED_PERCENT;
        if (is_wasteful || (joins && is_small(pack))) && pack.used <= allowance {
            (*action, unused, allowance) = (Action::Repack, unused - pack.unused, allowance - pack.used);
        }
    }
}

/// `snapshots` must have been listed before the index was loaded, and no backup may have started since.
pub(crate) fn rewrite(
    reader: &Reader,
    snapshots: &[Id],
    goal: Goal,
    lock_period: Option<Duration>,
    now: Timestamp,
) -> Result<()> {
    read_packs(reader, false)?;
    let locked = reader.backend.locked_packs(lock_period, now)?;
    let (index, usage) = (&reader.index, Usage::find(reader, snapshots)?);
    let blobs = index.by_pack();
    let facts = index.packs.iter().zip(&blobs).map(|(pack, blobs)| {
        let bytes = |used: bool| {
            let blobs = blobs.iter().filter(|(kind, position)| usage.has(*kind, *position) == used);
            blobs.map(|(kind, position)| u64::from(index.entries(*kind)[*position].length)).sum()
        };
        let is_locked = locked.contains_key(&pack.id);
        PackUsage { health: pack.health(), listed: pack.listed, used: bytes(true), unused: bytes(false), is_locked }
    });
    let frees = goal == Goal::Prune && usage.corrupt_snapshots.is_empty() && !usage.has_unread_trees;
    let actions = plan(&facts.collect::<Vec<_>>(), frees, now);

    let repacked = blobs.iter().zip(&actions).filter(|(_, action)| **action == Action::Repack);
    repack(reader, &usage, repacked.map(|(blobs, _)| blobs).collect())?;
    // Before the index stops listing a pack, or the next check would not know why its blobs are gone.
    reader.record_corrupt_packs()?;
    replace_index(reader, &blobs, &actions, now)?;
    for (pack, action) in index.packs.iter().zip(actions) {
        if action == Action::Delete {
            reader.backend.delete(FileType::Pack, &pack.id)?;
        }
    }
    index.stale_records.iter().try_for_each(|id| reader.backend.delete(FileType::CorruptPack, id))?;
    if frees {
        latest::keep_only(reader, &usage.volumes)?;
    }
    let corrupt = usage.corrupt_snapshots.iter().filter(|_| goal == Goal::Repair);
    corrupt.into_iter().try_for_each(|id| reader.backend.delete(FileType::Snapshot, id))
}

/// Until when each pack that a prune would delete is locked.
pub(crate) fn awaited_locks(reader: &Reader, lock_period: Option<Duration>) -> Result<Vec<Timestamp>> {
    let locked = reader.backend.locked_packs(lock_period, Timestamp::now())?;
    let retired = reader.index.packs.iter().filter(|pack| matches!(pack.listed, Listed::ToDelete { .. }));
    Ok(retired.filter_map(|pack| locked.get(&pack.id).copied()).collect())
}

/// Copies the blobs that are in use and can be read.
fn repack(reader: &Reader, usage: &Usage, packs: Vec<&Vec<(BlobType, usize)>>) -> Result<()> {
    let packer = Packer::new(reader);
    packs.into_par_iter().try_for_each_init(Opener::default, |opener, blobs| {
        for &(kind, position) in blobs.iter().filter(|(kind, position)| usage.has(*kind, *position)) {
            match reader.read_blob(kind, reader.index.entries(kind)[position].id, opener) {
                Ok(entry) => packer.store(kind, entry.id, opener.plain().to_vec(), entry.uncompressed_length)?,
                Err(lost) if lost.is::<Damage>() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    })?;
    packer.finish().map(drop)
}

/// Writes the new index files before it deletes the old ones, so that it can stop at any point.
fn replace_index(reader: &Reader, blobs: &[Vec<(BlobType, usize)>], actions: &[Action], now: Timestamp) -> Result<()> {
    let index = &reader.index;
    let listings = index.packs.iter().zip(actions).map(|(pack, action)| match (action, pack.listed) {
        (Action::Keep, _) => Listed::InUse,
        (Action::Delete | Action::Forget, _) => Listed::Nowhere,
        (Action::Retire, retired @ Listed::ToDelete { .. }) => retired,
        (Action::Repack | Action::Retire, _) => Listed::ToDelete { since: now },
    });
    let listings: Vec<_> = listings.collect();
    let needed_files = blobs.iter().map(Vec::len).sum::<usize>() / INDEX_BLOBS;
    if index.packs.iter().map(|pack| pack.listed).eq(listings.iter().copied())
        && index.files.values().all(|readable| *readable)
        && index.files.len() < needed_files + SMALL_INDEX_FILES
    {
        return Ok(());
    }
    let (mut file, mut count) = (IndexFile::default(), 0);
    for ((pack, blobs), listed) in index.packs.iter().zip(blobs).zip(listings) {
        let (list, time) = match listed {
            Listed::InUse => (&mut file.packs, None),
            Listed::ToDelete { since } => (&mut file.packs_to_delete, Some(since)),
            Listed::Nowhere => continue,
        };
        count += blobs.len().max(1);
        let blobs = blobs.iter().map(|(kind, position)| index.entries(*kind)[*position].as_blob(*kind)).collect();
        list.push(IndexedPack { id: pack.id, blobs, time });
        if count >= INDEX_BLOBS {
            put_index(&reader.backend, &reader.key.cipher, &std::mem::take(&mut file))?;
            count = 0;
        }
    }
    if count > 0 {
        put_index(&reader.backend, &reader.key.cipher, &file)?;
    }
    index.files.keys().try_for_each(|id| reader.backend.delete(FileType::Index, id))
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn pack(health: Health, hours_retired: Option<i64>, used: u64, unused: u64) -> PackUsage {
        let retired = |hours| Listed::ToDelete { since: NOW - SignedDuration::from_hours(hours) };
        PackUsage {
            health,
            listed: hours_retired.map_or(Listed::InUse, retired),
            used: used << 20,
            unused: unused << 20,
            is_locked: false,
        }
    }

    #[test]
    fn only_a_pack_that_is_unused_and_was_retired_a_day_ago_is_deleted() {
        let packs = [
            pack(Health::Whole, None, 0, 16),
            pack(Health::Whole, Some(22), 0, 16),
            pack(Health::Whole, Some(24), 0, 16),
            pack(Health::Whole, Some(24), 16, 0),
            pack(Health::Corrupt, Some(24), 16, 0),
            pack(Health::WrongSize, None, 0, 16),
            pack(Health::Missing, None, 16, 0),
        ];
        assert_eq!(plan(&packs, true, NOW), [Retire, Retire, Delete, Keep, Repack, Retire, Forget]);
        assert_eq!(plan(&[PackUsage { is_locked: true, ..packs[2] }], true, NOW), [Retire]);
        assert_eq!(plan(&packs, false, NOW), [Keep, Retire, Retire, Keep, Repack, Retire, Forget]);
    }

    #[test]
    fn the_emptiest_packs_are_repacked_until_little_is_wasted() {
        let packs = [(15, 1), (2, 14), (16, 0), (8, 8)].map(|(used, unused)| pack(Health::Whole, None, used, unused));
        assert_eq!(plan(&packs, true, NOW), [Keep, Repack, Keep, Repack]);
        let tiny = PackUsage { used: 100, ..pack(Health::Whole, None, 0, 0) };
        assert_eq!(plan(&[tiny; 3], true, NOW), [Keep; 3]);
        assert_eq!(plan(&[tiny; 20], true, NOW), [Repack; 20]);
    }
}
