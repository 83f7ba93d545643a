//! Stops an installation's work, for `ark uninstall` and the chart's pre-delete hook.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::api::{Backup, Phase, Restore, RestoreTest, RunObject, RunStatus, labels};
use crate::cluster::{ApiError, Cluster, ResourceType};
use crate::run::Settings;
use crate::wait::{Wait, poll};

/// Longer than the grace period of any of Ark's pods.
const POD_STOP_LIMIT: Duration = Duration::from_secs(90);

/// A kind whose CRD is missing has no objects.
pub(super) fn empty_if_not_served<K>(listed: Result<Vec<K>, ApiError>) -> Result<Vec<K>, ApiError> {
    listed.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })
}

pub(super) async fn refuse_while_running(cluster: &Cluster, namespace: &str) -> Result<()> {
    refuse_running::<Backup>(cluster, namespace).await?;
    refuse_running::<Restore>(cluster, namespace).await?;
    // One that is being deleted may be waiting for a server that no longer works.
    for test in empty_if_not_served(cluster.api::<RestoreTest>(namespace).list_readable().await)? {
        ensure!(
            test.metadata.deletion_timestamp.is_some() || !test.run_status().is_some_and(RunStatus::owes_cleanup),
            "RestoreTest/{0} still has scratch namespaces; run `kubectl -n {namespace} delete restoretest {0}` first",
            test.name_any()
        );
    }
    Ok(())
}

async fn refuse_running<K: RunObject>(cluster: &Cluster, namespace: &str) -> Result<()> {
    let timeout = Settings::default().heartbeat_timeout.get();
    // Only the status is parsed: the spec of a run that a later version has started may not be readable.
    let runs = empty_if_not_served(cluster.dynamic_api(ResourceType::of::<K>(true), namespace).list("").await)?;
    for run in runs {
        let status = run.data.get("status").and_then(|status| RunStatus::deserialize(status).ok()).unwrap_or_default();
        let heartbeat = status.heartbeat.as_ref();
        let is_alive = heartbeat.is_some_and(|time| Timestamp::now().duration_since(time.0).unsigned_abs() < timeout);
        let (kind, name) = (K::kind(&()), run.name_any());
        ensure!(
            !(is_alive && status.phase() == Phase::InProgress),
            "{kind}/{name} is running, and may have post hooks pending; wait for it, or run `ark -n {namespace} {} cancel {name}`",
            kind.to_lowercase(),
        );
    }
    Ok(())
}

pub(super) async fn await_pods_gone(cluster: &Cluster, namespace: &str, selector: &str) -> Result<()> {
    let check = || async {
        let pods = cluster.api::<Pod>(namespace).list(selector).await?;
        let running = pods.into_iter().filter_map(|pod| pod.status?.phase).any(|phase| phase == "Running");
        Ok(if running { Wait::Not("run this again".to_owned()) } else { Wait::Done(()) })
    };
    poll("Ark's pods to stop", POD_STOP_LIMIT, &CancellationToken::new(), check).await
}

/// Removes the finalizers that only a running server would.
pub(super) async fn remove_run_finalizers(cluster: &Cluster, namespace: &str) -> Result<()> {
    remove_finalizers::<Backup>(cluster, namespace).await?;
    remove_finalizers::<RestoreTest>(cluster, namespace).await?;
    remove_finalizers::<Restore>(cluster, namespace).await
}

async fn remove_finalizers<K: RunObject>(cluster: &Cluster, namespace: &str) -> Result<()> {
    let api = cluster.api::<PartialObjectMeta<K>>(namespace);
    let remove = |run: &mut PartialObjectMeta<K>| {
        if let Some(all) = &mut run.metadata.finalizers {
            all.retain(|name| name != labels::RUN_FINALIZER && name != labels::OLD_GC_FINALIZER);
        }
    };
    for run in empty_if_not_served(api.list("").await)? {
        match api.patch(&run, remove).await {
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
