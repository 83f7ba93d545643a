//! Keeps a location's Backup objects equal to what it stores. The bucket is the truth, and is never changed here.
//!
//! An object goes only with a backup that was deleted on purpose. One whose backup has just vanished stays, as Missing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;

use super::installation::{Installation, is_foreign, location_name};
use super::{keep_label, result::describe};
use crate::api::{self, Backup, BackupStatus, Leasable, Phase, TestResult, condition, labels};
use crate::store::{Listing, Store, Verdict};
use crate::volume;

const PARALLEL_WRITES: usize = 8;

#[derive(Default)]
pub(super) struct Plan {
    /// Objects whose stored backup was deleted.
    remove: Vec<Backup>,
    add: Vec<Backup>,
    change: Vec<(Backup, Change)>,
    /// Objects whose Trusted condition is out of date.
    verdicts: Vec<(Backup, Verdict)>,
    pub notes: Vec<String>,
}

enum Change {
    Missing(String),
    /// It was Missing, and is back with this status.
    Found(Box<BackupStatus>),
    Damaged(String),
    Repaired,
    /// Another cluster, or direct mode, has tested it.
    Tested(Box<TestResult>),
}

/// What a location says of its backups.
pub(super) struct Stored<'a> {
    store: &'a Store,
    listing: &'a Listing,
    damage: BTreeMap<String, String>,
    verdicts: BTreeMap<String, Verdict>,
    /// Of the objects whose backup is gone, those that Ark has deleted it for.
    deleted: BTreeSet<String>,
    /// Of the others, when each was committed, if the bucket has kept that version.
    committed: BTreeMap<String, Timestamp>,
}

impl<'a> Stored<'a> {
    /// `objects` must have been read before `listing`.
    pub(super) async fn read(store: &'a Store, objects: &[Backup], listing: &'a Listing) -> Result<Self> {
        let held: BTreeSet<_> =
            listing.backups.iter().map(|it| (it.backup.name_any(), it.attempt().unwrap_or_default())).collect();
        let gone = objects
            .iter()
            .filter(|object| is_in(store, object) && !held.contains(&(object.name_any(), object.attempt())));
        let ask = async |object: &Backup| anyhow::Ok(store.was_deleted(object).await?.then(|| object.name_any()));
        let gone: Vec<_> = gone.collect();
        let asked = stream::iter(gone.iter().copied().map(ask).collect::<Vec<_>>()).buffered(PARALLEL_WRITES);
        let deleted = asked.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let (damage, verdicts) = (volume::damage::of_backups(store, listing).await?, store.verdicts(listing).await?);
        let mut stored = Self { store, listing, damage, verdicts, deleted, committed: BTreeMap::new() };
        for object in gone {
            if object.phase() != Phase::Missing && !stored.is_gone_on_purpose(object) {
                stored.committed.extend(store.commit_time(object).await.map(|time| (object.name_any(), time)));
            }
        }
        Ok(stored)
    }

    fn is_gone_on_purpose(&self, object: &Backup) -> bool {
        // Velero deletes its own backups when they expire, and leaves no word of it.
        let expiration = object.status.as_ref().and_then(|status| status.expiration.as_ref());
        let is_expired = is_foreign(object) && expiration.is_some_and(|time| time.0 <= api::now().0);
        let was_stored = matches!(object.phase(), Phase::Completed | Phase::PartiallyFailed);
        let is_deleted = self.deleted.contains(&object.name_any()) && !must_stay(object, self.store.lock_period());
        is_deleted || (object.phase() != Phase::Missing && (is_expired || !was_stored))
    }

