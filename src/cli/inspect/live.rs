//! The cluster as the newer side of a diff. An object counts as added only if the backup's filters would have saved it.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};

use super::diff::Comparison;
use crate::api::{BackupSpec, labels};
use crate::archive::ItemKey;
use crate::cluster::{Cluster, Discovery, ListOptions, RawObject, ResourceType};
use crate::filter::{NameFilter, ResourceFilter, Selector, is_arks_own};
use crate::restore::object::kinds::{NAMESPACES, group};
use crate::restore::object::skip;

/// What a backup set out to save.
struct Scope {
    namespaces: NameFilter,
    resources: [ResourceFilter; 2],
    /// Whether it took every cluster-scoped object, and not only those that others needed.
    whole_cluster: bool,
    selector: Selector,
}

impl Scope {
    fn new(spec: &BackupSpec, discovery: &Discovery) -> Self {
        let namespaces = NameFilter::new(&spec.included_namespaces, &spec.excluded_namespaces);
        let scoped = [
            &spec.included_cluster_scoped_resources,
            &spec.excluded_cluster_scoped_resources,
            &spec.included_namespace_scoped_resources,
            &spec.excluded_namespace_scoped_resources,
        ];
        let unfiltered = namespaces.allows_all() && scoped.iter().all(|list| list.is_empty());
        Self {
            whole_cluster: spec.include_cluster_resources.unwrap_or(unfiltered),
            resources: [
                ResourceFilter::new(&spec.included_resources, &spec.excluded_resources, discovery),
                ResourceFilter::new(scoped[2], scoped[3], discovery),
            ],
            selector: Selector::new(spec.label_selector.as_ref(), &spec.or_label_selectors),
            namespaces,
        }
    }

    fn has_type(&self, of: &ResourceType) -> bool {
        ["list", "get", "create", "delete"].iter().all(|verb| of.supports(verb))
            && skip::whole_type(&of.id()).is_none()
            && self.resources.iter().all(|filter| filter.allows(&of.id()))
            && (of.namespaced || self.whole_cluster)
    }

    fn has_object(&self, key: &ItemKey, object: &RawObject, ark_namespace: &str) -> bool {
        let namespace = if key.resource == NAMESPACES { &key.name } else { &key.namespace };
        let opt_outs = [labels::EXCLUDE_FROM_BACKUP.to_owned(), labels::velero_spelling(labels::EXCLUDE_FROM_BACKUP)];
        (namespace.is_empty() || self.namespaces.allows(namespace))
            && self.selector.matches(&object.labels)
            && !opt_outs.iter().any(|label| labels::is_set(&object.labels, label))
            && !is_arks_own(key, &object.labels, ark_namespace)
    }
}

pub(super) async fn compare(
    cluster: &Cluster,
    ark_namespace: &str,
    spec: &BackupSpec,
    comparison: &mut Comparison,
) -> Result<()> {
    let discovery = cluster.discover().await.context("cannot discover the cluster's types")?;
    for (down, version) in &discovery.down {
        let is_needed =
            comparison.versions.keys().any(|resource| group(resource) == down && discovery.get(resource).is_none());
        ensure!(
            !is_needed,
            "the API {down}/{version} does not answer, so its objects cannot be compared; narrow the diff with --only"
        );
    }
    let scope = Scope::new(spec, &discovery);
    let everywhere = BTreeSet::from([String::new()]);
    let known = comparison.namespaces().filter(|namespace| !namespace.is_empty()).map(str::to_owned).collect();
    let namespaces = if scope.namespaces.includes_all() { everywhere.clone() } else { known };

    for best in discovery.types() {
        let (resource, in_scope) = (best.id(), scope.has_type(best));
        let saved_in = comparison.versions.get(&resource).cloned();
        if !in_scope && saved_in.is_none() {
            continue;
        }
        let of = discovery.versions(&resource).find(|served| Some(served.api_version()) == saved_in).unwrap_or(best);
        for namespace in if of.namespaced { &namespaces } else { &everywhere } {
            let mut lister = cluster.list(of, namespace, ListOptions::default());
            while let Some(page) = lister.next_page().await.with_context(|| format!("cannot list {resource}"))? {
                for object in page.iter().filter(|object| !object.deleting) {
                    let key = ItemKey::new(&resource, &object.namespace, &object.name);
                    let in_scope = in_scope && scope.has_object(&key, object, ark_namespace);
                    comparison.meet(key, object.value()?, in_scope)?;
                }
            }
        }
    }
    Ok(())
}
