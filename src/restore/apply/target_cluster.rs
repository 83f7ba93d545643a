//! The cluster that is restored into, addressed by item keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use http::Method;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};

use crate::archive::ItemKey;
use crate::cluster::{ApiError, Cluster, Discovery, ListOptions, Lister, ResourceType, WriteOptions};
use crate::json::{as_go_writes, text};
use crate::kinds::holds_raw_json;
use crate::restore::rules::api_versions::successor;
use crate::restore::rules::managed_fields::MANAGER;
use crate::threads::lock;

/// A real write, under Ark's own name.
pub(super) const WRITE: WriteOptions<'static> = WriteOptions { dry_run: false, field_manager: MANAGER, strict: false };
/// The same write, checked by the API server and its admission but not stored.
pub(super) const DRY_RUN: WriteOptions<'static> = WriteOptions { dry_run: true, ..WRITE };

/// A type that the target serves.
#[derive(Debug)]
pub(super) struct Kind {
    pub(super) resource: String,
    pub(super) kind: String,
    pub(super) namespaced: bool,
    /// Its `apiVersion`s, the preferred one first.
    pub(super) served: Vec<String>,
    versions: Vec<ResourceType>,
}

/// An object, and the version to read or write it in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Address<'a> {
    pub(super) api_version: &'a str,
    pub(super) key: &'a ItemKey,
}

pub(in crate::restore) struct Target {
    cluster: Cluster,
    kinds: Mutex<HashMap<String, Arc<Kind>>>,
    /// The aggregated APIs that do not respond, as group and version.
    down: Mutex<Vec<(String, String)>>,
}

fn index(discovery: &Discovery) -> HashMap<String, Arc<Kind>> {
    let kinds = discovery.types().map(|best| {
        let resource = best.id();
        let versions: Vec<_> = discovery.versions(&resource).cloned().collect();
        let served = versions.iter().map(ResourceType::api_version).collect();
        (
            resource.clone(),
            Arc::new(Kind { resource, kind: best.kind.clone(), namespaced: best.namespaced, served, versions }),
        )
    });
    kinds.collect()
}

/// When a patched object cannot be decoded, the API server quotes all of it, a Secret's values included.
fn without_quoted_object(mut error: ApiError) -> ApiError {
    if let Some((_, quoted)) = error.message.split_once("patch: Invalid value: ") {
        let cause = quoted.rsplit_once("}\": ").map_or("it cannot be decoded", |(_, cause)| cause);
        error.message = format!("the patched object is not valid: {cause}");
    }
    error
}

impl Target {
    pub(in crate::restore) fn new(cluster: Cluster, discovery: &Discovery) -> Self {
        Self { cluster, kinds: Mutex::new(index(discovery)), down: Mutex::new(discovery.down.clone()) }
    }

    pub(super) async fn rediscover(&self) -> Result<()> {
        let discovery = self.cluster.discover().await.context("cannot discover the cluster's types")?;
        *lock(&self.kinds) = index(&discovery);
        *lock(&self.down) = discovery.down;
        Ok(())
    }

    pub(super) fn is_down(&self, group: &str) -> bool {
        lock(&self.down).iter().any(|(down, _)| down == group)
    }

    pub(super) fn kind(&self, resource: &str) -> Option<Arc<Kind>> {
        lock(&self.kinds).get(resource).cloned()
    }

