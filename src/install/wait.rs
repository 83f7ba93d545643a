//! `ark install --wait`: waits for the server to be ready, and for the default location to be checked.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::plan::DEFAULT_LOCATION;
use super::server;
use crate::api::{BackupStorageLocation, LocationPhase, labels};
use crate::cluster::Cluster;
use crate::wait::{Wait, poll};

pub(crate) async fn await_server(cluster: &Cluster, namespace: &str, limit: Duration) -> Result<()> {
    let check = || async {
        let deployment = server::deployment(cluster, namespace).await?.context("the Deployment has been deleted")?;
        if is_rolled_out(&deployment) {
            return Ok(Wait::Done(()));
        }
        let wanted = server::container(&deployment).cloned().unwrap_or_default();
        let is_current =
            |pod: &&Pod| container(pod).is_some_and(|it| it.image == wanted.image && it.args == wanted.args);
        let pods = cluster.api::<Pod>(namespace).list(&server::selector()).await?;
        if let Some(why) = pods.iter().filter(is_current).find_map(start_failure) {
            bail!("the server cannot start: {why}");
        }
        Ok(Wait::Not(format!("see `kubectl -n {namespace} describe deployment,pod`")))
    };
    poll("the server to be ready", limit, &CancellationToken::new(), check).await
}

fn is_rolled_out(deployment: &Deployment) -> bool {
    let (Some(spec), Some(status)) = (&deployment.spec, &deployment.status) else { return false };
    status.observed_generation == deployment.metadata.generation
        && [status.replicas, status.updated_replicas, status.available_replicas] == [spec.replicas; 3]
}

fn container(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.first()
}

/// A failure that waiting will not fix.
fn start_failure(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    match status.state.as_ref()?.waiting.as_ref()?.reason.as_deref()? {
        "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => Some(format!(
            "the image {} cannot be pulled; pass one that the nodes can reach with --image",
            container(pod)?.image.as_deref()?
        )),
        "CrashLoopBackOff" => {
            let log = status.last_state.as_ref().and_then(|state| state.terminated.as_ref()?.message.as_deref());
            Some(log.and_then(|log| log.lines().last()).unwrap_or("it keeps crashing").to_owned())
        }
        _ => None,
    }
}

/// Has the default location checked again, since its Secret may have changed, and waits for the result.
pub(crate) async fn await_location(cluster: &Cluster, namespace: &str, limit: Duration) -> Result<()> {
    let locations = cluster.api::<BackupStorageLocation>(namespace);
    let token = format!("install-{:08x}", rand::random::<u32>());
    let request =
        |location: &mut BackupStorageLocation| drop(location.annotations_mut().insert(labels::SYNC.to_owned(), token));
    locations.patch(&locations.require(DEFAULT_LOCATION).await?, request).await?;
    let check = || async {
        let location = locations.require(DEFAULT_LOCATION).await?;
        let latest = location.annotations().get(labels::SYNC).cloned();
        Ok(match location.status {
            Some(status) if Some(&status.last_sync_request) == latest.as_ref() => Wait::Done(status),
            _ => Wait::Not(format!("see `kubectl -n {namespace} get jobs,pods`")),
        })
    };
    let status = poll("the location default to be checked", limit, &CancellationToken::new(), check).await?;
    ensure!(
        status.phase == LocationPhase::Available,
        "Ark is installed, but its location is unavailable: {}",
        status.message
    );
    Ok(())
}
