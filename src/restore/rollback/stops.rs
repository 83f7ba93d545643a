//! Decides what has to stop so that no pod mounts some PVCs. Nothing here touches a cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::inventory::{Inventory, Object};
use crate::archive::ItemKey;
use crate::kinds::{DEPLOYMENTS, PODS, REPLICA_SETS, is_made_by_controller};
use crate::restore::rules::stopped;

#[derive(Debug, Default)]
pub(super) struct Stops {
    pub workloads: BTreeSet<ItemKey>,
    /// Pods that nothing controls, and that can only be deleted.
    pub bare_pods: BTreeSet<ItemKey>,
    /// Those of the workloads that an operator controls, with its object.
    pub operated: BTreeMap<ItemKey, String>,
    /// Why some pods cannot be stopped.
    pub refusals: Vec<String>,
    /// The pods that have yet to go.
    pub running: Vec<ItemKey>,
}

impl Stops {
    /// `restarts` are workloads that stop whatever they mount.
    pub fn new(live: &Inventory, claims: &[ItemKey], restarts: &BTreeSet<ItemKey>) -> Self {
        let mut stops = Self::default();
        for (key, object) in live.iter().filter(|(_, object)| !object.is_finished) {
            let is_pod = key.resource == PODS;
            // A Deployment's old ReplicaSets name PVCs too, and start no pod.
            let is_old_revision = key.resource == REPLICA_SETS && object.controller().is_some();
            if !is_pod && (is_old_revision || !stopped::TYPES.contains(&&*key.resource)) {
                continue;
            }
            let chain = live.chain(key);
            if !claims.iter().any(|pvc| object.mounts(pvc)) && !chain.iter().any(|(key, _)| restarts.contains(*key)) {
                continue;
            }
            stops.running.extend(is_pod.then(|| key.clone()));
            for (key, object) in chain {
                let controller = object.controller();
                let operator = controller.filter(|it| it.is_custom).map(|it| format!("{} {}", it.kind, it.name));
                let follows_deployment =
                    controller.and_then(|it| live.by_uid(&it.uid)).is_some_and(|(it, _)| it.resource == DEPLOYMENTS);
                match (key.resource.as_str(), &operator) {
                    _ if object.is_deleting || follows_deployment => {}
                    (PODS, Some(operator)) => stops.refusals.push(format!(
                        "{key} has to stop, but {operator} would make it again; stop it through its operator first"
                    )),
                    (PODS, None) => stops.bare_pods.extend(controller.is_none().then(|| key.clone())),
                    (resource, _) if stopped::TYPES.contains(&resource) => {
                        stops.workloads.insert(key.clone());
                        stops.operated.extend(operator.clone().map(|operator| (key.clone(), operator)));
                    }
                    _ => {}
                }
                if operator.is_some() {
                    break;
                }
            }
        }
        stops
    }

    pub fn all(&self) -> impl Iterator<Item = &ItemKey> {
        self.workloads.iter().chain(&self.bare_pods)
    }
}

/// Whether restoring `target` starts a stopped workload. It leaves a ReplicaSet that has a controller as it is.
pub(super) fn is_started_by_restore(key: &ItemKey, live: &Object, target: &Inventory) -> bool {
    let is_managed = is_made_by_controller(&key.resource) && live.controller().is_some();
    target.restores(key) && !is_managed
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kinds::PVCS;

    fn owned(uid: &str, api_version: &str) -> Value {
        let owner = json!({"uid": uid, "apiVersion": api_version, "kind": "Owner", "name": uid, "controller": true});
        json!({"ownerReferences": [owner]})
    }

    #[test]
    fn each_pod_is_stopped_through_what_would_make_it_again() {
        let spec = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
        let template = json!({"template": {"spec": spec}});
        let live = Inventory::of(json!({
            "deployments.apps/web": {},
            "replicasets.apps/web-1": {"metadata": owned("deployments.apps/web", "apps/v1")},
            "pods/web-1-a": {"metadata": owned("replicasets.apps/web-1", "apps/v1"), "spec": spec},
            "deployments.apps/moved-on": {},
            "replicasets.apps/old": {"metadata": owned("deployments.apps/moved-on", "apps/v1"), "spec": template},
            "cronjobs.batch/report": {},
            "jobs.batch/report-1": {"metadata": owned("cronjobs.batch/report", "batch/v1"), "spec": template},
            "jobs.batch/done": {"spec": template, "status": {"completionTime": "2026-01-02T00:00:00Z"}},
            "statefulsets.apps/db": {"metadata": owned("database", "db.example.com/v1"), "spec": template},
            "pods/bare": {"spec": spec},
            "pods/ended": {"spec": spec, "status": {"phase": "Succeeded"}},
            "pods/elsewhere": {},
            "pods/operated": {"metadata": owned("cluster", "db.example.com/v1"), "spec": spec},
        }));
        let stops = Stops::new(&live, &[ItemKey::new(PVCS, "shop", "data")], &BTreeSet::new());
        assert_eq!(Vec::from_iter(stops.all().map(|key| &*key.name)), ["report", "web", "report-1", "db", "bare"]);
        assert_eq!(Vec::from_iter(stops.operated.values()), ["Owner database"]);
        assert_eq!(Vec::from_iter(stops.running.iter().map(|key| &*key.name)), ["bare", "operated", "web-1-a"]);
        assert!(matches!(&stops.refusals[..], [one] if one.contains("pods/shop/operated")), "{stops:?}");
    }

    #[test]
    fn an_operators_replica_set_is_for_the_rollback_to_start() {
        let operated = json!({"metadata": owned("rollout", "argoproj.io/v1alpha1")});
        let all = Inventory::of(json!({
            "replicasets.apps/bare": {}, "replicasets.apps/operated": operated, "statefulsets.apps/db": operated,
        }));
        let started = all.iter().filter(|(key, object)| is_started_by_restore(key, object, &all));
        assert_eq!(Vec::from_iter(started.map(|(key, _)| &*key.name)), ["bare", "db"]);
    }
}
