//! Azure's blob versions and version-level immutability policies.
//!
//! Azure has no delete markers, and does not record when a blob was deleted. An empty version that is not current stands
//! for one here, since that is what Ark leaves when it deletes a locked blob. Any other deletion goes unseen.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;

use crate::api::LockMode;
use crate::store::provider::rest::{Request, Rest};
use crate::store::versions::{Lock, Page, Query, Version, VersionApi};

pub(super) struct AzureVersions(pub Rest);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listing {
    blobs: Blobs,
    next_marker: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blobs {
    blob: Vec<Blob>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blob {
    name: String,
    /// The time at which the version was written.
    version_id: String,
    is_current_version: bool,
    properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Properties {
    #[serde(rename = "Last-Modified")]
    last_modified: String,
    #[serde(rename = "Content-Length")]
    size: u64,
    immutability_policy_until_date: String,
    immutability_policy_mode: String,
}

fn http_date(text: &str) -> Result<Timestamp> {
    Ok(jiff::fmt::rfc2822::parse(text).context("a blob has a date that is not valid")?.timestamp())
}

impl Blob {
    fn into_version(self) -> Result<Version> {
        let Properties { last_modified, size, immutability_policy_until_date: until, immutability_policy_mode: mode } =
            self.properties;
        let mode = if mode.eq_ignore_ascii_case("locked") { LockMode::Compliance } else { LockMode::Governance };
        let is_current = self.is_current_version || self.version_id.is_empty();
        Ok(Version {
            key: self.name,
            created: self.version_id.parse().or_else(|_| http_date(&last_modified))?,
            id: Some(self.version_id).filter(|id| !id.is_empty()),
            ended: None,
            size,
            is_current,
            is_delete_marker: size == 0 && !is_current,
            lock: if until.is_empty() { None } else { Some(Lock { mode, until: http_date(&until)? }) },
        })
    }
}

#[async_trait]
impl VersionApi for AzureVersions {
    /// Only the management API says whether an account has versioning.
    async fn require_versions(&self, prefix: &str) -> Result<()> {
        let Page { versions, next, .. } = self.list(prefix, Query::new()).await?;
        let may_have_any = versions.is_empty() || !next.is_empty() || versions.iter().any(|it| it.id.is_some());
        ensure!(may_have_any, "it has never had versioning, so it has no past");
        Ok(())
    }

    async fn require_locks(&self) -> Result<()> {
        let container = self.0.get(vec![("restype", "container".to_owned())]).await?;
        ensure!(
            container.headers.get("x-ms-immutable-storage-with-versioning-enabled").is_some_and(|on| on == "true"),
            "it needs versioning and object lock; turn on the account's blob versioning, and the container's \
             version-level immutability"
        );
        Ok(())
    }

    async fn list(&self, prefix: &str, mut query: Query) -> Result<Page> {
        let own = [("restype", "container"), ("comp", "list"), ("include", "versions,immutabilitypolicy")];
        query.extend(own.map(|(name, value)| (name, value.to_owned())));
        query.extend((!prefix.is_empty()).then(|| ("prefix", prefix.to_owned())));
        let listing: Listing = self.0.get(query).await?.xml()?;
        let versions = listing.blobs.blob.into_iter().map(Blob::into_version).collect::<Result<_>>()?;
        let next = Some(("marker", listing.next_marker)).filter(|(_, marker)| !marker.is_empty());
        Ok(Page { versions, newest_first: false, next: Vec::from_iter(next) })
    }

    async fn set_lock(&self, version: &Version, lock: Lock, _: bool) -> Result<()> {
        let mode = if lock.mode == LockMode::Compliance { "Locked" } else { "Unlocked" };
        let mut query = vec![("comp", "immutabilityPolicies".to_owned())];
        query.extend(version.id.clone().map(|id| ("versionid", id)));
        let headers = vec![
            ("x-ms-immutability-policy-until-date", lock.until.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()),
            ("x-ms-immutability-policy-mode", mode.to_owned()),
        ];
        let path = version.key.split('/').collect();
        self.0.send(Request { method: Method::PUT, path, query, headers, ..Request::default() }).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_times_locks_and_the_deletions_of_locked_blobs() {
        let xml = r#"<?xml version="1.0" encoding="utf-8"?><EnumerationResults ContainerName="c"><Prefix>p/</Prefix><Blobs>
            <Blob><Name>p/a</Name><VersionId>2026-01-01T00:00:01.1234567Z</VersionId><Properties>
              <Last-Modified>Thu, 01 Jan 2026 00:00:01 GMT</Last-Modified><Content-Length>5</Content-Length><Content-MD5 />
              <ImmutabilityPolicyUntilDate>Sat, 31 Jan 2026 00:00:00 GMT</ImmutabilityPolicyUntilDate>
              <ImmutabilityPolicyMode>locked</ImmutabilityPolicyMode></Properties><OrMetadata /></Blob>
            <Blob><Name>p/a</Name><VersionId>2026-01-02T00:00:00.0000000Z</VersionId><Properties>
              <Content-Length>0</Content-Length></Properties></Blob>
            <Blob><Name>p/b</Name><VersionId>2026-01-03T00:00:00.0000000Z</VersionId>
              <IsCurrentVersion>true</IsCurrentVersion><Properties><Content-Length>0</Content-Length></Properties></Blob>
            </Blobs><NextMarker /></EnumerationResults>"#;
        let listing: Listing = quick_xml::de::from_str(xml).unwrap();
        assert_eq!(listing.next_marker, "");
        let versions: Vec<_> = listing.blobs.blob.into_iter().map(|blob| blob.into_version().unwrap()).collect();
        let states = versions.iter().map(|version| (version.is_current, version.is_delete_marker));
        assert_eq!(Vec::from_iter(states), [(false, false), (false, true), (true, false)]);
        assert_eq!(versions[0].created.to_string(), "2026-01-01T00:00:01.1234567Z");
        let until = "2026-01-31T00:00:00Z".parse().unwrap();
        assert_eq!((versions[0].lock, versions[1].lock), (Some(Lock { mode: LockMode::Compliance, until }), None));
    }
}
