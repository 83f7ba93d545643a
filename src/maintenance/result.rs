//! How the result of a subcommand reaches its object's status.

use anyhow::{Result, bail};

use crate::run::Env;

/// Drops `work` when the process is told to stop. No result is written then, so the Job is launched again.
pub(super) async fn until_stopped<T>(env: &Env, work: impl Future<Output = T>) -> Result<T> {
    match env.cancel.run_until_cancelled(work).await {
        Some(outcome) => Ok(outcome),
        None => bail!("stopped before the work was done; it is safe to run again"),
    }
}

/// An error as it goes into a status.
pub(super) fn describe(error: &anyhow::Error) -> String {
    crate::api::clip(&format!("{error:#}"), 1024)
}
