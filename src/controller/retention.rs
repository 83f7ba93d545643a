//! Which backups have expired. A pure function of the Backups, their Schedules and the time.
//!
//! Backups are compared in series: those of one schedule and owner in one location. Only good backups fill retention rules, so
//! a run of failures never pushes a good one out. Nor does a backup made by hand, which is in a series of its own.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::summary::{RunSummary, ScheduleSummary};
use crate::api::{Phase, Retention, Verdict};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Expiries<'a> {
    pub expired: Vec<&'a str>,
    /// When the passing of time alone can change the result.
    pub next: Option<Timestamp>,
}

/// `schedules` is keyed by the label value of each Schedule's name.
pub(super) fn find_expired<'a>(
    backups: impl Iterator<Item = (&'a str, &'a RunSummary)>,
    schedules: &BTreeMap<String, &ScheduleSummary>,
    now: Timestamp,
) -> Expiries<'a> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (name, run) in backups.filter(|(_, run)| run.phase.is_final() && !run.foreign) {
        // A backup that would not be restored must not displace one that would.
        let schedule = if run.untrusted { "" } else { run.schedule.as_str() };
        series.entry((schedule, run.ad_hoc, run.location.as_str(), &run.owner)).or_default().push((name, run));
    }
    let mut expiries = Expiries::default();
    for ((label, ad_hoc, _, owner), mut backups) in series {
        backups.sort_by_key(|(name, run)| std::cmp::Reverse((run.started, *name)));
        // A new namespace's rules must not delete the backups of an earlier one of its name.
        let schedule = schedules.get(label).copied().filter(|schedule| schedule.owner == *owner);
        // Without a Schedule, the label may be all that marks the backups of somebody's own cron job.
        let (by_ttl, schedule) = (label.is_empty() || (ad_hoc && schedule.is_some()), schedule.filter(|_| !ad_hoc));
        let kept = if by_ttl { HashSet::new() } else { kept(&backups, schedule) };
        for (name, run) in backups.into_iter().filter(|(name, _)| !kept.contains(name)) {
            match expiry(run, schedule) {
                Some(time) if time <= now => expiries.expired.push(name),
                Some(time) => expiries.next = Some(expiries.next.map_or(time, |next| next.min(time))),
                None => {}
            }
        }
    }
    expiries
}

fn is_good(run: &RunSummary) -> bool {
    run.phase == Phase::Completed && !run.failed_verification() && !run.verify_pending
}

/// When a backup that no rule keeps expires.
fn expiry(run: &RunSummary, schedule: Option<&ScheduleSummary>) -> Option<Timestamp> {
    // A Missing backup is an alarm, which only a person may turn off.
    if run.keep_forever || run.verify_pending || run.phase == Phase::Missing {
        return None;
    }
    match schedule {
        Some(ScheduleSummary { retention: Some(_), zone: None, .. }) => None,
        Some(ScheduleSummary { retention: Some(_), has_ttl: false, .. }) if is_good(run) => Some(Timestamp::MIN),
        // Its rules are not known here, as in a new cluster that has only synced the bucket.
        None if run.retained && run.phase == Phase::Completed => None,
        _ => run.expires,
    }
}

