//! `sync`: checks a location, mirrors its backups as objects, and sweeps what dead attempts left in it.

use anyhow::{Result, anyhow, ensure};
use kube::ResourceExt;

use super::places::Home;
use super::{describe, keep, mirror, until_stopped};
use crate::api::{self, BackupStorageLocation, BackupStorageLocationStatus, LocationPhase, labels};
use crate::run::{Env, update_status};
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
                let plan = mirror::plan(store.name(), &objects, &listing);
                findings.failures.extend(mirror::apply(home, &plan).await.iter().map(describe));
                findings.failures.extend(keep::reconcile(home, &store, &objects, &listing).await.iter().map(describe));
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
    Ok(findings)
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
