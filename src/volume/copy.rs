//! A run's side of a file copy: it asks for a mover, follows it, and makes sure that it is gone afterwards.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::mount::{self, Pod};
use super::objects::{Kind, Objects};
use crate::api::{self, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus, labels};
use crate::cluster::Cluster;
use crate::json::{self, text};
use crate::run::Run;
use crate::threads::lock;
use crate::wait::{Wait, poll};

/// Copies that a run has open at once. The controller limits each node further.
const IN_FLIGHT: usize = 16;
/// A watch shows a change at once. This is for the time limit, and for when the watch fails.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub(super) struct Copier {
    run: Run,
    kind: Kind,
    slots: Semaphore,
    /// The last status of each copy, by its name.
    statuses: Mutex<HashMap<String, VolumeCopyStatus>>,
}

impl Copier {
    /// `kind` is PodVolumeBackup or PodVolumeRestore.
    pub(super) fn new(run: &Run, kind: Kind) -> Self {
        Self { run: run.clone(), kind, slots: Semaphore::new(IN_FLIGHT), statuses: Mutex::default() }
    }

    /// Finds the folder of one of a pod's volumes on its node.
    pub(super) async fn locate(
        &self,
        pod: &Pod,
        volume: &mount::PodVolume,
        repository: &str,
        timeout: Duration,
    ) -> Result<VolumeCopy> {
        let Run { cluster, settings, store, .. } = &self.run;
        let mut disk = Value::Null;
        if let Some(claim) = &volume.claim {
            let claim = Objects::new(cluster, Kind::Claim, &pod.namespace).require(claim).await?;
            disk = Objects::new(cluster, Kind::Volume, "").require(text(&claim, "spec/volumeName")).await?;
        }
        let reference = json!({"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid});
        Ok(VolumeCopy {
            node: pod.node.clone(),
            pod: serde_json::from_value(reference)?,
            volume: volume.name.clone(),
            host_path: mount::host_path(settings.kubelet_dir.as_ref(), &pod.uid, &volume.name, &disk)?,
            repo_identifier: repository.to_owned(),
            timeout_seconds: timeout.as_secs().max(1),
            backup_storage_location: store.name().to_owned(),
            cancel: false,
        })
    }

    /// Runs one mover to its end. A status with failed files is returned too, as the rest of the copy is good.
    pub(super) async fn copy(&self, pod: &Pod, spec: impl Serialize, timeout: Duration) -> Result<VolumeCopyStatus> {
        let _slot =
            self.run.cancel.run_until_cancelled(self.slots.acquire()).await.context("the run was cancelled")??;
        self.ensure_held(pod).await?;
        let copies = Objects::new(&self.run.cluster, self.kind, &self.run.namespace);
        let copy = copies.ensure(self.manifest(spec)).await?;
        let followed = self.follow(&copies, json::name(&copy), timeout).await;
        if let Some(status) = self.statuses().get_mut(json::name(&copy)) {
            status.phase = VolumeCopyPhase::Canceled;
        }
        let why = followed.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if let Err(error) = stop(&self.run.cluster, &copies, &copy, &why).await {
            self.run.report.warn(format!("the mover of {} may be left behind: {error:#}", json::name(&copy)));
        }
        let status = followed?;
        if status.phase != VolumeCopyPhase::Completed && status.failed_file_count == 0 {
            bail!("{}", status.message);
        }
        self.ensure_held(pod).await?;
        Ok(status)
    }

    fn manifest(&self, spec: impl Serialize) -> Value {
        let Run { name, uid, .. } = &self.run;
        let (owner, label) = match self.kind {
            Kind::PodVolumeBackup => ("Backup", labels::BACKUP_NAME),
            _ => ("Restore", labels::RESTORE_NAME),
        };
        let stem: String = name.chars().take(40).collect();
        json!({
            "metadata": {
                "name": format!("{}-{:08x}", stem.trim_end_matches(['.', '-']), rand::random::<u32>()),
                "labels": {labels::COMPONENT: "mover", labels::RUN_UID: uid, label: labels::value(name)},
                "ownerReferences": [{"apiVersion": format!("{}/v1", api::GROUP), "kind": owner, "name": name, "uid": uid}],
            },
            "spec": spec,
        })
    }

    fn statuses(&self) -> std::sync::MutexGuard<'_, HashMap<String, VolumeCopyStatus>> {
        lock(&self.statuses)
    }

    /// Passes the bytes on to the run. Returns whether any of its copies is moving.
    fn note(&self, name: &str, status: &VolumeCopyStatus) -> bool {
        let mut statuses = self.statuses();
        statuses.insert(name.to_owned(), status.clone());
        let sum = |bytes: fn(&VolumeCopyStatus) -> u64| statuses.values().map(bytes).sum();
        self.run.progress.bytes(sum(|copy| copy.progress.bytes_done), sum(|copy| copy.progress.total_bytes));
        statuses.values().any(|copy| copy.phase == VolumeCopyPhase::InProgress)
    }

    async fn follow(&self, copies: &Objects, name: &str, timeout: Duration) -> Result<VolumeCopyStatus> {
        let mut since = Instant::now();
        loop {
            let copy = copies.require(name).await?;
            let status =
                serde_json::from_value::<Option<VolumeCopyStatus>>(copy["status"].clone())?.unwrap_or_default();
            let queued = status.phase == VolumeCopyPhase::New;
            // Time spent in line behind the run's other copies does not count.
            if self.note(name, &status) && queued {
                since = Instant::now();
            }
            if status.phase.is_final() {
                return Ok(status);
            }
            if since.elapsed() > timeout {
                return Err(timed_out(&copy, queued, timeout, timeout == self.run.settings.restic_timeout.get()));
            }
            let change = copies.await_change(&copy, LOOK_AGAIN);
            self.run.cancel.run_until_cancelled(change).await.context("the run was cancelled")?;
        }
    }

    /// Once its pod is gone a volume's folder is empty, and an empty folder could pass for the data.
    pub(super) async fn ensure_held(&self, pod: &Pod) -> Result<()> {
        let live = Objects::new(&self.run.cluster, Kind::Pod, &pod.namespace).get(&pod.name).await?;
        if !live.map(|live| Pod::new(&live)).is_some_and(|live| live.uid == pod.uid && !live.finished()) {
            bail!("pod {}, which held the volume, ended before the copy did", pod.name);
        }
        Ok(())
    }
}

fn timed_out(copy: &Value, queued: bool, timeout: Duration, by_flag: bool) -> anyhow::Error {
    let limit = if by_flag { "--restic-timeout" } else { "--item-operation-timeout" };
    let (timeout, node) = (api::Duration::from(timeout), text(copy, "spec/node"));
    if queued {
        let path = text(copy, "spec/hostPath");
        anyhow!(
            "no mover started on node {node} within {timeout} ({limit}); check that the server is running, and that \
             {path} exists there (--kubelet-dir)"
        )
    } else {
        anyhow!("the copy did not finish within {timeout}; raise {limit}")
    }
}

/// Ends a copy if it still runs, and waits until its Job is gone.
pub(super) async fn stop(cluster: &Cluster, copies: &Objects, copy: &Value, why: &str) -> Result<()> {
    let name = json::name(copy);
    if let Some(live) = copies.get(name).await?
        && matches!(text(&live, "status/phase"), "" | "New" | "InProgress")
    {
        copies.patch(name, json!({"spec": {"cancel": true}})).await?;
        let status = VolumeCopyStatus::ended(VolumeCopyPhase::Canceled, why);
        copies.patch_status(name, json!({"status": status})).await?;
    }
    let selector = format!("{}={}", labels::OWNER_UID, json::uid(copy));
    let [jobs, pods] = [Kind::Job, Kind::Pod].map(|kind| Objects::new(cluster, kind, json::namespace(copy)));
    poll("its Job to end", Duration::from_secs(60), &Default::default(), || async {
        for job in jobs.list(&selector).await? {
            jobs.delete(json::name(&job)).await?;
        }
        let pods = pods.list(&selector).await?;
        // A mover that has written its own last status touches the volume no more.
        let stopped = why.is_empty() || pods.is_empty();
        Ok(if stopped { Wait::Done(()) } else { Wait::Not("its pod is still there".to_owned()) })
    })
    .await
}

/// One error for each file that a mover named, and one for the rest.
pub(super) fn failed_files(status: &VolumeCopyStatus, verb: &str) -> Vec<String> {
    let unnamed = status.failed_file_count.saturating_sub(status.failed_files.len() as u64);
    let named = status.failed_files.iter().map(|file| format!("cannot {verb} {file}"));
    named.chain((unnamed > 0).then(|| format!("cannot {verb} {unnamed} more files"))).collect()
}
