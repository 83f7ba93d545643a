//! What is to be done for one volume.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::volume_group::VolumeGroup;
use crate::api::VolumeCounts;
use crate::volume::record::{VolumeData, VolumeKey};
use crate::volume::snapshot::plugin::Disk;
use crate::volume::workload::{PodSummary, PodVolume, PvcExt};

pub(super) struct Task {
    pub key: VolumeKey,
    /// The saved pods that name the volume.
    pub pods: Vec<PodSummary>,
    pub work: Work,
}

pub(super) enum Work {
    CopyPodVolume(Box<PodVolume>),
    CopyPvc(Box<PersistentVolumeClaim>),
    /// It `moves` if its files are to be copied to the storage location.
    CsiSnapshot {
        pvc: Box<PersistentVolumeClaim>,
        class: String,
        moves: bool,
        group: Option<Arc<VolumeGroup>>,
    },
    DiskSnapshot {
        disk: Box<Disk>,
        moves: bool,
    },
}

impl Work {
    /// What a PVC whose files are copied has asked for.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::CopyPvc(pvc) => pvc.requested_bytes(),
            _ => None,
        }
    }

    pub fn count_attempt(&self, counts: &mut VolumeCounts) {
        match self {
            Self::CopyPodVolume(_) | Self::CopyPvc(_) => counts.file_copies_attempted += 1,
            Self::CsiSnapshot { moves, .. } => {
                counts.csi_snapshots_attempted += 1;
                counts.file_copies_attempted += u64::from(*moves);
            }
            Self::DiskSnapshot { .. } => counts.disk_snapshots_attempted += 1,
        }
    }

    pub fn count_success(&self, data: &VolumeData, counts: &mut VolumeCounts) {
        let saved = matches!(data, VolumeData::Files(_) | VolumeData::CsiSnapshot(_));
        counts.csi_snapshots_completed += u64::from(saved && matches!(self, Self::CsiSnapshot { .. }));
        counts.disk_snapshots_completed += u64::from(matches!(data, VolumeData::DiskSnapshot(_)));
        counts.file_copies_completed +=
            u64::from(matches!(data, VolumeData::Files(files) if files.missing_files + files.changing_files == 0));
    }
}
