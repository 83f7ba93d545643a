//! Describes a file as a node of a restic tree.

use std::ffi::OsStr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustix::io::Errno;
use serde_json::json;

use super::files::{SELINUX_LABEL, restic_mode};

/// `None` for a socket, which means nothing without the process behind it.
pub(super) fn describe(path: &Path, name: &OsStr, stat: &fs::Metadata) -> io::Result<Option<Node>> {
    let kind = match stat.file_type() {
        kind if kind.is_file() => NodeType::File,
        kind if kind.is_dir() => NodeType::Dir,
        kind if kind.is_symlink() => NodeType::from_link(&fs::read_link(path)?),
        kind if kind.is_block_device() => NodeType::Dev { device: stat.rdev() },
        kind if kind.is_char_device() => NodeType::Chardev { device: stat.rdev() },
        kind if kind.is_fifo() => NodeType::Fifo,
        _ => return Ok(None),
    };
    let time = |seconds, nanos: i64| Timestamp::new(seconds, nanos as i32).ok();
    let modified = time(stat.mtime(), stat.mtime_nsec());
    // Device numbers change between mounts and access times with every read; either would defeat deduplication.
    let linked = !stat.is_dir() && stat.nlink() > 1;
    let meta = Metadata {
        mode: Some(restic_mode(stat.mode())),
        mtime: modified,
        atime: modified,
        ctime: time(stat.ctime(), stat.ctime_nsec()),
        uid: Some(stat.uid()),
        gid: Some(stat.gid()),
        inode: if linked { stat.ino() } else { 0 },
        device_id: if linked { stat.dev() } else { 0 },
        size: if stat.is_file() { stat.len() } else { 0 },
        links: if stat.is_dir() { 0 } else { stat.nlink() },
        // The attribute type is not exported, so it is built from its JSON form.
        extended_attributes: serde_json::from_value(attributes(path)?.into())?,
        ..Metadata::default()
    };
    Ok(Some(Node::new_node(name, kind, meta)))
}

fn attributes(path: &Path) -> io::Result<Vec<serde_json::Value>> {
    let mut names: Vec<_> = match xattr::list(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => return Ok(Vec::new()),
        names => names?.filter(|name| name != SELINUX_LABEL).collect(),
    };
    names.sort_unstable();
    let mut attributes = Vec::new();
    for name in names {
        if let Some(value) = xattr::get(path, &name)? {
            attributes.push(json!({"name": name.to_string_lossy(), "value": BASE64_STANDARD.encode(value)}));
        }
    }
    Ok(attributes)
}

/// Whether a file can be taken to have the content that it had. No program can set the change time back.
pub(super) fn is_unchanged(now: &Node, before: &Node) -> bool {
    let facts = |node: &Node| (node.is_file(), node.meta.size, node.meta.mtime, node.meta.ctime, node.meta.inode);
    facts(now) == facts(before) && now.meta.ctime.is_some()
}
