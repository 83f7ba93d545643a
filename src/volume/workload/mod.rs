//! What volume work needs to know of pods, PVCs and PersistentVolumes.

mod pod;
mod pod_summary;
mod pvc;
mod quantity;
mod source;
mod user;

pub(crate) use self::pod::{PodExt, PodPhase, describe_state};
pub(super) use self::pod_summary::{PodSummary, PodVolume, may_have_data, pods_mounting};
pub(crate) use self::pvc::{AWAITS_DATA, FILL};
pub(super) use self::pvc::{PvcExt, PvcPhase, is_tied_to};
pub(crate) use self::quantity::parse_amount;
pub(super) use self::quantity::parse_bytes;
pub(super) use self::source::{VolumeSource, VolumeType};
pub(super) use self::user::User;
