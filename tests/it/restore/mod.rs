//! Restores, against a real API server and its controllers. Most go through direct mode and a folder.

mod converge;
mod existing;
mod finding_the_backup;
mod inspect;
mod modifiers;
mod old_formats;
mod quotas;
mod related_objects;
mod volumes;
pub mod webhooks_and_apiservices;

use std::io::Read;
use std::path::PathBuf;

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use serde_json::{Value, json};

use crate::support::*;

/// A folder of backups. Its first backup is called `first`, and is the one that is restored.
pub struct BackupFolder {
    lab: Lab,
    dir: PathBuf,
}

/// A finished restore.
pub struct Restored {
    output: Output,
    records: Vec<Value>,
}

impl BackupFolder {
    pub fn new(lab: &Lab) -> Self {
        Self { lab: lab.clone(), dir: lab.scratch() }
    }

    /// A folder with a backup of one namespace.
    fn of(lab: &Lab, namespace: &str) -> Self {
        let backups = Self::new(lab);
        backups.backup(&format!("--include-namespaces {namespace}"));
        backups
    }

    /// A folder with a backup in Velero's format, of objects that no present cluster would hold.
    fn forged(lab: &Lab, objects: &[(&str, Value)]) -> Self {
        let backups = Self::new(lab);
        let folder = backups.dir.join("backups/first");
        std::fs::create_dir_all(&folder).unwrap();
        let record = json!({
            "apiVersion": "velero.io/v1", "kind": "Backup", "metadata": {"name": "first"},
            "spec": {}, "status": {"phase": "Completed", "version": 1},
        });
        std::fs::write(folder.join("velero-backup.json"), record.to_string()).unwrap();
        let file = std::fs::File::create(folder.join("first.tar.gz")).unwrap();
        let mut tar = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
        for (resource, object) in objects {
            let scope = object["metadata"]["namespace"]
                .as_str()
                .map_or("cluster".to_owned(), |name| format!("namespaces/{name}"));
            let path = format!("resources/{resource}/{scope}/{}.json", object["metadata"]["name"].as_str().unwrap());
            let (json, mut header) = (object.to_string(), tar::Header::new_gnu());
            header.set_size(json.len() as u64);
            tar.append_data(&mut header, path, json.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap();
        backups
    }

    fn cli(&self, words: &str) -> Cmd {
        self.lab.cli(words).arg("--store").arg(&self.dir)
    }

    #[track_caller]
    pub fn backup(&self, flags: &str) {
        self.cli(&format!("backup create first {flags}")).ok();
    }

    fn command(&self, name: &str, flags: &str) -> Cmd {
        self.cli(&format!("restore create {name} --from-backup first {flags}"))
    }

    #[track_caller]
    pub fn restore(&self, flags: &str) -> Restored {
        self.restore_with(flags, |command| command)
    }

    #[track_caller]
    fn restore_with(&self, flags: &str, adjust: impl FnOnce(Cmd) -> Cmd) -> Restored {
        let name = unique("restore");
        let output = adjust(self.command(&name, flags)).run();
        let results = self.cli(&format!("restore logs {name} --results")).run();
        Restored { output, records: results.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect() }
    }
}

impl Restored {
    /// Asserts that it is Completed and warned of nothing.
    #[track_caller]
    pub fn completed(self) -> Self {
        assert!(self.output.status.success() && !self.records.is_empty(), "{}", self.output);
        let mut warnings = self.with(&["warning", "differs"]);
        // Nothing in a folder of another program's backups is signed.
        warnings.retain(|warning| !warning.contains("nothing in its location is signed"));
        assert_eq!(warnings, [""; 0], "{}", self.output);
        self
    }

    /// Asserts that it is not Completed, and says why with `text`.
    #[track_caller]
    fn fails(self, text: &str) -> Self {
        assert!(
            !self.output.status.success() && self.output.text().contains(text),
            "expected {text:?} in {}",
            self.output
        );
        self
    }

    /// `resource/name: message` of each record with one of these outcomes.
    fn with(&self, outcomes: &[&str]) -> Vec<String> {
        let chosen = self.records.iter().filter(|record| outcomes.iter().any(|outcome| record["outcome"] == *outcome));
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let line = |record: &Value| {
            format!("{}/{}: {}", text(&record["resource"]), text(&record["name"]), text(&record["message"]))
        };
        let mut lines: Vec<_> = chosen.map(|record| line(record).trim_end_matches(": ").to_owned()).collect();
        lines.sort();
        lines
    }

    pub fn written(&self) -> Vec<String> {
        self.with(&["created", "updated", "recreated"])
    }
}

/// An object: `body`, with its type and name.
fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}

fn config_map(namespace: &str, name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", namespace, name, json!({"data": {"key": value}}))
}

/// A template of pods that no node takes, so that they cost nothing and go at once.
fn template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"schedulerName": "none", "containers": [{"name": "app", "image": "old.io/app:1"}]}})
}

fn deployment(namespace: &str, app: &str) -> Value {
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": app}}, "template": template(app)});
    object("apps/v1", "Deployment", namespace, "web", json!({"spec": spec}))
}

/// Creates the Deployment `web`, and waits for its pods.
fn deploy(lab: &Lab, namespace: &str) {
    lab.create(deployment(namespace, "web"));
    lab.wait_for("deployments", namespace, "web", |web| web["status"]["replicas"] == 2);
}

/// A CRD for `things.<group>`, which have a status and may hold anything.
fn crd(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing", "shortNames": ["thg"]},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("things.{group}"), json!({"spec": spec}))
}

/// A webhook behind the Service `hook` in `server`, which guards the ConfigMaps of one namespace.
fn webhook(name: &str, server: &str, guarded: &str) -> Value {
    let hook = json!({
        "name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": server, "name": "hook"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": guarded}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
    });
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", name, json!({"webhooks": [hook]}))
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
}

fn gunzip(bytes: &[u8]) -> String {
    let mut text = String::new();
    MultiGzDecoder::new(bytes).read_to_string(&mut text).unwrap();
    text
}
