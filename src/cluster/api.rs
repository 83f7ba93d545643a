//! Typed requests on one kind, under the same retry policy as the raw ones.
//!
//! A change is written as a function that edits the typed object, and is sent as a merge patch of what it edited. So a
//! misspelt field does not compile, and fields that the types do not know are left as they are.

use std::{fmt::Debug, marker::PhantomData, time::Duration};

use futures::{AsyncBufRead, StreamExt, stream::BoxStream};
use http::Method;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{EphemeralContainer, Pod, PodSpec},
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, LogParams, ObjectMeta, Portforwarder},
    core::DeserializeGuard,
    runtime::{WatchStreamExt, watcher},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    ApiError, Cluster, ListOptions, ResourceType, WriteOptions,
    request::{JSON, MERGE_PATCH},
    retry::retry,
};
use crate::{
    json,
    wait::{Wait, poll},
};

const MAX_CONFLICTS: usize = 50;
const DELETION_LIMIT: Duration = Duration::from_secs(120);

type Result<T> = std::result::Result<T, ApiError>;

/// The objects of kind `K` in one namespace, or across the cluster. Its errors say what was attempted.
pub(crate) struct Api<K> {
    cluster: Cluster,
    resource: ResourceType,
    namespace: String,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Api<K> {
    fn clone(&self) -> Self {
        self.cluster.api_of(self.resource.clone(), &self.namespace)
    }
}

impl Cluster {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        self.api_of(ResourceType::of::<K>(true), namespace)
    }

    /// For a cluster-scoped kind, or to list a namespaced one in all namespaces.
    pub fn api_all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        self.api_of(ResourceType::of::<K>(false), "")
    }

    /// For a kind that is known only at run time.
    pub fn dynamic_api(&self, resource: ResourceType, namespace: &str) -> Api<DynamicObject> {
        self.api_of(resource, namespace)
    }

    /// The resources and subresources that discovery lists for version `v1` of a group. Reading them needs no permission.
    pub async fn served_resources(&self, group: &str) -> Result<Vec<String>> {
        let found = self.get_path(&format!("/apis/{group}/v1")).await;
        let found = found.map_err(|error| error.during(format!("cannot discover {group}")))?.unwrap_or_default();
        Ok(json::list(&found, "resources").iter().map(|resource| json::text(resource, "name").to_owned()).collect())
    }

    fn api_of<K>(&self, resource: ResourceType, namespace: &str) -> Api<K> {
        Api { cluster: self.clone(), resource, namespace: namespace.to_owned(), kind: PhantomData }
    }
}

impl<K: Resource + DeserializeOwned> Api<K> {
    /// `None` if there is no such object.
    pub async fn get(&self, name: &str) -> Result<Option<K>> {
        // The path of an empty name is that of the whole list.
        if name.is_empty() {
            return Ok(None);
        }
        let body = self.cluster.get_raw(&self.resource, &self.namespace, name).await;
        body.and_then(|body| body.map(|body| self.parse(&body)).transpose()).map_err(self.failed("read", name))
    }

    /// The same for an object that must exist.
    pub async fn require(&self, name: &str) -> Result<K> {
        self.get(name).await?.ok_or_else(|| ApiError::not_found(&self.resource.kind, name))
    }

    /// The objects that match a label selector. A kind that the cluster does not serve gives a "not found".
    pub async fn list(&self, selector: &str) -> Result<Vec<K>> {
        self.list_where(ListOptions::labels(selector), |_| true).await
    }

