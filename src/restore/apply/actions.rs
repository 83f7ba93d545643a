//! Plugins' actions in a restore. They have effects of their own, so each object is shown to them once, however many
//! turns it takes to create it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::time::Instant;

use super::Restorer;
use super::item::Done;
use super::pass::{Pass, Round};
use super::shape::Wanted;
use crate::action::RestoreActions;
use crate::api::Restore;
use crate::archive::{Entry, ItemKey};
use crate::cluster::Discovery;
use crate::json::{self, text};
use crate::kinds::{CLAIMS, VOLUMES};
use crate::restore::convert::successor;
use crate::restore::object::skip;
use crate::restore::plan::{Item, Selection, Stage};
use crate::run::{Outcome, Run};
use crate::threads::lock;
use crate::volume::Disks;

pub(in crate::restore) struct Plugins {
    actions: RestoreActions,
    pub(super) disks: Disks,
    /// How long a new disk may take.
    pub(super) disk_limit: Duration,
    selection: Arc<Selection>,
    /// What the actions made of objects that will have another turn. Both maps go by the archive's names.
    acted: Mutex<HashMap<ItemKey, Value>>,
    /// Objects that are having their turn, and those that had it early because an action asked for them.
    turns: Mutex<HashMap<ItemKey, Stage>>,
    claims_closed: AtomicBool,
}

impl Plugins {
    pub(in crate::restore) async fn load(
        run: &Run,
        restore: &Restore,
        discovery: &Discovery,
        selection: Arc<Selection>,
    ) -> Result<Self> {
        Ok(Self {
            actions: RestoreActions::load(run, restore, discovery).await?,
            disks: Disks::new(run.plugins(), &run.cluster),
            disk_limit: crate::restore::spec::item_operation_timeout(&restore.spec).get(),
            selection,
            acted: Mutex::default(),
            turns: Mutex::default(),
            claims_closed: AtomicBool::new(false),
        })
    }

    pub(super) fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// From here on, a new claim would not be filled.
    pub(super) fn close_claims(&self) {
        self.claims_closed.store(true, Ordering::Relaxed);
    }

    /// The object as the actions left it, under the name that they gave it.
    pub(super) fn recall(&self, mut wanted: Wanted) -> Wanted {
        if let Some(object) = lock(&self.acted).get(&wanted.source) {
            adopt(&mut wanted, object.clone());
        }
        wanted
    }

    /// Whether the object's turn is the caller's to take.
    fn claim_turn(&self, source: &ItemKey) -> Result<(), Stage> {
        let mut turns = lock(&self.turns);
        turns.get(source).map_or(Ok(()), |stage| Err(*stage))?;
        turns.insert(source.clone(), Stage::Done);
        Ok(())
    }
}

fn adopt(wanted: &mut Wanted, object: Value) {
    wanted.key.name = json::name(&object).to_owned();
    if !wanted.key.namespace.is_empty() && !text(&object, "metadata/namespace").is_empty() {
        wanted.key.namespace = text(&object, "metadata/namespace").to_owned();
    }
    wanted.object = object;
}

fn source_of(key: &ItemKey) -> ItemKey {
    ItemKey::new(successor(&key.resource), &key.namespace, &key.name)
}

impl Restorer {
    pub(super) async fn restore_item(&self, entry: &Entry, item: Item, pass: &Pass) -> Stage {
        if !self.plugins.has_actions() {
            return self.take_turn(entry, item, pass).await;
        }
        let source = source_of(&entry.key);
        if let Err(stage) = self.plugins.claim_turn(&source) {
            self.run.progress.add_restored(1);
            return stage;
        }
        let stage = Box::pin(self.take_turn(entry, item, pass)).await;
        lock(&self.plugins.turns).remove(&source);
        // A volume may yet be the pattern for one with a new disk.
        if stage == Stage::Done && source.resource != VOLUMES {
            lock(&self.plugins.acted).remove(&source);
        }
        stage
    }

    /// The error is the object's outcome.
    pub(super) async fn act(&self, entry: &Entry, mut wanted: Wanted) -> Result<Wanted, Done> {
        let Plugins { actions, acted, .. } = &self.plugins;
        if !actions.applies(&wanted.key, &wanted.object) || lock(acted).contains_key(&wanted.source) {
            return Ok(self.plugins.recall(wanted));
        }
        let archived = crate::json::parse(&entry.json).unwrap_or_default();
        let (item, by) = (wanted.object.take(), &wanted.key);
        let bring = |key, forced| self.bring(key, forced, by);
        let applied = Box::pin(actions.apply(by, item, &archived, &bring)).await;
        let object = applied.map_err(|error| Done::new(Outcome::Failed, error))?;
        let object = object.map_err(|plugin| Done::new(Outcome::Skipped, format!("plugin {plugin} skips it")))?;
        lock(acted).insert(wanted.source.clone(), object.clone());
        adopt(&mut wanted, object);
        Ok(wanted)
    }

    /// Restores an object that an action wants before `by`, and says whether it is there or on its way.
    fn bring<'a>(&'a self, key: ItemKey, forced: bool, by: &'a ItemKey) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (source, report) = (source_of(&key), &self.run.report);
            let target = self.shaper.mapping.key(&source);
            if self.target.kind(&source.resource).is_some() && self.target.find(&target).await?.is_some() {
                return Ok(true);
            }
            if !forced && !self.plugins.selection.allows(&source) {
                report.info(format!("{target}: a plugin wants it before {by}, but the filters leave it out"));
                return Ok(false);
            }
            let Some(entry) = self.entry(key).await? else {
                report.item(
                    &target,
                    Outcome::Warning,
                    format!("a plugin wants it before {by}, but it is not in the backup"),
                );
                return Ok(false);
            };
            let object = crate::json::parse(&entry.json)?;
            let never =
                skip::arks_own(&source, &object, &self.run.namespace).or_else(|| skip::object(&source, &object));
            if let Some(reason) = never {
                report.info(format!("{target}: a plugin wants it before {by}, but {reason}"));
                return Ok(false);
            }
            let has_data = source.resource == CLAIMS && self.filler.has_data(&source.namespace, &source.name);
            ensure!(
                !(has_data && self.plugins.claims_closed.load(Ordering::Relaxed)),
                "a plugin wants {target} first, and it is too late to restore that claim's data; select the claim too"
            );
            self.restore_early(&entry, &source, &target).await
        })
    }

    async fn restore_early(&self, entry: &Entry, source: &ItemKey, target: &ItemKey) -> Result<bool> {
        // Waiting for one that is under way could close a circle.
        if self.plugins.claim_turn(source).is_err() {
            return Ok(true);
        }
        self.run.progress.add_total(1);
        let pass = Pass { round: Round::Last, started: Instant::now(), listing: Arc::default() };
        let stage = self.take_turn(entry, Item { stage: Stage::Due, dependency: true, needed: true }, &pass).await;
        lock(&self.plugins.turns).insert(source.clone(), stage);
        Ok(self.target.find(target).await.is_ok_and(|found| found.is_some()))
    }

    /// Waits for the actions' operations, or cancels them if the restore has failed or is stopped.
    pub(super) async fn finish_operations(&self, restored: bool) {
        if restored {
            self.run.cancel.run_until_cancelled(self.plugins.actions.await_operations()).await;
        }
        self.plugins.actions.abandon().await;
    }
}
