//! The timeline of some backups: a column for each, with its outcome, size and duration.

use jiff::SignedDuration;
use kube::ResourceExt;
use maud::{Markup, html};

use super::parts::{clock, tone};
use crate::api::Backup;
use crate::cli::objects::runs;
use crate::cli::output::{bytes, span};
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::state_of;

pub(super) const COLUMNS: usize = 60;
/// Fewer backups leave room, so that none becomes a slab.
const MIN_COLUMNS: usize = 24;
const HEIGHT: u64 = 100;

/// The archive and the volume data that was read. What the bucket holds of that is less.
pub(super) fn size(backup: &Backup) -> Option<u64> {
    let status = backup.status.as_ref()?;
    Some(status.archive_bytes.saturating_add(status.run.progress.total_bytes)).filter(|size| *size > 0)
}

pub(super) fn seconds(backup: &Backup) -> Option<u64> {
    let status = &backup.status.as_ref()?.run;
    let took = status.completion_timestamp.as_ref()?.0.duration_since(status.start_timestamp.as_ref()?.0);
    u64::try_from(took.as_secs()).ok()
}

/// Both times are cut to whole seconds.
pub(super) fn duration(seconds: u64) -> String {
    match i64::try_from(seconds).unwrap_or(i64::MAX) {
        0 => "<1s".to_owned(),
        seconds => span(SignedDuration::from_secs(seconds)),
    }
}

/// `backups` are newest first.
pub(super) fn timeline(backups: &[&Backup]) -> Markup {
    let shown: Vec<_> = backups.iter().take(COLUMNS).rev().copied().collect();
    html! { div.plots { (plot("Size", &shown, size, bytes)) (plot("Duration", &shown, seconds, duration)) } }
}

fn plot(title: &str, backups: &[&Backup], measure: fn(&Backup) -> Option<u64>, show: fn(u64) -> String) -> Markup {
    let most = backups.iter().filter_map(|backup| measure(backup)).max().unwrap_or(0);
    let latest = backups.iter().rev().find_map(|backup| measure(backup));
    let columns = backups.len().max(MIN_COLUMNS);
    let started = |backup: &Backup| runs::started(backup).map(clock).unwrap_or_default();
    let day = |backup: Option<&&Backup>| Some(runs::started(*backup?)?.strftime("%b %-d, %H:%M").to_string());
    let height = |value: u64| (u128::from(value) * u128::from(HEIGHT) / u128::from(most.max(1))).max(4) as u64;
    html! {
        figure.plot {
            figcaption {
                span { (title) " " b { (latest.map_or("–".to_owned(), show)) } }
                @if latest.is_some() { span.dim { "peak " (show(most)) } }
            }
            svg viewBox={ "0 0 " (columns * 10) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label={ (title) " of each backup, oldest first" } {
                @for (at, backup) in backups.iter().enumerate() {
                    @let (value, state) = (measure(backup), state_of(backup));
                    @let height = height(value.unwrap_or(0));
                    // The table of backups has the same links for the keyboard.
                    a href=(Link::backup(&backup.name_any(), "")) tabindex="-1" class=(tone(&state)) {
                        title {
                            (backup.name_any()) "\n" (state) ", " (started(backup))
                            @if let Some(value) = value { "\n" (show(value)) }
                        }
                        rect.slot x=(at * 10 + 1) y="0" width="8" height=(HEIGHT) {}
                        rect.bar x=(at * 10 + 1) y=(HEIGHT - height) width="8" height=(height) {}
                    }
                }
            }
            div.axis {
                (day(backups.first()).unwrap_or_default())
                @if backups.len() > 1 { " → " (day(backups.last()).unwrap_or_default()) }
                " UTC"
            }
        }
    }
}
