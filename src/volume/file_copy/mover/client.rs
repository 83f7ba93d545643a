//! A run's side of a mover: it asks for one, follows it, and makes sure that it is gone afterwards.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use tokio::time::Instant;

use crate::api::{self, PodVolumeBackup, PodVolumeRestore, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus, labels};
use crate::cluster::{Api, Cluster, Patch};
use crate::run::Run;
use crate::volume::file_copy::request::CopyRequest;
use crate::volume::file_copy::status::{AllCopies, timeout_flag, timeout_message};
use crate::volume::report::together;
use crate::volume::repository_access::request_check;
use crate::volume::workload::PodSummary;
use crate::wait::{Wait, poll};

/// A watch shows a change at once. This is for the time limit, and for when the watch fails.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// With more copies open than this, each is polled less often.
const POLLED_AT_FULL_RATE: usize = 16;
const JOB_DELETION_LIMIT: Duration = Duration::from_secs(60);

/// The movers of one run.
pub(crate) struct Movers<K> {
    pub(super) run: Run,
    pub(super) requests: Api<K>,
    pub(super) all: AllCopies,
}

/// A PodVolumeBackup or PodVolumeRestore that has been created. It must end in `finish` or `abandon`.
pub(crate) struct StartedCopy<K> {
    request: Box<K>,
    pod: PodSummary,
}

impl<K: CopyRequest> Movers<K> {
    pub(in crate::volume::file_copy) fn new(run: &Run, all: AllCopies) -> Self {
        Self { run: run.clone(), requests: run.ark.api(&run.namespace), all }
    }

    /// `pod` is the one that mounts the volume.
    pub async fn start(&self, pod: &PodSummary, spec: K::Spec) -> Result<StartedCopy<K>> {
        pod.require_alive(&self.run).await?;
        let request = self.requests.get_or_create(&self.manifest(spec)).await?;
        Ok(StartedCopy { request: Box::new(request), pod: pod.clone() })
    }

    pub(super) fn manifest(&self, spec: K::Spec) -> K {
        let Run { name, uid, .. } = &self.run;
        let stem: String = name.chars().take(40).collect();
        let mut request =
            K::with_spec(&format!("{}-{:08x}", stem.trim_end_matches(['.', '-']), rand::random::<u32>()), spec);
        *request.labels_mut() =
            labels::map([(labels::COMPONENT, "mover"), (labels::RUN_UID, uid), (K::OWNER_LABEL, &labels::value(name))]);
        self.run.tenant.iter().for_each(|tenant| tenant.owner.mark(&mut request));
        request.owner_references_mut().push(OwnerReference {
            api_version: format!("{}/v1", api::GROUP),
            kind: self.run.kind.clone(),
            name: name.clone(),
            uid: uid.clone(),
            ..OwnerReference::default()
        });
        request
    }

    /// Waits until a paused copy's mover has its slot and is ready. Returns `false` if the copy has ended instead.
    pub async fn until_prepared(&self, copy: &StartedCopy<K>) -> Result<bool> {
        self.until(copy, |status| status.prepared).await
    }

    /// The same for any other step on its way.
    pub async fn until(&self, copy: &StartedCopy<K>, arrived: fn(&VolumeCopyStatus) -> bool) -> Result<bool> {
        Ok(!self.follow(&copy.request, arrived).await?.phase.is_final())
    }

    /// Resumes a copy if it is paused, and follows it to its end. Gives the status of any copy that a mover ended.
    pub async fn finish(&self, copy: StartedCopy<K>) -> Result<VolumeCopyStatus> {
        let followed = async {
            self.resume(&copy.request).await?;
            self.follow(&copy.request, |_| false).await
        };
        let status = match followed.await {
            Ok(status) => status,
            Err(error) => return Err(self.abandon(copy, error).await),
        };
        self.remove_mover(&copy.request, None).await;
        self.accept(&copy.request, &copy.pod, status).await
    }

    pub(super) async fn resume(&self, request: &K) -> Result<K> {
        Ok(self.requests.patch(request, |request| request.copy_mut().paused = false).await?)
    }

    /// Fails unless the volume stayed mounted until the copy ended with `status`.
    pub(super) async fn accept(
        &self,
        request: &K,
        pod: &PodSummary,
        status: VolumeCopyStatus,
    ) -> Result<VolumeCopyStatus> {
        if status.repository_damaged {
            request_check(&self.run, &request.copy().repo_identifier).await;
        }
        pod.require_alive(&self.run).await?;
        Ok(status)
    }

    /// Stops a copy, and gives the cause back.
    pub async fn abandon(&self, copy: StartedCopy<K>, cause: anyhow::Error) -> anyhow::Error {
        self.remove_mover(&copy.request, Some(&format!("{cause:#}"))).await;
        cause
    }

    /// Says whether it could.
    pub(super) async fn remove_mover(&self, request: &K, why: Option<&str>) -> bool {
        let name = request.name_any();
        self.all.note_stopped(&name);
        let warn = |error: &_| self.run.report.warn(format!("the mover of {name} may be left behind: {error:#}"));
        stop(&self.run.ark, request, why).await.inspect_err(warn).is_ok()
    }

