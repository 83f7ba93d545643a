//! What `backup` and `restore` share: starting a run, following it, cancelling it and telling how it ended.
//!
//! A run is either submitted to the cluster or, with `--store`, carried out in this process. Both end in
//! [`conclude`], so they print the same and exit 0 only when the phase is Completed.

use std::pin::pin;

use anyhow::{Context as _, Result, bail, ensure};
use kube::ResourceExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::objects::{Kind, Objects, Targets, title};
use super::output::{self, clean, count, note, out};
use super::progress::{self, Meter};
use super::spec::Metadata;
use super::view::{Manifest, Sheet};
use crate::api::{BackupStatus, Duration, Phase, RunObject, RunStatus, labels};

/// How long a new run may show no sign of life before the user is told what to look at.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

/// How long a run is awaited unless the user says otherwise.
pub(super) const WAIT: Duration = Duration::from_secs(24 * 3600);

/// How a run is started.
#[derive(clap::Args)]
pub(super) struct Launch {
    /// Wait for the end, and exit with an error unless it is Completed. Implied by --store
    #[arg(short, long, conflicts_with = "output")]
    pub(super) wait: bool,
    /// How long --wait waits. The run itself goes on [default: 24h]
    #[arg(long, value_name = "DURATION")]
    wait_timeout: Option<Duration>,
    /// Launch no Job: you will run `ark-run` yourself
    #[arg(long)]
    pub(super) manual: bool,
    /// Print the object instead of creating it
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    pub(super) output: Option<Manifest>,
    /// With --store: the image of the pods that stream volume files [default: $ARK_HELPER_IMAGE, else busybox]
    #[arg(long, value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    helper_image: Option<String>,
    #[command(flatten)]
    metadata: Metadata,
}

impl Launch {
    /// Gives a new object its metadata. Returns `None` if it was only to be printed.
    pub(super) fn prepare<K: Kind + RunObject>(&self, cx: &Context, mut object: K) -> Result<Option<K>> {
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
        match self.output {
            Some(format) => output::print(format.into(), &object).map(|()| None),
            None => Ok(Some(object)),
        }
    }

    /// Creates the object. Returns it as it ended, if that was to be awaited.
    pub(super) async fn submit<K: Kind + RunObject>(&self, cx: &Context, object: &K) -> Result<Option<K>> {
        let objects = Objects::new(cx).await?;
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
        if let Ok(ended) = tokio::time::timeout(PATIENCE, &mut end).await {
            return ended.map(Some);
        }
        let unclaimed = |now: K| now.phase() == Phase::New && now.run_status().and_then(progress::queued).is_none();
        if !self.manual && objects.find(&name).await.ok().flatten().is_some_and(unclaimed) {
            note!("It has not started yet. {} checks the server and its Jobs.", cx.advice("doctor"));
        }
        end.await.map(Some)
    }
}

/// Waits for a run's final phase, showing its progress.
pub(super) async fn finished<K: Kind + RunObject>(objects: &Objects<K>, run: &K, limit: Duration) -> Result<K> {
    let mut meter = Meter::new();
    let (name, awaited) = (run.name_any(), format!("{} to finish", title(run)));
    let ended = objects.until(&name, limit.get(), &awaited, |state| match state {
        Some(now) if now.uid() == run.uid() => {
            meter.show(&status_of(&now));
            now.phase().is_final().then_some(Some(now))
        }
        _ => Some(None),
    });
    ended.await?.with_context(|| format!("{} was deleted before it finished", title(run)))
}

/// Drives a pipeline in this process. A first Ctrl-C cancels it in good order, and a second abandons it.
pub(super) async fn direct<K, F>(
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
    let mut meter = Meter::new();
    loop {
        tokio::select! {
            ended = &mut work => return ended,
            Ok(()) = updates.changed() => meter.show(&status_of(&*updates.borrow_and_update())),
            _ = interrupt.recv() => {
                ensure!(!cancel.is_cancelled(), "stopped without cleaning up; the next backup runs any post hooks that are owed");
                note!("Cancelling, and running any post hooks that are owed. Press Ctrl-C again to stop at once.");
                cancel.cancel();
            }
            _ = terminate.recv() => cancel.cancel(),
            _ = hangup.recv() => cancel.cancel(),
        }
    }
}

pub(super) fn status_of<K: RunObject>(run: &K) -> RunStatus {
    run.run_status().cloned().unwrap_or_default()
}

/// When a run started, or failing that, when it was created.
pub(super) fn started<K: RunObject>(run: &K) -> Option<jiff::Timestamp> {
    let start = run.run_status().and_then(|status| status.start_timestamp.as_ref());
    start.or(run.meta().creation_timestamp.as_ref()).map(|time| time.0)
}