/// The backups of a series, newest first, that stay whatever their TTL.
fn kept<'a>(backups: &[(&'a str, &RunSummary)], schedule: Option<&ScheduleSummary>) -> HashSet<&'a str> {
    let good: Vec<_> = backups.iter().filter(|(_, run)| is_good(run)).collect();
    // A schedule that only ever partly succeeds keeps its newest too.
    let newest_stored = backups.iter().find(|(_, run)| run.is_stored());
    // A verification also fails when the store or the key is merely unreachable, so it must not make a backup expire.
    let completed: Vec<_> = backups.iter().filter(|(_, run)| run.phase == Phase::Completed).collect();
    let newest = [good.first().copied(), completed.first().copied(), newest_stored];
    let mut kept: HashSet<_> = newest.into_iter().flatten().map(|(name, _)| *name).collect();
    // These are known to restore, which the newer ones are not.
    for verdicts in [&[Verdict::Passed][..], &[Verdict::Passed, Verdict::PartlyPassed]] {
        let passed = |run: &RunSummary| run.tested.as_ref().is_some_and(|test| verdicts.contains(&test.verdict));
        // A test also fails for a mistake in a check, or for want of room, so it must not make a backup expire.
        let once_passed =
            |run: &RunSummary| run.tested.as_ref().is_some_and(|test| verdicts.contains(&test.best_verdict));
        let whole = || backups.iter().filter(|(_, run)| run.is_stored() && !run.damaged);
        kept.extend(whole().find(|(_, run)| passed(run)).map(|(name, _)| *name));
        kept.extend(whole().find(|(_, run)| once_passed(run)).map(|(name, _)| *name));
    }
    if let Some(ScheduleSummary { retention: Some(rules), zone: Some(zone), .. }) = schedule {
        for candidates in [good, completed] {
            let times: Vec<_> = candidates.iter().map(|(_, run)| run.started.unwrap_or_default()).collect();
            kept.extend(wanted_by_rules(&times, rules, zone).into_iter().map(|index| candidates[index].0));
        }
    }
    kept
}

