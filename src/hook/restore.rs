//! Init containers for restored pods, and commands to run in them and in the pods that restored controllers create.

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
use kube::ResourceExt;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    command::{Stage, pod_key},
    controller_pods::{Progress, Workload, pod_of},
    pod_selector::PodSelector,
    restore_steps::{Step, add_init_containers, is_due, steps_of},
};
use crate::{
    api::{Duration, OnError, RestoreHookSet, RestoreSpec},
    archive::ItemKey,
    cluster::{Ending, Involved, ListOptions},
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
struct HookedPod {
    key: ItemKey,
    uid: String,
    labels: std::collections::BTreeMap<String, String>,
    steps: Steps,
}

impl HookedPod {
    fn new(pod: &Value, steps: Steps) -> Self {
        Self { key: pod_key(pod), uid: json::uid(pod).to_owned(), labels: labels_of(pod), steps }
    }
}

#[derive(Default)]
struct State {
    prepared: HashMap<ItemKey, Steps>,
    created: Vec<HookedPod>,
    workloads: Vec<Workload>,
    /// When the first controller was created, by the API server's clock. Older pods are none of this restore's.
    since: Option<Timestamp>,
    /// The UIDs of the pods whose hooks have been started.
    seen: HashSet<String>,
    /// The indexes of the sets that select a pod or a template in the restore, and of those that select a new pod.
    selecting: BTreeSet<usize>,
    used: BTreeSet<usize>,
}

/// What the pods of one restore share.
struct Shared<'a> {
    started: Timestamp,
    stop: CancellationToken,
    permits: Semaphore,
    workloads: &'a [Workload],
}

pub(crate) struct RestoreHooks {
    run: Run,
    sets: Vec<(PodSelector, RestoreHookSet)>,
    state: Mutex<State>,
}

