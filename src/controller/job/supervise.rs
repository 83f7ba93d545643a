//! Follows the Jobs that were launched, and stops those that are stuck or no longer needed.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};

use super::{JobState, Launcher, Subcommand};
use crate::api::labels;
use crate::cluster::{Involved, ListOptions};
use crate::controller::context::{Context, until};
use crate::controller::key::{Key, Kind};
use crate::controller::summary::{JobSummary, Summary};

/// A Job that is still without a pod after this long has probably been refused one.
const POD_EXPECTED_WITHIN: Duration = Duration::from_secs(10);

pub(super) fn jobs_where(cx: &Context, wanted: impl Fn(&str, &JobSummary) -> bool) -> Vec<String> {
    cx.cache.jobs().filter(|(name, job)| wanted(name, job)).map(|(name, _)| name.to_owned()).collect()
}

pub(in crate::controller) fn cached_state(cx: &Context, name: &str) -> Option<JobState> {
    let entry = cx.cache.get(&Kind::Job.named(name))?;
    let Summary::Job(job) = &entry.summary else { return None };
    let timeout = cx.options.job_start_timeout.get();
    Some(job.state(entry.created, &cx.cache.pods_of(name), timeout, cx.started_at))
}

/// Like [`cached_state`], but a failure is checked with the API server, since Jobs and pods arrive on separate watches.
pub(in crate::controller) async fn current_state(cx: &mut Context, name: &str) -> Result<Option<JobState>> {
    let cached = cached_state(cx, name);
    if matches!(cx.launcher, Launcher::Processes(_)) {
        return Ok(cached);
    }
    if matches!(cached, Some(JobState::Stuck(_) | JobState::Ended { .. })) {
        cx.refresh::<Pod>(&format!("{},job-name={name}", labels::SUBCOMMAND)).await?;
    }
    let mut state = cached_state(cx, name);
    let age = cx.cache.get(&Kind::Job.named(name)).map(|job| cx.started_at.duration_since(job.created));
    let podless = cx.cache.pods_of(name).is_empty();
    match &mut state {
        Some(JobState::Stuck(cause)) if podless => *cause = format!("{cause}: {}", why_no_pod(cx, name).await),
        Some(JobState::Stuck(cause)) => {
            if let Some(event) = last_pod_event(cx, name).await {
                *cause = format!("{cause}; the last Event of its pod is {event}");
            }
        }
        Some(JobState::Starting { obstacle, .. })
            if podless && age.is_some_and(|age| age.unsigned_abs() >= POD_EXPECTED_WITHIN) =>
        {
            *obstacle = Some(why_no_pod(cx, name).await);
        }
        _ => {}
    }
    Ok(state)
}

/// Only an Event says why the kubelet cannot create a pod's sandbox or mount its volumes.
async fn last_pod_event(cx: &Context, job: &str) -> Option<String> {
    let pods = cx.cache.of_kind(Kind::Pod);
    let (key, pod) = pods.filter(|(_, pod)| matches!(&pod.summary, Summary::Pod(pod) if pod.job == job)).last()?;
    let pod = Involved { kind: "Pod", namespace: cx.namespace.clone(), name: key.name.clone(), uid: pod.uid.clone() };
    cx.cluster.last_event(&pod).await
}

/// A pod that a quota, a policy or a missing account refused leaves its only trace in an Event.
async fn why_no_pod(cx: &Context, job: &str) -> String {
    let field_selector = format!("involvedObject.name={job},reason=FailedCreate");
    let options = ListOptions { field_selector, ..ListOptions::default() };
    let events = cx.cluster.api::<Event>(&cx.namespace).list_where(options, |_| true).await;
    match events.unwrap_or_default().pop().and_then(|event| event.message) {
        Some(message) => format!("its pod was refused: {message}"),
        None => "no pod was created for it; on an API server with no nodes, use --runner process".to_owned(),
    }
}

/// Whether a Job that the cache lacks is certainly gone. A process may have outlived the last controller.
pub(in crate::controller) async fn is_gone(cx: &mut Context, name: &str) -> Result<bool> {
    Ok(matches!(cx.launcher, Launcher::Jobs(_)) && cx.read::<Job>(name).await?.is_none())
}

pub(in crate::controller) async fn stop(cx: &mut Context, name: &str) -> Result<()> {
    match &mut cx.launcher {
        Launcher::Processes(processes) => {
            processes.stop(name);
            Ok(())
        }
        Launcher::Jobs(_) => Ok(cx.delete::<Job>(name).await?),
    }
}

pub(in crate::controller) async fn stop_all_of(cx: &mut Context, object_uid: &str) -> Result<()> {
    for name in jobs_where(cx, |_, job| job.object_uid == object_uid && job.end.is_none()) {
        stop(cx, &name).await?;
    }
    Ok(())
}

/// Deletes an object's Jobs that will never start or end, or that outlive it, and sets timers for those still starting.
pub(in crate::controller) async fn clean_up(cx: &mut Context, key: &Key) -> Result<()> {
    let uid = cx.cache.get(key).map(|entry| entry.uid.clone());
    // The garbage collector does this for real Jobs. A deletion ends by removing objects, so it may finish.
    let outlives = |job: &JobSummary| {
        job.is_process
            && Some(&job.object_uid) != uid.as_ref()
            && !matches!(job.subcommand, Some(Subcommand::Finalize | Subcommand::Delete))
    };
    let is_ours = |job: &JobSummary| job.object.as_ref() == Some(key) && job.end.is_none();
    // The run that cancelled a copy may have looked for its Job just before that was made.
    let cancelled = matches!(cx.cache.summary(key), Some(Summary::VolumeCopy { finished: true, cancel: true, .. }));
    for name in jobs_where(cx, |_, job| is_ours(job) && (cancelled || outlives(job))) {
        stop(cx, &name).await?;
    }
    for name in jobs_where(cx, |_, job| is_ours(job)) {
        match cached_state(cx, &name) {
            Some(JobState::Stuck(_)) => stop(cx, &name).await?,
            // Only a sidecar is left of it. Until the next try has its Job, this one is the record of the last.
            Some(JobState::Ended { .. }) if !cx.waits_for_slot => stop(cx, &name).await?,
            Some(JobState::Starting { obstacle: None, give_up_at }) => {
                cx.wake(key, until(give_up_at).min(POD_EXPECTED_WITHIN));
            }
            Some(JobState::Starting { give_up_at, .. }) => cx.wake(key, until(give_up_at)),
            _ => {}
        }
    }
    Ok(())
}
