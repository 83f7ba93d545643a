//! File copies through a helper container: in direct mode, and where the server can have no mover.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use rustix::process::Signal;

use super::*;

fn restrict(lab: &Lab, namespace: &str, level: &str) {
    let labels = json!({"pod-security.kubernetes.io/enforce": level});
    lab.patch("namespaces", "", namespace, json!({"metadata": {"labels": labels}}));
}

fn write_as(path: &Path, content: &[u8], owner: u32, mode: u32) {
    fs::write(path, content).unwrap();
    chown(path, Some(owner), Some(owner)).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn helper_pods(lab: &Lab, namespace: &str) -> Vec<Value> {
    let pods = lab.list("pods", namespace).into_iter();
    pods.filter(|pod| pod["metadata"]["labels"]["ark.heptio.com/component"] == "helper").collect()
}

#[test]
fn node_direct_mode_keeps_owners_encrypts_and_leaves_no_key_in_the_cluster() {
    let (lab, bucket) = (Lab::node(), Bucket::create());
    let ((ns, class, folder, _), home, copy) = (one_pvc(lab), lab.scratch(), lab.namespace("copy"));
    [&ns, &copy].iter().for_each(|namespace| restrict(lab, namespace, "baseline"));
    let (content, key) = (noise(3 << 20), home.join("ark.key"));
    write_as(&folder.join("table"), &content, 70, 0o4600);
    write_as(&folder.join("small"), b"small", 3_000_000, 0o400);
    start_app(lab, &ns);
    let public = lab.cli("key generate -o").arg(&key).ok().stdout.trim().to_owned();
    let direct = |words: &str| lab.cli(words).args(["--store", &bucket.url()]).env("HOME", &home);

    direct(&format!("backup create first --include-namespaces {ns}"))
        .fails()
        .says("ark key generate")
        .says("--no-encryption");
    assert_eq!(bucket.keys(), [""; 0]);
    direct(&format!("backup create first --include-namespaces {ns} --recipient {public}")).ok();
    direct(&format!("backup create forgetful --include-namespaces {ns}")).fails().says("holds encrypted backups");
    direct(&format!("backup create second --include-namespaces {ns} --recipient {public}")).ok();
    assert_eq!(bucket.keys().iter().filter(|key| key.ends_with("/config")).count(), 1, "one repository serves both");
    assert_eq!((lab.list("secrets", &ns), helper_pods(lab, &ns)), (vec![], vec![]));
    assert!(lab.get("pods", &ns, "app")["spec"]["ephemeralContainers"].is_null());

    let disk = lab.add_disk(&class).path;
    let restore = format!("restore create --from-backup second --namespace-mappings {ns}:{copy} --identity");
    let on_another_machine = lab.cli(&restore).arg(&key).args(["--store", &bucket.url()]).env("HOME", lab.scratch());
    on_another_machine
        .env("ARK_HELPER_IMAGE", "localhost/absent")
        .args(["--helper-image", "localhost/busybox:lab"])
        .ok();
    assert!(fs::read(disk.join("table")).unwrap() == content);
    for name in ["table", "small", "."] {
        let facts = |root: &Path| fs::metadata(root.join(name)).map(|it| (it.uid(), it.gid(), it.mode())).unwrap();
        assert_eq!(facts(&disk), facts(&folder), "{name}");
    }
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_under_the_restricted_level_the_helper_is_the_workloads_user_and_names_what_it_cannot_read() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let ((ns, class, folder, _), copy) = (one_pvc(lab), lab.namespace("copy"));
    [&ns, &copy].iter().for_each(|namespace| restrict(lab, namespace, "restricted"));
    write_as(&folder.join("own"), b"own", 999, 0o600);
    let backup = |name: &str| lab.cli(&format!("backup create {name} --include-namespaces {ns} --store")).arg(&store);
    write_as(&folder.join("holes"), &[&b"start"[..], &[0; 1 << 20]].concat(), 999, 0o600);
    write_as(&folder.join("shared"), b"shared", 999, 0o664);
    // With no pod to go by, it becomes the owner of the files.
    backup("idle").ok();

    start_app(lab, &ns);
    write_as(&folder.join("roots"), b"secret", 0, 0o600);
    fs::create_dir(folder.join("closed")).unwrap();
    fs::set_permissions(folder.join("closed"), fs::Permissions::from_mode(0o700)).unwrap();
    backup("partial")
        .fails()
        .says("PartiallyFailed")
        .says("\"roots\": Permission denied")
        .says("\"closed\": Permission denied");

    let disk = lab.add_disk(&class).path;
    lab.cli(&format!("restore create --from-backup idle --namespace-mappings {ns}:{copy} --store")).arg(&store).ok();
    let restored = fs::metadata(disk.join("own")).unwrap();
    assert_eq!((read(disk.join("own")).as_str(), restored.uid(), restored.mode() & 0o777), ("own", 999, 0o600));
    assert_eq!(fs::metadata(disk.join("shared")).unwrap().mode() & 0o777, 0o664);

    write_as(&disk.join("holes"), &noise(1 << 20), 999, 0o600);
    fs::create_dir(disk.join("locked")).unwrap();
    write_as(&disk.join("locked/extra"), b"extra", 999, 0o600);
    chown(disk.join("locked"), Some(999), None).unwrap();
    fs::set_permissions(disk.join("locked"), fs::Permissions::from_mode(0o500)).unwrap();
    let overwrite =
        format!("restore create --from-backup idle --namespace-mappings {ns}:{copy} --overwrite-claims {copy}/data");
    lab.cli(&overwrite).arg("--store").arg(&store).ok();
    assert!(
        fs::read(disk.join("holes")).unwrap() == fs::read(folder.join("holes")).unwrap()
            && !disk.join("locked").exists()
    );
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_a_volume_that_only_its_pod_can_mount_is_streamed_from_inside_it() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let (ns, copy, class) = (lab.namespace("inside"), lab.namespace("copy"), lab.storage_class());
    for disk in [(); 2].map(|()| lab.add_disk(&class)) {
        lab.patch("persistentvolumes", "", &disk.name, json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    }
    let spec = json!({"accessModes": ["ReadWriteOncePod"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": class});
    lab.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": ns, "name": "data"}, "spec": spec}));
    let volumes = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "cache", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}},
    ]);
    let mut app = pod(&ns, "app", volumes);
    app["metadata"]["annotations"] = json!({"backup.velero.io/backup-volumes": "cache"});
    lab.create(app);
    shell(lab, &ns, "app", "for volume in data cache scratch; do echo $volume >/$volume/file; done");

    lab.cli(&format!("backup create b --include-namespaces {ns} --store")).arg(&store).ok();
    lab.cli(&format!("restore create --from-backup b --namespace-mappings {ns}:{copy} --store")).arg(&store).ok();
    assert_eq!(shell(lab, &copy, "app", "cat /data/* /cache/*; ls /scratch"), "data\ncache");
    lab.wait_for("pods", &ns, "app", |pod| {
        let helpers = pod["status"]["ephemeralContainerStatuses"].as_array().unwrap();
        helpers.len() == 2 && helpers.iter().all(|helper| helper["state"]["terminated"].is_object())
    });
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_ctrl_c_removes_the_helpers_and_those_of_a_killed_run_go_by_themselves() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let (ns, _, folder, _) = one_pvc(lab);
    // It takes no room, and far longer to read than the test waits.
    fs::File::create(folder.join("endless")).unwrap().set_len(1 << 40).unwrap();
    let backup = |name: &str| {
        let command = lab.cli(&format!("backup create {name} --include-namespaces {ns} --store")).arg(&store);
        command.env("ARK_HEARTBEAT_PERIOD", "2s").env("ARK_HEARTBEAT_TIMEOUT", "15s")
    };
    let has_helper_pod = |wanted: &str| helper_pods(lab, &ns).iter().any(|pod| phase(pod) == wanted);

    let mut interrupted = backup("interrupted").spawn();
    wait_until("a helper to run", || has_helper_pod("Running"));
    interrupted.signal(Signal::INT);
    assert!(interrupted.wait().text().contains("Cancelled"));
    assert_eq!(helper_pods(lab, &ns).len() + lab.list("jobs", &ns).len(), 0);

    let killed = backup("killed").spawn();
    wait_until("a helper to run", || has_helper_pod("Running"));
    let deadline = || lab.list("jobs", &ns)[0]["spec"]["activeDeadlineSeconds"].as_u64().unwrap();
    wait_until("the helper to outlive its first deadline", || deadline() > 15 + 20);
    assert!(has_helper_pod("Running"));
    killed.signal(Signal::KILL);
    lab.delete(PVCS, &ns, "data");
    lab.wait_gone(PVCS, &ns, "data");
    wait_until("its pod and Job to go", || helper_pods(lab, &ns).len() + lab.list("jobs", &ns).len() == 0);
    fs::remove_file(folder.join("endless")).unwrap();
}

#[test]
fn node_without_jobs_the_next_run_removes_the_helper_pod_of_a_killed_one() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let (ns, _, folder, _) = one_pvc(lab);
    let (metadata, spec) = (json!({"namespace": ns, "name": "no-jobs"}), json!({"hard": {"count/jobs.batch": "0"}}));
    lab.create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}));
    fs::File::create(folder.join("endless")).unwrap().set_len(1 << 40).unwrap();
    let backup = |name: &str| {
        let command = lab.cli(&format!("backup create {name} --include-namespaces {ns} --store")).arg(&store);
        command.env("ARK_HEARTBEAT_PERIOD", "2s").env("ARK_HEARTBEAT_TIMEOUT", "15s")
    };
    let has_helper_pod = |wanted: &str| helper_pods(lab, &ns).iter().any(|pod| phase(pod) == wanted);
    let killed = backup("killed").spawn();
    wait_until("a helper to run", || has_helper_pod("Running"));
    killed.signal(Signal::KILL);
    wait_until("it to end", || has_helper_pod("Succeeded"));
    fs::remove_file(folder.join("endless")).unwrap();
    backup("next").ok();
    assert_eq!(helper_pods(lab, &ns).len(), 0);
}

