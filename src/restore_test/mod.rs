//! The restore test pipeline: from a RestoreTest object to a verdict on a backup.
//!
//! A test makes `scratch` namespaces, cuts them off and probes that (`isolation`), restores into them through a
//! [`Sandbox`](crate::restore::sandbox::Sandbox), waits until the workloads are `ready`, and runs the `checks`. It
//! records the result before its `cleanup`, which `finalize` and later tests can repeat from the test's UID alone.
//!
//! A test that is stopped, or cannot be set up, fails with no verdict: that says nothing about the backup.

mod checks;
mod cleanup;
mod execute;
mod isolation;
mod ready;
mod scratch;
mod spec;
mod tenant;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tokio::sync::watch;

pub(crate) use self::cleanup::remove as remove_scratch;
use self::scratch::Scratch;
pub(crate) use self::spec::{prepare, validate_options};
use crate::api::{self, Backup, Leasable, RestoreTest, RestoreTestStatus, TestResult, condition::CLEANED_UP, labels};
use crate::restore::{Problem, Rehearsal};
use crate::run::{ActiveRun, Env, Locations, PendingRun, Run};
use crate::store::{Store, StoredBackup};

/// Runs the RestoreTest `namespace/name`, and returns it with its final status.
pub(crate) async fn execute(env: &Env, namespace: &str, name: &str) -> Result<RestoreTest> {
    let mut pending = PendingRun::<RestoreTest>::fetch(env, namespace, name).await?;
    if let Err(error) = pending.confine(|test| test.spec.options.included_namespaces.as_slice()).await {
        return pending.reject(&[error]).await;
    }
    let env = &pending.env().clone();
    if let Err(errors) = prepare(pending.object(), &Locations::load(&env.ark, namespace).await?, &env.settings) {
        return pending.reject(&errors).await;
    }
    Box::pin(run(env, pending, None)).await
}

/// Runs a RestoreTest that is in no cluster, from `store`. Every change of its status is sent to `updates`.
pub(crate) async fn direct(
    env: &Env,
    test: RestoreTest,
    store: Store,
    updates: watch::Sender<RestoreTest>,
) -> Result<RestoreTest> {
    let pending = PendingRun::direct(env, test, updates);
    let errors = spec::validate(&pending.object().spec);
    if !errors.is_empty() {
        return pending.reject(&errors).await;
    }
    Box::pin(run(env, pending, Some(store))).await
}

async fn run(env: &Env, pending: PendingRun<RestoreTest>, store: Option<Store>) -> Result<RestoreTest> {
    match Rehearsal::find(env, &spec::restore_of(pending.object()), store).await {
        Ok(rehearsal) => Box::pin(work(pending.start(start).await?, rehearsal)).await,
        Err(Problem::Invalid(error)) => pending.reject(&[error]).await,
        Err(Problem::Unreachable(error)) => {
            let active = pending.start(|_| {}).await?;
            let ended = active.conclude(Err(error));
            active.finish(ended).await
        }
    }
}

/// The condition is written with the lease, so the controller knows of the scratch namespaces before they exist.
fn start(test: &mut RestoreTest) {
    let backup = labels::value(&test.spec.backup_name);
    test.labels_mut().insert(labels::BACKUP_NAME.to_owned(), backup);
    if !test.spec.dry_run {
        api::set_condition(&mut test.status.get_or_insert_default().run.conditions, CLEANED_UP, false, "Running", "");
    }
}

async fn work(active: ActiveRun<RestoreTest>, rehearsal: Rehearsal) -> Result<RestoreTest> {
    let (test, stored) = (active.object(), rehearsal.source().stored.clone());
    let run = active.run(rehearsal.source().store.clone());
    rehearsal.source().warnings.iter().for_each(|warning| run.report.warn(warning));
    let (scratch, mut status) = (Scratch::of(&run.ark, &run.uid), RestoreTestStatus::default());
    let tested = tokio::select! {
        tested = Box::pin(execute::test(&run, test, rehearsal, &scratch, &mut status)) => tested,
        never = scratch.renew(&run.settings) => match never {},
    };
    if run.cancel.is_cancelled() {
        status.result = None;
    }
    if let Some(result) = &status.result
        && let Err(error) = record(&run, &stored, result).await
    {
        run.report.error(error.context("the result was not recorded"));
    }
    let failure =
        status.result.as_ref().filter(|result| !result.passed()).map(|result| anyhow!(result.message.clone()));
    let keep = test
        .spec
        .options
        .keep
        .filter(|keep| failure.is_some() && !keep.get().is_zero() && !status.namespaces.is_empty());
    let cleaned = match keep {
        _ if test.spec.dry_run => None,
        Some(keep) => Some(keep_for(&run, &scratch, keep, &mut status).await),
        None => Some(clean_up(&run).await),
    };

    let mut ended = active.conclude(tested.and(failure.map_or(Ok(()), Err)));
    status.run = ended.status.take().unwrap_or_default().run;
    if let Some(reason) = cleaned {
        api::set_condition(&mut status.run.conditions, CLEANED_UP, reason == REMOVED, reason, "");
    }
    ended.status = Some(status);
    active.finish(ended).await
}

/// The reason of a CleanedUp condition that is true.
pub(crate) const REMOVED: &str = "Removed";

/// Gives the reason of the CleanedUp condition.
async fn clean_up(run: &Run) -> &'static str {
    let waiting = run.progress.waiting_for("the scratch namespaces".to_owned());
    waiting.because(Some("they are being removed"));
    match remove_scratch(&run.ark, &run.namespace, &run.uid, &run.report).await {
        Ok(()) => REMOVED,
        Err(error) => {
            run.report.error(error.context("cleaning up failed"));
            "Unfinished"
        }
    }
}

/// The same for a test that stays.
async fn keep_for(run: &Run, scratch: &Scratch, keep: api::Duration, status: &mut RestoreTestStatus) -> &'static str {
    let until = keep.after(api::now().0);
    if let Err(error) = scratch.expire_at(until).await {
        run.report.warn(error.context("a later test may remove the scratch namespaces early"));
    }
    status.kept_until = Some(Time(until));
    "Kept"
}

/// Stores the result beside the backup, and shows it on the Backup. One failing does not keep the other from being tried.
async fn record(run: &Run, stored: &StoredBackup, result: &TestResult) -> Result<()> {
    let mut put = Ok(());
    if run.store.read_only() || stored.foreign() {
        run.report.warn("the result is not stored, since the location is read-only or the backup is another program's");
    } else {
        put = run.store.put_test_result(stored, result).await;
    }
    if !run.direct {
        let show = |backup: &mut Backup| {
            if backup.is_final() && backup.attempt() == stored.attempt().unwrap_or_default() {
                backup.status.get_or_insert_default().set_tested(result);
            }
        };
        match run.ark.api::<Backup>(&run.namespace).update_status(&stored.backup.name_any(), show).await {
            Err(error) if error.is_not_found() => {}
            shown => drop(shown.context("cannot show it on the Backup")?),
        }
    }
    put
}
