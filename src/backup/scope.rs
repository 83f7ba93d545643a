//! What a spec covers: which types are listed, which may be pulled in as related items, and what is skipped.

use std::collections::HashSet;

use super::spec::has_scoped_filters;
use crate::{
    api::{BackupSpec, labels},
    archive::ItemKey,
    cluster::{Discovery, RawObject, ResourceType},
    filter::{self, NameFilter, ResourceFilter, Selector},
    kinds::{NAMESPACES, SECRETS},
};

/// One object served by two groups, with the one that is saved first. Saving both would create it twice.
const COHABITING: [(&str, &str); 6] = [
    ("deployments.apps", "deployments.extensions"),
    ("daemonsets.apps", "daemonsets.extensions"),
    ("replicasets.apps", "replicasets.extensions"),
    ("networkpolicies.networking.k8s.io", "networkpolicies.extensions"),
    ("ingresses.networking.k8s.io", "ingresses.extensions"),
    ("events", "events.events.k8s.io"),
];

/// These compute their responses and store nothing, so one that is down costs a backup nothing.
const METRICS_GROUPS: [&str; 3] = ["metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"];

/// They point at storage of the old cluster, and restoring one would take a new snapshot of an empty volume.
const SNAPSHOT_TYPES: [&str; 4] = [
    "volumesnapshots.snapshot.storage.k8s.io",
    "volumesnapshotcontents.snapshot.storage.k8s.io",
    "volumegroupsnapshots.groupsnapshot.storage.k8s.io",
    "volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io",
];

/// How far a filter reaches among cluster-scoped types.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ClusterScope {
    Listed,
    RelatedOnly,
    None,
}

pub(crate) struct Scope {
    pub namespaces: NameFilter,
    pub selector: Selector,
    namespaced: ResourceFilter,
    cluster: ResourceFilter,
    cluster_scope: ClusterScope,
    /// Under scoped filters a related item need not be on an include list.
    scoped: bool,
    /// Nothing cluster-scoped is saved but the Namespace.
    is_tenants: bool,
    ark_namespace: String,
    /// The Secrets in Ark's namespace that hold a location's keys.
    key_secrets: HashSet<String>,
}

