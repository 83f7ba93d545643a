//! Answers a tenant's questions about its backups. Unlike a relay it decrypts, and passes on no stored bytes.
//!
//! A [`Question`] is posted as JSON. Damage is 404, and any other failure 502, each with the cause. Every response
//! has a length, so one that breaks off cannot pass for whole.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::OsString;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::LocalBoxFuture;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::download_plain::PlainFile;
use super::download_tenant::Holdings;
use crate::archive::{ItemKey, Lookup};
use crate::restore::plan::resource_names::Names;
use crate::store::relay::LastUse;
use crate::store::{Damage, File, StoredBackup};
use crate::threads::lock;
use crate::volume::browse::{self, VolumeFiles};

/// These two bound the Job's memory.
const ANSWERS_AT_ONCE: usize = 8;
const OPEN_VOLUMES: usize = 2;
/// How long a backup counts as the tenant's before that is checked again.
const CHECKED_FOR: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) struct Question {
    /// As the tenant calls it.
    pub backup: String,
    pub wanted: Wanted,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Wanted {
    /// Gives a list of `ItemKey`.
    Keys,
    /// Gives the object's JSON, or nothing.
    Object(ItemKey),
    /// The type may be short or singular. Gives [`Found`].
    LookUp(ItemKey),
    Archive,
    Index,
    /// Gives each `SavedVolume` with its `has_data`.
    Volumes,
    /// Gives what `VolumeFiles::answer` does.
    Files {
        volume: String,
        path: OsString,
        range: Option<Range<u64>>,
    },
}

/// A backup's types, and the object with its JSON.
pub(crate) type Found = (BTreeSet<String>, Option<(ItemKey, String)>);

struct Browser<'a> {
    holdings: Holdings<'a>,
    used: LastUse,
    checked: Mutex<HashMap<String, (Instant, StoredBackup)>>,
    /// By attempt, backup and volume, oldest first.
    volumes: tokio::sync::Mutex<VecDeque<(String, VolumeFiles)>>,
}

/// The route that takes questions, and the work that answers them for as long as it is polled.
pub(super) fn route(holdings: Holdings<'_>, used: LastUse) -> (MethodRouter, LocalBoxFuture<'_, ()>) {
    let (sender, questions) = mpsc::unbounded::<(Bytes, oneshot::Sender<Response>)>();
    let take = move |body: Bytes| async move {
        let (reply, answer) = oneshot::channel();
        sender.unbounded_send((body, reply)).ok();
        answer.await.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
    };
    let work = async move {
        let browser = Browser { holdings, used, checked: Default::default(), volumes: Default::default() };
        let browser = &browser;
        let answer = |(body, reply): (Bytes, oneshot::Sender<Response>)| async move {
            browser.used.note();
            let response = Box::pin(browser.answer(&body)).await.unwrap_or_else(|error| failure(&error));
            browser.used.note();
            reply.send(response).ok();
        };
        questions.for_each_concurrent(ANSWERS_AT_ONCE, answer).await;
    };
    (post(take), Box::pin(work))
}

fn failure(error: &anyhow::Error) -> Response {
    let status = if error.is::<Damage>() { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY };
    (status, format!("{error:#}")).into_response()
}

fn json(value: &impl Serialize) -> Result<Response> {
    Ok(serde_json::to_vec(value)?.into_response())
}

impl Browser<'_> {
    async fn answer(&self, body: &[u8]) -> Result<Response> {
        let Question { backup, wanted } =
            serde_json::from_slice(body).context("the request is malformed; use the server's version of `ark`")?;
        let stored = self.backup(&backup).await?;
        match wanted {
            Wanted::Keys => json(&stored.keys().await?),
            Wanted::Object(key) => {
                Ok(stored.read_item(&key).await?.map(|entry| entry.json).unwrap_or_default().into_response())
            }
            Wanted::LookUp(key) => {
                let Lookup { resources, entry } = look_up(&stored, &key).await?;
                let entry = entry.map(|entry| (entry.key, String::from_utf8_lossy(&entry.json).into_owned()));
                json(&(resources, entry))
            }
            Wanted::Archive => self.whole(&stored, File::Archive).await,
            Wanted::Index => self.whole(&stored, File::Index).await,
            Wanted::Volumes => {
                let volumes = browse::saved_volumes(&stored).await?;
                json(&Vec::from_iter(volumes.iter().map(|volume| (volume, volume.has_data))))
            }
            Wanted::Files { volume, path, range } => {
                let files = self.volume(&stored, &backup, &volume).await?;
                Ok(files.answer(path.into(), range).await?.into_response())
            }
        }
    }

    async fn backup(&self, name: &str) -> Result<StoredBackup> {
        let known = {
            let mut checked = lock(&self.checked);
            checked.retain(|_, (time, _)| time.elapsed() < CHECKED_FOR);
            checked.get(name).map(|(_, stored)| stored.clone())
        };
        if let Some(stored) = known {
            return Ok(stored);
        }
        let stored = self.holdings.backup(&self.holdings.owner.full_name(name)).await?;
        lock(&self.checked).insert(name.to_owned(), (Instant::now(), stored.clone()));
        Ok(stored)
    }

    async fn whole(&self, stored: &StoredBackup, file: File) -> Result<Response> {
        let file = stored.locate(file).context("the backup has no archive")?;
        Ok(PlainFile::of_stored(&file).await?.respond(Some(self.used.clone())))
    }

    async fn volume(&self, stored: &StoredBackup, backup: &str, name: &str) -> Result<VolumeFiles> {
        let (key, mut open) = (format!("{:?} {backup:?} {name:?}", stored.attempt()), self.volumes.lock().await);
        if let Some((_, files)) = open.iter().find(|(other, _)| *other == key) {
            return Ok(files.clone());
        }
        let volume = browse::saved_volumes(stored).await?.into_iter().find(|saved| saved.name == name);
        let volume = volume.with_context(|| format!("there is no copy of {name:?} in backup {backup:?}"))?;
        if open.len() >= OPEN_VOLUMES {
            open.pop_front();
        }
        let installation = self.holdings.installation;
        let files = volume.open(stored.store(), stored, Some(&installation.env.ark), installation.namespace).await?;
        open.push_back((key, files.clone()));
        Ok(files)
    }
}

/// One object, whose type may be short or singular.
pub(crate) async fn look_up(stored: &StoredBackup, wanted: &ItemKey) -> Result<Lookup> {
    let typed = wanted.resource.clone();
    let choose =
        move |types: &BTreeSet<String>| Names::new(types.iter().map(String::as_str)).resolve(&typed).map(str::to_owned);
    stored.look_up(&wanted.namespace, &wanted.name, choose).await
}
