//! The status of a file copy, whether a mover makes it or it is streamed, and the progress of all of a run's copies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use crate::api::{self, VolumeCopyPhase, VolumeCopyStatus, VolumeProgress};
use crate::run::Run;
use crate::store::Damage;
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

/// The flag that set a copy's time limit.
pub(super) fn timeout_flag(run: &Run, timeout: Duration) -> &'static str {
    let is_own = timeout.as_secs() == run.settings.restic_timeout.get().as_secs();
    if is_own { "--restic-timeout" } else { "--item-operation-timeout" }
}

pub(super) fn timeout_message(run: &Run, timeout: Duration) -> String {
    format!("the copy did not finish within {}; raise {}", api::Duration::from(timeout), timeout_flag(run, timeout))
}

/// The last known state of each of a run's copies, by name.
#[derive(Clone, Default)]
pub(super) struct AllCopies(Arc<Mutex<HashMap<String, (VolumeCopyPhase, VolumeProgress)>>>);

impl AllCopies {
    /// Passes the sum of the bytes on to the run.
    pub fn update(&self, run: &Run, name: &str, phase: VolumeCopyPhase, progress: VolumeProgress) {
        let mut copies = lock(&self.0);
        copies.insert(name.to_owned(), (phase, progress));
        let sum = |bytes: fn(&VolumeProgress) -> u64| copies.values().map(|(_, progress)| bytes(progress)).sum();
        run.progress.bytes(sum(|copy| copy.bytes_done), sum(|copy| copy.total_bytes));
    }

    pub fn note_stopped(&self, name: &str) {
        if let Some((phase, _)) = lock(&self.0).get_mut(name) {
            *phase = VolumeCopyPhase::Canceled;
        }
    }

    pub fn count_open(&self) -> usize {
        lock(&self.0).values().filter(|(phase, _)| !phase.is_final()).count()
    }

    pub fn any_in_progress(&self) -> bool {
        lock(&self.0).values().any(|(phase, _)| *phase == VolumeCopyPhase::InProgress)
    }
}
