//! The `ark` command, as a user meets it.

mod direct;
mod disaster;
pub mod doctor;
mod guides;
mod history;
mod in_cluster;
mod offline;
mod repo;
mod suggestions;

use serde_json::{Value, json};

use crate::support::*;

/// A new namespace with a ConfigMap `settings` and a Secret `database`.
fn small_app(lab: &Lab) -> String {
    let namespace = lab.namespace("app");
    let metadata = |name: &str| json!({"name": name, "namespace": namespace});
    lab.create(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("settings"), "data": {"colour": "red"}}),
    );
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("database"), "stringData": {"password": "hunter2"}}));
    namespace
}

/// The names in the List that `get -o json` prints.
fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}
