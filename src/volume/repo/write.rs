//! Writes a snapshot into a volume.
//!
//! The restore of `rustic_core` plans every file in memory, panics on a full disk and only logs failed changes
//! of owner. This one streams folder by folder, replaces what is in its way without following it, and tallies
//! each file it fails on.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustic_core::TreeId;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use tokio_util::sync::CancellationToken;

use super::contents::Contents;
use super::files::{Folder, SELINUX_LABEL, Tally, unix_permissions};

/// Zeros are left as a hole only in whole blocks of this size.
const HOLE: usize = 64 << 10;

pub(super) struct Writer<'a> {
    pub(super) contents: &'a Contents,
    pub(super) root: &'a Folder,
    pub(super) sparse: bool,
    pub(super) tally: &'a Tally,
    pub(super) stop: &'a CancellationToken,
    /// Where each hard-linked file was first written, by device and inode.
    pub(super) linked: HashMap<(u64, u64), PathBuf>,
}

struct Level {
    folder: Folder,
    path: PathBuf,
    /// Applied on leaving, since writing entries changes a folder's time. The root has none.
    meta: Option<Metadata>,
    nodes: std::vec::IntoIter<Node>,
}

impl Writer<'_> {
    pub(super) fn write(mut self, tree: TreeId) -> Result<()> {
        let nodes = self.contents.nodes(&tree)?.into_iter();
        let mut stack = vec![Level { folder: self.root.child(".".as_ref())?, path: PathBuf::new(), meta: None, nodes }];
        while let Some(level) = stack.last_mut() {
            let Some(node) = level.nodes.next() else {
                if let Some(Level { folder, path, meta: Some(meta), .. }) = stack.pop() {
                    let applied = apply(&folder.entry(".".as_ref()), &meta, Chmod::Open(&folder.0));
                    self.settle(&path, applied.map_err(Into::into))?;
                }
                continue;
            };
            let path = level.path.join(node.name());
            let written = self.entry(&level.folder, &path, &node);
            stack.extend(self.settle(&path, written)?.flatten());
        }
        Ok(())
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

    fn entry(&mut self, folder: &Folder, path: &Path, node: &Node) -> Result<Option<Level>> {
        let name = node.name();
        if !is_plain_name(&name) {
            bail!("the snapshot gives it a name that would leave its folder");
        }
        let target = folder.entry(&name);
        if node.is_dir() {
            let nodes = self.contents.nodes(&node.subtree.context("the snapshot lacks its entries")?)?.into_iter();
            if !fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir()) {
                remove(&target)?;
                fs::create_dir(&target)?;
            }
            let meta = Some(node.meta.clone());
            return Ok(Some(Level { folder: folder.child(&name)?, path: path.to_owned(), meta, nodes }));
        }
        remove(&target)?;
        let identity = (node.meta.links > 1 && node.meta.inode != 0).then_some((node.meta.device_id, node.meta.inode));
        if let Some(first) = identity.and_then(|identity| self.linked.get(&identity)) {
            self.link(first, &target)?;
            self.tally.done.fetch_add(node.meta.size, Ordering::Relaxed);
            return Ok(None);
        }
        self.create(&target, node)?;
        self.linked.extend(identity.map(|identity| (identity, path.to_owned())));
        Ok(None)
    }

    fn create(&self, target: &Path, node: &Node) -> Result<()> {
        let special = |kind, device| -> io::Result<()> {
            rustix::fs::mknodat(CWD, target, kind, Mode::RUSR, device)?;
            apply(target, &node.meta, Chmod::Path)
        };
        match &node.node_type {
            NodeType::File => {
                let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(target)?;
                // A file cut short must not pass for the real one.
                self.fill(&file, node).inspect_err(|_| drop(fs::remove_file(target)))?;
                apply(target, &node.meta, Chmod::Open(&file))?;
            }
            NodeType::Symlink { .. } => {
                symlink(node.node_type.to_link(), target)?;
                apply(target, &node.meta, Chmod::Never)?;
            }
            NodeType::Dev { device } => special(FileType::BlockDevice, *device)?,
            NodeType::Chardev { device } => special(FileType::CharacterDevice, *device)?,
            NodeType::Fifo => special(FileType::Fifo, 0)?,
            NodeType::Dir | NodeType::Socket => {}
        }
        Ok(())
    }

    fn fill(&self, file: &File, node: &Node) -> Result<()> {
        let (mut offset, mut written) = (0, 0);
        self.contents.each_blob(node, |blob| {
            for block in blob.chunks(HOLE) {
                if !(self.sparse && block == [0; HOLE]) {
                    file.write_all_at(block, offset)?;
                    written = offset + block.len() as u64;
                }
                offset += block.len() as u64;
            }
            self.tally.done.fetch_add(blob.len() as u64, Ordering::Relaxed);
            Ok(())
        })?;
        if written < offset {
            file.set_len(offset)?;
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

/// How to set a mode. `chmod` follows links, so a descriptor is used where there is one.
pub(super) enum Chmod<'a> {
    Open(&'a File),
    Path,
    Never,
}

/// Applies all that it can and returns the first failure. The owner goes first, as changing it clears setuid
/// bits and file capabilities.
pub(super) fn apply(path: &Path, meta: &Metadata, chmod: Chmod) -> io::Result<()> {
    let mut outcome = Ok(());
    let mut step = |what: &str, result: io::Result<()>| {
        if let (Ok(()), Err(error)) = (&outcome, result) {
            outcome = Err(io::Error::new(error.kind(), format!("cannot set its {what}: {error}")));
        }
    };
    step("owner", lchown(path, meta.uid, meta.gid));
    for attribute in meta.extended_attributes.iter().filter(|attribute| attribute.name != SELINUX_LABEL) {
        let value = attribute.value.as_deref().unwrap_or_default();
        step(&format!("attribute {:?}", attribute.name), xattr::set(path, &attribute.name, value));
    }
    match (meta.mode.map(|mode| Permissions::from_mode(unix_permissions(mode))), chmod) {
        (Some(mode), Chmod::Open(file)) => step("mode", file.set_permissions(mode)),
        (Some(mode), Chmod::Path) => step("mode", fs::set_permissions(path, mode)),
        _ => {}
    }
    if let Some(modified) = meta.mtime {
        let times =
            Timestamps { last_access: timespec(meta.atime.unwrap_or(modified)), last_modification: timespec(modified) };
        step("times", rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into));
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
