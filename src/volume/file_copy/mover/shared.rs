//! A run's side of a mover that several volumes of one node share.
//!
//! The Job belongs to the last of their copies, which its mover also ends last. So the server and the run follow that
//! one as they do any other. Whatever the mover leaves undone is withdrawn, and gets a mover of its own.

use anyhow::{Result, anyhow, ensure};
use futures::future::join_all;
use kube::ResourceExt;

use super::client::Movers;
use crate::api::{
    PodVolumeBackup, PodVolumeBackupSpec, PodVolumeRestore, PodVolumeRestoreSpec, SharedVolume, VolumeCopyPhase,
    VolumeCopyStatus,
};
use crate::volume::file_copy::request::CopyRequest;
use crate::volume::workload::PodSummary;

/// Up to here, starting a pod takes longer than the copy.
pub(crate) const SMALL_BYTES: u64 = 128 << 20;
const MAX_VOLUMES: usize = 16;
/// Twice as long as a backup's starts on volumes. Its pod cannot start at all once the pod of any of them has gone.
const BACKUP_TIMEOUT_SECONDS: u64 = 120;

/// Spreads `count` volumes evenly over as few movers as will do.
pub(crate) fn volumes_per_mover(count: usize) -> usize {
    count.div_ceil(count.div_ceil(MAX_VOLUMES).max(1)).max(1)
}

impl<K: CopyRequest> Movers<K> {
    fn for_one_mover(&self, specs: impl Iterator<Item = K::Spec>) -> Vec<K> {
        let mut requests: Vec<_> = specs.map(|spec| self.manifest(spec)).collect();
        if let Some((last, others)) = requests.split_last_mut() {
            for other in others {
                other.copy_mut().uses_mover_of = last.name_any();
                let volume = SharedVolume { name: other.name_any(), host_path: other.copy().host_path.clone() };
                last.copy_mut().shares_mover_with.push(volume);
            }
        }
        requests
    }

    async fn create(&self, requests: &mut [K]) -> Result<()> {
        for request in requests {
            let created = self.requests.get_or_create(request).await?;
            let is_whole = created.copy().uses_mover_of == request.copy().uses_mover_of;
            ensure!(is_whole, "Ark's CRDs are older than its image");
            *request = created;
        }
        Ok(())
    }

    fn report_early_end(&self, failure: &str) {
        // The advice that follows a cause is for a mover whose failure counts.
        let cause = failure.split(';').next().unwrap_or_default();
        self.run.report.info(format!("a shared mover stopped early, so its other volumes get their own: {cause}"));
    }

    async fn withdraw(&self, name: &str) {
        self.all.update(&self.run, name, VolumeCopyPhase::Canceled, Default::default());
        if let Err(error) = self.requests.delete(name).await {
            self.run.report.warn(format!("the copy {name} is left behind: {error:#}"));
        }
    }
}

impl Movers<PodVolumeBackup> {
    /// Gives the outcome of each copy, or none for one that is still to be made.
    pub async fn share(&self, copies: &[(&PodSummary, &PodVolumeBackupSpec)]) -> Vec<Option<Result<VolumeCopyStatus>>> {
        let mut requests = self.for_one_mover(copies.iter().map(|(_, spec)| (*spec).clone()));
        let [_, .., last] = &mut requests[..] else { return Vec::new() };
        last.spec.copy.timeout_seconds = last.spec.copy.timeout_seconds.min(BACKUP_TIMEOUT_SECONDS);
        let ended = self.until_ended(&mut requests).await;
        match &ended {
            Ok(status) if status.phase != VolumeCopyPhase::Failed || !status.snapshot_id.is_empty() => {}
            Ok(status) => self.report_early_end(&status.message),
            Err(error) => self.report_early_end(&format!("{error:#}")),
        }
        let outcomes =
            requests.iter().zip(copies).map(|(request, (pod, _))| self.outcome(request, pod, ended.is_err()));
        join_all(outcomes.collect::<Vec<_>>()).await
    }

    async fn until_ended(&self, requests: &mut [PodVolumeBackup]) -> Result<VolumeCopyStatus> {
        self.create(requests).await?;
        let last = &requests[requests.len() - 1];
        let followed = self.follow(last, |_| false).await;
        self.remove_mover(last, followed.as_ref().err().map(|error| format!("{error:#}")).as_deref()).await;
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
        // A mover that is still at it then forgets its snapshot.
        self.withdraw(&name).await;
        (live.spec.copy.cancel && !gave_up).then(|| Err(anyhow!("cancelled")))
    }
}

impl Movers<PodVolumeRestore> {
    /// Fills volumes of `pod` in turn. Each is checked, and is written once `before_writing` has passed for its index.
    /// Gives the outcomes of as many as the mover came to. The others are untouched.
    pub async fn share<F: Future<Output = Result<()>>>(
        &self,
        pod: &PodSummary,
        specs: Vec<PodVolumeRestoreSpec>,
        before_writing: impl Fn(usize) -> F,
    ) -> Vec<Result<VolumeCopyStatus>> {
        let (mut requests, mut outcomes) = (self.for_one_mover(specs.into_iter()), Vec::new());
        let created = self.create(&mut requests).await;
        let Some(last) = requests.last() else { return outcomes };
        let mut is_begun = false;
        let ended = async {
            created?;
            for (index, request) in requests.iter().enumerate() {
                let mut status = self.follow_shared(request, last, |status| status.prepared).await?;
                if status.phase.is_final() {
                    // The volume is untouched, and it may be the mover that is at fault.
                    let is_cancelled = self.requests.require(&request.name_any()).await?.spec.copy.cancel;
                    ensure!(status.not_empty || is_cancelled, "{}", status.message);
                } else {
                    pod.require_alive(&self.run).await?;
                    is_begun = true;
                    before_writing(index).await?;
                    self.resume(request).await?;
                    status = self.follow_shared(request, last, |_| false).await?;
                    is_begun = false;
                }
                outcomes.push(self.accept(request, pod, status).await);
            }
            anyhow::Ok(())
        };
        let Err(error) = ended.await else {
            self.remove_mover(last, None).await;
            return outcomes;
        };
        let why = format!("{error:#}");
        if is_begun {
            self.remove_mover(&requests[outcomes.len()], Some(&why)).await;
            outcomes.push(Err(error));
        }
        // Whoever takes over a Lease finds a mover that has not stopped by its copy.
        if self.remove_mover(last, Some(&why)).await {
            for request in &requests[outcomes.len()..] {
                self.withdraw(&request.name_any()).await;
            }
        }
        if outcomes.len() < requests.len() {
            self.report_early_end(&why);
        }
        outcomes
    }

    /// Fails if the mover, which is that of `last`, ends before this copy does.
    async fn follow_shared(
        &self,
        request: &PodVolumeRestore,
        last: &PodVolumeRestore,
        arrived: fn(&VolumeCopyStatus) -> bool,
    ) -> Result<VolumeCopyStatus> {
        let ended = tokio::select! {
            status = self.follow(request, arrived) => return status,
            ended = self.follow(last, |_| false) => ended?,
        };
        let status = self.requests.require(&request.name_any()).await?.status.unwrap_or_default();
        ensure!(status.phase.is_final(), "{}", ended.message);
        self.follow(request, arrived).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volumes_are_spread_evenly() {
        assert_eq!([0, 1, 16, 17, 100].map(volumes_per_mover), [1, 1, 16, 9, 15]);
    }
}
