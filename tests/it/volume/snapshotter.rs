//! A stand-in for a CSI driver with its snapshot controller and provisioner, on the real API server.
//!
//! Volumes and snapshots are folders, and handles are their paths. It follows the external-snapshotter's rules:
//! deleting a VolumeSnapshot deletes a content whose policy is `Delete`, and only that deletes the snapshot.
//! The kubelet cannot mount this driver's volumes, so claims restored from a snapshot get `hostPath` volumes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::*;

pub const SNAPSHOTS: &str = "volumesnapshots";
pub const CONTENTS: &str = "volumesnapshotcontents";
const API: &str = "snapshot.storage.k8s.io/v1";
const FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
/// Larger than the claims ask for, as with drivers that round up.
pub const SIZE: u64 = 2 << 30;

#[derive(Clone)]
pub struct Driver {
    lab: Lab,
    /// Of the driver, its storage class and its snapshot class.
    pub name: String,
    pub store: PathBuf,
}

pub struct Running {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn install_crds(lab: &Lab) {
    for (kind, plural) in [
        ("VolumeSnapshot", SNAPSHOTS),
        ("VolumeSnapshotContent", CONTENTS),
        ("VolumeSnapshotClass", "volumesnapshotclasses"),
    ] {
        let name = format!("{plural}.snapshot.storage.k8s.io");
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {
                "group": "snapshot.storage.k8s.io", "names": {"kind": kind, "plural": plural},
                "scope": if plural == SNAPSHOTS { "Namespaced" } else { "Cluster" },
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            },
        });
        lab.request("POST", &lab.path("customresourcedefinitions", "", ""), Some(&definition));
        lab.wait_condition("customresourcedefinitions", "", &name, "Established");
    }
}

