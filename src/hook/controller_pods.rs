//! The pods that restored controllers make, which get restore hooks as restored pods do.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ReplicationController;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use crate::archive::ItemKey;
use crate::cluster::Cluster;
use crate::filter::Selector;
use crate::json::{self, at};
use crate::kinds::*;

/// A controller that this restore has created.
pub(crate) struct Workload {
    pub key: ItemKey,
    pub selector: Selector,
}

/// How far a controller has got with its pods.
#[derive(Debug, PartialEq)]
pub(super) enum Progress {
    Done,
    Creating,
    /// The API server refuses the rest, for this reason.
    Refused(String),
}

/// The pod that an object is, or that its template describes.
pub(crate) fn pod_of(resource: &str, object: &Value) -> Option<Value> {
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
            selector: Selector::new(Some(&selector), &[]),
        })
    }

    /// `None` if the controller has gone.
    pub(super) async fn expected_pods(&self, cluster: &Cluster) -> Result<Option<ExpectedPods>> {
        let ItemKey { resource, namespace, name } = &self.key;
        Ok(match resource.as_str() {
            DAEMON_SETS => cluster.api(namespace).get(name).await?.map(ExpectedPods::of_daemon_set),
            DEPLOYMENTS => cluster.api(namespace).get(name).await?.map(ExpectedPods::of_deployment),
            JOBS => cluster.api(namespace).get(name).await?.map(ExpectedPods::of_job),
            REPLICA_SETS => cluster.api(namespace).get(name).await?.map(ExpectedPods::of_replica_set),
            REPLICATION_CONTROLLERS => {
                cluster.api(namespace).get(name).await?.map(ExpectedPods::of_replication_controller)
            }
            STATEFUL_SETS => cluster.api(namespace).get(name).await?.map(ExpectedPods::of_stateful_set),
            _ => None,
        })
    }
}

/// What a controller says of the pods that it is to create.
pub(super) struct ExpectedPods {
    /// `None` until the controller has worked it out.
    count: Option<i32>,
    /// Why the API server refuses them.
    refusal: Option<String>,
}

impl ExpectedPods {
    /// `conditions` are each a type, a status and a message.
    fn replicas(replicas: Option<i32>, conditions: impl IntoIterator<Item = (String, String, Option<String>)>) -> Self {
        let failure = conditions.into_iter().find(|(kind, status, _)| kind == "ReplicaFailure" && status == "True");
        Self { count: replicas.or(Some(0)), refusal: failure.map(|(.., message)| message.unwrap_or_default()) }
    }

    fn of_daemon_set(set: DaemonSet) -> Self {
        let observed = set.status.filter(|status| status.observed_generation.is_some());
        Self { count: observed.map(|status| status.desired_number_scheduled), refusal: None }
    }

    fn of_deployment(Deployment { spec, status, .. }: Deployment) -> Self {
        let replicas = spec.filter(|spec| spec.paused != Some(true)).and_then(|spec| spec.replicas);
        let conditions = status.and_then(|status| status.conditions).into_iter().flatten();
        Self::replicas(replicas, conditions.map(|it| (it.type_, it.status, it.message)))
    }

    fn of_job(Job { spec, status, .. }: Job) -> Self {
        let is_idle = spec.is_some_and(|spec| spec.suspend == Some(true) || spec.parallelism == Some(0))
            || status.and_then(|status| status.conditions).is_some_and(|conditions| !conditions.is_empty());
        Self::replicas((!is_idle).then_some(1), [])
    }

    fn of_replica_set(ReplicaSet { spec, status, .. }: ReplicaSet) -> Self {
        let conditions = status.and_then(|status| status.conditions).into_iter().flatten();
        Self::replicas(spec.and_then(|spec| spec.replicas), conditions.map(|it| (it.type_, it.status, it.message)))
    }

    fn of_replication_controller(ReplicationController { spec, status, .. }: ReplicationController) -> Self {
        let conditions = status.and_then(|status| status.conditions).into_iter().flatten();
        Self::replicas(spec.and_then(|spec| spec.replicas), conditions.map(|it| (it.type_, it.status, it.message)))
    }

    fn of_stateful_set(set: StatefulSet) -> Self {
        Self::replicas(set.spec.and_then(|spec| spec.replicas), [])
    }

    /// `pods` is how many the controller has.
    pub fn progress(self, pods: usize) -> Progress {
        match self.count {
            Some(count) if pods >= usize::try_from(count).unwrap_or_default() => Progress::Done,
            _ => self.refusal.map_or(Progress::Creating, Progress::Refused),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_is_awaited_until_it_has_its_pods_or_is_refused_them() {
        let progress = |live: &Value, pods| ExpectedPods::of_deployment(json::typed(live).unwrap()).progress(pods);
        let mut live = json!({"spec": {"replicas": 2, "selector": {}}});
        assert_eq!([1, 2].map(|pods| progress(&live, pods)), [Progress::Creating, Progress::Done]);
        live["status"] = json!({"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "quota"}]});
        assert_eq!(progress(&live, 1), Progress::Refused("quota".into()));
        assert!(Workload::new(DEPLOYMENTS, &live, &[]).is_some());
        assert!(Workload::new(REPLICA_SETS, &live, &[json!({"kind": "Deployment"})]).is_none());
    }
}
