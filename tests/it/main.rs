//! Integration tests: the real binaries against real servers.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod backup;
mod cli;
mod controller;
mod csi;
mod ecosystem;
mod faults;
mod fidelity;
mod hooks;
mod library;
mod migrate;
mod platform;
mod plugin;
mod restore;
mod restore_test;
mod rollback;
mod spine;
mod store;
pub mod support;
mod tenant;
mod ui;
mod volume;
