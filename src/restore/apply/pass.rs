//! One pass over the objects of one type, many at a time, in bounded memory.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::listing::Listing;
use super::{REFUSED, Restorer};
use crate::archive::Entry;
use crate::restore::plan::{Item, Stage, Step};
use crate::threads::lock;

/// The cluster client lets as many of these write at once as the API server keeps up with.
const PARALLEL_OBJECTS: usize = crate::cluster::MAX_WRITES;
/// An object is held in several forms while it is restored, so large ones go fewer at a time.
const PARALLEL_BYTES: usize = 4 << 20;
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
    pub(super) listing: Listing,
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
        let pass = Pass { round, started: Instant::now(), listing };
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
        let mut entries = self.read(step, pass.round.stages());
        let mut running = FuturesUnordered::new();
        let (mut bytes, mut gained, mut reading) = (0, 0, true);
        loop {
            let has_room = running.len() < PARALLEL_OBJECTS && bytes < PARALLEL_BYTES;
            tokio::select! {
                entry = entries.recv(), if reading && has_room && !self.run.cancel.is_cancelled() => match entry.transpose()? {
                    Some((place, entry)) => {
                        bytes += entry.json.len();
                        running.push(self.visit(place, entry, step.items[place], pass));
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

    /// Reads a step's entries on a thread of their own. It ends when the receiver is dropped.
    pub(super) fn read(&self, step: &Step, stages: &[Stage]) -> mpsc::Receiver<Result<(usize, Entry)>> {
        let (sender, receiver) = mpsc::channel(4);
        let mut entries = step.entries(&self.reader, stages);
        tokio::task::spawn_blocking(move || entries.try_for_each(|entry| sender.blocking_send(entry).ok()));
        receiver
    }
}
