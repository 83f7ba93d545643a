//! Storage locations, the stored formats, encryption, and the subcommands that look after stored backups.

mod aws;
mod azure;
mod encryption;
mod formats;
mod google;
mod internet;
mod maintenance;
mod object_lock;
mod object_lock_clouds;
mod providers;
mod signatures;

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

/// Stands for cluster content that must not be readable.
const MARKER: &str = "correct-horse-battery";

/// A namespace with a ConfigMap and a Secret, and `megabytes` of Secrets that do not compress.
fn application(megabytes: u64) -> String {
    let (lab, namespace) = (Lab::shared(), Lab::shared().namespace("app"));
    let create = |kind: &str, name: &str, data: Value| {
        lab.create(
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "data": data}),
        );
    };
    create("ConfigMap", "settings", json!({"motto": MARKER}));
    create("Secret", "password", json!({"password": BASE64_STANDARD.encode(MARKER)}));
    for seed in 0..megabytes {
        let mut noise = vec![0; 1_000_000];
        rand::rngs::SmallRng::seed_from_u64(seed).fill_bytes(&mut noise);
        create("Secret", &format!("noise-{seed}"), json!({"noise": BASE64_STANDARD.encode(noise)}));
    }
    namespace
}

fn spec_of(namespace: &str) -> Value {
    json!({"includedNamespaces": [namespace], "includedResources": ["configmaps", "secrets"]})
}

/// `ark` in direct mode.
fn direct(store: impl AsRef<std::ffi::OsStr>, words: &str) -> Cmd {
    Lab::shared().cli(words).arg("--store").arg(store)
}

fn create_words(name: &str, namespace: &str) -> String {
    format!("backup create {name} --include-namespaces {namespace} --include-resources configmaps,secrets")
}

fn scratch() -> PathBuf {
    let folder = Lab::shared().scratch().join(unique("store"));
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Every file under a folder, sorted.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn key_ending(bucket: &Bucket, ending: &str) -> String {
    bucket.keys().into_iter().find(|key| key.ends_with(ending)).unwrap()
}

fn secret(ark: &Ark, name: &str, data: Value) {
    let metadata = json!({"name": name, "namespace": ark.ns});
    ark.lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}));
}

fn patch(ark: &Ark, plural: &str, name: &str, patch: Value) {
    ark.lab.patch(&format!("{plural}.ark.heptio.com"), &ark.ns, name, patch);
}

fn patch_location(ark: &Ark, spec: Value) {
    patch(ark, "backupstoragelocations", "default", json!({"spec": spec}));
}

fn names(ark: &Ark, plural: &str) -> Vec<String> {
    let objects = ark.lab.list(&format!("{plural}.ark.heptio.com"), &ark.ns);
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_completed(run: &Value) {
    assert_eq!(phase(run), "Completed", "{}", run["status"]);
}

/// Runs a DeleteBackupRequest, and gives its errors as text.
fn delete(ark: &Ark, spec: Value) -> String {
    let name = unique("delete");
    ark.create("DeleteBackupRequest", &name, spec);
    let output = ark.runner("delete", &name).run();
    let request = ark.get("deletebackuprequests", &name);
    let errors = request["status"]["errors"][0].as_str().unwrap_or_default().to_owned();
    assert_eq!((phase(&request), output.status.success()), ("Processed", errors.is_empty()), "{output}");
    errors
}

/// Creates a DownloadRequest for a backup's archive, and gives its name.
fn request_contents(ark: &Ark, backup: &str) -> String {
    let name = unique("download");
    ark.create("DownloadRequest", &name, json!({"target": {"kind": "BackupContents", "name": backup}}));
    name
}

/// Fetches the URL in a DownloadRequest's status, and checks that it gave the file that the status describes.
fn assert_downloads(status: &Value, curl: Cmd) {
    let file = scratch().join("download");
    curl.args(["-fsS", status["downloadURL"].as_str().unwrap(), "-o"]).arg(&file).ok();
    Cmd::new("sha256sum", "").arg(file).ok().says(status["sha256"].as_str().unwrap());
}
