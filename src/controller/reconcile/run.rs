//! Backups, Restores and RestoreTests: launch one Job, and see that every run reaches a final phase with its cause.
//!
//! A runner writes its own result. When it cannot, `finalize` cleans up and writes it. The controller itself ends
//! only a run that never started, or whose `finalize` could not run.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde::Deserialize;

use crate::api::{self, Phase, RunObject, RunStatus, condition, labels};
use crate::cluster::{Patch, ResourceType};
use crate::controller::context::Context;
use crate::controller::job::{self, JobState, Launcher, Subcommand, Task, TaskState};
use crate::controller::metadata::Metadata;
use crate::controller::options::RESTORE_ONLY;
use crate::controller::summary::{RunSummary, Summarize};
use crate::controller::tenant_limits;
use crate::json;
use crate::run::Locations;

/// How long a runner has to stop by itself once its object is deleted.
const DELETION_GRACE: api::Duration = api::Duration::from_secs(300);

/// What differs between the kinds of run.
pub(super) trait Run: RunObject + Summarize {
    const RUNNER_SUBCOMMAND: Subcommand;

    /// Validates as the runner will, so that a bad spec costs no pod. Returns the object with its defaults filled in.
    fn prepare(&self, locations: &Locations, cx: &Context) -> Result<Self, Vec<String>>;
}

impl Run for api::Backup {
    const RUNNER_SUBCOMMAND: Subcommand = Subcommand::Backup;

    fn prepare(&self, locations: &Locations, cx: &Context) -> Result<Self, Vec<String>> {
        if cx.options.restore_only {
            return Err(vec![format!("backups are switched off: {RESTORE_ONLY}")]);
        }
        let spec = crate::backup::prepare(self, locations, &cx.options.settings)?;
        tenant_limits::check_backup(&cx.cache, Self { spec, ..self.clone() })
    }
}

impl Run for api::Restore {
    const RUNNER_SUBCOMMAND: Subcommand = Subcommand::Restore;

    /// The runner writes a Restore's defaults, since only the bucket tells which backup is a schedule's latest.
    fn prepare(&self, locations: &Locations, cx: &Context) -> Result<Self, Vec<String>> {
        if cx.options.restore_only && self.spec.rollback.is_some() {
            return Err(vec![format!(
                "a rollback takes a safety backup, and backups are switched off: {RESTORE_ONLY}"
            )]);
        }
        crate::restore::prepare(self, locations, &cx.options.settings).map(|_| self.clone())
    }
}

/// What is known of a run besides its own fields.
#[derive(Debug, Default)]
struct Facts {
    job: Option<JobState>,
    /// A Job was made, and nothing shows that another runner has the lease.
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
    Nothing,
    Start,
    /// Say that its Job exists, and what keeps that from starting.
    AwaitRunner(Option<String>),
    /// Keep the object from vanishing while its runner works.
    AddFinalizer,
    /// Another runner has the lease, so the state of the Job says nothing.
    ForgetJob,
    Finalize(String),
    End(Phase, String),
}

fn decide(run: &RunSummary, facts: Facts) -> Step {
    match run.phase {
        _ if run.synced => Step::Nothing,
        Phase::New => decide_new(run, facts),
        Phase::InProgress => decide_in_progress(facts),
        _ => Step::Nothing,
    }
}

fn decide_new(run: &RunSummary, facts: Facts) -> Step {
    match facts.job {
        _ if run.deleted_at.is_some() => Step::End(Phase::Cancelled, "deleted before it started".to_owned()),
        _ if run.cancel => Step::End(Phase::Cancelled, "cancelled before it started".to_owned()),
        None if facts.launched => Step::End(Phase::Failed, "its Job was deleted before the run started".to_owned()),
        None if run.manual => Step::Nothing,
        None => Step::Start,
        Some(JobState::Starting { obstacle, .. }) => Step::AwaitRunner(obstacle),
        Some(JobState::Running) => Step::AwaitRunner(None),
        Some(JobState::Stuck(cause) | JobState::Ended { cause, .. }) => Step::End(Phase::Failed, cause),
    }
}

