//! CSI snapshots, through the real snapshot controller and sidecars.

use std::io::Write;

use flate2::write::GzEncoder;
use rustix::process::Signal;

use super::*;
use crate::csi::{CONTENTS, Fault, SNAPSHOTS};

/// Runs `work` while the driver's only snapshot is gone.
pub fn without_the_snapshot(lab: &Lab, driver: &Driver, work: impl FnOnce()) {
    let (snapshot, aside) = (driver.snapshots().remove(0), lab.scratch().join("aside"));
    fs::rename(&snapshot, &aside).unwrap();
    work();
    fs::rename(&aside, &snapshot).unwrap();
}

#[test]
fn node_csi_a_snapshot_falls_between_the_hooks_outlives_its_namespace_and_goes_with_its_backup() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (driver, ns) = (Driver::start(lab, Options { needs_secret: true, ..Options::default() }), lab.namespace("csi"));
    driver.pvc(&ns, "data", json!({}));
    start_app(lab, &ns);
    let hooks = json!({
        "pre.hook.backup.velero.io/command": r#"["sh", "-c", "printf frozen >/data/state"]"#,
        "post.hook.backup.velero.io/command": r#"["sh", "-c", "printf thawed >/data/state"]"#,
    });
    lab.patch("pods", &ns, "app", json!({"metadata": {"annotations": hooks}}));
    ark.create("VolumeSnapshotLocation", "disks", json!({"provider": "csi", "config": {&driver.name: driver.name}}));

    let spec = json!({"includedNamespaces": [ns], "volumeSnapshotLocations": ["disks"], "snapshotMoveData": false});
    let backup = ark.backup("snap", spec);
    assert_phase(&backup, "Completed");
    assert_eq!(backup["status"]["volumes"], json!({"csiSnapshotsAttempted": 1, "csiSnapshotsCompleted": 1}));
    assert_eq!(shell(lab, &ns, "app", "cat /data/state"), "thawed");
    assert_eq!(lab.list(SNAPSHOTS, &ns), Vec::<Value>::new());
    lab.delete_namespace(&ns);
    driver.assert_holds(0, 1);

    // As in a rebuilt cluster, the class that names the Secrets goes by another name.
    let mut class = lab.get("volumesnapshotclasses", "", &driver.name);
    class["metadata"] = json!({"name": unique("renamed")});
    lab.create(class);
    remove(lab, "volumesnapshotclasses", "", &driver.name);
    assert_phase(&ark.restore("snap", json!({"backupName": "snap"})), "Completed");
    assert_eq!(shell(lab, &ns, "app", "cat /data/state"), "frozen");
    driver.assert_holds(1, 1);
    wait_until("the VolumeSnapshot to go", || lab.list(SNAPSHOTS, &ns).is_empty());

    ark.cli("backup verify snap").ok().says("every file copy and CSI snapshot that it names is whole");
    without_the_snapshot(lab, &driver, || drop(ark.cli("backup verify snap").fails().says("no longer has snapshot")));
    ark.cli("backup verify snap").ok();

    // A verification that is killed leaves its objects, until the backup goes.
    let slow = driver.switch_on(Fault::Slow, "ListSnapshots");
    let killed = lab.cli("backup verify snap --store").arg(ark.bucket.url()).spawn();
    slow.until_met();
    drop((killed, slow));
    let without_snapshot_api = Lab::private_with(false, "");
    let elsewhere = without_snapshot_api.cli("backup delete snap --confirm --store").arg(ark.bucket.url());
    elsewhere.fails().says("does not serve volumesnapshotcontents");
    ark.cli("backup delete snap --confirm").ok();
    lab.wait_gone("backups", &ark.ns, "snap");
    driver.assert_holds(1, 0);
    lab.clear_namespace(&ns);
}

