//! The volumes of backups that Velero and early Ark releases wrote, in Ark's own terms.
//!
//! Whatever they saved and Ark cannot read becomes [`VolumeData::Unusable`], so that a restore names it. The
//! records are read as raw JSON, since their shapes differ from release to release.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use super::volume_list::{CsiSnapshot, DiskSnapshot, Files, VolumeData, VolumeKey, VolumeRecord};
use crate::api::labels::annotation;
use crate::archive::{ItemKey, Reader};
use crate::json::{self, list, text};
use crate::kinds::{PODS, PVCS, PVS};
use crate::store::StoredBackup;
use crate::threads::blocking;
use crate::volume::workload::is_tied_to;

/// Before Velero 1.1, a pod's annotations held the IDs of its restic snapshots.
const SNAPSHOT_ANNOTATIONS: [&str; 2] = ["snapshot.ark.heptio.com/", "snapshot.velero.io/"];
/// Annotation on an archived PVC: the VolumeSnapshot that the backup took of it.
const SNAPSHOT_NAME: &str = "velero.io/volume-snapshot-name";
const HANDLE_UNKNOWN: &str = "as a CSI snapshot whose handle was not recorded";
const CONTENTS: &str = "volumesnapshotcontents.snapshot.storage.k8s.io";
const DATA_UPLOADS: &str = "datauploads.velero.io";

/// Without the archive, only what the files beside it say is found.
pub(super) async fn read(backup: &StoredBackup, archive: Option<&Reader>) -> Result<Vec<VolumeRecord>> {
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
            // Only the archive says which PVC a disk belonged to.
            volumes.extend(disks.into_iter().map(|(volume, data)| (VolumeKey::pvc("", &volume), data)));
        }
        volumes.extend(list(&infos, "").iter().filter_map(csi_snapshot));
        if let Some(archive) = &archive {
            add_contents(archive, &mut volumes)?;
        }
        for copy in list(&copies, "") {
            let Some(data) = file_copy(copy) else { continue };
            let key = copy_key(copy, archive.as_ref())?;
            // Old releases copied a shared PVC once for each pod; one good copy is enough.
            if !matches!(volumes.get(&key), Some(VolumeData::Files(_))) {
                volumes.insert(key, data);
            }
        }
        Ok(volumes.into_iter().map(|(key, data)| VolumeRecord::new(key, data)).collect())
    })
    .await
}

async fn side_file(backup: &StoredBackup, suffix: &str) -> Result<Value> {
    let Some(bytes) = backup.read_foreign(suffix).await? else { return Ok(Value::Null) };
    serde_json::from_slice(&bytes).with_context(|| format!("the backup's {suffix} cannot be read"))
}

fn unusable(how: &str) -> VolumeData {
    VolumeData::Unusable { reason: format!("it was saved {how}, which Ark cannot read; restore it with Velero") }
}

