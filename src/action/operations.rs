//! The work that version 2 actions leave running. The run waits for it in its own process.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::archive::ItemKey;
use crate::plugin::{BackupItemAction, Instance, Progress, RestoreItemAction};
use crate::run::{Outcome, Run};
use crate::threads::lock;

pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A run that was told to stop has little time left.
const CANCEL_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum Owner {
    Backup(Arc<Instance<dyn BackupItemAction>>),
    Restore(Arc<Instance<dyn RestoreItemAction>>),
}

#[derive(Clone)]
struct Operation {
    owner: Owner,
    id: String,
    item: ItemKey,
    started: Instant,
}

pub(super) struct Operations {
    run: Run,
    /// The Backup or Restore.
    pub object: Value,
    limit: Duration,
    running: Mutex<Vec<Operation>>,
}

impl Operation {
    fn title(&self) -> String {
        let plugin = match &self.owner {
            Owner::Backup(action) => &action.name,
            Owner::Restore(action) => &action.name,
        };
        format!("operation {} of plugin {plugin}", self.id)
    }

    async fn progress(&self, object: &Value) -> anyhow::Result<Progress> {
        match &self.owner {
            Owner::Backup(action) => action.call(action.plugin.progress(&self.id, object)).await,
            Owner::Restore(action) => action.call(action.plugin.progress(&self.id, object)).await,
        }
    }

    async fn cancel(&self, object: &Value) -> anyhow::Result<()> {
        let (expired, limit) = (tokio::time::sleep(CANCEL_LIMIT), format!("{CANCEL_LIMIT:?}"));
        match &self.owner {
            Owner::Backup(action) => action.call_until(action.plugin.cancel(&self.id, object), expired, &limit).await,
            Owner::Restore(action) => action.call_until(action.plugin.cancel(&self.id, object), expired, &limit).await,
        }
    }
}

impl Operations {
    pub(super) fn new(run: &Run, object: Value, limit: Option<crate::api::Duration>) -> Self {
        let limit = limit.map_or(Duration::MAX, crate::api::Duration::get);
        Self { run: run.clone(), object, limit, running: Mutex::default() }
    }

    pub(super) fn add(&self, owner: Owner, id: String, item: &ItemKey) {
        let operation = Operation { owner, id, item: item.clone(), started: Instant::now() };
        self.run.report.info(format!("{item}: {} has started", operation.title()));
        lock(&self.running).push(operation);
    }

    /// Returns once each has ended or run out of time. Whatever went wrong is an error of its object.
    pub(super) async fn wait(&self) {
        let mut pause = FIRST_PAUSE;
        loop {
            let running = lock(&self.running).clone();
            let mut still_running = 0;
            for operation in &running {
                match self.has_ended(operation).await {
                    true => drop(lock(&self.running).remove(still_running)),
                    false => still_running += 1,
                }
            }
            if still_running == 0 {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn has_ended(&self, operation: &Operation) -> bool {
        let (title, report) = (operation.title(), &self.run.report);
        let failure = match operation.progress(&self.object).await {
            Ok(Progress::Completed) => {
                report.info(format!("{}: {title} has completed", operation.item));
                return true;
            }
            Ok(Progress::Running(_)) if operation.started.elapsed() < self.limit => return false,
            Ok(Progress::Failed(reason)) => format!("failed: {reason}"),
            Ok(Progress::Running(doing)) => {
                self.cancel(operation).await;
                format!("did not end within {:?} (itemOperationTimeout): {doing}", self.limit)
            }
            Err(error) => {
                self.cancel(operation).await;
                format!("cannot be followed: {error:#}")
            }
        };
        report.item(&operation.item, Outcome::Error, format!("{title} {}", failure.trim_end_matches([':', ' '])));
        true
    }

    async fn cancel(&self, operation: &Operation) {
        if let Err(error) = operation.cancel(&self.object).await {
            self.run.report.warn(format!("{} may still be running: {error:#}", operation.title()));
        }
    }

    /// Cancels those that are left, when the run has failed or was stopped.
    pub(super) async fn abandon(&self) {
        let running = std::mem::take(&mut *lock(&self.running));
        for operation in &running {
            self.cancel(operation).await;
        }
    }
}
