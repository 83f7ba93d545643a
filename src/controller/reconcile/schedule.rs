//! Schedules: one Backup per tick.
//!
//! A Backup is named after its tick, so a tick that is acted on twice still makes one.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::runtime::events::EventType::{Normal, Warning};

use crate::api::{self, ConcurrencyPolicy, SchedulePhase, ScheduleStatus, condition::READY, labels};
use crate::cluster::{ApiError, Patch};
use crate::controller::context::{Context, until};
use crate::controller::cron::Timetable;
use crate::controller::key::{Key, Kind, name_prefix};
use crate::controller::metadata::Metadata;
use crate::controller::options::RESTORE_ONLY;
use crate::controller::summary::{SCHEDULE_VERIFY_TOKEN, Summarize};
use crate::controller::tenant_limits;
use crate::tenant::Owner;

/// Everything that is wrong with a Schedule. Locations may come and go, so each Backup checks its own.
pub(crate) fn validate(spec: &api::ScheduleSpec) -> Vec<String> {
    let cron = Timetable::parse(&spec.schedule, Some(&spec.time_zone)).err().map(|error| format!("{error:#}"));
    let cancel = spec.template.cancel.then(|| "template: cancel would stop every backup; use paused".to_owned());
    let empty = (spec.retention == Some(api::Retention::default()))
        .then(|| "retention has no rule; set one such as keepLast, or remove it to expire by ttl".to_owned());
    let deadline = (spec.starting_deadline_seconds == Some(0))
        .then(|| "startingDeadlineSeconds is 0, which would skip ticks; remove it or raise it".to_owned());
    let template = crate::backup::validate(&spec.template).into_iter().map(|error| format!("template: {error}"));
    let test = spec.restore_test.iter().flat_map(|test| {
        let unset =
            test.every.is_none_or(|every| every.get().as_secs() == 0).then(|| "set every, such as 168h".to_owned());
        unset.into_iter().chain(crate::restore_test::validate_options(&test.options))
    });
    let test = test.map(|error| format!("restoreTest: {error}"));
    [cron, cancel, empty, deadline].into_iter().flatten().chain(template).chain(test).collect()
}

