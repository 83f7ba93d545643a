//! Applies a change to the cache, and turns it into queued work, metrics and Events.
//!
//! A reconciler's own reads and writes pass through here too, but do not wake its object again. When the watch
//! echoes them they are no longer a change.

use std::time::Duration;

use super::cache::{Change, Entry, Put};
use super::context::Context;
use super::job::Pool;
use super::key::{Key, Kind};
use super::options::CONFIG_NAME;
use super::queue::Work;
use super::summary::{Summarize, Summary};
use crate::api::labels;

/// Lets a burst of changes, such as a sync of thousands of Backups, share one expiry pass.
const EXPIRY_DELAY: Duration = Duration::from_millis(500);

impl Context {
    pub fn apply_change(&mut self, change: Change) {
        match change {
            Change::Put(key, entry) => self.put(&key, *entry),
            Change::Remove { key, uid } => {
                if self.cache.get(&key).is_some_and(|entry| entry.uid == uid) {
                    self.forget(&key);
                }
            }
            Change::Listing(kind) => self.cache.mark_unconfirmed(kind),
            Change::Listed(kind) => self.cache.unconfirmed(kind).iter().for_each(|key| self.forget(key)),
        }
    }

    pub fn remember(&mut self, object: &impl Summarize) {
        self.put(&object.key(), Entry::of(object));
    }

    pub fn forget(&mut self, key: &Key) {
        if self.cache.get(key).is_none() {
            return;
        }
        self.wake_owner(key);
        self.wake_dependents(key);
        let pool = self.pool_of_job(key);
        self.cache.remove(key);
        self.after_change(key, pool);
    }

    fn put(&mut self, key: &Key, entry: Entry) {
        let old = match self.cache.put(key.clone(), entry) {
            Put::Unchanged => return,
            Put::Added => None,
            Put::Replaced(old) => Some(old),
        };
        if let (true, Some(new)) = (self.leading, self.cache.summary(key)) {
            self.metrics.count(key, old.as_ref(), new, &self.cache);
            self.announce_change(key, old.as_ref(), new);
        }
        self.wake_owner(key);
        self.wake_dependents(key);
        self.after_change(key, self.pool_of_job(key));
    }

    fn after_change(&mut self, key: &Key, pool: Option<Pool>) {
        self.gauges_stale = true;
        if let Some(pool) = pool.or_else(|| (key.kind == Kind::Tenant).then(|| Pool::Tenant(key.name.clone()))) {
            self.wake_waiting(&pool);
        }
        if key.kind == Kind::Config {
            let mut options = self.flags.clone();
            if let Some(Summary::Config(config)) = self.cache.summary(&Kind::Config.named(CONFIG_NAME)) {
                options.override_with(config);
            }
            if options != self.options {
                self.options = options;
                self.wake_all();
            }
        }
    }

    fn pool_of_job(&self, key: &Key) -> Option<Pool> {
        match self.cache.summary(key)? {
            Summary::Job(job) => job.pool.clone(),
            Summary::Pod(pod) if pod.held_by_sidecar => self.pool_of_job(&Kind::Job.named(&pod.job)),
            _ => None,
        }
    }

    /// Wakes the object, or for a Job or pod, the object that it works for.
    fn wake_owner(&mut self, key: &Key) {
        let owner = match self.cache.summary(key) {
            Some(Summary::Job(job)) => job.object.clone(),
            Some(Summary::Pod(pod)) => pod.object.clone(),
            _ => Some(key.clone()),
        };
        if let Some(key) = owner.filter(|key| self.current.as_ref() != Some(key)) {
            self.wake(&key, Duration::ZERO);
        }
    }

    pub fn wake_all(&mut self) {
        for key in self.cache.by_age().into_iter().filter(|key| key.kind.is_custom_resource()) {
            self.wake(&key, Duration::ZERO);
        }
        self.queue.add(Work::Expiry, EXPIRY_DELAY);
    }

    fn wake_dependents(&mut self, key: &Key) {
        use Kind::{Backup, BackupStorageLocation, Config, DeleteBackupRequest, Restore, RestoreTest, Schedule};
        let kinds = [Backup, Restore, RestoreTest, Schedule, BackupStorageLocation, DeleteBackupRequest, Kind::Tenant];
        if kinds.contains(&key.kind) {
            self.queue.add(Work::Expiry, EXPIRY_DELAY);
        }
        let dependents = match (key.kind, self.cache.run(key)) {
            // A Schedule may be waiting for this backup or test to end.
            (Backup | RestoreTest, Some(run)) if !run.synced => self.schedules_labelled(&run.schedule),
            (BackupStorageLocation, _) => {
                let readers = self.cache.of_kind(Config).chain(self.cache.of_kind(Kind::BackupRepository));
                readers.map(|(key, _)| key.clone()).collect()
            }
            _ => Vec::new(),
        };
        dependents.iter().for_each(|key| self.wake(key, Duration::ZERO));
    }

    fn schedules_labelled(&self, label: &str) -> Vec<Key> {
        let schedules = self.cache.of_kind(Kind::Schedule).map(|(key, _)| key);
        schedules.filter(|key| labels::value(&key.name) == label).cloned().collect()
    }
}
