//! `ark install` and `ark uninstall`.
//!
//! What is installed is the files of `manifests/`, moved to the chosen namespace. Installing again is an upgrade:
//! it changes what its flags name and keeps the rest.

mod apply;
mod chart_hook;
#[cfg(test)]
mod chart_schema;
mod manifest;
mod plan;
mod server;
mod stop;
mod tenants;
mod uninstall;
mod wait;

pub(crate) use self::apply::apply;
pub(crate) use self::chart_hook::Hook;
pub(crate) use self::manifest::{Manifest, crds, to_yaml};
pub(crate) use self::plan::{Plan, carry_over, has_default_location, is_installed};
pub(crate) use self::server::{HELM_RELEASE, SERVER};
pub(crate) use self::tenants::{has_admission_policy, installation_of, serves_admission_policies};
pub(crate) use self::uninstall::Removal;
pub(crate) use self::wait::{await_location, await_server};
