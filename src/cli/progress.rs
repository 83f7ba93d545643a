//! What the user sees while a run goes on.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::output::{BARS, bytes, note};
use crate::api::{Phase, RunStatus, condition};

/// A progress bar on a terminal. Elsewhere, only the reason for a wait is printed.
pub(super) struct Meter {
    bar: ProgressBar,
    queued: bool,
    copies: bool,
}

impl Meter {
    pub(super) fn new() -> Self {
        let template = if console::colors_enabled_stderr() {
            "{spinner} {elapsed:>3} [{bar:24.cyan}] {wide_msg}"
        } else {
            "{spinner} {elapsed:>3} [{bar:24}] {wide_msg}"
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = BARS.add(ProgressBar::new(1).with_style(style.progress_chars("=> ")));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self { bar, queued: false, copies: false }
    }

    pub(super) fn show(&mut self, status: &RunStatus) {
        if let Some(reason) = queued(status).filter(|_| !self.queued) {
            self.queued = true;
            note!("Queued: {reason}");
        }
        let progress = &status.progress;
        // Volume data dwarfs the objects, so it drives the bar for as long as it is being copied.
        let copies = progress.bytes_done < progress.total_bytes;
        let (done, total) = if copies {
            (progress.bytes_done, progress.total_bytes)
        } else {
            (items_done(status), progress.total_items)
        };
        self.bar.set_length(total.max(1));
        self.bar.set_position(done);
        // The estimate must not mix items with bytes.
        if std::mem::replace(&mut self.copies, copies) != copies {
            self.bar.reset_eta();
        }
        self.bar.set_message(if status.phase() == Phase::New {
            "waiting to start".to_owned()
        } else if copies && self.bar.per_sec() > 0.0 && !self.bar.eta().is_zero() {
            format!("{}, {:#} left", summary(status), HumanDuration(self.bar.eta()))
        } else {
            summary(status)
        });
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Why a run has not started, if the server has said.
pub(super) fn queued(status: &RunStatus) -> Option<&str> {
    let condition = status.conditions.iter().find(|c| c.type_ == condition::QUEUED && c.status == "True")?;
    Some(&condition.message)
}

pub(super) fn items_done(status: &RunStatus) -> u64 {
    status.progress.items_backed_up.max(status.progress.items_restored)
}

/// Such as `31 of 40 items, 1.00 MiB of 4.00 MiB of volume data`.
pub(super) fn summary(status: &RunStatus) -> String {
    let part = |done: u64, total: u64, show: fn(u64) -> String| {
        if done < total { format!("{} of {}", show(done), show(total)) } else { show(done) }
    };
    let progress = &status.progress;
    let items = super::output::count(part(items_done(status), progress.total_items, |n| n.to_string()), "item");
    if progress.total_bytes == 0 {
        return items;
    }
    format!("{items}, {} of volume data", part(progress.bytes_done, progress.total_bytes, bytes))
}
