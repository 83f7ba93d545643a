//! The stored files of runs: logs, results and archives.
//!
//! In direct mode they are read from the store. In a cluster a DownloadRequest fetches them, so the user needs neither
//! storage keys nor a route to the store. A log is stored only when its run ends; until then it is the Job's.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use flate2::read::MultiGzDecoder;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};

use super::context::Context;
use super::objects::{Kind, Objects, Select, limited, title};
use super::output::{self, Table, clean, clean_lines, note, out};
use super::view::or_none;
use super::{backup, runs};
use crate::api::{DownloadTarget, Duration, Phase, RunObject, labels};
use crate::run::Record;
use crate::upkeep::client;

const TIMEOUT: Duration = Duration::from_secs(120);

/// How a file is fetched from a cluster's store.
#[derive(Default, clap::Args)]
pub(super) struct Transfer {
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

impl Transfer {
    pub(super) async fn fetch(&self, cx: &Context, kind: &str, name: &str) -> Result<client::Download> {
        let target = DownloadTarget { kind: kind.to_owned(), name: name.to_owned() };
        if cx.direct() {
            ensure!(
                self.cacert.is_none() && !self.insecure_skip_tls_verify,
                "with --store, set AWS_CA_BUNDLE in place of --cacert, or add ?insecureSkipTLSVerify=true to the URL"
            );
            ensure!(self.timeout.is_none(), "--timeout is the wait for a download Job, and --store uses none");
            return client::direct(&cx.store().await?, &target).await;
        }
        let options = client::Options {
            timeout: self.timeout.unwrap_or(TIMEOUT).get(),
            ca_cert: self.cacert.clone(),
            insecure_skip_tls_verify: self.insecure_skip_tls_verify,
            store: cx.store_options()?,
        };
        client::request(&cx.cluster().await?, cx.namespace(), &target, &options).await
    }

