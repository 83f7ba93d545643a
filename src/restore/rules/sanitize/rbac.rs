//! ServiceAccounts, their token Secrets, and ClusterRoles.

use serde_json::Value;

use crate::json::{name, remove, retain, text};
use crate::restore::rules::skip::is_token_of;

/// The generated token Secret is not restored, so a reference to it would dangle.
pub(super) fn service_account(account: &mut Value) {
    let own_name = name(account).to_owned();
    retain(account, "secrets", |secret| !is_token_of(&own_name, text(secret, "name")));
}

/// The token controller issues a new token, but deletes a Secret that names another account UID.
pub(super) fn token_secret(secret: &mut Value) {
    if secret["type"] == "kubernetes.io/service-account-token" {
        remove(secret, "data", &["token", "ca.crt", "namespace"]);
        remove(secret, "metadata/annotations", &["kubernetes.io/service-account.uid"]);
    }
}

/// A controller fills in the rules of an aggregated role, from the roles that this cluster has.
pub(super) fn cluster_role(role: &mut Value) {
    if role["aggregationRule"].is_object() {
        remove(role, "", &["rules"]);
    }
}
