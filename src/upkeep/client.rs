//! The CLI's side of a download: from the store itself, or through a DownloadRequest.
//!
//! A signed URL is tried first. If the store cannot be reached from here, a second request has the Job serve the file.
//! Either way the stored bytes travel, and are checked and decrypted on this side.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams};
use kube::runtime::wait::await_condition;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use super::forward::Forward;
use super::target::{BACKUP_CONTENTS, BACKUP_INDEX, Target};
use crate::api::{DownloadRequest, DownloadRequestSpec, DownloadRequestStatus, DownloadTarget, RequestPhase};
use crate::archive::{Keys, Reader, Source};
use crate::cluster::{Cluster, retry};
use crate::run::Locations;
use crate::store::{self, Store};
use crate::threads::blocking;

/// Short, because an address that only the cluster can reach often just stays silent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// For the Job to answer, and for each read of the transfer.
    pub timeout: Duration,
    pub ca_cert: Option<PathBuf>,
    pub insecure_skip_tls_verify: bool,
    pub store: store::Options,
}

/// A checked local copy of a stored file.
pub(crate) struct Download {
    pub file_name: String,
    copy: File,
    /// Set if the file is encrypted.
    keys: Option<Keys>,
}

impl Download {
    /// The bytes as they are in the bucket.
    pub(crate) fn stored(mut self) -> Result<File> {
        self.copy.rewind()?;
        Ok(self.copy)
    }

    /// Decrypted, and still compressed.
    pub(crate) fn open(self) -> Result<Box<dyn Read + Send>> {
        let name = self.file_name.clone();
        self.source()?.reader().with_context(|| format!("cannot read {name}"))
    }

    fn source(self) -> Result<Source> {
        Source::from_file(self.copy, self.keys)
    }
}

pub(crate) async fn direct(store: &Store, target: &DownloadTarget) -> Result<Download> {
    let target = Target::parse(target)?;
    let file = target.find_in(store).await?.with_context(|| target.absent(store.name()))?;
    Ok(Download {
        file_name: file.name().to_owned(),
        copy: file.spool(&std::env::temp_dir()).await?,
        keys: file.keys(),
    })
}

pub(crate) async fn request(
    cluster: &Cluster,
    namespace: &str,
    target: &DownloadTarget,
    options: &Options,
) -> Result<Download> {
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
    Ok(Download { file_name: status.file_name, copy, keys: encrypted.then_some(keys) })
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
    let mut client = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(options.timeout)
        .tls_danger_accept_invalid_certs(options.insecure_skip_tls_verify);
    if let Some(path) = &options.ca_cert {
        let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let certificates = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
        client = client
            .tls_certs_merge(certificates.with_context(|| format!("{} holds no PEM certificate", path.display()))?);
    }
    Ok(client.build()?)
}

struct Transfer<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    target: &'a DownloadTarget,
    options: &'a Options,
    http: reqwest::Client,
}

impl Transfer<'_> {
    /// One request from creation to deletion. The inner error is a URL that did not work, which serving may mend.
    async fn attempt(&self, serve: bool) -> Result<Result<(DownloadRequestStatus, File)>> {
        let api = self.cluster.api::<DownloadRequest>(self.namespace);
        let name = format!("download-{:016x}", rand::random::<u64>());
        let request = DownloadRequest::new(&name, DownloadRequestSpec { target: self.target.clone(), serve });
        let params = PostParams::default();
        match retry(|| api.create(&params, &request)).await {
            Err(error) if !error.is_already_exists() => return Err(error).context("cannot create a DownloadRequest"),
            _ => {}
        }
        let outcome = async {
            let status = self.answer(&request).await?;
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
        tokio::time::timeout(CONNECT_TIMEOUT, api.delete(&name, &DeleteParams::background())).await.ok();
        outcome
    }

    async fn answer(&self, request: &DownloadRequest) -> Result<DownloadRequestStatus> {
        let (name, limit) = (request.name_any(), self.options.timeout);
        let ended = |now: Option<&DownloadRequest>| {
            now.is_none_or(|now| now.status.as_ref().is_some_and(|status| status.phase == RequestPhase::Processed))
        };
        let answered = await_condition(self.cluster.api::<DownloadRequest>(self.namespace), &name, ended);
        let Ok(answered) = tokio::time::timeout(limit, answered).await else {
            bail!("waited {limit:?} for DownloadRequest {name} to be processed; check the server with `ark status`")
        };
        let status = answered?
            .and_then(|request| request.status)
            .with_context(|| format!("DownloadRequest {name} was deleted"))?;
        ensure!(status.errors.is_empty(), status.errors.join("; "));
        Ok(status)
    }

    async fn fetch(&self, status: &DownloadRequestStatus) -> Result<(File, String)> {
        let mut url = url::Url::parse(&status.download_url).context("the request was answered without a URL")?;
        if !status.served {
            return save(&self.http, url).await;
        }
        let forward = match url.port().filter(|_| !status.pod.is_empty()) {
            Some(port) => Forward::open(self.cluster, self.namespace, &status.pod, port).await?,
            None => None,
        };
        if let Some(forward) = &forward {
            url.set_port(Some(forward.port)).map_err(|()| anyhow!("the Job's URL has no port"))?;
        }
        let local = reqwest::Client::builder().no_proxy().read_timeout(self.options.timeout).build()?;
        save(&local, url).await.context("cannot fetch the file from the Job")
    }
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
