//! A repository's files in the object store.

pub(crate) mod backend;
pub(crate) mod key;
pub(crate) mod latest;
pub(crate) mod lock;
pub(crate) mod snapshot_files;
