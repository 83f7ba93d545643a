//! Whether the server runs, which version it is, and how it is set up.

use anyhow::Result;
use clap::{Args, FromArgMatches};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::ResourceExt;
use serde::Serialize;

use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::output::with_program_name;
use crate::controller::{Hosting, Options};
use crate::install::SERVER;
use crate::run::Settings;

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

pub(crate) fn server_pod(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// What the Deployment's flags come to, and the sync period of locations that set none, if the flags could be read.
pub(crate) fn settings(deployment: &Deployment) -> (Settings, Option<Duration>) {
    settings_of(server_pod(deployment).and_then(|pod| pod.containers.first()).unwrap_or(&Container::default()))
}

/// A server of another version may have flags that this program lacks, which is no reason to check nothing.
fn settings_of(container: &Container) -> (Settings, Option<Duration>) {
    let command = clap::Command::new("server").no_binary_name(true).ignore_errors(true);
    let args = container.args.iter().flatten();
    let matches = Hosting::augment_args(Options::augment_args(command)).try_get_matches_from(args);
    let options = matches.and_then(|matches| Options::from_arg_matches(&matches));
    let sync_period = options.as_ref().ok().map(|options| options.backup_sync_period);
    let mut settings = options.map(|options| options.settings).unwrap_or_default();
    if let Some(own) = container.image.as_ref().filter(|_| settings.image == Settings::default().image) {
        own.clone_into(&mut settings.image);
    }
    (settings, sync_period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_get_the_servers_image_unless_a_flag_names_another() {
        let settings = |args: &[&str]| {
            let args = Some(args.iter().map(ToString::to_string).collect());
            settings_of(&Container { image: Some("own:1".into()), args, ..Container::default() }).0
        };
        let plain = settings(&["--job-templates=/etc/ark/jobs", "--plugins=a:1,b:2", "--from-the-future"]);
        assert_eq!((plain.image.as_str(), plain.plugin_images.len()), ("own:1", 2));
        assert_eq!(settings(&["--image", "other:2"]).image, "other:2");
    }
}
