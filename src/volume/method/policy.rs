//! Velero's volume policies: the first policy whose conditions all hold decides a volume's method.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::ResourceExt;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use strum::VariantNames;

use crate::api::BackupSpec;
use crate::volume::workload::{PvcExt, PvcPhase, VolumeSource, VolumeType, parse_bytes};

const SCOPED_LISTS: [&str; 4] = [
    "includedClusterScopedResources",
    "excludedClusterScopedResources",
    "includedNamespaceScopedResources",
    "excludedNamespaceScopedResources",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Policies {
    version: String,
    volume_policies: Vec<Policy>,
    include_exclude_policy: Option<BTreeMap<String, Vec<String>>>,
    #[serde(skip)]
    pub scoped_lists: Option<Box<BackupSpec>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Policy {
    #[serde(default)]
    conditions: Conditions,
    action: ActionSpec,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ActionSpec {
    #[serde(rename = "type")]
    action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    Skip,
    Snapshot,
    FsBackup,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Conditions {
    capacity: String,
    #[serde(deserialize_with = "written")]
    storage_class: Option<Vec<String>>,
    #[serde(deserialize_with = "written")]
    csi: Option<Csi>,
    #[serde(deserialize_with = "written")]
    nfs: Option<Nfs>,
    #[serde(deserialize_with = "written")]
    volume_types: Option<Vec<String>>,
    #[serde(deserialize_with = "written")]
    pvc_labels: Option<BTreeMap<String, String>>,
    #[serde(deserialize_with = "written")]
    pvc_phase: Option<Vec<String>>,
}

/// A condition that is written without a value is still a condition: `nfs:` means NFS volumes, not all.
fn written<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    Ok(Some(Option::deserialize(value)?.unwrap_or_default()))
}

/// Fails on a value that names no variant of `T`, in any letter case.
fn check_names<T: FromStr + VariantNames>(field: &str, values: &Option<Vec<String>>) -> Result<()> {
    match values.iter().flatten().find(|value| value.trim().parse::<T>().is_err()) {
        Some(value) => bail!("{field} names {value:?}, which is none of: {}", T::VARIANTS.join(" ")),
        None => Ok(()),
    }
}

/// Whether a condition is absent, or names what was `found`.
fn allows<T: FromStr + PartialEq>(values: &Option<Vec<String>>, found: Option<T>) -> bool {
    let is_found = |value: &String| found.is_some() && value.trim().parse().ok() == found;
    values.as_ref().is_none_or(|values| values.iter().any(is_found))
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_attributes: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Nfs {
    server: String,
    path: String,
}

/// Whether a ConfigMap holds volume policies that Ark can follow.
pub(crate) fn check_policy(config_map: &Value) -> Result<()> {
    Policies::from_config_map(&crate::json::typed(config_map)?).map(drop)
}

impl Policies {
    pub fn from_config_map(config_map: &ConfigMap) -> Result<Self> {
        let [(_, yaml)] = &crate::text::of_config_map(config_map)?[..] else {
            bail!("it must have exactly one data key")
        };
        let mut policies: Self = serde_saphyr::from_str(yaml)?;
        ensure!(policies.version == "v1", "its version is {:?}, and must be v1", policies.version);
        if let Some(lists) = policies.include_exclude_policy.take() {
            if let Some(unknown) = lists.keys().find(|key| !SCOPED_LISTS.contains(&key.as_str())) {
                bail!("includeExcludePolicy has no field {unknown:?}");
            }
            policies.scoped_lists = Some(serde_json::from_value(serde_json::to_value(lists)?)?);
        }
        for (policy, number) in policies.volume_policies.iter().zip(1..) {
            policy.conditions.check().with_context(|| format!("volume policy {number}"))?;
        }
        Ok(policies)
    }

    pub fn action(&self, source: &VolumeSource, pvc: Option<&PersistentVolumeClaim>) -> Option<Action> {
        let policy = self.volume_policies.iter().find(|policy| policy.conditions.hold(source, pvc))?;
        Some(policy.action.action)
    }
}

impl Conditions {
    fn check(&self) -> Result<()> {
        let lists =
            [("storageClass", &self.storage_class), ("volumeTypes", &self.volume_types), ("pvcPhase", &self.pvc_phase)];
        let lengths = lists.into_iter().map(|(field, list)| (field, list.as_ref().map(Vec::len)));
        for (field, length) in lengths.chain([("pvcLabels", self.pvc_labels.as_ref().map(BTreeMap::len))]) {
            ensure!(length != Some(0), "{field} is empty; give it a value, or remove it to match every volume");
        }
        check_names::<VolumeType>("volumeTypes", &self.volume_types)?;
        check_names::<PvcPhase>("pvcPhase", &self.pvc_phase)?;
        self.capacity_range().map(drop)
    }

    fn capacity_range(&self) -> Result<Option<(u64, u64)>> {
        if self.capacity.trim().is_empty() {
            return Ok(None);
        }
        let bound = |text: &str, open| if text.trim().is_empty() { Some(open) } else { parse_bytes(text) };
        let range =
            self.capacity.split_once(',').and_then(|(low, high)| Some((bound(low, 0)?, bound(high, u64::MAX)?)));
        // Velero reads an upper bound of zero as none.
        let range = range.map(|(low, high)| (low, if high == 0 { u64::MAX } else { high }));
        let range = range.filter(|(low, high)| low <= high);
        Ok(Some(range.with_context(|| format!("capacity {:?} is not a range like \"10Gi,100Gi\"", self.capacity))?))
    }

    fn hold(&self, source: &VolumeSource, pvc: Option<&PersistentVolumeClaim>) -> bool {
        let is = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
        let has_all = |wanted: &BTreeMap<String, String>, found: &BTreeMap<String, String>| {
            wanted.iter().all(|(key, value)| found.get(key) == Some(value))
        };
        self.capacity_range().ok().flatten().is_none_or(|(low, high)| (low..=high).contains(&source.capacity))
            && self.storage_class.as_ref().is_none_or(|classes| classes.contains(&source.storage_class))
            && allows(&self.pvc_phase, pvc.and_then(PvcExt::phase))
            && self.pvc_labels.as_ref().is_none_or(|labels| pvc.is_some_and(|pvc| has_all(labels, pvc.labels())))
            && allows(&self.volume_types, source.kind)
            && self.csi.as_ref().is_none_or(|csi| {
                source.is(VolumeType::Csi)
                    && is(&csi.driver, &source.csi_driver)
                    && has_all(&csi.volume_attributes, &source.csi_attributes)
            })
            && self.nfs.as_ref().is_none_or(|nfs| {
                source.is(VolumeType::Nfs) && is(&nfs.server, &source.nfs_server) && is(&nfs.path, &source.nfs_path)
            })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn parse(policies: &str) -> Result<Policies> {
        let yaml = format!("\u{feff}version: v1\r\nvolumePolicies: {policies}\r\n");
        Policies::from_config_map(&serde_json::from_value(json!({"data": {"policy.yaml": yaml}}))?)
    }

    fn source(spec: Value) -> VolumeSource {
        VolumeSource::of_pv(&serde_json::from_value(json!({"spec": spec})).unwrap())
    }

    #[test]
    fn the_first_policy_whose_conditions_all_hold_wins() {
        let policies = parse(
            "[{conditions: {capacity: '10Gi,', csi: {driver: ebs}}, action: {type: snapshot}}, \
              {conditions: {nfs: {}}, action: {type: skip}}, \
              {conditions: {pvcLabels: {tier: db}, volumeTypes: [csi, local]}, action: {type: fs-backup}}]",
        )
        .unwrap();
        let disk = |size: &str| source(json!({"capacity": {"storage": size}, "csi": {"driver": "ebs"}}));
        let database = serde_json::from_value(json!({"metadata": {"labels": {"tier": "db"}}})).unwrap();
        assert_eq!(policies.action(&disk("10Gi"), Some(&database)), Some(Action::Snapshot));
        assert_eq!(policies.action(&disk("9Gi"), Some(&database)), Some(Action::FsBackup));
        assert_eq!(policies.action(&disk("9Gi"), None), None);
        assert_eq!(policies.action(&source(json!({"nfs": {"server": "a"}})), Some(&database)), Some(Action::Skip));
    }

    #[test]
    fn a_condition_is_neither_dead_for_its_letter_case_nor_lost_for_being_empty() {
        let (local, share) = (source(json!({"local": {}})), source(json!({"nfs": {}})));
        let bound = serde_json::from_value(json!({"status": {"phase": "Bound"}})).unwrap();
        for conditions in ["{volumeTypes: [NFS]}", "{nfs: }", "{nfs: null, pvcPhase: [bound]}"] {
            let policies = parse(&format!("[{{conditions: {conditions}, action: {{type: skip}}}}]")).unwrap();
            let action = |source| policies.action(source, Some(&bound));
            assert_eq!([&local, &share].map(action), [None, Some(Action::Skip)], "{conditions}");
        }
    }

    #[test]
    fn a_file_in_utf_16_is_read() {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let file =
            "\u{feff}version: v1\r\nvolumePolicies: [{action: {type: skip}}]".encode_utf16().flat_map(u16::to_le_bytes);
        let config_map = json!({"binaryData": {"policy.yaml": BASE64_STANDARD.encode(Vec::from_iter(file))}});
        assert_eq!(
            Policies::from_config_map(&serde_json::from_value(config_map).unwrap()).unwrap().volume_policies.len(),
            1
        );
    }

    #[test]
    fn what_is_not_understood_is_refused_by_name() {
        for (policies, named) in [
            ("[{conditions: {storageClas: [a]}, action: {type: skip}}]", "storageClas"),
            ("[{action: {type: custom}}]", "custom"),
            ("[{conditions: {capacity: '5Gi'}, action: {type: skip}}]", "5Gi"),
            ("[{conditions: {volumeTypes: [disk]}, action: {type: skip}}]", "disk"),
            ("[{conditions: {pvcPhase: [Ready]}, action: {type: skip}}]", "Ready"),
            ("[{conditions: {storageClass: []}, action: {type: skip}}]", "storageClass is empty"),
            ("[{conditions: {pvcLabels: }, action: {type: skip}}]", "pvcLabels is empty"),
            ("[]\nincludeExcludePolicy: {includedNamespaces: [a]}", "includedNamespaces"),
        ] {
            assert!(format!("{:#}", parse(policies).unwrap_err()).contains(named), "{named}");
        }
    }
}
