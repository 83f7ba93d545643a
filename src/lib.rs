//! Backup and restore for Kubernetes.

pub mod api;
pub mod backup;
pub mod restore;

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod runner;

mod archive;
mod cluster;
mod controller;
mod filter;
mod hook;
mod install;
mod run;
mod store;
mod upkeep;
mod volume;