#[test]
fn node_the_server_streams_where_host_paths_are_forbidden() {
    let lab = Lab::node();
    let (ark, (ns, class, folder, _), copy) =
        (lab.ark_installed("--helper-image localhost/busybox:lab"), one_pvc(lab), unique("copy"));
    restrict(lab, &ark.ns, "baseline");
    let content = noise(2 << 20);
    write_as(&folder.join("table"), &content, 70, 0o600);
    assert_phase(&ark.backup("b", json!({"includedNamespaces": [ns]})), "Completed");
    let disk = lab.add_disk(&class).path;
    assert_phase(&ark.restore("r", json!({"backupName": "b", "namespaceMapping": {&ns: copy}})), "Completed");
    assert!(fs::read(disk.join("table")).unwrap() == content);
    assert_eq!(lab.list("podvolumebackups", &ark.ns).len() + lab.list("podvolumerestores", &ark.ns).len(), 0);
    ark.cli("doctor").ok().says("streamed through the API server");
}

#[test]
fn node_a_sandboxed_pod_is_streamed_from_and_a_disk_that_two_namespaces_share_is_copied_once() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, other, copy, runtime) = (lab.namespace("a"), lab.namespace("b"), unique("copy"), unique("sandbox"));
    let (class, model) = (lab.storage_class(), lab.add_disk(&lab.storage_class()));
    let (folder, mut volume) = (model.path, lab.get("persistentvolumes", "", &model.name));
    let host = &lab.list("nodes", "")[0]["metadata"]["labels"]["kubernetes.io/hostname"];
    let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [host]});
    volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = json!([{"matchExpressions": [rule]}]);
    for namespace in [&ns, &other] {
        (volume["metadata"], volume["spec"]["storageClassName"]) = (json!({"name": unique("twin")}), json!(class));
        pvc(lab, namespace, "data", &class, lab.create(volume.clone())["metadata"]["name"].as_str());
    }
    // The node has only runc. A class of that name that is changed afterwards stands in for a sandbox.
    let class_with = |handler| json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": runtime}, "handler": handler});
    lab.create(class_with("runc"));
    let mut app = pod(&ns, "app", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    app["spec"]["runtimeClassName"] = runtime.as_str().into();
    lab.create(app);
    shell(lab, &ns, "app", "echo shared >/data/file");
    remove(lab, "runtimeclasses", "", &runtime);
    lab.create(class_with("runsc"));

    let backup = ark.backup("b", json!({"includedNamespaces": [ns, other]}));
    assert_phase(&backup, "Completed");
    assert_eq!(
        (&backup["status"]["volumes"]["fileCopiesAttempted"], &backup["status"]["claims"]["withData"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(lab.list("podvolumebackups", &ark.ns).len(), 0);
    let disk = lab.add_disk(&class).path;
    let restore = json!({"backupName": "b", "includedNamespaces": [other], "namespaceMapping": {&other: copy}});
    assert_phase(&ark.restore("r", restore), "Completed");
    assert_eq!(read(disk.join("file")), read(folder.join("file")));
    lab.clear_namespace(&ns);
}
