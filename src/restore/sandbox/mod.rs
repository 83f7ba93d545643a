//! What keeps the restore of a restore test from acting on anything but its scratch namespaces.
//!
//! Only the types that are known to be harmless are restored. Each object is first changed by `confine`, after the
//! user's modifiers, and then left out if it still has a way to the outside: for pods see `pod`, and for PVCs `storage`.

mod confine;
mod pod;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub(crate) use self::pod::{Gate, PROBE_PORT};
pub(crate) use self::storage::Classes;
use crate::api::{self, LeftOut};
use crate::archive::ItemKey;
use crate::filter::NameFilter;
use crate::json::{at, list, text};
use crate::kinds::*;
use crate::threads::lock;

/// Types that nothing outside their namespace acts on, once they are confined.
const HARMLESS: [&str; 16] = [
    CONFIG_MAPS,
    DAEMON_SETS,
    DEPLOYMENTS,
    LEASES,
    "limitranges",
    PODS,
    "podtemplates",
    PVCS,
    QUOTAS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    ROLES,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
];
const NAMES_PER_GROUP: usize = 5;

/// Whether restored pods may run.
#[derive(Debug)]
pub(crate) enum Start {
    /// Nothing is known to cut them off from the network.
    Never,
    /// Each once it is seen to be cut off.
    Gated(Gate),
    /// The user accepts that they may not be.
    AtOnce,
}

#[derive(Debug)]
pub(crate) struct Sandbox {
    /// The scratch namespaces, which exist already.
    pub namespaces: BTreeSet<String>,
    /// The other types that the user has asked for. They stay as they are.
    pub additional: Vec<String>,
    pub start: Start,
    pub classes: Classes,
    /// Empty for the cluster's default.
    pub priority_class: String,
    pub tally: Arc<Mutex<Tally>>,
}

/// What a test has restored and left out.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub restored: BTreeMap<String, u64>,
    /// By type and reason.
    pub left_out: BTreeMap<(String, String), LeftOut>,
    /// Workloads that ran in the original and do not in the test.
    pub untested_workloads: u64,
    /// By their names in the test.
    pub untested_pvcs: BTreeSet<ItemKey>,
}

impl Sandbox {
    fn is_asked_for(&self, resource: &str) -> bool {
        !self.additional.is_empty() && NameFilter::new(&self.additional, &[]).allows(resource)
    }