    fn missing(&self, object: &Backup) -> Option<(Backup, Change)> {
        let (location, name) = (self.store.name(), object.name_any());
        let time = self.committed.get(&name).map_or("TIME".to_owned(), Timestamp::to_string);
        let message = match self.store.as_of() {
            Some(then) => format!("location {location} reads its bucket as of {then}, when this backup was not in it"),
            None => format!(
                "it is no longer in location {location}, and Ark did not delete it; if the bucket keeps versions, go \
                 back with `ark backup-location set {location} --as-of {time}` (which stops its backups and lock \
                 renewals until `--as-of none`), or else put its files back, or accept the loss with `ark backup delete {name}`"
            ),
        };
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
        let verdict = stored.verdicts.get(&name);
        let copy = || {
            let mut copy = mirror_of(&keep_label::as_stored(backup, listing), attempt, location, damage.get(&name));
            verdict.into_iter().for_each(|verdict| verdict.show_on(&mut copy.status.get_or_insert_default().run));
            copy
        };
        match objects.remove(&name) {
            None => plan.add.push(copy()),
            Some(object) if location_name(object).is_some_and(|other| other != location) => {
                plan.notes.push(format!("backup {name} is hidden by a Backup of the same name in another location"));
            }
            Some(object) if awaits_status(object) => plan.add.push(copy()),
            Some(object) if object.attempt() == attempt && object.phase() == Phase::Missing => {
                plan.change.push((object.clone(), Change::Found(Box::new(copy().status.unwrap_or_default()))));
            }
            Some(object) if object.attempt() == attempt || !object.phase().is_final() => {
                let status = object.status.as_ref().filter(|_| is_in(store, object) && object.phase().is_final());
                let outdated = verdict.filter(|verdict| status.is_some_and(|now| !verdict.is_shown_on(&now.run)));
                plan.change.extend(new_test(object, &backup.backup));
                plan.verdicts.extend(outdated.map(|verdict| (object.clone(), verdict.clone())));
            }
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
            Some(true) if must_stay(object, store.lock_period()) => plan.change.extend(stored.missing(object)),
            None if !stored.is_gone_on_purpose(object) => plan.change.extend(stored.missing(object)),
            _ => plan.remove.push(object.clone()),
        }
    }
    plan
}

fn new_test(object: &Backup, stored: &Backup) -> Option<(Backup, Change)> {
    let result = stored.status.as_ref()?.test.as_ref()?;
    let is_new = object.phase().is_final() && object.status.as_ref()?.lacks(result);
    is_new.then(|| (object.clone(), Change::Tested(Box::new(result.clone()))))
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
        let is_listed = listed.map(|at| listing.backups[at].attempt().unwrap_or_default() == object.attempt()).ok();
        match (damage.get(&name), shown) {
            (Some(damage), None) if is_listed != Some(false) => Some(Change::Damaged(damage.clone())),
            (None, Some(_)) if is_listed == Some(true) && records_damage(store, object) => Some(Change::Repaired),
            _ => None,
        }
    };
    let stored = objects.iter().filter(|object| matches!(object.phase(), Phase::Completed | Phase::PartiallyFailed));
    stored
        .filter(|object| is_in(store, object))
        .filter_map(|object| change(object).map(|it| (object.clone(), it)))
        .collect()
}

/// Whether the bucket records a backup's damage. If not, its silence is no reason to clear the condition.
pub(super) fn records_damage(store: &Store, object: &Backup) -> bool {
    !store.read_only() && !is_foreign(object)
}

/// Shows on the Backups what the bucket now says of their damage, and gives that. If it fails, the next sync does it.
pub(super) async fn show_damage(installation: Installation<'_>, store: &Store) -> BTreeMap<String, String> {
    let shown = async {
        let (objects, listing) = (installation.api().list_readable().await?, store.list_backups().await?);
        let damage = volume::damage::of_backups(store, &listing).await?;
        let plan = Plan { change: damage_changes(store, &objects, &listing, &damage), ..Plan::default() };
        apply(installation, &plan).await.iter().for_each(|error| tracing::warn!("{}", describe(error)));
        anyhow::Ok(damage)
    };
    shown
        .await
        .inspect_err(|error| tracing::warn!("cannot show which backups are damaged: {error:#}"))
        .unwrap_or_default()
}

/// Each failure is returned, and none stops the rest.
pub(super) async fn apply(installation: Installation<'_>, plan: &Plan) -> Vec<anyhow::Error> {
    let mut failures = Vec::new();
    for object in &plan.remove {
        tracing::info!(backup = object.name_any(), "removing a Backup that was deleted from the location");
        failures.extend(installation.remove(object, true).await.err());
    }
    // Each write's future is made only when its turn comes: there may be thousands, of many kilobytes each.
    let additions = plan.add.iter().map(|backup| add(installation, backup).boxed());
    let changes = plan.change.iter().map(|(object, how)| change(installation, object, how).boxed());
    let shown = plan.verdicts.iter().map(|(object, verdict)| show_verdict(installation, object, verdict).boxed());
    // One object may get a change and a verdict, and a change is dropped if the status is no longer as it was seen.
    let steps: [Box<dyn Iterator<Item = _> + Send>; 3] = [Box::new(additions), Box::new(changes), Box::new(shown)];
    for writes in steps {
        let outcomes = stream::iter(writes).buffered(PARALLEL_WRITES).collect::<Vec<_>>().boxed().await;
        failures.extend(outcomes.into_iter().filter_map(Result::err));
    }
    failures
}

