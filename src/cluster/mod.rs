//! The one client of the API server: requests, discovery, streamed lists and exec, all under one retry policy.
//!
//! [`Api`] is typed, and is for what Ark builds or reads for its own work. Users' objects travel as raw JSON through
//! [`Cluster`]'s own methods, so unknown fields and large integers survive.

mod api;
mod discovery;
mod error;
mod events;
mod exec;
mod exec_pipe;
mod exec_stream;
mod list;
mod list_page;
mod list_parser;
mod list_plan;
mod raw_object;
mod request;
mod resource;
mod retry;
mod throttle;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};

pub(crate) use api::{Api, Patch};
pub(crate) use discovery::Discovery;
pub(crate) use error::ApiError;
pub(crate) use events::Involved;
pub(crate) use exec::Ending;
pub(crate) use exec_pipe::{Pipe, Role};
pub(crate) use list::{ListOptions, Lister};
pub(crate) use list_plan::{ListPlanner, PARALLEL_LISTS};
pub(crate) use raw_object::RawObject;
pub(crate) use request::{WriteOptions, query};
pub(crate) use resource::ResourceType;
pub(crate) use retry::set_request_timeout;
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
    /// What the client was made from, unless it was handed in.
    config: Option<Arc<kube::Config>>,
    throttle: Arc<Throttle>,
    retries: bool,
}

impl Cluster {
    pub fn new(client: kube::Client) -> Self {
        Self { client, config: None, throttle: Arc::new(Throttle::new(0, 0)), retries: true }
    }

    /// Caps the rate of requests. Zero means no cap.
    pub fn with_rate(self, qps: u32, burst: u32) -> Self {
        Self { throttle: Arc::new(Throttle::new(qps, burst)), ..self }
    }

    /// Another identity in the same cluster, under the same cap.
    pub fn with_client(&self, client: kube::Client) -> Self {
        Self { client, config: None, ..self.clone() }
    }

    /// The same, as another user and in no group but `system:authenticated`.
    pub fn impersonating(&self, user: &str) -> Result<Self> {
        let mut config = self.config.as_deref().context("only ark-run can act as another user")?.clone();
        (config.auth_info.impersonate, config.auth_info.impersonate_groups) = (Some(user.to_owned()), None);
        Ok(self.with_client(config.try_into()?))
    }

    /// Sends each request once, for a caller that has other work to do and tries again later by itself.
    pub fn without_retries(&self) -> Self {
        Self { retries: false, ..self.clone() }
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
        let client =
            config.clone().try_into().context("the kubeconfig's certificates or credentials cannot be used")?;
        Ok(Self { config: Some(Arc::new(config)), ..Self::new(client) })
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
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
