//! Names the files that exist and that a merged tree lacks.
//!
//! Where no birth time shows that it is old, a file that moves during every pass looks new if it is written to as well.
//! Its inode number gives it away, since one search after another finds that unsaved. Temporary files that inherit an
//! inode number from each other, or from a file that was saved, do the same. But they get deleted.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;

use super::merge::Merged;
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

    /// The paths of the files that have escaped so far. One that is seen being deleted has not.
    pub fn escaped(
        &mut self,
        unsaved: &Unsaved,
        Merged { kept, dropped, .. }: &mut Merged,
        watch_deletions: impl FnOnce(&[u64]) -> Result<HashSet<u64>>,
    ) -> Result<BTreeSet<PathBuf>> {
        let suspects = self.suspects.get_or_insert_with(|| self.seen.iter().copied().collect());
        suspects.retain(|inode| unsaved.of_unknown_age.contains_key(inode) && !kept.contains(inode));
        let never_saved = suspects.iter().filter_map(|inode| unsaved.of_unknown_age.get_key_value(inode));
        let never_saved = never_saved.chain(unsaved.missed.iter().filter(|(inode, _)| !kept.contains(inode)));
        let lacking = never_saved.map(|(inode, path)| (path.clone().unwrap_or_else(|| ".".into()), *inode));
        let lacking = Vec::from_iter(lacking.chain(dropped.clone()));

        let inodes = BTreeSet::from_iter(lacking.iter().map(|(_, inode)| *inode));
        let deleted = watch_deletions(&Vec::from_iter(inodes))?;
        suspects.retain(|inode| !deleted.contains(inode));
        dropped.retain(|_, inode| !deleted.contains(inode));
        Ok(lacking.into_iter().filter(|(_, inode)| !deleted.contains(inode)).map(|(path, _)| path).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unsaved(inodes: &[u64]) -> Unsaved {
        let of_unknown_age = inodes.iter().map(|inode| (*inode, Some(inode.to_string().into()))).collect();
        Unsaved { of_unknown_age, ..Unsaved::default() }
    }

    fn merged(kept: &[u64], dropped: &[u64]) -> Merged {
        let dropped = dropped.iter().map(|inode| (inode.to_string().into(), *inode)).collect();
        Merged { tree: Default::default(), kept: kept.iter().copied().collect(), dropped }
    }

    #[test]
    fn only_a_file_that_lives_on_unsaved_has_escaped() {
        let (moving, saved_earlier, temporary, saved_later, new) = (1, 2, 3, 4, 5);
        let (mut files, merged) = (MovingFiles::default(), &mut merged(&[saved_earlier], &[]));
        files.note(&unsaved(&[moving, saved_earlier, temporary, saved_later]));
        let all = unsaved(&[moving, saved_earlier, temporary, saved_later, new]);
        let escaped = files.escaped(&all, merged, |_| Ok(HashSet::from([temporary]))).unwrap();
        assert_eq!(escaped, ["1", "4"].map(PathBuf::from).into());
        let escaped = files.escaped(&unsaved(&[moving, temporary, new]), merged, |_| Ok(HashSet::new())).unwrap();
        assert_eq!(escaped, [PathBuf::from("1")].into());
    }

    #[test]
    fn a_rotated_log_whose_inode_number_went_to_a_temporary_file_has_not_escaped() {
        let (rotated, deleted) = (1, 2);
        let merged = &mut merged(&[], &[rotated, deleted]);
        let watch = |inodes: &[u64]| Ok(inodes.iter().copied().filter(|inode| *inode == deleted).collect());
        let escaped = MovingFiles::default().escaped(&unsaved(&[rotated, deleted]), merged, watch).unwrap();
        assert_eq!(escaped, [PathBuf::from("1")].into());
        assert_eq!(Vec::from_iter(merged.dropped.values()), [&rotated]);
    }
}
