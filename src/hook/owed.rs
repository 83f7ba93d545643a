//! The note on a pod that says which post hooks a backup owes it.
//!
//! The note is written before the first pre hook starts and removed after the last post hook, so whoever finds one
//! that nobody renews can thaw the pod. It is also a lock: without it, one backup could thaw a pod in the middle of
//! another's copy.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::command::{Command, pod_key};
use crate::{
    api::{self, labels::OWED_HOOKS},
    archive::ItemKey,
    cluster::{Cluster, Ending, ListOptions, ResourceType, WriteOptions},
    json,
    run::{Outcome, Report, Run, Settings},
};

/// A note outlives this many missed renewals.
const LEASE_BEATS: u32 = 4;
const POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Note {
    backup: String,
    /// The UID of the run that answers for the hooks.
    run: String,
    expires: Timestamp,
    hooks: Vec<Command>,
}

fn note_on(pod: &Value) -> Option<Note> {
    serde_json::from_str(pod["metadata"]["annotations"][OWED_HOOKS].as_str()?).ok()
}

fn lease(settings: &Settings) -> api::Duration {
    (settings.heartbeat_period.get() * LEASE_BEATS).into()
}

/// Post hooks that one run owes to one pod.
#[derive(Clone)]
pub(super) struct Debt {
    cluster: Cluster,
    report: Report,
    pod: ItemKey,
    pod_uid: String,
    lease: api::Duration,
    note: Note,
}

impl Debt {
    /// Puts the note on the pod, once no other backup holds it.
    pub async fn incur(run: &Run, pod: &ItemKey, pod_uid: &str, hooks: &[Command]) -> Result<Self> {
        let debt = Self {
            cluster: run.cluster.clone(),
            report: run.report.clone(),
            pod: pod.clone(),
            pod_uid: pod_uid.to_owned(),
            lease: lease(&run.settings),
            note: Note {
                backup: run.name.clone(),
                run: run.uid.clone(),
                expires: Timestamp::MIN,
                hooks: hooks.to_vec(),
            },
        };
        let limit = run.settings.restic_timeout;
        let (deadline, mut told) = (limit.after(Timestamp::now()), false);
        loop {
            let live = debt.live().await?.context("the pod is gone")?;
            match note_on(&live).filter(|note| note.run != run.uid) {
                None if debt.write(&live, true).await? => return Ok(debt),
                None => {}
                Some(note) if note.expires < Timestamp::now() => take_over(run, &live, note).await?,
                Some(Note { backup, .. }) => {
                    ensure!(
                        Timestamp::now() < deadline,
                        "backup {backup} still holds the pod after {limit} (--restic-timeout)"
                    );
                    if !std::mem::replace(&mut told, true) {
                        run.report.info(format!("{pod}: waiting for backup {backup} to run its post hooks"));
                    }
                }
            }
            ensure!(run.cancel.run_until_cancelled(tokio::time::sleep(POLL)).await.is_some(), "the run was stopped");
        }
    }

    async fn live(&self) -> Result<Option<Value>> {
        let pod = self.cluster.get(&ResourceType::of::<Pod>(true), &self.pod.namespace, &self.pod.name).await?;
        Ok(pod.filter(|pod| pod["metadata"]["uid"] == *self.pod_uid))
    }

