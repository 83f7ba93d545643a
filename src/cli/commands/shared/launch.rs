//! What `backup create` and `restore create` share: starting a run, waiting for it and telling how it ended.
//!
//! A run is either submitted to the cluster or, with `--store`, carried out in this process. Both end in
//! [`report_result`], so they print the same and exit 0 only when the phase is Completed.

use std::pin::pin;

use anyhow::{Context as _, Result, bail, ensure};
use kube::ResourceExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::progress_bar::RunProgressBar;
use crate::api::{Duration, Phase, RunObject, labels};
use crate::cli::context::Context;
use crate::cli::flags::Metadata;
use crate::cli::objects::{Kind, Objects, runs, title};
use crate::cli::output::{self, ObjectFormat, clean, count, note, out};

/// How long a new run may show no sign of life before the user is told what to look at.
const SLOW_START: std::time::Duration = std::time::Duration::from_secs(30);

/// How long a run is awaited unless the user says otherwise.
pub(crate) const WAIT: Duration = Duration::from_secs(24 * 3600);

/// How a run is started.
#[derive(clap::Args)]
pub(crate) struct Launch {
    /// Wait for the end, and exit with an error unless it is Completed. Implied by --store
    #[arg(short, long, conflicts_with = "output")]
    pub(crate) wait: bool,
    /// How long --wait waits. The run itself goes on [default: 24h]
    #[arg(long, value_name = "DURATION")]
    wait_timeout: Option<Duration>,
    /// Launch no Job: you will run `ark-run` yourself
    #[arg(long)]
    pub(crate) manual: bool,
    /// Print the object instead of creating it
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    pub(crate) output: Option<ObjectFormat>,
    /// With --store: the image of the helper pods that stream volume files [default: $ARK_HELPER_IMAGE, else busybox]
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    helper_image: Option<String>,
    /// With --store: pull secrets for that image, in each workload's namespace [default: $ARK_HELPER_PULL_SECRETS]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    helper_pull_secrets: Vec<String>,
    #[command(flatten)]
    metadata: Metadata,
}

impl Launch {
    /// Gives a new object its metadata. Returns `None` if it was only to be printed.
    pub(crate) fn prepare<K: Kind + RunObject>(&self, cx: &Context, mut object: K) -> Result<Option<K>> {
        self.metadata.apply(object.meta_mut(), cx.namespace());
        if self.manual {
            object.annotations_mut().insert(labels::MANUAL.to_owned(), "true".to_owned());
        }
        let needs_job = self.manual || object.job_options().resources.is_some();
        ensure!(
            !(cx.direct() && needs_job),
            "--manual, --job-memory and --job-cpu do not go with --store, which uses no Job"
        );
        ensure!(
            self.wait_timeout.is_none() || self.wait && !cx.direct(),
            "--wait-timeout goes with --wait, in a cluster; to limit the run itself, use --job-timeout"
        );
        if let Some(image) = &self.helper_image {
            ensure!(cx.direct(), "--helper-image goes with --store; for the server, use `ark install --helper-image`");
            cx.use_helper_image(image);
        }
        if !self.helper_pull_secrets.is_empty() {
            ensure!(cx.direct(), "--helper-pull-secrets goes with --store; for the server, pass it to `ark install`");
            cx.use_helper_pull_secrets(&self.helper_pull_secrets);
        }
        match self.output {
            Some(format) => output::print(format.into(), &object).map(|()| None),
            None => Ok(Some(object)),
        }
    }

    /// Creates the object. Returns it as it ended, if that was to be awaited.
    pub(crate) async fn submit<K: Kind + RunObject>(&self, cx: &Context, object: &K) -> Result<Option<K>> {
        let objects = Objects::new(cx).await?;
        ensure!(!(self.manual && cx.is_tenant()), "--manual is for Ark's admin; leave it out");
        let created = objects.create(object).await?;
        let (noun, name) = (K::NOUN, created.name_any());
        out!("Created {}.", title(&created));
        if self.manual {
            note!("Start it with `{}ark-run {noun} {}/{name}`.", cx.cluster_variables(), cx.namespace());
        }
        if !self.wait {
            note!("Follow it with {}.", cx.advice(&format!("{noun} logs -f {name}")));
            return Ok(None);
        }
        let mut end = pin!(finished(&objects, &created, self.wait_timeout.unwrap_or(WAIT)));
        if let Ok(ended) = tokio::time::timeout(SLOW_START, &mut end).await {
            return ended.map(Some);
        }
        let not_started = |now: K| now.phase() == Phase::New && now.run_status().and_then(runs::queued).is_none();
        if !self.manual && objects.find(&name).await.ok().flatten().is_some_and(not_started) {
            let check = if cx.is_tenant() { "The admin's `ark doctor`".to_owned() } else { cx.advice("doctor") };
            note!("It has not started yet. {check} checks the server and its Jobs.");
        }
        end.await.map(Some)
    }
}