impl Scope {
    pub fn new(spec: &BackupSpec, discovery: &Discovery, ark_namespace: &str, key_secrets: HashSet<String>) -> Self {
        let namespaces = NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces);
        let resources = |include, exclude| ResourceFilter::new(include, exclude, discovery);
        let scoped = has_scoped_filters(spec);
        let (namespaced, cluster, listed) = if scoped {
            let namespaced =
                resources(&spec.included_namespace_scoped_resources, &spec.excluded_namespace_scoped_resources);
            let cluster = resources(&spec.included_cluster_scoped_resources, &spec.excluded_cluster_scoped_resources);
            let unfiltered = namespaces.allows_all() && namespaced.allows_all() && cluster.allows_all();
            (namespaced, cluster, unfiltered || !spec.included_cluster_scoped_resources.is_empty())
        } else {
            let classic = resources(&spec.included_resources, &spec.excluded_resources);
            (classic.clone(), classic, spec.include_cluster_resources.unwrap_or(namespaces.allows_all()))
        };
        let cluster_scope = match (listed, spec.include_cluster_resources) {
            (true, _) => ClusterScope::Listed,
            (false, Some(false)) => ClusterScope::None,
            (false, _) => ClusterScope::RelatedOnly,
        };
        let selector = Selector::new(spec.label_selector.as_ref(), &spec.or_label_selectors);
        Self {
            namespaces,
            selector,
            namespaced,
            cluster,
            cluster_scope,
            scoped,
            is_tenants: false,
            ark_namespace: ark_namespace.into(),
            key_secrets,
        }
    }

    /// The same for a tenant, whatever its spec or its resource policy asks for.
    pub(super) fn for_tenant(mut self) -> Self {
        if self.cluster_scope == ClusterScope::Listed {
            self.cluster_scope = ClusterScope::RelatedOnly;
        }
        Self { is_tenants: true, ..self }
    }

    fn filter_for(&self, of: &ResourceType) -> &ResourceFilter {
        if of.namespaced { &self.namespaced } else { &self.cluster }
    }

    /// The types to list. Namespaces have rules of their own and are not among them.
    pub fn types(&self, discovery: &Discovery) -> Vec<ResourceType> {
        let wanted = |of: &&ResourceType| {
            let (id, filter) = (of.id(), self.filter_for(of));
            let pair = COHABITING.iter().find(|(kept, other)| id == *kept || id == *other);
            let allowed = match pair {
                Some((kept, _)) if id != *kept && discovery.get(kept).is_some() => false,
                Some(&(a, b)) => (filter.allows(a) || filter.allows(b)) && !filter.excludes(a) && !filter.excludes(b),
                None => filter.allows(&id),
            };
            allowed
                && id != NAMESPACES
                && !filter::is_arks_own_type(&id)
                && (of.namespaced || self.cluster_scope == ClusterScope::Listed)
        };
        discovery.types().filter(|of| is_restorable(of)).filter(wanted).cloned().collect()
    }

    pub fn allows_related(&self, of: &ResourceType) -> bool {
        let (id, filter) = (of.id(), self.filter_for(of));
        (of.namespaced || (self.cluster_scope != ClusterScope::None && !self.is_tenants))
            && if self.scoped { !filter.excludes(&id) } else { filter.allows(&id) }
    }

    /// A restore needs a namespace's labels whichever types were asked for, so only a refusal leaves it out.
    pub fn saves_namespaces(&self) -> bool {
        self.cluster_scope != ClusterScope::None
            && (!self.cluster.excludes(NAMESPACES) || self.cluster.excludes("any-other-type"))
    }

    /// Why a selected object is left out, if it is.
    pub fn skip_reason(&self, key: &ItemKey, object: &RawObject) -> Option<&'static str> {
        let is_key =
            key.resource == SECRETS && key.namespace == self.ark_namespace && self.key_secrets.contains(&key.name);
        if object.deleting {
            Some("it is being deleted")
        } else if is_labelled_out(object) {
            Some("it is labelled exclude-from-backup")
        } else if is_key || filter::is_arks_own(key, &object.labels, &self.ark_namespace) {
            Some("it is Ark's own")
        } else if is_snapshot_type(&key.resource) {
            Some("snapshots that Ark did not take are not saved")
        } else {
            None
        }
    }

    /// Whether an API group that is down could hold something that was asked for.
    pub fn misses_group(&self, group: &str, discovery: &Discovery) -> bool {
        let could_match = |filter: &ResourceFilter| {
            let in_group = |entry: &String| match entry.split_once('.') {
                Some((_, pattern)) => NameFilter::new(&[pattern.to_owned()], &[]).allows(group),
                None => discovery.get(entry).is_none(),
            };
            !filter.excludes(&format!("any-type.{group}"))
                && (filter.includes_all() || filter.entries().iter().any(in_group))
        };
        !METRICS_GROUPS.contains(&group)
            && (could_match(&self.namespaced)
                || (self.cluster_scope == ClusterScope::Listed && could_match(&self.cluster)))
    }

    /// One unknown type among several may be optional. With no known one, a typing mistake would save nothing.
    pub fn names_only_unknown_types(&self, discovery: &Discovery) -> bool {
        let is_served = |of: &ResourceType| self.filter_for(of).allows(&of.id());
        let lists = [&self.namespaced, &self.cluster];
        lists.iter().all(|list| !list.includes_all()) && !discovery.types().any(is_served)
    }

    /// The entries of a tenant's include lists that name only cluster-scoped types.
    pub(super) fn out_of_reach(&self, discovery: &Discovery) -> Vec<&String> {
        let is_out_of_reach = |entry: &&String| {
            let pattern = NameFilter::new(std::slice::from_ref(*entry), &[]);
            let mut matching = discovery.types().filter(|of| pattern.allows(&of.id())).peekable();
            self.is_tenants && matching.peek().is_some() && matching.all(|of| !of.namespaced && of.id() != NAMESPACES)
        };
        self.cluster.entries().iter().filter(is_out_of_reach).collect()
    }

    /// Where the filters probably do not do what their author meant.
    pub fn filter_warnings(&self, discovery: &Discovery) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut entries: Vec<_> = self.namespaced.entries().iter().chain(self.cluster.entries()).collect();
        entries.sort();
        entries.dedup();
        for entry in entries {
            let pattern = NameFilter::new(std::slice::from_ref(entry), &[]);
            let mut matching = discovery.types().filter(|of| is_restorable(of) && pattern.allows(&of.id())).peekable();
            if matching.peek().is_none() {
                warnings.push(format!("{entry:?} matches no type that can be saved; see `kubectl api-resources`"));
            } else if self.cluster_scope != ClusterScope::Listed
                && !self.is_tenants
                && matching.all(|of| !of.namespaced && of.id() != NAMESPACES)
            {
                warnings.push(format!(
                    "{entry} is cluster-scoped, so at most those that saved objects need are saved; \
                     set --include-cluster-resources to save them all"
                ));
            }
        }
        if self.cluster_scope == ClusterScope::RelatedOnly && !self.scoped && self.namespaces.includes_all() {
            warnings.push(
                "excluding a namespace leaves out every cluster-scoped object that no saved object needs; \
                 set --include-cluster-resources to keep them"
                    .to_owned(),
            );
        }
        warnings
    }
}

pub(super) fn is_snapshot_type(resource: &str) -> bool {
    SNAPSHOT_TYPES.contains(&resource)
}

/// A type without all of these verbs could not be restored.
fn is_restorable(of: &ResourceType) -> bool {
    ["list", "get", "create", "delete"].iter().all(|verb| of.supports(verb))
}

