//! Picks the VolumeGroupSnapshotClass for some PVCs.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::resources::GroupApi;
use crate::api::labels;
use crate::cluster::Cluster;

/// A label on a class and, with a driver's name, an annotation on a Backup.
const CLASS: &str = "ark.heptio.com/csi-volumegroupsnapshot-class";
/// Velero spells the annotation on a PVC differently.
const PVC_CLASS: &str = "ark.heptio.com/csi-volume-group-snapshot-class";
const KUBERNETES_DEFAULT: &str = "groupsnapshot.storage.kubernetes.io/is-default-class";

/// `None` if the driver has no class at all, as in a cluster that takes no group snapshots.
pub(crate) async fn choose_class(
    cluster: &Cluster,
    driver: &str,
    pvcs: &[PersistentVolumeClaim],
    backup_annotations: &BTreeMap<String, String>,
) -> Result<Option<String>> {
    let classes = match GroupApi::discover(cluster).await? {
        Some(api) => api.classes_of(driver).await?,
        None => Vec::new(),
    };
    let by_pvc = pvcs.iter().find_map(|pvc| labels::get(pvc.annotations(), PVC_CLASS));
    choose(&classes, driver, by_pvc.or_else(|| labels::get(backup_annotations, &format!("{CLASS}_{driver}"))))
}

fn choose(classes: &[DynamicObject], driver: &str, named: Option<&str>) -> Result<Option<String>> {
    if let Some(name) = named.map(str::trim) {
        let exists = classes.iter().any(|class| class.name_any() == name);
        ensure!(exists, "driver {driver} has no VolumeGroupSnapshotClass {name:?}");
        return Ok(Some(name.to_owned()));
    }
    let labelled = classes.iter().find(|class| labels::get(class.labels(), CLASS).is_some());
    let default = classes.iter().find(|class| labels::is_set(class.annotations(), KUBERNETES_DEFAULT));
    match (labelled.or(default), classes) {
        (Some(class), _) | (None, [class]) => Ok(Some(class.name_any())),
        (None, []) => Ok(None),
        _ => bail!("driver {driver} has several VolumeGroupSnapshotClasses; give one the label {CLASS}=true"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_named_class_goes_before_a_labelled_one_and_that_before_the_default() {
        let classes = [
            json!({"name": "only"}),
            json!({"name": "other"}),
            json!({"name": "default", "annotations": {KUBERNETES_DEFAULT: "true"}}),
            json!({"name": "labelled", "labels": {"velero.io/csi-volumegroupsnapshot-class": "true"}}),
        ];
        let classes = classes.map(|metadata| from_value(json!({"metadata": metadata})).unwrap());
        let chosen =
            |count, named| choose(&classes[..count], "d", named).map_or("error".into(), Option::unwrap_or_default);
        assert_eq!([0, 1, 2, 3, 4].map(|count| chosen(count, None)), ["", "only", "error", "default", "labelled"]);
        assert_eq!([chosen(4, Some("other")), chosen(4, Some("typo"))], ["other", "error"]);
    }
}
