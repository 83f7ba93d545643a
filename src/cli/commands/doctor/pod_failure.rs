//! What keeps a pod from running.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use crate::api;

/// Each holds the cause, as a sentence.
pub(super) enum PodFailure {
    Pull(String),
    Crash(String),
    /// An autoscaler may yet fix this one.
    Unschedulable(String),
}

impl PodFailure {
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref()?;
        let mut conditions = status.conditions.iter().flatten();
        if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
            let why = unscheduled.message.as_deref().unwrap_or_default();
            return Some(Self::Unschedulable(format!("no node takes the pod: {why}")));
        }
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten().find_map(Self::of_container)
    }

    fn of_container(container: &ContainerStatus) -> Option<Self> {
        let last_line =
            |text: Option<String>| api::clip(text.unwrap_or_default().trim().lines().last().unwrap_or_default(), 400);
        let (image, state) = (&container.image, container.state.clone().unwrap_or_default());
        let waiting = state.waiting.unwrap_or_default();
        let detail = last_line(waiting.message);
        let ended = match waiting.reason.as_deref().unwrap_or_default() {
            reason if reason.contains("Image") => {
                return Some(Self::Pull(format!("{image} cannot be pulled: {detail}")));
            }
            reason if reason.ends_with("Error") => return Some(Self::Crash(format!("{image} cannot start: {detail}"))),
            "CrashLoopBackOff" => container.last_state.clone()?.terminated?,
            _ => state.terminated?,
        };
        let (code, why) = (ended.exit_code, last_line(ended.message.or(ended.reason)));
        (code != 0).then(|| Self::Crash(format!("{image} exited with code {code}: {why}")))
    }
}

/// A sidecar may keep the pod running long after one of its containers is done.
pub(super) fn has_succeeded(pod: &Pod, container: &str) -> bool {
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let mut ends = statuses.filter(|it| it.name == container).filter_map(|it| it.state.as_ref()?.terminated.as_ref());
    ends.any(|ended| ended.exit_code == 0)
}

pub(super) fn has_phase(pod: &Pod, phase: &str) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some(phase)
}
