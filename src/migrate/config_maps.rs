//! The ConfigMaps that configure Velero: volume policies, resource modifiers and the settings of plugins.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::planner::{Draft, Planner};
use super::survey::Kind;

pub(super) fn configures_velero(config_map: &ConfigMap) -> bool {
    Purpose::of(config_map).is_some()
}

impl Planner<'_> {
    pub(super) fn config_map(&mut self, source: &ConfigMap) -> Result<()> {
        let (purpose, mut remarks) = (Purpose::of(source), Vec::new());
        match purpose {
            Some(Purpose::Policies) => crate::volume::check_policy(&serde_json::to_value(source)?)?,
            Some(Purpose::Changes) => crate::restore::check_changes(&serde_json::to_value(source)?)?,
            Some(Purpose::VelerosOwn) => bail!("it configures a part of Velero that Ark does not have"),
            Some(Purpose::Plugin) | None => remarks.push("the settings of a plugin".to_owned()),
        }
        let mut object = ConfigMap { data: source.data.clone(), ..ConfigMap::default() };
        object.metadata.name.clone_from(&source.metadata.name);
        let renameable = purpose == Some(Purpose::Policies);
        let draft = Draft { object, remarks, is_same: |a, b| a.data == b.data, renameable };
        self.add(Kind::ConfigMap, source, draft).map(drop)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Policies,
    /// Resource modifiers, or a mapping of storage classes or images.
    Changes,
    VelerosOwn,
    Plugin,
}

impl Purpose {
    /// Policies and modifiers have no label, and nothing refers to modifiers between restores: their content tells.
    fn of(config_map: &ConfigMap) -> Option<Self> {
        let labelled = |name: &str| config_map.labels().contains_key(&format!("velero.io/{name}"));
        let mentions = |word: &str| config_map.data.iter().flatten().any(|(_, value)| value.contains(word));
        if labelled("plugin-config") {
            Some(if labelled("change-storage-class") || labelled("change-image-name") {
                Self::Changes
            } else if ["pod-volume-restore", "restic", "change-pvc-node-selector"].into_iter().any(labelled) {
                Self::VelerosOwn
            } else {
                Self::Plugin
            })
        } else if mentions("resourceModifierRules") {
            Some(Self::Changes)
        } else if mentions("volumePolicies") || mentions("includeExcludePolicy") {
            Some(Self::Policies)
        } else {
            let own = ["loadConcurrency", "loadAffinity", "backupPVC", "podResources", "cacheLimitMB"];
            (own.into_iter().any(mentions) || config_map.name_any() == "enableapigroupversions")
                .then_some(Self::VelerosOwn)
        }
    }
}
