//! The requests that `object_store` has no call for, sent with its credentials and signatures over Ark's transport.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, header};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest};
use object_store::gcp::GcpCredentialProvider;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::transport::{self, Connector};
use crate::store::error::Rejection;

/// Far more than a page of versions with the longest keys.
const MAX_BYTES: usize = 64 << 20;
/// All but what RFC 3986 leaves unreserved, as S3's signature demands.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) enum Credentials {
    S3 { provider: AwsCredentialProvider, region: String },
    Azure { provider: AzureCredentialProvider, account: String },
    Google(GcpCredentialProvider),
}

pub(super) struct Rest {
    client: HttpClient,
    credentials: Credentials,
    /// The bucket's URL.
    base: String,
}

#[derive(Default)]
pub(super) struct Request<'a> {
    pub method: Method,
    /// The segments of the path under the bucket's URL.
    pub path: Vec<&'a str>,
    pub query: Vec<(&'static str, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

pub(super) struct Response {
    pub headers: HeaderMap,
    body: Vec<u8>,
}

impl Response {
    pub(super) fn xml<T: DeserializeOwned>(&self) -> Result<T> {
        quick_xml::de::from_reader(&self.body[..]).context("the store's response is not the XML that was expected")
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).context("the store's response is not the JSON that was expected")
    }
}

/// A failure that another try may not meet.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Transient(String);

impl Rest {
    pub(super) fn new(connector: &Connector, credentials: Credentials, base: String) -> Result<Self> {
        Ok(Self { client: connector.connect(&transport::client_options(Some(&base)))?, credentials, base })
    }

    pub(super) async fn get(&self, query: Vec<(&'static str, String)>) -> Result<Response> {
        self.send(Request { query, ..Request::default() }).await
    }

    /// A response that says no is a [`Rejection`].
    pub(super) async fn send(&self, request: Request<'_>) -> Result<Response> {
        let retry = transport::retry();
        let backoff = ExponentialBuilder::new()
            .with_min_delay(retry.backoff.init_backoff)
            .with_max_delay(retry.backoff.max_backoff)
            .with_total_delay(Some(Duration::from_secs(30)))
            .with_max_times(retry.max_retries)
            .with_jitter();
        (|| self.try_once(&request)).retry(backoff).when(|error| error.is::<Transient>()).await
    }

    async fn try_once(&self, request: &Request<'_>) -> Result<Response> {
        let response = self.client.execute(self.signed(request).await?).await.map_err(broken)?;
        let (parts, body) = response.into_parts();
        let (mut pieces, mut body) = (body.bytes_stream(), Vec::new());
        while let Some(piece) = pieces.try_next().await.map_err(|error| Transient(root_cause(error)))? {
            body.extend_from_slice(&piece);
            ensure!(body.len() <= MAX_BYTES, "the store's response is past the limit of {MAX_BYTES} bytes");
        }
        // The transport has cut the body of an error down to what may be shown.
        let message = || format!("{}: {}", parts.status, String::from_utf8_lossy(&body).trim_end_matches('.'));
        match parts.status.as_u16() {
            200..300 => Ok(Response { headers: parts.headers, body }),
            408 | 429 | 500.. => Err(Transient(message()).into()),
            status @ (401 | 403) => {
                let message = format!("{}; check that the credentials may read versions and set locks", message());
                Err(Rejection { status, message }.into())
            }
            status => Err(Rejection { status, message: message() }.into()),
        }
    }

    async fn signed(&self, request: &Request<'_>) -> Result<HttpRequest> {
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let path: String = request.path.iter().map(|segment| format!("/{}", escape(segment))).collect();
        let query: Vec<_> = request.query.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect();
        // As a URL, a bare host gets the slash that is signed.
        let mut url = url::Url::parse(&format!("{}{path}", self.base))?;
        url.set_query(Some(query.join("&")).filter(|query| !query.is_empty()).as_deref());
        let mut builder = http::Request::builder().method(request.method.clone()).uri(url.as_str());
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }
        if request.method != Method::GET {
            builder = builder.header(header::CONTENT_LENGTH, request.body.len());
        }
        let mut signed: HttpRequest = builder.body(request.body.clone().into())?;
        let unsigned = |error: object_store::Error| anyhow!(root_cause(error));
        match &self.credentials {
            Credentials::S3 { provider, region } => {
                let credential = provider.get_credential().await.map_err(unsigned)?;
                AwsAuthorizer::new(&credential, "s3", region).try_authorize(&mut signed, None)?;
            }
            Credentials::Azure { provider, account } => {
                let credential = provider.get_credential().await.map_err(unsigned)?;
                AzureAuthorizer::new(&credential, account).try_authorize(&mut signed)?;
            }
            Credentials::Google(provider) => {
                let credential = provider.get_credential().await.map_err(unsigned)?;
                let bearer = HeaderValue::from_str(&format!("Bearer {}", credential.bearer))?;
                signed.headers_mut().insert(header::AUTHORIZATION, bearer);
            }
        }
        Ok(signed)
    }
}

fn broken(error: HttpError) -> anyhow::Error {
    if error.kind() == HttpErrorKind::Request {
        Transient(root_cause(error)).into()
    } else {
        anyhow!(root_cause(error))
    }
}

fn root_cause(error: impl Into<anyhow::Error>) -> String {
    error.into().root_cause().to_string()
}
