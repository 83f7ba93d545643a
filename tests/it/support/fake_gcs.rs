//! `fake-gcs-server`, with a front for the part of Google's XML API that it lacks.
//!
//! It serves that API's reads, listings and deletions, and those pass through. It has no XML uploads, whole or in
//! parts, so the front collects the parts and stores each file, with its condition and KMS key, through the JSON API.
//! Nothing checks a signature.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use super::{Cmd, Process, block_on, free_port, serve, unique};

const KMS_KEY: &str = "x-goog-encryption-kms-key-name";

/// The server, and the URL of its front.
pub fn start() -> (Process, String) {
    let port = free_port();
    let words = format!(
        "-backend memory -scheme http -host 127.0.0.1 -port {port} -public-host 127.0.0.1:{port} -log-level error"
    );
    let front =
        Arc::new(Front { server: format!("http://127.0.0.1:{port}"), client: client(), uploads: Mutex::default() });
    let respond = move |request: Parts, body: Bytes| {
        let front = front.clone();
        async move { front.respond(request, body).await.map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string())) }
    };
    (
        Cmd::new("fake-gcs-server", &words).spawn(),
        serve(axum::Router::new().fallback(respond).layer(DefaultBodyLimit::disable())),
    )
}

pub fn create_bucket(endpoint: &str, name: &str) -> reqwest::Result<()> {
    let request = client().post(format!("{endpoint}/storage/v1/b")).bearer_auth("eyTests");
    block_on(async { request.body(json!({"name": name}).to_string()).send().await })?.error_for_status().map(drop)
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

struct Front {
    server: String,
    client: reqwest::Client,
    uploads: Mutex<BTreeMap<String, Upload>>,
}

struct Upload {
    /// Those of the request that started it.
    headers: HeaderMap,
    parts: BTreeMap<u32, Bytes>,
}

impl Front {
    async fn respond(&self, request: Parts, body: Bytes) -> reqwest::Result<Response> {
        let query: BTreeMap<String, String> =
            url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let has_token = request.headers.get("authorization").is_some_and(|it| it.as_bytes().starts_with(b"Bearer ey"));
        if !has_token && !query.contains_key("X-Goog-Signature") {
            return Ok(StatusCode::UNAUTHORIZED.into_response());
        }
        let (path, uploads) = (request.uri.path(), || self.uploads.lock().unwrap());
        let done = |body: String| ([("etag", "\"1\"")], body).into_response();
        let no_such_upload = || (StatusCode::NOT_FOUND, "<Error><Code>NoSuchUpload</Code></Error>").into_response();
        Ok(match (&request.method, query.get("uploadId")) {
            (&Method::PUT, None) => self.store(path, &request.headers, body).await?,
            (&Method::POST, None) if query.contains_key("uploads") => {
                let id = unique("upload");
                uploads().insert(id.clone(), Upload { headers: request.headers, parts: BTreeMap::new() });
                done(format!(
                    "<InitiateMultipartUploadResult><UploadId>{id}</UploadId></InitiateMultipartUploadResult>"
                ))
            }
            (&Method::PUT, Some(id)) => uploads().get_mut(id).map_or_else(no_such_upload, |upload| {
                upload.parts.insert(query["partNumber"].parse().unwrap(), body);
                done(String::new())
            }),
            (&Method::POST, Some(id)) => {
                let Some(Upload { headers, parts }) = uploads().remove(id) else { return Ok(no_such_upload()) };
                let stored = self.store(path, &headers, Vec::from_iter(parts.into_values()).concat().into()).await?;
                let result = "<CompleteMultipartUploadResult><ETag>1</ETag></CompleteMultipartUploadResult>";
                if stored.status().is_success() { done(result.into()) } else { stored }
            }
            (_, Some(id)) => {
                uploads().remove(id).map_or_else(no_such_upload, |_| StatusCode::NO_CONTENT.into_response())
            }
            (_, None) => {
                let mut headers = request.headers;
                headers.remove("host");
                let passed = self.client.request(request.method.clone(), format!("{}{}", self.server, request.uri));
                http::Response::from(passed.headers(headers).body(body).send().await?).into_response()
            }
        })
    }

    async fn store(&self, path: &str, headers: &HeaderMap, content: Bytes) -> reqwest::Result<Response> {
        let path = percent_encoding::percent_decode_str(path).decode_utf8().unwrap();
        let (bucket, key) = path[1..].split_once('/').unwrap();
        let mut url =
            url::Url::parse(&format!("{}/upload/storage/v1/b/{bucket}/o?uploadType=media", self.server)).unwrap();
        let condition = headers.get("x-goog-if-generation-match").map(|it| ("ifGenerationMatch", it.to_str().unwrap()));
        url.query_pairs_mut().append_pair("name", key).extend_pairs(condition);
        // The server knows no KMS keys, so a read shows the key as `x-goog-meta-kms-key`.
        let kms_key = headers.get(KMS_KEY).map(|key| ("x-goog-meta-kms-key".parse().unwrap(), key.clone()));
        let response = self.client.post(url).headers(HeaderMap::from_iter(kms_key)).body(content).send().await?;
        let (status, body) = (response.status(), response.text().await?);
        let object: Value = serde_json::from_str(&body).unwrap_or_default();
        Ok(match object["etag"].as_str() {
            Some(etag) => [("etag", format!("{etag:?}"))].into_response(),
            None => (status, body).into_response(),
        })
    }
}
