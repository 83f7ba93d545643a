//! `ark install` and `ark uninstall`.
//!
//! What is installed is the files of `manifests/`, moved to the chosen namespace. Installing again is an upgrade:
//! it changes what its flags name and keeps the rest.

mod apply;
mod manifests;
mod remove;

use anyhow::{Context, Result};
use http::Method;
use serde_json::Value;

pub(crate) use self::apply::{apply, await_location, await_server, carry_over, is_installed};
pub(crate) use self::manifests::{Plan, crds, to_yaml};
pub(crate) use self::remove::Removal;
use crate::cluster::Cluster;

/// The collection that an object of `kind` belongs to. A namespace of "" means all, or none.
fn collection(api_version: &str, kind: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let plural = match kind.to_ascii_lowercase() {
        kind if kind.ends_with('y') => format!("{}ies", kind.trim_end_matches('y')),
        kind => format!("{kind}s"),
    };
    let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    format!("/{root}/{api_version}/{scope}{plural}")
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn collection_of(object: &Value) -> String {
    collection(text(object, "/apiVersion"), text(object, "/kind"), text(object, "/metadata/namespace"))
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), text(object, "/metadata/name"))
}

fn title(object: &Value) -> String {
    format!("{}/{}", text(object, "/kind"), text(object, "/metadata/name"))
}

async fn get(cluster: &Cluster, path: &str) -> Result<Option<Value>> {
    match cluster.send(Method::GET, path, "application/json", "").await {
        Ok(body) => Ok(Some(serde_json::from_slice(&body)?)),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {path}")),
    }
}

/// The objects of a collection; none if its kind does not exist.
async fn list(cluster: &Cluster, path: &str) -> Result<Vec<Value>> {
    match get(cluster, path).await?.map(|mut list| list["items"].take()) {
        Some(Value::Array(items)) => Ok(items),
        _ => Ok(Vec::new()),
    }
}

/// Polls until `check` gives `None`. Otherwise it gives what is still awaited, for the error at the time limit.
async fn wait(limit: std::time::Duration, check: impl AsyncFn() -> Result<Option<String>>) -> Result<()> {
    let started = std::time::Instant::now();
    while let Some(awaited) = check().await? {
        anyhow::ensure!(started.elapsed() < limit, "gave up after {limit:?} waiting for {awaited}");
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    Ok(())
}
