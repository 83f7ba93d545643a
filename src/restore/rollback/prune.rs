//! Decides which objects were made since a backup, and may be removed. Nothing here touches a cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use kube::ResourceExt;

use super::inventory::{Inventory, Object};
use crate::api::{Backup, Phase};
use crate::archive::ItemKey;
use crate::backup::Scope;
use crate::cluster::{Discovery, ResourceType};
use crate::filter::Selector;
use crate::kinds::*;
use crate::restore::rules::{finalizers, skip, stopped};

/// What a backup would have saved, had it been there.
pub(super) struct Coverage {
    pub types: BTreeSet<String>,
    pub selector: Selector,
    since: Timestamp,
}

impl Coverage {
    /// `held` are the types that its archive has.
    pub fn new(backup: &Backup, held: &BTreeSet<String>, discovery: &Discovery) -> Self {
        let scope = Scope::new(&backup.spec, discovery, "", HashSet::new());
        let mut types: BTreeSet<_> =
            scope.types(discovery).iter().filter(|of| of.namespaced).map(ResourceType::id).collect();
        // A policy has filters that the backup does not record, and an error may have cost it a whole type.
        if backup.spec.resource_policy.is_some() || backup.phase() != Phase::Completed {
            types.retain(|resource| held.contains(resource));
        }
        let started = backup.status.as_ref().and_then(|status| status.run.start_timestamp.clone());
        let since = started.or(backup.creation_timestamp()).map_or(Timestamp::MAX, |time| time.0);
        Self { types, selector: scope.selector, since }
    }

    fn covers(&self, key: &ItemKey, object: &Object) -> bool {
        self.types.contains(&key.resource)
            && self.selector.matches(&object.labels)
            && !object.is_excluded_from_backups()
    }
}

#[derive(Debug, Default)]
pub(super) struct Strays {
    pub removable: BTreeSet<ItemKey>,
    /// Those that the backup covered and lacks, but that stay, each with the reason.
    pub kept: BTreeMap<ItemKey, String>,
}

impl Strays {
    pub fn find(live: &Inventory, target: &Inventory, coverage: &Coverage) -> Self {
        let mut dependents = HashMap::<&str, Vec<(&ItemKey, &Object)>>::new();
        for (key, object) in live.iter() {
            for owner in &object.owners {
                dependents.entry(owner.uid.as_str()).or_default().push((key, object));
            }
        }
        let mut strays = Self::default();
        let is_candidate = |(key, object): &(&ItemKey, &Object)| {
            target.get(key).is_none()
                && object.owners.is_empty()
                && !object.is_deleting
                && coverage.covers(key, object)
                && !is_kept_by_a_controller(key, object, live)
        };
        // Whether a PVC is needed depends on what else goes.
        let (pvcs, others): (Vec<_>, Vec<_>) =
            live.iter().filter(is_candidate).partition(|(key, _)| key.resource == PVCS);
        for (key, object) in others.into_iter().chain(pvcs) {
            let reason = match () {
                () if object.created.is_none_or(|created| created < coverage.since) => {
                    Some("it is older than the backup".to_owned())
                }
                () if object.is_finished => Some("it has finished, so an undo could not bring it back".to_owned()),
                () if key.resource == PVCS => strays.user_of(key, live, target).map(|user| format!("{user} uses it")),
                () if holds_data(&key.resource) => Some("a rollback never deletes an object of its type".to_owned()),
                () if key.resource == SCHEDULES => Some("it takes backups".to_owned()),
                () if object.has_operators_finalizer => Some(finalizers::RISK.to_owned()),
                () => None,
            };
            let dependent = || lasting_dependent(object, &dependents, target, coverage);
            match reason.or_else(|| dependent().map(|dependent| format!("{dependent} would go with it"))) {
                Some(reason) => drop(strays.kept.insert(key.clone(), reason)),
                None => drop(strays.removable.insert(key.clone())),
            }
        }
        strays
    }

    /// Something that will still name the PVC after the rollback.
    fn user_of<'a>(&self, pvc: &ItemKey, live: &'a Inventory, target: &'a Inventory) -> Option<&'a ItemKey> {
        let stays = |(key, object): &(&ItemKey, &Object)| {
            let chain = live.chain(key);
            let is_removed = chain.iter().any(|(key, _)| self.removable.contains(*key));
            let is_replaced = chain.last().is_some_and(|(top, _)| {
                target.restores(top) && (top.resource == PODS || stopped::TYPES.contains(&&*top.resource))
            });
            // Even a pod that has ended keeps its PVCs from being deleted.
            object.mounts(pvc) && !is_removed && (object.is_finished || !is_replaced)
        };
        let mut restored = target.iter().filter(|(_, object)| object.controller().is_none_or(|it| it.is_custom));
        restored.find(|(_, object)| object.mounts(pvc)).or_else(|| live.iter().find(stays)).map(|(key, _)| key)
    }
}

/// What controllers make without saying so in an owner reference.
fn is_kept_by_a_controller(key: &ItemKey, object: &Object, live: &Inventory) -> bool {
    object.not_restored == Some(skip::DERIVED)
        || match key.resource.as_str() {
            LEASES => true,
            SERVICE_ACCOUNTS => key.name == "default",
            ENDPOINTS => live.get(&ItemKey::new(SERVICES, &key.namespace, &key.name)).is_some(),
            _ => false,
        }
}

