//! Finds the entries of a volume that a pass has not saved.
//!
//! An inode number alone does not tell, since a file system gives a freed one to the next new file. So it counts only
//! with the same birth or change time, or in a folder that has not changed since the pass began.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use jiff::Timestamp;
use rustix::fs::FileType;

use crate::volume::repository::stat::Stat;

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
    /// When the pass began.
    pub began: Timestamp,
    /// The latest birth time of what earlier passes have saved. Unlike `began` it is by the volume's own clock.
    youngest: Option<Timestamp>,
    pub found_any: bool,
    unsaved: Unsaved,
}

#[derive(Default)]
pub(crate) struct Unsaved {
    /// Those that an earlier pass may have saved: all but the ones that were born too late for that.
    pub inodes: HashSet<u64>,
    /// Those that are older than the pass, and so were missed. The first of them have their paths.
    pub missed: HashMap<u64, Option<PathBuf>>,
    /// The same for the files that have no birth time and were written to since, and so may be of any age.
    pub of_unknown_age: HashMap<u64, Option<PathBuf>>,
}

impl Search {
    pub fn new(mut saved: Vec<FileKey>, began: Timestamp, youngest: Option<Timestamp>) -> Self {
        saved.sort_unstable();
        Self { saved, began, youngest, found_any: false, unsaved: Unsaved::default() }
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
        let Unsaved { inodes, missed, of_unknown_age } = &mut self.unsaved;
        if stat.born.zip(self.youngest).is_none_or(|(born, youngest)| born <= youngest) {
            inodes.insert(stat.inode);
        }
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
    use super::*;

    #[test]
    fn only_a_birth_after_all_saved_ones_shows_that_an_inode_number_was_reused() {
        let file = Stat::of(&tempfile::tempfile().unwrap().metadata().unwrap());
        let at = |second| Timestamp::from_second(second).ok();
        let cases = [(at(6), at(5), false), (at(5), at(5), true), (None, at(5), true), (at(6), None, true)];
        // A file server's clock may be ahead of the node's, or behind it.
        for began in [Timestamp::MIN, Timestamp::MAX] {
            for (born, youngest, may_be_saved) in cases {
                let mut search = Search::new(Vec::new(), began, youngest);
                search.check(&Stat { born, ..file }, false, PathBuf::new);
                assert!(search.found_any);
                assert_eq!(search.finish().inodes.contains(&file.inode), may_be_saved, "{born:?}, {youngest:?}");
            }
        }
    }
}
