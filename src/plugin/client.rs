//! The plugin traits, implemented by calling an executable.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;
use serde_json::Value;

use super::grpc::{Requests, decode, single};
use super::process::{Launch, Process};
use super::protocol::{self, filled, json};
use super::{
    BackupItemAction, BackupOutput, Body, Config, DeleteItemAction, ItemRef, ObjectStore, Progress, RestoreItemAction,
    RestoreOutput, Result, Scope, VolumeInfo, VolumeSnapshotter,
};
use crate::threads::lock;

/// An executable, which is started again after it has crashed or hung.
pub(super) struct Executable {
    pub launch: Launch,
    current: Mutex<Option<Arc<Process>>>,
    starting: tokio::sync::Mutex<()>,
    /// The call that configured it, which a new process needs too.
    init: Mutex<Option<(String, protocol::Init)>>,
}

/// A call in flight. If it is given up on, the process may be stuck: it gets no more calls, and ends with its last one.
struct Call {
    program: Arc<Executable>,
    process: Arc<Process>,
    finished: bool,
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.finished {
            lock(&self.program.current).take_if(|current| Arc::ptr_eq(current, &self.process));
        }
    }
}

impl Executable {
    pub(super) fn new(launch: Launch) -> Arc<Self> {
        Arc::new(Self { launch, current: Mutex::default(), starting: Default::default(), init: Mutex::default() })
    }

    async fn begin(self: &Arc<Self>) -> anyhow::Result<Call> {
        let _starting = self.starting.lock().await;
        let alive = lock(&self.current).clone().filter(|process| process.is_alive());
        let process = match alive {
            Some(process) => process,
            None => {
                let (process, init) = (self.launch.start().await?, lock(&self.init).clone());
                if let Some((path, init)) = init {
                    process.unary(&path, single(&init)).await?;
                }
                lock(&self.current).insert(Arc::new(process)).clone()
            }
        };
        Ok(Call { program: self.clone(), process, finished: false })
    }

    pub(super) async fn unary(self: &Arc<Self>, path: &str, requests: Requests) -> anyhow::Result<Bytes> {
        let mut call = self.begin().await?;
        let response = call.process.unary(path, requests).await;
        call.finished = true;
        response
    }
}

/// Turns an executable's plugin into the trait object of its kind.
pub(super) type Wrap<T> = fn(Remote) -> Arc<T>;

/// One of the plugins that an executable holds.
#[derive(Clone)]
pub(super) struct Remote {
    pub program: Arc<Executable>,
    pub kind: String,
    pub name: String,
}

impl Remote {
    async fn unary<Q: Message, A: Message + Default>(&self, method: &str, request: Q) -> Result<A> {
        let request = single(&request);
        Ok(decode(self.program.unary(&protocol::path(&self.kind, method), request).await?)?)
    }

    /// A process holds one configuration, so each location has a process of its own.
    pub(super) async fn init(&self, config: Config) -> Result<()> {
        let init = protocol::Init { plugin: self.name.clone(), config };
        self.unary::<_, ()>("Init", init.clone()).await?;
        *lock(&self.program.init) = Some((protocol::path(&self.kind, "Init"), init));
        Ok(())
    }

    fn key(&self, key: &str) -> protocol::Key {
        let bucket = lock(&self.program.init).as_ref().and_then(|(_, init)| init.config.get("bucket").cloned());
        protocol::Key { plugin: self.name.clone(), bucket: bucket.unwrap_or_default(), key: key.to_owned() }
    }

    fn disk(&self, id: &str, zone: &str) -> protocol::Disk {
        protocol::Disk { plugin: self.name.clone(), id: id.to_owned(), zone: zone.to_owned(), tags: BTreeMap::new() }
    }

    fn execution(&self, item: &Value, run: &Value) -> protocol::Execute {
        protocol::Execute { plugin: self.name.clone(), item: json(item), run: json(run), archived: Bytes::new() }
    }

    fn operation(&self, id: &str, run: &Value) -> protocol::Operation {
        protocol::Operation { plugin: self.name.clone(), id: id.to_owned(), run: json(run) }
    }

