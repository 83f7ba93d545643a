//! What is installed in a namespace, read once for all the checks.

use anyhow::{Context as _, Result};
use clap::{Args, FromArgMatches};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::Value;

use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::version::Server;
use crate::cluster::{Cluster, ResourceType, query};
use crate::controller::{self, Hosting, Options};
use crate::install::{HELM_RELEASE, SERVER};
use crate::json;
use crate::run::Settings;

pub(super) const TEMPLATES: &str = "ark-job-templates";
pub(super) const RUN: &str = "run.yaml";
pub(super) const UPKEEP: &str = "upkeep.yaml";
pub(super) const MOVER: &str = "mover.yaml";

pub(super) struct Installation {
    pub(super) cluster: Cluster,
    pub(super) namespace: String,
    pub(super) deployment: Value,
    /// What the Deployment's flags come to.
    pub(super) settings: Settings,
    /// The period of locations that set none, if the flags could be read.
    pub(super) sync_period: Option<Duration>,
    /// The Job that each template gives, by the template's file name.
    pub(super) jobs: Vec<(&'static str, Result<Value>)>,
    /// The version that the last leader noted.
    pub(super) server_version: Option<String>,
    /// The quoted command that puts Ark's own objects right, and keeps the settings.
    pub(super) reinstall: String,
}

impl Installation {
    /// `None` if the namespace has no Deployment of Ark.
    pub(super) async fn read(cx: &Context) -> Result<Option<Self>> {
        let (cluster, namespace) = (cx.cluster().await?, cx.namespace().to_owned());
        let Some(deployment) = deployment(&cluster, &namespace).await? else { return Ok(None) };
        let custom = cluster.get(&ResourceType::of::<ConfigMap>(true), &namespace, TEMPLATES).await;
        let custom = custom.with_context(|| format!("cannot read the ConfigMap {TEMPLATES}"))?.unwrap_or_default();
        let (settings, sync_period) = settings_of(json::at(&deployment, "spec/template/spec/containers/0"));
        let reinstall = match json::annotation(&deployment, HELM_RELEASE) {
            Some(_) => "`helm upgrade`".to_owned(),
            None => cx.advice("install"),
        };
        let jobs = controller::sample_jobs(&custom["data"], &settings);
        let server_version = Server::find(cx).await?.version;
        Ok(Some(Self { cluster, namespace, deployment, settings, sync_period, jobs, server_version, reinstall }))
    }

    /// The Job of a template, unless that is invalid.
    pub(super) fn job(&self, file: &str) -> Option<&Value> {
        self.jobs.iter().find(|(name, _)| *name == file)?.1.as_ref().ok()
    }

    pub(super) async fn pods(&self, selector: &str) -> Result<Vec<Value>> {
        let path = ResourceType::of::<Pod>(true).path(&self.namespace, "") + &query(&[("labelSelector", selector)]);
        let found = self.cluster.get_path(&path).await.context("cannot list pods")?;
        Ok(json::list(&found.unwrap_or_default(), "items").to_vec())
    }
}

pub(super) async fn deployment(cluster: &Cluster, namespace: &str) -> Result<Option<Value>> {
    let found = cluster.get(&ResourceType::of::<Deployment>(true), namespace, SERVER).await;
    found.context("cannot look for the server; check --kubeconfig and --kubecontext")
}

/// A server of another version may have flags that this program lacks, which is no reason to check nothing.
fn settings_of(container: &Value) -> (Settings, Option<Duration>) {
    let command = clap::Command::new("server").no_binary_name(true).ignore_errors(true);
    let args = json::list(container, "args").iter().filter_map(Value::as_str);
    let matches = Hosting::augment_args(Options::augment_args(command)).try_get_matches_from(args);
    let options = matches.and_then(|matches| Options::from_arg_matches(&matches));
    let sync_period = options.as_ref().ok().map(|options| options.backup_sync_period);
    let mut settings = options.map(|options| options.settings).unwrap_or_default();
    if let Some(own) = container["image"].as_str().filter(|_| settings.image == Settings::default().image) {
        own.clone_into(&mut settings.image);
    }
    (settings, sync_period)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn jobs_get_the_servers_image_unless_a_flag_names_another() {
        let settings = |args: Value| settings_of(&json!({"image": "own:1", "args": args})).0;
        let plain = settings(json!(["--job-templates=/etc/ark/jobs", "--plugins=a:1,b:2", "--from-the-future"]));
        assert_eq!((plain.image.as_str(), plain.plugin_images.len()), ("own:1", 2));
        assert_eq!(settings(json!(["--image", "other:2"])).image, "other:2");
    }
}
