//! The state that all reconcilers share, and how they ask to run again.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::cache::Cache;
use super::health::Health;
use super::job::{Launcher, Pool, WaitList};
use super::key::Key;
use super::metrics::Metrics;
use super::options::Options;
use super::queue::{Queue, Work};
use crate::cluster::Cluster;

pub(super) struct Context {
    pub cluster: Cluster,
    pub namespace: String,
    /// The flags as they were given.
    pub flags: Options,
    /// The flags with the Config's overrides.
    pub options: Options,
    pub cache: Cache,
    pub queue: Queue,
    pub waiting: WaitList,
    pub launcher: Launcher,
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    /// The object being reconciled.
    pub current: Option<Key>,
    /// When its reconcile started. Job timeouts use this, so that no Job is deleted before its run records the cause.
    pub started_at: Timestamp,
    /// Whether that object asked for a slot and found none. Otherwise it leaves the wait list.
    pub waits_for_slot: bool,
    /// Only the leader reconciles, counts and emits Events.
    pub leading: bool,
    /// The cache has changed since the gauges were last computed.
    pub gauges_stale: bool,
}

pub(super) fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

impl Context {
    pub fn new(cluster: Cluster, namespace: String, options: Options, launcher: Launcher) -> Self {
        Self {
            cluster,
            namespace,
            flags: options.clone(),
            options,
            cache: Cache::default(),
            queue: Queue::default(),
            waiting: WaitList::default(),
            launcher,
            metrics: Arc::new(Metrics::new()),
            health: Arc::default(),
            current: None,
            started_at: Timestamp::now(),
            waits_for_slot: false,
            leading: false,
            gauges_stale: false,
        }
    }

    pub fn wake(&mut self, key: &Key, delay: Duration) {
        self.queue.add(Work::Object(key.clone()), delay);
    }

    /// Whether `time` has come. If not, `key` is reconciled again when it does.
    pub fn is_due(&mut self, key: &Key, time: Timestamp) -> bool {
        let wait = until(time);
        if !wait.is_zero() {
            self.wake(key, wait);
        }
        wait.is_zero()
    }

    /// Whether `key` may launch a Job in `pool` now. If not, it is reconciled again when a slot is free for it.
    pub fn request_slot(&mut self, key: &Key, pool: &Pool, urgent: bool) -> bool {
        self.waiting.join(key, pool, urgent);
        let admitted = self.next_in_line(pool).contains(key);
        (self.waits_for_slot, self.gauges_stale) = (!admitted, true);
        admitted
    }

    pub fn leave_wait_list(&mut self, key: &Key) {
        if let Some(pool) = self.waiting.leave(key) {
            self.gauges_stale = true;
            self.wake_waiting(&pool);
        }
    }

    /// Wakes as many waiting objects as `pool` has free slots.
    pub fn wake_waiting(&mut self, pool: &Pool) {
        self.next_in_line(pool).iter().for_each(|key| self.wake(key, Duration::ZERO));
    }

    /// The waiting objects that there are slots for. For a tenant's pool, those of all tenants.
    fn next_in_line(&self, pool: &Pool) -> Vec<Key> {
        let busy = self.cache.jobs().filter(|(name, job)| job.end.is_none() && !self.cache.is_held_by_sidecar(name));
        let busy: Vec<_> = busy.filter_map(|(_, job)| job.pool.as_ref()).collect();
        let free = |pool: &Pool| self.limit(pool).saturating_sub(busy.iter().filter(|other| **other == pool).count());
        if !matches!(pool, Pool::Tenant(_)) {
            return self.waiting.of(pool).take(free(pool)).cloned().collect();
        }
        let taken = busy.iter().filter(|pool| matches!(pool, Pool::Tenant(_))).count();
        let shared = usize::from(self.options.max_tenant_jobs).saturating_sub(taken);
        self.waiting.of_tenants(free).into_iter().take(shared).cloned().collect()
    }

    fn limit(&self, pool: &Pool) -> usize {
        usize::from(match pool {
            Pool::Runs | Pool::Maintenance => self.options.max_concurrent_jobs,
            Pool::Tests => 1,
            Pool::Node { .. } => self.options.settings.max_movers_per_node,
            Pool::Tenant(name) => self.cache.tenant(name).map_or(1, |tenant| tenant.limits.concurrent_runs.max(1)),
        })
    }

    pub fn compute_gauges(&mut self) {
        let backlog = self.leading.then(|| self.queue.backlog());
        self.metrics.compute_gauges(&self.cache, &self.options, self.waiting.of(&Pool::Runs).count(), backlog);
        self.gauges_stale = false;
    }
}
