//! Google's generations and object retention, through its JSON API, whose listings show each object's retention.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::LockMode;
use crate::store::error::Rejection;
use crate::store::provider::rest::{Request, Rest};
use crate::store::versions::{Lock, Page, Query, Version, VersionApi};

pub(super) struct GoogleVersions(pub Rest);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Listing {
    items: Vec<Object>,
    next_page_token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    name: String,
    generation: String,
    size: Option<String>,
    time_created: Timestamp,
    time_deleted: Option<Timestamp>,
    retention: Option<Retention>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retention {
    mode: String,
    retain_until_time: Timestamp,
}

impl Object {
    fn into_version(self) -> Result<Version> {
        let lock = self.retention.map(|retention| Lock {
            mode: if retention.mode == "Locked" { LockMode::Compliance } else { LockMode::Governance },
            until: retention.retain_until_time,
        });
        Ok(Version {
            key: self.name,
            id: Some(self.generation),
            created: self.time_created,
            ended: self.time_deleted,
            size: self.size.map_or(Ok(0), |size| size.parse()).context("an object has no valid size")?,
            is_current: self.time_deleted.is_none(),
            is_delete_marker: false,
            lock,
        })
    }
}

impl GoogleVersions {
    async fn bucket(&self) -> Result<Value> {
        self.0.get(Query::new()).await?.json()
    }
}

#[async_trait]
impl VersionApi for GoogleVersions {
    /// A bucket does not say whether it once had versioning, and keeps its old versions when that is turned off.
    async fn require_versions(&self, _: &str) -> Result<()> {
        let is_off = match self.bucket().await {
            Err(error) if Rejection::status_of(&error) == Some(403) => false,
            bucket => bucket?["versioning"]["enabled"] != true,
        };
        if is_off {
            tracing::warn!("the bucket's versioning is off, so files that changed meanwhile cannot be read");
        }
        Ok(())
    }

    async fn require_locks(&self) -> Result<()> {
        let bucket = self.bucket().await?;
        ensure!(
            bucket["versioning"]["enabled"] == true && bucket["objectRetention"]["mode"] == "Enabled",
            "it needs versioning and object lock; turn on Object Versioning and object retention"
        );
        Ok(())
    }

    async fn list(&self, prefix: &str, mut query: Query) -> Result<Page> {
        query.extend([("versions", "true".to_owned()), ("prefix", prefix.to_owned())]);
        let listing: Listing = self.0.send(Request { path: vec!["o"], query, ..Request::default() }).await?.json()?;
        let versions = listing.items.into_iter().map(Object::into_version).collect::<Result<_>>()?;
        let next = Some(("pageToken", listing.next_page_token)).filter(|(_, token)| !token.is_empty());
        Ok(Page { versions, newest_first: false, next: Vec::from_iter(next) })
    }

    async fn set_lock(&self, version: &Version, lock: Lock, changes_mode: bool) -> Result<()> {
        let mode = if lock.mode == LockMode::Compliance { "Locked" } else { "Unlocked" };
        let mut query = vec![("generation", version.id.clone().unwrap_or_default())];
        query.extend(changes_mode.then(|| ("overrideUnlockedRetention", "true".to_owned())));
        let request = Request {
            method: Method::PATCH,
            path: vec!["o", &version.key],
            query,
            headers: vec![("content-type", "application/json".to_owned())],
            body: json!({"retention": {"mode": mode, "retainUntilTime": lock.until}}).to_string().into(),
        };
        self.0.send(request).await.map(drop)
    }
}
