//! Whether the server runs, and which version it is.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::Serialize;

use crate::cli::context::Context;
use crate::cli::output::with_program_name;
use crate::install::SERVER;

/// The server, as its Lease and Deployment show it. One that runs outside the cluster has only the Lease.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ServerState {
    pub(crate) running: bool,
    pub(crate) version: Option<String>,
    image: Option<String>,
}

impl ServerState {
    pub(crate) async fn find(cx: &Context) -> Result<Self> {
        let cluster = cx.cluster().await?;
        let (leases, deployments) = (cluster.api::<Lease>(cx.namespace()), cluster.api::<Deployment>(cx.namespace()));
        let (lease, deployment) = tokio::try_join!(leases.get(SERVER), deployments.get(SERVER))?;
        let ready = deployment.as_ref().and_then(|deployment| deployment.status.as_ref()?.ready_replicas);
        Ok(Self {
            running: lease.as_ref().and_then(is_held).unwrap_or(false) || ready.unwrap_or(0) > 0,
            version: lease.and_then(|lease| lease.annotations().get("ark.heptio.com/version").cloned()),
            image: deployment
                .and_then(|deployment| deployment.spec?.template.spec?.containers.into_iter().next()?.image),
        })
    }

    pub(crate) fn describe(&self, namespace: &str) -> String {
        let state = if self.running { "running" } else { "not running" };
        let version = self.version.iter().cloned();
        let facts: Vec<String> = version.chain(self.image.iter().map(|image| format!("image {image}"))).collect();
        match facts.as_slice() {
            [] if !self.running => {
                format!("none found in namespace {namespace}; {}", with_program_name("`ark install` installs one"))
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