/// Waits for a run's final phase, showing its progress.
pub(crate) async fn finished<K: Kind + RunObject>(objects: &Objects<K>, run: &K, limit: Duration) -> Result<K> {
    let mut bar = RunProgressBar::new();
    let (name, awaited) = (run.name_any(), format!("{} to finish", title(run)));
    let ended = objects.until(&name, limit.get(), &awaited, |state| match state {
        Some(now) if now.uid() == run.uid() => {
            bar.show(&runs::status_of(&now));
            now.phase().is_final().then_some(Some(now))
        }
        _ => Some(None),
    });
    ended.await?.with_context(|| format!("{} was deleted before it finished", title(run)))
}

/// Drives a pipeline in this process. A first Ctrl-C cancels it in good order, and a second abandons it.
pub(crate) async fn run_in_process<K, F>(
    object: K,
    start: impl FnOnce(K, watch::Sender<K>, CancellationToken) -> F,
) -> Result<K>
where
    K: Kind + RunObject,
    F: Future<Output = Result<K>>,
{
    let listen = |kind| signal(kind).context("cannot listen for Ctrl-C");
    let mut interrupt = listen(SignalKind::interrupt())?;
    let (mut terminate, mut hangup) = (listen(SignalKind::terminate())?, listen(SignalKind::hangup())?);
    let cancel = CancellationToken::new();
    let (sender, mut updates) = watch::channel(object.clone());
    let mut work = pin!(start(object, sender, cancel.clone()));
    let mut bar = RunProgressBar::new();
    loop {
        tokio::select! {
            ended = &mut work => return ended,
            Ok(()) = updates.changed() => bar.show(&runs::status_of(&*updates.borrow_and_update())),
            _ = interrupt.recv() => {
                ensure!(!cancel.is_cancelled(), "stopped without cleaning up; the next backup runs any pending post hooks");
                note!("Cancelling, and running any pending post hooks. Press Ctrl-C again to stop at once.");
                cancel.cancel();
            }
            _ = terminate.recv() => cancel.cancel(),
            _ = hangup.recv() => cancel.cancel(),
        }
    }
}

/// Tells how a run ended. Anything but Completed is an error.
pub(crate) fn report_result<K: Kind + RunObject>(cx: &Context, run: &K) -> Result<()> {
    let status = runs::status_of(run);
    let (phase, title) = (status.phase(), title(run));
    let list = |lines: &[String]| lines.iter().map(|line| format!("\n  {}", clean(line))).collect::<String>();
    let problems = list(&status.problems);
    match phase {
        Phase::Completed => {
            status.problems.iter().for_each(|warning| note!("{}", clean(warning)));
            let took = runs::duration(&status).map(|took| format!(" in {took}")).unwrap_or_default();
            let warned = if status.warnings > 0 {
                format!(", with {}", count(status.warnings, "warning"))
            } else {
                String::new()
            };
            out!("{} {title}: {}{took}{warned}.", output::phase(phase.as_str()), runs::progress_summary(&status));
            Ok(())
        }
        Phase::FailedValidation => bail!("{title} ended {phase}:{}", list(&status.validation_errors)),
        Phase::PartiallyFailed => {
            let counts = format!("{} and {}", count(status.errors, "error"), count(status.warnings, "warning"));
            let rest = if status.errors + status.warnings > status.problems.len() as u64 {
                format!("\nSee them all with {}.", cx.advice(&format!("{} logs {}", K::NOUN, run.name_any())))
            } else {
                String::new()
            };
            bail!("{title} ended {phase}, with {counts}:{problems}{rest}")
        }
        _ if status.failure_reason.is_empty() => bail!("{title} ended {phase}{problems}"),
        _ => bail!("{title} ended {phase}: {}{problems}", clean(&status.failure_reason)),
    }
}
