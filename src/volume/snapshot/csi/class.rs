//! Picks the VolumeSnapshotClass for a PVC.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::resources::VolumeSnapshotClass;
use crate::api::{Backup, VolumeSnapshotLocation, labels};
use crate::cluster::Cluster;
use crate::run::Run;
use crate::volume::record::CsiSnapshot;
use crate::volume::snapshot::plugin::is_csi;
use crate::volume::workload::{VolumeSource, VolumeType};

const CLASS: &str = "ark.heptio.com/csi-volumesnapshot-class";
const KUBERNETES_DEFAULT: &str = "snapshot.storage.kubernetes.io/is-default-class";

#[derive(Default)]
pub(crate) struct Classes {
    classes: Vec<VolumeSnapshotClass>,
    loaded: bool,
    backup_annotations: BTreeMap<String, String>,
    /// The config of the VolumeSnapshotLocation: a class for each driver.
    location: BTreeMap<String, String>,
}

impl Classes {
    /// Fails if the Backup names a snapshot location that cannot be used.
    pub async fn new(run: &Run, backup: &Backup) -> Result<Self> {
        let mut classes = Self { backup_annotations: backup.annotations().clone(), ..Self::default() };
        for name in &backup.spec.volume_snapshot_locations {
            let spec = run.ark.api::<VolumeSnapshotLocation>(&run.namespace).require(name).await?.spec;
            if is_csi(&spec.provider) {
                ensure!(
                    spec.credential.is_none(),
                    "VolumeSnapshotLocation {name} has a credential, but CSI drivers use their own"
                );
                classes.location = spec.config;
            }
        }
        Ok(classes)
    }

    /// The class for a PVC, if it is bound to a CSI volume.
    pub async fn for_pvc(
        &mut self,
        cluster: &Cluster,
        pvc: &PersistentVolumeClaim,
        pv: Option<&VolumeSource>,
    ) -> Result<Option<String>> {
        let Some(pv) = pv.filter(|pv| pv.is(VolumeType::Csi)) else { return Ok(None) };
        if !self.loaded {
            self.classes = cluster.api_all().list_if_served("").await?;
            self.loaded = true;
        }
        self.choose(pvc, &pv.csi_driver)
    }

    /// `None` if the driver has no class at all, as in a cluster that takes no snapshots.
    fn choose(&self, pvc: &PersistentVolumeClaim, driver: &str) -> Result<Option<String>> {
        let own: Vec<_> = self.classes.iter().filter(|class| class.driver == driver).collect();
        let named = labels::get(pvc.annotations(), CLASS)
            .or_else(|| labels::get(&self.backup_annotations, &format!("{CLASS}_{driver}")))
            .or_else(|| self.location.get(driver).map(String::as_str));
        if let Some(name) = named.map(str::trim) {
            let exists = own.iter().any(|class| class.name_any() == name);
            ensure!(exists, "driver {driver} has no VolumeSnapshotClass {name:?}");
            return Ok(Some(name.to_owned()));
        }
        match (preferred(&own), own.as_slice()) {
            (Some(class), _) | (None, &[class]) => Ok(Some(class.name_any())),
            (None, []) => Ok(None),
            _ => bail!("driver {driver} has several VolumeSnapshotClasses; give one the label {CLASS}=true"),
        }
    }
}

fn preferred<'a>(classes: &[&'a VolumeSnapshotClass]) -> Option<&'a VolumeSnapshotClass> {
    let labelled = classes.iter().find(|class| labels::get(class.labels(), CLASS).is_some());
    let default = classes.iter().find(|class| labels::get(class.annotations(), KUBERNETES_DEFAULT) == Some("true"));
    labelled.or(default).copied()
}

/// The class that a snapshot was taken with. A rebuilt cluster may call it otherwise, so another of the driver's will do.
pub(super) async fn class_of_stored(cluster: &Cluster, snapshot: &CsiSnapshot) -> Result<Option<VolumeSnapshotClass>> {
    let classes = cluster.api_all::<VolumeSnapshotClass>().list_if_served("").await?;
    let own: Vec<_> = classes.iter().filter(|class| class.driver == snapshot.driver).collect();
    let same = own.iter().copied().find(|class| class.name_any() == snapshot.class);
    Ok(same.or_else(|| preferred(&own)).or(own.first().copied()).cloned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn the_most_specific_choice_wins() {
        let class = |name: &str, mut metadata: Value| {
            metadata["name"] = name.into();
            from_value(json!({"driver": "d", "metadata": metadata})).unwrap()
        };
        let mut classes = Classes::default();
        let chosen = |classes: &Classes| classes.choose(&Default::default(), "d").unwrap();
        assert_eq!(chosen(&classes), None);
        classes.classes.push(class("only", json!({})));
        assert_eq!(chosen(&classes).unwrap(), "only");
        classes.classes.push(class("other", json!({})));
        assert!(classes.choose(&Default::default(), "d").is_err());
        classes.classes.push(class("default", json!({"annotations": {KUBERNETES_DEFAULT: "true"}})));
        assert_eq!(chosen(&classes).unwrap(), "default");
        classes.classes.push(class("labelled", json!({"labels": {"velero.io/csi-volumesnapshot-class": "true"}})));
        assert_eq!(chosen(&classes).unwrap(), "labelled");
        classes.location.insert("d".into(), "other".into());
        assert_eq!(chosen(&classes).unwrap(), "other");
        classes.backup_annotations = labels::map([("velero.io/csi-volumesnapshot-class_d", "only")]);
        assert_eq!(chosen(&classes).unwrap(), "only");
        let pvc = |class: &str| from_value(json!({"metadata": {"annotations": {CLASS: class}}})).unwrap();
        assert_eq!(classes.choose(&pvc("default"), "d").unwrap().unwrap(), "default");
        assert!(classes.choose(&pvc("typo"), "d").is_err());
    }
}
