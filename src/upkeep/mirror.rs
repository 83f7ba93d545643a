//! Keeps a location's Backup objects equal to what it stores. The bucket is the truth, and is never changed here.
//!
//! An object goes only with a backup that was deleted on purpose. One whose backup has just vanished stays, as Missing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kube::api::PostParams;

use super::places::{Home, attempt_of, is_foreign, location_name};
use super::{describe, keep};
use crate::api::{self, Backup, BackupStatus, Phase, condition, labels};
use crate::cluster::retry;
use crate::run::update_status;
use crate::store::{Listing, Store};
use crate::volume;

const PARALLEL_WRITES: usize = 8;

#[derive(Default)]
pub(super) struct Plan {
    /// Objects whose stored backup was deleted.
    remove: Vec<Backup>,
    add: Vec<Backup>,
    change: Vec<(Backup, Change)>,
    pub notes: Vec<String>,
}

enum Change {
    Missing(String),
    /// It was Missing, and is back with this status.
    Found(Box<BackupStatus>),
    Damaged(String),
    Healed,
}

/// What a location says of its backups.
pub(super) struct Stored<'a> {
    store: &'a Store,
    listing: &'a Listing,
    damage: BTreeMap<String, String>,
    /// Of the objects whose backup is gone, those that Ark has deleted it for.
    deleted: BTreeSet<String>,
}

impl<'a> Stored<'a> {
    /// `objects` must have been read before `listing`.
    pub(super) async fn read(store: &'a Store, objects: &[Backup], listing: &'a Listing) -> Result<Self> {
        let held: BTreeSet<_> =
            listing.backups.iter().map(|it| (it.backup.name_any(), it.attempt().unwrap_or_default())).collect();
        let gone = objects
            .iter()
            .filter(|object| is_in(store, object) && !held.contains(&(object.name_any(), attempt_of(object))));
        let ask = async |object: &Backup| anyhow::Ok(store.was_deleted(object).await?.then(|| object.name_any()));
        let asked = stream::iter(gone.map(ask).collect::<Vec<_>>()).buffered(PARALLEL_WRITES);
        let deleted = asked.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        Ok(Self { store, listing, damage: volume::damage::of_backups(store, listing).await?, deleted })
    }

    fn is_gone_on_purpose(&self, object: &Backup) -> bool {
        // Velero deletes its own backups when they expire, and leaves no word of it.
        let expiration = object.status.as_ref().and_then(|status| status.expiration.as_ref());
        let is_expired = is_foreign(object) && expiration.is_some_and(|time| time.0 <= api::now().0);
        let was_stored = matches!(object.phase(), Phase::Completed | Phase::PartiallyFailed);
        self.deleted.contains(&object.name_any()) || (object.phase() != Phase::Missing && (is_expired || !was_stored))
    }

    fn missing(&self, object: &Backup) -> Option<(Backup, Change)> {
        let message = format!(
            "it is no longer in location {}, and Ark did not delete it; put its files back, or accept the loss with \
             `ark backup delete {}`",
            self.store.name(),
            object.name_any()
        );
        (object.phase() != Phase::Missing).then(|| (object.clone(), Change::Missing(message)))
    }
}

