//! The actions of a restore.

use anyhow::{Result, ensure};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Duration, Instant};

use super::operations::{FIRST_PAUSE, LONGEST_PAUSE, Operations, Owner};
use super::{Action, check_object, key_of, take_annotation};
use crate::api::Restore;
use crate::archive::ItemKey;
use crate::cluster::Discovery;
use crate::plugin::{Instance, ItemRef, RestoreItemAction};
use crate::run::Run;

const MUST_INCLUDE: &str = "restore.velero.io/must-include-additional-items";

pub(crate) struct RestoreActions {
    actions: Vec<Action<dyn RestoreItemAction>>,
    operations: Operations,
    /// Objects are restored side by side, but actions are called one at a time.
    one_at_a_time: Mutex<()>,
    ready_limit: Duration,
}

impl RestoreActions {
    /// A dry run calls none, since nothing could tell an action to change nothing.
    pub(crate) async fn load(run: &Run, restore: &Restore, discovery: &Discovery) -> Result<Self> {
        let mut actions = Vec::new();
        // A plugin has Ark's rights, and does what the objects tell it.
        let plugins = if run.tenant.is_some() { Vec::new() } else { run.plugins().restore_actions().await?.found };
        for found in plugins {
            if restore.spec.dry_run {
                run.report.warn(format!("a dry run does not call plugin {}, so the restore may differ", found.name));
            } else {
                actions.push(Action::new(found.clone(), found.plugin.applies_to(), discovery).await?);
            }
        }
        let operations = Operations::new(run, serde_json::to_value(restore)?, restore.spec.item_operation_timeout);
        Ok(Self {
            actions,
            operations,
            one_at_a_time: Mutex::default(),
            ready_limit: run.settings.resource_timeout.get(),
        })
    }

    pub(crate) fn clear(&mut self) {
        self.actions.clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }

    pub(crate) fn applies(&self, key: &ItemKey, item: &Value) -> bool {
        self.actions.iter().any(|action| action.matcher.matches(key, item))
    }

    /// Gives the object to create, or else the name of the plugin that skips it.
    ///
    /// `bring` restores an additional item, even against the filters if told so, and says whether it is now there.
    pub(crate) async fn apply<'a>(
        &self,
        key: &ItemKey,
        mut item: Value,
        archived: &Value,
        bring: &(dyn Fn(ItemKey, bool) -> BoxFuture<'a, Result<bool>> + Sync),
    ) -> Result<Result<Value, String>> {
        for Action { instance, matcher } in &self.actions {
            if !matcher.matches(key, &item) {
                continue;
            }
            let guard = self.one_at_a_time.lock().await;
            let mut output = instance.call(instance.plugin.execute(item, archived, &self.operations.object)).await?;
            drop(guard);
            if let Some(id) = output.operation_id {
                self.operations.add(Owner::Restore(instance.clone()), id, key);
            }
            if output.skip {
                return Ok(Err(instance.name.clone()));
            }
            check_object(&instance.name, &output.item)?;
            let forced = take_annotation(&mut output.item, MUST_INCLUDE).is_some_and(|value| value == "true");
            let mut present = Vec::new();
            for additional in output.additional_items {
                if bring(key_of(&additional), forced).await? {
                    present.push(additional);
                }
            }
            if let Some(limit) = output.wait_for_items {
                self.await_ready(instance, &present, if limit.is_zero() { self.ready_limit } else { limit }).await?;
            }
            item = output.item;
        }
        Ok(Ok(item))
    }

    async fn await_ready(
        &self,
        action: &Instance<dyn RestoreItemAction>,
        items: &[ItemRef],
        limit: Duration,
    ) -> Result<()> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let guard = self.one_at_a_time.lock().await;
            if items.is_empty() || action.call(action.plugin.items_ready(items, &self.operations.object)).await? {
                return Ok(());
            }
            drop(guard);
            let left = limit.saturating_sub(started.elapsed());
            ensure!(!left.is_zero(), "the objects that plugin {} needs first were not ready in {limit:?}", action.name);
            tokio::time::sleep(pause.min(left)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(crate) async fn await_operations(&self) {
        self.operations.wait().await;
    }

    /// Cancels the operations that have not ended.
    pub(crate) async fn abandon(&self) {
        self.operations.abandon().await;
    }
}
