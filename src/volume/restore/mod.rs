//! The volume side of a restore. The pipeline creates the objects and tells the [`Filler`], which puts the data in:
//! PVCs before any workload exists, and a pod's own volumes while an init container holds the pod back.
//!
//! `filler` has the type and its state. The pipeline's calls are in `pvcs`, `left_out_pvcs`, `pod_volumes`,
//! `dumps` and `chosen_files`.

mod chosen_files;
mod csi_snapshot;
mod dumps;
mod file_copy;
mod fill_mode;
mod filler;
mod helper_pods;
mod left_out_pvcs;
mod pod_volumes;
mod pvc_files;
mod pvc_marks;
mod pvcs;
mod rollback;
mod small_volumes;
mod snapshot_check;
mod volume_lease;

pub(crate) use self::filler::Filler;
pub(crate) use self::rollback::{PvcData, SavedVolumes};
pub(super) use self::volume_lease::VolumeLease;
