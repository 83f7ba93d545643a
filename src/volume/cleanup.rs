//! What happens to a run's volume data and helpers after the run: verification, deletion, and tidying up.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures::future::join_all;

use super::Disks;
use super::ledger::Ledger;
use super::objects::{Kind, Objects};
use super::record::Data;
use super::repository::Access;
use super::{copy, csi, gate, holder, repo};
use crate::api::labels;
use crate::archive::Reader;
use crate::cluster::Cluster;
use crate::json::{self, text};
use crate::run::Env;
use crate::store::{Store, StoredBackup};

/// Removes the movers, holders and working snapshots of a run that is over, and lets its waiting pods start.
pub(crate) async fn remove_helpers(cluster: &Cluster, namespace: &str, run_uid: &str) -> Result<()> {
    let of_run = format!("{}={run_uid}", labels::RUN_UID);
    let mut outcomes = Vec::new();
    for kind in [Kind::PodVolumeBackup, Kind::PodVolumeRestore] {
        let copies = Objects::new(cluster, kind, namespace);
        let found = copies.list(&of_run).await?;
        outcomes.extend(join_all(found.iter().map(|one| copy::stop(cluster, &copies, one, "its run has ended"))).await);
    }
    let all_pods = Objects::new(cluster, Kind::Pod, "");
    for pod in all_pods.list(&format!("{of_run},{}={}", labels::COMPONENT, holder::COMPONENT)).await? {
        outcomes.push(all_pods.beside(&pod).delete(json::name(&pod)).await);
    }
    for pod in all_pods.list(&format!("{}={run_uid}", gate::AWAITS)).await? {
        outcomes.push(gate::open(&all_pods.beside(&pod), json::name(&pod)).await);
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

/// Reads all of each file snapshot, and asks the driver whether each CSI snapshot still exists.
pub(crate) async fn verify_data(
    env: &Env,
    namespace: &str,
    store: &Store,
    backup: &StoredBackup,
    archive: &Reader,
) -> Result<()> {
    let ledger = ledger_of(store, backup);
    let volumes = listed(backup, Some(archive)).await?;
    let mut outcomes = Vec::new();
    let mut repositories: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for (name, data) in volumes {
        match data {
            Data::Files(files) => repositories.entry(files.repository).or_default().extend([(name, files.snapshot)]),
            Data::CsiSnapshot(snapshot) => {
                outcomes.push(csi::verify(&env.cluster, &snapshot).await.map_err(|e| e.context(name)))
            }
            Data::Unusable { reason } => outcomes.push(Err(anyhow::anyhow!("{name}: {reason}"))),
            Data::DiskSnapshot(_) => tracing::warn!("{name} is not verified: plugins cannot check a disk snapshot"),
            Data::NotSaved { .. } => {}
        }
    }
    let password_file = &ledger.password_file();
    for (path, (names, snapshots)) in &repositories {
        let access = Access { cluster: &env.cluster, namespace, store, path, password_file, stop: &env.cancel };
        match access.open(|repository| async move { repository.verify(snapshots.clone()).await }).await {
            Ok(each) => {
                outcomes.extend(each.into_iter().zip(names).map(|(one, name)| one.map_err(|e| e.context(name.clone()))))
            }
            Err(error) => outcomes.push(Err(error)),
        }
    }
    together(outcomes)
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

/// One failure does not stop the rest from being tried.
fn together(outcomes: Vec<Result<()>>) -> Result<()> {
    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    if !errors.is_empty() {
        bail!("{}", errors.join("; "));
    }
    Ok(())
}
