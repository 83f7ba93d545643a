//! A download through a DownloadRequest.
//!
//! A signed URL is tried first. If the store cannot be reached from here, a second request has the Job serve the file.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use super::file::DownloadedFile;
use super::port_forward;
use crate::api::{DownloadRequest, DownloadRequestSpec, DownloadRequestStatus, DownloadTarget, RequestPhase};
use crate::archive::Reader;
use crate::cluster::{Api, Cluster};
use crate::maintenance::download_target::{BACKUP_CONTENTS, BACKUP_INDEX};
use crate::run::Locations;
use crate::store;
use crate::threads::blocking;

/// Short, because an address that only the cluster can reach often just stays silent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// For the Job to respond, and for each read of the transfer.
    pub timeout: Duration,
    pub ca_cert: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub store: store::Options,
    /// Whom the Job is to let in, for a tenant.
    pub user: String,
}

pub(crate) async fn request(
    cluster: &Cluster,
    namespace: &str,
    target: &DownloadTarget,
    options: &Options,
) -> Result<DownloadedFile> {
    let mut keys = store::load_keys(&options.store)?;
    let transfer = Transfer { cluster, namespace, target, options, http: http_client(options)? };
    let (status, copy) = match transfer.attempt(false).await? {
        Ok(fetched) => fetched,
        Err(unreachable) => {
            tracing::debug!("asking the Job to serve the file: {unreachable:#}");
            transfer
                .attempt(true)
                .await?
                .with_context(|| format!("the store cannot be reached from here ({unreachable:#})"))?
        }
    };
    let encrypted = status.file_name.ends_with(".age");
    if encrypted {
        // Whoever may read a location's key Secret need not pass the key.
        for location in Locations::load(cluster, namespace).await.unwrap_or_default().storage {
            store::add_identity(&mut keys, cluster, &location).await;
        }
    }
    Ok(DownloadedFile { file_name: status.file_name, copy, keys: encrypted.then_some(keys) })
}

/// Downloads a backup's archive and checks all of it.
pub(crate) async fn archive(cluster: &Cluster, namespace: &str, backup: &str, options: &Options) -> Result<Reader> {
    let target = |kind: &str| DownloadTarget { kind: kind.to_owned(), name: backup.to_owned() };
    let contents = request(cluster, namespace, &target(BACKUP_CONTENTS), options).await?;
    let opened = if contents.file_name.ends_with(".tar.gz") {
        blocking(|| Reader::open_gzip(BufReader::new(contents.stored()?), &std::env::temp_dir(), false)).await
    } else {
        let index = request(cluster, namespace, &target(BACKUP_INDEX), options).await?;
        blocking(|| Reader::open(contents.source()?, &index.source()?)).await
    };
    opened.with_context(|| format!("cannot read backup {backup}"))
}

fn http_client(options: &Options) -> Result<reqwest::Client> {
    let authorities = options.ca_cert.as_ref().map(crate::text::read).transpose()?;
    let tls = crate::store::tls::client_config(authorities.as_deref(), options.insecure_skip_tls_verify)?;
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls);
    Ok(client.connect_timeout(CONNECT_TIMEOUT).read_timeout(options.timeout).build()?)
}

struct Transfer<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    target: &'a DownloadTarget,
    options: &'a Options,
    http: reqwest::Client,
}

impl Transfer<'_> {
    /// One request from creation to deletion. The inner error is a URL that did not work, which serving may get around.
    async fn attempt(&self, serve: bool) -> Result<Result<(DownloadRequestStatus, File)>> {
        let api = self.cluster.api::<DownloadRequest>(self.namespace);
        let name = format!("download-{:016x}", rand::random::<u64>());
        let spec = DownloadRequestSpec { target: self.target.clone(), serve, user: self.options.user.clone() };
        let request = DownloadRequest::new(&name, spec);
        api.get_or_create(&request).await?;
        let outcome = async {
            let status = await_processed(&api, &name, self.options.timeout).await?;
            let (copy, sha256) = match self.fetch(&status).await {
                Err(error) if !status.served => return Ok(Err(error)),
                fetched => fetched?,
            };
            let intact = status.sha256.is_empty() || status.sha256 == sha256;
            ensure!(intact, "{} is damaged: its checksum does not match the commit record", status.file_name);
            Ok(Ok((status, copy)))
        };
        let outcome = outcome.await;
        // This ends a Job that serves. If it fails, the request expires.
        tokio::time::timeout(CONNECT_TIMEOUT, api.delete(&name)).await.ok();
        outcome
    }

    async fn fetch(&self, status: &DownloadRequestStatus) -> Result<(File, String)> {
        let (url, _forward) = port_forward::reach(self.cluster, self.namespace, status).await?;
        if !status.served {
            return save(&self.http, url).await;
        }
        let local = reqwest::Client::builder().no_proxy().read_timeout(self.options.timeout).build()?;
        save(&local, url).await.context("cannot fetch the file from the Job")
    }
}

pub(super) async fn await_processed(
    api: &Api<DownloadRequest>,
    name: &str,
    limit: Duration,
) -> Result<DownloadRequestStatus> {
    let processed = async {
        let mut states = api.watch(name);
        loop {
            match states.try_next().await {
                Ok(Some(Some(request))) => match request.status {
                    Some(status) if status.phase == RequestPhase::Processed => return Ok(status),
                    _ => {}
                },
                Ok(_) => bail!("DownloadRequest {name} was deleted"),
                Err(error) if error.is_transient() => {}
                Err(error) => bail!("cannot watch DownloadRequest {name}: {error}"),
            }
        }
    };
    let status = tokio::time::timeout(limit, processed).await.ok().with_context(|| {
        format!("waited {limit:?} for DownloadRequest {name} to be processed; check the server with `ark status`")
    })??;
    ensure!(status.errors.is_empty(), status.errors.join("; "));
    Ok(status)
}

/// Copies a URL to a nameless file, and returns it with its hash. Errors leave out the URL, which is a credential.
async fn save(http: &reqwest::Client, url: url::Url) -> Result<(File, String)> {
    let sent = http.get(url).send().await.and_then(reqwest::Response::error_for_status);
    let mut response = sent.map_err(reqwest::Error::without_url)?;
    let mut copy = tokio::fs::File::from_std(tempfile::tempfile()?);
    let mut hasher = Sha256::new();
    while let Some(bytes) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        hasher.update(&bytes);
        copy.write_all(&bytes).await?;
    }
    copy.flush().await?;
    Ok((copy.into_std().await, hex::encode(hasher.finalize())))
}
