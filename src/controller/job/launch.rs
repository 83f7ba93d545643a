//! Gives a task its Job, and another when that one fails and the task may be repeated.

use anyhow::{Context as _, Result};
use k8s_openapi::api::batch::v1::Job;
use kube::core::DeserializeGuard;
use kube::runtime::events::EventType;
use serde::Deserialize;
use serde_json::Value;

use super::supervise::{cached_state, current_state, jobs_where, stop};
use super::{JobState, Launcher, Subcommand, Task};
use crate::api::{self, BackupStorageLocation};
use crate::cluster::{ApiError, ResourceType, WriteOptions};
use crate::controller::cache::Change;
use crate::controller::context::Context;
use crate::controller::key::Kind;
use crate::controller::summary::{Folder, JobSummary};

/// The state of a task that has not recorded its result.
#[derive(Debug)]
pub(in crate::controller) enum TaskState {
    Queued,
    /// Launched, with whatever keeps it from starting.
    Launched(Option<String>),
    Failed(String),
}

/// Makes sure that a task with no result yet has a Job.
pub(in crate::controller) async fn ensure(cx: &mut Context, task: &Task) -> Result<TaskState> {
    let names: Vec<_> = (0..task.subcommand.tries()).map(|attempt| task.job_name(attempt)).collect();
    let same_work = |job: &JobSummary| job.subcommand == Some(task.subcommand) && job.object_uid == task.object_uid;
    let earlier = jobs_where(cx, |name, job| same_work(job) && !names.iter().any(|ours| ours == name));
    for job in earlier {
        match cached_state(cx, &job) {
            Some(JobState::Running) => return Ok(TaskState::Launched(None)),
            Some(JobState::Starting { .. }) => stop(cx, &job).await?,
            _ => {}
        }
    }
    let (mut last_cause, mut with_folders) = (String::new(), true);
    let latest = names.iter().rposition(|name| cached_state(cx, name).is_some()).unwrap_or_default();
    for (attempt, name) in names.iter().enumerate() {
        match current_state(cx, name).await? {
            // A stuck Job is deleted. Launching it again would alternate forever with the next attempt.
            None if attempt < latest => with_folders &= task.subcommand != Subcommand::Finalize,
            None => return launch(cx, task, name, with_folders).await,
            Some(JobState::Starting { obstacle, .. }) => return Ok(TaskState::Launched(obstacle)),
            Some(JobState::Running) => return Ok(TaskState::Launched(None)),
            // The dead runner's node may still hold a location's PVC, and post hooks must not wait for that.
            Some(JobState::Stuck(cause)) if task.subcommand == Subcommand::Finalize && with_folders => {
                (last_cause, with_folders) = (cause, false);
            }
            Some(JobState::Stuck(cause)) => return Ok(TaskState::Failed(cause)),
            Some(JobState::Ended { cause, .. }) => last_cause = cause,
        }
    }
    Ok(TaskState::Failed(last_cause))
}

async fn launch(cx: &mut Context, task: &Task, name: &str, with_folders: bool) -> Result<TaskState> {
    if task.pool().is_some_and(|pool| !cx.request_slot(&task.object, &pool, task.is_urgent())) {
        return Ok(TaskState::Queued);
    }
    let folders = if with_folders { folders(cx, task.location.as_deref()).await? } else { Vec::new() };
    let environment = environment(cx, task);
    let outcome = match &mut cx.launcher {
        Launcher::Processes(processes) => processes
            .spawn(task, name, &cx.namespace, environment)
            .map(|entry| cx.apply_change(Change::Put(Kind::Job.named(name), Box::new(entry)))),
        Launcher::Jobs(templates) => match templates.render(task, name, &cx.namespace, environment, &folders) {
            Ok(job) => match create(cx, name, &job).await {
                Err(ApiError { code: 400 | 403 | 422, message, .. }) => {
                    Err(anyhow::anyhow!("its Job was refused: {message}"))
                }
                created => Ok(created.with_context(|| format!("cannot launch Job {name}"))?),
            },
            Err(error) => Err(error),
        },
    };
    task.pool().iter().for_each(|pool| cx.waiting.note_turn(pool));
    cx.leave_wait_list(&task.object);
    Ok(match outcome {
        Ok(()) => {
            cx.event(&task.object, EventType::Normal, "Launched", &format!("launched {name}"));
            TaskState::Launched(None)
        }
        Err(error) => TaskState::Failed(format!("{error:#}")),
    })
}

/// The Job is sent as JSON, since an operator's template may hold fields that [`Job`] does not know.
async fn create(cx: &mut Context, name: &str, job: &Value) -> Result<(), ApiError> {
    match cx.cluster.create(&ResourceType::of::<Job>(true), &cx.namespace, job, WriteOptions::default()).await {
        // The Job must be in the cache, and so take its slot, before the next object asks for one.
        Ok(created) => Job::deserialize(&created).iter().for_each(|job| cx.remember(job)),
        Err(error) if error.is_already_exists() => drop(cx.read::<Job>(name).await?),
        Err(error) => return Err(error),
    }
    Ok(())
}

fn environment(cx: &Context, task: &Task) -> Vec<(String, String)> {
    let mut environment = cx.options.settings.to_env();
    let mut set = |name: &str, value: String| {
        environment.retain(|(other, _)| other != name);
        environment.push((name.to_owned(), value));
    };
    set("ARK_SUPERVISED", "true".to_owned());
    if task.subcommand == Subcommand::Finalize {
        set("ARK_KIND", task.object.kind.to_string());
        set("ARK_FAILURE_REASON", task.reason.clone());
    }
    environment
}

/// The folders of the `filesystem` locations that a task may need.
async fn folders(cx: &mut Context, location: Option<&str>) -> Result<Vec<Folder>> {
    match location {
        Some(name) => drop(cx.read_valid::<BackupStorageLocation>(name).await?),
        None => cx.refresh::<DeserializeGuard<BackupStorageLocation>>("").await?,
    }
    // One PVC that cannot be mounted would keep the Job from the locations that work.
    let wanted = cx.cache.locations().filter(|(name, summary)| {
        location.map_or(summary.phase != api::LocationPhase::Unavailable, |wanted| wanted == *name)
    });
    let mut folders: Vec<_> = wanted.filter_map(|(_, location)| location.folder.clone()).collect();
    folders.sort();
    folders.dedup();
    Ok(folders)
}
