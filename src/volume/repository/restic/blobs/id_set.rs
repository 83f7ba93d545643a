//! The IDs of the blobs that a copy has added, of which a first backup has millions.

use std::collections::HashSet;

use rustic_core::Id;

use super::index::sort_key;

const RECENT: usize = 100_000;

/// It takes little more than the IDs themselves. A hash table of them all would take three times that while it grows.
#[derive(Default)]
pub(super) struct IdSet {
    sorted: Vec<Id>,
    recent: HashSet<Id>,
}

impl IdSet {
    /// Says whether it is new.
    pub fn insert(&mut self, id: Id) -> bool {
        if self.recent.len() >= RECENT.max(self.sorted.len() / 8) {
            self.sorted.extend(self.recent.drain());
            self.sorted.sort_unstable_by_key(|id| sort_key(*id));
        }
        self.sorted.binary_search_by_key(&sort_key(id), |id| sort_key(*id)).is_err() && self.recent.insert(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volume::repository::restic::format::files::id_of;

    #[test]
    fn each_id_is_new_once() {
        let (mut set, ids) = (IdSet::default(), Vec::from_iter((0..2 * RECENT + 9).map(|n| id_of(&n.to_le_bytes()))));
        assert!(ids.iter().all(|id| set.insert(*id) && !set.insert(*id)));
        assert!(ids.iter().all(|id| !set.insert(*id)));
        assert_eq!(set.recent.len(), 9);
    }
}
