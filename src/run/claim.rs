//! A Backup or Restore while a runner owns it.
//!
//! Every write checks that the object still carries this attempt and is not final, so a runner that has been taken
//! for dead changes nothing.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{Env, Progress, Report, Run, Taken, lifecycle::Home};
use crate::{
    api::{self, Phase, RunObject, RunStatus, condition::COMMITTING, labels},
    cluster::ApiError,
    store::Store,
};

const PROGRESS_PERIOD: Duration = Duration::from_secs(1);

/// Why a run stops early.
#[derive(Clone, Debug, PartialEq)]
enum Stop {
    Cancelled(&'static str),
    Terminated,
    Deadline(api::Duration),
    /// `finalize` or another runner has the object now.
    Lost,
}

pub(crate) struct Claim<K> {
    held: Arc<Held<K>>,
    supervisor: AbortOnDropHandle<()>,
}

struct Held<K> {
    env: Env,
    home: Home<K>,
    /// The object as it was when claimed.
    object: K,
    attempt: String,
    timeout: api::Duration,
    deadline: Timestamp,
    report: Report,
    progress: Progress,
    cancel: CancellationToken,
    stop: OnceLock<Stop>,
}

impl<K: RunObject> Claim<K> {
    pub(super) fn start(env: Env, home: Home<K>, object: K, report: Report) -> Self {
        let timeout = api::Duration::or_default(object.job_options().timeout, env.settings.job_timeout);
        let held = Arc::new(Held {
            attempt: object.run_status().map(|status| status.attempt.clone()).unwrap_or_default(),
            deadline: timeout.after(Timestamp::now()),
            cancel: env.cancel.child_token(),
            progress: Progress::default(),
            stop: OnceLock::new(),
            env,
            home,
            object,
            timeout,
            report,
        });
        held.report.info(format!("{} started, attempt {}", K::VERB, held.attempt));
        held.notice(Some(&held.object));
        let supervisor = tokio::spawn(Arc::clone(&held).supervise().in_current_span());
        Self { held, supervisor: AbortOnDropHandle::new(supervisor) }
    }

    /// The object as it was when claimed, defaults included.
    pub fn object(&self) -> &K {
        &self.held.object
    }

    pub fn report(&self) -> &Report {
        &self.held.report
    }

    /// When the run is stopped if it has not ended.
    pub fn deadline(&self) -> Timestamp {
        self.held.deadline
    }

    pub fn run(&self, store: Store) -> Run {
        let held = &self.held;
        let mut settings = Arc::clone(&held.env.settings);
        let annotations = serde_json::json!(held.object.annotations());
        match labels::lookup(&annotations, labels::POD_VOLUME_TIMEOUT).map(str::parse).transpose() {
            Ok(own) => {
                Arc::make_mut(&mut settings).restic_timeout =
                    api::Duration::or_default(own, held.env.settings.restic_timeout)
            }
            Err(error) => held.report.error(format!("the annotation {} is wrong: {error}", labels::POD_VOLUME_TIMEOUT)),
        }
        Run {
            cluster: held.env.cluster.clone(),
            store,
            settings,
            namespace: held.object.namespace().unwrap_or_default(),
            name: held.object.name_any(),
            uid: held.object.uid().unwrap_or_default(),
            attempt: held.attempt.clone(),
            direct: matches!(held.home, Home::Direct(_)),
            cancel: held.cancel.clone(),
            report: held.report.clone(),
            progress: held.progress.clone(),
        }
    }

    /// The object with the final status that follows from the work's result. Nothing is written yet.
    pub fn conclude(&self, result: Result<()>) -> K {
        let held = &self.held;
        let mut object = held.object.clone();
        let status = object.run_status_mut();
        held.snapshot(status);
        let (phase, reason) = verdict(held.stop_reason(), result, status.errors);
        status.finish(phase, &reason);
        held.report.info(format!("{} ended {phase}{}{reason}", K::VERB, if reason.is_empty() { "" } else { ": " }));
        object
    }

    /// Confirms that the claim still holds, and warns `finalize` that a commit may be on its way.
    pub async fn begin_commit(&self) -> Result<()> {
        self.held.write(|status| api::set_condition(&mut status.conditions, COMMITTING, true, COMMITTING, "")).await?;
        match self.held.stop_reason() {
            Some(_) => bail!("the run was stopped"),
            None => Ok(()),
        }
    }