    /// Writes or removes the note. False if the pod has changed since `live` was read.
    async fn write(&self, live: &Value, owed: bool) -> Result<bool> {
        let note = serde_json::to_string(&Note { expires: self.lease.after(Timestamp::now()), ..self.note.clone() })?;
        let patch = json!({"metadata": {
            "resourceVersion": live["metadata"]["resourceVersion"],
            "labels": {OWED_HOOKS: owed.then_some("true")},
            "annotations": {OWED_HOOKS: owed.then_some(note)},
        }});
        let (pods, ItemKey { namespace, name, .. }) = (ResourceType::of::<Pod>(true), &self.pod);
        match self.cluster.patch(&pods, namespace, name, &patch, WriteOptions::default()).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(false),
            Err(error) => Err(error).context("cannot note its post hooks on the pod"),
        }
    }

    /// Renews or removes the note. False if it is no longer this run's.
    async fn rewrite(&self, owed: bool) -> Result<bool> {
        for _ in 0..50 {
            let ours = |pod: &Value| note_on(pod).is_some_and(|note| note.run == self.note.run);
            let Some(live) = self.live().await?.filter(ours) else { return Ok(false) };
            if self.write(&live, owed).await? {
                return Ok(true);
            }
        }
        bail!("the pod keeps changing")
    }

    /// Keeps the note alive until the handle is dropped, or until somebody has taken it over.
    pub fn keep_alive(&self) -> AbortOnDropHandle<()> {
        let debt = self.clone();
        let renewals = async move {
            loop {
                tokio::time::sleep(debt.lease.get() / LEASE_BEATS).await;
                match debt.rewrite(true).await {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => tracing::warn!("{}: {error:#}", debt.pod),
                }
            }
        };
        AbortOnDropHandle::new(tokio::spawn(renewals.in_current_span()))
    }

    /// Runs the post hooks and removes the note. Nothing can stop this but the hooks' own timeouts.
    pub async fn pay(&self) -> Result<()> {
        const DISTURBED: &str =
            "the pod was replaced, or thawed by another run, before its post hooks; its data may not be consistent";
        let lost = matches!(self.rewrite(true).await, Ok(false));
        // Whoever removed the note may have thawed the pod before this run froze it. If another note is there now,
        // its run will thaw the pod.
        ensure!(!lost || self.live().await?.is_some_and(|pod| note_on(&pod).is_none()), DISTURBED);
        let mut in_doubt = false;
        // Unlike pre hooks, all of them run whatever `onError` says: any one may be the one that thaws.
        for hook in &self.note.hooks {
            let ending = hook.run(&self.cluster, &self.report, &self.pod, "post", &CancellationToken::new()).await;
            in_doubt |= matches!(ending, Ending::Unknown(_));
        }
        ensure!(!in_doubt, "its post hooks are still owed, and the next backup runs them; check that it is not frozen");
        ensure!(!lost, DISTURBED);
        self.rewrite(false).await.map(drop)
    }

    fn found(cluster: &Cluster, report: &Report, settings: &Settings, pod: &Value, note: Note) -> Self {
        let pod_uid = json::uid(pod).to_owned();
        Self {
            cluster: cluster.clone(),
            report: report.clone(),
            pod: pod_key(pod),
            pod_uid,
            lease: lease(settings),
            note,
        }
    }
}

/// Pays what a dead run owed. The note changes hands first, so that two finders do not both run the hooks.
async fn take_over(run: &Run, pod: &Value, note: Note) -> Result<()> {
    let backup = note.backup.clone();
    let debt = Debt::found(&run.cluster, &run.report, &run.settings, pod, Note { run: run.uid.clone(), ..note });
    if !debt.write(pod, true).await? {
        return Ok(());
    }
    run.report.item(&debt.pod, Outcome::Warning, format!("backup {backup} died owing it post hooks, which run now"));
    debt.pay().await
}

async fn noted_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<(Value, Note)>> {
    let options = ListOptions { label_selector: OWED_HOOKS.to_owned(), ..ListOptions::default() };
    let mut list = cluster.list(&ResourceType::of::<Pod>(true), namespace, options);
    let mut noted = Vec::new();
    while let Some(pods) = list.next_page().await? {
        for pod in pods {
            let pod = pod.value()?;
            noted.extend(note_on(&pod).map(|note| (pod, note)));
        }
    }
    Ok(noted)
}

/// Pays the debts that nobody renews, in one namespace or with an empty one in all.
pub(crate) async fn settle_abandoned(run: &Run, namespace: &str) {
    // A user who may not list pods cannot have hooked any, and hears of it if pods are to be saved.
    let noted = run.until_cancelled(noted_pods(&run.cluster, namespace)).await.unwrap_or_default();
    for (pod, note) in noted.into_iter().filter(|(_, note)| note.expires < Timestamp::now()) {
        if let Err(error) = take_over(run, &pod, note).await {
            run.report.item(&pod_key(&pod), Outcome::Warning, error);
        }
    }
}

/// Pays the debts of a run that is known to be dead.
pub(crate) async fn settle_run(cluster: &Cluster, report: &Report, settings: &Settings, run_uid: &str) -> Result<()> {
    let noted = noted_pods(cluster, "").await.context("cannot look for pods that are owed post hooks")?;
    let pay = async |(pod, note): (Value, Note)| {
        let debt = Debt::found(cluster, report, settings, &pod, note);
        debt.pay().await.with_context(|| debt.pod.to_string())
    };
    futures::future::join_all(noted.into_iter().filter(|(_, note)| note.run == run_uid).map(pay))
        .await
        .into_iter()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_note_keeps_opening() {
        let note = r#"{"backup":"b","run":"u","expires":"2026-01-01T00:00:00Z","hooks":[
            {"name":"thaw","container":"db","command":["fsfreeze","-u","/data"],"timeout":"30s","onError":"Fail"}]}"#;
        let note = note_on(&json!({"metadata": {"annotations": {OWED_HOOKS: note}}})).unwrap();
        assert_eq!((&*note.run, &*note.hooks[0].command[1]), ("u", "-u"));
    }
}
