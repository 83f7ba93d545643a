//! Restores one object: find out whether it is there, act, and record the outcome.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use super::api_errors::{self, Refusal};
use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::pass::{Pass, Round};
use super::restorer::Restorer;
use super::skip_unchanged::{Presence, Same};
use super::tenant::{is_derived, is_forbidden};
use super::wait::{StillTerminating, deletion_blockers};
use crate::api::{self, ExistingResourcePolicy};
use crate::archive::{Entry, ItemKey};
use crate::kinds::{CRDS, NAMESPACES, PVCS, group};
use crate::restore::plan::{Item, Stage};
use crate::restore::rules::api_versions::{Conversion, successor};
use crate::run::{Outcome, Record};
use crate::threads::lock;

/// How long controllers get to catch up with a new namespace, quota or CRD.
const CATCH_UP: Duration = Duration::from_secs(30);

impl Restorer {
    pub(super) async fn process_item(&self, entry: &Entry, item: Item, pass: &Pass) -> Stage {
        let resource = successor(&entry.key.resource);
        let source = ItemKey::new(resource, &entry.key.namespace, &entry.key.name);
        let key = self.transformer.mapping.key(&source);
        if let Some(done) = self.screen_type(&source, &key) {
            return self.record(&key, done);
        }
        if let Some(why) = lock(&self.notes).stuck.get(&key.namespace) {
            return self.record(&key, ItemResult::new(Outcome::Failed, format!("its namespace is not usable: {why}")));
        }
        let kind = self.target.kind(resource);
        let desired = match self.transformer.transform(entry, kind.as_deref()) {
            Ok(desired) => desired,
            Err(error) => return self.record(&key, ItemResult::new(Outcome::Failed, error)),
        };
        let desired = match self.act(entry, desired).await {
            Ok(desired) => desired,
            Err(done) => return self.record(&key, done),
        };
        if let Some(done) = self.screen(&desired, pass) {
            return self.record(&key, done);
        }
        self.hooks.note_selected(desired.resource(), &desired.object);
        self.filler.note_selected(&desired.source, &desired.object);
        let result = loop {
            let result = if kind.is_some() {
                self.create_or_update(&desired, item, pass).await
            } else {
                self.unserved(&desired)
            };
            let is_early =
                pass.round == Round::First && result.as_ref().is_err_and(|error| Refusal::of(error) == Refusal::Early);
            // The quota controller learns of a type whose CRD is new only with its next resync, minutes later.
            let is_uncounted = result.as_ref().is_err_and(|error| format!("{error:#}").contains(": count/"));
            let limit = if is_uncounted { self.run.settings.resource_timeout.get() } else { CATCH_UP };
            if !is_early || !self.back_off(pass.started, limit).await.unwrap_or(false) {
                break result;
            }
        };
        match result {
            Ok(done) => self.record(&desired.key, done),
            Err(_) if self.run.cancel.is_cancelled() => item.stage,
            Err(error) if self.is_left_to_controller(&desired, &error) => {
                let reason = "the tenant's role may not write it, so it is left to its controller";
                self.record(&desired.key, ItemResult::new(Outcome::Skipped, reason))
            }
            Err(error) => self.refused(&desired, error, pass),
        }
    }

    fn is_left_to_controller(&self, desired: &Desired, error: &anyhow::Error) -> bool {
        self.run.tenant.is_some()
            && is_derived(desired.resource(), &desired.owners)
            && is_forbidden(error, &["create", "patch"])
    }

    /// Records an object as unchanged, unless its namespace is on its way out.
    pub(super) fn skip_unchanged(&self, same: Same) -> Option<Stage> {
        let is_stuck = lock(&self.notes).stuck.contains_key(&same.key.namespace);
        (!is_stuck).then(|| self.record(&same.key, self.unchanged(same.has_owners)))
    }

