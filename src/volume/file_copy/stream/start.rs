//! Starts a helper container: in a helper pod, or else as an ephemeral container in the workload's pod.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Container, EphemeralContainer, Pod, PodSpec};
use tokio::time::Instant;

use super::container::{HelperContainer, Purpose, RunAs};
use crate::cluster::WriteOptions;
use crate::run::Run;
use crate::volume::helper_pod::{
    HelperPod, attach_volume, is_refusal, restricted_container, run_as_assigned, size, still_starting,
};
use crate::volume::workload::{PodSummary, describe_state};
use crate::wait::{Wait, poll};

/// All containers of a pod share this folder.
const POD_HEARTBEAT: &str = "/dev/shm/heartbeat";
/// A file of the container's own that it can write although its root is read-only.
const OWN_HEARTBEAT: &str = "/dev/termination-log";
/// An ephemeral container can never be removed, and a pod object has a size limit.
const MAX_EPHEMERAL: usize = 400;
/// A group may open the top folder, whose entries then show their owner.
const OWNER_TRIES: usize = 2;

/// Where a helper container runs.
#[derive(Clone, Copy)]
pub(crate) enum Host<'a> {
    /// It has not started, and may take this long to.
    HelperPod(&'a HelperPod, Duration),
    /// With the name of the volume.
    Workload(&'a PodSummary, &'a str),
}

impl Host<'_> {
    pub async fn start(self, run: &Run, purpose: &Purpose) -> Result<(PodSummary, HelperContainer)> {
        match self {
            Self::HelperPod(pod, limit) => Box::pin(in_helper_pod(run, pod, limit, purpose)).await,
            Self::Workload(pod, volume) => Ok((pod.clone(), Box::pin(in_workload(run, pod, volume, purpose)).await?)),
        }
    }

    /// The same for a backup. If it cannot be root and no pod says who the workload is, it becomes the files' owner.
    pub async fn start_reading(self, run: &Run, mut purpose: Purpose) -> Result<(PodSummary, HelperContainer)> {
        for _ in 0..OWNER_TRIES {
            let (pod, helper) = self.start(run, &purpose).await?;
            if helper.is_root || purpose.user.uid.is_some() {
                return Ok((pod, helper));
            }
            let volume = if let Self::Workload(_, volume) = self { volume } else { &HelperPod::volume_name(0) };
            let owner = purpose.user.clone().or_owner(&helper.owners(volume).await);
            if owner == purpose.user {
                return Ok((pod, helper));
            }
            purpose.user = owner;
            match self {
                Self::HelperPod(pod, _) => pod.remove(run).await,
                Self::Workload(..) => helper.end().await,
            }
        }
        self.start(run, &purpose).await
    }
}

async fn in_helper_pod(
    run: &Run,
    pod: &HelperPod,
    limit: Duration,
    purpose: &Purpose,
) -> Result<(PodSummary, HelperContainer)> {
    pod.remove_ended().await;
    let mut refusal = anyhow!("it was not tried");
    // Limits would slow the copy, but a quota may demand them.
    for (who, is_limited) in purpose.candidates().flat_map(|who| [(who, false), (who, true)]) {
        let adapt = |spec: &mut PodSpec| {
            for container in &mut spec.containers {
                who.apply(container, run, purpose, POD_HEARTBEAT);
                if !is_limited {
                    lift_limits(container, pod.is_pinned());
                }
            }
            if who == RunAs::Assigned { run_as_assigned(spec) } else { set_groups(spec, who, purpose) }
        };
        match pod.start_adapted(run, limit, adapt).await {
            Err(error) if is_refusal(&error) && who == RunAs::Assigned => {}
            Err(error) if is_refusal(&error) => refusal = error,
            started => {
                let started = started.with_context(|| image_advice(run))?;
                let helper = HelperContainer::new(run, &started, HelperPod::CONTAINER, POD_HEARTBEAT, who);
                return Ok((started, helper));
            }
        }
    }
    Err(refusal.context("its namespace admits no helper pod"))
}

/// A pod that `is_pinned` to a node, however full that is, also requests as little as it may.
fn lift_limits(container: &mut Container, is_pinned: bool) {
    let resources = container.resources.get_or_insert_default();
    if let Some(limits) = &mut resources.limits {
        limits.retain(|resource, _| resource != "cpu" && resource != "memory");
    }
    if is_pinned {
        resources.requests = Some(size("1m", "16Mi"));
    }
}

