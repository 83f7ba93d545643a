//! An entry's metadata, in the form that a node of a restic tree has it.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustic_core::repofile::{Metadata, NodeType};
use rustix::fs::FileType;
use serde_json::json;

use crate::volume::repository::entry::{Attributes, FileMetadata};
use crate::volume::repository::stat::Stat;

/// Restic's JSON has no way to spell a name that is not UTF-8. Such a name is stored as this, and then in hex.
const HEX_NAME: &str = "user.ark-hex.";

/// All of it but the extended attributes.
pub(crate) fn metadata_of(stat: &Stat) -> Metadata {
    let is_folder = stat.kind() == FileType::Directory;
    // Device numbers change between mounts and access times with every read; either would defeat deduplication.
    Metadata {
        mode: Some(restic_mode(stat.mode)),
        mtime: stat.mtime,
        atime: stat.mtime,
        ctime: stat.ctime,
        uid: Some(stat.uid),
        gid: Some(stat.gid),
        inode: stat.inode,
        device_id: if !is_folder && stat.links > 1 { stat.device } else { 0 },
        size: if stat.kind() == FileType::RegularFile { stat.size } else { 0 },
        links: if is_folder { 0 } else { stat.links },
        ..Metadata::default()
    }
}

pub(crate) fn metadata_with(stat: &Stat, attributes: Attributes) -> io::Result<Metadata> {
    // The attribute type is not exported, so it is built from its JSON form.
    let encode = |(name, value)| json!({"name": stored_name(name), "value": BASE64_STANDARD.encode::<Vec<u8>>(value)});
    let extended_attributes = serde_json::from_value(attributes.into_iter().map(encode).collect())?;
    Ok(Metadata { extended_attributes, ..metadata_of(stat) })
}

pub(crate) fn file_metadata(meta: Metadata) -> FileMetadata {
    let attributes = meta.extended_attributes.into_iter();
    FileMetadata {
        uid: meta.uid,
        gid: meta.gid,
        permissions: meta.mode.map(unix_permissions),
        modified: meta.mtime,
        accessed: meta.atime,
        attributes: Some(attributes.map(|it| (real_name(&it.name), it.value.unwrap_or_default())).collect()),
    }
}

/// The type of a device or a pipe. A socket has none: it means nothing without the process behind it.
pub(crate) fn special_type(stat: &Stat) -> Option<NodeType> {
    match stat.kind() {
        FileType::BlockDevice => Some(NodeType::Dev { device: stat.target_device }),
        FileType::CharacterDevice => Some(NodeType::Chardev { device: stat.target_device }),
        FileType::Fifo => Some(NodeType::Fifo),
        _ => None,
    }
}

/// Whether two looks at a file show the same. No program can set the change time back.
pub(crate) fn is_same(one: &Metadata, other: &Metadata) -> bool {
    let facts = |meta: &Metadata| (meta.inode, meta.size, meta.mtime, meta.ctime, meta.links);
    facts(one) == facts(other)
}

fn stored_name(name: OsString) -> String {
    match name.to_str().filter(|name| !name.starts_with(HEX_NAME)) {
        Some(name) => name.to_owned(),
        None => format!("{HEX_NAME}{}", hex::encode(name.into_vec())),
    }
}

fn real_name(stored: &str) -> OsString {
    let bytes = stored.strip_prefix(HEX_NAME).and_then(|digits| hex::decode(digits).ok());
    bytes.map_or_else(|| stored.into(), OsString::from_vec)
}

/// Setuid, setgid and sticky: the Unix bit, and the bit of Go's `FileMode`, which restic stores.
const SPECIAL_BITS: [(u32, u32); 3] = [(0o4000, 1 << 23), (0o2000, 1 << 22), (0o1000, 1 << 20)];

fn restic_mode(unix: u32) -> u32 {
    let kind = match unix & 0o170_000 {
        0o040_000 => 1 << 31,
        0o120_000 => 1 << 27,
        0o060_000 => 1 << 26,
        0o020_000 => 1 << 26 | 1 << 21,
        0o010_000 => 1 << 25,
        _ => 0,
    };
    SPECIAL_BITS.iter().filter(|(bit, _)| unix & bit != 0).fold(kind | unix & 0o777, |mode, (_, go)| mode | go)
}

fn unix_permissions(restic: u32) -> u32 {
    SPECIAL_BITS.iter().filter(|(_, go)| restic & go != 0).fold(restic & 0o777, |mode, (bit, _)| mode | bit)
}
