//! Copies the files of one volume. All that may have to queue comes first, so that no application is frozen for it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::OptionFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use tokio::sync::OnceCell;

use super::clone_placement::ClonePlacement;
use crate::api::{PodVolumeBackup, PodVolumeBackupSpec, VolumeCopyPhase, VolumeCopyStatus, labels};
use crate::run::{Outcome, Run};
use crate::volume::file_copy::mover::StartedCopy;
use crate::volume::file_copy::stream::{HelperContainer, Host, Purpose, Streams};
use crate::volume::file_copy::{BACKUP_TAG, Copier, was_denied};
use crate::volume::helper_pod::{HelperPod, beside_users};
use crate::volume::record::{Files, VolumeData, VolumeKey};
use crate::volume::repository::{ATTEMPT_TAG, SNAPSHOT_TIME};
use crate::volume::repository_access::{Passwords, register_repository};
use crate::volume::workload::{PodExt, PodPhase, PodSummary, PodVolume, PvcExt, User, pods_mounting};

pub(super) struct FileCopier {
    run: Run,
    copier: Copier<PodVolumeBackup>,
    password_file: String,
    is_safety_backup: bool,
    /// The folder of the location's repositories, known once their password is ensured.
    repositories: OnceCell<String>,
}

/// A volume that some pod has mounted. It must end in [`FileCopier::finish`].
pub(super) struct Mounted {
    key: VolumeKey,
    pod: PodSummary,
    /// Set if that pod is Ark's own.
    helper_pod: Option<HelperPod>,
    /// Set if the files are streamed, and no mover is needed.
    container: Option<HelperContainer>,
    /// Who the workload is.
    user: User,
    spec: PodVolumeBackupSpec,
    /// Its mover, once one has been asked for.
    started: Option<Result<StartedCopy<PodVolumeBackup>>>,
    /// Set if a shared mover has made the copy.
    pub copied: Option<Result<VolumeCopyStatus>>,
}

impl Mounted {
    pub fn node(&self) -> &str {
        &self.pod.node
    }
}

impl FileCopier {
    pub fn new(run: &Run, password_file: String, is_safety_backup: bool) -> Self {
        let copier = Copier::new(run);
        Self { run: run.clone(), copier, password_file, is_safety_backup, repositories: OnceCell::new() }
    }

    /// Any running pod that mounts the PVC will do, whether or not it is among the saved `pods`.
    pub async fn mount_pvc(
        &self,
        key: &VolumeKey,
        pvc: &PersistentVolumeClaim,
        pods: &[PodSummary],
    ) -> Result<Mounted> {
        let (name, limit) = (pvc.name_any(), self.run.settings.restic_timeout.get());
        // Where it can be, a helper pod is used: an ephemeral container leaves its trace in the workload's pod.
        let is_exclusive = pvc.is_exclusive();
        let copies_from = async |pod: &PodSummary, volume: &PodVolume| {
            anyhow::Ok(
                is_exclusive || !self.copier.must_stream(pod, volume).await? || self.copier.is_sandboxed(pod).await?,
            )
        };
        for pod in pods.iter().filter(|pod| pod.is_running() && pod.namespace == key.namespace()) {
            if let Some(volume) = pod.volume_of(&name)
                && copies_from(pod, volume).await?
                && pod.require_alive(&self.run).await.is_ok()
            {
                return Box::pin(self.in_pod(key, pod, volume, limit)).await;
            }
        }
        let mut users = pods_mounting(&self.run, key.namespace(), &name).await?;
        let is_steady = |pod: &Pod| pod.metadata.deletion_timestamp.is_none() && pod.phase() == PodPhase::Running;
        users.sort_by_key(|pod| !is_steady(pod));
        let first = users.first().map(PodSummary::new).unwrap_or_default();
        let volume = first.volume_of(&name);
        let running = volume.filter(|_| users.first().is_some_and(is_steady));
        if let Some(volume) = running
            && copies_from(&first, volume).await?
        {
            return Box::pin(self.in_pod(key, &first, volume, limit)).await;
        }
        ensure!(
            !pvc.is_being_deleted(),
            "it is being deleted and no running pod mounts it, so no new pod may mount it either"
        );
        let helper_pod = Box::pin(beside_users(&self.run, pvc, &users)).await?;
        let user = volume.map(|volume| volume.user.clone()).unwrap_or_default();
        let streams = running.is_some() || pvc.is_block() || self.copier.must_stream_all().await;
        self.in_helper_pod(key, helper_pod, user, streams, HelperPod::start_limit(&self.run), limit).await
    }

