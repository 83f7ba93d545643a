//! What a restore makes sure of before it deletes or writes anything.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};

use super::sparse::solid_parts;
use crate::volume::repository::entry::{Entry, Kind};
use crate::volume::repository::options::{ExistingFiles, RestoreOptions};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::results::NotEmpty;
use crate::volume::repository::snapshot::{Snapshot, WHOLE_FILE, Walk};
use crate::volume::repository::stat::Space;

pub(crate) struct Restore {
    pub snapshot: Arc<dyn Snapshot>,
    pub options: RestoreOptions,
    pub progress: Arc<Progress>,
}

/// The bytes that a block and an empty folder take on a volume.
pub(crate) struct UnitSizes {
    pub block: u64,
    pub folder: u64,
}

impl Restore {
    /// It is only for the progress, so damage is left for the restore to name.
    pub fn size(&self) -> u64 {
        self.snapshot.size().unwrap_or_else(|| {
            let entries = Walk::new(&*self.snapshot, &[]).into_iter().flatten().filter_map(|(_, entry)| entry.ok());
            entries.map(|entry| entry.size).fold(0, u64::saturating_add)
        })
    }

    /// Fails if the volume holds entries that may not be deleted. Says whether it holds any.
    pub fn check_existing(&self, existing: &[OsString]) -> Result<bool> {
        let is_allowed = existing.is_empty() || self.options.existing_files != ExistingFiles::Refuse;
        ensure!(is_allowed, NotEmpty::Folder(existing.to_vec()));
        Ok(!existing.is_empty())
    }

    /// Reads the whole snapshot, so that nothing is deleted for one that is damaged or needs more than `space`.
    pub fn check_replaceable(&self, units: &UnitSizes, space: Space) -> Result<()> {
        let check = || {
            let needed = self.needed_space(units).context("the snapshot cannot be read")?;
            let advice = "enlarge the volume, or restore into a new PVC";
            ensure!(
                needed.bytes <= space.bytes,
                "the backup needs {} bytes, and {} fit; {advice}",
                needed.bytes,
                space.bytes
            );
            ensure!(
                needed.inodes <= space.inodes,
                "the backup has {} files, and {} fit; {advice}",
                needed.inodes,
                space.inodes
            );
            Ok(())
        };
        check().context("the volume was left as it is")
    }

    fn needed_space(&self, units: &UnitSizes) -> Result<Space> {
        let (mut needed, mut linked) = (Space::default(), HashSet::new());
        for (path, entry) in Walk::new(&*self.snapshot, &[])? {
            let at = || format!("at {:?}", Path::new("/").join(&path));
            let entry = entry.with_context(at)?;
            if entry.hard_link.is_none_or(|link| linked.insert(link)) {
                needed.inodes += 1;
                needed.bytes += match entry.kind {
                    Kind::Folder => units.folder,
                    Kind::File => self.written_bytes(&entry).with_context(at)?.next_multiple_of(units.block),
                    _ => 0,
                };
            }
        }
        Ok(needed)
    }

    fn written_bytes(&self, file: &Entry) -> Result<u64> {
        let total = AtomicU64::new(0);
        self.snapshot.read(file, WHOLE_FILE, &|_, bytes| {
            let solid: usize = solid_parts(bytes, self.options.sparse).iter().map(ExactSizeIterator::len).sum();
            total.fetch_add(solid as u64, Ordering::Relaxed);
            Ok(())
        })?;
        Ok(total.into_inner())
    }
}
