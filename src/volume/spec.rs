//! The volume fields of Backups and Restores: their defaults and their validation.

use super::repository::path_names;
use crate::api::{BackupSpec, Duration, RestoreSpec, labels};
use crate::filter::validate_labels;

/// The default of `csiSnapshotTimeout`.
pub(crate) const CSI_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(600);
/// The default of `itemOperationTimeout`, for backups and restores alike.
pub(crate) const ITEM_OPERATION_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
/// The fields of a Restore that mean something when it is only of chosen files.
const WITH_FILES: &[&str] = &[
    "files",
    "backupName",
    "scheduleName",
    "namespaceMapping",
    "itemOperationTimeout",
    "uploaderConfig",
    "dryRun",
    "salvage",
    "allowUnsigned",
    "job",
    "cancel",
];

/// All that is wrong with a Backup's volume fields.
pub(crate) fn validate_backup(spec: &BackupSpec) -> Vec<String> {
    let (policy, group_key) = (spec.resource_policy.as_ref(), spec.volume_group_snapshot_label_key.as_str());
    let (copy_all, old_name) = (spec.default_volumes_to_fs_backup, spec.default_volumes_to_restic);
    broken([
        (
            !matches!(spec.datamover.as_str(), "" | "ark" | "velero"),
            "datamover must be empty, ark or velero: there is only the built-in one",
        ),
        (
            !group_key.is_empty() && !validate_labels(&labels::map([(group_key, "")])).is_empty(),
            "volumeGroupSnapshotLabelKey must be a label key, such as example.com/group",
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
    for pvc in &spec.overwrite_claims {
        if parse_pvc(pvc).is_none() {
            errors.push(format!("overwriteClaims: {pvc:?} must be one PVC's exact namespace/name"));
        }
    }
    errors.extend(spec.files.iter().filter_map(|entry| parse_file(entry).err()));
    if !spec.files.is_empty() {
        let set = serde_json::to_value(spec).unwrap_or_default();
        let others = set.as_object().into_iter().flatten().filter(|(field, _)| !WITH_FILES.contains(&field.as_str()));
        errors.extend(others.map(|(field, _)| format!("files restores nothing else, so it does not go with {field}")));
    }
    errors
}

fn parse_pvc(text: &str) -> Option<(&str, &str)> {
    let is_name =
        |part: &str| !part.is_empty() && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name))
}

/// Splits an entry of `files` into namespace, PVC and path.
pub(super) fn parse_file(entry: &str) -> Result<(&str, &str, &str), String> {
    let parts = entry.split_once(':').filter(|(_, path)| !path.is_empty() && !path.contains('\0'));
    let ((namespace, name), path) = parts
        .and_then(|(pvc, path)| Some((parse_pvc(pvc)?, path)))
        .ok_or_else(|| format!("files: {entry:?} must be namespace/claim:path, such as shop/data:uploads/logo.png"))?;
    path_names(path.as_ref()).map_err(|error| format!("files: {error}"))?;
    Ok((namespace, name, path))
}

fn broken<const N: usize>(rules: [(bool, &str); N]) -> Vec<String> {
    rules.into_iter().filter(|(broken, _)| *broken).map(|(_, message)| message.to_owned()).collect()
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
    fn chosen_files_name_a_pvc_and_a_path_in_it_and_go_with_no_filter() {
        assert_eq!(parse_file("shop/data:/a:b, c"), Ok(("shop", "data", "/a:b, c")));
        let files = ["shop/data:.", "shop/data", "shop/data:", "data:a", "shop/data:a/../b"];
        let spec = json!({"files": files, "dryRun": true, "includedNamespaces": ["shop"]});
        let errors = validate_restore(&from_value(spec).unwrap());
        assert!(errors.len() == 5 && errors[4].ends_with("includedNamespaces"), "{errors:?}");
    }

    #[test]
    fn pvcs_are_overwritten_only_by_exact_name() {
        let spec = from_value(json!({"overwriteClaims": ["shop/data-0", "shop/*", "data", "/data"]})).unwrap();
        assert_eq!(validate_restore(&spec).len(), 3);
    }
}
