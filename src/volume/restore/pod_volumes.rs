//! Fills a pod's own volumes, while an init container holds the pod back. It starts only if they are all filled.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::file_copy::{CopyResult, Target};
use super::fill_mode::FillMode;
use super::filler::{Filler, PendingPod, parse};
use super::volume_lease::VolumeLease;
use crate::archive::ItemKey;
use crate::cluster::Involved;
use crate::json;
use crate::kinds::PODS;
use crate::run::Outcome;
use crate::volume::helper_pod::HelperPod;
use crate::volume::helper_pod::wait_container::{self, Needs};
use crate::volume::record::{VolumeData, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::workload::{PodExt, PodSummary, PodVolume};
use crate::wait::{Wait, poll};

impl Filler {
    /// The saved data of an archived pod's own volumes, by volume name.
    fn data_of_pod<'a>(&'a self, source: &'a ItemKey) -> impl Iterator<Item = (&'a str, &'a VolumeData)> {
        self.volumes.range(VolumeKey::pod_volume(&source.namespace, &source.name, "")..).map_while(
            |entry| match entry {
                (VolumeKey::PodVolume { namespace, pod, volume }, data)
                    if *namespace == source.namespace && *pod == source.name =>
                {
                    Some((volume.as_str(), data))
                }
                _ => None,
            },
        )
    }

    pub fn has_pod_data(&self) -> bool {
        self.volumes.keys().any(|key| matches!(key, VolumeKey::PodVolume { .. } | VolumeKey::Dump { .. }))
    }

    /// One of a pod's own volumes that was to be saved and cannot be restored, and why.
    pub fn unfillable_volume(&self, source: &ItemKey, pod: &Value) -> Option<String> {
        self.data_of_pod(source).next()?;
        // `prepare_pod` reports one that is malformed.
        let pod = PodSummary::new(&parse(pod).ok()?);
        self.data_of_pod(source).find_map(|(name, data)| {
            let volume = pod.volumes.iter().find(|volume| volume.name == name)?;
            match data {
                // A share or a host's folder does not start empty.
                _ if !(volume.is_private() && volume.mounted) => None,
                VolumeData::Unusable { reason } => {
                    Some(format!("volume {name} of pod {} cannot be restored: {reason}", pod.name))
                }
                _ => None,
            }
        })
    }

    /// Readies a pod that is about to be created. Call it last, so that its init container comes first.
    pub async fn prepare_pod(&self, source: &ItemKey, pod: &mut Value) -> Result<()> {
        let saved = self.data_of_pod(source).filter(|(_, data)| matches!(data, VolumeData::Files(_)));
        let mut volumes: Vec<_> = saved.map(|(name, _)| name).collect();
        if !volumes.is_empty() {
            let summary = PodSummary::new(&parse(pod)?);
            volumes.retain(|name| is_fillable(source, &summary, name));
        }
        if !volumes.is_empty() {
            let needs = Needs::read(&self.run, json::namespace(pod)).await?;
            wait_container::add(pod, &needs, &self.run.uid, &volumes)?;
        }
        Ok(())
    }

    /// Takes note of a pod that an earlier restore left waiting for its volumes, and says whether it is one.
    pub fn pod_found(&self, source: &ItemKey, live: &Value) -> bool {
        let is_waiting = wait_container::is_raw_pod_held_back(live);
        if is_waiting && !self.spec.dry_run {
            self.pod_created(source, live);
        }
        is_waiting
    }

    pub fn pod_created(&self, source: &ItemKey, live: &Value) {
        let is_waiting = wait_container::is_raw_pod_held_back(live);
        if !is_waiting && self.data_of_pod(source).next().is_none() {
            return;
        }
        let pod = match parse(live) {
            Ok(live) => PodSummary::new(&live),
            Err(error) => {
                let key = ItemKey::new(PODS, json::namespace(live), json::name(live));
                return self.run.report.item(&key, Outcome::Error, format!("its volumes were not restored: {error:#}"));
            }
        };
        let mut volumes = Vec::new();
        for (name, data) in self.data_of_pod(source) {
            let key = VolumeKey::pod_volume(&pod.namespace, &pod.name, name);
            match data {
                VolumeData::Files(files) if is_fillable(source, &pod, name) => {
                    volumes.push((name.to_owned(), files.clone()))
                }
                VolumeData::Files(_) if own_volume(&pod, name).is_some() => {
                    let message = "its data was not restored: the share is its original's";
                    report_volume(&self.run, &key, Outcome::Warning, message);
                }
                VolumeData::NotSaved { .. } => {}
                VolumeData::Unusable { reason } => self.fail(&key, reason),
                _ => self.fail(&key, "only PVCs and mounted emptyDir, NFS and CSI volumes can be filled"),
            }
        }
        if is_waiting {
            self.state().pending_pods.push(PendingPod { pod, volumes });
        }
    }

    /// Gives the pods that go on waiting.
    pub async fn fill_pods(&self) -> BTreeSet<ItemKey> {
        let pending = std::mem::take(&mut self.state().pending_pods);
        let mut waiting = BTreeSet::new();
        for (PendingPod { pod, .. }, filled) in
            pending.iter().zip(join_all(pending.iter().map(|it| self.fill_pod(it))).await)
        {
            let Err(error) = filled else { continue };
            let (PodSummary { namespace, name, .. }, key) = (pod, ItemKey::new(PODS, &pod.namespace, &pod.name));
            let release = format!("kubectl -n {namespace} annotate pod {name} {}=true", wait_container::READY);
            let message = format!("it is held back: {error:#}; restore again, or start it as it is with `{release}`");
            if !self.run.cancel.is_cancelled() {
                self.run.report.item(&key, Outcome::Error, message);
            }
            waiting.insert(key);
        }
        waiting
    }

    async fn fill_pod(&self, pending: &PendingPod) -> Result<()> {
        let live = Box::new(self.require_pod(&pending.pod).await?);
        let lease = VolumeLease::acquire(&self.run, &*live).await?;
        let filled = Box::pin(self.fill_leased_pod(pending, &live, &lease)).await;
        self.release(lease).await;
        filled
    }

    async fn require_pod(&self, pod: &PodSummary) -> Result<Pod> {
        pod.find(&self.run).await?.with_context(|| format!("pod {} was deleted", pod.name))
    }

    async fn fill_leased_pod(
        &self,
        PendingPod { pod, volumes }: &PendingPod,
        live: &Pod,
        lease: &VolumeLease,
    ) -> Result<()> {
        ensure!(!volumes.is_empty() || self.goes_without_data(), "this backup holds no files for its volumes");
        let mounted = poll("it to mount its volumes", HelperPod::start_limit(&self.run), &self.run.cancel, || async {
            let live = self.require_pod(pod).await?;
            // That the init container runs proves that the volumes are mounted and the application has not started.
            let is_waiting = live.is_container_running(wait_container::CONTAINER);
            let is_ready = volumes.is_empty() || is_waiting || !wait_container::is_held_back(&live);
            Ok(if is_ready { Wait::Done(PodSummary::new(&live)) } else { Wait::Not(live.why_not_running()) })
        });
        let pod = &self.run.workloads.quoting_events(mounted.await, &Involved::pod_and_pvcs(live)).await?;
        let (pods, mut all_filled) = (self.run.workloads.api(&pod.namespace), true);
        for (name, files) in volumes {
            let (key, volume) = (&VolumeKey::pod_volume(&pod.namespace, &pod.name, name), own_volume(pod, name));
            let is_share = volume.is_some_and(PodVolume::is_inline_share);
            let mode = match wait_container::is_started(live, name) {
                _ if volume.is_some_and(PodVolume::is_empty_dir) => FillMode::Restart,
                false if is_share => FillMode::IfEmpty,
                // An ephemeral PVC may be bound to a disk that has been used before.
                false => FillMode::Fresh,
                // Others may have written to a share since.
                true if is_share => FillMode::Fresh,
                true => FillMode::Restart,
            };
            let before_writing = || async {
                let is_held_back = wait_container::is_held_back(&self.require_pod(pod).await?);
                ensure!(is_held_back, "the pod was released before its volumes were filled");
                lease.confirm().await?;
                wait_container::note_started(&pods, &pod.name, name).await
            };
            let _lock = if is_share { Some(self.share_lock.lock().await) } else { None };
            let user = &volume.map(|volume| volume.user.clone()).unwrap_or_default();
            let target = Target { key, pod, volume, user, container: None, paths: &[] };
            all_filled &= self.copy(target, files, mode, &|| Box::pin(before_writing())).await != CopyResult::Failed;
        }
        ensure!(all_filled, "not all of its volumes were filled");
        wait_container::release(&pods, &pod.name).await
    }
}

/// An ephemeral volume may have been saved although no container mounts it. The init container then does.
fn own_volume<'a>(pod: &'a PodSummary, name: &str) -> Option<&'a PodVolume> {
    let volume = pod.volumes.iter().find(|volume| volume.name == name)?;
    (volume.is_ephemeral() || (volume.mounted && (volume.is_empty_dir() || volume.is_inline_share()))).then_some(volume)
}

/// A copy of a pod names the same share as its original.
fn is_fillable(source: &ItemKey, pod: &PodSummary, name: &str) -> bool {
    own_volume(pod, name).is_some_and(|volume| !volume.is_inline_share() || source.namespace == pod.namespace)
}
