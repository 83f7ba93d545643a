//! Chooses how each volume is saved.

mod policy;
mod precedence;
pub(crate) mod unprotected;

pub(super) use self::policy::Policies;
pub(crate) use self::policy::check_policy;
pub(super) use self::precedence::{Method, Rules, Snapshotter};
