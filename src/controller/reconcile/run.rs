//! Backups and Restores: launch one Job, and see that every run reaches a final phase with its cause.
//!
//! A runner writes its own result. When it cannot, `finalize` cleans up and writes it. The controller itself ends
//! only a run that never started, or whose `finalize` could not run.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{RESTORE_ONLY, location_of};
use crate::api::{self, Phase, RunStatus, condition, labels};
use crate::controller::context::{Context, after};
use crate::controller::job::state::JobState;
use crate::controller::job::{Launcher, Standing, Task, Verb};
use crate::controller::object::{Kind, Object};
use crate::controller::view::RunView;
use crate::json::merge_patch;
use crate::run::Locations;

/// Annotation on a run: the name of its Job. It tells a Job that was deleted from one that was never made.
const JOB: &str = "ark.heptio.com/job";
/// How long a runner has to wind up by itself once its object is deleted.
const DELETION_GRACE: Duration = Duration::from_secs(300);

/// What is known of a run besides its own fields.
#[derive(Debug, Default)]
struct Facts {
    job: Option<JobState>,
    /// A Job was made, and nothing shows that another runner has the claim.
    launched: bool,
    pod_alive: bool,
    /// The reason that an earlier pass gave to `finalize`.
    finalizing: Option<String>,
    /// The heartbeat timeout, if it has passed.
    silent_for: Option<api::Duration>,
    deletion_overdue: bool,
}

#[derive(Debug, PartialEq)]
enum Step {
    Rest,
    Start,
    /// Say that its Job exists, and what keeps that from starting.
    AwaitClaim(Option<String>),
    /// Keep the object from vanishing while its runner works.
    Hold,
    /// Another runner has the claim, so the fate of the Job says nothing.
    Disown,
    Finalize(String),
    End(Phase, String),
}

fn decide(run: &RunView, facts: Facts) -> Step {
    match run.phase {
        _ if run.synced => Step::Rest,
        Phase::New => decide_new(run, facts),
        Phase::InProgress => decide_in_progress(facts),
        _ => Step::Rest,
    }
}

fn decide_new(run: &RunView, facts: Facts) -> Step {
    match facts.job {
        _ if run.deleted_at.is_some() => Step::End(Phase::Cancelled, "deleted before it started".to_owned()),
        _ if run.cancel => Step::End(Phase::Cancelled, "cancelled before it started".to_owned()),
        None if facts.launched => Step::End(Phase::Failed, "its Job was deleted before the run started".to_owned()),
        None if run.manual => Step::Rest,
        None => Step::Start,
        Some(JobState::Starting { obstacle, .. }) => Step::AwaitClaim(obstacle),
        Some(JobState::Running) => Step::AwaitClaim(None),
        Some(JobState::Stuck(cause) | JobState::Ended { cause, .. }) => Step::End(Phase::Failed, cause),
    }
}

fn decide_in_progress(facts: Facts) -> Step {
    if let Some(reason) = facts.finalizing {
        return Step::Finalize(reason);
    }
    match (facts.job, facts.silent_for) {
        (Some(JobState::Ended { cause, claimed: true }), _) => Step::Finalize(cause),
        (None, _) if facts.launched && !facts.pod_alive => Step::Finalize("its Job was deleted".to_owned()),
        (_, Some(timeout)) => {
            Step::Finalize(format!("the runner sent no heartbeat for {timeout}; its process or node is gone"))
        }
        _ if facts.deletion_overdue => Step::Finalize("the object was deleted, and its runner did not stop".to_owned()),
        (Some(JobState::Stuck(_) | JobState::Ended { .. }), _) if facts.launched => Step::Disown,
        _ => Step::Hold,
    }
}

pub(super) async fn reconcile(cx: &mut Context, object: &mut Object) -> Result<()> {
    if !is_over(cx, object) {
        let facts = gather(cx, object).await?;
        let Some(run) = cx.world.run(&object.key) else { return Ok(()) };
        match decide(run, facts) {
            Step::Rest => {}
            Step::Start => start(cx, object).await?,
            Step::AwaitClaim(obstacle) => await_claim(cx, object, obstacle).await?,
            Step::Hold => set_finalizers(cx, object, true).await?,
            Step::Disown => cx.update(object, json!({"metadata": {"annotations": {JOB: null}}})).await?,
            Step::Finalize(reason) => finalize(cx, object, reason).await?,
            Step::End(phase, reason) => end(cx, object, phase, &reason).await?,
        }
    }
    if is_over(cx, object) { set_finalizers(cx, object, false).await } else { Ok(()) }
}

fn is_over(cx: &Context, object: &Object) -> bool {
    cx.world.run(&object.key).is_none_or(|run| run.phase.is_final() || run.synced)
}

