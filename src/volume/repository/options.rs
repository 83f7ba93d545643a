//! What a caller asks of a repository.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::shell::device::Device;
use super::shell::exec::Shell;

/// Where a volume's files are.
#[derive(Clone)]
pub(crate) enum Mount {
    Local(PathBuf),
    Streamed(Shell),
    /// A raw block volume. Its snapshot holds its image as one file.
    Device(Device),
}

/// A volume to save. The last snapshot with the same `identity` is the parent, whatever pod it came from.
pub(crate) struct BackupOptions {
    pub mount: Mount,
    pub identity: String,
    pub tags: BTreeMap<String, String>,
    /// Copy a local volume once before the go-ahead, so that an application stays frozen only for what changes.
    pub copies_ahead: bool,
}

#[derive(Clone)]
pub(crate) struct RestoreOptions {
    pub snapshot: String,
    pub mount: Mount,
    pub existing_files: ExistingFiles,
    pub sparse: bool,
    pub workload: Workload,
    /// Unless it is empty, only these files and folders are restored, in place of the live ones. All others stay.
    pub only: Vec<PathBuf>,
}

/// Who has to read the restored files, as far as that is known.
#[derive(Clone, Default)]
pub(crate) struct Workload {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub groups: Vec<u32>,
}

/// What a restore does about files that the volume holds already. It never mixes them with the snapshot's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ExistingFiles {
    /// Fail with `NotEmpty`.
    Refuse,
    /// Delete them, once the snapshot is known to be whole and to fit.
    Replace,
    /// Delete them unasked: an interrupted restore wrote them.
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Goal {
    /// Put the repository right, and free what no snapshot needs.
    Prune,
    /// Put it right, and delete no pack. Corrupt snapshot files go, since they would keep a prune from freeing anything.
    Repair,
}
