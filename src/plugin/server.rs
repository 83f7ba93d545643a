//! The plugin's end of the protocol: what makes a set of [`Plugins`] an executable.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::{Value, from_slice};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::protocol::{self, json, kind};
use super::{ObjectStore, Plugins, Result, VolumeInfo, VolumeSnapshotter};
use crate::threads::lock;

type Request = http::Request<Incoming>;
type Response = http::Response<tonic::body::Body>;

struct Server {
    plugins: Plugins,
    stores: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>>,
    snapshotters: Mutex<BTreeMap<String, Arc<dyn VolumeSnapshotter>>>,
}

impl Plugins {
    /// Serves these plugins to the process that started this one, for as long as that lives.
    ///
    /// Call it before anything is printed to standard output. What goes to standard error joins the run's log.
    pub async fn serve(self) -> Result<()> {
        Ok(listen(Arc::new(Server { plugins: self, stores: Mutex::default(), snapshotters: Mutex::default() })).await?)
    }
}

async fn listen(server: Arc<Server>) -> anyhow::Result<()> {
    let has_cookie = std::env::var(protocol::COOKIE.0).is_ok_and(|cookie| cookie == protocol::COOKIE.1);
    ensure!(has_cookie, "this is a plugin, which Ark starts by itself; put it in Ark's plugin folder");
    let (parent, folder) = (std::os::unix::process::parent_id(), tempfile::tempdir()?);
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    // Ctrl-C reaches the whole process group, and Ark needs its plugins to clean up after it.
    let _interrupts = signal(SignalKind::interrupt())?;
    println!("1|{}|unix|{}|grpc|", protocol::PROTOCOL_VERSION, path.display());
    while std::os::unix::process::parent_id() == parent {
        let Ok(accepted) = tokio::time::timeout(Duration::from_secs(1), listener.accept()).await else { continue };
        let server = server.clone();
        let service = hyper::service::service_fn(move |request| {
            let server = server.clone();
            async move { Ok::<_, Infallible>(server.route(request).await) }
        });
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(accepted?.0), service));
    }
    Ok(())
}

fn named<T: Clone>(plugins: &BTreeMap<String, T>, name: &str) -> Result<T> {
    Ok(plugins.get(name).cloned().ok_or_else(|| format!("there is no plugin {name}, or it has no config yet"))?)
}

fn unimplemented() -> Response {
    Status::unimplemented("there is no such method").into_http()
}

impl Server {
    async fn route(&self, request: Request) -> Response {
        let path = request.uri().path().to_owned();
        let Some((kind, method)) = protocol::parse_path(&path) else { return unimplemented() };
        match (kind.as_str(), method) {
            (kind::LISTER, "ListPlugins") => unary(request, |(): ()| async { Ok(self.list()) }).await,
            (kind::STORE, _) => self.store(method, request).await,
            (kind::SNAPSHOTTER, _) => self.snapshotter(method, request).await,
            (kind::BACKUP_V2, _) => self.backup_action(method, request).await,
            (kind::RESTORE_V2, _) => self.restore_action(method, request).await,
            (kind::DELETE, _) => self.delete_action(method, request).await,
            _ => unimplemented(),
        }
    }

    fn list(&self) -> protocol::Listed {
        let command = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
        let identify = |(kind, name): (&str, &String)| protocol::Identifier {
            command: command.clone(),
            kind: kind.to_owned(),
            name: name.clone(),
        };
        protocol::Listed { plugins: self.plugins.names().into_iter().map(identify).collect() }
    }

    async fn store(&self, method: &str, request: Request) -> Response {
        let store = |name: &str| named(&lock(&self.stores), name);
        let init = |q: protocol::Init| async move {
            let opened = named(&self.plugins.stores, &q.plugin)?(&q.config)?;
            lock(&self.stores).insert(q.plugin, opened);
            Ok(())
        };
        let put = |mut chunks: Streaming<protocol::Chunk>| async move {
            let protocol::Chunk { plugin, key, body, .. } = first(&mut chunks).await?;
            let rest = chunks.map_ok(|chunk| chunk.body).map_err(io::Error::other);
            store(&plugin)?.put(&key, stream::iter([Ok(body)]).chain(rest).boxed()).await.map(single)
        };
        let get = |mut keys: Streaming<protocol::Key>| async move {
            let protocol::Key { plugin, key, .. } = first(&mut keys).await?;
            let body = store(&plugin)?.get(&key).await?;
            Ok(body.map_ok(|data| protocol::Blob { data }).map_err(|error| status(error.into())).boxed())
        };
        let exists =
            |q: protocol::Key| async move { Ok(protocol::Flag { value: store(&q.plugin)?.exists(&q.key).await? }) };
        let list =
            |q: protocol::Key| async move { Ok(protocol::Texts { values: store(&q.plugin)?.list(&q.key).await? }) };
        let folders = |q: protocol::Folders| async move {
            Ok(protocol::Texts { values: store(&q.plugin)?.folders(&q.prefix).await? })
        };
        match method {
            "Init" => unary(request, init).await,
            "PutObject" => streaming(request, put).await,
            "GetObject" => streaming(request, get).await,
            "ObjectExists" => unary(request, exists).await,
            "ListObjects" => unary(request, list).await,
            "ListCommonPrefixes" => unary(request, folders).await,
            "DeleteObject" => {
                unary(request, |q: protocol::Key| async move { store(&q.plugin)?.delete(&q.key).await }).await
            }
            _ => unimplemented(),
        }
    }

