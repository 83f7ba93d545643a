//! The objects that wait for a free Job slot.

use std::collections::HashMap;

use super::Pool;
use crate::controller::key::Key;

/// First come, first served, except that urgent objects go first, and that tenants take turns.
#[derive(Default)]
pub(in crate::controller) struct WaitList {
    waiters: Vec<Waiter>,
    /// The number of each tenant's last turn.
    turns: HashMap<Pool, u64>,
    last_turn: u64,
}

struct Waiter {
    key: Key,
    pool: Pool,
    urgent: bool,
}

impl WaitList {
    /// Adds `key`, which keeps its position until it leaves.
    pub fn join(&mut self, key: &Key, pool: &Pool, urgent: bool) {
        let waiters = &mut self.waiters;
        if !waiters.iter().any(|waiter| waiter.key == *key) {
            let position = if urgent { waiters.partition_point(|waiter| waiter.urgent) } else { waiters.len() };
            waiters.insert(position, Waiter { key: key.clone(), pool: pool.clone(), urgent });
        }
    }

    /// Returns the pool that `key` was waiting for.
    pub fn leave(&mut self, key: &Key) -> Option<Pool> {
        let position = self.waiters.iter().position(|waiter| waiter.key == *key)?;
        Some(self.waiters.remove(position).pool)
    }

    pub fn of(&self, pool: &Pool) -> impl Iterator<Item = &Key> {
        self.waiters.iter().filter(move |waiter| waiter.pool == *pool).map(|waiter| &waiter.key)
    }

    pub fn note_turn(&mut self, pool: &Pool) {
        if matches!(pool, Pool::Tenant(_)) {
            self.last_turn += 1;
            self.turns.insert(pool.clone(), self.last_turn);
        }
    }

    /// The tenants' objects that their own limits let start, beginning with the tenant whose turn is longest ago.
    pub fn of_tenants(&self, free_slots: impl Fn(&Pool) -> usize) -> Vec<&Key> {
        let (mut seen, mut next) = (HashMap::new(), Vec::new());
        for Waiter { key, pool, .. } in self.waiters.iter().filter(|waiter| matches!(waiter.pool, Pool::Tenant(_))) {
            let (ahead, free) = seen.entry(pool).or_insert_with(|| (0, free_slots(pool)));
            if ahead < free {
                next.push(((*ahead, self.turns.get(pool)), key));
            }
            *ahead += 1;
        }
        next.sort_by_key(|(order, _)| *order);
        next.into_iter().map(|(_, key)| key).collect()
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
        for key in [&first, &second, &first] {
            waiting.join(key, &Pool::Runs, false);
        }
        waiting.join(&mover, &Pool::Node { name: "a".into(), tenant: None }, false);
        assert_eq!(Vec::from_iter(waiting.of(&Pool::Runs)), [&first, &second]);
        assert_eq!(waiting.leave(&second), Some(Pool::Runs));
        waiting.join(&second, &Pool::Runs, true);
        assert_eq!(Vec::from_iter(waiting.of(&Pool::Runs)), [&second, &first], "an urgent one goes ahead");
    }

    #[test]
    fn tenants_take_turns_within_their_limits() {
        let pool = |name: &str| Pool::Tenant(name[..1].to_owned());
        let mut waiting = WaitList::default();
        for name in ["a1", "a2", "a3", "b1", "b2", "c1"] {
            waiting.join(&Kind::Backup.named(name), &pool(name), false);
        }
        let next = |waiting: &WaitList| {
            let free = |of: &Pool| if *of == pool("c") { 0 } else { 2 };
            Vec::from_iter(waiting.of_tenants(free).into_iter().map(|key| key.name.clone()))
        };
        assert_eq!(next(&waiting), ["a1", "b1", "a2", "b2"]);
        waiting.note_turn(&pool("a"));
        waiting.leave(&Kind::Backup.named("a1"));
        assert_eq!(next(&waiting), ["b1", "a2", "b2", "a3"]);
    }
}
