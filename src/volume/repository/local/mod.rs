//! A volume that is mounted in this process. Every call blocks.

pub(crate) mod folder;
pub(crate) mod measure;
pub(crate) mod metadata;
