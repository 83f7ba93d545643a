//! Finds the latest snapshot of a volume in two reads.
//!
//! A namespace's volumes share one repository, and a snapshot's name says nothing of its volume. If each copy read them
//! all, a backup of 200 PVCs with a month of history would send over a million requests. So each volume has a file that
//! names its latest snapshot. That is only a hint: any earlier snapshot of the volume is as safe a parent, and so is none.

use std::collections::HashSet;

use anyhow::Result;
use rayon::prelude::*;
use rustic_core::Id;
use rustic_core::repofile::SnapshotFile;

use super::backend::{FileType, hex};
use crate::store::Damage;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::files::id_of;

/// The name of a volume's file. The repository's secret keeps the names of PVCs from being guessed.
pub(crate) fn name_of(reader: &Reader, identity: &str) -> Id {
    id_of(&[&reader.key.chunker_seed.to_le_bytes(), identity.as_bytes()].concat())
}

/// Goes side by side with the snapshot's file, so it may name one that never arrives.
pub(crate) fn record(reader: &Reader, identity: &str, snapshot: &Id) {
    if let Err(error) = reader.backend.put(FileType::Latest, &name_of(reader, identity), hex(snapshot).into()) {
        tracing::warn!("the next copy of this volume may read more than it has to: {error:#}");
    }
}

/// All snapshots are read only if the one that is named has been deleted, or is not one that `serves`.
pub(crate) fn find(
    reader: &Reader,
    identity: &str,
    serves: impl Fn(&SnapshotFile) -> bool + Sync,
) -> Result<Option<SnapshotFile>> {
    let Some(named) = unless_damaged(reader.backend.get(FileType::Latest, &name_of(reader, identity)))? else {
        return Ok(None);
    };
    let read = |id: Id| anyhow::Ok(unless_damaged(reader.snapshot(&id))?.filter(&serves));
    if let Ok(id) = String::from_utf8_lossy(&named).parse()
        && let Some(latest) = read(id)?
    {
        return Ok(Some(latest));
    }
    let all = reader.backend.list(FileType::Snapshot)?.into_par_iter().map(|(id, _)| read(id));
    all.try_reduce(|| None, |one, other| Ok(one.into_iter().chain(other).max_by_key(|old| old.time.timestamp())))
}

/// Deletes the files of the volumes that have no snapshot left.
pub(crate) fn keep_only(reader: &Reader, names: &HashSet<Id>) -> Result<()> {
    let stale = reader.backend.list(FileType::Latest)?.into_par_iter().filter(|(name, _)| !names.contains(name));
    stale.try_for_each(|(name, _)| reader.backend.delete(FileType::Latest, &name))
}

fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.is::<Damage>() => Ok(None),
        read => read.map(Some),
    }
}
