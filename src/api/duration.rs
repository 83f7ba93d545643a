//! Durations in Go's syntax, which is what manifests written for Velero hold.

use std::{borrow::Cow, fmt, str::FromStr, time};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// What the API server accepts. Digits are bounded so that whatever it stores can be read back.
pub(super) const PATTERN: &str = r"^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$";

/// How to write a duration, for error messages.
pub(super) const ADVICE: &str = "write it like 90s, 1h30m or 720h; the largest unit is h";

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// A length of time, written like `90s`, `1h30m` or `720h0m0s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(time::Duration);

/// Text that is not a duration.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a duration: {ADVICE}")]
pub struct DurationError(String);

impl Duration {
    /// A whole number of seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(time::Duration::from_secs(seconds))
    }

    /// The same length, as the standard library's type.
    pub const fn get(self) -> time::Duration {
        self.0
    }

    /// In most fields zero means "the default", as leaving the field out does.
    pub(crate) fn or_default(field: Option<Self>, default: Self) -> Self {
        field.filter(|set| !set.0.is_zero()).unwrap_or(default)
    }

    /// The moment this long after `start`, or the last that a timestamp can hold.
    pub(crate) fn after(self, start: jiff::Timestamp) -> jiff::Timestamp {
        start.checked_add(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<time::Duration> for Duration {
    fn from(duration: time::Duration) -> Self {
        Self(duration)
    }
}

impl FromStr for Duration {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        parse(text.trim()).map(Self).ok_or_else(|| DurationError(text.to_owned()))
    }
}

/// Works in whole nanoseconds: kube's parser goes through floats and panics on a large value.
fn parse(mut text: &str) -> Option<time::Duration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0u128;
    if text == "0" {
        text = "";
    }
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c| !is_number(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_number).unwrap_or(rest.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => NANOS_PER_SECOND,
            "m" => 60 * NANOS_PER_SECOND,
            "h" => 3600 * NANOS_PER_SECOND,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() > 9 || fraction.len() > 9 {
            return None;
        }
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        nanos += digits * unit / 10u128.pow(fraction.len() as u32);
        text = rest;
    }
    let seconds = u64::try_from(nanos / NANOS_PER_SECOND).ok().filter(|seconds| seconds / 3600 < 1_000_000_000)?;
    Some(time::Duration::new(seconds, (nanos % NANOS_PER_SECOND) as u32))
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_secs();
        let fraction = format!(".{:09}", self.0.subsec_nanos());
        let seconds = format!("{}{}s", total % 60, fraction.trim_end_matches('0').trim_end_matches('.'));
        match (total / 3600, total / 60 % 60) {
            (0, 0) => f.pad(&seconds),
            (0, minutes) => f.pad(&format!("{minutes}m{seconds}")),
            (hours, minutes) => f.pad(&format!("{hours}h{minutes}m{seconds}")),
        }
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl schemars::JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "maxLength": 40, "pattern": PATTERN})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_syntax_and_writes_it_back() {
        let pattern = regex::Regex::new(PATTERN).unwrap();
        for (text, written) in [
            ("720h", "720h0m0s"),
            ("1.5h", "1h30m0s"),
            ("90s", "1m30s"),
            ("250ms", "0.25s"),
            (".5m", "30s"),
            ("876000h0m0s", "876000h0m0s"),
            ("0", "0s"),
            ("", "0s"),
        ] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), written);
            assert!(pattern.is_match(text) && pattern.is_match(written), "{text}");
        }
    }

    #[test]
    fn refuses_what_the_api_server_refuses() {
        let pattern = regex::Regex::new(PATTERN).unwrap();
        for text in ["30d", "10", "-1h", "h", "1.2.3s", ".s", "1h 30m", "99999999999999999999h"] {
            let error = text.parse::<Duration>().unwrap_err().to_string();
            assert!(error.contains(text) && error.contains("720h"), "{error}");
            assert!(!pattern.is_match(text), "{text}");
        }
    }
}
