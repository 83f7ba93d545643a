//! `sync`: checks a location, mirrors its backups and repositories as objects, renews its locks, and sweeps what dead
//! attempts left in it.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use kube::ResourceExt;

use super::installation::Installation;
use super::{
    keep_label, mirror,
    result::{describe, until_stopped},
};
use crate::api::{
    self, BackupRepository, BackupStorageLocation, BackupStorageLocationStatus, LocationPhase, LocationSigning, labels,
};
use crate::run::Env;
use crate::store::{CHOOSE_ENCRYPTION, Store};
use crate::volume;

const AVAILABLE: &str = "Available";

/// What a sync found in a location that works.
#[derive(Default)]
struct Findings {
    mirrored: bool,
    /// Stored backups that cannot be shown. They are for the operator to look into, and do not fail the sync.
    notes: Vec<String>,
    failures: Vec<String>,
    signing: Option<LocationSigning>,
}

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let installation = Installation { env, namespace };
    let location: BackupStorageLocation = installation.api().require(name).await?;
    let outcome = until_stopped(env, sync(installation, &location)).await?;
    let write = |now: &mut BackupStorageLocation| record(now.status.get_or_insert_default(), &location, &outcome);
    installation.api().update_status(name, write).await?;
    let Findings { notes, failures, .. } = outcome?;
    notes.iter().for_each(|note| tracing::warn!("{note}"));
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

async fn sync(installation: Installation<'_>, location: &BackupStorageLocation) -> Result<Findings> {
    let store = installation.open(location).await?;
    let mut findings = Findings { signing: store.signing_status().await?, ..Findings::default() };
    if !store.read_only() {
        let (cluster, store) = (&installation.env.ark, &store);
        let release =
            |name: String, attempt: String| async move { volume::discard(cluster, store, &name, &attempt).await };
        findings.failures.extend(store.sweep(release).await?.iter().map(describe));
    }
    if wants_mirror(location) {
        // Objects are read first: a backup that ends between the two readings is then still running, not missing.
        let objects = installation.api().list_readable().await;
        let listing = store.list_backups().await?;
        match objects {
            Ok(objects) => {
                let plan = mirror::plan(&objects, &mirror::Stored::read(&store, &objects, &listing).await?);
                findings.failures.extend(mirror::apply(installation, &plan).await.iter().map(describe));
                findings
                    .failures
                    .extend(keep_label::reconcile(installation, &store, &objects, &listing).await.iter().map(describe));
                findings.failures.extend(mirror_repositories(installation, &store).await.err().as_ref().map(describe));
                (findings.notes, findings.mirrored) = (plan.notes, true);
            }
            Err(error) => findings.failures.push(describe(&error.into())),
        }
    }
    store.require_locks().await?;
    findings.failures.extend(renew_locks(installation, location, &store).await.err().as_ref().map(describe));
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

/// Recorded at once, since a store that is too full to pass the check can still be renewed.
async fn renew_locks(installation: Installation<'_>, location: &BackupStorageLocation, store: &Store) -> Result<()> {
    let Some(mut renewal) = store.renew_locks().await? else { return Ok(()) };
    renewal.observed_generation = location.metadata.generation.unwrap_or_default();
    let write =
        |now: &mut BackupStorageLocation| now.status.get_or_insert_default().object_lock = Some(renewal.clone());
    installation.api().update_status(&location.name_any(), write).await?;
    Ok(())
}

/// A repository is maintained only if it has an object, which a rebuilt cluster would lack until its next backup.
async fn mirror_repositories(installation: Installation<'_>, store: &Store) -> Result<()> {
    if store.through_plugin() {
        return Ok(());
    }
    let mut objects: Vec<BackupRepository> = installation.api().list_readable().await?;
    objects.retain(|object| object.spec.backup_storage_location == store.name());
    let stored: BTreeSet<_> = volume::find_repositories(store).await?.into_iter().collect();
    let known: BTreeSet<_> = objects.iter().map(|object| object.spec.restic_identifier.clone()).collect();
    let mut outcomes = Vec::new();
    for path in stored.difference(&known) {
        let registered =
            volume::register_repository(&installation.env.ark, installation.namespace, store.name(), path).await;
        outcomes.push(registered.map(drop));
    }
    // The backups that needed it are shown as damaged or missing, and nothing is left to maintain.
    for gone in objects.iter().filter(|object| !stored.contains(&object.spec.restic_identifier)) {
        outcomes.push(installation.remove(gone, true).await);
    }
    volume::together(outcomes)
}

fn wants_mirror(location: &BackupStorageLocation) -> bool {
    let processed = location.status.as_ref().map_or("", |status| &status.last_sync_request);
    let asked = location.annotations().get(labels::SYNC).is_some_and(|token| token != processed);
    asked || location.spec.backup_sync_period.is_none_or(|period| !period.get().is_zero())
}

/// Records the result for the location as it was `synced`. If it has changed since, the controller sees that and asks again.
fn record(status: &mut BackupStorageLocationStatus, synced: &BackupStorageLocation, outcome: &Result<Findings>) {
    status.observed_generation = synced.metadata.generation.unwrap_or_default();
    status.last_sync_request = synced.annotations().get(labels::SYNC).cloned().unwrap_or_default();
    status.last_validation_time = Some(api::now());
    status.object_lock.take_if(|_| synced.spec.object_lock.is_none());
    (status.phase, status.message) = match outcome {
        Ok(found) => {
            (LocationPhase::Available, api::clip(&[&found.failures[..], &found.notes].concat().join("; "), 2048))
        }
        Err(error) => (LocationPhase::Unavailable, describe(error)),
    };
    if let Ok(found) = outcome {
        status.signing.clone_from(&found.signing);
    }
    if outcome.as_ref().is_ok_and(|found| found.mirrored) {
        status.last_synced_time = Some(api::now());
    }
    api::set_condition(&mut status.conditions, AVAILABLE, outcome.is_ok(), status.phase.as_str(), &status.message);
}