    /// Until the copy has ended, or has `arrived`. The time limit starts again with each call.
    pub(super) async fn follow(&self, request: &K, arrived: fn(&VolumeCopyStatus) -> bool) -> Result<VolumeCopyStatus> {
        let (name, timeout) = (request.name_any(), Duration::from_secs(request.copy().timeout_seconds));
        let mut since = Instant::now();
        let waiting = self.run.progress.waiting_for(format!("the mover of {name} on node {}", request.copy().node));
        loop {
            let live = self.requests.require(&name).await?;
            let status = live.status().cloned().unwrap_or_default();
            self.all.update(&self.run, &name, status.phase, status.progress.clone());
            let is_queued = status.phase == VolumeCopyPhase::New;
            let obstacle = Some(status.message.as_str()).filter(|message| is_queued && !message.is_empty());
            waiting.because(obstacle);
            // Time spent in the queue behind the run's other copies does not count.
            if is_queued && self.all.any_in_progress() {
                since = Instant::now();
            }
            if status.phase.is_final() || arrived(&status) {
                return Ok(status);
            } else if since.elapsed() > timeout && is_queued {
                return Err(self.never_started(live.copy(), timeout, obstacle));
            } else if since.elapsed() > timeout {
                bail!(timeout_message(&self.run, timeout));
            }
            let slower = self.all.count_open().div_ceil(POLLED_AT_FULL_RATE).max(1);
            let change = self.requests.await_change(&live, POLL_INTERVAL * slower as u32);
            self.run.cancel.run_until_cancelled(change).await.context("the run was cancelled")?;
        }
    }

    fn never_started(&self, copy: &VolumeCopy, timeout: Duration, obstacle: Option<&str>) -> anyhow::Error {
        let VolumeCopy { node, host_path, .. } = copy;
        let guess = format!("check that the server is running, and that {host_path} exists there (--kubelet-dir)");
        anyhow!(
            "no mover started on node {node} within {} ({}); {}",
            api::Duration::from(timeout),
            timeout_flag(&self.run, timeout),
            obstacle.unwrap_or(&guess)
        )
    }
}

/// Ends the copies of a run, which is in `namespace`.
pub(crate) async fn stop_all(cluster: &Cluster, namespace: &str, run_uid: &str) -> Result<()> {
    let backups = stop_all_of::<PodVolumeBackup>(cluster, namespace, run_uid, None).await;
    together(vec![backups, stop_all_of::<PodVolumeRestore>(cluster, namespace, run_uid, None).await])
}

/// Ends only those of another run's copies that write to volumes in the namespace `only`.
pub(crate) async fn stop_writing_to(run: &Run, run_uid: &str, only: &str) -> Result<()> {
    stop_all_of::<PodVolumeRestore>(&run.ark, &run.namespace, run_uid, Some(only)).await
}

async fn stop_all_of<K: CopyRequest>(
    cluster: &Cluster,
    namespace: &str,
    run_uid: &str,
    only: Option<&str>,
) -> Result<()> {
    let mut requests = cluster.api::<K>(namespace).list_if_served(&format!("{}={run_uid}", labels::RUN_UID)).await?;
    requests.retain(|request| only.is_none() || request.copy().pod.namespace.as_deref() == only);
    let stops: Vec<_> = requests.iter().map(|request| stop(cluster, request, Some("its run has ended"))).collect();
    together(join_all(stops).await)
}

/// Deletes a copy's Job. With a reason `why`, the copy may still run: it is cancelled, and its pod is awaited. A mover
/// that has written its own final status touches the volume no more.
async fn stop<K: CopyRequest>(cluster: &Cluster, request: &K, why: Option<&str>) -> Result<()> {
    let (namespace, name) = (request.namespace().unwrap_or_default(), request.name_any());
    let requests = cluster.api::<K>(&namespace);
    if let Some(why) = why
        && let Some(live) = requests.get(&name).await?.filter(|live| !live.is_final())
    {
        match requests.patch(&live, |live| live.copy_mut().cancel = true).await {
            Err(error) if error.is_not_found() => {}
            patched => {
                let cancel =
                    |live: &mut K| live.status_mut().get_or_insert_default().end(VolumeCopyPhase::Canceled, why);
                requests.patch_with(&patched?, Patch::STATUS, cancel).await?;
            }
        }
    }
    let selector = format!("{}={}", labels::OWNER_UID, request.uid().unwrap_or_default());
    let (jobs, pods) = (cluster.api::<Job>(&namespace), cluster.api::<Pod>(&namespace));
    poll("its Job to end", JOB_DELETION_LIMIT, &Default::default(), || async {
        for job in jobs.list(&selector).await? {
            jobs.delete(&job.name_any()).await?;
        }
        let is_stopped = why.is_none() || pods.list(&selector).await?.is_empty();
        Ok(if is_stopped { Wait::Done(()) } else { Wait::Not("its pod is still there".to_owned()) })
    })
    .await
}
