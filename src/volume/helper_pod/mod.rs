//! The pods and containers that Ark runs in a workload's namespace. None has credentials or a storage key.

mod beside_users;
pub(crate) mod commands;
mod container;
mod expiry;
mod limit_range;
mod placement;
mod pod;
pub(super) mod wait_container;

pub(super) use self::beside_users::beside_users;
pub(super) use self::container::{
    attach_volume, mount_path, restricted_container, run_as_assigned, run_as_root, size, volume_mount,
};
pub(super) use self::expiry::Expiry;
pub(super) use self::pod::{HelperPod, is_refusal, still_starting};
