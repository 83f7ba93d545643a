//! `ark rollback`, and the application that its tests break and mend.

mod node;
mod objects;

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;
use crate::volume::idle_pvc;

const GOOD_IMAGE: &str = "localhost/busybox:lab";
const BAD_IMAGE: &str = "localhost/sqlite:lab";
const STOPPED: &str = "ark.heptio.com/stopped";
/// The database writes a last row as it stops, which no backup of the running namespace can have.
const DATABASE: &str = "trap 'echo last >>/data/rows; exit' TERM; touch /tmp/up; sleep 99999 & wait";

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
    json_patch::merge(&mut fields, &head);
    fields
}

fn config_map(namespace: &str, name: &str, colour: &str) -> Value {
    object("v1", "ConfigMap", namespace, name, json!({"data": {"colour": colour}}))
}

/// A pod template with the PVC `claim`, if any, at `/data`.
fn template(name: &str, claim: Option<&str>) -> Value {
    let mounts = Vec::from_iter(claim.map(|_| json!({"name": "data", "mountPath": "/data"})));
    let volumes = Vec::from_iter(claim.map(|it| json!({"name": "data", "persistentVolumeClaim": {"claimName": it}})));
    let container = json!({"name": "main", "image": GOOD_IMAGE, "volumeMounts": mounts});
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": [container], "volumes": volumes},
    })
}

fn workload(kind: &str, namespace: &str, name: &str, template: Value) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, namespace, name, json!({"spec": spec}))
}

/// The command on the last line of a rollback's output.
#[track_caller]
pub fn undo_of(output: &Output) -> String {
    let last = output.stdout.lines().last().unwrap_or_default().trim();
    assert!(last.starts_with("ark ") && last.contains(" --prune"), "no undo was printed: {output}");
    last.to_owned()
}

/// A ConfigMap, a Service, a Deployment, and a StatefulSet with rows on a disk.
pub struct Shop {
    pub lab: &'static Lab,
    pub ns: String,
    rows: PathBuf,
}

/// Its readiness probe would otherwise run every second until the last test ends.
impl Drop for Shop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.lab.clear_namespace(&self.ns);
        }
    }
}

impl Shop {
    pub fn start() -> Self {
        let lab = Lab::node();
        let (ns, class) = (lab.namespace("shop"), lab.storage_class());
        let rows = idle_pvc(lab, &ns, "data-db-0", &class).join("rows");
        fs::write(&rows, "good\n").unwrap();
        lab.create(config_map(&ns, "settings", "green"));
        lab.create(object(
            "v1",
            "Service",
            &ns,
            "web",
            json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}),
        ));
        lab.create(workload("Deployment", &ns, "web", template("web", None)));

        let mut db = workload("StatefulSet", &ns, "db", template("db", Some("data")));
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let main = json!({
            "name": "main", "image": GOOD_IMAGE, "command": ["sh", "-c", DATABASE],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "readinessProbe": {"exec": {"command": ["ls", "/tmp/up"]}, "periodSeconds": 1},
        });
        let spec = json!({
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
            // Scaling it to zero and no more would delete its PVC.
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
            "template": {"spec": {"terminationGracePeriodSeconds": 30, "containers": [main], "volumes": null}},
        });
        json_patch::merge(&mut db["spec"], &spec);
        lab.create(db);
        let shop = Self { lab, ns, rows };
        shop.await_ready("deployments", "web");
        shop.await_ready("statefulsets", "db");
        shop
    }

    fn await_ready(&self, resource: &str, name: &str) {
        self.lab.wait_for(resource, &self.ns, name, |it| {
            let status = &it["status"];
            status["observedGeneration"] == it["metadata"]["generation"]
                && ["replicas", "readyReplicas", "updatedReplicas"]
                    .iter()
                    .all(|count| status[count] == it["spec"]["replicas"])
        });
    }

    /// A pod on the database's volume that nothing controls.
    pub fn start_bare_pod(&self, name: &str, labels: Value) {
        let mut pod = object("v1", "Pod", &self.ns, name, template(name, Some("data-db-0")));
        pod["metadata"]["labels"] = labels;
        self.lab.create(pod);
        self.lab.wait_condition("pods", &self.ns, name, "Ready");
    }

    /// A Deployment on that volume, with the label `team`.
    pub fn start_reader(&self, name: &str, replicas: u32) {
        let mut reader = workload("Deployment", &self.ns, name, template(name, Some("data-db-0")));
        (reader["metadata"]["labels"], reader["spec"]["replicas"]) = (json!({"team": "b"}), replicas.into());
        self.lab.create(reader);
        self.await_ready("deployments", name);
    }

    pub fn deploy_badly(&self) {
        let (lab, ns) = (self.lab, &self.ns);
        lab.patch("configmaps", ns, "settings", json!({"data": {"colour": "red"}}));
        let pod = json!({"spec": {"containers": [{"name": "main", "image": BAD_IMAGE}]}});
        lab.patch("deployments", ns, "web", json!({"spec": {"template": pod}}));
        lab.delete("services", ns, "web");
        lab.create(config_map(ns, "stray", "red"));
        fs::write(&self.rows, "damaged\n").unwrap();
        self.await_ready("deployments", "web");
    }

    /// `rows` is what the disk holds. A rollback has waited for the workloads, so nothing is waited for here.
    #[track_caller]
    pub fn assert_is(&self, is_good: bool, rows: &str) {
        let (lab, ns) = (self.lab, &self.ns);
        let (web, db) = (lab.get("deployments", ns, "web"), lab.get("statefulsets", ns, "db"));
        let seen = json!({
            "colour": lab.get("configmaps", ns, "settings")["data"]["colour"],
            "image": web["spec"]["template"]["spec"]["containers"][0]["image"],
            "service": lab.find("services", ns, "web").is_some(),
            "stray": lab.find("configmaps", ns, "stray").is_some(),
            "rows": fs::read_to_string(&self.rows).unwrap_or_default(),
            "ready": [web["status"]["readyReplicas"], db["status"]["readyReplicas"]],
            "whenScaled": db["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"],
            "stopped": db["metadata"]["labels"][STOPPED],
            "unfinished": lab.find("leases", ns, "ark-rollback").is_some(),
        });
        let (colour, image) = if is_good { ("green", GOOD_IMAGE) } else { ("red", BAD_IMAGE) };
        let wanted = json!({
            "colour": colour, "image": image, "service": is_good, "stray": !is_good, "rows": rows,
            "ready": [1, 1], "whenScaled": "Delete", "stopped": null, "unfinished": false,
        });
        assert_eq!(seen, wanted);
    }

    /// Runs a line that `ark` has printed, as a shell would.
    pub fn paste(&self, line: &str) -> Cmd {
        let programs = std::path::Path::new(env!("CARGO_BIN_EXE_ark")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        self.lab.command("sh", "-c").arg(line).env("PATH", path)
    }

    /// A new key pair: the private key's file, and the public key.
    pub fn key(&self) -> (String, String) {
        let file = self.lab.scratch().join("ark.key").display().to_string();
        let recipient = self.lab.cli(&format!("key generate -o {file}")).ok().stdout.trim().to_owned();
        (file, recipient)
    }
}
