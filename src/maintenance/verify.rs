//! `verify`: reads all of a stored backup, as a restore would, and writes nothing to the cluster but the result.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;

use super::installation::Installation;
use super::{
    installation::has_volume_data,
    mirror,
    result::{describe, until_stopped},
};
use crate::api::{self, Backup, DEFAULT_NAMESPACE, Phase, Verification, condition, labels};
use crate::archive::Reader;
use crate::run::Env;
use crate::store::{Damage, DamageRecord, File, Store, StoredBackup};
use crate::volume;

/// What a verification that found no damage has covered.
#[derive(Clone, Default)]
struct Summary {
    text: String,
    /// Whether there is volume data that it could not look at.
    is_partial: bool,
}

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let installation = Installation { env, namespace };
    let backup: Backup = installation.api().require(name).await?;
    let phase = backup.phase();
    // A result would race with the runner's own writes, and the request stays open until the backup ends.
    ensure!(phase.is_final(), "backup {name} is {phase}; verify it once it has ended");
    let outcome = until_stopped(env, verify_object(installation, &backup)).await?;
    let (reason, message) = match &outcome {
        Ok(Summary { text, is_partial }) => (if *is_partial { "PartlyChecked" } else { "Intact" }, text.clone()),
        Err(error) if error.is::<Damage>() => (condition::DAMAGED, describe(error)),
        Err(error) => ("VerificationFailed", describe(error)),
    };
    let request = backup.annotations().get(labels::VERIFY).cloned().unwrap_or_default();
    let verification = Verification { request, completion_timestamp: Some(api::now()) };
    let write = |now: &mut Backup| {
        if let Some(status) = now.status.as_mut().filter(|_| now.metadata.uid == backup.metadata.uid) {
            api::set_condition(&mut status.run.conditions, condition::VERIFIED, outcome.is_ok(), reason, &message);
            status.verification = Some(verification.clone());
        }
    };
    installation.api().update_status(name, write).await?;
    outcome.map(|summary| tracing::info!("{}", summary.text))
}

/// The error is [`Damage`] only if the next sync will agree, since that would otherwise clear the condition.
async fn verify_object(installation: Installation<'_>, backup: &Backup) -> Result<Summary> {
    let (name, phase) = (backup.name_any(), backup.phase());
    ensure!(
        matches!(phase, Phase::Completed | Phase::PartiallyFailed),
        "backup {name} is {phase}, so it has no archive"
    );
    let (store, stored) = installation.stored(backup).await?;
    let known = store.damage_records().await?;
    let outcome = verify(&store, Some(installation), &stored, &known).await;
    let is_damaged = outcome.as_ref().is_err_and(|error| error.is::<Damage>());
    if !is_damaged && store.damage_records().await.is_ok_and(|now| now == known) {
        return outcome;
    }
    let is_recorded = mirror::show_damage(installation, &store).await.contains_key(&name);
    outcome.map_err(
        |error| if is_recorded || !mirror::records_damage(&store, backup) { error } else { anyhow!("{error:#}") },
    )
}

/// Verifies a stored backup and says what was checked. A cluster is needed only if it has volume data.
pub(crate) async fn direct(store: &Store, env: Option<&Env>, name: &str) -> Result<String> {
    let stored =
        store.find_backup(name).await?.with_context(|| format!("there is no backup {name} in {}", store.name()))?;
    let namespace = stored.backup.namespace().filter(|_| !stored.foreign());
    let installation =
        env.map(|env| Installation { env, namespace: namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE) });
    Ok(verify(store, installation, &stored, &store.damage_records().await?).await?.text)
}

/// Brings the bucket's record of the backup's damage up to date on its way. `known` is that record as it was.
async fn verify(
    store: &Store,
    installation: Option<Installation<'_>>,
    stored: &StoredBackup,
    known: &BTreeSet<DamageRecord>,
) -> Result<Summary> {
    let verdict = Box::pin(store.verdict(stored)).await?;
    ensure!(!verdict.is_refused(), "a restore would refuse it: {verdict}");
    let stored = &verdict.hold(stored);
    let (backup, mut file_copies) = (stored.backup.name_any(), Ok(()));
    let recheck = known.iter().any(|record| record.backup == backup);
    let rest = async {
        let (archive, summary) = verify_files(stored).await?;
        let Some(Installation { env, namespace }) = installation.filter(|_| has_volume_data(stored)) else {
            ensure!(
                stored.foreign() || !has_volume_data(stored),
                "{summary}, but checking its volume data needs a kubeconfig"
            );
            let caveat =
                if stored.foreign() { "; volume data was not looked for, as there is no kubeconfig" } else { "" };
            return Ok(Summary { text: format!("{summary}{caveat}"), is_partial: stored.foreign() });
        };
        let fails = || format!("{summary}, but volume data fails");
        let results =
            volume::verify_data(env, namespace, store, stored, &archive, recheck).await.with_context(fails)?;
        file_copies = results.file_copies.with_context(fails);
        results.others.with_context(fails)?;
        let text = match results.unchecked.as_slice() {
            [] => format!("{summary}; every file copy and CSI snapshot that it names is whole"),
            unchecked => {
                let names = api::clip(&unchecked.join(", "), 2000);
                format!("{summary}; not checked: the snapshot of {names}; any other volume data is whole")
            }
        };
        Ok(Summary { text, is_partial: !results.unchecked.is_empty() })
    };
    let rest: Result<Summary> = rest.await;
    if let Some(attempt) = stored.attempt().filter(|_| !store.read_only()) {
        let record =
            DamageRecord { backup, attempt: attempt.to_owned(), part: volume::damage::VERIFIED_PART.to_owned() };
        let is_damaged = rest.as_ref().map_or_else(|error| error.is::<Damage>() || known.contains(&record), |_| false);
        if is_damaged != known.contains(&record)
            && let Err(error) = store.set_damaged(&record, is_damaged).await
        {
            tracing::warn!("the result is not recorded in the bucket: {error:#}");
        }
    }
    let mut summary = rest.as_ref().ok().cloned().unwrap_or_default();
    summary.text = format!("{}; {verdict}", summary.text);
    volume::together(vec![rest.map(drop), file_copies]).map(|()| summary)
}

/// Checks the backup's own files, and says what that covered.
async fn verify_files(stored: &StoredBackup) -> Result<(Reader, String)> {
    let scratch = std::env::temp_dir();
    let files = stored.check_side_files(&scratch).await? + 2;
    if let Err(no_key) = stored.require_key() {
        for file in [File::Archive, File::Index].into_iter().filter_map(|file| stored.locate(file)) {
            file.spool(&scratch).await?;
        }
        bail!("all {files} files match their checksums, but the objects were not parsed: {no_key:#}");
    }
    let archive = stored.fetch(&scratch, false).await?;
    let objects: u64 = archive.resources().iter().map(|(_, count)| count).sum();
    let summary = match stored.foreign() {
        true if stored.is_held() => format!("{objects} objects parse and the archive matches its signed checksum"),
        true => {
            format!("{objects} objects parse and the gzip checksum holds, which is the only one that this format has")
        }
        false => format!("{files} files match their checksums and {objects} objects parse"),
    };
    Ok((archive, summary))
}
