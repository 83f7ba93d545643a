//! Moving in from Velero, and out again.
//!
//! No Velero server runs here. Its installation is objects under schemaless CRDs, and its bucket is one that a real
//! release wrote.

mod commands;
mod inward;
mod manifests;
mod outward;

use serde_json::{Value, json};

use crate::support::*;

/// A namespace with a ConfigMap and a Secret, both labelled `app=shop`.
fn workload(lab: &Lab) -> String {
    let ns = lab.namespace("app");
    let metadata = json!({"name": "settings", "namespace": ns, "labels": {"app": "shop"}});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": "teal"}}));
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"pin": "1234"}}));
    ns
}

/// A backup of little more than what [`workload`] made.
fn small(ns: &str) -> Value {
    json!({"includedNamespaces": [ns], "includedResources": ["configmaps", "secrets"]})
}

/// Puts the backup `shop` that Velero 1.18 wrote into a bucket, after an `edit` of its metadata.
fn add_veleros_backup(bucket: &Bucket, edit: impl Fn(&mut Value)) {
    for file in std::fs::read_dir(repo("tests/fixtures/velero-1.18/backups/shop")).unwrap().map(Result::unwrap) {
        let (name, mut content) = (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap());
        if name == "velero-backup.json" {
            let mut metadata = serde_json::from_slice(&content).unwrap();
            edit(&mut metadata);
            content = metadata.to_string().into();
        }
        bucket.put(&format!("backups/shop/{name}"), content);
    }
}

fn keys_under(bucket: &Bucket, prefix: &str) -> Vec<String> {
    bucket.keys().into_iter().filter(|key| key.starts_with(prefix)).collect()
}

/// Insists that `whole` has all that `part` has.
#[track_caller]
fn assert_has(whole: &Value, part: &Value) {
    let mut merged = whole.clone();
    json_patch::merge(&mut merged, part);
    assert!(merged == *whole, "expected {part} in {whole}");
}
