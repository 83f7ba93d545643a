//! Turns an archived object into one that another cluster will accept.
//!
//! Each rule removes what the old cluster assigned. All are idempotent, since live objects go through them too before
//! they are compared. For a new kind, add a file here and a line to [`apply`].

mod crd;
mod job;
mod pod;
mod pv_and_pvc;
mod rbac;
mod service;
mod webhook;

use serde_json::Value;

pub(crate) use self::pod::drop_injected;
pub(crate) use self::service::{LAST_APPLIED, drop_node_ports};
use super::kubevirt;
use crate::json::{remove, set};
use crate::kinds::*;

/// Metadata that belongs to one life of an object. Owners and field owners are put back after it is created.
const ASSIGNED: [&str; 11] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
    "generateName",
    "clusterName",
    "ownerReferences",
    "managedFields",
];

const LEASE_HOLDER: [&str; 5] = ["holderIdentity", "preferredHolder", "acquireTime", "renewTime", "leaseTransitions"];

/// Applies the rule for this type, then removes the status and the metadata that the API server assigns.
pub(crate) fn apply(resource: &str, object: &mut Value, preserve_node_ports: bool) {
    kubevirt::keep_state(resource, object);
    match resource {
        SERVICE_ACCOUNTS => rbac::service_account(object),
        PVCS => pv_and_pvc::pvc(object),
        CLUSTER_ROLES => rbac::cluster_role(object),
        CRDS => crd::sanitize(object),
        JOBS => job::sanitize(object),
        // A new leader would have to wait for the old one's term to run out.
        LEASES => remove(object, "spec", &LEASE_HOLDER),
        MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => webhook::sanitize(object),
        PODS => pod::sanitize(object),
        SECRETS => rbac::token_secret(object),
        SERVICES => service::sanitize(object, preserve_node_ports),
        PVS => pv_and_pvc::pv(object),
        VIRTUAL_MACHINE_INSTANCES => kubevirt::drop_runtime_labels(object),
        _ => {}
    }
    remove(object, "", &["status"]);
    remove(object, "metadata", &ASSIGNED);
}

/// A recovery cluster must not write to, or expire from, the bucket of the cluster that it replaces.
pub(crate) fn deactivate_ark_objects(resource: &str, object: &mut Value) {
    match resource {
        LOCATIONS => {
            set(object, "spec", "accessMode", "ReadOnly");
            remove(object, "spec", &["default"]);
        }
        SCHEDULES => set(object, "spec", "paused", true),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
