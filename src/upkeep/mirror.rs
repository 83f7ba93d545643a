//! Keeps a location's Backup objects equal to what it stores. The bucket is the truth, and is never changed here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::PostParams;

use super::keep;
use super::places::{Home, attempt_of, location_name};
use crate::api::{Backup, Phase, labels};
use crate::cluster::retry;
use crate::run::update_status;
use crate::store::Listing;

const PARALLEL_WRITES: usize = 8;

#[derive(Default)]
pub(super) struct Plan {
    /// Objects whose stored backup is gone.
    remove: Vec<Backup>,
    add: Vec<Backup>,
    pub notes: Vec<String>,
}

pub(super) fn plan(location: &str, objects: &[Backup], listing: &Listing) -> Plan {
    let mut plan =
        Plan { notes: listing.damaged.iter().map(|damaged| damaged.cause.clone()).collect(), ..Plan::default() };
    let mut objects: BTreeMap<_, _> = objects.iter().map(|object| (object.name_any(), object)).collect();
    for stored in &listing.backups {
        let (name, attempt) = (stored.backup.name_any(), stored.attempt().unwrap_or_default());
        let copy = || mirror_of(&keep::as_stored(stored, listing), attempt, location);
        match objects.remove(&name) {
            None => plan.add.push(copy()),
            Some(object) if location_name(object).is_some_and(|other| other != location) => {
                plan.notes.push(format!("backup {name} is hidden by a Backup of the same name in another location"));
            }
            Some(object) if awaits_status(object) => plan.add.push(copy()),
            Some(object) if attempt_of(object) == attempt || !object.phase().is_final() => {}
            // It was deleted and taken anew elsewhere.
            Some(object) if stands_for_stored_data(object) => {
                plan.remove.push(object.clone());
                plan.add.push(copy());
            }
            Some(object) => plan.notes.push(format!(
                "backup {name} is hidden by a {} Backup of the same name; delete that one to see it",
                object.phase()
            )),
        }
    }
    // A record that cannot be read is no proof that the backup is gone.
    let damaged: BTreeSet<_> =
        listing.damaged.iter().filter(|damaged| !damaged.deleting).map(|damaged| &damaged.name).collect();
    let gone = objects.into_iter().filter(|(name, object)| {
        location_name(object) == Some(location) && stands_for_stored_data(object) && !damaged.contains(name)
    });
    plan.remove.extend(gone.map(|(_, object)| object.clone()));
    plan
}

/// Each failure is returned, and none stops the rest.
pub(super) async fn apply(home: Home<'_>, plan: &Plan) -> Vec<anyhow::Error> {
    let mut failures = Vec::new();
    for object in &plan.remove {
        tracing::info!(backup = object.name_any(), "removing a Backup that the location no longer holds");
        failures.extend(home.remove(object, true).await.err());
    }
    let additions: Vec<_> = plan.add.iter().map(|backup| add(home, backup)).collect();
    let outcomes: Vec<_> = stream::iter(additions).buffered(PARALLEL_WRITES).collect().await;
    failures.extend(outcomes.into_iter().filter_map(Result::err));
    failures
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

fn mirror_of(stored: &Backup, attempt: &str, location: &str) -> Backup {
    let mut backup = Backup::new(&stored.name_any(), stored.spec.clone());
    location.clone_into(&mut backup.spec.storage_location);
    backup.labels_mut().clone_from(stored.labels());
    backup.labels_mut().insert(labels::STORAGE_LOCATION.to_owned(), labels::value(location));
    backup.annotations_mut().clone_from(stored.annotations());
    backup.annotations_mut().insert(labels::SYNCED.to_owned(), "true".to_owned());
    backup.status.clone_from(&stored.status);
    attempt.clone_into(&mut backup.status.get_or_insert_default().run.attempt);
    backup
}

fn is_mirror(object: &Backup) -> bool {
    labels::is_set(object.annotations(), labels::SYNCED)
}

fn awaits_status(object: &Backup) -> bool {
    is_mirror(object) && object.phase() == Phase::New
}

/// The others are records of this cluster's own: running, failed or being deleted.
fn stands_for_stored_data(object: &Backup) -> bool {
    match object.phase() {
        Phase::Completed | Phase::PartiallyFailed => true,
        Phase::Deleting => false,
        _ => is_mirror(object),
    }
}
