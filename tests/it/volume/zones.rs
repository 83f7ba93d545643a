//! Volumes on three nodes in three zones.

use super::snapshots::without_the_snapshot;
use super::*;
use crate::csi::{Fault, Reach, SNAPSHOTS, TAINT};

/// A pod for the tainted nodes that have `label`, with the PVC `data`.
fn start_app_on(lab: &Lab, namespace: &str, label: Value) {
    let mut app = pod(namespace, "app", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    (app["spec"]["tolerations"], app["spec"]["nodeSelector"]) = (json!([{"key": TAINT, "operator": "Exists"}]), label);
    lab.create(app);
    shell(lab, namespace, "app", "echo saved >/data/ledger");
}

#[track_caller]
fn assert_back_on(lab: &Lab, namespace: &str, node: &str) {
    assert_eq!(shell(lab, namespace, "app", "cat /data/ledger"), "saved");
    assert_eq!(lab.get("pods", namespace, "app")["spec"]["nodeName"], node);
}

#[test]
fn node_csi_the_shipped_jobs_move_a_snapshot_to_another_zone_and_leave_nothing_behind() {
    let lab = Lab::node();
    let driver = Driver::start(lab, Options { needs_secret: true, ..Options::default() });
    let (ark, ns) = (lab.ark_installed(""), lab.namespace("zones"));
    let label = |node: &str, value: Value| lab.patch("nodes", "", node, json!({"metadata": {"labels": {&ns: value}}}));
    label("lab-2", "up".into());
    driver.pvc(&ns, "data", json!({}));
    start_app_on(lab, &ns, json!({&ns: "up"}));

    let kill_during = |kind: &str, spec: Value, method: &'static str| {
        let (slow, name) = (driver.switch_on(Fault::Slow, method), unique("killed"));
        ark.create(kind, &name, spec);
        slow.until_met();
        let runner = format!("ark-run {} {}/{name}", kind.to_lowercase(), ark.ns);
        lab.command("pkill", "-KILL --full").arg(runner).ok();
        drop(slow);
        assert_phase(&ark.wait_final(&format!("{}s", kind.to_lowercase()), &name), "Failed");
        assert_no_helpers(&ark, &ns);
    };
    let mut spec = json!({"includedNamespaces": [ns]});
    for method in ["CreateSnapshot", "CreateVolume"] {
        kill_during("Backup", spec.clone(), method);
        driver.assert_holds(1, 0);
    }
    assert_phase(&ark.backup("moved", spec.clone()), "Completed");
    spec["snapshotMoveData"] = false.into();
    assert_phase(&ark.backup("kept", spec), "Completed");
    driver.assert_holds(1, 1);

    label("lab-2", Value::Null);
    label("lab-3", "up".into());
    let lose_the_disk = || {
        remove(lab, "pods", &ns, "app");
        remove(lab, PVCS, &ns, "data");
    };
    for backup in ["moved", "kept"] {
        ark.cli(&format!("backup verify {backup}"))
            .ok()
            .says("every file copy and CSI snapshot that it names is whole");
        lose_the_disk();
        assert_phase(&ark.restore(backup, json!({"backupName": backup})), "Completed");
        assert_back_on(lab, &ns, "lab-3");
    }
    lose_the_disk();
    kill_during("Restore", json!({"backupName": "kept"}), "CreateVolume");
    assert_back_on(lab, &ns, "lab-3");
    driver.assert_holds(1, 1);

    for backup in ["moved", "kept"] {
        lab.patch_status("backups", &ark.ns, backup, json!({"expiration": "2000-01-01T00:00:00Z"}));
    }
    ["moved", "kept"].iter().for_each(|backup| lab.wait_gone("backups", &ark.ns, backup));
    driver.assert_holds(1, 0);
    assert_eq!((lab.list(SNAPSHOTS, &ns).len(), lab.list(PVCS, &ns).len()), (0, 1));
    assert_no_helpers(&ark, &ns);
    lab.clear_namespace(&ns);
}