async fn show_verdict(installation: Installation<'_>, seen: &Backup, verdict: &Verdict) -> Result<()> {
    let edit = |now: &mut Backup| {
        if let Some(status) = now.status.as_mut().filter(|_| now.metadata.uid == seen.metadata.uid) {
            verdict.show_on(&mut status.run);
        }
    };
    match installation.api().update_status(&seen.name_any(), edit).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

/// It changes nothing if the status is no longer the one that the plan was made from.
async fn change(installation: Installation<'_>, seen: &Backup, how: &Change) -> Result<()> {
    let name = seen.name_any();
    let edit = |now: &mut Backup| {
        let is_as_seen = now.metadata.uid == seen.metadata.uid && now.status == seen.status;
        let Some(status) = now.status.as_mut().filter(|_| is_as_seen) else { return };
        match how {
            Change::Missing(message) => status.run.set_missing(message),
            Change::Found(stored) => (status.run, status.test) = (stored.run.clone(), stored.test.clone()),
            Change::Damaged(message) => status.run.set_damaged(message),
            Change::Tested(result) => status.set_tested(result),
            Change::Repaired => status.run.conditions.retain(|old| old.type_ != condition::VERIFIED),
        }
    };
    match installation.api().update_status(&name, edit).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Status is a subresource, so it takes a second write. Until then only the annotation keeps the Backup from running.
async fn add(installation: Installation<'_>, backup: &Backup) -> Result<()> {
    let (api, name) = (installation.api::<Backup>(), backup.name_any());
    match api.create(backup).await {
        Err(error) if !error.is_already_exists() => return Err(error.into()),
        _ => tracing::info!(backup = name, "mirroring a stored backup"),
    }
    let fill = |object: &mut Backup| {
        if awaits_status(object) && location_name(object) == location_name(backup) {
            object.status.clone_from(&backup.status);
        }
    };
    api.update_status(&name, fill).await?;
    Ok(())
}

fn mirror_of(stored: &Backup, attempt: &str, location: &str, damage: Option<&String>) -> Backup {
    let mut backup = Backup::new(&stored.name_any(), stored.spec.clone());
    location.clone_into(&mut backup.spec.storage_location);
    backup.labels_mut().clone_from(stored.labels());
    backup.labels_mut().insert(labels::STORAGE_LOCATION.to_owned(), labels::value(location));
    backup.annotations_mut().clone_from(stored.annotations());
    backup.annotations_mut().insert(labels::SYNCED.to_owned(), "true".to_owned());
    // Only the operator adopts a backup: not a mark that came with it.
    backup.labels_mut().remove(labels::ADOPTED);
    backup.annotations_mut().remove(labels::ADOPTED);
    backup.status.clone_from(&stored.status);
    let status = backup.status.get_or_insert_default();
    attempt.clone_into(&mut status.run.attempt);
    damage.into_iter().for_each(|damage| status.run.set_damaged(damage));
    backup
}

/// Whether to disbelieve a marker of its deletion, which anybody with the bucket's keys can write. A location with a
/// lock `period` believes one only for a backup that was due to expire.
fn must_stay(object: &Backup, period: Option<api::Duration>) -> bool {
    let now = Timestamp::now();
    let is_marked = |key: &str| labels::is_set(object.labels(), key) || labels::is_set(object.annotations(), key);
    let expiration = object.status.as_ref().and_then(|status| status.expiration.as_ref());
    let is_due =
        expiration.is_some_and(|time| time.0 <= now) && !is_marked(labels::KEEP) && !is_marked(labels::RETAINED);
    object.locked_until(period).is_some_and(|time| time > now) || (period.is_some() && !is_due)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_that_locks_believes_only_the_deletion_of_a_backup_that_was_due() {
        let (mut object, period) = (Backup::new("b", Default::default()), Some(api::Duration::from_secs(60)));
        assert!(must_stay(&object, period) && !must_stay(&object, None));
        object.status.get_or_insert_default().expiration = Some(api::now());
        assert!(!must_stay(&object, period));
        object.labels_mut().insert(labels::KEEP.to_owned(), "true".to_owned());
        assert!(must_stay(&object, period));
    }

    #[test]
    fn a_stored_backup_cannot_adopt_itself() {
        let mut stored = Backup::new("b", Default::default());
        stored.labels_mut().insert(labels::ADOPTED.to_owned(), "true".to_owned());
        stored.annotations_mut().insert(labels::ADOPTED.to_owned(), "true".to_owned());
        let mirror = mirror_of(&stored, "a", "default", None);
        assert!(!mirror.labels().contains_key(labels::ADOPTED) && !mirror.annotations().contains_key(labels::ADOPTED));
    }
}
