//! Decides what a rollback does besides restoring objects, and whether it can. Nothing here touches a cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::inventory::{Inventory, SCALED_OBJECTS};
use super::prune::Strays;
use super::readiness::Readiness;
use super::stops::Stops;
use crate::archive::ItemKey;
use crate::kinds::{PODS, PVCS, STATEFUL_SETS, is_made_by_controller};
use crate::volume::{PvcData, SavedVolumes};

const OBJECTS_ALONE: &str = "roll back to another backup, or restore the objects alone with `ark restore create \
    --existing-resource-policy update --restore-volumes=false`";

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The backup's objects that are missing or differ, less those that their controllers look after.
    pub changed: BTreeSet<ItemKey>,
    /// The PVCs whose data is replaced, by files or by a dump.
    pub overwrite: BTreeSet<ItemKey>,
    /// The PVCs that are there and keep their data.
    pub leave: BTreeSet<ItemKey>,
    /// The PVCs that no pod may mount meanwhile.
    pub vacate: Vec<ItemKey>,
    /// Workloads that stop although none of their PVCs is touched.
    pub restarts: BTreeSet<ItemKey>,
    pub prune: BTreeSet<ItemKey>,
    pub stops: Stops,
    pub warnings: Vec<(ItemKey, String)>,
    /// With any of these, nothing is done.
    pub refusals: Vec<String>,
}

pub(super) struct Inputs<'a> {
    pub live: &'a Inventory,
    pub target: &'a Inventory,
    pub volumes: &'a SavedVolumes,
    /// Those to prune.
    pub strays: Strays,
    /// The volumes hold what they should, through an earlier run.
    pub has_data: bool,
}

impl Plan {
    pub fn new(inputs: &Inputs<'_>) -> Self {
        let Inputs { live, target, strays, .. } = inputs;
        let mut plan = Self { prune: strays.removable.clone(), ..Self::default() };
        plan.warnings.extend(strays.kept.iter().map(|(key, why)| (key.clone(), format!("it is not pruned: {why}"))));
        plan.find_changes(live, target);
        plan.choose_volumes(inputs);
        plan.vacate.extend(plan.overwrite.iter().chain(plan.prune.iter().filter(|key| key.resource == PVCS)).cloned());
        plan.stops = Stops::new(live, &plan.vacate, &plan.restarts);
        plan.refusals.append(&mut plan.stops.refusals);
        plan.check_safety(live);
        plan.warn_of_reconcilers(live, target);
        plan.warn_of_old_environments(live);
        plan
    }

    /// Whether any pod that runs, or starts meanwhile, may have to stop.
    pub fn touches_pods(&self) -> bool {
        !self.vacate.is_empty() || !self.restarts.is_empty()
    }

    /// The PVCs whose data the safety backup must hold.
    pub fn at_risk(&self) -> impl Iterator<Item = &ItemKey> {
        self.overwrite.iter().chain(self.prune.iter().filter(|key| key.resource == PVCS))
    }

    fn find_changes(&mut self, live: &Inventory, target: &Inventory) {
        for (key, saved) in target.iter().filter(|(_, saved)| saved.not_restored.is_none()) {
            let now = live.get(key);
            let is_managed = is_made_by_controller(&key.resource) && saved.controller().is_some();
            if is_managed || now.is_some_and(|now| now.meaning == saved.meaning) {
                continue;
            }
            self.changed.insert(key.clone());
            // A StatefulSet never replaces a pod that does not become Ready, and a scale-down may delete PVCs.
            if let Some(now) = now.filter(|_| key.resource == STATEFUL_SETS)
                && (now.readiness != Readiness::Ready || (saved.deletes_claims && saved.replicas < now.replicas))
            {
                self.restarts.insert(key.clone());
            }
        }
    }

