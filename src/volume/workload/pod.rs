//! Accessors for the optional fields of a pod.

use k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod, Volume};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
pub(crate) enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

impl PodPhase {
    /// The kubelet unmounts the volumes of a finished pod.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

pub(crate) trait PodExt {
    fn phase(&self) -> PodPhase;
    /// `None` until it is scheduled.
    fn node(&self) -> Option<&str>;
    fn volumes(&self) -> &[Volume];
    /// Its containers, and then its init containers.
    fn all_containers(&self) -> impl Iterator<Item = &Container>;
    /// The statuses of its init containers, and then of its containers.
    fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus>;
    /// The scheduler's or the kubelet's own words.
    fn why_not_running(&self) -> String;

    /// The PVCs that it names outright, which leaves out those of generic ephemeral volumes.
    fn pvc_names(&self) -> impl Iterator<Item = &str> {
        self.volumes().iter().filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }

    fn is_container_running(&self, name: &str) -> bool {
        let state = self.container_statuses().find(|status| status.name == name).and_then(|it| it.state.as_ref());
        state.is_some_and(|state| state.running.is_some())
    }
}

impl PodExt for Pod {
    fn phase(&self) -> PodPhase {
        self.status.as_ref().and_then(|status| status.phase.as_ref()?.parse().ok()).unwrap_or_default()
    }

    fn node(&self) -> Option<&str> {
        self.spec.as_ref()?.node_name.as_deref().filter(|node| !node.is_empty())
    }

    fn volumes(&self) -> &[Volume] {
        self.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default()
    }

    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()))
    }

    fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.iter().flat_map(|it| it.init_container_statuses.iter().chain(&it.container_statuses).flatten())
    }

    fn why_not_running(&self) -> String {
        let why = self.status.as_ref().and_then(|status| {
            let mut unscheduled =
                status.conditions.iter().flatten().filter(|it| it.type_ == "PodScheduled" && it.status != "True");
            unscheduled
                .find_map(|condition| describe(&condition.reason, &condition.message))
                .or_else(|| describe(&status.reason, &status.message))
                .or_else(|| self.container_statuses().find_map(|status| describe_state(status.state.as_ref()?)))
        });
        why.unwrap_or_else(|| "it is pending".to_owned())
    }
}

/// Why a container waits or has ended, if the kubelet says.
pub(crate) fn describe_state(state: &ContainerState) -> Option<String> {
    let waiting = state.waiting.as_ref().and_then(|it| describe(&it.reason, &it.message));
    waiting.or_else(|| state.terminated.as_ref().and_then(|it| describe(&it.reason, &it.message)))
}

fn describe(reason: &Option<String>, message: &Option<String>) -> Option<String> {
    let reason = reason.as_deref().filter(|reason| !reason.is_empty())?;
    Some(format!("{reason} {}", message.as_deref().unwrap_or_default()).trim().to_owned())
}
