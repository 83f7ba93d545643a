//! The summary of a Schedule.

use crate::api::{self, SchedulePhase};
use crate::controller::cron::Timetable;
use crate::controller::metadata::Metadata;
use crate::tenant::Owner;

#[derive(Debug, PartialEq)]
pub(in crate::controller) struct ScheduleSummary {
    pub owner: Option<Owner>,
    pub paused: bool,
    /// Absent when the cron line is wrong.
    pub zone: Option<jiff::tz::TimeZone>,
    pub interval_seconds: Option<i64>,
    pub invalid: bool,
    pub retention: Option<api::Retention>,
    pub has_ttl: bool,
    pub test_interval_seconds: Option<u64>,
}

impl ScheduleSummary {
    pub(super) fn of(schedule: &api::Schedule) -> Self {
        let spec = &schedule.spec;
        let timetable = Timetable::parse(&spec.schedule, Some(&spec.time_zone)).ok();
        let created = schedule.created_at();
        Self {
            owner: Owner::of(schedule),
            paused: spec.paused,
            interval_seconds: timetable.as_ref().and_then(|ticks| ticks.longest_gap(created)).map(|gap| gap.as_secs()),
            zone: timetable.map(|ticks| ticks.zone().clone()),
            invalid: schedule.status.as_ref().is_some_and(|status| status.phase == SchedulePhase::FailedValidation),
            retention: spec.retention.clone().filter(|rules| *rules != api::Retention::default()),
            test_interval_seconds: spec.restore_test.as_ref().and_then(|test| Some(test.every?.get().as_secs())),
            has_ttl: spec.template.ttl.is_some_and(|ttl| !ttl.get().is_zero()),
        }
    }
}
