//! A CSI driver for the lab's nodes. The real kubelet mounts its volumes, and the real csi-provisioner, csi-snapshotter
//! and snapshot controller drive it. Each test starts its own, and has a name that starts with `node_csi_`.

mod disk;
mod grpc;
mod messages;
mod service;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

pub use self::service::Fault;
use self::service::{PASSWORD, Service};
use crate::support::*;

pub const SNAPSHOTS: &str = "volumesnapshots";
pub const GROUP_CONTENTS: &str = "volumegroupsnapshotcontents";
pub const CONTENTS: &str = "volumesnapshotcontents";
/// That of `lab-2` and `lab-3`.
pub const TAINT: &str = "lab.example.com/extra";
const PVCS: &str = "persistentvolumeclaims";

/// Which nodes can reach a volume. It is attached to one at a time.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Reach {
    Cluster,
    /// Its snapshots are not bound to a zone.
    #[default]
    Zone,
    /// So are its snapshots. Nodes `lab` and `lab-2` each get sidecars of their own.
    Node,
}

type Format = dyn Fn(&str, &Path) + Send + Sync;

#[derive(Default)]
pub struct Options {
    pub name: Option<&'static str>,
    pub reach: Reach,
    /// Every call about a snapshot must bring the password.
    pub needs_secret: bool,
    /// It takes group snapshots, and has a class for them.
    pub takes_groups: bool,
    /// It has no ListSnapshots.
    pub cannot_list: bool,
    /// Its classes keep volumes and snapshots after their objects are deleted.
    pub retains: bool,
    /// Volumes are made at once and in the zone of `lab`, not for their first pod.
    pub binds_at_once: bool,
    /// Fills a static volume, given its handle, before it is first mounted.
    pub format: Option<Box<Format>>,
}

struct Node {
    name: String,
    zone: String,
    /// The ID of a process in its mount namespace.
    process: String,
    socket: PathBuf,
}

/// Its sidecars end when it is dropped. Its nodes go on mounting and unmounting.
pub struct Driver {
    lab: &'static Lab,
    /// Of the driver, its storage class, its snapshot class and its Secret.
    pub name: String,
    service: Arc<Service>,
    sidecars: Vec<Process>,
}

/// A fault that lasts until this is dropped.
pub struct Switch<'a>(&'a Service, &'static str);

impl Switch<'_> {
    pub fn until_met(&self) {
        wait_until(&format!("a call of {}", self.1), || self.0.switches.lock().unwrap().faults[self.1].1 > 0);
    }
}

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        self.0.switches.lock().unwrap().faults.remove(self.1);
        self.0.switched.notify_all();
    }
}

impl Driver {
    /// With no sidecars and no classes, for inline and static volumes.
    pub fn on_nodes_only(lab: &'static Lab, options: Options) -> Self {
        Self::register(lab, options).0
    }

    pub fn start(lab: &'static Lab, options: Options) -> Self {
        let (mut driver, nodes) = Self::register(lab, options);
        driver.create_classes();
        let is_per_node = driver.service.options.reach == Reach::Node;
        for node in &nodes[..if is_per_node { 2 } else { 1 }] {
            let flags = "--timeout 2m --retry-interval-start 200ms --retry-interval-max 2s --kube-api-qps 100";
            for program in ["csi-provisioner", "csi-snapshotter"] {
                let sidecar = lab.command(program, &format!("{flags} --node-deployment={is_per_node} --csi-address"));
                let takes_groups = program == "csi-snapshotter" && driver.service.options.takes_groups;
                let gate = takes_groups.then_some("--feature-gates=CSIVolumeGroupSnapshot=true");
                let sidecar = sidecar.arg(&node.socket).arg("--kubeconfig").arg(lab.kubeconfig()).args(gate);
                driver.sidecars.push(sidecar.env("NODE_NAME", &node.name).spawn());
            }
        }
        driver
    }

    fn register(lab: &'static Lab, options: Options) -> (Self, Vec<Arc<Node>>) {
        let (name, store) = (options.name.map_or_else(|| unique("driver"), str::to_owned), lab.scratch());
        let spec = json!({"attachRequired": false, "volumeLifecycleModes": ["Persistent", "Ephemeral"]});
        lab.create(
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": name}, "spec": spec}),
        );
        let (volumes, switches, switched) = Default::default();
        let service = Arc::new(Service { name: name.clone(), options, store, volumes, switches, switched });
        let nodes: Vec<_> = (1..=3).map(|number| serve_node(lab, &service, number)).collect();
        for node in &nodes {
            lab.wait_for("csinodes", "", &node.name, |known| known["spec"].to_string().contains(&name));
        }
        (Self { lab, name, service, sidecars: Vec::new() }, nodes)
    }

