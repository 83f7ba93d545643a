//! One exec hook, with its defaults filled in, and running it.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    api::{Duration, OnError},
    archive::ItemKey,
    cluster::{Cluster, Ending},
    json,
    kinds::PODS,
    run::{Outcome, Report},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// When a hook runs.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Stage {
    Pre,
    Post,
    Restore,
}

/// Stored in a pod's annotation of pending hooks, so its JSON must stay readable by later releases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Command {
    pub name: String,
    pub container: String,
    pub command: Vec<String>,
    pub timeout: Duration,
    pub on_error: OnError,
}

impl Command {
    pub fn new(name: &str, container: &str, command: &[String], timeout: Option<Duration>, on_error: OnError) -> Self {
        Self {
            name: name.to_owned(),
            container: container.to_owned(),
            command: command.to_vec(),
            timeout: Duration::or_default(timeout, DEFAULT_TIMEOUT),
            on_error,
        }
    }

    /// Decides which container it runs in. Sidecars, which are init containers that keep running, count.
    pub fn resolve_container(mut self, pod: &Value) -> Result<Self, String> {
        let list = |field: &str| json::list(&pod["spec"], field).iter();
        let sidecars = list("initContainers").filter(|container| container["restartPolicy"] == "Always");
        let names: Vec<_> = list("containers").chain(sidecars).filter_map(|c| c["name"].as_str()).collect();
        if self.container.is_empty() {
            self.container = names.first().copied().unwrap_or_default().to_owned();
        }
        if !names.contains(&&*self.container) {
            let (name, container, names) = (&self.name, &self.container, names.join(", "));
            return Err(format!("hook {name:?} names container {container:?}, but the pod has only {names}"));
        }
        Ok(self)
    }

    /// Runs it and reports how that went. The command line is never logged, since it may hold a password.
    pub async fn run(
        &self,
        cluster: &Cluster,
        report: &Report,
        pod: &ItemKey,
        stage: Stage,
        stop: &CancellationToken,
    ) -> Ending {
        let what = format!("{stage} hook {:?} in container {}", self.name, self.container);
        report.info(format!("{pod}: running {what}"));
        let ran =
            cluster.exec((&pod.namespace, &pod.name), &self.container, &self.command, self.timeout.get(), stop).await;
        for (stream, text) in [("stdout", &ran.stdout), ("stderr", &ran.stderr)] {
            if !text.is_empty() {
                report.info(format!("{pod}: {stream} of {what}: {text}"));
            }
        }
        let problem = match &ran.ending {
            Ending::Succeeded => None,
            Ending::Failed(why) => Some(format!("failed: {why}; its output is in the log")),
            Ending::Unknown(why) => Some(format!("may not have run: {why}")),
            Ending::Cut { killed } => {
                let why = if stop.is_cancelled() {
                    "was stopped".into()
                } else {
                    format!("timed out after {}", self.timeout)
                };
                Some(format!("{why}, and {}", if *killed { "was killed" } else { "may still be running" }))
            }
        };
        report.hook_ran(problem.is_none());
        if let Some(problem) = problem {
            report.item(pod, Outcome::Error, format!("{what} {problem}"));
        }
        ran.ending
    }
}

pub(super) fn pod_key(pod: &Value) -> ItemKey {
    ItemKey::new(PODS, json::namespace(pod), json::name(pod))
}

pub(super) fn live_pod_key(pod: &Pod) -> ItemKey {
    ItemKey::new(PODS, pod.namespace().unwrap_or_default(), pod.name_any())
}
