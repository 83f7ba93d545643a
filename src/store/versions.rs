//! The versions of a bucket's files, and their locks, in terms that fit all three clouds.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::path::Path;

use crate::api::LockMode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lock {
    pub mode: LockMode,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Version {
    /// With the location's prefix.
    pub key: String,
    /// On Azure, a file from before versioning has none.
    pub id: Option<String>,
    pub created: Timestamp,
    /// When it was replaced or deleted. Only Google says; the others list what came next.
    pub ended: Option<Timestamp>,
    pub size: u64,
    pub is_current: bool,
    pub is_delete_marker: bool,
    /// Where a listing shows it.
    pub lock: Option<Lock>,
}

/// Part of a listing, in the order of its keys.
pub(super) struct Page {
    pub versions: Vec<Version>,
    /// The order among one key's versions, which their times are too coarse to tell.
    pub newest_first: bool,
    /// The query that gives the next page. Empty after the last.
    pub next: Query,
}

pub(super) type Query = Vec<(&'static str, String)>;

/// What `object_store` lacks of a cloud's API.
#[async_trait]
pub(super) trait VersionApi: Send + Sync {
    /// Fails if the bucket is known to hold no old versions.
    async fn require_versions(&self, prefix: &str) -> Result<()>;

    /// Fails unless the bucket keeps versions and can lock them.
    async fn require_locks(&self) -> Result<()>;

    async fn list(&self, prefix: &str, page: Query) -> Result<Page>;

    async fn lock_of(&self, version: &Version) -> Result<Option<Lock>> {
        Ok(version.lock)
    }

    /// `changes_mode` is set where a governance lock is to become a compliance lock.
    async fn set_lock(&self, version: &Version, lock: Lock, changes_mode: bool) -> Result<()>;
}

/// Every version of one file, oldest first.
#[derive(Debug)]
pub(super) struct History {
    /// Without the location's prefix.
    pub path: Path,
    pub versions: Vec<Version>,
}

impl History {
    pub(super) fn current(&self) -> Option<&Version> {
        self.versions.iter().find(|version| version.is_current && !version.is_delete_marker)
    }

    /// What a read gave at the end of the second `time`. S3's times are no finer than that.
    pub(super) fn at(&self, time: Timestamp) -> Option<&Version> {
        let has_happened = |event: Timestamp| event.as_second() <= time.as_second();
        let latest = self.versions.iter().rfind(|version| has_happened(version.created))?;
        (!latest.is_delete_marker && !latest.ended.is_some_and(has_happened)).then_some(latest)
    }
}

/// The versions under a location's prefix.
#[derive(Clone)]
pub(super) struct Versions {
    pub api: Arc<dyn VersionApi>,
    /// Empty, or with a slash at its end.
    pub prefix: String,
}

impl Versions {
    pub(super) fn new(api: impl VersionApi + 'static, prefix: &Path) -> Self {
        Self { api: Arc::new(api), prefix: as_prefix(prefix.as_ref()) }
    }

    /// The files under a folder, at any depth, deleted ones included.
    pub(super) fn under(&self, folder: &str) -> BoxStream<'static, Result<History>> {
        self.starting_with(&as_prefix(folder))
    }

    pub(super) async fn of(&self, key: &str) -> Result<Option<History>> {
        // A key is listed before all that start with it.
        Ok(self.starting_with(key).try_next().await?.filter(|history| history.path.as_ref() == key))
    }

    fn starting_with(&self, start: &str) -> BoxStream<'static, Result<History>> {
        let listing = Listing {
            of: self.clone(),
            start: format!("{}{start}", self.prefix),
            next: Some(Query::new()),
            unfinished: Vec::new(),
        };
        let pages = stream::try_unfold(listing, Listing::advance);
        pages.map_ok(|histories| stream::iter(histories).map(anyhow::Ok)).try_flatten().boxed()
    }
}

