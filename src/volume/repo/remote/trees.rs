//! Two ways through a snapshot that suit a remote volume: by the paths of its listing, and entry by entry.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustic_core::TreeId;
use rustic_core::repofile::Node;

use crate::volume::repo::contents::Contents;
use crate::volume::repo::tree::Nodes;
use crate::volume::repo::write::plain_name;

/// Finds folders by path. It remembers the way to the last one, which is most of the way to the next.
pub(super) struct ByPath<'a> {
    contents: &'a Contents,
    root: Option<TreeId>,
    above: Vec<(PathBuf, HashMap<OsString, TreeId>)>,
}

impl<'a> ByPath<'a> {
    pub(super) fn new(contents: &'a Contents, root: Option<TreeId>) -> Self {
        Self { contents, root, above: Vec::new() }
    }

    /// `None` if the snapshot has no such folder, or it is damaged.
    pub(super) fn find(&mut self, path: &Path) -> Result<Option<(TreeId, Nodes)>> {
        self.above.retain(|(folder, _)| path.starts_with(folder));
        let (mut tree, mut folder) = (self.root, PathBuf::new());
        for (depth, name) in path.iter().enumerate() {
            if depth == self.above.len() {
                let nodes = self.read(tree)?.into_iter().flat_map(|(_, nodes)| nodes).filter_map(Result::ok);
                let subfolders = nodes.filter_map(|node| Some((node.name().into_owned(), node.subtree?)));
                self.above.push((folder.clone(), subfolders.collect()));
            }
            tree = self.above[depth].1.get(name).copied();
            folder.push(name);
        }
        self.read(tree)
    }

    fn read(&self, tree: Option<TreeId>) -> Result<Option<(TreeId, Nodes)>> {
        tree.map_or(Ok(None), |tree| self.contents.whole_tree(tree))
    }
}

/// Every entry of a snapshot with its path, each folder after its own entries.
pub(super) struct Walk<'a> {
    contents: &'a Contents,
    /// Top entries to leave out.
    skipped: &'a [OsString],
    stack: Vec<(PathBuf, Option<Node>, Nodes)>,
}

impl<'a> Walk<'a> {
    pub(super) fn new(contents: &'a Contents, root: TreeId, skipped: &'a [OsString]) -> Result<Self> {
        let nodes = contents.nodes(&root).context("the list of the volume's top folder cannot be read")?;
        Ok(Self { contents, skipped, stack: vec![(PathBuf::new(), None, nodes)] })
    }
}

impl Iterator for Walk<'_> {
    type Item = (PathBuf, Result<Node>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (folder, _, nodes) = self.stack.last_mut()?;
            let node = match nodes.next() {
                Some(Ok(node)) => node,
                Some(Err(error)) => return Some((folder.clone(), Err(error))),
                None => return self.stack.pop().and_then(|(path, node, _)| Some((path, Ok(node?)))),
            };
            let path = match plain_name(&node) {
                Ok(name) => folder.join(name),
                Err(error) => return Some((folder.clone(), Err(error))),
            };
            if self.skipped.iter().any(|name| path == *name) {
                continue;
            }
            if !node.is_dir() {
                return Some((path, Ok(node)));
            }
            match node.subtree.context("the snapshot lacks its entries").and_then(|tree| self.contents.nodes(&tree)) {
                Ok(nodes) => self.stack.push((path, Some(node), nodes)),
                Err(error) => return Some((path, Err(error))),
            }
        }
    }
}
