//! The filters of a Restore. They all go by the names that objects have in the backup.

use anyhow::Result;
use serde_json::Value;

use super::resource_names::{ItemPattern, Names};
use crate::api::RestoreSpec;
use crate::archive::ItemKey;
use crate::cluster::Discovery;
use crate::filter::{NameFilter, Selector, is_glob, labels_of};
use crate::kinds::NAMESPACES;
use crate::restore::rules::api_versions::successor;

/// Resolves typed resource names against the archive first, and then against the cluster.
pub(in crate::restore) struct Resolver<'a> {
    pub(in crate::restore) names: &'a Names,
    pub(in crate::restore) discovery: &'a Discovery,
}

impl Resolver<'_> {
    /// A name that does not resolve stays: dropping it could empty a list, which would then mean everything.
    pub(in crate::restore) fn all(&self, typed: &[String]) -> Vec<String> {
        typed.iter().map(|typed| self.one(typed).unwrap_or_else(|| typed.to_lowercase())).collect()
    }

    pub(in crate::restore) fn one(&self, typed: &str) -> Option<String> {
        let archived = self.names.resolve(typed).map(|archived| successor(archived).to_owned());
        archived.or_else(|| self.discovery.resolve(typed).map(|served| served.id()))
    }

    fn is_unknown(&self, typed: &str) -> bool {
        !is_glob(typed) && self.one(typed).is_none()
    }

    pub(in crate::restore) fn filter(&self, include: &[String], exclude: &[String]) -> NameFilter {
        NameFilter::new(&self.all(include), &self.all(exclude))
    }
}

#[derive(Debug)]
pub(in crate::restore) struct Selection {
    namespaces: NameFilter,
    resources: NameFilter,
    unknown_resources: Vec<String>,
    cluster_objects: Option<bool>,
    selector: Selector,
    items: Vec<ItemPattern>,
}

/// What the filters say about an object that they allow.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// It was asked for. These are the indexes of the `includedItems` that match it.
    Asked(Vec<usize>),
    /// It is restored only if an object that was asked for needs it.
    IfNeeded,
}

impl Selection {
    pub(in crate::restore) fn new(spec: &RestoreSpec, resolver: &Resolver<'_>) -> Result<Self> {
        Ok(Self {
            namespaces: NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces),
            resources: resolver.filter(&spec.included_resources, &spec.excluded_resources),
            unknown_resources: spec
                .included_resources
                .iter()
                .filter(|typed| resolver.is_unknown(typed))
                .cloned()
                .collect(),
            cluster_objects: spec.include_cluster_resources,
            selector: Selector::new(spec.label_selector.as_ref(), &spec.or_label_selectors),
            items: spec
                .included_items
                .iter()
                .map(|item| ItemPattern::new(item, resolver.names))
                .collect::<Result<_>>()?,
        })
    }

    /// Whether the object may be restored at all. What fails this is left out even if something needs it.
    pub(in crate::restore) fn allows(&self, key: &ItemKey) -> bool {
        self.resources.allows(&key.resource)
            && match key.namespace.as_str() {
                "" if key.resource == NAMESPACES => self.namespaces.allows(&key.name),
                "" => self.cluster_objects != Some(false),
                namespace => self.namespaces.allows(namespace),
            }
    }

    pub(super) fn choose(&self, key: &ItemKey, object: &Value) -> Choice {
        let patterns: Vec<_> = (0..self.items.len()).filter(|index| self.items[*index].matches(key)).collect();
        let in_scope = match self.items.is_empty() {
            false => !patterns.is_empty(),
            true if key.namespace.is_empty() && key.resource != NAMESPACES => {
                self.cluster_objects.unwrap_or_else(|| self.namespaces.allows_all())
            }
            true => true,
        };
        let is_named_namespace = key.resource == NAMESPACES && self.namespaces.entries().contains(&key.name);
        let labelled = self.selector.selects_all() || is_named_namespace || self.selector.matches(&labels_of(object));
        if self.allows(key) && in_scope && labelled { Choice::Asked(patterns) } else { Choice::IfNeeded }
    }

    pub(super) fn literal_namespaces(&self) -> Vec<String> {
        self.namespaces.entries().iter().filter(|entry| !is_glob(entry)).cloned().collect()
    }

    pub(super) fn unknown_resources(&self) -> &[String] {
        &self.unknown_resources
    }

    pub(super) fn items(&self) -> &[ItemPattern] {
        &self.items
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cluster_objects_follow_the_three_states() {
        let volume = ItemKey::new("persistentvolumes", "", "disk");
        for (spec, expected) in [
            (json!({}), Some(Choice::Asked(Vec::new()))),
            (json!({"excludedNamespaces": ["a"]}), Some(Choice::IfNeeded)),
            (json!({"includedNamespaces": ["a"], "includeClusterResources": true}), Some(Choice::Asked(Vec::new()))),
            (json!({"includeClusterResources": false}), None),
            (json!({"excludedResources": ["pv"]}), None),
            (
                json!({"includedNamespaces": ["a"], "includedItems": ["cm/a/b", "pv/disk"]}),
                Some(Choice::Asked(vec![1])),
            ),
        ] {
            let resolver = Resolver { names: &Names::new(["persistentvolumes"]), discovery: &Discovery::default() };
            let selection = Selection::new(&serde_json::from_value(spec.clone()).unwrap(), &resolver).unwrap();
            assert_eq!(selection.allows(&volume).then(|| selection.choose(&volume, &json!({}))), expected, "{spec}");
        }
    }
}
