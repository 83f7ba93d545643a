//! CSI snapshots, through the objects of the Kubernetes external-snapshotter.
//!
//! A backup keeps only the driver's handle: both of its objects are removed without deleting the snapshot, so
//! deleting the namespace cannot destroy it. To restore, verify or delete it, the handle is given back to the
//! driver in a new VolumeSnapshotContent.

mod class;
mod clone;
mod content;
mod create;
mod data_source;
pub(crate) mod group;
mod handle;
pub(crate) mod probe;
mod resources;

pub(crate) use self::class::Classes;
pub(crate) use self::clone::{ClonePvc, remove_clones};
pub(crate) use self::create::{NewSnapshot, remove_in_progress};
pub(crate) use self::data_source::{DataSource, remove_used_sources};
pub(crate) use self::handle::{Checked, delete, verify};
