//! The progress of a copy and the files that it could not copy, shared with whoever reports them.

use std::fmt::Display;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::losses::{Cause, Loss, Losses};
use crate::api::clip;
use crate::threads::lock;

/// The names travel in a status, which must stay small. The mover's log has them all.
const NAMED_BYTES: usize = 256 << 10;
const LINE_BYTES: usize = 400;
const SKIPPED_NAMED: usize = 20;

#[derive(Debug, Default)]
pub(crate) struct Progress {
    total: AtomicU64,
    done: AtomicU64,
    files: Mutex<FileReport>,
    damaged: AtomicBool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FileReport {
    /// Files that were not copied whole.
    pub failed: u64,
    /// Those of them that are in the snapshot, and kept changing while they were read.
    pub changing: u64,
    /// The first of the failed ones, with their causes.
    pub named: Vec<String>,
    named_bytes: usize,
    /// The first of the storage system's own snapshot folders that were passed over.
    pub skipped: Vec<String>,
    pub losses: Losses,
}

impl Progress {
    pub fn fail(&self, path: &Path, cause: impl Display) {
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

    pub fn add_bytes(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Takes back bytes that have to be copied again.
    pub fn remove_bytes(&self, bytes: u64) {
        self.done.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn set_total(&self, bytes: u64) {
        self.total.store(bytes, Ordering::Relaxed);
    }

    pub fn kept_changing(&self, path: &Path) {
        self.fail(path, "it kept changing, so its copy may be inconsistent; pause its writer with a pre hook");
        lock(&self.files).changing += 1;
    }

    pub fn kept_moving(&self, path: &Path) {
        self.fail(path, "it kept moving; pause its writer with a pre hook");
    }

    pub fn lose(&self, path: &Path, losses: impl IntoIterator<Item = Loss>, cause: Cause) {
        losses.into_iter().for_each(|loss| lock(&self.files).losses.add(loss, path, cause));
    }

    /// Whether an owner, a mode or an ACL was lost.
    pub fn has_lost_access(&self) -> bool {
        lock(&self.files).losses.affect_access()
    }

    pub fn leave_unchecked(&self, why: String) {
        lock(&self.files).losses.unchecked = Some(why);
    }

    pub fn skip(&self, path: &Path) {
        let (skipped, path) = (&mut lock(&self.files).skipped, clip(&format!("{path:?}"), LINE_BYTES));
        if skipped.len() < SKIPPED_NAMED && !skipped.contains(&path) {
            skipped.push(path);
        }
    }

    /// Forgets what an earlier pass over the volume has counted.
    pub fn start_again(&self) {
        self.done.store(0, Ordering::Relaxed);
        *lock(&self.files) = FileReport::default();
    }

    pub fn note_damage(&self, found: bool) {
        self.damaged.fetch_or(found, Ordering::Relaxed);
    }

    /// Whether the copy came upon damage in the repository, which may or may not have hurt it.
    pub fn met_damage(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    /// Bytes done, and bytes in all.
    pub fn bytes(&self) -> (u64, u64) {
        let done = self.done.load(Ordering::Relaxed);
        (done, self.total.load(Ordering::Relaxed).max(done))
    }

    pub fn report(&self) -> FileReport {
        lock(&self.files).clone()
    }
}