impl Driver {
    pub fn start(lab: &Lab) -> (Self, Running) {
        install_crds(lab);
        let driver = Self { lab: lab.clone(), name: unique("driver"), store: lab.scratch() };
        let metadata = json!({"name": driver.name});
        lab.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": driver.name}));
        lab.create(json!({
            "apiVersion": API, "kind": "VolumeSnapshotClass", "metadata": metadata, "driver": driver.name, "deletionPolicy": "Delete",
        }));
        let stop = Arc::new(AtomicBool::new(false));
        let (this, stopped) = (driver.clone(), stop.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                this.reconcile();
                thread::sleep(Duration::from_millis(200));
            }
        });
        (driver, Running { stop, thread: Some(thread) })
    }

    /// A bound claim on one of this driver's volumes, and its folder.
    pub fn claim(&self, namespace: &str, name: &str) -> PathBuf {
        let folder = self.lab.scratch();
        let volume = self.add_volume(namespace, name, "csi", json!({"driver": self.name, "volumeHandle": folder}));
        claim(&self.lab, namespace, name, &self.name, Some(&volume));
        folder
    }

    pub fn snapshots(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.store).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    pub fn contents(&self) -> Vec<Value> {
        self.lab.list(CONTENTS, "").into_iter().filter(|content| content["spec"]["driver"] == self.name).collect()
    }

    fn add_volume(&self, namespace: &str, claim: &str, kind: &str, source: Value) -> String {
        let name = format!("{namespace}-{claim}");
        self.lab.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                "capacity": {"storage": SIZE.to_string()}, "accessModes": ["ReadWriteOnce"], "storageClassName": self.name,
                "claimRef": {"namespace": namespace, "name": claim}, kind: source,
            },
        }));
        name
    }

    /// Like any controller it can lose a race, and then tries again on its next round.
    fn put(&self, resource: &str, object: &Value, suffix: &str) {
        let path = self.lab.path(resource, text(object, "/metadata/namespace"), text(object, "/metadata/name"));
        self.lab.request("PUT", &format!("{path}{suffix}"), Some(object));
    }

    fn reconcile(&self) {
        let (contents, snapshots) = (self.contents(), self.lab.list(SNAPSHOTS, ""));
        for mut snapshot in snapshots.iter().filter(|snapshot| snapshot["status"].is_null()).cloned() {
            let named = text(&snapshot, "/spec/source/volumeSnapshotContentName");
            let content = if snapshot["spec"]["volumeSnapshotClassName"] == self.name {
                self.cut(&snapshot)
            } else if contents.iter().any(|content| content["metadata"]["name"] == named) {
                named.to_owned()
            } else {
                continue;
            };
            snapshot["status"] = json!({"boundVolumeSnapshotContentName": content});
            self.put(SNAPSHOTS, &snapshot, "/status");
        }
        for content in contents {
            let owner = &content["spec"]["volumeSnapshotRef"]["uid"];
            let orphaned = !owner.is_null() && !snapshots.iter().any(|snapshot| snapshot["metadata"]["uid"] == *owner);
            self.reconcile_content(content, orphaned);
        }
        let pending =
            |claim: &Value| claim["spec"]["storageClassName"] == self.name && claim["spec"]["volumeName"].is_null();
        self.lab.list(CLAIMS, "").into_iter().filter(pending).for_each(|claim| drop(self.provision(&claim)));
    }

    fn cut(&self, snapshot: &Value) -> String {
        let (namespace, uid) = (text(snapshot, "/metadata/namespace"), text(snapshot, "/metadata/uid"));
        let name = format!("snapcontent-{uid}");
        let claim = self.lab.get(CLAIMS, namespace, text(snapshot, "/spec/source/persistentVolumeClaimName"));
        let volume = self.lab.get("persistentvolumes", "", text(&claim, "/spec/volumeName"));
        let content = json!({
            "apiVersion": API, "kind": "VolumeSnapshotContent", "metadata": {"name": name, "finalizers": [FINALIZER]},
            "spec": {
                "driver": self.name, "deletionPolicy": "Delete", "volumeSnapshotClassName": self.name,
                "source": {"volumeHandle": volume["spec"]["csi"]["volumeHandle"]},
                "volumeSnapshotRef": {"namespace": namespace, "name": snapshot["metadata"]["name"], "uid": uid},
            },
        });
        self.lab.request("POST", &self.lab.path(CONTENTS, "", ""), Some(&content));
        name
    }

    fn reconcile_content(&self, mut content: Value, orphaned: bool) {
        let (name, deletes) =
            (text(&content, "/metadata/name").to_owned(), content["spec"]["deletionPolicy"] == "Delete");
        if !content["metadata"]["deletionTimestamp"].is_null() {
            if let (true, Some(handle)) = (deletes, content["status"]["snapshotHandle"].as_str()) {
                fs::remove_dir_all(handle).ok();
            }
            content["metadata"]["finalizers"] = json!([]);
            return self.put(CONTENTS, &content, "");
        }
        if orphaned && deletes {
            self.lab.request("DELETE", &self.lab.path(CONTENTS, "", &name), None);
            return;
        }
        let source = &content["spec"]["source"];
        content["status"] = match (content["status"]["readyToUse"].as_bool(), source["snapshotHandle"].as_str()) {
            (Some(true), _) => return,
            (None, None) => {
                let handle = self.store.join(&name);
                self.lab.command("cp", "-aT").arg(text(source, "/volumeHandle")).arg(&handle).ok();
                json!({"snapshotHandle": handle, "readyToUse": false})
            }
            (Some(false), None) => {
                json!({"snapshotHandle": self.store.join(&name), "readyToUse": true, "restoreSize": SIZE})
            }
            (_, Some(handle)) if Path::new(handle).exists() => {
                json!({"snapshotHandle": handle, "readyToUse": true, "restoreSize": SIZE})
            }
            (_, Some(handle)) => {
                json!({"readyToUse": false, "error": {"message": format!("can not find snapshot for snapshotID {handle}")}})
            }
        };
        self.put(CONTENTS, &content, "/status");
    }

    fn provision(&self, claim: &Value) -> Option<String> {
        let (namespace, name) = (text(claim, "/metadata/namespace"), text(claim, "/metadata/name"));
        let snapshot = self.lab.find(SNAPSHOTS, namespace, claim["spec"]["dataSource"]["name"].as_str()?)?;
        let content = self.lab.find(CONTENTS, "", snapshot["status"]["boundVolumeSnapshotContentName"].as_str()?)?;
        let fits = ["2Gi", &SIZE.to_string()].contains(&text(claim, "/spec/resources/requests/storage"));
        let is_new = self.lab.find("persistentvolumes", "", &format!("{namespace}-{name}")).is_none();
        (fits && is_new && content["status"]["readyToUse"] == true).then(|| {
            let folder = self.lab.scratch();
            self.lab.command("cp", "-aT").arg(text(&content, "/status/snapshotHandle")).arg(&folder).ok();
            self.add_volume(namespace, name, "hostPath", json!({"path": folder}))
        })
    }
}
