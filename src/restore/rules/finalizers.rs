//! Objects whose deletion sets an operator to work.

use serde_json::Value;

use crate::json::list;
use crate::kinds::is_custom;

/// Why a rollback does not delete one. No safety backup has that data, so no undo would help.
pub(crate) const RISK: &str = "it has a finalizer, so its operator may delete data with it";

pub(crate) fn has_operators_finalizer(resource: &str, object: &Value) -> bool {
    is_custom(resource) && !list(object, "metadata/finalizers").is_empty()
}
