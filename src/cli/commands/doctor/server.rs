//! Whether the server is ready.

use anyhow::{Context as _, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;

use super::finding::{Finding, poll_finding};
use super::installation::Installation;
use super::pod_failure::{PodFailure, has_phase};
use crate::api::{Duration, labels};
use crate::cli::context::Context;
use crate::cli::objects::ServerState;
use crate::install::SERVER;

pub(super) async fn check(cx: &Context, installation: &Installation, wait: Duration) -> Result<Vec<Finding>> {
    let look = async || {
        let deployment = installation.cluster.api::<Deployment>(&installation.namespace).get(SERVER).await?;
        let pods = installation.pods().list(&format!("{}=server", labels::COMPONENT)).await?;
        Ok(judge(cx, installation, &deployment.context("the Deployment has been deleted")?, &pods))
    };
    Ok(vec![poll_finding(wait, look).await?])
}

/// The finding, and whether waiting could not change it.
fn judge(cx: &Context, installation: &Installation, deployment: &Deployment, pods: &[Pod]) -> (Finding, bool) {
    let (status, wanted) =
        (deployment.status.clone().unwrap_or_default(), deployment.spec.as_ref().and_then(|spec| spec.replicas));
    if wanted == Some(0) {
        let fix = format!("run {}", cx.kubectl("scale deployment/ark --replicas 1"));
        return (Finding::failed("it is scaled to 0, so nothing is backed up", fix), true);
    }
    // During an upgrade the old pod stays ready, and would hide a new one that cannot start.
    let is_rolled_out = [status.replicas, status.updated_replicas, status.ready_replicas] == [wanted; 3];
    if is_rolled_out && status.observed_generation == deployment.metadata.generation {
        return (Finding::ok("it is ready"), true);
    }
    let logs = format!("see {}", cx.kubectl("logs deployment/ark"));
    let events = format!("see {}", cx.kubectl("describe deployment,pod"));
    let mut live = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none() && !has_phase(pod, "Failed"));
    let refusal = status.conditions.into_iter().flatten().find(|c| c.type_ == "ReplicaFailure" && c.status == "True");
    match (live.find_map(PodFailure::of), refusal.map(|condition| condition.message.unwrap_or_default())) {
        (Some(PodFailure::Pull(why)), _) => (
            Finding::failed(why, format!("run {} with an image that the nodes can reach", installation.reinstall)),
            true,
        ),
        (Some(PodFailure::Crash(why)), _) => (Finding::failed(why, logs), true),
        (Some(PodFailure::Unschedulable(why)), _) => (Finding::failed(why, events), false),
        (None, Some(why)) => (Finding::failed(format!("its pod is refused: {why}"), events), true),
        (None, None) => (Finding::failed("it is not ready", format!("fix any failure above, or {logs}")), false),
    }
}

/// With no Deployment, a server may still run elsewhere and hold the Lease.
pub(super) async fn check_outside(cx: &Context) -> Result<Vec<Finding>> {
    Ok(vec![if ServerState::find(cx).await?.running {
        Finding::ok("one runs outside the cluster")
    } else {
        cx.check_namespace().await?;
        let fix = format!("run {}, or name Ark's namespace with -n", cx.advice("install"));
        Finding::failed(format!("there is none in {}", cx.scope()), fix)
    }])
}
