//! The few changes made to an object on its way into the archive.

use serde_json::Value;

use crate::api::labels::PENDING_HOOKS;
use crate::kinds::{PODS, PVCS};

/// Says whether it changed anything: an object that is left alone keeps the server's exact bytes.
pub(super) fn strip_fields(resource: &str, object: &mut Value) -> bool {
    match resource {
        PVCS if object["status"]["phase"] == "Bound" => strip_provisioning_fields(object),
        PODS => strip_pending_hooks(object),
        _ => false,
    }
}

/// A source that is long gone, or a selector on a class that provisions, would leave the restored PVC Pending.
fn strip_provisioning_fields(pvc: &mut Value) -> bool {
    let is_static = pvc["spec"]["storageClassName"] == "";
    remove(pvc, "/spec", "dataSource")
        | remove(pvc, "/spec", "dataSourceRef")
        | (!is_static && remove(pvc, "/spec", "selector"))
}

/// Another backup's annotation is about the live pod. On a restored one it would run a post hook without its pre hook.
fn strip_pending_hooks(pod: &mut Value) -> bool {
    remove(pod, "/metadata/labels", PENDING_HOOKS) | remove(pod, "/metadata/annotations", PENDING_HOOKS)
}

fn remove(object: &mut Value, parent: &str, field: &str) -> bool {
    object.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|map| map.remove(field)).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bound_pvc_keeps_its_selector_only_without_a_class() {
        for (class, phase, left) in [("fast", "Bound", 1), ("", "Bound", 2), ("fast", "Pending", 3)] {
            let spec = json!({"storageClassName": class, "selector": {}, "dataSource": {}});
            let mut pvc = json!({"spec": spec, "status": {"phase": phase}});
            assert_eq!(strip_fields(PVCS, &mut pvc), phase == "Bound");
            assert_eq!(pvc["spec"].as_object().unwrap().len(), left);
        }
    }
}
