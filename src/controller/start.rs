//! What the controller checks, and starts beside its loop: the HTTP endpoints and leader election.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{StatusCode, header};
use axum::routing::get;
use http::Method;
use kube_lease_manager::LeaseManagerBuilder;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::metrics::Metrics;
use super::object::Kind;
use super::watch::Health;
use crate::cluster::Cluster;
use crate::json::list;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const LEASE: &str = "ark";
const LEASE_SECONDS: u64 = 15;
const RENEW_BEFORE_SECONDS: u64 = 8;
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The flag, else the service account's namespace, else the default.
pub(super) fn namespace(flag: Option<&str>) -> String {
    let mounted = || std::fs::read_to_string(NAMESPACE_FILE).ok().map(|name| name.trim().to_owned());
    flag.map(str::to_owned).or_else(mounted).unwrap_or_else(|| crate::api::DEFAULT_NAMESPACE.to_owned())
}

async fn read(cluster: &Cluster, path: &str) -> Result<Option<Value>> {
    cluster.get_path(path).await.with_context(|| format!("reading {path}"))
}

pub(super) async fn check_installation(cluster: &Cluster, namespace: &str) -> Result<()> {
    if read(cluster, &format!("/api/v1/namespaces/{namespace}")).await?.is_none() {
        bail!("namespace {namespace} does not exist; run `kubectl create namespace {namespace}`, or pass --namespace");
    }
    // Discovery needs no rights, and lists a CRD only once it is served.
    let served = read(cluster, &format!("/apis/{}/v1", crate::api::GROUP)).await?.unwrap_or_default();
    let is_served = |name: &str| list(&served, "resources").iter().any(|entry| entry["name"] == name);
    let resources = Kind::WATCHED.into_iter().chain([Kind::SnapshotLocation]).map(Kind::resource);
    let missing: Vec<_> = resources
        .filter(|resource| resource.group == crate::api::GROUP && !is_served(&format!("{}/status", resource.plural)))
        .map(|resource| resource.plural)
        .collect();
    ensure!(
        missing.is_empty(),
        "the CRDs for {} are missing or too old; run `ark install --crds-only`",
        missing.join(", ")
    );
    Ok(())
}

/// The image of the pod that this process runs in, if it runs in one.
pub(super) async fn own_image(cluster: &Cluster, namespace: &str) -> Result<Option<String>> {
    let Ok(name) = std::env::var("POD_NAME") else { return Ok(None) };
    let pod = read(cluster, &format!("/api/v1/namespaces/{namespace}/pods/{name}")).await?.unwrap_or_default();
    let container = list(&pod, "spec/containers").iter().find(|entry| entry["name"] == "ark");
    Ok(container.and_then(|container| container["image"].as_str()).map(str::to_owned))
}

pub(super) async fn serve_http(address: SocketAddr, metrics: Arc<Metrics>, health: Arc<Health>) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --metrics-address"))?;
    let probe = |check: fn(&Health) -> Result<(), String>| {
        let health = health.clone();
        get(async move || match check(&health) {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        })
    };
    let scrape = get(async move || match metrics.encode() {
        Ok(text) => Ok(([(header::CONTENT_TYPE, OPENMETRICS)], text)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    });
    let routes = axum::Router::new().route("/metrics", scrape);
    let routes = routes.route("/readyz", probe(Health::ready)).route("/healthz", probe(Health::live));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// Leadership only spares duplicate work: every write is guarded or idempotent, so two leaders do no harm.
pub(super) struct Election {
    pub leading: watch::Receiver<bool>,
    campaign: Option<JoinHandle<()>>,
}

impl Election {
    pub fn unopposed() -> Self {
        Self { leading: watch::channel(true).1, campaign: None }
    }

    pub async fn join(cluster: &Cluster, namespace: &str) -> Result<Self> {
        // A restarted container keeps its pod's name, and so resumes at once.
        let identity = std::env::var("POD_NAME").unwrap_or_else(|_| format!("ark-{:08x}", rand::random::<u32>()));
        let manager = LeaseManagerBuilder::new(cluster.client(), LEASE)
            .with_namespace(namespace)
            .with_identity(identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_BEFORE_SECONDS)
            .build()
            .await
            .with_context(|| format!("cannot use the Lease {namespace}/{LEASE}"))?;
        let (leading, task) = manager.watch().await;
        Ok(Self { leading, campaign: Some(tokio::spawn(async { drop(task.await) })) })
    }

    pub fn is_contested(&self) -> bool {
        self.campaign.is_some()
    }

    /// Releases the Lease, so that the next server need not wait for it to expire.
    pub async fn resign(self) {
        drop(self.leading);
        if let Some(campaign) = self.campaign {
            tokio::time::timeout(Duration::from_secs(5), campaign).await.ok();
        }
    }
}

/// Notes the leader's version on the Lease, for `ark version`, and marks the Lease as Ark's own.
pub(super) async fn sign_lease(cluster: Cluster, namespace: String) {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{LEASE}");
    let labels = json!({crate::api::labels::COMPONENT: "server"});
    let patch = json!({"metadata": {"labels": labels, "annotations": {"ark.heptio.com/version": crate::VERSION}}});
    if let Err(error) = cluster.send(Method::PATCH, &path, "application/merge-patch+json", patch.to_string()).await {
        tracing::warn!(%error, "cannot note the version on the Lease");
    }
}
