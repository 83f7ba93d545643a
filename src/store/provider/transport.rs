//! HTTP to a store: what is retried, and what an error may say.
//!
//! Every request that Ark makes can be repeated, so any that breaks off is, whatever its method. The exception is a
//! store that has never responded: a wrong address should fail in seconds. Error bodies are cut down to their code and
//! message, because S3 echoes the signed request in them, session token and encryption key included.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig};
use regex::Regex;

use super::config::{INSECURE, TIMEOUT};
use super::open_args::Access;
use crate::api;
use crate::store::error::Refusal;
use crate::store::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a store may stay silent in the middle of a request.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const TRIES_AT_FIRST_CONTACT: u32 = 3;

/// Rides out about half a minute of faults.
pub(super) fn retry() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(4), base: 3.0 };
    RetryConfig { backoff, max_retries: 16, retry_timeout: Duration::from_secs(180) }
}

/// Of these, [`Connector`] acts only on whether plain HTTP is allowed.
pub(super) fn client_options(endpoint: Option<&str>) -> ClientOptions {
    ClientOptions::new().with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
}

/// Makes the clients of one location: for its store, and for the services that hand out its credentials.
#[derive(Clone)]
pub(super) struct Connector {
    tls: rustls::ClientConfig,
    timeout: Duration,
    /// Texts that no error may repeat.
    pub secrets: Vec<String>,
    /// Sent with each request that creates an object.
    pub write_header: Option<(HeaderName, HeaderValue)>,
}

impl Connector {
    pub(super) fn new(access: &Access<'_>) -> Result<Self> {
        let config = access.config();
        let timeout = config.get(TIMEOUT).map(str::parse::<api::Duration>).transpose()?;
        Ok(Self {
            tls: tls::client_config(access.authorities.as_deref(), config.is_on(INSECURE))?,
            timeout: timeout.map_or(DEFAULT_TIMEOUT, api::Duration::get),
            secrets: Vec::new(),
            write_header: None,
        })
    }

    /// It has the location's CA and timeout, and the environment's proxy.
    pub(super) fn client(&self) -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .user_agent(concat!("ark/", env!("CARGO_PKG_VERSION")))
            .http1_only()
            // A file's size is read from the Content-Length.
            .no_gzip()
            .connect_timeout(CONNECT_TIMEOUT)
            // An overall timeout would include the body, however large.
            .read_timeout(self.timeout)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl std::fmt::Debug for Connector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let allows_http = options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|value| value == "true");
        let client = self.client().https_only(!allows_http).build();
        let client = client.map_err(|error| object_store::Error::Generic { store: "HTTP", source: error.into() })?;
        Ok(HttpClient::new(Service {
            client: HttpClient::new(client),
            connector: Arc::new(self.clone()),
            responded: false.into(),
            failures: 0.into(),
        }))
    }
}

#[derive(Debug)]
struct Service {
    client: HttpClient,
    connector: Arc<Connector>,
    responded: AtomicBool,
    /// The tries in a row that made no contact. Requests that fail side by side count as one.
    failures: AtomicU32,
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (method, query) = (request.method().clone(), request.uri().query().unwrap_or_default());
        // A download is streamed, and resumed by the caller. Any other response is read here, where a cut is retried.
        let is_download = method == Method::GET && !query.contains("list");
        let creates = matches!(method, Method::PUT | Method::POST) && !query.contains("uploadId");
        if let Some((name, value)) = self.connector.write_header.clone().filter(|_| creates) {
            request.headers_mut().insert(name, value);
        }
        let tries = self.failures.load(Relaxed).saturating_add(1);
        let response = self.client.execute(request).await.map_err(|error| self.classify(error, tries))?;
        self.responded.store(true, Relaxed);
        let status = response.status();
        if status.is_success() && is_download {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let body = body.bytes().await.map_err(|error| self.classify(error, tries))?;
        if status.is_success() {
            return Ok(HttpResponse::from_parts(parts, body.into()));
        }
        let summary = summarise(&String::from_utf8_lossy(&body), &self.connector.secrets);
        // Server errors that no retry will fix.
        if matches!(status, StatusCode::NOT_IMPLEMENTED | StatusCode::INSUFFICIENT_STORAGE) {
            return Err(HttpError::new(HttpErrorKind::Unknown, Refusal(format!("{status}: {summary}"))));
        }
        Ok(HttpResponse::from_parts(parts, summary.into()))
    }
}

impl Service {
    /// The caller retries every error of kind `Request`, and none of kind `Unknown`.
    fn classify(&self, error: HttpError, tries: u32) -> HttpError {
        let no_contact =
            matches!(error.kind(), HttpErrorKind::Connect | HttpErrorKind::Timeout) && !self.responded.load(Relaxed);
        if no_contact {
            self.failures.fetch_max(tries, Relaxed);
        }
        let give_up = no_contact && tries >= TRIES_AT_FIRST_CONTACT;
        HttpError::new(if give_up { HttpErrorKind::Unknown } else { HttpErrorKind::Request }, error)
    }
}

/// The code and message of an XML or JSON error, or else its first line.
pub(super) fn summarise(body: &str, secrets: &[String]) -> String {
    static FIELD: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?:<(?:Code|Message)>|\b(?:code|message|error|error_description)"?: *")([^<"\n\\]+)"#).ok()
    });
    let fields: Vec<_> =
        FIELD.iter().flat_map(|field| field.captures_iter(body)).map(|found| found.extract::<1>().1[0]).collect();
    let summary =
        if fields.is_empty() { body.trim().lines().next().unwrap_or_default().to_owned() } else { fields.join(": ") };
    api::clip(&redact(summary, secrets), 300)
}

/// One line, with none of the secrets.
pub(super) fn redact(text: String, secrets: &[String]) -> String {
    // A secret too short to be one would blank out parts of ordinary words.
    let secrets = secrets.iter().filter(|secret| secret.len() >= 6);
    secrets.fold(text, |text, secret| text.replace(secret, "[redacted]")).replace(char::is_control, " ")
}
