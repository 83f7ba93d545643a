//! Limits the copies that a run has open, so that those queued for one node do not keep the other nodes idle.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::run::Settings;
use crate::threads::lock;

pub(crate) struct Permits {
    /// One more than a node has slots, so that the next copy is in line when a slot comes free.
    pub per_node: usize,
    nodes: Mutex<HashMap<String, Arc<Semaphore>>>,
    run: Semaphore,
}

pub(crate) type Permit<'a> = (OwnedSemaphorePermit, SemaphorePermit<'a>);

impl Permits {
    pub fn new(settings: &Settings) -> Self {
        let (per_node, run) = (usize::from(settings.max_movers_per_node) + 1, settings.max_movers_per_run.into());
        Self { per_node, nodes: Mutex::default(), run: Semaphore::new(run) }
    }

    pub async fn acquire(&self, node: &str) -> Result<Permit<'_>> {
        let new = || Arc::new(Semaphore::new(self.per_node));
        let node = lock(&self.nodes).entry(node.to_owned()).or_insert_with(new).clone();
        Ok((node.acquire_owned().await?, self.run.acquire().await?))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn copies_that_wait_for_a_busy_node_take_nothing_from_the_others() {
        let permits = Permits::new(&Settings { max_movers_per_node: 1, max_movers_per_run: 4, ..Settings::default() });
        let mut asked = ["a", "a", "a", "a", "b", "c", "d"].map(|node| Box::pin(permits.acquire(node)));
        let mut given = asked.each_mut().map(|asking| asking.now_or_never());
        assert_eq!(given.each_ref().map(Option::is_some), [true, true, false, false, true, true, false]);
        given[4] = None;
        assert!(asked[6].as_mut().now_or_never().is_some());
    }
}
