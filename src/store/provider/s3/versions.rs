//! S3's versions and object lock.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use jiff::Timestamp;
use md5::{Digest, Md5};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::api::LockMode;
use crate::store::error::Rejection;
use crate::store::provider::rest::{Request, Response, Rest};
use crate::store::versions::{Lock, Page, Query, Version, VersionApi};

const NO_LOCK: &str = "it needs versioning and object lock; create it with both, as `aws s3api create-bucket \
    --object-lock-enabled-for-bucket` does";

pub(super) struct S3Versions(pub Rest);

/// The responses to `?versioning`, `?object-lock` and `?retention`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Settings {
    status: String,
    object_lock_enabled: String,
    mode: String,
    retain_until_date: String,
}

/// Read as one sequence, since only their order tells a version from a delete marker of the same second.
#[derive(Deserialize)]
struct Listing {
    #[serde(default, rename = "$value")]
    elements: Vec<Element>,
}

#[derive(Deserialize)]
enum Element {
    Version(Entry),
    DeleteMarker(Entry),
    IsTruncated(bool),
    NextKeyMarker(String),
    NextVersionIdMarker(String),
    EncodingType(String),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    version_id: String,
    is_latest: bool,
    last_modified: Timestamp,
    #[serde(default)]
    size: u64,
}

impl Listing {
    fn into_page(self) -> Result<Page> {
        let is_escaped = self.elements.iter().any(|it| matches!(it, Element::EncodingType(kind) if kind == "url"));
        let unescape = |key: String| match is_escaped {
            true => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned(),
            false => key,
        };
        let version = |entry: Entry, is_delete_marker| Version {
            key: unescape(entry.key),
            id: Some(entry.version_id),
            created: entry.last_modified,
            size: entry.size,
            is_current: entry.is_latest,
            is_delete_marker,
            ..Version::default()
        };
        let (mut versions, mut next, mut is_truncated) = (Vec::new(), Query::new(), false);
        for element in self.elements {
            match element {
                Element::Version(entry) => versions.push(version(entry, false)),
                Element::DeleteMarker(entry) => versions.push(version(entry, true)),
                Element::IsTruncated(truncated) => is_truncated = truncated,
                Element::NextKeyMarker(key) => next.push(("key-marker", unescape(key))),
                Element::NextVersionIdMarker(id) => next.push(("version-id-marker", id)),
                Element::EncodingType(_) | Element::Other => {}
            }
        }
        next.retain(|(_, marker)| is_truncated && !marker.is_empty());
        ensure!(!is_truncated || !next.is_empty(), "the store cut its list short, and did not say where it goes on");
        // Some stores list all delete markers after all versions.
        versions.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(Page { versions, newest_first: true, next })
    }
}

/// Stores differ in the status and the code with which they say that there is no lock.
fn settings(response: Result<Response>) -> Result<Settings> {
    let is_unset = |rejection: &Rejection| {
        let codes = ["NoSuchObjectLockConfiguration", "ObjectLockConfigurationNotFound", "missing Object"];
        codes.iter().any(|code| rejection.message.contains(code))
    };
    match response {
        Err(error) if error.downcast_ref().is_some_and(is_unset) => Ok(Settings::default()),
        response => response?.xml(),
    }
}

fn retention(version: &Version) -> Request<'_> {
    let query = vec![("retention", String::new()), ("versionId", version.id.clone().unwrap_or_default())];
    Request { path: version.key.split('/').collect(), query, ..Request::default() }
}

impl S3Versions {
    async fn bucket_settings(&self, which: &'static str) -> Result<Settings> {
        settings(self.0.get(vec![(which, String::new())]).await)
    }
}

#[async_trait]
impl VersionApi for S3Versions {
    async fn require_versions(&self, _: &str) -> Result<()> {
        match self.bucket_settings("versioning").await {
            // Credentials that were made for a recovery may not be allowed to ask.
            Err(error) if Rejection::status_of(&error) == Some(403) => {}
            // A bucket whose versioning is suspended keeps the versions that it has.
            settings => ensure!(!settings?.status.is_empty(), "it has never had versioning, so it has no past"),
        }
        Ok(())
    }

    async fn require_locks(&self) -> Result<()> {
        ensure!(self.bucket_settings("versioning").await?.status == "Enabled", NO_LOCK);
        ensure!(self.bucket_settings("object-lock").await?.object_lock_enabled == "Enabled", NO_LOCK);
        Ok(())
    }

    async fn list(&self, prefix: &str, mut query: Query) -> Result<Page> {
        // A key may hold characters that XML cannot.
        query.extend([("versions", String::new()), ("encoding-type", "url".into()), ("prefix", prefix.into())]);
        self.0.get(query).await?.xml::<Listing>()?.into_page()
    }

    async fn lock_of(&self, version: &Version) -> Result<Option<Lock>> {
        let found = settings(self.0.send(retention(version)).await)?;
        let Ok(mode) = found.mode.parse::<LockMode>() else { return Ok(None) };
        Ok(Some(Lock { mode, until: found.retain_until_date.parse().context("its lock has no valid date")? }))
    }

    async fn set_lock(&self, version: &Version, lock: Lock, changes_mode: bool) -> Result<()> {
        let body = format!(
            "<Retention xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\"><Mode>{}</Mode>\
             <RetainUntilDate>{}</RetainUntilDate></Retention>",
            lock.mode.as_str().to_ascii_uppercase(),
            lock.until
        );
        let mut headers = vec![("content-md5", BASE64_STANDARD.encode(Md5::digest(&body)))];
        headers.extend(changes_mode.then(|| ("x-amz-bypass-governance-retention", "true".to_owned())));
        self.0.send(Request { method: Method::PUT, headers, body: body.into(), ..retention(version) }).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_keeps_the_order_of_versions_and_delete_markers() {
        let entry = |kind: &str, id: &str| {
            format!(
                "<{kind}><Key>a+b%2B</Key><VersionId>{id}</VersionId><IsLatest>false</IsLatest>\
                 <LastModified>2026-01-01T00:00:00.000Z</LastModified><Owner><ID>1</ID></Owner></{kind}>"
            )
        };
        let xml = format!(
            "<ListVersionsResult><Name>b</Name><KeyMarker/><NextKeyMarker>a+b%2B</NextKeyMarker>\
             <NextVersionIdMarker>1</NextVersionIdMarker><IsTruncated>true</IsTruncated>{}{}{}\
             <EncodingType>url</EncodingType></ListVersionsResult>",
            entry("Version", "3"),
            entry("DeleteMarker", "2"),
            entry("Version", "1")
        );
        let page = quick_xml::de::from_str::<Listing>(&xml).unwrap().into_page().unwrap();
        let seen = page.versions.iter().map(|it| (it.key.as_str(), it.id.as_deref().unwrap(), it.is_delete_marker));
        assert_eq!(Vec::from_iter(seen), [("a b+", "3", false), ("a b+", "2", true), ("a b+", "1", false)]);
        assert_eq!(page.next, [("key-marker", "a b+".to_owned()), ("version-id-marker", "1".to_owned())]);
    }
}
