//! A versioned bucket as it was at some time. Everything above it, movers included, reads it like any other bucket.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::Context;
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::bucket::Bucket;
use super::layout;
use super::versions::{History, Versions};
use crate::threads::lock;

impl Bucket {
    pub(super) async fn into_past(self, time: Timestamp) -> anyhow::Result<Self> {
        let versions = self.versions()?.clone();
        let required = versions.api.require_versions(&versions.prefix).await;
        required.with_context(|| format!("cannot read {self} as of {time}"))?;
        let objects = Arc::new(AsOf { present: self.objects, versions, time, found: Arc::default() });
        let address = format!("{} as of {time}", self.address);
        // A signed URL would lead to today's file.
        Ok(Self { objects, multipart: None, signer: None, lock: None, as_of: Some(time), address, ..self })
    }
}

#[derive(Clone)]
struct AsOf {
    present: Arc<dyn ObjectStore>,
    versions: Versions,
    time: Timestamp,
    /// The version IDs of the files seen so far. The past does not change, and a pack is read in many ranges.
    found: Arc<Mutex<HashMap<Path, Option<String>>>>,
}

impl AsOf {
    fn resolve(&self, history: &History) -> Option<ObjectMeta> {
        // No lock holds a delete marker. Removing one could bring back the tombstone of an earlier backup of the same
        // name, and so hide a locked one.
        let version = history.at(self.time).filter(|_| !layout::is_tombstone(history.path.as_ref()))?;
        lock(&self.found).insert(history.path.clone(), version.id.clone());
        Some(ObjectMeta {
            location: history.path.clone(),
            last_modified: SystemTime::from(version.created).into(),
            size: version.size,
            e_tag: None,
            version: version.id.clone(),
        })
    }

    async fn version_of(&self, path: &Path) -> Result<Option<String>> {
        let known = lock(&self.found).get(path).cloned();
        if let Some(id) = known {
            return Ok(id);
        }
        let history = self.versions.of(path.as_ref()).await.map_err(failure)?;
        let absent = || Error::NotFound { path: path.to_string(), source: "there was no such file then".into() };
        history.and_then(|history| self.resolve(&history)).map(|file| file.version).ok_or_else(absent)
    }

    fn refusal(&self) -> Error {
        Error::NotSupported { source: format!("{self} cannot be changed").into() }
    }
}

fn failure(error: anyhow::Error) -> Error {
    Error::Generic { store: "versions", source: format!("{error:#}").into() }
}

#[async_trait]
impl ObjectStore for AsOf {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let version = self.version_of(path).await?;
        self.present.get_opts(path, GetOptions { version, ..options }).await
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, histories) = (self.clone(), self.versions.under(folder.map_or("", |folder| folder.as_ref())));
        histories.map_err(failure).try_filter_map(move |history| future::ok(this.resolve(&history))).boxed()
    }

    /// A store would also list the folders that were empty then, so this goes through the files.
    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        let depth = folder.map_or(0, |folder| folder.parts().count()) + 1;
        let (mut files, mut folders, mut objects) = (self.list(folder), BTreeSet::<Path>::new(), Vec::new());
        while let Some(file) = files.try_next().await? {
            if file.location.parts().count() > depth {
                folders.insert(file.location.parts().take(depth).collect());
            } else {
                objects.push(file);
            }
        }
        Ok(ListResult { common_prefixes: folders.into_iter().collect(), objects, extensions: Default::default() })
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(self.refusal())
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(self.refusal())
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        paths.map(move |_| Err(this.refusal())).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(self.refusal())
    }
}

impl fmt::Display for AsOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a bucket as of {}", self.time)
    }
}

impl fmt::Debug for AsOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
