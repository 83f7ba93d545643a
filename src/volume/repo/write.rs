//! Writes a snapshot into a volume.
//!
//! The restore of `rustic_core` plans every file in memory, panics on a full disk and only logs failed changes
//! of owner. This one streams folder by folder, replaces what is in its way without following it, and tallies
//! each file it fails on.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::iter::Peekable;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use rustic_core::TreeId;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustix::fs::{Advice, AtFlags, CWD, FileType, Mode, Timespec, Timestamps, fadvise};
use tokio_util::sync::CancellationToken;

use super::contents::Contents;
use super::files::{FILES_AT_ONCE, Folder, SELINUX_LABEL, Tally, unix_permissions};

/// Zeros are left as a hole only in whole blocks of this size.
const HOLE: usize = 64 << 10;
static ZEROS: [u8; HOLE] = [0; HOLE];
const EARLY_WRITEBACK: u64 = 8 << 20;

pub(super) struct Writer<'a> {
    pub(super) contents: &'a Contents,
    pub(super) root: &'a Folder,
    pub(super) sparse: bool,
    pub(super) tally: &'a Tally,
    pub(super) stop: &'a CancellationToken,
}

/// Where each hard-linked file was first written, by device and inode.
type Linked = HashMap<(u64, u64), PathBuf>;

struct Level {
    folder: Folder,
    path: PathBuf,
    /// Applied on leaving, since writing entries changes a folder's time. The root has none.
    meta: Option<Metadata>,
    nodes: Peekable<std::vec::IntoIter<Node>>,
}