    async fn snapshotter(&self, method: &str, request: Request) -> Response {
        let disks = |name: &str| named(&lock(&self.snapshotters), name);
        let init = |q: protocol::Init| async move {
            let opened = named(&self.plugins.snapshotters, &q.plugin)?(&q.config)?;
            lock(&self.snapshotters).insert(q.plugin, opened);
            Ok(())
        };
        let get_id = |q: protocol::Volume| async move {
            let volume: Value = from_slice(&q.volume)?;
            Ok(protocol::Text { value: disks(&q.plugin)?.volume_id(&volume).await?.unwrap_or_default() })
        };
        let set_id = |q: protocol::Volume| async move {
            let volume = from_slice(&q.volume)?;
            Ok(protocol::Blob { data: json(&disks(&q.plugin)?.set_volume_id(volume, &q.volume_id).await?) })
        };
        let info = |q: protocol::Disk| async move {
            let VolumeInfo { volume_type, iops } = disks(&q.plugin)?.volume_info(&q.id, &q.zone).await?;
            Ok(protocol::DiskInfo { volume_type, iops })
        };
        let snapshot = |q: protocol::Disk| async move {
            Ok(protocol::Text { value: disks(&q.plugin)?.create_snapshot(&q.id, &q.zone, &q.tags).await? })
        };
        let create = |q: protocol::NewDisk| async move {
            let info = VolumeInfo::new(q.volume_type, q.iops);
            Ok(protocol::Text { value: disks(&q.plugin)?.create_volume(&q.snapshot_id, &q.zone, &info).await? })
        };
        let delete = |q: protocol::Disk| async move { disks(&q.plugin)?.delete_snapshot(&q.id).await };
        match method {
            "Init" => unary(request, init).await,
            "GetVolumeID" => unary(request, get_id).await,
            "SetVolumeID" => unary(request, set_id).await,
            "GetVolumeInfo" => unary(request, info).await,
            "CreateSnapshot" => unary(request, snapshot).await,
            "CreateVolumeFromSnapshot" => unary(request, create).await,
            "DeleteSnapshot" => unary(request, delete).await,
            _ => unimplemented(),
        }
    }

    async fn backup_action(&self, method: &str, request: Request) -> Response {
        let action = |name: &str| named(&self.plugins.backup_actions, name);
        let scope =
            |q: protocol::Text| async move { action(&q.value)?.applies_to().await.map(protocol::Applies::from) };
        let execute = |q: protocol::Execute| async move {
            let (item, backup) = (from_slice(&q.item)?, from_slice(&q.run)?);
            let output = action(&q.plugin)?.execute(item, &backup).await?;
            Ok(protocol::BackedUp {
                item: json(&output.item),
                additional: protocol::to_resources(&output.additional_items),
                operation_id: output.operation_id.unwrap_or_default(),
                post_operation: protocol::to_resources(&output.post_operation_items),
            })
        };
        let progress = |q: protocol::Operation| async move {
            action(&q.plugin)?.progress(&q.id, &from_slice(&q.run)?).await.map(protocol::Progressed::from)
        };
        let cancel =
            |q: protocol::Operation| async move { action(&q.plugin)?.cancel(&q.id, &from_slice(&q.run)?).await };
        match method {
            "AppliesTo" => unary(request, scope).await,
            "Execute" => unary(request, execute).await,
            "Progress" => unary(request, progress).await,
            "Cancel" => unary(request, cancel).await,
            _ => unimplemented(),
        }
    }

