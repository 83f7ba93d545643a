//! Local volumes. The lab has no provisioner: a claim binds to one of these when a pod first uses it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::json;

use super::{Lab, unique};

/// A PersistentVolume and its folder, which the test can read and write directly.
pub struct Disk {
    /// The PersistentVolume's name.
    pub name: String,
    /// The folder.
    pub path: PathBuf,
}

impl Lab {
    /// A new storage class, `WaitForFirstConsumer`, with no volumes yet.
    pub fn storage_class(&self) -> String {
        let name = unique("class");
        self.ensure_class(&name, false);
        name
    }

    /// A new, empty volume in a storage class.
    pub fn add_disk(&self, class: &str) -> Disk {
        self.disk(class, serde_json::Value::Null)
    }

    /// The same with no class. It is reserved for one PVC, or any test's that has no class could take it.
    pub fn add_static_disk(&self, namespace: &str, pvc: &str) -> Disk {
        self.disk("", json!({"namespace": namespace, "name": pvc}))
    }

    fn disk(&self, class: &str, claim: serde_json::Value) -> Disk {
        let (name, path) = (unique("disk"), self.scratch());
        fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
        let any_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
        self.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": class,
                "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
                "claimRef": claim,
            },
        }));
        Disk { name, path }
    }

    /// A PVC that is Bound even where there is no node, to a volume of its own.
    pub fn bound_pvc(&self, namespace: &str, name: &str) {
        let class = self.storage_class();
        self.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": namespace},
            "spec": {
                "storageClassName": class, "volumeName": self.add_disk(&class).name,
                "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
            },
        }));
        self.wait_for("persistentvolumeclaims", namespace, name, |pvc| pvc["status"]["phase"] == "Bound");
    }

    /// Adds `count` volumes to the default class, `local`. Tests share it, so add one for each claim you make.
    pub fn add_default_disks(&self, count: usize) {
        self.ensure_class("local", true);
        for _ in 0..count {
            self.add_disk("local");
        }
    }

    fn ensure_class(&self, name: &str, default: bool) {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": default.to_string()});
        let class = json!({
            "metadata": {"name": name, "annotations": annotations},
            "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
        });
        let (code, reply) = self.request("POST", &self.path("storageclasses", "", ""), Some(&class));
        assert!(code == 201 || code == 409, "{reply}");
    }
}
