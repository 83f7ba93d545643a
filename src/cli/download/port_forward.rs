//! A port-forward, offered as a local port so that an ordinary HTTP client can use it.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use backon::{ConstantBuilder, Retryable};
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::api::DownloadRequestStatus;
use crate::cluster::{ApiError, Cluster};

/// It closes when dropped.
pub(super) struct PortForward {
    port: u16,
    _listening: AbortOnDropHandle<()>,
}

/// The URL at which this machine reaches what a Job serves, for as long as the port-forward is kept.
pub(super) async fn reach(
    cluster: &Cluster,
    namespace: &str,
    status: &DownloadRequestStatus,
) -> Result<(url::Url, Option<PortForward>)> {
    let mut url = url::Url::parse(&status.download_url).context("the request was processed without a URL")?;
    // A pod in another namespace serves a tenant, who has only just been let in.
    let is_granted = !status.namespace.is_empty() && status.namespace != namespace;
    let namespace = if is_granted { status.namespace.as_str() } else { namespace };
    let forward = match url.port().filter(|_| !status.pod.is_empty()) {
        Some(port) => PortForward::open(cluster, namespace, &status.pod, port, is_granted).await?,
        None => None,
    };
    if let Some(forward) = &forward {
        url.set_port(Some(forward.port)).map_err(|()| anyhow!("the Job's URL has no port"))?;
    }
    Ok((url, forward))
}

impl PortForward {
    /// `None` if the cluster has no such pod: the runner is then a plain process, on a machine that is itself a pod.
    async fn open(cluster: &Cluster, namespace: &str, pod: &str, port: u16, is_granted: bool) -> Result<Option<Self>> {
        // The authorizer learns of a new RoleBinding a little later.
        let (pods, lags) = (cluster.api::<Pod>(namespace), |error: &ApiError| is_granted && error.code == 403);
        let backoff = ConstantBuilder::new().with_delay(Duration::from_millis(200)).with_max_times(50);
        let mut first = match (|| pods.port_forward(pod, port)).retry(backoff).when(lags).await {
            Err(error) if error.is_not_found() => return Ok(None),
            opened => Some(opened.context("a download that the Job serves needs access to pods/portforward")?),
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let local_port = listener.local_addr()?.port();
        let (cluster, namespace, pod) = (cluster.clone(), namespace.to_owned(), pod.to_owned());
        let listening = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((local, _)) = listener.accept().await {
                let (opened, pods, pod) = (first.take(), cluster.api::<Pod>(&namespace), pod.clone());
                // A forward carries one connection. One that fails closes it, which its client notices.
                connections.spawn(async move {
                    let forwarder = match opened {
                        Some(forwarder) => forwarder,
                        None => pods.port_forward(&pod, port).await?,
                    };
                    pump(local, forwarder, port).await
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Some(Self { port: local_port, _listening: AbortOnDropHandle::new(listening) }))
    }
}

async fn pump(mut local: TcpStream, mut forwarder: Portforwarder, port: u16) -> Result<()> {
    local.set_nodelay(true)?;
    let mut remote = forwarder.take_stream(port).context("the port-forward has no stream")?;
    let copied = tokio::io::copy_bidirectional(&mut local, &mut remote).await;
    forwarder.abort();
    Ok(copied.map(drop)?)
}
