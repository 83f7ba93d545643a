//! Moves a dump between a command in a pod and a repository, through the run's own process.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::mpsc;

use super::annotations::{Command, TIMEOUT};
use crate::api::{Duration, labels};
use crate::cluster::{Pipe, Role};
use crate::run::Run;
use crate::volume::file_copy::BACKUP_TAG;
use crate::volume::file_copy::stream::Streams;
use crate::volume::record::{Files, Journal, VolumeKey};
use crate::volume::repository::ATTEMPT_TAG;
use crate::volume::repository::{CheckedFile, NewFile, Pieces, Repository};

/// The kubelet sends 32 KiB at a time.
const QUEUED_OUTPUT: usize = 64;

/// A command, and the one pod that it may run in.
#[derive(Clone, Copy)]
pub(crate) struct InPod<'a> {
    pub run: &'a Run,
    /// A namespace and a name.
    pub pod: (&'a str, &'a str),
    pub uid: &'a str,
    pub command: &'a Command,
}

/// There is a snapshot only if the command succeeded and all of its output arrived.
pub(crate) async fn save(exec: InPod<'_>, streams: &Streams, path: &str, key: &VolumeKey, file: &str) -> Result<Files> {
    let (Run { store, name, attempt, report, .. }, (namespace, pod)) = (exec.run, exec.pod);
    let tags = labels::map([(BACKUP_TAG, name), (ATTEMPT_TAG, attempt), ("ns", namespace), ("pod", pod)]);
    let save = |repository: Arc<dyn Repository>, progress| async move {
        let (mut pipe, (pieces, received)) = (exec.connect(Role::Writer).await?, mpsc::channel(QUEUED_OUTPUT));
        let read = async move {
            let ended = exec.within_limit(pipe.read_into(&pieces)).await;
            // The repository's own error then says more.
            let is_unwanted = pieces.is_closed();
            let size = match exec.conclude(pipe, ended, "dump").await {
                Err(_) if is_unwanted => return Ok(0),
                size => size?,
            };
            ensure!(size > 0, "the dump command printed nothing; have it write to its standard output");
            pieces.send(Bytes::new()).await.ok();
            Ok(size)
        };
        let file =
            NewFile { name: file.to_owned(), identity: key.snapshot_path(), tags, content: Pieces::new(received) };
        let (size, snapshot) = tokio::join!(read, repository.backup_file(file, progress));
        let (bytes, snapshot) = (size?, snapshot?);
        Journal::new(store, name, Some(attempt)).add_file_copy(path, &snapshot.id).await?;
        report.info(format!("{key}: saved {bytes} bytes as snapshot {}, uploading {}", snapshot.id, snapshot.uploaded));
        Ok(Files { repository: path.to_owned(), snapshot: snapshot.id, bytes, ..Files::default() })
    };
    Box::pin(streams.transfer(path, "", save)).await
}

/// The command starts only once the whole dump is known to be readable.
pub(crate) async fn load(exec: InPod<'_>, streams: &Streams, files: &Files, file: &str, password: &str) -> Result<()> {
    let load = |repository: Arc<dyn Repository>, progress| async move {
        let stored = CheckedFile::open(repository.snapshot(&files.snapshot).await?, file, progress).await?;
        let (mut pipe, (pieces, mut received)) = (exec.connect(Role::Reader).await?, mpsc::channel(1));
        let write = async move {
            let ended = exec.within_limit(pipe.write_from(&mut received)).await;
            exec.conclude(pipe, ended, "load").await
        };
        let (sent, written) = tokio::join!(stored.send(pieces), write);
        sent.and(written).context("a part of it may be in the database")
    };
    Box::pin(streams.transfer(&files.repository, password, load)).await
}

impl InPod<'_> {
    /// An exec goes by the pod's name, which another may have taken. So the UID is checked once it is connected.
    async fn connect(self, role: Role) -> Result<Pipe> {
        let (cluster, Command { container, words, .. }) = (&self.run.workloads, self.command);
        let connect = async {
            let pipe = cluster.exec_pipe(self.pod, container, words, role).await;
            let live = cluster.api::<Pod>(self.pod.0).get(self.pod.1).await?;
            ensure!(live.is_some_and(|live| live.metadata.uid.as_deref() == Some(self.uid)), "the pod was deleted");
            pipe.with_context(|| format!("the command cannot be run in container {container}"))
        };
        self.run.until_cancelled(Box::pin(connect)).await
    }

    async fn within_limit<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = Duration::or_default(self.command.timeout, self.run.settings.restic_timeout);
        let late = |_| Err(anyhow!("it did not finish within {limit}; raise the pod's annotation {TIMEOUT}"));
        self.run.until_cancelled(async { tokio::time::timeout(limit.get(), work).await.unwrap_or_else(late) }).await
    }

    /// A command that failed is killed before its connection closes, or it would take that for the end of its input.
    /// What it printed may quote data, so that goes only to the log.
    async fn conclude<T>(self, pipe: Pipe, ended: Result<T>, verb: &str) -> Result<T> {
        let (container, stderr, (namespace, pod)) = (&self.command.container, pipe.stderr(), self.pod);
        if ended.is_err() && !pipe.has_exited() && !self.run.workloads.kill(self.pod, container, pipe.pid).await {
            self.run.report.info(format!("pod {namespace}/{pod}: the {verb} command may still be running"));
        }
        if !stderr.is_empty() {
            self.run.report.info(format!("pod {namespace}/{pod}: stderr of the {verb} command: {stderr}"));
        }
        let hint = if stderr.is_empty() { "" } else { ", and its messages are in the log" };
        ended.with_context(|| format!("the {verb} command failed in container {container}{hint}"))
    }
}