/// Something that the garbage collector would delete after `object`, and that a rollback has no right to.
fn lasting_dependent<'a>(
    object: &'a Object,
    dependents: &HashMap<&str, Vec<(&'a ItemKey, &'a Object)>>,
    target: &Inventory,
    coverage: &Coverage,
) -> Option<&'a ItemKey> {
    let (mut owners, mut seen) = (vec![object], HashSet::new());
    while let Some(owner) = owners.pop() {
        for &(key, dependent) in dependents.get(owner.uid.as_str()).into_iter().flatten() {
            let is_disposable = is_made_by_controller(&key.resource)
                || matches!(&*key.resource, JOBS | ENDPOINTS | ENDPOINT_SLICES)
                // A generic ephemeral volume goes with every rollout too.
                || (key.resource == PVCS && owner.kind == "Pod");
            if !is_disposable
                && (holds_data(&key.resource)
                    || dependent.has_operators_finalizer
                    || target.get(key).is_some()
                    || !coverage.covers(key, dependent))
            {
                return Some(key);
            }
            owners.extend(seen.insert(key).then_some(dependent));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn strays(live: Value, target: Value) -> (String, String) {
        let types = [CONFIG_MAPS, DEPLOYMENTS, JOBS, LEASES, PODS, PVCS, REPLICA_SETS, STATEFUL_SETS, "dbs.a.io"];
        let not_other = json!({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]});
        let coverage = Coverage {
            types: types.map(str::to_owned).into(),
            selector: Selector::new(Some(&serde_json::from_value(not_other).unwrap()), &[]),
            since: "2026-01-01T00:00:00Z".parse().unwrap(),
        };
        let found = Strays::find(&Inventory::of(live), &Inventory::of(target), &coverage);
        let names = |keys: Vec<&ItemKey>| Vec::from_iter(keys.iter().map(|key| &*key.name)).join(" ");
        (names(found.removable.iter().collect()), names(found.kept.keys().collect()))
    }

    fn owned(uid: &str) -> Value {
        json!({"metadata": {"ownerReferences": [{"uid": uid, "controller": true}]}})
    }

    #[test]
    fn only_what_is_new_covered_and_nobodys_goes() {
        let live = json!({
            "configmaps/saved": {},
            "configmaps/stray": {},
            "configmaps/owned": owned("elsewhere"),
            "configmaps/other-label": {"metadata": {"labels": {"team": "b"}}},
            "configmaps/excluded": {"metadata": {"labels": {"velero.io/exclude-from-backup": "true"}}},
            "configmaps/older": {"metadata": {"creationTimestamp": "2025-01-01T00:00:00Z"}},
            "configmaps/kube-root-ca.crt": {},
            "secrets/other-type": {},
            "leases.coordination.k8s.io/leader": {},
            "jobs.batch/done": {"status": {"completionTime": "2026-01-02T00:00:00Z"}},
        });
        assert_eq!(strays(live, json!({"configmaps/saved": {}})), ("stray".into(), "older done".into()));
    }

    #[test]
    fn nothing_goes_that_would_take_data_or_an_uncovered_object_with_it() {
        let live = json!({
            "deployments.apps/web": {}, "replicasets.apps/web-1": owned("deployments.apps/web"),
            "dbs.a.io/has-pvc": {}, "statefulsets.apps/db": owned("dbs.a.io/has-pvc"),
            "persistentvolumeclaims/data": owned("statefulsets.apps/db"),
            "dbs.a.io/has-secret": {}, "secrets/password": owned("dbs.a.io/has-secret"),
            "dbs.a.io/adopter": {}, "configmaps/saved": owned("dbs.a.io/adopter"),
        });
        let found = strays(live, json!({"configmaps/saved": {}}));
        assert_eq!(found, ("web".into(), "adopter has-pvc has-secret".into()));
    }

    #[test]
    fn a_pvc_goes_only_if_nothing_will_use_it() {
        let pod = |claim: &str| json!({"volumes": [{"persistentVolumeClaim": {"claimName": claim}}]});
        let set = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
        let live = json!({
            "persistentvolumeclaims/a": {}, "deployments.apps/saved": {"spec": {"template": {"spec": pod("a")}}},
            "persistentvolumeclaims/b": {}, "pods/stray": {"spec": pod("b")},
            "persistentvolumeclaims/c": {}, "pods/other": {"metadata": {"labels": {"team": "b"}}, "spec": pod("c")},
            "persistentvolumeclaims/data-db-1": {}, "statefulsets.apps/db": set,
        });
        let found = strays(live, json!({"deployments.apps/saved": {}, "statefulsets.apps/db": set}));
        assert_eq!(found, ("a b stray".into(), "c data-db-1".into()));
    }

    #[test]
    fn nothing_goes_that_an_operator_would_clean_up_after() {
        let finalized = json!({"metadata": {"finalizers": ["a.io/drop"]}});
        let mut dependent = owned("dbs.a.io/owner");
        json_patch::merge(&mut dependent, &finalized);
        let live = json!({
            "configmaps/built-in": finalized, "dbs.a.io/plain": {}, "dbs.a.io/cloud": finalized,
            "dbs.a.io/owner": {}, "dbs.a.io/part": dependent,
        });
        assert_eq!(strays(live, json!({})), ("built-in plain".into(), "cloud owner".into()));
    }
}
