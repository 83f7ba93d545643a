//! Checking, repairing and pruning a repository. Every call blocks.

pub(crate) mod check;
pub(crate) mod prune;
