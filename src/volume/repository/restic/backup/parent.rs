//! An earlier tree, whose files need not be read again.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use rustic_core::TreeId;
use rustic_core::repofile::{Metadata, Node};

use super::saver::Saver;
use crate::volume::repository::restic::format::node::{is_same, metadata_of};
use crate::volume::repository::stat::{Stat, WRITE_TIME, was_settled};

pub(crate) enum Parent {
    None,
    /// The last backup. It serves for files whose time stamps prove that they have not changed since it began.
    Backup {
        tree: TreeId,
        began: Timestamp,
    },
    /// This backup's last pass. It serves for every file that has provably kept its name, unless its inode is among the
    /// `inconsistent`.
    Pass {
        tree: TreeId,
        began: Timestamp,
        inconsistent: HashSet<u64>,
    },
}

impl Parent {
    pub fn tree(&self) -> Option<TreeId> {
        match self {
            Self::None => None,
            Self::Backup { tree, .. } | Self::Pass { tree, .. } => Some(*tree),
        }
    }

    pub fn is_inconsistent(&self, inode: u64) -> bool {
        matches!(self, Self::Pass { inconsistent, .. } if inconsistent.contains(&inode))
    }

    /// Takes `old`, the parent's node of the same name, if it serves for `file`. Counts it as done then.
    pub fn reuse(&self, old: &mut Option<Node>, file: &Stat, folder: &Stat, saver: &Saver) -> Option<Node> {
        let now = old.is_some().then(|| metadata_of(file))?;
        let mut node = old.take_if(|old| self.serves(old, &now, file, folder) && saver.has_content(old))?;
        node.meta.device_id = now.device_id;
        saver.progress.add_bytes(node.meta.size);
        Some(node)
    }

    fn serves(&self, old: &Node, now: &Metadata, file: &Stat, folder: &Stat) -> bool {
        let serves = match self {
            Self::None => false,
            Self::Backup { began, .. } => is_same(now, &old.meta) && was_settled(now.ctime, *began, WRITE_TIME),
            Self::Pass { began, .. } => {
                // It may have been written to since, but a later state is no better than the one that was saved.
                let has_stayed = (file.inode, file.links) == (old.meta.inode, 1)
                    && was_settled(folder.ctime, *began, SignedDuration::ZERO)
                    && file.born.is_none_or(|born| born < *began);
                (has_stayed || is_same(now, &old.meta)) && !self.is_inconsistent(file.inode)
            }
        };
        serves && old.meta.mode == now.mode
    }
}
