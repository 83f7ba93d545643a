//! Finds the PVCs that a label puts in one volume group, and whether one snapshot can take them all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::hook_groups::HookGroup;
use super::summary::Choice;
use super::task::Work;
use super::volume_group::{VolumeGroup, report_inconsistent};
use crate::api::{Backup, labels};
use crate::run::{Outcome, Run};
use crate::volume::record::VolumeKey;
use crate::volume::snapshot::csi::group::{GroupSpec, choose_class};
use crate::volume::workload::PvcExt;

const DEFAULT_LABEL: &str = "ark.heptio.com/volume-group";

/// A label's key and value.
pub(super) type Label = (String, String);

pub(super) struct GroupPlanner {
    /// The keys that the label may have.
    keys: Vec<String>,
    backup_annotations: BTreeMap<String, String>,
    /// By namespace and the label's value.
    groups: BTreeMap<(String, String), Members>,
}

/// The PVCs of a group whose data is to be saved.
struct Members {
    /// The label and the hook group of the first.
    label: Label,
    hook_group: usize,
    pvcs: Vec<VolumeKey>,
    /// The first that gets no CSI snapshot.
    without_snapshot: Option<VolumeKey>,
}

impl GroupPlanner {
    pub fn new(backup: &Backup) -> Self {
        let mut keys = vec![DEFAULT_LABEL.to_owned(), labels::velero_spelling(DEFAULT_LABEL)];
        let own = &backup.spec.volume_group_snapshot_label_key;
        if !own.is_empty() && !keys.contains(own) {
            keys = vec![own.clone()];
        }
        Self { keys, backup_annotations: backup.annotations().clone(), groups: BTreeMap::new() }
    }

    pub fn label_of(&self, pvc: &PersistentVolumeClaim) -> Option<Label> {
        let value = |key: &String| pvc.labels().get(key).filter(|value| !value.is_empty());
        self.keys.iter().find_map(|key| Some((key.clone(), value(key)?.clone())))
    }

    /// Gives the hook group that the PVC's own must join, so that all of their pods pause together.
    pub fn add(&mut self, pvc: &VolumeKey, label: Label, work: &Work, hook_group: usize) -> usize {
        let group = self.groups.entry((pvc.namespace().to_owned(), label.1.clone()));
        let members = group.or_insert(Members { label, hook_group, pvcs: Vec::new(), without_snapshot: None });
        members.pvcs.push(pvc.clone());
        if !matches!(work, Work::CsiSnapshot { .. }) {
            members.without_snapshot.get_or_insert_with(|| pvc.clone());
        }
        members.hook_group
    }

    /// Has the tasks of each group share a snapshot, or reports why they cannot.
    pub async fn assign(&self, run: &Run, work: &mut [HookGroup], choices: &mut BTreeMap<VolumeKey, Choice>) {
        let mut assigned = BTreeMap::new();
        for ((namespace, name), members) in self.groups.iter().filter(|(_, members)| members.pvcs.len() > 1) {
            let Members { label, pvcs, .. } = members;
            match run.until_cancelled(Box::pin(self.class_for(run, namespace, members))).await {
                Ok(Ok(class)) => {
                    let spec = GroupSpec { namespace: namespace.clone(), label: label.clone(), class };
                    let group = Arc::new(VolumeGroup::new(spec, pvcs.clone()));
                    assigned.extend(pvcs.iter().map(|pvc| (pvc, (name, group.clone()))));
                }
                Ok(Err(obstacle)) => report_inconsistent(run, name, pvcs, Outcome::Warning, obstacle),
                Err(error) => report_inconsistent(run, name, pvcs, Outcome::Error, format_args!("{error:#}")),
            }
        }
        for task in work.iter_mut().flat_map(|hook_group| &mut hook_group.tasks) {
            if let (Work::CsiSnapshot { group, .. }, Some((name, shared))) = (&mut task.work, assigned.get(&task.key)) {
                *group = Some(shared.clone());
                choices.entry(task.key.clone()).and_modify(|it| it.reason = format!("it is in volume group {name}"));
            }
        }
    }

