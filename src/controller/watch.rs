//! One watch per kind, all feeding one channel, and the health that the probes report.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, DynamicObject};
use kube::runtime::watcher::{self, Event};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::object::{Kind, Object};
use super::world::{Change, Entry};
use crate::api::labels;
use crate::threads::lock;

/// Small pages bound the memory that listing thousands of Backups takes.
const PAGE_SIZE: u32 = 50;
const RETRY: Duration = Duration::from_secs(2);
/// A watch that reconnects reports nothing, so it counts as healthy once it has stopped failing for this long.
const QUIET: Duration = Duration::from_secs(8);
/// How long a watch may fail before a restart is worth trying.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    synced: bool,
    failures: BTreeMap<Kind, Failure>,
}

struct Failure {
    first: Instant,
    last: Instant,
    error: String,
}

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn set_synced(&self) {
        self.state().synced = true;
    }

    /// Returns whether this starts a new outage.
    fn fail(&self, kind: Kind, error: String) -> bool {
        let (mut state, now) = (self.state(), Instant::now());
        let ongoing = state.failures.get(&kind).filter(|old| old.last.elapsed() < QUIET).map(|old| old.first);
        state.failures.insert(kind, Failure { first: ongoing.unwrap_or(now), last: now, error });
        ongoing.is_none()
    }

    /// When the API server was last out of reach. Runners could not send heartbeats then either.
    pub fn last_failure(&self) -> Option<Instant> {
        self.state().failures.values().map(|failure| failure.last).max()
    }

    pub fn ready(&self) -> Result<(), String> {
        self.failing_for(Duration::ZERO)?;
        if self.state().synced { Ok(()) } else { Err("the first list of every kind has not finished".to_owned()) }
    }

    pub fn live(&self) -> Result<(), String> {
        self.failing_for(PATIENCE)
    }

    fn failing_for(&self, limit: Duration) -> Result<(), String> {
        let state = self.state();
        let mut failures = state.failures.iter();
        match failures.find(|(_, failure)| failure.last.elapsed() < QUIET && failure.first.elapsed() >= limit) {
            Some((kind, failure)) => Err(format!("cannot watch {kind} objects: {}", failure.error)),
            None => Ok(()),
        }
    }
}

/// Watches one kind until nobody listens.
pub(super) async fn watch(kind: Kind, api: Api<DynamicObject>, changes: mpsc::Sender<Change>, health: Arc<Health>) {
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    if kind.is_workload() {
        config = config.labels(labels::VERB);
    }
    let mut events = watcher::watcher(api, config).boxed();
    while let Some(event) = events.next().await {
        let change = match event {
            Ok(Event::Init) => Change::Listing(kind),
            Ok(Event::InitDone) => Change::Listed(kind),
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let object = Object::new(kind, object);
                Change::Put(object.key.clone(), Box::new(Entry::of(&object)))
            }
            Ok(Event::Delete(object)) => {
                let object = Object::new(kind, object);
                Change::Remove { uid: object.uid().to_owned(), key: object.key }
            }
            // The resource version has expired, and the watcher lists again.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
            Err(error) => {
                if health.fail(kind, error.to_string()) {
                    tracing::warn!(%kind, %error, "the watch failed; retrying");
                }
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
        if changes.send(change).await.is_err() {
            return;
        }
    }
}
