//! Copies files between a volume that some pod has mounted and a repository.
//!
//! A `mover` in Ark's namespace mounts the same folder on the same node. Where there can be none, as in direct mode,
//! the files `stream` through the API server. Either way storage keys never enter a workload's namespace.

mod copier;
pub(super) mod mover;
mod permits;
mod request;
mod status;
pub(super) mod stream;

pub(super) use self::copier::Copier;
pub(super) use self::request::BACKUP_TAG;
pub(super) use self::status::was_denied;
