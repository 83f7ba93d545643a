//! A plugin's object store, as the `object_store` crate's.
//!
//! The protocol has no sizes, times, ranges, parts or conditional writes. So whole files pass through the scratch
//! disk, a listing knows the size only of what this process wrote, and every file has the same time. Conditional writes
//! are refused, which makes attempts at a backup commit one at a time.

use std::collections::HashMap;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, UploadPart,
};
use tokio::sync::Notify;

use super::host::full_name;
use super::instance::Instance;
use super::protocol::{CHUNK_BYTES, kind};
use super::{Body, Config, Credentials, Host, ObjectStore};
use crate::threads::lock;

/// The plugin that a location's provider names, should it not be built in. `plugin:` asks for one even if it is.
pub(crate) fn store_name(provider: &str) -> Option<String> {
    let provider = provider.trim();
    provider.strip_prefix("plugin:").or(provider.contains('/').then_some(provider)).map(full_name)
}

#[derive(Clone)]
pub(crate) struct Bucket(Arc<Shared>);

struct Shared {
    store: Instance<dyn ObjectStore>,
    written: Mutex<HashMap<Path, u64>>,
    /// The file that ranges were last asked of. Only files that never change are read that way.
    ranged: Mutex<Option<(Path, Spool)>>,
}

/// A whole object on the scratch disk.
#[derive(Clone, Debug)]
struct Spool {
    file: Arc<std::fs::File>,
    size: u64,
}

impl Spool {
    fn new() -> io::Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile()?), size: 0 })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.as_ref().write_all(bytes)?;
        self.size = self.file.as_ref().stream_position()?;
        Ok(())
    }

    fn read(&self, range: std::ops::Range<u64>) -> Body {
        let (file, end) = (self.file.clone(), range.end);
        let chunk = move |start: u64| {
            let mut chunk = vec![0; (end - start).min(CHUNK_BYTES as u64) as usize];
            file.read_exact_at(&mut chunk, start).map(|()| Bytes::from(chunk))
        };
        stream::iter(range.step_by(CHUNK_BYTES)).map(chunk).boxed()
    }
}

/// Flattened, since the store module shows only the innermost cause.
fn failure(error: impl Into<anyhow::Error>) -> Error {
    Error::Generic { store: "plugin", source: format!("{:#}", error.into()).into() }
}

fn unsupported(what: &str) -> Error {
    Error::NotSupported { source: format!("a plugin store has no {what}").into() }
}

fn folder(prefix: Option<&Path>) -> String {
    prefix.filter(|prefix| !prefix.as_ref().is_empty()).map(|prefix| format!("{prefix}/")).unwrap_or_default()
}

impl Bucket {
    pub(crate) async fn open(host: &Host, name: &str, config: Config, keys: Option<Credentials>) -> Result<Self> {
        let store = host.open((kind::STORE, name), (&host.own.stores, |remote| Arc::new(remote)), config, keys).await?;
        Ok(Self(Arc::new(Shared { store, written: Mutex::default(), ranged: Mutex::default() })))
    }

