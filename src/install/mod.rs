//! `ark install` and `ark uninstall`.
//!
//! What is installed is the files of `manifests/`, moved to the chosen namespace. Installing again is an upgrade:
//! it changes what its flags name and keeps the rest.

mod apply;
mod hook;
mod manifests;
mod remove;
#[cfg(test)]
mod schema;

use anyhow::{Context, Result, bail};
use serde_json::Value;

pub(crate) use self::apply::{apply, await_location, await_server, carry_over, has_default_location, is_installed};
pub(crate) use self::hook::Hook;
pub(crate) use self::manifests::{Plan, crds, to_yaml};
pub(crate) use self::remove::Removal;
use crate::api::labels;
use crate::cluster::{Cluster, ResourceType};
use crate::json::{annotation, text};

/// The name of the server's Deployment and Lease.
pub(crate) const SERVER: &str = "ark";
/// Annotation on what Helm has installed.
pub(crate) const HELM_RELEASE: &str = "meta.helm.sh/release-name";

/// The collection that an object of `kind` belongs to. A namespace of "" means all, or none.
fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    ResourceType::from_kind(api_version, kind).path(namespace, "")
}

fn collection_of(object: &Value) -> String {
    collection(text(object, "apiVersion"), text(object, "kind"), text(object, "metadata/namespace"))
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), text(object, "metadata/name"))
}

fn deployment_path(namespace: &str) -> String {
    format!("{}/{SERVER}", collection("apps/v1", "Deployment", namespace))
}

/// The label selector of the server's objects, for a URL.
fn server_selector() -> String {
    format!("{}%3Dserver", labels::COMPONENT)
}

/// Helm would undo a change to its objects, or refuse its next upgrade because of it.
fn refuse_if_helms(deployment: &Value, verb: &str) -> Result<()> {
    let Some(release) = annotation(deployment, HELM_RELEASE) else { return Ok(()) };
    let namespace = text(deployment, "metadata/namespace");
    bail!("the server in namespace {namespace} belongs to the Helm release {release}; use `helm {verb}`")
}

fn title(object: &Value) -> String {
    format!("{}/{}", text(object, "kind"), text(object, "metadata/name"))
}

async fn get(cluster: &Cluster, path: &str) -> Result<Option<Value>> {
    cluster.get_path(path).await.with_context(|| format!("cannot read {path}"))
}

/// The objects of a collection; none if its kind does not exist.
async fn list(cluster: &Cluster, path: &str) -> Result<Vec<Value>> {
    match get(cluster, path).await?.map(|mut list| list["items"].take()) {
        Some(Value::Array(items)) => Ok(items),
        _ => Ok(Vec::new()),
    }
}