    /// A stored file, decrypted and still compressed.
    pub(super) async fn open(&self, cx: &Context, kind: &str, name: &str) -> Result<Box<dyn Read + Send>> {
        self.fetch(cx, kind, name).await?.open()
    }
}

/// The lines of a gzip file. Bytes that are not UTF-8 are replaced, not refused.
fn lines(gzip: impl Read) -> impl Iterator<Item = Result<String>> {
    let lines = BufReader::new(MultiGzDecoder::new(gzip)).split(b'\n');
    lines.map(|line| Ok(String::from_utf8_lossy(&line.context("the stored file is damaged")?).into_owned()))
}

/// The records of a results file.
pub(super) fn records(gzip: impl Read) -> impl Iterator<Item = Result<Record>> {
    lines(gzip).map(|line| serde_json::from_str(&line?).context("the results file is damaged"))
}

fn print_lines(gzip: impl Read) -> Result<()> {
    lines(gzip).take_while(|_| !output::closed()).try_for_each(|line| line.map(|line| print_line(&line)))
}

fn print_line(line: &str) {
    out!("{}", clean_lines(line.trim_end_matches(['\r', '\n'])));
}

#[derive(clap::Args)]
pub(super) struct Logs {
    /// The name of the run
    name: String,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Print the outcome of every item instead, as lines of JSON
    #[arg(long, conflicts_with = "follow")]
    results: bool,
    #[command(flatten)]
    transfer: Transfer,
}

impl Logs {
    pub(super) async fn run<K: Kind + RunObject>(&self, cx: &Context) -> Result<()> {
        if cx.direct() {
            if K::NOUN == "backup" {
                cx.stored_backup(&self.name).await?;
            }
            let file = self.open::<K>(cx).await;
            if file.is_err() && K::NOUN == "restore" {
                Select::named(&self.name).pick(cx.store().await?.list_restores().await?, &cx.place())?;
            }
            return print_lines(file?);
        }
        let objects = Objects::<K>::new(cx).await?;
        let mut run = objects.get(&self.name).await?;
        if self.follow && !run.phase().is_final() {
            let (limit, awaited) = (runs::WAIT, format!("{} to start", title(&run)));
            let started = |now: Option<K>| now.is_none_or(|now| now.phase() != Phase::New).then_some(());
            objects.until(&self.name, limit.get(), &awaited, started).await?;
            if print_pod_log(cx, &run, true).await? {
                return Ok(());
            }
            note!("It has no pod, so its log is printed when it ends.");
            run = runs::finished(&objects, &run, limit).await?;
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
                // A restore from a read-only location stores nothing, and a store can be down.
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
        self.transfer.open(cx, &kind, &self.name).await
    }
}

/// Prints the log of a run's pod, and says whether there is such a pod.
async fn print_pod_log<K: Kind + RunObject>(cx: &Context, run: &K, follow: bool) -> Result<bool> {
    let pods = cx.cluster().await?.api::<Pod>(cx.namespace());
    let selector = format!("{}={},{}={}", labels::OWNER_UID, run.uid().unwrap_or_default(), labels::VERB, K::VERB);
    let found =
        limited(pods.list(&ListParams::default().labels(&selector))).await?.context("cannot list the Job's pods")?;
    let Some(pod) = found.into_iter().max_by_key(|pod| pod.creation_timestamp()) else { return Ok(false) };
    let params = LogParams { follow, container: Some("ark".to_owned()), ..LogParams::default() };
    let name = pod.name_any();
    // A runner can claim its object before the kubelet reports the container, and until then the log is refused.
    let starting = |error: &kube::Error| follow && matches!(error, kube::Error::Api(status) if status.code == 400);
    let patience = ConstantBuilder::new().with_delay(std::time::Duration::from_millis(250)).with_max_times(120);
    let mut log = match limited((|| pods.log_stream(&name, &params)).retry(patience).when(starting)).await? {
        Ok(log) => Box::pin(log),
        // The container never started, or the pod has just gone.
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 404) => return Ok(false),
        Err(error) => return Err(error).with_context(|| format!("cannot read the log of pod {name}")),
    };
    let mut line = Vec::new();
    while !output::closed() && log.read_until(b'\n', &mut line).await.context("the log broke off; run this again")? > 0
    {
        print_line(&String::from_utf8_lossy(&line));
        line.clear();
    }
    Ok(true)
}

#[derive(clap::Args)]
pub(super) struct Details {
    /// Also list the outcome of every item, from the stored results
    #[arg(long, conflicts_with = "output")]
    details: bool,
    #[command(flatten)]
    transfer: Transfer,
}

impl Details {
    pub(super) async fn print<K: Kind + RunObject>(&self, cx: &Context, run: &K) -> Result<()> {
        if !self.details {
            return Ok(());
        }
        if !matches!(run.phase(), Phase::Completed | Phase::PartiallyFailed) {
            note!("{} is {}, so there are no details.", title(run), run.phase());
            return Ok(());
        }
        if run.labels().contains_key(labels::FOREIGN) {
            note!("Another program wrote {}; list what it holds with `ark backup ls`.", title(run));
            return Ok(());
        }
        let mut table = Table::new(&["OUTCOME", "ITEM", "MESSAGE"]);
        for record in records(self.transfer.open(cx, &format!("{}Results", K::kind(&())), &run.name_any()).await?) {
            let record = record?;
            let item = or_none(record.key().map(|key| key.to_string()).unwrap_or_default());
            table.row(vec![record.outcome.as_str().to_owned(), item, record.message]);
        }
        table.print();
        out!();
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Download {
    /// The backup
    name: String,
    /// The file to write, or `-` for standard output [default: `NAME-data.tar.zst`]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    transfer: Transfer,
}

impl Download {
    pub(super) async fn run(self, cx: &Context) -> Result<()> {
        let to_stdout = self.output.as_deref() == Some(Path::new("-"));
        ensure!(
            !(to_stdout && io::stdout().is_terminal()),
            "an archive is not for a terminal; pipe it, or name a file"
        );
        for backup in cx.backups(&Select::named(&self.name)).await? {
            backup::ensure_stored(&backup)?;
        }
        let download = self.transfer.fetch(cx, "BackupContents", &self.name).await?;
        // An encrypted archive stays so, unless the user has brought a key.
        let decrypt = !cx.identity_files().is_empty();
        let stored_name = download.file_name.clone();
        let file_name = stored_name.strip_suffix(".age").filter(|_| decrypt).unwrap_or(&stored_name);
        let mut content: Box<dyn Read + Send> = if decrypt { download.open()? } else { Box::new(download.stored()?) };
        if to_stdout {
            return match io::copy(&mut content, &mut io::stdout().lock()) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the archive: {error}"),
                _ => Ok(()),
            };
        }
        let path = self.output.unwrap_or_else(|| default_path(&self.name, file_name));
        let size = save(&mut content, &path, self.force)?;
        let sealed = if file_name.ends_with(".age") { ", encrypted" } else { "" };
        out!("Saved backup {:?} as {path:?} ({}{sealed}).", self.name, output::bytes(size));
        Ok(())
    }
}

/// Such as `shop-data.tar.zst`. A name of the greatest length leaves no room for that in a file name.
fn default_path(backup: &str, stored_name: &str) -> PathBuf {
    let extension = stored_name.rfind(".tar").map_or("", |start| &stored_name[start..]);
    format!("{}-data{extension}", backup.chars().take(230).collect::<String>()).into()
}

/// The file appears whole or not at all, and only its owner can read it: an archive holds Secrets.
fn save(content: &mut impl Read, path: &Path, force: bool) -> Result<u64> {
    ensure!(!path.exists() || path.is_file(), "{path:?} is not a regular file; name one with --output");
    ensure!(force || !path.exists(), "{path:?} exists; pass --force to replace it, or name another with --output");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {folder:?}"))?;
    let size = io::copy(content, &mut file).with_context(|| format!("cannot write {path:?}"))?;
    let kept = if force { file.persist(path) } else { file.persist_noclobber(path) };
    kept.map_err(|failed| failed.error).with_context(|| format!("cannot write {path:?}"))?;
    Ok(size)
}
