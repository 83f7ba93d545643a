//! Counters that the work bumps freely, and that reach the status about once a second.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::api;
use crate::threads::lock;

#[derive(Clone, Default)]
pub(crate) struct Progress {
    counts: Arc<Mutex<api::Progress>>,
    /// Why each thing that the run waits for has yet to start.
    waits: Arc<Mutex<BTreeMap<String, String>>>,
}

/// One of a run's waits. It is shown for as long as it has a reason and is not dropped.
pub(crate) struct Waiting {
    progress: Progress,
    what: String,
}

impl Waiting {
    pub fn because(&self, reason: Option<&str>) {
        let mut waits = lock(&self.progress.waits);
        match reason {
            Some(reason) => waits.insert(self.what.clone(), reason.to_owned()),
            None => waits.remove(&self.what),
        };
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.because(None);
    }
}

impl Progress {
    fn lock(&self) -> MutexGuard<'_, api::Progress> {
        lock(&self.counts)
    }

    pub fn add_total(&self, items: u64) {
        self.lock().total_items += items;
    }

    pub fn set_total(&self, items: u64) {
        self.lock().total_items = items;
    }

    pub fn add_backed_up(&self, items: u64) {
        self.lock().items_backed_up += items;
    }

    pub fn add_restored(&self, items: u64) {
        self.lock().items_restored += items;
    }

    /// Sets the bytes of volume data, over all volumes.
    pub fn bytes(&self, done: u64, total: u64) {
        let mut progress = self.lock();
        (progress.bytes_done, progress.total_bytes) = (done, total);
    }

    pub fn waiting_for(&self, what: String) -> Waiting {
        Waiting { progress: self.clone(), what }
    }

    pub fn get(&self) -> api::Progress {
        let first = lock(&self.waits).first_key_value().map(|(what, why)| api::clip(&format!("{what}: {why}"), 1024));
        api::Progress { waiting_for: first.unwrap_or_default(), ..self.lock().clone() }
    }
}
