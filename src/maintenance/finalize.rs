//! `finalize`: cleans up after a runner that died, and gives its object a final phase.
//!
//! It first takes over the lease, so that a runner that was only slow can change nothing more. Every later step can be
//! repeated, since this process may die too. Unlike the other subcommands it ignores a stop, since it runs
//! the post hooks that unfreeze applications.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;

use super::installation::Installation;
use crate::{
    ErrorKind,
    api::{
        self, Backup, Duration, Phase, Restore, RestoreTest, RunObject, RunStatus,
        condition::{CLEANED_UP, COMMITTING},
    },
    backup, hook, restore_test,
    run::{self, Env, Report, RunKind},
    tenant::Owner,
    volume,
};

/// Put before the attempt's ID, which its runner then no longer knows as its own.
const TAKEN_OVER: &str = "finalize:";
/// A store that does not respond must not keep the object from its final phase.
const STORE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<()> {
    let installation = Installation { env, namespace };
    let may_be = |kind| env.settings.kind.is_none_or(|told| told == kind);
    let backup = if may_be(RunKind::Backup) { installation.api::<Backup>().get(name).await? } else { None };
    let restore = if may_be(RunKind::Restore) { installation.api::<Restore>().get(name).await? } else { None };
    if backup.is_none() && restore.is_none() {
        let test = if may_be(RunKind::RestoreTest) { installation.api().get(name).await? } else { None };
        let Some(test) = test else { bail!("there is no backup or restore {namespace}/{name}") };
        return Box::pin(finalize_test(installation, test)).await;
    }
    if let Some(backup) = take_over(installation, backup).await? {
        let (report, cleaned) = clean_up(installation, &backup).await?;
        let looked = tokio::time::timeout(STORE_TIMEOUT.get(), committed(installation, &backup)).await;
        let looked = looked.unwrap_or_else(|_| bail!("the storage location did not respond within {STORE_TIMEOUT}"));
        return match looked {
            Ok(stored) => end(installation, &backup, stored, &report, cleaned).await,
            Err(error) => end(installation, &backup, None, &report, cleaned.and(Err(error))).await,
        };
    }
    if let Some(restore) = take_over(installation, restore).await? {
        let (report, cleaned) = clean_up(installation, &restore).await?;
        return end(installation, &restore, None, &report, cleaned).await;
    }
    tracing::info!("it is not running, so there is nothing to finalize");
    Ok(())
}

/// Also removes what a test that has ended still has, whether or not that was to be kept.
async fn finalize_test(installation: Installation<'_>, test: RestoreTest) -> Result<()> {
    let (Installation { env, namespace }, name, uid) = (installation, test.name_any(), test.uid().unwrap_or_default());
    ensure!(test.phase() != Phase::New, "test {name} has not started, so there is nothing to finalize");
    let taken = take_over(installation, Some(test.clone())).await?;
    let report = Report::new()?;
    // A mover must not write to a disk that is being deleted. If this fails, the removal tries it again.
    volume::remove_helpers(&env.ark, namespace, &uid).await.ok();
    let cleaned = restore_test::remove_scratch(&env.ark, namespace, &uid, &report).await;
    if cleaned.is_ok() {
        let mark = |live: &mut RestoreTest| {
            if live.uid() == test.uid() {
                api::set_condition(&mut live.run_status_mut().conditions, CLEANED_UP, true, restore_test::REMOVED, "");
            }
        };
        installation.api().update_status(&name, mark).await?;
    }
    match taken {
        Some(test) => end(installation, &test, None, &report, cleaned).await,
        None => cleaned,
    }
}

/// Whether there is any sign that the runner is gone.
fn is_abandoned(status: &RunStatus, told: bool, timeout: Duration, now: Timestamp) -> bool {
    told || status.attempt.starts_with(TAKEN_OVER)
        || status.heartbeat.as_ref().is_none_or(|beat| timeout.after(beat.0) < now)
}

