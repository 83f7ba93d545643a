//! An HTTP proxy on loopback, in front of the lab's API server or a store, that does what its [`Trap`] says.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::step::{Side, Step, parameter};
use super::trap::{Effect, Trap, passing_error, store_error};
use crate::support::{Bucket, Lab, block_on, runtime};

/// A server may send fewer objects than were asked for. Doing so gives a small application several pages.
const PAGE_SIZE: &str = "limit=5";

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

/// The real server.
#[derive(Clone)]
pub struct Upstream {
    side: Side,
    url: Uri,
    tls: Option<TlsConnector>,
    keys: Option<Arc<AwsCredential>>,
}

impl Upstream {
    pub fn api(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let config = block_on(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())).unwrap();
        let mut tls = config.rustls_client_config().unwrap();
        tls.alpn_protocols.clear();
        Self { side: Side::Api, url: config.cluster_url, tls: Some(Arc::new(tls).into()), keys: None }
    }

    pub fn store(bucket: &Bucket) -> Self {
        let keys =
            AwsCredential { key_id: bucket.access_key.clone(), secret_key: bucket.secret_key.clone(), token: None };
        Self { side: Side::Store, url: bucket.endpoint.parse().unwrap(), tls: None, keys: Some(Arc::new(keys)) }
    }

    /// The client's signature covers `If-None-Match`, so the request without it is signed anew.
    fn unconditional(&self, request: &Request<Bytes>) -> Result<Request<Bytes>> {
        let authority = self.url.authority().unwrap().as_str();
        let mut bare = Request::put(format!("http://{authority}{}", request.uri())).body(HttpRequestBody::empty())?;
        let signer = AwsAuthorizer::new(self.keys.as_ref().unwrap(), "s3", "us-east-1").with_sign_payload(false);
        signer.try_authorize(&mut bare, None)?;
        bare.headers_mut().insert("host", authority.parse()?);
        *bare.uri_mut() = request.uri().clone();
        Ok(bare.map(|_| request.body().clone()))
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        async fn speak_http(
            io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        ) -> Result<SendRequest<Full<Bytes>>> {
            let (sender, connection) = handshake(TokioIo::new(io)).await?;
            tokio::spawn(connection.with_upgrades());
            Ok(sender)
        }
        let stream = TcpStream::connect(self.url.authority().unwrap().as_str()).await?;
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => speak_http(tls.connect(self.url.host().unwrap().to_owned().try_into()?, stream).await?).await,
            None => speak_http(stream).await,
        }
    }
}

/// Listens until it is dropped.
pub struct Proxy {
    pub url: String,
    _stop: DropGuard,
}

