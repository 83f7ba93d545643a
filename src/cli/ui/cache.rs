//! What pages have read lately. It is read in the background, so no page waits long and none repeats the work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};

use crate::threads::lock;

/// How long a page waits for a value before it says that it is waiting.
const WAIT: Duration = Duration::from_secs(2);
/// How long it waits for a newer value than one it has.
const WAIT_FOR_NEWER: Duration = Duration::from_millis(300);
/// For how long past its age limit a value is shown while it is read again.
const GRACE: Duration = Duration::from_secs(60);
/// Long enough for a waiting page to come back and see it.
const ERROR_LIFE: Duration = Duration::from_secs(3);

/// The value is still being read. The page is to be asked for again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Pending(pub &'static str);

pub(super) struct Cache<V> {
    /// What a page says while it waits.
    waiting: &'static str,
    capacity: usize,
    max_age: Duration,
    /// The one used last is last.
    slots: Mutex<Vec<(String, Arc<Slot<V>>)>>,
}

struct Slot<V> {
    state: Mutex<State<V>>,
    loaded: Condvar,
}

struct State<V> {
    /// With the time until which it is fresh.
    outcome: Option<(Instant, Result<Arc<V>, String>)>,
    loading: bool,
}

impl<V: Send + Sync + 'static> Cache<V> {
    pub(super) fn new(waiting: &'static str, capacity: usize, max_age: Duration) -> Self {
        Self { waiting, capacity, max_age, slots: Mutex::default() }
    }

    /// Fails with [`Pending`] if `load` takes long. A failure replaces the old value, which would else pass for new.
    pub(super) fn get(&self, key: &str, load: impl FnOnce() -> Result<V> + Send + 'static) -> Result<Arc<V>> {
        let slot = self.slot(key);
        let mut state = lock(&slot.state);
        let now = Instant::now();
        if state.outcome.as_ref().is_none_or(|(until, _)| *until <= now) {
            state.outcome.take_if(|(until, outcome)| outcome.is_err() || *until + GRACE <= now);
            if !state.loading {
                let (slot, max_age) = (slot.clone(), self.max_age);
                std::thread::Builder::new().spawn(move || slot.fill(max_age, load)).context("cannot start a thread")?;
                state.loading = true;
            }
            let wait = if state.outcome.is_some() { WAIT_FOR_NEWER } else { WAIT };
            let waited = slot.loaded.wait_timeout_while(state, wait, |state| state.loading);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        match &state.outcome {
            Some((_, outcome)) => outcome.clone().map_err(|error| anyhow!(error)),
            None => Err(Pending(self.waiting).into()),
        }
    }

    /// Also forgets what is being read, which may be from before a change.
    pub(super) fn clear(&self) {
        lock(&self.slots).clear();
    }

    fn slot(&self, key: &str) -> Arc<Slot<V>> {
        let mut slots = lock(&self.slots);
        let slot = match slots.iter().position(|(name, _)| name == key) {
            Some(at) => slots.remove(at).1,
            None => {
                Arc::new(Slot { state: Mutex::new(State { outcome: None, loading: false }), loaded: Condvar::new() })
            }
        };
        if slots.len() >= self.capacity
            && let Some(at) = slots.iter().position(|(_, slot)| !lock(&slot.state).loading)
        {
            slots.remove(at);
        }
        slots.push((key.to_owned(), slot.clone()));
        slot
    }
}

impl<V> Slot<V> {
    fn fill(&self, max_age: Duration, load: impl FnOnce() -> Result<V>) {
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|_| Err(anyhow!("reading it broke off")));
        // What is costly is read less often.
        let life = if outcome.is_ok() { max_age.max(start.elapsed() * 4) } else { ERROR_LIFE };
        let outcome = outcome.map(Arc::new).map_err(|error| format!("{error:#}"));
        *lock(&self.state) = State { outcome: Some((Instant::now() + life, outcome)), loading: false };
        self.loaded.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(cache: &Cache<u8>, key: &str, value: u8) -> u8 {
        loop {
            if let Ok(found) = cache.get(key, move || Ok(value)) {
                return *found;
            }
        }
    }

    #[test]
    fn a_slow_value_is_pending_and_read_once() {
        let cache = Cache::new("waiting", 1, Duration::from_secs(3600));
        let (release, released) = std::sync::mpsc::channel();
        assert!(cache.get("a", move || Ok(released.recv()?)).unwrap_err().is::<Pending>());
        release.send(1).unwrap();
        assert_eq!(settled(&cache, "a", 2), 1);
        assert_eq!(settled(&cache, "b", 3), 3);
        assert_eq!(settled(&cache, "a", 4), 4);
        cache.clear();
        assert_eq!(settled(&cache, "a", 5), 5);
    }

    #[test]
    fn a_failure_replaces_the_old_value() {
        let cache = Cache::new("waiting", 1, Duration::ZERO);
        settled(&cache, "a", 1);
        let error = std::iter::repeat_with(|| cache.get("a", || Err(anyhow!("down")))).find_map(Result::err);
        assert_eq!(error.unwrap().to_string(), "down");
    }
}
