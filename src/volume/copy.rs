//! A run's side of a file copy: it asks for a mover, follows it, and makes sure that it is gone afterwards.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::mount::{self, Pod};
use super::objects::{Kind, Objects};
use super::record::Subject;
use super::stream::Streams;
use super::{empty_dir, remark, repository, together};
use crate::api::{self, VolumeCopy, VolumeCopyPhase, VolumeCopyStatus, labels};
use crate::cluster::Cluster;
use crate::json::{self, text};
use crate::run::{Outcome, Run};
use crate::threads::lock;
use crate::wait::{Wait, poll};

/// Copies that a run has open at once. The controller limits each node further.
const IN_FLIGHT: usize = 16;
/// A watch shows a change at once. This is for the time limit, and for when the watch fails.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

pub(super) struct Copier {
    pub(super) run: Run,
    pub(super) streams: Streams,
    kind: Kind,
    slots: Semaphore,
    /// The last status of each copy, by its name.
    statuses: Mutex<HashMap<String, VolumeCopyStatus>>,
}

/// A PodVolumeBackup or PodVolumeRestore that has been created. It must end in `finish` or `abandon`.
pub(super) struct Started {
    object: Value,
    pod: Pod,
    timeout: Duration,
}

impl Copier {
    /// `kind` is PodVolumeBackup or PodVolumeRestore.
    pub(super) fn new(run: &Run, kind: Kind) -> Self {
        let (streams, statuses) = Default::default();
        Self { run: run.clone(), streams, kind, slots: Semaphore::new(IN_FLIGHT), statuses }
    }

    pub(super) fn saves(&self) -> bool {
        matches!(self.kind, Kind::PodVolumeBackup)
    }

    /// The PersistentVolume behind one of a pod's volumes, or null.
    pub(super) async fn disk_of(&self, pod: &Pod, volume: &mount::PodVolume) -> Result<Value> {
        let Some(claim) = &volume.claim else { return Ok(Value::Null) };
        let claims = Objects::new(&self.run.cluster, Kind::Claim, &pod.namespace);
        claims.of(Kind::Volume).require(text(&claims.require(claim).await?, "spec/volumeName")).await
    }