    /// Why no object of a type is restored.
    pub(super) fn refuses_type(&self, resource: &str) -> Option<&'static str> {
        let is_asked_for = self.is_asked_for(resource);
        match (resource, group(resource)) {
            _ if resource.contains("networkpolic") => Some("it could widen the test's own NetworkPolicy"),
            (REVISIONS, _) => Some("its controller makes a new one"),
            (_, api::GROUP | "velero.io" | "snapshot.storage.k8s.io" | "groupsnapshot.storage.k8s.io") => {
                Some("it leads to the original's backups or snapshots")
            }
            _ if matches!(self.start, Start::Never)
                && (pod_spec(resource).is_some() || !is_harmless(resource) && is_asked_for) =>
            {
                Some("no NetworkPolicy is known to be enforced, so nothing is started")
            }
            _ if is_asked_for || is_harmless(resource) || resource == ROLE_BINDINGS => None,
            (JOBS | CRON_JOBS, _) => Some("it would do its work again"),
            (INGRESSES, _) | (_, "gateway.networking.k8s.io" | "route.openshift.io") => {
                Some("it would take traffic from the original")
            }
            (ENDPOINTS | ENDPOINT_SLICES, _) => Some("it leads outside the test"),
            (_, "policy") => Some("it could hold up the draining of nodes"),
            (_, "autoscaling") => Some("it could scale the test up"),
            _ => Some("a controller could act on it outside the test"),
        }
    }

    /// Why a confined object is not restored. PVCs must come before the workloads that mount them.
    pub(super) fn refuses(&self, key: &ItemKey, object: &Value, owners: &[Value]) -> Option<String> {
        if !self.namespaces.contains(&key.namespace) {
            return Some("a modifier moves it out of the scratch namespaces".to_owned());
        }
        match key.resource.as_str() {
            PVCS => self.classes.refuses(object),
            // Without these, OpenShift would refuse the pods.
            ROLE_BINDINGS if text(object, "roleRef/name").starts_with("system:openshift:scc:") => None,
            ROLE_BINDINGS if !self.is_asked_for(ROLE_BINDINGS) => {
                Some("it could let the test's pods undo their isolation".to_owned())
            }
            SERVICES if object["spec"]["type"] == "ExternalName" => {
                let namespace = text(object, "spec/externalName").split('.').nth(1).unwrap_or_default();
                (!self.namespaces.contains(namespace)).then(|| "it leads outside the test".to_owned())
            }
            PODS if let Some(kind) = other_controller(owners) => Some(format!("it belongs to a {kind}")),
            resource => self.refuses_pods(key, object, at(object, pod_spec(resource)?)),
        }
    }

    fn refuses_pods(&self, key: &ItemKey, object: &Value, spec: &Value) -> Option<String> {
        let template = at(object, pod_spec(&key.resource)?.trim_end_matches("spec"));
        if let Some(way_out) = pod::way_out(template, matches!(self.start, Start::Gated(_))) {
            return Some(way_out);
        }
        let volumes = list(spec, "volumes");
        let is_left_out = |volume: &Value| {
            let pvc = ItemKey::new(PVCS, &key.namespace, text(volume, "persistentVolumeClaim/claimName"));
            lock(&self.tally).untested_pvcs.contains(&pvc)
        };
        let ephemeral = volumes.iter().map(|volume| at(volume, "ephemeral/volumeClaimTemplate"));
        let mut templates = ephemeral.chain(list(object, "spec/volumeClaimTemplates")).filter(|pvc| !pvc.is_null());
        let mounted = volumes.iter().any(is_left_out).then(|| "a PVC that it mounts is left out".to_owned());
        mounted.or_else(|| templates.find_map(|pvc| self.classes.refuses(pvc)))
    }

    /// Puts the gate back in front of the init containers that restore hooks have added to a pod.
    pub(super) fn gate_first(&self, pod: &mut Value) {
        if let Some(containers) = pod.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut) {
            containers.sort_by_key(|container| container["name"] != pod::GATE);
        }
    }

    pub(super) fn note_restored(&self, resource: &str) {
        *lock(&self.tally).restored.entry(resource.to_owned()).or_default() += 1;
    }

    /// Takes note of an object that is left out as a whole. `key` is where it would have gone.
    pub(super) fn note_refused(&self, source: &ItemKey, key: &ItemKey, reason: &str) {
        self.note_left_out(source, reason);
        let mut tally = lock(&self.tally);
        match key.resource.as_str() {
            PVCS => drop(tally.untested_pvcs.insert(key.clone())),
            DAEMON_SETS | DEPLOYMENTS | PODS | REPLICATION_CONTROLLERS | STATEFUL_SETS | VIRTUAL_MACHINES => {
                tally.untested_workloads += 1;
            }
            _ => {}
        }
    }

    /// Takes note of an object that is left out as a whole or in part.
    pub(super) fn note_left_out(&self, source: &ItemKey, reason: &str) {
        let mut tally = lock(&self.tally);
        let group = tally.left_out.entry((source.resource.clone(), reason.to_owned())).or_insert_with(|| LeftOut {
            resource: source.resource.clone(),
            reason: reason.to_owned(),
            ..LeftOut::default()
        });
        group.count += 1;
        if group.names.len() < NAMES_PER_GROUP {
            group.names.push(format!("{}/{}", source.namespace, source.name));
        }
    }

    /// Takes from an object what would act outside the test. Says what a user would miss in it, if anything.
    pub(super) fn confine(&self, resource: &str, object: &mut Value) -> Option<&'static str> {
        let is_asked_for = self.is_asked_for(resource);
        confine::metadata(resource, object, is_asked_for);
        confine::storage(resource, object, self.classes.chosen());
        let gate = if let Start::Gated(gate) = &self.start { Some(gate) } else { None };
        confine::workload(resource, object, &self.priority_class, gate);
        if resource == SERVICES { confine::service(object, is_asked_for) } else { None }
    }
}

fn is_harmless(resource: &str) -> bool {
    HARMLESS.contains(&resource)
}

/// The kind of a pod's controller, unless that is one whose pods a test runs.
fn other_controller(owners: &[Value]) -> Option<&str> {
    let owner = owners.iter().find(|owner| owner["controller"] == true)?;
    (!["apps/v1", "v1"].contains(&text(owner, "apiVersion"))).then(|| text(owner, "kind"))
}
