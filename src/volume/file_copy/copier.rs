//! Chooses between a mover and a stream for each volume, and does what both have in common.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::sync::OnceCell;

use super::mover::{self, Movers};
use super::permits::{Permit, Permits};
use super::request::CopyRequest;
use super::status::AllCopies;
use super::stream::Streams;
use crate::api::{VolumeCopy, VolumeCopyPhase, VolumeCopyStatus};
use crate::platform::windows;
use crate::run::{Outcome, Run};
use crate::volume::record::VolumeKey;
use crate::volume::report::report_volume;
use crate::volume::workload::{PodSummary, PodVolume, PvcExt};

/// How the names of runtime handlers start whose containers use the node's own kernel and folders.
const UNSANDBOXED: [&str; 4] = ["runc", "crun", "nvidia", "youki"];

/// The file copies of one run.
pub(crate) struct Copier<K> {
    run: Run,
    all: AllCopies,
    pub movers: Movers<K>,
    pub streams: Streams,
    movers_refused: OnceCell<bool>,
    pub permits: Permits,
}

impl<K: CopyRequest> Copier<K> {
    pub fn new(run: &Run) -> Self {
        let all = AllCopies::default();
        Self {
            run: run.clone(),
            movers: Movers::new(run, all.clone()),
            streams: Streams::new(run, all.clone(), K::IS_BACKUP),
            all,
            movers_refused: OnceCell::new(),
            permits: Permits::new(&run.settings),
        }
    }

    /// Whether this run can have no mover at all.
    pub async fn must_stream_all(&self) -> bool {
        self.run.direct || *self.movers_refused.get_or_init(|| mover::are_refused(&self.run)).await
    }

    /// Whether no mover can reach this volume of a pod. Fails if no stream can either.
    ///
    /// Only a privileged container may open a device that it has through `hostPath`, and movers are not privileged.
    pub async fn must_stream(&self, pod: &PodSummary, volume: &PodVolume) -> Result<bool> {
        windows::refuse_node(&self.run.ark, &pod.node).await?;
        Ok(self.must_stream_all().await
            || volume.is_device
            || volume.is_inline_share()
            || self.is_sandboxed(pod).await?
            || self.host_path(pod, volume).await?.is_none())
    }

    /// A sandbox may keep its volumes, or their latest writes, to itself.
    pub async fn is_sandboxed(&self, pod: &PodSummary) -> Result<bool> {
        let class = self.run.ark.api_all::<RuntimeClass>().get(&pod.runtime_class).await?;
        Ok(class.is_some_and(|class| !UNSANDBOXED.iter().any(|known| class.handler.starts_with(known))))
    }

    async fn host_path(&self, pod: &PodSummary, volume: &PodVolume) -> Result<Option<String>> {
        let kubelet = self.run.settings.kubelet_dir.as_ref();
        let Some(pvc) = &volume.pvc else { return Ok(Some(mover::empty_dir_path(kubelet, &pod.uid, &volume.name))) };
        let pvc = pod.cluster(&self.run).api::<PersistentVolumeClaim>(&pod.namespace).require(pvc).await?;
        let pv = self.run.ark.api_all::<PersistentVolume>().require(pvc.volume_name()).await?;
        // A PVC can be replaced under its running pod, by one that names another's hostPath volume.
        ensure!(
            self.run.tenant.is_none() || pvc.has_volume(&pv),
            "PVC {} is not bound to the volume that it names",
            pvc.path()
        );
        Ok(mover::pv_path(kubelet, &pod.uid, &pv))
    }

    /// Describes the copy of one of a pod's volumes. Unless it `is_streamed`, that includes its folder on the node.
    pub async fn describe(
        &self,
        pod: &PodSummary,
        volume: &PodVolume,
        repository: &str,
        timeout: Duration,
        is_streamed: bool,
    ) -> Result<VolumeCopy> {
        let mut copy = VolumeCopy {
            node: pod.node.clone(),
            pod: ObjectReference {
                kind: Some("Pod".to_owned()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            },
            volume: volume.name.clone(),
            repo_identifier: repository.to_owned(),
            timeout_seconds: timeout.as_secs().max(1),
            backup_storage_location: self.run.store.name().to_owned(),
            ..VolumeCopy::default()
        };
        if !is_streamed {
            let path = self.host_path(pod, volume).await?;
            copy.host_path = path.context("Ark does not know where the kubelet mounts volumes of its type")?;
        }
        if !is_streamed && volume.is_empty_dir() {
            copy.folder_id = mover::empty_dir_id(&self.run, &pod.require_alive(&self.run).await?, &volume.name).await;
        }
        Ok(copy)
    }

    /// Waits until the run has few enough copies open, in all and on the pod's node.
    pub async fn permit(&self, pod: &PodSummary) -> Result<Permit<'_>> {
        self.run.until_cancelled(self.permits.acquire(&pod.node)).await
    }

    /// Takes a copy that another has replaced out of the run's progress.
    pub fn discount(&self, replaced: &VolumeCopyStatus) {
        self.all.discount(&self.run, &replaced.progress);
    }

    /// Fails unless the copy got through the volume. Reports the files that it failed on: the rest of it is good.
    pub fn report(&self, key: &VolumeKey, status: &VolumeCopyStatus) -> Result<()> {
        if status.phase != VolumeCopyPhase::Completed && status.failed_file_count == 0 {
            bail!("{}", status.message);
        }
        let (action, left_alone) =
            if K::IS_BACKUP { ("read", Outcome::Skipped) } else { ("restore", Outcome::Warning) };
        let unnamed = status.failed_file_count.saturating_sub(status.failed_files.len() as u64);
        let named = status.failed_files.iter().map(|file| format!("cannot {action} {file}"));
        for failure in named.chain((unnamed > 0).then(|| format!("cannot {action} {unnamed} more files"))) {
            report_volume(&self.run, key, Outcome::Error, failure);
        }
        if !status.warning.is_empty() {
            report_volume(&self.run, key, Outcome::Warning, &status.warning);
        }
        for folder in &status.skipped_folders {
            let message = format!("{folder} holds the storage system's own snapshots, and was left alone");
            report_volume(&self.run, key, left_alone, message);
        }
        Ok(())
    }
}
