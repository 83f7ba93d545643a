//! Runs a streamed copy inside the run's own process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use super::container::HelperContainer;
use crate::api::{PodVolumeBackupSpec, PodVolumeRestoreSpec, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus};
use crate::run::Run;
use crate::volume::file_copy::request::{backup_options, restore_options};
use crate::volume::file_copy::status::{AllCopies, bytes_copied, final_status, timeout_message};
use crate::volume::record::{Journal, damage};
use crate::volume::repository::{Progress, Repository};
use crate::volume::repository_access::{Access, is_arks, request_check};

/// Each takes about 100 MiB of the run's own memory.
const IN_FLIGHT: usize = 2;
const REPORT_EVERY: Duration = Duration::from_millis(250);

/// The streamed copies of one run.
pub(crate) struct Streams {
    run: Run,
    all: AllCopies,
    is_backup: bool,
    /// Opened one at a time, since each may take 128 MiB for a moment.
    repositories: Mutex<HashMap<String, Arc<dyn Repository>>>,
    permits: Semaphore,
}

impl Streams {
    pub(in crate::volume::file_copy) fn new(run: &Run, all: AllCopies, is_backup: bool) -> Self {
        Self { run: run.clone(), all, is_backup, repositories: Mutex::default(), permits: Semaphore::new(IN_FLIGHT) }
    }

    /// A backup creates the repository if need be.
    pub async fn open(&self, path: &str, password_file: &str) -> Result<Arc<dyn Repository>> {
        let mut open = self.repositories.lock().await;
        if let Some(repository) = open.get(path) {
            return Ok(repository.clone());
        }
        let Run { ark: cluster, namespace, store, cancel, .. } = &self.run;
        let access = Access { cluster, namespace, store, path, password_file, stop: cancel };
        let repository = if self.is_backup { access.open_or_create().await } else { access.open().await }?;
        Ok(open.entry(path.to_owned()).or_insert(repository).clone())
    }

    pub async fn backup(&self, helper: &HelperContainer, spec: &PodVolumeBackupSpec) -> Result<VolumeCopyStatus> {
        let (path, Run { store, name, attempt, .. }) = (&spec.copy.repo_identifier, &self.run);
        let save = |repository: Arc<dyn Repository>, progress, stop| async move {
            let mount = helper.mount(&spec.copy.volume, &stop);
            let snapshot = repository.backup(backup_options(spec, mount), progress, Box::pin(async { Ok(()) })).await?;
            Journal::new(store, name, Some(attempt)).add_file_copy(path, &snapshot.id).await?;
            Ok((snapshot.id, snapshot.uploaded))
        };
        let (mut status, saved) = self.supervise(&spec.copy, "", save).await?;
        (status.snapshot_id, status.incremental_bytes) = saved.unwrap_or_default();
        Ok(status)
    }

    /// It makes its checks, awaits `before_writing`, and only then changes the volume.
    pub async fn restore(
        &self,
        helper: &HelperContainer,
        spec: &PodVolumeRestoreSpec,
        before_writing: impl Future<Output = Result<()>> + Send,
    ) -> Result<VolumeCopyStatus> {
        let load = |repository: Arc<dyn Repository>, progress, stop| async move {
            let mount = helper.mount(&spec.copy.volume, &stop);
            repository.restore(restore_options(spec, mount), progress, Box::pin(before_writing)).await
        };
        Ok(self.supervise(&spec.copy, &spec.password_file, load).await?.0)
    }

    /// Runs other `work` on a repository in the same way. That has to keep its own time limit.
    pub async fn transfer<T, F: Future<Output = Result<T>>>(
        &self,
        path: &str,
        password_file: &str,
        work: impl FnOnce(Arc<dyn Repository>, Arc<Progress>) -> F,
    ) -> Result<T> {
        let copy =
            VolumeCopy { repo_identifier: path.to_owned(), timeout_seconds: u32::MAX.into(), ..Default::default() };
        let (status, done) =
            self.supervise(&copy, password_file, |repository, progress, _| work(repository, progress)).await?;
        done.context(status.message)
    }

    /// Reports progress while `work` runs, and stops it at its time limit. Direct mode has only the run's.
    async fn supervise<T, F: Future<Output = Result<T>>>(
        &self,
        copy: &VolumeCopy,
        password_file: &str,
        work: impl FnOnce(Arc<dyn Repository>, Arc<Progress>, CancellationToken) -> F,
    ) -> Result<(VolumeCopyStatus, Option<T>)> {
        let repository = self.open(&copy.repo_identifier, password_file).await?;
        let _permit = self.run.until_cancelled(async { Ok(self.permits.acquire().await?) }).await?;
        let (progress, stop) = (Arc::<Progress>::default(), self.run.cancel.child_token());
        let (name, limit) = (format!("{:016x}", rand::random::<u64>()), Duration::from_secs(copy.timeout_seconds));
        let watch = async {
            let started = tokio::time::Instant::now();
            loop {
                tokio::time::sleep(REPORT_EVERY).await;
                self.all.update(&self.run, &name, VolumeCopyPhase::InProgress, bytes_copied(&progress));
                if !self.run.direct && started.elapsed() > limit {
                    stop.cancel();
                }
            }
        };
        let result = tokio::select! {
            result = work(repository.until(&stop), progress.clone(), stop.clone()) => result,
            never = watch => never,
        };
        let stopped = stop.is_cancelled().then(|| timeout_message(&self.run, limit));
        let status = final_status(&progress, &result, stopped.as_deref());
        self.all.update(&self.run, &name, status.phase, status.progress.clone());
        if status.repository_damaged {
            self.check(&*repository, &copy.repo_identifier).await;
        }
        Ok((status, result.ok()))
    }

    /// After a copy has met damage, finds out which backups it affects, and which are whole again.
    async fn check(&self, repository: &dyn Repository, path: &str) {
        if !self.run.direct || !is_arks(path) {
            return request_check(&self.run, path).await;
        }
        let checked = async { damage::record(&self.run.store, path, &repository.check(false).await?.snapshots).await };
        if let Err(error) = checked.await.context("run `ark repo check`") {
            self.run.report.warn(format!("repository {path} has damage; {error:#}"));
        }
    }
}