    /// The limit is on each pause, so a large file may take as long as it needs.
    async fn upload(&self, path: &Path, size: u64, body: Body) -> object_store::Result<PutResult> {
        let (store, moved) = (&self.0.store, Arc::new(Notify::new()));
        let notify = moved.clone();
        let put = store.plugin.put(path.as_ref(), body.inspect(move |_| notify.notify_one()).boxed());
        let stalled = async { while tokio::time::timeout(store.limit, moved.notified()).await.is_ok() {} };
        self.forget(path);
        store.call_until(put, stalled, &format!("{:?} (--plugin-timeout)", store.limit)).await.map_err(failure)?;
        lock(&self.0.written).insert(path.clone(), size);
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn download(&self, path: &Path) -> Result<Spool> {
        let (store, mut spool) = (&self.0.store, Spool::new()?);
        let mut body = store.call(store.plugin.get(path.as_ref())).await?;
        while let Some(chunk) = store.call(async { Ok(body.try_next().await?) }).await? {
            spool.append(&chunk)?;
        }
        Ok(spool)
    }

    /// A plugin's errors are only text, so a missing file can be told from a failure only by asking.
    async fn exists(&self, path: &Path) -> object_store::Result<bool> {
        self.0.store.call(self.0.store.plugin.exists(path.as_ref())).await.map_err(failure)
    }

    async fn fetch(&self, path: &Path, in_ranges: bool) -> object_store::Result<Spool> {
        let missing = || Error::NotFound { path: path.to_string(), source: "there is no such file".into() };
        if !self.exists(path).await? {
            return Err(missing());
        }
        if let Some((_, spool)) = lock(&self.0.ranged).clone().filter(|(held, _)| in_ranges && held == path) {
            return Ok(spool);
        }
        let spool = match self.download(path).await {
            Ok(spool) => spool,
            Err(_) if !self.exists(path).await? => return Err(missing()),
            Err(error) => return Err(failure(error)),
        };
        if in_ranges {
            *lock(&self.0.ranged) = Some((path.clone(), spool.clone()));
        }
        Ok(spool)
    }

    async fn remove(&self, path: Path) -> object_store::Result<Path> {
        self.forget(&path);
        match self.0.store.call(self.0.store.plugin.delete(path.as_ref())).await {
            Err(error) if self.exists(&path).await? => Err(failure(error)),
            _ => Ok(path),
        }
    }

    fn forget(&self, path: &Path) {
        lock(&self.0.written).remove(path);
        lock(&self.0.ranged).take_if(|(held, _)| held == path);
    }

    fn meta(&self, location: Path) -> ObjectMeta {
        let size = lock(&self.0.written).get(&location).copied().unwrap_or_default();
        ObjectMeta { location, last_modified: Default::default(), size, e_tag: None, version: None }
    }

    async fn files(self, folder: String) -> object_store::Result<Vec<ObjectMeta>> {
        let keys = self.0.store.call(self.0.store.plugin.list(&folder)).await.map_err(failure)?;
        // Some consoles mark a folder with an empty object.
        let keys = keys.into_iter().filter(|key| key.starts_with(&folder) && !key.ends_with('/'));
        keys.map(|key| Ok(self.meta(Path::parse(key)?))).collect()
    }
}

#[async_trait]
impl object_store::ObjectStore for Bucket {
    async fn put_opts(&self, path: &Path, content: PutPayload, options: PutOptions) -> object_store::Result<PutResult> {
        if options.mode != PutMode::Overwrite {
            return Err(unsupported("conditional writes"));
        }
        let size = content.content_length() as u64;
        let mut chunks = Vec::new();
        for mut block in content {
            while !block.is_empty() {
                chunks.push(Ok(block.split_to(block.len().min(CHUNK_BYTES))));
            }
        }
        self.upload(path, size, stream::iter(chunks).boxed()).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Parts { bucket: self.clone(), path: path.clone(), spool: Spool::new().map_err(failure)? }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        // The size is asked for just before the ranges.
        let spool = self.fetch(path, options.head || options.range.is_some()).await?;
        let range = options.range.map_or(Ok(0..spool.size), |range| range.as_range(spool.size)).map_err(failure)?;
        Ok(GetResult {
            payload: GetResultPayload::Stream(spool.read(range.clone()).map_err(failure).boxed()),
            meta: ObjectMeta { size: spool.size, ..self.meta(path.clone()) },
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        let bucket = self.clone();
        let remove = move |path| {
            let bucket = bucket.clone();
            async move { bucket.remove(path).await }
        };
        paths.and_then(remove).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let files = stream::once(self.clone().files(folder(prefix)));
        files.map_ok(|files| stream::iter(files).map(Ok)).try_flatten().boxed()
    }

    /// Gives only the folders, which is all that Ark asks of it.
    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        let folders = self.0.store.call(self.0.store.plugin.folders(&folder(prefix))).await.map_err(failure)?;
        let common_prefixes = folders.into_iter().map(Path::parse).collect::<Result<_, _>>()?;
        Ok(ListResult { common_prefixes, objects: Vec::new(), extensions: Default::default() })
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        Err(unsupported("copies"))
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "plugin {}", self.0.store.name)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An upload that is sent only once it is whole, since the protocol cannot abort one.
#[derive(Debug)]
struct Parts {
    bucket: Bucket,
    path: Path,
    spool: Spool,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        Box::pin(std::future::ready(part.iter().try_for_each(|block| self.spool.append(block)).map_err(failure)))
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        self.bucket.upload(&self.path, self.spool.size, self.spool.read(0..self.spool.size)).await
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_provider_is_not_taken_for_a_plugin() {
        let names = ["awz", " example.com/x", "plugin:aws", "plugin:example.com/x"].map(store_name);
        let names = names.each_ref().map(Option::as_deref);
        assert_eq!(names, [None, Some("example.com/x"), Some("velero.io/aws"), Some("example.com/x")]);
    }
}
