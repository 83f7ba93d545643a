//! Looks one object up in every backup that might hold it, and in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;

use super::coverage::includes_namespace;
use super::types::{Query, Sighting, Unreadable};
use crate::api::{Backup, Phase, labels};
use crate::archive::{ItemKey, Lookup};
use crate::cli::context::Context;
use crate::cli::download::{TenantBackups, stores};
use crate::cli::objects::{backups, list_all, runs};
use crate::cli::output::count;
use crate::cluster::{Cluster, Discovery, ResourceType};
use crate::maintenance::download_browse;
use crate::restore::plan::resource_names::{Names, parse_key};
use crate::restore::rules::api_versions::successor;
use crate::store::StoredBackup;

/// Each is a few small requests, and holds one frame.
const BACKUPS_AT_ONCE: usize = 12;
/// With --store the cluster may be gone, and the backups are still worth showing.
const CLUSTER_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct Found {
    pub key: ItemKey,
    /// Oldest first.
    pub sightings: Vec<Sighting>,
    pub served: Option<ResourceType>,
    pub unreadable: Vec<Unreadable>,
    pub live_unknown: Option<String>,
}

/// A backup to search.
enum Candidate {
    Stored(Box<StoredBackup>),
    Tenant(Box<Backup>, TenantBackups),
}

impl Candidate {
    fn backup(&self) -> &Backup {
        match self {
            Self::Stored(stored) => &stored.backup,
            Self::Tenant(backup, _) => backup,
        }
    }

    async fn look_up(&self, wanted: &ItemKey) -> Result<Lookup> {
        match self {
            Self::Stored(stored) => download_browse::look_up(stored, wanted).await,
            Self::Tenant(backup, job) => job.look_up(&backup.name_any(), wanted).await,
        }
    }
}

pub(super) async fn everywhere(cx: &Context, query: &Query) -> Result<Found> {
    let typed = parse_key(&query.object)?;
    let (candidates, cluster) = tokio::join!(candidates(cx, query, &typed.namespace), discover(cx));
    let (candidates, mut unreadable) = candidates?;
    let served = cluster.as_ref().ok().and_then(|(_, discovery)| discovery.resolve(&typed.resource)).cloned();
    if let Some(of) = served.as_ref().filter(|of| of.namespaced == typed.namespace.is_empty()) {
        let namespace = if of.namespaced { "/NAMESPACE" } else { "" };
        bail!("write one of the {} as {}{namespace}/{}", of.id(), typed.resource, typed.name);
    }
    let wanted = ItemKey { resource: served.as_ref().map_or(typed.resource.clone(), ResourceType::id), ..typed };

    let searches: Vec<_> = candidates.iter().map(|candidate| candidate.look_up(&wanted)).collect();
    let results: Vec<_> = stream::iter(searches).buffered(BACKUPS_AT_ONCE).collect().await;
    let mut read = Vec::new();
    for (backup, result) in candidates.iter().map(Candidate::backup).zip(results) {
        match result {
            Ok(lookup) => read.push((backup, lookup)),
            Err(error) => unreadable.push(Unreadable { backup: backup.name_any(), cause: format!("{error:#}") }),
        }
    }
    if let (true, Some(first)) = (read.is_empty(), unreadable.first()) {
        bail!("no backup could be read: {}", first.cause);
    }
    // A short name can mean another type in a backup that lacks the right one, so all backups decide together.
    let types: BTreeSet<_> = read.iter().flat_map(|(_, lookup)| lookup.resources.iter().cloned()).collect();
    let archived = resolve(&types, &wanted.resource).filter(|_| served.is_none());
    let key = ItemKey { resource: successor(archived.as_ref().unwrap_or(&wanted.resource)).to_owned(), ..wanted };

    let searched = read.len();
    let mut sightings: Vec<_> = read.into_iter().map(|(backup, lookup)| sighting(backup, lookup, &key)).collect();
    let live = match cluster {
        Ok((cluster, discovery)) => live(&cluster, &discovery, &key).await,
        Err(error) => Err(error),
    };
    let live_unknown = live.as_ref().err().map(|error| format!("{error:#}"));
    sightings.extend(live.ok().map(|json| Sighting { backup: None, time: Timestamp::now(), is_complete: true, json }));
    ensure!(
        sightings.iter().any(|sighting| sighting.json.is_some()),
        "{key} is not in the {} that could be searched for it{}; `ark backup ls` shows what one holds",
        count(searched, "backup"),
        if live_unknown.is_none() { ", nor in the cluster" } else { "" }
    );
    Ok(Found { key, sightings, served, unreadable, live_unknown })
}

fn resolve(types: &BTreeSet<String>, typed: &str) -> Option<String> {
    Names::new(types.iter().map(String::as_str)).resolve(typed).map(str::to_owned)
}

