//! One pass over a volume, which turns it into a snapshot's trees and blobs.
//!
//! Folders are walked one after another by descriptor, and the files of each are read side by side. A file that
//! cannot be read goes into the report and is left out. For one that vanishes, see `passes`.

use std::collections::{HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::iter::Peekable;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, io};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rayon::prelude::*;
use rustic_core::TreeId;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustix::fs::FileType;

use super::file::{self, LARGE_FILE, SavedFile};
use super::search::{BeforeListing, ListedFolders};
use crate::threads::lock;
use crate::volume::repository::local::folder::{Folder, Names, is_gone};
use crate::volume::repository::local::metadata::Target;
use crate::volume::repository::restic::backup::parent::Parent;
use crate::volume::repository::restic::backup::passes::Pass;
use crate::volume::repository::restic::backup::saver::Saver;
use crate::volume::repository::restic::backup::unsaved::FileKey;
use crate::volume::repository::restic::format::node::{metadata_with, special_type};
use crate::volume::repository::restic::format::tree::{Nodes, TreeWriter};
use crate::volume::repository::stat::Stat;

/// How many entries of a folder are shared out among the threads at a time.
const FILES_AT_ONCE: usize = 256;

/// Notes each folder in `listed`.
pub(crate) fn read(root: &Folder, saver: &Saver, parent: &Parent, listed: &mut ListedFolders) -> Result<Pass> {
    let walker = Walker { saver, parent, saved: Mutex::default(), inconsistent: Mutex::default() };
    let tree = walker.walk(root, listed)?;
    let ((saved, youngest), inconsistent) = (take(&mut *lock(&walker.saved)), take(&mut *lock(&walker.inconsistent)));
    Ok(Pass { tree, saved, youngest, inconsistent })
}

struct Walker<'a> {
    saver: &'a Saver<'a>,
    parent: &'a Parent,
    /// With the latest of their birth times.
    saved: Mutex<(Vec<FileKey>, Option<Timestamp>)>,
    inconsistent: Mutex<HashSet<u64>>,
}

/// A folder whose tree is being written.
struct Level {
    folder: Folder,
    path: PathBuf,
    listing: BeforeListing,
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
    /// With its node in the parent.
    Large(OsString, Option<Box<Node>>),
    /// With its tree in the parent.
    Folder(OsString, Option<TreeId>),
}

