//! The verbs that look after runs and what they stored: `finalize`, `sync`, `delete`, `verify`, `download` and
//! `maintain`.
//!
//! Each `execute` reads one object, does the work, and answers in that object's status whether or not the work
//! succeeded: the controller launches a verb until it sees its answer. `direct` is the same work with no object.

pub(crate) mod client;
pub(crate) mod delete;
pub(crate) mod download;
pub(crate) mod finalize;
mod forward;
mod keep;
pub(crate) mod maintain;
mod mirror;
mod places;
mod purge;
mod serve;
pub(crate) mod sync;
mod target;
pub(crate) mod verify;

use anyhow::{Result, bail};

use crate::run::Env;
use crate::store::StoredBackup;

/// Drops `work` when the process is told to stop. Nothing is answered then, so the verb is launched again.
async fn until_stopped<T>(env: &Env, work: impl Future<Output = T>) -> Result<T> {
    match env.cancel.run_until_cancelled(work).await {
        Some(outcome) => Ok(outcome),
        None => bail!("stopped before the work was done; it is safe to run again"),
    }
}

/// An error as it goes into a status.
fn describe(error: &anyhow::Error) -> String {
    crate::api::clip(&format!("{error:#}"), 1024)
}

/// Another program's metadata does not say, so its backups are taken to have some.
fn has_volume_data(stored: &StoredBackup) -> bool {
    let volumes = stored.backup.status.as_ref().map(|status| &status.volumes);
    stored.foreign()
        || volumes
            .is_some_and(|of| of.file_copies_attempted + of.csi_snapshots_attempted + of.disk_snapshots_attempted > 0)
}
