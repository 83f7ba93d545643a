//! How many Jobs of a pool may run at once, and whose turn is next.

use std::time::Duration;

use super::{Pool, Task};
use crate::controller::context::Context;
use crate::controller::object::Key;

impl Context {
    fn free_slots(&self, pool: &Pool) -> usize {
        let limit = match pool {
            Pool::Runs | Pool::Upkeep => self.options.max_concurrent_jobs,
            Pool::Node(_) => self.options.max_movers_per_node,
        };
        let busy = self.world.jobs().filter(|(_, job)| job.end.is_none() && job.pool.as_ref() == Some(pool));
        usize::from(limit).saturating_sub(busy.count())
    }

    pub(super) fn admit(&mut self, task: &Task<'_>) -> bool {
        let Some(pool) = task.verb.pool(task.node()) else { return true };
        let free = self.free_slots(&pool);
        let admitted = self.line.admit(&task.object.key, &pool, task.object.json["spec"]["urgent"] == true, free);
        self.turned_away = !admitted;
        self.gauges_stale = true;
        admitted
    }

    pub fn leave_line(&mut self, key: &Key) {
        if let Some(pool) = self.line.leave(key) {
            self.gauges_stale = true;
            self.wake_next_in_line(&pool);
        }
    }

    pub fn wake_next_in_line(&mut self, pool: &Pool) {
        let next: Vec<_> = self.line.of(pool).take(self.free_slots(pool)).cloned().collect();
        next.iter().for_each(|key| self.wake(key, Duration::ZERO));
    }
}
