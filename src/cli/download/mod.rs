//! Fetches a stored file: from the store itself, or through a DownloadRequest.
//!
//! Either way the stored bytes travel, and are checked and decrypted on this side. [`stores`] gives a whole location
//! in the same two ways, for commands that read small parts of many files.
//!
//! A tenant has no keys, so there the Job decrypts.

mod contents;
mod file;
mod flags;
mod gzip_lines;
mod port_forward;
mod relay;
mod request;
pub(crate) mod stores;
mod tenant;

pub(crate) use self::contents::Contents;
pub(crate) use self::flags::DownloadFlags;
pub(crate) use self::gzip_lines::{lines, records};
pub(crate) use self::relay::close_all as close_relays;
pub(crate) use self::tenant::TenantBackups;