    async fn scope(&self) -> Result<Scope> {
        self.unary("AppliesTo", protocol::Text { value: self.name.clone() }).await.map(protocol::Applies::into)
    }
}

/// A plugin that changes nothing may send nothing back.
fn returned(response: &[u8], sent: Value) -> Result<Value> {
    match response {
        b"" | b"null" => Ok(sent),
        _ => Ok(crate::json::parse(response).map_err(|error| format!("the object it returned is not JSON: {error}"))?),
    }
}

#[async_trait]
impl ObjectStore for Remote {
    async fn put(&self, key: &str, body: Body) -> Result<()> {
        let protocol::Key { plugin, bucket, key } = self.key(key);
        // The first message names the object, so an empty one needs a message too.
        let first = protocol::Chunk { plugin, bucket, key, body: Bytes::new() };
        let (failed, mut failures) = tokio::sync::mpsc::channel(1);
        let named = first.clone();
        let rest = body.then(move |read| {
            let (named, failed) = (named.clone(), failed.clone());
            async move {
                match read {
                    Ok(body) => protocol::Chunk { body, ..named },
                    // Ending the stream would tell the plugin that the object is whole.
                    Err(error) => {
                        failed.send(error).await.ok();
                        std::future::pending().await
                    }
                }
            }
        });
        let path = protocol::path(&self.kind, "PutObject");
        let chunks = stream::iter([first]).chain(rest).map(|chunk: protocol::Chunk| chunk.encode_to_vec()).boxed();
        tokio::select! {
            response = self.program.unary(&path, chunks) => Ok(response.map(drop)?),
            Some(error) = failures.recv() => Err(error.into()),
        }
    }

    async fn get(&self, key: &str) -> Result<Body> {
        let call = self.program.begin().await?;
        let path = protocol::path(&self.kind, "GetObject");
        let mut opened = (call.process.call(&path, single(&self.key(key))).await, call);
        opened.1.finished = opened.0.is_err();
        let chunks = stream::try_unfold((opened.0?, opened.1), |(mut responses, mut call)| async move {
            let chunk = call.process.next(&mut responses).await;
            call.finished = !matches!(chunk, Ok(Some(_)));
            let chunk = chunk.and_then(|chunk| chunk.map(decode::<protocol::Blob>).transpose());
            Ok(chunk.map_err(io::Error::other)?.map(|chunk| (chunk.data, (responses, call))))
        });
        Ok(chunks.boxed())
    }

    async fn exists(&self, key: &str) -> Result<bool> {
        Ok(self.unary::<_, protocol::Flag>("ObjectExists", self.key(key)).await?.value)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self.unary::<_, protocol::Texts>("ListObjects", self.key(prefix)).await?.values)
    }

    async fn folders(&self, prefix: &str) -> Result<Vec<String>> {
        let protocol::Key { plugin, bucket, key: prefix } = self.key(prefix);
        let request = protocol::Folders { plugin, bucket, delimiter: "/".into(), prefix };
        Ok(self.unary::<_, protocol::Texts>("ListCommonPrefixes", request).await?.values)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.unary("DeleteObject", self.key(key)).await
    }
}

#[async_trait]
impl VolumeSnapshotter for Remote {
    async fn volume_id(&self, volume: &Value) -> Result<Option<String>> {
        let request = protocol::Volume { plugin: self.name.clone(), volume: json(volume), volume_id: String::new() };
        Ok(filled(self.unary::<_, protocol::Text>("GetVolumeID", request).await?.value))
    }

    async fn volume_info(&self, volume_id: &str, zone: &str) -> Result<VolumeInfo> {
        let protocol::DiskInfo { volume_type, iops } = self.unary("GetVolumeInfo", self.disk(volume_id, zone)).await?;
        Ok(VolumeInfo { volume_type, iops })
    }

    async fn create_snapshot(&self, volume_id: &str, zone: &str, tags: &BTreeMap<String, String>) -> Result<String> {
        let request = protocol::Disk { tags: tags.clone(), ..self.disk(volume_id, zone) };
        Ok(self.unary::<_, protocol::Text>("CreateSnapshot", request).await?.value)
    }

