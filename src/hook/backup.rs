//! Pre and post hooks around the saving of a pod's volumes.

use futures::future::join_all;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{
    annotations::Annotations,
    command::{Command, Stage, pod_key},
    pending_post_hooks::PendingHooks,
    pod_selector::{self, PodSelector},
};
use crate::{
    api::{BackupHook, BackupHookSet, BackupSpec, OnError},
    archive::ItemKey,
    cluster::Ending,
    json,
    run::{Outcome, Run},
};

pub(crate) fn validate_backup(spec: &BackupSpec) -> Vec<String> {
    let validate = |set: &BackupHookSet| {
        let mut errors = Vec::new();
        if set.pre.iter().chain(&set.hooks).chain(&set.post).any(|hook| hook.exec.command.is_empty()) {
            errors.push("every hook needs exec.command".to_owned());
        }
        if !set.pre.is_empty() && !set.hooks.is_empty() {
            errors.push("`hooks` is an older name for `pre`; use only one".to_owned());
        }
        pod_selector::validate(&set.scope, errors)
    };
    spec.hooks.resources.iter().flat_map(validate).collect()
}

/// The hooks of one pod.
#[derive(Clone, Debug)]
pub(crate) struct PodHooks {
    pod: ItemKey,
    uid: String,
    /// The pre and the post hooks, or why they cannot be known.
    hooks: Result<(Vec<Command>, Vec<Command>), String>,
}

impl PodHooks {
    /// A line for each hook that would run. Reports a pod whose hooks cannot run, as a backup does.
    pub fn preview(&self, run: &Run) -> Vec<String> {
        let line = |stage, hook: &Command| format!("{stage} hook in {}: {:?}", self.pod, hook.command);
        let Ok((pre, post)) = self.hooks.as_ref().inspect_err(|why| report_not_run(run, &self.pod, why)) else {
            return Vec::new();
        };
        pre.iter().map(|it| line("pre", it)).chain(post.iter().map(|it| line("post", it))).collect()
    }
}

fn report_not_run(run: &Run, pod: &ItemKey, why: &str) {
    run.report.hook_ran(false);
    run.report.item(pod, Outcome::Error, format!("its hooks were not run: {why}"));
}

/// Pending hooks are renewed from the moment they are recorded, since the next pod may take long to become free.
struct LockedPod {
    pod: ItemKey,
    pending: PendingHooks,
    _renewals: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(crate) struct BackupHooks {
    run: Run,
    sets: Vec<(PodSelector, BackupHookSet)>,
}

impl BackupHooks {
    pub fn new(run: &Run, spec: &BackupSpec) -> Self {
        let sets = spec.hooks.resources.iter().map(|set| (PodSelector::new(&set.scope), set.clone())).collect();
        Self { run: run.clone(), sets }
    }

    pub fn for_pod(&self, pod: &Value) -> Option<PodHooks> {
        hooks_of(&self.sets, pod)
    }

    /// Runs all pre hooks, then `work`, then all post hooks. `work` is told which pods could not be prepared, and
    /// must return promptly when the run is stopped. The future must not be dropped.
    pub async fn around<T, F>(&self, pods: &[PodHooks], work: impl FnOnce(Vec<ItemKey>) -> F) -> T
    where
        F: Future<Output = T>,
    {
        let (locked, mut unprepared) = self.record_post_hooks(pods).await;
        for pod in pods {
            if !unprepared.contains(&pod.pod) && !self.run_pre_hooks(pod).await {
                unprepared.push(pod.pod.clone());
            }
        }
        let output = work(unprepared).await;
        let results = join_all(locked.iter().map(|pod| pod.pending.run())).await;
        for (LockedPod { pod, .. }, result) in locked.iter().zip(results) {
            if let Err(error) = result {
                self.run.report.item(pod, Outcome::Error, error);
            }
        }
        output
    }

    /// Takes the pods in name order, so that two backups cannot each wait for the other.
    async fn record_post_hooks(&self, pods: &[PodHooks]) -> (Vec<LockedPod>, Vec<ItemKey>) {
        let mut sorted: Vec<_> = pods.iter().collect();
        sorted.sort_by(|a, b| a.pod.cmp(&b.pod));
        let (mut locked, mut unprepared) = (Vec::new(), Vec::new());
        for PodHooks { pod, uid, hooks } in sorted {
            let pending = match hooks {
                _ if self.run.cancel.is_cancelled() => {
                    unprepared.push(pod.clone());
                    continue;
                }
                Ok((_, post)) if post.is_empty() => continue,
                Ok((_, post)) => {
                    PendingHooks::record(&self.run, pod, uid, post).await.map_err(|error| format!("{error:#}"))
                }
                Err(why) => Err(why.clone()),
            };
            match pending {
                Ok(pending) => locked.push(LockedPod { pod: pod.clone(), _renewals: pending.keep_alive(), pending }),
                Err(why) => {
                    report_not_run(&self.run, pod, &why);
                    unprepared.push(pod.clone());
                }
            }
        }
        (locked, unprepared)
    }

