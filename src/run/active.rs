//! A Backup or Restore while a runner has its lease: the heartbeat, the reasons to stop, and the final status.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{Env, Lease, LeaseState, Progress, Report, Run, advice::advise};
use crate::{
    ErrorKind,
    api::{self, Phase, RunObject, RunStatus, condition::COMMITTING, labels},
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

pub(crate) struct ActiveRun<K> {
    shared: Arc<Shared<K>>,
    supervisor: AbortOnDropHandle<()>,
}

/// What the work and the heartbeat task both need.
struct Shared<K> {
    env: Env,
    lease: Lease<K>,
    /// The object as it was at the start.
    object: K,
    timeout: api::Duration,
    deadline: Timestamp,
    report: Report,
    progress: Progress,
    cancel: CancellationToken,
    stop: OnceLock<Stop>,
}

impl<K: RunObject> ActiveRun<K> {
    pub(super) fn start(env: Env, lease: Lease<K>, object: K, report: Report) -> Self {
        let timeout = api::Duration::or_default(object.job_options().timeout, env.settings.job_timeout);
        let shared = Arc::new(Shared {
            deadline: timeout.after(Timestamp::now()),
            cancel: env.cancel.child_token(),
            progress: Progress::default(),
            stop: OnceLock::new(),
            env,
            lease,
            object,
            timeout,
            report,
        });
        shared.report.info(format!("{} started, attempt {}", K::SUBCOMMAND, shared.lease.attempt()));
        shared.stop_if_needed(LeaseState::Held(shared.object.clone()));
        let supervisor = tokio::spawn(Arc::clone(&shared).supervise().in_current_span());
        Self { shared, supervisor: AbortOnDropHandle::new(supervisor) }
    }

    /// The object as it was at the start, defaults included.
    pub fn object(&self) -> &K {
        &self.shared.object
    }

    pub fn report(&self) -> &Report {
        &self.shared.report
    }

    /// When the run is stopped if it has not ended.
    pub fn deadline(&self) -> Timestamp {
        self.shared.deadline
    }

    pub fn run(&self, store: Store) -> Run {
        let shared = &self.shared;
        let mut settings = Arc::clone(&shared.env.settings);
        match labels::get(shared.object.annotations(), labels::POD_VOLUME_TIMEOUT).map(str::parse).transpose() {
            Ok(own) => {
                Arc::make_mut(&mut settings).restic_timeout =
                    api::Duration::or_default(own, shared.env.settings.restic_timeout)
            }
            Err(error) => {
                shared.report.error(format!("the annotation {} is wrong: {error}", labels::POD_VOLUME_TIMEOUT))
            }
        }
        Run {
            ark: shared.env.ark.clone(),
            workloads: shared.env.workloads.clone(),
            tenant: shared.env.tenant.clone(),
            store,
            settings,
            namespace: shared.object.namespace().unwrap_or_default(),
            kind: K::kind(&()).into(),
            name: shared.object.name_any(),
            uid: shared.object.uid().unwrap_or_default(),
            attempt: shared.lease.attempt().to_owned(),
            direct: shared.lease.is_direct(),
            cancel: shared.cancel.clone(),
            report: shared.report.clone(),
            progress: shared.progress.clone(),
        }
    }

    /// The object with the final status that follows from the work's result. Nothing is written yet.
    pub fn conclude(&self, result: Result<()>) -> K {
        let shared = &self.shared;
        let mut object = shared.object.clone();
        let status = object.run_status_mut();
        shared.copy_counts(status);
        let (phase, reason) = final_phase(shared.stop_reason(), result, status.errors);
        let reason = advise(shared.env.tenant.as_ref().map(|tenancy| &tenancy.owner), &reason);
        status.finish(phase, &reason);
        shared.report.info(format!(
            "{} ended {phase}{}{reason}",
            K::SUBCOMMAND,
            if reason.is_empty() { "" } else { ": " }
        ));
        object
    }

    /// Writes fields of the kind's own into the status, where they outlast a runner that is killed.
    pub async fn update(&self, edit: impl Fn(&mut K) + Send + Sync) -> Result<()> {
        self.shared.stop_if_needed(self.shared.lease.renew(edit).await.context("cannot update the status")?);
        Ok(())
    }

    /// Confirms that the lease still holds, and warns `finalize` that a commit may be on its way.
    pub async fn begin_commit(&self) -> Result<()> {
        self.shared
            .write(|status| api::set_condition(&mut status.conditions, COMMITTING, true, COMMITTING, ""))
            .await?;
        match self.shared.stop_reason() {
            Some(_) => bail!("the run was stopped"),
            None => Ok(()),
        }
    }

    /// Writes the status of `ended` as the final one.
    pub async fn finish(self, ended: K) -> Result<K> {
        let Self { shared, supervisor } = self;
        // Until the task is gone it keeps the report's temporary folder alive, which an exit would leave behind.
        supervisor.abort();
        supervisor.await.ok();
        let name = shared.object.name_any();
        if shared.stop_reason() == Some(Stop::Terminated)
            && shared.env.settings.supervised
            && ended.phase() == Phase::Failed
        {
            bail!(ErrorKind::Cancelled.because("stopped by SIGTERM; the controller records why"));
        }
        let released = shared.lease.release(|live| live.take_status_from(&ended), |live| live.phase() == ended.phase());
        match released.await.with_context(|| format!("it ended {}, but that cannot be recorded", ended.phase()))? {
            LeaseState::Held(live) => Ok(live),
            LeaseState::Lost(live) => bail!(ErrorKind::AlreadyStarted.because(format!(
                "{} {name} was taken from this runner, and is now {}",
                K::SUBCOMMAND,
                live.phase()
            ))),
            LeaseState::Deleted => Ok(ended),
        }
    }
}

/// A stop outranks the result: work that was cut short may still return `Ok`.
fn final_phase(stop: Option<Stop>, result: Result<()>, errors: u64) -> (Phase, String) {
    match (stop, result) {
        (Some(Stop::Cancelled(why)), _) => (Phase::Cancelled, why.to_owned()),
        (Some(Stop::Terminated), _) => (Phase::Failed, "the runner was stopped by SIGTERM".to_owned()),
        (Some(Stop::Deadline(limit)), _) => {
            (Phase::Failed, format!("it did not end within {limit}; raise spec.job.timeout or --job-timeout"))
        }
        (Some(Stop::Lost), _) => (Phase::Failed, "the runner lost its lease".to_owned()),
        (None, Err(error)) => (Phase::Failed, format!("{error:#}")),
        (None, Ok(())) if errors == 1 => (Phase::PartiallyFailed, "1 error".to_owned()),
        (None, Ok(())) if errors > 1 => (Phase::PartiallyFailed, format!("{errors} errors")),
        (None, Ok(())) => (Phase::Completed, String::new()),
    }
}

impl<K: RunObject> Shared<K> {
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

    fn stop_if_needed(&self, lease: LeaseState<K>) {
        const DELETED: Stop = Stop::Cancelled("the object was deleted");
        match lease {
            LeaseState::Deleted => self.stop(DELETED),
            LeaseState::Held(live) | LeaseState::Lost(live) if live.meta().deletion_timestamp.is_some() => {
                self.stop(DELETED)
            }
            LeaseState::Lost(_) => self.stop(Stop::Lost),
            LeaseState::Held(live) if live.cancel_requested() => self.stop(Stop::Cancelled("spec.cancel was set")),
            LeaseState::Held(_) => {}
        }
    }

    fn copy_counts(&self, status: &mut RunStatus) {
        status.progress = self.progress.get();
        self.report.summarise(status);
    }

    async fn write(&self, change: impl Fn(&mut RunStatus) + Send + Sync) -> Result<()> {
        let edit = |live: &mut K| {
            let status = live.run_status_mut();
            status.heartbeat = Some(api::now());
            self.copy_counts(status);
            change(status);
        };
        self.stop_if_needed(self.lease.renew(edit).await.context("cannot update the status")?);
        Ok(())
    }

    /// Goes on after a stop, because cleaning up takes time too and must not look like death.
    async fn supervise(self: Arc<Self>) {
        let deadline = async {
            tokio::time::sleep(self.timeout.get()).await;
            self.stop(Stop::Deadline(self.timeout));
        };
        tokio::join!(self.heartbeat(), self.watch(), deadline);
    }

    async fn heartbeat(&self) {
        let period = self.env.settings.heartbeat_period.get();
        let tick = if self.lease.is_direct() { PROGRESS_PERIOD / 10 } else { PROGRESS_PERIOD };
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
        let mut states = self.lease.watch();
        while let Some(state) = states.next().await {
            self.stop_if_needed(state);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_undisturbed_work_without_errors_is_completed() {
        let phase = |stop, result, errors| final_phase(stop, result, errors).0;
        assert_eq!(phase(None, Ok(()), 0), Phase::Completed);
        assert_eq!(phase(None, Ok(()), 1), Phase::PartiallyFailed);
        assert_eq!(phase(None, Err(anyhow::anyhow!("no")), 0), Phase::Failed);
        assert_eq!(phase(Some(Stop::Cancelled("asked")), Ok(()), 0), Phase::Cancelled);
        for stop in [Stop::Terminated, Stop::Lost, Stop::Deadline(api::Duration::from_secs(1))] {
            assert_eq!(phase(Some(stop), Ok(()), 0), Phase::Failed);
        }
    }
}