    /// The same, but a kind that the cluster does not serve has no objects.
    pub async fn list_if_served(&self, selector: &str) -> Result<Vec<K>> {
        self.list(selector).await.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })
    }

    /// All objects but the malformed ones, which would otherwise stop the work on the others. They lack their
    /// `managedFields`, which take more memory than all the rest.
    pub async fn list_readable(&self) -> Result<Vec<K>> {
        let guarded = self.cluster.api_of::<DeserializeGuard<K>>(self.resource.clone(), &self.namespace);
        let trim = |mut object: K| {
            object.meta_mut().managed_fields = None;
            object
        };
        guarded.list_map(ListOptions::default(), |object| object.0.ok().map(trim)).await
    }

    /// Holds only the objects that are `wanted`, however many there are.
    pub async fn list_where(&self, options: ListOptions, wanted: impl Fn(&K) -> bool) -> Result<Vec<K>> {
        self.list_map(options, |object| wanted(&object).then_some(object)).await
    }

    /// Holds only what `pick` keeps of each object.
    pub async fn list_map<T>(&self, options: ListOptions, pick: impl Fn(K) -> Option<T>) -> Result<Vec<T>> {
        let (mut pages, mut found) = (self.cluster.list(&self.resource, &self.namespace, options), Vec::new());
        let listed = async {
            while let Some(page) = pages.next_page().await? {
                for object in page {
                    found.extend(pick(self.parse(&object.json)?));
                }
            }
            Ok(())
        };
        listed.await.map_err(|error: ApiError| error.during(format!("cannot list {}", self.resource.plural)))?;
        Ok(found)
    }

    /// Returns once the object differs from `seen`, or after `limit`.
    pub async fn await_change(&self, seen: &K, limit: Duration) {
        tokio::time::timeout(limit, self.cluster.changed(&self.resource, seen.meta())).await.ok();
    }

    /// Deletes an object, and in the background what it owns. One that is already gone is no error.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_with(name, &DeleteParams::background()).await
    }

    pub async fn delete_with(&self, name: &str, params: &DeleteParams) -> Result<()> {
        match self.cluster.send(Method::DELETE, &self.path(name), JSON, to_json(params)?.to_string()).await {
            Err(error) if !error.is_not_found() => Err(self.failed("delete", name)(error)),
            _ => Ok(()),
        }
    }

    /// Deletes the objects that match a label selector. A kind that the cluster does not serve has none.
    pub async fn delete_all(&self, selector: &str) -> Result<()> {
        let path = self.path("") + &super::query(&[("labelSelector", selector), ("propagationPolicy", "Background")]);
        match self.cluster.send(Method::DELETE, &path, JSON, "").await {
            Err(error) if !error.is_not_found() => Err(error.during(format!("cannot delete {}", self.resource.plural))),
            _ => Ok(()),
        }
    }

    /// Cleaning up goes on after a cancel, so this takes none.
    pub async fn delete_and_wait(&self, name: &str) -> anyhow::Result<()> {
        self.delete(name).await?;
        poll(&format!("{} {name} to go", self.resource.kind), DELETION_LIMIT, &CancellationToken::new(), || async {
            Ok(match self.get(name).await? {
                None => Wait::Done(()),
                Some(object) => Wait::Not(format!("its finalizers are {:?}", object.finalizers())),
            })
        })
        .await
    }

    fn path(&self, name: &str) -> String {
        self.resource.path(&self.namespace, name)
    }

    fn parse(&self, body: &[u8]) -> Result<K> {
        serde_json::from_slice(body).map_err(|error| match self.resource.kind.as_str() {
            "Secret" => ApiError::unreadable(&error),
            _ => ApiError::local(format!("the object is malformed: {error}")),
        })
    }

    fn failed(&self, action: &str, name: &str) -> impl FnOnce(ApiError) -> ApiError {
        move |error| error.during(format!("cannot {action} {} {name}", self.resource.kind))
    }
}

impl<K: Resource + Clone + DeserializeOwned + Serialize> Api<K> {
    pub async fn create(&self, object: &K) -> Result<K> {
        self.create_with(object, WriteOptions::default()).await
    }

    pub async fn create_with(&self, object: &K, options: WriteOptions<'_>) -> Result<K> {
        let path = self.path("") + &options.query();
        let body = self.cluster.send(Method::POST, &path, JSON, to_json(object)?.to_string()).await;
        body.and_then(|body| self.parse(&body)).map_err(self.failed("create", &object.name_any()))
    }

    /// Server-side apply. It takes over the fields that other managers have set.
    pub async fn apply(&self, object: &K, field_manager: &str) -> Result<K> {
        let (name, body) = (object.name_any(), to_json(object)?.to_string());
        let path = self.path(&name) + &super::query(&[("fieldManager", field_manager), ("force", "true")]);
        let body = self.cluster.send(Method::PATCH, &path, "application/apply-patch+yaml", body).await;
        body.and_then(|body| self.parse(&body)).map_err(self.failed("apply", &name))
    }

    /// Creates the object, or returns the one that has its name.
    pub async fn get_or_create(&self, object: &K) -> Result<K> {
        match self.create(object).await {
            Err(error) if error.is_already_exists() => self.require(&object.name_any()).await,
            created => created,
        }
    }

    /// Writes what `edit` changes in a copy of `seen`, and leaves alone what others have changed since.
    pub async fn patch(&self, seen: &K, edit: impl FnOnce(&mut K)) -> Result<K> {
        self.patch_with(seen, Patch::OBJECT, edit).await
    }

    /// The same for the status, or on the condition that the object is still as it was seen.
    pub async fn patch_with(&self, seen: &K, how: Patch, edit: impl FnOnce(&mut K)) -> Result<K> {
        let mut edited = seen.clone();
        edit(&mut edited);
        let (before, after) = (to_json(seen)?, to_json(&edited)?);
        if before == after {
            return Ok(edited);
        }
        let (mut patch, name) = (json::merge_patch(&before, &after), seen.name_any());
        if how.if_unchanged {
            json::set(&mut patch, "metadata", "resourceVersion", seen.resource_version());
        }
        let path = self.path(&name)
            + how.subresource
            + &WriteOptions { field_manager: how.field_manager, ..WriteOptions::default() }.query();
        let body = self.cluster.send(Method::PATCH, &path, MERGE_PATCH, patch.to_string()).await;
        body.and_then(|body| self.parse(&body)).map_err(self.failed("change", &name))
    }