impl RestoreHooks {
    pub fn new(run: &Run, spec: &RestoreSpec) -> Self {
        let sets = spec.hooks.resources.iter().map(|set| (PodSelector::new(&set.scope), set.clone())).collect();
        Self { run: run.clone(), sets, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn has_sets(&self) -> bool {
        !self.sets.is_empty()
    }

    fn sets_of(&self, pod: &Value) -> impl Iterator<Item = usize> {
        (0..self.sets.len()).filter(|index| self.sets[*index].0.covers(pod))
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
            state.created.push(HookedPod::new(pod, steps));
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
        let (stop, permits) = (self.run.cancel.child_token(), Semaphore::new(PARALLEL_PODS));
        let shared = Shared { started: Timestamp::now(), stop, permits, workloads: &workloads };
        let pods = join_all(created.into_iter().map(|pod| self.run_hooks(pod, &shared)));
        tokio::join!(pods, join_all(workloads.iter().map(|workload| self.follow(workload, &shared))));
    }

    pub fn report_idle_sets(&self, dry_run: bool) {
        let (state, report) = (self.state(), &self.run.report);
        for (index, (_, set)) in self.sets.iter().enumerate().filter(|(index, _)| !state.used.contains(index)) {
            let name = &set.scope.name;
            if !state.selecting.contains(&index) {
                report.error(format!(
                    "restore hook {name:?} selects no pod of this restore; fix its selector or its namespaces, which are those restored into"
                ));
            } else if !dry_run {
                report
                    .warn(format!("restore hook {name:?} did not run, since none of the pods that it selects is new"));
            }
        }
    }

    /// Runs the hooks of each pod as it appears, since a StatefulSet makes the next only when the last is Ready.
    async fn follow(&self, workload: &Workload, shared: &Shared<'_>) {
        let (mut pods, limit) = (FuturesUnordered::new(), self.run.settings.resource_timeout);
        loop {
            let Some(polled) = shared.stop.run_until_cancelled(self.new_pods(workload)).await else { break };
            let problem = match polled {
                Ok((new, progress)) => {
                    pods.extend(new.into_iter().map(|pod| self.run_hooks(pod, shared)));
                    match progress {
                        Progress::Done => break,
                        Progress::Creating if Timestamp::now() < limit.after(shared.started) => None,
                        Progress::Creating => {
                            Some((Outcome::Error, format!("it has not made them all within {limit}")))
                        }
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

    async fn new_pods(&self, workload: &Workload) -> Result<(Vec<HookedPod>, Progress)> {
        let cluster = &self.run.workloads;
        let Some(expected) = workload.expected_pods(cluster).await? else { return Ok((Vec::new(), Progress::Done)) };
        let options = ListOptions::labels(&workload.selector.for_server());
        let is_new = |pod: &Pod| {
            let state = self.state();
            !pod.owner_references().is_empty()
                && pod.creation_timestamp().map(|time| time.0) >= state.since
                && !state.seen.contains(&pod.uid().unwrap_or_default())
        };
        // Hooks are read from raw pods, as those in an archive are.
        let raw_if_new = |pod: Pod| {
            pod.metadata.deletion_timestamp.is_none().then(|| is_new(&pod).then(|| serde_json::to_value(pod)))
        };
        let pods = cluster.api(&workload.key.namespace).list_map(options, raw_if_new).await?;
        let (progress, mut new) = (expected.progress(pods.len()), Vec::new());
        for pod in pods.into_iter().flatten() {
            let (pod, mut state) = (pod?, self.state());
            if state.seen.insert(json::uid(&pod).to_owned()) {
                state.used.extend(self.sets_of(&pod));
                new.push(HookedPod::new(&pod, steps_of(&self.sets, &pod)));
            }
        }
        Ok((new, progress))
    }

    fn run_hooks<'a>(&'a self, pod: HookedPod, shared: &'a Shared<'_>) -> BoxFuture<'a, ()> {
        self.run_steps(pod, shared).boxed()
    }

    async fn run_steps(&self, pod: HookedPod, shared: &Shared<'_>) {
        let Run { workloads: cluster, report, cancel, settings, .. } = &self.run;
        let fail = |why: String| {
            report.hook_ran(false);
            report.item(&pod.key, Outcome::Error, why);
        };
        let steps = match &pod.steps {
            Ok(steps) => steps,
            Err(why) => return fail(format!("its hooks were not run: {why}")),
        };
        let permit = shared.permits.acquire().await;
        for step in steps {
            let (Step::Init { wait, .. } | Step::Exec { wait, .. }) = step;
            let limit = Duration::or_default(*wait, settings.resource_timeout);
            let succeeded =
                match (shared.stop.run_until_cancelled(self.wait_for(&pod, step, shared, limit)).await, step) {
                    (None, _) if cancel.is_cancelled() => return,
                    (None, _) => {
                        return fail("its hooks were not run, because one with onError Fail has failed".into());
                    }
                    (Some(Err(error)), _) => {
                        fail(format!("{error:#}"));
                        false
                    }
                    (Some(Ok(Some(workload))), _) => {
                        report.info(format!(
                            "{}: its controller has deleted it, so the hooks go to the pods that remain",
                            pod.key
                        ));
                        drop(permit);
                        return self.follow(workload, shared).await;
                    }
                    (Some(Ok(None)), Step::Init { .. }) => {
                        report.hook_ran(true);
                        true
                    }
                    (Some(Ok(None)), Step::Exec { hook, .. }) => {
                        hook.run(cluster, report, &pod.key, Stage::Restore, cancel).await == Ending::Succeeded
                    }
                };
            if !succeeded && matches!(step, Step::Exec { hook, .. } if hook.on_error == OnError::Fail) {
                shared.stop.cancel();
            }
        }
    }

    /// Waits until a step is due. Gives the pod's controller instead if the pod has gone, and that may replace it.
    async fn wait_for<'a>(
        &self,
        pod: &HookedPod,
        step: &Step,
        shared: &Shared<'a>,
        limit: Duration,
    ) -> Result<Option<&'a Workload>> {
        let awaited = match step {
            Step::Init { container, .. } => format!("init hook {} to succeed", container["name"]),
            Step::Exec { hook, ready: true, .. } => {
                format!("container {} to be Ready for hook {:?}", hook.container, hook.name)
            }
            Step::Exec { hook, .. } => format!("container {} to be Running for hook {:?}", hook.container, hook.name),
        };
        let (cluster, ItemKey { namespace, name, .. }) = (&self.run.workloads, &pod.key);
        loop {
            let live = cluster.api::<Pod>(namespace).get(name).await?;
            let is_alive =
                |live: &Pod| live.metadata.uid.as_ref() == Some(&pod.uid) && live.metadata.deletion_timestamp.is_none();
            let Some(live) = live.filter(is_alive) else {
                let is_its_own = |workload: &&Workload| {
                    workload.key.namespace == *namespace && workload.selector.matches(&pod.labels)
                };
                let controller =
                    shared.workloads.iter().find(is_its_own).filter(|_| Timestamp::now() < limit.after(shared.started));
                return controller.map(Some).ok_or_else(|| anyhow!("it was deleted while waiting for {awaited}"));
            };
            if is_due(step, &live) {
                return Ok(None);
            }
            let init_containers =
                live.spec.as_ref().and_then(|spec| spec.init_containers.as_deref()).unwrap_or_default();
            if let Step::Init { container, .. } = step
                && !init_containers.iter().any(|own| container["name"] == own.name)
            {
                bail!(
                    "init hook {} did not run: a controller made this pod, and only a restored one can be given an init container",
                    container["name"]
                );
            }
            if let Some(phase @ ("Failed" | "Succeeded")) =
                live.status.as_ref().and_then(|status| status.phase.as_deref())
            {
                bail!("it ended {phase} while waiting for {awaited}");
            }
            if Timestamp::now() >= limit.after(shared.started) {
                let late = Err(anyhow!("waited {limit} for {awaited}"));
                return cluster.quoting_events(late, &Involved::pod_and_pvcs(&live)).await;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn created_at(object: &Value) -> Option<Timestamp> {
    json::text(object, "metadata/creationTimestamp").parse().ok()
}
