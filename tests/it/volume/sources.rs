//! What is copied is the volume, as the workload sees it.

use super::*;

#[test]
fn a_folder_where_the_kubelet_has_mounted_nothing_is_not_the_volume() {
    let ark = Lab::shared().ark();
    let unmounted = ark.lab.scratch().join("pods/uid/volumes/kubernetes.io~csi/disk/mount");
    fs::create_dir_all(&unmounted).unwrap();
    let other = json!({"hostPath": ark.lab.scratch(), "folderID": "1:1"});
    for (mut spec, cause) in [(json!({"hostPath": unmounted}), "is not mounted"), (other, "sees another folder")] {
        json_patch::merge(
            &mut spec,
            &json!({"repoIdentifier": "plugins/ark/restic/any", "backupStorageLocation": "default"}),
        );
        for (kind, verb) in [("PodVolumeBackup", "volume-backup"), ("PodVolumeRestore", "volume-restore")] {
            let name = unique("copy");
            ark.create(kind, &name, spec.clone());
            ark.runner(verb, &name).fails().says(cause);
        }
    }
    assert_eq!(ark.bucket.keys(), [""; 0]);
}

#[test]
fn the_time_that_a_mover_is_paused_does_not_count_against_its_deadline() {
    let ark = Lab::shared().ark_with_server("");
    let spec = json!({
        "hostPath": ark.lab.scratch(), "repoIdentifier": "plugins/ark/restic/any", "backupStorageLocation": "default",
        "snapshotPath": "/claims/data", "timeoutSeconds": 1, "paused": true,
    });
    ark.create("PodVolumeBackup", "paused", spec);
    let wait_for = |done: fn(&Value) -> bool| ark.lab.wait_for("podvolumebackups", &ark.ns, "paused", done);
    wait_for(|copy| copy["status"]["prepared"] == true || phase(copy) == "Failed");
    std::thread::sleep(std::time::Duration::from_secs(3));
    ark.lab.patch("podvolumebackups", &ark.ns, "paused", json!({"spec": {"paused": false}}));
    assert_phase(&wait_for(|copy| phase(copy) != "InProgress"), "Completed");
}

#[test]
fn node_a_pvc_that_is_being_deleted_is_saved_with_its_pod_and_nothing_is_frozen_in_the_queue() {
    let lab = Lab::node();
    lab.load_image();
    let (ark, (ns, class, folder, mut spec)) = (lab.ark(), one_pvc(lab));
    start_app(lab, &ns);
    lab.delete(PVCS, &ns, "data");
    spec["hooks"] =
        json!({"resources": [{"name": "freeze", "pre": [{"exec": {"command": ["touch", "/data/frozen"]}}]}]});
    ark.create("Backup", "just-in-time", spec);
    let mut runner = ark.runner("backup", "just-in-time").spawn();
    let copy = await_copy(&ark, "podvolumebackups", "just-in-time");
    assert!(!folder.join("frozen").exists(), "the pre hook ran before the mover had started");
    ark.runner("volume-backup", &copy).ok();
    assert!(runner.wait().status.success());

    remove(lab, "pods", &ns, "app");
    lab.wait_gone(PVCS, &ns, "data");
    lab.add_disk(&class);
    let _server = ark.server_command(0, "").spawn();
    ark.cli("restore create --from-backup just-in-time --wait").ok();
    assert!(lab.get(PVCS, &ns, "data")["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(shell(lab, &ns, "app", "ls /data"), "frozen");
    lab.clear_namespace(&ns);
}

#[test]
fn node_a_half_filled_pvc_is_not_saved_as_good_and_keeps_its_mark() {
    const AWAITS_DATA: &str = "ark.heptio.com/awaits-data";
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let ((ns, class, _, spec), copy) = (one_pvc(lab), unique("copy"));
    lab.patch(PVCS, &ns, "data", json!({"metadata": {"annotations": {AWAITS_DATA: "failed"}}}));
    let backup = ark.backup("half", spec);
    assert_phase(&backup, "PartiallyFailed");
    assert_problem(&backup, &[&format!("{ns}/data"), "half filled"]);
    lab.add_disk(&class);
    assert_problem(
        &ark.restore("half", json!({"backupName": "half", "namespaceMapping": {&ns: copy}})),
        &["half filled when it was saved"],
    );
    assert_eq!(lab.get(PVCS, &copy, "data")["metadata"]["annotations"][AWAITS_DATA], "failed");
}

#[test]
fn node_a_pod_fits_its_limit_range_and_waits_until_its_empty_dir_is_filled() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, _, spec) = one_pvc(lab);
    let copy = lab.namespace("copy");
    for namespace in [&ns, &copy] {
        let limits = json!([{"type": "Container", "min": {"memory": "128Mi"}}]);
        lab.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"namespace": namespace, "name": "floor"}, "spec": {"limits": limits}}));
    }
    lab.create(pod(&ns, "app", json!([{"name": "cache", "emptyDir": {}}])));
    shell(lab, &ns, "app", "head -c 100000 /dev/urandom >/cache/entry");
    assert_phase(&ark.backup("b", spec), "Completed");

    let packs =
        ark.bucket.keys().into_iter().filter(|key| key.contains("/data/")).map(|key| (ark.bucket.get(&key), key));
    let (content, pack) = packs.max_by_key(|(content, _)| content.len()).unwrap();
    ark.bucket.delete(&pack);
    lab.add_disk(&class);
    let restore = json!({"backupName": "b", "namespaceMapping": {&ns: copy}});
    assert_problem(&ark.restore("failed", restore.clone()), &[&format!("pods/{copy}/app"), "held back"]);
    assert_eq!(phase(&lab.get("pods", &copy, "app")), "Pending");
    ark.bucket.put(&pack, content);
    assert_phase(&ark.restore("again", restore), "Completed");
    assert_eq!(shell(lab, &copy, "app", "md5sum /cache/*"), shell(lab, &ns, "app", "md5sum /cache/*"));
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
