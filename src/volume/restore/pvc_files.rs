//! What surrounds the writing of files into a PVC: its Lease, and the checks before the first write.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::file_copy::{CopyResult, Target};
use super::fill_mode::{FILL_FAILED, FillMode, STARTED};
use super::filler::{Filler, PendingPvc};
use super::volume_lease::VolumeLease;
use crate::run::Outcome;
use crate::volume::file_copy::stream::HelperContainer;
use crate::volume::record::{Files, VolumeData, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::workload::{AWAITS_DATA, PodSummary, PvcExt, User, pods_mounting};

const PLANS_AT_ONCE: usize = 8;

/// A PVC that has passed its checks, and how it is to be filled.
pub(super) type PlannedPvc = PendingPvc<(Files, FillMode)>;

impl Filler {
    /// Reports the PVCs that cannot be filled, and gives the others. A real restore then holds their Leases.
    pub(super) async fn plan_fills(&self, pvcs: Vec<PendingPvc<Files>>) -> Vec<PlannedPvc> {
        let plan = async |mut pending: PendingPvc<Files>| {
            let planned = Box::pin(self.plan_fill(&mut pending)).await;
            let PendingPvc { source, pvc, data } = pending;
            if pvc.awaits_data().is_some() {
                self.state().incomplete.insert(VolumeKey::of(&pvc));
            }
            let mode = planned.inspect_err(|error| self.fail(&VolumeKey::of(&pvc), format_args!("{error:#}")));
            Some(PendingPvc { source, pvc, data: (data, mode.ok()??) })
        };
        let plans = stream::iter(pvcs.into_iter().map(plan).collect::<Vec<_>>()).buffered(PLANS_AT_ONCE);
        plans.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    async fn plan_fill(&self, PendingPvc { source, pvc, data }: &mut PendingPvc<Files>) -> Result<Option<FillMode>> {
        let (key, name) = (VolumeKey::of(pvc), pvc.name_any());
        if !self.spec.dry_run {
            let lease = VolumeLease::acquire(&self.run, pvc).await;
            // A PVC that another restore is about to overwrite bears no mark yet.
            let lease = lease.inspect_err(|_| self.state().incomplete.extend([key.clone()]))?;
            self.state().leases.insert(key.clone(), Arc::new(lease));
            // Whoever had the Lease before may have filled it since it was read.
            *pvc = self.run.workloads.api::<PersistentVolumeClaim>(key.namespace()).require(&name).await?.trimmed();
        }
        let Some(mode) = FillMode::of(pvc, data, self.is_named(pvc)) else {
            match pvc.awaits_data() {
                Some(_) => self.report_incomplete(&key, &format!("use --overwrite-claims {}", pvc.path())),
                None => self.report_left_alone(pvc, None, true),
            }
            return Ok(None);
        };
        FillMode::check_volume_mode(pvc, data)?;
        let is_created = self.state().created.contains_key(&key);
        let mut mode = match mode.check_backup(data, self.was_incomplete(source)) {
            // Its volume may be an old one that is not empty.
            Err(_) if is_created => FillMode::of(pvc, data, false).unwrap_or(FillMode::Fresh),
            checked => checked.map(|()| mode)?,
        };
        if mode == FillMode::IfEmpty && self.is_pv_half_filled(pvc).await? {
            mode = FillMode::Fresh;
        }
        // A pod that was waiting for the PVC has started on its own files.
        if mode == FillMode::IfEmpty && !pods_mounting(&self.run, key.namespace(), &name).await?.is_empty() {
            self.report_left_alone(pvc, None, true);
            pvc.annotations_mut().remove(AWAITS_DATA);
            if !self.spec.dry_run {
                self.note_filled(&key, true).await;
            }
            return Ok(None);
        }
        self.ensure_unused(pvc, mode).await.map(|()| Some(mode))
    }

    async fn ensure_unused(&self, pvc: &PersistentVolumeClaim, mode: FillMode) -> Result<()> {
        // The real rollback stops its pods first.
        if self.spec.dry_run && self.is_rollback() {
            return Ok(());
        }
        let key = VolumeKey::of(pvc);
        let unused = mode.check_users(pvc, &pods_mounting(&self.run, key.namespace(), &pvc.name_any()).await?);
        // It may hold new data by now, so no later restore may pick it up unasked.
        if unused.is_err() && pvc.awaits_data().is_some() && !self.spec.dry_run {
            self.note_filled(&key, false).await;
        }
        unused
    }

    pub(super) fn preview_fills(&self, pvcs: &[PlannedPvc]) {
        for PendingPvc { source, pvc, data: (_, mode) } in pvcs {
            let key = VolumeKey::of(pvc);
            self.state().incomplete.remove(&key);
            if self.was_incomplete(source) {
                self.report_saved_incomplete(&key);
            }
            let message = match mode {
                // Of all that a dry run can foresee, this destroys the most.
                FillMode::Overwrite => "its files would be replaced by those in the backup",
                FillMode::IfEmpty => "it would get its old volume back, and the backup's files only if that is empty",
                FillMode::Fresh | FillMode::Restart => continue,
            };
            report_volume(&self.run, &key, Outcome::Warning, message);
        }
    }

    /// Whether this restore created the PVC, and a provisioner made a volume for it. Those name it after the PVC's UID.
    async fn has_new_volume(&self, key: &VolumeKey) -> bool {
        let Some(uid) = self.state().created.get(key).and_then(ResourceExt::uid) else { return false };
        let live = self.run.workloads.api::<PersistentVolumeClaim>(key.namespace()).get(&key.item().name).await;
        live.ok().flatten().is_some_and(|live| live.volume_name().ends_with(&uid))
    }

    /// `pod` is the helper pod that has mounted the PVC.
    pub(super) async fn fill_pvc(
        &self,
        planned: &PlannedPvc,
        pod: &PodSummary,
        user: &User,
        container: Option<&HelperContainer>,
    ) {
        let PendingPvc { pvc, data: (files, mode), .. } = planned;
        let key = &VolumeKey::of(pvc);
        let target = Target { key, pod, volume: pod.volume_of(&pvc.name_any()), user, container, paths: &[] };
        let _lock = if self.is_on_a_common_share(files) { Some(self.share_lock.lock().await) } else { None };
        // A new disk need not read as zeros, least of all an encrypted one.
        let is_new = files.is_block && *mode == FillMode::Fresh && self.has_new_volume(key).await;
        let mode = if is_new { FillMode::Restart } else { *mode };
        let result = self.copy(target, files, mode, &|| Box::pin(self.begin_fill(planned))).await;
        self.end_fill(planned, result).await;
    }

    /// PVCs that shared their files may have the same share back, and only the first may fill it.
    pub(super) fn is_on_a_common_share(&self, files: &Files) -> bool {
        self.volumes.values().filter(|data| matches!(data, VolumeData::Files(other) if other == files)).nth(1).is_some()
    }

    /// The last checks and marks before the first write.
    pub(super) async fn begin_fill(&self, PendingPvc { pvc, data: (files, mode), .. }: &PlannedPvc) -> Result<()> {
        let key = &VolumeKey::of(pvc);
        let lease = self.state().leases.get(key).cloned();
        lease.context("this restore does not hold its Lease")?.confirm().await?;
        self.ensure_unused(pvc, *mode).await?;
        // From here on what it holds cannot be trusted, however the run ends.
        self.state().incomplete.insert(key.clone());
        self.mark_pv(pvc, true).await?;
        let awaits = if *mode == FillMode::Overwrite { FILL_FAILED } else { &files.snapshot };
        self.mark_pvc(key, Some(awaits), Some(STARTED)).await
    }

    pub(super) async fn end_fill(&self, PendingPvc { source, pvc, data: (_, mode) }: &PlannedPvc, result: CopyResult) {
        let key = &VolumeKey::of(pvc);
        match result {
            CopyResult::Failed if *mode == FillMode::Overwrite || self.run.cancel.is_cancelled() => {}
            // Its workload is held back, so the next restore may pick it up, unless a pod has come meanwhile.
            CopyResult::Failed => drop(self.ensure_unused(pvc, FillMode::Restart).await),
            _ if self.was_incomplete(source) => {
                self.report_saved_incomplete(key);
                self.note_filled(key, false).await;
            }
            CopyResult::Restored | CopyResult::KeptOldFiles => {
                self.state().incomplete.remove(key);
                self.state().filled.insert(key.clone());
                self.note_filled(key, true).await;
                if let Err(error) = self.mark_pv(pvc, false).await {
                    let message = format!("remove the annotation {AWAITS_DATA} from its volume: {error:#}");
                    report_volume(&self.run, key, Outcome::Warning, message);
                }
            }
        }
    }
}
