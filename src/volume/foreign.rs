//! The volumes of backups that Velero and early Ark releases wrote, in Ark's own terms.
//!
//! Whatever they saved and Ark cannot read becomes [`Data::Unusable`], so that a restore names it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use super::DiskSnapshot;
use super::record::{CsiSnapshot, Data, Files, Subject, Volume};
use crate::api::labels::annotation;
use crate::archive::{ItemKey, Reader};
use crate::json::{self, list, text};
use crate::kinds::{CLAIMS, PODS};
use crate::store::StoredBackup;
use crate::threads::blocking;

/// Before Velero 1.1, a pod's annotations held the IDs of its restic snapshots.
const SNAPSHOT_ANNOTATIONS: [&str; 2] = ["snapshot.ark.heptio.com/", "snapshot.velero.io/"];

/// Without the archive, only what the files beside it say is found.
pub(super) async fn read(backup: &StoredBackup, archive: Option<&Reader>) -> Result<Vec<Volume>> {
    let copies = side_file(backup, "podvolumebackups.json.gz").await?;
    let infos = side_file(backup, "volumeinfo.json.gz").await?;
    let native = side_file(backup, "volumesnapshots.json.gz").await?;
    let disks = disk_snapshots(&native, backup.foreign_record().unwrap_or(&Value::Null));
    let archive = archive.cloned();
    blocking(move || {
        let mut volumes = BTreeMap::new();
        if let Some(archive) = &archive {
            volumes.extend(from_archive(archive, &disks)?);
        } else {
            // Only the archive says which claim a disk belonged to.
            volumes.extend(disks.into_iter().map(|(volume, data)| (Subject::claim("", &volume), data)));
        }
        volumes.extend(list(&infos, "").iter().filter_map(csi_snapshot));
        for copy in list(&copies, "") {
            let Some(data) = file_copy(copy) else { continue };
            let subject = copy_subject(copy, archive.as_ref())?;
            // Old releases copied a shared claim once for each pod; one good copy is enough.
            if !matches!(volumes.get(&subject), Some(Data::Files(_))) {
                volumes.insert(subject, data);
            }
        }
        Ok(volumes.into_iter().map(|(subject, data)| Volume { subject, data }).collect())
    })
    .await
}

async fn side_file(backup: &StoredBackup, suffix: &str) -> Result<Value> {
    let Some(bytes) = backup.read_foreign(suffix).await? else { return Ok(Value::Null) };
    serde_json::from_slice(&bytes).with_context(|| format!("the backup's {suffix} cannot be read"))
}

fn unusable(how: &str) -> Data {
    Data::Unusable { reason: format!("it was saved {how}, which Ark cannot read; restore it with Velero") }
}

/// By PersistentVolume. Ark 0.9 listed them in the Backup's status, and later releases in a file of their own.
fn disk_snapshots(file: &Value, record: &Value) -> BTreeMap<String, Data> {
    let read = |disk: &Value, [id, volume_type, zone, iops]: [&str; 4]| match text(disk, id) {
        "" => Data::Unusable { reason: "its backup failed: its disk snapshot was not taken".to_owned() },
        id => Data::DiskSnapshot(DiskSnapshot {
            location: text(disk, "spec/location").to_owned(),
            provider: String::new(),
            snapshot_id: id.to_owned(),
            volume_type: text(disk, volume_type).to_owned(),
            zone: text(disk, zone).to_owned(),
            iops: json::at(disk, iops).as_i64().unwrap_or_default(),
        }),
    };
    let oldest = record["status"]["volumeBackups"].as_object().into_iter().flatten();
    let oldest =
        oldest.map(|(name, disk)| (name.clone(), read(disk, ["snapshotID", "type", "availabilityZone", "iops"])));
    let fields = ["status/providerSnapshotID", "spec/volumeType", "spec/volumeAZ", "spec/volumeIOPS"];
    let later =
        list(file, "").iter().map(|disk| (text(disk, "spec/persistentVolumeName").to_owned(), read(disk, fields)));
    oldest.chain(later).collect()
}

fn restic(namespace: &str, snapshot: &str, bytes: u64) -> Data {
    let (repository, snapshot) = (format!("restic/{namespace}"), snapshot.to_owned());
    Data::Files(Files { repository, snapshot, bytes, ..Files::default() })
}

/// `None` for a volume that was empty.
fn file_copy(copy: &Value) -> Option<Data> {
    let snapshot = text(copy, "status/snapshotID");
    match (text(copy, "status/phase"), text(copy, "spec/uploaderType")) {
        ("Completed", _) if snapshot.is_empty() => None,
        ("Completed", "" | "restic") => {
            let bytes = copy["status"]["progress"]["totalBytes"].as_u64().unwrap_or_default();
            Some(restic(text(copy, "spec/pod/namespace"), snapshot, bytes))
        }
        ("Completed", uploader) => Some(unusable(&format!("with {uploader}"))),
        _ => Some(Data::Unusable { reason: format!("its backup failed: {}", text(copy, "status/message")) }),
    }
}

