//! Native disk snapshots.

use std::fs;

use super::*;

impl Fixture {
    /// A bound PVC on a volume of the example's block store, or of another.
    fn add_pvc(&self, name: &str, source: Value) {
        let volume = unique("disk");
        let mut spec =
            json!({"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": ""});
        json_patch::merge(&mut spec, &source);
        spec["claimRef"] = json!({"namespace": self.ns, "name": name});
        self.lab.create(
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec}),
        );
        self.lab.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": self.ns},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "storageClassName": "", "volumeName": volume,
                "resources": {"requests": {"storage": "1Mi"}},
            },
        }));
        self.volume_of(&self.ns, name);
    }

    fn volume_of(&self, namespace: &str, pvc: &str) -> Value {
        let pvc = self.lab.wait_for("persistentvolumeclaims", namespace, pvc, |pvc| phase(pvc) == "Bound");
        self.lab.get("persistentvolumes", "", pvc["spec"]["volumeName"].as_str().unwrap())
    }

    fn with_a_disk() -> Self {
        let fixture = Self::new();
        let location = json!({"provider": "example.com/files", "config": {"root": fixture.data}});
        fixture.ark.create("VolumeSnapshotLocation", "files", location);
        fs::write(fixture.data.join("original"), "as saved").unwrap();
        fixture.add_pvc("data", json!({"csi": {"driver": "files.example.com", "volumeHandle": "original"}}));
        fixture
    }
}

#[test]
fn a_disk_is_snapshotted_restored_into_a_new_volume_and_released() {
    let fixture = Fixture::with_a_disk();
    fixture.add_pvc("elsewhere", json!({"hostPath": {"path": "/nowhere"}}));
    fixture.runner("backup", "b", json!({"defaultVolumesToFsBackup": false})).ok();
    let status = &fixture.ark.get("backups", "b")["status"]["volumes"];
    assert_eq!((&status["diskSnapshotsCompleted"], &status["claimsWithoutData"]), (&json!(1), &json!(1)), "{status}");
    fs::write(fixture.data.join("original"), "changed since").unwrap();

    fixture.restore_runner("preview", "b", json!({"dryRun": true})).1.ok();
    assert_eq!(fixture.files("disk-"), [""; 0]);
    let (copy, restore) = fixture.restore_runner("r", "b", json!({}));
    restore.ok();
    let volume = fixture.volume_of(&copy, "data");
    let disk = volume["spec"]["csi"]["volumeHandle"].as_str().unwrap();
    assert_eq!(fs::read_to_string(fixture.data.join(disk)).unwrap(), "as saved");
    assert_eq!(fixture.volume_of(&fixture.ns, "data")["spec"]["csi"]["volumeHandle"], "original");
    fixture.runner("restore", "again", json!({"backupName": "b", "namespaceMapping": {&fixture.ns: copy}})).ok();
    assert_eq!(fixture.files("disk-"), [disk]);

    // Without the plugin, a PVC is not restored empty and a backup is not deleted over its snapshot.
    let (bare, restore) = fixture.restore_runner("bare", "b", json!({}));
    restore.env("ARK_PLUGIN_DIR", "/nowhere").fails().says("no VolumeSnapshotter plugin example.com/files");
    assert!(fixture.lab.find("persistentvolumeclaims", &bare, "data").is_none());
    let delete = |name| fixture.runner("delete", name, json!({"backupName": "b"}));
    delete("first").env("ARK_PLUGIN_DIR", "/nowhere").fails().says("cannot delete disk snapshot");
    assert_eq!(fixture.files("snapshot-").len(), 1);
    delete("second").ok();
    assert_eq!((fixture.files("snapshot-").len(), fixture.ark.bucket.data_keys().len()), (0, 0));
}

#[test]
fn a_snapshot_that_was_not_taken_is_an_error_unless_none_was_wanted() {
    let fixture = Fixture::with_a_disk();
    fixture.runner("backup", "off", json!({"snapshotVolumes": false})).ok();
    fixture.runner("backup", "no-volume", json!({"includeClusterResources": false})).fails().says("leaves out");
    fs::remove_file(fixture.data.join("original")).unwrap();
    fixture
        .runner("backup", "gone", json!({"snapshotMoveData": false}))
        .fails()
        .says("its data was not saved: plugin example.com/files");
    assert_eq!(phase(&fixture.ark.get("backups", "gone")), "PartiallyFailed");
    assert_eq!(fixture.files("snapshot-"), [""; 0]);
}

