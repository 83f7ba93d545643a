//! Compares a listing with the parent, and groups what has to be fetched into batches.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustic_core::TreeId;
use rustic_core::repofile::Node;
use rustix::fs::FileType;

use super::fetch::Wanted;
use crate::volume::repository::restic::backup::parent::Parent;
use crate::volume::repository::restic::backup::saver::Saver;
use crate::volume::repository::restic::backup::unsaved::FileKey;
use crate::volume::repository::restic::format::node::{metadata_of, special_type};
use crate::volume::repository::shell::folder_lookup::FolderLookup;
use crate::volume::repository::shell::listing::Listing;
use crate::volume::repository::shell::script::SCRIPT_BYTES;
use crate::volume::repository::stat::Stat;

/// The files and bytes of one `tar`, which a broken stream costs again.
const FILES: usize = 8192;
const BYTES: u64 = 256 << 20;
/// The entries whose trees wait for one batch. Each batch costs a command in the helper, and each entry 400 bytes.
const STEPS: usize = 32_768;

/// The next thing to write. A folder's steps come together, after those of the folders below it.
pub(crate) enum Step {
    /// It needs no fetching. A socket has no node.
    Known(FileKey, Option<Box<Node>>),
    /// The next of [`Batch::wanted`].
    Fetched,
    Folder(PathBuf, Box<Stat>),
    /// With its tree in the parent.
    End(PathBuf, Option<TreeId>),
}

#[derive(Default)]
pub(crate) struct Batch {
    pub steps: Vec<Step>,
    pub wanted: Vec<Wanted>,
    file_bytes: u64,
    path_bytes: usize,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.wanted.len() >= FILES
            || self.file_bytes >= BYTES
            || self.path_bytes >= SCRIPT_BYTES
            || self.steps.len() >= STEPS
    }

    /// `reused` is the parent's node, if that serves.
    fn add(&mut self, folder: &Path, name: &OsStr, stat: Stat, reused: Option<Node>) {
        let step = match (reused, stat.kind()) {
            (Some(node), _) => Step::Known(FileKey::of(&stat), Some(Box::new(node))),
            (None, FileType::Directory) => Step::Folder(folder.join(name), Box::new(stat)),
            (None, FileType::RegularFile | FileType::Symlink) => {
                let path = folder.join(name);
                self.file_bytes = self.file_bytes.saturating_add(stat.size);
                self.path_bytes += path.as_os_str().len();
                self.wanted.push(Wanted::new(path, stat));
                Step::Fetched
            }
            (None, _) => {
                let node = special_type(&stat).map(|kind| Box::new(Node::new_node(name, kind, metadata_of(&stat))));
                Step::Known(FileKey::of(&stat), node)
            }
        };
        self.steps.push(step);
    }
}

pub(crate) fn for_each(
    listing: &Listing,
    saver: &Saver,
    parent: &Parent,
    mut take: impl FnMut(Batch) -> Result<()>,
) -> Result<()> {
    let mut trees = FolderLookup::new(parent.tree(), |tree: &TreeId| {
        let nodes = saver.reader.whole_tree(*tree)?.into_iter().flat_map(|(_, nodes)| nodes).flatten();
        Ok(HashMap::from_iter(nodes.filter_map(|node| node.subtree.map(|tree| (node.name().into_owned(), tree)))))
    });
    let mut batch = Batch::default();
    listing.each_folder(|path, folder, entries| {
        let (proven, before) = trees.find(path)?.map_or(Ok(None), |tree| saver.reader.whole_tree(tree))?.unzip();
        let mut before = before.into_iter().flatten().map_while(Result::ok).peekable();
        for (name, stat) in entries {
            while before.next_if(|old| *old.name() < *name).is_some() {}
            let mut old = before.next_if(|old| *old.name() == *name).filter(|old| old.is_file() || old.is_symlink());
            batch.add(path, &name, stat, parent.reuse(&mut old, &stat, folder, saver));
            if batch.is_full() {
                take(std::mem::take(&mut batch))?;
            }
        }
        batch.steps.push(Step::End(path.to_owned(), proven));
        Ok(())
    })?;
    take(batch)
}
