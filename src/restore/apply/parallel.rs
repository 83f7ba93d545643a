//! Runs one pass over the objects of one type, many at a time, in bounded memory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rayon::prelude::*;
use tokio::time::Instant;

use super::pass::{Pass, REFUSED, Round};
use super::restorer::Restorer;
use super::skip_unchanged::Listing;
use crate::archive::Entry;
use crate::restore::plan::{Item, Stage, Step};
use crate::threads::{lock, on_all_cores};

/// The cluster client lets as many of these write at once as the API server keeps up with.
const PARALLEL_OBJECTS: usize = crate::cluster::MAX_WRITES;
/// An object is held in several forms while it is restored, so large ones go fewer at a time.
const PARALLEL_BYTES: usize = 4 << 20;
/// How long a cancel leaves for requests that are under way: a recreate must not stop between its delete and its create.
const GRACE: Duration = Duration::from_secs(3);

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
        let filter = self.unchanged_filter(step, &pass.listing);
        let mut entries = self.read_as(step, pass.round.stages(), move |batch| {
            let check = |(index, entry)| (filter.as_ref().and_then(|filter| filter.same(&entry)), index, entry);
            match filter {
                Some(_) => on_all_cores(|| Ok(batch.into_par_iter().map(check).collect())),
                None => Ok(batch.into_iter().map(check).collect()),
            }
        });
        let mut running = FuturesUnordered::new();
        let (mut bytes, mut gained, mut reading) = (0, 0, true);
        loop {
            let has_room = running.len() < PARALLEL_OBJECTS && bytes < PARALLEL_BYTES;
            tokio::select! {
                entry = entries.next(), if reading && has_room && !self.run.cancel.is_cancelled() => match entry.transpose()? {
                    Some((same, index, entry)) => {
                        if let Some(stage) = same.and_then(|same| self.skip_unchanged(same)) {
                            gained += 1;
                            step.items[index].stage = stage;
                        } else {
                            bytes += entry.json.len();
                            running.push(self.visit(index, entry, step.items[index], pass));
                        }
                    }
                    None => reading = false,
                },
                Some((index, size, stage)) = running.next() => {
                    bytes -= size;
                    gained += usize::from(!REFUSED.contains(&stage));
                    step.items[index].stage = stage;
                }
                else => return Ok(gained),
            }
        }
    }

    async fn visit(&self, index: usize, entry: Entry, item: Item, pass: &Pass) -> (usize, usize, Stage) {
        let stage = match pass.round {
            Round::Links | Round::LastLinks => self.link_item(&entry, pass).await,
            _ => self.restore_item(&entry, item, pass).await,
        };
        (index, entry.json.len(), stage)
    }
}
