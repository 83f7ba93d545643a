//! Plugins' actions in a restore. They have effects of their own, so each object is shown to them once, however many
//! tries it takes to create it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::desired_object::Desired;
use super::item_result::ItemResult;
use super::pass::{Pass, Round};
use super::plugins::{Plugins, adopt};
use super::restorer::Restorer;
use crate::archive::{Entry, ItemKey};
use crate::kinds::{PVCS, PVS};
use crate::restore::plan::{Item, Stage};
use crate::restore::rules::api_versions::successor;
use crate::restore::rules::skip;
use crate::run::Outcome;
use crate::threads::lock;

fn source_of(key: &ItemKey) -> ItemKey {
    ItemKey::new(successor(&key.resource), &key.namespace, &key.name)
}

impl Restorer {
    pub(super) async fn restore_item(&self, entry: &Entry, item: Item, pass: &Pass) -> Stage {
        if !self.plugins.has_actions() {
            return self.process_item(entry, item, pass).await;
        }
        let source = source_of(&entry.key);
        if let Err(stage) = self.plugins.reserve(&source) {
            self.run.progress.add_restored(1);
            return stage;
        }
        let stage = Box::pin(self.process_item(entry, item, pass)).await;
        lock(&self.plugins.reserved).remove(&source);
        // A volume may yet be the pattern for one with a new disk.
        if stage == Stage::Done && source.resource != PVS {
            lock(&self.plugins.action_outputs).remove(&source);
        }
        stage
    }

    /// The error is the object's outcome.
    pub(super) async fn act(&self, entry: &Entry, mut desired: Desired) -> Result<Desired, ItemResult> {
        let Plugins { actions, action_outputs, .. } = &self.plugins;
        if !actions.applies(&desired.key, &desired.object) || lock(action_outputs).contains_key(&desired.source) {
            return Ok(self.plugins.recall(desired));
        }
        let archived = crate::json::parse(&entry.json).unwrap_or_default();
        let (item, by) = (desired.object.take(), &desired.key);
        let bring = |key, forced| self.bring(key, forced, by);
        let applied = Box::pin(actions.apply(by, item, &archived, &bring)).await;
        let object = applied.map_err(|error| ItemResult::new(Outcome::Failed, error))?;
        let object = object.map_err(|plugin| ItemResult::new(Outcome::Skipped, format!("plugin {plugin} skips it")))?;
        lock(action_outputs).insert(desired.source.clone(), object.clone());
        adopt(&mut desired, object);
        Ok(desired)
    }

    /// Restores an object that an action wants before `by`, and says whether it is there or on its way.
    fn bring<'a>(&'a self, key: ItemKey, forced: bool, by: &'a ItemKey) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (source, report) = (source_of(&key), &self.run.report);
            let target = self.transformer.mapping.key(&source);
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
            let has_data = source.resource == PVCS && self.filler.has_data(&source.namespace, &source.name);
            ensure!(
                !(has_data && self.plugins.pvcs_closed.load(Ordering::Relaxed)),
                "a plugin wants {target} first, and it is too late to restore that PVC's data; select the PVC too"
            );
            self.restore_early(&entry, &source, &target).await
        })
    }

    async fn restore_early(&self, entry: &Entry, source: &ItemKey, target: &ItemKey) -> Result<bool> {
        // Waiting for one that is under way could deadlock.
        if self.plugins.reserve(source).is_err() {
            return Ok(true);
        }
        self.run.progress.add_total(1);
        let pass = Pass { round: Round::Last, started: Instant::now(), listing: Arc::default() };
        let stage = self.process_item(entry, Item { stage: Stage::Due, dependency: true, needed: true }, &pass).await;
        lock(&self.plugins.reserved).insert(source.clone(), stage);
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
