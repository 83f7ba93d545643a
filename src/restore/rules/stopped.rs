//! How a rollback stops each kind of workload, and how one is started again.
//!
//! What a field held goes into a label in the same write, so it survives whatever happens to the rollback, and a backup
//! of a stopped workload restores a running one. It is no annotation, since a Deployment hands those to its ReplicaSets.

use serde_json::Value;

use crate::api::labels::{STOPPED, WHEN_SCALED};
use crate::json::{at, label, remove, set};
use crate::kinds::*;

const NODE_SELECTOR: &str = "spec/template/spec/nodeSelector";
pub(crate) const CLAIM_RETENTION: &str = "spec/persistentVolumeClaimRetentionPolicy";

/// The types that can be stopped without being deleted.
pub(crate) const TYPES: [&str; 7] =
    [CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS];

struct Field {
    path: &'static str,
    key: &'static str,
    stopped: Value,
    /// The label that keeps its old value.
    label: &'static str,
}

impl Field {
    fn is_stopped(&self, object: &Value) -> bool {
        at(object, self.path)[self.key] == self.stopped
    }

    fn parse(&self, text: &str) -> Option<Value> {
        match self.stopped {
            Value::Number(_) => text.parse::<u32>().ok().map(Value::from),
            Value::Bool(_) => text.parse::<bool>().ok().map(Value::from),
            _ => (!text.is_empty()).then(|| text.into()),
        }
    }
}

fn fields(resource: &str, object: &Value) -> Vec<Field> {
    let main = |path, key, stopped: Value| Field { path, key, stopped, label: STOPPED };
    match resource {
        // Under `whenScaled: Delete`, scaling to zero would delete every PVC.
        STATEFUL_SETS if at(object, CLAIM_RETENTION).is_object() => vec![
            main("spec", "replicas", 0.into()),
            Field { path: CLAIM_RETENTION, key: "whenScaled", stopped: "Retain".into(), label: WHEN_SCALED },
        ],
        DEPLOYMENTS | REPLICA_SETS | REPLICATION_CONTROLLERS | STATEFUL_SETS => {
            vec![main("spec", "replicas", 0.into())]
        }
        // No node has this label.
        DAEMON_SETS => vec![main(NODE_SELECTOR, STOPPED, "true".into())],
        CRON_JOBS | JOBS => vec![main("spec", "suspend", true.into())],
        _ => Vec::new(),
    }
}

/// Whether a rollback has stopped it, and nobody has started it since.
pub(crate) fn is_stopped(resource: &str, object: &Value) -> bool {
    label(object, STOPPED).is_some() && fields(resource, object).iter().all(|field| field.is_stopped(object))
}

/// Stopping it again changes nothing.
pub(crate) fn stop(resource: &str, object: &mut Value) {
    start(resource, object);
    for Field { path, key, stopped, label } in fields(resource, object) {
        let old = match &at(object, path)[key] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        set(object, "metadata/labels", label, old);
        set(object, path, key, stopped);
    }
}

/// Undoes [`stop`]. A field that somebody has set since stays as it is.
pub(crate) fn start(resource: &str, object: &mut Value) {
    if label(object, STOPPED).is_none() {
        return;
    }
    for field in fields(resource, object) {
        match label(object, field.label).filter(|_| field.is_stopped(object)).map(|text| field.parse(text)) {
            Some(Some(old)) => set(object, field.path, field.key, old),
            Some(None) => remove(object, field.path, &[field.key]),
            None => {}
        }
        remove(object, "metadata/labels", &[field.label]);
    }
    if at(object, NODE_SELECTOR).as_object().is_some_and(|selector| selector.is_empty()) {
        remove(object, "spec/template/spec", &["nodeSelector"]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_comes_back_as_it_was_however_often_it_was_stopped() {
        let retention = json!({"whenScaled": "Delete", "whenDeleted": "Retain"});
        for (resource, spec) in [
            (DEPLOYMENTS, json!({"replicas": 3})),
            (DEPLOYMENTS, json!({"replicas": 0})),
            (STATEFUL_SETS, json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": retention})),
            (DAEMON_SETS, json!({"template": {"spec": {"containers": []}}})),
            (DAEMON_SETS, json!({"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}})),
            (CRON_JOBS, json!({"suspend": true})),
            (JOBS, json!({"suspend": false})),
        ] {
            let original = json!({"metadata": {"labels": {"app": "a"}}, "spec": spec});
            let mut object = original.clone();
            assert!(!is_stopped(resource, &object));
            stop(resource, &mut object);
            stop(resource, &mut object);
            assert!(is_stopped(resource, &object) && !object["spec"].to_string().contains("\"Delete\""), "{object}");
            start(resource, &mut object);
            assert_eq!(object, original);
        }
    }

    #[test]
    fn a_count_that_somebody_set_meanwhile_wins() {
        let mut object = json!({"spec": {"replicas": 3}});
        stop(DEPLOYMENTS, &mut object);
        object["spec"]["replicas"] = 5.into();
        assert!(!is_stopped(DEPLOYMENTS, &object));
        start(DEPLOYMENTS, &mut object);
        assert_eq!(object, json!({"metadata": {"labels": {}}, "spec": {"replicas": 5}}));
    }
}
