//! The actions of a deletion.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Action;
use crate::api::Backup;
use crate::archive::Reader;
use crate::cluster::{Cluster, Discovery};
use crate::plugin::{DeleteItemAction, Host};

/// How many failures an error spells out.
const FAILURES_SHOWN: usize = 3;

pub(crate) struct DeleteActions(Vec<Action<dyn DeleteItemAction>>);

impl DeleteActions {
    /// Without a cluster, short names of types do not resolve.
    pub(crate) async fn load(host: &Host, cluster: Option<&Cluster>) -> Result<Self> {
        let found = host.delete_actions().await?.found;
        let discovery = match cluster.filter(|_| !found.is_empty()) {
            Some(cluster) => cluster.discover().await?,
            None => Discovery::default(),
        };
        let mut actions = Vec::new();
        for found in found {
            actions.push(Action::new(found.clone(), found.plugin.applies_to(), &discovery).await?);
        }
        Ok(Self(actions))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Shows each archived object to the actions that apply to it. One failure does not stop the rest.
    pub(crate) async fn apply(&self, backup: &Backup, archive: Reader) -> Result<()> {
        let mut resources: Vec<_> = archive.resources().into_iter().map(|(resource, _)| resource).collect();
        resources.retain(|resource| self.0.iter().any(|action| action.matcher.resources.allows(resource)));
        let (sender, mut entries) = tokio::sync::mpsc::channel(4);
        let reading = tokio::task::spawn_blocking(move || {
            let mut all = resources.iter().flat_map(|resource| archive.entries(resource));
            all.try_for_each(|entry| sender.blocking_send(entry).ok());
        });
        let (backup, mut failures) = (serde_json::to_value(backup)?, Vec::new());
        while let Some(entry) = entries.recv().await.transpose()? {
            let key = &entry.key;
            let item: Value = crate::json::parse(&entry.json).with_context(|| format!("{key} is not JSON"))?;
            for Action { instance, matcher } in &self.0 {
                if matcher.matches(key, &item)
                    && let Err(error) = instance.call(instance.plugin.execute(item.clone(), &backup)).await
                {
                    failures.push(format!("{key}: {error:#}"));
                }
            }
        }
        reading.await?;
        let count = failures.len();
        failures.truncate(FAILURES_SHOWN);
        ensure!(count == 0, "{count} calls of delete actions failed, among them: {}", failures.join("; "));
        Ok(())
    }
}