fn as_prefix(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

struct Listing {
    of: Versions,
    start: String,
    next: Option<Query>,
    /// The versions of the last page's last key, which the next page may have more of.
    unfinished: Vec<Version>,
}

impl Listing {
    async fn advance(mut self) -> Result<Option<(Vec<History>, Self)>> {
        let Some(query) = self.next.take() else { return Ok(None) };
        let page = self.of.api.list(&self.start, query.clone()).await.context("cannot list versions")?;
        anyhow::ensure!(page.next.is_empty() || page.next != query, "the store's list of versions does not advance");
        self.next = Some(page.next).filter(|next| !next.is_empty());
        let mut keys = vec![std::mem::take(&mut self.unfinished)];
        for version in page.versions {
            match keys.last_mut().filter(|last| last.first().is_some_and(|first| first.key == version.key)) {
                Some(last) => last.push(version),
                None => keys.push(vec![version]),
            }
        }
        if self.next.is_some() {
            self.unfinished = keys.pop().unwrap_or_default();
        }
        let histories = keys.into_iter().filter_map(|versions| history(&self.of.prefix, versions, page.newest_first));
        Ok(Some((histories.collect(), self)))
    }
}

/// `None` for a key that Ark cannot have written. Whoever planted it must not be able to break a listing with it.
fn history(prefix: &str, mut versions: Vec<Version>, newest_first: bool) -> Option<History> {
    let key = versions.first()?.key.strip_prefix(prefix)?;
    let path = Path::parse(key).ok().filter(|path| path.as_ref() == key)?;
    if newest_first {
        versions.reverse();
    }
    versions.sort_by_key(|version| version.created);
    Some(History { path, versions })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(key: &str, id: &str, millisecond: i64) -> Version {
        let created = Timestamp::from_millisecond(millisecond).unwrap();
        Version { key: key.into(), id: Some(id.into()), created, is_delete_marker: id == "gone", ..Version::default() }
    }

    /// Lists two versions at a time, as S3 orders them.
    struct Pages(Vec<Version>);

    #[async_trait]
    impl VersionApi for Pages {
        async fn require_versions(&self, _: &str) -> Result<()> {
            Ok(())
        }

        async fn require_locks(&self) -> Result<()> {
            Ok(())
        }

        async fn list(&self, prefix: &str, page: Query) -> Result<Page> {
            let from: usize = page.first().map_or(0, |(_, from)| from.parse().unwrap());
            let rest: Vec<_> = self.0.iter().filter(|it| it.key.starts_with(prefix)).skip(from).cloned().collect();
            let next = Vec::from_iter((rest.len() > 2).then(|| ("from", (from + 2).to_string())));
            Ok(Page { versions: rest.into_iter().take(2).collect(), newest_first: true, next })
        }

        async fn set_lock(&self, _: &Version, _: Lock, _: bool) -> Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_file_is_read_as_it_was_across_pages_ties_and_deletions() {
        let listed = vec![
            version("p/d/../x", "planted", 0),
            version("p/d/a", "ransom", 9000),
            version("p/d/a", "gone", 5000),
            version("p/d/a", "second", 5000),
            version("p/d/a", "first", 2900),
            Version { ended: Some(Timestamp::from_second(4).unwrap()), ..version("p/d/ab", "google", 1000) },
            version("p/dd", "beside", 0),
        ];
        let versions = Versions::new(Pages(listed), &Path::from("p"));
        let found: Vec<_> = versions.under("d").try_collect().await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|history| history.path.as_ref())), ["d/a", "d/ab"]);
        let at = |file: usize, second| found[file].at(Timestamp::from_second(second).unwrap())?.id.as_deref();
        assert_eq!(
            [1, 2, 4, 5, 9].map(|second| at(0, second)),
            [None, Some("first"), Some("first"), None, Some("ransom")]
        );
        assert_eq!([3, 4].map(|second| at(1, second)), [Some("google"), None]);
        assert_eq!(versions.of("d/a").await.unwrap().unwrap().versions.len(), 4);
        assert!(versions.of("d").await.unwrap().is_none());
    }
}
