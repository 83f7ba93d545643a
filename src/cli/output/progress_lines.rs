//! Progress as lines on stderr, for `ark ui`, which runs commands without a terminal.

use super::terminal::{clean, note};

/// Set, it asks for the lines.
pub(crate) const VARIABLE: &str = "ARK_PROGRESS_LINES";

pub(crate) fn print(done: u64, total: u64, summary: &str) {
    if std::env::var_os(VARIABLE).is_some() {
        note!("progress {done}/{total}: {}", clean(summary));
    }
}

/// What [`print`] was given, if it printed this line.
pub(crate) fn parse(line: &str) -> Option<(u64, u64, String)> {
    let (counts, summary) = line.strip_prefix("progress ")?.split_once(": ")?;
    let (done, total) = counts.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?, summary.to_owned()))
}