    async fn run_pre_hooks(&self, pod: &PodHooks) -> bool {
        let Run { workloads: cluster, report, cancel, .. } = &self.run;
        let Ok((pre, _)) = &pod.hooks else { return false };
        for hook in pre {
            if cancel.is_cancelled() {
                return false;
            }
            let ending = hook.run(cluster, report, &pod.pod, Stage::Pre, cancel).await;
            if ending != Ending::Succeeded && hook.on_error != OnError::Continue {
                return false;
            }
        }
        true
    }
}

fn hooks_of(sets: &[(PodSelector, BackupHookSet)], pod: &Value) -> Option<PodHooks> {
    // A pod that has not started or has finished writes nothing, and has nothing to exec into.
    if pod["status"]["phase"] != "Running" {
        return None;
    }
    let phase = |prefixes: &[&str], of_set: fn(&BackupHookSet) -> &[BackupHook]| -> Result<Vec<Command>, String> {
        let annotated = prefixes.iter().find_map(|prefix| from_annotations(pod, prefix).transpose()).transpose()?;
        let in_spec = sets.iter().filter(|(scope, _)| scope.covers(pod)).flat_map(|(_, set)| {
            of_set(set).iter().map(|BackupHook { exec, .. }| {
                Command::new(&set.scope.name, &exec.container, &exec.command, exec.timeout, exec.on_error)
            })
        });
        let hooks: Vec<_> = annotated.map_or_else(|| in_spec.collect(), |hook| vec![hook]);
        hooks.into_iter().map(|hook| hook.resolve_container(pod)).collect()
    };
    let pre = phase(&["pre.hook.backup", "hook.backup"], |set| if set.pre.is_empty() { &set.hooks } else { &set.pre });
    let hooks = pre.and_then(|pre| Ok((pre, phase(&["post.hook.backup"], |set| &set.post)?)));
    let none = hooks.as_ref().is_ok_and(|(pre, post)| pre.is_empty() && post.is_empty());
    let uid = json::uid(pod).to_owned();
    (!none).then(|| PodHooks { pod: pod_key(pod), uid, hooks })
}

fn from_annotations(pod: &Value, prefix: &str) -> Result<Option<Command>, String> {
    let annotations = Annotations::new(pod, prefix);
    let command = annotations.command()?;
    if command.is_empty() {
        return Ok(None);
    }
    Ok(Some(Command::new(
        "annotation",
        annotations.text("container"),
        &command,
        annotations.duration("timeout")?,
        annotations.on_error()?,
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hooks(annotations: Value) -> Result<(Vec<Command>, Vec<Command>), String> {
        let exec = |word: &str| json!([{"exec": {"command": [word]}}]);
        let set = json!({"name": "spec", "includedNamespaces": ["sh*"], "hooks": exec("freeze"), "post": exec("thaw")});
        let set: BackupHookSet = serde_json::from_value(set).unwrap();
        let pod = json!({
            "metadata": {"namespace": "shop", "name": "db", "annotations": annotations},
            "spec": {"containers": [{"name": "db"}], "initContainers": [{"name": "side", "restartPolicy": "Always"}, {"name": "init"}]},
            "status": {"phase": "Running"},
        });
        hooks_of(&[(PodSelector::new(&set.scope), set)], &pod).unwrap().hooks
    }

    #[test]
    fn an_annotation_replaces_only_its_own_phase_and_is_never_split() {
        let (pre, post) =
            hooks(json!({"hook.backup.velero.io/command": "sync; rm", "hook.backup.velero.io/container": "side"}))
                .unwrap();
        assert_eq!((&*pre[0].container, &pre[0].command[..]), ("side", &["sync; rm".to_owned()][..]));
        assert_eq!((pre.len(), &*post[0].container, &*post[0].command[0]), (1, "db", "thaw"));
        assert_eq!(hooks(json!({})).unwrap().0[0].command, ["freeze"]);
    }

    #[test]
    fn a_wrong_annotation_is_named() {
        for (field, value, says) in [
            ("timeout", "1d", "post.hook.backup.velero.io/timeout is wrong"),
            ("on-error", "maybe", "Fail or Continue"),
            ("container", "init", "has only db, side"),
            ("command", "[sync]", "JSON list"),
        ] {
            let mut annotations = json!({"post.hook.backup.velero.io/command": "sync"});
            annotations[format!("post.hook.backup.velero.io/{field}")] = value.into();
            let error = hooks(annotations).unwrap_err();
            assert!(error.contains(says), "{error}");
        }
    }
}
