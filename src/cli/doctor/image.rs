//! Whether a node can pull and run the image, and which version it is.
//!
//! A real Job from the template of backups, plugin images included, runs `ark-run --version`.

use anyhow::{Context as _, Result};
use http::Method;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::installation::{Installation, RUN, TEMPLATES};
use super::server::{Trouble, trouble};
use super::{Finding, Outcome, admission, settled};
use crate::api::{self, Duration, labels};
use crate::cli::context::Context;
use crate::cluster::{ResourceType, WriteOptions, query};
use crate::json::{at, name, text};

/// After an interrupted check, Kubernetes stops the Job this long past the time limit, and removes it as much later.
const LINGER_SECONDS: u64 = 60;

pub(super) async fn check(cx: &Context, installation: &Installation, limit: Duration) -> Result<Vec<Finding>> {
    let Installation { cluster, namespace, .. } = installation;
    let job = match installation.job(RUN) {
        Some(sample) if admission::refusal(installation, sample).await?.is_none() => probe(sample.clone(), limit),
        _ => return Ok(vec![Finding::new(Outcome::Skipped, "no pod can be created to try it in", "")]),
    };
    let jobs = ResourceType::of::<Job>(true);
    let job = cluster.create(&jobs, namespace, &job, WriteOptions::default()).await.context("cannot create a Job")?;
    let finding = settled(limit, async || look(cx, installation, &job, limit).await).await;
    cluster
        .delete(&jobs, namespace, name(&job))
        .await
        .with_context(|| format!("cannot delete the Job {}", name(&job)))?;
    Ok(vec![finding?])
}

fn probe(mut job: Value, limit: Duration) -> Value {
    let mark = |metadata: &mut Value| metadata["labels"][labels::COMPONENT] = json!("doctor");
    job["metadata"] = json!({"generateName": "ark-doctor-", "labels": job["metadata"]["labels"]});
    mark(&mut job["metadata"]);
    let spec = &mut job["spec"];
    mark(&mut spec["template"]["metadata"]);
    spec["backoffLimit"] = json!(0);
    spec["activeDeadlineSeconds"] = json!(limit.get().as_secs() + LINGER_SECONDS);
    spec["ttlSecondsAfterFinished"] = json!(LINGER_SECONDS);
    spec["template"]["spec"]["containers"][0]["args"] = json!(["--version"]);
    job
}

/// The finding so far, and whether waiting could not change it.
async fn look(cx: &Context, installation: &Installation, job: &Value, limit: Duration) -> Result<(Finding, bool)> {
    let (container, reinstall) = (at(job, "spec/template/spec/containers/0"), &installation.reinstall);
    let (image, other_image) =
        (text(container, "image"), format!("run {reinstall} with the image of Ark {}", crate::VERSION));
    let pod = installation.pods(&format!("job-name={}", name(job))).await?.pop().unwrap_or_default();
    if pod["status"]["phase"] == "Succeeded" {
        let said = log(installation, name(&pod), text(container, "name")).await?;
        return Ok((judge(image, &said, installation.server_version.as_deref(), &other_image), true));
    }
    Ok(match trouble(&pod) {
        Some(Trouble::Pull(why)) => {
            let secrets = format!("put imagePullSecrets in each template of the ConfigMap {TEMPLATES}");
            (
                Finding::failed(why, format!("run {reinstall} with an image that the nodes can reach, or {secrets}")),
                true,
            )
        }
        Some(Trouble::Crash(why)) => (Finding::failed(why, other_image + ", built for the nodes' architecture"), true),
        Some(Trouble::Unplaced(why)) => {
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
    let path = ResourceType::of::<Pod>(true).path(&installation.namespace, pod);
    let path = format!("{path}/log{}", query(&[("container", container), ("limitBytes", "1024")]));
    let log = installation.cluster.send(Method::GET, &path, "application/json", "").await;
    Ok(String::from_utf8_lossy(&log.context("the image ran, but its output cannot be read")?).into_owned())
}

/// The server hands its settings to Jobs, so those two must match. The CLI only writes objects.
fn judge(image: &str, said: &str, server_version: Option<&str>, fix: &str) -> Finding {
    let Some(version) = said.trim().strip_prefix("ark-run ") else {
        return Finding::failed(format!("{image} is not Ark: it printed {:?}", api::clip(said.trim(), 80)), fix);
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
        let outcome = |said: &str, server| judge("ark:1", said, server, "").outcome;
        let current = format!("ark-run {}\n", crate::VERSION);
        assert_eq!(outcome(&current, Some(crate::VERSION)), Outcome::Ok);
        assert_eq!(outcome(&current, Some("0.0.1")), Outcome::Failed);
        assert_eq!(outcome("ark-run 0.0.1", Some("0.0.1")), Outcome::Warning);
        assert_eq!(outcome("", None), Outcome::Failed);
    }
}
