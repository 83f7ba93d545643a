//! Volume data: file copies on a real kubelet, checked with real restic, and CSI snapshots against a stand-in driver.

mod failures;
mod files;
mod snapshots;
mod snapshotter;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::*;

const CLAIMS: &str = "persistentvolumeclaims";

/// Ark whose runs and movers are child processes, which is far cheaper than Jobs. Holders are real pods.
fn ark_with_processes(bucket: Bucket) -> Ark {
    let lab = Lab::node();
    lab.load_image();
    let mut ark = lab.ark_on(bucket);
    ark.server = Some(ark.server_command(0, "").spawn());
    ark
}

fn claim(lab: &Lab, namespace: &str, name: &str, class: &str, volume: Option<&str>) {
    lab.create(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": class, "volumeName": volume,
        },
    }));
    if volume.is_some() {
        lab.wait_for(CLAIMS, namespace, name, |claim| claim["status"]["phase"] == "Bound");
    }
}

/// A bound claim that no pod mounts, and its folder.
fn idle_claim(lab: &Lab, namespace: &str, name: &str, class: &str) -> PathBuf {
    let disk = lab.add_disk(class);
    claim(lab, namespace, name, class, Some(&disk.name));
    disk.path
}

fn folder_of(lab: &Lab, namespace: &str, claim: &str) -> PathBuf {
    let claim = lab.get(CLAIMS, namespace, claim);
    let spec = &lab.get("persistentvolumes", "", claim["spec"]["volumeName"].as_str().unwrap())["spec"];
    spec["local"]["path"].as_str().or(spec["hostPath"]["path"].as_str()).unwrap().into()
}

/// A pod that passes the `restricted` Pod Security level, with each volume at `/<its name>`.
fn pod(namespace: &str, name: &str, volumes: Value) -> Value {
    let mount =
        |volume: &Value| json!({"name": volume["name"], "mountPath": format!("/{}", volume["name"].as_str().unwrap())});
    let mounts: Vec<_> = volumes.as_array().unwrap().iter().map(mount).collect();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 999, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "app", "image": "localhost/busybox:lab", "volumeMounts": mounts,
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
            "volumes": volumes,
        },
    })
}

fn shell(lab: &Lab, namespace: &str, pod: &str, script: &str) -> String {
    lab.wait_condition("pods", namespace, pod, "Ready");
    lab.kubectl(&format!("-n {namespace} exec {pod} -- sh -c")).arg(script).ok().stdout.trim().to_owned()
}

#[track_caller]
fn assert_phase(run: &Value, wanted: &str) {
    assert_eq!(phase(run), wanted, "{:#}", run["status"]);
}

#[track_caller]
fn assert_problem(run: &Value, parts: &[&str]) {
    let problems = run["status"]["problems"].as_array().cloned().unwrap_or_default();
    let matches = |problem: &Value| parts.iter().all(|part| problem.as_str().unwrap().contains(part));
    assert!(problems.iter().any(matches), "no problem says {parts:?}: {:#}", run["status"]);
}

#[track_caller]
fn assert_no_helpers(ark: &Ark, namespace: &str) {
    let is_helper = |object: &Value| {
        matches!(object["metadata"]["labels"]["ark.heptio.com/component"].as_str(), Some("holder" | "mover"))
    };
    wait_until("helpers to be gone", || {
        let places = [("pods", namespace), ("pods", ark.ns.as_str()), ("jobs", ark.ns.as_str())];
        !places.iter().any(|(resource, namespace)| ark.lab.list(resource, namespace).iter().any(is_helper))
    });
}

fn restic(ark: &Ark, repository: &str, password: &str, words: &str) -> Cmd {
    ark.lab
        .command("restic", &format!("--no-cache --no-lock {words}"))
        .env("RESTIC_REPOSITORY", format!("s3:{}/{}/{repository}", ark.bucket.endpoint, ark.bucket.name))
        .env("RESTIC_PASSWORD", password)
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{:?}: {error}", path.as_ref()))
}