    async fn create_volume(&self, snapshot_id: &str, zone: &str, info: &VolumeInfo) -> Result<String> {
        let (protocol::Disk { plugin, id, zone, .. }, VolumeInfo { volume_type, iops }) =
            (self.disk(snapshot_id, zone), info.clone());
        let request = protocol::NewDisk { plugin, snapshot_id: id, volume_type, zone, iops };
        Ok(self.unary::<_, protocol::Text>("CreateVolumeFromSnapshot", request).await?.value)
    }

    async fn set_volume_id(&self, volume: Value, volume_id: &str) -> Result<Value> {
        let request =
            protocol::Volume { plugin: self.name.clone(), volume: json(&volume), volume_id: volume_id.into() };
        // The volume as it was sent names the old disk, so it cannot stand in for an empty response.
        returned(&self.unary::<_, protocol::Blob>("SetVolumeID", request).await?.data, Value::Null)
    }

    async fn delete_snapshot(&self, snapshot_id: &str) -> Result<()> {
        self.unary("DeleteSnapshot", self.disk(snapshot_id, "")).await
    }
}

#[async_trait]
impl BackupItemAction for Remote {
    async fn applies_to(&self) -> Result<Scope> {
        self.scope().await
    }

    async fn execute(&self, item: Value, backup: &Value) -> Result<BackupOutput> {
        let response: protocol::BackedUp = self.unary("Execute", self.execution(&item, backup)).await?;
        Ok(BackupOutput {
            item: returned(&response.item, item)?,
            additional_items: protocol::to_items(response.additional),
            operation_id: filled(response.operation_id),
            post_operation_items: protocol::to_items(response.post_operation),
        })
    }

    async fn progress(&self, operation_id: &str, backup: &Value) -> Result<Progress> {
        self.unary("Progress", self.operation(operation_id, backup)).await.map(protocol::Progressed::into)
    }

    async fn cancel(&self, operation_id: &str, backup: &Value) -> Result<()> {
        self.unary("Cancel", self.operation(operation_id, backup)).await
    }
}

#[async_trait]
impl RestoreItemAction for Remote {
    async fn applies_to(&self) -> Result<Scope> {
        self.scope().await
    }

    async fn execute(&self, item: Value, archived: &Value, restore: &Value) -> Result<RestoreOutput> {
        let request = protocol::Execute { archived: json(archived), ..self.execution(&item, restore) };
        let response: protocol::Restored = self.unary("Execute", request).await?;
        let protocol::Span { seconds, nanos } = response.wait_limit.unwrap_or_default();
        let limit = Duration::from_secs(seconds.max(0) as u64) + Duration::from_nanos(nanos.max(0) as u64);
        Ok(RestoreOutput {
            item: returned(&response.item, item)?,
            skip: response.skip,
            additional_items: protocol::to_items(response.additional),
            wait_for_items: response.wait.then_some(limit),
            operation_id: filled(response.operation_id),
        })
    }

    async fn items_ready(&self, items: &[ItemRef], restore: &Value) -> Result<bool> {
        let request = protocol::ItemsReady {
            plugin: self.name.clone(),
            run: json(restore),
            items: protocol::to_resources(items),
        };
        Ok(self.unary::<_, protocol::Flag>("AreAdditionalItemsReady", request).await?.value)
    }

    async fn progress(&self, operation_id: &str, restore: &Value) -> Result<Progress> {
        BackupItemAction::progress(self, operation_id, restore).await
    }

    async fn cancel(&self, operation_id: &str, restore: &Value) -> Result<()> {
        BackupItemAction::cancel(self, operation_id, restore).await
    }
}

#[async_trait]
impl DeleteItemAction for Remote {
    async fn applies_to(&self) -> Result<Scope> {
        self.scope().await
    }

    async fn execute(&self, item: Value, backup: &Value) -> Result<()> {
        self.unary("Execute", self.execution(&item, backup)).await
    }
}
