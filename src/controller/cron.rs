//! When a Schedule fires.
//!
//! Accepts five-field cron lines, the `@daily` family, `@every <duration>`, and a `CRON_TZ=` or `TZ=` prefix.
//! The zone is UTC unless one is named, so the controller and the CLI agree wherever they run.

use anyhow::{Context, Result, anyhow, bail, ensure};
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const EXAMPLE: &str = "write five fields such as \"0 3 * * *\", or @daily, or \"@every 6h\"";

/// A parsed cron line together with its time zone.
#[derive(Debug, Clone)]
pub(crate) struct Timetable {
    rule: Rule,
    zone: TimeZone,
}

#[derive(Debug, Clone)]
enum Rule {
    Cron(Box<croner::Cron>),
    Every(SignedDuration),
}

impl Timetable {
    /// Parses a Schedule's `spec.schedule` and `spec.timeZone`.
    pub(crate) fn parse(line: &str, time_zone: Option<&str>) -> Result<Self> {
        let (prefix_zone, rule) = split_zone(line.trim());
        let zone = match (prefix_zone, time_zone.map(str::trim).filter(|zone| !zone.is_empty())) {
            (Some(a), Some(b)) if !a.eq_ignore_ascii_case(b) => {
                bail!("the schedule names the time zone {a:?} but timeZone is {b:?}; keep one of them")
            }
            (Some(name), _) | (None, Some(name)) => TimeZone::get(name)
                .map_err(|_| anyhow!("unknown time zone {name:?}; use an IANA name such as Europe/Berlin"))?,
            (None, None) => TimeZone::UTC,
        };
        let rule = parse_rule(rule).with_context(|| format!("invalid schedule {line:?}"))?;
        let timetable = Self { rule, zone };
        ensure!(
            timetable.next_after(Timestamp::UNIX_EPOCH).is_some(),
            "invalid schedule {line:?}: that date never occurs"
        );
        Ok(timetable)
    }

    pub(crate) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first tick strictly after `time`. `@every` counts from `time`.
    pub(crate) fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.rule {
            Rule::Every(period) => time.checked_add(*period).ok(),
            Rule::Cron(cron) => {
                let start = Timestamp::from_second(time.as_second()).ok()?.to_zoned(self.zone.clone());
                cron.find_next_occurrence(&start, false).ok().map(|next| next.timestamp())
            }
        }
    }

    /// The newest tick after `since` and no later than `now`. Any number of missed ticks collapse into it.
    pub(crate) fn latest_due(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let first = self.next_after(since).filter(|first| *first <= now)?;
        match &self.rule {
            Rule::Every(period) => {
                let late = (now.as_second() - first.as_second()) % period.as_secs();
                Timestamp::from_second(now.as_second() - late).ok()
            }
            Rule::Cron(_) => {
                // Bisect with forward searches only, so that both directions agree on daylight-saving gaps.
                let (mut tick, mut bound) = (first, now.as_second());
                while tick.as_second() < bound {
                    let middle = tick.as_second() + (bound - tick.as_second()) / 2;
                    match self.next_after(Timestamp::from_second(middle).ok()?) {
                        Some(next) if next <= now => tick = next,
                        _ => bound = middle,
                    }
                }
                Some(tick)
            }
        }
    }

    /// The longest wait between ticks in the near future, such as the weekend of a weekday schedule.
    pub(crate) fn longest_gap(&self, from: Timestamp) -> Option<SignedDuration> {
        self.gaps(from).max()
    }

    /// The waits between ticks, were the clocks never changed.
    pub(crate) fn usual_gaps(&self) -> impl Iterator<Item = SignedDuration> + use<> {
        Self { zone: TimeZone::UTC, ..self.clone() }.gaps(Timestamp::UNIX_EPOCH)
    }

    fn gaps(&self, from: Timestamp) -> impl Iterator<Item = SignedDuration> + use<> {
        const TICKS: usize = 400;
        let ticks = std::iter::successors(self.next_after(from), |tick| self.next_after(*tick));
        let ticks: Vec<_> = ticks.take(TICKS).collect();
        (1..ticks.len()).map(move |index| ticks[index].duration_since(ticks[index - 1]))
    }
}

fn split_zone(line: &str) -> (Option<&str>, &str) {
    match line.strip_prefix("CRON_TZ=").or_else(|| line.strip_prefix("TZ=")) {
        Some(rest) => {
            let (zone, rule) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            (Some(zone), rule.trim())
        }
        None => (None, line),
    }
}

fn parse_rule(rule: &str) -> Result<Rule> {
    let rule = rule.to_ascii_lowercase();
    let fields = match rule.as_str() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        every if every.starts_with("@every") => return parse_period(every["@every".len()..].trim()),
        other if other.starts_with('@') => bail!("unknown shorthand; {EXAMPLE}"),
        fields => fields,
    };
    let count = fields.split_whitespace().count();
    ensure!(count == 5, "found {count} fields; {EXAMPLE}");
    ensure!(fields.is_ascii(), "found a character that is not ASCII; {EXAMPLE}");
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let cron = parser.parse(fields).map_err(|error| {
        anyhow!("{}; the fields are minute, hour, day, month and weekday", error.to_string().trim_end_matches('.'))
    })?;
    Ok(Rule::Cron(Box::new(cron)))
}

