//! Times, sizes and counts, as people read them.

use std::fmt::{self, Write as _};

use jiff::{SignedDuration, Timestamp};

/// How long ago a time was, such as `3h12m`.
pub(crate) fn age(time: Timestamp) -> String {
    span(Timestamp::now().duration_since(time))
}

/// A time relative to now, such as `in 29d` or `3h12m ago`.
pub(crate) fn relative(time: Timestamp) -> String {
    let ahead = time.duration_since(Timestamp::now());
    if ahead.is_positive() { format!("in {}", span(ahead)) } else { format!("{} ago", span(ahead.abs())) }
}

/// A length of time in its two largest units.
pub(crate) fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let units = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let mut text = String::new();
    for (count, unit) in units.iter().skip_while(|(count, _)| *count == 0).take(2).filter(|(count, _)| *count > 0) {
        let _ = write!(text, "{count}{unit}");
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// A time in UTC, to the second.
pub(crate) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// A size such as `1.50 MiB`.
pub(crate) fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}

/// A count with its noun, such as `1 error` or `2 errors`.
pub(crate) fn count(number: impl fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The first `limit` entries of a list, and how many more there are.
pub(crate) fn abbreviate(entries: &[String], limit: usize, between: &str) -> String {
    match entries.split_at_checked(limit) {
        Some((named, rest @ [_, ..])) => format!("{}{between}and {} more", named.join(between), rest.len()),
        _ => entries.join(between),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_keep_two_units() {
        for (seconds, text) in [(-5, "0s"), (59, "59s"), (3725, "1h2m"), (86_460, "1d"), (2_591_999, "29d23h")] {
            assert_eq!(span(SignedDuration::from_secs(seconds)), text);
        }
    }
}
