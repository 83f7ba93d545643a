//! What a rollback does to its namespace beside the restore: stopping, pruning, starting and waiting.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::inventory::Inventory;
use super::readiness::Readiness;
use crate::api::BackupSpec;
use crate::archive::{ItemKey, Reader};
use crate::backup::Scope;
use crate::cluster::{Discovery, ResourceType, WriteOptions};
use crate::json::{self, merge_patch, set};
use crate::kinds::{PODS, PVCS};
use crate::restore::rules::managed_fields::MANAGER;
use crate::restore::rules::{sanitize, skip, stopped};
use crate::run::{Outcome, Run};
use crate::threads::blocking;
use crate::wait::{Wait, poll};

const WRITE: WriteOptions<'static> = WriteOptions { dry_run: false, field_manager: MANAGER, strict: false };
/// How often a change is tried on an object that others keep changing.
const ATTEMPTS: usize = 20;

pub(super) struct Namespace {
    run: Run,
    pub name: String,
    /// Every namespaced type that a restore can bring back.
    pub types: Vec<ResourceType>,
}

/// Pods, what makes them, and the PVCs that they mount.
pub(super) fn is_about_pods(resource: &str) -> bool {
    matches!(resource, PODS | PVCS) || stopped::TYPES.contains(&resource)
}

impl Namespace {
    pub fn new(run: &Run, name: &str, discovery: &Discovery) -> Self {
        let mut types = Scope::new(&BackupSpec::default(), discovery, "", HashSet::new()).types(discovery);
        types.retain(|of| of.namespaced && skip::whole_type(&of.id()).is_none());
        Self { run: run.clone(), name: name.to_owned(), types }
    }

    fn type_of(&self, key: &ItemKey) -> Result<&ResourceType> {
        let found = self.types.iter().find(|of| of.id() == key.resource);
        found.with_context(|| format!("the cluster does not serve {}", key.resource))
    }

    async fn get(&self, key: &ItemKey) -> Result<Option<Value>> {
        Ok(self.run.workloads.get(self.type_of(key)?, &self.name, &key.name).await?)
    }

    /// Whether the object is there, and not on its way out.
    pub async fn has(&self, key: &ItemKey) -> Result<bool> {
        Ok(self.get(key).await?.is_some_and(|live| live["metadata"]["deletionTimestamp"].is_null()))
    }

    /// Fails if one of the `required` types cannot be listed.
    pub async fn objects(&self, required: &BTreeSet<String>) -> Result<Inventory> {
        let is_required = |resource: &str| required.contains(resource);
        Inventory::of_cluster(&self.run.workloads, &self.name, &self.types, is_required).await
    }

    pub async fn workloads(&self) -> Result<Inventory> {
        let types: Vec<_> = self.types.iter().filter(|of| is_about_pods(&of.id())).cloned().collect();
        Inventory::of_cluster(&self.run.workloads, &self.name, &types, |_| true).await
    }

    pub async fn stop(&self, key: &ItemKey) -> Result<()> {
        self.edit(key, stopped::stop).await.with_context(|| format!("cannot stop {key}"))
    }

    pub async fn start(&self, key: &ItemKey) -> Result<()> {
        self.edit(key, stopped::start).await.with_context(|| format!("cannot start {key}"))
    }

    async fn edit(&self, key: &ItemKey, edit: fn(&str, &mut Value)) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let Some(live) = self.get(key).await? else { return Ok(()) };
            let mut edited = live.clone();
            edit(&key.resource, &mut edited);
            let mut patch = merge_patch(&live, &edited);
            set(&mut patch, "metadata", "resourceVersion", live["metadata"]["resourceVersion"].clone());
            match self.run.workloads.patch(self.type_of(key)?, &self.name, &key.name, &patch, WRITE).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                patched => return Ok(patched.map(drop)?),
            }
        }
        bail!("it was changed by somebody else {ATTEMPTS} times in a row")
    }

    /// Deletes the object that has `uid`, with what it owns, and no later one of its name.
    pub async fn delete(&self, key: &ItemKey, uid: &str, dry_run: bool) -> Result<()> {
        let same = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams { dry_run, ..DeleteParams::background().preconditions(same) };
        let api = self.run.workloads.dynamic_api(self.type_of(key)?.clone(), &self.name);
        Ok(api.delete_with(&key.name, &params).await?)
    }

    /// Waits for deleted objects, whose names, ports and quota the restore may need.
    pub async fn await_gone(&self, deleted: &BTreeMap<ItemKey, String>) -> Result<()> {
        let look = || async {
            for (key, uid) in deleted {
                if let Some(live) = self.get(key).await?.filter(|live| json::uid(live) == uid) {
                    return Ok(Wait::Not(format!("{key} has the finalizers {}", live["metadata"]["finalizers"])));
                }
            }
            Ok(Wait::Done(()))
        };
        poll("the pruned objects to go", self.run.settings.resource_timeout.get(), &self.run.cancel, look).await
    }

    /// Makes a bare pod again from a backup, unless it is there. It goes on after a cancel, which it then cleans up for.
    pub async fn recreate_pod(&self, key: &ItemKey, archive: &Reader) -> Result<()> {
        let (archive, wanted) = (archive.clone(), key.clone());
        let Some(entry) = blocking(move || archive.get(&wanted)).await? else { return Ok(()) };
        let pods = self.run.workloads.api::<Pod>(&self.name);
        let look = || async {
            Ok(match pods.get(&key.name).await? {
                Some(pod) if pod.metadata.deletion_timestamp.is_some() => Wait::Not("it is terminating".to_owned()),
                found => Wait::Done(found.is_some()),
            })
        };
        let limit = self.run.settings.resource_timeout.get();
        if poll(&format!("the old {key} to go"), limit, &CancellationToken::new(), look).await? {
            return Ok(());
        }
        let mut pod = json::parse(&entry.json)?;
        sanitize::apply(PODS, &mut pod, false);
        loop {
            match self.run.workloads.create(self.type_of(key)?, &self.name, &pod, WRITE).await {
                Err(error) if error.code == 422 && sanitize::drop_injected(&mut pod, &error.message) => {}
                Err(error) if !error.is_already_exists() => {
                    return Err(error).with_context(|| format!("cannot create {key} again"));
                }
                _ => return Ok(()),
            }
        }
    }

    /// Reports those of `expected` that do not become ready. It fails only if the run is stopped, or cannot look.
    pub async fn await_ready(&self, expected: &BTreeSet<ItemKey>) -> Result<()> {
        let (limit, started) = (self.run.settings.resource_timeout, tokio::time::Instant::now());
        let waiting = self.run.progress.waiting_for("the workloads".to_owned());
        let look = || async {
            let live = self.workloads().await?;
            let mut late = Vec::new();
            for key in expected {
                if let Some(Readiness::Waiting(why)) = live.get(key).map(|object| &object.readiness) {
                    late.push((key.clone(), why.clone()));
                }
            }
            waiting.because(late.first().map(|(key, why)| format!("{key}: {why}")).as_deref());
            Ok(if late.is_empty() || started.elapsed() > limit.get() {
                Wait::Done(late)
            } else {
                Wait::Not(String::new())
            })
        };
        if expected.is_empty() {
            return Ok(());
        }
        for (key, why) in poll("the workloads", limit.get().saturating_mul(2), &self.run.cancel, look).await? {
            let message = format!("it was not ready within {limit} (--resource-timeout): {why}");
            self.run.report.item(&key, Outcome::Error, message);
        }
        Ok(())
    }
}
