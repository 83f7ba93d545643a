//! VolumeGroupSnapshots, which take several PVCs at one moment.
//!
//! The snapshot controller gives each member a VolumeSnapshot, which is cloned, restored and verified like any other.
//! Only the group as a whole can be deleted.

mod class;
mod create;
mod handle;
mod resources;

pub(crate) use self::class::choose_class;
pub(crate) use self::create::{GroupSpec, NewGroup, is_unsupported, remove_in_progress};
pub(super) use self::handle::{delete, introduce};
