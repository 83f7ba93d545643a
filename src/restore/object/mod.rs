//! What a restore knows about Kubernetes objects, as pure functions over raw JSON.
//!
//! Nothing here talks to a cluster or passes through a typed struct, so fields newer than Ark survive.

pub(crate) mod compare;
pub(crate) mod diff;
pub(super) mod extend;
pub(super) mod fields;
pub(super) mod fixes;
pub(super) mod helm;
pub(super) mod mapping;
pub(crate) mod skip;
