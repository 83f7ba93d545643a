//! Waiting for something to change. Every wait has a limit, and its error says what was awaited.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::api;

/// What one look found.
pub(crate) enum Wait<T> {
    Done(T),
    /// With the reason, for the error if time runs out.
    Not(String),
}

/// Looks again and again, quickly at first, until `look` is done or `limit` has passed.
pub(crate) async fn poll<T, F: Future<Output = Result<Wait<T>>>>(
    awaited: &str,
    limit: Duration,
    cancel: &CancellationToken,
    look: impl Fn() -> F,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match cancel.run_until_cancelled(look()).await.context("the run was cancelled")?? {
            Wait::Done(value) => return Ok(value),
            Wait::Not(why) if start.elapsed() > limit => {
                bail!("waited {} for {awaited}: {why}", api::Duration::from(limit))
            }
            Wait::Not(_) => {}
        }
        let pause = (start.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(2));
        cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}
