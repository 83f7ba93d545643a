//! Removes an installation, and nothing that holds stored data or that another installation needs.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Plan, collection, crds, deployment_path, get, list, path_of, refuse_if_helms, server_selector, title};
use crate::api::{GROUP, labels};
use crate::cluster::Cluster;
use crate::json::text;
use crate::run::Settings;
use crate::wait::{Wait, poll};

/// Longer than the grace period of any of Ark's pods.
const POD_STOP_LIMIT: Duration = Duration::from_secs(90);

/// What an uninstall will do, decided before anything is deleted.
pub(crate) struct Removal {
    namespace: String,
    /// The objects of `manifests/` that exist.
    installed: Vec<Value>,
    pub keeps_namespace: Option<String>,
    pub keeps_crds: Option<String>,
    has_crds: bool,
    /// A namespace that Ark made exists, and will be deleted.
    has_namespace: bool,
}

fn ark_collection(crd: &Value, namespace: &str) -> String {
    collection(&format!("{GROUP}/v1"), text(crd, "spec/names/kind"), namespace)
}

async fn runs(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    let of_kind = async |kind| list(cluster, &collection(&format!("{GROUP}/v1"), kind, namespace)).await;
    Ok([of_kind("Backup").await?, of_kind("Restore").await?].concat())
}

pub(super) async fn refuse_while_running(cluster: &Cluster, namespace: &str) -> Result<()> {
    let silence = Settings::default().heartbeat_timeout.get();
    for run in runs(cluster, namespace).await? {
        let heartbeat = text(&run, "status/heartbeat").parse::<Timestamp>();
        let is_alive = heartbeat.is_ok_and(|time| Timestamp::now().duration_since(time).unsigned_abs() < silence);
        ensure!(
            !(is_alive && run["status"]["phase"] == "InProgress"),
            "{} is running, and may owe post hooks; wait for it, or run `ark -n {namespace} {} cancel {}`",
            title(&run),
            text(&run, "kind").to_lowercase(),
            text(&run, "metadata/name")
        );
    }
    Ok(())
}