#[test]
fn node_csi_a_stateful_set_that_keeps_apart_comes_back_with_a_disk_in_each_zone() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let (driver, ns) = (Driver::start(lab, Options::default()), lab.namespace("apart"));
    let (labels, mut spec) = (json!({"app": "db"}), pod(&ns, "", json!([{"name": "data"}]))["spec"].take());
    let apart = json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": labels}});
    spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    (spec["tolerations"], spec["volumes"]) = (json!([{"key": TAINT, "operator": "Exists"}]), Value::Null);
    lab.create(json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"namespace": ns, "name": "db"},
        "spec": {
            "replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": driver.pvc_spec()}],
        },
    }));
    let pods = ["db-0", "db-1", "db-2"];
    pods.iter().for_each(|pod| drop(shell(lab, &ns, pod, "hostname >/data/name")));

    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store).ok();
    direct(&format!("backup create b --include-namespaces {ns}"));
    // Without its pods, only the template says that the disks must be apart.
    for left_out in ["", "--exclude-resources pods"] {
        lab.delete_namespace(&ns);
        driver.assert_holds(0, 0);
        direct(&format!("restore create --from-backup b {left_out}"));
        assert_eq!(pods.map(|pod| shell(lab, &ns, pod, "cat /data/name")), pods);
    }
    lab.clear_namespace(&ns);
}

#[test]
fn node_csi_a_snapshot_on_one_node_is_reached_there_and_nobody_vouches_for_it_unseen() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let driver = Driver::start(lab, Options { reach: Reach::Node, cannot_list: true, ..Options::default() });
    let (ns, copy) = (lab.namespace("local"), unique("copy"));
    driver.pvc(&ns, "data", json!({}));
    start_app_on(lab, &ns, json!({"kubernetes.io/hostname": "lab-2"}));
    assert_phase(&ark.backup("kept", json!({"includedNamespaces": [ns], "snapshotMoveData": false})), "Completed");
    // With no pod, only the snapshot says where its clone can be made.
    remove(lab, "pods", &ns, "app");
    lab.cli(&format!("backup create moved --include-namespaces {ns} --store")).arg(lab.scratch()).ok();
    driver.assert_holds(1, 1);

    without_the_snapshot(lab, &driver, || {
        ark.cli("backup verify kept").ok().says(&format!("not checked: the snapshot of PVC {ns}/data"));
        assert!(ark.get("backups", "kept")["status"]["conditions"].to_string().contains("PartlyChecked"));
        let restore = ark.restore("gone", json!({"backupName": "kept", "namespaceMapping": {&ns: copy}}));
        assert_phase(&restore, "PartiallyFailed");
        assert_problem(&restore, &["its driver cannot find the snapshot"]);
    });
    assert_phase(&ark.restore("again", json!({"backupName": "kept", "namespaceMapping": {&ns: copy}})), "Completed");
    assert_back_on(lab, &copy, "lab-2");
    ark.cli("backup delete kept --confirm").ok();
    driver.assert_holds(2, 0);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_csi_a_class_that_binds_at_once_makes_the_clone_in_the_workloads_zone() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let (driver, ns) = (Driver::start(lab, Options::default()), lab.namespace("pinned"));
    driver.pvc(&ns, "data", json!({}));
    start_app_on(lab, &ns, json!({"topology.kubernetes.io/zone": "zone-2"}));
    let mut class = lab.get("storageclasses", "", &driver.name);
    remove(lab, "storageclasses", "", &driver.name);
    (class["metadata"], class["volumeBindingMode"]) = (json!({"name": driver.name}), "Immediate".into());
    lab.create(class);

    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store).ok();
    // The provisioner could also pick the right zone by chance.
    let placed = r#"{.spec.dataSource.kind}:{.metadata.annotations.volume\.kubernetes\.io/selected-node}{"\n"}"#;
    let pvcs = lab.kubectl(&format!("-n {ns} get pvc --watch -o")).arg(format!("jsonpath={placed}")).spawn();
    pvcs.wait_for_log(":lab-2");
    direct(&format!("backup create b --include-namespaces {ns}"));
    pvcs.wait_for_log("VolumeSnapshot:lab-2");
    direct("backup describe b").says("MovedSnapshot");
    assert_eq!(direct(&format!("backup files cat b {ns}/data /ledger")).stdout.trim(), "saved");
    lab.clear_namespace(&ns);
}

#[test]
fn node_csi_a_read_write_once_volume_is_copied_on_the_node_that_has_it() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let driver = Driver::start(lab, Options { reach: Reach::Cluster, ..Options::default() });
    let (ns, copy) = (lab.namespace("attached"), unique("copy"));
    driver.pvc(&ns, "data", json!({}));
    start_app_on(lab, &ns, json!({"kubernetes.io/hostname": "lab-3"}));
    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store).ok();
    direct(&format!("backup create b --include-namespaces {ns} --default-volumes-to-fs-backup"));
    direct(&format!("restore create --from-backup b --namespace-mappings {ns}:{copy}"));
    assert_back_on(lab, &copy, "lab-3");
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
