//! `ark install` and `ark uninstall`.
//!
//! What is installed is the files of `manifests/`, moved to the chosen namespace. Installing again is an upgrade:
//! it changes what its flags name and keeps the rest.

mod apply;
mod manifests;
mod remove;

use anyhow::{Context, Result};
use serde_json::Value;

pub(crate) use self::apply::{apply, await_location, await_server, carry_over, is_installed};
pub(crate) use self::manifests::{Plan, crds, to_yaml};
pub(crate) use self::remove::Removal;
use crate::cluster::{Cluster, ResourceType};
use crate::json::text;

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
