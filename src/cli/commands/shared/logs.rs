//! `logs`, for backups and restores. A log is stored only when its run ends; until then it is read from the Job's pod.

use std::io::Read;

use anyhow::{Context as _, Result, ensure};
use backon::{ConstantBuilder, Retryable};
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::LogParams;

use super::launch::{WAIT, finished};
use crate::api::{Phase, RunObject, labels};
use crate::cli::context::Context;
use crate::cli::download::{self, DownloadFlags};
use crate::cli::objects::{Kind, Objects, Select, backups, runs, title};
use crate::cli::output::{self, clean, clean_lines, note, out};
use crate::cluster::ApiError;

fn print_lines(gzip: impl Read) -> Result<()> {
    download::lines(gzip).take_while(|_| !output::closed()).try_for_each(|line| line.map(|line| print_line(&line)))
}

fn print_line(line: &str) {
    out!("{}", clean_lines(line.trim_end_matches(['\r', '\n'])));
}

#[derive(clap::Args)]
pub(crate) struct Logs {
    /// The name of the run
    name: String,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Print the outcome of every item instead, as lines of JSON
    #[arg(long, conflicts_with = "follow")]
    results: bool,
    #[command(flatten)]
    download: DownloadFlags,
}

impl Logs {
    pub(crate) async fn run<K: Kind + RunObject>(&self, cx: &Context) -> Result<()> {
        if cx.direct() {
            if K::NOUN == "backup" {
                backups::stored(cx, &self.name).await?;
            }
            let file = self.open::<K>(cx).await;
            if file.is_err() && K::NOUN == "restore" {
                Select::named(&self.name).pick(cx.store().await?.list_restores().await?, &cx.scope())?;
            }
            return print_lines(file?);
        }
        let objects = Objects::<K>::new(cx).await?;
        let mut run = objects.get(&self.name).await?;
        if self.follow && !run.phase().is_final() {
            let (limit, awaited) = (WAIT, format!("{} to start", title(&run)));
            let started = |now: Option<K>| now.is_none_or(|now| now.phase() != Phase::New).then_some(());
            objects.until(&self.name, limit.get(), &awaited, started).await?;
            if print_pod_log(cx, &run, true).await? {
                return Ok(());
            }
            let why = if cx.is_tenant() { "Its pod is in Ark's namespace" } else { "It has no pod" };
            note!("{why}, so its log is printed when it ends.");
            run = finished(&objects, &run, limit).await?;
        }
        let (title, phase) = (title(&run), run.phase());
        if !phase.is_final() {
            let printed = !self.results && print_pod_log(cx, &run, false).await?;
            ensure!(printed, "{title} is {phase}, and has stored nothing yet; wait for it with `logs -f`");
            return Ok(());
        }
        if matches!(phase, Phase::Completed | Phase::PartiallyFailed) {
            return match self.open::<K>(cx).await {
                Ok(file) => print_lines(file),
                // A store can be down.
                Err(error) if !self.results && print_pod_log(cx, &run, false).await.unwrap_or(false) => {
                    note!("That was the log of the Job's pod, because the stored log cannot be read: {error:#}");
                    Ok(())
                }
                Err(error) => Err(error),
            };
        }
        // A run that broke off may have stored no log, but its pod outlives it for a while.
        let status = runs::status_of(&run);
        let why = clean(&[status.validation_errors.join("; "), status.failure_reason].concat()).into_owned();
        if !self.results && print_pod_log(cx, &run, false).await? {
            // A runner that was killed could not log why.
            note!("{title} ended {phase}: {why}");
            return Ok(());
        }
        ensure!(phase != Phase::FailedValidation, "{title} never ran, so it has no log: {why}");
        let file = self.open::<K>(cx).await;
        print_lines(file.with_context(|| format!("{title} ended {phase} ({why}), and its log cannot be read"))?)
    }

    async fn open<K: Kind>(&self, cx: &Context) -> Result<Box<dyn Read + Send>> {
        let kind = format!("{}{}", K::kind(&()), if self.results { "Results" } else { "Log" });
        self.download.open(cx, &kind, &self.name).await
    }
}

/// Prints the log of a run's pod, and says whether there is such a pod.
async fn print_pod_log<K: Kind + RunObject>(cx: &Context, run: &K, follow: bool) -> Result<bool> {
    if cx.is_tenant() {
        return Ok(false);
    }
    let pods = cx.cluster().await?.api::<Pod>(cx.namespace());
    let selector =
        format!("{}={},{}={}", labels::OWNER_UID, run.uid().unwrap_or_default(), labels::SUBCOMMAND, K::SUBCOMMAND);
    let found = pods.list(&selector).await?;
    let Some(pod) = found.into_iter().max_by_key(|pod| pod.creation_timestamp()) else { return Ok(false) };
    let params = LogParams { follow, container: Some("ark".to_owned()), ..LogParams::default() };
    let name = pod.name_any();
    // A runner can take its lease before the kubelet reports the container, and until then the log is refused.
    let starting = |error: &ApiError| follow && error.code == 400;
    let backoff = ConstantBuilder::new().with_delay(std::time::Duration::from_millis(250)).with_max_times(120);
    let mut log = match (|| pods.log_stream(&name, &params)).retry(backoff).when(starting).await {
        Ok(log) => Box::pin(log),
        // The container never started, or the pod has just gone.
        Err(error) if matches!(error.code, 400 | 404) => return Ok(false),
        Err(error) => return Err(error.into()),
    };
    let mut line = Vec::new();
    while !output::closed() && log.read_until(b'\n', &mut line).await.context("the log broke off; run this again")? > 0
    {
        print_line(&String::from_utf8_lossy(&line));
        line.clear();
    }
    Ok(true)
}
