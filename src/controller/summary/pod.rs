//! The summary of a Job's pod: what keeps it from starting, or why it failed.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;

use crate::api::{self, labels};
use crate::controller::job::Subcommand;
use crate::controller::key::Key;
use crate::controller::metadata::Metadata;

/// How long a pod may keep failing to pull its image or to create its container.
const RETRYING_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug, Default, PartialEq)]
pub(in crate::controller) struct PodSummary {
    pub job: String,
    pub object: Option<Key>,
    /// Its container has run.
    pub started: bool,
    /// It may still be running.
    pub alive: bool,
    pub gone: bool,
    /// The runner has exited for good, and another container, such as a mesh's proxy, keeps the pod from ending.
    pub held_by_sidecar: bool,
    pub scheduled_at: Option<Timestamp>,
    pub obstacle: Option<Obstacle>,
    pub failure: Option<String>,
    pub exit_code: Option<i32>,
}

/// What keeps a pod from starting.
#[derive(Debug, PartialEq)]
pub(in crate::controller) struct Obstacle {
    pub message: String,
    /// How long it may last, where that is shorter than the start timeout.
    pub time_limit: Option<Duration>,
}

impl PodSummary {
    pub(super) fn of(pod: &Pod) -> Self {
        let status = pod.status.as_ref();
        let containers = status.and_then(|status| status.container_statuses.as_deref()).unwrap_or_default();
        let inits = status.and_then(|status| status.init_container_statuses.as_deref()).unwrap_or_default();
        let name = runner_container(pod).map_or("ark", |runner| &runner.name);
        let runner = containers.iter().find(|container| container.name == name).or(containers.first());
        let is_running = runner.and_then(|runner| runner.state.as_ref()).is_some_and(|state| state.running.is_some());
        let ended = runner.and_then(terminated);
        let alive = !matches!(status.and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
        let restarts = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() == Some("OnFailure"));
        let is_over = ended.is_some_and(|ended| ended.exit_code == 0 || !restarts);
        let job = pod.owner_references().iter().find(|owner| owner.kind == "Job");
        Self {
            job: job.map_or(pod.label("job-name").unwrap_or_default(), |owner| &owner.name).to_owned(),
            object: pod.annotation(labels::OBJECT).and_then(Key::parse),
            started: is_running || ended.is_some(),
            alive,
            gone: false,
            held_by_sidecar: alive && is_over && containers.iter().any(|other| terminated(other).is_none()),
            scheduled_at: status.and_then(|status| status.start_time.as_ref()).map(|time| time.0),
            obstacle: unschedulable(pod).or_else(|| inits.iter().chain(runner).find_map(waiting)),
            failure: inits.iter().find_map(init_failure).or_else(|| failure(pod, ended)),
            exit_code: ended.map(|ended| ended.exit_code),
        }
    }

    pub fn mark_gone(&mut self) {
        (self.alive, self.gone) = (false, true);
    }
}

/// A template may give it any name, and a webhook may put a sidecar before it.
fn runner_container(pod: &Pod) -> Option<&Container> {
    let containers = &pod.spec.as_ref()?.containers;
    let is_runner = |container: &&Container| container.env.iter().flatten().any(|it| it.name == "ARK_SUPERVISED");
    containers.iter().find(is_runner).or(containers.first())
}

fn or_empty(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn condition<'a>(pod: &'a Pod, type_: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == type_ && it.status == status)
}

fn terminated(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

fn unschedulable(pod: &Pod) -> Option<Obstacle> {
    let why = or_empty(&condition(pod, "PodScheduled", "False")?.message);
    Some(Obstacle { message: format!("{}: {why}", api::UNSCHEDULABLE), time_limit: None })
}

fn waiting(container: &ContainerStatus) -> Option<Obstacle> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let (reason, detail) = (or_empty(&waiting.reason), or_empty(&waiting.message));
    let time_limit = match reason {
        "ErrImageNeverPull" | "InvalidImageName" => Duration::ZERO,
        "ErrImagePull" | "ImagePullBackOff" | "CreateContainerConfigError" | "CreateContainerError" => RETRYING_LIMIT,
        _ => return None,
    };
    let message = if reason.contains("Image") {
        format!("the image {} cannot be pulled ({reason}): {detail}", container.image)
    } else {
        format!("the runner's container cannot be created ({reason}): {detail}")
    };
    Some(Obstacle { message, time_limit: Some(time_limit) })
}

fn init_failure(container: &ContainerStatus) -> Option<String> {
    let ended = terminated(container).filter(|ended| ended.exit_code != 0)?;
    let last_line = api::clip(or_empty(&ended.message).lines().last().unwrap_or(or_empty(&ended.reason)), 400);
    Some(format!("the init container of image {} exited with code {}: {last_line}", container.image, ended.exit_code))
}

fn failure(pod: &Pod, ended: Option<&ContainerStateTerminated>) -> Option<String> {
    if ended.is_some_and(|ended| or_empty(&ended.reason) == "OOMKilled") {
        let limit = memory_limit(pod).unwrap_or_default();
        let subcommand = pod.label(labels::SUBCOMMAND).and_then(|name| name.parse().ok());
        let advice = subcommand.map_or("raise it", Subcommand::memory_advice);
        return Some(format!("the runner ran out of memory (OOMKilled) at its limit of {limit}; {advice}"));
    }
    if let Some(status) = pod.status.as_ref().filter(|status| !or_empty(&status.reason).is_empty()) {
        let (reason, message) = (or_empty(&status.reason), or_empty(&status.message));
        return Some(format!("the runner's pod was stopped by its node ({reason}): {message}"));
    }
    if let Some(disruption) = condition(pod, "DisruptionTarget", "True") {
        let (reason, message) = (or_empty(&disruption.reason), or_empty(&disruption.message));
        return Some(format!("the runner's pod was evicted ({reason}): {message}"));
    }
    if pod.deleted_at().is_some() {
        return Some("the runner's pod was deleted".to_owned());
    }
    let ended = ended.filter(|ended| ended.exit_code != 0)?;
    Some(match (ended.exit_code, or_empty(&ended.message).lines().rfind(|line| !line.trim().is_empty())) {
        (137, _) => "the runner was killed (SIGKILL), perhaps for lack of memory".to_owned(),
        (code, Some(last_line)) => format!("the runner exited with code {code}: {}", api::clip(last_line, 400)),
        (code, None) => format!("the runner exited with code {code}"),
    })
}

fn memory_limit(pod: &Pod) -> Option<&str> {
    Some(&runner_container(pod)?.resources.as_ref()?.limits.as_ref()?.get("memory")?.0)
}
