//! Init containers for restored pods, and commands to run in them once they are up.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard},
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    annotations::Annotations,
    command::{Command, pod_key},
    scope::{self, Scope},
};
use crate::{
    api::{Duration, OnError, RestoreHook, RestoreHookSet, RestoreSpec},
    archive::ItemKey,
    cluster::{Ending, ResourceType},
    run::{Outcome, Run},
    threads::lock,
};

const INIT_NAME: &str = "ark-restore-init";
/// Velero's name for the same, which a pod that it restored still carries.
const VELERO_INIT_PREFIX: &str = "velero-restore-init-";
const PARALLEL_PODS: usize = 32;
const POLL: std::time::Duration = std::time::Duration::from_millis(500);

pub(crate) fn validate_restore(spec: &RestoreSpec) -> Vec<String> {
    let mistake = |hook: &RestoreHook| {
        let named = |container: &Value| container["name"].is_string() && container["image"].is_string();
        match (&hook.exec, &hook.init) {
            (None, None) => Some("every hook needs exec or init"),
            (Some(exec), _) if exec.command.is_empty() => Some("every exec hook needs a command"),
            (_, Some(init)) if init.init_containers.is_empty() || !init.init_containers.iter().all(named) => {
                Some("every init hook needs initContainers, each with a name and an image")
            }
            _ => None,
        }
    };
    let validate = |set: &RestoreHookSet| {
        scope::validate(&set.scope, set.post_hooks.iter().filter_map(mistake).map(str::to_owned).collect())
    };
    spec.hooks.resources.iter().flat_map(validate).collect()
}

/// One thing to see through in a restored pod.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Init { container: Value, wait: Option<Duration> },
    Exec { hook: Command, wait: Option<Duration>, ready: bool },
}

#[derive(Default)]
struct Pods {
    prepared: HashMap<ItemKey, Result<Vec<Step>, String>>,
    created: Vec<(ItemKey, Result<Vec<Step>, String>)>,
}

pub(crate) struct RestoreHooks {
    run: Run,
    sets: Vec<(Scope, RestoreHookSet)>,
    pods: Mutex<Pods>,
}

impl RestoreHooks {
    pub fn new(run: &Run, spec: &RestoreSpec) -> Self {
        let sets = spec.hooks.resources.iter().map(|set| (Scope::new(&set.scope), set.clone())).collect();
        Self { run: run.clone(), sets, pods: Mutex::default() }
    }