fn task<'a>(cx: &Context, object: &'a Object) -> Task<'a> {
    let verb = if object.key.kind == Kind::Backup { Verb::Backup } else { Verb::Restore };
    let mut options: api::JobOptions = serde_json::from_value(object.json["spec"]["job"].clone()).unwrap_or_default();
    options.timeout = options.timeout.filter(|own| !own.get().is_zero()).or(Some(cx.options.settings.job_timeout));
    Task { options, ..Task::new(verb, object, location_of(cx, &object.key)) }
}

async fn gather(cx: &mut Context, object: &Object) -> Result<Facts> {
    let (key, name) = (&object.key, task(cx, object).job_name(0));
    let launched = object.annotation(JOB) == Some(&name);
    if launched && cx.job_state(&name).is_none() {
        cx.fetch(&Kind::Job.named(&name)).await?; // the cache may lag
    }
    let job = cx.inspect_job(&name).await?;
    let timeout = cx.options.settings.heartbeat_timeout;
    let heard = cx.world.get(key).map(|entry| entry.heard).max(cx.health.last_failure());
    let time_left = timeout.get().saturating_sub(heard.map_or(Duration::ZERO, |heard| heard.elapsed()));
    if !time_left.is_zero() && object.text("status/phase") == Phase::InProgress.as_str() {
        cx.wake(key, time_left);
    }
    let deleted_at = object.meta.deletion_timestamp.as_ref().map(|time| time.0);
    let deletion_overdue = deleted_at.is_some_and(|time: Timestamp| cx.is_due(key, after(time, DELETION_GRACE)));
    let mut finalizers = cx.world.jobs().filter(|(_, job)| job.verb == Some(Verb::Finalize));
    Ok(Facts {
        job,
        launched,
        pod_alive: cx.world.pods_of(&name).iter().any(|pod| pod.alive),
        finalizing: finalizers.find(|(_, job)| job.object_uid == object.uid()).map(|(_, job)| job.reason.clone()),
        silent_for: time_left.is_zero().then_some(timeout),
        deletion_overdue,
    })
}

async fn start(cx: &mut Context, object: &mut Object) -> Result<()> {
    match prepare(cx, object).await? {
        Err(errors) => return cx.edit_status(object, |status: &mut RunStatus| status.reject(&errors)).await,
        Ok(defaults) if defaults == json!({}) => {}
        Ok(defaults) => cx.update(object, json!({"spec": defaults})).await?,
    }
    set_finalizers(cx, object, true).await?;
    match cx.drive(&task(cx, object)).await? {
        Standing::Launched(obstacle) => await_claim(cx, object, obstacle).await,
        Standing::Failed(cause) => end(cx, object, Phase::Failed, &cause).await,
        Standing::Queued => {
            let limit = cx.options.max_concurrent_jobs;
            let message = format!("waiting for an earlier run to end (--max-concurrent-jobs is {limit})");
            set_queued(cx, object, true, "WaitingForSlot", &message).await
        }
    }
}

/// Validates as the runner will, so that a bad spec costs no pod. Returns the defaults to write, as a patch.
async fn prepare(cx: &Context, object: &Object) -> Result<Result<Value, Vec<String>>> {
    let is_backup = object.key.kind == Kind::Backup;
    if is_backup && cx.options.restore_only {
        return Ok(Err(vec![format!("backups are switched off: {RESTORE_ONLY}")]));
    }
    let (locations, settings) = (Locations::load(&cx.cluster, &cx.namespace).await?, &cx.options.settings);
    Ok(if is_backup {
        let backup: api::Backup = object.parse()?;
        crate::backup::prepare(&backup, &locations, settings).map(|spec| merge_patch(&json!(backup.spec), &json!(spec)))
    } else {
        // The runner writes a Restore's defaults, since it takes the bucket to find a schedule's latest backup.
        crate::restore::prepare(&object.parse()?, &locations, settings).map(|_| json!({}))
    })
}

async fn await_claim(cx: &mut Context, object: &mut Object, obstacle: Option<String>) -> Result<()> {
    let name = task(cx, object).job_name(0);
    if matches!(cx.launcher, Launcher::Jobs(_)) && object.annotation(JOB) != Some(&name) {
        *object = cx.patch(&object.key, json!({"metadata": {"annotations": {JOB: name}}})).await?;
        // That reply may be the first news of a quick runner's claim.
        if cx.world.run(&object.key).is_some_and(|run| run.phase != Phase::New) {
            cx.wake(&object.key, Duration::ZERO);
            return Ok(());
        }
    }
    match obstacle {
        Some(obstacle) => set_queued(cx, object, true, "WaitingForPod", &obstacle).await,
        None if object.json["status"]["conditions"].is_null() => Ok(()),
        None => set_queued(cx, object, false, "Launched", &format!("launched {name}")).await,
    }
}

async fn set_queued(cx: &mut Context, object: &mut Object, queued: bool, reason: &str, message: &str) -> Result<()> {
    let edit = |status: &mut RunStatus| {
        status.phase = Some(Phase::New);
        api::set_condition(&mut status.conditions, condition::QUEUED, queued, reason, message);
    };
    cx.edit_status(object, edit).await
}