    /// The group's class, or what keeps it from having a snapshot.
    async fn class_for(&self, run: &Run, namespace: &str, members: &Members) -> Result<Result<String, String>> {
        if let Some(pvc) = &members.without_snapshot {
            return Ok(Err(format!("{pvc} gets no CSI snapshot")));
        }
        // The snapshot takes every PVC with the label, whether or not the backup has it.
        let selector = format!("{}={}", members.label.0, members.label.1);
        let (live, mut drivers) = (run.ark.api::<PersistentVolumeClaim>(namespace).list(&selector).await?, Vec::new());
        for pvc in &live {
            let pv = run.ark.api_all::<PersistentVolume>().get(pvc.volume_name()).await?.filter(|_| pvc.is_bound());
            drivers.push((VolumeKey::of(pvc), pv.and_then(|pv| Some(pv.spec?.csi?.driver))));
        }
        let driver = match common_driver(&members.pvcs, &selector, &drivers) {
            Ok(driver) => driver,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let class = choose_class(&run.ark, driver, &live, &self.backup_annotations).await?;
        Ok(class.ok_or_else(|| format!("driver {driver} has no VolumeGroupSnapshotClass")))
    }
}

/// `selected` are the PVCs that have the `label` now, with their CSI drivers.
fn common_driver<'a>(
    members: &[VolumeKey],
    label: &str,
    selected: &'a [(VolumeKey, Option<String>)],
) -> Result<&'a str, String> {
    if let Some(pvc) = members.iter().find(|pvc| !selected.iter().any(|(key, _)| key == *pvc)) {
        return Err(format!("{pvc} lacks the label {label}"));
    }
    let mut drivers = BTreeSet::new();
    for (pvc, driver) in selected {
        drivers.insert(driver.as_deref().ok_or_else(|| format!("{pvc} has the label and no CSI volume"))?);
    }
    match Vec::from_iter(drivers)[..] {
        [only] => Ok(only),
        ref several => Err(format!("they have different drivers: {}", several.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_backups_own_key_replaces_both_spellings_of_the_default() {
        let group = |key: &str, labels: Value| {
            let backup = Backup::new("b", from_value(json!({"volumeGroupSnapshotLabelKey": key})).unwrap());
            GroupPlanner::new(&backup).label_of(&from_value(json!({"metadata": {"labels": labels}})).unwrap())
        };
        let (veleros, label) = ("velero.io/volume-group", |key: &str| Some((key.to_owned(), "db".to_owned())));
        assert_eq!(group("", json!({veleros: "db"})), label(veleros));
        assert_eq!(group(veleros, json!({DEFAULT_LABEL: "db"})), label(DEFAULT_LABEL));
        assert_eq!(group("app", json!({veleros: "other", "app": "db"})), label("app"));
        assert_eq!([group("app", json!({veleros: "db"})), group("", json!({veleros: ""}))], [None, None]);
    }

    #[test]
    fn one_driver_must_serve_every_pvc_with_the_label() {
        let key = |name: &str| VolumeKey::pvc("shop", name);
        let driver = |selected: &[(&str, Option<&str>)]| {
            let selected: Vec<_> =
                selected.iter().map(|(name, driver)| (key(name), driver.map(str::to_owned))).collect();
            common_driver(&[key("data"), key("wal")], "k=v", &selected).map_or_else(|why| why, str::to_owned)
        };
        let (data, wal) = (("data", Some("ceph")), ("wal", Some("ceph")));
        assert_eq!(driver(&[data, wal, ("more", Some("ceph"))]), "ceph");
        assert_eq!(driver(&[data]), "PVC shop/wal lacks the label k=v");
        assert_eq!(driver(&[data, wal, ("more", None)]), "PVC shop/more has the label and no CSI volume");
        assert_eq!(driver(&[data, ("wal", Some("ebs"))]), "they have different drivers: ceph, ebs");
    }
}
