//! The state of the watches, which the readiness and liveness probes report.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::key::Kind;
use crate::threads::lock;

/// A watch that reconnects reports nothing, so it counts as healthy once it has stopped failing for this long.
const QUIET: Duration = Duration::from_secs(8);
/// How long a watch may fail before a restart is worth trying.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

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
    pub fn fail(&self, kind: Kind, error: String) -> bool {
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
        self.failing_for(LONGEST_OUTAGE)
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
