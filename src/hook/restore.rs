//! Init containers for restored pods, and commands to run once they are up, also in the pods that restored controllers make.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Mutex, MutexGuard},
};

use anyhow::{Result, anyhow, bail};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    command::pod_key,
    scope::Scope,
    steps::{Step, add_init_containers, is_due, steps_of},
    workload::{Progress, Workload, pod_of},
};
use crate::{
    api::{Duration, OnError, RestoreHookSet, RestoreSpec},
    archive::ItemKey,
    cluster::{Ending, Involved, ListOptions, ResourceType},
    filter::labels_of,
    json,
    kinds::pod_spec,
    run::{Outcome, Run},
    threads::lock,
};

const PARALLEL_PODS: usize = 32;
const POLL: std::time::Duration = std::time::Duration::from_millis(500);

type Steps = Result<Vec<Step>, String>;

/// A pod whose hooks are due.
struct Due {
    key: ItemKey,
    uid: String,
    labels: std::collections::BTreeMap<String, String>,
    steps: Steps,
}

impl Due {
    fn new(pod: &Value, steps: Steps) -> Self {
        Self { key: pod_key(pod), uid: json::uid(pod).to_owned(), labels: labels_of(pod), steps }
    }
}

#[derive(Default)]
struct State {
    prepared: HashMap<ItemKey, Steps>,
    created: Vec<Due>,
    workloads: Vec<Workload>,
    /// When the first controller was created, by the API server's clock. Older pods are none of this restore's.
    since: Option<Timestamp>,
    /// The UIDs of the pods that have had their turn.
    seen: HashSet<String>,
    /// The places of the sets that select a pod or a template in the restore, and of those that select a new pod.
    selecting: BTreeSet<usize>,
    used: BTreeSet<usize>,
}

/// What the pods of one restore share.
struct Round<'a> {
    started: Timestamp,
    stop: CancellationToken,
    turns: Semaphore,
    workloads: &'a [Workload],
}

pub(crate) struct RestoreHooks {
    run: Run,
    sets: Vec<(Scope, RestoreHookSet)>,
    state: Mutex<State>,
}

