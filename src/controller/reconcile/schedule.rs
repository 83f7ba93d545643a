//! Schedules: one Backup per tick.
//!
//! A Backup is named after its tick, so a tick that is acted on twice still makes one.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;

use super::RESTORE_ONLY;
use crate::api::{self, ConcurrencyPolicy, SchedulePhase, ScheduleStatus, condition::READY, labels};
use crate::controller::context::{Context, refusal};
use crate::controller::cron::Timetable;
use crate::controller::object::{Key, Kind, Object, name_prefix};

/// The [`labels::VERIFY`] token with which a Schedule asks for verification.
pub(in crate::controller) const VERIFY_TOKEN: &str = "schedule";

/// Everything that is wrong with a Schedule. Locations may come and go, so each Backup checks its own.
pub(crate) fn validate(spec: &api::ScheduleSpec) -> Vec<String> {
    let cron = Timetable::parse(&spec.schedule, Some(&spec.time_zone)).err().map(|error| format!("{error:#}"));
    let cancel = spec.template.cancel.then(|| "template: cancel would stop every backup; use paused".to_owned());
    let empty = (spec.retention == Some(api::Retention::default()))
        .then(|| "retention has no rule; set one such as keepLast, or remove it to expire by ttl".to_owned());
    let deadline = (spec.starting_deadline_seconds == Some(0))
        .then(|| "startingDeadlineSeconds is 0, which would skip ticks; remove it or raise it".to_owned());
    let template = crate::backup::validate(&spec.template).into_iter().map(|error| format!("template: {error}"));
    [cron, cancel, empty, deadline].into_iter().flatten().chain(template).collect()
}

/// A Backup from the template of `schedule`, named after `time`.
pub(crate) fn backup_from(schedule: &api::Schedule, time: Timestamp) -> api::Backup {
    let (name, spec) = (schedule.name_any(), &schedule.spec);
    let mut backup = api::Backup::new(&backup_name(&name, time), spec.template.clone());
    backup.metadata.namespace = schedule.namespace();
    let own_labels = &spec.template.metadata.labels;
    *backup.labels_mut() = if own_labels.is_empty() { schedule.labels() } else { own_labels }.clone();
    backup.labels_mut().insert(labels::SCHEDULE_NAME.to_owned(), labels::value(&name));
    let annotations = backup.annotations_mut();
    annotations.clone_from(schedule.annotations());
    // With these, the tool that applied the Schedule would take the Backup for its own, and prune it.
    annotations.retain(|key, _| !key.starts_with("kubectl.kubernetes.io/") && key != "argocd.argoproj.io/tracking-id");
    if spec.verify {
        annotations.insert(labels::VERIFY.to_owned(), VERIFY_TOKEN.to_owned());
    }
    if spec.use_owner_references_in_backup == Some(true) {
        backup.owner_references_mut().extend(kube::Resource::controller_owner_ref(schedule, &()));
    }
    backup
}

fn backup_name(schedule: &str, time: Timestamp) -> String {
    let stamp = time.strftime("%Y%m%d%H%M%S");
    if schedule.len() <= 238 {
        return format!("{schedule}-{stamp}");
    }
    let label = labels::value(schedule);
    format!("{}-{}-{stamp}", name_prefix(schedule, 231), &label[label.len() - 6..])
}

#[derive(Debug, PartialEq)]
enum Step {
    Wait,
    /// Pass over every tick up to now.
    Skip,
    Missed(Timestamp),
    /// The tick stays due until the running backup ends.
    Blocked,
    Fire(Timestamp),
}

/// Ticks up to this time have been dealt with.
fn settled_until(status: &ScheduleStatus, created: Timestamp) -> Timestamp {
    [&status.last_backup, &status.last_skipped].into_iter().flatten().map(|time| time.0).fold(created, Timestamp::max)
}

fn decide(
    spec: &api::ScheduleSpec,
    status: &ScheduleStatus,
    due: Option<Timestamp>,
    busy: bool,
    now: Timestamp,
) -> Step {
    let was_off = status.conditions.iter().any(|old| old.type_ == READY && old.status == "False");
    let is_late = |tick: Timestamp| {
        spec.starting_deadline_seconds.is_some_and(|limit| now.as_second() - tick.as_second() > i64::from(limit))
    };
    match due {
        _ if was_off || spec.skip_immediately == Some(true) => Step::Skip,
        None => Step::Wait,
        Some(tick) if is_late(tick) => Step::Missed(tick),
        Some(_) if busy && spec.concurrency_policy == ConcurrencyPolicy::Forbid => Step::Blocked,
        Some(tick) => Step::Fire(tick),
    }
}

