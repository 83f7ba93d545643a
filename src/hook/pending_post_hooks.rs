//! The annotation on a pod that lists the post hooks that a backup has yet to run in it.
//!
//! It is written before the first pre hook starts and removed after the last post hook, so whoever finds one that
//! nobody renews can thaw the pod. It is also a lock: without it, one backup could thaw a pod in the middle of
//! another's copy.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::command::{Command, Stage, live_pod_key};
use crate::{
    api::{self, labels::PENDING_HOOKS},
    archive::ItemKey,
    cluster::{Api, Cluster, Ending, ListOptions, Patch},
    run::{Outcome, Report, Run, Settings},
};

/// The annotation expires after this many missed renewals.
const RENEWALS_PER_TTL: u32 = 4;
const POLL: Duration = Duration::from_millis(500);
const NOT_RECORDED: &str = "cannot record its post hooks on the pod";

/// The annotation's value. Later releases must be able to read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Annotation {
    backup: String,
    /// The UID of the run that is responsible for the hooks.
    run: String,
    expires: Timestamp,
    hooks: Vec<Command>,
}

impl Annotation {
    fn on(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.annotations().get(PENDING_HOOKS)?).ok()
    }
}

fn ttl(settings: &Settings) -> api::Duration {
    (settings.heartbeat_period.get() * RENEWALS_PER_TTL).into()
}

/// The post hooks that one run has yet to run in one pod.
#[derive(Clone)]
pub(super) struct PendingHooks {
    cluster: Cluster,
    report: Report,
    pod: ItemKey,
    pod_uid: String,
    ttl: api::Duration,
    annotation: Annotation,
}

impl PendingHooks {
    /// Annotates the pod, once no other backup has hooks pending in it.
    pub async fn record(run: &Run, pod: &ItemKey, pod_uid: &str, hooks: &[Command]) -> Result<Self> {
        let pending = Self {
            cluster: run.workloads.clone(),
            report: run.report.clone(),
            pod: pod.clone(),
            pod_uid: pod_uid.to_owned(),
            ttl: ttl(&run.settings),
            annotation: Annotation {
                backup: run.name.clone(),
                run: run.uid.clone(),
                expires: Timestamp::MIN,
                hooks: hooks.to_vec(),
            },
        };
        let limit = run.settings.restic_timeout;
        let (deadline, mut logged) = (limit.after(Timestamp::now()), false);
        loop {
            let live = pending.live().await?.context("the pod is gone")?;
            match Annotation::on(&live).filter(|other| other.run != run.uid) {
                None if pending.acquire(&live).await? => return Ok(pending),
                None => {}
                Some(other) if other.expires < Timestamp::now() => take_over(run, &live, other).await?,
                Some(Annotation { backup, .. }) => {
                    ensure!(
                        Timestamp::now() < deadline,
                        "backup {backup} still holds the pod after {limit} (--restic-timeout)"
                    );
                    if !std::mem::replace(&mut logged, true) {
                        run.report.info(format!("{pod}: waiting for backup {backup} to run its post hooks"));
                    }
                }
            }
            ensure!(run.cancel.run_until_cancelled(tokio::time::sleep(POLL)).await.is_some(), "the run was stopped");
        }
    }

    fn found(cluster: &Cluster, report: &Report, settings: &Settings, pod: &Pod, annotation: Annotation) -> Self {
        Self {
            cluster: cluster.clone(),
            report: report.clone(),
            pod: live_pod_key(pod),
            pod_uid: pod.uid().unwrap_or_default(),
            ttl: ttl(settings),
            annotation,
        }
    }

    fn pods(&self) -> Api<Pod> {
        self.cluster.api(&self.pod.namespace)
    }

    fn is_same_pod(&self, pod: &Pod) -> bool {
        pod.metadata.uid.as_ref() == Some(&self.pod_uid)
    }

    async fn live(&self) -> Result<Option<Pod>> {
        Ok(self.pods().get(&self.pod.name).await?.filter(|pod| self.is_same_pod(pod)))
    }

    fn annotate(&self, pod: &mut Pod) {
        let renewed = Annotation { expires: self.ttl.after(Timestamp::now()), ..self.annotation.clone() };
        pod.annotations_mut().insert(PENDING_HOOKS.to_owned(), serde_json::to_string(&renewed).unwrap_or_default());
        pod.labels_mut().insert(PENDING_HOOKS.to_owned(), "true".to_owned());
    }