    fn choose_volumes(&mut self, &Inputs { live, target, volumes, has_data, .. }: &Inputs<'_>) {
        let dumped = volumes.dumped_pods();
        let is_loaded = |pvc: &ItemKey| dumped.iter().filter_map(|pod| target.get(pod)).any(|pod| pod.mounts(pvc));
        for (pvc, saved) in target.iter().filter(|(key, _)| key.resource == PVCS) {
            let data = match volumes.of_pvc(pvc) {
                PvcData::Files { .. } if saved.is_incomplete => PvcData::None("it was half filled".to_owned()),
                data => data,
            };
            let Some(now) = live.get(pvc).filter(|now| !now.is_deleting) else {
                // A pod that waits for it would start before it is filled.
                self.vacate.extend((!matches!(data, PvcData::None(_)) || is_loaded(pvc)).then(|| pvc.clone()));
                continue;
            };
            match data {
                _ if has_data && now.is_incomplete => self.vacate.push(pvc.clone()),
                _ if has_data => drop(self.leave.insert(pvc.clone())),
                PvcData::Files { is_steady } => {
                    if !is_steady {
                        let why = "the backup's files may be inconsistent, as some kept changing while it read them";
                        self.warnings.push((pvc.clone(), why.to_owned()));
                    }
                    self.overwrite.insert(pvc.clone());
                }
                _ if is_loaded(pvc) => {
                    self.warnings.push((pvc.clone(), "its pod's dump is loaded over its data".to_owned()));
                    self.overwrite.insert(pvc.clone());
                    self.leave.insert(pvc.clone());
                }
                PvcData::Snapshot => self.refusals.push(format!(
                    "the backup has only a snapshot of {pvc}, from which only a new volume can be made; back that PVC \
                     up, delete it, and roll back again"
                )),
                PvcData::Unusable(why) => {
                    self.refusals.push(format!("{pvc} cannot be refilled: {why}; {OBJECTS_ALONE}"));
                }
                // A generic ephemeral volume lives no longer than its pod.
                PvcData::None(_) if saved.owners.iter().any(|owner| owner.kind == "Pod") => {}
                PvcData::None(why) => {
                    self.warnings.push((pvc.clone(), format!("it keeps its data, as the backup holds none: {why}")));
                    // One that a restore left incomplete is for the restore to report.
                    self.leave.extend((!now.is_incomplete).then(|| pvc.clone()));
                }
            }
        }
        for pod in volumes.pods_with_files() {
            let is_managed = target.get(&pod).is_some_and(|saved| saved.controller().is_some());
            if !has_data && (is_managed || live.get(&pod).is_some()) {
                self.warnings.push((pod, "its own volumes come back only if the rollback creates this pod".to_owned()));
            }
        }
    }

    /// Refuses what the safety backup could not make good.
    fn check_safety(&mut self, live: &Inventory) {
        let touched: BTreeSet<_> = self.changed.iter().chain(&self.overwrite).chain(&self.stops.bare_pods).collect();
        for key in touched.into_iter().filter(|key| live.get(key).is_some_and(|it| it.is_excluded_from_backups())) {
            self.refusals.push(format!(
                "{key} would change, but is labelled exclude-from-backup, so the safety backup would lack it; remove \
                 that label"
            ));
        }
        for (pvc, _) in live.iter().filter(|(key, object)| key.resource == PVCS && object.is_deleting) {
            let is_in_use = live.iter().any(|(key, pod)| key.resource == PODS && !pod.is_deleting && pod.mounts(pvc));
            if is_in_use {
                self.refusals.push(format!(
                    "{pvc} is being deleted, and its data goes as soon as its pods stop; back it up, delete those pods, \
                     and roll back again"
                ));
            }
        }
    }

    fn warn_of_reconcilers(&mut self, live: &Inventory, target: &Inventory) {
        let touched: BTreeSet<_> = self.changed.iter().chain(&self.prune).chain(self.stops.all()).collect();
        let mut applied = BTreeMap::<&str, Vec<&ItemKey>>::new();
        for &key in &touched {
            let object = live.get(key).or(target.get(key)).filter(|object| object.owners.is_empty());
            if let Some(by) = object.and_then(|object| object.applied_by.as_deref()) {
                applied.entry(by).or_default().push(key);
            }
        }
        for (by, keys) in applied {
            let more = if keys.len() > 1 { format!(" and {} more", keys.len() - 1) } else { String::new() };
            let message = format!(
                "{by} applies this object{more}, and would undo the rollback at its next sync; suspend it, or revert \
                 its source"
            );
            self.warnings.push((keys[0].clone(), message));
        }
        let only_live = live.iter().filter(|(key, _)| target.get(key).is_none() && !self.prune.contains(*key));
        for (autoscaler, object) in target.iter().chain(only_live).filter(|(_, object)| object.owners.is_empty()) {
            let Some((kind, name)) = &object.scales else { continue };
            let is_scaled = |key: &&&ItemKey| {
                key.name == *name && live.get(key).or(target.get(key)).is_some_and(|it| it.kind == *kind)
            };
            if let Some(&workload) = touched.iter().find(is_scaled) {
                // A HorizontalPodAutoscaler leaves a workload with no replicas alone.
                let restarts = autoscaler.resource == SCALED_OBJECTS && self.stops.workloads.contains(workload);
                let advice = if restarts { ", and may start it while it has to be stopped; pause that" } else { "" };
                let message = format!("the autoscaler {autoscaler} would undo the rollback of its replicas{advice}");
                self.warnings.push((workload.clone(), message));
            }
        }
        for (key, operator) in &self.stops.operated {
            let message = format!("{operator} controls it, and the rollback fails if its operator starts it too early");
            self.warnings.push((key.clone(), message));
        }
    }

