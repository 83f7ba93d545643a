//! The cluster as the newer side of a diff. An object counts as added only if the backup's filters would have saved it.

use std::collections::HashSet;

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::comparison::Comparison;
use crate::api::BackupSpec;
use crate::archive::ItemKey;
use crate::backup::{Namespaces, Scope};
use crate::cli::output::note;
use crate::cluster::{ApiError, Cluster, Discovery, ListOptions, PARALLEL_LISTS, RawObject, ResourceType};
use crate::kinds::{NAMESPACES, group};
use crate::related;
use crate::restore::rules::skip;
use crate::run::Locations;

pub(crate) async fn compare(
    cluster: &Cluster,
    ark_namespace: &str,
    spec: &BackupSpec,
    comparison: &mut Comparison,
) -> Result<()> {
    let discovery = discover(cluster, comparison).await?;
    // Only to learn which Secrets are keys, should Ark be installed.
    let key_secrets = Locations::load(cluster, ark_namespace).await.unwrap_or_default().key_secrets();
    let scope = Scope::new(spec, &discovery, ark_namespace, key_secrets);
    let listed: HashSet<_> = scope.types(&discovery).iter().map(ResourceType::id).collect();
    let is_selected = |key: &ItemKey, object: &RawObject| {
        scope.selector.matches(&object.labels) && scope.skip_reason(key, object).is_none()
    };

    let of = discovery.get(NAMESPACES).context("the API server does not serve namespaces")?;
    let mut namespaces = Namespaces::default();
    let read = each_object(cluster, vec![(of, "")], |key, object| {
        let in_scope = scope.saves_namespaces() && scope.namespaces.allows(&key.name) && is_selected(&key, &object);
        namespaces.add(&scope, object.clone(), true);
        meet(comparison, key, &object, in_scope)
    })
    .await;
    // Somebody with access to a few namespaces can still compare what is in them.
    let are_needed = comparison.versions.contains_key(NAMESPACES) || scope.namespaces.includes_all();
    match read {
        Err(error) if !are_needed && is_forbidden(&error) => {}
        read => read?,
    }

    let types = types_to_list(&discovery, &listed, comparison);
    let places = namespaces.list_planner().and(&comparison.namespaces).skipping_empty_types();
    each_object(cluster, places.plan(cluster, &types).await, |key, object| {
        let is_covered = key.namespace.is_empty() || namespaces.covers(&scope, &key.namespace);
        let in_scope = is_covered && listed.contains(&key.resource) && is_selected(&key, &object);
        meet(comparison, key, &object, in_scope)
    })
    .await
}

/// The same for a tenant, who can read only in `namespace`, and not every type there.
pub(crate) async fn compare_namespace(
    cluster: &Cluster,
    namespace: &str,
    spec: &BackupSpec,
    comparison: &mut Comparison,
) -> Result<()> {
    let discovery = discover(cluster, comparison).await?;
    let scope = Scope::new(spec, &discovery, "", HashSet::new());
    let listed: HashSet<_> = scope.types(&discovery).iter().map(ResourceType::id).collect();
    let mut unread = Vec::new();
    let of = discovery.get(NAMESPACES).context("the API server does not serve namespaces")?;
    match cluster.get_raw(of, "", namespace).await {
        Ok(Some(json)) => comparison.meet(ItemKey::new(NAMESPACES, "", namespace), &json, false)?,
        Err(error) if error.code != 403 => return Err(error.into()),
        _ => unread.push(NAMESPACES.to_owned()),
    }
    for of in types_to_list(&discovery, &listed, comparison) {
        if !of.namespaced {
            unread.push(of.id());
            continue;
        }
        let read = each_object(cluster, vec![(&of, namespace)], |key, object| {
            let is_selected = scope.selector.matches(&object.labels) && scope.skip_reason(&key, &object).is_none();
            let in_scope = listed.contains(&key.resource) && is_selected;
            meet(comparison, key, &object, in_scope)
        })
        .await;
        match read {
            Err(error) if is_forbidden(&error) => unread.push(of.id()),
            read => read?,
        }
    }
    unread.retain(|resource| comparison.versions.contains_key(resource));
    if !unread.is_empty() {
        note!("warning: you may not read {}, so those are not compared", unread.join(", "));
    }
    comparison.unread.extend(unread);
    Ok(())
}

async fn discover(cluster: &Cluster, comparison: &Comparison) -> Result<Discovery> {
    let discovery = cluster.discover().await.context("cannot discover the cluster's types")?;
    for (down, version) in &discovery.down {
        let is_needed =
            comparison.versions.keys().any(|resource| group(resource) == down && discovery.get(resource).is_none());
        ensure!(
            !is_needed,
            "the API {down}/{version} does not respond, so its objects cannot be compared; narrow the diff with --only"
        );
    }
    Ok(discovery)
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &ApiError| error.code == 403)
}

/// The types that the backup set out to save or did save, each in the version that it was saved in.
fn types_to_list(discovery: &Discovery, listed: &HashSet<String>, comparison: &Comparison) -> Vec<ResourceType> {
    let wanted = |best: &ResourceType| {
        let (resource, saved_in) = (best.id(), comparison.versions.get(&best.id()));
        let is_wanted = saved_in.is_some() || (listed.contains(&resource) && skip::whole_type(&resource).is_none());
        let of = discovery.versions(&resource).find(|served| Some(&served.api_version()) == saved_in).unwrap_or(best);
        (is_wanted && resource != NAMESPACES).then(|| of.clone())
    };
    discovery.types().filter_map(wanted).collect()
}

fn meet(comparison: &mut Comparison, key: ItemKey, object: &RawObject, in_scope: bool) -> Result<()> {
    // A PVC that is being deleted is still there for the workload that uses it, and is saved with that.
    if object.deleting && !related::outlives_deletion(&key.resource) {
        return Ok(());
    }
    comparison.meet(key, &object.json, in_scope && !object.deleting)
}

async fn each_object(
    cluster: &Cluster,
    lists: Vec<(&ResourceType, &str)>,
    mut visit: impl FnMut(ItemKey, RawObject) -> Result<()>,
) -> Result<()> {
    let lists = lists.into_iter().map(|(of, namespace)| {
        let resource = of.id();
        cluster.list(of, namespace, ListOptions::default()).pages().map(move |page| {
            page.map(|page| (resource.clone(), page)).with_context(|| format!("cannot list {resource}"))
        })
    });
    let lists: Vec<_> = lists.map(StreamExt::boxed).collect();
    let mut pages = stream::iter(lists).flatten_unordered(PARALLEL_LISTS);
    while let Some((resource, page)) = pages.try_next().await? {
        page.into_iter()
            .try_for_each(|object| visit(ItemKey::new(&resource, &object.namespace, &object.name), object))?;
    }
    Ok(())
}
