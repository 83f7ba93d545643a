//! The JSON of a directory and of its entries. Kopia leaves out every field that is zero.

use jiff::Timestamp;
use serde::Deserialize;

use super::id::ObjectId;
use crate::volume::repository::entry::FileMetadata;

/// No file system takes a longer path, let alone name.
pub(super) const MAX_PATH_BYTES: usize = 4096;
/// More than a list of pieces may describe.
const MAX_FILE_BYTES: u64 = 1 << 46;

/// Its entries are in the byte order of their names, and no name comes twice.
#[derive(Deserialize)]
#[serde(try_from = "Stored")]
pub(super) struct Directory(pub Vec<Record>);

#[derive(Deserialize)]
struct Stored {
    stream: String,
    entries: Option<Vec<Record>>,
}

#[derive(Clone, Deserialize)]
pub(super) struct Record {
    #[serde(default)]
    pub name: Box<str>,
    #[serde(default, rename = "type")]
    pub kind: RecordKind,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    pub size: u64,
    #[serde(default)]
    mtime: Timestamp,
    #[serde(default)]
    uid: u32,
    #[serde(default)]
    gid: u32,
    #[serde(rename = "obj")]
    pub object: ObjectId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(super) enum RecordKind {
    #[serde(rename = "f")]
    File,
    #[serde(rename = "d")]
    Directory,
    #[serde(rename = "s")]
    Symlink,
    /// Stands for several entries of one name. Kopia replaces the bytes of a name that are not UTF-8.
    #[serde(skip)]
    Ambiguous,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A Unix mode without the type.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
struct Mode(u32);

impl TryFrom<String> for Mode {
    type Error = std::num::ParseIntError;

    /// It is stored as Go's `FileMode`, which has its own bits for setuid, setgid and sticky.
    fn try_from(octal: String) -> Result<Self, Self::Error> {
        let mode = u32::from_str_radix(&octal, 8)?;
        let special = [(1 << 23, 0o4000), (1 << 22, 0o2000), (1 << 20, 0o1000)];
        Ok(Self(special.iter().filter(|(go, _)| mode & go != 0).fold(mode & 0o777, |mode, (_, unix)| mode | unix)))
    }
}

impl TryFrom<Stored> for Directory {
    type Error = &'static str;

    fn try_from(Stored { stream, entries }: Stored) -> Result<Self, Self::Error> {
        let mut records = entries.unwrap_or_default();
        if stream != "kopia:directory" {
            return Err("it is not a directory");
        } else if !records.iter().all(Record::is_possible) {
            return Err("an entry has an impossible name or size");
        }
        // Kopia puts directories first.
        records.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        records.dedup_by(|later, kept| {
            let is_same = later.name == kept.name;
            if is_same {
                kept.kind = RecordKind::Ambiguous;
            }
            is_same
        });
        Ok(Self(records))
    }
}

impl Record {
    /// The size of a directory is that of all below it, which nothing uses.
    fn is_possible(&self) -> bool {
        let has_possible_size = self.kind == RecordKind::Directory || self.size <= MAX_FILE_BYTES;
        has_possible_size && self.name.len() <= MAX_PATH_BYTES && !self.name.contains('\0')
    }

    pub fn metadata(&self) -> FileMetadata {
        let (uid, gid, permissions) = (Some(self.uid), Some(self.gid), Some(self.mode.0));
        FileMetadata { uid, gid, permissions, modified: Some(self.mtime), ..FileMetadata::default() }
    }
}
