//! Restic's data structures, as bytes.

pub(crate) mod chunker;
pub(crate) mod cipher;
pub(crate) mod files;
mod json;
pub(crate) mod node;
pub(crate) mod tags;
pub(crate) mod tree;
