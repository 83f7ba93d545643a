//! Blobs in packs: finding, reading and writing them. Every call blocks.

mod id_set;
pub(crate) mod index;
pub(crate) mod packer;
mod ranges;
pub(crate) mod reader;
pub(super) mod uploads;
