//! Velero's volume policies: the first policy whose conditions all hold decides a volume's method.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::quantity::quantity;
use crate::api::BackupSpec;
use crate::json::text;

const SCOPED_LISTS: [&str; 4] = [
    "includedClusterScopedResources",
    "excludedClusterScopedResources",
    "includedNamespaceScopedResources",
    "excludedNamespaceScopedResources",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Policies {
    version: String,
    volume_policies: Vec<Policy>,
    include_exclude_policy: Option<BTreeMap<String, Vec<String>>>,
    #[serde(skip)]
    pub(super) scoped_lists: Option<Box<BackupSpec>>,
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
pub(super) enum Action {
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

/// The fields of a pod's volume, and of a PersistentVolume, that say what backs it.
const VOLUME_TYPES: &str = "awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI emptyDir \
    ephemeral fc flexVolume flocker gcePersistentDisk gitRepo glusterfs hostPath image iscsi local nfs \
    photonPersistentDisk portworxVolume projected quobyte rbd scaleIO secret storageos vsphereVolume";
const CLAIM_PHASES: &str = "Pending Bound Lost";

/// Gives each value the letter case that Kubernetes uses.
fn respell(field: &str, values: &mut Option<Vec<String>>, known: &str) -> Result<()> {
    for value in values.iter_mut().flatten() {
        let spelt = known.split(' ').find(|known| known.eq_ignore_ascii_case(value.trim()));
        *value = spelt.with_context(|| format!("{field} names {value:?}, which is none of: {known}"))?.to_owned();
    }
    Ok(())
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

impl Policies {
    pub(super) fn from_config_map(config_map: &Value) -> Result<Self> {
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
        for (policy, number) in policies.volume_policies.iter_mut().zip(1..) {
            policy.conditions.check().with_context(|| format!("volume policy {number}"))?;
        }
        Ok(policies)
    }

    /// `source` is a PersistentVolume's spec or a pod's volume. `claim` is null for a volume without one.
    pub(super) fn action(&self, source: &Value, claim: &Value) -> Option<Action> {
        let policy = self.volume_policies.iter().find(|policy| policy.conditions.hold(source, claim))?;
        Some(policy.action.action)
    }
}

impl Conditions {
    fn check(&mut self) -> Result<()> {
        let lists =
            [("storageClass", &self.storage_class), ("volumeTypes", &self.volume_types), ("pvcPhase", &self.pvc_phase)];
        let lengths = lists.into_iter().map(|(field, list)| (field, list.as_ref().map(Vec::len)));
        for (field, length) in lengths.chain([("pvcLabels", self.pvc_labels.as_ref().map(BTreeMap::len))]) {
            ensure!(length != Some(0), "{field} is empty; give it a value, or remove it to match every volume");
        }
        respell("volumeTypes", &mut self.volume_types, VOLUME_TYPES)?;
        respell("pvcPhase", &mut self.pvc_phase, CLAIM_PHASES)?;
        self.capacity_range().map(drop)
    }

    fn capacity_range(&self) -> Result<Option<(u64, u64)>> {
        if self.capacity.trim().is_empty() {
            return Ok(None);
        }
        let bound = |text: &str, open| if text.trim().is_empty() { Some(open) } else { quantity(text) };
        let range =
            self.capacity.split_once(',').and_then(|(low, high)| Some((bound(low, 0)?, bound(high, u64::MAX)?)));
        // Velero reads an upper bound of zero as none.
        let range = range.map(|(low, high)| (low, if high == 0 { u64::MAX } else { high }));
        let range = range.filter(|(low, high)| low <= high);
        Ok(Some(range.with_context(|| format!("capacity {:?} is not a range like \"10Gi,100Gi\"", self.capacity))?))
    }

    fn hold(&self, source: &Value, claim: &Value) -> bool {
        let among = |wanted: &Option<Vec<String>>, found: &str| {
            wanted.as_ref().is_none_or(|all| all.iter().any(|one| one == found))
        };
        let is = |wanted: &str, path| wanted.is_empty() || wanted == text(source, path);
        let has_all = |wanted: &BTreeMap<String, String>, found: &Value| wanted.iter().all(|(k, v)| found[k] == *v);
        let capacity = quantity(text(source, "capacity/storage")).unwrap_or_default();
        self.capacity_range().ok().flatten().is_none_or(|(low, high)| (low..=high).contains(&capacity))
            && among(&self.storage_class, text(source, "storageClassName"))
            && among(&self.pvc_phase, text(claim, "status/phase"))
            && self.pvc_labels.as_ref().is_none_or(|labels| has_all(labels, &claim["metadata"]["labels"]))
            && self.volume_types.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| source[kind].is_object()))
            && self.csi.as_ref().is_none_or(|csi| {
                source["csi"].is_object()
                    && is(&csi.driver, "csi/driver")
                    && has_all(&csi.volume_attributes, &source["csi"]["volumeAttributes"])
            })
            && self.nfs.as_ref().is_none_or(|nfs| {
                source["nfs"].is_object() && is(&nfs.server, "nfs/server") && is(&nfs.path, "nfs/path")
            })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub(in crate::volume) fn parse(policies: &str) -> Result<Policies> {
        let yaml = format!("\u{feff}version: v1\r\nvolumePolicies: {policies}\r\n");
        Policies::from_config_map(&json!({"data": {"policy.yaml": yaml}}))
    }

    #[test]
    fn the_first_policy_whose_conditions_all_hold_wins() {
        let policies = parse(
            "[{conditions: {capacity: '10Gi,', csi: {driver: ebs}}, action: {type: snapshot}}, \
              {conditions: {nfs: {}}, action: {type: skip}}, \
              {conditions: {pvcLabels: {tier: db}, volumeTypes: [csi, local]}, action: {type: fs-backup}}]",
        )
        .unwrap();
        let disk = |size: &str| json!({"capacity": {"storage": size}, "csi": {"driver": "ebs"}});
        let database = json!({"metadata": {"labels": {"tier": "db"}}});
        assert_eq!(policies.action(&disk("10Gi"), &database), Some(Action::Snapshot));
        assert_eq!(policies.action(&disk("9Gi"), &database), Some(Action::FsBackup));
        assert_eq!(policies.action(&disk("9Gi"), &Value::Null), None);
        assert_eq!(policies.action(&json!({"nfs": {"server": "a"}}), &database), Some(Action::Skip));
    }

    #[test]
    fn a_condition_is_neither_dead_for_its_letter_case_nor_lost_for_being_empty() {
        let (local, share) = (json!({"local": {}}), json!({"nfs": {}}));
        for conditions in ["{volumeTypes: [NFS]}", "{nfs: }", "{nfs: null, pvcPhase: [bound]}"] {
            let policies = parse(&format!("[{{conditions: {conditions}, action: {{type: skip}}}}]")).unwrap();
            let action = |source| policies.action(source, &json!({"status": {"phase": "Bound"}}));
            assert_eq!([&local, &share].map(action), [None, Some(Action::Skip)], "{conditions}");
        }
    }

    #[test]
    fn a_file_in_utf_16_is_read() {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let file =
            "\u{feff}version: v1\r\nvolumePolicies: [{action: {type: skip}}]".encode_utf16().flat_map(u16::to_le_bytes);
        let config_map = json!({"binaryData": {"policy.yaml": BASE64_STANDARD.encode(Vec::from_iter(file))}});
        assert_eq!(Policies::from_config_map(&config_map).unwrap().volume_policies.len(), 1);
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