/// Takes over the lease on an object that is InProgress.
async fn take_over<K: RunObject>(installation: Installation<'_>, object: Option<K>) -> Result<Option<K>> {
    let Some(object) = object.filter(|object| object.phase() == Phase::InProgress) else { return Ok(None) };
    let (told, timeout) =
        (!installation.env.settings.failure_reason.is_empty(), installation.env.settings.heartbeat_timeout);
    let mut live = installation
        .api::<K>()
        .update_status(&object.name_any(), |live| {
            let status = live.run_status_mut();
            let free = status.phase() == Phase::InProgress && is_abandoned(status, told, timeout, Timestamp::now());
            if free && !status.attempt.starts_with(TAKEN_OVER) {
                status.attempt.insert_str(0, TAKEN_OVER);
            }
        })
        .await?;
    match (live.phase(), live.run_status_mut().attempt.starts_with(TAKEN_OVER)) {
        (Phase::InProgress, true) => Ok(Some(live)),
        (Phase::InProgress, false) => bail!(ErrorKind::AlreadyStarted.because(format!(
            "its runner's heartbeat is under {timeout} old; cancel the {}, or if you know that the runner is dead, \
             say why in ARK_FAILURE_REASON",
            K::SUBCOMMAND
        ))),
        _ => Ok(None),
    }
}

/// Runs pending post hooks and removes helper pods. One failing does not keep the other from being tried.
async fn clean_up<K: RunObject>(installation: Installation<'_>, object: &K) -> Result<(Report, Result<()>)> {
    let Installation { env, namespace } = installation;
    let (report, uid) = (Report::new()?, object.uid().unwrap_or_default());
    let hooks = async {
        let (workloads, only) = match Owner::of(object) {
            None => (Some(env.workloads.clone()), String::new()),
            Some(owner) => (run::for_post_hooks(env, namespace, &owner).await?, owner.namespace),
        };
        let Some(workloads) = workloads else { return Ok(()) };
        hook::run_pending_post_hooks(&workloads, &only, &report, &env.settings, &uid).await
    };
    let hooks: Result<()> = Box::pin(hooks).await;
    let removed = volume::remove_helpers(&env.ark, namespace, &uid).await;
    Ok((report, hooks.and(removed)))
}

/// The Backup as its runner committed it. If it never did, what it wrote is removed.
async fn committed(installation: Installation<'_>, backup: &Backup) -> Result<Option<Backup>> {
    let (name, status) = (backup.name_any(), backup.run_status().cloned().unwrap_or_default());
    let attempt = status.attempt.trim_start_matches(TAKEN_OVER);
    let store = installation.open(&installation.location_of(backup).await?).await?;
    if let Some(stored) = store.find_backup(&name).await?.filter(|stored| stored.attempt() == Some(attempt)) {
        return Ok(Some(backup::lock_commit(&store, stored.backup).await));
    }
    // A runner that got as far as committing may be frozen rather than dead, and its record may yet arrive. Its
    // files are left to the sweep, which waits for the attempt's deadline.
    if !status.conditions.iter().any(|condition| condition.type_ == COMMITTING) {
        backup::discard(&installation.env.ark, &store, &name, attempt).await?;
    }
    Ok(None)
}

async fn end<K: RunObject>(
    installation: Installation<'_>,
    object: &K,
    stored: Option<K>,
    report: &Report,
    cleaned: Result<()>,
) -> Result<()> {
    let cause = match &*installation.env.settings.failure_reason {
        "" => "its runner stopped showing signs of life",
        told => told,
    };
    let reason = match &cleaned {
        Ok(()) => cause.to_owned(),
        Err(error) => format!("{cause}; cleaning up failed too: {error:#}"),
    };
    let ended = installation
        .api::<K>()
        .update_status(&object.name_any(), |live| {
            if live.uid() != object.uid() || live.phase().is_final() {
                return;
            }
            let asked = live.cancel_requested() || live.meta().deletion_timestamp.is_some();
            match &stored {
                Some(stored) => live.take_status_from(stored),
                None => {
                    let status = live.run_status_mut();
                    status.attempt = status.attempt.trim_start_matches(TAKEN_OVER).to_owned();
                    report.add_to(status);
                    status.finish(if asked { Phase::Cancelled } else { Phase::Failed }, &reason);
                }
            }
        })
        .await?;
    tracing::info!("the {} is {}", K::SUBCOMMAND, ended.phase());
    cleaned
}
