//! Changes that a user asks for on the way in: resource modifiers, and new storage classes and images.
//!
//! They come from Velero's ConfigMaps, read from Ark's namespace or, in direct mode, from files.

mod resource_modifiers;
mod strategic_merge;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::Value;

use self::resource_modifiers::{Rule, yaml};
use crate::api::labels;
use crate::archive::ItemKey;
use crate::json::{self, each, list, text};
use crate::kinds::*;

/// The label that marks a ConfigMap of settings, in Ark's spelling.
pub(super) const SETTINGS_LABEL: &str = "ark.heptio.com/plugin-config";
const STORAGE_CLASS_LABEL: &str = "ark.heptio.com/change-storage-class";
const IMAGE_LABEL: &str = "ark.heptio.com/change-image-name";
const OLD_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    rules: Vec<Rule>,
    storage_classes: BTreeMap<String, String>,
    images: BTreeMap<String, String>,
}

impl Changes {
    /// Adds a YAML or JSON file that holds modifier rules, ConfigMaps, or both.
    pub(crate) fn add_file(&mut self, path: &Path) -> Result<()> {
        let add = |changes: &mut Self| {
            let documents: Vec<Value> = yaml(&crate::text::decode(&std::fs::read(path)?)?)?;
            if documents.iter().all(Value::is_null) {
                bail!("it is empty");
            }
            documents.iter().try_for_each(|document| changes.add_document(document))
        };
        add(self).with_context(|| format!("cannot use the changes in {}", path.display()))
    }

    fn add_document(&mut self, document: &Value) -> Result<()> {
        match text(document, "kind") {
            _ if document.is_null() => Ok(()),
            "List" => list(document, "items").iter().try_for_each(|item| self.add_document(item)),
            "ConfigMap" => self.add_config_map(&written_config_map(document)?),
            _ => {
                self.rules.extend(resource_modifiers::parse(document)?);
                Ok(())
            }
        }
    }

    pub(super) fn add_config_map(&mut self, config_map: &ConfigMap) -> Result<()> {
        if self.add_settings(config_map)? { Ok(()) } else { self.add_modifiers(config_map) }
    }

    /// Adds the ConfigMap that `spec.resourceModifier` names.
    pub(super) fn add_modifiers(&mut self, config_map: &ConfigMap) -> Result<()> {
        let add = |changes: &mut Self| {
            let values = crate::text::of_config_map(config_map)?;
            let [(_, rules)] = values.as_slice() else {
                bail!("it has {} data keys; it needs exactly one, which holds the rules", values.len());
            };
            for document in yaml(rules)? {
                changes.rules.extend(resource_modifiers::parse(&document)?);
            }
            Ok(())
        };
        add(self).with_context(|| format!("cannot use the resource modifiers in ConfigMap {}", config_map.name_any()))
    }

    /// Adds a ConfigMap labelled as a mapping of storage classes or images, and says whether it was one.
    pub(super) fn add_settings(&mut self, config_map: &ConfigMap) -> Result<bool> {
        let is = |label: &str| {
            [label, &labels::velero_spelling(label)].iter().any(|key| config_map.labels().contains_key(*key))
        };
        let (classes, images) = (is(STORAGE_CLASS_LABEL), is(IMAGE_LABEL));
        for (key, value) in config_map.data.iter().flatten().filter(|_| classes || images) {
            let (table, pair) = match classes {
                true => (&mut self.storage_classes, Some((key.as_str(), value.as_str()))),
                false => (&mut self.images, value.split_once(',')),
            };
            let pair = pair.map(|(old, new)| (old.trim(), new.trim())).filter(|(old, _)| !old.is_empty());
            let (old, new) =
                pair.with_context(|| format!("ConfigMap {}: write {key} as \"old,new\"", config_map.name_any()))?;
            if let Some(other) = table.insert(old.to_owned(), new.to_owned()).filter(|other| other != new) {
                bail!(
                    "ConfigMap {} maps {old} to {new}, but it is also mapped to {other}; keep one",
                    config_map.name_any()
                );
            }
        }
        Ok(classes || images)
    }

    /// The classes that others are mapped to.
    pub(super) fn new_storage_classes(&self) -> Vec<String> {
        self.storage_classes.values().filter(|class| !class.is_empty()).cloned().collect()
    }

    /// Maps the storage classes that `object` names, and returns the new ones.
    pub(super) fn map_storage_classes(&self, resource: &str, object: &mut Value) -> Vec<&str> {
        let owners = match resource {
            PVCS | PVS => Some(String::new()),
            STATEFUL_SETS => Some("spec/volumeClaimTemplates/*".to_owned()),
            _ => None,
        };
        let ephemeral = pod_spec(resource).map(|spec| format!("{spec}/volumes/*/ephemeral/volumeClaimTemplate"));
        let mut used = Vec::new();
        let mut map = |class: &mut Value| {
            if let Some(new) = class.as_str().and_then(|old| self.storage_classes.get(old)) {
                used.push(new.as_str());
                *class = new.as_str().into();
            }
        };
        for path in owners.into_iter().chain(ephemeral) {
            each(object, &path, |owner| {
                each(owner, "spec/storageClassName", &mut map);
                each(owner, "metadata/annotations", |all| {
                    all.get_mut(OLD_CLASS_ANNOTATION).into_iter().for_each(&mut map)
                });
            });
        }
        used
    }