impl Removal {
    pub async fn plan(cluster: &Cluster, namespace: &str) -> Result<Self> {
        if let Some(deployment) = get(cluster, &deployment_path(namespace)).await? {
            refuse_if_helms(&deployment, "uninstall")?;
        }
        refuse_while_running(cluster, namespace).await?;
        let mut installed = Vec::new();
        for object in (Plan { namespace: namespace.to_owned(), ..Plan::default() }).objects()? {
            let live = get(cluster, &path_of(&object)).await?;
            installed.extend(live.filter(|live| !live["metadata"]["labels"][labels::COMPONENT].is_null()));
        }
        let mut has_crds = false;
        for crd in crds() {
            has_crds |= get(cluster, &path_of(&crd)).await?.is_some();
        }
        let live = get(cluster, &format!("/api/v1/namespaces/{namespace}")).await?;
        let keeps_namespace = match &live {
            Some(live) => why_keep_namespace(cluster, live).await?,
            None => None,
        };
        Ok(Self {
            has_namespace: live.is_some() && keeps_namespace.is_none(),
            namespace: namespace.to_owned(),
            installed,
            keeps_namespace,
            keeps_crds: why_keep_crds(cluster, namespace).await?,
            has_crds,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.installed.is_empty() && (!self.has_crds || self.keeps_crds.is_some()) && !self.has_namespace
    }

    /// Deletes, and tells `report` of each object that is gone.
    pub async fn execute(&self, cluster: &Cluster, limit: Duration, report: impl Fn(&str)) -> Result<()> {
        let namespace = &self.namespace;
        // In reverse, the Deployment goes first. A server that still ran would put its finalizers back.
        for object in self.installed.iter().rev() {
            delete(cluster, &path_of(object)).await?;
            if object["kind"] == "Deployment" {
                await_pods_gone(cluster, namespace, &server_selector()).await?;
            }
            report(&title(object));
        }
        release_runs(cluster, namespace).await?;
        let mut doomed = Vec::new();
        if self.keeps_namespace.is_none() {
            doomed.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        } else {
            let ours = format!("?labelSelector={}", labels::COMPONENT);
            let own = [("batch/v1", "Job"), ("coordination.k8s.io/v1", "Lease")];
            let own = own.map(|(version, kind)| collection(version, kind, namespace) + &ours);
            for path in crds().iter().map(|crd| ark_collection(crd, namespace)).chain(own) {
                delete(cluster, &path).await?;
            }
        }
        doomed.extend(crds().into_iter().filter(|_| self.has_crds && self.keeps_crds.is_none()));
        // The namespace goes before the CRDs, since its deletion stalls while discovery lists a kind that is gone.
        for object in &doomed {
            if delete(cluster, &path_of(object)).await? {
                await_gone(cluster, object, limit).await?;
                report(&title(object));
            }
        }
        Ok(())
    }
}

async fn why_keep_namespace(cluster: &Cluster, live: &Value) -> Result<Option<String>> {
    let namespace = text(live, "metadata/name");
    if live["metadata"]["labels"]["app.kubernetes.io/name"] != "ark" {
        return Ok(Some("Ark did not create it".to_owned()));
    }
    let claims = list(cluster, &collection("v1", "PersistentVolumeClaim", namespace)).await?;
    Ok(claims.first().map(|claim| format!("its claim {} may hold backups", text(claim, "metadata/name"))))
}

async fn why_keep_crds(cluster: &Cluster, namespace: &str) -> Result<Option<String>> {
    let servers = format!("{}?labelSelector={}&", collection("apps/v1", "Deployment", ""), server_selector());
    for path in std::iter::once(servers).chain(crds().iter().map(|crd| ark_collection(crd, "") + "?")) {
        let elsewhere =
            list(cluster, &format!("{path}limit=1&fieldSelector=metadata.namespace!%3D{namespace}")).await?;
        if let Some(object) = elsewhere.first() {
            return Ok(Some(format!("namespace {} uses them too", text(object, "metadata/namespace"))));
        }
    }
    Ok(None)
}

async fn await_gone(cluster: &Cluster, object: &Value, limit: Duration) -> Result<()> {
    poll(&format!("{} to go", title(object)), limit, &CancellationToken::new(), || async {
        let live = get(cluster, &path_of(object)).await?;
        Ok(live.map_or(Wait::Done(()), |_| Wait::Not("it is still being deleted; run this again".to_owned())))
    })
    .await
}

pub(super) async fn await_pods_gone(cluster: &Cluster, namespace: &str, selector: &str) -> Result<()> {
    let pods = format!("{}?labelSelector={selector}", collection("v1", "Pod", namespace));
    let check = || async {
        let running = list(cluster, &pods).await?.iter().any(|pod| pod["status"]["phase"] == "Running");
        Ok(if running { Wait::Not("run this again".to_owned()) } else { Wait::Done(()) })
    };
    poll("Ark's pods to stop", POD_STOP_LIMIT, &CancellationToken::new(), check).await
}

/// Removes the finalizers that only a running server would.
pub(super) async fn release_runs(cluster: &Cluster, namespace: &str) -> Result<()> {
    for run in runs(cluster, namespace).await? {
        release(cluster, &run).await?;
    }
    Ok(())
}

async fn release(cluster: &Cluster, run: &Value) -> Result<()> {
    let all = crate::json::list(run, "metadata/finalizers");
    let others: Vec<_> =
        all.iter().filter(|name| *name != labels::RUN_FINALIZER && *name != labels::OLD_GC_FINALIZER).collect();
    if others.len() == all.len() {
        return Ok(());
    }
    let patch = json!({"metadata": {"finalizers": others}}).to_string();
    match cluster.send(Method::PATCH, &path_of(run), "application/merge-patch+json", patch).await {
        Err(error) if !error.is_not_found() => Err(error).with_context(|| format!("cannot release {}", title(run))),
        _ => Ok(()),
    }
}

/// Deletes an object or a collection. Returns whether it existed.
pub(super) async fn delete(cluster: &Cluster, path: &str) -> Result<bool> {
    match cluster.send(Method::DELETE, path, "application/json", r#"{"propagationPolicy": "Background"}"#).await {
        Ok(_) => Ok(true),
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot delete {path}")),
    }
}