pub(super) async fn reconcile(cx: &mut Context, object: &mut Object) -> Result<()> {
    let schedule: api::Schedule = object.parse()?;
    let (spec, mut status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    status.validation_errors = validate(spec).iter().take(20).map(|error| api::clip(error, 320)).collect();
    let is_valid = status.validation_errors.is_empty();
    status.phase = if is_valid { SchedulePhase::Enabled } else { SchedulePhase::FailedValidation };
    status.next_backup = None;
    let (ready, reason, message) = if !is_valid {
        (false, "FailedValidation", status.validation_errors.join("; "))
    } else if cx.options.restore_only {
        (false, "RestoreOnly", format!("schedules are switched off: {RESTORE_ONLY}"))
    } else if spec.paused {
        (false, "Paused", String::new())
    } else {
        let (reason, message) = advance(cx, object, &schedule, &mut status).await?;
        (true, reason, message)
    };
    api::set_condition(&mut status.conditions, READY, ready, reason, &message);
    cx.edit_status(object, |old: &mut ScheduleStatus| *old = status).await?;
    if ready && spec.skip_immediately == Some(true) {
        cx.update(object, json!({"spec": {"skipImmediately": false}})).await?;
    }
    Ok(())
}

/// Deals with a due tick and sets the timer for the next. Returns the reason and message of the Ready condition.
async fn advance(
    cx: &mut Context,
    object: &Object,
    schedule: &api::Schedule,
    status: &mut ScheduleStatus,
) -> Result<(&'static str, String)> {
    let (key, spec, now) = (&object.key, &schedule.spec, api::now().0);
    let timetable = Timetable::parse(&spec.schedule, Some(&spec.time_zone))?;
    let due = timetable.latest_due(settled_until(status, object.created()), now);
    let running = running_backups(cx, &key.name, due);
    let mut state = ("Enabled", String::new());
    match decide(spec, status, due, !running.is_empty(), now) {
        Step::Wait => {}
        Step::Skip => status.last_skipped = Some(Time(now)),
        Step::Missed(tick) => {
            cx.event(
                key,
                true,
                "MissedTick",
                &format!("skipped the tick of {tick}: startingDeadlineSeconds has passed"),
            );
            status.last_skipped = Some(Time(tick));
        }
        Step::Blocked => state = ("WaitingForBackup", format!("a backup is due, and waits for {} to end", running[0])),
        Step::Fire(tick) => match fire(cx, schedule, tick, &running).await {
            Ok(()) => status.last_backup = Some(Time(tick)),
            Err(error) => {
                let Some((400 | 403 | 422, why)) = refusal(&error) else { return Err(error) };
                cx.event(key, true, "BackupRefused", why);
                cx.wake(key, Duration::from_secs(60));
                state = ("BackupRefused", why.to_owned());
            }
        },
    }
    let since = settled_until(status, object.created()).max(due.unwrap_or(Timestamp::MIN));
    status.next_backup = timetable.next_after(since).map(Time);
    if let Some(next) = &status.next_backup {
        cx.wake(key, crate::controller::context::until(next.0));
    }
    Ok(state)
}

/// The schedule's unfinished backups, less the one for the due tick, which a controller that then died may have made.
fn running_backups(cx: &Context, schedule: &str, due: Option<Timestamp>) -> Vec<Key> {
    let (label, own) = (labels::value(schedule), due.map(|tick| backup_name(schedule, tick)));
    let backups = cx.world.runs(Kind::Backup).filter(|(key, _, run)| {
        // Whoever made a manual one by hand may never come back to run it.
        let is_unclaimed = run.ad_hoc && run.manual && run.phase == api::Phase::New;
        let is_under_way = !run.phase.is_final() && !is_unclaimed;
        is_under_way && !run.synced && run.schedule == label && Some(&key.name) != own.as_ref()
    });
    backups.map(|(key, ..)| key.clone()).collect()
}

async fn fire(cx: &mut Context, schedule: &api::Schedule, tick: Timestamp, running: &[Key]) -> Result<()> {
    if schedule.spec.concurrency_policy == ConcurrencyPolicy::Replace {
        for key in running {
            if cx.world.run(key).is_some_and(|run| run.ad_hoc) {
                continue;
            }
            cx.patch(key, json!({"spec": {"cancel": true}})).await?;
        }
    }
    let mut backup = backup_from(schedule, tick);
    let retained = schedule.spec.retention.as_ref().map(|_| (labels::RETAINED.to_owned(), "true".to_owned()));
    let tick = (labels::TICK.to_owned(), backup.name_any());
    backup.annotations_mut().extend(retained.into_iter().chain([tick]));
    if cx.create(Kind::Backup, json!(backup)).await? {
        let key = Kind::Schedule.named(&schedule.name_any());
        cx.event(&key, false, "Fired", &format!("created Backup {}", backup.name_any()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn step(spec: Value, status: &ScheduleStatus, busy: bool) -> Step {
        decide(&serde_json::from_value(spec).unwrap(), status, Some(at(100)), busy, at(130))
    }

    #[test]
    fn a_due_tick_fires_unless_late_or_blocked() {
        let on = ScheduleStatus::default();
        assert_eq!(step(json!({}), &on, false), Step::Fire(at(100)));
        assert_eq!(step(json!({}), &on, true), Step::Blocked);
        assert_eq!(step(json!({"concurrencyPolicy": "Allow"}), &on, true), Step::Fire(at(100)));
        assert_eq!(step(json!({"startingDeadlineSeconds": 30}), &on, false), Step::Fire(at(100)));
        assert_eq!(step(json!({"startingDeadlineSeconds": 29}), &on, true), Step::Missed(at(100)));
        assert_eq!(step(json!({"skipImmediately": true}), &on, false), Step::Skip);
    }

    #[test]
    fn unpausing_does_not_fire() {
        let mut paused = ScheduleStatus::default();
        api::set_condition(&mut paused.conditions, READY, false, "Paused", "");
        assert_eq!(step(json!({}), &paused, false), Step::Skip);
    }

    #[test]
    fn long_schedule_names_give_legal_and_distinct_backup_names() {
        let [a, b] = ["a", "b"].map(|last| backup_name(&format!("{}{last}", "x".repeat(252)), at(0)));
        assert_eq!((a.len(), b.len()), (253, 253));
        assert_ne!(a, b);
        assert_eq!(backup_name("nightly", at(61)), "nightly-19700101000101");
    }
}
