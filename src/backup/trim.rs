//! The few changes made to an object on its way into the archive.

use serde_json::Value;

use crate::api::labels::OWED_HOOKS;
use crate::kinds::{CLAIMS, PODS};

/// Says whether it changed anything: an object that is left alone keeps the server's exact bytes.
pub(super) fn trim(resource: &str, object: &mut Value) -> bool {
    match resource {
        CLAIMS if object["status"]["phase"] == "Bound" => forget_how_claim_was_provisioned(object),
        PODS => forget_owed_hooks(object),
        _ => false,
    }
}

/// A source that is long gone, or a selector on a class that provisions, would leave the restored claim Pending.
fn forget_how_claim_was_provisioned(claim: &mut Value) -> bool {
    let is_static = claim["spec"]["storageClassName"] == "";
    remove(claim, "/spec", "dataSource")
        | remove(claim, "/spec", "dataSourceRef")
        | (!is_static && remove(claim, "/spec", "selector"))
}

/// Another backup's note is about the live pod. On a restored one it would run a post hook without its pre hook.
fn forget_owed_hooks(pod: &mut Value) -> bool {
    remove(pod, "/metadata/labels", OWED_HOOKS) | remove(pod, "/metadata/annotations", OWED_HOOKS)
}

fn remove(object: &mut Value, parent: &str, field: &str) -> bool {
    object.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|map| map.remove(field)).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bound_claim_keeps_its_selector_only_without_a_class() {
        for (class, phase, left) in [("fast", "Bound", 1), ("", "Bound", 2), ("fast", "Pending", 3)] {
            let spec = json!({"storageClassName": class, "selector": {}, "dataSource": {}});
            let mut claim = json!({"spec": spec, "status": {"phase": phase}});
            assert_eq!(trim(CLAIMS, &mut claim), phase == "Bound");
            assert_eq!(claim["spec"].as_object().unwrap().len(), left);
        }
    }
}