fn decide_in_progress(facts: Facts) -> Step {
    if let Some(reason) = facts.finalizing {
        return Step::Finalize(reason);
    }
    match (facts.job, facts.silent_for) {
        (Some(JobState::Ended { cause, had_lease: true }), _) => Step::Finalize(cause),
        (None, _) if facts.launched && !facts.pod_alive => Step::Finalize("its Job was deleted".to_owned()),
        (_, Some(timeout)) => {
            Step::Finalize(format!("the runner sent no heartbeat for {timeout}; its process or node is gone"))
        }
        _ if facts.deletion_overdue => Step::Finalize("the object was deleted, and its runner did not stop".to_owned()),
        (Some(JobState::Stuck(_) | JobState::Ended { .. }), _) if facts.launched => Step::ForgetJob,
        _ => Step::AddFinalizer,
    }
}

pub(super) async fn reconcile<K: Run>(cx: &mut Context, run: &mut K) -> Result<()> {
    if !is_over(run) {
        let facts = gather_facts(cx, run).await?;
        let Some(summary) = cx.cache.run(&run.key()) else { return Ok(()) };
        match decide(summary, facts) {
            Step::Nothing => {}
            Step::Start => start(cx, run).await?,
            Step::AwaitRunner(obstacle) => await_runner(cx, run, obstacle).await?,
            Step::AddFinalizer => cx.update(run, add_finalizer).await?,
            Step::ForgetJob => cx.update(run, |run| drop(run.annotations_mut().remove(labels::JOB))).await?,
            Step::Finalize(reason) => finalize(cx, run, reason).await?,
            Step::End(phase, reason) => end(cx, run, phase, &reason).await?,
        }
    }
    if is_over(run) && !run.run_status().is_some_and(RunStatus::owes_cleanup) {
        cx.update(run, remove_finalizers).await?;
    }
    Ok(())
}

fn is_over(run: &impl Run) -> bool {
    run.phase().is_final() || run.is_marked(labels::SYNCED)
}

fn task<K: Run>(cx: &Context, run: &K) -> Task {
    let mut options = run.job_options().clone();
    options.timeout = Some(api::Duration::or_default(options.timeout, cx.options.settings.job_timeout));
    Task { options, ..Task::new(K::RUNNER_SUBCOMMAND, run, cx.cache.location_of(&run.key())) }
}

async fn gather_facts(cx: &mut Context, run: &impl Run) -> Result<Facts> {
    let task = task(cx, run);
    let (key, name) = (&task.object, task.job_name(0));
    let launched = run.annotation(labels::JOB) == Some(&name);
    if launched && job::cached_state(cx, &name).is_none() {
        cx.read::<Job>(&name).await?; // the cache may lag
    }
    let job = job::current_state(cx, &name).await?;
    let timeout = cx.options.settings.heartbeat_timeout;
    let silent_since = cx.cache.get(key).map(|entry| entry.heartbeat_seen).max(cx.health.last_failure());
    let time_left = timeout.get().saturating_sub(silent_since.map_or(Duration::ZERO, |since| since.elapsed()));
    if !time_left.is_zero() && run.phase() == Phase::InProgress {
        cx.wake(key, time_left);
    }
    let deletion_overdue = run.deleted_at().is_some_and(|time| cx.is_due(key, DELETION_GRACE.after(time)));
    let mut finalize_jobs = cx.cache.jobs().filter(|(_, job)| job.subcommand == Some(Subcommand::Finalize));
    Ok(Facts {
        job,
        launched,
        pod_alive: cx.cache.pods_of(&name).iter().any(|pod| pod.alive),
        finalizing: finalize_jobs.find(|(_, job)| job.object_uid == task.object_uid).map(|(_, job)| job.reason.clone()),
        silent_for: time_left.is_zero().then_some(timeout),
        deletion_overdue,
    })
}

