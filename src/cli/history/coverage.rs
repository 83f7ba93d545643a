//! Whether a backup set out to save an object. Only then does its lack of it say that the object was gone.

use serde_json::Value;

use crate::api::BackupSpec;
use crate::archive::ItemKey;
use crate::backup::Scope;
use crate::cluster::{Discovery, ResourceType};
use crate::filter::{NameFilter, labels_of};
use crate::json::text;
use crate::kinds::NAMESPACES;
use crate::restore::plan::resource_names::Names;

/// What can be told before a backup is read, and before the object's type is known.
pub(super) fn includes_namespace(spec: &BackupSpec, namespace: &str) -> bool {
    namespace.is_empty() || NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces).allows(namespace)
}

/// `last` is the object as it was last seen. `served` is its type, if a cluster has told.
pub(super) fn covers(spec: &BackupSpec, key: &ItemKey, last: &Value, served: Option<&ResourceType>) -> bool {
    let discovery = Discovery::of(vec![served.cloned().unwrap_or_else(|| type_of(spec, key, last))]);
    let scope = Scope::new(spec, &discovery, "", Default::default());
    let is_listed = match key.resource.as_str() {
        NAMESPACES => scope.saves_namespaces() && includes_namespace(spec, &key.name),
        _ => includes_namespace(spec, &key.namespace) && !scope.types(&discovery).is_empty(),
    };
    is_listed && scope.selector.matches(&labels_of(last))
}

/// The type with every name that the spec's filters may have for it.
fn type_of(spec: &BackupSpec, key: &ItemKey, object: &Value) -> ResourceType {
    let (plural, group) = key.resource.split_once('.').unwrap_or((&key.resource, ""));
    let names = Names::new([key.resource.as_str()]);
    let filters = [
        &spec.included_resources,
        &spec.excluded_resources,
        &spec.included_namespace_scoped_resources,
        &spec.excluded_namespace_scoped_resources,
        &spec.included_cluster_scoped_resources,
        &spec.excluded_cluster_scoped_resources,
    ];
    let own = filters.into_iter().flatten().filter(|entry| names.resolve(entry).is_some());
    ResourceType {
        plural: plural.to_owned(),
        group: group.to_owned(),
        kind: text(object, "kind").to_owned(),
        namespaced: !key.namespace.is_empty(),
        short_names: own.filter_map(|entry| entry.split('.').next()).map(str::to_lowercase).collect(),
        verbs: ["list", "get", "create", "delete"].map(str::to_owned).into(),
        ..ResourceType::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_backup_covers_what_all_of_its_filters_allow() {
        let object = json!({"kind": "Deployment", "metadata": {"labels": {"app": "web"}}});
        let (web, role) = (ItemKey::new("deployments.apps", "shop", "web"), ItemKey::new("clusterroles.x", "", "a"));
        for (spec, key, expected) in [
            (json!({}), &web, true),
            (json!({"includedNamespaces": ["sh*"], "includedResources": ["deploy"]}), &web, true),
            (json!({"includedNamespaces": ["other"]}), &web, false),
            (json!({"includedResources": ["cm"]}), &web, false),
            (json!({"excludedNamespaceScopedResources": ["Deployment"]}), &web, false),
            (json!({"labelSelector": {"matchLabels": {"app": "db"}}}), &web, false),
            (json!({}), &role, true),
            (json!({"includedNamespaces": ["shop"]}), &role, false),
        ] {
            assert_eq!(covers(&serde_json::from_value(spec.clone()).unwrap(), key, &object, None), expected, "{spec}");
        }
    }
}