/// Each rule keeps the newest backup of each of its latest periods that have one.
fn wanted_by_rules(newest_first: &[Timestamp], rules: &Retention, zone: &TimeZone) -> Vec<usize> {
    let mut wanted: Vec<usize> = (0..newest_first.len()).take(rules.keep_last as usize).collect();
    for (count, period) in [
        (rules.keep_hourly, "%Y-%j %H %z"),
        (rules.keep_daily, "%Y-%j"),
        (rules.keep_weekly, "%G-%V"),
        (rules.keep_monthly, "%Y-%m"),
        (rules.keep_yearly, "%Y"),
    ] {
        let mut seen = HashSet::new();
        let periods = newest_first.iter().map(|time| time.to_zoned(zone.clone()).strftime(period).to_string());
        let firsts = periods.enumerate().filter_map(|(index, period)| seen.insert(period).then_some(index));
        wanted.extend(firsts.take(count as usize));
    }
    wanted
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    const DAY: i64 = 86400;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Named after its start time, with a TTL of 30 days.
    fn backup(start: i64, phase: Phase) -> (String, RunSummary) {
        let (started, expires) = (Some(at(start)), Some(at(start + 30 * DAY)));
        (at(start).to_string(), RunSummary { phase, started, expires, schedule: "s".into(), ..RunSummary::default() })
    }

    fn schedule(retention: Option<Retention>) -> ScheduleSummary {
        let zone = Some(TimeZone::UTC);
        ScheduleSummary {
            owner: None,
            paused: false,
            zone,
            interval_seconds: None,
            invalid: false,
            retention,
            has_ttl: false,
            test_interval_seconds: None,
        }
    }

    fn survivors(backups: &[(String, RunSummary)], schedule: Option<&ScheduleSummary>, now: i64) -> Vec<String> {
        let schedules = schedule.map(|schedule| ("s".to_owned(), schedule)).into_iter().collect();
        let expiries = find_expired(backups.iter().map(|(name, run)| (name.as_str(), run)), &schedules, at(now));
        backups.iter().map(|(name, _)| name.clone()).filter(|name| !expiries.expired.contains(&name.as_str())).collect()
    }

    fn days(names: Vec<String>) -> Vec<String> {
        names.into_iter().map(|name| name[..10].to_owned()).collect()
    }

    #[test]
    fn rules_keep_the_newest_of_each_period_past_the_default_ttl() {
        let daily: Vec<_> = (0..400).map(|day| backup(day * DAY, Phase::Completed)).collect();
        let rules =
            Retention { keep_daily: 2, keep_weekly: 2, keep_monthly: 3, keep_yearly: 5, ..Retention::default() };
        let kept = days(survivors(&daily, Some(&schedule(Some(rules))), 400 * DAY));
        assert_eq!(kept, ["1970-12-31", "1971-01-31", "1971-02-03", "1971-02-04"]);
    }

    #[test]
    fn days_begin_in_the_schedules_zone() {
        let backups = [backup(14 * 3600, Phase::Completed), backup(16 * 3600, Phase::Completed)];
        let mut schedule = schedule(Some(Retention { keep_daily: 2, ..Retention::default() }));
        assert_eq!(survivors(&backups, Some(&schedule), DAY).len(), 1);
        schedule.zone = TimeZone::get("Asia/Tokyo").ok();
        assert_eq!(survivors(&backups, Some(&schedule), DAY).len(), 2);
    }

    #[test]
    fn the_newest_good_backup_outlives_its_ttl_and_later_failures() {
        let phases = [Phase::Completed, Phase::Completed, Phase::Completed, Phase::PartiallyFailed, Phase::Failed];
        let mut backups: Vec<_> = (0..).zip(phases).map(|(day, phase)| backup(day * DAY, phase)).collect();
        backups[2].1.verified = Some((at(0), false));
        let left = |backups: &[_]| days(survivors(backups, Some(&schedule(None)), 999 * DAY));
        assert_eq!(left(&backups), ["1970-01-02", "1970-01-03", "1970-01-04"]);
        backups.iter_mut().for_each(|(_, run)| run.verified = Some((at(0), false)));
        assert_eq!(left(&backups), ["1970-01-03", "1970-01-04"]);
    }

    #[test]
    fn the_newest_backup_that_passed_a_restore_test_stays() {
        let verdicts = [Verdict::Passed, Verdict::Passed, Verdict::PartlyPassed, Verdict::Failed, Verdict::Failed];
        let mut backups = [0, 1, 2, 3, 4].map(|day| backup(day * DAY, Phase::Completed));
        for ((_, run), verdict) in backups.iter_mut().zip(verdicts) {
            run.tested = Some(Box::new(crate::api::TestResult { verdict, ..Default::default() }));
        }
        let schedule = schedule(Some(Retention { keep_last: 1, ..Retention::default() }));
        assert_eq!(days(survivors(&backups, Some(&schedule), 999 * DAY)), ["1970-01-02", "1970-01-03", "1970-01-05"]);
    }

    #[test]
    fn a_backup_that_has_passed_does_not_expire_for_failing_a_later_test() {
        let mut status = crate::api::BackupStatus::default();
        for (name, verdict) in [("a", Verdict::Passed), ("b", Verdict::Failed), ("c", Verdict::Failed)] {
            status.set_tested(&crate::api::TestResult { name: name.to_owned(), verdict, ..Default::default() });
        }
        assert_eq!(status.test.as_ref().map(|test| test.verdict), Some(Verdict::Failed));
        let mut backups = [0, 1, 2].map(|day| backup(day * DAY, Phase::Completed));
        backups[0].1.tested = status.test.map(Box::new);
        assert_eq!(days(survivors(&backups, Some(&schedule(None)), 999 * DAY)), ["1970-01-01", "1970-01-03"]);
    }

    #[test]
    fn a_failed_verification_keeps_a_stand_in_and_deletes_nothing() {
        let mut backups = [0, 1, 2, 40].map(|day| backup(day * DAY, Phase::Completed));
        backups[2].1.verified = Some((at(0), false));
        let schedule = schedule(Some(Retention { keep_monthly: 2, ..Retention::default() }));
        assert_eq!(days(survivors(&backups, Some(&schedule), 999 * DAY)), ["1970-01-02", "1970-01-03", "1970-02-10"]);
    }

    #[test]
    fn a_backup_made_by_hand_displaces_none_and_goes_at_its_ttl() {
        let mut backups = [0, 3600].map(|start| backup(start, Phase::Completed));
        backups[1].1.ad_hoc = true;
        let schedule = schedule(Some(Retention { keep_daily: 7, ..Retention::default() }));
        assert_eq!(survivors(&backups, Some(&schedule), DAY).len(), 2);
        assert_eq!(survivors(&backups, Some(&schedule), 31 * DAY), [backups[0].0.clone()]);
    }

    #[test]
    fn a_missing_backup_neither_expires_nor_counts() {
        let backups = [backup(0, Phase::Completed), backup(DAY, Phase::Missing)];
        let schedule = schedule(Some(Retention { keep_last: 1, ..Retention::default() }));
        assert_eq!(survivors(&backups, Some(&schedule), 999 * DAY).len(), 2);
    }

    #[test]
    fn an_untrusted_backup_displaces_none() {
        let mut backups = [0, DAY].map(|start| backup(start, Phase::Completed));
        backups[1].1.untrusted = true;
        let schedule = schedule(Some(Retention { keep_last: 1, ..Retention::default() }));
        assert_eq!(survivors(&backups, Some(&schedule), 999 * DAY), [backups[0].0.clone()]);
    }

    #[test]
    fn a_missing_schedule_expires_nothing_that_its_rules_governed() {
        let mut backups: Vec<_> = (0..3).map(|day| backup(day * DAY, Phase::Completed)).collect();
        backups[0].1.retained = true;
        assert_eq!(days(survivors(&backups, None, 999 * DAY)), ["1970-01-01", "1970-01-03"]);
    }

    #[test]
    fn another_programs_backups_neither_expire_nor_count() {
        let mut backups: Vec<_> = (0..3).map(|day| backup(day * DAY, Phase::Completed)).collect();
        (backups[0].1.foreign, backups[2].1.foreign) = (true, true);
        assert_eq!(survivors(&backups, Some(&schedule(None)), 999 * DAY).len(), 3);
    }

    #[test]
    fn an_ad_hoc_backup_goes_at_its_ttl_unless_kept() {
        let (name, run) = backup(0, Phase::Completed);
        let mut run = RunSummary { schedule: String::new(), ..run };
        let expiries = |run: &RunSummary, now| {
            let expiries = find_expired([(name.as_str(), run)].into_iter(), &BTreeMap::new(), at(now));
            (expiries.expired.len(), expiries.next)
        };
        assert_eq!(expiries(&run, DAY), (0, Some(at(30 * DAY))));
        assert_eq!(expiries(&run, 30 * DAY), (1, None));
        run.keep_forever = true;
        assert_eq!(expiries(&run, 30 * DAY), (0, None));
    }

    #[test]
    fn pruning_after_every_backup_keeps_what_pruning_once_would() {
        let config = Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 64, ..Config::default() };
        let history = prop::collection::vec((1..20 * DAY, prop::bool::weighted(0.7)), 1..40);
        let outcome = TestRunner::new(config).run(&(history, prop::array::uniform6(0..4u32)), |(history, counts)| {
            let [keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly, keep_yearly] = counts;
            let rules = Retention { keep_last, keep_hourly, keep_daily, keep_weekly, keep_monthly, keep_yearly };
            let schedule = schedule(Some(rules));
            let (mut now, mut all, mut pruned, mut newest_good) = (0, Vec::new(), Vec::new(), None);
            for (gap, good) in history {
                now += gap;
                let phase = if good { Phase::Completed } else { Phase::Failed };
                all.push(backup(now, phase));
                pruned.push(backup(now, phase));
                newest_good = good.then(|| at(now).to_string()).or(newest_good);
                let kept = survivors(&pruned, Some(&schedule), now);
                pruned.retain(|(name, _)| kept.contains(name));
                prop_assert!(newest_good.as_ref().is_none_or(|name| kept.contains(name)));
            }
            prop_assert_eq!(survivors(&pruned, Some(&schedule), now), survivors(&all, Some(&schedule), now));
            Ok(())
        });
        outcome.unwrap();
    }
}
