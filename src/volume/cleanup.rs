//! What happens to a run's volume data and helpers after the run: verification, deletion, and tidying up.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};

use super::Disks;
use super::ledger::Ledger;
use super::objects::{Kind, Objects};
use super::record::Data;
use super::repository::{self, Access};
use super::{copy, csi, damage, holder, lease, maintain, repo};
use crate::api::labels;
use crate::archive::Reader;
use crate::cluster::Cluster;
use crate::json::{self, text};
use crate::run::Env;
use crate::store::{Damage, Store, StoredBackup};

/// Removes the movers, helper pods, leases and working snapshots of a run that is over. A pod that still waits for its
/// volumes goes on waiting, for the next restore.
pub(crate) async fn remove_helpers(cluster: &Cluster, namespace: &str, run_uid: &str) -> Result<()> {
    let of_run = format!("{}={run_uid}", labels::RUN_UID);
    let mut outcomes = vec![copy::stop_all(cluster, namespace, run_uid).await];
    let all_pods = Objects::new(cluster, Kind::Pod, "");
    for pod in all_pods.list(&format!("{of_run},{}={}", labels::COMPONENT, holder::COMPONENT)).await? {
        outcomes.push(all_pods.beside(&pod).delete(json::name(&pod)).await);
    }
    // Another restore may write to the volumes as soon as the leases are gone.
    if outcomes.iter().all(Result::is_ok) {
        outcomes.push(lease::release_all(cluster, run_uid).await);
    }
    let claims = Objects::new(cluster, Kind::Claim, "");
    for claim in claims.list(&format!("{of_run},{}={}", labels::COMPONENT, csi::WORKING)).await? {
        outcomes.push(csi::remove_clone(cluster, json::namespace(&claim), json::name(&claim)).await);
    }
    for snapshot in Objects::new(cluster, Kind::Snapshot, "").list(&of_run).await? {
        if text(&snapshot["metadata"]["labels"][labels::COMPONENT], "") == csi::WORKING {
            outcomes.push(csi::Taken::existing(cluster, &snapshot).destroy().await);
        }
    }
    together(outcomes)
}

/// Deletes the snapshots of an attempt that did not become a backup.
pub(crate) async fn discard(cluster: &Cluster, store: &Store, backup: &str, attempt: &str) -> Result<()> {
    let ledger = Ledger::new(store, backup, Some(attempt));
    let entries = ledger.entries().await?;
    // A commit can succeed although its reply was lost. The bucket has the last word.
    if !entries.is_empty()
        && let Some(stored) = store.find_backup(backup).await?
        && stored.attempt().is_none_or(|committed| committed == attempt)
    {
        return Ok(());
    }
    release(cluster, store, &entries).await?;
    ledger.clear().await
}

/// Deletes a backup's snapshots. It can be repeated, and needs no private key.
pub(crate) async fn delete_data(env: &Env, _namespace: &str, store: &Store, backup: &StoredBackup) -> Result<()> {
    let ledger = ledger_of(store, backup);
    let mut held = ledger.entries().await?;
    let listed = match listed(backup, None).await {
        // Ark's own list may be encrypted or damaged, and the ledger has the same. Other programs keep no ledger.
        Err(_) if !backup.foreign() => Vec::new(),
        listed => listed?,
    };
    for (_, data) in listed {
        let same = |other: &Data| match (other, &data) {
            (Data::Files(a), Data::Files(b)) => a.snapshot == b.snapshot,
            (a, b) => a == b,
        };
        if let (true, Data::Unusable { reason }) = (backup.foreign(), &data) {
            tracing::warn!("a volume's data stays where it is: {reason}");
        } else if !held.iter().any(same) {
            held.push(data);
        }
    }
    release(&env.cluster, store, &held).await?;
    ledger.clear().await
}

/// What a verification has found of a backup's volume data.
pub(crate) struct Verdicts {
    /// Damage to these is recorded with each repository's check.
    pub file_copies: Result<()>,
    pub others: Result<()>,
}

