//! Volume data: file copies on a real kubelet, checked with real restic, and CSI snapshots through the real sidecars.

pub mod block;
mod damage;
mod database;
mod disk_snapshots;
mod dump_recipes;
pub mod dumps;
mod failures;
mod files;
mod groups;
mod kinds;
mod kubevirt;
mod many_nodes;
mod shared_movers;
mod shares;
mod single_files;
mod snapshots;
mod sources;
mod streams;
mod targets;
mod velero;
mod zones;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::csi::{Driver, Options};
use crate::support::*;

const PVCS: &str = "persistentvolumeclaims";

/// Ark whose runs and movers are child processes, which is far cheaper than Jobs. Helper pods are real pods.
pub fn ark_with_processes(bucket: Bucket) -> Ark {
    let lab = Lab::node();
    lab.load_image();
    let mut ark = lab.ark_on(bucket);
    ark.server = Some(ark.server_command(0, "").spawn());
    ark
}

fn pvc(lab: &Lab, namespace: &str, name: &str, class: &str, volume: Option<&str>) {
    lab.create(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": class, "volumeName": volume,
        },
    }));
    if volume.is_some() {
        lab.wait_for(PVCS, namespace, name, |claim| claim["status"]["phase"] == "Bound");
    }
}

/// A bound PVC that no pod mounts, and its folder.
pub fn idle_pvc(lab: &Lab, namespace: &str, name: &str, class: &str) -> PathBuf {
    let disk = lab.add_disk(class);
    pvc(lab, namespace, name, class, Some(&disk.name));
    disk.path
}

/// A namespace with one PVC, its class and folder, and the spec of a backup that copies it.
fn one_pvc(lab: &Lab) -> (String, String, PathBuf, Value) {
    let (ns, class) = (lab.namespace("copy"), lab.storage_class());
    let folder = idle_pvc(lab, &ns, "data", &class);
    let spec = json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true});
    (ns, class, folder, spec)
}

/// With no server, a copy stays New until the test starts its mover.
fn await_copy(ark: &Ark, plural: &str, run: &str) -> String {
    eventually("a copy to be asked for", || {
        let copies = ark.lab.list(plural, &ark.ns);
        let own = copies.iter().find(|copy| copy["metadata"]["ownerReferences"][0]["name"] == run);
        own.map(|copy| copy["metadata"]["name"].as_str().unwrap().to_owned()).ok_or("none yet")
    })
}

/// The pod `app`, once it runs with the PVC `data`.
fn start_app(lab: &Lab, namespace: &str) {
    lab.create(pod(namespace, "app", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])));
    lab.wait_condition("pods", namespace, "app", "Ready");
}

fn remove(lab: &Lab, resource: &str, namespace: &str, name: &str) {
    lab.delete(resource, namespace, name);
    lab.wait_gone(resource, namespace, name);
}

/// An empty folder that any user may write to.
fn open_folder(lab: &Lab) -> PathBuf {
    let folder = lab.scratch();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

fn noise(length: usize) -> Vec<u8> {
    std::iter::repeat_with(rand::random).take(length).collect()
}

pub fn folder_of(lab: &Lab, namespace: &str, claim: &str) -> PathBuf {
    let claim = lab.get(PVCS, namespace, claim);
    let spec = &lab.get("persistentvolumes", "", claim["spec"]["volumeName"].as_str().unwrap())["spec"];
    spec["local"]["path"].as_str().or(spec["hostPath"]["path"].as_str()).unwrap().into()
}

/// A pod that passes the `restricted` Pod Security level, with each volume at `/<its name>`.
pub fn pod(namespace: &str, name: &str, volumes: Value) -> Value {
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

pub fn shell(lab: &Lab, namespace: &str, pod: &str, script: &str) -> String {
    lab.wait_condition("pods", namespace, pod, "Ready");
    lab.kubectl(&format!("-n {namespace} exec {pod} -- sh -c")).arg(script).ok().stdout.trim().to_owned()
}

#[track_caller]
pub fn assert_phase(run: &Value, wanted: &str) {
    assert_eq!(phase(run), wanted, "{:#}", run["status"]);
}

#[track_caller]
pub fn assert_problem(run: &Value, parts: &[&str]) {
    let problems = run["status"]["problems"].as_array().cloned().unwrap_or_default();
    let matches = |problem: &Value| parts.iter().all(|part| problem.as_str().unwrap().contains(part));
    assert!(problems.iter().any(matches), "no problem says {parts:?}: {:#}", run["status"]);
}

#[track_caller]
fn assert_no_helpers(ark: &Ark, namespace: &str) {
    let is_helper = |object: &Value| {
        matches!(object["metadata"]["labels"]["ark.heptio.com/component"].as_str(), Some("helper" | "mover"))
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
