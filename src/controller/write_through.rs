//! API requests whose responses go straight into the cache, so that it never lags behind the controller's own writes.

use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use kube::core::DeserializeGuard;
use serde::Serialize;

use super::context::Context;
use super::summary::Summarize;
use crate::cluster::{Api, ApiError, Patch};

type Result<T> = std::result::Result<T, ApiError>;

impl Context {
    fn api<K: Summarize>(&self) -> Api<K> {
        self.cluster.api(&self.namespace)
    }

    pub async fn read<K: Summarize>(&mut self, name: &str) -> Result<Option<K>> {
        let object = self.api::<K>().get(name).await?;
        match &object {
            Some(object) => self.remember(object),
            None => self.forget(&K::KIND.named(name)),
        }
        Ok(object)
    }

    /// Reads a custom resource. A malformed one counts as absent: its own reconcile reports it.
    pub async fn read_valid<K: Summarize>(&mut self, name: &str) -> Result<Option<K>> {
        Ok(self.read::<DeserializeGuard<K>>(name).await?.and_then(|object| object.0.ok()))
    }

    /// Brings the cached objects that match a label selector up to date, ahead of their watch.
    pub async fn refresh<K: Summarize>(&mut self, selector: &str) -> Result<()> {
        self.api::<K>().list(selector).await?.iter().for_each(|object| self.remember(object));
        Ok(())
    }

    /// Returns false if the name is taken. Names are derived from their cause, so a repeat creates nothing.
    pub async fn create<K: Summarize + Serialize>(&mut self, object: &K) -> Result<bool> {
        match self.api().create(object).await {
            Ok(created) => {
                self.remember(&created);
                Ok(true)
            }
            Err(error) if error.is_already_exists() => self.read_valid::<K>(&object.name_any()).await.map(|_| false),
            Err(error) => Err(error),
        }
    }

    /// Writes what `edit` changes, if anything, and replaces `object` with the result.
    pub async fn patch<K: Summarize + Serialize>(
        &mut self,
        object: &mut K,
        how: Patch,
        edit: impl FnOnce(&mut K),
    ) -> Result<()> {
        *object = self.api().patch_with(object, how, edit).await?;
        self.remember(object);
        Ok(())
    }

    /// Changes metadata or spec. Fails with a conflict unless `object` is current.
    pub async fn update<K: Summarize + Serialize>(&mut self, object: &mut K, edit: impl FnOnce(&mut K)) -> Result<()> {
        self.patch(object, Patch::OBJECT.if_unchanged(), edit).await
    }

    /// Changes the status. Fails with a conflict unless `object` is current.
    pub async fn update_status<K: Summarize + Serialize>(
        &mut self,
        object: &mut K,
        edit: impl FnOnce(&mut K),
    ) -> Result<()> {
        self.patch(object, Patch::STATUS.if_unchanged(), edit).await
    }

    /// Deletes the object that the cache knows by this name, and never a newer one.
    pub async fn delete<K: Summarize>(&self, name: &str) -> Result<()> {
        let Some(entry) = self.cache.get(&K::KIND.named(name)) else { return Ok(()) };
        let preconditions = Preconditions { uid: Some(entry.uid.clone()), resource_version: None };
        // Jobs orphan their pods unless told otherwise.
        self.api::<K>().delete_with(name, &DeleteParams::background().preconditions(preconditions)).await
    }
}
