//! What is installed in a namespace, read once for all the checks.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodSpec};
use kube::ResourceExt;

use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::objects::{ServerState, server};
use crate::cluster::{Api, Cluster};
use crate::controller;
use crate::install::{HELM_RELEASE, SERVER};
use crate::platform::openshift::AssignedIds;
use crate::run::Settings;

pub(super) const TEMPLATES: &str = "ark-job-templates";
pub(super) const RUN: &str = "run.yaml";
pub(super) const MAINTENANCE: &str = "upkeep.yaml";
pub(super) const MOVER: &str = "mover.yaml";

pub(super) struct Installation {
    pub(super) cluster: Cluster,
    pub(super) namespace: String,
    pub(super) deployment: Deployment,
    /// What the Deployment's flags come to.
    pub(super) settings: Settings,
    /// The period of locations that set none, if the flags could be read.
    pub(super) sync_period: Option<Duration>,
    /// The Job that each template gives, by the template's file name.
    pub(super) jobs: Vec<(&'static str, Result<Job>)>,
    /// The version that the last leader noted.
    pub(super) server_version: Option<String>,
    /// The quoted command that repairs Ark's own objects, and keeps the settings.
    pub(super) reinstall: String,
}

impl Installation {
    /// `None` if the namespace has no Deployment of Ark.
    pub(super) async fn read(cx: &Context) -> Result<Option<Self>> {
        let (cluster, namespace) = (cx.cluster().await?, cx.namespace().to_owned());
        let deployment = cluster.api::<Deployment>(&namespace).get(SERVER).await;
        let Some(deployment) =
            deployment.context("cannot look for the server; check --kubeconfig and --kubecontext")?
        else {
            return Ok(None);
        };
        let custom = cluster.api::<ConfigMap>(&namespace).get(TEMPLATES).await?.and_then(|map| map.data);
        let (settings, sync_period) = server::settings(&deployment);
        let reinstall = match deployment.annotations().contains_key(HELM_RELEASE) {
            true => "`helm upgrade`".to_owned(),
            false => cx.advice("install"),
        };
        let jobs = sample_jobs(custom.unwrap_or_default(), &settings, AssignedIds::read(&cluster, &namespace).await?);
        let server_version = ServerState::find(cx).await?.version;
        Ok(Some(Self { cluster, namespace, deployment, settings, sync_period, jobs, server_version, reinstall }))
    }

    /// The Job of a template, unless that is invalid.
    pub(super) fn job(&self, file: &str) -> Option<&Job> {
        self.jobs.iter().find(|(name, _)| *name == file)?.1.as_ref().ok()
    }

    pub(super) fn pods(&self) -> Api<Pod> {
        self.cluster.api(&self.namespace)
    }
}

pub(super) fn job_pod(job: &Job) -> Option<&PodSpec> {
    job.spec.as_ref()?.template.spec.as_ref()
}

fn sample_jobs(
    custom: BTreeMap<String, String>,
    settings: &Settings,
    ids: Option<AssignedIds>,
) -> Vec<(&'static str, Result<Job>)> {
    let typed =
        |file, job| serde_json::from_value(job).with_context(|| format!("the Job template {file} is not valid"));
    let samples = controller::sample_jobs(&custom, settings, ids);
    samples.into_iter().map(|(file, job)| (file, job.and_then(|job| typed(file, job)))).collect()
}
