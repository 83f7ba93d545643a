//! The state of a Schedule, and its next backup.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::{Schedule, SchedulePhase};
use crate::controller::cron::Timetable;

/// The next tick: the server's word if it has spoken, else what the cron line says.
pub(crate) fn next_backup(schedule: &Schedule) -> Option<Time> {
    let status = schedule.status.clone().unwrap_or_default();
    if schedule.spec.paused || status.phase == SchedulePhase::FailedValidation {
        return None;
    }
    status.next_backup.or_else(|| {
        let zone = Some(schedule.spec.time_zone.as_str()).filter(|zone| !zone.is_empty());
        Timetable::parse(&schedule.spec.schedule, zone).ok()?.next_after(Timestamp::now()).map(Time)
    })
}

pub(crate) fn state(schedule: &Schedule) -> String {
    match schedule.status.as_ref().map(|status| status.phase).unwrap_or_default() {
        SchedulePhase::New | SchedulePhase::Enabled if schedule.spec.paused => "Paused".to_owned(),
        phase => phase.to_string(),
    }
}
