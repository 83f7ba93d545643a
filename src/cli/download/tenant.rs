//! A tenant's backups, as the download Job that this process shares gives them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::relay;
use crate::archive::{Entry, ItemKey, Lookup, Reader};
use crate::cli::context::Context;
use crate::maintenance::download_browse::{Found, Question, Wanted};
use crate::maintenance::download_plain::in_memory;
use crate::store::Damage;
use crate::store::relay::Route;
use crate::threads::blocking;
use crate::volume::browse::{SavedVolume, VolumeFiles};

/// Longer than the Job takes to give up on its store.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// The second try gets a new connection, and the third a new Job.
const TRIES: usize = 3;

/// Its methods take a backup by the name that it has in the tenant's namespace.
#[derive(Clone)]
pub(crate) struct TenantBackups {
    route: Arc<dyn Route>,
    http: reqwest::Client,
}

impl TenantBackups {
    pub(crate) async fn open(cx: &Context) -> Result<Self> {
        let user = cx.tenant_user().await?;
        let route = relay::open_tenant(&cx.cluster().await?, cx.namespace(), &user).await?;
        // It speaks plain HTTP to the loopback address, so no authorities need be loaded.
        let client =
            reqwest::Client::builder().tls_backend_preconfigured(crate::store::tls::client_config(None, true)?);
        Ok(Self { route, http: client.no_proxy().read_timeout(READ_TIMEOUT).build()? })
    }

    pub(super) async fn keys(&self, backup: &str) -> Result<Vec<ItemKey>> {
        self.parsed(backup, Wanted::Keys).await
    }

    pub(super) async fn get(&self, backup: &str, key: &ItemKey) -> Result<Option<Entry>> {
        let json = self.ask(backup, Wanted::Object(key.clone())).await?;
        Ok((!json.is_empty()).then(|| Entry { key: key.clone(), json }))
    }

    /// One object, whose type may be short or singular.
    pub(crate) async fn look_up(&self, backup: &str, wanted: &ItemKey) -> Result<Lookup> {
        let (resources, entry) = self.parsed::<Found>(backup, Wanted::LookUp(wanted.clone())).await?;
        Ok(Lookup { resources, entry: entry.map(|(key, json)| Entry { key, json: json.into() }) })
    }

    pub(super) async fn reader(&self, backup: &str) -> Result<Reader> {
        let (archive, index) = (self.ask(backup, Wanted::Archive).await?, self.ask(backup, Wanted::Index).await?);
        let opened = blocking(move || Reader::open(in_memory(archive), &in_memory(index))).await;
        opened.with_context(|| format!("cannot read backup {backup}"))
    }

    pub(crate) async fn volumes(&self, backup: &str) -> Result<Vec<SavedVolume>> {
        let listed = self.parsed::<Vec<(SavedVolume, bool)>>(backup, Wanted::Volumes).await?;
        let complete = |(mut volume, has_data): (SavedVolume, bool)| {
            volume.has_data = has_data;
            volume
        };
        Ok(listed.into_iter().map(complete).collect())
    }

    pub(crate) fn files(&self, backup: &str, volume: &SavedVolume) -> Result<VolumeFiles> {
        if let Some(reason) = &volume.unreadable {
            bail!("{reason}");
        }
        let (this, runtime, backup, volume) = (self.clone(), Handle::current(), backup.to_owned(), volume.name.clone());
        Ok(VolumeFiles::remote(move |path, range| {
            let wanted = Wanted::Files { volume: volume.clone(), path: path.as_os_str().to_owned(), range };
            runtime.block_on(this.ask(&backup, wanted))
        }))
    }

    async fn parsed<T: DeserializeOwned>(&self, backup: &str, wanted: Wanted) -> Result<T> {
        let answer = self.ask(backup, wanted).await?;
        serde_json::from_slice(&answer).context("the Job's response is malformed; use the server's version of `ark`")
    }

    async fn ask(&self, backup: &str, wanted: Wanted) -> Result<Bytes> {
        let question = serde_json::to_vec(&Question { backup: backup.to_owned(), wanted })?;
        let (mut url, mut tries) = (self.route.url(None).await?, 1);
        let (status, body) = loop {
            match self.try_once(&url, question.clone()).await {
                Ok(answer) => break answer,
                // The URL is a credential.
                Err(error) if tries == TRIES => {
                    return Err(anyhow!(error.without_url()).context("the download Job cannot be reached"));
                }
                Err(_) => tries += 1,
            }
            url = self.route.url((tries == TRIES).then_some(url.as_str())).await?;
        };
        match status {
            StatusCode::OK => Ok(body),
            StatusCode::NOT_FOUND => Err(Damage(String::from_utf8_lossy(&body).into_owned()).into()),
            _ if body.is_empty() => bail!("the download Job responded with {status}; try again"),
            _ => bail!("{}", String::from_utf8_lossy(&body)),
        }
    }

    async fn try_once(&self, url: &str, question: Vec<u8>) -> reqwest::Result<(StatusCode, Bytes)> {
        let response = self.http.post(url).body(question).send().await?;
        Ok((response.status(), response.bytes().await?))
    }
}