async fn finalize(cx: &mut Context, object: &mut Object, reason: String) -> Result<()> {
    set_finalizers(cx, object, true).await?;
    let run = task(cx, object);
    let runner = run.job_name(0);
    // The run's own limits and placement may be what killed it, so only its tolerations carry over.
    let options = api::JobOptions { tolerations: run.options.tolerations.clone(), ..Default::default() };
    let standing = cx.drive(&Task { verb: Verb::Finalize, options, reason: reason.clone(), ..run }).await?;
    if !matches!(cx.job_state(&runner), Some(JobState::Ended { .. })) {
        cx.stop_job(&runner).await?;
    }
    if let Standing::Failed(cause) = standing {
        let reason = format!("{reason}. Cleaning up failed too, so post hooks may be owed and helpers left: {cause}");
        end(cx, object, Phase::Failed, &reason).await?;
    }
    Ok(())
}

async fn end(cx: &mut Context, object: &mut Object, phase: Phase, reason: &str) -> Result<()> {
    cx.edit_status(object, |status: &mut RunStatus| status.finish(phase, reason)).await?;
    cx.stop_jobs_of(object).await
}

pub(super) async fn reject_malformed(cx: &mut Context, object: &mut Object, error: String) -> Result<()> {
    if matches!(object.text("status/phase"), "" | "New") && !object.is_marked(labels::SYNCED) {
        cx.edit_status(object, |status: &mut RunStatus| status.reject(&[error])).await?;
    }
    set_finalizers(cx, object, false).await
}

/// Adds or removes our finalizer. The one that early releases left goes either way, as nothing else would remove it.
async fn set_finalizers(cx: &mut Context, object: &mut Object, hold: bool) -> Result<()> {
    let mut wanted: Vec<&str> = object.finalizers().iter().map(String::as_str).collect();
    wanted.retain(|name| *name != labels::OLD_GC_FINALIZER && (hold || *name != labels::RUN_FINALIZER));
    // The API server accepts no new finalizer on an object that is being deleted.
    if hold && !wanted.contains(&labels::RUN_FINALIZER) && object.meta.deletion_timestamp.is_none() {
        wanted.push(labels::RUN_FINALIZER);
    }
    if wanted == object.finalizers() {
        return Ok(());
    }
    let patch = json!({"metadata": {"finalizers": wanted}});
    cx.update(object, patch).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running() -> RunView {
        RunView { phase: Phase::InProgress, ..RunView::default() }
    }

    fn with_job(job: JobState) -> Facts {
        Facts { job: Some(job), launched: true, ..Facts::default() }
    }

    fn ended(claimed: bool) -> Facts {
        with_job(JobState::Ended { cause: "OOMKilled".into(), claimed })
    }

    #[test]
    fn only_a_plain_new_run_starts() {
        let new = RunView::default;
        assert_eq!(decide(&new(), Facts::default()), Step::Start);
        assert_eq!(decide(&RunView { manual: true, ..new() }, Facts::default()), Step::Rest);
        assert_eq!(decide(&RunView { synced: true, ..new() }, Facts::default()), Step::Rest);
        assert_eq!(decide(&new(), with_job(JobState::Running)), Step::AwaitClaim(None));
        let cancelled = decide(&RunView { cancel: true, manual: true, ..new() }, Facts::default());
        assert!(matches!(cancelled, Step::End(Phase::Cancelled, _)));
    }

    #[test]
    fn a_dead_job_is_finalized_only_if_the_run_had_started() {
        assert_eq!(decide(&RunView::default(), ended(true)), Step::End(Phase::Failed, "OOMKilled".into()));
        assert_eq!(decide(&running(), ended(true)), Step::Finalize("OOMKilled".into()));
        assert_eq!(decide(&RunView { phase: Phase::Completed, ..running() }, ended(true)), Step::Rest);
    }

    #[test]
    fn a_run_claimed_by_hand_outlives_its_job_but_not_its_heartbeat() {
        assert_eq!(decide(&running(), ended(false)), Step::Disown);
        assert_eq!(decide(&running(), with_job(JobState::Stuck("no image".into()))), Step::Disown);
        assert_eq!(decide(&running(), Facts::default()), Step::Hold);
        let silent = Facts { silent_for: Some(api::Duration::from_secs(60)), ..Facts::default() };
        assert!(matches!(decide(&running(), silent), Step::Finalize(reason) if reason.contains("heartbeat")));
    }

    #[test]
    fn finalize_waits_for_a_deleted_jobs_pod_to_stop() {
        let deleted = |pod_alive| Facts { launched: true, pod_alive, ..Facts::default() };
        assert_eq!(decide(&running(), deleted(true)), Step::Hold);
        assert_eq!(decide(&running(), deleted(false)), Step::Finalize("its Job was deleted".into()));
    }
}
