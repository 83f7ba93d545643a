//! Compresses, encrypts and uploads a backup's objects in the background, while the next ones are listed.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::upload::{Outbox, Upload};
use super::{Attempt, File};
use crate::archive::{Entry, Keys, Writer};
use crate::threads::blocking;

/// How much JSON may wait or be in the works. A larger batch is taken alone.
const QUEUE_BYTES: usize = 2 << 20;

/// Dropping it aborts the upload.
pub(crate) struct ArchiveUpload {
    queue: mpsc::UnboundedSender<Work>,
    room: Arc<Semaphore>,
    task: Option<JoinHandle<Result<u64>>>,
    stop: DropGuard,
}

enum Work {
    Add(Vec<Entry>, OwnedSemaphorePermit),
    Finish,
}

impl Attempt {
    pub(crate) async fn archive(&self) -> Result<ArchiveUpload> {
        ArchiveUpload::start(self.clone())
    }
}

impl ArchiveUpload {
    fn start(attempt: Attempt) -> Result<Self> {
        let (queue, work) = mpsc::unbounded_channel();
        let stop = CancellationToken::new();
        let (mut archive, mut index) = (attempt.upload(File::Archive)?, attempt.upload(File::Index)?);
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let written = stopped.run_until_cancelled(write(&attempt, work, &mut archive, &mut index)).await;
            tokio::join!(archive.abort(), index.abort());
            written.unwrap_or_else(|| Err(anyhow!("the upload was stopped")))
        });
        Ok(Self { queue, room: Arc::new(Semaphore::new(QUEUE_BYTES)), task: Some(task), stop: stop.drop_guard() })
    }

    /// Queues objects that have passed [`admit`](crate::archive::admit), waiting while the queue is full.
    pub(crate) async fn add(&mut self, entries: Vec<Entry>) -> Result<()> {
        let bytes = entries.iter().map(|entry| entry.json.len()).sum::<usize>().min(QUEUE_BYTES);
        let room = self.room.clone().acquire_many_owned(bytes as u32).await?;
        if self.queue.send(Work::Add(entries, room)).is_err() {
            self.outcome().await?;
        }
        Ok(())
    }

    /// Ends the archive and its index, and returns the archive's stored size.
    pub(crate) async fn finish(mut self) -> Result<u64> {
        self.queue.send(Work::Finish).ok();
        self.outcome().await
    }

    pub(crate) async fn abort(self) {
        drop(self.stop);
        if let Some(task) = self.task {
            task.await.ok();
        }
    }

    async fn outcome(&mut self) -> Result<u64> {
        let Some(task) = &mut self.task else { bail!("the archive's upload has already failed") };
        let outcome = task.await;
        self.task = None;
        outcome?
    }
}

async fn write(
    attempt: &Attempt,
    mut work: mpsc::UnboundedReceiver<Work>,
    archive: &mut Upload,
    index: &mut Upload,
) -> Result<u64> {
    let keys: &Keys = &attempt.store.keys;
    let (archive_out, index_out) = (Outbox::default(), Outbox::default());
    let mut writer = Writer::new(keys.encrypt(archive_out.clone())?, keys.encrypt(index_out.clone())?)?;
    loop {
        let (entries, room) = match work.recv().await {
            Some(Work::Add(entries, room)) => (entries, room),
            Some(Work::Finish) => break,
            None => bail!("the upload was stopped"),
        };
        writer = blocking(move || entries.iter().try_for_each(|entry| writer.add(entry)).map(|()| writer)).await?;
        drop(room);
        archive.write(&archive_out.take()).await?;
        index.write(&index_out.take()).await?;
    }
    blocking(|| writer.finish().and_then(|(archive, index)| Ok((archive.finish()?, index.finish()?)))).await?;
    archive.write(&archive_out.take()).await?;
    index.write(&index_out.take()).await?;
    let (archive, index) = tokio::try_join!(archive.finish(), index.finish())?;
    let size = archive.size;
    attempt.note(File::Archive, archive);
    attempt.note(File::Index, index);
    Ok(size)
}