    fn create_classes(&self) {
        let (lab, name, options) = (self.lab, &self.name, &self.service.options);
        let (metadata, policy) = (json!({"name": name}), if options.retains { "Retain" } else { "Delete" });
        let mut class = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": name,
            "reclaimPolicy": policy, "volumeBindingMode": "WaitForFirstConsumer",
        });
        if options.binds_at_once {
            let zone = json!({"key": "topology.kubernetes.io/zone", "values": ["zone-1"]});
            class["volumeBindingMode"] = "Immediate".into();
            class["allowedTopologies"] = json!([{"matchLabelExpressions": [zone]}]);
        }
        lab.create(class);
        if options.needs_secret {
            let metadata = json!({"name": name, "namespace": "default"});
            lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": PASSWORD}}));
        }
        let create_class = |group: &str, kind: &str, secrets: [&str; 2]| {
            let mut parameters = json!({});
            for secret in secrets.iter().filter(|_| options.needs_secret) {
                parameters[format!("csi.storage.k8s.io/{secret}-secret-name")] = name.as_str().into();
                parameters[format!("csi.storage.k8s.io/{secret}-secret-namespace")] = "default".into();
            }
            lab.create(json!({
                "apiVersion": format!("{group}.storage.k8s.io/v1"), "kind": kind, "metadata": metadata,
                "driver": name, "deletionPolicy": policy, "parameters": parameters,
            }));
        };
        create_class("snapshot", "VolumeSnapshotClass", ["snapshotter", "snapshotter-list"]);
        if options.takes_groups {
            create_class("groupsnapshot", "VolumeGroupSnapshotClass", ["group-snapshotter", "group-snapshotter-get"]);
        }
    }

    pub fn pvc_spec(&self) -> Value {
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "50Mi"}}, "storageClassName": self.name})
    }

    /// Creates a PVC, with `more` merged into its spec.
    pub fn pvc(&self, namespace: &str, name: &str, more: Value) {
        let (metadata, mut spec) = (json!({"namespace": namespace, "name": name}), self.pvc_spec());
        json_patch::merge(&mut spec, &more);
        self.lab
            .create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}));
    }

    /// Creates a PVC that is in the volume group `db`.
    pub fn grouped_pvc(&self, namespace: &str, name: &str, more: Value) {
        self.pvc(namespace, name, more);
        self.lab.patch(PVCS, namespace, name, json!({"metadata": {"labels": {"velero.io/volume-group": "db"}}}));
    }

    /// Where a PVC's files are, once it is bound.
    pub fn folder(&self, namespace: &str, pvc: &str) -> PathBuf {
        self.of_disk(namespace, pvc, |disk| disk.folder.clone().unwrap())
    }

    /// A PVC's loop device, once it is bound.
    pub fn device(&self, namespace: &str, pvc: &str) -> PathBuf {
        self.of_disk(namespace, pvc, |disk| disk.device.clone().into())
    }

    fn of_disk(&self, namespace: &str, pvc: &str, path: fn(&disk::Disk) -> PathBuf) -> PathBuf {
        let pvc = self.lab.wait_for(PVCS, namespace, pvc, |pvc| phase(pvc) == "Bound");
        path(&self.service.volumes.lock().unwrap()[pvc["spec"]["volumeName"].as_str().unwrap()].disk)
    }

    pub fn switch_on(&self, fault: Fault, method: &'static str) -> Switch<'_> {
        self.service.switches.lock().unwrap().faults.insert(method, (fault, 0));
        Switch(&self.service, method)
    }

    /// The file of each snapshot.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(&self.service.store).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|kind| kind == "snapshot")).collect()
    }

    /// Its VolumeSnapshotContents, and then those of its groups.
    pub fn contents(&self) -> Vec<Value> {
        let all = [CONTENTS, GROUP_CONTENTS].into_iter().flat_map(|resource| self.lab.list(resource, ""));
        all.filter(|content| content["spec"]["driver"] == self.name).collect()
    }

    /// Waits until it has just so many volumes and snapshots, and no VolumeSnapshotContent.
    #[track_caller]
    pub fn assert_holds(&self, volumes: usize, snapshots: usize) {
        eventually("the driver to hold no more than it should", || {
            let held = (self.service.volumes.lock().unwrap().len(), self.snapshots().len(), self.contents());
            if held == (volumes, snapshots, Vec::new()) { Ok(()) } else { Err(held) }
        });
    }
}

fn serve_node(lab: &Lab, service: &Arc<Service>, number: usize) -> Arc<Node> {
    let (name, process) = match number {
        1 => ("lab".to_owned(), "1".to_owned()),
        _ => (format!("lab-{number}"), lab.node_process(number)),
    };
    let socket = service.store.join(format!("{name}.sock"));
    let node = Arc::new(Node { name, zone: format!("zone-{number}"), process, socket });
    let (own, serving) = (node.clone(), service.clone());
    grpc::serve(&node.socket, Arc::new(move |method, request| serving.call(&own, method, request)));
    let info = messages::PluginInfo {
        kind: "CSIPlugin".into(),
        name: service.name.clone(),
        endpoint: node.socket.to_str().unwrap().into(),
        supported_versions: vec!["1.0.0".into()],
    };
    let registry = format!("/proc/{}/root/var/lib/kubelet/plugins_registry/{}.sock", node.process, service.name);
    grpc::announce(Path::new(&registry), info);
    node
}
