//! What a tenant's restore leaves out. Whatever else its role forbids is refused by the API server, and is an error.

use serde_json::Value;

use super::api_errors;
use super::cluster_storage::ClaimRef;
use super::owner_references::controller;
use crate::kinds::{REVISIONS, holds_data};

/// Whether the authorizer has refused one of `verbs`, rather than admission the object.
pub(super) fn is_forbidden(error: &anyhow::Error, verbs: &[&str]) -> bool {
    api_errors::api(error).is_some_and(|error| error.code == 403 && names_verb(&error.message, verbs))
}

fn names_verb(message: &str, verbs: &[&str]) -> bool {
    verbs.iter().any(|verb| message.contains(&format!("cannot {verb} resource \"")))
}

/// Whether nothing is lost without the object, since a controller makes it again.
pub(super) fn is_derived(resource: &str, owners: &[Value]) -> bool {
    resource == REVISIONS || (controller(owners).is_some() && !holds_data(resource))
}

/// Whether a new PVC in `namespace` could be bound to a PV with this reference, with no change to the PV.
pub(super) fn is_free_for(claim: &ClaimRef, namespace: &str) -> bool {
    claim.name.is_empty() || (claim.namespace == namespace && claim.uid.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kinds::{ENDPOINTS, PVCS, QUOTAS};

    #[test]
    fn only_what_a_controller_makes_and_the_role_forbids_is_left_out() {
        let owned = [json!({"controller": true})];
        assert!(is_derived(REVISIONS, &[]) && is_derived(ENDPOINTS, &owned));
        assert!(!is_derived(QUOTAS, &[]) && !is_derived(PVCS, &owned));
        assert!(names_verb(r#"User "u" cannot create resource "endpoints" in API group """#, &["create"]));
        assert!(!names_verb(r#"user "u" is attempting to grant RBAC permissions not currently held"#, &["create"]));
    }

    #[test]
    fn a_tenant_has_no_pv_that_is_bound_released_or_reserved_for_another() {
        let is_free = |namespace, name, uid| is_free_for(&ClaimRef { namespace, name, uid }, "shop");
        assert!(is_free("", "", "") && is_free("shop", "data", ""));
        assert!(!is_free("shop", "data", "1") && !is_free("mail", "data", ""));
    }
}
