//! What plugins' actions do to a backup: they change objects, ask for others, and hold some back.
//!
//! The archive has each object once. So one that an operation will change is not saved until that has ended.

use anyhow::Result;

use super::collector::{Collector, State, failed};
use crate::{action::ActionResult, archive::ItemKey, cluster::RawObject, run::Outcome};

impl Collector<'_> {
    pub(super) async fn act(
        &self,
        state: &mut State<'_>,
        key: &ItemKey,
        object: RawObject,
    ) -> Result<RawObject, (Outcome, String)> {
        let result = self.actions.apply(key, object.value().map_err(failed)?, state.plugin_items.finalizing).await;
        let ActionResult { item, skipped_by, additional, later } = result.map_err(failed)?;
        for (other, forced) in additional {
            if forced || self.filters_allow(state, &other) {
                state.plugin_items.now.entry(other).or_insert_with(|| key.clone());
            } else {
                self.run.report.info(format!("{other}: a plugin wants it with {key}, but the filters leave it out"));
            }
        }
        for other in later {
            if state.decided.get(&other) == Some(&true) {
                let message = format!("it was saved before the operation on {key} had ended, and may lack its result");
                self.run.report.item(&other, Outcome::Warning, message);
            } else {
                state.decided.remove(&other);
                state.plugin_items.later.insert(other, key.clone());
            }
        }
        match skipped_by {
            Some(plugin) => Err((Outcome::Skipped, format!("plugin {plugin} leaves it out"))),
            None => Ok(object.changed_to(&item)),
        }
    }

    /// An unknown type passes, so that it is reported when it is looked for.
    fn filters_allow(&self, state: &State<'_>, key: &ItemKey) -> bool {
        self.discovery.resolve(&key.resource).is_none_or(|of| self.scope.allows_related(of))
            && (key.namespace.is_empty() || state.namespaces.covers(&self.scope, &key.namespace))
    }

    /// Saves what actions have asked for, waits for their operations, and saves what was held back for those.
    pub(super) async fn save_plugin_items(&self) -> Result<()> {
        self.save_additional().await?;
        self.actions.await_operations().await;
        {
            let plugin_items = &mut self.state.lock().await.plugin_items;
            (plugin_items.now, plugin_items.finalizing) = (std::mem::take(&mut plugin_items.later), true);
        }
        self.save_additional().await?;
        self.state.lock().await.plugin_items.finalizing = false;
        Ok(())
    }

    async fn save_additional(&self) -> Result<()> {
        loop {
            let wave = std::mem::take(&mut self.state.lock().await.plugin_items.now);
            if wave.is_empty() {
                return Ok(());
            }
            for (key, by) in wave {
                self.save_live(&key, &by).await?;
            }
            self.save_needed().await?;
        }
    }

    /// Not read at the backup's point in time, since the action may have only just made it.
    async fn save_live(&self, key: &ItemKey, by: &ItemKey) -> Result<()> {
        if self.state.lock().await.decided.contains_key(key) {
            return Ok(());
        }
        let of = self.discovery.resolve(&key.resource);
        let Some(of) = of.filter(|of| of.namespaced != key.namespace.is_empty() && !key.name.is_empty()) else {
            self.run.report.item(
                key,
                Outcome::Failed,
                format!("a plugin wants it with {by}, but no object can have that address"),
            );
            return Ok(());
        };
        let found = self.run.workloads.get_raw(of, &key.namespace, &key.name).await;
        match found.and_then(|json| json.map(|json| RawObject::parse(of, &json)).transpose()) {
            Ok(Some(object)) => self.save(&mut *self.state.lock().await, of, vec![object]).await,
            Ok(None) => {
                self.run.report.item(
                    key,
                    Outcome::Warning,
                    format!("a plugin wants it with {by}, but it does not exist"),
                );
                Ok(())
            }
            Err(error) => self.report_read_error(format!("{key}, which a plugin wants with {by},"), error),
        }
    }
}