/// A Backup from the template of `schedule`, named after `time`.
pub(crate) fn backup_from(schedule: &api::Schedule, time: Timestamp) -> api::Backup {
    let (name, spec) = (schedule.name_any(), &schedule.spec);
    let mut backup = api::Backup::new(&backup_name(&name, time), spec.template.clone());
    backup.metadata.namespace = schedule.namespace();
    let own_labels = &spec.template.metadata.labels;
    *backup.labels_mut() = if own_labels.is_empty() { schedule.labels() } else { own_labels }.clone();
    backup.labels_mut().insert(labels::SCHEDULE_NAME.to_owned(), labels::value(&name));
    Owner::of(schedule).iter().for_each(|owner| owner.mark(&mut backup));
    let annotations = backup.annotations_mut();
    annotations.clone_from(schedule.annotations());
    // With these, the tool that applied the Schedule would take the Backup for its own, and prune it.
    annotations.retain(|key, _| !key.starts_with("kubectl.kubernetes.io/") && key != "argocd.argoproj.io/tracking-id");
    annotations.retain(|key, _| ![labels::COPY, labels::COPY_OF, labels::COPY_OF_GENERATION].contains(&key.as_str()));
    if spec.verify {
        annotations.insert(labels::VERIFY.to_owned(), SCHEDULE_VERIFY_TOKEN.to_owned());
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

pub(super) async fn reconcile(cx: &mut Context, schedule: &mut api::Schedule) -> Result<()> {
    let (spec, mut status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    let refused = schedule.annotation(labels::REFUSED).map(|errors| errors.lines().map(str::to_owned).collect());
    status.validation_errors =
        refused.unwrap_or_else(|| validate(spec)).iter().take(20).map(|error| api::clip(error, 320)).collect();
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
        let (reason, message) = advance(cx, schedule, &mut status).await?;
        super::restore_test::create_if_due(cx, schedule, &mut status).await?;
        (true, reason, message)
    };
    api::set_condition(&mut status.conditions, READY, ready, reason, &message);
    cx.update_status(schedule, |schedule| schedule.status = Some(status)).await?;
    if ready && schedule.spec.skip_immediately == Some(true) {
        cx.update(schedule, |schedule| schedule.spec.skip_immediately = Some(false)).await?;
    }
    Ok(())
}

/// Deals with a due tick and sets the timer for the next. Returns the reason and message of the Ready condition.
async fn advance(
    cx: &mut Context,
    schedule: &api::Schedule,
    status: &mut ScheduleStatus,
) -> Result<(&'static str, String)> {
    let (key, spec, now) = (&schedule.key(), &schedule.spec, api::now().0);
    let timetable = Timetable::parse(&spec.schedule, Some(&spec.time_zone))?;
    let due = timetable.latest_due(settled_until(status, schedule.created_at()), now);
    let running = running_backups(cx, &key.name, due);
    let mut state = ("Enabled", String::new());
    match decide(spec, status, due, !running.is_empty(), now) {
        Step::Wait => {}
        Step::Skip => status.last_skipped = Some(Time(now)),
        Step::Missed(tick) => {
            cx.event(
                key,
                Warning,
                "MissedTick",
                &format!("skipped the tick of {tick}: startingDeadlineSeconds has passed"),
            );
            status.last_skipped = Some(Time(tick));
        }
        Step::Blocked => state = ("WaitingForBackup", format!("a backup is due, and waits for {} to end", running[0])),
        Step::Fire(_)
            if let Some(message) = tenant_limits::is_full(&cx.cache, Kind::Backup, Owner::of(schedule).as_ref()) =>
        {
            cx.wake(key, Duration::from_secs(60));
            state = ("BackupRefused", message);
        }
        Step::Fire(tick) => match fire(cx, schedule, tick, &running).await {
            Ok(()) => status.last_backup = Some(Time(tick)),
            Err(ApiError { code: 400 | 403 | 422, message, .. }) => {
                cx.event(key, Warning, "BackupRefused", &message);
                cx.wake(key, Duration::from_secs(60));
                state = ("BackupRefused", message);
            }
            Err(error) => return Err(error.into()),
        },
    }
    let since = settled_until(status, schedule.created_at()).max(due.unwrap_or(Timestamp::MIN));
    status.next_backup = timetable.next_after(since).map(Time);
    if let Some(next) = &status.next_backup {
        cx.wake(key, until(next.0));
    }
    Ok(state)
}

/// The schedule's unfinished backups, less the one for the due tick, which a controller that then died may have made.
fn running_backups(cx: &Context, schedule: &str, due: Option<Timestamp>) -> Vec<Key> {
    let (label, own) = (labels::value(schedule), due.map(|tick| backup_name(schedule, tick)));
    let backups = cx.cache.runs(Kind::Backup).filter(|(key, _, run)| {
        // Whoever made a manual one by hand may never come back to run it.
        let is_abandoned = run.ad_hoc && run.manual && run.phase == api::Phase::New;
        let is_under_way = !run.phase.is_final() && !is_abandoned;
        is_under_way && !run.synced && run.schedule == label && Some(&key.name) != own.as_ref()
    });
    backups.map(|(key, ..)| key.clone()).collect()
}

async fn fire(cx: &mut Context, schedule: &api::Schedule, tick: Timestamp, running: &[Key]) -> Result<(), ApiError> {
    if schedule.spec.concurrency_policy == ConcurrencyPolicy::Replace {
        for key in running {
            if cx.cache.run(key).is_some_and(|run| run.ad_hoc) {
                continue;
            }
            if let Some(mut backup) = cx.read_valid::<api::Backup>(&key.name).await? {
                cx.patch(&mut backup, Patch::OBJECT, |backup| backup.spec.cancel = true).await?;
            }
        }
    }
    let mut backup = backup_from(schedule, tick);
    let retained = schedule.spec.retention.as_ref().map(|_| (labels::RETAINED.to_owned(), "true".to_owned()));
    let tick = (labels::TICK.to_owned(), backup.name_any());
    backup.annotations_mut().extend(retained.into_iter().chain([tick]));
    if cx.create(&backup).await? {
        cx.event(&schedule.key(), Normal, "Fired", &format!("created Backup {}", backup.name_any()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
