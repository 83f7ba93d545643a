//! `--runner process`: child processes stand in for Jobs, and enter the cache as if they were.
//!
//! A child outlives the controller. The next controller knows it only by its heartbeat, like a run started by hand.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Task;
use crate::cluster::Connection;
use crate::controller::cache::{Change, Entry};
use crate::controller::key::Kind;
use crate::controller::summary::{JobEnd, JobSummary, Summary};

/// These three match the shipped templates.
const DEADLINE: Duration = Duration::from_secs(4 * 3600);
const GRACE: Duration = Duration::from_secs(60);
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

pub(in crate::controller) struct Processes {
    program: PathBuf,
    /// How children reach the same cluster as this process.
    connection: Vec<(&'static str, std::ffi::OsString)>,
    changes: mpsc::Sender<Change>,
    running: HashMap<String, CancellationToken>,
}

impl Processes {
    pub fn new(connection: &Connection, changes: mpsc::Sender<Change>) -> Self {
        let kubeconfig = connection.kubeconfig.clone().map(|path| ("KUBECONFIG", path.into()));
        let context = connection.context.clone().map(|name| ("ARK_KUBECONTEXT", name.into()));
        let connection = kubeconfig.into_iter().chain(context).collect();
        let sibling = std::env::current_exe().ok().map(|exe| exe.with_file_name("ark-run"));
        let program = sibling.filter(|path| path.exists()).unwrap_or_else(|| "ark-run".into());
        Self { program, connection, changes, running: HashMap::new() }
    }

    pub fn spawn(&mut self, task: &Task, name: &str, namespace: &str, env: Vec<(String, String)>) -> Result<Entry> {
        let mut child = Command::new(&self.program)
            .args(task.args(namespace))
            .envs(env)
            .envs(self.connection.clone())
            .stdin(Stdio::null())
            .process_group(0) // Ctrl-C stops the controller alone
            .spawn()
            .with_context(|| format!("starting {}; install it beside ark", self.program.display()))?;
        let deadline = task.deadline().unwrap_or(DEADLINE);
        let job = JobSummary {
            subcommand: Some(task.subcommand),
            object: Some(task.object.clone()),
            object_uid: task.object_uid.clone(),
            pool: task.pool(),
            reason: task.reason.clone(),
            deadline_seconds: deadline.as_secs(),
            is_process: true,
            end: None,
        };
        let (key, uid, created) = (Kind::Job.named(name), name.to_owned(), Timestamp::now());
        let entry = Entry::local(&uid, created, Summary::Job(job.clone()));
        let (stop, changes) = (CancellationToken::new(), self.changes.clone());
        self.running.retain(|_, stop| !stop.is_cancelled());
        self.running.insert(name.to_owned(), stop.clone());
        tokio::spawn(async move {
            let end = Some(supervise(&mut child, deadline, &stop).await);
            stop.cancel();
            let ended = Entry::local(&uid, created, Summary::Job(JobSummary { end, ..job }));
            if changes.send(Change::Put(key.clone(), Box::new(ended))).await.is_ok() {
                tokio::time::sleep(REMEMBERED_FOR).await;
                changes.send(Change::Remove { key, uid }).await.ok();
            }
        });
        Ok(entry)
    }

    pub fn stop(&mut self, name: &str) {
        if let Some(stop) = self.running.remove(name) {
            stop.cancel();
        }
    }
}

async fn supervise(child: &mut Child, deadline: Duration, stop: &CancellationToken) -> JobEnd {
    let failed = |message: &str| JobEnd::Failed { message: message.to_owned(), exit_code: None };
    let end = tokio::select! {
        status = child.wait() => return status.map_or_else(|error| failed(&error.to_string()), ending),
        () = tokio::time::sleep(deadline) => JobEnd::PastDeadline,
        () = stop.cancelled() => failed("the runner was stopped"),
    };
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        kill_process(pid, Signal::TERM).ok();
    }
    if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await.ok();
    }
    end
}

fn ending(status: ExitStatus) -> JobEnd {
    let message = match (status.code(), status.signal()) {
        (Some(0), _) => return JobEnd::Succeeded,
        (Some(code), _) => format!("the runner exited with code {code}; its log is in the server's"),
        (None, Some(9)) => "the runner was killed (SIGKILL)".to_owned(),
        (None, signal) => format!("the runner was killed by signal {}", signal.unwrap_or_default()),
    };
    JobEnd::Failed { message, exit_code: status.code() }
}
