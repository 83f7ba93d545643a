//! The download Jobs that relay locations to this process: one for each location, however much is read from it.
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
use crate::maintenance::download_target::LOCATION;
use crate::store::relay::Route;
use crate::threads::lock;

/// How long a download Job gets to start.
pub(super) const START_LIMIT: Duration = Duration::from_secs(120);
/// A request that is left behind ends with its Job.
const DELETE_LIMIT: Duration = Duration::from_secs(3);

/// By location. A process works with one installation.
static RELAYS: Mutex<BTreeMap<String, Arc<Relay>>> = Mutex::new(BTreeMap::new());

struct Relay {
    cluster: Cluster,
    namespace: String,
    location: String,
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
    let (cluster, namespace, job) = (cluster.clone(), namespace.to_owned(), Default::default());
    let new = Arc::new(Relay { cluster, namespace, location: location.to_owned(), job });
    // Registered first, so that readers who come at once share one Job.
    let relay = lock(&RELAYS).entry(location.to_owned()).or_insert(new).clone();
    relay.url(None).await.inspect_err(|_| drop(lock(&RELAYS).remove(location)))?;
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
        let target = DownloadTarget { kind: LOCATION.to_owned(), name: self.location.clone() };
        api.get_or_create(&DownloadRequest::new(&request, DownloadRequestSpec { target, serve: true })).await?;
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
        let started = started.with_context(|| format!("cannot read location {} through a Job", self.location))?;
        Ok(job.insert(started).url.clone())
    }
}
