//! CSI snapshots, through the objects of the Kubernetes external-snapshotter.
//!
//! A backup keeps only the driver's handle: both of its objects are removed without deleting the snapshot, so
//! deleting the namespace cannot destroy it. To restore, verify or delete it, the handle is given back to the
//! driver in a new VolumeSnapshotContent.

mod class;
mod handle;
mod take;

pub(super) use self::class::Classes;
pub(super) use self::handle::{Source, delete, verify};
pub(super) use self::take::{Taken, remove_clone};

pub(super) const GROUP: &str = "snapshot.storage.k8s.io";

/// The component label of a snapshot or claim that a backup is still working on. Cleaning up destroys those.
pub(super) const WORKING: &str = "snapshot-in-progress";
