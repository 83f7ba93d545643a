//! Every key that Ark writes, relative to a location's prefix. docs/storage-format.md draws the tree.

use anyhow::{Result, ensure};

/// Velero tolerates `plugins/` and never touches it, so both can share a bucket.
pub(super) const ROOT: &str = "plugins/ark";
pub(super) const BACKUPS: &str = "plugins/ark/backups";
pub(super) const RESTORES: &str = "plugins/ark/restores";
pub(super) const DAMAGED: &str = "plugins/ark/damaged";
pub(super) const DELETED: &str = "plugins/ark/deleted";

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
/// Added to a file's key while it is uploaded in parts. That object holds the ID by which the upload can be aborted.
pub(super) const UPLOAD_SUFFIX: &str = ".upload";
/// In a restore's folder: the Restore as it ended.
pub(super) const RESTORE: &str = "restore.json";

/// A stored file of a backup or restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        match self {
            Self::Archive => "archive",
            Self::Index => "index",
            Self::Log => "log",
            Self::Results => "results",
            Self::Volumes => "volumes",
        }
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

pub(super) fn restore(name: &str) -> String {
    format!("{RESTORES}/{name}")
}

pub(super) fn in_restore(name: &str, file: &str) -> String {
    format!("{RESTORES}/{name}/{file}")
}

pub(super) fn probe() -> String {
    format!("{ROOT}/check-{:016x}", rand::random::<u64>())
}
