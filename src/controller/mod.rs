//! `ark server`: decides when `ark-run` runs, and notices when it has died.
//!
//! ```text
//! watches ──► world (a slim view of each object) ──► queue ──► reconciler ──► Job or process
//!                ▲                                                  │
//!                └────────── its own reads and writes ◄─────────────┘
//! ```
//!
//! One loop owns the cache and reconciles one object at a time, so slots are counted without locks or races.
//! Reconcilers only make a few API requests each; all slow work is in Jobs. Nothing here opens a bucket or reads a
//! Secret, and all state is in the API server, so the process can be killed at any moment.

mod context;
pub(crate) mod cron;
mod job;
mod metrics;
mod object;
mod observe;
mod options;
mod queue;
mod reconcile;
mod retention;
mod start;
mod view;
mod watch;
mod world;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::context::{Context, refusal};
pub(crate) use self::job::samples as sample_jobs;
use self::job::{Launcher, Processes, Templates};
use self::object::Kind;
pub(crate) use self::options::{Hosting, Options};
use self::queue::Work;
pub(crate) use self::reconcile::schedule;
use self::start::Election;
use self::world::Change;
use crate::cluster::{Cluster, Connection};
use crate::run::Settings;

const FIRST_SYNC_LIMIT: Duration = Duration::from_secs(120);
const RECONCILE_LIMIT: Duration = Duration::from_secs(30);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Under load, gauges are recomputed no more often than this.
const GAUGE_PERIOD: Duration = Duration::from_secs(1);