    /// Sends a JSON patch. Unlike a merge patch, it can change one element of a list and leave the others alone.
    pub async fn json_patch(&self, name: &str, patch: &json_patch::Patch) -> Result<K> {
        let (path, patch) = (self.path(name), to_json(patch)?.to_string());
        let body = self.cluster.send(Method::PATCH, &path, "application/json-patch+json", patch).await;
        body.and_then(|body| self.parse(&body)).map_err(self.failed("change", name))
    }

    /// Reads the object, edits its metadata or spec, and writes it back unless somebody else wrote in between.
    ///
    /// `edit` runs again on a fresh copy after each conflict. A lost response looks like one, so it must accept finding
    /// its own change already made. If it changes nothing, nothing is written.
    pub async fn update(&self, name: &str, edit: impl FnMut(&mut K) + Send) -> Result<K> {
        self.update_with(name, Patch::OBJECT, &mut { edit }).await
    }

    /// The same, but an object that is gone needs no change.
    pub async fn update_if_exists(&self, name: &str, edit: impl FnMut(&mut K) + Send) -> Result<()> {
        match self.update(name, edit).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// The same for the status.
    pub async fn update_status(&self, name: &str, edit: impl FnMut(&mut K) + Send) -> Result<K> {
        self.update_with(name, Patch::STATUS, &mut { edit }).await
    }

    async fn update_with(&self, name: &str, how: Patch, edit: &mut (dyn FnMut(&mut K) + Send)) -> Result<K> {
        for _ in 0..MAX_CONFLICTS {
            match self.patch_with(&self.require(name).await?, how.if_unchanged(), &mut *edit).await {
                Err(error) if error.is_conflict() => {}
                written => return written,
            }
        }
        Err(ApiError::local(format!(
            "{name} was changed by somebody else {MAX_CONFLICTS} times in a row; find what keeps writing to it"
        )))
    }
}

impl<K> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    /// Lists the objects and then follows them. It goes on after an error, at once.
    pub fn watch_all(&self, config: watcher::Config) -> BoxStream<'static, watcher::Result<watcher::Event<K>>> {
        watcher::watcher(kube::Api::namespaced(self.cluster.client(), &self.namespace), config).boxed()
    }

    /// Each state of an object, from the present one on, and `None` while there is none. It goes on after an error.
    pub fn watch(&self, name: &str) -> BoxStream<'static, Result<Option<K>>> {
        let api = kube::Api::namespaced(self.cluster.client(), &self.namespace);
        watcher::watch_object(api, name).default_backoff().map(|state| Ok(state?)).boxed()
    }
}

impl Api<Pod> {
    /// Fails unless the pod of that name still has this `uid`.
    pub async fn add_ephemeral_container(&self, name: &str, uid: &str, container: EphemeralContainer) -> Result<()> {
        let metadata = ObjectMeta { uid: Some(uid.to_owned()), ..ObjectMeta::default() };
        let spec = PodSpec { ephemeral_containers: Some(vec![container]), ..PodSpec::default() };
        let patch = to_json(&Pod { metadata, spec: Some(spec), status: None })?.to_string();
        let path = self.path(name) + "/ephemeralcontainers";
        let sent = self.cluster.send(Method::PATCH, &path, "application/strategic-merge-patch+json", patch).await;
        sent.map(drop).map_err(self.failed("add an ephemeral container to", name))
    }

    /// Opens a container's log.
    pub async fn log_stream(&self, name: &str, params: &LogParams) -> Result<impl AsyncBufRead + use<>> {
        let pods = kube::Api::<Pod>::namespaced(self.cluster.client(), &self.namespace);
        retry(|| pods.log_stream(name, params)).await.map_err(self.failed("read the log of", name))
    }

    pub async fn port_forward(&self, name: &str, port: u16) -> Result<Portforwarder> {
        let (pods, ports) = (kube::Api::<Pod>::namespaced(self.cluster.client(), &self.namespace), [port]);
        retry(|| pods.portforward(name, &ports)).await.map_err(self.failed("forward a port to", name))
    }
}

/// Which part of an object a patch writes, and on what condition.
#[derive(Clone, Copy)]
pub(crate) struct Patch {
    subresource: &'static str,
    if_unchanged: bool,
    field_manager: &'static str,
}

impl Patch {
    pub const OBJECT: Self = Self { subresource: "", if_unchanged: false, field_manager: "" };
    pub const STATUS: Self = Self { subresource: "/status", ..Self::OBJECT };

    /// Gives a conflict if the object has changed since it was seen.
    pub fn if_unchanged(self) -> Self {
        Self { if_unchanged: true, ..self }
    }

    pub fn by(self, field_manager: &'static str) -> Self {
        Self { field_manager, ..self }
    }
}

fn to_json(object: &impl Serialize) -> Result<Value> {
    serde_json::to_value(object).map_err(ApiError::local)
}
