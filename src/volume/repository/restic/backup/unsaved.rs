//! Finds the entries of a volume that a pass has not saved.
//!
//! An inode number alone does not tell, since a file system gives a freed one to the next new file. So it counts only
//! with the same birth or change time, or in a folder that has not changed since the pass began.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use jiff::Timestamp;
use rustix::fs::FileType;

use crate::volume::repository::stat::{Stat, TICK};

/// Enough to say what kind of file it is.
const NAMED: usize = 1000;

/// Identifies a file under any name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileKey {
    id: u64,
    /// The low bits of its birth time, or else of its change time.
    stamp: u32,
    has_one_name: bool,
}

impl FileKey {
    pub fn of(stat: &Stat) -> Self {
        let stamp = stat.born.or(stat.ctime).map_or(0, |time| time.as_nanosecond() as u32);
        Self { id: stat.id(), stamp, has_one_name: stat.links == 1 || stat.kind() == FileType::Directory }
    }
}

pub(crate) struct Search {
    /// Sorted.
    saved: Vec<FileKey>,
    /// A [`TICK`] before the pass began.
    pub began: Timestamp,
    pub found_any: bool,
    unsaved: Unsaved,
}

#[derive(Default)]
pub(crate) struct Unsaved {
    /// Those that an earlier pass may have saved: all but the ones that were born during this one.
    pub inodes: HashSet<u64>,
    /// Those that are older than the pass, and so were missed. The first of them have their paths.
    pub missed: HashMap<u64, Option<PathBuf>>,
    /// The same for the files that have no birth time and were written to since, and so may be of any age.
    pub of_unknown_age: HashMap<u64, Option<PathBuf>>,
}

impl Search {
    pub fn new(mut saved: Vec<FileKey>, began: Timestamp) -> Self {
        saved.sort_unstable();
        Self { saved, began, found_any: false, unsaved: Unsaved::default() }
    }

    /// Notes an entry unless the pass has saved it.
    pub fn check(&mut self, stat: &Stat, in_unchanged_folder: bool, path: impl FnOnce() -> PathBuf) {
        let key = FileKey::of(stat);
        let from = &self.saved[self.saved.partition_point(|saved| saved.id < key.id)..];
        let mut same_inode = from.iter().take_while(|saved| saved.id == key.id).peekable();
        let is_known = same_inode.peek().is_some();
        // A folder's change time moves with its entries, and those are checked by themselves.
        let inode_tells = in_unchanged_folder || stat.kind() == FileType::Directory;
        if same_inode.any(|saved| inode_tells || saved.stamp == key.stamp) {
            return;
        }
        self.found_any = true;
        if stat.born.is_some_and(|born| born.duration_since(self.began) > TICK) {
            return;
        }
        let Unsaved { inodes, missed, of_unknown_age } = &mut self.unsaved;
        inodes.insert(stat.inode);
        // Without a birth time, the modification time is the next best.
        if !is_known && stat.born.or(stat.mtime).is_some_and(|born| born < self.began) {
            missed.insert(stat.inode, (missed.len() < NAMED).then(path));
        } else if !is_known && stat.born.is_none() && stat.kind() == FileType::RegularFile {
            of_unknown_age.insert(stat.inode, (of_unknown_age.len() < NAMED).then(path));
        }
    }

    /// Whether the pass has saved an entry under two names that has only one.
    pub fn has_duplicates(&self) -> bool {
        self.saved.windows(2).any(|pair| pair[0].id == pair[1].id && pair[0].has_one_name && pair[1].has_one_name)
    }

    pub fn finish(self) -> Unsaved {
        self.unsaved
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn a_file_that_is_born_during_a_pass_is_not_the_one_that_had_its_inode_number() {
        let (file, began) = (Stat::of(&tempfile::tempfile().unwrap().metadata().unwrap()), Timestamp::UNIX_EPOCH);
        for (age, may_be_old) in [(Some(-1000), false), (Some(-10), true), (Some(1000), true), (None, true)] {
            let born = age.map(|millis| began - SignedDuration::from_millis(millis));
            let mut search = Search::new(Vec::new(), began);
            search.check(&Stat { born, ..file }, false, PathBuf::new);
            assert!(search.found_any);
            assert_eq!(search.finish().inodes.contains(&file.inode), may_be_old, "{age:?}");
        }
    }
}
