//! Whether a workload runs as its spec says, by the rules of `kubectl rollout status`.

use serde_json::Value;

use crate::json::{at, list, text};
use crate::kinds::*;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Readiness {
    /// It is no workload, or one that is meant to end.
    #[default]
    NotApplicable,
    Ready,
    Waiting(String),
}

pub(super) fn of(resource: &str, object: &Value) -> Readiness {
    let number = |path: &str| at(object, path).as_i64().unwrap_or_default();
    let (wanted, ready, updated) = match resource {
        PODS => return of_pod(object),
        DAEMON_SETS => ("status/desiredNumberScheduled", "status/numberReady", "status/updatedNumberScheduled"),
        DEPLOYMENTS => ("spec/replicas", "status/availableReplicas", "status/updatedReplicas"),
        STATEFUL_SETS => ("spec/replicas", "status/readyReplicas", "status/updatedReplicas"),
        REPLICA_SETS | REPLICATION_CONTROLLERS => ("spec/replicas", "status/readyReplicas", "status/replicas"),
        _ => return Readiness::NotApplicable,
    };
    let (wanted, ready, updated) = (number(wanted), number(ready), number(updated));
    let rolls_out = object["spec"]["paused"] != true
        && text(object, "spec/updateStrategy/type") != "OnDelete"
        && number("spec/updateStrategy/rollingUpdate/partition") == 0;
    Readiness::Waiting(match () {
        () if number("status/observedGeneration") < number("metadata/generation") => {
            "its controller has not seen the change".to_owned()
        }
        () if rolls_out && updated < wanted => format!("{updated} of {wanted} pods are up to date"),
        () if rolls_out && number("status/replicas") > updated => "old pods are still there".to_owned(),
        () if ready < wanted => format!("{ready} of {wanted} pods are ready"),
        () => return Readiness::Ready,
    })
}

fn of_pod(pod: &Value) -> Readiness {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    match text(pod, "status/phase") {
        "Succeeded" => Readiness::NotApplicable,
        _ if list(pod, "status/conditions").iter().any(is_ready) => Readiness::Ready,
        phase => Readiness::Waiting(format!("it is {phase}, and not Ready")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_ready_only_with_its_new_pods() {
        let is_ready = |observed: u32, all: u32, updated: u32, available: u32| {
            let status = json!({
                "observedGeneration": observed, "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
            });
            of(DEPLOYMENTS, &json!({"metadata": {"generation": 2}, "spec": {"replicas": 2}, "status": status}))
                == Readiness::Ready
        };
        assert!(is_ready(2, 2, 2, 2));
        assert!(!is_ready(1, 2, 2, 2) && !is_ready(2, 3, 2, 2) && !is_ready(2, 2, 1, 2) && !is_ready(2, 2, 2, 1));
    }
}