    /// Copies a PVC that was made from a snapshot, which was asked for at `asked`.
    pub async fn copy_clone(
        &self,
        key: &VolumeKey,
        clone: &PersistentVolumeClaim,
        placement: &ClonePlacement,
        asked: Timestamp,
        limit: Duration,
    ) -> Result<VolumeData> {
        let helper_pod = placement.helper_pod(&self.run, clone);
        let streams = clone.is_block() || self.copier.must_stream_all().await;
        let mut mounted = self.in_helper_pod(key, helper_pod, placement.user.clone(), streams, limit, limit).await?;
        mounted.spec.tags.insert(SNAPSHOT_TIME.to_owned(), asked.to_string());
        self.finish(mounted, Ok(())).await
    }

    /// Unless the helper pod `streams` the files itself, it keeps them mounted for a mover.
    async fn in_helper_pod(
        &self,
        key: &VolumeKey,
        helper_pod: HelperPod,
        user: User,
        streams: bool,
        start: Duration,
        limit: Duration,
    ) -> Result<Mounted> {
        let mounted = async {
            if !streams {
                let pod = helper_pod.start(&self.run, start).await?;
                return self.in_pod(key, &pod, own_volume(&pod)?, limit).await;
            }
            let (host, purpose) = (Host::HelperPod(&helper_pod, start), reading(&user));
            // The repository takes about as long to open as the pod to start.
            let (started, _) = tokio::join!(host.start_reading(&self.run, purpose), self.open(key.namespace()));
            let (pod, container) = started?;
            self.mounted(key, &pod, own_volume(&pod)?, Some(container), limit).await
        };
        match Box::pin(mounted).await {
            Ok(mounted) => Ok(Mounted { helper_pod: Some(helper_pod), user, ..mounted }),
            Err(error) => {
                helper_pod.remove(&self.run).await;
                Err(error)
            }
        }
    }

    pub async fn in_pod(
        &self,
        key: &VolumeKey,
        pod: &PodSummary,
        volume: &PodVolume,
        limit: Duration,
    ) -> Result<Mounted> {
        let mut container = None;
        if self.copier.must_stream(pod, volume).await? {
            container =
                Some(Host::Workload(pod, &volume.name).start_reading(&self.run, reading(&volume.user)).await?.1);
        }
        self.mounted(key, pod, volume, container, limit).await
    }

    /// `None` unless a mover can read it in this pod. It starts nothing, so the result need not be finished.
    pub async fn for_mover(&self, key: &VolumeKey, pod: &PodSummary, volume: &PodVolume) -> Option<Mounted> {
        if self.run.store.through_plugin() || self.copier.must_stream(pod, volume).await.ok()? {
            return None;
        }
        pod.require_alive(&self.run).await.ok().filter(|live| live.metadata.deletion_timestamp.is_none())?;
        self.mounted(key, pod, volume, None, self.run.settings.restic_timeout.get()).await.ok()
    }

    /// Has one mover copy those of these volumes that are small. They must be on one node.
    pub async fn share_mover(&self, mut volumes: Vec<&mut Mounted>) {
        let Some(Ok(_permit)) = OptionFuture::from(volumes.first().map(|it| self.copier.permit(&it.pod))).await else {
            return;
        };
        // The mover keeps a repository open until it needs another.
        volumes.sort_by_key(|it| it.pod.namespace.clone());
        let outcomes = self.copier.movers.share(&Vec::from_iter(volumes.iter().map(|it| (&it.pod, &it.spec)))).await;
        volumes.iter_mut().zip(outcomes).for_each(|(volume, outcome)| volume.copied = outcome);
    }

    /// The path of a namespace's repository.
    pub async fn repository(&self, of: &str) -> Result<String> {
        let Run { ark: cluster, namespace, store, .. } = &self.run;
        let ensure_key = || async { Passwords::new(cluster, namespace, store).ensure(&self.password_file).await };
        Ok(format!("{}/{of}", self.run.until_cancelled(self.repositories.get_or_try_init(ensure_key)).await?))
    }

    /// Has the server maintain a repository that was written to.
    pub async fn register(&self, repository: &str) {
        let Run { ark: cluster, namespace, store, report, .. } = &self.run;
        if !self.run.direct
            && let Err(error) = register_repository(cluster, namespace, store.name(), repository).await
        {
            report.warn(format!("repository {repository} will not be pruned until the next sync: {error:#}"));
        }
    }

    /// How many copies are worth having open on one node. There is no such number if no node may have a mover.
    pub async fn per_node(&self) -> Option<usize> {
        (!self.copier.must_stream_all().await).then_some(self.copier.permits.per_node)
    }

