//! Volumes that are no plain local PVC: generic ephemeral, CSI and NFS.

use super::*;

const FILL: &str =
    "for volume in inline data; do mkdir /$volume/sub; head -c 99999 /dev/urandom >/$volume/sub/file; done";
const DIGEST: &str = "md5sum /inline/sub/file /data/sub/file; stat -c %u:%a /inline/sub/file";

/// The pod `app` with an inline volume, and with a PVC that is bound to a volume of `source`. Gives their digest.
fn start_with(lab: &Lab, namespace: &str, class: &str, mut inline: Value, mut source: Value) -> String {
    let name = unique("disk");
    let rest = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": class});
    json_patch::merge(&mut source, &rest);
    lab.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": source}));
    pvc(lab, namespace, "data", class, Some(&name));
    inline["name"] = "inline".into();
    let mut app =
        pod(namespace, "app", json!([inline, {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    app["metadata"]["annotations"] = json!({"backup.velero.io/backup-volumes": "inline"});
    lab.create(app);
    shell(lab, namespace, "app", &format!("{FILL}; {DIGEST}"))
}

/// Deletes the pod, the PVC and its volume, and offers an empty local volume instead.
fn lose_everything(lab: &Lab, namespace: &str, class: &str) {
    let volume = lab.get(PVCS, namespace, "data")["spec"]["volumeName"].as_str().unwrap().to_owned();
    remove(lab, "pods", namespace, "app");
    remove(lab, PVCS, namespace, "data");
    remove(lab, "persistentvolumes", "", &volume);
    lab.add_disk(class);
}

/// Leaves the PersistentVolume out, so that the PVC gets the empty one.
fn restore_spec() -> Value {
    json!({"backupName": "b", "excludedResources": ["persistentvolumes"]})
}

#[test]
fn node_csi_inline_and_static_volumes_come_back() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class) = (lab.namespace("csi"), lab.storage_class());
    let driver = Driver::on_nodes_only(lab, Options::default()).name;
    let persistent = json!({"csi": {"driver": driver, "volumeHandle": "disk"}});
    let digest = start_with(lab, &ns, &class, json!({"csi": {"driver": driver}}), persistent);

    assert_phase(&ark.backup("b", json!({"includedNamespaces": [ns]})), "Completed");
    let movers = lab.list("podvolumebackups", &ark.ns);
    assert!(
        matches!(&movers[..], [only] if only["spec"]["hostPath"].as_str().unwrap().contains("~csi/")),
        "{movers:?}"
    );
    lose_everything(lab, &ns, &class);
    assert_phase(&ark.restore("r", restore_spec()), "Completed");
    assert_eq!(shell(lab, &ns, "app", DIGEST), digest);
    lab.clear_namespace(&ns);
}

/// The lab's kubelet bind-mounts the folders of the server `nfs.invalid`.
#[test]
fn node_an_inline_nfs_share_is_filled_only_if_it_is_empty_and_its_own() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, copy, share) = (lab.namespace("nfs"), lab.storage_class(), unique("copy"), open_folder(lab));
    let nfs = |path: &Path| json!({"nfs": {"server": "nfs.invalid", "path": path}});
    let digest = start_with(lab, &ns, &class, nfs(&share), nfs(&open_folder(lab)));
    assert_phase(&ark.backup("b", json!({"includedNamespaces": [ns]})), "Completed");

    lose_everything(lab, &ns, &class);
    fs::write(share.join("sub/file"), "newer").unwrap();
    let kept = ark.restore("kept", restore_spec());
    assert_phase(&kept, "Completed");
    assert_problem(&kept, &["volume inline", "whose files were kept"]);
    assert_eq!(shell(lab, &ns, "app", "cat /inline/sub/file"), "newer");

    remove(lab, "pods", &ns, "app");
    fs::remove_dir_all(share.join("sub")).unwrap();
    lab.add_disk(&class);
    let mapped = ark.restore("mapped", json!({"backupName": "b", "namespaceMapping": {&ns: copy}}));
    assert_problem(&mapped, &["the share is its original's"]);
    assert!(!share.join("sub").exists());

    assert_phase(&ark.restore("filled", restore_spec()), "Completed");
    assert_eq!(shell(lab, &ns, "app", DIGEST), digest);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_an_ephemeral_volume_is_saved_and_counted_whether_or_not_its_pod_runs() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, copy) = (lab.namespace("ephemeral"), lab.storage_class(), unique("copy"));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": class});
    let with_volume = |name: &str| {
        lab.add_disk(&class);
        pod(&ns, name, json!([{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]))
    };
    let (mut stuck, mut done) = (with_volume("stuck"), with_volume("done"));
    // It starts only once it has its data.
    let mut init = stuck["spec"]["containers"][0].clone();
    (init["name"], init["command"]) = ("init".into(), json!(["sh", "-c", "[ -e /data/file ] || sleep 9999"]));
    stuck["spec"]["initContainers"] = json!([init]);
    (done["spec"]["restartPolicy"], done["spec"]["containers"][0]["command"]) = ("Never".into(), json!(["true"]));
    [with_volume("running"), stuck, done].into_iter().for_each(|pod| drop(lab.create(pod)));
    shell(lab, &ns, "running", "echo running >/data/file");
    lab.wait_for("pods", &ns, "stuck", |pod| pod["status"]["initContainerStatuses"][0]["state"]["running"].is_object());
    lab.kubectl(&format!("-n {ns} exec stuck -c init -- sh -c")).arg("echo stuck >/data/file").ok();
    lab.wait_for("pods", &ns, "done", |pod| phase(pod) == "Succeeded");

    let backup = ark.backup("b", json!({"includedNamespaces": [ns]}));
    assert_phase(&backup, "Completed");
    let (counts, status) = (&backup["status"]["claims"], &backup["status"]["volumes"]);
    assert_eq!([&counts["total"], &counts["withData"], &status["claimsWithoutData"]], [3, 2, 1], "{counts:#}");
    ark.cli("backup describe b").ok().says(&format!("{ns}/done-data: Skipped, since its pod has finished"));
    // Without its pod it is a PVC like any other.
    let podless = ark.backup("podless", json!({"includedNamespaces": [ns], "excludedResources": ["pods"]}));
    assert_eq!(podless["status"]["claims"]["withData"], 3, "{:#}", podless["status"]);

    lab.add_disk(&class);
    lab.add_disk(&class);
    let restore = ark.restore("r", json!({"backupName": "b", "namespaceMapping": {&ns: copy}}));
    assert_phase(&restore, "Completed");
    assert!(!restore["status"]["problems"].to_string().contains("stuck-data"), "{:#}", restore["status"]);
    for name in ["running", "stuck"] {
        assert_eq!(shell(lab, &copy, name, "cat /data/file"), name);
    }
    assert_no_helpers(&ark, &ns);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
