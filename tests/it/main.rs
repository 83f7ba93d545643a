//! Integration tests: the real binaries against real servers.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod backup;
mod cli;
mod controller;
mod ecosystem;
mod faults;
mod fidelity;
mod hooks;
mod migrate;
mod plugin;
mod restore;
mod spine;
mod store;
pub mod support;
mod volume;
