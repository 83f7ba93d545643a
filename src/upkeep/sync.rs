//! `sync`: checks a location, mirrors its backups and repositories as objects, and sweeps what dead attempts left in it.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use kube::ResourceExt;

use super::places::Home;
use super::{describe, keep, mirror, until_stopped};
use crate::api::{self, BackupRepository, BackupStorageLocation, BackupStorageLocationStatus, LocationPhase, labels};
use crate::run::{Env, update_status};
use crate::store::{CHOOSE_ENCRYPTION, Store};
use crate::volume;

const AVAILABLE: &str = "Available";

/// What a sync found in a location that works.
#[derive(Default)]
struct Findings {
    mirrored: bool,
    /// Stored backups that cannot be shown. They are for the operator to look into, and no fault of the sync.
    notes: Vec<String>,
    failures: Vec<String>,
}

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let home = Home { env, namespace };
    let location: BackupStorageLocation = home.get(name).await?;
    let outcome = until_stopped(env, sync(home, &location)).await?;
    let answer = |now: &mut BackupStorageLocation| record(now.status.get_or_insert_default(), &location, &outcome);
    update_status(&home.api(), name, answer).await?;
    let Findings { notes, failures, .. } = outcome?;
    notes.iter().for_each(|note| tracing::warn!("{note}"));
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

async fn sync(home: Home<'_>, location: &BackupStorageLocation) -> Result<Findings> {
    let store = home.open(location).await?;
    let mut findings = Findings::default();
    if !store.read_only() {
        let (cluster, store) = (&home.env.cluster, &store);
        let release =
            |name: String, attempt: String| async move { volume::discard(cluster, store, &name, &attempt).await };
        findings.failures.extend(store.sweep(release).await?.iter().map(describe));
    }
    if wants_mirror(location) {
        // Objects are read first: a backup that ends between the two readings is then still running, not missing.
        let objects = home.list().await;
        let listing = store.list_backups().await?;
        match objects {
            Ok(objects) => {
                let plan = mirror::plan(&objects, &mirror::Stored::read(&store, &objects, &listing).await?);
                findings.failures.extend(mirror::apply(home, &plan).await.iter().map(describe));
                findings.failures.extend(keep::reconcile(home, &store, &objects, &listing).await.iter().map(describe));
                findings.failures.extend(mirror_repositories(home, &store).await.err().as_ref().map(describe));
                (findings.notes, findings.mirrored) = (plan.notes, true);
            }
            Err(error) => findings.failures.push(describe(&error)),
        }
    }
    // The check comes last: a store that is full can still be mirrored, and swept to make room.
    store.check().await.map_err(|error| match store.read_only() {
        true => error,
        false => anyhow!("{error:#} (to restore from it meanwhile, set its accessMode to ReadOnly)"),
    })?;
    // With Velero's backups in it, it stays Available for restoring those. New backups are refused either way.
    if store.is_new_and_undecided().await? {
        ensure!(!store.list_backups().await?.backups.is_empty(), CHOOSE_ENCRYPTION);
        findings.notes.push(CHOOSE_ENCRYPTION.to_owned());
    }
    Ok(findings)
}

/// A repository is maintained only if it has an object, which a rebuilt cluster would lack until its next backup.
async fn mirror_repositories(home: Home<'_>, store: &Store) -> Result<()> {
    if store.through_plugin() {
        return Ok(());
    }
    let mut objects: Vec<BackupRepository> = home.list().await?;
    objects.retain(|object| object.spec.backup_storage_location == store.name());
    let stored: BTreeSet<_> = volume::repository::find_all(store).await?.into_iter().collect();
    let known: BTreeSet<_> = objects.iter().map(|object| object.spec.restic_identifier.clone()).collect();
    let mut outcomes = Vec::new();
    for path in stored.difference(&known) {
        let registered = volume::repository::register(&home.env.cluster, home.namespace, store.name(), path).await;
        outcomes.push(registered.map(drop));
    }
    // The backups that needed it are shown as damaged or missing, and nothing is left to maintain.
    for gone in objects.iter().filter(|object| !stored.contains(&object.spec.restic_identifier)) {
        outcomes.push(home.remove(gone, true).await);
    }
    volume::together(outcomes)
}

fn wants_mirror(location: &BackupStorageLocation) -> bool {
    let answered = location.status.as_ref().map_or("", |status| &status.last_sync_request);
    let asked = location.annotations().get(labels::SYNC).is_some_and(|token| token != answered);
    asked || location.spec.backup_sync_period.is_none_or(|period| !period.get().is_zero())
}

/// Answers for the location as it was `synced`. If it has changed since, the controller sees that and asks again.
fn record(status: &mut BackupStorageLocationStatus, synced: &BackupStorageLocation, outcome: &Result<Findings>) {
    status.observed_generation = synced.metadata.generation.unwrap_or_default();
    status.last_sync_request = synced.annotations().get(labels::SYNC).cloned().unwrap_or_default();
    status.last_validation_time = Some(api::now());
    (status.phase, status.message) = match outcome {
        Ok(found) => {
            (LocationPhase::Available, api::clip(&[&found.failures[..], &found.notes].concat().join("; "), 2048))
        }
        Err(error) => (LocationPhase::Unavailable, describe(error)),
    };
    if outcome.as_ref().is_ok_and(|found| found.mirrored) {
        status.last_synced_time = Some(api::now());
    }
    api::set_condition(&mut status.conditions, AVAILABLE, outcome.is_ok(), status.phase.as_str(), &status.message);
}
