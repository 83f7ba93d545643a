//! Verifies the volume data of a backup.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use super::repository::open_recording_damage;
use crate::archive::Reader;
use crate::run::Env;
use crate::store::{Damage, Store, StoredBackup};
use crate::volume::record::{self, Journal, VolumeData, VolumeRecord, damage};
use crate::volume::report::together;
use crate::volume::repository_access::{Access, is_arks};
use crate::volume::snapshot::csi::{self, Checked};

/// What a verification has found of a backup's volume data.
pub(crate) struct Verification {
    /// Damage to these is recorded with each repository's check.
    pub file_copies: Result<()>,
    pub others: Result<()>,
    /// The volumes whose snapshots nobody can vouch for, each with the reason.
    pub unchecked: Vec<String>,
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
) -> Result<Verification> {
    let (mut copies, mut others, mut unchecked) = (Vec::new(), Vec::new(), Vec::new());
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    for VolumeRecord { key, data, .. } in record::read(backup, Some(archive)).await? {
        let name = key.to_string();
        match data {
            VolumeData::Files(files) => repositories.entry(files.repository).or_default().push((name, files.snapshot)),
            VolumeData::CsiSnapshot(snapshot) => match Box::pin(csi::verify(&env.ark, &snapshot)).await {
                Ok(Checked::Yes) => {}
                Ok(Checked::No) => unchecked.push(format!("{name} (driver {} cannot list snapshots)", snapshot.driver)),
                Err(error) => others.push(Err(error.context(name))),
            },
            VolumeData::Unusable { reason } => others.push(Err(anyhow!("{name}: {reason}"))),
            VolumeData::DiskSnapshot(_) => unchecked.push(format!("{name} (plugins cannot check a disk snapshot)")),
            VolumeData::NotSaved { .. } => {}
        }
    }
    let password_file = &Journal::of(store, backup).password_file();
    for (path, volumes) in &repositories {
        let access = Access { cluster: &env.ark, namespace, store, path, password_file, stop: &env.cancel };
        copies.push(verify_copies(access, volumes, recheck).await);
    }
    Ok(Verification { file_copies: together(copies), others: together(others), unchecked })
}

/// `volumes` are names with their snapshots.
async fn verify_copies(access: Access<'_>, volumes: &[(String, String)], recheck: bool) -> Result<()> {
    let repository = open_recording_damage(access).await?;
    let (mut outcomes, met_damage) = repository.verify(volumes.iter().map(|(_, id)| id.clone()).collect()).await?;
    let mut recorded = Ok(());
    if is_arks(access.path) && (met_damage || recheck) {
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
