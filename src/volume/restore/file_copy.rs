//! Restores the files of one volume, through a mover or a stream.

use anyhow::{Context, Result};
use futures::future::BoxFuture;

use super::fill_mode::FillMode;
use super::filler::Filler;
use crate::api::{PodVolumeRestoreSpec, UNSCHEDULABLE, VolumeCopy, VolumeCopyStatus};
use crate::run::Outcome;
use crate::volume::file_copy::stream::{HelperContainer, Host, Purpose};
use crate::volume::record::{Files, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::repository_access::repository_namespace;
use crate::volume::workload::{PodSummary, PodVolume, User};

/// A volume to fill.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub key: &'a VolumeKey,
    pub pod: &'a PodSummary,
    pub volume: Option<&'a PodVolume>,
    /// Who the workload is, which `pod` does not say if it is a helper pod.
    pub user: &'a User,
    /// Set if the pod is a helper pod that streams.
    pub container: Option<&'a HelperContainer>,
    /// Unless it is empty, only these are restored, and the volume keeps its other files.
    pub paths: &'a [String],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CopyResult {
    /// All of the snapshot is in place.
    Restored,
    /// The volume holds files, which were left as they are.
    KeptOldFiles,
    Failed,
}

/// The last checks and marks before a volume is changed. They are made by whichever copy gets that far.
pub(super) type BeforeWriting<'a> = &'a (dyn Fn() -> BoxFuture<'a, Result<()>> + Sync);

impl Filler {
    /// If no pod says who the workload is, the saved files do. What keeps them from being read is the copy's to report.
    pub(super) async fn purpose(&self, user: User, files: &Files) -> Purpose {
        let owners = async {
            self.copier.streams.open(&files.repository, &self.password_file).await?.owners(files.snapshot.clone()).await
        };
        let user = if user.uid.is_some() { user } else { user.or_owner(&owners.await.unwrap_or_default()) };
        Purpose { writes: true, user, avoids_root: false }
    }

    /// Has a mover or a stream make its checks, awaits `before_writing`, and lets it write. Reports what went wrong.
    pub(super) async fn copy(
        &self,
        target: Target<'_>,
        files: &Files,
        mode: FillMode,
        before_writing: BeforeWriting<'_>,
    ) -> CopyResult {
        self.report_copy(target.key, files, mode, Box::pin(self.transfer(target, files, mode, before_writing)).await)
    }

    pub(super) fn report_copy(
        &self,
        key: &VolumeKey,
        files: &Files,
        mode: FillMode,
        copied: Result<VolumeCopyStatus>,
    ) -> CopyResult {
        let status = match copied {
            Ok(status) if status.not_empty => return self.report_old_files(key, mode, &status.message),
            copied => copied.and_then(|status| self.copier.report(key, &status).map(|()| status)),
        };
        let Ok(status) = status.inspect_err(|error| self.fail(key, format_args!("{error:#}"))) else {
            return CopyResult::Failed;
        };
        for (count, what) in [
            (files.missing_files, "are missing, as the backup could not read them"),
            (files.changing_files, "may be inconsistent, as they kept changing while the backup read them"),
        ] {
            if count > 0 {
                report_volume(&self.run, key, Outcome::Error, format!("{count} files {what}"));
            }
        }
        let bytes = status.progress.bytes_done;
        self.run.report.info(format!("{key}: restored {bytes} bytes from snapshot {}", files.snapshot));
        if status.failed_file_count == 0 { CopyResult::Restored } else { CopyResult::Failed }
    }

    /// Describes a copy, and says whether it has to be streamed.
    pub(super) async fn describe(
        &self,
        Target { pod, volume, user, container, paths, .. }: Target<'_>,
        files: &Files,
        mode: FillMode,
    ) -> Result<(PodVolumeRestoreSpec, bool)> {
        let (copier, limit) = (&self.copier, self.run.settings.restic_timeout.get());
        let volume = volume.context("its pod does not mount it")?;
        let is_streamed = container.is_some() || copier.must_stream(pod, volume).await?;
        let copy = copier.describe(pod, volume, &files.repository, limit, is_streamed).await?;
        let spec = PodVolumeRestoreSpec {
            copy: VolumeCopy { paused: true, ..copy },
            snapshot_id: files.snapshot.clone(),
            source_namespace: repository_namespace(&files.repository).to_owned(),
            password_file: self.password_file.clone(),
            replace: mode == FillMode::Overwrite,
            restart: mode == FillMode::Restart,
            paths: paths.to_vec(),
            sparse: self.spec.uploader_config.as_ref().and_then(|config| config.write_sparse_files) != Some(false),
            workload: user.to_api(),
        };
        Ok((spec, is_streamed))
    }

    pub(super) async fn transfer(
        &self,
        target: Target<'_>,
        files: &Files,
        mode: FillMode,
        before_writing: BeforeWriting<'_>,
    ) -> Result<VolumeCopyStatus> {
        let (copier, Target { key, pod, user, container, .. }) = (&self.copier, target);
        let _permit = copier.permit(pod).await?;
        let (spec, is_streamed) = self.describe(target, files, mode).await?;
        if let Some(container) = container {
            return copier.streams.restore(container, &spec, before_writing()).await;
        } else if !is_streamed {
            let status = self.through_mover(pod, &spec, before_writing()).await?;
            // A helper pod holds the room of its workload, which may be all that the node has. A container in it needs none.
            if !(pod.is_helper && status.message.contains(UNSCHEDULABLE)) {
                return Ok(status);
            }
            self.run.report.info(format!("{key}: its files are streamed, since {}", status.message));
        }
        let purpose = self.purpose(user.clone(), files).await;
        let (_, container) = Host::Workload(pod, &spec.copy.volume).start(&self.run, &purpose).await?;
        let restored = copier.streams.restore(&container, &spec, before_writing()).await;
        container.end().await;
        restored
    }

    async fn through_mover(
        &self,
        pod: &PodSummary,
        spec: &PodVolumeRestoreSpec,
        before_writing: impl Future<Output = Result<()>>,
    ) -> Result<VolumeCopyStatus> {
        let movers = &self.copier.movers;
        let copy = movers.start(pod, spec.clone()).await?;
        let allowed = async { if movers.until_prepared(&copy).await? { before_writing.await } else { Ok(()) } };
        match allowed.await {
            Ok(()) => movers.finish(copy).await,
            Err(error) => Err(movers.abandon(copy, error).await),
        }
    }

    fn report_old_files(&self, key: &VolumeKey, mode: FillMode, found: &str) -> CopyResult {
        let advice = match key {
            VolumeKey::Pvc { namespace, name } => format!("to replace them, use --overwrite-claims {namespace}/{name}"),
            VolumeKey::PodVolume { .. } | VolumeKey::Dump { .. } => {
                "to restore it, empty that volume, delete the pod and restore again".to_owned()
            }
        };
        if mode != FillMode::IfEmpty {
            self.fail(key, format_args!("{found}; {advice}"));
            return CopyResult::Failed;
        }
        let message = format!("its data was not restored: it has its old volume back, whose files were kept; {advice}");
        report_volume(&self.run, key, Outcome::Warning, message);
        CopyResult::KeptOldFiles
    }
}
