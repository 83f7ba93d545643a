//! Saves the objects that the selected ones need.

use std::collections::HashSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::collector::Collector;
use crate::{
    archive::ItemKey,
    cluster::{RawObject, ResourceType},
    kinds::{CLUSTER_ROLE_BINDINGS, SERVICE_ACCOUNTS},
    related,
    run::Outcome,
};

const PARALLEL_GETS: usize = 8;

impl Collector<'_> {
    /// Nothing on a service account points at its cluster-wide grants, so all bindings are searched.
    pub(super) async fn save_account_bindings(&self, listed: &[ResourceType]) -> Result<()> {
        let Some(of) = self.discovery.get(CLUSTER_ROLE_BINDINGS) else { return Ok(()) };
        let all_saved = listed.contains(of) && self.scope.selector.selects_all();
        if all_saved
            || !self.scope.allows_related(of)
            || !self.state.lock().await.saved_types.contains(SERVICE_ACCOUNTS)
        {
            return Ok(());
        }
        let accounts: HashSet<_> = {
            let state = self.state.lock().await;
            let saved = state.decided.iter().filter(|(key, saved)| key.resource == SERVICE_ACCOUNTS && **saved);
            saved.flat_map(|(key, _)| related::pattern_of(key).into_iter().chain([key.clone()])).collect()
        };
        let take = |bindings: Vec<RawObject>| async {
            let mut state = self.state.lock().await;
            let mut granting = Vec::new();
            for binding in bindings {
                let key = ItemKey::new(CLUSTER_ROLE_BINDINGS, "", &binding.name);
                let grants = related::accounts_in(&binding.value()?).any(|account| accounts.contains(&account));
                if grants && !related::is_in_every_cluster(&key, &binding.labels) {
                    granting.push(binding);
                }
            }
            self.save(&mut state, of, granting).await
        };
        self.list(of, "", String::new(), take).await?.or_else(|error| self.report_read_error(of.id(), error))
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
        if self.run.tenant.as_ref().is_some_and(|tenancy| tenancy.owner.namespace != key.namespace) {
            return Ok(());
        }
        if related::is_pattern(&key) {
            return self.expand(of, key, by).await;
        }
        let found = self.get(of, &key.namespace, &key.name).await;
        let mut state = self.state.lock().await;
        match found {
            Ok(Some(object)) if related::is_in_every_cluster(&key, &object.labels) => {}
            Ok(Some(mut object)) => {
                if object.deleting && related::outlives_deletion(&key.resource) {
                    let message = format!("it is being deleted, and was saved because {by} still uses it");
                    self.run.report.item(&key, Outcome::Warning, message);
                    object.deleting = false;
                }
                self.save(&mut state, of, vec![object]).await?;
            }
            Ok(None) if related::may_be_missing(&key, &by) => {}
            Ok(None) => self.run.report.item(&key, Outcome::Warning, format!("{by} needs it, but it does not exist")),
            Err(error) => self.report_read_error(format!("{key}, which {by} needs,"), error)?,
        }
        state.decided.entry(key).or_default();
        Ok(())
    }

    /// Notes the objects that a pattern stands for as needed.
    async fn expand(&self, of: &ResourceType, pattern: ItemKey, by: ItemKey) -> Result<()> {
        let note = async |keys: Vec<ItemKey>| {
            let matching = keys.into_iter().filter(|key| related::pattern_of(key).as_ref() == Some(&pattern));
            self.state.lock().await.needed.extend(matching.map(|key| (key, by.clone())));
            Ok(())
        };
        if self.scope.selector.selects_all() && self.scope.types(&self.discovery).contains(of) {
            let set_aside = self.state.lock().await.deleting.iter().cloned().collect();
            return note(set_aside).await;
        }
        let key = |object: RawObject| ItemKey::new(&pattern.resource, object.namespace, object.name);
        let listed = self.list(of, &pattern.namespace, String::new(), |page| note(page.into_iter().map(key).collect()));
        listed.await?.or_else(|error| self.report_read_error(format!("the {} of {by}", of.plural), error))
    }

    pub(super) async fn report_deleting(&self) {
        let state = self.state.lock().await;
        for key in state.deleting.iter().filter(|key| state.decided.get(key) != Some(&true)) {
            self.run.report.item(key, Outcome::Skipped, "it is being deleted");
        }
    }
}
