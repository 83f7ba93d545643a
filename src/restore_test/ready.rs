//! Waits until the restored workloads are ready, and stay so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use kube::{Resource, ResourceExt};
use tokio::time::Instant;

use crate::api::{self, labels};
use crate::archive::ItemKey;
use crate::cluster::Involved;
use crate::kinds::*;
use crate::run::{Outcome, Run};
use crate::volume::{PodExt, PodPhase};

/// A container with no readiness probe is Ready from its start, even if it is about to give up on its data.
const STEADY: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
/// How many of the workloads that are not ready get an error, and so a look at their Events.
const REPORTED: usize = 20;

pub(super) struct Ready {
    /// From when on they were.
    pub since: Instant,
    pub pods: Vec<Pod>,
}

struct Unready {
    key: ItemKey,
    why: String,
    about: Vec<Involved>,
}

#[derive(Default)]
struct Look {
    ready: Vec<Pod>,
    /// Pods come first, since they say more than their controllers.
    unready: Vec<Unready>,
    /// A Job, or a pod that nothing will replace, has failed.
    is_hopeless: bool,
}

/// `None` if they were not ready within `limit`, which is then reported.
pub(super) async fn wait(run: &Run, namespaces: &BTreeSet<String>, limit: api::Duration) -> Result<Option<Ready>> {
    let (started, waiting) = (Instant::now(), run.progress.waiting_for("the workloads".to_owned()));
    waiting.because(Some("they are starting"));
    let mut steady: Option<(Instant, BTreeMap<String, i32>)> = None;
    loop {
        let Look { ready, unready, is_hopeless } = run.until_cancelled(look(run, namespaces)).await?;
        let (restarts, is_late) = (restarts(&ready), started.elapsed() > limit.get());
        match &steady {
            _ if !unready.is_empty() && (is_late || is_hopeless) => {
                report(run, unready, limit, is_late).await;
                return Ok(None);
            }
            _ if !unready.is_empty() => steady = None,
            _ if ready.is_empty() => return Ok(Some(Ready { since: Instant::now(), pods: ready })),
            Some((since, before)) if *before == restarts => {
                if since.elapsed() >= STEADY {
                    return Ok(Some(Ready { since: *since, pods: ready }));
                }
            }
            Some(_) if is_late => {
                run.report.error(format!("pods still restart after {limit} (readyTimeout)"));
                return Ok(None);
            }
            _ => steady = Some((Instant::now(), restarts)),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn report(run: &Run, unready: Vec<Unready>, limit: api::Duration, is_late: bool) {
    for Unready { key, why, about } in unready.into_iter().take(REPORTED) {
        let when = if is_late { format!(" after {limit}") } else { String::new() };
        let error = Err::<(), _>(anyhow::anyhow!("it is not ready{when}: {why}"));
        if let Err(error) = run.workloads.quoting_events(error, &about).await {
            run.report.item(&key, Outcome::Error, error);
        }
    }
}

fn restarts(pods: &[Pod]) -> BTreeMap<String, i32> {
    let count = |pod: &Pod| pod.container_statuses().map(|status| status.restart_count).sum();
    pods.iter().map(|pod| (pod.uid().unwrap_or_default(), count(pod))).collect()
}

async fn look(run: &Run, namespaces: &BTreeSet<String>) -> Result<Look> {
    let (cluster, mut look) = (&run.workloads, Look::default());
    for namespace in namespaces {
        let pods = cluster.api::<Pod>(namespace).list(&format!("!{}", labels::COMPONENT)).await?;
        pods.into_iter().for_each(|pod| look.add_pod(pod));
    }
    for namespace in namespaces {
        for it in cluster.api::<Deployment>(namespace).list("").await? {
            let ready = it.status.as_ref().and_then(|status| status.ready_replicas);
            let conditions = it.status.iter().flat_map(|status| status.conditions.iter().flatten());
            let refusal = conditions.filter(|it| it.type_ == "ReplicaFailure").find_map(|it| it.message.clone());
            look.add(DEPLOYMENTS, &it, it.spec.as_ref().and_then(|spec| spec.replicas), ready, refusal);
        }
        for it in cluster.api::<StatefulSet>(namespace).list("").await? {
            let ready = it.status.as_ref().and_then(|status| status.ready_replicas);
            look.add(STATEFUL_SETS, &it, it.spec.as_ref().and_then(|spec| spec.replicas), ready, None);
        }
        for it in cluster.api::<DaemonSet>(namespace).list("").await? {
            let status = it.status.as_ref().filter(|status| status.observed_generation.is_some());
            let (wanted, ready) = status.map(|status| (status.desired_number_scheduled, status.number_ready)).unzip();
            look.add(DAEMON_SETS, &it, wanted, ready, None);
        }
        for it in cluster.api::<ReplicaSet>(namespace).list("").await? {
            let ready = it.status.as_ref().and_then(|status| status.ready_replicas);
            if it.owner_references().is_empty() {
                look.add(REPLICA_SETS, &it, it.spec.as_ref().and_then(|spec| spec.replicas), ready, None);
            }
        }
        for it in cluster.api::<Job>(namespace).list(&format!("!{}", labels::COMPONENT)).await? {
            look.add_job(&it);
        }
        for it in cluster.api::<ReplicationController>(namespace).list("").await? {
            let ready = it.status.as_ref().and_then(|status| status.ready_replicas);
            look.add(REPLICATION_CONTROLLERS, &it, it.spec.as_ref().and_then(|spec| spec.replicas), ready, None);
        }
    }
    Ok(look)
}

impl Look {
    fn add_pod(&mut self, pod: Pod) {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        match pod.phase() {
            _ if pod.metadata.deletion_timestamp.is_some() => {}
            PodPhase::Succeeded => {}
            // Its controller makes another, and is awaited for that.
            PodPhase::Failed if !pod.owner_references().is_empty() => {}
            PodPhase::Running if is_ready => self.ready.push(pod),
            phase => {
                self.is_hopeless |= phase == PodPhase::Failed;
                let key = ItemKey::new(PODS, pod.namespace().unwrap_or_default(), pod.name_any());
                self.unready.push(Unready { key, why: why_not_ready(&pod), about: vec![Involved::new(&pod)] });
            }
        }
    }

    fn add_job(&mut self, job: &Job) {
        let has = |kind: &str| {
            let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
            conditions.any(|condition| condition.type_ == kind && condition.status == "True")
        };
        if has("Complete") || has("Suspended") {
            return;
        }
        self.is_hopeless |= has("Failed");
        let key = ItemKey::new(JOBS, job.namespace().unwrap_or_default(), job.name_any());
        let why = if has("Failed") { "it has failed" } else { "it has not completed" };
        self.unready.push(Unready { key, why: why.to_owned(), about: vec![Involved::new(job)] });
    }

    fn add<K>(&mut self, resource: &str, it: &K, wanted: Option<i32>, ready: Option<i32>, refusal: Option<String>)
    where
        K: k8s_openapi::Resource + Resource,
    {
        let (wanted, ready) = (wanted.unwrap_or(1), ready.unwrap_or_default());
        if ready < wanted {
            let key = ItemKey::new(resource, it.namespace().unwrap_or_default(), it.name_any());
            let why = refusal.unwrap_or_else(|| format!("{ready} of its {wanted} pods are"));
            self.unready.push(Unready { key, why, about: vec![Involved::new(it)] });
        }
    }
}

fn why_not_ready(pod: &Pod) -> String {
    let Some(status) = pod.container_statuses().find(|status| !status.ready) else { return pod.why_not_running() };
    let (name, state) = (&status.name, status.state.as_ref());
    let ended = [state, status.last_state.as_ref()].into_iter().flatten().find_map(|state| state.terminated.as_ref());
    match ended {
        Some(ended) => format!("container {name} exited with code {}", ended.exit_code),
        None if state.is_some_and(|state| state.running.is_some()) => {
            format!("container {name} runs, but is not done starting")
        }
        None => state.and_then(crate::volume::describe_state).unwrap_or_else(|| pod.why_not_running()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_awaited_until_it_completes_or_fails() {
        let seen = |kind: &str, status: &str| {
            let job = serde_json::json!({"metadata": {"name": "a"}, "status": {"conditions": [{"type": kind, "status": status}]}});
            let (job, mut look) = (crate::json::typed::<Job>(&job).unwrap(), Look::default());
            look.add_job(&job);
            (look.unready.len(), look.is_hopeless)
        };
        assert_eq!(seen("Complete", "True"), (0, false));
        assert_eq!(seen("Suspended", "True"), (0, false));
        assert_eq!(seen("Suspended", "False"), (1, false));
        assert_eq!(seen("Failed", "True"), (1, true));
    }
}
