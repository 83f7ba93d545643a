//! What differs from one cluster to the next, and decides whether and where Ark's pods can run.

pub(crate) mod nodes;
pub(crate) mod openshift;
pub(crate) mod pull_secrets;
pub(crate) mod windows;
