//! The API server: raw requests, discovery, streamed lists and exec, all under one retry policy.
//!
//! Workload objects travel as raw JSON, never through typed structs, so unknown fields and large integers survive.

mod discovery;
mod error;
mod events;
mod exec;
mod list;
mod object;
mod page;
mod places;
mod request;
mod resource;
mod retry;
mod split;
mod stream;
mod throttle;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::config::{KubeConfigOptions, Kubeconfig};

pub(crate) use discovery::Discovery;
pub(crate) use error::ApiError;
pub(crate) use events::Involved;
pub(crate) use exec::Ending;
pub(crate) use list::{ListOptions, Lister};
pub(crate) use object::RawObject;
pub(crate) use places::{PARALLEL_LISTS, Places};
pub(crate) use request::{WriteOptions, query};
pub(crate) use resource::ResourceType;
pub(crate) use retry::{retry, set_request_timeout};
pub(crate) use throttle::MAX_WRITES;
use throttle::Throttle;

/// Which cluster to talk to, and as which program.
#[derive(Clone, Debug, Default)]
pub(crate) struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The first word of the User-Agent, which the API server also takes as the default field manager.
    pub program: &'static str,
}

#[derive(Clone)]
pub(crate) struct Cluster {
    client: kube::Client,
    throttle: Arc<Throttle>,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self { client, throttle: Arc::new(Throttle::new(0, 0)) }
    }

    /// Caps the rate of raw requests. Typed ones, which carry the heartbeat, are never held back.
    pub fn with_rate(self, qps: u32, burst: u32) -> Self {
        Self { throttle: Arc::new(Throttle::new(qps, burst)), ..self }
    }

    /// Reads the kubeconfig or the pod's service account. Nothing is sent yet.
    pub async fn connect(connection: &Connection) -> Result<Self> {
        // kube's text already ends in its cause, which the chain would repeat.
        let mut config = load_config(connection).await.map_err(|error| anyhow::anyhow!("{error}")).context(
            "cannot tell which cluster to use; set KUBECONFIG, or check that `kubectl get namespaces` works",
        )?;
        // kube's own retries would repeat a create in silence, and stall for minutes on a dead aggregated API.
        config.default_retry = false;
        config.connect_timeout = Some(std::time::Duration::from_secs(10));
        // Inside a cluster, bandwidth is cheaper than the API server's CPU.
        config.disable_compression |= in_pod();
        let agent = format!("{}/{}", connection.program, crate::VERSION);
        config.headers.push((http::header::USER_AGENT, agent.parse()?));
        Ok(Self::new(config.try_into().context("the kubeconfig's certificates or credentials cannot be used")?))
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Typed access, for Ark's own objects. Wrap calls in [`retry`].
    pub fn api<K>(&self, namespace: &str) -> kube::Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        kube::Api::namespaced(self.client(), namespace)
    }
}

async fn load_config(connection: &Connection) -> Result<kube::Config> {
    let options = KubeConfigOptions { context: connection.context.clone(), ..KubeConfigOptions::default() };
    // A kubeconfig that was asked for and is broken must not fall back to the pod's own cluster.
    let named = connection.context.is_some() || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
    let config = match &connection.kubeconfig {
        Some(path) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if named || !in_pod() => kube::Config::from_kubeconfig(&options).await?,
        None => kube::Config::infer().await?,
    };
    Ok(config)
}

pub(crate) fn in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}
