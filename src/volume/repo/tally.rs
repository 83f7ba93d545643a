//! The progress of a copy and the files that it had trouble with, shared with whoever reports them.

use std::fmt::Display;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::api::clip;
use crate::threads::lock;

/// The names travel in a status, which must stay small. The mover's log has them all.
const NAMED_BYTES: usize = 256 << 10;
const LINE_BYTES: usize = 400;
const SKIPPED_NAMED: usize = 20;

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(super) total: AtomicU64,
    pub(super) done: AtomicU64,
    files: Mutex<Troubles>,
    damaged: AtomicBool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Troubles {
    /// Files that were not copied whole.
    pub failed: u64,
    /// Those of them that are in the snapshot, and kept changing while they were read.
    pub changing: u64,
    /// The first of the failed ones, with their causes.
    pub named: Vec<String>,
    named_bytes: usize,
    /// The first of the storage system's own snapshot folders that were passed over.
    pub skipped: Vec<String>,
    /// Entries that a helper which is not root could not give their owner or mode.
    pub other_owners: u64,
    /// Entries that a helper has restored without their extended attributes.
    pub lost_attributes: u64,
}

impl Tally {
    pub(super) fn fail(&self, path: &Path, cause: impl Display) {
        // Debug formatting escapes control characters and bytes that are not UTF-8.
        let line = format!("{}: {cause}", clip(&format!("{path:?}"), LINE_BYTES));
        tracing::error!("{line}");
        let files = &mut *lock(&self.files);
        files.failed += 1;
        files.named_bytes += line.len();
        if files.named_bytes <= NAMED_BYTES {
            files.named.push(line);
        }
    }

    pub(super) fn kept_changing(&self, path: &Path) {
        self.fail(path, "it kept changing, so its copy may be inconsistent; pause its writer with a pre hook");
        lock(&self.files).changing += 1;
    }

    pub(super) fn kept_moving(&self, path: &Path) {
        self.fail(path, "it kept moving; pause its writer with a pre hook");
    }

    pub(super) fn change_owner(&self) {
        lock(&self.files).other_owners += 1;
    }

    pub(super) fn lose_attributes(&self, has_any: bool) {
        lock(&self.files).lost_attributes += u64::from(has_any);
    }

    pub(super) fn skip(&self, path: &Path) {
        let (skipped, path) = (&mut lock(&self.files).skipped, clip(&format!("{path:?}"), LINE_BYTES));
        if skipped.len() < SKIPPED_NAMED && !skipped.contains(&path) {
            skipped.push(path);
        }
    }

    /// Forgets what an earlier pass over the volume has counted.
    pub(super) fn start_again(&self) {
        self.done.store(0, Ordering::Relaxed);
        *lock(&self.files) = Troubles::default();
    }

    pub(super) fn note_damage(&self, found: bool) {
        self.damaged.fetch_or(found, Ordering::Relaxed);
    }

    /// Whether the copy came upon damage in the repository, which may or may not have hurt it.
    pub(crate) fn met_damage(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    /// Bytes done, and bytes in all.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        let done = self.done.load(Ordering::Relaxed);
        (done, self.total.load(Ordering::Relaxed).max(done))
    }

    pub(crate) fn troubles(&self) -> Troubles {
        lock(&self.files).clone()
    }
}
