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
    site.runner("backup", "b", json!({})).ok();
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
    assert_eq!((site.files("snapshot-").len(), site.ark.bucket.keys().len()), (0, 0));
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
