//! `finalize`: cleans up after a runner that died, and gives its object a final phase.
//!
//! It first takes the claim, so that a runner that was only slow can change nothing more. Every later step can be
//! repeated, since this process may die too. Unlike the other verbs it does not heed a stop, since it thaws pods.

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::ResourceExt;

use super::places::Home;
use crate::{
    api::{Backup, Duration, Phase, Restore, RunObject, RunStatus, condition::COMMITTING},
    backup, hook,
    run::{Env, Report, Taken, update_status},
    volume,
};

/// Put before the attempt's ID, which its runner then no longer knows as its own.
const TAKEN: &str = "finalize:";
/// A store that does not answer must not keep the object from its final phase.
const STORE_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let home = Home { env, namespace };
    let kind = env.settings.kind.to_lowercase();
    if !["", Backup::VERB, Restore::VERB].contains(&&*kind) {
        bail!("the variable ARK_KIND is wrong: use Backup or Restore");
    }
    let backup = if kind == Restore::VERB { None } else { home.find::<Backup>(name).await? };
    let restore = if kind == Backup::VERB { None } else { home.find::<Restore>(name).await? };
    if backup.is_none() && restore.is_none() {
        bail!("there is no backup or restore {namespace}/{name}");
    }
    if let Some(backup) = take(home, backup).await? {
        let (report, cleaned) = clean_up(home, &backup).await?;
        let looked = tokio::time::timeout(STORE_PATIENCE.get(), committed(home, &backup)).await;
        let looked = looked.unwrap_or_else(|_| bail!("the storage location did not answer within {STORE_PATIENCE}"));
        return match looked {
            Ok(stored) => end(home, &backup, stored, &report, cleaned).await,
            Err(error) => end(home, &backup, None, &report, cleaned.and(Err(error))).await,
        };
    }
    if let Some(restore) = take(home, restore).await? {
        let (report, cleaned) = clean_up(home, &restore).await?;
        return end(home, &restore, None, &report, cleaned).await;
    }
    tracing::info!("it is not running, so there is nothing to finalize");
    Ok(())
}

/// Whether there is any sign that the runner is gone.
fn is_abandoned(status: &RunStatus, told: bool, timeout: Duration, now: Timestamp) -> bool {
    told || status.attempt.starts_with(TAKEN)
        || status.heartbeat.as_ref().is_none_or(|beat| timeout.after(beat.0) < now)
}

/// Takes the claim on an object that is InProgress.
async fn take<K: RunObject>(home: Home<'_>, object: Option<K>) -> Result<Option<K>> {
    let Some(object) = object.filter(|object| object.phase() == Phase::InProgress) else { return Ok(None) };
    let (told, timeout) = (!home.env.settings.failure_reason.is_empty(), home.env.settings.heartbeat_timeout);
    let mut live = update_status(&home.api::<K>(), &object.name_any(), |live| {
        let status = live.run_status_mut();
        let free = status.phase() == Phase::InProgress && is_abandoned(status, told, timeout, Timestamp::now());
        if free && !status.attempt.starts_with(TAKEN) {
            status.attempt.insert_str(0, TAKEN);
        }
    })
    .await?;
    match (live.phase(), live.run_status_mut().attempt.starts_with(TAKEN)) {
        (Phase::InProgress, true) => Ok(Some(live)),
        (Phase::InProgress, false) => bail!(Taken(format!(
            "its runner's heartbeat is under {timeout} old; cancel the {}, or if you know that the runner is dead, \
             say why in ARK_FAILURE_REASON",
            K::VERB
        ))),
        _ => Ok(None),
    }
}

/// Thaws pods and removes helpers. One failing does not keep the other from being tried.
async fn clean_up<K: RunObject>(home: Home<'_>, object: &K) -> Result<(Report, Result<()>)> {
    let Home { env, namespace } = home;
    let (report, uid) = (Report::new()?, object.uid().unwrap_or_default());
    let thawed = hook::settle_run(&env.cluster, &report, &env.settings, &uid).await;
    let removed = volume::remove_helpers(&env.cluster, namespace, &uid).await;
    Ok((report, thawed.and(removed)))
}

/// The Backup as its runner committed it. If it never did, what it wrote is removed.
async fn committed(home: Home<'_>, backup: &Backup) -> Result<Option<Backup>> {
    let (name, status) = (backup.name_any(), backup.run_status().cloned().unwrap_or_default());
    let attempt = status.attempt.trim_start_matches(TAKEN);
    let store = home.open(&home.location_of(backup).await?).await?;
    if let Some(stored) = store.find_backup(&name).await?.filter(|stored| stored.attempt() == Some(attempt)) {
        return Ok(Some(stored.backup));
    }
    // A runner that got as far as committing may be frozen rather than dead, and its record may yet arrive. Its
    // files are left to the sweep, which waits for the attempt's deadline.
    if !status.conditions.iter().any(|condition| condition.type_ == COMMITTING) {
        backup::discard(&home.env.cluster, &store, &name, attempt).await?;
    }
    Ok(None)
}

async fn end<K: RunObject>(
    home: Home<'_>,
    object: &K,
    stored: Option<K>,
    report: &Report,
    cleaned: Result<()>,
) -> Result<()> {
    let cause = match &*home.env.settings.failure_reason {
        "" => "its runner stopped showing signs of life",
        told => told,
    };
    let reason = match &cleaned {
        Ok(()) => cause.to_owned(),
        Err(error) => format!("{cause}; cleaning up failed too: {error:#}"),
    };
    let ended = update_status(&home.api::<K>(), &object.name_any(), |live| {
        if live.uid() != object.uid() || live.phase().is_final() {
            return;
        }
        let asked = live.cancel_requested() || live.meta().deletion_timestamp.is_some();
        match &stored {
            Some(stored) => live.take_status_from(stored),
            None => {
                let status = live.run_status_mut();
                status.attempt = status.attempt.trim_start_matches(TAKEN).to_owned();
                report.add_to(status);
                status.finish(if asked { Phase::Cancelled } else { Phase::Failed }, &reason);
            }
        }
    })
    .await?;
    tracing::info!("the {} is {}", K::VERB, ended.phase());
    cleaned
}
