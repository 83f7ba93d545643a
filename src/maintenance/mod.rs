//! The subcommands that look after runs and what they stored: `finalize`, `sync`, `delete`, `verify`, `download` and
//! `maintain`.
//!
//! Each `execute` reads one object, does the work, and writes the result to that object's status whether or not the
//! work succeeded: the controller launches a Job until it sees a result. `direct` is the same work with no object.

pub(crate) mod delete;
mod delete_stored;
pub(crate) mod download;
mod download_access;
pub(crate) mod download_browse;
pub(crate) mod download_plain;
pub(crate) mod download_target;
mod download_tenant;
pub(crate) mod finalize;
mod installation;
mod keep_label;
pub(crate) mod maintain;
mod mirror;
mod result;
mod serve;
pub(crate) mod sync;
pub(crate) mod verify;
