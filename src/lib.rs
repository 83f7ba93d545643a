//! Backup and restore for Kubernetes.

pub mod api;
pub mod backup;
pub mod plugin;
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
mod install;
mod json;
mod migrate;
mod run;
mod store;
mod threads;
mod upkeep;
mod volume;
mod wait;

pub use error::Error;
pub use run::Settings;

/// The version of this library and of the programs built from it.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The commit that this was built from.
const COMMIT: &str = env!("ARK_COMMIT");