    fn pods(&self) -> MutexGuard<'_, Pods> {
        lock(&self.pods)
    }

    /// Adds the init hooks to a pod that already has its target namespace.
    pub fn prepare_pod(&self, pod: &mut Value) {
        let steps = steps_of(&self.sets, pod);
        add_init_containers(pod, steps.as_deref().unwrap_or_default());
        if !steps.as_ref().is_ok_and(Vec::is_empty) {
            self.pods().prepared.insert(pod_key(pod), steps);
        }
    }

    /// Only pods that this restore created get hooks.
    pub fn pod_created(&self, pod: &Value) {
        let mut pods = self.pods();
        let entry = pods.prepared.remove_entry(&pod_key(pod));
        pods.created.extend(entry);
    }

    /// Awaits the init hooks and runs the exec hooks, in order within each pod.
    pub async fn finish(&self) {
        let created = std::mem::take(&mut self.pods().created);
        let (started, stop) = (Timestamp::now(), self.run.cancel.child_token());
        let each = |(pod, steps): (ItemKey, Result<Vec<Step>, String>)| self.see_through(pod, steps, started, &stop);
        stream::iter(created).for_each_concurrent(PARALLEL_PODS, each).await;
    }

    async fn see_through(
        &self,
        pod: ItemKey,
        steps: Result<Vec<Step>, String>,
        started: Timestamp,
        stop: &CancellationToken,
    ) {
        let Run { cluster, report, cancel, settings, .. } = &self.run;
        let fail = |why: String| {
            report.hook_ran(false);
            report.item(&pod, Outcome::Error, why);
        };
        let steps = match steps {
            Ok(steps) => steps,
            Err(why) => return fail(format!("its hooks were not run: {why}")),
        };
        for step in &steps {
            let (Step::Init { wait, .. } | Step::Exec { wait, .. }) = step;
            let limit = Duration::or_default(*wait, settings.resource_timeout);
            let succeeded = match (stop.run_until_cancelled(self.wait_for(&pod, step, started, limit)).await, step) {
                (None, _) if cancel.is_cancelled() => return,
                (None, _) => return fail("its hooks were not run, because one with onError Fail has failed".into()),
                (Some(Err(error)), _) => {
                    fail(format!("{error:#}"));
                    false
                }
                (Some(Ok(())), Step::Init { .. }) => {
                    report.hook_ran(true);
                    true
                }
                (Some(Ok(())), Step::Exec { hook, .. }) => {
                    hook.run(cluster, report, &pod, "restore", cancel).await == Ending::Succeeded
                }
            };
            if !succeeded && matches!(step, Step::Exec { hook, .. } if hook.on_error == OnError::Fail) {
                stop.cancel();
            }
        }
    }

    async fn wait_for(&self, pod: &ItemKey, step: &Step, started: Timestamp, limit: Duration) -> Result<()> {
        let awaited = match step {
            Step::Init { container, .. } => format!("init hook {} to succeed", container["name"]),
            Step::Exec { hook, ready: true, .. } => {
                format!("container {} to be Ready for hook {:?}", hook.container, hook.name)
            }
            Step::Exec { hook, .. } => format!("container {} to be Running for hook {:?}", hook.container, hook.name),
        };
        loop {
            let live = self.run.cluster.get(&ResourceType::of::<Pod>(true), &pod.namespace, &pod.name).await?;
            let live = live.with_context(|| format!("it was deleted while waiting for {awaited}"))?;
            if is_due(step, &live) {
                return Ok(());
            }
            if let Some(phase @ ("Failed" | "Succeeded")) = live["status"]["phase"].as_str() {
                bail!("it ended {phase} while waiting for {awaited}");
            }
            if Timestamp::now() >= limit.after(started) {
                bail!("waited {limit} for {awaited}; see `kubectl describe pod -n {} {}`", pod.namespace, pod.name);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn is_due(step: &Step, pod: &Value) -> bool {
    let lists = ["containerStatuses", "initContainerStatuses"].map(|list| pod["status"][list].as_array());
    let mut statuses = lists.into_iter().flatten().flatten();
    match step {
        Step::Init { container, .. } => statuses.any(|status| {
            let sidecar_up = container["restartPolicy"] == "Always" && status["started"] == true;
            status["name"] == container["name"] && (sidecar_up || status["state"]["terminated"]["exitCode"] == 0)
        }),
        Step::Exec { hook, ready, .. } => statuses.any(|status| {
            status["name"] == *hook.container
                && status["state"]["running"].is_object()
                && (!ready || status["ready"] == true)
        }),
    }
}

fn steps_of(sets: &[(Scope, RestoreHookSet)], pod: &Value) -> Result<Vec<Step>, String> {
    let (mut inits, mut execs) = (Vec::new(), Vec::new());
    for (_, set) in sets.iter().filter(|(scope, _)| scope.covers(pod)) {
        for init in set.post_hooks.iter().filter_map(|hook| hook.init.as_ref()) {
            inits.extend(init.init_containers.iter().map(|c| Step::Init { container: c.clone(), wait: init.timeout }));
        }
        for exec in set.post_hooks.iter().filter_map(|hook| hook.exec.as_ref()) {
            let hook = Command::new(&set.scope.name, &exec.container, &exec.command, exec.exec_timeout, exec.on_error);
            execs.push(Step::Exec { hook, wait: exec.wait_timeout, ready: exec.wait_for_ready == Some(true) });
        }
    }
    let inits = annotated_init(pod)?.map_or(inits, |step| vec![step]);
    let execs = annotated_exec(pod)?.map_or(execs, |step| vec![step]);
    let aim = |step| match step {
        Step::Exec { hook, wait, ready } => Ok(Step::Exec { hook: hook.aim_at(pod)?, wait, ready }),
        init => Ok(init),
    };
    inits.into_iter().chain(execs).map(aim).collect()
}

fn annotated_init(pod: &Value) -> Result<Option<Step>, String> {
    let notes = Annotations::new(pod, "init.hook.restore");
    let (image, command) = (notes.text("container-image"), notes.command()?);
    if image.is_empty() {
        return if command.is_empty() {
            Ok(None)
        } else {
            Err(notes.wrong("container-image", "an init hook needs one"))
        };
    }
    let name = Some(notes.text("container-name")).filter(|name| !name.is_empty()).unwrap_or(INIT_NAME);
    let mut container = json!({"name": name, "image": image});
    if !command.is_empty() {
        container["command"] = command.into();
    }
    // Annotations cannot say these. Without them the hook would see no data, and Pod Security would refuse the pod.
    for field in ["volumeMounts", "securityContext"] {
        if let Some(value) = pod["spec"]["containers"][0].get(field) {
            container[field] = value.clone();
        }
    }
    Ok(Some(Step::Init { container, wait: notes.duration("timeout")? }))
}

fn annotated_exec(pod: &Value) -> Result<Option<Step>, String> {
    let notes = Annotations::new(pod, "post.hook.restore");
    let command = notes.command()?;
    if command.is_empty() {
        return Ok(None);
    }
    let timeout = notes.duration("exec-timeout")?;
    let hook = Command::new("annotation", notes.text("container"), &command, timeout, notes.on_error()?);
    Ok(Some(Step::Exec { hook, wait: notes.duration("wait-timeout")?, ready: notes.flag("wait-for-ready")? }))
}

/// Puts the hooks first. A pod that was restored before and saved again still has that restore's, which go.
fn add_init_containers(pod: &mut Value, steps: &[Step]) {
    let hooks = steps.iter().filter_map(|step| match step {
        Step::Init { container, .. } => Some(container),
        Step::Exec { .. } => None,
    });
    let mut all: Vec<Value> = hooks.cloned().collect();
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else { return };
    let names: Vec<Value> = all.iter().map(|hook| hook["name"].clone()).collect();
    let is_stale = |name: &Value| {
        names.contains(name)
            || name.as_str().is_some_and(|name| name == INIT_NAME || name.starts_with(VELERO_INIT_PREFIX))
    };
    if let Some(Value::Array(own)) = spec.remove("initContainers") {
        all.extend(own.into_iter().filter(|container| !is_stale(&container["name"])));
    }
    if !all.is_empty() {
        spec.insert("initContainers".to_owned(), all.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_init_hook_goes_first_sees_the_data_and_is_not_added_twice() {
        let mut pod = json!({
            "metadata": {"annotations": {"init.hook.restore.velero.io/container-image": "tool"}},
            "spec": {
                "containers": [{"name": "db", "volumeMounts": [{"name": "data"}]}],
                "initContainers": [{"name": "velero-restore-init-1234abcd"}, {"name": "own"}],
            },
        });
        for _ in 0..2 {
            let steps = steps_of(&[], &pod).unwrap();
            add_init_containers(&mut pod, &steps);
        }
        let hook = json!({"name": INIT_NAME, "image": "tool", "volumeMounts": [{"name": "data"}]});
        assert_eq!(pod["spec"]["initContainers"], json!([hook, {"name": "own"}]));
    }
}
