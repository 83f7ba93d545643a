//! What the controller finds out and checks before it starts.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use strum::IntoEnumIterator;

use super::key::Kind;
use crate::cluster::{Cluster, ResourceType};
use crate::platform::pull_secrets;
use crate::run::Settings;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// The flag, else the service account's namespace, else the default.
pub(super) fn namespace(flag: Option<&str>) -> String {
    let mounted = || std::fs::read_to_string(NAMESPACE_FILE).ok().map(|name| name.trim().to_owned());
    flag.map(str::to_owned).or_else(mounted).unwrap_or_else(|| crate::api::DEFAULT_NAMESPACE.to_owned())
}

pub(super) async fn check_installation(cluster: &Cluster, namespace: &str) -> Result<()> {
    if cluster.api_all::<Namespace>().get(namespace).await?.is_none() {
        bail!("namespace {namespace} does not exist; run `kubectl create namespace {namespace}`, or pass --namespace");
    }
    let served = cluster.served_resources(crate::api::GROUP).await?;
    let missing: Vec<_> = Kind::iter()
        .filter(|kind| kind.is_custom_resource())
        .map(|kind| ResourceType::from_kind(&kind.api_version(), kind.into()).plural)
        .filter(|plural| !served.contains(&format!("{plural}/status")))
        .collect();
    ensure!(
        missing.is_empty(),
        "the CRDs for {} are missing or too old; run `ark install --crds-only`",
        missing.join(", ")
    );
    Ok(())
}

/// Hands on the image and the pull secrets of the pod that this process runs in, if it runs in one.
pub(super) async fn inherit_from_own_pod(cluster: &Cluster, namespace: &str, settings: &mut Settings) -> Result<()> {
    let Ok(name) = std::env::var("POD_NAME") else { return Ok(()) };
    let pod = cluster.api::<Pod>(namespace).get(&name).await?.and_then(|pod| pod.spec).unwrap_or_default();
    settings.helper_pull_secrets.extend(pull_secrets::shareable(&pod));
    let own =
        pod.containers.into_iter().find(|container| container.name == "ark").and_then(|container| container.image);
    if let Some(image) = own.filter(|_| settings.image == Settings::default().image) {
        settings.image = image;
    }
    Ok(())
}
