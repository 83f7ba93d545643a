//! What the Helm chart cannot do through Helm. Its hooks run these in Ark's image, as `ark chart-hook`.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;

use super::apply::apply;
use super::manifest::crds;
use super::server::{self, HELM_RELEASE, SERVER};
use super::stop::{await_pods_gone, refuse_while_running, remove_run_finalizers};
use crate::api::labels;
use crate::cluster::{Cluster, in_pod};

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
    /// Before an uninstall: stop the server and its Jobs while they have their permissions, and remove their finalizers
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
    let namespaces = cluster.api_all::<Namespace>();
    let live = namespaces.require(namespace).await?;
    match live.labels().get(POD_SECURITY).map(String::as_str) {
        Some(PRIVILEGED) => Ok(()),
        Some(level) => bail!(
            "namespace {namespace} enforces the Pod Security level {level}, which refuses volume movers; run \
             `kubectl label namespace {namespace} --overwrite {POD_SECURITY}={PRIVILEGED}`, or set \
             podSecurity.labelNamespace=false to do without file copies"
        ),
        None => {
            let label = |live: &mut Namespace| drop(live.labels_mut().insert(POD_SECURITY.into(), PRIVILEGED.into()));
            Ok(namespaces.patch(&live, label).await.map(drop)?)
        }
    }
}

async fn stop(cluster: &Cluster, namespace: &str) -> Result<()> {
    // Shell completion offers even a hidden command, and this one asks no question.
    ensure!(in_pod(), "only the chart's own Job stops the server this way; use `helm uninstall` or `ark uninstall`");
    // Manifests that were rendered against a cluster and then applied run this Job with the rest.
    let deployment = server::deployment(cluster, namespace).await?;
    if deployment.is_some_and(|deployment| !deployment.annotations().contains_key(HELM_RELEASE)) {
        tracing::warn!("Helm did not install this server, so it is left running");
        return Ok(());
    }
    refuse_while_running(cluster, namespace).await?;
    cluster.api::<Deployment>(namespace).delete(SERVER).await?;
    await_pods_gone(cluster, namespace, &server::selector()).await?;
    // A run that has started since the check gets to run its post hooks.
    cluster.api::<Job>(namespace).delete_all(labels::SUBCOMMAND).await?;
    await_pods_gone(cluster, namespace, labels::SUBCOMMAND).await?;
    cluster.api::<Lease>(namespace).delete_all(&server::selector()).await?;
    remove_run_finalizers(cluster, namespace).await
}
