//! Describes an entry of a volume as a node of a restic tree, and judges from time stamps whether it has changed.

use std::ffi::OsStr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use rustic_core::repofile::{Metadata, Node, NodeType};

use super::metadata::{self, Target};

/// A write sets the time stamps before it copies its bytes. It is taken to be over this long after.
pub(super) const WRITE_TIME: SignedDuration = SignedDuration::from_secs(1);
/// The clock of a file system that keeps only whole seconds may count in twos.
const COARSE_TICK: SignedDuration = SignedDuration::from_secs(2);

/// For what is neither a file nor a folder. `None` for a socket, which means nothing without the process behind it.
pub(super) fn describe_special(path: &Path, name: &OsStr, stat: &fs::Metadata) -> io::Result<Option<Node>> {
    let kind = match stat.file_type() {
        kind if kind.is_symlink() => NodeType::from_link(&read_link(path)?),
        kind if kind.is_block_device() => NodeType::Dev { device: stat.rdev() },
        kind if kind.is_char_device() => NodeType::Chardev { device: stat.rdev() },
        kind if kind.is_fifo() => NodeType::Fifo,
        _ => return Ok(None),
    };
    Ok(Some(Node::new_node(name, kind, metadata::read(Target::Special(path), stat)?)))
}

/// It is refused as invalid if something else has just taken the link's name.
fn read_link(path: &Path) -> io::Result<std::path::PathBuf> {
    fs::read_link(path).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidInput => io::ErrorKind::NotFound.into(),
        _ => error,
    })
}

/// Whether two looks at a file show the same. No program can set the change time back.
pub(super) fn is_same(one: &Metadata, other: &Metadata) -> bool {
    let facts = |meta: &Metadata| (meta.inode, meta.size, meta.mtime, meta.ctime, meta.links);
    facts(one) == facts(other)
}

/// Whether a change after `moment` would have moved the change time. Within one tick of the clock it might not.
pub(super) fn was_settled(changed: Option<Timestamp>, moment: Timestamp, margin: SignedDuration) -> bool {
    changed.is_some_and(|changed| {
        let tick = if changed.subsec_nanosecond() == 0 { COARSE_TICK } else { SignedDuration::ZERO };
        moment.duration_since(changed) > margin + tick
    })
}
