//! What is asked of an object's history, and what it gives.

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;

use crate::api::BackupSpec;
use crate::archive::ItemKey;
use crate::run::Change;

#[derive(Clone, Debug, Default)]
pub(crate) struct Query {
    /// `TYPE/NS/NAME`, or `TYPE/NAME` if it has no namespace. The type may be short or singular.
    pub object: String,
    /// Without it, each value of a Secret is `(hidden)`.
    pub show_secrets: bool,
    /// Only the backups of this schedule.
    pub schedule: Option<String>,
    /// Only the backups that started at this time or later.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct History {
    /// With its type's full name.
    pub object: ItemKey,
    /// Oldest first. The last is the live object, unless `live_unknown` is set.
    pub versions: Vec<Version>,
    /// The backups that might hold the object and could not be read, so that a change may be missing.
    pub unreadable: Vec<Unreadable>,
    /// Why the cluster could not be asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live_unknown: Option<String>,
}

/// A backup in which the object appeared, changed or vanished, or the live object.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Version {
    /// `None` is the cluster as it is now.
    pub backup: Option<String>,
    /// When the backup started.
    pub time: Timestamp,
    pub event: Event,
    /// Against the last version that existed.
    pub changes: Vec<Change>,
    /// The later backups that found it the same, oldest first.
    pub same_in: Vec<String>,
    /// Empty, or a caveat to show beside it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remark: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Event {
    Appeared,
    Changed,
    Vanished,
    /// Only of the live object: it is as in the last backup.
    Unchanged,
    /// Only of the live object: it had vanished before, and is still gone.
    Absent,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Unreadable {
    pub backup: String,
    pub cause: String,
}

/// What one backup, or the cluster, has of the object.
pub(super) struct Sighting {
    /// The name and the spec. `None` is the cluster.
    pub backup: Option<(String, BackupSpec)>,
    pub time: Timestamp,
    /// Whether it has all that it set out to save.
    pub is_complete: bool,
    pub json: Option<Bytes>,
}
