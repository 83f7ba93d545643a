//! The work queue: what to reconcile next, and when.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::key::Key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Work {
    Object(Key),
    /// One pass over all Backups, since retention compares each with the others.
    Expiry,
}

/// Work in order of due time, then of arrival. Each piece is in it once, at its earliest time.
#[derive(Default)]
pub(super) struct Queue {
    order: BTreeMap<(Instant, u64), Work>,
    positions: HashMap<Work, (Instant, u64)>,
    arrivals: u64,
}

/// Timers stand still while a machine sleeps or its clock is set, so none is trusted for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl Queue {
    pub fn add(&mut self, work: Work, delay: Duration) {
        let due = Instant::now() + delay.min(LONGEST_WAIT);
        if let Some(position) = self.positions.get(&work) {
            if position.0 <= due {
                return;
            }
            self.order.remove(position);
        }
        self.arrivals += 1;
        self.positions.insert(work.clone(), (due, self.arrivals));
        self.order.insert((due, self.arrivals), work);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.order.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn pop_due(&mut self) -> Option<Work> {
        let work = self.order.first_entry().filter(|first| first.key().0 <= Instant::now())?.remove();
        self.positions.remove(&work);
        Some(work)
    }

    /// How much work is due already.
    pub fn backlog(&self) -> usize {
        self.order.range(..=(Instant::now(), u64::MAX)).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::key::Kind;

    #[test]
    fn work_comes_once_at_its_earliest_time() {
        let work = |name| Work::Object(Kind::Backup.named(name));
        let mut queue = Queue::default();
        queue.add(work("late"), Duration::MAX);
        queue.add(work("b"), Duration::from_secs(60));
        queue.add(work("a"), Duration::ZERO);
        queue.add(work("b"), Duration::ZERO);
        queue.add(work("a"), Duration::from_secs(5));
        assert_eq!(queue.backlog(), 2);
        assert_eq!(std::iter::from_fn(|| queue.pop_due()).collect::<Vec<_>>(), [work("a"), work("b")]);
        assert!(queue.next_due().is_some());
    }
}