fn set_groups(spec: &mut PodSpec, who: RunAs, purpose: &Purpose) {
    let context = spec.security_context.get_or_insert_default();
    context.supplemental_groups = Some(purpose.user.groups.iter().copied().collect());
    // A new volume is root's until this opens it, as it would for the workload.
    if let Some(group) = purpose.user.fs_group.filter(|_| purpose.writes && who == RunAs::Workload) {
        context.fs_group = Some(group);
        context.fs_group_change_policy = Some("OnRootMismatch".to_owned());
    }
}

fn image_advice(run: &Run) -> String {
    format!("no helper started from image {} (--helper-image)", run.settings.helper_image)
}

async fn in_workload(run: &Run, pod: &PodSummary, volume: &str, purpose: &Purpose) -> Result<HelperContainer> {
    let existing = pod.require_alive(run).await?.spec.and_then(|spec| spec.ephemeral_containers);
    ensure!(
        existing.unwrap_or_default().len() < MAX_EPHEMERAL,
        "pod {} has {MAX_EPHEMERAL} ephemeral containers, and each copy adds one; restart it, or use a snapshot",
        pod.name
    );
    // The role `admin` may not add ephemeral containers. The commands in this one still run as the tenant.
    let pods = if run.tenant.is_some() { &run.ark } else { pod.cluster(run) }.api::<Pod>(&pod.namespace);
    let (name, mut refusal) = (format!("ark-{:08x}", rand::random::<u32>()), anyhow!("it was not tried"));
    for who in purpose.candidates() {
        let mut container = restricted_container(&name, "", "");
        attach_volume(&mut container, volume, pod.volumes.iter().any(|it| it.name == volume && it.is_device));
        who.apply(&mut container, run, purpose, OWN_HEARTBEAT);
        let is_pods_own = pod.volumes.iter().any(|it| it.name == volume && it.user.uid == purpose.user.uid);
        let is_other_user = who == RunAs::Root || (who == RunAs::Workload && !is_pods_own);
        if is_other_user && run.tenant.is_some() && !Box::pin(is_admitted(run, pod, &container)).await? {
            continue;
        }
        match pods.add_ephemeral_container(&pod.name, &pod.uid, to_ephemeral(container)).await {
            Err(error) if error.is_refused_by_admission() && who == RunAs::Assigned => {}
            Err(error) if error.is_refused_by_admission() => refusal = error.into(),
            added => {
                added?;
                until_running(run, pod, &name).await.with_context(|| image_advice(run))?;
                return Ok(HelperContainer::new(run, pod, &name, OWN_HEARTBEAT, who));
            }
        }
    }
    Err(refusal.context(format!("pod {} admits no helper container", pod.name)))
}

/// Whether the tenant could run such a container itself. Admission may allow Ark more, as OpenShift's does.
async fn is_admitted(run: &Run, beside: &PodSummary, container: &Container) -> Result<bool> {
    let live = beside.require_alive(run).await?.spec.unwrap_or_default();
    let spec = PodSpec {
        containers: vec![Container { volume_mounts: None, volume_devices: None, ..container.clone() }],
        security_context: live.security_context,
        service_account_name: live.service_account_name,
        ..PodSpec::default()
    };
    let mut trial = Pod { spec: Some(spec), ..Pod::default() };
    trial.metadata.name = Some(container.name.clone());
    let dry_run = WriteOptions { dry_run: true, ..WriteOptions::default() };
    let tried = run.workloads.api::<Pod>(&beside.namespace).create_with(&trial, dry_run).await;
    // Quotas are checked last, and an ephemeral container counts towards none.
    Ok(tried.err().is_none_or(|error| ["exceeded quota", "failed quota"].iter().any(|it| error.message.contains(it))))
}

/// An ephemeral container may have no resources.
fn to_ephemeral(container: Container) -> EphemeralContainer {
    let Container { name, image, image_pull_policy, command, security_context, volume_mounts, volume_devices, .. } =
        container;
    EphemeralContainer {
        name,
        image,
        image_pull_policy,
        command,
        security_context,
        volume_mounts,
        volume_devices,
        ..Default::default()
    }
}

async fn until_running(run: &Run, pod: &PodSummary, container: &str) -> Result<()> {
    let since = Instant::now();
    poll("its container to start", HelperPod::start_limit(run), &run.cancel, || async {
        let statuses = pod.require_alive(run).await?.status.and_then(|status| status.ephemeral_container_statuses);
        let status = statuses.into_iter().flatten().find(|status| status.name == container);
        let state = status.and_then(|status| status.state).unwrap_or_default();
        let why = describe_state(&state).unwrap_or_default();
        if state.running.is_some() {
            Ok(Wait::Done(()))
        } else if state.terminated.is_some() {
            bail!("its container ended: {why}")
        } else {
            still_starting(format!("it is waiting {why}").trim().to_owned(), since)
        }
    })
    .await
}