    async fn restore_action(&self, method: &str, request: Request) -> Response {
        let action = |name: &str| named(&self.plugins.restore_actions, name);
        let scope =
            |q: protocol::Text| async move { action(&q.value)?.applies_to().await.map(protocol::Applies::from) };
        let execute = |q: protocol::Execute| async move {
            let (item, archived, restore) = (from_slice(&q.item)?, from_slice(&q.archived)?, from_slice(&q.run)?);
            let output = action(&q.plugin)?.execute(item, &archived, &restore).await?;
            let span = |limit: Duration| protocol::Span {
                seconds: limit.as_secs().try_into().unwrap_or(i64::MAX),
                nanos: limit.subsec_nanos() as i32,
            };
            Ok(protocol::Restored {
                item: json(&output.item),
                additional: protocol::to_resources(&output.additional_items),
                skip: output.skip,
                operation_id: output.operation_id.unwrap_or_default(),
                wait: output.wait_for_items.is_some(),
                wait_limit: output.wait_for_items.map(span),
            })
        };
        let ready = |q: protocol::ItemsReady| async move {
            let (items, restore) = (protocol::to_items(q.items), from_slice(&q.run)?);
            Ok(protocol::Flag { value: action(&q.plugin)?.items_ready(&items, &restore).await? })
        };
        let progress = |q: protocol::Operation| async move {
            action(&q.plugin)?.progress(&q.id, &from_slice(&q.run)?).await.map(protocol::Progressed::from)
        };
        let cancel =
            |q: protocol::Operation| async move { action(&q.plugin)?.cancel(&q.id, &from_slice(&q.run)?).await };
        match method {
            "AppliesTo" => unary(request, scope).await,
            "Execute" => unary(request, execute).await,
            "AreAdditionalItemsReady" => unary(request, ready).await,
            "Progress" => unary(request, progress).await,
            "Cancel" => unary(request, cancel).await,
            _ => unimplemented(),
        }
    }

    async fn delete_action(&self, method: &str, request: Request) -> Response {
        let action = |name: &str| named(&self.plugins.delete_actions, name);
        let scope =
            |q: protocol::Text| async move { action(&q.value)?.applies_to().await.map(protocol::Applies::from) };
        let execute = |q: protocol::Execute| async move {
            action(&q.plugin)?.execute(from_slice(&q.item)?, &from_slice(&q.run)?).await
        };
        match method {
            "AppliesTo" => unary(request, scope).await,
            "Execute" => unary(request, execute).await,
            _ => unimplemented(),
        }
    }
}

type Responses<A> = BoxStream<'static, std::result::Result<A, Status>>;

fn status(error: super::Error) -> Status {
    Status::unknown(format!("{:#}", anyhow::Error::from_boxed(error)))
}

fn single<A: Send + 'static>(response: A) -> Responses<A> {
    stream::iter([Ok(response)]).boxed()
}

async fn first<Q>(requests: &mut Streaming<Q>) -> Result<Q> {
    Ok(requests.message().await?.ok_or("the call has no request")?)
}

async fn unary<Q, A, F>(request: Request, handle: impl FnOnce(Q) -> F + Send) -> Response
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = Result<A>> + Send,
{
    let handle = |mut requests: Streaming<Q>| async move {
        let request = first(&mut requests).await?;
        handle(request).await.map(single)
    };
    streaming(request, handle).await
}

/// On the wire, every kind of call is a stream each way.
async fn streaming<'a, Q, A, F>(request: Request, handle: impl FnOnce(Streaming<Q>) -> F + Send + 'a) -> Response
where
    Q: Message + Default + 'static,
    A: Message + 'static,
    F: Future<Output = Result<Responses<A>>> + Send + 'a,
{
    let handler = Handler::<Q, A>(Some(Box::new(|requests| Box::pin(handle(requests)))));
    let mut grpc =
        tonic::server::Grpc::new(ProstCodec::default()).max_decoding_message_size(protocol::MAX_MESSAGE_BYTES);
    grpc.streaming(handler, request).await
}

type Handle<'a, Q, A> = Box<dyn FnOnce(Streaming<Q>) -> BoxFuture<'a, Result<Responses<A>>> + Send + 'a>;

/// A service for a single call.
struct Handler<'a, Q, A>(Option<Handle<'a, Q, A>>);

impl<'a, Q, A: 'static> tonic::codegen::Service<tonic::Request<Streaming<Q>>> for Handler<'a, Q, A> {
    type Response = tonic::Response<Responses<A>>;
    type Error = Status;
    type Future = BoxFuture<'a, std::result::Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::result::Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: tonic::Request<Streaming<Q>>) -> Self::Future {
        let handle = self.0.take().map(|handle| handle(request.into_inner()));
        Box::pin(async move {
            let handle = handle.ok_or_else(|| Status::internal("the call was already handled"))?;
            handle.await.map(tonic::Response::new).map_err(status)
        })
    }
}
