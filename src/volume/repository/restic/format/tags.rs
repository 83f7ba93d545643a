//! Tags on a snapshot that hold what restic has no other place for, or what is slow to work out.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use rustic_core::repofile::{Metadata, SnapshotFile};

use super::node::{file_metadata, metadata_with};
use crate::store::SigningKey;
use crate::volume::repository::entry::{Attributes, FileMetadata};
use crate::volume::repository::stat::Stat;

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
/// Proves to the next backup that Ark took the snapshot. A restore goes by the signed ID instead.
const SIGNATURE: &str = "signature=";

/// Set by a run: its attempt at the backup.
pub(crate) const ATTEMPT_TAG: &str = "attempt";
/// Set by whoever saves a clone: when its CSI snapshot was asked for.
pub(crate) const SNAPSHOT_TIME: &str = "snapshot-time";
/// A CSI snapshot may have a file's new time stamps without its new bytes, which Linux writes out within a minute.
const WRITEBACK: SignedDuration = SignedDuration::from_mins(5);

pub(crate) fn attempt(snapshot: &SnapshotFile) -> Option<&str> {
    find(snapshot, &format!("{ATTEMPT_TAG}="))
}

fn find<'a>(snapshot: &'a SnapshotFile, prefix: &str) -> Option<&'a str> {
    snapshot.tags.iter().find_map(|tag| tag.strip_prefix(prefix))
}

/// A helper cannot read `attributes`.
pub(crate) fn set_top_folder(
    snapshot: &mut SnapshotFile,
    stat: &Stat,
    attributes: Option<Attributes>,
) -> io::Result<()> {
    snapshot.tags.add(format!("{ROOT}{}:{}:{:o}", stat.uid, stat.gid, stat.permissions()));
    if let Some(attributes) = attributes {
        let json = serde_json::to_vec(&metadata_with(stat, attributes)?.extended_attributes)?;
        snapshot.tags.add(format!("{ROOT_ATTRIBUTES}{}", BASE64_STANDARD.encode(json)));
    }
    Ok(())
}

pub(crate) fn set_bytes(snapshot: &mut SnapshotFile, bytes: u64) {
    snapshot.tags.add(format!("{BYTES}{bytes}"));
}

pub(crate) fn set_trusts_times(snapshot: &mut SnapshotFile) {
    snapshot.tags.add(TRUSTS_TIMES.to_owned());
}

pub(crate) fn set_streamed(snapshot: &mut SnapshotFile, flushed: Timestamp) {
    snapshot.tags.add(format!("{STREAMED}{flushed}"));
}

/// As `complete_until`, for a helper. `None` if the snapshot's time stamps prove nothing.
pub(crate) fn streamed_until(snapshot: &SnapshotFile) -> Option<Timestamp> {
    let flushed = find(snapshot, STREAMED).and_then(|time| time.parse().ok());
    let flushed = flushed.or(trusts_times(snapshot).then(|| snapshot.time.timestamp()))?;
    Some(before_cut(snapshot).unwrap_or(flushed))
}

pub(crate) fn bytes(snapshot: &SnapshotFile) -> Option<u64> {
    find(snapshot, BYTES)?.parse().ok()
}

pub(crate) fn trusts_times(snapshot: &SnapshotFile) -> bool {
    find(snapshot, TRUSTS_TIMES).is_some()
}

/// The snapshot holds all that was written before this.
pub(crate) fn complete_until(snapshot: &SnapshotFile) -> Timestamp {
    before_cut(snapshot).unwrap_or(snapshot.time.timestamp())
}

fn before_cut(snapshot: &SnapshotFile) -> Option<Timestamp> {
    let cut: Timestamp = find(snapshot, &format!("{SNAPSHOT_TIME}="))?.parse().ok()?;
    Some(cut.checked_sub(WRITEBACK).unwrap_or(Timestamp::MIN))
}

/// All that a later backup relies on.
fn signed_content(snapshot: &SnapshotFile) -> String {
    let mut tags: Vec<_> = snapshot.tags.iter().filter(|tag| !tag.starts_with(SIGNATURE)).collect();
    tags.sort();
    let (paths, time) = (Vec::from_iter(snapshot.paths.iter()), snapshot.time.timestamp().as_millisecond());
    serde_json::json!([snapshot.tree, paths, time, tags]).to_string()
}

pub(crate) fn sign(snapshot: &mut SnapshotFile, key: &SigningKey) -> anyhow::Result<()> {
    let signature = key.sign("snapshot", &signed_content(snapshot))?;
    snapshot.tags.add(format!("{SIGNATURE}{signature}"));
    Ok(())
}

pub(crate) fn is_signed_by(snapshot: &SnapshotFile, key: &SigningKey) -> bool {
    find(snapshot, SIGNATURE).is_some_and(|signature| key.has_signed("snapshot", &signed_content(snapshot), signature))
}

/// What a snapshot says of its top folder. Velero's say nothing.
pub(crate) fn top_folder(snapshot: &SnapshotFile) -> Option<FileMetadata> {
    let mut parts = find(snapshot, ROOT)?.split(':');
    let (uid, gid) = (parts.next()?.parse().ok(), parts.next()?.parse().ok());
    let permissions = Some(u32::from_str_radix(parts.next()?, 8).ok()? & 0o7777);
    let json = find(snapshot, ROOT_ATTRIBUTES).and_then(|text| BASE64_STANDARD.decode(text).ok());
    let stored = json.and_then(|json| serde_json::from_slice(&json).ok());
    let decode =
        |extended_attributes| file_metadata(Metadata { extended_attributes, ..Metadata::default() }).attributes;
    Some(FileMetadata { uid, gid, permissions, attributes: stored.and_then(decode), ..FileMetadata::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_survives_storing_and_fits_no_other_tree_or_key() {
        let (key, mut snapshot) = (SigningKey::generate().unwrap(), SnapshotFile::default());
        set_trusts_times(&mut snapshot);
        assert!(!is_signed_by(&snapshot, &key));
        sign(&mut snapshot, &key).unwrap();
        let mut stored: SnapshotFile = serde_json::from_slice(&serde_json::to_vec(&snapshot).unwrap()).unwrap();
        assert!(is_signed_by(&stored, &key) && !is_signed_by(&stored, &SigningKey::generate().unwrap()));
        stored.tree = rustic_core::Id::new([1; 32]).into();
        assert!(!is_signed_by(&stored, &key));
    }

    #[test]
    fn the_copy_of_a_clone_is_complete_only_until_before_its_csi_snapshot() {
        let mut snapshot = SnapshotFile::default();
        set_trusts_times(&mut snapshot);
        let copied = snapshot.time.timestamp();
        assert_eq!((complete_until(&snapshot), streamed_until(&snapshot)), (copied, Some(copied)));
        let taken = copied - SignedDuration::from_hours(1);
        snapshot.tags.add(format!("{SNAPSHOT_TIME}={taken}"));
        assert_eq!(
            (complete_until(&snapshot), streamed_until(&snapshot)),
            (taken - WRITEBACK, Some(taken - WRITEBACK))
        );
    }
}