impl RestoreHooks {
    pub fn new(run: &Run, spec: &RestoreSpec) -> Self {
        let sets = spec.hooks.resources.iter().map(|set| (Scope::new(&set.scope), set.clone())).collect();
        Self { run: run.clone(), sets, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn has_sets(&self) -> bool {
        !self.sets.is_empty()
    }

    fn sets_of(&self, pod: &Value) -> impl Iterator<Item = usize> {
        (0..self.sets.len()).filter(|place| self.sets[*place].0.covers(pod))
    }

    /// Takes note of any object of the restore, whatever becomes of it.
    pub fn note_selected(&self, resource: &str, object: &Value) {
        if self.has_sets()
            && let Some(pod) = pod_of(resource, object)
        {
            self.state().selecting.extend(self.sets_of(&pod));
        }
    }

    /// Adds the init hooks to a pod that already has its target namespace.
    pub fn prepare_pod(&self, pod: &mut Value) {
        let steps = steps_of(&self.sets, pod);
        add_init_containers(pod, steps.as_deref().unwrap_or_default());
        if !steps.as_ref().is_ok_and(Vec::is_empty) {
            self.state().prepared.insert(pod_key(pod), steps);
        }
    }

    /// A pod that was there before gets no hooks.
    pub fn pod_created(&self, pod: &Value) {
        let mut state = self.state();
        if let Some(steps) = state.prepared.remove(&pod_key(pod)) {
            state.used.extend(self.sets_of(pod));
            state.seen.insert(json::uid(pod).to_owned());
            state.created.push(Due::new(pod, steps));
        }
    }

    pub fn workload_created(&self, resource: &str, live: &Value, owners: &[Value]) {
        if pod_spec(resource).is_none() {
            return;
        }
        let mut state = self.state();
        state.since = state.since.into_iter().chain(created_at(live)).min();
        if pod_of(resource, live).is_some_and(|pod| !steps_of(&self.sets, &pod).is_ok_and(|steps| steps.is_empty())) {
            state.workloads.extend(Workload::new(resource, live, owners));
        }
    }

    /// Awaits the init hooks and runs the exec hooks, in order within each pod. `waiting` are pods that will not start.
    pub async fn finish(&self, waiting: &BTreeSet<ItemKey>) {
        let (mut created, workloads) = {
            let mut state = self.state();
            (std::mem::take(&mut state.created), std::mem::take(&mut state.workloads))
        };
        created.retain(|pod| !waiting.contains(&pod.key));
        let (stop, turns) = (self.run.cancel.child_token(), Semaphore::new(PARALLEL_PODS));
        let round = Round { started: Timestamp::now(), stop, turns, workloads: &workloads };
        let pods = join_all(created.into_iter().map(|pod| self.see_through(pod, &round)));
        tokio::join!(pods, join_all(workloads.iter().map(|workload| self.follow(workload, &round))));
    }

    pub fn report_idle_sets(&self, dry_run: bool) {
        let (state, report) = (self.state(), &self.run.report);
        for (place, (_, set)) in self.sets.iter().enumerate().filter(|(place, _)| !state.used.contains(place)) {
            let name = &set.scope.name;
            if !state.selecting.contains(&place) {
                report.error(format!(
                    "restore hook {name:?} selects no pod of this restore; mend its selector or its namespaces, which are those restored into"
                ));
            } else if !dry_run {
                report
                    .warn(format!("restore hook {name:?} did not run, since none of the pods that it selects is new"));
            }
        }
    }

    /// Sees each pod through as it appears, since a StatefulSet makes the next only when the last is Ready.
    async fn follow(&self, workload: &Workload, round: &Round<'_>) {
        let (mut pods, limit) = (FuturesUnordered::new(), self.run.settings.resource_timeout);
        loop {
            let Some(looked) = round.stop.run_until_cancelled(self.new_pods(workload)).await else { break };
            let problem = match looked {
                Ok((new, progress)) => {
                    pods.extend(new.into_iter().map(|pod| self.see_through(pod, round)));
                    match progress {
                        Progress::Done => break,
                        Progress::Making if Timestamp::now() < limit.after(round.started) => None,
                        Progress::Making => Some((Outcome::Error, format!("it has not made them all within {limit}"))),
                        Progress::Refused(why) => Some((Outcome::Warning, why)),
                    }
                }
                Err(error) => Some((Outcome::Error, format!("{error:#}"))),
            };
            if let Some((outcome, why)) = problem {
                self.run.report.item(&workload.key, outcome, format!("some of its pods get no restore hooks: {why}"));
                break;
            }
            let work = async {
                while pods.next().await.is_some() {}
                std::future::pending::<()>().await;
            };
            tokio::time::timeout(POLL, work).await.ok();
        }
        while pods.next().await.is_some() {}
    }

    async fn new_pods(&self, workload: &Workload) -> Result<(Vec<Due>, Progress)> {
        let (cluster, ItemKey { namespace, name, .. }) = (&self.run.cluster, &workload.key);
        let Some(live) = cluster.get(&workload.of, namespace, name).await? else {
            return Ok((Vec::new(), Progress::Done));
        };
        let options = ListOptions { label_selector: workload.selector.for_server(), ..ListOptions::default() };
        let (mut lister, mut new, mut count) =
            (cluster.list(&ResourceType::of::<Pod>(true), namespace, options), Vec::new(), 0);
        while let Some(page) = lister.next_page().await? {
            for pod in page.iter().filter(|pod| !pod.deleting) {
                let (pod, mut state) = (pod.value()?, self.state());
                count += 1;
                let is_made =
                    !json::list(&pod, "metadata/ownerReferences").is_empty() && created_at(&pod) >= state.since;
                if is_made && state.seen.insert(json::uid(&pod).to_owned()) {
                    state.used.extend(self.sets_of(&pod));
                    new.push(Due::new(&pod, steps_of(&self.sets, &pod)));
                }
            }
        }
        Ok((new, workload.progress(&live, count)))
    }

    fn see_through<'a>(&'a self, pod: Due, round: &'a Round<'_>) -> BoxFuture<'a, ()> {
        self.run_steps(pod, round).boxed()
    }

