//! Tenants: teams that back up and restore their own namespace, with no rights anywhere else.

mod commands;
mod node;
mod ownership;
mod queue;
mod refusals;
mod rights;

use std::sync::Once;

use serde_json::{Value, json};

use crate::support::*;
use crate::volume::{assert_phase, assert_problem, pod};

const API: &str = "ark.heptio.com/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const BACKUPS: &str = "backups.ark.heptio.com";
const RESTORES: &str = "restores.ark.heptio.com";
const SCHEDULES: &str = "schedules.ark.heptio.com";
const DOWNLOADS: &str = "downloadrequests.ark.heptio.com";
const TENANTS: &str = "tenants.ark.heptio.com";

/// Ark with processes for Jobs, in a cluster that has the tenants' roles and admission policy.
fn ark_for_tenants(flags: &str) -> Ark {
    static APPLIED: Once = Once::new();
    let ark = Lab::shared().ark_with_server(flags);
    let manifest = include_str!("../../../manifests/tenants.yaml");
    APPLIED.call_once(|| ark.lab.apply(&manifest.replace("heptio-ark", "tenant-tests")));
    ark
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
    json_patch::merge(&mut fields, &head);
    fields
}

fn config_map(namespace: &str, name: &str, colour: &str) -> Value {
    object("v1", "ConfigMap", namespace, name, json!({"data": {"colour": colour}}))
}

/// A RoleBinding that has the name of its user.
fn binding(namespace: &str, user: &str, kind: &str, role: &str) -> Value {
    let fields = json!({"roleRef": {"kind": kind, "name": role}, "subjects": [{"kind": "User", "name": user}]});
    object(RBAC, "RoleBinding", namespace, user, fields)
}

/// A pod that never gets a node.
fn stuck_pod(namespace: &str, name: &str) -> Value {
    let mut stuck = pod(namespace, name, json!([]));
    stuck["spec"]["nodeSelector"] = json!({"no": "such-node"});
    stuck
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn names(lab: &Lab, resource: &str, namespace: &str) -> Vec<String> {
    lab.list(resource, namespace).iter().map(|object| name(object).to_owned()).collect()
}

fn resource_of(kind: &str) -> String {
    format!("{}s.ark.heptio.com", kind.to_lowercase())
}

#[track_caller]
fn remove(lab: &Lab, resource: &str, namespace: &str, name: &str) {
    lab.delete(resource, namespace, name);
    lab.wait_gone(resource, namespace, name);
}

/// Whether an object of any of Ark's kinds has come to its end.
fn has_ended(object: &Value) -> bool {
    is_final(object) || phase(object) == "Processed"
}

/// Why a run or schedule failed validation, or a request was not granted.
#[track_caller]
fn refusal(object: &Value) -> String {
    let errors = &object["status"][if phase(object) == "Processed" { "errors" } else { "validationErrors" }];
    assert!(errors[0].is_string(), "it was not refused: {object:#}");
    errors.to_string()
}

/// A namespace, and a user who has one role in it and nothing else.
struct Team {
    ns: String,
    user: Lab,
    user_name: String,
}

impl Team {
    /// A new tenant, enabled with `flags`, and its `admin`. The ConfigMap `settings` holds `prefix`.
    fn enable(ark: &Ark, prefix: &str, flags: &str) -> Self {
        let ns = ark.lab.namespace(prefix);
        ark.cli(&format!("tenant enable {ns} {flags}")).ok();
        let team = Self::join(&ark.lab, &ns, "ClusterRole", "admin");
        team.user.wait_condition(TENANTS, &ns, &ns, "Ready");
        // This is refused once the admission policy is in force.
        let for_another = json!({"target": {"kind": "BackupLog", "name": "b"}, "user": "another"});
        team.await_denial("DownloadRequest", &for_another, "spec.user");
        team.user.create(config_map(&ns, "settings", prefix));
        team
    }

    /// A new user, once the binding is in force and the role has gathered the rules for Ark's kinds.
    fn join(lab: &Lab, namespace: &str, kind: &str, role: &str) -> Self {
        let name = unique("user");
        lab.create(binding(namespace, &name, kind, role));
        let team = Self { ns: namespace.to_owned(), user: lab.as_user(&name), user_name: name };
        let kinds = if role == "view" { [BACKUPS, TENANTS] } else { [BACKUPS, DOWNLOADS] };
        wait_until("the user's rights", || kinds.iter().all(|resource| team.lists(resource, namespace) == 200));
        team
    }

    /// The status code of a list.
    fn lists(&self, resource: &str, namespace: &str) -> u16 {
        self.user.request("GET", &self.user.path(resource, namespace, ""), None).0
    }

    /// The answer to a dry run of creating one of Ark's objects.
    fn try_create(&self, kind: &str, spec: &Value) -> (u16, Value) {
        let path = self.user.path(&resource_of(kind), &self.ns, "") + "?dryRun=All";
        self.user.request("POST", &path, Some(&object(API, kind, &self.ns, "tried", json!({"spec": spec}))))
    }

    #[track_caller]
    fn await_denial(&self, kind: &str, spec: &Value, reason: &str) {
        eventually(&format!("the admission policy to refuse a {kind}"), || match self.try_create(kind, spec) {
            (403, reply) if reply["message"].to_string().contains(reason) => Ok(()),
            other => Err(other),
        });
    }

    fn cli(&self, words: &str) -> Cmd {
        self.user.cli(&format!("--namespace {} {words}", self.ns))
    }

    #[track_caller]
    fn create(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.user.create(object(API, kind, &self.ns, name, json!({"spec": spec})))
    }

    #[track_caller]
    fn ended(&self, kind: &str, name: &str) -> Value {
        self.user.wait_for(&resource_of(kind), &self.ns, name, has_ended)
    }

    /// Creates one of Ark's objects, and gives it once it has ended.
    #[track_caller]
    fn run(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.create(kind, name, spec);
        self.ended(kind, name)
    }

    /// What Ark's namespace calls one of its objects.
    fn full(&self, name: &str) -> String {
        format!("{}.{name}", self.ns)
    }

    #[track_caller]
    fn colour(&self) -> Value {
        self.user.get("configmaps", &self.ns, "settings")["data"]["colour"].take()
    }
}
