//! The user's commands in the restored pods, from the spec and from the pods' annotations.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::api::{Check, CheckResult, Duration};
use crate::archive::ItemKey;
use crate::cluster::Ending;
use crate::filter::Selector;
use crate::hook::Annotations;
use crate::kinds::PODS;
use crate::run::{Outcome, Run};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const AT_ONCE: usize = 8;
/// How much of a failed command's output goes into the status.
const TAIL_BYTES: usize = 200;

/// Runs every check in each of its pods, and reports those that fail. `namespaces` maps the backup's to the test's.
pub(super) async fn run_all(
    run: &Run,
    checks: &[Check],
    pods: &[Pod],
    namespaces: &BTreeMap<String, String>,
) -> Vec<CheckResult> {
    let mut due = Vec::new();
    for (index, check) in checks.iter().enumerate() {
        let name = if check.name.is_empty() { format!("check {}", index + 1) } else { check.name.clone() };
        let selector = Selector::new(check.label_selector.as_ref(), &[]);
        let is_selected = |pod: &&Pod| {
            (check.namespace.is_empty() || namespaces.get(&check.namespace) == pod.metadata.namespace.as_ref())
                && selector.matches(pod.labels())
        };
        let before = due.len();
        due.extend(pods.iter().filter(is_selected).map(|pod| (Check { name: name.clone(), ..check.clone() }, pod)));
        if due.len() == before {
            run.report.error(format!("{name:?} selects no running pod of the test"));
        }
    }
    for pod in pods {
        match annotated(pod) {
            Ok(check) => due.extend(check.map(|check| (check, pod))),
            Err(mistake) => run.report.item(&key_of(pod), Outcome::Error, mistake),
        }
    }
    let runs: Vec<_> = due.into_iter().map(|(check, pod)| run_one(run, check, pod)).collect();
    stream::iter(runs).buffered(AT_ONCE).collect().await
}

fn key_of(pod: &Pod) -> ItemKey {
    ItemKey::new(PODS, pod.namespace().unwrap_or_default(), pod.name_any())
}

fn annotated(pod: &Pod) -> Result<Option<Check>, String> {
    let raw = serde_json::json!({"metadata": {"annotations": pod.annotations()}});
    let annotations = Annotations::new(&raw, "test");
    let check = Check {
        name: "annotation".to_owned(),
        container: annotations.text("container").to_owned(),
        command: annotations.command()?,
        timeout: annotations.duration("timeout")?,
        ..Check::default()
    };
    Ok(Some(check).filter(|check| !check.command.is_empty()))
}

/// The command line is never logged, since it may hold a password.
async fn run_one(run: &Run, check: Check, pod: &Pod) -> CheckResult {
    let (key, limit) = (key_of(pod), Duration::or_default(check.timeout, DEFAULT_TIMEOUT));
    let first = pod.spec.as_ref().and_then(|spec| spec.containers.first()).map_or("", |first| &first.name);
    let container = if check.container.is_empty() { first } else { &check.container };
    let ran =
        run.workloads.exec((&key.namespace, &key.name), container, &check.command, limit.get(), &run.cancel).await;
    let output = format!("{}\n{}", ran.stdout, ran.stderr);
    let (name, output) = (check.name, output.trim());
    run.report.info(format!("{key}: output of check {name:?}: {output}"));
    let problem = match ran.ending {
        Ending::Succeeded => None,
        Ending::Failed(why) => Some(why),
        Ending::Unknown(why) => Some(format!("it may not have run: {why}")),
        Ending::Cut { .. } => Some(format!("it did not end within {limit}")),
    };
    let message = problem.map(|problem| match tail(output) {
        "" => last_clause(&problem).to_owned(),
        tail => format!("{}: {tail}", last_clause(&problem)),
    });
    if let Some(message) = &message {
        run.report.item(&key, Outcome::Error, format!("check {name:?} failed: {message}"));
    }
    let pod = format!("{}/{}", key.namespace, key.name);
    CheckResult { name, pod, passed: Some(message.is_none()), message: message.unwrap_or_default() }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..]
}

/// Some runtimes quote the command line before the exit code.
fn last_clause(problem: &str) -> &str {
    problem.rfind("exit code").map_or(problem, |at| &problem[at..])
}
