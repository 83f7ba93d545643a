//! Volume data: files in restic repositories, and CSI snapshots.
//!
//! ```text
//! backup   Saver ── plan ──┬─ file copy ── PodVolumeBackup ──► mover Job ──► repository
//!                          └─ CSI snapshot ── its handle, or a clone for a mover
//! restore  Filler ── claim ── holder pod ── PodVolumeRestore ──► mover Job ──► then the workload
//! ```
//!
//! Some pod mounts a volume, and a mover in Ark's namespace mounts the same folder on the same node. Where there can be
//! no mover, as in direct mode, `stream` takes its place. Either way storage keys never enter a workload's namespace.

mod cleanup;
mod copy;
mod csi;
pub(crate) mod damage;
mod empty_dir;
mod fill;
mod foreign;
mod gate;
pub(crate) mod helper;
mod holder;
mod keys;
mod lease;
mod ledger;
mod limit_range;
mod local_keys;
pub(crate) mod maintain;
mod mount;
mod mount_check;
pub(crate) mod mover;
mod objects;
mod placement;
mod plan;
mod policy;
mod quantity;
mod record;
mod repo;
pub(crate) mod repository;
mod save;
mod snapshotter;
mod stream;
pub(crate) mod unprotected;
mod user;

use std::fmt::Display;

use anyhow::Result;

pub(crate) use self::cleanup::{delete_data, discard, remove_helpers, together, verify_data};
pub(crate) use self::fill::{AWAITS_DATA, FILL, Filler};
pub(crate) use self::gate::strip as strip_gate;
pub(crate) use self::keys::NoPassword;
use self::record::{Subject, Volume};
pub(crate) use self::save::Saver;
pub(crate) use self::snapshotter::{DiskSnapshot, Disks};
pub(crate) use self::stream::streams_instead;
use crate::api::{BackupSpec, Duration, RestoreSpec};
use crate::archive::Reader;
use crate::run::{Outcome, Run};
use crate::store::StoredBackup;

/// The default of `csiSnapshotTimeout`.
pub(crate) const CSI_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);
/// The default of `itemOperationTimeout`, for backups and restores alike.
pub(crate) const ITEM_OPERATION_TIMEOUT: Duration = Duration::from_secs(4 * 3600);

const NEEDS_BUILT_IN_STORE: &str =
    "files cannot be copied through a plugin's store; use a snapshot, or a location with a built-in provider";

/// All that is wrong with a Backup's volume fields.
pub(crate) fn validate_backup(spec: &BackupSpec) -> Vec<String> {
    let policy = spec.resource_policy.as_ref();
    let (copy_all, old_name) = (spec.default_volumes_to_fs_backup, spec.default_volumes_to_restic);
    broken([
        (
            !matches!(spec.datamover.as_str(), "" | "ark" | "velero"),
            "datamover must be empty, ark or velero: there is only the built-in one",
        ),
        (
            !spec.volume_group_snapshot_label_key.is_empty(),
            "volumeGroupSnapshotLabelKey is not supported: Ark takes no volume group snapshots",
        ),
        (
            spec.uploader_config.as_ref().is_some_and(|config| config.parallel_files_upload != 0),
            "uploaderConfig.parallelFilesUpload is not supported: a mover reads as many files at once as it has CPUs",
        ),
        (
            spec.snapshot_move_data == Some(true) && spec.snapshot_volumes == Some(false),
            "snapshotMoveData needs snapshots, but snapshotVolumes is false",
        ),
        (
            copy_all.zip(old_name).is_some_and(|(new, old)| new != old),
            "defaultVolumesToFsBackup and defaultVolumesToRestic disagree; set only the first",
        ),
        (
            policy.is_some_and(|policy| !policy.kind.eq_ignore_ascii_case("configmap") || policy.name.is_empty()),
            "resourcePolicy needs kind configmap and a name",
        ),
    ])
}

/// All that is wrong with a Restore's volume fields.
pub(crate) fn validate_restore(spec: &RestoreSpec) -> Vec<String> {
    let mut errors = broken([
        (
            spec.restore_pvs == Some(false) && !spec.overwrite_claims.is_empty(),
            "overwriteClaims restores volume data, but restorePVs is false",
        ),
        (
            spec.uploader_config.as_ref().is_some_and(|config| config.parallel_files_download != 0),
            "uploaderConfig.parallelFilesDownload is not supported: a mover writes one file at a time",
        ),
    ]);
    let is_name =
        |part: &str| !part.is_empty() && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    for claim in &spec.overwrite_claims {
        if !claim.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
            errors.push(format!("overwriteClaims: {claim:?} must be one claim's exact namespace/name"));
        }
    }
    errors
}

/// Whether a ConfigMap holds volume policies that Ark can follow.
pub(crate) fn check_policy(config_map: &serde_json::Value) -> Result<()> {
    policy::Policies::from_config_map(config_map).map(drop)
}

fn broken<const N: usize>(rules: [(bool, &str); N]) -> Vec<String> {
    rules.into_iter().filter(|(broken, _)| *broken).map(|(_, message)| message.to_owned()).collect()
}

async fn stored_volumes(backup: &StoredBackup, archive: Option<&Reader>) -> Result<Vec<Volume>> {
    if backup.foreign() { foreign::read(backup, archive).await } else { record::read(backup).await }
}

/// A warning or an error about a volume. After a cancel, errors are only its echo.
fn remark(run: &Run, subject: &Subject, outcome: Outcome, message: impl Display) {
    let volume = match subject {
        Subject::Claim { .. } => String::new(),
        Subject::PodVolume { volume, .. } => format!("volume {volume}: "),
    };
    if !run.cancel.is_cancelled() {
        run.report.item(&subject.key(), outcome, format!("{volume}{message}"));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn fields_that_would_be_ignored_are_refused_by_name() {
        assert!(
            validate_backup(&from_value(json!({"datamover": "velero", "snapshotMoveData": true})).unwrap()).is_empty()
        );
        let spec = json!({"datamover": "x", "uploaderConfig": {"parallelFilesUpload": 2}, "resourcePolicy": {"kind": "Secret"}});
        let errors = validate_backup(&from_value(spec).unwrap());
        let named: Vec<_> = errors.iter().filter_map(|error| error.split(' ').next()).collect();
        assert_eq!(named, ["datamover", "uploaderConfig.parallelFilesUpload", "resourcePolicy"]);
    }

    #[test]
    fn claims_are_overwritten_only_by_exact_name() {
        let spec = from_value(json!({"overwriteClaims": ["shop/data-0", "shop/*", "data", "/data"]})).unwrap();
        assert_eq!(validate_restore(&spec).len(), 3);
    }
}
