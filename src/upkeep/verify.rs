//! `verify`: reads all of a stored backup, as a restore would, and writes nothing to the cluster but the verdict.

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;

use super::places::Home;
use super::{describe, has_volume_data, until_stopped};
use crate::api::{self, Backup, DEFAULT_NAMESPACE, Phase, Verification, condition, labels};
use crate::run::{Env, update_status};
use crate::store::{File, Store, StoredBackup};
use crate::volume;

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let home = Home { env, namespace };
    let backup: Backup = home.get(name).await?;
    let phase = backup.phase();
    // A verdict would race with the runner's own writes, and the request stays open until the backup ends.
    ensure!(phase.is_final(), "backup {name} is {phase}; verify it once it has ended");
    let work = async {
        ensure!(
            matches!(phase, Phase::Completed | Phase::PartiallyFailed),
            "backup {name} is {phase}, so it has no archive"
        );
        let (store, stored) = home.stored(&backup).await?;
        verify(&store, Some(home), &stored).await
    };
    let outcome = until_stopped(env, work).await?;
    let (reason, message) = match &outcome {
        Ok(summary) => ("Intact", summary.clone()),
        Err(error) => ("VerificationFailed", describe(error)),
    };
    let request = backup.annotations().get(labels::VERIFY).cloned().unwrap_or_default();
    let verification = Verification { request, completion_timestamp: Some(api::now()) };
    let answer = |now: &mut Backup| {
        if let Some(status) = now.status.as_mut().filter(|_| now.metadata.uid == backup.metadata.uid) {
            api::set_condition(&mut status.run.conditions, condition::VERIFIED, outcome.is_ok(), reason, &message);
            status.verification = Some(verification.clone());
        }
    };
    update_status(&home.api(), name, answer).await?;
    outcome.map(|summary| tracing::info!("{summary}"))
}

/// Verifies a stored backup and says what was checked. A cluster is needed only if it has volume data.
pub(crate) async fn direct(store: &Store, env: Option<&Env>, name: &str) -> Result<String> {
    let stored =
        store.find_backup(name).await?.with_context(|| format!("there is no backup {name} in {}", store.name()))?;
    let namespace = stored.backup.namespace().filter(|_| !stored.foreign());
    verify(store, env.map(|env| Home { env, namespace: namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE) }), &stored)
        .await
}

async fn verify(store: &Store, home: Option<Home<'_>>, stored: &StoredBackup) -> Result<String> {
    let scratch = std::env::temp_dir();
    let files = stored.check_side_files(&scratch).await? + 2;
    if let Err(no_key) = stored.require_key() {
        for file in [File::Archive, File::Index].into_iter().filter_map(|file| stored.locate(file)) {
            file.spool(&scratch).await?;
        }
        return Err(anyhow!("all {files} files match their checksums, but the objects were not parsed: {no_key:#}"));
    }
    let archive = stored.fetch(&scratch, false).await?;
    let objects: u64 = archive.resources().iter().map(|(_, count)| count).sum();
    let mut summary = match stored.foreign() {
        true => {
            format!("{objects} objects parse and the gzip checksum holds, which is the only one that this format has")
        }
        false => format!("{files} files match their checksums and {objects} objects parse"),
    };
    match home {
        _ if !has_volume_data(stored) => {}
        Some(Home { env, namespace }) => {
            volume::verify_data(env, namespace, store, stored, &archive)
                .await
                .with_context(|| format!("{summary}, but volume data fails"))?;
            summary.push_str("; every file copy and CSI snapshot that it names is whole");
        }
        None if stored.foreign() => summary.push_str("; volume data was not looked for, as there is no kubeconfig"),
        None => bail!("{summary}, but checking its volume data needs a kubeconfig"),
    }
    Ok(summary)
}
