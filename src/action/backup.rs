//! The actions of a backup.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::operations::{Operations, Owner};
use super::{Action, check_object, key_of, take_annotation};
use crate::api::Backup;
use crate::archive::ItemKey;
use crate::cluster::Discovery;
use crate::plugin::BackupItemAction;
use crate::run::Run;

const SKIP: &str = "velero.io/skip-from-backup";
const MUST_INCLUDE: &str = "backup.velero.io/must-include-additional-items";

pub(crate) struct BackupActions {
    actions: Vec<Action<dyn BackupItemAction>>,
    operations: Operations,
}

/// What the actions made of one object.
#[derive(Default)]
pub(crate) struct ActionResult {
    pub item: Value,
    /// The plugin that wants it left out.
    pub skipped_by: Option<String>,
    /// Objects to save too, and whether even against the backup's filters.
    pub additional: Vec<(ItemKey, bool)>,
    /// Objects to save only once the operations have ended. It may be among them.
    pub later: Vec<ItemKey>,
}

impl BackupActions {
    pub(crate) async fn load(run: &Run, backup: &Backup, discovery: &Discovery) -> Result<Self> {
        let operations = Operations::new(run, serde_json::to_value(backup)?, backup.spec.item_operation_timeout);
        // A plugin has Ark's rights, and does what the objects tell it.
        if run.tenant.is_some() {
            return Ok(Self { actions: Vec::new(), operations });
        }
        let plugins = run.plugins().backup_actions().await?;
        for (name, kind) in &plugins.unsupported {
            run.report.warn(format!("plugin {name} is not called: Ark has no {kind} plugins"));
        }
        let mut actions = Vec::new();
        for found in plugins.found {
            actions.push(Action::new(found.clone(), found.plugin.applies_to(), discovery).await?);
        }
        Ok(Self { actions, operations })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }

    /// Whether it is worth parsing the object.
    pub(crate) fn may_apply(&self, key: &ItemKey) -> bool {
        self.actions.iter().any(|action| action.matcher.covers(key))
    }

    /// `finalizing` is for objects that are read after the operations, when no new one may start.
    pub(crate) async fn apply(&self, key: &ItemKey, item: Value, finalizing: bool) -> Result<ActionResult> {
        let mut backup = self.operations.object.clone();
        if finalizing {
            // Plugins tell the second visit from the first by this phase.
            backup["status"]["phase"] = "Finalizing".into();
        }
        let mut result = ActionResult { item, ..ActionResult::default() };
        for Action { instance, matcher } in &self.actions {
            if !matcher.matches(key, &result.item) {
                continue;
            }
            let plugin = &instance.name;
            let mut output = instance.call(instance.plugin.execute(result.item.take(), &backup)).await?;
            if let Some(id) = output.operation_id {
                self.operations.add(Owner::Backup(instance.clone()), id, key);
                ensure!(!finalizing, "plugin {plugin} started an operation after the backup had waited for them all");
                result.later.extend(output.post_operation_items.iter().map(key_of));
            }
            check_object(plugin, &output.item)?;
            let metadata = &output.item["metadata"];
            let same = metadata["name"] == *key.name && metadata["namespace"].as_str().unwrap_or("") == key.namespace;
            ensure!(same, "plugin {plugin} changed its name or namespace, which only a restore action may do");
            if take_annotation(&mut output.item, SKIP).is_some() {
                return Ok(ActionResult { skipped_by: Some(plugin.clone()), ..result });
            }
            let forced = take_annotation(&mut output.item, MUST_INCLUDE).is_some_and(|value| value == "true");
            result.additional.extend(output.additional_items.iter().map(|item| (key_of(item), forced || finalizing)));
            result.item = output.item;
        }
        Ok(result)
    }

    pub(crate) async fn await_operations(&self) {
        self.operations.wait().await;
    }

    /// Cancels the operations that have not ended.
    pub(crate) async fn abandon(&self) {
        self.operations.abandon().await;
    }
}