/// Runs the controller until SIGTERM or Ctrl-C. Jobs and child processes carry on without it.
pub(crate) async fn serve(
    connection: Connection,
    namespace: Option<&str>,
    options: Options,
    hosting: Hosting,
) -> Result<()> {
    options.settings.check()?;
    ensure!(
        hosting.runner == options::Runner::Job || options.settings.plugin_images.is_empty(),
        "--plugins names images, which need Jobs; with --runner process, put the executables in --plugin-dir"
    );
    options.settings.start_logging();
    let namespace = start::namespace(namespace);
    tracing::info!(namespace, "serving");
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let mut work =
        Box::pin(run(Connection { program: "ark-server", ..connection }, namespace, options, hosting, &stop));
    tokio::select! {
        result = &mut work => return result,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("shutting down");
    stop.cancel();
    timeout(SHUTDOWN_LIMIT, work).await.unwrap_or(Ok(()))
}

async fn run(
    connection: Connection,
    namespace: String,
    mut options: Options,
    hosting: Hosting,
    stop: &CancellationToken,
) -> Result<()> {
    let cluster = Cluster::connect(&connection).await?;
    start::check_installation(&cluster, &namespace).await?;
    if options.settings.image == Settings::default().image
        && let Some(image) = start::own_image(&cluster, &namespace).await?
    {
        options.settings.image = image;
    }
    let (sender, mut changes) = mpsc::channel(64);
    let launcher = match hosting.runner {
        options::Runner::Process => Launcher::Processes(Processes::new(&connection, sender.clone())),
        options::Runner::Job => Launcher::Jobs(Templates::new(hosting.job_templates, &options.settings)?),
    };
    let mut cx = Context::new(cluster, namespace, options, launcher);
    start::serve_http(hosting.metrics_address, cx.metrics.clone(), cx.health.clone()).await?;
    let uses_jobs = hosting.runner == options::Runner::Job;
    let kinds: HashSet<_> = Kind::WATCHED.into_iter().filter(|kind| uses_jobs || !kind.is_workload()).collect();
    for kind in &kinds {
        tokio::spawn(watch::watch(*kind, cx.api(*kind), sender.clone(), Arc::clone(&cx.health)));
    }
    match stop.run_until_cancelled(timeout(FIRST_SYNC_LIMIT, first_sync(&mut cx, &mut changes, kinds))).await {
        None => return Ok(()),
        Some(Ok(())) => {}
        Some(Err(_)) => {
            let why = cx.health.ready().err().unwrap_or_default();
            return Err(anyhow!(
                "the watches did not start within {FIRST_SYNC_LIMIT:?}: {why}; `ark install` sets up the rights"
            ));
        }
    }
    let mut election =
        if hosting.leader_elect { Election::join(&cx.cluster, &cx.namespace).await? } else { Election::unopposed() };
    work(&mut cx, &mut changes, &mut election, stop).await;
    election.resign().await;
    Ok(())
}

async fn first_sync(cx: &mut Context, changes: &mut mpsc::Receiver<Change>, mut unlisted: HashSet<Kind>) {
    while !unlisted.is_empty()
        && let Some(change) = changes.recv().await
    {
        if let Change::Listed(kind) = &change {
            unlisted.remove(kind);
        }
        cx.observe(change);
    }
    cx.metrics.compute_gauges(cx);
    cx.health.set_synced();
}

async fn work(
    cx: &mut Context,
    changes: &mut mpsc::Receiver<Change>,
    election: &mut Election,
    stop: &CancellationToken,
) {
    let (mut failures, mut gauges_at) = (HashMap::new(), Instant::now());
    loop {
        let leading = *election.leading.borrow_and_update();
        if leading != cx.leading {
            take_office(cx, leading, election.is_contested());
        }
        let due = cx.queue.next_due().filter(|_| leading);
        let is_idle = changes.is_empty() && due.is_none_or(|due| due > Instant::now());
        if cx.gauges_stale && (is_idle || gauges_at.elapsed() >= GAUGE_PERIOD) {
            cx.metrics.compute_gauges(cx);
            (cx.gauges_stale, gauges_at) = (false, Instant::now());
        }
        tokio::select! {
            biased;
            () = stop.cancelled() => return,
            Ok(()) = election.leading.changed() => {}
            Some(change) = changes.recv() => cx.observe(change),
            // A timer fires on the next millisecond at the soonest, which would slow a long backlog.
            () = async { if is_idle { sleep_until(due.unwrap_or_else(Instant::now)).await } }, if due.is_some() => {
                if let Some(work) = cx.queue.pop_due() {
                    attempt(cx, work, &mut failures).await;
                }
            }
        }
    }
}

fn take_office(cx: &mut Context, leading: bool, by_lease: bool) {
    (cx.leading, cx.gauges_stale) = (leading, true);
    if !leading {
        return tracing::warn!("lost the lease; standing by");
    }
    tracing::info!("leading");
    if by_lease {
        tokio::spawn(start::sign_lease(cx.cluster.clone(), cx.namespace.clone()));
    }
    // Waiting runs form their line afresh, oldest first.
    (cx.queue, cx.line) = Default::default();
    cx.wake_all();
}

async fn attempt(cx: &mut Context, work: Work, failures: &mut HashMap<Work, u32>) {
    cx.current = match &work {
        Work::Object(key) => Some(key.clone()),
        Work::Expiry => None,
    };
    let kind = cx.current.as_ref().map_or("Expiry".to_owned(), |key| key.kind.to_string());
    let object = cx.current.as_ref().map_or(kind.clone(), ToString::to_string);
    let started = Instant::now();
    let span = tracing::error_span!("reconcile", object);
    let result = timeout(RECONCILE_LIMIT, reconcile::reconcile(cx, &work).instrument(span)).await;
    let result = result.unwrap_or_else(|_| Err(anyhow!("the API server did not answer within {RECONCILE_LIMIT:?}")));
    cx.current = None;
    let outcome = match result {
        Ok(()) => {
            failures.remove(&work);
            "success"
        }
        Err(error) => {
            let count = failures.entry(work.clone()).or_default();
            *count += 1;
            cx.queue.add(work, (Duration::from_millis(25) * (1 << (*count).min(12))).min(LONGEST_BACKOFF));
            // Somebody else changed or deleted the object meanwhile, which is routine.
            if matches!(refusal(&error), Some((404 | 409, _))) && *count < 5 {
                "conflict"
            } else {
                tracing::warn!(object, error = format!("{error:#}"), "reconciling failed; it will be tried again");
                "error"
            }
        }
    };
    cx.metrics.reconciled(&kind, outcome, started.elapsed(), cx.queue.backlog());
}
