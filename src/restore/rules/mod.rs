//! What a restore knows about each kind of Kubernetes object. Rules are pure functions over raw JSON.
//!
//! | To say that a kind… | Add a rule to |
//! |---|---|
//! | is never restored, or not in some state | `skip` |
//! | has fields that the old cluster assigned | `sanitize` |
//! | must come before or after another | `order` |
//! | has moved to a new API version | `api_versions` |
//! | refers to a namespace | `namespace_mapping` |
//! | is added to when it already exists | `merge_existing` |
//! | can be stopped by a rollback | `stopped` |
//! | needs another object saved and restored with it | [`crate::related`] |

pub(crate) mod api_versions;
pub(super) mod finalizers;
pub(super) mod helm_release;
pub(super) mod kubevirt;
pub(super) mod managed_fields;
pub(super) mod merge_existing;
pub(super) mod namespace_mapping;
pub(super) mod order;
pub(super) mod sanitize;
pub(crate) mod skip;
pub(super) mod stopped;
