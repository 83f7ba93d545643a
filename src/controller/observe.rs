//! Turns a change in the cache into work, counts and Events.
//!
//! A reconciler's own reads and writes pass through here too, but do not wake its object again. When the watch
//! echoes them they are no longer a change.

use std::time::Duration;

use kube::api::{Api, ApiResource, DynamicObject, PostParams};
use serde_json::json;

use super::context::Context;
use super::job::Pool;
use super::object::{Key, Kind, Object, name_prefix};
use super::queue::Work;
use super::reconcile::config;
use super::view::View;
use super::world::{Change, Entry, Put};
use crate::api::{self, Phase, labels};

/// Lets a burst of changes, such as a sync of thousands of Backups, share one expiry pass.
const EXPIRY_DELAY: Duration = Duration::from_millis(500);

impl Context {
    pub fn observe(&mut self, change: Change) {
        match change {
            Change::Put(key, entry) => self.put(&key, *entry),
            Change::Remove { key, uid } => {
                if self.world.get(&key).is_some_and(|entry| entry.uid == uid) {
                    self.forget(&key);
                }
            }
            Change::Listing(kind) => self.world.doubt(kind),
            Change::Listed(kind) => self.world.unconfirmed(kind).iter().for_each(|key| self.forget(key)),
        }
    }

    pub fn remember(&mut self, kind: Kind, object: DynamicObject) -> Object {
        let object = Object::new(kind, object);
        self.put(&object.key, Entry::of(&object));
        object
    }

    pub fn forget(&mut self, key: &Key) {
        if self.world.get(key).is_none() {
            return;
        }
        self.wake_concerned(key);
        self.wake_dependents(key);
        let pool = self.pool_of_job(key);
        self.world.remove(key);
        self.after_change(key, pool);
    }

    fn put(&mut self, key: &Key, entry: Entry) {
        let old = match self.world.put(key.clone(), entry) {
            Put::Unchanged => return,
            Put::Added => None,
            Put::Replaced(old) => Some(old),
        };
        if let (true, Some(new)) = (self.leading, self.world.view(key)) {
            self.metrics.count(key, old.as_ref(), new, &self.world);
            self.announce(key, old.as_ref(), new);
        }
        self.wake_concerned(key);
        self.wake_dependents(key);
        self.after_change(key, self.pool_of_job(key));
    }

    fn after_change(&mut self, key: &Key, pool: Option<Pool>) {
        self.gauges_stale = true;
        if let Some(pool) = pool {
            self.wake_next_in_line(&pool);
        }
        if key.kind == Kind::Config {
            let options = config::override_flags(&self.flags, &self.world);
            if options != self.options {
                self.options = options;
                self.wake_all();
            }
        }
    }

    fn pool_of_job(&self, key: &Key) -> Option<Pool> {
        match self.world.view(key)? {
            View::Job(job) => job.pool.clone(),
            _ => None,
        }
    }

    /// Wakes the object, or for a Job or pod, the object that it works for.
    fn wake_concerned(&mut self, key: &Key) {
        let concerned = match self.world.view(key) {
            Some(View::Job(job)) => job.object.clone(),
            Some(View::Pod(pod)) => pod.object.clone(),
            _ => Some(key.clone()),
        };
        if let Some(key) = concerned.filter(|key| self.current.as_ref() != Some(key)) {
            self.wake(&key, Duration::ZERO);
        }
    }

    pub fn wake_all(&mut self) {
        for key in self.world.by_age().into_iter().filter(|key| !key.kind.is_workload()) {
            self.wake(&key, Duration::ZERO);
        }
        self.queue.add(Work::Expiry, EXPIRY_DELAY);
    }

    fn wake_dependents(&mut self, key: &Key) {
        use Kind::{Backup, Config, Deletion, Location, Restore, Schedule};
        if matches!(key.kind, Backup | Restore | Schedule | Location | Deletion) {
            self.queue.add(Work::Expiry, EXPIRY_DELAY);
        }
        let dependents = match (key.kind, self.world.run(key)) {
            // A Schedule may be waiting for this backup to end.
            (Backup, Some(run)) if !run.synced => self.schedules_labelled(&run.schedule),
            (Location, _) => {
                let readers = self.world.of_kind(Config).chain(self.world.of_kind(Kind::Repository));
                readers.map(|(key, _)| key.clone()).collect()
            }
            _ => Vec::new(),
        };
        dependents.iter().for_each(|key| self.wake(key, Duration::ZERO));
    }

    fn schedules_labelled(&self, label: &str) -> Vec<Key> {
        let schedules = self.world.of_kind(Kind::Schedule).map(|(key, _)| key);
        schedules.filter(|key| labels::value(&key.name) == label).cloned().collect()
    }

    fn announce(&self, key: &Key, old: Option<&View>, new: &View) {
        match (old, new) {
            (Some(View::Run(old)), View::Run(new)) if old.phase != new.phase && !new.synced => {
                let note = match &new.totals {
                    Some(totals) if new.is_stored() => {
                        format!("{} items, {} errors, {} warnings", totals.items, totals.errors, totals.warnings)
                    }
                    Some(totals) if !totals.cause.is_empty() => totals.cause.clone(),
                    _ => format!("the phase is {}", new.phase),
                };
                let failed = matches!(
                    new.phase,
                    Phase::PartiallyFailed | Phase::Failed | Phase::FailedValidation | Phase::Missing
                );
                self.event(key, failed, new.phase.as_str(), &note);
            }
            (Some(View::Run(old)), View::Run(new)) if new.damaged && !old.damaged => {
                self.event(
                    key,
                    true,
                    api::condition::DAMAGED,
                    "stored data is lost or corrupt; `ark backup describe` says which",
                );
            }
            (Some(View::Location(old)), View::Location(new)) if old.phase != new.phase => {
                let failed = new.phase == api::LocationPhase::Unavailable;
                self.event(key, failed, new.phase.as_str(), &format!("the location is {}", new.phase));
            }
            _ => {}
        }
    }

    /// Logs a line and emits it as an Event, without waiting: Events are a courtesy.
    pub fn event(&self, key: &Key, warning: bool, reason: &str, note: &str) {
        if warning {
            tracing::warn!(parent: None, object = %key, reason, "{note}");
        } else {
            tracing::info!(parent: None, object = %key, reason, "{note}");
        }
        let (resource, now) = (key.kind.resource(), api::now());
        let events = ApiResource::erase::<k8s_openapi::api::core::v1::Event>(&());
        let name = format!("{}.{:016x}", name_prefix(&key.name, 200), rand::random::<u64>());
        let event = DynamicObject::new(&name, &events).data(json!({
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": self.namespace,
                "name": key.name,
                "uid": self.world.get(key).map(|entry| &entry.uid),
            },
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": api::clip(note, 1024),
            "source": {"component": "ark-server"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }));
        let api: Api<DynamicObject> = Api::namespaced_with(self.cluster.client(), &self.namespace, &events);
        tokio::spawn(async move {
            if let Err(error) = api.create(&PostParams::default(), &event).await {
                tracing::debug!(event = name, %error, "the Event was not recorded");
            }
        });
    }
}
