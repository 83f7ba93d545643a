//! One object's turn in a pass: find out whether it is there, act, and record the outcome.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use super::Restorer;
use super::listing::{Presence, Same};
use super::pass::{Pass, Round};
use super::refusal::{self, Refusal};
use super::shape::Wanted;
use super::wait::{StillTerminating, holders};
use crate::api::{self, ExistingResourcePolicy};
use crate::archive::{Entry, ItemKey};
use crate::kinds::{CLAIMS, CRDS, NAMESPACES, group};
use crate::restore::convert::{Conversion, successor};
use crate::restore::plan::{Item, Stage};
use crate::run::{Change, Outcome, Record};
use crate::threads::lock;

/// How long controllers get to catch up with a new namespace, quota or CRD.
const CATCH_UP: Duration = Duration::from_secs(30);

/// What became of an object.
#[derive(Debug, Default)]
pub(super) struct Done {
    pub(super) outcome: Outcome,
    pub(super) message: String,
    pub(super) changes: Vec<Change>,
    /// It has yet to be linked to some of its owners.
    pub(super) unlinked: bool,
}

impl Done {
    pub(super) fn new(outcome: Outcome, message: impl Display) -> Self {
        Self { outcome, message: format!("{message:#}"), ..Self::default() }
    }
}

impl Restorer {
    pub(super) async fn take_turn(&self, entry: &Entry, item: Item, pass: &Pass) -> Stage {
        let resource = successor(&entry.key.resource);
        let key = self.shaper.mapping.key(&ItemKey::new(resource, &entry.key.namespace, &entry.key.name));
        if let Some(why) = lock(&self.notes).stuck.get(&key.namespace) {
            return self.record(&key, Done::new(Outcome::Failed, format!("its namespace is not usable: {why}")));
        }
        let kind = self.target.kind(resource);
        let wanted = match self.shaper.shape(entry, kind.as_deref()) {
            Ok(wanted) => wanted,
            Err(error) => return self.record(&key, Done::new(Outcome::Failed, error)),
        };
        let wanted = match self.act(entry, wanted).await {
            Ok(wanted) => wanted,
            Err(done) => return self.record(&key, done),
        };
        self.hooks.note_selected(wanted.resource(), &wanted.object);
        let result = loop {
            let result = if kind.is_some() { self.settle(&wanted, item, pass).await } else { self.unserved(&wanted) };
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
            Ok(done) => self.record(&wanted.key, done),
            Err(_) if self.run.cancel.is_cancelled() => item.stage,
            Err(error) => self.refused(&wanted, error, pass),
        }
    }

    /// Ends the turn of an object that needs none, unless its namespace is on its way out.
    pub(super) fn pass_over(&self, same: Same) -> Option<Stage> {
        let is_stuck = lock(&self.notes).stuck.contains_key(&same.key.namespace);
        (!is_stuck).then(|| self.record(&same.key, self.unchanged(same.has_owners)))
    }

    fn unchanged(&self, has_owners: bool) -> Done {
        // Recreating its owner would leave it an orphan.
        let unlinked = self.policy == ExistingResourcePolicy::Recreate && has_owners;
        Done { unlinked, ..Done::new(Outcome::Unchanged, "") }
    }

    async fn settle(&self, wanted: &Wanted, item: Item, pass: &Pass) -> Result<Done> {
        let is_empty_namespace = !pass.round.is_retry() && self.is_new(&wanted.key.namespace);
        let live = match if is_empty_namespace { Presence::Absent } else { pass.listing.presence(wanted) } {
            Presence::Absent => None,
            Presence::Same => return Ok(self.unchanged(!wanted.owners.is_empty())),
            Presence::Unknown => self.target.get(wanted.address()).await?,
        };
        let live = match live {
            Some(live) if !live["metadata"]["deletionTimestamp"].is_null() => {
                if let Some(done) = self.leave_to_controller(wanted).await? {
                    return Ok(done);
                }
                if self.dry_run {
                    self.note_new(&wanted.key);
                    return Ok(Done::new(
                        Outcome::Created,
                        format!("not checked: it is being deleted, held by {}", holders(&live)),
                    ));
                }
                self.announce_wait(&format!("the old {} to go, held by {}", wanted.key, holders(&live)));
                self.run.until_cancelled(self.await_gone(wanted, &live, pass.started)).await?
            }
            other => other,
        };
        match live {
            Some(live) => self.existing(wanted, live, item, pass).await,
            None => self.missing(wanted, item, pass).await,
        }
    }

