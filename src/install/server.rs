//! How to find and recognise the objects of an installed server.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Container;
use kube::ResourceExt;

use crate::api::labels;
use crate::cluster::Cluster;

/// The name of the server's Deployment and Lease.
pub(crate) const SERVER: &str = "ark";
/// Annotation on what Helm has installed.
pub(crate) const HELM_RELEASE: &str = "meta.helm.sh/release-name";
/// Label, `ark`, on a namespace that Ark created, and that `ark uninstall` may therefore delete.
pub(super) const APP_NAME: &str = "app.kubernetes.io/name";

pub(super) fn selector() -> String {
    format!("{}=server", labels::COMPONENT)
}

pub(super) async fn deployment(cluster: &Cluster, namespace: &str) -> Result<Option<Deployment>> {
    Ok(cluster.api(namespace).get(SERVER).await?)
}

pub(super) fn container(deployment: &Deployment) -> Option<&Container> {
    deployment.spec.as_ref()?.template.spec.as_ref()?.containers.first()
}

/// Helm would undo a change to its objects, or refuse its next upgrade because of it.
pub(super) fn refuse_if_managed_by_helm(deployment: &Deployment, helm_subcommand: &str) -> Result<()> {
    let Some(release) = deployment.annotations().get(HELM_RELEASE) else { return Ok(()) };
    let namespace = deployment.namespace().unwrap_or_default();
    bail!("the server in namespace {namespace} belongs to the Helm release {release}; use `helm {helm_subcommand}`")
}
