//! Writes a snapshot into a volume.
//!
//! The restore of `rustic_core` plans every file in memory, panics on a full disk and only logs failed changes
//! of owner. This one streams folder by folder, replaces what is in its way without following it, and tallies
//! each file it fails on.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::iter::Peekable;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;
use rustic_core::TreeId;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustix::fs::{Advice, CWD, FileType, Mode, fadvise};

use super::contents::Contents;
use super::folder::Folder;
use super::metadata::{Target, apply};
use super::tally::Tally;
use super::tree::Nodes;
use crate::store::Damage;
use crate::threads::lock;

/// Zeros are left as a hole only in whole blocks of this size.
const HOLE: usize = 64 << 10;
static ZEROS: [u8; HOLE] = [0; HOLE];
const EARLY_WRITEBACK: u64 = 8 << 20;
/// The files and bytes that one thread takes at a time. The kernel creates the files of a folder one after another, so
/// threads get on best in different folders.
const BATCH: (usize, u64) = (1024, 2 << 20);

pub(super) struct Writer<'a> {
    pub(super) contents: &'a Contents,
    pub(super) root: &'a Folder,
    pub(super) sparse: bool,
    pub(super) tally: &'a Tally,
}

/// Where each hard-linked file was first written.
type Linked = HashMap<Identity, PathBuf>;
/// A device, an inode, and a hash of what the file held.
type Identity = (u64, u64, u64);

/// A folder that is being filled.
struct Open {
    folder: Folder,
    path: PathBuf,
    /// Applied by the last thread to leave, since writing entries changes a folder's time. The root has none.
    meta: Option<Metadata>,
}

struct Level {
    open: Arc<Open>,
    nodes: Peekable<Nodes>,
}

impl Level {
    fn new(folder: Folder, path: &Path, meta: Option<Metadata>, nodes: Nodes) -> Self {
        Self { open: Arc::new(Open { folder, path: path.to_owned(), meta }), nodes: nodes.peekable() }
    }

    /// The next files, as long as no other name shares them.
    fn next_batch(&mut self) -> Vec<Node> {
        let (mut files, mut bytes) = (Vec::new(), 0_u64);
        while files.len() < BATCH.0
            && bytes < BATCH.1
            && let Some(Ok(file)) = self.nodes.next_if(|node| node.as_ref().is_ok_and(is_lone_file))
        {
            bytes = bytes.saturating_add(file.meta.size);
            files.push(file);
        }
        files
    }
}

