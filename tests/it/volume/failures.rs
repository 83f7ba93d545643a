//! What cannot be copied is named, and no helper outlives its run.

use rustix::process::Signal;

use super::*;

#[test]
fn node_unreadable_files_and_a_full_disk_are_named_and_an_interrupted_fill_is_finished() {
    let lab = Lab::node();
    lab.load_image();
    let (ark, (ns, class, folder, spec)) = (lab.ark(), one_pvc(lab));
    fs::write(folder.join("large"), "x".repeat(300_000)).unwrap();
    fs::write(folder.join("locked"), "secret").unwrap();
    lab.command("chmod", "0").arg(folder.join("locked")).ok();

    // Without its capabilities root is refused, as on an NFS share that squashes it.
    ark.create("Backup", "partial", spec);
    let mut runner = ark.runner("backup", "partial").spawn();
    let copy = format!("{}/{}", ark.ns, await_copy(&ark, "podvolumebackups", "partial"));
    let unprivileged = lab.command("setpriv", "--bounding-set -dac_override,-dac_read_search");
    unprivileged.args([env!("CARGO_BIN_EXE_ark-run"), "volume-backup", &copy]).fails();
    runner.wait();
    let backup = ark.get("backups", "partial");
    assert_phase(&backup, "PartiallyFailed");
    assert_problem(&backup, &["data", "\"locked\"", "Permission denied"]);

    let overwrite = json!({"backupName": "partial", "overwriteClaims": [format!("{ns}/data")]});
    assert_problem(&ark.restore("overwrite", overwrite), &["the backup lacks 1 of its files"]);
    assert_eq!(read(folder.join("locked")), "secret");

    let (small, target) = (lab.add_disk(&class), unique("small"));
    lab.command("mount", "-t tmpfs -o size=64k tmpfs").arg(&small.path).ok();
    let restore = json!({"backupName": "partial", "namespaceMapping": {&ns: target}});
    let start = |name: &str| {
        ark.create("Restore", name, restore.clone());
        (ark.runner("restore", name).spawn(), await_copy(&ark, "podvolumerestores", name))
    };
    let (mut runner, _) = start("cancelled");
    lab.patch("restores", &ark.ns, "cancelled", json!({"spec": {"cancel": true}}));
    runner.wait();
    assert_phase(&ark.get("restores", "cancelled"), "Cancelled");
    assert_no_helpers(&ark, &target);

    let (mut runner, copy) = start("resumed");
    ark.runner("volume-restore", &copy).fails();
    runner.wait();
    assert_problem(&ark.get("restores", "resumed"), &["data", "the volume is full", "\"large\""]);

    lab.command("mount", "-o remount,size=1m").arg(&small.path).ok();
    let (mut runner, copy) = start("again");
    ark.runner("volume-restore", &copy).ok();
    runner.wait();
    assert_problem(&ark.get("restores", "again"), &["1 files are missing"]);
    assert_eq!(read(small.path.join("large")).len(), 300_000);
    assert_no_helpers(&ark, &target);
    lab.command("umount", "--lazy").arg(&small.path).ok();
}

#[test]
fn node_a_workload_is_held_back_until_a_later_restore_fills_its_claim() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, folder, spec) = one_pvc(lab);
    fs::write(folder.join("ledger"), "saved").unwrap();
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    lab.create(pod(&ns, "app", volumes.clone()));
    lab.wait_condition("pods", &ns, "app", "Ready");
    assert_phase(&ark.backup("whole", spec), "Completed");
    let into = |target: &str| json!({"backupName": "whole", "namespaceMapping": {&ns: target}});

    // The class has no free volume, so no helper starts.
    let [patient, hasty, partial, by_hand] = ["patient", "hasty", "partial", "by-hand"].map(|name| {
        let target = unique(name);
        let metadata = json!({"name": name, "namespace": ark.ns, "annotations": {"ark.heptio.com/manual": "true"}});
        lab.create(
            json!({"apiVersion": "ark.heptio.com/v1", "kind": "Restore", "metadata": metadata, "spec": into(&target)}),
        );
        ark.runner("restore", name).env("ARK_RESTIC_TIMEOUT", "1s").fails();
        assert_problem(&ark.get("restores", name), &[&format!("pods/{target}/app"), "held back, since PVC data"]);
        assert!(lab.find("pods", &target, "app").is_none());
        target
    });

    // Leaving the PVC out of a restore is no way around it.
    let mut without_claim = into(&partial);
    without_claim["excludedResources"] = json!(["persistentvolumeclaims"]);
    let held = ark.restore("without-claim", without_claim.clone());
    assert_problem(&held, &["held back, since PVC data"]);
    assert_problem(&held, &["include it in the restore", "remove its annotation"]);
    assert!(lab.find("pods", &partial, "app").is_none());

    // A PVC that has been put to use may hold new data, so no restore empties it unasked.
    without_claim["restorePVs"] = false.into();
    assert_problem(&ark.restore("without-either", without_claim), &["left it incomplete"]);
    let mut without_data = into(&hasty);
    without_data["restorePVs"] = false.into();
    assert_problem(&ark.restore("without-data", without_data), &["left it incomplete"]);
    lab.create(pod(&by_hand, "own", volumes));
    assert_problem(&ark.restore("in-use", into(&by_hand)), &["pod own uses it"]);
    for (target, pod) in [(hasty, "app"), (partial, "app"), (by_hand, "own")] {
        lab.delete("pods", &target, pod);
        lab.wait_gone("pods", &target, pod);
        let again = ark.restore(&target, into(&target));
        assert_problem(&again, &["left it incomplete", &format!("--overwrite-claims {target}/data")]);
        assert_problem(&again, &["held back"]);
        lab.clear_namespace(&target);
    }

    lab.add_disk(&class);
    assert_phase(&ark.restore("finished", into(&patient)), "Completed");
    assert_eq!(shell(lab, &patient, "app", "cat /data/ledger"), "saved");
    for namespace in [ns, patient] {
        lab.clear_namespace(&namespace);
    }
}

