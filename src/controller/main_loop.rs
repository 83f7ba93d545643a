//! The one loop that applies changes to the cache and reconciles what is due.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::cache::Change;
use super::context::Context;
use super::key::Kind;
use super::leader::{self, Election};
use super::queue::Work;
use super::reconcile;
use crate::cluster::ApiError;

const RECONCILE_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Under load, gauges are recomputed no more often than this.
const GAUGE_PERIOD: Duration = Duration::from_secs(1);

/// Fills the cache with the first list of every kind.
pub(super) async fn first_sync(cx: &mut Context, changes: &mut mpsc::Receiver<Change>, mut unlisted: HashSet<Kind>) {
    while !unlisted.is_empty()
        && let Some(change) = changes.recv().await
    {
        if let Change::Listed(kind) = &change {
            unlisted.remove(kind);
        }
        cx.apply_change(change);
    }
    cx.compute_gauges();
    cx.health.set_synced();
}

pub(super) async fn run(
    cx: &mut Context,
    changes: &mut mpsc::Receiver<Change>,
    election: &mut Election,
    stop: &CancellationToken,
) {
    let (mut failures, mut gauges_at) = (HashMap::new(), Instant::now());
    loop {
        let leading = *election.leading.borrow_and_update();
        if leading != cx.leading {
            set_leading(cx, leading, election.uses_lease());
        }
        let due = cx.queue.next_due().filter(|_| leading);
        let is_idle = changes.is_empty() && due.is_none_or(|due| due > Instant::now());
        if cx.gauges_stale && (is_idle || gauges_at.elapsed() >= GAUGE_PERIOD) {
            cx.compute_gauges();
            gauges_at = Instant::now();
        }
        tokio::select! {
            biased;
            () = stop.cancelled() => return,
            Ok(()) = election.leading.changed() => {}
            Some(change) = changes.recv() => cx.apply_change(change),
            // A timer fires on the next millisecond at the soonest, which would slow a long backlog.
            () = async { if is_idle { sleep_until(due.unwrap_or_else(Instant::now)).await } }, if due.is_some() => {
                if let Some(work) = cx.queue.pop_due() {
                    reconcile_with_backoff(cx, work, &mut failures).await;
                }
            }
        }
    }
}

fn set_leading(cx: &mut Context, leading: bool, by_lease: bool) {
    (cx.leading, cx.gauges_stale) = (leading, true);
    if !leading {
        return tracing::warn!("lost the lease; standing by");
    }
    tracing::info!("leading");
    if by_lease {
        tokio::spawn(leader::annotate_lease(cx.cluster.clone(), cx.namespace.clone()));
    }
    // The wait list is rebuilt, oldest first.
    (cx.queue, cx.waiting) = Default::default();
    cx.wake_all();
}

async fn reconcile_with_backoff(cx: &mut Context, work: Work, failures: &mut HashMap<Work, u32>) {
    cx.current = match &work {
        Work::Object(key) => Some(key.clone()),
        Work::Expiry => None,
    };
    let kind = cx.current.as_ref().map_or("Expiry".to_owned(), |key| key.kind.to_string());
    let object = cx.current.as_ref().map_or(kind.clone(), ToString::to_string);
    let started = Instant::now();
    let span = tracing::error_span!("reconcile", object);
    let result = timeout(RECONCILE_LIMIT, reconcile::reconcile(cx, &work).instrument(span)).await;
    let result = result.unwrap_or_else(|_| Err(anyhow!("the API server did not respond within {RECONCILE_LIMIT:?}")));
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
            if matches!(error.downcast_ref(), Some(ApiError { code: 404 | 409, .. })) && *count < 5 {
                "conflict"
            } else {
                tracing::warn!(object, error = format!("{error:#}"), "reconciling failed; it will be tried again");
                "error"
            }
        }
    };
    cx.metrics.reconciled(&kind, outcome, started.elapsed(), cx.queue.backlog());
}
