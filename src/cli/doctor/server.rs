//! Whether the server is ready, and what keeps a pod from running.

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::installation::{self, Installation};
use super::{Finding, settled};
use crate::api::{self, Duration, labels};
use crate::cli::context::Context;
use crate::cli::version::Server;
use crate::json::{list, text};

/// What is wrong with a pod, as a sentence.
pub(super) enum Trouble {
    Pull(String),
    Crash(String),
    /// An autoscaler may yet mend this one.
    Unplaced(String),
}

pub(super) async fn check(cx: &Context, installation: &Installation, patience: Duration) -> Result<Vec<Finding>> {
    let look = async || {
        let deployment = installation::deployment(&installation.cluster, &installation.namespace).await?;
        let pods = installation.pods(&format!("{}=server", labels::COMPONENT)).await?;
        Ok(judge(cx, installation, &deployment.context("the Deployment has been deleted")?, &pods))
    };
    Ok(vec![settled(patience, look).await?])
}

/// The finding, and whether waiting could not change it.
fn judge(cx: &Context, installation: &Installation, deployment: &Value, pods: &[Value]) -> (Finding, bool) {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    if wanted == 0 {
        let fix = format!("run {}", cx.kubectl("scale deployment/ark --replicas 1"));
        return (Finding::failed("it is scaled to 0, so nothing is backed up", fix), true);
    }
    // During an upgrade the old pod stays ready, and would hide a new one that cannot start.
    let is_rolled_out = ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == *wanted);
    if is_rolled_out && status["observedGeneration"] == deployment["metadata"]["generation"] {
        return (Finding::ok("it is ready"), true);
    }
    let logs = format!("see {}", cx.kubectl("logs deployment/ark"));
    let events = format!("see {}", cx.kubectl("describe deployment,pod"));
    let live =
        pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] != "Failed");
    match (live.filter_map(trouble).next(), condition(deployment, "ReplicaFailure", "True")) {
        (Some(Trouble::Pull(why)), _) => (
            Finding::failed(why, format!("run {} with an image that the nodes can reach", installation.reinstall)),
            true,
        ),
        (Some(Trouble::Crash(why)), _) => (Finding::failed(why, logs), true),
        (Some(Trouble::Unplaced(why)), _) => (Finding::failed(why, events), false),
        (None, Some(why)) => (Finding::failed(format!("its pod is refused: {why}"), events), true),
        (None, None) => (Finding::failed("it is not ready", format!("mend any failure above, or {logs}")), false),
    }
}

/// With no Deployment, a server may still run elsewhere and hold the Lease.
pub(super) async fn check_outside(cx: &Context) -> Result<Vec<Finding>> {
    Ok(vec![if Server::find(cx).await?.running {
        Finding::ok("one runs outside the cluster")
    } else {
        cx.doubt_namespace().await;
        let fix = format!("run {}, or name Ark's namespace with -n", cx.advice("install"));
        Finding::failed(format!("there is none in {}", cx.place()), fix)
    }])
}

/// The message of a condition, if it has this status.
fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a str> {
    let found = list(object, "status/conditions").iter().find(|c| c["type"] == kind && c["status"] == status);
    found.map(|condition| text(condition, "message"))
}

pub(super) fn trouble(pod: &Value) -> Option<Trouble> {
    if let Some(why) = condition(pod, "PodScheduled", "False") {
        return Some(Trouble::Unplaced(format!("no node takes the pod: {why}")));
    }
    let containers = ["status/initContainerStatuses", "status/containerStatuses"].map(|path| list(pod, path));
    containers.into_iter().flatten().find_map(container_trouble)
}

fn container_trouble(container: &Value) -> Option<Trouble> {
    let last_line = |text: &str| api::clip(text.trim().lines().last().unwrap_or_default(), 400);
    let (image, detail) = (text(container, "image"), last_line(text(container, "state/waiting/message")));
    let ended = match text(container, "state/waiting/reason") {
        reason if reason.contains("Image") => {
            return Some(Trouble::Pull(format!("{image} cannot be pulled: {detail}")));
        }
        reason if reason.ends_with("Error") => return Some(Trouble::Crash(format!("{image} cannot start: {detail}"))),
        "CrashLoopBackOff" => &container["lastState"]["terminated"],
        _ => &container["state"]["terminated"],
    };
    let code = ended["exitCode"].as_i64().filter(|code| *code != 0)?;
    let why = last_line(ended["message"].as_str().unwrap_or(text(ended, "reason")));
    Some(Trouble::Crash(format!("{image} exited with code {code}: {why}")))
}