#[test]
fn the_snapshots_of_a_backup_whose_record_is_damaged_go_with_it() {
    let fixture = Fixture::with_a_disk();
    for name in ["listed", "unlisted"] {
        fixture.runner("backup", name, json!({"snapshotMoveData": false})).ok();
        fixture.ark.bucket.put(&format!("plugins/ark/backups/{name}/backup.json"), "damaged");
    }
    fixture.lab.delete("backups.ark.heptio.com", &fixture.ark.ns, "unlisted");
    for (name, left) in [("listed", 1), ("unlisted", 0)] {
        let delete = || fixture.runner("delete", &unique("delete"), json!({"backupName": name}));
        delete().env("ARK_PLUGIN_DIR", "/nowhere").fails().says("cannot delete disk snapshot");
        delete().ok();
        assert_eq!(fixture.files("snapshot-").len(), left);
    }
    assert_eq!(fixture.ark.bucket.data_keys(), [""; 0]);
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut file = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut file, content).unwrap();
    file.finish().unwrap()
}

#[test]
fn the_native_snapshots_of_velero_and_early_ark_are_restored() {
    let fixture = Fixture::with_a_disk();
    let (pvc, volume) =
        (fixture.lab.get("persistentvolumeclaims", &fixture.ns, "data"), fixture.volume_of(&fixture.ns, "data"));
    let name = volume["metadata"]["name"].as_str().unwrap();
    let mut archive = tar::Builder::new(Vec::new());
    for (path, object) in [
        (format!("resources/persistentvolumeclaims/namespaces/{}/data.json", fixture.ns), &pvc),
        (format!("resources/persistentvolumes/cluster/{name}.json"), &volume),
    ] {
        let (mut header, json) = (tar::Header::new_gnu(), object.to_string());
        header.set_size(json.len() as u64);
        archive.append_data(&mut header, path, json.as_bytes()).unwrap();
    }
    let archive = gzip(&archive.into_inner().unwrap());
    let put = |folder: &str, backup: &str, program: &str, mut status: Value| {
        (status["phase"], status["version"]) = ("Completed".into(), 1.into());
        let record = json!({"kind": "Backup", "metadata": {"name": backup}, "spec": {}, "status": status});
        fixture.ark.bucket.put(&format!("{folder}{backup}/{program}-backup.json"), record.to_string());
        fixture.ark.bucket.put(&format!("{folder}{backup}/{backup}.tar.gz"), archive.clone());
        fs::write(fixture.data.join(format!("snapshot-{backup}")), backup).unwrap();
    };
    put("", "early", "ark", json!({"volumeBackups": {name: {"snapshotID": "snapshot-early", "type": "slow"}}}));
    put("backups/", "later", "velero", json!({}));
    let spec = json!({"persistentVolumeName": name, "location": "files", "volumeType": "fast"});
    let list = json!([{"spec": spec, "status": {"providerSnapshotID": "snapshot-later", "phase": "Completed"}}]);
    fixture.ark.bucket.put("backups/later/later-volumesnapshots.json.gz", gzip(list.to_string().as_bytes()));

    for (backup, disk_type) in [("early", "slow"), ("later", "fast")] {
        let (copy, restore) = fixture.restore_runner(backup, backup, json!({}));
        restore.ok();
        let disk = fixture.volume_of(&copy, "data")["spec"]["csi"]["volumeHandle"].as_str().unwrap().to_owned();
        assert!(disk.starts_with(disk_type), "{disk}");
        assert_eq!(fs::read_to_string(fixture.data.join(disk)).unwrap(), backup);
    }
}

#[test]
fn a_plugins_store_takes_disk_snapshots_but_no_file_copies() {
    let fixture = Fixture::with_a_disk();
    let (storage, config) = (json!({"bucket": "."}), json!({"root": fixture.data}));
    let location = json!({"provider": "example.com/folder", "objectStorage": storage, "config": config, "encryption": {"disabled": true}});
    fixture.ark.create("BackupStorageLocation", "folder", location);
    let copying = json!({"storageLocation": "folder", "defaultVolumesToFsBackup": true});
    fixture.runner("backup", "copied", copying).fails().says("files cannot be copied through a plugin's store");
    fixture
        .runner("backup", "default", json!({"storageLocation": "folder"}))
        .fails()
        .says("--snapshot-move-data=false");
    fixture.runner("delete", "default", json!({"backupName": "default"})).ok();
    fixture.runner("backup", "b", json!({"storageLocation": "folder", "snapshotMoveData": false})).ok();
    assert_eq!(fixture.files("snapshot-").len(), 1);
    fixture.runner("delete", "d", json!({"backupName": "b"})).ok();
    assert_eq!(fixture.files("snapshot-"), [""; 0]);
}
