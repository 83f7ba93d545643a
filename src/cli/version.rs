//! `ark version`, and what can be told of the server.

use anyhow::{Context as _, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;

use super::context::Context;
use super::output::{self, clean, note, out};
use super::program::hints;
use super::view::Manifest;
use crate::api::Duration;
use crate::install::SERVER;

/// Print the versions of this program and of the server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark version --client-only")]
pub(super) struct Version {
    /// Do not ask the cluster
    #[arg(long)]
    client_only: bool,
    /// How long to wait for the cluster
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    timeout: Duration,
    /// Print JSON or YAML
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Manifest>,
}

impl Version {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let mut server = None;
        if !self.client_only && !cx.direct() {
            let answer = tokio::time::timeout(self.timeout.get(), Server::find(cx)).await;
            match answer.ok().with_context(|| format!("no answer within {}", self.timeout)).flatten() {
                Ok(found) => server = Some(found),
                Err(error) => note!("warning: cannot ask the cluster for the server's version: {error:#}"),
            }
        }
        if let Some(format) = self.output {
            let client = serde_json::json!({"version": crate::VERSION, "commit": crate::COMMIT});
            return output::print(format.into(), &serde_json::json!({"client": client, "server": server}));
        }
        out!("Client: {} (commit {})", crate::VERSION, crate::COMMIT);
        if let Some(server) = server {
            out!("Server: {}", clean(&server.describe(cx.namespace())));
        }
        Ok(())
    }
}

/// The server, as its Lease and Deployment show it. One that runs outside the cluster has only the Lease.
#[derive(Debug, Default, Serialize)]
pub(super) struct Server {
    pub(super) running: bool,
    pub(super) version: Option<String>,
    image: Option<String>,
}

impl Server {
    pub(super) async fn find(cx: &Context) -> Result<Self> {
        let cluster = cx.cluster().await?;
        let (leases, deployments) = (cluster.api::<Lease>(cx.namespace()), cluster.api::<Deployment>(cx.namespace()));
        let found =
            super::objects::limited(async { tokio::try_join!(leases.get_opt(SERVER), deployments.get_opt(SERVER)) });
        let (lease, deployment) = found.await?.map_err(|error| anyhow::anyhow!(super::objects::cause(error)))?;
        let ready = deployment.as_ref().and_then(|deployment| deployment.status.as_ref()?.ready_replicas);
        Ok(Self {
            running: lease.as_ref().and_then(is_held).unwrap_or(false) || ready.unwrap_or(0) > 0,
            version: lease.and_then(|lease| lease.annotations().get("ark.heptio.com/version").cloned()),
            image: deployment
                .and_then(|deployment| deployment.spec?.template.spec?.containers.into_iter().next()?.image),
        })
    }

    pub(super) fn describe(&self, namespace: &str) -> String {
        let state = if self.running { "running" } else { "not running" };
        let version = self.version.iter().cloned();
        let facts: Vec<String> = version.chain(self.image.iter().map(|image| format!("image {image}"))).collect();
        match facts.as_slice() {
            [] if !self.running => {
                format!("none found in namespace {namespace}; {}", hints("`ark install` installs one"))
            }
            [] => format!("{state} in namespace {namespace}"),
            _ => format!("{}, {state} in namespace {namespace}", facts.join(", ")),
        }
    }
}

fn is_held(lease: &Lease) -> Option<bool> {
    let spec = lease.spec.as_ref()?;
    let silent = jiff::Timestamp::now().duration_since(spec.renew_time.as_ref()?.0).as_secs();
    Some(!spec.holder_identity.as_ref()?.is_empty() && silent <= i64::from(spec.lease_duration_seconds?))
}
