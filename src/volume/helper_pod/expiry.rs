//! Has Kubernetes delete the helper pods and snapshots of a run that was killed. In direct mode no server cleans up, and
//! even a pod that has ended keeps its PVCs from being deleted.
//!
//! A pod cannot expire, but a Job can, and takes what it owns with it. So the pod is owned by a Job that runs nothing,
//! and whose deadline the run keeps moving. The Job does not create the pod, because the run must see at once whether
//! admission refuses it, and must work without the right to create Jobs.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use tokio_util::task::AbortOnDropHandle;

use super::container::restricted_container;
use crate::cluster::Api;
use crate::run::Run;

pub(crate) struct Expiry {
    jobs: Api<Job>,
    name: String,
    pub owner: Option<OwnerReference>,
    _renewals: AbortOnDropHandle<()>,
}

impl Expiry {
    /// An owner for an object that is about to be created. `None` if a server cleans up, or the user may not have Jobs.
    pub async fn if_direct<K: Resource<DynamicType = ()>>(run: &Run, namespace: &str, object: &K) -> Option<Self> {
        Self::of_kind_if_direct(run, namespace, &K::kind(&()), object.meta()).await
    }

    /// The same for a kind that has no type.
    pub async fn of_kind_if_direct(run: &Run, namespace: &str, kind: &str, owned: &ObjectMeta) -> Option<Self> {
        if !run.direct {
            return None;
        }
        let name = owned.name.as_deref().unwrap_or_default();
        let note = |error: &_| run.report.info(format!("{kind} {name} stays if this run is killed: {error:#}"));
        Self::start(run, namespace, owned).await.inspect_err(note).ok()
    }

    /// Fails unless the Job can be both created and renewed.
    async fn start(run: &Run, namespace: &str, owned: &ObjectMeta) -> Result<Self> {
        let (jobs, created_at) = (run.ark.api::<Job>(namespace), Timestamp::now());
        let (period, timeout) = (run.settings.heartbeat_period.get(), run.settings.heartbeat_timeout.get());
        let timeout = i64::try_from(timeout.as_secs())?.max(1);
        let job = Box::new(jobs.create(&idle_job(run, owned, timeout)).await?);
        let (api, name, owner) = (jobs.clone(), job.name_any(), job.owner_ref(&()));
        let renew = move || {
            let (api, job) = (api.clone(), job.clone());
            // Kubernetes counts a deadline from the Job's start.
            let deadline = Timestamp::now().duration_since(created_at).as_secs() + 1 + timeout;
            let extend = move |job: &mut Job| job.spec.get_or_insert_default().active_deadline_seconds = Some(deadline);
            Box::pin(async move { api.patch(&job, extend).await.map(drop) })
        };
        if let Err(error) = renew().await {
            jobs.delete(&name).await.ok();
            return Err(error.into());
        }
        let renewals = tokio::spawn(async move {
            loop {
                tokio::time::sleep(period).await;
                renew().await.unwrap_or_else(|error| tracing::warn!("{error}"));
            }
        });
        Ok(Self { jobs, name, owner, _renewals: AbortOnDropHandle::new(renewals) })
    }

    /// If this fails, the Job expires by itself.
    pub async fn remove(self) {
        self.jobs.delete(&self.name).await.ok();
    }
}

fn idle_job(run: &Run, owned: &ObjectMeta, deadline: i64) -> Job {
    let never_run = PodSpec {
        restart_policy: Some("Never".to_owned()),
        containers: vec![restricted_container("none", &run.settings.helper_image, "hold")],
        ..PodSpec::default()
    };
    let spec = JobSpec {
        parallelism: Some(0),
        active_deadline_seconds: Some(deadline),
        ttl_seconds_after_finished: Some(0),
        template: PodTemplateSpec { metadata: None, spec: Some(never_run) },
        ..JobSpec::default()
    };
    let (generate_name, labels) = (owned.name.as_ref().map(|name| format!("{name}-")), owned.labels.clone());
    Job { metadata: ObjectMeta { generate_name, labels, ..ObjectMeta::default() }, spec: Some(spec), status: None }
}