/// By PersistentVolume. Ark 0.9 listed them in the Backup's status, and later releases in a file of their own.
fn disk_snapshots(file: &Value, record: &Value) -> BTreeMap<String, VolumeData> {
    let read = |disk: &Value, [id, volume_type, zone, iops]: [&str; 4]| match text(disk, id) {
        "" => VolumeData::Unusable { reason: "its backup failed: its disk snapshot was not taken".to_owned() },
        id => VolumeData::DiskSnapshot(DiskSnapshot {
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

fn files(uploader: &str, namespace: &str, snapshot: &str, bytes: u64) -> Files {
    Files { repository: format!("{uploader}/{namespace}"), snapshot: snapshot.to_owned(), bytes, ..Files::default() }
}

/// Reads a PodVolumeBackup. `None` for a volume that was empty.
fn file_copy(copy: &Value) -> Option<VolumeData> {
    let uploader = Some(text(copy, "spec/uploaderType")).filter(|uploader| !uploader.is_empty());
    uploaded(copy, uploader.unwrap_or("restic"), text(copy, "spec/pod/namespace"), false)
}

/// Reads the DataUpload of a PVC. `None` for a volume that was empty.
fn moved_snapshot(upload: Option<Value>, pvc: &Value) -> Option<VolumeData> {
    let Some(upload) = upload else {
        return Some(VolumeData::Unusable { reason: "the backup lacks the DataUpload that moved its snapshot".into() });
    };
    match text(&upload, "spec/datamover") {
        "" | "velero" => uploaded(&upload, "kopia", json::namespace(pvc), text(pvc, "spec/volumeMode") == "Block"),
        mover => Some(unusable(&format!("by the data mover {mover}"))),
    }
}

/// A PodVolumeBackup and a DataUpload have the same status.
fn uploaded(request: &Value, uploader: &str, namespace: &str, is_block: bool) -> Option<VolumeData> {
    let snapshot = text(request, "status/snapshotID");
    match (text(request, "status/phase"), uploader) {
        ("Completed", _) if snapshot.is_empty() => None,
        ("Completed", "restic" | "kopia") => {
            let bytes = request["status"]["progress"]["totalBytes"].as_u64().unwrap_or_default();
            Some(VolumeData::Files(Files { is_block, ..files(uploader, namespace, snapshot, bytes) }))
        }
        ("Completed", uploader) => Some(unusable(&format!("with {uploader}"))),
        _ => Some(VolumeData::Unusable { reason: format!("its backup failed: {}", text(request, "status/message")) }),
    }
}

fn copy_key(copy: &Value, archive: Option<&Reader>) -> Result<VolumeKey> {
    let (namespace, pod) = (text(copy, "spec/pod/namespace"), text(copy, "spec/pod/name"));
    let volume = text(copy, "spec/volume");
    Ok(match (get(archive, &ItemKey::new(PODS, namespace, pod))?, annotation(copy, "ark.heptio.com/pvc-name")) {
        (Some(pod), _) => key_in(&pod, volume),
        (None, Some(pvc)) => VolumeKey::pvc(namespace, pvc),
        (None, None) => VolumeKey::pod_volume(namespace, pod, volume),
    })
}

fn key_in(pod: &Value, volume: &str) -> VolumeKey {
    let found = list(pod, "spec/volumes").iter().find(|found| found["name"] == volume);
    match found.and_then(|found| found["persistentVolumeClaim"]["claimName"].as_str()) {
        Some(pvc) => VolumeKey::pvc(json::namespace(pod), pvc),
        None => VolumeKey::pod_volume(json::namespace(pod), json::name(pod), volume),
    }
}

fn csi_snapshot(info: &Value) -> Option<(VolumeKey, VolumeData)> {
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
    Some((VolumeKey::pvc(text(info, "pvcNamespace"), text(info, "pvcName")), VolumeData::CsiSnapshot(snapshot)))
}

/// Only the archived VolumeSnapshotContents name a snapshot's class, Secret and node, and before Velero 1.13 its handle.
fn add_contents(archive: &Reader, volumes: &mut BTreeMap<VolumeKey, VolumeData>) -> Result<()> {
    let (mut by_handle, mut by_name) = (BTreeMap::new(), BTreeMap::new());
    for content in objects(archive, CONTENTS) {
        let content = content?;
        let snapshot = CsiSnapshot {
            driver: text(&content, "spec/driver").to_owned(),
            handle: text(&content, "status/snapshotHandle").to_owned(),
            class: text(&content, "spec/volumeSnapshotClassName").to_owned(),
            restore_size: content["status"]["restoreSize"].as_u64().unwrap_or_default(),
            volume_mode: text(&content, "spec/sourceVolumeMode").to_owned(),
            ..CsiSnapshot::default()
        };
        let snapshot = snapshot.reached_as(json::typed(&content["metadata"])?);
        let name = ["namespace", "name"].map(|field| text(&content["spec"]["volumeSnapshotRef"], field).to_owned());
        if !snapshot.handle.is_empty() {
            by_handle.insert(snapshot.handle.clone(), snapshot.clone());
            by_name.insert(name, snapshot);
        }
    }
    for (key, data) in volumes {
        let found = match &*data {
            VolumeData::CsiSnapshot(known) => by_handle
                .get(&known.handle)
                .map(|found| CsiSnapshot { restore_size: found.restore_size.max(known.restore_size), ..found.clone() }),
            data if *data == unusable(HANDLE_UNKNOWN) => {
                let pvc = get(Some(archive), &key.item())?.unwrap_or_default();
                let name = annotation(&pvc, SNAPSHOT_NAME).unwrap_or_default();
                by_name.get(&[key.namespace(), name].map(str::to_owned)).cloned()
            }
            _ => None,
        };
        if let Some(mut snapshot) = found {
            if !snapshot.node.is_empty() {
                let pvc = get(Some(archive), &key.item())?.unwrap_or_default();
                let pv = get(Some(archive), &ItemKey::new(PVS, "", text(&pvc, "spec/volumeName")))?;
                snapshot.is_node_local =
                    pv.is_some_and(|pv| json::typed(&pv).is_ok_and(|pv| is_tied_to(&pv, &snapshot.node)));
            }
            *data = VolumeData::CsiSnapshot(snapshot);
        }
    }
    Ok(())
}

/// What only the archived objects tell. The files beside the archive override it.
fn from_archive(archive: &Reader, disks: &BTreeMap<String, VolumeData>) -> Result<Vec<(VolumeKey, VolumeData)>> {
    let mut found = Vec::new();
    for pvc in objects(archive, PVCS) {
        let pvc = pvc?;
        if let Some(data) = disks.get(text(&pvc, "spec/volumeName")) {
            found.push((VolumeKey::pvc(json::namespace(&pvc), json::name(&pvc)), data.clone()));
            continue;
        }
        if let Some(upload) = annotation(&pvc, "velero.io/data-upload-name") {
            let (namespace, name) = upload.split_once('/').unwrap_or_default();
            let data = moved_snapshot(get(Some(archive), &ItemKey::new(DATA_UPLOADS, namespace, name))?, &pvc);
            found.extend(data.map(|data| (VolumeKey::pvc(json::namespace(&pvc), json::name(&pvc)), data)));
            continue;
        }
        let how = if annotation(&pvc, SNAPSHOT_NAME).is_some() {
            HANDLE_UNKNOWN
        } else {
            continue;
        };
        found.push((VolumeKey::pvc(json::namespace(&pvc), json::name(&pvc)), unusable(how)));
    }
    for pod in objects(archive, PODS) {
        let pod = pod?;
        for (key, id) in pod["metadata"]["annotations"].as_object().into_iter().flatten() {
            let volume = SNAPSHOT_ANNOTATIONS.iter().find_map(|prefix| key.strip_prefix(prefix));
            if let (Some(volume), Some(id)) = (volume, id.as_str().filter(|id| !id.is_empty())) {
                found.push((key_in(&pod, volume), VolumeData::Files(files("restic", json::namespace(&pod), id, 0))));
            }
        }
    }
    Ok(found)
}

fn objects(archive: &Reader, resource: &str) -> impl Iterator<Item = Result<Value>> + use<> {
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
    use crate::archive::Entry;
    use crate::archive::tests::reader_of;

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
    fn a_snapshot_from_a_nodes_own_sidecar_stays_there_only_if_its_volume_did() {
        let only_node = |topology: &str| {
            let entry = |resource, namespace, name, mut object: Value| {
                object["metadata"]["name"] = json!(name);
                object["metadata"]["namespace"] = json!(namespace);
                Entry { key: ItemKey::new(resource, namespace, name), json: object.to_string().into() }
            };
            let term = json!({"matchExpressions": [{"key": topology, "operator": "In", "values": ["a"]}]});
            let content = json!({
                "apiVersion": "snapshot.storage.k8s.io/v1", "metadata": {"labels": {CsiSnapshot::NODE_LABEL: "worker"}},
                "status": {"snapshotHandle": "h"},
            });
            let pv = json!({"apiVersion": "v1", "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
            let archive = reader_of(&[
                entry(CONTENTS, "", "content", content),
                entry(PVCS, "shop", "data", json!({"apiVersion": "v1", "spec": {"volumeName": "disk"}})),
                entry(PVS, "", "disk", pv),
            ]);
            let known = VolumeData::CsiSnapshot(CsiSnapshot { handle: "h".into(), ..CsiSnapshot::default() });
            let mut volumes = BTreeMap::from([(VolumeKey::pvc("shop", "data"), known)]);
            add_contents(&archive, &mut volumes).unwrap();
            let Some((_, VolumeData::CsiSnapshot(found))) = volumes.pop_first() else { panic!("it is no snapshot") };
            found.only_node().map(str::to_owned)
        };
        assert_eq!([only_node("openebs.io/nodeid"), only_node("example.com/zone")], [Some("worker".into()), None]);
    }

    #[test]
    fn only_a_completed_copy_by_a_known_uploader_is_readable() {
        let copy = |uploader: &str, phase: &str, id: &str| {
            let spec = json!({"uploaderType": uploader, "pod": {"namespace": "shop"}});
            file_copy(&json!({"spec": spec, "status": {"phase": phase, "snapshotID": id}}))
        };
        assert_eq!(copy("", "Completed", "35637e71"), Some(VolumeData::Files(files("restic", "shop", "35637e71", 0))));
        assert_eq!(copy("kopia", "Completed", "104e"), Some(VolumeData::Files(files("kopia", "shop", "104e", 0))));
        assert_eq!(copy("other", "Completed", "104e"), Some(unusable("with other")));
        assert_eq!(copy("kopia", "Completed", ""), None);
        assert!(matches!(copy("restic", "Failed", ""), Some(VolumeData::Unusable { .. })));
    }
}