pub(super) fn plan(objects: &[Backup], stored: &Stored) -> Plan {
    let (Stored { store, listing, damage, .. }, location) = (stored, stored.store.name());
    let mut plan = Plan { notes: listing.unreadable.iter().map(|it| it.cause.clone()).collect(), ..Plan::default() };
    plan.change = damage_changes(store, objects, listing, damage);
    let mut objects: BTreeMap<_, _> = objects.iter().map(|object| (object.name_any(), object)).collect();
    for backup in &listing.backups {
        let (name, attempt) = (backup.backup.name_any(), backup.attempt().unwrap_or_default());
        let copy = || mirror_of(&keep::as_stored(backup, listing), attempt, location, damage.get(&name));
        match objects.remove(&name) {
            None => plan.add.push(copy()),
            Some(object) if location_name(object).is_some_and(|other| other != location) => {
                plan.notes.push(format!("backup {name} is hidden by a Backup of the same name in another location"));
            }
            Some(object) if awaits_status(object) => plan.add.push(copy()),
            Some(object) if attempt_of(object) == attempt && object.phase() == Phase::Missing => {
                plan.change.push((object.clone(), Change::Found(Box::new(copy().status.unwrap_or_default()))));
            }
            Some(object) if attempt_of(object) == attempt || !object.phase().is_final() => {}
            // It was deleted and taken anew elsewhere.
            Some(object) if is_in(store, object) && stored.is_gone_on_purpose(object) => {
                plan.remove.push(object.clone());
                plan.add.push(copy());
            }
            Some(object) => {
                plan.change.extend(stored.missing(object).filter(|_| is_in(store, object)));
                let phase = if is_in(store, object) { Phase::Missing } else { object.phase() };
                plan.notes.push(format!(
                    "backup {name} is hidden by a {phase} Backup of the same name; delete that one to see it"
                ));
            }
        }
    }
    let unreadable: BTreeMap<_, _> = listing.unreadable.iter().map(|it| (&it.name, it.deleting)).collect();
    for (name, object) in objects.into_iter().filter(|(_, object)| is_in(store, object)) {
        match unreadable.get(&name) {
            // A record that cannot be read is no proof that the backup is gone.
            Some(false) => {}
            None if !stored.is_gone_on_purpose(object) => plan.change.extend(stored.missing(object)),
            _ => plan.remove.push(object.clone()),
        }
    }
    plan
}

fn damage_changes(
    store: &Store,
    objects: &[Backup],
    listing: &Listing,
    damage: &BTreeMap<String, String>,
) -> Vec<(Backup, Change)> {
    let change = |object: &Backup| {
        let (name, shown) = (object.name_any(), object.status.as_ref()?.run.damage());
        let listed = listing.backups.binary_search_by_key(&name, |stored| stored.backup.name_any());
        let is_listed = listed.map(|at| listing.backups[at].attempt().unwrap_or_default() == attempt_of(object)).ok();
        match (damage.get(&name), shown) {
            (Some(damage), None) if is_listed != Some(false) => Some(Change::Damaged(damage.clone())),
            (None, Some(_)) if is_listed == Some(true) && can_heal(store, object) => Some(Change::Healed),
            _ => None,
        }
    };
    let stored = objects.iter().filter(|object| matches!(object.phase(), Phase::Completed | Phase::PartiallyFailed));
    stored.filter(|object| is_in(store, object)).filter_map(|object| Some((object.clone(), change(object)?))).collect()
}

/// Whether the bucket records a backup's damage. If not, its silence is no reason to take a verdict back.
pub(super) fn can_heal(store: &Store, object: &Backup) -> bool {
    !store.read_only() && !is_foreign(object)
}

/// Shows on the Backups what the bucket now says of their damage, and gives that. If it fails, the next sync does it.
pub(super) async fn show_damage(home: Home<'_>, store: &Store) -> BTreeMap<String, String> {
    let shown = async {
        let (objects, listing) = (home.list().await?, store.list_backups().await?);
        let damage = volume::damage::of_backups(store, &listing).await?;
        let plan = Plan { change: damage_changes(store, &objects, &listing, &damage), ..Plan::default() };
        apply(home, &plan).await.iter().for_each(|error| tracing::warn!("{}", describe(error)));
        anyhow::Ok(damage)
    };
    shown
        .await
        .inspect_err(|error| tracing::warn!("cannot show which backups are damaged: {error:#}"))
        .unwrap_or_default()
}