impl Writer<'_> {
    pub(super) fn write(&self, tree: TreeId) -> Result<()> {
        let (nodes, mut linked) = (self.contents.nodes(&tree)?.into_iter().peekable(), Linked::new());
        let mut stack = vec![Level { folder: self.root.child(".".as_ref())?, path: PathBuf::new(), meta: None, nodes }];
        while let Some(level) = stack.last_mut() {
            if self.write_plain_files(level)? {
                continue;
            }
            let Some(node) = level.nodes.next() else {
                if let Some(Level { folder, path, meta: Some(meta), .. }) = stack.pop() {
                    let applied = apply(Target::Open(&folder.0), &meta);
                    self.settle(&path, applied.map_err(Into::into))?;
                }
                continue;
            };
            let path = level.path.join(node.name());
            let written = self.entry(&level.folder, &path, &node, &mut linked);
            stack.extend(self.settle(&path, written)?.flatten());
        }
        Ok(())
    }

    /// Writes the next files side by side, as long as no other name shares them. Says whether there were any.
    fn write_plain_files(&self, Level { folder, path, nodes, .. }: &mut Level) -> Result<bool> {
        let plain = std::iter::from_fn(|| nodes.next_if(|node| node.is_file() && identity(node).is_none()));
        let files: Vec<_> = plain.take(FILES_AT_ONCE).collect();
        files.par_iter().try_for_each(|node| {
            let written = vacate(folder, node).and_then(|target| self.create(&target, node));
            self.settle(&path.join(node.name()), written).map(drop)
        })?;
        Ok(!files.is_empty())
    }

    /// A failed file goes into the tally, unless no other file could succeed either.
    fn settle<T>(&self, path: &Path, result: Result<T>) -> Result<Option<T>> {
        if self.stop.is_cancelled() {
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
            Some(io::ErrorKind::ReadOnlyFilesystem) => bail!("the volume is mounted read-only"),
            _ => self.tally.fail(path, format_args!("{error:#}")),
        }
        Ok(None)
    }

    fn entry(&self, folder: &Folder, path: &Path, node: &Node, linked: &mut Linked) -> Result<Option<Level>> {
        if node.is_dir() {
            let target = place(folder, node)?;
            let tree = node.subtree.context("the snapshot lacks its entries")?;
            let nodes = self.contents.nodes(&tree)?.into_iter().peekable();
            if !fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir()) {
                remove(&target)?;
                fs::create_dir(&target)?;
            }
            let meta = Some(node.meta.clone());
            return Ok(Some(Level { folder: folder.child(&node.name())?, path: path.to_owned(), meta, nodes }));
        }
        let target = vacate(folder, node)?;
        if let Some(first) = identity(node).and_then(|identity| linked.get(&identity)) {
            self.link(first, &target)?;
            self.tally.done.fetch_add(node.meta.size, Ordering::Relaxed);
            return Ok(None);
        }
        self.create(&target, node)?;
        linked.extend(identity(node).map(|identity| (identity, path.to_owned())));
        Ok(None)
    }

    fn create(&self, target: &Path, node: &Node) -> Result<()> {
        let special = |kind, device| -> io::Result<()> {
            rustix::fs::mknodat(CWD, target, kind, Mode::RUSR, device)?;
            apply(Target::Special(target), &node.meta)
        };
        match &node.node_type {
            NodeType::File => {
                let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(target)?;
                // A file cut short must not pass for the real one.
                self.fill(&file, node).inspect_err(|_| drop(fs::remove_file(target)))?;
                apply(Target::Open(&file), &node.meta)?;
            }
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

    fn fill(&self, file: &File, node: &Node) -> Result<()> {
        let size = self.contents.each_blob(node, |start, blob| {
            for (block, offset) in blob.chunks(HOLE).zip((start..).step_by(HOLE)) {
                if !(self.sparse && block == ZEROS) {
                    file.write_all_at(block, offset)?;
                }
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

/// What the names of one hard-linked file have in common.
fn identity(node: &Node) -> Option<(u64, u64)> {
    (node.meta.links > 1 && node.meta.inode != 0).then_some((node.meta.device_id, node.meta.inode))
}

fn place(folder: &Folder, node: &Node) -> Result<PathBuf> {
    let name = node.name();
    ensure!(is_plain_name(&name), "the snapshot gives it a name that would leave its folder");
    Ok(folder.entry(&name))
}

/// A node's place, with nothing in it.
fn vacate(folder: &Folder, node: &Node) -> Result<PathBuf> {
    let target = place(folder, node)?;
    remove(&target)?;
    Ok(target)
}

fn is_plain_name(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

/// Removes whatever is there. Neither call follows a link.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// What gets the metadata. A descriptor is used where there is one: it is quicker, and `chmod` follows links.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Open(&'a File),
    Special(&'a Path),
    Link(&'a Path),
}

/// Applies all that it can and returns the first failure. The owner goes first, as changing it clears setuid
/// bits and file capabilities.
pub(super) fn apply(target: Target, meta: &Metadata) -> io::Result<()> {
    use Target::*;
    let mut outcome = Ok(());
    let mut step = |what: &str, result: io::Result<()>| {
        if let (Ok(()), Err(error)) = (&outcome, result) {
            outcome = Err(io::Error::new(error.kind(), format!("cannot set its {what}: {error}")));
        }
    };
    let owned = match target {
        Open(file) => fchown(file, meta.uid, meta.gid),
        Special(path) | Link(path) => lchown(path, meta.uid, meta.gid),
    };
    step("owner", owned);
    for attribute in meta.extended_attributes.iter().filter(|attribute| attribute.name != SELINUX_LABEL) {
        let (name, value) = (&attribute.name, attribute.value.as_deref().unwrap_or_default());
        let set = match target {
            Open(file) => xattr::FileExt::set_xattr(file, name, value),
            Special(path) | Link(path) => xattr::set(path, name, value),
        };
        step(&format!("attribute {name:?}"), set);
    }
    match (meta.mode.map(|mode| Permissions::from_mode(unix_permissions(mode))), target) {
        (Some(mode), Open(file)) => step("mode", file.set_permissions(mode)),
        (Some(mode), Special(path)) => step("mode", fs::set_permissions(path, mode)),
        _ => {}
    }
    if let Some(modified) = meta.mtime {
        let times =
            Timestamps { last_access: timespec(meta.atime.unwrap_or(modified)), last_modification: timespec(modified) };
        let set = match target {
            Open(file) => rustix::fs::futimens(file, &times),
            Special(path) | Link(path) => rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW),
        };
        step("times", set.map_err(Into::into));
    }
    outcome
}

/// Before 1970 the fraction of a `Timestamp` is negative, which the kernel refuses.
fn timespec(time: Timestamp) -> Timespec {
    let nanos = time.as_nanosecond();
    Timespec { tv_sec: nanos.div_euclid(1_000_000_000) as _, tv_nsec: nanos.rem_euclid(1_000_000_000) as _ }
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
