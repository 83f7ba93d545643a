//! One pass over a volume, which turns it into a snapshot's trees and blobs.
//!
//! Folders are walked one after another by descriptor, and the files of each are read side by side. A file that
//! cannot be read goes into the tally and is left out. For one that vanishes, see `renames`.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use rustic_core::TreeId;
use rustic_core::repofile::{BlobType, Metadata, Node, NodeType};

use super::file::{FileSaver, LARGE_FILE, SavedFile};
use super::folder::{Folder, Names, is_gone};
use super::metadata::{self, Target};
use super::node::{WRITE_TIME, describe_special, is_same, was_settled};
use super::renames::{Seen, Stamp, identity};
use super::tally::Tally;
use super::tree::{Nodes, TreeWriter};
use crate::threads::lock;

/// How many entries of a folder are shared out among the threads at a time.
const FILES_AT_ONCE: usize = 256;

/// An earlier tree, whose files need not be read again.
pub(super) enum Parent {
    None,
    /// The last backup, which began at `began`. It serves for files whose time stamps prove them unchanged.
    Backup {
        tree: TreeId,
        began: Timestamp,
    },
    /// This backup's last pass. It serves for every file that has kept its name and held still.
    Pass {
        tree: TreeId,
        inconsistent: HashSet<u64>,
    },
}

impl Parent {
    pub(super) fn tree(&self) -> Option<TreeId> {
        match self {
            Self::None => None,
            Self::Backup { tree, .. } | Self::Pass { tree, .. } => Some(*tree),
        }
    }

    /// Whether what it holds as `old` serves for the file of that `identity`, which is `now` like this.
    pub(super) fn serves(&self, now: &Metadata, old: &Metadata, identity: u64) -> bool {
        match self {
            Self::None => false,
            Self::Backup { began, .. } => is_same(now, old) && was_settled(now.ctime, *began, WRITE_TIME),
            Self::Pass { inconsistent, .. } => is_same(now, old) && !inconsistent.contains(&identity),
        }
    }
}

pub(super) struct Reader<'a> {
    files: FileSaver<'a>,
    parent: Parent,
    seen: Mutex<Seen>,
    inconsistent: Mutex<HashSet<u64>>,
}

/// What a pass leaves for the next.
pub(super) struct Pass {
    pub(super) tree: TreeId,
    pub(super) seen: Seen,
    /// The files that never held still.
    pub(super) inconsistent: HashSet<u64>,
}

/// A folder whose tree is being written.
struct Level {
    folder: Folder,
    path: PathBuf,
    stamp: Stamp,
    meta: Metadata,
    names: Names,
    subfolders: Vec<OsString>,
    /// Its entries in the parent, in the same order.
    before: Peekable<Nodes>,
    /// Its tree in the parent, if that could be read.
    proven: Option<TreeId>,
    found: VecDeque<Found>,
    tree: TreeWriter,
}

enum Found {
    Saved(Box<Node>),
    Large(OsString),
    /// With its tree in the parent.
    Folder(OsString, Option<TreeId>),
}

impl<'a> Reader<'a> {
    pub(super) fn new(files: FileSaver<'a>, parent: Parent) -> Self {
        Self { files, parent, seen: Mutex::default(), inconsistent: Mutex::default() }
    }

    pub(super) fn read(self, root: &Folder) -> Result<Pass> {
        let tree = self.walk(root)?;
        let (seen, inconsistent) = (&mut *lock(&self.seen), &mut *lock(&self.inconsistent));
        Ok(Pass { tree, seen: std::mem::take(seen), inconsistent: std::mem::take(inconsistent) })
    }

    fn walk(&self, root: &Folder) -> Result<TreeId> {
        let top = self.enter(root, ".".as_ref(), PathBuf::new(), self.parent.tree());
        let (mut level, mut above) = (top.context("cannot list the volume")?, Vec::new());
        loop {
            ensure!(!self.files.contents.backend.stop.is_cancelled(), "the copy was stopped");
            match level.found.pop_front() {
                Some(Found::Saved(node)) => level.tree.append(&node)?,
                Some(Found::Large(name)) => {
                    let saved = self.save_file(&level.folder, &level.path, &name);
                    self.settle(&level.path, &name, saved)?.map_or(Ok(()), |node| level.tree.append(&node))?;
                }
                Some(Found::Folder(name, before)) => {
                    let below = self.enter(&level.folder, &name, level.path.join(&name), before);
                    level.subfolders.push(name.clone());
                    if let Some(below) = self.settle(&level.path, &name, below)? {
                        above.push(std::mem::replace(&mut level, below));
                    }
                }
                None if !level.names.is_empty() => self.look_at_more(&mut level)?,
                None => {
                    let (node, tree) = self.leave(level)?;
                    let Some(outer) = above.pop() else { return Ok(tree) };
                    level = outer;
                    level.tree.append(&Node { subtree: Some(tree), ..node })?;
                }
            }
        }
    }

    /// The folder is described through its descriptor, since another may have taken its name since it was listed.
    fn enter(&self, outer: &Folder, name: &OsStr, path: PathBuf, old: Option<TreeId>) -> Result<Level> {
        let folder = outer.child(name)?;
        let stamp = Stamp::of(&folder)?;
        let (meta, names) = (metadata::read(Target::Open(&folder.0), &stamp.stat)?, folder.names()?);
        lock(&self.seen).note(&stamp.stat);
        let (proven, before) = old.map_or(Ok(None), |tree| self.files.contents.whole_tree(tree))?.unzip();
        let (before, (subfolders, found, tree)) = (before.unwrap_or_else(Nodes::none).peekable(), Default::default());
        Ok(Level { folder, path, stamp, meta, names, subfolders, before, proven, found, tree })
    }

