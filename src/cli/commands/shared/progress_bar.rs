//! The progress bar of a backup or restore.

use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::api::{Phase, RunStatus};
use crate::cli::objects::runs;
use crate::cli::output::{BARS, clean, note, progress_lines};

/// A progress bar on a terminal. Elsewhere, only the reason for a wait is printed.
pub(crate) struct RunProgressBar {
    bar: ProgressBar,
    queued: bool,
    copies: bool,
    waiting_for: String,
}

impl RunProgressBar {
    pub(crate) fn new() -> Self {
        let template = if console::colors_enabled_stderr() {
            "{spinner} {elapsed:>3} [{bar:24.cyan}] {wide_msg}"
        } else {
            "{spinner} {elapsed:>3} [{bar:24}] {wide_msg}"
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = BARS.add(ProgressBar::new(1).with_style(style.progress_chars("=> ")));
        bar.enable_steady_tick(Duration::from_millis(120));
        Self { bar, queued: false, copies: false, waiting_for: String::new() }
    }

    pub(crate) fn show(&mut self, status: &RunStatus) {
        if let Some(reason) = runs::queued(status).filter(|_| !self.queued) {
            self.queued = true;
            note!("Queued: {reason}");
        }
        let progress = &status.progress;
        // The bar has no room for all of it.
        if progress.waiting_for != self.waiting_for && !progress.waiting_for.is_empty() {
            self.waiting_for.clone_from(&progress.waiting_for);
            note!("Waiting for {}", clean(&self.waiting_for));
        }
        // Volume data dwarfs the objects, so it drives the bar for as long as it is being copied.
        let copies = progress.bytes_done < progress.total_bytes;
        let (done, total) = if copies {
            (progress.bytes_done, progress.total_bytes)
        } else {
            (runs::items_done(status), progress.total_items)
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
            format!("{}, {:#} left", runs::progress_summary(status), HumanDuration(self.bar.eta()))
        } else {
            runs::progress_summary(status)
        });
        progress_lines::print(done, total.max(1), &self.bar.message());
    }
}

impl Drop for RunProgressBar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn running(items_done: u64, bytes_done: u64, total_bytes: u64) -> RunStatus {
        let progress = serde_json::json!({
            "totalItems": 40, "itemsBackedUp": items_done, "bytesDone": bytes_done, "totalBytes": total_bytes,
        });
        serde_json::from_value(serde_json::json!({"phase": "InProgress", "progress": progress})).unwrap()
    }

    fn shown(progress: &RunProgressBar) -> (u64, Option<u64>, String) {
        (progress.bar.position(), progress.bar.length(), progress.bar.message())
    }

    #[test]
    fn bytes_and_the_time_left_are_shown_only_while_volume_data_is_copied() {
        let mut progress = RunProgressBar::new();
        progress.show(&RunStatus::default());
        assert_eq!(progress.bar.message(), "waiting to start");
        progress.show(&running(31, 0, 0));
        assert_eq!(shown(&progress), (31, Some(40), "31 of 40 items".to_owned()));

        // The speed of the items says nothing about that of the bytes, so there is no estimate at first.
        progress.show(&running(31, 0, 1000 * MIB));
        assert_eq!(shown(&progress), (0, Some(1000 * MIB), "31 of 40 items, 0 B of 1000.00 MiB of volume data".into()));

        let estimated = (1..500).find(|done| {
            std::thread::sleep(Duration::from_millis(20));
            progress.show(&running(31, done * MIB, 1000 * MIB));
            progress.bar.message().ends_with(" left")
        });
        let (done, (position, _, message)) = (estimated.expect("the time left was never shown"), shown(&progress));
        let expected = format!(r"^31 of 40 items, {done}\.00 MiB of 1000\.00 MiB of volume data, \d+[smh] left$");
        assert!(regex::Regex::new(&expected).unwrap().is_match(&message), "{message}");
        assert_eq!(position, done * MIB);

        progress.show(&running(35, 1000 * MIB, 1000 * MIB));
        assert_eq!(shown(&progress), (35, Some(40), "35 of 40 items, 1000.00 MiB of volume data".to_owned()));
    }
}