    /// Finds the folder of one of a pod's volumes on its node, unless it `is_streamed`.
    pub(super) async fn locate(
        &self,
        pod: &Pod,
        volume: &mount::PodVolume,
        repository: &str,
        timeout: Duration,
        is_streamed: bool,
    ) -> Result<VolumeCopy> {
        let Run { settings, store, .. } = &self.run;
        let (mut host_path, mut folder_id) = (String::new(), String::new());
        if !is_streamed {
            let disk = self.disk_of(pod, volume).await?;
            host_path = mount::host_path(settings.kubelet_dir.as_ref(), &pod.uid, &volume.name, &disk)?;
        }
        if !is_streamed && volume.source["emptyDir"].is_object() {
            folder_id = empty_dir::folder_id(&self.run, &self.ensure_held(pod).await?, &volume.name).await;
        }
        let reference = json!({"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid});
        Ok(VolumeCopy {
            node: pod.node.clone(),
            pod: serde_json::from_value(reference)?,
            volume: volume.name.clone(),
            host_path,
            repo_identifier: repository.to_owned(),
            timeout_seconds: timeout.as_secs().max(1),
            backup_storage_location: store.name().to_owned(),
            folder_id,
            ..VolumeCopy::default()
        })
    }

    fn copies(&self) -> Objects {
        Objects::new(&self.run.cluster, self.kind, &self.run.namespace)
    }

    /// Waits until the run has few enough copies open.
    pub(super) async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        Ok(self.run.cancel.run_until_cancelled(self.slots.acquire()).await.context("the run was cancelled")??)
    }

    pub(super) async fn start(&self, pod: &Pod, spec: impl Serialize, timeout: Duration) -> Result<Started> {
        self.ensure_held(pod).await?;
        Ok(Started { object: self.copies().ensure(self.manifest(spec)).await?, pod: pod.clone(), timeout })
    }

    /// Waits until a paused copy's mover has its slot and is ready. Returns `false` if the copy has ended instead.
    pub(super) async fn until_prepared(&self, copy: &Started) -> Result<bool> {
        Ok(!self.follow(copy, |status| status.prepared).await?.phase.is_final())
    }

    /// Lets a copy go on if it is paused, and follows it to its end. Gives the status of any copy that a mover ended.
    pub(super) async fn finish(&self, copy: Started) -> Result<VolumeCopyStatus> {
        let followed = async {
            if copy.object["spec"]["paused"] == true {
                self.copies().patch(json::name(&copy.object), json!({"spec": {"paused": null}})).await?;
            }
            self.follow(&copy, |_| false).await
        };
        let status = match followed.await {
            Ok(status) => status,
            Err(error) => return Err(self.abandon(copy, error).await),
        };
        self.remove_mover(&copy, "").await;
        if status.repository_damaged {
            repository::request_check(&self.run, text(&copy.object, "spec/repoIdentifier")).await;
        }
        self.ensure_held(&copy.pod).await?;
        Ok(status)
    }

    /// Stops a copy, and gives the cause back.
    pub(super) async fn abandon(&self, copy: Started, cause: anyhow::Error) -> anyhow::Error {
        self.remove_mover(&copy, &format!("{cause:#}")).await;
        cause
    }

    async fn remove_mover(&self, copy: &Started, why: &str) {
        let name = json::name(&copy.object);
        if let Some(status) = self.statuses().get_mut(name) {
            status.phase = VolumeCopyPhase::Canceled;
        }
        if let Err(error) = stop(&self.run.cluster, &self.copies(), &copy.object, why).await {
            self.run.report.warn(format!("the mover of {name} may be left behind: {error:#}"));
        }
    }

    /// Fails unless the mover got through the volume. Reports the files that it failed on: the rest of the copy is good.
    pub(super) fn report(&self, subject: &Subject, status: &VolumeCopyStatus) -> Result<()> {
        if status.phase != VolumeCopyPhase::Completed && status.failed_file_count == 0 {
            bail!("{}", status.message);
        }
        let verb = if self.saves() { "read" } else { "restore" };
        let unnamed = status.failed_file_count.saturating_sub(status.failed_files.len() as u64);
        let named = status.failed_files.iter().map(|file| format!("cannot {verb} {file}"));
        for failure in named.chain((unnamed > 0).then(|| format!("cannot {verb} {unnamed} more files"))) {
            remark(&self.run, subject, Outcome::Error, failure);
        }
        for folder in &status.skipped_folders {
            let message = format!("{folder} holds the storage system's own snapshots, and was left alone");
            remark(&self.run, subject, if verb == "read" { Outcome::Skipped } else { Outcome::Warning }, message);
        }
        Ok(())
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
    pub(super) fn note(&self, name: &str, status: &VolumeCopyStatus) -> bool {
        let mut statuses = self.statuses();
        statuses.insert(name.to_owned(), VolumeCopyStatus { failed_files: Vec::new(), ..status.clone() });
        let sum = |bytes: fn(&VolumeCopyStatus) -> u64| statuses.values().map(bytes).sum();
        self.run.progress.bytes(sum(|copy| copy.progress.bytes_done), sum(|copy| copy.progress.total_bytes));
        statuses.values().any(|copy| copy.phase == VolumeCopyPhase::InProgress)
    }

    /// Until the copy has ended, or has `arrived`.
    async fn follow(&self, copy: &Started, arrived: fn(&VolumeCopyStatus) -> bool) -> Result<VolumeCopyStatus> {
        let (copies, name, timeout, mut since) =
            (self.copies(), json::name(&copy.object), copy.timeout, Instant::now());
        loop {
            let copy = copies.require(name).await?;
            let status =
                serde_json::from_value::<Option<VolumeCopyStatus>>(copy["status"].clone())?.unwrap_or_default();
            let queued = status.phase == VolumeCopyPhase::New;
            // Time spent in line behind the run's other copies does not count.
            if self.note(name, &status) && queued {
                since = Instant::now();
            }
            if status.phase.is_final() || arrived(&status) {
                return Ok(status);
            }
            if since.elapsed() > timeout {
                return Err(if queued {
                    self.never_started(&copy, timeout)
                } else {
                    anyhow!(self.out_of_time(timeout))
                });
            }
            let change = copies.await_change(&copy, LOOK_AGAIN);
            self.run.cancel.run_until_cancelled(change).await.context("the run was cancelled")?;
        }
    }

    /// Once its pod is gone a volume's folder is empty, and an empty folder could pass for the data.
    pub(super) async fn ensure_held(&self, pod: &Pod) -> Result<Value> {
        let live = Objects::new(&self.run.cluster, Kind::Pod, &pod.namespace).get(&pod.name).await?;
        let live = live.filter(|live| json::uid(live) == pod.uid && !Pod::new(live).finished());
        live.with_context(|| format!("pod {}, which held the volume, ended before the copy did", pod.name))
    }

    fn flag_of(&self, timeout: Duration) -> &'static str {
        let is_own = timeout.as_secs() == self.run.settings.restic_timeout.get().as_secs();
        if is_own { "--restic-timeout" } else { "--item-operation-timeout" }
    }

    pub(super) fn out_of_time(&self, timeout: Duration) -> String {
        format!("the copy did not finish within {}; raise {}", api::Duration::from(timeout), self.flag_of(timeout))
    }

    fn never_started(&self, copy: &Value, timeout: Duration) -> anyhow::Error {
        let (limit, node, path) = (self.flag_of(timeout), text(copy, "spec/node"), text(copy, "spec/hostPath"));
        anyhow!(
            "no mover started on node {node} within {} ({limit}); check that the server is running, and that {path} \
             exists there (--kubelet-dir)",
            api::Duration::from(timeout)
        )
    }
}

/// Ends the copies of a run, which is in `namespace`.
pub(super) async fn stop_all(cluster: &Cluster, namespace: &str, run_uid: &str) -> Result<()> {
    let mut outcomes = Vec::new();
    for kind in [Kind::PodVolumeBackup, Kind::PodVolumeRestore] {
        let copies = Objects::new(cluster, kind, namespace);
        let found = copies.list(&format!("{}={run_uid}", labels::RUN_UID)).await?;
        outcomes.extend(join_all(found.iter().map(|copy| stop(cluster, &copies, copy, "its run has ended"))).await);
    }
    together(outcomes)
}

/// Ends a copy if it still runs, and waits until its Job is gone.
async fn stop(cluster: &Cluster, copies: &Objects, copy: &Value, why: &str) -> Result<()> {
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