fn parse_period(text: &str) -> Result<Rule> {
    let period: SignedDuration = text.parse().map_err(|_| {
        anyhow!("{text:?} is not a duration; use h, m and s, such as 90m or 24h (there is no unit for days)")
    })?;
    ensure!(period.as_secs() >= 1, "@every needs at least 1s");
    Ok(Rule::Every(SignedDuration::from_secs(period.as_secs())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        time.parse().unwrap()
    }

    fn ticks(line: &str, from: &str, count: usize) -> Vec<String> {
        let timetable = Timetable::parse(line, None).unwrap();
        let ticks = std::iter::successors(timetable.next_after(at(from)), |tick| timetable.next_after(*tick));
        ticks.take(count).map(|tick| tick.to_string()).collect()
    }

    #[test]
    fn accepts_the_forms_that_people_write() {
        for (line, next) in [
            ("0 3 * * *", "2026-01-01T03:00:00Z"),
            ("  0\t3  * * ?\r\n", "2026-01-01T03:00:00Z"),
            ("0/10 * * * *", "2026-01-01T00:10:00Z"),
            ("0 0 * feb Mon", "2026-02-02T00:00:00Z"),
            ("0 0 15 * fri", "2026-01-02T00:00:00Z"),
            ("@Daily", "2026-01-02T00:00:00Z"),
            ("@midnight", "2026-01-02T00:00:00Z"),
            ("@every 1h30m", "2026-01-01T01:30:00Z"),
            ("@every 1.5h", "2026-01-01T01:30:00Z"),
            ("CRON_TZ=Asia/Kolkata @daily", "2026-01-01T18:30:00Z"),
            ("TZ=America/New_York 0 3 * * *", "2026-01-01T08:00:00Z"),
        ] {
            assert_eq!(ticks(line, "2026-01-01T00:00:00Z", 1), [next], "{line}");
        }
    }

    #[test]
    fn errors_name_the_cause() {
        for (line, zone, cause) in [
            ("", None, "found 0 fields"),
            ("0 0 3 * * *", None, "found 6 fields"),
            ("61 * * * *", None, "minute, hour"),
            ("0 0 30 2 *", None, "never occurs"),
            ("@every 1d", None, "no unit for days"),
            ("@every 0s", None, "at least 1s"),
            ("@fortnightly", None, "unknown shorthand"),
            ("@daily", Some("Mars/Olympus"), "unknown time zone"),
            ("CRON_TZ=UTC @daily", Some("Asia/Tokyo"), "keep one"),
        ] {
            let error = format!("{:#}", Timetable::parse(line, zone).unwrap_err());
            assert!(error.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_daily_time_fires_once_on_both_daylight_saving_days() {
        let line = "CRON_TZ=Europe/Berlin 30 2 * * *";
        assert_eq!(ticks(line, "2026-03-28T12:00:00Z", 2), ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]);
        assert_eq!(ticks(line, "2026-10-24T12:00:00Z", 2), ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]);
    }

    #[test]
    fn missed_ticks_collapse_into_the_newest() {
        let due = |line, since, now| Timetable::parse(line, None).unwrap().latest_due(at(since), at(now));
        assert_eq!(due("* * * * *", "2020-01-01T00:00:00Z", "2026-05-05T10:07:31Z"), Some(at("2026-05-05T10:07:00Z")));
        assert_eq!(due("@every 1h", "2026-01-01T00:10:00Z", "2026-01-03T05:00:00Z"), Some(at("2026-01-03T04:10:00Z")));
        assert_eq!(due("@daily", "2026-01-01T00:00:00Z", "2026-01-01T23:59:59Z"), None);
        let gap = due("CRON_TZ=Europe/Berlin 30 2 * * *", "2026-03-20T00:00:00Z", "2026-03-29T01:00:05Z");
        assert_eq!(gap, Some(at("2026-03-29T01:00:00Z")));
    }

    #[test]
    fn the_longest_gap_spans_the_weekend() {
        let weekdays = Timetable::parse("0 3 * * 1-5", None).unwrap();
        assert_eq!(weekdays.longest_gap(at("2026-01-01T00:00:00Z")), Some(SignedDuration::from_hours(72)));
    }

    #[test]
    fn arbitrary_lines_never_panic() {
        use proptest::test_runner::{Config, RngSeed, TestRunner};
        let config = Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
        let lines = "(TZ=[A-Za-z/]{0,4} )?(@every -?[0-9.]{0,22}[hmsé]|([0-9*?,/#LWé-]{1,4} ){5})";
        let outcome = TestRunner::new(config).run(&lines, |line| {
            if let Ok(timetable) = Timetable::parse(&line, None) {
                let now = at("2026-01-01T00:00:00Z");
                assert!(timetable.next_after(now).is_none_or(|next| next > now));
            }
            Ok(())
        });
        outcome.unwrap();
    }
}