    pub fn streams(&self) -> &Streams {
        &self.copier.streams
    }

    async fn open(&self, namespace: &str) -> Result<()> {
        self.copier.streams.open(&self.repository(namespace).await?, "").await.map(drop)
    }

    async fn mounted(
        &self,
        key: &VolumeKey,
        pod: &PodSummary,
        volume: &PodVolume,
        container: Option<HelperContainer>,
        limit: Duration,
    ) -> Result<Mounted> {
        let (Run { name, attempt, .. }, repository) = (&self.run, self.repository(&pod.namespace).await?);
        if container.is_some() {
            self.open(&pod.namespace).await?;
        }
        let tags = labels::map([
            (BACKUP_TAG, name),
            (ATTEMPT_TAG, attempt),
            ("ns", &pod.namespace),
            ("pod", &pod.name),
            ("volume", &volume.name),
        ]);
        let spec = PodVolumeBackupSpec {
            copy: self.copier.describe(pod, volume, &repository, limit, container.is_some()).await?,
            snapshot_path: key.snapshot_path(),
            tags,
            ..PodVolumeBackupSpec::default()
        };
        let user = volume.user.clone();
        Ok(Mounted {
            key: key.clone(),
            pod: pod.clone(),
            helper_pod: None,
            container,
            user,
            spec,
            started: None,
            copied: None,
        })
    }

    /// Starts a mover that copies ahead and then waits. Says whether it now has a slot on its node.
    pub async fn take_slot(&self, mounted: &mut Mounted) -> bool {
        if mounted.container.is_some() {
            return false;
        }
        mounted.spec.copy.paused = true;
        mounted.started = Some(self.copier.movers.start(&mounted.pod, mounted.spec.clone()).await);
        self.until(mounted, |status| status.phase == VolumeCopyPhase::InProgress).await
    }

    /// Waits until the mover that has a slot, if there is one, has copied ahead.
    pub async fn until_prepared(&self, mounted: &mut Mounted) {
        self.until(mounted, |status| status.prepared).await;
    }

    async fn until(&self, mounted: &mut Mounted, arrived: fn(&VolumeCopyStatus) -> bool) -> bool {
        let Some(Ok(copy)) = mounted.started.take_if(|started| started.is_ok()) else { return false };
        let (started, has_arrived) = match self.copier.movers.until(&copy, arrived).await {
            Ok(has_arrived) => (Ok(copy), has_arrived),
            Err(error) => (Err(self.copier.movers.abandon(copy, error).await), false),
        };
        mounted.started = Some(started);
        has_arrived
    }

    /// Asks for a mover ahead of all that no application is frozen for, unless one has been asked for.
    pub async fn start_urgently(&self, mounted: &mut Mounted) {
        if mounted.started.is_none() && mounted.container.is_none() {
            mounted.spec.copy.urgent = true;
            mounted.started = Some(self.copier.movers.start(&mounted.pod, mounted.spec.clone()).await);
        }
    }

    /// Has the files copied unless `allowed` is an error. Either way its mover and its helper pod are gone afterwards.
    pub async fn finish(&self, mut mounted: Mounted, allowed: Result<()>) -> Result<VolumeData> {
        let copied = self.copy(&mut mounted, allowed).await;
        match (mounted.helper_pod, mounted.container) {
            (Some(helper_pod), _) => helper_pod.remove(&self.run).await,
            (None, Some(container)) => container.end().await,
            (None, None) => {}
        }
        copied
    }

