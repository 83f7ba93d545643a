//! File copies by a mover: a Job in Ark's namespace that mounts the volume's folder on its node.

mod admission;
pub(crate) mod backup;
mod client;
mod empty_dir;
mod host_path;
mod mount_check;
mod process;
pub(crate) mod restore;
mod shared;

pub(super) use self::admission::are_refused;
pub(crate) use self::admission::streams_instead;
pub(crate) use self::client::{Movers, StartedCopy, stop_all, stop_writing_to};
pub(super) use self::empty_dir::empty_dir_id;
pub(super) use self::host_path::{empty_dir_path, pv_path};
pub(crate) use self::mount_check::folder_id;
pub(crate) use self::shared::{SMALL_BYTES, volumes_per_mover};