    fn unchanged(&self, has_owners: bool) -> ItemResult {
        // Recreating its owner would leave it an orphan.
        let unlinked = self.policy == ExistingResourcePolicy::Recreate && has_owners;
        ItemResult { unlinked, ..ItemResult::new(Outcome::Unchanged, "") }
    }

    async fn create_or_update(&self, desired: &Desired, item: Item, pass: &Pass) -> Result<ItemResult> {
        let is_empty_namespace = !pass.round.is_retry() && self.is_new(&desired.key.namespace);
        let live = match if is_empty_namespace { Presence::Absent } else { pass.listing.presence(desired) } {
            Presence::Absent => None,
            Presence::Same => return Ok(self.unchanged(!desired.owners.is_empty())),
            Presence::Unknown => self.target.get(desired.address()).await?,
        };
        let live = match live {
            Some(live) if !live["metadata"]["deletionTimestamp"].is_null() => {
                if let Some(done) = self.leave_to_controller(desired).await? {
                    return Ok(done);
                }
                if self.dry_run {
                    self.note_new(&desired.key);
                    return Ok(ItemResult::new(
                        Outcome::Created,
                        format!("not checked: it is being deleted, held by {}", deletion_blockers(&live)),
                    ));
                }
                self.announce_wait(&format!("the old {} to go, held by {}", desired.key, deletion_blockers(&live)));
                self.run.until_cancelled(self.await_gone(desired, &live, pass.started)).await?
            }
            other => other,
        };
        match live {
            Some(live) => self.existing(desired, live, item, pass).await,
            None => self.missing(desired, item, pass).await,
        }
    }

    fn unserved(&self, desired: &Desired) -> Result<ItemResult> {
        let (resource, version) = (desired.resource(), desired.address().api_version);
        if self.dry_run && lock(&self.notes).new.contains(&ItemKey::new(CRDS, "", resource)) {
            return Ok(ItemResult::new(Outcome::Created, "not checked: its CRD does not exist yet"));
        }
        if self.dry_run && self.servers.groups.contains(group(resource)) {
            return Ok(ItemResult::new(Outcome::Created, "not checked: its APIService does not respond yet"));
        }
        if self.servers.groups.contains(group(resource)) || self.target.is_down(group(resource)) {
            bail!("`kubectl describe apiservice {}` says why its API is not served", api_service(desired));
        }
        if group(resource) == api::GROUP {
            return Ok(ItemResult::new(Outcome::Skipped, "Ark is not installed in this cluster"));
        }
        bail!(
            "the cluster serves no {resource}, and {version} cannot be converted to a type that it does serve; \
             install that API or its CRD, or leave the type out with --exclude-resources"
        )
    }

    /// Decides whether a refusal is the object's outcome, or whether it is tried again.
    fn refused(&self, desired: &Desired, error: anyhow::Error, pass: &Pass) -> Stage {
        let stuck = error.is::<StillTerminating>();
        if stuck && desired.resource() == NAMESPACES {
            lock(&self.notes).stuck.insert(desired.key.name.clone(), "it is still being deleted".to_owned());
        }
        // Once workloads have been restored it is too late to fill a PVC, and an empty one must not stand in.
        let is_too_late = desired.resource() == PVCS && self.filler.should_have_data(&desired.source);
        let is_permanent =
            matches!(Refusal::of(&error), Refusal::Invalid | Refusal::UnknownFields | Refusal::PortTaken);
        let (server, awaits) = self.unreachable_server(desired, &error).unzip();
        let awaits = awaits == Some(true);
        if !(stuck || is_too_late || is_permanent || matches!(pass.round, Round::Preview | Round::Last)) {
            lock(&self.notes).awaited.extend(server.filter(|_| awaits));
            return if awaits { Stage::Awaiting } else { Stage::Blocked };
        }
        let error = match (server, &desired.conversion) {
            (Some(server), _) if awaits && pass.round == Round::Last => {
                let limit = self.run.settings.resource_timeout;
                error.context(format!(
                    "{server} did not respond within {limit} (--resource-timeout); restore again once it does"
                ))
            }
            (Some(server), _) => error.context(format!("{server} does not respond; restore again once it does")),
            (None, Conversion::Known { from } | Conversion::Relabelled { from }) if is_permanent => {
                error.context(format!("it could not be converted from {from} to {}", desired.address().api_version))
            }
            (None, _) => error,
        };
        self.record(&desired.key, ItemResult::new(Outcome::Failed, error))
    }

