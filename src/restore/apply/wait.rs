//! The waits of a restore. Each has a limit, and says what it waited for.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::ResourceQuota;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionStatus;
use serde_json::Value;
use tokio::time::Instant;

use super::desired_object::Desired;
use super::restorer::Restorer;
use crate::json::{self, list, text};
use crate::threads::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How far discovery may lag behind an Established CRD.
const DISCOVERY_LAG: Duration = Duration::from_secs(30);
/// How long the quota controller gets to notice a new quota.
const QUOTA_LAG: Duration = Duration::from_secs(30);

/// The object stayed in the cluster for as long as a restore may wait. Trying again would only wait again.
#[derive(Debug, thiserror::Error)]
#[error("it is still being deleted after {limit}, held by {deletion_blockers}; release that, then restore again")]
pub(super) struct StillTerminating {
    limit: crate::api::Duration,
    deletion_blockers: String,
}

impl Restorer {
    /// Says what a wait that may last for minutes is for.
    pub(super) fn announce_wait(&self, what: &str) {
        let message = format!("waiting up to {} for {what}", self.run.settings.resource_timeout);
        // The command line shows no run's log as it goes, and would seem to hang.
        if self.run.direct {
            tracing::warn!("{message}");
        }
        self.run.report.info(message);
    }

    pub(super) async fn pause(&self, length: Duration) -> Result<()> {
        let sleep = async {
            tokio::time::sleep(length).await;
            Ok(())
        };
        self.run.until_cancelled(sleep).await
    }

    /// Pauses for longer as a wait goes on. Returns false, at once, when `limit` has passed.
    pub(super) async fn back_off(&self, since: Instant, limit: Duration) -> Result<bool> {
        let waited = since.elapsed();
        if waited < limit {
            self.pause(next_pause(since)).await?;
        }
        Ok(waited < limit)
    }

    /// Waits until `old` has gone. Returns the object that has taken its name since, if there is one.
    /// It does not heed a cancel, which must not part a delete from its create.
    pub(super) async fn await_gone(&self, desired: &Desired, old: &Value, since: Instant) -> Result<Option<Value>> {
        let limit = self.run.settings.resource_timeout;
        loop {
            match self.target.get(desired.address()).await? {
                Some(live) if live["metadata"]["uid"] == old["metadata"]["uid"] => {
                    if since.elapsed() >= limit.get() {
                        bail!(StillTerminating { limit, deletion_blockers: deletion_blockers(&live) });
                    }
                    tokio::time::sleep(next_pause(since)).await;
                }
                successor => return Ok(successor),
            }
        }
    }

    pub(super) async fn await_established(&self, desired: &Desired, mut crd: Value, since: Instant) -> Result<()> {
        let limit = self.run.settings.resource_timeout;
        while !is_established(&crd)? {
            if !self.back_off(since, limit.get()).await? {
                bail!("it was not Established within {limit} (--resource-timeout)");
            }
            crd = self.target.get(desired.address()).await?.unwrap_or_default();
        }
        let served = list(&crd, "spec/versions").iter().filter(|version| version["served"] == true);
        let types = served.map(|version| {
            (desired.key.name.clone(), format!("{}/{}", text(&crd, "spec/group"), text(version, "name")))
        });
        lock(&self.notes).established.extend(types);
        Ok(())
    }

    /// Admission goes by a quota's status, so until that is written controllers could start any number of pods.
    pub(super) async fn await_enforced(&self, desired: &Desired, created: &Value, since: Instant) -> Result<()> {
        let mut quota: ResourceQuota = json::typed(created).unwrap_or_default();
        while quota.spec.and_then(|spec| spec.hard).is_some() && quota.status.and_then(|status| status.hard).is_none() {
            if !self.back_off(since, QUOTA_LAG).await? {
                self.warn(desired, "it is not in force yet, so workloads may exceed it; check kube-controller-manager");
                break;
            }
            quota = self.run.workloads.api(&desired.key.namespace).get(&desired.key.name).await?.unwrap_or_default();
        }
        Ok(())
    }

    /// Waits until discovery shows the types of the CRDs that were just restored. Any that it never shows is reported
    /// with its objects.
    pub(super) async fn await_discovery(&self) -> Result<()> {
        let (types, since) = (std::mem::take(&mut lock(&self.notes).established), Instant::now());
        let is_shown = |(resource, version): &(String, String)| {
            self.target.kind(resource).is_some_and(|kind| kind.served.contains(version))
        };
        while !types.iter().all(is_shown) && self.back_off(since, DISCOVERY_LAG).await? {
            self.run.until_cancelled(self.target.rediscover()).await?;
        }
        Ok(())
    }
}

fn next_pause(since: Instant) -> Duration {
    (since.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)
}

/// Only the status is read typed: a CRD's schema is its author's, and can be large.
fn is_established(crd: &Value) -> Result<bool> {
    let status: CustomResourceDefinitionStatus = json::typed(&crd["status"]).unwrap_or_default();
    let condition = |kind: &str, state: &str| {
        status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == state)
    };
    if let Some(clash) = condition("NamesAccepted", "False") {
        bail!("its names clash with another type's: {}", clash.message.as_deref().unwrap_or_default());
    }
    Ok(condition("Established", "True").and(condition("NamesAccepted", "True")).is_some())
}

/// What keeps a deleted object in the cluster. A namespace's conditions name the finalizers of the objects in it.
pub(super) fn deletion_blockers(live: &Value) -> String {
    let finalizers = list(live, "metadata/finalizers").iter().chain(list(live, "spec/finalizers"));
    let finalizers = finalizers.map(|finalizer| format!("finalizer {}", text(finalizer, "")));
    let is_obstacle =
        |condition: &&Value| condition["status"] == "True" && text(condition, "type").starts_with("Namespace");
    let obstacles = list(live, "status/conditions")
        .iter()
        .filter(is_obstacle)
        .map(|condition| text(condition, "message").to_owned());
    let all: Vec<_> = finalizers.chain(obstacles).collect();
    if all.is_empty() { "its grace period".to_owned() } else { all.join("; ") }
}
