//! Snapshots in the storage system: through a CSI driver, or through a plugin.

pub(super) mod csi;
pub(super) mod plugin;
