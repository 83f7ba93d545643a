//! Adds to the tree of the last pass the files that earlier passes saved and that it lacks.
//!
//! Such a file has been deleted, or has moved out of the last pass's way. Either way it existed during the backup, so
//! it stays under the name that it had. Only folders whose trees differ are read.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustic_core::TreeId;
use rustic_core::repofile::Node;

use super::parent::Parent;
use super::saver::Saver;
use super::unsaved::Unsaved;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::tree::{Nodes, TreeWriter};

pub(crate) struct Merged {
    pub tree: TreeId,
    pub dropped: Dropped,
    /// The inodes of what has been taken from the earlier tree.
    pub kept: HashSet<u64>,
}

/// The inodes of the entries that a pass had saved and that a merge had to leave out, by their old paths.
pub(crate) type Dropped = BTreeMap<PathBuf, u64>;

/// `parent` is the pass before the last, and `unsaved` what the search after the last has found. What the
/// merge before has `dropped` stays missing for as long as its inode lives on unsaved.
pub(crate) fn merge(
    saver: &Saver,
    earlier: TreeId,
    last: TreeId,
    unsaved: &Unsaved,
    parent: &Parent,
    mut dropped: Dropped,
) -> Result<Merged> {
    let changes = Changes::between(saver.reader, earlier, last)?;
    dropped.retain(|_, inode| unsaved.inodes.contains(inode) && !changes.came_inodes.contains(inode));
    let mut merger = Merger { saver, unsaved, parent, changes, kept: HashSet::new(), dropped };
    let tree = merger.write(earlier, last)?;
    Ok(Merged { tree, dropped: merger.dropped, kept: merger.kept })
}

/// What stays the same when an entry is moved.
fn fingerprint(node: &Node) -> u64 {
    let mut hasher = DefaultHasher::new();
    (node.meta.inode, &node.content, node.node_type.to_string()).hash(&mut hasher);
    hasher.finish()
}

/// What two trees have under one name.
type Pair = (Option<Node>, Option<Node>);

/// The entries of an earlier and a later tree, side by side.
struct Pairs([(Option<Node>, Nodes); 2]);

impl Pairs {
    fn new(reader: &Reader, old: Option<TreeId>, new: Option<TreeId>) -> Result<Self> {
        let open = |tree: Option<TreeId>| {
            let mut nodes = tree.map_or_else(|| Ok(Nodes::none()), |tree| reader.nodes(&tree))?;
            anyhow::Ok((nodes.next().transpose()?, nodes))
        };
        Ok(Self([open(old)?, open(new)?]))
    }

    fn next(&mut self) -> Result<Option<Pair>> {
        let [old, new] = &mut self.0;
        let order = match (&old.0, &new.0) {
            (None, None) => return Ok(None),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(old), Some(new)) => old.name().cmp(&new.name()),
        };
        let advance = |(next, rest): &mut (Option<Node>, Nodes), is_due: bool| {
            anyhow::Ok(if is_due { std::mem::replace(next, rest.next().transpose()?) } else { None })
        };
        Ok(Some((advance(old, order.is_le())?, advance(new, order.is_ge())?)))
    }
}

/// The entries that have left a name between two trees, and those that have come to one, whose fingerprints are in `came`.
#[derive(Default)]
struct Changes {
    came: HashSet<u64>,
    left_inodes: HashSet<u64>,
    came_inodes: HashSet<u64>,
}

impl Changes {
    fn between(reader: &Reader, old: TreeId, new: TreeId) -> Result<Self> {
        let (mut changes, mut folders) = (Self::default(), vec![(Some(old), Some(new))]);
        while let Some((old, new)) = folders.pop() {
            let mut pairs = Pairs::new(reader, old, new)?;
            while let Some((old, new)) = pairs.next()? {
                let (left, came) = (old.as_ref().map(fingerprint), new.as_ref().map(fingerprint));
                if left != came {
                    changes.came.extend(came);
                    changes.left_inodes.extend(old.as_ref().map(|old| old.meta.inode));
                    changes.came_inodes.extend(new.as_ref().map(|new| new.meta.inode));
                }
                let subtrees = (old.and_then(|old| old.subtree), new.and_then(|new| new.subtree));
                folders.extend((subtrees.0 != subtrees.1).then_some(subtrees));
            }
        }
        Ok(changes)
    }
}

