//! What the status of a Backup or Restore says, in the words that the commands print.

use crate::api::{BackupStatus, Phase, RunObject, RunStatus, condition};
use crate::cli::output::{self, count};

pub(crate) fn status_of<K: RunObject>(run: &K) -> RunStatus {
    run.run_status().cloned().unwrap_or_default()
}

/// When a run started, or failing that, when it was created.
pub(crate) fn started<K: RunObject>(run: &K) -> Option<jiff::Timestamp> {
    let start = run.run_status().and_then(|status| status.start_timestamp.as_ref());
    start.or(run.meta().creation_timestamp.as_ref()).map(|time| time.0)
}

pub(crate) fn duration(status: &RunStatus) -> Option<String> {
    let (start, end) = (status.start_timestamp.as_ref()?, status.completion_timestamp.as_ref()?);
    // Both times are cut to whole seconds.
    Some(end.0.duration_since(start.0)).filter(|took| took.is_positive()).map(output::span)
}

/// The phase, with what a bare `New` would hide.
pub(crate) fn phase_of<K: RunObject>(run: &K) -> String {
    match run.phase() {
        Phase::New if run.run_status().and_then(queued).is_some() => "Queued".to_owned(),
        Phase::Completed | Phase::PartiallyFailed if status_of(run).distrust().is_some() => "Untrusted".to_owned(),
        Phase::Completed | Phase::PartiallyFailed if status_of(run).damage().is_some() => "Damaged".to_owned(),
        phase => phase.to_string(),
    }
}

/// Such as `2/3`.
pub(crate) fn pvcs_with_data(status: &BackupStatus) -> Option<String> {
    (status.claims.total > 0).then(|| format!("{}/{}", status.claims.with_data, status.claims.total))
}

/// Why a run has not started, if the server has said.
pub(crate) fn queued(status: &RunStatus) -> Option<&str> {
    let condition = status.conditions.iter().find(|c| c.type_ == condition::QUEUED && c.status == "True")?;
    Some(&condition.message)
}

pub(crate) fn items_done(status: &RunStatus) -> u64 {
    status.progress.items_backed_up.max(status.progress.items_restored)
}

/// Such as `31 of 40 items, 1.00 MiB of 4.00 MiB of volume data`.
pub(crate) fn progress_summary(status: &RunStatus) -> String {
    let part = |done: u64, total: u64, show: fn(u64) -> String| {
        if done < total { format!("{} of {}", show(done), show(total)) } else { show(done) }
    };
    let progress = &status.progress;
    let items = count(part(items_done(status), progress.total_items, |n| n.to_string()), "item");
    let bytes = (progress.total_bytes > 0)
        .then(|| format!(", {} of volume data", part(progress.bytes_done, progress.total_bytes, output::bytes)));
    let wait =
        (!progress.waiting_for.is_empty()).then(|| format!("; waiting for {}", output::clean(&progress.waiting_for)));
    [Some(items), bytes, wait].into_iter().flatten().collect()
}
