//! CSI snapshots, against the stand-in driver.

use super::snapshotter::{Driver, SNAPSHOTS};
use super::*;

#[test]
fn node_a_snapshot_falls_between_the_hooks_outlives_its_namespace_and_goes_with_its_backup() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let ((driver, _running), ns) = (Driver::start(lab), lab.namespace("csi"));
    let folder = driver.claim(&ns, "data");
    lab.command("chmod", "777").arg(&folder).ok();
    // The pod names the claim, but reaches its folder through hostPath: there is no driver to mount it.
    let mut app = pod(&ns, "app", json!([{"name": "disk", "hostPath": {"path": folder}}]));
    app["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}));
    app["metadata"]["annotations"] = json!({
        "pre.hook.backup.velero.io/command": r#"["sh", "-c", "printf frozen >/disk/state"]"#,
        "post.hook.backup.velero.io/command": r#"["sh", "-c", "printf thawed >/disk/state"]"#,
    });
    lab.create(app);
    lab.wait_condition("pods", &ns, "app", "Ready");
    ark.create("VolumeSnapshotLocation", "disks", json!({"provider": "csi", "config": {&driver.name: driver.name}}));

    let backup = ark.backup(
        "snap",
        json!({"includedNamespaces": [ns], "volumeSnapshotLocations": ["disks"], "snapshotMoveData": false}),
    );
    assert_phase(&backup, "Completed");
    assert_eq!(backup["status"]["volumes"], json!({"csiSnapshotsAttempted": 1, "csiSnapshotsCompleted": 1}));
    assert_eq!(read(folder.join("state")), "thawed");
    assert_eq!(lab.list(SNAPSHOTS, &ns), Vec::<Value>::new());
    lab.delete_namespace(&ns);

    let copy = unique("copy");
    let restore = json!({"backupName": "snap", "excludedResources": ["pods"], "namespaceMapping": {&ns: copy}});
    assert_phase(&ark.restore("snap", restore), "Completed");
    assert_eq!(read(folder_of(lab, &copy, "data").join("state")), "frozen");
    assert_eq!(lab.list(SNAPSHOTS, &copy), Vec::<Value>::new());

    ark.cli("backup verify snap").ok();
    let (snapshot, aside) = (driver.snapshots().remove(0), lab.scratch());
    fs::rename(&snapshot, &aside).unwrap();
    ark.cli("backup verify snap").fails().says("no longer has snapshot");
    fs::rename(&aside, &snapshot).unwrap();
    ark.cli("backup delete snap --confirm").ok();
    lab.wait_gone("backups", &ark.ns, "snap");
    assert_eq!(driver.snapshots(), Vec::<PathBuf>::new());
    wait_until("the contents to be gone", || driver.contents().is_empty());
}

#[test]
fn node_a_moved_snapshot_leaves_only_its_files_in_the_repository() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let ((driver, _running), ns) = (Driver::start(lab), lab.namespace("moved"));
    fs::write(driver.claim(&ns, "data").join("ledger"), "moved").unwrap();

    assert_phase(&ark.backup("moved", json!({"includedNamespaces": [ns]})), "Completed");
    ark.cli("backup describe moved").ok().says("MovedSnapshot, since its driver has a VolumeSnapshotClass");
    ark.cli(&format!("backup create direct --include-namespaces {ns} --store")).arg(ark.bucket.url()).ok();
    let repository = format!("plugins/ark/restic/{ns}");
    assert_eq!(
        restic(&ark, &repository, "static-passw0rd", "dump --path /claims/data latest /ledger").ok().stdout,
        "moved"
    );
    wait_until("the snapshot and its clone to be gone", || {
        driver.snapshots().is_empty() && lab.list(CLAIMS, &ns).len() == 1
    });
    assert_no_helpers(&ark, &ns);
}

#[test]
fn a_driver_that_does_not_answer_is_an_error_and_leaves_no_snapshot_behind() {
    let lab = Lab::shared();
    let (ark, (driver, running), ns) = (lab.ark(), Driver::start(lab), lab.namespace("mute"));
    driver.claim(&ns, "data");
    drop(running);
    let backup = ark.backup("mute", json!({"includedNamespaces": [ns], "csiSnapshotTimeout": "1s"}));
    assert_phase(&backup, "PartiallyFailed");
    assert_problem(&backup, &[&format!("{ns}/data"), "--csi-snapshot-timeout"]);
    assert_eq!(lab.list(SNAPSHOTS, &ns), Vec::<Value>::new());
}
