//! `ark server`: decides when `ark-run` runs, and notices when it has died.
//!
//! ```text
//! watches ──► cache (a summary of each object) ──► queue ──► reconciler ──► Job or process
//!                ▲                                                │
//!                └───────── its own reads and writes ◄────────────┘
//! ```
//!
//! One loop owns the cache and reconciles one object at a time, so slots are counted without locks or races.
//! Reconcilers only make a few API requests each; all slow work is in Jobs. Nothing here opens a bucket or reads a
//! Secret, and all state is in the API server, so the process can be killed at any moment.

mod cache;
mod changes;
mod context;
pub(crate) mod cron;
mod events;
mod health;
mod http;
mod job;
mod key;
mod leader;
mod main_loop;
mod metadata;
mod metrics;
mod options;
mod queue;
mod reconcile;
mod retention;
mod startup;
mod summary;
mod tenant;
mod tenant_limits;
mod watch;
mod write_through;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::context::Context;
pub(crate) use self::job::samples as sample_jobs;
use self::job::{Launcher, Processes, Templates};
use self::leader::Election;
pub(crate) use self::options::{Hosting, Options};
pub(crate) use self::reconcile::schedule;
pub(crate) use self::tenant::Rules as TenantRules;
use crate::cluster::{Cluster, Connection};
use crate::platform::openshift::AssignedIds;

const FIRST_SYNC_LIMIT: Duration = Duration::from_secs(120);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(10);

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
    let namespace = startup::namespace(namespace);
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
    startup::check_installation(&cluster, &namespace).await?;
    startup::inherit_from_own_pod(&cluster, &namespace, &mut options.settings).await?;
    let (sender, mut changes) = mpsc::channel(64);
    let launcher = match hosting.runner {
        options::Runner::Process => Launcher::Processes(Processes::new(&connection, sender.clone())),
        options::Runner::Job => {
            let ids = AssignedIds::read(&cluster, &namespace).await?;
            Launcher::Jobs(Templates::new(hosting.job_templates, &options.settings, ids)?)
        }
    };
    // One loop reconciles everything, so it requeues an object whose request fails instead of waiting.
    let mut cx = Context::new(cluster.without_retries(), namespace, options, launcher);
    http::serve(hosting.metrics_address, cx.metrics.clone(), cx.health.clone()).await?;
    let kinds = watch::start(&cx, &sender);
    let first_sync = main_loop::first_sync(&mut cx, &mut changes, kinds);
    match stop.run_until_cancelled(timeout(FIRST_SYNC_LIMIT, first_sync)).await {
        None => return Ok(()),
        Some(Ok(())) => {}
        Some(Err(_)) => {
            let why = cx.health.ready().err().unwrap_or_default();
            return Err(anyhow!(
                "the watches did not start within {FIRST_SYNC_LIMIT:?}: {why}; `ark install` sets up the permissions"
            ));
        }
    }
    let mut election =
        if hosting.leader_elect { Election::join(&cx.cluster, &cx.namespace).await? } else { Election::disabled() };
    let job_timeout = cx.options.settings.job_timeout;
    let tenants = tenant::serve(cx.cluster.clone(), cx.namespace.clone(), job_timeout, election.leading.clone());
    tokio::select! {
        () = main_loop::run(&mut cx, &mut changes, &mut election, stop) => {}
        () = Box::pin(tenants) => {}
    }
    election.release().await;
    Ok(())
}
