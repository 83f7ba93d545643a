//! `ark server`, `ark install` and the shipped manifests.

mod filesystem_locations;
mod install;
mod monitoring;
mod node;
mod runs;
mod schedules;

use serde_json::{Value, json};

use crate::support::*;

const BACKUPS: &str = "backups.ark.heptio.com";
const RESTORES: &str = "restores.ark.heptio.com";
const SCHEDULES: &str = "schedules.ark.heptio.com";
const LOCATIONS: &str = "backupstoragelocations.ark.heptio.com";

/// `ark server --runner process`, once it is ready.
struct Server {
    process: Process,
    port: u16,
}

impl Server {
    fn start(ark: &Ark, flags: &str) -> Self {
        let port = free_port();
        let server = Self { process: ark.server_command(port, flags).spawn(), port };
        wait_until("the server to be ready", || server.get("/readyz").status.success());
        server
    }

    fn alone(ark: &Ark, flags: &str) -> Self {
        Self::start(ark, &format!("--leader-elect=false {flags}"))
    }

    fn get(&self, path: &str) -> Output {
        Cmd::new("curl", &format!("-sS --fail-with-body --noproxy * http://127.0.0.1:{}{path}", self.port)).run()
    }

    /// The lines of the metrics whose names start with `prefix`, sorted.
    fn metrics(&self, prefix: &str) -> Vec<String> {
        let text = self.get("/metrics").stdout;
        let mut lines: Vec<_> = text.lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    fn await_metric(&self, line: &str) {
        let name = line.split(['{', ' ']).next().unwrap();
        eventually(line, || {
            let lines = self.metrics(name);
            if lines.iter().any(|other| other.replace("{}", "") == line) { Ok(()) } else { Err(lines) }
        });
    }
}

/// A backup of one ConfigMap.
fn small_spec(ark: &Ark) -> Value {
    let namespace = ark.lab.namespace("app");
    ark.lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": namespace}}));
    json!({"includedNamespaces": [namespace], "includedResources": ["configmaps"]})
}

/// A namespace that stays Terminating, so that restores into it stay InProgress until it is unblocked.
struct BlockedNamespace {
    lab: Lab,
    namespace: String,
    /// The spec of such a Restore.
    spec: Value,
}

impl BlockedNamespace {
    fn new(ark: &Ark) -> Self {
        let spec = small_spec(ark);
        let backup = ark.backup("blocked", spec.clone());
        assert_eq!(phase(&backup), "Completed", "{backup}");
        let (lab, namespace) = (ark.lab.clone(), ark.lab.namespace("blocked"));
        lab.patch("namespaces", "", &namespace, json!({"metadata": {"finalizers": ["example.com/blocked"]}}));
        lab.request("DELETE", &lab.path("namespaces", "", &namespace), None);
        let source = spec["includedNamespaces"][0].as_str().unwrap();
        Self { spec: json!({"backupName": "blocked", "namespaceMapping": {source: namespace}}), lab, namespace }
    }

    fn unblock(&self) {
        self.lab.patch("namespaces", "", &self.namespace, json!({"metadata": {"finalizers": null}}));
    }
}

fn create(ark: &Ark, kind: &str, mut metadata: Value, spec: Value) -> Value {
    metadata["namespace"] = json!(ark.ns);
    ark.lab.create(json!({"apiVersion": "ark.heptio.com/v1", "kind": kind, "metadata": metadata, "spec": spec}))
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

#[track_caller]
fn await_phase(ark: &Ark, resource: &str, name: &str, wanted: &str) -> Value {
    let object = ark.lab.wait_for(resource, &ark.ns, name, |object| {
        phase(object) == wanted || (is_final(object) && resource != SCHEDULES)
    });
    assert_eq!(phase(&object), wanted, "{}", object["status"]);
    object
}

#[track_caller]
fn assert_fails(ark: &Ark, resource: &str, name: &str, cause: &str) {
    let run = await_phase(ark, resource, name, "Failed");
    let reason = run["status"]["failureReason"].as_str().unwrap();
    assert!(reason.contains(cause) && !reason.contains("Cleaning up failed"), "{name}: {reason}");
    ark.lab.wait_for(resource, &ark.ns, name, |run| run["metadata"]["finalizers"].is_null());
}