async fn start<K: Run>(cx: &mut Context, run: &mut K) -> Result<()> {
    match run.prepare(&Locations::load(&cx.cluster, &cx.namespace).await?, cx) {
        Ok(mut prepared) => {
            add_finalizer(&mut prepared);
            cx.update(run, |run| *run = prepared).await?;
        }
        Err(errors) => return Ok(cx.update_status(run, |run| run.run_status_mut().reject(&errors)).await?),
    }
    match job::ensure(cx, &task(cx, run)).await? {
        TaskState::Launched(obstacle) => await_runner(cx, run, obstacle).await,
        TaskState::Failed(cause) => end(cx, run, Phase::Failed, &cause).await,
        TaskState::Queued => {
            let limit = cx.options.max_concurrent_jobs;
            let message = match K::RUNNER_SUBCOMMAND {
                _ if run.label(labels::TENANT).is_some() => {
                    "waiting for an earlier run of this tenant's to end, or for its turn among tenants".to_owned()
                }
                Subcommand::Test => "waiting for an earlier restore test to end".to_owned(),
                _ => format!("waiting for an earlier run to end (--max-concurrent-jobs is {limit})"),
            };
            set_queued(cx, run, true, "WaitingForSlot", &message).await
        }
    }
}

async fn await_runner<K: Run>(cx: &mut Context, run: &mut K, obstacle: Option<String>) -> Result<()> {
    let name = task(cx, run).job_name(0);
    if matches!(cx.launcher, Launcher::Jobs(_)) && run.annotation(labels::JOB) != Some(&name) {
        let annotate = |run: &mut K| drop(run.annotations_mut().insert(labels::JOB.to_owned(), name.clone()));
        cx.patch(run, Patch::OBJECT, annotate).await?;
        // That response may be the first to show that a quick runner has started.
        if run.phase() != Phase::New {
            cx.wake(&run.key(), Duration::ZERO);
            return Ok(());
        }
    }
    match obstacle {
        Some(obstacle) => set_queued(cx, run, true, "WaitingForPod", &obstacle).await,
        None if run.run_status().is_none_or(|status| status.conditions.is_empty()) => Ok(()),
        None => set_queued(cx, run, false, "Launched", &format!("launched {name}")).await,
    }
}

async fn set_queued<K: Run>(cx: &mut Context, run: &mut K, queued: bool, reason: &str, message: &str) -> Result<()> {
    let edit = |run: &mut K| {
        let status = run.run_status_mut();
        status.phase = Some(Phase::New);
        api::set_condition(&mut status.conditions, condition::QUEUED, queued, reason, message);
    };
    Ok(cx.update_status(run, edit).await?)
}

async fn finalize(cx: &mut Context, run: &mut impl Run, reason: String) -> Result<()> {
    cx.update(run, add_finalizer).await?;
    let task = task(cx, run);
    let runner = task.job_name(0);
    // The run's own limits and placement may be what killed it, so only its tolerations carry over.
    let options = api::JobOptions { tolerations: task.options.tolerations.clone(), ..Default::default() };
    let state =
        job::ensure(cx, &Task { subcommand: Subcommand::Finalize, options, reason: reason.clone(), ..task }).await?;
    if !matches!(job::cached_state(cx, &runner), Some(JobState::Ended { .. })) {
        job::stop(cx, &runner).await?;
    }
    if let TaskState::Failed(cause) = state {
        let reason =
            format!("{reason}. Cleaning up failed too, so post hooks may be pending and helper pods left: {cause}");
        end(cx, run, Phase::Failed, &reason).await?;
    }
    Ok(())
}

async fn end(cx: &mut Context, run: &mut impl Run, phase: Phase, reason: &str) -> Result<()> {
    cx.update_status(run, |run| run.run_status_mut().finish(phase, reason)).await?;
    job::stop_all_of(cx, &run.uid().unwrap_or_default()).await
}

