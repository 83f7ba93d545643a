//! Which stored backups are damaged, as far as the bucket tells without a password or a key.
//!
//! Whoever opens a repository and finds a damaged snapshot records that beside the backups. A snapshot whose file is
//! gone leaves nothing to be found there, and shows as an entry of its backup's journal that no repository has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::journal::{Journal, Owners};
use super::volume_list::VolumeData;
use crate::store::{DamageRecord, Listing, Store, StoredBackup};
use crate::volume::repository::snapshot_ids;
use crate::volume::repository_access::{find_repositories, repository_namespace};

/// The part of a backup that is neither file copy: its own files, and its CSI snapshots. Only a verification judges it.
pub(crate) const VERIFIED_PART: &str = "verify";
const PARALLEL_LISTS: usize = 8;

/// What is wrong with each damaged backup, by its name.
pub(crate) async fn of_backups(store: &Store, listing: &Listing) -> Result<BTreeMap<String, String>> {
    let unreadable = listing.unreadable.iter().filter(|backup| backup.damaged);
    let mut damage: BTreeMap<_, _> = unreadable.map(|backup| (backup.name.clone(), backup.cause.clone())).collect();
    for DamageRecord { backup, attempt, part } in store.damage_records().await? {
        let stored = listing.backups.binary_search_by_key(&backup, |stored| stored.backup.name_any());
        if stored.is_ok_and(|at| listing.backups[at].attempt() == Some(&attempt)) {
            let what = match part.split_once('.') {
                Some((namespace, _)) => {
                    format!("a file copy in namespace {namespace} relies on missing or corrupt data")
                }
                None => "a verification found missing or corrupt data".to_owned(),
            };
            damage.insert(backup.clone(), format!("{what}; `ark backup verify {backup}` names it"));
        }
    }
    damage.extend(lost_snapshots(store, &listing.backups).await?);
    let lost_files = listing.lost_files.iter();
    damage.extend(lost_files.map(|(name, file)| (name.clone(), format!("its {file} is missing or has another size"))));
    Ok(damage)
}

async fn lost_snapshots(store: &Store, backups: &[StoredBackup]) -> Result<Vec<(String, String)>> {
    let copies =
        |stored: &StoredBackup| stored.backup.status.as_ref().map_or(0, |it| it.volumes.repository_snapshots());
    let backups: Vec<_> = backups.iter().filter(|stored| copies(stored) > 0).collect();
    if backups.is_empty() {
        return Ok(Vec::new());
    }
    let (owners, objects) = (Owners::list(store).await?, store.objects());
    let list = |path: String| async { anyhow::Ok((snapshot_ids(objects.as_ref(), &path).await?, path)) };
    let lists: Vec<_> = find_repositories(store).await?.into_iter().map(list).collect();
    let (mut present, mut counts) = (BTreeSet::new(), BTreeMap::<_, u64>::new());
    for (ids, path) in stream::iter(lists).buffer_unordered(PARALLEL_LISTS).try_collect::<Vec<_>>().await? {
        ids.iter().filter_map(|id| owners.of(&path, id)).for_each(|owner| *counts.entry(owner).or_default() += 1);
        present.extend(ids);
    }
    let mut lost = Vec::new();
    for stored in backups {
        let owner = (stored.backup.name_any(), stored.attempt().unwrap_or_default().to_owned());
        if counts.get(&owner).is_some_and(|count| *count >= copies(stored)) {
            continue;
        }
        let entries = Journal::new(store, &owner.0, Some(&owner.1)).entries().await?;
        let gone = entries.iter().find_map(|data| match data {
            VolumeData::Files(files) if !present.contains(&files.snapshot) => {
                Some(repository_namespace(&files.repository))
            }
            _ => None,
        });
        lost.extend(gone.map(|namespace| (owner.0, format!("a file copy in namespace {namespace} is missing"))));
    }
    Ok(lost)
}

/// Records what a check has found of a repository's snapshots, unless the location is read-only. Gives the damage of
/// each backup that has any, by its name.
pub(crate) async fn record(
    store: &Store,
    repository: &str,
    snapshots: &BTreeMap<String, Option<String>>,
) -> Result<BTreeMap<String, String>> {
    let (known, mut damaged) = (store.damage_records().await?, BTreeMap::new());
    if known.is_empty() && snapshots.values().all(Option::is_none) {
        return Ok(damaged);
    }
    let owners = Owners::list(store).await?;
    for (id, damage) in snapshots {
        let Some((backup, attempt)) = owners.of(repository, id).cloned() else { continue };
        let record = DamageRecord { backup, attempt, part: format!("{}.{id}", repository_namespace(repository)) };
        if known.contains(&record) != damage.is_some() && !store.read_only() {
            store.set_damaged(&record, damage.is_some()).await?;
        }
        damaged.extend(damage.clone().map(|damage| (record.backup, damage)));
    }
    Ok(damaged)
}
