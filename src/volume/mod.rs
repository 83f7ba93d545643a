//! Volume data: file copies into repositories, CSI snapshots, and plugins' disk snapshots.
//!
//! ```text
//! backup   Saver ── method ──┬─ file_copy ── a mover or a stream ──► repository
//!                            └─ snapshot ── kept by the storage system, or cloned for a file copy
//! restore  Filler ── PVC ── helper_pod ── file_copy ──► then the workload
//! ```
//!
//! | Folder | Holds |
//! |---|---|
//! | `backup`, `restore` | What the two pipelines call |
//! | `browse` | Opening a file copy to read single files |
//! | `method` | Which way each volume is saved |
//! | `file_copy`, `snapshot` | Those ways |
//! | `dump` | A command's output in place of a database's files |
//! | `record` | What the storage location says of a backup's volumes |
//! | `maintenance` | Verifying, deleting and cleaning up after a run |
//! | `helper_pod` | Ark's pods and containers in a workload's namespace |
//! | `workload` | Reading pods, PVCs and PersistentVolumes |
//! | `repository_access` | Finding and unlocking a location's repositories |
//!
//! A new volume method gets a folder beside `file_copy`, a `method::Method` that chooses it, a `backup::task::Work`
//! that runs it, and a `record::VolumeData` that stores its result. The compiler then names the places in `restore`
//! and `maintenance` that must handle it.

mod backup;
pub(crate) mod browse;
mod dump;
mod file_copy;
mod helper_pod;
mod maintenance;
mod method;
mod record;
mod report;
mod repository;
mod repository_access;
mod restore;
mod snapshot;
mod spec;
mod workload;

pub(crate) use self::backup::{Preview, Saver};
pub(crate) use self::dump::AWAITS_DUMP;
pub(crate) use self::file_copy::mover::{
    backup::backup as run_backup_mover, restore::restore as run_restore_mover, streams_instead,
};
pub(crate) use self::helper_pod::commands as helper;
pub(crate) use self::helper_pod::wait_container::strip as strip_wait_container;
pub(crate) use self::maintenance::{
    clear_journal, delete_data, discard, remove_helpers, repository as maintain, verify_data,
};
pub(crate) use self::method::{check_policy, unprotected};
pub(crate) use self::record::{DiskSnapshot, damage};
pub(crate) use self::report::together;
pub(crate) use self::repository_access::{NoPassword, find_repositories, register_repository, repository_namespace};
pub(crate) use self::restore::{Filler, PvcData, SavedVolumes};
pub(crate) use self::snapshot::csi::probe as snapshot_probe;
pub(crate) use self::snapshot::plugin::{Disks, is_csi};
pub(crate) use self::spec::{CSI_SNAPSHOT_TIMEOUT, ITEM_OPERATION_TIMEOUT, validate_backup, validate_restore};
pub(crate) use self::workload::{AWAITS_DATA, FILL, PodExt, PodPhase, describe_state, parse_amount};