    fn unserved(&self, wanted: &Wanted) -> Result<Done> {
        let (resource, version) = (wanted.resource(), wanted.address().api_version);
        if self.dry_run && lock(&self.notes).new.contains(&ItemKey::new(CRDS, "", resource)) {
            return Ok(Done::new(Outcome::Created, "not checked: its CRD does not exist yet"));
        }
        if self.dry_run && self.servers.groups.contains(group(resource)) {
            return Ok(Done::new(Outcome::Created, "not checked: its APIService does not answer yet"));
        }
        if self.servers.groups.contains(group(resource)) || self.target.is_down(group(resource)) {
            bail!("`kubectl describe apiservice {}` says why its API is not served", api_service(wanted));
        }
        if group(resource) == api::GROUP {
            return Ok(Done::new(Outcome::Skipped, "Ark is not installed in this cluster"));
        }
        bail!(
            "the cluster serves no {resource}, and {version} cannot be converted to a type that it does serve; \
             install that API or its CRD, or leave the type out with --exclude-resources"
        )
    }

    /// Decides whether a refusal is the object's outcome, or whether it gets another turn.
    fn refused(&self, wanted: &Wanted, error: anyhow::Error, pass: &Pass) -> Stage {
        let stuck = error.is::<StillTerminating>();
        if stuck && wanted.resource() == NAMESPACES {
            lock(&self.notes).stuck.insert(wanted.key.name.clone(), "it is still being deleted".to_owned());
        }
        // Once workloads have been restored it is too late to fill a claim, and an empty one must not stand in.
        let too_late = wanted.resource() == CLAIMS && self.filler.should_have_data(&wanted.source);
        let hopeless = matches!(Refusal::of(&error), Refusal::Invalid | Refusal::UnknownFields | Refusal::PortTaken);
        let (silent, awaits) = self.silent_server(wanted, &error).unzip();
        let awaits = awaits == Some(true);
        if !(stuck || too_late || hopeless || matches!(pass.round, Round::Preview | Round::Last)) {
            lock(&self.notes).awaited.extend(silent.filter(|_| awaits));
            return if awaits { Stage::Awaiting } else { Stage::Blocked };
        }
        let error = match (silent, &wanted.conversion) {
            (Some(server), _) if awaits && pass.round == Round::Last => {
                let limit = self.run.settings.resource_timeout;
                error.context(format!(
                    "{server} did not answer within {limit} (--resource-timeout); restore again once it does"
                ))
            }
            (Some(server), _) => error.context(format!("{server} does not answer; restore again once it does")),
            (None, Conversion::Known { from } | Conversion::Relabelled { from }) if hopeless => {
                error.context(format!("it could not be converted from {from} to {}", wanted.address().api_version))
            }
            (None, _) => error,
        };
        self.record(&wanted.key, Done::new(Outcome::Failed, error))
    }

    /// The webhook's or aggregated API's server that did not answer, and whether this restore brings it back.
    fn silent_server(&self, wanted: &Wanted, error: &anyhow::Error) -> Option<(String, bool)> {
        if let Refusal::Unanswered { namespace, service } = Refusal::of(error) {
            return Some((format!("Service {namespace}/{service}"), self.servers.namespaces.contains(&namespace)));
        }
        let group = group(wanted.resource());
        let is_restored = self.servers.groups.contains(group);
        let is_silent = refusal::api(error).is_none_or(|error| matches!(error.code, 0 | 404 | 500..));
        (is_silent && (is_restored || self.target.is_down(group)))
            .then(|| (format!("APIService {}", api_service(wanted)), is_restored))
    }

    fn record(&self, key: &ItemKey, done: Done) -> Stage {
        let Done { outcome, message, changes, unlinked } = done;
        if outcome == Outcome::Failed && key.resource == CLAIMS {
            lock(&self.notes).failed_claims.push(key.clone());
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

    pub(super) fn warn(&self, wanted: &Wanted, message: impl Display) {
        self.run.report.item(&wanted.key, Outcome::Warning, message);
    }

    pub(super) async fn link_item(&self, entry: &Entry, pass: &Pass) -> Stage {
        let kind = self.target.kind(successor(&entry.key.resource));
        // It was shaped from the same bytes before it got this far.
        let Ok(wanted) = self.shaper.shape(entry, kind.as_deref()) else { return Stage::Done };
        let wanted = self.plugins.recall(wanted);
        match (self.link(&wanted).await, pass.round) {
            // Under `recreate`, an owner that is there now may yet be replaced.
            (Ok(true), Round::Links) if self.policy != ExistingResourcePolicy::Recreate => {}
            (_, Round::Links) => return Stage::Unlinked,
            (Ok(true), _) => {}
            (Ok(false), _) => {
                self.run.report.info(format!("{}: not linked to an owner that is not in the cluster", wanted.key))
            }
            (Err(error), _) => {
                self.run.report.item(&wanted.key, Outcome::Error, error.context("cannot link it to its owners"))
            }
        }
        Stage::Done
    }

    /// Whether the label on `live` is the one that this restore writes.
    pub(super) fn bears_label(wanted: &Wanted, live: &Value, label: &str) -> bool {
        live["metadata"]["labels"][label] == wanted.object["metadata"]["labels"][label]
    }
}

/// The name of the APIService behind an object: `VERSION.GROUP`.
fn api_service(wanted: &Wanted) -> String {
    let (group, version) = wanted.address().api_version.split_once('/').unwrap_or_default();
    format!("{version}.{group}")
}