/// Each failure is returned, and none stops the rest.
pub(super) async fn apply(home: Home<'_>, plan: &Plan) -> Vec<anyhow::Error> {
    let mut failures = Vec::new();
    for object in &plan.remove {
        tracing::info!(backup = object.name_any(), "removing a Backup that was deleted from the location");
        failures.extend(home.remove(object, true).await.err());
    }
    let additions: Vec<_> = plan.add.iter().map(|backup| add(home, backup)).collect();
    let changes: Vec<_> = plan.change.iter().map(|(object, how)| change(home, object, how)).collect();
    let outcomes =
        stream::iter(additions).buffered(PARALLEL_WRITES).chain(stream::iter(changes).buffered(PARALLEL_WRITES));
    failures.extend(outcomes.collect::<Vec<_>>().await.into_iter().filter_map(Result::err));
    failures
}

/// It changes nothing if the status is no longer the one that the plan was made from.
async fn change(home: Home<'_>, seen: &Backup, how: &Change) -> Result<()> {
    let name = seen.name_any();
    let edit = |now: &mut Backup| {
        let is_as_seen = now.metadata.uid == seen.metadata.uid && now.status == seen.status;
        let Some(status) = now.status.as_mut().filter(|_| is_as_seen) else { return };
        match how {
            Change::Missing(message) => status.run.set_missing(message),
            Change::Found(stored) => status.run.clone_from(&stored.run),
            Change::Damaged(message) => status.run.set_damaged(message),
            Change::Healed => status.run.conditions.retain(|old| old.type_ != condition::VERIFIED),
        }
    };
    match update_status(&home.api(), &name, edit).await {
        Err(_) if home.find::<Backup>(&name).await?.is_none() => Ok(()),
        written => written.map(drop).with_context(|| format!("cannot write the status of Backup {name}")),
    }
}

/// Status is a subresource, so it takes a second write. Until then only the annotation keeps the Backup from running.
async fn add(home: Home<'_>, backup: &Backup) -> Result<()> {
    let (api, name, params) = (home.api::<Backup>(), backup.name_any(), PostParams::default());
    let failed = || format!("cannot create Backup {name}");
    match retry(|| api.create(&params, backup)).await {
        Err(error) if !error.is_already_exists() => return Err(error).with_context(failed),
        _ => tracing::info!(backup = name, "mirroring a stored backup"),
    }
    let fill = |object: &mut Backup| {
        if awaits_status(object) && location_name(object) == location_name(backup) {
            object.status.clone_from(&backup.status);
        }
    };
    update_status(&api, &name, fill).await.map(drop).with_context(failed)
}

fn mirror_of(stored: &Backup, attempt: &str, location: &str, damage: Option<&String>) -> Backup {
    let mut backup = Backup::new(&stored.name_any(), stored.spec.clone());
    location.clone_into(&mut backup.spec.storage_location);
    backup.labels_mut().clone_from(stored.labels());
    backup.labels_mut().insert(labels::STORAGE_LOCATION.to_owned(), labels::value(location));
    backup.annotations_mut().clone_from(stored.annotations());
    backup.annotations_mut().insert(labels::SYNCED.to_owned(), "true".to_owned());
    backup.status.clone_from(&stored.status);
    let status = backup.status.get_or_insert_default();
    attempt.clone_into(&mut status.run.attempt);
    damage.into_iter().for_each(|damage| status.run.set_damaged(damage));
    backup
}

fn is_mirror(object: &Backup) -> bool {
    labels::is_set(object.annotations(), labels::SYNCED)
}

fn awaits_status(object: &Backup) -> bool {
    is_mirror(object) && object.phase() == Phase::New
}

/// Whether the object stands for a backup that this location holds, or held. The others are records of this cluster's
/// own: running, failed or being deleted.
fn is_in(store: &Store, object: &Backup) -> bool {
    location_name(object) == Some(store.name())
        && match object.phase() {
            Phase::Completed | Phase::PartiallyFailed | Phase::Missing => true,
            Phase::Deleting => false,
            _ => is_mirror(object),
        }
}
