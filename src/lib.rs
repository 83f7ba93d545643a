//! Backup and restore for Kubernetes.
//!
//! | To | Use |
//! |---|---|
//! | Create and read Backups, Restores, Schedules and locations with `kube` | [`api`] |
//! | Run a Backup or Restore in your own process, in place of a Job | [`backup::Pipeline`], [`restore::Pipeline`], [`Settings`] |
//! | Add a store, a disk snapshotter or an item action | [`plugin`] |
//!
//! That is the whole public interface. Its structs and enums are `#[non_exhaustive]`, or have only private fields.

pub mod api;
pub mod backup;
pub mod plugin;
mod related;
pub mod restore;

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod runner;

mod action;
mod archive;
mod cluster;
mod controller;
mod error;
mod filter;
mod hook;
#[cfg(test)]
mod import_rules;
mod install;
mod json;
mod kinds;
mod maintenance;
mod migrate;
mod platform;
mod restore_test;
mod run;
mod store;
mod tenant;
mod text;
mod threads;
mod volume;
mod wait;

pub use error::{Error, ErrorKind};
pub use run::Settings;

/// The version of this library and of the programs built from it.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The commit that this was built from.
const COMMIT: &str = env!("ARK_COMMIT");
