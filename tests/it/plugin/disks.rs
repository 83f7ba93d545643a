//! Native disk snapshots.

use std::fs;

use super::*;

impl Site {
    /// A bound claim on a volume of the example's block store, or of another.
    fn add_claim(&self, name: &str, source: Value) {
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

    fn volume_of(&self, namespace: &str, claim: &str) -> Value {
        let claim = self.lab.wait_for("persistentvolumeclaims", namespace, claim, |claim| phase(claim) == "Bound");
        self.lab.get("persistentvolumes", "", claim["spec"]["volumeName"].as_str().unwrap())
    }

    fn with_a_disk() -> Self {
        let site = Self::new();
        let location = json!({"provider": "example.com/files", "config": {"root": site.data}});
        site.ark.create("VolumeSnapshotLocation", "files", location);
        fs::write(site.data.join("original"), "as saved").unwrap();
        site.add_claim("data", json!({"csi": {"driver": "files.example.com", "volumeHandle": "original"}}));
        site
    }
}

#[test]
fn a_disk_is_snapshotted_restored_into_a_new_volume_and_released() {
    let site = Site::with_a_disk();
    site.add_claim("elsewhere", json!({"hostPath": {"path": "/nowhere"}}));
    site.runner("backup", "b", json!({"defaultVolumesToFsBackup": false})).ok();
    let status = &site.ark.get("backups", "b")["status"]["volumes"];
    assert_eq!((&status["diskSnapshotsCompleted"], &status["claimsWithoutData"]), (&json!(1), &json!(1)), "{status}");
    fs::write(site.data.join("original"), "changed since").unwrap();

    site.restorer("preview", "b", json!({"dryRun": true})).1.ok();
    assert_eq!(site.files("disk-"), [""; 0]);
    let (copy, restore) = site.restorer("r", "b", json!({}));
    restore.ok();
    let volume = site.volume_of(&copy, "data");
    let disk = volume["spec"]["csi"]["volumeHandle"].as_str().unwrap();
    assert_eq!(fs::read_to_string(site.data.join(disk)).unwrap(), "as saved");
    assert_eq!(site.volume_of(&site.ns, "data")["spec"]["csi"]["volumeHandle"], "original");
    site.runner("restore", "again", json!({"backupName": "b", "namespaceMapping": {&site.ns: copy}})).ok();
    assert_eq!(site.files("disk-"), [disk]);

    // Without the plugin, a claim is not restored empty and a backup is not deleted over its snapshot.
    let (bare, restore) = site.restorer("bare", "b", json!({}));
    restore.env("ARK_PLUGIN_DIR", "/nowhere").fails().says("no VolumeSnapshotter plugin example.com/files");
    assert!(site.lab.find("persistentvolumeclaims", &bare, "data").is_none());
    let delete = |name| site.runner("delete", name, json!({"backupName": "b"}));
    delete("first").env("ARK_PLUGIN_DIR", "/nowhere").fails().says("cannot delete disk snapshot");
    assert_eq!(site.files("snapshot-").len(), 1);
    delete("second").ok();
    assert_eq!((site.files("snapshot-").len(), site.ark.bucket.data_keys().len()), (0, 0));
}

#[test]
fn a_snapshot_that_was_not_taken_is_an_error_unless_none_was_wanted() {
    let site = Site::with_a_disk();
    site.runner("backup", "off", json!({"snapshotVolumes": false})).ok();
    site.runner("backup", "no-volume", json!({"includeClusterResources": false})).fails().says("leaves out");
    fs::remove_file(site.data.join("original")).unwrap();
    site.runner("backup", "gone", json!({})).fails().says("its data was not saved: plugin example.com/files");
    assert_eq!(phase(&site.ark.get("backups", "gone")), "PartiallyFailed");
    assert_eq!(site.files("snapshot-"), [""; 0]);
}

#[test]
fn the_snapshots_of_a_backup_whose_record_is_damaged_go_with_it() {
    let site = Site::with_a_disk();
    for name in ["listed", "unlisted"] {
        site.runner("backup", name, json!({})).ok();
        site.ark.bucket.put(&format!("plugins/ark/backups/{name}/backup.json"), "damaged");
    }
    site.lab.delete("backups.ark.heptio.com", &site.ark.ns, "unlisted");
    for (name, left) in [("listed", 1), ("unlisted", 0)] {
        let delete = || site.runner("delete", &unique("delete"), json!({"backupName": name}));
        delete().env("ARK_PLUGIN_DIR", "/nowhere").fails().says("cannot delete disk snapshot");
        delete().ok();
        assert_eq!(site.files("snapshot-").len(), left);
    }
    assert_eq!(site.ark.bucket.data_keys(), [""; 0]);
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut file = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut file, content).unwrap();
    file.finish().unwrap()
}

#[test]
fn the_native_snapshots_of_velero_and_early_ark_are_restored() {
    let site = Site::with_a_disk();
    let (claim, volume) = (site.lab.get("persistentvolumeclaims", &site.ns, "data"), site.volume_of(&site.ns, "data"));
    let name = volume["metadata"]["name"].as_str().unwrap();
    let mut archive = tar::Builder::new(Vec::new());
    for (path, object) in [
        (format!("resources/persistentvolumeclaims/namespaces/{}/data.json", site.ns), &claim),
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
        site.ark.bucket.put(&format!("{folder}{backup}/{program}-backup.json"), record.to_string());
        site.ark.bucket.put(&format!("{folder}{backup}/{backup}.tar.gz"), archive.clone());
        fs::write(site.data.join(format!("snapshot-{backup}")), backup).unwrap();
    };
    put("", "early", "ark", json!({"volumeBackups": {name: {"snapshotID": "snapshot-early", "type": "slow"}}}));
    put("backups/", "later", "velero", json!({}));
    let spec = json!({"persistentVolumeName": name, "location": "files", "volumeType": "fast"});
    let list = json!([{"spec": spec, "status": {"providerSnapshotID": "snapshot-later", "phase": "Completed"}}]);
    site.ark.bucket.put("backups/later/later-volumesnapshots.json.gz", gzip(list.to_string().as_bytes()));

    for (backup, disk_type) in [("early", "slow"), ("later", "fast")] {
        let (copy, restore) = site.restorer(backup, backup, json!({}));
        restore.ok();
        let disk = site.volume_of(&copy, "data")["spec"]["csi"]["volumeHandle"].as_str().unwrap().to_owned();
        assert!(disk.starts_with(disk_type), "{disk}");
        assert_eq!(fs::read_to_string(site.data.join(disk)).unwrap(), backup);
    }
}

#[test]
fn a_plugins_store_takes_disk_snapshots_but_no_file_copies() {
    let site = Site::with_a_disk();
    let (storage, config) = (json!({"bucket": "."}), json!({"root": site.data}));
    let location = json!({"provider": "example.com/folder", "objectStorage": storage, "config": config, "encryption": {"disabled": true}});
    site.ark.create("BackupStorageLocation", "folder", location);
    let copying = json!({"storageLocation": "folder", "defaultVolumesToFsBackup": true});
    site.runner("backup", "copied", copying).fails().says("files cannot be copied through a plugin's store");
    site.runner("backup", "b", json!({"storageLocation": "folder"})).ok();
    assert_eq!(site.files("snapshot-").len(), 1);
    site.runner("delete", "d", json!({"backupName": "b"})).ok();
    assert_eq!(site.files("snapshot-"), [""; 0]);
}