    /// The webhook's or aggregated API's server that did not respond, and whether this restore brings it back.
    fn unreachable_server(&self, desired: &Desired, error: &anyhow::Error) -> Option<(String, bool)> {
        if let Refusal::NoResponse { namespace, service } = Refusal::of(error) {
            return Some((format!("Service {namespace}/{service}"), self.servers.namespaces.contains(&namespace)));
        }
        let group = group(desired.resource());
        let is_restored = self.servers.groups.contains(group);
        let is_unreachable = api_errors::api(error).is_none_or(|error| matches!(error.code, 0 | 404 | 500..));
        (is_unreachable && (is_restored || self.target.is_down(group)))
            .then(|| (format!("APIService {}", api_service(desired)), is_restored))
    }

    fn record(&self, key: &ItemKey, done: ItemResult) -> Stage {
        let ItemResult { outcome, message, changes, unlinked } = done;
        if outcome == Outcome::Failed && key.resource == PVCS {
            lock(&self.notes).failed_pvcs.push(key.clone());
        }
        if let Some(sandbox) =
            self.transformer.sandbox.as_ref().filter(|_| !matches!(outcome, Outcome::Failed | Outcome::Skipped))
        {
            sandbox.note_restored(&key.resource);
        }
        // Old values belong in a preview, not in the lasting record of every restore.
        let changes = if self.dry_run { changes } else { Vec::new() };
        let record = Record { changes, ..Record::new(key, outcome, message) };
        if self.dry_run && !self.run.direct && self.run.store.read_only() {
            self.run.report.info(format!("dry run: {} {record}", outcome.as_str()));
        }
        self.run.report.record(record);
        self.run.progress.add_restored(1);
        if unlinked && !self.dry_run { Stage::Unlinked } else { Stage::Done }
    }

    pub(super) fn warn(&self, desired: &Desired, message: impl Display) {
        self.run.report.item(&desired.key, Outcome::Warning, message);
    }

    pub(super) async fn link_item(&self, entry: &Entry, pass: &Pass) -> Stage {
        let kind = self.target.kind(successor(&entry.key.resource));
        // It was transformed from the same bytes before it got this far.
        let Ok(desired) = self.transformer.transform(entry, kind.as_deref()) else { return Stage::Done };
        let desired = self.plugins.recall(desired);
        match (self.link(&desired).await, pass.round) {
            // Under `recreate`, an owner that is there now may yet be replaced.
            (Ok(true), Round::Links) if self.policy != ExistingResourcePolicy::Recreate => {}
            (_, Round::Links) => return Stage::Unlinked,
            (Ok(true), _) => {}
            (Ok(false), _) => {
                self.run.report.info(format!("{}: not linked to an owner that is not in the cluster", desired.key))
            }
            (Err(error), _) if self.is_left_to_controller(&desired, &error) => {
                self.run.report.info(format!("{}: linking it is left to its controller", desired.key))
            }
            (Err(error), _) => {
                self.run.report.item(&desired.key, Outcome::Error, error.context("cannot link it to its owners"))
            }
        }
        Stage::Done
    }

    /// Whether the label on `live` is the one that this restore writes.
    pub(super) fn bears_label(desired: &Desired, live: &Value, label: &str) -> bool {
        live["metadata"]["labels"][label] == desired.object["metadata"]["labels"][label]
    }
}

/// The name of the APIService behind an object: `VERSION.GROUP`.
fn api_service(desired: &Desired) -> String {
    let (group, version) = desired.address().api_version.split_once('/').unwrap_or_default();
    format!("{version}.{group}")
}
