//! Whether a node can pull and run the image, and which version it is.
//!
//! A real Job from the template of backups, plugin images included, runs `ark-run --version`.

use anyhow::{Context as _, Result};
use futures::AsyncReadExt;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::{LogParams, ObjectMeta};

use super::admission;
use super::finding::{Finding, Outcome, poll_finding};
use super::installation::{Installation, RUN, TEMPLATES, job_pod};
use super::pod_failure::{PodFailure, has_succeeded};
use crate::api::{self, Duration, labels};
use crate::cli::context::Context;

/// After an interrupted check, Kubernetes stops the Job this long past the time limit, and removes it as much later.
const LINGER_SECONDS: i32 = 60;

pub(super) async fn check(cx: &Context, installation: &Installation, limit: Duration) -> Result<Vec<Finding>> {
    let Installation { cluster, namespace, .. } = installation;
    let job = match installation.job(RUN) {
        Some(sample) if admission::refusal(installation, sample).await?.is_none() => probe(sample.clone(), limit),
        _ => return Ok(vec![Finding::new(Outcome::Skipped, "no pod can be created to try it in", "")]),
    };
    let jobs = cluster.api::<Job>(namespace);
    let job = jobs.create(&job).await?;
    let finding = poll_finding(limit, async || look(cx, installation, &job, limit).await).await;
    jobs.delete(&job.name_any()).await?;
    Ok(vec![finding?])
}

fn probe(mut job: Job, limit: Duration) -> Job {
    let mark = |metadata: &mut ObjectMeta| {
        metadata.labels.get_or_insert_default().insert(labels::COMPONENT.into(), "doctor".into());
    };
    let generate_name = Some("ark-doctor-".into());
    job.metadata = ObjectMeta { generate_name, labels: job.metadata.labels, ..ObjectMeta::default() };
    mark(&mut job.metadata);
    let spec = job.spec.get_or_insert_default();
    mark(spec.template.metadata.get_or_insert_default());
    let limit = i64::try_from(limit.get().as_secs()).unwrap_or(i64::MAX);
    spec.backoff_limit = Some(0);
    spec.active_deadline_seconds = Some(limit.saturating_add(LINGER_SECONDS.into()));
    spec.ttl_seconds_after_finished = Some(LINGER_SECONDS);
    if let Some(container) = spec.template.spec.get_or_insert_default().containers.first_mut() {
        container.args = Some(vec!["--version".into()]);
    }
    job
}

/// The finding so far, and whether waiting could not change it.
async fn look(cx: &Context, installation: &Installation, job: &Job, limit: Duration) -> Result<(Finding, bool)> {
    let container = job_pod(job).and_then(|pod| pod.containers.first()).context("the Job has no container")?;
    let (image, reinstall) = (container.image.as_deref().unwrap_or_default(), &installation.reinstall);
    let other_image = format!("run {reinstall} with the image of Ark {}", crate::VERSION);
    let pod = installation.pods().list(&format!("job-name={}", job.name_any())).await?.pop().unwrap_or_default();
    if has_succeeded(&pod, &container.name) {
        let printed = log(installation, &pod.name_any(), &container.name).await;
        let printed = printed.context("the image ran, but its output cannot be read")?;
        return Ok((judge(image, &printed, installation.server_version.as_deref(), &other_image), true));
    }
    Ok(match PodFailure::of(&pod) {
        Some(PodFailure::Pull(why)) => {
            let secrets = format!("put imagePullSecrets in each template of the ConfigMap {TEMPLATES}");
            (
                Finding::failed(why, format!("run {reinstall} with an image that the nodes can reach, or {secrets}")),
                true,
            )
        }
        Some(PodFailure::Crash(why)) => {
            (Finding::failed(why, other_image + ", built for the nodes' architecture"), true)
        }
        Some(PodFailure::Unschedulable(why)) => {
            let fix = format!("make room, or set tolerations and resources in a {RUN} in the ConfigMap {TEMPLATES}");
            (Finding::failed(why, fix), false)
        }
        None => {
            let fix = format!("see {}, or raise --timeout", cx.kubectl("get events"));
            (Finding::failed(format!("a pod of {image} did not finish within {limit}"), fix), false)
        }
    })
}

async fn log(installation: &Installation, pod: &str, container: &str) -> Result<String> {
    let params = LogParams { container: Some(container.into()), limit_bytes: Some(1024), ..LogParams::default() };
    let mut log = Vec::new();
    Box::pin(installation.pods().log_stream(pod, &params).await?).read_to_end(&mut log).await?;
    Ok(String::from_utf8_lossy(&log).into_owned())
}

/// The server hands its settings to Jobs, so those two must match. The CLI only writes objects.
fn judge(image: &str, printed: &str, server_version: Option<&str>, fix: &str) -> Finding {
    let Some(version) = printed.trim().strip_prefix("ark-run ") else {
        return Finding::failed(format!("{image} is not Ark: it printed {:?}", api::clip(printed.trim(), 80)), fix);
    };
    let runs = format!("{image} runs, and is Ark {version}");
    match server_version {
        Some(server) if server != version => Finding::failed(
            format!("{runs}, but the server is {server}"),
            format!("{fix}, and name no other image in the ConfigMap {TEMPLATES}"),
        ),
        _ if version != crate::VERSION => {
            Finding::warning(format!("{runs}, but this CLI is {}", crate::VERSION), format!("use its CLI, or {fix}"))
        }
        _ => Finding::ok(runs),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_must_match_the_server_and_should_match_the_cli() {
        let outcome = |printed: &str, server| judge("ark:1", printed, server, "").outcome;
        let current = format!("ark-run {}\n", crate::VERSION);
        assert_eq!(outcome(&current, Some(crate::VERSION)), Outcome::Ok);
        assert_eq!(outcome(&current, Some("0.0.1")), Outcome::Failed);
        assert_eq!(outcome("ark-run 0.0.1", Some("0.0.1")), Outcome::Warning);
        assert_eq!(outcome("", None), Outcome::Failed);
    }
}