    /// Writes the annotation. False if the pod has changed since `live` was read.
    async fn acquire(&self, live: &Pod) -> Result<bool> {
        match self.pods().patch_with(live, Patch::OBJECT.if_unchanged(), |pod| self.annotate(pod)).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
            Err(error) => Err(error).context(NOT_RECORDED),
        }
    }

    /// Edits the pod if the annotation is still this run's, and says whether it is.
    async fn update(&self, edit: impl Fn(&mut Pod) + Sync) -> Result<bool> {
        let mut is_ours = false;
        let if_ours = |pod: &mut Pod| {
            is_ours = self.is_same_pod(pod) && Annotation::on(pod).is_some_and(|it| it.run == self.annotation.run);
            if is_ours {
                edit(pod);
            }
        };
        match self.pods().update(&self.pod.name, if_ours).await {
            Ok(_) => Ok(is_ours),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(error).context(NOT_RECORDED),
        }
    }

    async fn renew(&self) -> Result<bool> {
        self.update(|pod| self.annotate(pod)).await
    }

    /// Renews the annotation until the handle is dropped, or until somebody has taken it over.
    pub fn keep_alive(&self) -> AbortOnDropHandle<()> {
        let pending = self.clone();
        let renewals = async move {
            loop {
                tokio::time::sleep(pending.ttl.get() / RENEWALS_PER_TTL).await;
                match pending.renew().await {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => tracing::warn!("{}: {error:#}", pending.pod),
                }
            }
        };
        AbortOnDropHandle::new(tokio::spawn(renewals.in_current_span()))
    }

    /// Runs the post hooks and removes the annotation. Nothing can stop this but the hooks' own timeouts.
    pub async fn run(&self) -> Result<()> {
        const DISTURBED: &str =
            "the pod was replaced, or thawed by another run, before its post hooks; its data may not be consistent";
        let lost = matches!(self.renew().await, Ok(false));
        // Whoever removed the annotation may have thawed the pod before this run froze it. If another is there now,
        // its run will thaw the pod.
        ensure!(!lost || self.live().await?.is_some_and(|pod| Annotation::on(&pod).is_none()), DISTURBED);
        let mut all_ran = true;
        // Unlike pre hooks, all of them run whatever `onError` says: any one may be the one that thaws.
        for hook in &self.annotation.hooks {
            let ending = hook.run(&self.cluster, &self.report, &self.pod, Stage::Post, &CancellationToken::new()).await;
            all_ran &= !matches!(ending, Ending::Unknown(_));
        }
        ensure!(
            all_ran,
            "its post hooks are still pending, and the next backup runs them; check that it is not frozen"
        );
        ensure!(!lost, DISTURBED);
        let remove = |pod: &mut Pod| {
            pod.annotations_mut().remove(PENDING_HOOKS);
            pod.labels_mut().remove(PENDING_HOOKS);
        };
        self.update(remove).await.map(drop)
    }
}

/// Runs the hooks that a dead run left pending. The annotation changes hands first, so that only one finder does.
async fn take_over(run: &Run, pod: &Pod, found: Annotation) -> Result<()> {
    let message = format!("backup {} died before its post hooks, which run now", found.backup);
    let ours = Annotation { run: run.uid.clone(), ..found };
    let pending = PendingHooks::found(&run.workloads, &run.report, &run.settings, pod, ours);
    if !pending.acquire(pod).await? {
        return Ok(());
    }
    run.report.item(&pending.pod, Outcome::Warning, message);
    pending.run().await
}

async fn annotated_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<(Pod, Annotation)>> {
    let annotated = |pod| Annotation::on(&pod).map(|annotation| (pod, annotation));
    Ok(cluster.api::<Pod>(namespace).list_map(ListOptions::labels(PENDING_HOOKS), annotated).await?)
}

/// Runs the pending hooks that nobody renews, in one namespace or with an empty one in all.
pub(crate) async fn run_expired_post_hooks(run: &Run, namespace: &str) {
    // A user who may not list pods cannot have hooked any, and hears of it if pods are to be saved.
    let annotated = run.until_cancelled(annotated_pods(&run.workloads, namespace)).await.unwrap_or_default();
    for (pod, annotation) in annotated.into_iter().filter(|(_, annotation)| annotation.expires < Timestamp::now()) {
        if let Err(error) = take_over(run, &pod, annotation).await {
            run.report.item(&live_pod_key(&pod), Outcome::Warning, error);
        }
    }
}

/// Runs the pending hooks of a run that is known to be dead, in one namespace or with an empty one in all.
pub(crate) async fn run_pending_post_hooks(
    workloads: &Cluster,
    namespace: &str,
    report: &Report,
    settings: &Settings,
    run_uid: &str,
) -> Result<()> {
    let annotated =
        annotated_pods(workloads, namespace).await.context("cannot look for pods with pending post hooks")?;
    let run = async |(pod, annotation): (Pod, Annotation)| {
        let pending = PendingHooks::found(workloads, report, settings, &pod, annotation);
        pending.run().await.with_context(|| pending.pod.to_string())
    };
    let own = annotated.into_iter().filter(|(_, annotation)| annotation.run == run_uid);
    futures::future::join_all(own.map(run)).await.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_annotation_stays_readable() {
        let stored = r#"{"backup":"b","run":"u","expires":"2026-01-01T00:00:00Z","hooks":[
            {"name":"thaw","container":"db","command":["fsfreeze","-u","/data"],"timeout":"30s","onError":"Fail"}]}"#;
        let mut pod = Pod::default();
        pod.annotations_mut().insert(PENDING_HOOKS.to_owned(), stored.to_owned());
        let read = Annotation::on(&pod).unwrap();
        assert_eq!((&*read.run, &*read.hooks[0].command[1]), ("u", "-u"));
    }
}
