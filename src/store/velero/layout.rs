//! The names in Velero's layout of a bucket.

/// Since Ark 0.10. Before that, each backup was a folder at the top of the bucket.
pub(super) const BACKUPS: &str = "backups";
pub(super) const METADATA: &str = "velero-backup.json";
/// The same file, as Ark up to 0.10 named it.
pub(super) const ARK_METADATA: &str = "ark-backup.json";
/// In the folder of a copy: which attempt may write there.
pub(super) const LOCK: &str = "ark-claim.json";
/// Annotation in a copy's metadata: the attempt that it is a copy of.
pub(super) const COPY_OF: &str = "ark.heptio.com/copy-of";

pub(super) fn folder(name: &str) -> String {
    format!("{BACKUPS}/{name}")
}

pub(super) fn key(name: &str, file: &str) -> String {
    format!("{BACKUPS}/{name}/{file}")
}
