//! Repositories in restic's format.
//!
//! ```text
//! repository ─┬─ backups ── backup ─┐
//!             ├─ snapshot ──────────┼─ blobs ── storage ── format
//!             └─ maintenance ───────┘
//! ```
//!
//! Opening one can cost 128 MiB for scrypt, so a run does it only if it has no mover to do it.

mod backup;
mod backups;
mod blobs;
pub(super) mod format;
mod maintenance;
pub(super) mod repository;
mod snapshot;
pub(super) mod storage;

pub(crate) use self::backups::Backups;
pub(crate) use self::format::tags::{ATTEMPT_TAG, SNAPSHOT_TIME};
pub(crate) use self::storage::backend::delete;
pub(crate) use self::storage::snapshot_files::{forget, snapshot_fault, snapshot_ids};