impl Proxy {
    pub fn start(upstream: &Upstream, trap: &Arc<Trap>) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        // Azurite's has the account as its path.
        let url = format!("http://{}{}", listener.local_addr().unwrap(), upstream.url.path().trim_end_matches('/'));
        let stop = CancellationToken::new();
        let (upstream, trap, stopped) = (upstream.clone(), trap.clone(), stop.clone());
        runtime().spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let link = Link { upstream: upstream.clone(), trap: trap.clone(), sender: Mutex::default() };
                tokio::spawn(stopped.clone().run_until_cancelled_owned(link.serve(stream)));
            }
        }));
        Self { url, _stop: stop.drop_guard() }
    }

    /// A kubeconfig that leads through this proxy.
    pub fn kubeconfig(&self, lab: &Lab) -> PathBuf {
        let kubeconfig = lab.scratch().join("kubeconfig");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": self.url}}],
            "users": [{"name": "proxy", "user": {}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        kubeconfig
    }
}

/// One client's connection, and the connection to the server that carries its requests.
struct Link {
    upstream: Upstream,
    trap: Arc<Trap>,
    sender: Mutex<Option<SendRequest<Full<Bytes>>>>,
}

impl Link {
    async fn serve(self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        // An error from the service closes the connection, and this makes that a reset.
        stream.set_zero_linger()?;
        let link = Arc::new(self);
        let service = hyper::service::service_fn(move |request| link.clone().handle(request));
        Ok(hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await?)
    }

    async fn handle(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response<Body>> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let side = self.upstream.side;
        let step = Step::of(side, &request);
        let agent = request.headers().get("user-agent").and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        let effect = if side == Side::Store || agent.starts_with("ark-run") { self.trap.spring(step) } else { None };
        let effect = effect.or_else(|| self.trap.follow(&request));

        if let Some(refusal) = effect.and_then(|effect| effect.refusal(side, &request)) {
            return Ok(whole(refusal));
        }
        if step == Step::UploadIfAbsent && self.trap.state().refuse_conditions {
            return Ok(whole(store_error(501, "NotImplemented")));
        }
        match effect {
            Some(Effect::Reset) => bail!("reset"),
            Some(Effect::Stall) => tokio::time::sleep(Duration::from_secs(1)).await,
            Some(Effect::Hang) => std::future::pending().await,
            Some(Effect::Hold { reply: false }) => self.hold().await,
            _ => {}
        }
        let mut response = self.forward(step, request).await?;
        match effect {
            Some(Effect::LoseReply(Some(code))) => return Ok(whole(passing_error(side, code))),
            Some(Effect::LoseReply(None)) => bail!("reply lost"),
            Some(Effect::CutOff) => return cut_off(response).await,
            Some(Effect::Hold { reply: true }) => self.hold().await,
            _ => {}
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let limit = if let Some(Effect::CutStream(bytes)) = effect { bytes } else { u64::MAX };
            tokio::spawn(tunnel(upgrade, hyper::upgrade::on(&mut response), limit));
        }
        Ok(response.map(|body| body.map_err(anyhow::Error::from).boxed_unsync()))
    }

    async fn hold(&self) {
        self.trap.holding.cancel();
        self.trap.release.cancelled().await;
    }

    async fn forward(&self, step: Step, mut request: Request<Bytes>) -> Result<Response<Incoming>> {
        if let (Step::List | Step::NextPage, Some(limit)) = (step, parameter(&request, "limit")) {
            // Namespaces pile up from case to case.
            if !request.uri().path().ends_with("/namespaces") {
                *request.uri_mut() = request.uri().to_string().replace(&format!("limit={limit}"), PAGE_SIZE).parse()?;
            }
        }
        if self.trap.state().ignore_conditions && step == Step::UploadIfAbsent {
            request = self.upstream.unconditional(&request)?;
        }
        let path = request.uri().path().to_owned();
        let ends_upload = step != Step::UploadPart && parameter(&request, "uploadId").is_some();

        let mut slot = self.sender.lock().await;
        let mut idle = slot.take();
        if let Some(sender) = &mut idle
            && sender.ready().await.is_err()
        {
            idle = None;
        }
        let mut sender = match idle {
            Some(sender) => sender,
            None => self.upstream.connect().await?,
        };
        let response = sender.send_request(request.map(Full::new)).await?;
        *slot = Some(sender);

        if step == Step::StartUpload {
            self.trap.state().open_uploads.insert(path);
        } else if ends_upload && response.status().is_success() {
            self.trap.state().open_uploads.remove(&path);
        }
        Ok(response)
    }
}

fn whole(response: Response<Bytes>) -> Response<Body> {
    response.map(|body| Full::new(body).map_err(anyhow::Error::from).boxed_unsync())
}

async fn cut_off(response: Response<Incoming>) -> Result<Response<Body>> {
    let (head, mut body) = response.into_parts();
    // A watch has no end to wait for.
    let first = tokio::time::timeout(Duration::from_millis(200), body.frame()).await.ok().flatten().transpose()?;
    let Some(data) = first.and_then(|frame| frame.into_data().ok()) else { bail!("no body to cut") };
    let half = stream::once(async move { Ok(Frame::data(data.slice(..data.len() / 2))) });
    // The pause lets the client read the first half, which a reset would discard.
    let end = stream::once(async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Err(anyhow!("cut off"))
    });
    Ok(Response::from_parts(head, StreamBody::new(half.chain(end)).boxed_unsync()))
}

/// Each side's stream ends after `limit` bytes.
async fn tunnel(client: OnUpgrade, server: OnUpgrade, limit: u64) -> Result<()> {
    let limited = |side| {
        let (reader, writer) = tokio::io::split(TokioIo::new(side));
        tokio::io::join(reader.take(limit), writer)
    };
    let (mut client, mut server) = (limited(client.await?), limited(server.await?));
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