fn sighting(backup: &Backup, lookup: Lookup, key: &ItemKey) -> Sighting {
    Sighting {
        backup: Some((backup.name_any(), backup.spec.clone())),
        time: runs::started(backup).unwrap_or_default(),
        is_complete: backup.phase() == Phase::Completed,
        json: lookup.entry.filter(|entry| successor(&entry.key.resource) == key.resource).map(|entry| entry.json),
    }
}

/// The backups to search, oldest first, and those that cannot be.
async fn candidates(cx: &Context, query: &Query, namespace: &str) -> Result<(Vec<Candidate>, Vec<Unreadable>)> {
    let schedule = query.schedule.as_deref().map(labels::value);
    let is_wanted = |backup: &Backup| {
        backups::ensure_stored(backup).is_ok()
            && includes_namespace(&backup.spec, namespace)
            && (schedule.is_none() || backups::schedule_of(backup) == schedule.as_ref())
            && runs::started(backup) >= query.since
    };
    let of_stored = |all: Vec<StoredBackup>| Vec::from_iter(all.into_iter().map(Box::new).map(Candidate::Stored));
    let (mut found, unreadable): (Vec<Candidate>, Vec<Unreadable>) = if cx.direct() {
        let mut listing = cx.store().await?.list_backups().await?;
        listing.backups.retain(|stored| is_wanted(&stored.backup));
        let lost = listing.unreadable.into_iter().filter(|it| !it.deleting);
        (of_stored(listing.backups), lost.map(|it| Unreadable { backup: it.name, cause: it.cause }).collect())
    } else {
        let mut wanted = list_all::<Backup>(cx).await?;
        wanted.retain(is_wanted);
        if cx.is_tenant() && !wanted.is_empty() {
            let job = TenantBackups::open(cx).await?;
            (wanted.into_iter().map(|backup| Candidate::Tenant(Box::new(backup), job.clone())).collect(), Vec::new())
        } else {
            let (stored, unreadable) = in_locations(cx, wanted).await;
            (of_stored(stored), unreadable)
        }
    };
    // Times are whole seconds, and a schedule's names sort in time too.
    found.sort_by_cached_key(|it| (runs::started(it.backup()), it.backup().name_any()));
    Ok((found, unreadable))
}

/// Each location is opened once, for all of its backups.
async fn in_locations(cx: &Context, backups: Vec<Backup>) -> (Vec<StoredBackup>, Vec<Unreadable>) {
    let mut locations = BTreeMap::<String, Vec<String>>::new();
    for backup in backups {
        locations.entry(backup.spec.storage_location.clone()).or_default().push(backup.name_any());
    }
    let (mut found, mut unreadable) = (Vec::new(), Vec::new());
    for (location, names) in locations {
        let store = stores::of_location(cx, &location, &names[0]).await.map_err(|error| format!("{error:#}"));
        let finds = names.iter().map(|name| {
            let store = &store;
            async move {
                let stored = store.as_ref().map_err(String::clone)?.find_backup(name).await;
                stored
                    .map_err(|error| format!("{error:#}"))?
                    .ok_or_else(|| "its location no longer holds it".to_owned())
            }
        });
        let finds: Vec<_> = finds.collect();
        let results: Vec<Result<_, String>> = stream::iter(finds).buffered(BACKUPS_AT_ONCE).collect().await;
        for (backup, result) in names.into_iter().zip(results) {
            match result {
                Ok(stored) => found.push(stored),
                Err(cause) => unreadable.push(Unreadable { backup, cause }),
            }
        }
    }
    (found, unreadable)
}

async fn discover(cx: &Context) -> Result<(Cluster, Discovery)> {
    let cluster = cx.cluster().await?;
    let discovery = tokio::time::timeout(CLUSTER_LIMIT, cluster.discover()).await;
    let discovery = discovery.ok().with_context(|| format!("the cluster did not respond within {CLUSTER_LIMIT:?}"))?;
    Ok((cluster, discovery.context("cannot discover the cluster's types")?))
}

async fn live(cluster: &Cluster, discovery: &Discovery, key: &ItemKey) -> Result<Option<Bytes>> {
    let Some(of) = discovery.get(&key.resource) else {
        let group = crate::kinds::group(&key.resource);
        ensure!(discovery.down.iter().all(|(down, _)| down != group), "the API {group} does not respond");
        return Ok(None);
    };
    let read = tokio::time::timeout(CLUSTER_LIMIT, cluster.get_raw(of, &key.namespace, &key.name)).await;
    Ok(read.ok().with_context(|| format!("the cluster did not respond within {CLUSTER_LIMIT:?}"))??)
}
