//! Reads a volume into a snapshot's trees and blobs.
//!
//! Folders are walked one after another by descriptor, and the files of each are read side by side. A file that
//! cannot be read goes into the tally and is left out. One that vanishes in mid-copy is no failure: volumes are live.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::iter::Peekable;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::vec::IntoIter;

use anyhow::{Context, Result, bail, ensure};
use fastcdc::v2020::{Normalization, StreamCDC};
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{DataId, TreeId};
use tokio_util::sync::CancellationToken;

use super::contents::Contents;
use super::files::{Folder, Tally};
use super::node::{describe, is_unchanged};
use super::pack::Packer;

/// The least, usual and greatest size of a blob. Cuts follow the content, so an insertion changes only its own blob.
const CHUNK: (usize, usize, usize) = (512 << 10, 1 << 20, 2 << 20);
/// A larger file gets all threads to itself.
const LARGE_FILE: u64 = 8 << 20;
/// How many entries of a folder are shared out among the threads at a time.
const FILES_AT_ONCE: usize = 256;
const TREE_START: &[u8] = br#"{"nodes":["#;

pub(super) struct Reader<'a> {
    pub(super) contents: &'a Contents,
    pub(super) packer: &'a Packer<'a>,
    /// The repository's own secret, so that the sizes of blobs do not give a known file away.
    pub(super) seed: u64,
    pub(super) tally: &'a Tally,
    pub(super) stop: &'a CancellationToken,
}

/// A folder whose tree is being written.
struct Level {
    folder: Folder,
    path: PathBuf,
    node: Node,
    names: IntoIter<OsString>,
    /// Its entries in the parent snapshot, in the same order.
    before: Peekable<IntoIter<Node>>,
    /// Its tree in the parent snapshot, if that could be read.
    proven: Option<TreeId>,
    found: VecDeque<Found>,
    tree: Vec<u8>,
}

enum Found {
    Saved(Node),
    Large(OsString),
    /// With its tree in the parent snapshot.
    Folder(Node, Option<TreeId>),
}

