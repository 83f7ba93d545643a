//! Replacing an object that cannot be patched: the one place where a restore deletes anything.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokio::time::Instant;

use super::api_errors::Refusal;
use super::create::Draft;
use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::pass::Pass;
use super::restorer::Restorer;
use super::target_cluster::DRY_RUN;
use crate::archive::ItemKey;
use crate::cluster::WriteOptions;
use crate::json::{each, list, remove, text, uid};
use crate::kinds::{PODS, PVCS, SERVICES, has_disposable_dependents};
use crate::restore::rules::api_versions::Conversion;
use crate::run::{Outcome, Report};

const OWNERS: &str = "metadata/ownerReferences";

/// The time in which an object may be gone and its replacement not there yet. Should the run stop in it, that is said.
struct Gap<'a> {
    report: &'a Report,
    key: &'a ItemKey,
    open: bool,
}

impl Drop for Gap<'_> {
    fn drop(&mut self) {
        if self.open {
            let message = "it was deleted, and the restore stopped before it was created again; run the restore again";
            self.report.item(self.key, Outcome::Failed, message);
        }
    }
}

impl Restorer {
    pub(super) async fn recreate(&self, desired: &Desired, live: &Value, pass: &Pass) -> Result<ItemResult> {
        let checked = self.check_replacement(desired, live).await;
        checked.context("its replacement would be refused, so it was not deleted")?;
        let with_dependents = has_disposable_dependents(desired.resource());
        let ephemeral = if with_dependents { self.check_pvcs(&desired.key.namespace, live).await? } else { Vec::new() };
        if self.run.cancel.is_cancelled() {
            bail!("the run was stopped");
        }
        let mut gap = Gap { report: &self.run.report, key: &desired.key, open: !self.dry_run };
        let deleted = self.target.delete(desired.address(), uid(live), with_dependents, self.dry_run).await;
        gap.open &= deleted.is_ok();
        deleted.context("it cannot be patched, and deleting it was refused")?;
        if !ephemeral.is_empty() {
            self.warn(desired, format!("it has ephemeral PVCs, which go with their pods: {}", ephemeral.join(", ")));
        }
        if self.dry_run {
            return Ok(ItemResult::default());
        }
        let replaced = self.replace(desired, live, pass).await;
        // Once the run is cancelled, nobody else records an error.
        gap.open = replaced.is_err() && self.run.cancel.is_cancelled();
        replaced
    }

    /// Goes on after a cancel, for as long as the pass lets it.
    async fn replace(&self, desired: &Desired, deleted: &Value, pass: &Pass) -> Result<ItemResult> {
        self.await_gone(desired, deleted, Instant::now()).await?;
        match self
            .create(desired, Draft::of(desired), pass)
            .await
            .context("it was deleted, but its replacement was refused")?
        {
            Ok(done) => Ok(done),
            Err(_) => bail!("it was deleted, but something else made it again before its replacement could be created"),
        }
    }

    /// Fails if deleting `live` would delete a PVC. Its pods' ephemeral PVCs, which go with every rollout too,
    /// are returned instead.
    async fn check_pvcs(&self, namespace: &str, live: &Value) -> Result<Vec<String>> {
        let (mut pvcs, mut ephemeral) = (self.target.list(PVCS, "v1", namespace)?, Vec::new());
        while let Some(page) = pvcs.next_page().await.context("cannot tell whether it owns a PVC")? {
            for pvc in page {
                let (owners, name) = (list(&pvc.value()?, OWNERS).to_vec(), pvc.name);
                let is_ephemeral = owners
                    .iter()
                    .any(|pod| pod["kind"] == "Pod" && name.starts_with(&format!("{}-", text(pod, "name"))));
                if self.lead_to(namespace, owners, live).await? {
                    ensure!(
                        is_ephemeral,
                        "it was not deleted, since PVC {name} would go with it; remove that PVC's owner reference first"
                    );
                    ephemeral.push(name);
                }
            }
        }
        Ok(ephemeral)
    }

    /// Whether `live` is among `owners`, or above them by way of pods and the workloads that make pods.
    async fn lead_to(&self, namespace: &str, mut owners: Vec<Value>, live: &Value) -> Result<bool> {
        let mut seen = HashSet::new();
        while let Some(owner) = owners.pop() {
            if owner["uid"] == live["metadata"]["uid"] {
                return Ok(true);
            }
            if let Some(kind) = self.target.kind_of_reference(&owner)
                && (kind.resource == PODS || has_disposable_dependents(&kind.resource))
                && seen.insert(text(&owner, "uid").to_owned())
            {
                let found = self.target.find(&ItemKey::new(&kind.resource, namespace, text(&owner, "name"))).await?;
                owners.extend_from_slice(list(&found.unwrap_or_default(), OWNERS));
            }
        }
        Ok(false)
    }

    /// The API server looks at the name last, so a trial that fails only on that has passed validation and admission.
    async fn check_replacement(&self, desired: &Desired, live: &Value) -> Result<()> {
        let mut trial = desired.object.clone();
        if desired.resource() == SERVICES {
            // These would be found taken, by the very Service that is to go.
            let is_own = |port: &Value| list(live, "spec/ports").iter().any(|own| own["nodePort"] == port["nodePort"]);
            each(&mut trial, "spec/ports/*", |port| {
                if is_own(port) {
                    remove(port, "", &["nodePort"])
                }
            });
            if trial["spec"]["healthCheckNodePort"] == live["spec"]["healthCheckNodePort"] {
                remove(&mut trial, "spec", &["healthCheckNodePort"]);
            }
        }
        let strict = matches!(desired.conversion, Conversion::Relabelled { .. });
        match self.target.create(desired.address(), &trial, WriteOptions { strict, ..DRY_RUN }).await {
            Err(error) if Refusal::of(&error) != Refusal::Exists => Err(error),
            _ => Ok(()),
        }
    }
}
