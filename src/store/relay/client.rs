//! The reader's end of a relay, as the `object_store` crate's. Every file has the same time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};

use super::protocol::{FILE, LIST, SIZE};
use crate::store::bucket::Bucket;

/// Longer than the Job takes to give up on its store.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// The second try gets a new connection, and the third a new Job.
const TRIES: usize = 3;

/// The way to a Job that relays a location.
#[async_trait]
pub(crate) trait Route: Send + Sync {
    /// The Job's URL. If that is the one which has `failed`, it starts another Job.
    async fn url(&self, failed: Option<&str>) -> Result<String>;
}

pub(in crate::store) fn bucket(route: Arc<dyn Route>, location: &str) -> Result<Bucket> {
    // It speaks plain HTTP to the loopback address, so no authorities need be loaded.
    let tls = crate::store::tls::client_config(None, true)?;
    let http =
        reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().read_timeout(READ_TIMEOUT).build()?;
    Ok(Bucket::new(Arc::new(Relayed { route, http }), format!("location {location}")))
}

#[derive(Clone)]
struct Relayed {
    route: Arc<dyn Route>,
    http: reqwest::Client,
}

struct Answer {
    status: StatusCode,
    size: Option<u64>,
    body: BoxStream<'static, object_store::Result<Bytes>>,
}

/// Flattened, since the store module shows only the innermost cause.
fn failure(error: impl Into<anyhow::Error>) -> Error {
    Error::Generic { store: "relay", source: format!("{:#}", error.into()).into() }
}

fn only_reads() -> Error {
    Error::NotSupported { source: "a download Job only gives files and lists them".into() }
}

fn meta(location: Path, size: u64) -> ObjectMeta {
    ObjectMeta { location, last_modified: Default::default(), size, e_tag: None, version: None }
}

async fn whole(body: BoxStream<'static, object_store::Result<Bytes>>) -> object_store::Result<Vec<u8>> {
    Ok(body.try_collect::<Vec<_>>().await?.concat())
}

impl Relayed {
    /// A response that is not `streamed` is read to its end here, so it is asked for again if it breaks off.
    async fn ask(&self, request: &str, query: &[(&str, String)], streamed: bool) -> object_store::Result<Answer> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let (mut url, mut tries) = (self.route.url(None).await.map_err(failure)?, 1);
        let answer = loop {
            match self.try_once(format!("{url}/{request}?{query}"), streamed).await {
                Ok(answer) => break answer,
                // The URL is a credential.
                Err(error) if tries == TRIES => {
                    return Err(failure(anyhow!(error.without_url()).context("the download Job cannot be reached")));
                }
                Err(_) => tries += 1,
            }
            url = self.route.url((tries == TRIES).then_some(url.as_str())).await.map_err(failure)?;
        };
        if answer.status.is_success() {
            return Ok(answer);
        }
        let cause = String::from_utf8_lossy(&whole(answer.body).await?).into_owned();
        Err(match answer.status {
            StatusCode::NOT_FOUND => Error::NotFound { path: String::new(), source: cause.into() },
            _ => failure(anyhow!(cause)),
        })
    }

    async fn try_once(&self, url: String, streamed: bool) -> reqwest::Result<Answer> {
        let response = self.http.get(url).send().await?;
        let size = response.headers().get(SIZE).and_then(|size| size.to_str().ok()?.parse().ok());
        let status = response.status();
        let body = match streamed {
            true => response.bytes_stream().map_err(|error| failure(error.without_url())).boxed(),
            false => stream::iter([Ok(response.bytes().await?)]).boxed(),
        };
        Ok(Answer { status, size, body })
    }

    fn files(
        &self,
        folder: Option<&Path>,
        after: Option<&Path>,
    ) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let named = [("key", folder), ("after", after)].into_iter();
        let query: Vec<_> = named.filter_map(|(name, path)| Some((name, path?.to_string()))).collect();
        let this = self.clone();
        let listed = async move {
            let lines = whole(this.ask(LIST, &query, false).await?.body).await?;
            let mut files = Vec::new();
            for file in serde_json::Deserializer::from_slice(&lines).into_iter::<(String, u64)>() {
                let (key, size) = file.map_err(failure)?;
                files.push(meta(Path::parse(key)?, size));
            }
            Ok::<_, Error>(stream::iter(files).map(Ok))
        };
        stream::once(listed).try_flatten().boxed()
    }
}

#[async_trait]
impl ObjectStore for Relayed {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let mut query = vec![("key", path.to_string())];
        match &options.range {
            Some(GetRange::Bounded(range)) => {
                query.extend([("start", range.start.to_string()), ("end", range.end.to_string())]);
            }
            Some(_) => return Err(only_reads()),
            None => {}
        }
        query.extend(options.head.then(|| ("head", "1".to_owned())));
        let answer = self.ask(FILE, &query, options.range.is_none() && !options.head).await?;
        let size = answer.size.context("the download Job gave no size").map_err(failure)?;
        Ok(GetResult {
            payload: GetResultPayload::Stream(answer.body),
            meta: meta(path.clone(), size),
            range: options.range.map_or(Ok(0..size), |range| range.as_range(size)).map_err(failure)?,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.files(prefix, None)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.files(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        Err(only_reads())
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> object_store::Result<PutResult> {
        Err(only_reads())
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        Err(only_reads())
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        paths.map(|_| Err(only_reads())).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        Err(only_reads())
    }
}

impl fmt::Display for Relayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a download Job")
    }
}

impl fmt::Debug for Relayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
