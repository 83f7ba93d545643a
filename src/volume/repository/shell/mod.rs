//! A volume that is reached through a shell in a helper container, which needs nothing but BusyBox. Every call blocks.

pub(crate) mod deletions;
pub(crate) mod device;
pub(crate) mod exec;
pub(crate) mod folder_lookup;
pub(crate) mod listing;
pub(crate) mod probe;
pub(crate) mod script;
