//! What a reconciler works with: the cache, the queue, and requests whose replies go straight into the cache.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::Options;
use super::job::Launcher;
use super::metrics::Metrics;
use super::object::{Key, Kind, Object};
use super::queue::{Line, Queue, Work};
use super::watch::Health;
use super::world::World;
use crate::cluster::Cluster;
use crate::json::merge_patch;

pub(super) struct Context {
    pub cluster: Cluster,
    pub namespace: String,
    /// The flags as they were given.
    pub flags: Options,
    /// The flags with the Config's overrides.
    pub options: Options,
    pub world: World,
    pub queue: Queue,
    pub line: Line,
    pub launcher: Launcher,
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    /// The object being reconciled.
    pub current: Option<Key>,
    /// When its turn began. Jobs are judged by this, so that none is deleted as stuck before its run has the cause.
    pub began: Timestamp,
    /// Whether that object asked for a slot and found none. Otherwise it has no more need of its place in line.
    pub turned_away: bool,
    /// Only the leader reconciles, counts and emits Events.
    pub leading: bool,
    /// The cache has changed since the gauges were last computed.
    pub gauges_stale: bool,
}

/// The HTTP status with which the API server refused a request.
pub(super) fn refusal(error: &anyhow::Error) -> Option<(u16, &str)> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some((status.code, &status.message)),
        _ => None,
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

pub(super) fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// `time + period`, or the end of time.
pub(super) fn after(time: Timestamp, period: Duration) -> Timestamp {
    time.checked_add(period).unwrap_or(Timestamp::MAX)
}

impl Context {
    pub fn new(cluster: Cluster, namespace: String, options: Options, launcher: Launcher) -> Self {
        Self {
            cluster,
            namespace,
            flags: options.clone(),
            options,
            world: World::default(),
            queue: Queue::default(),
            line: Line::default(),
            launcher,
            metrics: Arc::new(Metrics::new()),
            health: Arc::default(),
            current: None,
            began: Timestamp::now(),
            turned_away: false,
            leading: false,
            gauges_stale: false,
        }
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.cluster.client(), &self.namespace, &kind.resource())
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

    /// Reads an object from the API server.
    pub async fn fetch(&mut self, key: &Key) -> Result<Option<Object>> {
        match self.api(key.kind).get(&key.name).await {
            Ok(object) => Ok(Some(self.remember(key.kind, object))),
            Err(error) if has_code(&error, 404) => {
                self.forget(key);
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("reading {key}")),
        }
    }

    pub async fn fetch_labelled(&mut self, kind: Kind, selector: &str) -> Result<()> {
        let list = self.api(kind).list(&ListParams::default().labels(selector)).await;
        for object in list.with_context(|| format!("listing {kind} objects"))? {
            self.remember(kind, object);
        }
        Ok(())
    }

    /// Returns false if the name is taken. Names are derived from their cause, so a repeat creates nothing.
    pub async fn create(&mut self, kind: Kind, json: Value) -> Result<bool> {
        let object: DynamicObject = serde_json::from_value(json)?;
        let key = kind.named(object.metadata.name.as_deref().unwrap_or_default());
        match self.api(kind).create(&PostParams::default(), &object).await {
            Ok(created) => {
                self.remember(kind, created);
                Ok(true)
            }
            Err(error) if has_code(&error, 409) => self.fetch(&key).await.map(|_| false),
            Err(error) => Err(error).with_context(|| format!("creating {key}")),
        }
    }

    /// Sends a merge patch, whatever has changed meanwhile.
    pub async fn patch(&mut self, key: &Key, patch: Value) -> Result<Object> {
        let reply = self.api(key.kind).patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        Ok(self.remember(key.kind, reply.with_context(|| format!("updating {key}"))?))
    }

    /// Sends a merge patch, which fails with a conflict unless `object` is still current.
    pub async fn update(&mut self, object: &mut Object, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = json!(object.meta.resource_version);
        *object = self.patch(&object.key, patch).await?;
        Ok(())
    }

    /// Edits the status, and writes it if that changed anything. Fails with a conflict unless `object` is current.
    pub async fn edit_status<S>(&mut self, object: &mut Object, edit: impl FnOnce(&mut S)) -> Result<()>
    where
        S: Serialize + DeserializeOwned + Default,
    {
        let mut status: S = serde_json::from_value(object.json["status"].clone()).unwrap_or_default();
        let old = json!(status);
        edit(&mut status);
        self.patch_status(object, merge_patch(&old, &json!(status))).await
    }

    pub async fn patch_status(&mut self, object: &mut Object, status: Value) -> Result<()> {
        if status.as_object().is_some_and(Map::is_empty) {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": object.meta.resource_version}, "status": status});
        let Key { kind, name } = &object.key;
        let reply = self.api(*kind).patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        *object = self.remember(*kind, reply.with_context(|| format!("updating the status of {}", object.key))?);
        Ok(())
    }

    /// Deletes the object that the cache knows under `key`, and never a newer one of that name.
    pub async fn delete(&mut self, key: &Key) -> Result<()> {
        let Some(entry) = self.world.get(key) else { return Ok(()) };
        let preconditions = Preconditions { uid: Some(entry.uid.clone()), resource_version: None };
        // Jobs orphan their pods unless told otherwise.
        let params = DeleteParams::background().preconditions(preconditions);
        match self.api(key.kind).delete(&key.name, &params).await {
            Err(error) if !has_code(&error, 404) => Err(error).with_context(|| format!("deleting {key}")),
            _ => Ok(()),
        }
    }
}