    async fn copy(&self, mounted: &mut Mounted, allowed: Result<()>) -> Result<VolumeData> {
        let Mounted { pod, spec, started, container, copied, .. } = mounted;
        let mut status = match (started.take().transpose()?, allowed) {
            (Some(copy), Ok(())) => self.copier.movers.finish(copy).await?,
            (Some(copy), Err(error)) => return Err(self.copier.movers.abandon(copy, error).await),
            (None, Err(error)) => return Err(error),
            (None, Ok(())) => match (copied.take(), &*container) {
                (Some(status), _) => status?,
                (None, Some(container)) => self.copier.streams.backup(container, spec).await?,
                (None, None) => {
                    let _permit = self.copier.permit(pod).await?;
                    self.copier.movers.finish(self.copier.movers.start(pod, spec.clone()).await?).await?
                }
            },
        };
        if was_denied(&status) && container.as_ref().is_none_or(|container| container.is_root) {
            match Box::pin(self.copy_as_workload(mounted)).await {
                Ok(second) if saves_more(&second, &status) => {
                    let key = &mounted.key;
                    self.run.report.info(format!("{key}: it denies root, so it was streamed as the workload's user"));
                    self.copier.discount(&std::mem::replace(&mut status, second));
                }
                Ok(second) => self.copier.discount(&second),
                Err(error) => {
                    let message = format!("it denies root, and Ark could not try as the workload's user: {error:#}");
                    self.run.report.item(&mounted.key.item(), Outcome::Warning, message);
                }
            }
        }
        let Mounted { key, spec, container, .. } = mounted;
        let changing = status.changing_file_count;
        if self.is_safety_backup && changing > 0 && changing == status.failed_file_count {
            self.run.report.item(&key.item(), Outcome::Warning, format!("{changing} files kept changing"));
        } else {
            self.copier.report(key, &status)?;
        }
        let (report, repository) = (&self.run.report, spec.copy.repo_identifier.clone());
        self.register(&repository).await;
        let (bytes, snapshot, changing_files) =
            (status.progress.bytes_done, status.snapshot_id, status.changing_file_count);
        report
            .info(format!("{key}: saved {bytes} bytes as snapshot {snapshot}, uploading {}", status.incremental_bytes));
        let missing_files = status.failed_file_count.saturating_sub(changing_files);
        let is_block = container.as_ref().is_some_and(|container| container.is_device(&spec.copy.volume));
        Ok(VolumeData::Files(Files { repository, snapshot, bytes, missing_files, changing_files, is_block }))
    }

    /// Streams the files as the workload's user, in place of whatever has read them as root.
    async fn copy_as_workload(&self, mounted: &mut Mounted) -> Result<VolumeCopyStatus> {
        let (run, Mounted { pod, helper_pod, container, user, spec, .. }) = (&self.run, mounted);
        let pvc = pod.volumes.iter().find(|it| it.name == spec.copy.volume).and_then(|it| it.pvc.as_ref());
        match (&*helper_pod, container.take(), pvc) {
            (Some(helper_pod), ..) => helper_pod.remove(run).await,
            (None, Some(ephemeral), _) => ephemeral.end().await,
            (None, None, Some(name)) => {
                let pvc = pod.cluster(run).api::<PersistentVolumeClaim>(&pod.namespace).require(name).await?;
                if !pvc.is_exclusive() {
                    *helper_pod = Some(beside_users(run, &pvc, &[pod.require_alive(run).await?]).await?);
                }
            }
            (None, None, None) => {}
        }
        let (host, volume) = match helper_pod {
            Some(helper_pod) => (Host::HelperPod(helper_pod, HelperPod::start_limit(run)), HelperPod::volume_name(0)),
            None => (Host::Workload(pod, &spec.copy.volume), spec.copy.volume.clone()),
        };
        let (_, started) = host.start_reading(run, Purpose { avoids_root: true, ..reading(user) }).await?;
        let mut spec = spec.clone();
        spec.copy.volume = volume;
        self.copier.streams.backup(container.insert(started), &spec).await
    }
}

/// A closed folder is one failed file, however much it holds. So of two copies that lack files, the larger is better.
fn saves_more(one: &VolumeCopyStatus, other: &VolumeCopyStatus) -> bool {
    let saved = |copy: &VolumeCopyStatus| {
        let is_whole = copy.failed_file_count <= copy.changing_file_count;
        (!copy.snapshot_id.is_empty()).then_some((is_whole, copy.progress.bytes_done))
    };
    saved(one) > saved(other)
}

fn reading(user: &User) -> Purpose {
    Purpose { writes: false, user: user.clone(), avoids_root: false }
}

/// A backup's helper pod mounts one PVC. A webhook may have added other volumes.
fn own_volume(helper_pod: &PodSummary) -> Result<&PodVolume> {
    helper_pod
        .volumes
        .iter()
        .find(|volume| volume.name == HelperPod::volume_name(0))
        .context("its helper pod does not mount it")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_lacks_nothing_is_best_and_else_the_largest() {
        let copy = |bytes_done, failed_file_count, changing_file_count| {
            let mut copy = VolumeCopyStatus { failed_file_count, changing_file_count, ..VolumeCopyStatus::default() };
            (copy.snapshot_id, copy.progress.bytes_done) = ("1f".to_owned(), bytes_done);
            copy
        };
        let from_worst = [VolumeCopyStatus::default(), copy(0, 1, 0), copy(9, 5, 0), copy(8, 2, 2)];
        assert!(from_worst.windows(2).all(|pair| saves_more(&pair[1], &pair[0]) && !saves_more(&pair[0], &pair[1])));
    }
}
