//! The download Jobs that relay locations to this process: one for each location, however much is read from it.
//! A tenant has one for all of its backups.
//!
//! A Job ends by itself when nothing has been asked of it for a while, and the next request then starts another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;

use super::port_forward::{self, PortForward};
use super::request::await_processed;
use crate::api::{DownloadRequest, DownloadRequestSpec, DownloadTarget};
use crate::cluster::Cluster;
use crate::maintenance::download_target::{LOCATION, TENANT_BACKUPS};
use crate::store::relay::Route;
use crate::threads::lock;

/// How long a download Job gets to start.
pub(super) const START_LIMIT: Duration = Duration::from_secs(120);
/// A request that is left behind ends with its Job.
const DELETE_LIMIT: Duration = Duration::from_secs(3);

/// By location, and a tenant's under the empty name. A process works with one installation.
static RELAYS: Mutex<BTreeMap<String, Arc<Relay>>> = Mutex::new(BTreeMap::new());

struct Relay {
    cluster: Cluster,
    namespace: String,
    spec: DownloadRequestSpec,
    job: tokio::sync::Mutex<Option<Job>>,
}

struct Job {
    request: String,
    url: String,
    _forward: Option<PortForward>,
}

/// Whether this process has had to read the location through a Job before.
pub(super) fn is_needed(location: &str) -> bool {
    lock(&RELAYS).contains_key(location)
}

pub(super) async fn open(cluster: &Cluster, namespace: &str, location: &str) -> Result<Arc<dyn Route>> {
    let target = DownloadTarget { kind: LOCATION.to_owned(), name: location.to_owned() };
    share(cluster, namespace, DownloadRequestSpec { target, serve: true, user: String::new() }).await
}

pub(super) async fn open_tenant(cluster: &Cluster, namespace: &str, user: &str) -> Result<Arc<dyn Route>> {
    let target = DownloadTarget { kind: TENANT_BACKUPS.to_owned(), name: String::new() };
    share(cluster, namespace, DownloadRequestSpec { target, serve: true, user: user.to_owned() }).await
}

async fn share(cluster: &Cluster, namespace: &str, spec: DownloadRequestSpec) -> Result<Arc<dyn Route>> {
    let (cluster, namespace, name) = (cluster.clone(), namespace.to_owned(), spec.target.name.clone());
    let new = Arc::new(Relay { cluster, namespace, spec, job: Default::default() });
    // Registered first, so that readers who come at once share one Job.
    let relay = lock(&RELAYS).entry(name.clone()).or_insert(new).clone();
    relay.url(None).await.inspect_err(|_| drop(lock(&RELAYS).remove(&name)))?;
    Ok(relay)
}

/// Ends the Jobs, which may hold a location's PVC.
pub(crate) async fn close_all() {
    let relays = std::mem::take(&mut *lock(&RELAYS));
    for relay in relays.into_values() {
        let job = relay.job.try_lock().ok().and_then(|mut job| job.take());
        if let Some(job) = job {
            relay.delete(&job.request).await;
        }
    }
}

impl Relay {
    async fn start(&self) -> Result<Job> {
        let (api, request) =
            (self.cluster.api::<DownloadRequest>(&self.namespace), format!("download-{:016x}", rand::random::<u64>()));
        api.get_or_create(&DownloadRequest::new(&request, self.spec.clone())).await?;
        let started = async {
            let status = await_processed(&api, &request, START_LIMIT).await?;
            port_forward::reach(&self.cluster, &self.namespace, &status).await
        };
        match started.await {
            Ok((url, forward)) => Ok(Job { request, url: url.into(), _forward: forward }),
            Err(error) => {
                self.delete(&request).await;
                Err(error)
            }
        }
    }

    async fn delete(&self, request: &str) {
        let api = self.cluster.api::<DownloadRequest>(&self.namespace);
        tokio::time::timeout(DELETE_LIMIT, api.delete(request)).await.ok();
    }
}

#[async_trait]
impl Route for Relay {
    async fn url(&self, failed: Option<&str>) -> Result<String> {
        let mut job = self.job.lock().await;
        if let Some(old) = job.take_if(|job| Some(job.url.as_str()) == failed) {
            self.delete(&old.request).await;
        }
        if let Some(job) = &*job {
            return Ok(job.url.clone());
        }
        let started = self.start().await;
        let started = started.with_context(|| match self.spec.target.name.as_str() {
            "" => "cannot read backups through a Job".to_owned(),
            location => format!("cannot read location {location} through a Job"),
        })?;
        Ok(job.insert(started).url.clone())
    }
}