    /// Writes the status of `ended` as the final one.
    pub async fn finish(self, ended: K) -> Result<K> {
        let Self { held, supervisor } = self;
        // Until the task is gone it keeps the report's temporary folder alive, which an exit would leave behind.
        supervisor.abort();
        supervisor.await.ok();
        let name = held.object.name_any();
        if held.stop_reason() == Some(Stop::Terminated)
            && held.env.settings.supervised
            && ended.phase() == Phase::Failed
        {
            bail!("stopped by SIGTERM; the controller records why");
        }
        let finish = |live: &mut K| {
            if held.owns(live) {
                live.take_status_from(&ended);
            }
        };
        match held.home.update_status(&name, finish).await {
            Ok(live) if live.phase() == ended.phase() && live.uid() == ended.uid() => Ok(live),
            Ok(live) => {
                bail!(Taken(format!("{} {name} was taken from this runner, and is now {}", K::VERB, live.phase())))
            }
            Err(error) if is_gone(&error) => Ok(ended),
            Err(error) => {
                Err(error).with_context(|| format!("it ended {}, but that cannot be recorded", ended.phase()))
            }
        }
    }
}

/// A stop outranks the result: work that was cut short may still return `Ok`.
fn verdict(stop: Option<Stop>, result: Result<()>, errors: u64) -> (Phase, String) {
    match (stop, result) {
        (Some(Stop::Cancelled(why)), _) => (Phase::Cancelled, why.to_owned()),
        (Some(Stop::Terminated), _) => (Phase::Failed, "the runner was stopped by SIGTERM".to_owned()),
        (Some(Stop::Deadline(limit)), _) => {
            (Phase::Failed, format!("it did not end within {limit}; raise spec.job.timeout or --job-timeout"))
        }
        (Some(Stop::Lost), _) => (Phase::Failed, "the runner lost its claim".to_owned()),
        (None, Err(error)) => (Phase::Failed, format!("{error:#}")),
        (None, Ok(())) if errors == 1 => (Phase::PartiallyFailed, "1 error".to_owned()),
        (None, Ok(())) if errors > 1 => (Phase::PartiallyFailed, format!("{errors} errors")),
        (None, Ok(())) => (Phase::Completed, String::new()),
    }
}

fn is_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(ApiError::is_not_found)
}

impl<K: RunObject> Held<K> {
    fn owns(&self, live: &K) -> bool {
        live.run_status().is_some_and(|status| status.attempt == self.attempt && !status.phase().is_final())
    }

    fn stop(&self, why: Stop) {
        self.stop.get_or_init(|| why);
        self.cancel.cancel();
    }

    fn stop_reason(&self) -> Option<Stop> {
        self.stop.get().cloned().or_else(|| {
            match (self.env.terminated.is_cancelled(), self.env.cancel.is_cancelled()) {
                (true, _) => Some(Stop::Terminated),
                (_, true) => Some(Stop::Cancelled("it was interrupted")),
                _ => None,
            }
        })
    }

    /// Stops the run if the live object calls for that.
    fn notice(&self, live: Option<&K>) {
        match live.filter(|live| live.meta().deletion_timestamp.is_none() && live.uid() == self.object.uid()) {
            None => self.stop(Stop::Cancelled("the object was deleted")),
            Some(live) if !self.owns(live) => self.stop(Stop::Lost),
            Some(live) if live.cancel_requested() => self.stop(Stop::Cancelled("spec.cancel was set")),
            Some(_) => {}
        }
    }

    fn snapshot(&self, status: &mut RunStatus) {
        status.progress = self.progress.get();
        self.report.summarise(status);
    }

    async fn write(&self, change: impl Fn(&mut RunStatus) + Send + Sync) -> Result<()> {
        let guarded = |live: &mut K| {
            if self.owns(live) {
                let status = live.run_status_mut();
                status.heartbeat = Some(api::now());
                self.snapshot(status);
                change(status);
            }
        };
        match self.home.update_status(&self.object.name_any(), guarded).await {
            Ok(live) => self.notice(Some(&live)),
            Err(error) if is_gone(&error) => self.notice(None),
            Err(error) => return Err(error.context("cannot update the status")),
        }
        Ok(())
    }

    /// Goes on after a stop, because cleaning up takes time too and must not look like death.
    async fn supervise(self: Arc<Self>) {
        let deadline = async {
            tokio::time::sleep(self.timeout.get()).await;
            self.stop(Stop::Deadline(self.timeout));
        };
        tokio::join!(self.beat(), self.watch(), deadline);
    }

    async fn beat(&self) {
        let period = self.env.settings.heartbeat_period.get();
        let tick = if matches!(self.home, Home::Direct(_)) { PROGRESS_PERIOD / 10 } else { PROGRESS_PERIOD };
        let (mut shown, mut last) = (api::Progress::default(), Instant::now());
        loop {
            tokio::time::sleep(tick.min(period)).await;
            let progress = self.progress.get();
            if progress == shown && last.elapsed() < period {
                continue;
            }
            match self.write(|_| {}).await {
                Ok(()) => (shown, last) = (progress, Instant::now()),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }

    /// Makes a cancel take effect at once. Should the watch fail, the next heartbeat notices it.
    async fn watch(&self) {
        let Home::Cluster(api) = &self.home else { return };
        let mut changes = watch_object((**api).clone(), &self.object.name_any()).default_backoff().boxed();
        while let Some(change) = changes.next().await {
            // A lagging API server can still show the object as it was before the claim.
            match change {
                Ok(Some(live)) if live.phase() == Phase::New && live.uid() == self.object.uid() => {}
                Ok(live) => self.notice(live.as_ref()),
                Err(error) => tracing::debug!("cannot watch for a cancel: {error}"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_undisturbed_work_without_errors_is_completed() {
        let phase = |stop, result, errors| verdict(stop, result, errors).0;
        assert_eq!(phase(None, Ok(()), 0), Phase::Completed);
        assert_eq!(phase(None, Ok(()), 1), Phase::PartiallyFailed);
        assert_eq!(phase(None, Err(anyhow::anyhow!("no")), 0), Phase::Failed);
        assert_eq!(phase(Some(Stop::Cancelled("asked")), Ok(()), 0), Phase::Cancelled);
        for stop in [Stop::Terminated, Stop::Lost, Stop::Deadline(api::Duration::from_secs(1))] {
            assert_eq!(phase(Some(stop), Ok(()), 0), Phase::Failed);
        }
    }
}
