//! What a restore's hooks ask of one pod. Nothing here touches a cluster.

use k8s_openapi::api::core::v1::{Container, Pod};
use serde_json::Value;

use super::{
    annotations::Annotations,
    command::Command,
    pod_selector::{self, PodSelector},
};
use crate::api::{Duration, RestoreHook, RestoreHookSet, RestoreSpec};

const INIT_NAME: &str = "ark-restore-init";
/// Velero's name for the same, which a pod that it restored still carries.
const VELERO_INIT_PREFIX: &str = "velero-restore-init-";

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
        pod_selector::validate(&set.scope, set.post_hooks.iter().filter_map(mistake).map(str::to_owned).collect())
    };
    spec.hooks.resources.iter().flat_map(validate).collect()
}

/// One hook to wait for, or to run, in a restored pod. An init container is the user's, and stays raw.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Init { container: Value, wait: Option<Duration> },
    Exec { hook: Command, wait: Option<Duration>, ready: bool },
}

/// Whether an init hook has succeeded, or an exec hook can run.
pub(super) fn is_due(step: &Step, pod: &Pod) -> bool {
    let lists = pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    lists.flatten().flatten().any(|status| {
        let state = status.state.as_ref();
        match step {
            Step::Init { container, .. } => {
                let is_sidecar_up = container["restartPolicy"] == "Always" && status.started == Some(true);
                let exit_code = state.and_then(|state| state.terminated.as_ref()).map(|ended| ended.exit_code);
                container["name"] == status.name && (is_sidecar_up || exit_code == Some(0))
            }
            Step::Exec { hook, ready, .. } => {
                status.name == hook.container
                    && state.is_some_and(|state| state.running.is_some())
                    && (!ready || status.ready)
            }
        }
    })
}

pub(super) fn steps_of(sets: &[(PodSelector, RestoreHookSet)], pod: &Value) -> Result<Vec<Step>, String> {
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
    let resolve = |step| match step {
        Step::Exec { hook, wait, ready } => Ok(Step::Exec { hook: hook.resolve_container(pod)?, wait, ready }),
        init => Ok(init),
    };
    inits.into_iter().chain(execs).map(resolve).collect()
}

fn annotated_init(pod: &Value) -> Result<Option<Step>, String> {
    let annotations = Annotations::new(pod, "init.hook.restore");
    let (image, command) = (annotations.text("container-image"), annotations.command()?);
    if image.is_empty() {
        return if command.is_empty() {
            Ok(None)
        } else {
            Err(annotations.wrong("container-image", "an init hook needs one"))
        };
    }
    let name = Some(annotations.text("container-name")).filter(|name| !name.is_empty()).unwrap_or(INIT_NAME);
    let command = Some(command).filter(|command| !command.is_empty());
    let container = Container { name: name.to_owned(), image: Some(image.to_owned()), command, ..Container::default() };
    let mut container = serde_json::to_value(container).map_err(|error| error.to_string())?;
    // Annotations cannot say these. Without them the hook would see no data, and Pod Security would refuse the pod.
    for field in ["volumeMounts", "securityContext"] {
        if let Some(value) = pod["spec"]["containers"][0].get(field) {
            container[field] = value.clone();
        }
    }
    Ok(Some(Step::Init { container, wait: annotations.duration("timeout")? }))
}

fn annotated_exec(pod: &Value) -> Result<Option<Step>, String> {
    let annotations = Annotations::new(pod, "post.hook.restore");
    let command = annotations.command()?;
    if command.is_empty() {
        return Ok(None);
    }
    let timeout = annotations.duration("exec-timeout")?;
    let hook = Command::new("annotation", annotations.text("container"), &command, timeout, annotations.on_error()?);
    Ok(Some(Step::Exec {
        hook,
        wait: annotations.duration("wait-timeout")?,
        ready: annotations.flag("wait-for-ready")?,
    }))
}

/// Puts the hooks first. A pod that was restored before and saved again still has that restore's, which go.
pub(super) fn add_init_containers(pod: &mut Value, steps: &[Step]) {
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
    use serde_json::json;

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
