//! Tags on a snapshot that hold what restic has no other place for, or what is slow to work out.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rustic_core::repofile::{Metadata, SnapshotFile};

use super::folder::Folder;
use super::metadata::{self, Target, real_name, restic_mode};

/// Restic has no node for the top folder, yet databases insist on its owner and mode: `UID:GID:MODE`.
const ROOT: &str = "root=";
/// Its extended attributes, ACLs among them, as a node's JSON has them and in base64.
const ROOT_ATTRIBUTES: &str = "root-xattrs=";
/// The size of the files, which spares a restore reading every tree twice.
const BYTES: &str = "bytes=";
/// Every write after the snapshot began has moved a time stamp, so the next snapshot may go by those.
const TRUSTS_TIMES: &str = "incremental=true";
/// The same from a helper, with the node's time. A mover does not go by it, since it lacks the extended attributes.
const STREAMED: &str = "streamed=";

/// Set by whoever saves a clone: when its CSI snapshot was asked for.
pub(in crate::volume) const SNAPSHOT_TIME: &str = "snapshot-time";
/// A CSI snapshot may have a file's new time stamps without its new bytes, which Linux writes out within a minute.
const WRITEBACK: SignedDuration = SignedDuration::from_mins(5);

fn find<'a>(snapshot: &'a SnapshotFile, prefix: &str) -> Option<&'a str> {
    snapshot.tags.iter().find_map(|tag| tag.strip_prefix(prefix))
}

pub(super) fn set_root(snapshot: &mut SnapshotFile, root: &Folder) -> io::Result<()> {
    let stat = root.0.metadata()?;
    let attributes = serde_json::to_vec(&metadata::read(Target::Open(&root.0), &stat)?.extended_attributes)?;
    set_owner(snapshot, stat.uid(), stat.gid(), stat.mode());
    snapshot.tags.add(format!("{ROOT_ATTRIBUTES}{}", BASE64_STANDARD.encode(attributes)));
    Ok(())
}

pub(super) fn set_owner(snapshot: &mut SnapshotFile, uid: u32, gid: u32, mode: u32) {
    snapshot.tags.add(format!("{ROOT}{uid}:{gid}:{:o}", mode & 0o7777));
}

pub(super) fn set_bytes(snapshot: &mut SnapshotFile, bytes: u64) {
    snapshot.tags.add(format!("{BYTES}{bytes}"));
}

pub(super) fn set_trusts_times(snapshot: &mut SnapshotFile) {
    snapshot.tags.add(TRUSTS_TIMES.to_owned());
}

pub(super) fn set_streamed(snapshot: &mut SnapshotFile, flushed: Timestamp) {
    snapshot.tags.add(format!("{STREAMED}{flushed}"));
}

/// As `complete_until`, for a helper. `None` if the snapshot's time stamps prove nothing.
pub(super) fn streamed_until(snapshot: &SnapshotFile) -> Option<Timestamp> {
    let flushed = find(snapshot, STREAMED).and_then(|time| time.parse().ok());
    let flushed = flushed.or(trusts_times(snapshot).then(|| snapshot.time.timestamp()))?;
    Some(before_cut(snapshot).unwrap_or(flushed))
}

pub(super) fn bytes(snapshot: &SnapshotFile) -> Option<u64> {
    find(snapshot, BYTES)?.parse().ok()
}

pub(super) fn trusts_times(snapshot: &SnapshotFile) -> bool {
    find(snapshot, TRUSTS_TIMES).is_some()
}

/// The snapshot holds all that was written before this.
pub(super) fn complete_until(snapshot: &SnapshotFile) -> Timestamp {
    before_cut(snapshot).unwrap_or(snapshot.time.timestamp())
}

fn before_cut(snapshot: &SnapshotFile) -> Option<Timestamp> {
    let cut: Timestamp = find(snapshot, &format!("{SNAPSHOT_TIME}="))?.parse().ok()?;
    Some(cut.checked_sub(WRITEBACK).unwrap_or(Timestamp::MIN))
}

/// What a snapshot says of its top folder. Velero's say nothing.
pub(super) struct Root {
    pub(super) meta: Metadata,
    has_attributes: bool,
}

/// New entries inherit this one.
const DEFAULT_ACL: &str = "system.posix_acl_default";

impl Root {
    pub(super) fn of(snapshot: &SnapshotFile) -> Option<Self> {
        let mut parts = find(snapshot, ROOT)?.split(':');
        let (uid, gid) = (parts.next()?.parse().ok(), parts.next()?.parse().ok());
        let mode = Some(restic_mode(0o040_000 | u32::from_str_radix(parts.next()?, 8).ok()?));
        let json = find(snapshot, ROOT_ATTRIBUTES).and_then(|text| BASE64_STANDARD.decode(text).ok());
        let attributes = json.and_then(|json| serde_json::from_slice(&json).ok());
        let (has_attributes, extended_attributes) = (attributes.is_some(), attributes.unwrap_or_default());
        Some(Self { meta: Metadata { uid, gid, mode, extended_attributes, ..Metadata::default() }, has_attributes })
    }

    /// Removes the ACLs and user attributes that the saved folder did not have, and the ACL that files would inherit.
    pub(super) fn prepare(&self, root: &Folder) -> io::Result<()> {
        let saved: Vec<_> = self.meta.extended_attributes.iter().map(|saved| real_name(&saved.name)).collect();
        let is_unwanted = |name: &OsString| {
            let is_users = ["user.", "system.posix_acl_"].iter().any(|kind| name.to_string_lossy().starts_with(kind));
            self.has_attributes && is_users && (name == DEFAULT_ACL || !saved.contains(name))
        };
        let names = Target::Open(&root.0).attributes()?.into_iter().map(|(name, _)| name);
        names.filter(is_unwanted).try_for_each(|name| xattr::FileExt::remove_xattr(&root.0, name))
    }

    /// Touches the folder only where it differs: on many network shares nobody may change it.
    pub(super) fn restore(mut self, root: &Folder) -> io::Result<()> {
        let now = metadata::read(Target::Open(&root.0), &root.0.metadata()?)?;
        let meta = &mut self.meta;
        meta.extended_attributes.retain(|attribute| !now.extended_attributes.contains(attribute));
        if (meta.uid, meta.gid, meta.mode) == (now.uid, now.gid, now.mode) && meta.extended_attributes.is_empty() {
            return Ok(());
        }
        metadata::apply(Target::Open(&root.0), meta)
    }
}
