//! Whether the API server would accept the pods of Ark's Jobs.
//!
//! Each is created as a dry run, so Pod Security responds as it really would, and so do quotas and webhooks.

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;

use super::finding::Finding;
use super::installation::{Installation, MOVER, RUN, TEMPLATES};
use crate::cli::context::Context;
use crate::cluster::{ApiError, WriteOptions};
use crate::volume::streams_instead;

pub(super) async fn check(cx: &Context, installation: &Installation) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (file, job) in &installation.jobs {
        findings.push(match job {
            Err(error) => {
                Finding::failed(format!("{error:#}"), format!("fix or remove it in the ConfigMap {TEMPLATES}"))
            }
            Ok(job) => match refusal(installation, job).await? {
                Some(why) if *file == MOVER && streams_instead(&why) => Finding::warning(
                    format!(
                        "{} are refused, so files are streamed through the API server, which is slower: {why}",
                        pods_of(file)
                    ),
                    fix(cx, file, &why),
                ),
                Some(why) => Finding::failed(format!("{} are refused: {why}", pods_of(file)), fix(cx, file, &why)),
                None => continue,
            },
        });
    }
    if findings.is_empty() {
        findings.push(Finding::ok("the pods of runs, maintenance and volume movers are admitted"));
    }
    Ok(findings)
}

fn pods_of(file: &str) -> &'static str {
    match file {
        RUN => "the pods of backups and restores",
        MOVER => "the pods that copy volume files",
        _ => "the pods that sync, verify and delete",
    }
}

/// Why the pod of a Job would be refused, if it would.
pub(super) async fn refusal(installation: &Installation, job: &Job) -> Result<Option<String>> {
    Ok(dry_run(installation, job).await?.err())
}

/// The pod of a Job as admission would leave it, or why it would be refused.
pub(super) async fn dry_run(installation: &Installation, job: &Job) -> Result<Result<Pod, String>> {
    let template = job.spec.clone().unwrap_or_default().template;
    let ObjectMeta { labels, annotations, .. } = template.metadata.unwrap_or_default();
    let metadata = ObjectMeta { generate_name: Some("ark-doctor-".into()), labels, annotations, ..Default::default() };
    let pod = Pod { metadata, spec: template.spec, status: None };
    match installation.pods().create_with(&pod, WriteOptions { dry_run: true, ..WriteOptions::default() }).await {
        Ok(admitted) => Ok(Ok(admitted)),
        Err(error) if is_about_the_pod(&error) => {
            Ok(Err(error.message.split_once(" is forbidden: ").map_or(&*error.message, |(_, why)| why).to_owned()))
        }
        Err(error) => Err(error.into()),
    }
}

fn is_about_the_pod(error: &ApiError) -> bool {
    error.is_webhook_failure() || error.is_refused_by_admission()
}

fn fix(cx: &Context, file: &str, why: &str) -> String {
    let namespace = cx.namespace();
    if why.contains("violates PodSecurity") && file == MOVER {
        let label = format!("label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite");
        format!("run {}", cx.kubectl(&label))
    } else if why.contains("error looking up service account") {
        "put the account back, as the RBAC check says".to_owned()
    } else if why.contains("quota") {
        format!("raise the quota that {} shows", cx.kubectl("describe resourcequota"))
    } else {
        format!("exempt namespace {namespace} from that rule, or meet it with a {file} in the ConfigMap {TEMPLATES}")
    }
}
