//! What a repository gives back to its caller.

use std::collections::BTreeMap;
use std::ffi::OsString;

#[derive(Debug)]
pub(crate) struct NewSnapshot {
    pub id: String,
    /// The bytes that it added to the repository.
    pub uploaded: u64,
}

/// What a check has found.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// What a repair would put right.
    pub faults: Vec<String>,
    /// Every snapshot by its ID, with its damage if it has any.
    pub snapshots: BTreeMap<String, Option<String>>,
    pub packs: usize,
    /// For each pack that is listed for deletion and still locked: until when.
    pub locked: Vec<jiff::Timestamp>,
}

/// A restore refuses to mix a snapshot with what a volume holds.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotEmpty {
    #[error("the volume is not empty: it holds {}", .0.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", "))]
    Folder(Vec<OsString>),
    #[error("the device is not empty: it holds bytes other than zeros")]
    Device,
}

#[derive(Debug, thiserror::Error)]
#[error("the password does not open the volume repository")]
pub(crate) struct WrongPassword;