struct Merger<'a> {
    saver: &'a Saver<'a>,
    unsaved: &'a Unsaved,
    parent: &'a Parent,
    changes: Changes,
    kept: HashSet<u64>,
    dropped: Dropped,
}

/// A folder whose tree is being written.
struct Level {
    path: PathBuf,
    node: Node,
    pairs: Pairs,
    tree: TreeWriter,
    /// A folder that the last pass has saved under another name stays only for the sake of its entries.
    is_needed: bool,
}

impl Merger<'_> {
    fn write(&mut self, earlier: TreeId, last: TreeId) -> Result<TreeId> {
        let reader = self.saver.reader;
        let enter = |outer: &Path, node: Node, old, new, is_needed| {
            let (path, pairs) = (outer.join(node.name()), Pairs::new(reader, old, new)?);
            anyhow::Ok(Level { path, node, pairs, tree: TreeWriter::default(), is_needed })
        };
        let (mut level, mut above) =
            (enter("".as_ref(), Node::default(), Some(earlier), Some(last), true)?, Vec::new());
        loop {
            let (is_in_last, node) = match level.pairs.next()? {
                Some((Some(old), Some(new))) if old.is_dir() && new.is_dir() && old.subtree != new.subtree => {
                    let subtree = new.subtree;
                    let below = enter(&level.path, new, old.subtree, subtree, true)?;
                    above.push(std::mem::replace(&mut level, below));
                    continue;
                }
                Some((Some(old), None)) if old.is_dir() => {
                    let (subtree, is_needed) = (old.subtree, self.is_lacking(&old));
                    self.kept.insert(old.meta.inode);
                    let below = enter(&level.path, old, subtree, None, is_needed)?;
                    above.push(std::mem::replace(&mut level, below));
                    continue;
                }
                Some((Some(old), None)) if self.is_lacking(&old) && self.is_usable(&old) => (false, old),
                Some((Some(old), None))
                    if !self.is_usable(&old) && !self.changes.came_inodes.contains(&old.meta.inode) =>
                {
                    self.dropped.insert(level.path.join(old.name()), old.meta.inode);
                    continue;
                }
                Some((Some(old), Some(new))) if self.is_displaced(&old, &new) => {
                    // A file that has moved here from elsewhere needs the name just as much.
                    let has_moved_here = self.changes.left_inodes.contains(&new.meta.inode);
                    if self.is_usable(&old) && !old.is_dir() && !new.is_dir() && !has_moved_here {
                        self.saver.progress.remove_bytes(new.meta.size);
                        (false, old)
                    } else {
                        self.dropped.insert(level.path.join(old.name()), old.meta.inode);
                        (true, new)
                    }
                }
                Some((_, Some(new))) => (true, new),
                Some((_, None)) => continue,
                None => {
                    let Some(outer) = above.pop() else { return self.saver.save_tree(level.tree, None) };
                    let Level { node, tree, is_needed, .. } = std::mem::replace(&mut level, outer);
                    if !is_needed {
                        continue;
                    }
                    (true, Node { subtree: Some(self.saver.save_tree(tree, None)?), ..node })
                }
            };
            if !is_in_last {
                self.kept.insert(node.meta.inode);
                self.saver.progress.add_bytes(node.meta.size);
            }
            level.is_needed = true;
            level.tree.append(&node)?;
        }
    }

    /// Whether the last pass has not saved this very entry under another name.
    fn is_lacking(&self, old: &Node) -> bool {
        !self.changes.came.contains(&fingerprint(old))
    }

    fn is_usable(&self, old: &Node) -> bool {
        !self.parent.is_inconsistent(old.meta.inode) && self.saver.has_content(old)
    }

    /// Whether `new` has taken the name of an entry whose inode lives on, unsaved, under another. A log rotates so.
    fn is_displaced(&self, old: &Node, new: &Node) -> bool {
        let inode = old.meta.inode;
        inode != new.meta.inode && self.unsaved.inodes.contains(&inode) && !self.changes.came_inodes.contains(&inode)
    }
}