#[test]
fn node_csi_a_moved_snapshot_leaves_only_its_files_whatever_the_classes_retain() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let driver = Driver::start(lab, Options { retains: true, binds_at_once: true, ..Options::default() });
    let ns = lab.namespace("moved");
    driver.pvc(&ns, "data", json!({}));
    fs::write(driver.folder(&ns, "data").join("ledger"), "moved").unwrap();

    let started = jiff::Timestamp::now();
    assert_phase(&ark.backup("moved", json!({"includedNamespaces": [ns]})), "Completed");
    ark.cli("backup describe moved").ok().says("MovedSnapshot, since its driver has a VolumeSnapshotClass");
    let direct =
        |name: &str| lab.cli(&format!("backup create {name} --include-namespaces {ns} --store")).arg(ark.bucket.url());
    for (flags, verb, words) in
        [("", "move", "its driver has a VolumeSnapshotClass"), ("--snapshot-move-data=false", "snapshot", "1 volume")]
    {
        let plan = direct(&format!("direct --dry-run {flags}")).ok().says(words).stdout;
        let line = plan.lines().find(|line| line.contains(&format!("PVC {ns}/data"))).unwrap();
        assert_eq!(line.split_whitespace().nth(1), Some(verb), "{plan}");
    }
    direct("direct").ok();
    let repository = format!("plugins/ark/restic/{ns}");
    assert_eq!(
        restic(&ark, &repository, "static-passw0rd", "dump --path /claims/data latest /ledger").ok().stdout,
        "moved"
    );
    // The next backup trusts a file's time stamps only up to the CSI snapshot, not up to the later copy of its clone.
    let copies = restic(&ark, &repository, "static-passw0rd", "snapshots --json").ok().json();
    assert_eq!(copies.as_array().unwrap().len(), 2);
    for copy in copies.as_array().unwrap() {
        let mut tags = copy["tags"].as_array().unwrap().iter();
        let taken = tags.find_map(|tag| tag.as_str()?.strip_prefix("snapshot-time=")).unwrap();
        let [taken, copied] =
            [taken, copy["time"].as_str().unwrap()].map(|time| time.parse::<jiff::Timestamp>().unwrap());
        assert!(started < taken && taken < copied, "{copy}");
    }
    driver.assert_holds(1, 0);

    // No server cleans up after a direct run.
    let slow = driver.switch_on(Fault::Slow, "NodePublishVolume");
    let killed = direct("killed").env("ARK_HEARTBEAT_PERIOD", "1s").env("ARK_HEARTBEAT_TIMEOUT", "5s").spawn();
    slow.until_met();
    wait_until("the clone's disk to be marked", || {
        let is_marked = |pv: &Value| pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
        lab.list("persistentvolumes", "")
            .iter()
            .any(|pv| pv["spec"]["claimRef"]["namespace"] == ns && is_marked(pv) && phase(pv) == "Bound")
    });
    killed.signal(Signal::KILL);
    drop(slow);
    driver.assert_holds(1, 0);
    assert_eq!(lab.list(PVCS, &ns).len(), 1);
    assert_no_helpers(&ark, &ns);
}

#[test]
fn node_csi_a_slow_or_failing_driver_is_an_error_and_keeps_no_snapshot() {
    let lab = Lab::node();
    let driver = Driver::start(lab, Options { retains: true, binds_at_once: true, ..Options::default() });
    let (ark, ns) = (lab.ark(), lab.namespace("mute"));
    driver.pvc(&ns, "data", json!({}));
    driver.folder(&ns, "data");
    for (name, fault) in [("slow", Fault::Slow), ("failing", Fault::Failing)] {
        let switch = driver.switch_on(fault, "CreateSnapshot");
        let backup = ark.backup(name, json!({"includedNamespaces": [ns], "csiSnapshotTimeout": "8s"}));
        switch.until_met();
        assert_phase(&backup, "PartiallyFailed");
        let cause = if fault == Fault::Slow { "the driver has not responded" } else { "the array is out of order" };
        assert_problem(&backup, &[&format!("{ns}/data"), "--csi-snapshot-timeout", cause]);
        drop(switch);
        driver.assert_holds(1, 0);
        wait_until("the VolumeSnapshot to go", || lab.list(SNAPSHOTS, &ns).is_empty());
    }
}