impl Writer<'_> {
    /// One thread walks the snapshot and hands batches of files to the others, of which there must be some.
    pub(super) fn write(&self, tree: TreeId) -> Result<()> {
        let nodes = self.contents.nodes(&tree).context("the list of the volume's top folder cannot be read")?;
        let top = Level::new(self.root.child(".".as_ref())?, "".as_ref(), None, nodes);
        let (done, outcomes) = mpsc::channel();
        let mut running = 0;
        rayon::in_place_scope(|scope| {
            self.walk(top, |open, files| {
                if running == rayon::current_num_threads() {
                    outcomes.recv()??;
                    running -= 1;
                }
                running += 1;
                let done = done.clone();
                scope.spawn(move |_| {
                    // The walk waits for an answer from each batch.
                    let written = catch_unwind(AssertUnwindSafe(|| self.write_files(open, &files)));
                    done.send(written.unwrap_or_else(|_| Err(anyhow!("a writing thread panicked")))).ok();
                });
                Ok(())
            })
        })?;
        outcomes.try_iter().collect()
    }

    fn walk(&self, top: Level, mut hand_out: impl FnMut(Arc<Open>, Vec<Node>) -> Result<()>) -> Result<()> {
        let (mut stack, mut linked) = (vec![top], Linked::new());
        while let Some(level) = stack.last_mut() {
            let files = level.next_batch();
            if !files.is_empty() {
                hand_out(level.open.clone(), files)?;
            } else if let Some(node) = level.nodes.next().transpose()? {
                let path = level.open.path.join(node.name());
                let written = self.entry(&level.open.folder, &path, &node, &mut linked);
                stack.extend(self.settle(&path, written)?.flatten());
            } else if let Some(level) = stack.pop() {
                self.leave(level.open)?;
            }
        }
        Ok(())
    }

    /// Threads that have no batch of their own join in.
    fn write_files(&self, open: Arc<Open>, files: &[Node]) -> Result<()> {
        files.par_iter().try_for_each(|node| {
            let written = plain_name(node).and_then(|name| self.create_file(&open.folder, &name, node));
            self.settle(&open.path.join(node.name()), written).map(drop)
        })?;
        self.leave(open)
    }

    fn leave(&self, open: Arc<Open>) -> Result<()> {
        let Some(Open { folder, path, meta: Some(meta) }) = Arc::into_inner(open) else { return Ok(()) };
        self.settle(&path, apply(Target::Open(&folder.0), &meta).map_err(Into::into)).map(drop)
    }

    /// A failed file goes into the tally, unless no other file could succeed either.
    fn settle<T>(&self, path: &Path, result: Result<T>) -> Result<Option<T>> {
        if self.contents.backend.stop.is_cancelled() {
            bail!("the copy was stopped");
        }
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                let (done, total) = self.tally.bytes();
                bail!("the volume is full at {path:?}, after {done} of {total} bytes; restore into a larger volume")
            }
            _ => self.tally.fail(path, format_args!("{error:#}")),
        }
        self.tally.note_damage(error.is::<Damage>());
        Ok(None)
    }

    fn entry(&self, folder: &Folder, path: &Path, node: &Node, linked: &mut Linked) -> Result<Option<Level>> {
        if node.is_dir() {
            let target = folder.entry(&plain_name(node)?);
            if folder.is_storage_snapshot(&node.name()) {
                self.tally.skip(path);
                return Ok(None);
            }
            let tree = node.subtree.context("the snapshot lacks its entries")?;
            let nodes = self.contents.nodes(&tree)?;
            if !fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir()) {
                remove(&target)?;
                fs::create_dir(&target)?;
            }
            return Ok(Some(Level::new(folder.child(&node.name())?, path, Some(node.meta.clone()), nodes)));
        }
        let target = folder.entry(&plain_name(node)?);
        remove(&target)?;
        if let Some(first) = identity(node).and_then(|identity| linked.get(&identity)) {
            self.link(first, &target)?;
            self.tally.done.fetch_add(node.meta.size, Ordering::Relaxed);
            return Ok(None);
        }
        self.create(folder, node)?;
        linked.extend(identity(node).map(|identity| (identity, path.to_owned())));
        Ok(None)
    }

    fn create(&self, folder: &Folder, node: &Node) -> Result<()> {
        let target = &folder.entry(&node.name());
        let special = |kind, device| -> io::Result<()> {
            rustix::fs::mknodat(CWD, target, kind, Mode::RUSR, device)?;
            apply(Target::Special(target), &node.meta)
        };
        match &node.node_type {
            NodeType::File => self.create_file(folder, &node.name(), node)?,
            NodeType::Symlink { .. } => {
                symlink(node.node_type.to_link(), target)?;
                apply(Target::Link(target), &node.meta)?;
            }
            NodeType::Dev { device } => special(FileType::BlockDevice, *device)?,
            NodeType::Chardev { device } => special(FileType::CharacterDevice, *device)?,
            NodeType::Fifo => special(FileType::Fifo, 0)?,
            NodeType::Dir | NodeType::Socket => {}
        }
        Ok(())
    }

    fn create_file(&self, folder: &Folder, name: &OsStr, node: &Node) -> Result<()> {
        let file = match folder.create(name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                remove(&folder.entry(name))?;
                folder.create(name)?
            }
            created => created?,
        };
        // A file cut short must not pass for the real one.
        self.fill(&file, node).inspect_err(|_| drop(fs::remove_file(folder.entry(name))))?;
        Ok(apply(Target::Open(&file), &node.meta)?)
    }

    fn fill(&self, file: &File, node: &Node) -> Result<()> {
        // The kernel takes one write to a file at a time, and spins while it waits. This lock sleeps.
        let turn = Mutex::new(());
        let size = self.contents.each_blob(node, |_, start, blob| {
            ensure!(!self.contents.backend.stop.is_cancelled(), "the copy was stopped");
            for part in solid_parts(blob, self.sparse) {
                let _turn = lock(&turn);
                file.write_all_at(&blob[part.clone()], start + part.start as u64)?;
            }
            // This starts writing to the disk now. Left to pile up, the pages would stall the mover at its memory limit.
            if node.meta.size >= EARLY_WRITEBACK {
                fadvise(file, start, NonZeroU64::new(blob.len() as u64), Advice::DontNeed).ok();
            }
            self.tally.done.fetch_add(blob.len() as u64, Ordering::Relaxed);
            Ok(())
        })?;
        // It may end in a hole.
        if self.sparse && size >= HOLE as u64 {
            file.set_len(size)?;
        }
        Ok(())
    }

    fn link(&self, first: &Path, target: &Path) -> io::Result<()> {
        let mut folder = self.root.child(".".as_ref())?;
        for name in first.parent().into_iter().flatten() {
            folder = folder.child(name)?;
        }
        fs::hard_link(folder.entry(first.file_name().unwrap_or_default()), target)
    }
}

/// The parts of a blob that are written. The rest is left as holes.
pub(super) fn solid_parts(blob: &[u8], sparse: bool) -> Vec<Range<usize>> {
    let mut parts = Vec::<Range<usize>>::new();
    for (number, block) in blob.chunks(HOLE).enumerate().filter(|(_, block)| !(sparse && *block == ZEROS)) {
        let start = number * HOLE;
        match parts.last_mut().filter(|last| last.end == start) {
            Some(last) => last.end += block.len(),
            None => parts.push(start..start + block.len()),
        }
    }
    parts
}

/// What the names of one hard-linked file have in common. During a backup an inode may pass to another file, which must
/// not come back with the first one's content.
pub(super) fn identity(node: &Node) -> Option<Identity> {
    (node.meta.links > 1 && node.meta.inode != 0 && !node.is_dir()).then(|| {
        let mut held = DefaultHasher::new();
        (&node.content, node.node_type.to_string()).hash(&mut held);
        (node.meta.device_id, node.meta.inode, held.finish())
    })
}

fn is_lone_file(node: &Node) -> bool {
    node.is_file() && identity(node).is_none()
}

pub(super) fn plain_name(node: &Node) -> Result<Cow<'_, OsStr>> {
    let name = node.name();
    ensure!(is_plain_name(&name), "the snapshot gives it a name that would leave its folder");
    Ok(name)
}

fn is_plain_name(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

/// Removes whatever is there. Neither call follows a link.
fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_leave_their_folder_are_refused() {
        for name in ["", ".", "..", "../x", "/etc/passwd", "a/b"] {
            assert!(!is_plain_name(name.as_ref()), "{name}");
        }
        assert!(is_plain_name("..a".as_ref()));
    }
}
