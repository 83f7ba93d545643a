//! The pods that restored controllers make, which get restore hooks as restored pods do.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use crate::archive::ItemKey;
use crate::cluster::ResourceType;
use crate::filter::Selector;
use crate::json::{self, at, list, text};
use crate::kinds::*;

/// A controller that this restore has created.
pub(super) struct Workload {
    pub key: ItemKey,
    pub of: ResourceType,
    pub selector: Selector,
}

/// How far a controller has got with its pods.
#[derive(Debug, PartialEq)]
pub(super) enum Progress {
    Done,
    Making,
    /// The API server refuses the rest, for this reason.
    Refused(String),
}

/// The pod that an object is, or that its template describes.
pub(super) fn pod_of(resource: &str, object: &Value) -> Option<Value> {
    let path = pod_spec(resource)?;
    let template = at(object, path.strip_suffix("spec").unwrap_or_default());
    let mut pod = json!({"metadata": template["metadata"], "spec": template["spec"]});
    json::set(&mut pod, "metadata", "namespace", json::namespace(object));
    Some(pod)
}

impl Workload {
    /// `None` for what makes no pods now, and for a ReplicaSet that its Deployment stands for.
    pub fn new(resource: &str, live: &Value, owners: &[Value]) -> Option<Self> {
        let selector = match resource {
            REPLICA_SETS if owners.iter().any(|owner| owner["kind"] == "Deployment") => return None,
            DAEMON_SETS | DEPLOYMENTS | JOBS | REPLICA_SETS | STATEFUL_SETS => live["spec"]["selector"].clone(),
            REPLICATION_CONTROLLERS => json!({"matchLabels": live["spec"]["selector"]}),
            _ => return None,
        };
        let selector: LabelSelector = serde_json::from_value(selector).ok()?;
        Some(Self {
            key: ItemKey::new(resource, json::namespace(live), json::name(live)),
            of: ResourceType::from_kind(text(live, "apiVersion"), text(live, "kind")),
            selector: Selector::new(Some(&selector), &[]),
        })
    }

    /// `pods` is how many it has.
    pub fn progress(&self, live: &Value, pods: usize) -> Progress {
        let (spec, status) = (&live["spec"], &live["status"]);
        let wanted = match self.key.resource.as_str() {
            DAEMON_SETS if status["observedGeneration"].is_null() => return Progress::Making,
            DAEMON_SETS => status["desiredNumberScheduled"].as_u64(),
            JOBS if spec["suspend"] == true || spec["parallelism"] == 0 || !list(status, "conditions").is_empty() => {
                None
            }
            JOBS => Some(1),
            _ if spec["paused"] == true => None,
            _ => spec["replicas"].as_u64(),
        };
        let is_refusal = |condition: &&Value| condition["type"] == "ReplicaFailure" && condition["status"] == "True";
        match list(status, "conditions").iter().find(is_refusal) {
            _ if pods as u64 >= wanted.unwrap_or_default() => Progress::Done,
            Some(refusal) => Progress::Refused(text(refusal, "message").to_owned()),
            None => Progress::Making,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_is_awaited_until_it_has_its_pods_or_is_refused_them() {
        let mut live = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": 2, "selector": {}}});
        let workload = Workload::new(DEPLOYMENTS, &live, &[]).unwrap();
        assert_eq!([1, 2].map(|pods| workload.progress(&live, pods)), [Progress::Making, Progress::Done]);
        live["status"] = json!({"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "quota"}]});
        assert_eq!(workload.progress(&live, 1), Progress::Refused("quota".into()));
        assert!(Workload::new(REPLICA_SETS, &live, &[json!({"kind": "Deployment"})]).is_none());
    }
}