    /// Replaces part of each image name. Of several rules that match, the longest applies.
    pub(super) fn map_images(&self, resource: &str, object: &mut Value) {
        let Some(spec) = pod_spec(resource).filter(|_| !self.images.is_empty()) else { return };
        for containers in CONTAINER_LISTS {
            each(object, &format!("{spec}/{containers}/*/image"), |image| {
                let current = text(image, "");
                let rules = self.images.iter().filter(|(old, _)| current.contains(old.as_str()));
                if let Some((old, new)) = rules.max_by_key(|(old, _)| old.len()) {
                    *image = current.replacen(old.as_str(), new, 1).into();
                }
            });
        }
    }

    /// Applies every rule that matches the object as it was before any of them.
    pub(super) fn modify(&self, key: &ItemKey, object: &mut Value) -> Result<()> {
        let matching: Vec<_> = self.rules.iter().enumerate().filter(|(_, rule)| rule.matches(key, object)).collect();
        for (index, rule) in matching {
            rule.apply(object).with_context(|| format!("resource modifier rule {} failed", index + 1))?;
        }
        Ok(())
    }

    /// `resolve` gives the type that a typed name stands for.
    pub(super) fn resolve(&mut self, resolve: impl Fn(&str) -> Option<String>) -> Result<()> {
        (1..).zip(&mut self.rules).try_for_each(|(number, rule)| {
            rule.resolve(&resolve)
                .with_context(|| format!("nothing was restored, because of resource modifier rule {number}"))
        })
    }

    /// The rules that no object has met so far.
    pub(super) fn idle_rules(&self) -> impl Iterator<Item = String> {
        let idle = (1..).zip(&self.rules).filter(|(_, rule)| !rule.was_applied());
        idle.map(|(number, rule)| format!("rule {number} (groupResource {})", rule.written))
    }
}

/// A ConfigMap from a file, in which a key with nothing after it is empty, as it is to the API server.
fn written_config_map(document: &Value) -> Result<ConfigMap> {
    let mut document = document.clone();
    for values in ["data/*", "metadata/labels/*", "metadata/annotations/*"] {
        each(&mut document, values, |value| {
            if value.is_null() {
                *value = "".into();
            }
        });
    }
    json::typed(&document).context("a ConfigMap is malformed")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn load(text: impl AsRef<[u8]>) -> Result<Changes> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        let mut changes = Changes::default();
        changes.add_file(file.path())?;
        Ok(changes)
    }

    #[test]
    fn a_file_saved_on_windows_holds_all_three_kinds_of_change() {
        let text = "\u{feff}kind: ConfigMap
metadata: {labels: {velero.io/change-storage-class: RestoreItemAction}}
data: {gp2: gp3}
---
kind: ConfigMap
metadata: {labels: {velero.io/change-image-name: RestoreItemAction}}
data: {a: 'old.io, any.io', b: 'old.io/db,new.io/db'}
---
version: v1
resourceModifierRules:
- conditions: {groupResource: '*.apps'}
  patches: [{operation: add, path: /spec/replicas, value: 0}]
";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(load(utf16).unwrap().rules.len(), 1);
        let changes = load(text.replace('\n', "\r\n")).unwrap();
        let set = |class, image| {
            json!({"spec": {
                "volumeClaimTemplates": [{"spec": {"storageClassName": class}}],
                "template": {"spec": {"containers": [{"image": image}]}},
            }})
        };
        let mut object = set("gp2", "old.io/db:1");
        assert_eq!(changes.map_storage_classes(STATEFUL_SETS, &mut object), ["gp3"]);
        changes.map_images(STATEFUL_SETS, &mut object);
        assert_eq!(object, set("gp3", "new.io/db:1"));
        changes.modify(&ItemKey::new(STATEFUL_SETS, "shop", "db"), &mut object).unwrap();
        assert_eq!(object["spec"]["replicas"], 0);
    }

    #[test]
    fn mistakes_are_named() {
        let rule = |rule| format!("version: v1\nresourceModifierRules: [{rule}]");
        for (text, cause) in [
            (String::new(), "it is empty"),
            ("version: v2".to_owned(), "version"),
            (rule("{conditions: {groupResource: pods, namespace: a}}"), "namespace"),
            (rule("{conditions: {groupResource: pods}}"), "exactly one of"),
            (rule("{conditions: {groupResource: pods, resourceNameRegex: '('}}"), "resourceNameRegex"),
            (rule("{conditions: {groupResource: pods}, patches: [{operation: set, path: /a}]}"), "set"),
        ] {
            let error = format!("{:#}", load(&text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