    async fn run_steps(&self, pod: Due, round: &Round<'_>) {
        let Run { cluster, report, cancel, settings, .. } = &self.run;
        let fail = |why: String| {
            report.hook_ran(false);
            report.item(&pod.key, Outcome::Error, why);
        };
        let steps = match &pod.steps {
            Ok(steps) => steps,
            Err(why) => return fail(format!("its hooks were not run: {why}")),
        };
        let turn = round.turns.acquire().await;
        for step in steps {
            let (Step::Init { wait, .. } | Step::Exec { wait, .. }) = step;
            let limit = Duration::or_default(*wait, settings.resource_timeout);
            let succeeded = match (round.stop.run_until_cancelled(self.wait_for(&pod, step, round, limit)).await, step)
            {
                (None, _) if cancel.is_cancelled() => return,
                (None, _) => return fail("its hooks were not run, because one with onError Fail has failed".into()),
                (Some(Err(error)), _) => {
                    fail(format!("{error:#}"));
                    false
                }
                (Some(Ok(Some(workload))), _) => {
                    report.info(format!(
                        "{}: its controller has deleted it, so the hooks go to the pods that remain",
                        pod.key
                    ));
                    drop(turn);
                    return self.follow(workload, round).await;
                }
                (Some(Ok(None)), Step::Init { .. }) => {
                    report.hook_ran(true);
                    true
                }
                (Some(Ok(None)), Step::Exec { hook, .. }) => {
                    hook.run(cluster, report, &pod.key, "restore", cancel).await == Ending::Succeeded
                }
            };
            if !succeeded && matches!(step, Step::Exec { hook, .. } if hook.on_error == OnError::Fail) {
                round.stop.cancel();
            }
        }
    }

    /// Waits until a step is due. Gives the pod's controller instead if the pod has gone, and that may replace it.
    async fn wait_for<'a>(
        &self,
        pod: &Due,
        step: &Step,
        round: &Round<'a>,
        limit: Duration,
    ) -> Result<Option<&'a Workload>> {
        let awaited = match step {
            Step::Init { container, .. } => format!("init hook {} to succeed", container["name"]),
            Step::Exec { hook, ready: true, .. } => {
                format!("container {} to be Ready for hook {:?}", hook.container, hook.name)
            }
            Step::Exec { hook, .. } => format!("container {} to be Running for hook {:?}", hook.container, hook.name),
        };
        let (cluster, ItemKey { namespace, name, .. }) = (&self.run.cluster, &pod.key);
        loop {
            let live = cluster.get(&ResourceType::of::<Pod>(true), namespace, name).await?;
            let Some(live) =
                live.filter(|live| json::uid(live) == pod.uid && live["metadata"]["deletionTimestamp"].is_null())
            else {
                let is_its_own = |workload: &&Workload| {
                    workload.key.namespace == *namespace && workload.selector.matches(&pod.labels)
                };
                let controller =
                    round.workloads.iter().find(is_its_own).filter(|_| Timestamp::now() < limit.after(round.started));
                return controller.map(Some).ok_or_else(|| anyhow!("it was deleted while waiting for {awaited}"));
            };
            if is_due(step, &live) {
                return Ok(None);
            }
            if let Step::Init { container, .. } = step
                && !json::list(&live, "spec/initContainers").iter().any(|own| own["name"] == container["name"])
            {
                bail!(
                    "init hook {} did not run: a controller made this pod, and only a restored one can be given an init container",
                    container["name"]
                );
            }
            if let Some(phase @ ("Failed" | "Succeeded")) = live["status"]["phase"].as_str() {
                bail!("it ended {phase} while waiting for {awaited}");
            }
            if Timestamp::now() >= limit.after(round.started) {
                let late = Err(anyhow!("waited {limit} for {awaited}"));
                return cluster.quoting_events(late, &Involved::pod_and_claims(&live)).await;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn created_at(object: &Value) -> Option<Timestamp> {
    json::text(object, "metadata/creationTimestamp").parse().ok()
}
