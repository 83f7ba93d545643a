//! Finds files that move during every pass, where no birth time shows that they are old.
//!
//! Such a file looks new if it is written to as well. Its inode number gives it away, since one search after another
//! finds that unsaved. Temporary files that inherit an inode number from each other do the same, but they get deleted.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;

use super::unsaved::Unsaved;

#[derive(Default)]
pub(crate) struct MovingFiles {
    /// The inodes that earlier searches have found unsaved.
    seen: HashSet<u64>,
    /// Chosen once, since a file that exists throughout is among the first.
    suspects: Option<BTreeSet<u64>>,
}

impl MovingFiles {
    /// Called after each pass that another follows.
    pub fn note(&mut self, unsaved: &Unsaved) {
        self.seen.extend(unsaved.of_unknown_age.keys());
    }

    /// The paths of the files that have escaped so far. `kept` are the inodes that earlier passes have saved.
    pub fn escaped(
        &mut self,
        unsaved: &Unsaved,
        kept: &HashSet<u64>,
        watch_deletions: impl FnOnce(&[u64]) -> Result<HashSet<u64>>,
    ) -> Result<Vec<PathBuf>> {
        let suspects = self.suspects.get_or_insert_with(|| self.seen.iter().copied().collect());
        suspects.retain(|inode| unsaved.of_unknown_age.contains_key(inode) && !kept.contains(inode));
        let deleted = watch_deletions(&Vec::from_iter(suspects.iter().copied()))?;
        suspects.retain(|inode| !deleted.contains(inode));
        let paths = suspects.iter().filter_map(|inode| unsaved.of_unknown_age.get(inode));
        Ok(paths.map(|path| path.clone().unwrap_or_else(|| ".".into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unsaved(inodes: &[u64]) -> Unsaved {
        let of_unknown_age = inodes.iter().map(|inode| (*inode, Some(inode.to_string().into()))).collect();
        Unsaved { of_unknown_age, ..Unsaved::default() }
    }

    #[test]
    fn only_a_file_that_lives_on_unsaved_has_escaped() {
        let (moving, saved_earlier, temporary, saved_later, new) = (1, 2, 3, 4, 5);
        let (mut files, kept) = (MovingFiles::default(), HashSet::from([saved_earlier]));
        files.note(&unsaved(&[moving, saved_earlier, temporary, saved_later]));
        let all = unsaved(&[moving, saved_earlier, temporary, saved_later, new]);
        let escaped = files.escaped(&all, &kept, |_| Ok(HashSet::from([temporary]))).unwrap();
        assert_eq!(escaped, ["1", "4"].map(PathBuf::from));
        let escaped = files.escaped(&unsaved(&[moving, temporary, new]), &kept, |_| Ok(HashSet::new())).unwrap();
        assert_eq!(escaped, [PathBuf::from("1")]);
    }
}
