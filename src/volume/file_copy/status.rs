//! The status of a file copy, whether a mover makes it or it is streamed, and the progress of all of a run's copies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use crate::api::{self, VolumeCopyPhase, VolumeCopyStatus, VolumeProgress};
use crate::run::Run;
use crate::store::{Damage, FOLDER_ADVICE};
use crate::threads::lock;
use crate::volume::repository::{NotEmpty, Progress};

pub(super) fn bytes_copied(progress: &Progress) -> VolumeProgress {
    let (bytes_done, total_bytes) = progress.bytes();
    VolumeProgress { total_bytes, bytes_done }
}

/// `stopped` says why the copy was stopped, if it was.
pub(super) fn final_status<T>(progress: &Progress, result: &Result<T>, stopped: Option<&str>) -> VolumeCopyStatus {
    let files = progress.report();
    let mut status =
        VolumeCopyStatus { phase: VolumeCopyPhase::Failed, progress: bytes_copied(progress), ..Default::default() };
    match (result, stopped) {
        (Err(_), Some(why)) => (status.phase, status.message) = (VolumeCopyPhase::Canceled, why.to_owned()),
        (Err(error), None) => {
            (status.not_empty, status.repository_damaged) = (error.is::<NotEmpty>(), error.is::<Damage>());
            status.message = api::clip(&format!("{error:#}"), 1024);
        }
        (Ok(_), _) if files.failed == 0 => status.phase = VolumeCopyPhase::Completed,
        (Ok(_), _) => {
            status.message = format!("{} files could not be copied", files.failed);
            (status.failed_file_count, status.changing_file_count) = (files.failed, files.changing);
            status.failed_files = files.named;
        }
    }
    status.repository_damaged |= progress.met_damage();
    status.warning = files.losses.warning();
    status.skipped_folders = files.skipped;
    status.conclude();
    status
}

/// Whether a copy lacked the right to some file of its volume. Root does only where the storage decides, as with NFS
/// and root squash. A helper's commands give no error numbers, but the same words as a mover.
pub(crate) fn was_denied(status: &VolumeCopyStatus) -> bool {
    let mut failures = status.failed_files.iter().chain([&status.message]);
    failures.any(|failure| failure.contains("Permission denied") && !failure.contains(FOLDER_ADVICE))
}

/// The flag that set a copy's time limit.
pub(super) fn timeout_flag(run: &Run, timeout: Duration) -> &'static str {
    let is_own = timeout.as_secs() == run.settings.restic_timeout.get().as_secs();
    if is_own { "--restic-timeout" } else { "--item-operation-timeout" }
}

pub(super) fn timeout_message(run: &Run, timeout: Duration) -> String {
    format!("the copy did not finish within {}; raise {}", api::Duration::from(timeout), timeout_flag(run, timeout))
}

/// The last known state of each of a run's copies.
#[derive(Clone, Default)]
pub(super) struct AllCopies(Arc<Mutex<Copies>>);

/// Each copy is polled, so no poll may go over those that have ended.
#[derive(Default)]
struct Copies {
    /// By name, as is `open`.
    bytes: HashMap<String, VolumeProgress>,
    sum: VolumeProgress,
    open: HashMap<String, VolumeCopyPhase>,
}

impl Copies {
    fn update(&mut self, name: &str, phase: VolumeCopyPhase, now: VolumeProgress) {
        let before = self.bytes.insert(name.to_owned(), now.clone()).unwrap_or_default();
        self.replace(&before, &now);
        match phase.is_final() {
            true => self.open.remove(name),
            false => self.open.insert(name.to_owned(), phase),
        };
    }

    fn replace(&mut self, before: &VolumeProgress, now: &VolumeProgress) {
        self.sum.bytes_done = self.sum.bytes_done.saturating_sub(before.bytes_done).saturating_add(now.bytes_done);
        self.sum.total_bytes = self.sum.total_bytes.saturating_sub(before.total_bytes).saturating_add(now.total_bytes);
    }
}

impl AllCopies {
    /// Passes the sum of the bytes on to the run.
    pub fn update(&self, run: &Run, name: &str, phase: VolumeCopyPhase, progress: VolumeProgress) {
        let mut copies = lock(&self.0);
        copies.update(name, phase, progress);
        run.progress.bytes(copies.sum.bytes_done, copies.sum.total_bytes);
    }

    /// Takes back the bytes of a copy that has ended.
    pub fn discount(&self, run: &Run, ended: &VolumeProgress) {
        let mut copies = lock(&self.0);
        copies.replace(ended, &VolumeProgress::default());
        run.progress.bytes(copies.sum.bytes_done, copies.sum.total_bytes);
    }

    pub fn note_stopped(&self, name: &str) {
        lock(&self.0).open.remove(name);
    }

    pub fn count_open(&self) -> usize {
        lock(&self.0).open.len()
    }

    pub fn any_in_progress(&self) -> bool {
        lock(&self.0).open.values().any(|phase| *phase == VolumeCopyPhase::InProgress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_that_denies_a_copy_is_not_taken_for_its_volume() {
        let denied = || std::io::Error::from(rustix::io::Errno::ACCESS);
        let is_denied = |error| was_denied(&final_status::<()>(&Progress::default(), &Err(error), None));
        let of_store = object_store::Error::Generic { store: "LocalFileSystem", source: denied().into() };
        assert!(is_denied(denied().into()) && !is_denied(crate::store::explain("write", "config", of_store)));
    }

    #[test]
    fn each_copy_counts_once_with_its_latest_bytes() {
        let (mut copies, bytes) = (Copies::default(), |bytes_done| VolumeProgress { bytes_done, total_bytes: 10 });
        copies.update("a", VolumeCopyPhase::InProgress, bytes(7));
        copies.update("b", VolumeCopyPhase::InProgress, bytes(5));
        copies.update("b", VolumeCopyPhase::InProgress, bytes(2));
        (0..2).for_each(|_| copies.update("a", VolumeCopyPhase::Completed, bytes(10)));
        assert_eq!((copies.sum.bytes_done, copies.sum.total_bytes, copies.open.len()), (12, 20, 1));
    }
}
