//! A port-forward for one connection, offered as a local port so that an ordinary HTTP client can use it.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{ApiError, Cluster, retry};

/// It closes when dropped.
pub(super) struct Forward {
    pub port: u16,
    _pump: AbortOnDropHandle<std::io::Result<()>>,
}

impl Forward {
    /// `None` if the cluster has no such pod: the runner is then a plain process, on a machine that is itself a pod.
    pub(super) async fn open(cluster: &Cluster, namespace: &str, pod: &str, port: u16) -> Result<Option<Self>> {
        let (pods, ports) = (cluster.api::<Pod>(namespace), [port]);
        let mut forwarder = match retry(|| pods.portforward(pod, &ports)).await {
            Err(ApiError { code: 404, .. }) => return Ok(None),
            opened => {
                opened.with_context(|| format!("cannot forward a port to pod {pod}, which needs pods/portforward"))?
            }
        };
        let mut remote = forwarder.take_stream(port).context("the port-forward has no stream")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let pump = tokio::spawn(async move {
            let (mut local, _) = listener.accept().await?;
            let copied = tokio::io::copy_bidirectional(&mut local, &mut remote).await;
            forwarder.abort();
            copied.map(drop)
        });
        Ok(Some(Self { port, _pump: AbortOnDropHandle::new(pump) }))
    }
}
