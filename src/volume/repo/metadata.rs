//! Reads and sets an entry's owner, attributes, mode and times, in the form that restic stores them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rustic_core::repofile::Metadata;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use rustix::io::Errno;
use serde_json::json;

/// The label belongs to the mount it was made for; on another it would lock the workload out.
const SELINUX_LABEL: &str = "security.selinux";
/// Restic's JSON has no way to spell a name that is not UTF-8. Such a name is stored as this, and then in hex.
const HEX_NAME: &str = "user.ark-hex.";

/// What has the metadata. A descriptor is used where there is one: it is quicker, and `chmod` follows links.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Open(&'a File),
    Special(&'a Path),
    Link(&'a Path),
}

impl Target<'_> {
    /// By name, in order.
    pub(super) fn attributes(self) -> io::Result<Vec<(OsString, Vec<u8>)>> {
        let listed = match self {
            Self::Open(file) => xattr::FileExt::list_xattr(file),
            Self::Special(path) | Self::Link(path) => xattr::list(path),
        };
        let mut names: Vec<_> = match listed {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTSUP) => return Ok(Vec::new()),
            names => names?.filter(|name| name != SELINUX_LABEL).collect(),
        };
        names.sort_unstable();
        let value = |name: &OsStr| match self {
            Self::Open(file) => xattr::FileExt::get_xattr(file, name),
            Self::Special(path) | Self::Link(path) => xattr::get(path, name),
        };
        names.into_iter().filter_map(|name| Some(value(&name).transpose()?.map(|value| (name, value)))).collect()
    }
}

/// All of it but the attributes.
pub(super) fn of_stat(stat: &fs::Metadata) -> Metadata {
    let modified = timestamp(stat.mtime(), stat.mtime_nsec());
    // Device numbers change between mounts and access times with every read; either would defeat deduplication.
    let linked = !stat.is_dir() && stat.nlink() > 1;
    Metadata {
        mode: Some(restic_mode(stat.mode())),
        mtime: modified,
        atime: modified,
        ctime: change_time(stat),
        uid: Some(stat.uid()),
        gid: Some(stat.gid()),
        inode: stat.ino(),
        device_id: if linked { stat.dev() } else { 0 },
        size: if stat.is_file() { stat.len() } else { 0 },
        links: if stat.is_dir() { 0 } else { stat.nlink() },
        ..Metadata::default()
    }
}

pub(super) fn read(target: Target, stat: &fs::Metadata) -> io::Result<Metadata> {
    let attributes = target.attributes()?.into_iter();
    let attributes =
        attributes.map(|(name, value)| json!({"name": stored_name(name), "value": BASE64_STANDARD.encode(value)}));
    // The attribute type is not exported, so it is built from its JSON form.
    Ok(Metadata { extended_attributes: serde_json::from_value(attributes.collect())?, ..of_stat(stat) })
}

pub(super) fn change_time(stat: &fs::Metadata) -> Option<Timestamp> {
    timestamp(stat.ctime(), stat.ctime_nsec())
}

fn timestamp(seconds: i64, nanos: i64) -> Option<Timestamp> {
    Timestamp::new(seconds, nanos as i32).ok()
}

fn stored_name(name: OsString) -> String {
    match name.to_str().filter(|name| !name.starts_with(HEX_NAME)) {
        Some(name) => name.to_owned(),
        None => format!("{HEX_NAME}{}", hex::encode(name.into_vec())),
    }
}

pub(super) fn real_name(stored: &str) -> OsString {
    let bytes = stored.strip_prefix(HEX_NAME).and_then(|digits| hex::decode(digits).ok());
    bytes.map_or_else(|| stored.into(), OsString::from_vec)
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
        let (name, value) = (&real_name(&attribute.name), attribute.value.as_deref().unwrap_or_default());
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

/// Setuid, setgid and sticky: the Unix bit, and the bit of Go's `FileMode`, which restic stores.
const SPECIAL_BITS: [(u32, u32); 3] = [(0o4000, 1 << 23), (0o2000, 1 << 22), (0o1000, 1 << 20)];

pub(super) fn restic_mode(unix: u32) -> u32 {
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

pub(super) fn unix_permissions(restic: u32) -> u32 {
    SPECIAL_BITS.iter().filter(|(_, go)| restic & go != 0).fold(restic & 0o777, |mode, (bit, _)| mode | bit)
}
