//! A restore of `spec.files`: chosen files go back into PVCs that exist and may be in use. No object is restored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use super::file_copy::Target;
use super::fill_mode::FillMode;
use super::filler::Filler;
use super::volume_lease::VolumeLease;
use crate::api::VolumeCopyStatus;
use crate::run::Outcome;
use crate::volume::file_copy::stream::Host;
use crate::volume::helper_pod::{HelperPod, beside_users};
use crate::volume::record::{Files, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::spec::parse_file;
use crate::volume::workload::{PodExt, PodPhase, PodSummary, PvcExt, User, pods_mounting};

/// A live PVC, and what it is to get.
struct Choice {
    key: VolumeKey,
    pvc: PersistentVolumeClaim,
    files: Files,
    paths: Vec<String>,
    has_folder: bool,
}

impl Filler {
    /// It fails, with nothing changed, unless the backup has all of them and their PVCs exist.
    pub async fn restore_chosen_files(&self) -> Result<()> {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for entry in &self.spec.files {
            let (namespace, claim, path) = parse_file(entry).map_err(anyhow::Error::msg)?;
            paths.entry((namespace, claim)).or_default().push(path.to_owned());
        }
        let mut choices = Vec::new();
        for ((namespace, claim), paths) in paths {
            let choice = self.run.until_cancelled(Box::pin(self.choose(namespace, claim, paths))).await;
            choices.push(choice.with_context(|| format!("cannot restore files of PVC {namespace}/{claim}"))?);
        }
        self.run.progress.set_total(choices.len() as u64);
        for choice in &choices {
            let (key, paths) = (&choice.key, format!("{:?}", choice.paths));
            if let Some(doubt) = doubt(&choice.files, choice.has_folder) {
                report_volume(&self.run, key, Outcome::Error, doubt);
            }
            let done = if self.spec.dry_run { Ok(true) } else { Box::pin(self.put_back(choice)).await };
            match done {
                Ok(true) => {
                    let verb = if self.spec.dry_run { "would get" } else { "got" };
                    report_volume(&self.run, key, Outcome::Updated, format!("it {verb} {paths} back"));
                    self.run.progress.add_restored(1);
                }
                Ok(false) => {
                    report_volume(&self.run, key, Outcome::Failed, format!("it got only part of {paths} back"))
                }
                Err(error) => report_volume(&self.run, key, Outcome::Failed, format!("{paths}: {error:#}")),
            }
        }
        Ok(())
    }

    /// `namespace` is the one in the backup.
    async fn choose(&self, namespace: &str, claim: &str, paths: Vec<String>) -> Result<Choice> {
        let saved = self.data_of_pvc(namespace, claim).cloned();
        let saved = saved.context("the backup has no copy of it; `ark backup files ls` shows its volumes")?;
        let files = saved.into_files().map_err(|reason| anyhow!(reason))?;
        let namespace = self.spec.namespace_mapping.get(namespace).map_or(namespace, String::as_str);
        let pvc = self.run.workloads.api::<PersistentVolumeClaim>(namespace).get(claim).await?;
        let pvc = pvc.with_context(|| {
            format!("there is no PVC {namespace}/{claim}; restore all of it, or use `ark backup files get`")
        })?;
        ensure!(!files.is_block && !pvc.is_block(), "a raw block volume has no single files; use --overwrite-claims");
        ensure!(pvc.is_bound(), "PVC {} has no volume yet; start a pod that uses it", pvc.path());
        ensure!(pvc.awaits_data().is_none(), "a restore has left it incomplete; finish that one first");
        let repository = self.copier.streams.open(&files.repository, &self.password_file).await?;
        let has_folder = repository.require_paths(&files.snapshot, paths.iter().map(PathBuf::from).collect()).await?;
        Ok(Choice { key: VolumeKey::of(&pvc), pvc, files, paths, has_folder })
    }

    /// Says whether all of it is back. The files that are not have been reported.
    async fn put_back(&self, choice: &Choice) -> Result<bool> {
        let lease = VolumeLease::acquire(&self.run, &choice.pvc).await?;
        let status = Box::pin(self.mount_and_copy(choice, &lease)).await;
        self.release(lease).await;
        let status = status?;
        self.copier.report(&choice.key, &status)?;
        Ok(status.failed_file_count == 0)
    }

    /// As for a backup: through a running pod's own mount where that leaves no trace or nothing else can, and else
    /// through a helper pod beside it.
    async fn mount_and_copy(&self, choice: &Choice, lease: &VolumeLease) -> Result<VolumeCopyStatus> {
        let (Choice { key, pvc, files, paths, .. }, name) = (choice, choice.pvc.name_any());
        let mut users = pods_mounting(&self.run, key.namespace(), &name).await?;
        users.sort_by_key(|pod| (!can_write(pod, &name), pod.phase() != PodPhase::Running));
        let workload = users.first().map(PodSummary::new).unwrap_or_default();
        let volume = workload.volume_of(&name);
        let user: User = volume.map(|volume| volume.user.clone()).unwrap_or_default();
        let target = Target { key, pod: &workload, volume, user: &user, container: None, paths };
        let mut is_streamed = self.copier.must_stream_all().await;
        if let Some(volume) = volume.filter(|_| users.first().is_some_and(|pod| can_write(pod, &name))) {
            is_streamed = self.copier.must_stream(&workload, volume).await?;
            if pvc.is_exclusive() || !is_streamed || self.copier.is_sandboxed(&workload).await? {
                return Box::pin(self.transfer(target, files, FillMode::Fresh, &|| Box::pin(lease.confirm()))).await;
            }
        }
        let (helper_pod, limit) = (beside_users(&self.run, pvc, &users).await?, HelperPod::start_limit(&self.run));
        let copied = async {
            let (pod, container) = if is_streamed {
                let mut purpose = self.purpose(user.clone(), files).await;
                // With it, the kubelet could change the group of every file.
                purpose.user.fs_group = None;
                let (pod, container) = Host::HelperPod(&helper_pod, limit).start(&self.run, &purpose).await?;
                (pod, Some(container))
            } else {
                (helper_pod.start(&self.run, limit).await?, None)
            };
            let target = Target { pod: &pod, volume: pod.volume_of(&name), container: container.as_ref(), ..target };
            Box::pin(self.transfer(target, files, FillMode::Fresh, &|| Box::pin(lease.confirm()))).await
        };
        let copied = Box::pin(copied).await;
        helper_pod.remove(&self.run).await;
        copied
    }
}

/// The record does not say which files the backup lacks or holds torn. One that was chosen by name is at least there.
fn doubt(files: &Files, has_folder: bool) -> Option<String> {
    let (missing, changing) = (if has_folder { files.missing_files } else { 0 }, files.changing_files);
    (missing + changing > 0).then(|| {
        format!(
            "the backup lacks {missing} files, and {changing} kept changing as it ran; `ark backup describe --details` \
             says whether they are among those chosen"
        )
    })
}

/// Whether a pod is running, is to stay, and has the PVC mounted for writing.
fn can_write(pod: &Pod, pvc: &str) -> bool {
    let mut claims = pod.volumes().iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    pod.metadata.deletion_timestamp.is_none()
        && pod.phase() == PodPhase::Running
        && !claims.any(|claim| claim.claim_name == pvc && claim.read_only == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flawed_copy_casts_doubt_unless_it_only_lacks_files_that_were_not_chosen() {
        let is_doubted = |missing_files, changing_files, has_folder| {
            doubt(&Files { missing_files, changing_files, ..Files::default() }, has_folder).is_some()
        };
        assert!(is_doubted(1, 0, true) && is_doubted(0, 1, false));
        assert!(!is_doubted(1, 0, false) && !is_doubted(0, 0, true));
    }
}