    fn leave(&self, level: Level) -> Result<(Node, TreeId)> {
        let Level { path, stamp, meta, names, subfolders, before, proven, tree, .. } = level;
        drop((names, before));
        lock(&self.seen).note_listing(&stamp, subfolders);
        let tree = self.files.save_tree(tree, proven)?;
        Ok((Node::new_node(path.file_name().unwrap_or_default(), NodeType::Dir, meta), tree))
    }

    fn look_at_more(&self, level: &mut Level) -> Result<()> {
        let Level { folder, path, names, before, found, .. } = level;
        let paired = names.take(FILES_AT_ONCE).map(|name| {
            while before.next_if(|old| old.as_ref().is_ok_and(|old| *old.name() < *name)).is_some() {}
            (before.next_if(|old| old.as_ref().is_ok_and(|old| *old.name() == *name)).and_then(Result::ok), name)
        });
        let looks = paired.collect::<Vec<_>>().into_par_iter();
        let looks = looks.map(|(before, name)| self.settle(path, name, self.look(folder, path, name, before)));
        found.extend(looks.collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten());
        Ok(())
    }

    fn look(&self, folder: &Folder, path: &Path, name: &OsStr, before: Option<Node>) -> Result<Option<Found>> {
        let entry = folder.entry(name);
        let stat = fs::symlink_metadata(&entry)?;
        if stat.is_dir() && folder.is_storage_snapshot(name) {
            self.files.tally.skip(&path.join(name));
            return Ok(None);
        }
        let node = if stat.is_dir() {
            return Ok(Some(Found::Folder(name.to_owned(), before.and_then(|old| old.subtree))));
        } else if !stat.is_file() {
            let node = describe_special(&entry, name, &stat)?;
            lock(&self.seen).note(&stat);
            node
        } else if let Some(node) = before.and_then(|old| self.reuse(old, &stat)) {
            lock(&self.seen).note(&stat);
            self.files.tally.done.fetch_add(node.meta.size, Ordering::Relaxed);
            Some(node)
        } else if stat.len() > LARGE_FILE {
            return Ok(Some(Found::Large(name.to_owned())));
        } else {
            Some(self.save_file(folder, path, name)?)
        };
        Ok(node.map(|node| Found::Saved(Box::new(node))))
    }

    /// The parent's node, if it serves and the repository still holds all of its content.
    fn reuse(&self, mut old: Node, stat: &fs::Metadata) -> Option<Node> {
        let now = metadata::of_stat(stat);
        let serves = self.parent.serves(&now, &old.meta, identity(stat));
        let is_stored = || old.content.iter().flatten().all(|id| self.files.contents.index.has(BlobType::Data, **id));
        (serves && old.is_file() && is_stored()).then(|| {
            old.meta.device_id = now.device_id;
            old
        })
    }

    fn save_file(&self, folder: &Folder, path: &Path, name: &OsStr) -> Result<Node> {
        let file = folder.file(name)?;
        let stat = file.metadata()?;
        lock(&self.seen).note(&stat);
        let SavedFile { meta, content, consistent } = self.files.save(&file)?;
        if !consistent {
            self.files.tally.kept_changing(&path.join(name));
            lock(&self.inconsistent).insert(identity(&stat));
        }
        Ok(Node { content: Some(content), ..Node::new_node(name, NodeType::File, meta) })
    }

    /// An entry that cannot be read goes into the tally. Any other error ends the copy.
    fn settle<T>(&self, folder: &Path, name: &OsStr, result: Result<T>) -> Result<Option<T>> {
        match result.map_err(anyhow::Error::downcast::<io::Error>) {
            Ok(value) => return Ok(Some(value)),
            Err(Ok(unread)) if is_gone(&unread) => lock(&self.seen).disturbed = true,
            Err(Ok(unread)) => self.files.tally.fail(&folder.join(name), unread),
            Err(Err(other)) => return Err(other),
        }
        Ok(None)
    }
}

/// Adds up the sizes of a volume's files, for the progress. The copy itself reports what cannot be read.
pub(super) fn measure(root: &Folder, tally: &Tally, goes_on: impl Fn() -> bool) {
    let enter = |outer: &Folder, name: &OsStr| {
        let folder = outer.child(name).ok().filter(|_| !outer.is_storage_snapshot(name))?;
        Some((folder.entries().ok()?, folder))
    };
    let (mut stack, mut size) = (Vec::from_iter(enter(root, ".".as_ref())), 0_u64);
    while let Some((entries, folder)) = stack.last_mut().filter(|_| goes_on()) {
        let Some(Ok(entry)) = entries.next() else {
            stack.pop();
            continue;
        };
        match entry.metadata() {
            Ok(stat) if stat.is_dir() => {
                let below = enter(folder, &entry.file_name());
                stack.extend(below);
            }
            Ok(stat) if stat.is_file() => {
                size = size.saturating_add(stat.len());
                tally.total.fetch_max(size, Ordering::Relaxed);
            }
            _ => {}
        }
    }
    tally.total.store(size, Ordering::Relaxed);
}
