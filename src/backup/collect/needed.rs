//! Saves the objects that the selected ones need.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::Collector;
use crate::{
    archive::ItemKey,
    backup::related,
    cluster::{RawObject, ResourceType},
    run::Outcome,
};

const PARALLEL_GETS: usize = 8;

impl Collector<'_> {
    /// Nothing on a service account points at its cluster-wide grants, so all bindings are searched.
    pub(super) async fn save_account_bindings(&self, listed: &[ResourceType]) -> Result<()> {
        let Some(of) = self.discovery.get(related::CLUSTER_BINDINGS) else { return Ok(()) };
        let all_saved = listed.contains(of) && self.scope.selector.selects_all();
        if all_saved
            || !self.scope.allows_related(of)
            || !self.state.lock().await.saved_types.contains(related::ACCOUNTS)
        {
            return Ok(());
        }
        let take = |bindings: Vec<RawObject>| async {
            let mut state = self.state.lock().await;
            let mut granting = Vec::new();
            for binding in bindings {
                let key = ItemKey::new(related::CLUSTER_BINDINGS, "", &binding.name);
                let grants =
                    related::accounts_in(&binding.value()?).any(|account| state.decided.get(&account) == Some(&true));
                if grants && !related::is_in_every_cluster(&key, &binding) {
                    granting.push(binding);
                }
            }
            self.save(&mut state, of, granting).await
        };
        self.list(of, "", String::new(), take).await?.or_else(|error| self.unread(of.id(), error))
    }

    pub(super) async fn save_needed(&self) -> Result<()> {
        loop {
            let wave: Vec<_> = {
                let mut state = self.state.lock().await;
                std::mem::take(&mut state.needed)
                    .into_iter()
                    .filter(|(key, _)| !state.decided.contains_key(key))
                    .collect()
            };
            if wave.is_empty() {
                return Ok(());
            }
            let fetches = stream::iter(wave).map(|(key, by)| self.save_related(key, by));
            fetches.buffer_unordered(PARALLEL_GETS).try_collect::<()>().await?;
        }
    }

    async fn save_related(&self, key: ItemKey, by: ItemKey) -> Result<()> {
        let Some(of) = self.discovery.get(&key.resource).filter(|of| self.scope.allows_related(of)) else {
            return Ok(());
        };
        let found = self.get(of, &key.namespace, &key.name).await;
        let mut state = self.state.lock().await;
        match found {
            Ok(Some(object)) if related::is_in_every_cluster(&key, &object) => {}
            Ok(Some(object)) => self.save(&mut state, of, vec![object]).await?,
            Ok(None) if related::may_be_missing(&key) => {}
            Ok(None) => self.run.report.item(&key, Outcome::Warning, format!("{by} needs it, but it does not exist")),
            Err(error) => self.unread(format!("{key}, which {by} needs,"), error)?,
        }
        state.decided.entry(key).or_default();
        Ok(())
    }
}