impl Walker<'_> {
    fn walk(&self, root: &Folder, listed: &mut ListedFolders) -> Result<TreeId> {
        let top = self.enter(root, ".".as_ref(), PathBuf::new(), self.parent.tree());
        let (mut level, mut above) = (top.context("cannot list the volume")?, Vec::new());
        loop {
            self.saver.check()?;
            match level.found.pop_front() {
                Some(Found::Saved(node)) => level.tree.append(&node)?,
                Some(Found::Large(name, before)) => {
                    let saved = self.save_file(&level.folder, &level.path, &name, before.as_deref());
                    self.or_report(&level.folder, &level.path, &name, saved)?
                        .map_or(Ok(()), |node| level.tree.append(&node))?;
                }
                Some(Found::Folder(name, before)) => {
                    let below = self.enter(&level.folder, &name, level.path.join(&name), before);
                    level.subfolders.push(name.clone());
                    if let Some(below) = self.or_report(&level.folder, &level.path, &name, below)? {
                        above.push(std::mem::replace(&mut level, below));
                    }
                }
                None if !level.names.is_empty() => self.look_at_more(&mut level)?,
                None => {
                    let (node, tree) = self.leave(level, listed)?;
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
        let listing = BeforeListing::of(&folder)?;
        let (meta, names) = (metadata_with(&listing.stat, Target::Open(&folder.0).attributes()?)?, folder.names()?);
        self.note(&listing.stat);
        let (proven, before) = old.map_or(Ok(None), |tree| self.saver.reader.whole_tree(tree))?.unzip();
        let (before, (subfolders, found, tree)) = (before.unwrap_or_else(Nodes::none).peekable(), Default::default());
        Ok(Level { folder, path, listing, meta, names, subfolders, before, proven, found, tree })
    }

    fn leave(&self, level: Level, listed: &mut ListedFolders) -> Result<(Node, TreeId)> {
        let Level { path, listing, meta, names, subfolders, before, proven, tree, .. } = level;
        drop((names, before));
        listed.note(&listing, subfolders);
        let tree = self.saver.save_tree(tree, proven)?;
        Ok((Node::new_node(path.file_name().unwrap_or_default(), NodeType::Dir, meta), tree))
    }

    fn look_at_more(&self, level: &mut Level) -> Result<()> {
        let Level { folder, path, listing, names, before, found, .. } = level;
        let paired = names.take(FILES_AT_ONCE).map(|name| {
            while before.next_if(|old| old.as_ref().is_ok_and(|old| *old.name() < *name)).is_some() {}
            (before.next_if(|old| old.as_ref().is_ok_and(|old| *old.name() == *name)).and_then(Result::ok), name)
        });
        let looks = paired.collect::<Vec<_>>().into_par_iter();
        let looks = looks.map(|(before, name)| {
            self.or_report(folder, path, name, self.look(folder, &listing.stat, path, name, before))
        });
        found.extend(looks.collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten());
        Ok(())
    }

    fn look(
        &self,
        folder: &Folder,
        folder_stat: &Stat,
        path: &Path,
        name: &OsStr,
        mut before: Option<Node>,
    ) -> Result<Option<Found>> {
        let entry = folder.entry(name);
        let stat = Stat::of(&fs::symlink_metadata(&entry)?);
        let node = match stat.kind() {
            FileType::Directory if folder.is_storage_snapshot(name) => {
                self.saver.progress.skip(&path.join(name));
                return Ok(None);
            }
            FileType::Directory => return Ok(Some(Found::Folder(name.to_owned(), before.and_then(|old| old.subtree)))),
            FileType::RegularFile => match self.parent.reuse(&mut before, &stat, folder_stat, self.saver) {
                None if stat.size > LARGE_FILE => return Ok(Some(Found::Large(name.to_owned(), before.map(Box::new)))),
                None => return Ok(Some(Found::Saved(Box::new(self.save_file(folder, path, name, None)?)))),
                reused => reused,
            },
            _ => describe_special(&entry, name, &stat)?,
        };
        self.note(&stat);
        Ok(node.map(|node| Found::Saved(Box::new(node))))
    }

    fn save_file(&self, folder: &Folder, path: &Path, name: &OsStr, before: Option<&Node>) -> Result<Node> {
        let (file, stat) = folder.file(name)?;
        self.note(&stat);
        let SavedFile { meta, content, consistent } = file::save(self.saver, &file, stat, before)?;
        if !consistent {
            self.saver.progress.kept_changing(&path.join(name));
            lock(&self.inconsistent).insert(meta.inode);
        }
        Ok(Node { content: Some(content), ..Node::new_node(name, NodeType::File, meta) })
    }

    fn note(&self, entry: &Stat) {
        let (saved, youngest) = &mut *lock(&self.saved);
        saved.push(FileKey::of(entry));
        *youngest = entry.born.max(*youngest);
    }

    /// An entry that cannot be read goes into the report. Any other error ends the copy.
    fn or_report<T>(&self, folder: &Folder, path: &Path, name: &OsStr, result: Result<T>) -> Result<Option<T>> {
        match result.map_err(anyhow::Error::downcast::<io::Error>) {
            Ok(value) => return Ok(Some(value)),
            Err(Ok(unread)) if is_gone(&unread) => {}
            Err(Ok(unread)) => {
                self.saver.progress.fail(&path.join(name), unread);
                // Another pass could not read it either.
                fs::symlink_metadata(folder.entry(name)).iter().for_each(|stat| self.note(&Stat::of(stat)));
            }
            Err(Err(other)) => return Err(other),
        }
        Ok(None)
    }
}

/// For what is neither a file nor a folder.
fn describe_special(path: &Path, name: &OsStr, stat: &Stat) -> io::Result<Option<Node>> {
    let kind = match stat.kind() {
        FileType::Symlink => Some(NodeType::from_link(&read_link(path)?)),
        _ => special_type(stat),
    };
    let Some(kind) = kind else { return Ok(None) };
    Ok(Some(Node::new_node(name, kind, metadata_with(stat, Target::Special(path).attributes()?)?)))
}

/// It is refused as invalid if something else has just taken the link's name.
fn read_link(path: &Path) -> io::Result<PathBuf> {
    fs::read_link(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => io::ErrorKind::NotFound.into(),
        _ => error,
    })
}
