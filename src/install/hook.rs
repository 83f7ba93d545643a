//! What the Helm chart cannot do through Helm. Its hooks run these in Ark's image, as `ark chart-hook`.

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use serde_json::json;

use super::remove::{await_pods_gone, delete, refuse_while_running, release_runs};
use super::{apply, collection, crds, deployment_path, get, server_selector};
use crate::api::labels;
use crate::cluster::{Cluster, in_pod};
use crate::json::{annotation, label};

const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
const PRIVILEGED: &str = "privileged";

#[derive(clap::Subcommand)]
pub(crate) enum Hook {
    /// Before an install or upgrade: update the CRDs, which Helm only ever creates
    Prepare {
        /// Let volume movers through Pod Security
        #[arg(long)]
        label_namespace: bool,
    },
    /// Before an uninstall: stop the server and its Jobs while they have their rights, and remove their finalizers
    Stop,
}

impl Hook {
    pub async fn run(self, cluster: &Cluster, namespace: &str) -> Result<()> {
        match self {
            Self::Prepare { label_namespace } => {
                if label_namespace {
                    admit_movers(cluster, namespace).await?;
                }
                apply(cluster, &crds(), |_, _| {}).await
            }
            Self::Stop => stop(cluster, namespace).await,
        }
    }
}

/// A release may share its namespace, so a level that somebody chose is theirs to lower.
async fn admit_movers(cluster: &Cluster, namespace: &str) -> Result<()> {
    let path = format!("/api/v1/namespaces/{namespace}");
    let live = get(cluster, &path).await?.with_context(|| format!("namespace {namespace} does not exist"))?;
    match label(&live, POD_SECURITY) {
        Some(PRIVILEGED) => Ok(()),
        Some(level) => bail!(
            "namespace {namespace} enforces the Pod Security level {level}, which refuses volume movers; run \
             `kubectl label namespace {namespace} --overwrite {POD_SECURITY}={PRIVILEGED}`, or set \
             podSecurity.labelNamespace=false to do without file copies"
        ),
        None => {
            let patch = json!({"metadata": {"labels": {POD_SECURITY: PRIVILEGED}}}).to_string();
            let patched = cluster.send(Method::PATCH, &path, "application/merge-patch+json", patch).await;
            patched.map(drop).with_context(|| format!("cannot label namespace {namespace}"))
        }
    }
}

async fn stop(cluster: &Cluster, namespace: &str) -> Result<()> {
    // Shell completion offers even a hidden command, and this one asks no question.
    ensure!(in_pod(), "only the chart's own Job stops the server this way; use `helm uninstall` or `ark uninstall`");
    // Manifests that were rendered against a cluster and then applied run this Job with the rest.
    let server = get(cluster, &deployment_path(namespace)).await?;
    if server.is_some_and(|server| annotation(&server, "meta.helm.sh/release-name").is_none()) {
        tracing::warn!("Helm did not install this server, so it is left running");
        return Ok(());
    }
    refuse_while_running(cluster, namespace).await?;
    delete(cluster, &deployment_path(namespace)).await?;
    await_pods_gone(cluster, namespace, &server_selector()).await?;
    // A run that has started since the check gets to run its post hooks.
    delete(cluster, &format!("{}?labelSelector={}", collection("batch/v1", "Job", namespace), labels::VERB)).await?;
    await_pods_gone(cluster, namespace, labels::VERB).await?;
    let leases = collection("coordination.k8s.io/v1", "Lease", namespace);
    delete(cluster, &format!("{leases}?labelSelector={}", server_selector())).await?;
    release_runs(cluster, namespace).await
}