    /// Pods that go on running keep the variables that they started with.
    fn warn_of_old_environments(&mut self, live: &Inventory) {
        let goes_on = |key: &ItemKey| {
            !self.changed.contains(key) && !self.prune.contains(key) && !self.stops.all().any(|it| it == key)
        };
        let running = live.iter().filter(|(_, it)| it.owners.is_empty() && it.readiness != Readiness::NotApplicable);
        let mut found = Vec::new();
        for (key, object) in running.filter(|(key, _)| goes_on(key)) {
            if let Some(source) = object.environment.iter().find(|source| self.changed.contains(*source)) {
                found
                    .push((key.clone(), format!("its pods read {source} only as they start; restart them afterwards")));
            }
        }
        self.warnings.extend(found);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(live: Value, target: Value, volumes: Value, has_data: bool) -> Plan {
        let (live, target, volumes) = (&Inventory::of(live), &Inventory::of(target), &SavedVolumes::of(volumes));
        Plan::new(&Inputs { live, target, volumes, strays: Strays::default(), has_data })
    }

    fn names<'a>(keys: impl IntoIterator<Item = &'a ItemKey>) -> String {
        Vec::from_iter(keys.into_iter().map(|key| &*key.name)).join(" ")
    }

    #[test]
    fn each_pvc_is_treated_by_what_the_backup_holds_of_it() {
        let record =
            |claim: &str, method: &str| json!({"namespace": "shop", "claim": claim, "method": method, "reason": "why"});
        let volumes = json!([
            record("files", "files"),
            record("gone", "files"),
            record("skipped", "notSaved"),
            record("snapshot", "csiSnapshot"),
            record("failed", "unusable"),
        ]);
        let pvcs = |names: &str| Value::from_iter(names.split(' ').map(|it| (format!("{PVCS}/{it}"), json!({}))));
        let (live, target) = (pvcs("files skipped snapshot failed"), pvcs("files gone skipped snapshot failed"));
        let first = plan(live.clone(), target.clone(), volumes.clone(), false);
        assert_eq!(
            [names(&first.overwrite), names(&first.leave), names(&first.vacate)],
            ["files", "skipped", "gone files"]
        );
        assert_eq!((first.refusals.len(), names(first.warnings.iter().map(|it| &it.0))), (2, "skipped".into()));
        let again = plan(live, target, volumes, true);
        assert!(again.overwrite.is_empty() && again.refusals.is_empty(), "{again:?}");
    }

    #[test]
    fn whatever_would_undo_the_rollback_is_named() {
        let workload = |metadata: Value, replicas: u32| json!({"kind": "Deployment", "metadata": metadata, "spec": {"replicas": replicas}});
        let argo = json!({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}});
        let flux = |name: &str| json!({"labels": {"helm.toolkit.fluxcd.io/name": name}});
        let state = |replicas: u32| {
            json!({
                "deployments.apps/web": workload(argo.clone(), replicas),
                "deployments.apps/api": workload(flux("changed"), replicas),
                "deployments.apps/same": workload(flux("untouched"), 1),
                "horizontalpodautoscalers.autoscaling/web": {"spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}},
            })
        };
        let warnings = format!("{:?}", plan(state(5), state(2), json!([]), false).warnings);
        for part in ["Argo CD's Application shop", "HelmRelease /changed", "autoscaler horizontalpodautoscalers"] {
            assert!(warnings.contains(part) && !warnings.contains("untouched"), "{warnings}");
        }
    }

    #[test]
    fn files_that_kept_changing_are_warned_of_before_they_replace_any() {
        let pvcs = json!({"persistentvolumeclaims/busy": {}});
        let volumes = json!([{"namespace": "shop", "claim": "busy", "method": "files", "changingFiles": 1}]);
        let found = plan(pvcs.clone(), pvcs, volumes, false);
        assert_eq!(names(&found.overwrite), "busy");
        assert!(matches!(&found.warnings[..], [(_, why)] if why.contains("inconsistent")), "{found:?}");
    }
}