/// Reads all of each file snapshot, and asks the driver whether each CSI snapshot still exists. With `recheck`, or on
/// meeting damage, it also checks the repository, which records every backup that is damaged or whole again.
pub(crate) async fn verify_data(
    env: &Env,
    namespace: &str,
    store: &Store,
    backup: &StoredBackup,
    archive: &Reader,
    recheck: bool,
) -> Result<Verdicts> {
    let (mut copies, mut others) = (Vec::new(), Vec::new());
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    for (name, data) in listed(backup, Some(archive)).await? {
        match data {
            Data::Files(files) => repositories.entry(files.repository).or_default().push((name, files.snapshot)),
            Data::CsiSnapshot(snapshot) => others.push(csi::verify(&env.cluster, &snapshot).await.context(name)),
            Data::Unusable { reason } => others.push(Err(anyhow!("{name}: {reason}"))),
            Data::DiskSnapshot(_) => tracing::warn!("{name} is not verified: plugins cannot check a disk snapshot"),
            Data::NotSaved { .. } => {}
        }
    }
    let password_file = &ledger_of(store, backup).password_file();
    for (path, volumes) in &repositories {
        let access = Access { cluster: &env.cluster, namespace, store, path, password_file, stop: &env.cancel };
        copies.push(verify_copies(access, volumes, recheck).await);
    }
    Ok(Verdicts { file_copies: together(copies), others: together(others) })
}

/// `volumes` are names with their snapshots.
async fn verify_copies(access: Access<'_>, volumes: &[(String, String)], recheck: bool) -> Result<()> {
    let repository = maintain::open(access).await?;
    let (mut outcomes, met_damage) = repository.verify(volumes.iter().map(|(_, id)| id.clone()).collect()).await?;
    let mut recorded = Ok(());
    if repository::is_arks(access.path) && (met_damage || recheck) {
        recorded = async {
            let mut snapshots = repository.check(false).await?.snapshots;
            let recorded = damage::record(access.store, access.path, &snapshots).await;
            // Its own blobs may all be readable, and yet lie in a pack that is damaged.
            for (outcome, (_, id)) in outcomes.iter_mut().zip(volumes).filter(|(outcome, _)| outcome.is_ok()) {
                *outcome = snapshots.remove(id).flatten().map_or(Ok(()), |damage| Err(anyhow!(Damage(damage))));
            }
            recorded.map(drop)
        }
        .await;
    }
    let named = outcomes.into_iter().zip(volumes).map(|(outcome, (name, _))| outcome.context(name.clone()));
    together(named.chain([recorded.context("the repository could not be checked")]).collect())
}

fn ledger_of(store: &Store, backup: &StoredBackup) -> Ledger {
    Ledger::new(store, backup.backup.metadata.name.as_deref().unwrap_or("-"), backup.attempt())
}

async fn listed(backup: &StoredBackup, archive: Option<&Reader>) -> Result<Vec<(String, Data)>> {
    let volumes = super::stored_volumes(backup, archive).await?;
    Ok(volumes.into_iter().map(|volume| (volume.subject.to_string(), volume.data)).collect())
}

async fn release(cluster: &Cluster, store: &Store, held: &[Data]) -> Result<()> {
    let (mut outcomes, disks) = (Vec::new(), Disks::new(store.plugins().clone(), cluster));
    for data in held {
        outcomes.push(match data {
            Data::Files(files) => repo::forget(store.objects().as_ref(), &files.repository, &files.snapshot).await,
            Data::CsiSnapshot(snapshot) => csi::delete(cluster, snapshot).await,
            Data::DiskSnapshot(snapshot) => disks.delete(snapshot).await,
            Data::Unusable { .. } | Data::NotSaved { .. } => Ok(()),
        });
    }
    together(outcomes)
}

/// One failure does not stop the rest from being tried. The result is [`Damage`] if any of them is.
pub(crate) fn together(outcomes: Vec<Result<()>>) -> Result<()> {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    let message = errors.iter().map(|error| format!("{error:#}")).collect::<Vec<_>>().join("; ");
    ensure!(!errors.iter().any(|error| error.is::<Damage>()), Damage(message));
    ensure!(errors.is_empty(), message);
    Ok(())
}