pub(super) fn is_labelled_out(object: &RawObject) -> bool {
    labels::is_set(&object.labels, labels::EXCLUDE_FROM_BACKUP)
        || labels::is_set(&object.labels, &labels::velero_spelling(labels::EXCLUDE_FROM_BACKUP))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn discovery() -> Discovery {
        let of = |id: &str, namespaced, verbs: &str| {
            let (plural, group) = id.split_once('.').unwrap_or((id, ""));
            let verbs = verbs.split(' ').map(str::to_owned).collect();
            ResourceType { plural: plural.into(), group: group.into(), namespaced, verbs, ..ResourceType::default() }
        };
        let all = "list get create delete";
        let namespaced =
            ["pods", "events", "events.events.k8s.io", "backups.ark.heptio.com"].map(|id| of(id, true, all));
        let others = [of("persistentvolumes", false, all), of(NAMESPACES, false, all), of("bindings", true, "create")];
        Discovery::of([&namespaced[..], &others].concat())
    }

    fn scope(spec: Value) -> Scope {
        Scope::new(&serde_json::from_value(spec).unwrap(), &discovery(), "ark", HashSet::new())
    }

    #[test]
    fn a_tenant_saves_nothing_cluster_scoped_but_its_namespace() {
        let discovery = discovery();
        for (spec, refused) in [
            (json!({"includeClusterResources": true}), 0),
            (json!({"includedResources": ["pods", "namespaces", "persistentvolumes"]}), 1),
            (json!({"includedClusterScopedResources": ["persistent*"]}), 1),
        ] {
            let scope = scope(spec).for_tenant();
            assert!(scope.types(&discovery).iter().all(|of| of.namespaced) && scope.saves_namespaces());
            assert!(!scope.allows_related(discovery.get("persistentvolumes").unwrap()));
            assert_eq!(scope.out_of_reach(&discovery).len(), refused);
        }
    }

    #[test]
    fn cluster_scoped_objects_follow_the_table() {
        let discovery = discovery();
        for (spec, listed, related, namespaces) in [
            (json!({}), "pods events persistentvolumes", true, true),
            (json!({"includedNamespaces": ["a"]}), "pods events", true, true),
            (json!({"excludedNamespaces": ["a"]}), "pods events", true, true),
            (
                json!({"includedNamespaces": ["a"], "includeClusterResources": true}),
                "pods events persistentvolumes",
                true,
                true,
            ),
            (json!({"includeClusterResources": false}), "pods events", false, false),
            (json!({"includedResources": ["pods"]}), "pods", false, true),
            (json!({"excludedResources": ["events", "namespaces"]}), "pods persistentvolumes", true, false),
            (json!({"includedResources": ["events.events.k8s.io"]}), "events", false, true),
            (json!({"includedNamespaceScopedResources": ["*"]}), "pods events persistentvolumes", true, true),
            (json!({"includedNamespaceScopedResources": ["pods"]}), "pods", true, true),
            (json!({"excludedClusterScopedResources": ["*"]}), "pods events", false, true),
            (
                json!({"includedClusterScopedResources": ["*"], "excludedNamespaceScopedResources": ["*"]}),
                "persistentvolumes",
                true,
                true,
            ),
        ] {
            let scope = scope(spec.clone());
            let types: Vec<_> = scope.types(&discovery).iter().map(ResourceType::id).collect();
            let volumes = scope.allows_related(discovery.get("persistentvolumes").unwrap());
            assert_eq!((&*types.join(" "), volumes, scope.saves_namespaces()), (listed, related, namespaces), "{spec}");
        }
    }

    #[test]
    fn a_dead_group_matters_only_if_it_could_hold_what_was_asked_for() {
        let misses = |spec, group| scope(spec).misses_group(group, &discovery());
        assert!(misses(json!({}), "x.io"));
        assert!(misses(json!({"includedResources": ["widgets"]}), "x.io"));
        assert!(misses(json!({"includedResources": ["*.x.io"]}), "x.io"));
        assert!(!misses(json!({}), "metrics.k8s.io"));
        assert!(!misses(json!({"includedResources": ["pods", "*.y.io"]}), "x.io"));
        assert!(!misses(json!({"excludedResources": ["*.x.io"]}), "x.io"));
    }

    #[test]
    fn filters_that_select_less_than_they_seem_to_are_pointed_out() {
        let filter_warnings = |spec| scope(spec).filter_warnings(&discovery()).join("\n");
        assert_eq!(filter_warnings(json!({"includedNamespaces": ["a"], "includedResources": ["pods"]})), "");
        assert!(filter_warnings(json!({"includedResources": ["pdos"]})).contains("\"pdos\" matches no type"));
        assert!(filter_warnings(json!({"excludedNamespaces": ["a"]})).contains("excluding a namespace"));
    }
}
