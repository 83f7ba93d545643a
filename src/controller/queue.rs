//! What to reconcile next, and who is next for a Job slot.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::job::Pool;
use super::object::Key;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Work {
    Object(Key),
    /// One pass over all Backups, since retention judges each by the others.
    Expiry,
}

/// Work in order of due time, then of arrival. Each piece is in it once, at its earliest time.
#[derive(Default)]
pub(super) struct Queue {
    order: BTreeMap<(Instant, u64), Work>,
    places: HashMap<Work, (Instant, u64)>,
    arrivals: u64,
}

/// Timers stand still while a machine sleeps or its clock is set, so none is trusted for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl Queue {
    pub fn add(&mut self, work: Work, delay: Duration) {
        let due = Instant::now() + delay.min(LONGEST_WAIT);
        if let Some(place) = self.places.get(&work) {
            if place.0 <= due {
                return;
            }
            self.order.remove(place);
        }
        self.arrivals += 1;
        self.places.insert(work.clone(), (due, self.arrivals));
        self.order.insert((due, self.arrivals), work);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.order.first_key_value().map(|((due, _), _)| *due)
    }

    pub fn pop_due(&mut self) -> Option<Work> {
        let work = self.order.first_entry().filter(|first| first.key().0 <= Instant::now())?.remove();
        self.places.remove(&work);
        Some(work)
    }

    /// How much work is due already.
    pub fn backlog(&self) -> usize {
        self.order.range(..=(Instant::now(), u64::MAX)).count()
    }
}

/// The objects that wait for a Job slot, first come first served, but the urgent ones first.
#[derive(Default)]
pub(super) struct Line {
    waiting: Vec<(Key, Pool, bool)>,
}

impl Line {
    /// Gives `key` a place, which it keeps until it leaves. Says whether a slot is free for it after those ahead.
    pub fn admit(&mut self, key: &Key, pool: &Pool, urgent: bool, free: usize) -> bool {
        if !self.waiting.iter().any(|(other, ..)| other == key) {
            let place = if urgent { self.waiting.partition_point(|(.., urgent)| *urgent) } else { self.waiting.len() };
            self.waiting.insert(place, (key.clone(), pool.clone(), urgent));
        }
        self.of(pool).take(free).any(|other| other == key)
    }

    /// Returns the pool that `key` was waiting for.
    pub fn leave(&mut self, key: &Key) -> Option<Pool> {
        let place = self.waiting.iter().position(|(other, ..)| other == key)?;
        Some(self.waiting.remove(place).1)
    }

    pub fn of(&self, pool: &Pool) -> impl Iterator<Item = &Key> {
        self.waiting.iter().filter(move |(_, other, _)| other == pool).map(|(key, ..)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::object::Kind;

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

    #[test]
    fn a_free_slot_goes_to_whoever_came_first() {
        let [first, second, mover] = ["first", "second", "mover"].map(|name| Kind::Backup.named(name));
        let mut line = Line::default();
        assert!(!line.admit(&first, &Pool::Runs, false, 0));
        assert!(!line.admit(&second, &Pool::Runs, false, 1));
        assert!(line.admit(&mover, &Pool::Node("a".into()), false, 1));
        assert!(line.admit(&first, &Pool::Runs, false, 1));
        assert_eq!(line.leave(&first), Some(Pool::Runs));
        assert!(line.admit(&second, &Pool::Runs, false, 1));
        assert!(line.admit(&first, &Pool::Runs, true, 1), "an urgent one goes ahead");
    }
}
