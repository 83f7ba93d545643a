//! Replacing an object that cannot be patched: the one place where a restore deletes anything.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokio::time::Instant;

use super::Restorer;
use super::create::Draft;
use super::item::Done;
use super::pass::Pass;
use super::refusal::Refusal;
use super::shape::Wanted;
use super::target::TRIAL;
use crate::archive::ItemKey;
use crate::cluster::WriteOptions;
use crate::json::{each, list, remove, text};
use crate::kinds::{CLAIMS, PODS, SERVICES, has_disposable_dependents};
use crate::restore::convert::Conversion;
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
    pub(super) async fn recreate(&self, wanted: &Wanted, live: &Value, pass: &Pass) -> Result<Done> {
        let checked = self.check_replacement(wanted, live).await;
        checked.context("its replacement would be refused, so it was not deleted")?;
        let with_dependents = has_disposable_dependents(wanted.resource());
        let ephemeral =
            if with_dependents { self.check_claims(&wanted.key.namespace, live).await? } else { Vec::new() };
        if self.run.cancel.is_cancelled() {
            bail!("the run was stopped");
        }
        let mut gap = Gap { report: &self.run.report, key: &wanted.key, open: !self.dry_run };
        let deleted =
            self.target.delete(wanted.address(), &live["metadata"]["uid"], with_dependents, self.dry_run).await;
        gap.open &= deleted.is_ok();
        deleted.context("it cannot be patched, and deleting it was refused")?;
        if !ephemeral.is_empty() {
            self.warn(wanted, format!("it has ephemeral claims, which go with their pods: {}", ephemeral.join(", ")));
        }
        if self.dry_run {
            return Ok(Done::default());
        }
        let replaced = self.replace(wanted, live, pass).await;
        // Once the run is cancelled, nobody else records an error.
        gap.open = replaced.is_err() && self.run.cancel.is_cancelled();
        replaced
    }

    /// Goes on after a cancel, for as long as the pass lets it.
    async fn replace(&self, wanted: &Wanted, deleted: &Value, pass: &Pass) -> Result<Done> {
        self.await_gone(wanted, deleted, Instant::now()).await?;
        match self
            .create(wanted, Draft::of(wanted), pass)
            .await
            .context("it was deleted, but its replacement was refused")?
        {
            Ok(done) => Ok(done),
            Err(_) => bail!("it was deleted, but something else made it again before its replacement could be created"),
        }
    }

    /// Fails if deleting `live` would delete a claim. Its pods' ephemeral claims, which go with every rollout too,
    /// are returned instead.
    async fn check_claims(&self, namespace: &str, live: &Value) -> Result<Vec<String>> {
        let (mut claims, mut ephemeral) = (self.target.list(CLAIMS, "v1", namespace)?, Vec::new());
        while let Some(page) = claims.next_page().await.context("cannot tell whether it owns a claim")? {
            for claim in page {
                let (owners, name) = (list(&claim.value()?, OWNERS).to_vec(), claim.name);
                let is_ephemeral = owners
                    .iter()
                    .any(|pod| pod["kind"] == "Pod" && name.starts_with(&format!("{}-", text(pod, "name"))));
                if self.lead_to(namespace, owners, live).await? {
                    ensure!(
                        is_ephemeral,
                        "it was not deleted, since claim {name} would go with it; remove that claim's owner reference first"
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
    async fn check_replacement(&self, wanted: &Wanted, live: &Value) -> Result<()> {
        let mut trial = wanted.object.clone();
        if wanted.resource() == SERVICES {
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
        let strict = matches!(wanted.conversion, Conversion::Relabelled { .. });
        match self.target.create(wanted.address(), &trial, WriteOptions { strict, ..TRIAL }).await {
            Err(error) if Refusal::of(&error) != Refusal::Exists => Err(error),
            _ => Ok(()),
        }
    }
}
