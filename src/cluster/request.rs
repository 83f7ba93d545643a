//! Single requests on raw JSON.

use std::time::Instant;

use bytes::Bytes;
use http::{Method, header};
use http_body_util::BodyExt;
use kube::{api::ObjectMeta, client::Body};
use percent_encoding::utf8_percent_encode;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    ApiError, Cluster, ResourceType,
    resource::URL_PART,
    retry::{Retries, timed},
};
use crate::json;

pub(super) const JSON: &str = "application/json";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WriteOptions<'a> {
    pub dry_run: bool,
    pub field_manager: &'a str,
    /// Refuse fields that the server does not know, instead of dropping them.
    pub strict: bool,
}

impl WriteOptions<'_> {
    pub fn query(&self) -> String {
        query(&[
            ("dryRun", if self.dry_run { "All" } else { "" }),
            ("fieldManager", self.field_manager),
            ("fieldValidation", if self.strict { "Strict" } else { "" }),
        ])
    }
}

/// A query string, with its `?`, of the pairs that have a value.
pub(crate) fn query(pairs: &[(&str, &str)]) -> String {
    let set = pairs.iter().filter(|(_, value)| !value.is_empty());
    let parts: Vec<_> = set.map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, URL_PART))).collect();
    if parts.is_empty() { String::new() } else { format!("?{}", parts.join("&")) }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|error| ApiError::unreadable(&error))
}

/// A user's object, in which no key means anything to the parser.
pub(super) fn parse_object(body: &[u8]) -> Result<Value, ApiError> {
    json::parse(body).map_err(|error| ApiError::unreadable(&error))
}

impl Cluster {
    /// One try of a request, up to the start of a successful response's body.
    pub(super) async fn open(&self, request: http::request::Builder, body: Bytes) -> Result<Body, ApiError> {
        let request = request.body(Body::from(body)).map_err(ApiError::local)?;
        let (parts, body) = self.client.send(request).await?.into_parts();
        if parts.status.is_success() {
            return Ok(body);
        }
        Err(ApiError::from_response(&parts, &body.collect_bytes().await?))
    }

    pub(super) async fn exchange(
        &self,
        request: impl Fn() -> http::request::Builder,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        let is_write = request().method_ref() != Some(&Method::GET);
        let once = || async { Ok::<_, ApiError>(self.open(request(), body.clone()).await?.collect_bytes().await?) };
        let mut retries = Retries::new(self.retries);
        loop {
            // Waiting for a turn is not the server's silence, so it stands outside the request timeout.
            let write = if is_write { self.throttle.begin_write().await } else { None };
            self.throttle.pace().await;
            let started = Instant::now();
            let response = timed(once()).await;
            if let Some(write) = write {
                write.end(started.elapsed(), response.as_ref().is_err_and(ApiError::is_overload));
            }
            match response {
                Ok(body) => return Ok(body),
                Err(error) => retries.wait(error).await?,
            }
        }
    }

    /// Any request, with retries. Gives the body of a successful response.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: impl Into<Bytes>,
    ) -> Result<Bytes, ApiError> {
        let request = || {
            let request = http::Request::builder().method(&method).uri(path);
            request.header(header::ACCEPT, JSON).header(header::CONTENT_TYPE, content_type)
        };
        self.exchange(request, body.into()).await
    }

    /// An object's JSON as the server sent it, or `None` if there is no such object.
    pub async fn get_raw(&self, of: &ResourceType, namespace: &str, name: &str) -> Result<Option<Bytes>, ApiError> {
        self.read(&of.path(namespace, name)).await
    }

    /// Whatever JSON is at a URL path, or `None` if there is nothing.
    pub async fn get_path(&self, path: &str) -> Result<Option<Value>, ApiError> {
        self.read(path).await?.map(|body| parse_object(&body)).transpose()
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>, ApiError> {
        match self.send(Method::GET, path, JSON, "").await {
            Err(error) if error.is_not_found() => Ok(None),
            response => response.map(Some),
        }
    }

    pub async fn get(&self, of: &ResourceType, namespace: &str, name: &str) -> Result<Option<Value>, ApiError> {
        self.get_path(&of.path(namespace, name)).await
    }

    /// Returns once an object differs from `seen`. If that cannot be watched it never does, so set a limit.
    pub async fn changed(&self, of: &ResourceType, seen: &ObjectMeta) {
        let [namespace, name, version] =
            [&seen.namespace, &seen.name, &seen.resource_version].map(|field| field.as_deref().unwrap_or_default());
        self.first_change(of, namespace, &format!("metadata.name={name}"), version).await;
    }

    /// The same for the objects with these `fields`. Without a `version`, one that exists already counts as a change.
    pub(super) async fn first_change(&self, of: &ResourceType, namespace: &str, fields: &str, version: &str) {
        let watch = query(&[("watch", "true"), ("fieldSelector", fields), ("resourceVersion", version)]);
        let request = http::Request::get(of.path(namespace, "") + &watch).header(header::ACCEPT, JSON);
        self.throttle.pace().await;
        if let Ok(mut events) = self.open(request, Bytes::new()).await
            && let Some(Ok(frame)) = events.frame().await
            && frame.data_ref().is_some_and(|event| !event.starts_with(br#"{"type":"ERROR""#))
        {
            return;
        }
        std::future::pending().await
    }

    pub async fn create(
        &self,
        of: &ResourceType,
        namespace: &str,
        object: &Value,
        options: WriteOptions<'_>,
    ) -> Result<Value, ApiError> {
        let path = of.path(namespace, "") + &options.query();
        parse_object(&self.send(Method::POST, &path, JSON, object.to_string()).await?)
    }

    /// Sends a JSON merge patch.
    pub async fn patch(
        &self,
        of: &ResourceType,
        namespace: &str,
        name: &str,
        patch: &Value,
        options: WriteOptions<'_>,
    ) -> Result<Value, ApiError> {
        let path = of.path(namespace, name) + &options.query();
        parse_object(&self.send(Method::PATCH, &path, MERGE_PATCH, patch.to_string()).await?)
    }
}
