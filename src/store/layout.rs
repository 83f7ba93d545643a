//! Every key that Ark writes, relative to a location's prefix. docs/reference/storage-format.md draws the tree.

use anyhow::{Result, ensure};

/// Velero tolerates `plugins/` and never touches it, so both can share a bucket.
pub(super) const ROOT: &str = "plugins/ark";
pub(super) const BACKUPS: &str = "plugins/ark/backups";
pub(super) const RESTORES: &str = "plugins/ark/restores";
pub(super) const DAMAGED: &str = "plugins/ark/damaged";
pub(super) const DELETED: &str = "plugins/ark/deleted";
/// There if the last of its own backups that Ark deleted was not encrypted.
pub(super) const DELETED_UNENCRYPTED: &str = "plugins/ark/deleted/unencrypted";
pub(super) const SIGNERS: &str = "plugins/ark/signers";

/// In a backup's folder: the commit record.
pub(super) const RECORD: &str = "backup.json";
/// In a backup's folder: its deletion has begun.
pub(super) const TOMBSTONE: &str = "deleting";
/// In an attempt's folder, until it commits: its deadline. An attempt whose marker is gone may not commit.
pub(super) const MARKER: &str = "attempt.json";
/// In an attempt's folder, on a store without conditional writes: it is about to write the record.
pub(super) const INTENT: &str = "committing";
/// In a committed attempt's folder: the backup was labelled to be kept for ever after its record was written.
pub(super) const KEEP: &str = "keep";
/// Likewise: that label was taken off.
pub(super) const RELEASE: &str = "release";
/// Likewise: the result of its latest restore test.
pub(super) const TEST_RESULT: &str = "test.json";
/// Added to a file's key while it is uploaded in parts. That object holds the ID by which the upload can be aborted.
pub(super) const UPLOAD_SUFFIX: &str = ".upload";
/// In a restore's folder: the Restore as it ended.
pub(super) const RESTORE: &str = "restore.json";

/// A stored file of a backup or restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum File {
    Archive,
    Index,
    Log,
    Results,
    Volumes,
}

impl File {
    /// Its key in the commit record.
    pub(super) fn role(self) -> &'static str {
        self.into()
    }

    pub(super) fn name(self, encrypted: bool) -> String {
        let extension = match self {
            Self::Archive => "tar.zst",
            Self::Index => "jsonl.zst",
            Self::Log => "gz",
            Self::Results => "jsonl.gz",
            Self::Volumes => "json",
        };
        format!("{}.{extension}{}", self.role(), if encrypted { ".age" } else { "" })
    }
}

/// Names come from command lines and from buckets as well as from the API server, and each becomes one folder.
pub(super) fn check_name(name: &str) -> Result<()> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    ensure!(
        name.len() <= 253 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(legal),
        "{name:?} is not a valid name: use up to 253 letters, digits, dashes and dots"
    );
    Ok(())
}

pub(super) fn backup(name: &str) -> String {
    format!("{BACKUPS}/{name}")
}

pub(super) fn record(name: &str) -> String {
    format!("{BACKUPS}/{name}/{RECORD}")
}

pub(super) fn tombstone(name: &str) -> String {
    format!("{BACKUPS}/{name}/{TOMBSTONE}")
}

pub(super) fn attempt(name: &str, attempt: &str) -> String {
    format!("{BACKUPS}/{name}/{attempt}")
}

pub(super) fn in_attempt(name: &str, attempt: &str, file: &str) -> String {
    format!("{BACKUPS}/{name}/{attempt}/{file}")
}

pub(super) fn damaged(name: &str, attempt: &str) -> String {
    format!("{DAMAGED}/{name}/{attempt}")
}

/// The name is hashed, so that it does not outlive the backup.
pub(super) fn deleted(name: &str, attempt: &str) -> String {
    format!("{DELETED}/{}", &crate::archive::sha256(format!("{name}/{attempt}").as_bytes())[..32])
}

pub(super) fn signer(public_key: &str) -> String {
    format!("{SIGNERS}/{}.json", &crate::archive::sha256(public_key.as_bytes())[..32])
}

pub(super) fn restore(name: &str) -> String {
    format!("{RESTORES}/{name}")
}

pub(super) fn in_restore(name: &str, file: &str) -> String {
    format!("{RESTORES}/{name}/{file}")
}

pub(super) fn probe() -> String {
    format!("{ROOT}/check-{:016x}", rand::random::<u64>())
}

/// The folders and the name of a key under [`ROOT`].
fn segments(key: &str) -> Vec<&str> {
    key.strip_prefix(ROOT).unwrap_or_default().split('/').skip(1).collect()
}

pub(super) fn is_tombstone(key: &str) -> bool {
    matches!(segments(key)[..], ["backups", _, TOMBSTONE])
}

/// The backup that a file belongs to, unless backups share it.
pub(super) fn backup_of(key: &str) -> Option<&str> {
    match segments(key)[..] {
        ["backups" | "volumes", name, _, ..] => Some(name),
        _ => None,
    }
}

/// Whether a restore may need a file. Markers, repositories' lock files and the reports of restores come and go.
pub(super) fn is_lasting(key: &str) -> bool {
    match segments(key)[..] {
        ["restores" | "damaged" | "deleted", ..] | ["backups", _, TOMBSTONE] => false,
        ["backups", _, _, file] => {
            ![MARKER, INTENT, KEEP, RELEASE, TEST_RESULT].contains(&file) && !file.ends_with(UPLOAD_SUFFIX)
        }
        [_, _, "ark-busy" | "ark-corrupt" | "ark-latest", _] => false,
        [file] => !file.starts_with("check-"),
        _ => true,
    }
}
