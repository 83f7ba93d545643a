//! The objects that wait for a free Job slot.

use super::Pool;
use crate::controller::key::Key;

/// First come, first served, except that urgent objects go first.
#[derive(Default)]
pub(in crate::controller) struct WaitList(Vec<Waiter>);

struct Waiter {
    key: Key,
    pool: Pool,
    urgent: bool,
}

impl WaitList {
    /// Adds `key`, which keeps its position until it leaves. Returns whether a slot is free for it after those ahead.
    pub fn admit(&mut self, key: &Key, pool: &Pool, urgent: bool, free: usize) -> bool {
        if !self.0.iter().any(|waiter| waiter.key == *key) {
            let position = if urgent { self.0.partition_point(|waiter| waiter.urgent) } else { self.0.len() };
            self.0.insert(position, Waiter { key: key.clone(), pool: pool.clone(), urgent });
        }
        self.of(pool).take(free).any(|other| other == key)
    }

    /// Returns the pool that `key` was waiting for.
    pub fn leave(&mut self, key: &Key) -> Option<Pool> {
        let position = self.0.iter().position(|waiter| waiter.key == *key)?;
        Some(self.0.remove(position).pool)
    }

    pub fn of(&self, pool: &Pool) -> impl Iterator<Item = &Key> {
        self.0.iter().filter(move |waiter| waiter.pool == *pool).map(|waiter| &waiter.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::key::Kind;

    #[test]
    fn a_free_slot_goes_to_whoever_came_first() {
        let [first, second, mover] = ["first", "second", "mover"].map(|name| Kind::Backup.named(name));
        let mut waiting = WaitList::default();
        assert!(!waiting.admit(&first, &Pool::Runs, false, 0));
        assert!(!waiting.admit(&second, &Pool::Runs, false, 1));
        assert!(waiting.admit(&mover, &Pool::Node("a".into()), false, 1));
        assert!(waiting.admit(&first, &Pool::Runs, false, 1));
        assert_eq!(waiting.leave(&first), Some(Pool::Runs));
        assert!(waiting.admit(&second, &Pool::Runs, false, 1));
        assert!(waiting.admit(&first, &Pool::Runs, true, 1), "an urgent one goes ahead");
    }
}
