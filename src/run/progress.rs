//! Counters that the work bumps freely, and that reach the status about once a second.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::api;
use crate::threads::lock;

#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<api::Progress>>);

impl Progress {
    fn lock(&self) -> MutexGuard<'_, api::Progress> {
        lock(&self.0)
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

    pub fn get(&self) -> api::Progress {
        self.lock().clone()
    }
}
