//! The volume side of a backup: note the saved pods and PVCs, choose a method for each volume, then work through the
//! pods group by group, between their hooks.

mod clone_placement;
mod disk_snapshot;
mod dumps;
mod file_copy;
mod group_planner;
mod guests;
mod hook_groups;
mod planner;
mod preview;
mod safety;
mod saver;
mod small_volumes;
mod summary;
mod task;
mod volume_group;
mod worker;

pub(crate) use self::preview::Preview;
pub(crate) use self::saver::Saver;