#[test]
fn node_helpers_are_removed_after_a_timeout_and_after_a_crash() {
    let lab = Lab::node();
    lab.load_image();
    let (ark, (ns, _, _, spec)) = (lab.ark(), one_pvc(lab));
    ark.create("Backup", "killed", spec.clone());
    let mut runner = ark.runner("backup", "killed").spawn();
    let copy = await_copy(&ark, "podvolumebackups", "killed");
    runner.signal(Signal::KILL);
    runner.wait();
    assert_eq!(lab.list("pods", &ns).len(), 1);
    ark.runner("finalize", "killed").env("ARK_KIND", "Backup").env("ARK_FAILURE_REASON", "killed").run();
    assert_phase(&ark.get("backups", "killed"), "Failed");
    assert_phase(&ark.get("podvolumebackups", &copy), "Canceled");
    assert_no_helpers(&ark, &ns);

    lab.create(pod(&ns, "app", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])));
    lab.wait_condition("pods", &ns, "app", "Ready");
    ark.create("Backup", "slow", spec.clone());
    ark.runner("backup", "slow").env("ARK_RESTIC_TIMEOUT", "1s").fails();
    assert_problem(&ark.get("backups", "slow"), &["data", "--restic-timeout"]);

    // Once the pod is gone its folder is empty, which must not pass for the data.
    ark.create("Backup", "orphaned", spec);
    let mut runner = ark.runner("backup", "orphaned").spawn();
    let copy = await_copy(&ark, "podvolumebackups", "orphaned");
    lab.delete("pods", &ns, "app");
    lab.wait_gone("pods", &ns, "app");
    lab.patch("podvolumebackups", &ark.ns, &copy, json!({"spec": {"hostPath": lab.scratch()}}));
    ark.runner("volume-backup", &copy).ok();
    runner.wait();
    assert_problem(&ark.get("backups", "orphaned"), &["data", "ended before the copy did"]);
}

#[test]
fn a_pvc_without_data_is_reported_at_backup_and_again_at_restore() {
    let lab = Lab::shared();
    let (ark, (ns, _, _, _)) = (lab.ark(), one_pvc(lab));
    for (name, field) in [("objects", "snapshotVolumes"), ("bare", "defaultVolumesToFsBackup")] {
        let backup = ark.backup(name, json!({"includedNamespaces": [ns], field: false}));
        assert_phase(&backup, "Completed");
        assert_eq!(backup["status"]["warnings"], Value::Null, "a skip that was asked for is no fault");
    }
    ark.cli("backup get").ok().says("0/1");
    ark.cli("backup describe bare").ok().says("data: Skipped, since").says("--default-volumes-to-fs-backup=false");
    let copy = unique("copy");
    let preview = format!("restore create --from-backup bare --namespace-mappings {ns}:{copy} --dry-run --store");
    lab.cli(&preview).arg(ark.bucket.url()).ok().says("the backup holds no data for it");
    let restore = ark.restore("bare", json!({"backupName": "bare", "namespaceMapping": {&ns: copy}}));
    assert_problem(&restore, &[&format!("{copy}/data"), "the backup holds no data for it"]);

    let direct = lab.cli(&format!("backup create direct --include-namespaces {ns} --store")).arg(lab.scratch());
    let direct = direct.env("ARK_HELPER_IMAGE", "localhost/absent").env("ARK_RESTIC_TIMEOUT", "2s");
    direct.fails().says("PartiallyFailed").says(&format!("{ns}/data")).says("--helper-image");

    let volume = lab.get(PVCS, &ns, "data")["spec"]["volumeName"].as_str().unwrap().to_owned();
    lab.delete("persistentvolumes", "", &volume);
    lab.patch("persistentvolumes", "", &volume, json!({"metadata": {"finalizers": null}}));
    lab.wait_for(PVCS, &ns, "data", |pvc| phase(pvc) == "Lost");
    let lost = ark.backup("lost", json!({"includedNamespaces": [ns]}));
    assert_problem(&lost, &["it has lost its volume"]);
    ark.cli("backup get lost").ok().says("0/1");
}

#[test]
fn a_volume_policy_overrides_the_default_and_a_wrong_one_fails_the_backup() {
    let lab = Lab::shared();
    let (ark, (_, class, _, mut spec)) = (lab.ark(), one_pvc(lab));
    let mut with_policy = |name: &str, conditions: &str| {
        let policy = format!("version: v1\nvolumePolicies:\n- conditions: {conditions}\n  action: {{type: skip}}\n");
        let metadata = json!({"namespace": ark.ns, "name": name});
        lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"policy": policy}}));
        spec["resourcePolicy"] = json!({"kind": "ConfigMap", "name": name});
        ark.backup(name, spec.clone())
    };
    let skipped = with_policy("skip", &format!("{{storageClass: [{class}]}}"));
    assert_phase(&skipped, "Completed");
    assert_eq!(skipped["status"]["volumes"], json!({"claimsWithoutData": 1}));
    let wrong = with_policy("wrong", "{storageClasses: [a]}");
    assert_phase(&wrong, "Failed");
    assert!(wrong["status"]["failureReason"].as_str().unwrap().contains("storageClasses"));
    assert_eq!(with_policy("case", "{volumeTypes: [Local]}")["status"]["volumes"], json!({"claimsWithoutData": 1}));
    let impossible = with_policy("impossible", "{volumeTypes: [locale]}");
    assert!(impossible["status"]["failureReason"].to_string().contains("locale"), "{}", impossible["status"]);
}