#[test]
fn node_csi_raw_block_volumes_and_clones_come_back_from_their_snapshots() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let driver = Driver::start(lab, Options { binds_at_once: true, ..Options::default() });
    let (ns, copy) = (lab.namespace("block"), unique("copy"));
    driver.pvc(&ns, "template", json!({}));
    fs::write(driver.folder(&ns, "template").join("file"), "template").unwrap();
    driver.pvc(&ns, "clone", json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "template"}}));
    driver.pvc(&ns, "raw", json!({"volumeMode": "Block"}));
    let mut app = pod(&ns, "app", json!([{"name": "clone", "persistentVolumeClaim": {"claimName": "clone"}}]));
    let spec = &mut app["spec"];
    spec["volumes"].as_array_mut().unwrap().push(json!({"name": "raw", "persistentVolumeClaim": {"claimName": "raw"}}));
    spec["containers"][0]["volumeDevices"] = json!([{"name": "raw", "devicePath": "/dev/raw"}]);
    spec["securityContext"] = json!({});
    lab.create(app);
    let digest = "md5sum /dev/raw; cat /clone/file /clone/own";
    let fill = "dd if=/dev/urandom of=/dev/raw bs=4096 count=99 conv=fsync 2>/dev/null; echo own >/clone/own";
    let saved = shell(lab, &ns, "app", &format!("{fill}; {digest}"));

    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store).ok();
    direct(&format!("backup create b --include-namespaces {ns} --snapshot-move-data=false"));
    direct(&format!("restore create --from-backup b --namespace-mappings {ns}:{copy}"));
    assert_eq!(shell(lab, &copy, "app", digest), saved);
    direct("backup delete b --confirm");
    [ns, copy].iter().for_each(|namespace| lab.delete("namespaces", "", namespace));
    driver.assert_holds(0, 0);
}

/// The backup is put together as Velero 1.18 lays one out, around a real snapshot's objects.
#[test]
fn node_csi_veleros_snapshot_is_deleted_with_the_secret_that_its_archive_names() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let options = Options { needs_secret: true, retains: true, binds_at_once: true, ..Options::default() };
    let (driver, ns) = (Driver::start(lab, options), lab.namespace("velero"));
    driver.pvc(&ns, "data", json!({}));
    driver.folder(&ns, "data");
    lab.create(json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot", "metadata": {"namespace": ns, "name": "velero"},
        "spec": {"volumeSnapshotClassName": driver.name, "source": {"persistentVolumeClaimName": "data"}},
    }));
    lab.wait_for(SNAPSHOTS, &ns, "velero", |snapshot| snapshot["status"]["readyToUse"] == true);
    let content = driver.contents().remove(0);
    let name = content["metadata"]["name"].as_str().unwrap();
    remove(lab, SNAPSHOTS, &ns, "velero");
    remove(lab, CONTENTS, "", name);
    let template = json!({"csi.storage.k8s.io/snapshotter-secret-name": "${volumesnapshot.name}"});
    lab.patch("volumesnapshotclasses", "", &driver.name, json!({"parameters": template}));

    lab.command("cp", "-rT").args([&repo("tests/fixtures/velero-1.18/backups"), &store.join("backups")]).ok();
    let gzip = |file: &str| {
        GzEncoder::new(fs::File::create(store.join("backups/shop").join(file)).unwrap(), Default::default())
    };
    let (mut tar, mut header) = (tar::Builder::new(gzip("shop.tar.gz")), tar::Header::new_gnu());
    let (path, json) =
        (format!("resources/{CONTENTS}.snapshot.storage.k8s.io/cluster/{name}.json"), content.to_string());
    header.set_size(json.len() as u64);
    tar.append_data(&mut header, path, json.as_bytes()).unwrap();
    drop(tar);
    let snapshot = json!({"snapshotHandle": content["status"]["snapshotHandle"], "driver": driver.name});
    let info =
        json!([{"pvcNamespace": ns, "pvcName": "data", "backupMethod": "CSISnapshot", "csiSnapshotInfo": snapshot}]);
    gzip("shop-volumeinfo.json.gz").write_all(info.to_string().as_bytes()).unwrap();
    fs::remove_file(store.join("backups/shop/shop-podvolumebackups.json.gz")).unwrap();

    driver.assert_holds(1, 1);
    lab.cli("backup delete shop --foreign --confirm --store").arg(&store).ok();
    driver.assert_holds(1, 0);
}
