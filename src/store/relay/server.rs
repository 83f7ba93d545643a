//! The Job's end of a relay. It only reads, and only what belongs to backups: a bucket may hold other things.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::{StreamExt, TryStreamExt};
use http::{StatusCode, Uri};
use object_store::GetOptions;
use tokio::time::Instant;

use super::protocol::{FILE, LIST, SIZE};
use crate::store::bucket::{self, Bucket};
use crate::store::{Damage, Store, explain, layout};
use crate::threads::lock;

/// Ark's own folder, and Velero's for backups and repositories.
const FOLDERS: [&str; 4] = [layout::ROOT, "backups", "restic", "kopia"];

/// When a request last came, or a byte last left.
#[derive(Clone)]
pub(crate) struct LastUse(Arc<Mutex<Instant>>);

impl LastUse {
    pub(crate) fn now() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn note(&self) {
        *lock(&self.0) = Instant::now();
    }

    pub(crate) async fn until_idle_for(&self, limit: Duration) {
        loop {
            let end = *lock(&self.0) + limit;
            if end <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(end).await;
        }
    }
}

/// The requests of a relay, below the path `under`.
pub(crate) fn routes(store: &Store, under: &str, used: &LastUse) -> Router {
    let route = |router: Router, request: &'static str| {
        let (bucket, used) = (store.bucket.clone(), used.clone());
        router.route(&format!("{under}/{request}"), get(move |uri: Uri| respond(bucket, used, request, uri)))
    };
    [FILE, LIST].into_iter().fold(Router::new(), route)
}

type Query = HashMap<String, String>;

async fn respond(bucket: Arc<Bucket>, used: LastUse, request: &'static str, uri: Uri) -> Response {
    used.note();
    let query: Query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let key = query.get("key").map_or("", String::as_str);
    if !belongs_to_backups(key) {
        return (StatusCode::FORBIDDEN, format!("{key:?} is no part of a backup")).into_response();
    }
    let response =
        if request == FILE { file(&bucket, key, &query, used).await } else { list(&bucket, key, &query).await };
    response.unwrap_or_else(|error| {
        let status = if error.is::<Damage>() { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY };
        (status, format!("{error:#}")).into_response()
    })
}

fn belongs_to_backups(key: &str) -> bool {
    // Ark 0.9 kept each backup in a folder at the top.
    let is_old_backups = |(name, file): (&str, &str)| {
        let ending = file.strip_prefix(name).unwrap_or_default();
        file == "ark-backup.json" || ending == ".tar.gz" || (ending.starts_with('-') && ending.ends_with(".gz"))
    };
    let is_below = |folder: &&str| key.strip_prefix(*folder).is_some_and(|rest| rest.starts_with('/'));
    bucket::path(key).is_ok() && (FOLDERS.iter().any(is_below) || key.split_once('/').is_some_and(is_old_backups))
}

async fn file(bucket: &Bucket, key: &str, query: &Query, used: LastUse) -> Result<Response> {
    let number =
        |name: &str| query.get(name).map(|text| text.parse::<u64>()).transpose().context("a range is malformed");
    let (range, head) =
        (number("start")?.zip(number("end")?).map(|(start, end)| start..end), query.contains_key("head"));
    let options = GetOptions::new().with_range(range).with_head(head);
    let found =
        bucket.objects.get_opts(&bucket::path(key)?, options).await.map_err(|error| explain("read", key, error))?;
    let size = [(SIZE, found.meta.size.to_string())];
    let body = if head { Body::empty() } else { Body::from_stream(found.into_stream().inspect(move |_| used.note())) };
    Ok((size, body).into_response())
}

/// It is gathered first, so that a failure has a status and a cause.
async fn list(bucket: &Bucket, folder: &str, query: &Query) -> Result<Response> {
    let path = bucket::path(folder)?;
    let mut files = match query.get("after") {
        Some(after) => bucket.objects.list_with_offset(Some(&path), &bucket::path(after)?),
        None => bucket.objects.list(Some(&path)),
    };
    let mut lines = Vec::new();
    while let Some(file) = files.try_next().await.map_err(|error| bucket.explain("list", folder, error))? {
        serde_json::to_writer(&mut lines, &(file.location.to_string(), file.size))?;
        lines.push(b'\n');
    }
    Ok(lines.into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_belongs_to_backups_is_relayed() {
        for key in ["plugins/ark/backups/a/backup.json", "kopia/shop", "old/ark-backup.json", "old/old.tar.gz"] {
            assert!(belongs_to_backups(key), "{key}");
        }
        for key in ["", "plugins", "plugins/arkx/a", "terraform/state", "backups/../terraform/state", "old/a.tar.gz"] {
            assert!(!belongs_to_backups(key), "{key}");
        }
    }
}
