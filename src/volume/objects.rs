//! The few kinds that volume work touches, as raw JSON.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::api;
use crate::cluster::{Cluster, ListOptions, ResourceType, WriteOptions};
use crate::json;
use crate::wait::{Wait, poll};

const DELETION_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Node,
    Pod,
    Claim,
    Volume,
    Secret,
    ConfigMap,
    Job,
    Lease,
    LimitRange,
    RuntimeClass,
    Snapshot,
    SnapshotContent,
    SnapshotClass,
    PodVolumeBackup,
    PodVolumeRestore,
    Repository,
    Location,
    SnapshotLocation,
}

impl Kind {
    pub(super) fn resource(self) -> ResourceType {
        let (group, kind, namespaced) = match self {
            Self::Node => ("", "Node", false),
            Self::Pod => ("", "Pod", true),
            Self::Claim => ("", "PersistentVolumeClaim", true),
            Self::Volume => ("", "PersistentVolume", false),
            Self::Secret => ("", "Secret", true),
            Self::ConfigMap => ("", "ConfigMap", true),
            Self::Job => ("batch", "Job", true),
            Self::Lease => ("coordination.k8s.io", "Lease", true),
            Self::LimitRange => ("", "LimitRange", true),
            Self::RuntimeClass => ("node.k8s.io", "RuntimeClass", false),
            Self::Snapshot => (super::csi::GROUP, "VolumeSnapshot", true),
            Self::SnapshotContent => (super::csi::GROUP, "VolumeSnapshotContent", false),
            Self::SnapshotClass => (super::csi::GROUP, "VolumeSnapshotClass", false),
            Self::PodVolumeBackup => (api::GROUP, "PodVolumeBackup", true),
            Self::PodVolumeRestore => (api::GROUP, "PodVolumeRestore", true),
            Self::Repository => (api::GROUP, "BackupRepository", true),
            Self::Location => (api::GROUP, "BackupStorageLocation", true),
            Self::SnapshotLocation => (api::GROUP, "VolumeSnapshotLocation", true),
        };
        ResourceType { namespaced, ..ResourceType::from_kind(&format!("{group}/v1"), kind) }
    }
}

/// One kind in one namespace, or with an empty one, across the cluster.
pub(super) struct Objects {
    cluster: Cluster,
    resource: ResourceType,
    namespace: String,
}

impl Objects {
    pub(super) fn new(cluster: &Cluster, kind: Kind, namespace: &str) -> Self {
        let resource = kind.resource();
        let namespace = if resource.namespaced { namespace } else { "" }.to_owned();
        Self { cluster: cluster.clone(), resource, namespace }
    }

    /// Another kind, in the same namespace.
    pub(super) fn of(&self, kind: Kind) -> Self {
        Self::new(&self.cluster, kind, &self.namespace)
    }

    /// The same kind, in the namespace of `object`.
    pub(super) fn beside(&self, object: &Value) -> Self {
        let namespace = json::namespace(object).to_owned();
        Self { cluster: self.cluster.clone(), resource: self.resource.clone(), namespace }
    }

    fn cannot(&self, verb: &str, name: &str) -> String {
        format!("cannot {verb} {} {name}", self.resource.kind)
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Value>> {
        if name.is_empty() {
            return Ok(None);
        }
        self.cluster.get(&self.resource, &self.namespace, name).await.with_context(|| self.cannot("read", name))
    }

    pub(super) async fn require(&self, name: &str) -> Result<Value> {
        self.get(name).await?.with_context(|| format!("{} {name:?} does not exist", self.resource.kind))
    }

    /// Waits until the object differs from `seen`, or for `limit`.
    pub(super) async fn await_change(&self, seen: &Value, limit: Duration) {
        tokio::time::timeout(limit, self.cluster.changed(&self.resource, seen)).await.ok();
    }

    /// A kind that the cluster does not serve has no objects.
    pub(super) async fn list(&self, selector: &str) -> Result<Vec<Value>> {
        self.list_where(selector, |_| true).await
    }

    pub(super) async fn list_where(&self, selector: &str, wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let options = ListOptions { label_selector: selector.to_owned(), ..ListOptions::default() };
        let mut pages = self.cluster.list(&self.resource, &self.namespace, options);
        let mut found = Vec::new();
        loop {
            let page = match pages.next_page().await {
                Err(error) if error.is_not_found() => None,
                page => page.with_context(|| format!("cannot list {}", self.resource.plural))?,
            };
            let Some(page) = page else { return Ok(found) };
            for object in page {
                found.extend(Some(object.value()?).filter(&wanted));
            }
        }
    }

    /// Creates the object, or returns the one that has its name.
    pub(super) async fn ensure(&self, mut object: Value) -> Result<Value> {
        json::set(&mut object, "", "apiVersion", self.resource.api_version());
        json::set(&mut object, "", "kind", self.resource.kind.as_str());
        let name = json::name(&object);
        match self.cluster.create(&self.resource, &self.namespace, &object, WriteOptions::default()).await {
            Err(error) if error.is_already_exists() => self.require(name).await,
            Err(error) if error.is_not_found() && !self.resource.group.is_empty() => {
                bail!("{}: the cluster does not serve {}", self.cannot("create", name), self.resource.id())
            }
            created => created.with_context(|| self.cannot("create", name)),
        }
    }

    /// A merge patch. An object that is gone needs none.
    pub(super) async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        let options = WriteOptions::default();
        match self.cluster.patch(&self.resource, &self.namespace, name, &patch, options).await {
            Err(error) if !error.is_not_found() => Err(error).with_context(|| self.cannot("change", name)),
            _ => Ok(()),
        }
    }

    pub(super) async fn patch_status(&self, name: &str, patch: Value) -> Result<()> {
        let path = self.resource.path(&self.namespace, name) + "/status";
        let sent =
            self.cluster.send(http::Method::PATCH, &path, "application/merge-patch+json", patch.to_string()).await;
        sent.map(drop).with_context(|| self.cannot("write the status of", name))
    }

    pub(super) async fn add_ephemeral_container(&self, pod: &super::mount::Pod, container: Value) -> Result<()> {
        let path = self.resource.path(&self.namespace, &pod.name) + "/ephemeralcontainers";
        let patch = serde_json::json!({"metadata": {"uid": pod.uid}, "spec": {"ephemeralContainers": [container]}});
        let sent =
            self.cluster.send(http::Method::PATCH, &path, "application/strategic-merge-patch+json", patch.to_string());
        sent.await.map(drop).with_context(|| self.cannot("add an ephemeral container to", &pod.name))
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        self.cluster.delete(&self.resource, &self.namespace, name).await.with_context(|| self.cannot("delete", name))
    }

    /// Cleaning up goes on after a cancel, so this ignores one.
    pub(super) async fn delete_and_wait(&self, name: &str) -> Result<()> {
        self.delete(name).await?;
        poll(&format!("{} {name} to go", self.resource.kind), DELETION_LIMIT, &CancellationToken::new(), || async {
            Ok(match self.get(name).await? {
                None => Wait::Done(()),
                Some(object) => Wait::Not(format!("its finalizers are {}", object["metadata"]["finalizers"])),
            })
        })
        .await
    }
}