/// Ends a run that does not fit its type as FailedValidation. It can only be edited as JSON.
pub(super) async fn reject_malformed<K: Summarize>(cx: &mut Context, seen: &ObjectMeta, reason: String) -> Result<()> {
    let api = cx.cluster.dynamic_api(ResourceType::of::<K>(true), &cx.namespace);
    let name = seen.name.as_deref().unwrap_or_default();
    // One that has changed since may be valid now, and its watch brings it back.
    let Some(mut run) = api.get(name).await?.filter(|run| run.resource_version() == seen.resource_version) else {
        return Ok(());
    };
    // A phase that this version does not know may be a later one's, and is left alone.
    if ["", Phase::New.as_str()].contains(&json::text(&run.data, "status/phase")) && !run.is_marked(labels::SYNCED) {
        let mut status = RunStatus::deserialize(&run.data["status"]).unwrap_or_default();
        status.reject(&[reason]);
        let status = serde_json::to_value(status)?;
        let reject = |run: &mut DynamicObject| json_patch::merge(&mut run.data["status"], &status);
        run = api.patch_with(&run, Patch::STATUS.if_unchanged(), reject).await?;
    }
    api.patch_with(&run, Patch::OBJECT.if_unchanged(), remove_finalizers).await?;
    // With these writes in the cache, the watch does not report them as a change.
    cx.read_valid::<K>(name).await?;
    Ok(())
}

/// The finalizer that early releases left is removed here too, as nothing else would remove it.
fn add_finalizer(run: &mut impl Metadata) {
    run.meta_mut().finalizers.iter_mut().for_each(|all| all.retain(|name| name != labels::OLD_GC_FINALIZER));
    // The API server accepts no new finalizer on an object that is being deleted.
    if run.deleted_at().is_none() && !run.finalizers().iter().any(|name| name == labels::RUN_FINALIZER) {
        run.finalizers_mut().push(labels::RUN_FINALIZER.to_owned());
    }
}

fn remove_finalizers(run: &mut impl Metadata) {
    if let Some(all) = &mut run.meta_mut().finalizers {
        all.retain(|name| name != labels::RUN_FINALIZER && name != labels::OLD_GC_FINALIZER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running() -> RunSummary {
        RunSummary { phase: Phase::InProgress, ..RunSummary::default() }
    }

    fn with_job(job: JobState) -> Facts {
        Facts { job: Some(job), launched: true, ..Facts::default() }
    }

    fn ended(had_lease: bool) -> Facts {
        with_job(JobState::Ended { cause: "OOMKilled".into(), had_lease })
    }

    #[test]
    fn only_a_plain_new_run_starts() {
        let new = RunSummary::default;
        assert_eq!(decide(&new(), Facts::default()), Step::Start);
        assert_eq!(decide(&RunSummary { manual: true, ..new() }, Facts::default()), Step::Nothing);
        assert_eq!(decide(&RunSummary { synced: true, ..new() }, Facts::default()), Step::Nothing);
        assert_eq!(decide(&new(), with_job(JobState::Running)), Step::AwaitRunner(None));
        let cancelled = decide(&RunSummary { cancel: true, manual: true, ..new() }, Facts::default());
        assert!(matches!(cancelled, Step::End(Phase::Cancelled, _)));
    }

    #[test]
    fn a_dead_job_is_finalized_only_if_the_run_had_started() {
        assert_eq!(decide(&RunSummary::default(), ended(true)), Step::End(Phase::Failed, "OOMKilled".into()));
        assert_eq!(decide(&running(), ended(true)), Step::Finalize("OOMKilled".into()));
        assert_eq!(decide(&RunSummary { phase: Phase::Completed, ..running() }, ended(true)), Step::Nothing);
    }

    #[test]
    fn a_run_started_by_hand_outlives_its_job_but_not_its_heartbeat() {
        assert_eq!(decide(&running(), ended(false)), Step::ForgetJob);
        assert_eq!(decide(&running(), with_job(JobState::Stuck("no image".into()))), Step::ForgetJob);
        assert_eq!(decide(&running(), Facts::default()), Step::AddFinalizer);
        let silent = Facts { silent_for: Some(api::Duration::from_secs(60)), ..Facts::default() };
        assert!(matches!(decide(&running(), silent), Step::Finalize(reason) if reason.contains("heartbeat")));
    }

    #[test]
    fn finalize_waits_for_a_deleted_jobs_pod_to_stop() {
        let deleted = |pod_alive| Facts { launched: true, pod_alive, ..Facts::default() };
        assert_eq!(decide(&running(), deleted(true)), Step::AddFinalizer);
        assert_eq!(decide(&running(), deleted(false)), Step::Finalize("its Job was deleted".into()));
    }
}
