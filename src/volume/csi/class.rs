//! Picks the VolumeSnapshotClass for a claim.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::api::labels::annotation;
use crate::api::{Backup, labels};
use crate::cluster::Cluster;
use crate::json;
use crate::run::Run;
use crate::volume::objects::{Kind, Objects};

const CLASS: &str = "ark.heptio.com/csi-volumesnapshot-class";
const KUBERNETES_DEFAULT: &str = "snapshot.storage.kubernetes.io/is-default-class";

#[derive(Default)]
pub(in crate::volume) struct Classes {
    classes: Vec<Value>,
    loaded: bool,
    backup_annotations: Value,
    /// The config of the VolumeSnapshotLocation: a class for each driver.
    location: BTreeMap<String, String>,
}

impl Classes {
    /// Fails if the Backup names a snapshot location that cannot be used.
    pub(in crate::volume) async fn new(run: &Run, backup: &Backup) -> Result<Self> {
        let locations = Objects::new(&run.cluster, Kind::SnapshotLocation, &run.namespace);
        let mut classes =
            Self { backup_annotations: serde_json::to_value(&backup.metadata.annotations)?, ..Self::default() };
        for name in &backup.spec.volume_snapshot_locations {
            let location = locations.require(name).await?;
            if is_csi(&location) {
                classes.location = config(&location)?;
            }
        }
        Ok(classes)
    }

    /// The class for a claim that has this volume, if it is a CSI volume.
    pub(in crate::volume) async fn for_claim(
        &mut self,
        cluster: &Cluster,
        claim: &Value,
        volume: &Value,
    ) -> Result<Option<String>> {
        let Some(driver) = volume["spec"]["csi"]["driver"].as_str() else { return Ok(None) };
        if !self.loaded {
            self.classes = Objects::new(cluster, Kind::SnapshotClass, "").list("").await?;
            self.loaded = true;
        }
        self.choose(claim, driver)
    }

    /// `None` if the driver has no class at all, as in a cluster that takes no snapshots.
    fn choose(&self, claim: &Value, driver: &str) -> Result<Option<String>> {
        let own: Vec<_> = self.classes.iter().filter(|class| class["driver"] == driver).collect();
        let named = annotation(claim, CLASS)
            .or_else(|| labels::lookup(&self.backup_annotations, &format!("{CLASS}_{driver}")))
            .or_else(|| self.location.get(driver).map(String::as_str));
        if let Some(name) = named.map(str::trim) {
            let exists = own.iter().any(|class| json::name(class) == name);
            ensure!(exists, "driver {driver} has no VolumeSnapshotClass {name:?}");
            return Ok(Some(name.to_owned()));
        }
        let labelled = own.iter().find(|class| labels::lookup(&class["metadata"]["labels"], CLASS).is_some());
        let default = own.iter().find(|class| annotation(class, KUBERNETES_DEFAULT) == Some("true"));
        match (labelled.or(default), own.as_slice()) {
            (Some(class), _) | (None, [class]) => Ok(Some(json::name(class).to_owned())),
            (None, []) => Ok(None),
            _ => bail!("driver {driver} has several VolumeSnapshotClasses; give one the label {CLASS}=true"),
        }
    }
}

fn is_csi(location: &Value) -> bool {
    crate::volume::snapshotter::is_csi(json::text(location, "spec/provider"))
}

fn config(location: &Value) -> Result<BTreeMap<String, String>> {
    let (name, spec) = (json::name(location), &location["spec"]);
    ensure!(
        spec["credential"].is_null(),
        "VolumeSnapshotLocation {name} has a credential, but CSI drivers use their own"
    );
    let config = serde_json::from_value::<Option<_>>(spec["config"].clone());
    Ok(config.with_context(|| format!("VolumeSnapshotLocation {name}"))?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_specific_choice_wins() {
        let class = |name: &str, mut metadata: Value| {
            metadata["name"] = name.into();
            json!({"driver": "d", "metadata": metadata})
        };
        let mut classes = Classes::default();
        let chosen = |classes: &Classes| classes.choose(&json!({}), "d").unwrap();
        assert_eq!(chosen(&classes), None);
        classes.classes.push(class("only", json!({})));
        assert_eq!(chosen(&classes).unwrap(), "only");
        classes.classes.push(class("other", json!({})));
        assert!(classes.choose(&json!({}), "d").is_err());
        classes.classes.push(class("default", json!({"annotations": {KUBERNETES_DEFAULT: "true"}})));
        assert_eq!(chosen(&classes).unwrap(), "default");
        classes.classes.push(class("labelled", json!({"labels": {"velero.io/csi-volumesnapshot-class": "true"}})));
        assert_eq!(chosen(&classes).unwrap(), "labelled");
        classes.location.insert("d".into(), "other".into());
        assert_eq!(chosen(&classes).unwrap(), "other");
        classes.backup_annotations = json!({"velero.io/csi-volumesnapshot-class_d": "only"});
        assert_eq!(chosen(&classes).unwrap(), "only");
        let claim = |class: &str| json!({"metadata": {"annotations": {CLASS: class}}});
        assert_eq!(classes.choose(&claim("default"), "d").unwrap().unwrap(), "default");
        assert!(classes.choose(&claim("typo"), "d").is_err());
    }
}