/// Tells how a run ended. Anything but Completed is an error.
pub(super) fn conclude<K: Kind + RunObject>(cx: &Context, run: &K) -> Result<()> {
    let status = status_of(run);
    let (phase, title) = (status.phase(), title(run));
    let list = |lines: &[String]| lines.iter().map(|line| format!("\n  {}", clean(line))).collect::<String>();
    let problems = list(&status.problems);
    match phase {
        Phase::Completed => {
            status.problems.iter().for_each(|warning| note!("{}", clean(warning)));
            let took = duration(&status).map(|took| format!(" in {took}")).unwrap_or_default();
            let warned = if status.warnings > 0 {
                format!(", with {}", count(status.warnings, "warning"))
            } else {
                String::new()
            };
            out!("{} {title}: {}{took}{warned}.", output::phase(phase.as_str()), progress::summary(&status));
            Ok(())
        }
        Phase::FailedValidation => bail!("{title} ended {phase}:{}", list(&status.validation_errors)),
        Phase::PartiallyFailed => {
            let tally = format!("{} and {}", count(status.errors, "error"), count(status.warnings, "warning"));
            let rest = if status.errors + status.warnings > status.problems.len() as u64 {
                format!("\nSee them all with {}.", cx.advice(&format!("{} logs {}", K::NOUN, run.name_any())))
            } else {
                String::new()
            };
            bail!("{title} ended {phase}, with {tally}:{problems}{rest}")
        }
        _ if status.failure_reason.is_empty() => bail!("{title} ended {phase}{problems}"),
        _ => bail!("{title} ended {phase}: {}{problems}", clean(&status.failure_reason)),
    }
}

fn duration(status: &RunStatus) -> Option<String> {
    let (start, end) = (status.start_timestamp.as_ref()?, status.completion_timestamp.as_ref()?);
    // Both times are cut to whole seconds.
    Some(end.0.duration_since(start.0)).filter(|took| took.is_positive()).map(output::span)
}

/// The phase, with what a bare `New` would hide.
pub(super) fn phase_of<K: RunObject>(run: &K) -> String {
    match run.phase() {
        Phase::New if run.run_status().and_then(progress::queued).is_some() => "Queued".to_owned(),
        Phase::Completed | Phase::PartiallyFailed if status_of(run).damage().is_some() => "Damaged".to_owned(),
        phase => phase.to_string(),
    }
}

/// Adds what became of a run to its description.
pub(super) fn describe_status<K: RunObject>(sheet: &mut Sheet, run: &K) {
    let status = status_of(run);
    sheet.phase(status.phase().as_str());
    sheet.option("Queued", progress::queued(&status));
    sheet.option("Cancel", (run.cancel_requested() && !status.phase().is_final()).then_some("requested"));
    sheet.field("Reason", &status.failure_reason).each("Validation errors", &status.validation_errors);
    sheet.time("Started", status.start_timestamp.as_ref()).time("Ended", status.completion_timestamp.as_ref());
    sheet.option("Took", duration(&status)).time("Heartbeat", status.heartbeat.as_ref());
    if status.start_timestamp.is_some() {
        sheet.field("Progress", progress::summary(&status));
        sheet.field("Errors", status.errors).field("Warnings", status.warnings);
    }
    let hooks = &status.hook_status;
    let tried = hooks.hooks_attempted;
    sheet.option("Hooks", (tried > 0).then(|| format!("{tried} run, {} failed", hooks.hooks_failed)));
    sheet.each("Problems", &status.problems);
}

pub(super) fn describe_volumes(sheet: &mut Sheet, status: &BackupStatus) {
    let counts = &status.volumes;
    let part = |done: u64, tried: u64| (tried > 0).then(|| format!("{done} of {tried} completed"));
    sheet.option("File copies", part(counts.file_copies_completed, counts.file_copies_attempted));
    sheet.option("CSI snapshots", part(counts.csi_snapshots_completed, counts.csi_snapshots_attempted));
    sheet.option("Disk snapshots", part(counts.disk_snapshots_completed, counts.disk_snapshots_attempted));
    sheet.option("Claims with data", claims_with_data(status));
    let unlisted = status.claims.total.saturating_sub(status.claims.items.len() as u64);
    let rest =
        (unlisted > 0 && !status.claims.items.is_empty()).then(|| format!("and {unlisted} more, which the log names"));
    sheet.each("Claims", status.claims.items.iter().map(ToString::to_string).chain(rest));
}

/// Such as `2/3`.
pub(super) fn claims_with_data(status: &BackupStatus) -> Option<String> {
    (status.claims.total > 0).then(|| format!("{}/{}", status.claims.with_data, status.claims.total))
}

#[derive(clap::Args)]
pub(super) struct Cancel {
    #[command(flatten)]
    targets: Targets,
    /// How long to wait for each run to stop
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Duration,
}

impl Cancel {
    pub(super) async fn run<K: Kind + RunObject>(self, cx: &Context) -> Result<()> {
        ensure!(!cx.direct(), "a run in direct mode is cancelled with Ctrl-C or SIGTERM");
        let objects = Objects::<K>::new(cx).await?;
        let select = self.targets.select;
        let (over, running): (Vec<K>, _) =
            objects.select(&select).await?.into_iter().partition(|run| run.phase().is_final());
        for run in &running {
            objects.patch(&run.name_any(), serde_json::json!({"spec": {"cancel": true}})).await?;
        }
        let mut ended = if select.names.is_empty() { Vec::new() } else { over };
        for run in &running {
            ended.push(finished(&objects, run, self.timeout).await?);
        }
        if ended.is_empty() {
            note!("No {} is running.", K::NOUN);
        }
        let (cancelled, late): (Vec<K>, _) = ended.into_iter().partition(|run| run.phase() == Phase::Cancelled);
        cancelled.iter().for_each(|run| out!("Cancelled {}.", title(run)));
        let late: Vec<_> = late.iter().map(|run| format!("{} had already ended {}", title(run), run.phase())).collect();
        ensure!(late.is_empty(), "too late to cancel: {}", late.join("; "));
        Ok(())
    }
}
