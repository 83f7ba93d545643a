//! Restores a snapshot into a volume, in two steps: all that can refuse, and then all that writes.

mod checks;
mod chosen;
mod device;
pub(super) mod download;
mod local;
mod readable;
pub(super) mod root_squash;
mod sparse;
mod streamed;
pub(super) mod tarball;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::BoxFuture;

use self::checks::Restore;
use self::chosen::Chosen;
use self::local::as_workload::assume_in_pool;
use super::options::{Mount, RestoreOptions};
use super::progress::Progress;
use super::snapshot::Snapshot;
use crate::threads::on_threads;

/// A thread spends much of its time waiting for the store, and holds only a piece of a file meanwhile.
const THREADS: usize = 8;
/// A mover's files of a megabyte each take a request of their own, and these many hide a distant store's delay.
const THREADS_FOR_SMALL_PIECES: usize = 16;

/// Awaits `go` between the two steps.
pub(crate) async fn run(
    snapshot: Arc<dyn Snapshot>,
    options: RestoreOptions,
    progress: Arc<Progress>,
    go: BoxFuture<'_, Result<()>>,
) -> Result<()> {
    let is_partial = !options.only.is_empty();
    let prepare = move || {
        let snapshot: Arc<dyn Snapshot> =
            if is_partial { Arc::new(Chosen::new(snapshot, &options.only)?) } else { snapshot };
        let mut restore = Restore { snapshot, options, progress };
        let writer = root_squash::choose_writer(&mut restore)?;
        let own_user = writer.filter(|_| matches!(restore.options.mount, Mount::Local(_)));
        own_user.iter().try_for_each(assume_in_pool)?;
        match &restore.options.mount {
            Mount::Local(folder) if is_partial => local::chosen::prepare(&restore, folder)?,
            Mount::Streamed(shell) if is_partial => streamed::chosen::prepare(&restore, shell)?,
            Mount::Device(_) if is_partial => bail!("a raw block volume has no single files"),
            Mount::Local(folder) => local::prepare(&restore, folder)?,
            Mount::Streamed(shell) => streamed::prepare(&restore, shell)?,
            Mount::Device(target) => device::prepare(&restore, target)?,
        }
        restore.progress.set_total(restore.size());
        Ok((restore, own_user))
    };
    let (restore, own_user) = on_threads(THREADS, prepare).await?;
    go.await?;
    let has_room = matches!(restore.options.mount, Mount::Local(_)) && restore.snapshot.has_small_pieces();
    on_threads(if has_room { THREADS_FOR_SMALL_PIECES } else { THREADS }, move || {
        own_user.iter().try_for_each(assume_in_pool)?;
        match &restore.options.mount {
            Mount::Local(folder) if is_partial => local::chosen::write(&restore, folder),
            Mount::Streamed(shell) if is_partial => streamed::chosen::write(&restore, shell),
            Mount::Local(folder) => local::write(&restore, folder),
            Mount::Streamed(shell) => streamed::write(&restore, shell),
            Mount::Device(target) => device::write(&restore, target),
        }
    })
    .await
}
