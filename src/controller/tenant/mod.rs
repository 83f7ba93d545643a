//! Tenants: keeps each object in a tenant's namespace in step with its copy in Ark's, which is the one that runs.
//!
//! ```text
//! shop/daily ── checked spec, cancel ──► heptio-ark/shop.daily ──► the reconcilers ──► Job
//!            ◄──────── status ─────────
//! ```
//!
//! It is a loop of its own, so no amount of tenants' objects delays the admin's. It keeps only their names, and reads
//! nothing in their namespaces but Ark's kinds.

mod confine;
mod context;
mod copies;
mod enable;
mod kinds;
mod step;
mod turns;
mod watch;

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use tokio::sync::watch::Receiver;

pub(crate) use self::confine::Rules;
use self::context::Context;
use self::turns::Name;
use super::key::Kind;
use crate::api;
use crate::cluster::{ApiError, Cluster};

const RECONCILE_LIMIT: Duration = Duration::from_secs(30);

/// Works whenever this server leads, and never returns.
pub(super) async fn serve(
    cluster: Cluster,
    namespace: String,
    job_timeout: api::Duration,
    mut leading: Receiver<bool>,
) {
    while leading.wait_for(|leading| *leading).await.is_ok() {
        tokio::select! {
            () = run(Context::new(cluster.clone(), namespace.clone(), job_timeout)) => {}
            // Without an election the channel is closed, and this branch is off.
            true = async { leading.wait_for(|leading| !leading).await.is_ok() } => {}
        }
    }
    std::future::pending().await
}

async fn run(mut cx: Context) {
    let mut changes = watch::start(&cx.cluster, &cx.namespace);
    loop {
        let has_work = cx.has_work();
        tokio::select! {
            biased;
            Some(change) = changes.next() => cx.apply(change),
            Some(name) = cx.timers.next() => cx.changed.push(name),
            () = std::future::ready(()), if has_work => {
                if let Some(name) = cx.changed.pop().or_else(|| cx.listed.pop()) {
                    reconcile_with_retry(&mut cx, name).await;
                }
            }
        }
    }
}

async fn reconcile_with_retry(cx: &mut Context, name: Name) {
    let result = tokio::time::timeout(RECONCILE_LIMIT, reconcile(cx, &name)).await;
    let Err(error) = result.unwrap_or_else(|_| Err(anyhow!("the API server did not respond"))) else { return };
    // Somebody else changed or deleted the object meanwhile, which is routine.
    if matches!(error.downcast_ref(), Some(ApiError { code: 404 | 409, .. })) {
        return cx.wake(name, Duration::from_millis(200));
    }
    tracing::warn!(object = %name, error = format!("{error:#}"), "reconciling failed; it will be tried again");
    cx.wake(name, Duration::from_secs(10));
}

async fn reconcile(cx: &mut Context, name: &Name) -> Result<()> {
    match name.kind {
        Kind::Tenant => enable::reconcile(cx, &name.namespace).await,
        _ if cx.is_anothers(name) => Ok(()),
        Kind::Backup => copies::reconcile::<api::Backup>(cx, name).await,
        Kind::Restore => copies::reconcile::<api::Restore>(cx, name).await,
        Kind::RestoreTest => copies::reconcile::<api::RestoreTest>(cx, name).await,
        Kind::Schedule => copies::reconcile::<api::Schedule>(cx, name).await,
        Kind::DeleteBackupRequest => copies::reconcile::<api::DeleteBackupRequest>(cx, name).await,
        Kind::DownloadRequest => copies::reconcile::<api::DownloadRequest>(cx, name).await,
        _ => Ok(()),
    }
}
