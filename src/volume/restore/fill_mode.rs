//! Decides whether a PVC gets a backup's files, and what becomes of those that it holds. A dry run and a real
//! restore both go by this. Nothing here touches a cluster.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use crate::volume::record::Files;
use crate::volume::workload::{FILL, PodExt, PvcExt};

/// The `awaits-data` annotation of a PVC that may hold other data than one snapshot's.
pub(super) const FILL_FAILED: &str = "failed";
/// [`FILL`]: the volume was empty when a restore began to write to it, so whatever it holds is that restore's.
pub(super) const STARTED: &str = "started";
/// [`FILL`]: the PVC has its old volume back, so whatever that holds is the workload's own.
pub(super) const IF_EMPTY: &str = "if-empty";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FillMode {
    /// The volume must be empty.
    Fresh,
    /// A volume that is not empty is left as it is.
    IfEmpty,
    /// What an interrupted restore wrote is deleted first.
    Restart,
    /// The user has named the PVC: its files are deleted first.
    Overwrite,
}

impl FillMode {
    /// `None` if the PVC does not wait for these files.
    pub(super) fn of(pvc: &PersistentVolumeClaim, files: &Files, is_named: bool) -> Option<Self> {
        match pvc.annotations().get(FILL).map(String::as_str) {
            _ if is_named => Some(Self::Overwrite),
            _ if pvc.awaits_data() != Some(&files.snapshot) => None,
            Some(STARTED) => Some(Self::Restart),
            Some(IF_EMPTY) => Some(Self::IfEmpty),
            _ => Some(Self::Fresh),
        }
    }

    /// Nothing is deleted for a backup that could not take its place.
    pub(super) fn check_backup(self, files: &Files, was_incomplete: bool) -> Result<()> {
        let (is_overwrite, missing, advice) =
            (self == Self::Overwrite, files.missing_files, "restore into another namespace");
        ensure!(
            !is_overwrite || missing == 0,
            "the backup lacks {missing} of its files, which overwriting would lose; {advice}"
        );
        ensure!(
            !(is_overwrite && was_incomplete),
            "it was half filled when it was saved, so it may not overwrite one; {advice}"
        );
        Ok(())
    }

    /// An image fits only a device, and files only a file system.
    pub(super) fn check_volume_mode(pvc: &PersistentVolumeClaim, files: &Files) -> Result<()> {
        let saved = if files.is_block { "Block" } else { "Filesystem" };
        ensure!(pvc.is_block() == files.is_block, "it was saved with volumeMode {saved}; restore into such a PVC");
        Ok(())
    }

    /// `users` are the pods that name the PVC.
    pub(super) fn check_users(self, pvc: &PersistentVolumeClaim, users: &[Pod]) -> Result<()> {
        // What a finished pod has written could not be told from what the interrupted restore wrote.
        let in_the_way = |pod: &&Pod| self == Self::Restart || !pod.phase().is_finished();
        let Some(pod) = users.iter().find(in_the_way).map(ResourceExt::name_any) else { return Ok(()) };
        bail!("pod {pod} uses it; stop the workload, then restore with --overwrite-claims {}", pvc.path())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::volume::workload::AWAITS_DATA;

    #[test]
    fn files_are_deleted_unasked_only_if_this_snapshots_restore_wrote_them() {
        let files = Files { snapshot: "abc".into(), ..Files::default() };
        let fill = |annotations: Value, named| {
            FillMode::of(&from_value(json!({"metadata": {"annotations": annotations}})).unwrap(), &files, named)
        };
        assert_eq!(fill(json!({AWAITS_DATA: "abc"}), false), Some(FillMode::Fresh));
        assert_eq!(fill(json!({AWAITS_DATA: "abc", FILL: STARTED}), false), Some(FillMode::Restart));
        assert_eq!(fill(json!({AWAITS_DATA: "other", FILL: STARTED}), false), None);
        assert_eq!(fill(json!({AWAITS_DATA: FILL_FAILED, FILL: STARTED}), false), None);
        assert_eq!(fill(json!({}), false), None);
        assert_eq!(fill(json!({}), true), Some(FillMode::Overwrite));
    }
}