fn copy_subject(copy: &Value, archive: Option<&Reader>) -> Result<Subject> {
    let (namespace, pod) = (text(copy, "spec/pod/namespace"), text(copy, "spec/pod/name"));
    let volume = text(copy, "spec/volume");
    Ok(match (get(archive, &ItemKey::new(PODS, namespace, pod))?, annotation(copy, "ark.heptio.com/pvc-name")) {
        (Some(pod), _) => subject_in(&pod, volume),
        (None, Some(claim)) => Subject::claim(namespace, claim),
        (None, None) => Subject::pod_volume(namespace, pod, volume),
    })
}

fn subject_in(pod: &Value, volume: &str) -> Subject {
    let found = list(pod, "spec/volumes").iter().find(|found| found["name"] == volume);
    match found.and_then(|found| found["persistentVolumeClaim"]["claimName"].as_str()) {
        Some(claim) => Subject::claim(json::namespace(pod), claim),
        None => Subject::pod_volume(json::namespace(pod), json::name(pod), volume),
    }
}

fn csi_snapshot(info: &Value) -> Option<(Subject, Data)> {
    let handle = text(info, "csiSnapshotInfo/snapshotHandle");
    if info["backupMethod"] != "CSISnapshot" || info["snapshotDataMoved"] == true || handle.is_empty() {
        return None;
    }
    let snapshot = CsiSnapshot {
        driver: text(info, "csiSnapshotInfo/driver").to_owned(),
        handle: handle.to_owned(),
        restore_size: info["csiSnapshotInfo"]["size"].as_u64().unwrap_or_default(),
        ..CsiSnapshot::default()
    };
    Some((Subject::claim(text(info, "pvcNamespace"), text(info, "pvcName")), Data::CsiSnapshot(snapshot)))
}

/// What only the archived objects tell. The files beside the archive override it.
fn from_archive(archive: &Reader, disks: &BTreeMap<String, Data>) -> Result<Vec<(Subject, Data)>> {
    let mut found = Vec::new();
    for claim in objects(archive, CLAIMS) {
        let claim = claim?;
        if let Some(data) = disks.get(text(&claim, "spec/volumeName")) {
            found.push((Subject::claim(json::namespace(&claim), json::name(&claim)), data.clone()));
            continue;
        }
        let how = if annotation(&claim, "velero.io/data-upload-name").is_some() {
            "by Velero's data mover with kopia"
        } else if annotation(&claim, "velero.io/volume-snapshot-name").is_some() {
            "as a CSI snapshot whose handle was not recorded"
        } else {
            continue;
        };
        found.push((Subject::claim(json::namespace(&claim), json::name(&claim)), unusable(how)));
    }
    for pod in objects(archive, PODS) {
        let pod = pod?;
        for (key, id) in pod["metadata"]["annotations"].as_object().into_iter().flatten() {
            let volume = SNAPSHOT_ANNOTATIONS.iter().find_map(|prefix| key.strip_prefix(prefix));
            if let (Some(volume), Some(id)) = (volume, id.as_str().filter(|id| !id.is_empty())) {
                found.push((subject_in(&pod, volume), restic(json::namespace(&pod), id, 0)));
            }
        }
    }
    Ok(found)
}

pub(super) fn objects(archive: &Reader, resource: &str) -> impl Iterator<Item = Result<Value>> + use<> {
    archive.entries(resource).map(|entry| Ok(crate::json::parse(&entry?.json)?))
}

fn get(archive: Option<&Reader>, key: &ItemKey) -> Result<Option<Value>> {
    let entry = archive.map(|archive| archive.get(key)).transpose()?.flatten();
    Ok(entry.map(|entry| crate::json::parse(&entry.json)).transpose()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn disk_snapshots_are_read_in_both_forms() {
        let old = json!({"pv-a": {"snapshotID": "s-1", "type": "io1", "availabilityZone": "z", "iops": 100}});
        let spec =
            |name| json!({"persistentVolumeName": name, "location": "east", "volumeType": "gp3", "volumeAZ": "y"});
        let new = json!([{"spec": spec("pv-b"), "status": {"providerSnapshotID": "s-2"}}, {"spec": spec("pv-c")}]);
        let found = json!(disk_snapshots(&new, &json!({"status": {"volumeBackups": old}})));
        let fields = |name: &str| ["location", "snapshotId", "volumeType", "zone", "iops"].map(|at| &found[name][at]);
        assert_eq!(
            json!([fields("pv-a"), fields("pv-b")]),
            json!([["", "s-1", "io1", "z", 100], ["east", "s-2", "gp3", "y", 0]])
        );
        assert_eq!(found["pv-c"]["method"], "unusable");
    }

    #[test]
    fn only_a_completed_restic_copy_is_readable() {
        let copy = |uploader: &str, phase: &str, id: &str| {
            let spec = json!({"uploaderType": uploader, "pod": {"namespace": "shop"}});
            file_copy(&json!({"spec": spec, "status": {"phase": phase, "snapshotID": id}}))
        };
        assert_eq!(copy("", "Completed", "35637e71"), Some(restic("shop", "35637e71", 0)));
        assert_eq!(copy("kopia", "Completed", "104e"), Some(unusable("with kopia")));
        assert_eq!(copy("kopia", "Completed", ""), None);
        assert!(matches!(copy("restic", "Failed", ""), Some(Data::Unusable { .. })));
    }
}
