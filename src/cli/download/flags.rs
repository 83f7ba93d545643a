//! The flags of the commands that read a stored file.
//!
//! In direct mode the file is read from the store. In a cluster a DownloadRequest fetches it, so the user needs neither
//! storage keys nor a route to the store.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::file::{DownloadedFile, from_store};
use super::request::{Options, request};
use crate::api::{DownloadTarget, Duration};
use crate::cli::context::Context;
use crate::restore::kept_files;

const TIMEOUT: Duration = Duration::from_secs(120);

/// How a file is fetched from a cluster's store.
#[derive(Default, clap::Args)]
pub(crate) struct DownloadFlags {
    /// How long to wait for the download to start [default: 2m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// A PEM file of certificate authorities that the store's certificate is checked against
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Do not check the store's certificate
    #[arg(long)]
    insecure_skip_tls_verify: bool,
}

impl DownloadFlags {
    pub(crate) async fn fetch(&self, cx: &Context, kind: &str, name: &str) -> Result<DownloadedFile> {
        let target = DownloadTarget { kind: kind.to_owned(), name: name.to_owned() };
        if cx.direct() {
            ensure!(
                self.cacert.is_none() && !self.insecure_skip_tls_verify,
                "with --store, set AWS_CA_BUNDLE in place of --cacert, or add ?insecureSkipTLSVerify=true to the URL"
            );
            ensure!(self.timeout.is_none(), "--timeout is the wait for a download Job, and --store uses none");
            return from_store(&cx.store().await?, &target).await;
        }
        let options = Options {
            timeout: self.timeout.unwrap_or(TIMEOUT).get(),
            ca_cert: self.cacert.clone(),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify,
            store: cx.store_options()?,
            user: cx.tenant_user().await?,
        };
        request(&cx.cluster().await?, cx.namespace(), &target, &options).await
    }

    /// A stored file, decrypted and still compressed.
    pub(crate) async fn open(&self, cx: &Context, kind: &str, name: &str) -> Result<Box<dyn Read + Send>> {
        // A restore from a read-only location keeps its files in the cluster. For a tenant, the Job reads them.
        if !cx.direct()
            && cx.tenant().await?.is_none()
            && let Some(file) = kind.strip_prefix("Restore")
            && let Ok(Some(kept)) =
                kept_files::read(&cx.cluster().await?, cx.namespace(), name, file == "Results").await
        {
            return Ok(Box::new(std::io::Cursor::new(kept)));
        }
        self.fetch(cx, kind, name).await?.open()
    }
}
