//! One pass over the objects of one type, many at a time, in bounded memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use rayon::prelude::*;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::listing::Listing;
use super::{REFUSED, Restorer};
use crate::archive::Entry;
use crate::restore::plan::{Item, Stage, Step};
use crate::threads::{batches, lock, on_all_cores};

/// The cluster client lets as many of these write at once as the API server keeps up with.
const PARALLEL_OBJECTS: usize = crate::cluster::MAX_WRITES;
/// An object is held in several forms while it is restored, so large ones go fewer at a time.
const PARALLEL_BYTES: usize = 4 << 20;
const BATCH_BYTES: usize = 256 << 10;
/// How long a cancel leaves for requests that are under way: a recreate must not stop between its delete and its create.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    /// The only pass of a dry run.
    Preview,
    First,
    /// Everything that was refused.
    Again,
    /// Only what awaits a server.
    Awaiting,
    /// Everything that was refused, which fails if it is refused again.
    Last,
    /// Owner references.
    Links,
    /// Owner references, of which those that still find no owner are dropped.
    LastLinks,
}

impl Round {
    fn stages(self) -> &'static [Stage] {
        match self {
            Self::Preview | Self::First => &[Stage::Due],
            Self::Again | Self::Last => &REFUSED,
            Self::Awaiting => &[Stage::Awaiting],
            Self::Links | Self::LastLinks => &[Stage::Unlinked],
        }
    }

    pub(super) fn is_retry(self) -> bool {
        matches!(self, Self::Again | Self::Awaiting | Self::Last)
    }
}

/// What the objects of a pass share.
pub(super) struct Pass {
    pub(super) round: Round,
    /// Waits count from here, so that many objects which wait for one thing wait for it once.
    pub(super) started: Instant,
    pub(super) listing: Arc<Listing>,
}

impl Restorer {
    /// Returns how many objects got past a refusal.
    pub(super) async fn pass(&self, step: &mut Step, round: Round) -> Result<usize> {
        if !step.has(round.stages()) {
            return Ok(0);
        }
        lock(&self.owners).clear();
        let listing = match round {
            Round::Preview | Round::First => self.run.until_cancelled(self.list_live(step)).await?,
            _ => Listing::default(),
        };
        let pass = Pass { round, started: Instant::now(), listing: Arc::new(listing) };
        let grace = async {
            self.run.cancel.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        let gained = tokio::select! {
            gained = self.visit_all(step, &pass) => gained?,
            () = grace => 0,
        };
        if self.run.cancel.is_cancelled() {
            bail!("the run was stopped");
        }
        self.await_discovery().await?;
        Ok(gained)
    }

    async fn visit_all(&self, step: &mut Step, pass: &Pass) -> Result<usize> {
        let sieve = self.sieve(step, &pass.listing);
        let mut entries = self.read_as(step, pass.round.stages(), move |batch| {
            let sift = |(place, entry)| (sieve.as_ref().and_then(|sieve| sieve.same(&entry)), place, entry);
            match sieve {
                Some(_) => on_all_cores(|| Ok(batch.into_par_iter().map(sift).collect())),
                None => Ok(batch.into_iter().map(sift).collect()),
            }
        });
        let mut running = FuturesUnordered::new();
        let (mut bytes, mut gained, mut reading) = (0, 0, true);
        loop {
            let has_room = running.len() < PARALLEL_OBJECTS && bytes < PARALLEL_BYTES;
            tokio::select! {
                entry = entries.next(), if reading && has_room && !self.run.cancel.is_cancelled() => match entry.transpose()? {
                    Some((same, place, entry)) => {
                        if let Some(stage) = same.and_then(|same| self.pass_over(same)) {
                            gained += 1;
                            step.items[place].stage = stage;
                        } else {
                            bytes += entry.json.len();
                            running.push(self.visit(place, entry, step.items[place], pass));
                        }
                    }
                    None => reading = false,
                },
                Some((place, size, stage)) = running.next() => {
                    bytes -= size;
                    gained += usize::from(!REFUSED.contains(&stage));
                    step.items[place].stage = stage;
                }
                else => return Ok(gained),
            }
        }
    }

    async fn visit(&self, place: usize, entry: Entry, item: Item, pass: &Pass) -> (usize, usize, Stage) {
        let stage = match pass.round {
            Round::Links | Round::LastLinks => self.link_item(&entry, pass).await,
            _ => self.restore_item(&entry, item, pass).await,
        };
        (place, entry.json.len(), stage)
    }

    pub(super) fn read(&self, step: &Step, stages: &[Stage]) -> BoxStream<'static, Result<(usize, Entry)>> {
        self.read_as(step, stages, Ok)
    }

    /// Reads a step's entries and prepares them on a thread of their own. It ends when the stream is dropped.
    fn read_as<T: Send + 'static>(
        &self,
        step: &Step,
        stages: &[Stage],
        prepare: impl Fn(Vec<(usize, Entry)>) -> Result<Vec<T>> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let (sender, mut receiver) = mpsc::channel(1);
        let mut all = batches(step.entries(&self.reader, stages), BATCH_BYTES, |(_, entry)| entry.json.len());
        let reader = tokio::task::spawn_blocking(move || {
            all.try_for_each(|batch| sender.blocking_send(batch.and_then(&prepare)).ok())
        });
        // A reader that panicked must not pass for one that came to the end.
        let end = stream::once(async { Ok(reader.await.map(|_| Vec::new())?) });
        let prepared = stream::poll_fn(move |cx| receiver.poll_recv(cx)).chain(end);
        prepared.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
    }
}