    /// The type that an owner reference points at. An old one may name the group that the type has since left.
    pub(super) fn kind_of_reference(&self, reference: &Value) -> Option<Arc<Kind>> {
        let group = text(reference, "apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
        let is_in_group = |served: &ResourceType| {
            served.group == group || successor(&format!("{}.{group}", served.plural)) == served.id()
        };
        let is_it = |kind: &&Arc<Kind>| reference["kind"] == kind.kind && kind.versions.iter().any(is_in_group);
        lock(&self.kinds).values().find(is_it).cloned()
    }

    /// The type at `api_version` if that is served, and else at the preferred version.
    fn resolve(&self, resource: &str, api_version: &str) -> Result<ResourceType> {
        let version = self.kind(resource).and_then(|kind| {
            let index = kind.served.iter().position(|served| served == api_version);
            kind.versions.get(index.unwrap_or_default()).cloned()
        });
        version.with_context(|| format!("the cluster does not serve {resource}"))
    }

    pub(super) async fn get(&self, at: Address<'_>) -> Result<Option<Value>> {
        let of = self.resolve(&at.key.resource, at.api_version)?;
        Ok(self.cluster.get(&of, &at.key.namespace, &at.key.name).await?)
    }

    /// Reads an object in the preferred version.
    pub(super) async fn find(&self, key: &ItemKey) -> Result<Option<Value>> {
        self.get(Address { api_version: "", key }).await
    }

    pub(super) fn list(&self, resource: &str, api_version: &str, namespace: &str) -> Result<Lister> {
        Ok(self.cluster.list(&self.resolve(resource, api_version)?, namespace, ListOptions::default()))
    }

    pub(super) async fn create(&self, at: Address<'_>, object: &Value, options: WriteOptions<'_>) -> Result<Value> {
        let of = self.resolve(&at.key.resource, at.api_version)?;
        if !holds_raw_json(&at.key.resource) {
            return Ok(self.cluster.create(&of, &at.key.namespace, object, options).await?);
        }
        let path = of.path(&at.key.namespace, "") + &options.query();
        let response = self.cluster.send(Method::POST, &path, "application/json", as_go_writes(object)).await?;
        crate::json::parse(&response).context("the API server's response is not JSON")
    }

    pub(super) async fn patch(&self, at: Address<'_>, patch: &Value, options: WriteOptions<'_>) -> Result<Value> {
        let of = self.resolve(&at.key.resource, at.api_version)?;
        let patched = self.cluster.patch(&of, &at.key.namespace, &at.key.name, patch, options).await;
        Ok(patched.map_err(without_quoted_object)?)
    }

    /// Sets the members at these JSON pointers to null, which a merge patch would read as their removal.
    pub(super) async fn set_nulls(&self, at: Address<'_>, pointers: &[String], dry_run: bool) -> Result<Value> {
        let query = WriteOptions { dry_run, ..WRITE }.query();
        let path = self.resolve(&at.key.resource, at.api_version)?.path(&at.key.namespace, &at.key.name) + &query;
        let patch: Value =
            pointers.iter().map(|pointer| json!({"op": "add", "path": pointer, "value": null})).collect();
        let response =
            self.cluster.send(Method::PATCH, &path, "application/json-patch+json", patch.to_string()).await?;
        crate::json::parse(&response).context("the API server's response is not JSON")
    }

    /// A merge patch carries no resource version, so it cannot conflict with the object's controller.
    pub(super) async fn patch_status(&self, at: Address<'_>, status: &Value) -> Result<()> {
        let of = self.resolve(&at.key.resource, at.api_version)?;
        let subresource = if of.has_status { "/status" } else { "" };
        let path = of.path(&at.key.namespace, &at.key.name) + subresource + &WRITE.query();
        self.cluster
            .send(Method::PATCH, &path, "application/merge-patch+json", json!({"status": status}).to_string())
            .await?;
        Ok(())
    }

    /// Deletes the object that has `uid`, and no later one of the same name.
    pub(super) async fn delete(&self, at: Address<'_>, uid: &str, with_dependents: bool, dry_run: bool) -> Result<()> {
        let api = self.cluster.dynamic_api(self.resolve(&at.key.resource, at.api_version)?, &at.key.namespace);
        let params = DeleteParams {
            dry_run,
            preconditions: Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None }),
            ..if with_dependents { DeleteParams::background() } else { DeleteParams::orphan() }
        };
        match api.delete_with(&at.key.name, &params).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}
