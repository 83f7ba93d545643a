//! A run's side of a mover that several volumes of one node share.
//!
//! The Job belongs to the last of their PodVolumeBackups, which its mover also ends last. So the server and the run
//! follow that one as they do any other. Whatever is then not saved is withdrawn, and gets a mover of its own.

use anyhow::{Result, anyhow};
use futures::future::join_all;
use kube::ResourceExt;

use super::client::Movers;
use crate::api::{PodVolumeBackup, PodVolumeBackupSpec, SharedVolume, VolumeCopyPhase, VolumeCopyStatus};
use crate::volume::workload::PodSummary;

/// Twice as long as it starts on volumes. Its pod cannot start at all once the pod of any of its volumes has gone.
const TIMEOUT_SECONDS: u64 = 120;

impl Movers<PodVolumeBackup> {
    /// Gives the outcome of each copy, or none for one that is still to be made.
    pub async fn share(&self, copies: &[(&PodSummary, &PodVolumeBackupSpec)]) -> Vec<Option<Result<VolumeCopyStatus>>> {
        let mut requests: Vec<_> = copies.iter().map(|(_, spec)| self.manifest((*spec).clone())).collect();
        let Some((last, others)) = requests.split_last_mut().filter(|(_, others)| !others.is_empty()) else {
            return Vec::new();
        };
        for other in others.iter_mut() {
            other.spec.uses_mover_of = last.name_any();
            let host_path = other.spec.copy.host_path.clone();
            last.spec.shares_mover_with.push(SharedVolume { name: other.name_any(), host_path });
        }
        last.spec.copy.timeout_seconds = last.spec.copy.timeout_seconds.min(TIMEOUT_SECONDS);
        let ended = self.until_ended(last, others).await;
        let failure = match &ended {
            Ok(status) if status.phase != VolumeCopyPhase::Failed || !status.snapshot_id.is_empty() => None,
            Ok(status) => Some(status.message.clone()),
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(failure) = failure {
            // The advice that follows a cause is for a mover whose failure counts.
            let cause = failure.split(';').next().unwrap_or_default();
            self.run.report.info(format!("a shared mover stopped early, so its other volumes get their own: {cause}"));
        }
        let outcomes =
            requests.iter().zip(copies).map(|(request, (pod, _))| self.outcome(request, pod, ended.is_err()));
        join_all(outcomes.collect::<Vec<_>>()).await
    }

    async fn until_ended(&self, last: &PodVolumeBackup, others: &[PodVolumeBackup]) -> Result<VolumeCopyStatus> {
        for other in others {
            self.requests.get_or_create(other).await?;
        }
        let last = self.requests.get_or_create(last).await?;
        let followed = self.follow(&last, |_| false).await;
        self.remove_mover(&last, followed.as_ref().err().map(|error| format!("{error:#}")).as_deref()).await;
        followed
    }

    /// Unless the run `gave_up` on the mover, it is a user who has cancelled a copy.
    async fn outcome(
        &self,
        request: &PodVolumeBackup,
        pod: &PodSummary,
        gave_up: bool,
    ) -> Option<Result<VolumeCopyStatus>> {
        let name = request.name_any();
        let live = self.requests.get(&name).await.ok().flatten().unwrap_or_else(|| request.clone());
        if let Some(status) = live.status.filter(|status| !status.snapshot_id.is_empty())
            && let Ok(status) = self.accept(request, pod, status).await
        {
            self.all.update(&self.run, &name, status.phase, status.progress.clone());
            return Some(Ok(status));
        }
        self.all.update(&self.run, &name, VolumeCopyPhase::Canceled, Default::default());
        // A mover that is still at it then forgets its snapshot.
        if let Err(error) = self.requests.delete(&name).await {
            self.run.report.warn(format!("PodVolumeBackup {name} is left behind: {error:#}"));
        }
        (live.spec.copy.cancel && !gave_up).then(|| Err(anyhow!("cancelled")))
    }
}