impl Reader<'_> {
    /// Gives the top tree. Files that are as they were in `parent` are not opened.
    pub(super) fn read(&self, root: &Folder, parent: Option<TreeId>) -> Result<TreeId> {
        let top = self.enter(root, ".".as_ref(), PathBuf::new(), Node::default(), parent);
        let (mut level, mut above) = (top.context("cannot list the volume")?, Vec::new());
        loop {
            ensure!(!self.stop.is_cancelled(), "the copy was stopped");
            match level.found.pop_front() {
                Some(Found::Saved(node)) => level.append(&node)?,
                Some(Found::Large(name)) => {
                    let saved = self.save_file(&level.folder, &name);
                    self.settle(&level.path, &name, saved)?.map_or(Ok(()), |node| level.append(&node))?;
                }
                Some(Found::Folder(node, before)) => {
                    let name = node.name().into_owned();
                    let below = self.enter(&level.folder, &name, level.path.join(&name), node, before);
                    if let Some(below) = self.settle(&level.path, &name, below.map_err(Into::into))? {
                        above.push(std::mem::replace(&mut level, below));
                    }
                }
                None if level.names.len() > 0 => self.look_at_more(&mut level)?,
                None => {
                    let (node, tree) = self.leave(level)?;
                    let Some(outer) = above.pop() else { return Ok(tree) };
                    level = outer;
                    level.append(&Node { subtree: Some(tree), ..node })?;
                }
            }
        }
    }

    fn enter(&self, outer: &Folder, name: &OsStr, path: PathBuf, node: Node, old: Option<TreeId>) -> io::Result<Level> {
        let folder = outer.child(name)?;
        let names = folder.names()?.into_iter();
        let (proven, before) = old.and_then(|tree| Some((tree, self.contents.nodes(&tree).ok()?))).unzip();
        let (before, tree) = (before.unwrap_or_default().into_iter().peekable(), TREE_START.to_vec());
        Ok(Level { folder, path, node, names, before, proven, found: VecDeque::new(), tree })
    }

    fn leave(&self, Level { path, node, before, proven, mut tree, .. }: Level) -> Result<(Node, TreeId)> {
        drop(before);
        tree.extend(b"]}\n");
        let id = TreeId::from(self.packer.add(BlobType::Tree, &tree)?);
        // A tree that the index lists is not stored again, so the stored one must be readable.
        if proven != Some(id)
            && self.contents.has(BlobType::Tree, *id)
            && let Err(error) = self.contents.nodes(&id)
        {
            bail!(
                "the repository's copy of the folder {path:?} is damaged, and `restic repair` can drop it: {error:#}"
            );
        }
        Ok((node, id))
    }

    fn look_at_more(&self, level: &mut Level) -> Result<()> {
        let Level { folder, path, names, before, found, .. } = level;
        let paired = names.take(FILES_AT_ONCE).map(|name| {
            while before.next_if(|old| *old.name() < *name).is_some() {}
            (before.next_if(|old| *old.name() == *name), name)
        });
        let looks = paired.collect::<Vec<_>>().into_par_iter();
        let looks = looks.map(|(before, name)| self.settle(path, &name, self.look(folder, &name, before)));
        found.extend(looks.collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten());
        Ok(())
    }

    fn look(&self, folder: &Folder, name: &OsStr, before: Option<Node>) -> Result<Option<Found>> {
        let entry = folder.entry(name);
        let Some(node) = describe(&entry, name, &fs::symlink_metadata(&entry)?)? else { return Ok(None) };
        if node.is_dir() {
            return Ok(Some(Found::Folder(node, before.and_then(|old| old.subtree))));
        }
        let kept = before.filter(|old| is_unchanged(&node, old)).and_then(|old| old.content);
        Ok(Some(match kept.filter(|blobs| blobs.iter().all(|id| self.contents.has(BlobType::Data, **id))) {
            _ if !node.is_file() => Found::Saved(node),
            Some(blobs) => {
                self.tally.done.fetch_add(node.meta.size, Ordering::Relaxed);
                Found::Saved(Node { content: Some(blobs), ..node })
            }
            None if node.meta.size > LARGE_FILE => Found::Large(name.to_owned()),
            None => Found::Saved(self.save_file(folder, name)?),
        }))
    }

    fn save_file(&self, folder: &Folder, name: &OsStr) -> Result<Node> {
        // Size and content must be those of one file, even if another has just been renamed over it.
        let file = folder.file(name)?;
        let mut node = describe(&folder.entry(name), name, &file.metadata()?)?.context("it is a socket")?;
        // Reading stops at that size, or a log that grows faster than the upload would never end.
        let (mut content, size) = (file.take(node.meta.size), usize::try_from(node.meta.size).unwrap_or(usize::MAX));
        let (least, usual, most) = CHUNK;
        let mut blobs: Vec<_> = if size <= least {
            let mut whole = Vec::with_capacity(size);
            content.read_to_end(&mut whole)?;
            // Pruning takes a file's blob and a tree with the same bytes for duplicates, and drops one of them.
            let (first, rest) = whole.split_at(whole.starts_with(TREE_START).into());
            let parts = [(0, first), (first.len() as u64, rest)].into_iter().filter(|(_, part)| !part.is_empty());
            parts.map(|(offset, part)| self.save_blob(offset, part)).collect::<Result<_>>()?
        } else {
            let chunks = StreamCDC::with_level_and_seed(
                Patient(&mut content),
                least,
                usual,
                most,
                Normalization::Level1,
                self.seed,
            );
            let save = |chunk: Result<fastcdc::v2020::ChunkData, _>| {
                let chunk = chunk.map_err(io::Error::from)?;
                self.save_blob(chunk.offset, &chunk.data)
            };
            match node.meta.size > LARGE_FILE {
                true => chunks.par_bridge().map(save).collect::<Result<_>>()?,
                false => chunks.map(save).collect::<Result<_>>()?,
            }
        };
        blobs.sort_unstable();
        // It may have been cut short meanwhile.
        node.meta.size -= content.limit();
        node.content = Some(blobs.into_iter().map(|(_, id)| id).collect());
        Ok(node)
    }

    fn save_blob(&self, offset: u64, blob: &[u8]) -> Result<(u64, DataId)> {
        ensure!(!self.stop.is_cancelled(), "the copy was stopped");
        let id = self.packer.add(BlobType::Data, blob)?;
        self.tally.done.fetch_add(blob.len() as u64, Ordering::Relaxed);
        Ok((offset, id.into()))
    }

    /// An entry that cannot be read goes into the tally. Any other error ends the copy.
    fn settle<T>(&self, folder: &Path, name: &OsStr, result: Result<T>) -> Result<Option<T>> {
        match result.map_err(anyhow::Error::downcast::<io::Error>) {
            Ok(value) => return Ok(Some(value)),
            Err(Ok(unread)) if unread.kind() == io::ErrorKind::NotFound => {}
            Err(Ok(unread)) => self.tally.fail(&folder.join(name), unread),
            Err(Err(other)) => return Err(other),
        }
        Ok(None)
    }
}

/// Repeats a read that a signal interrupted, which the chunker would take for a failure.
struct Patient<R>(R);

impl<R: Read> Read for Patient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                done => return done,
            }
        }
    }
}

impl Level {
    fn append(&mut self, node: &Node) -> Result<()> {
        if !self.tree.ends_with(b"[") {
            self.tree.push(b',');
        }
        Ok(serde_json::to_writer(&mut self.tree, node)?)
    }
}

/// Adds up the sizes of a volume's files, for the progress. The copy itself reports what cannot be read.
pub(super) fn measure(root: &Folder, tally: &Tally, goes_on: impl Fn() -> bool) {
    let enter = |outer: &Folder, name: &OsStr| {
        let folder = outer.child(name).ok()?;
        Some((fs::read_dir(folder.entry(".".as_ref())).ok()?, folder))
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
