//! Which volume a PVC without saved data gets.

use super::*;

const PVCS: &str = "persistentvolumeclaims";
const PVS: &str = "persistentvolumes";

fn add_volume(lab: &Lab, name: &str, class: &str, policy: &str, mode: &str, mut body: Value) {
    body["spec"] = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": [mode], "storageClassName": class,
        "persistentVolumeReclaimPolicy": policy, "csi": {"driver": "none.example.com", "volumeHandle": name},
    });
    lab.create(object("v1", "PersistentVolume", "", name, body));
}

/// The PVC `data`, bound to a volume that has the namespace's name, as has their class.
fn bound(lab: &Lab, policy: &str, mode: &str, volume: Value) -> (String, BackupFolder) {
    let ns = lab.namespace("claim");
    add_volume(lab, &ns, &ns, policy, mode, volume);
    let spec = json!({"accessModes": [mode], "storageClassName": ns, "resources": {"requests": {"storage": "1Gi"}}});
    lab.create(object("v1", "PersistentVolumeClaim", &ns, "data", json!({"spec": spec})));
    assert_eq!(volume_of(lab, &ns), ns);
    let backups = BackupFolder::new(lab);
    backups.backup(&format!("--include-namespaces {ns} --snapshot-volumes=false"));
    (ns, backups)
}

fn volume_of(lab: &Lab, namespace: &str) -> String {
    let pvc = lab.wait_for(PVCS, namespace, "data", |pvc| pvc["status"]["phase"] == "Bound");
    pvc["spec"]["volumeName"].as_str().unwrap().to_owned()
}

fn remove(lab: &Lab, resource: &str, namespace: &str, name: &str) {
    lab.delete(resource, namespace, name);
    lab.wait_gone(resource, namespace, name);
}

#[test]
fn a_retained_volume_is_bound_again_whether_it_is_released_or_gone() {
    let lab = Lab::shared();
    let (ns, backups) = bound(lab, "Retain", "ReadWriteOnce", json!({}));
    remove(lab, PVCS, &ns, "data");
    lab.wait_for(PVS, "", &ns, |volume| volume["status"]["phase"] == "Released");
    assert_eq!(backups.restore("").completed().written(), ["persistentvolumeclaims/data"]);
    assert_eq!(volume_of(lab, &ns), ns);

    remove(lab, PVCS, &ns, "data");
    remove(lab, PVS, "", &ns);
    assert_eq!(backups.restore("").completed().written().len(), 2);
    assert_eq!(volume_of(lab, &ns), ns);
}

#[test]
fn a_host_path_that_comes_back_without_data_may_be_empty_and_that_is_said() {
    let (lab, backups) = (Lab::shared(), BackupFolder::new(Lab::shared()));
    let (ns, size) = (lab.namespace("folder"), json!({"storage": "1Gi"}));
    let spec = json!({
        "capacity": size, "accessModes": ["ReadWriteOnce"], "storageClassName": ns, "hostPath": {"path": format!("/{ns}")},
    });
    lab.create(object("v1", "PersistentVolume", "", &ns, json!({"spec": spec})));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ns, "resources": {"requests": size}});
    lab.create(object("v1", "PersistentVolumeClaim", &ns, "data", json!({"spec": spec})));
    assert_eq!(volume_of(lab, &ns), ns);
    backups.backup(&format!("--include-namespaces {ns} --snapshot-volumes=false"));
    remove(lab, PVCS, &ns, "data");
    remove(lab, PVS, "", &ns);
    let restored = backups.restore("");
    let warnings = restored.with(&["warning"]);
    assert!(matches!(&warnings[..], [only] if only.contains("empty unless its node still has")), "{warnings:?}");
    assert_eq!(volume_of(lab, &ns), ns);
}

#[test]
fn a_volume_that_was_deleted_with_its_pvc_is_replaced_with_a_warning() {
    let lab = Lab::shared();
    let (ns, backups) = bound(lab, "Delete", "ReadWriteOnce", json!({}));
    remove(lab, PVCS, &ns, "data");
    remove(lab, PVS, "", &ns);
    let restored = backups.restore("");
    assert!(matches!(&restored.with(&["warning"])[..], [only] if only.contains("data: it gets an empty volume")));
    assert!(lab.get(PVCS, &ns, "data")["spec"]["volumeName"].is_null() && lab.find(PVS, "", &ns).is_none());
}

#[test]
fn a_copy_never_gets_the_disk_that_its_original_writes_to_but_keeps_its_policy() {
    let lab = Lab::shared();
    let provisioned = json!({"metadata": {"labels": {"tier": "gold"}, "annotations": {"pv.kubernetes.io/provisioned-by": "none.example.com"}}});
    let (ns, backups) = bound(lab, "Retain", "ReadWriteOnce", provisioned);
    let (copy, original) = (unique("copy"), lab.get(PVS, "", &ns));
    add_volume(lab, &copy, &ns, "Delete", "ReadWriteOnce", json!({}));

    let restored = backups.restore(&format!("--namespace-mappings {ns}:{copy} --existing-resource-policy update"));
    assert!(matches!(&restored.with(&["warning"])[..], [only] if only.contains(&format!("belongs to PVC {ns}/data"))));
    assert_eq!(volume_of(lab, &copy), copy);
    let new = lab.get(PVS, "", &copy);
    assert_eq!(
        (&new["spec"]["persistentVolumeReclaimPolicy"], &new["metadata"]["labels"]["tier"]),
        (&json!("Retain"), &json!("gold"))
    );
    assert_eq!(lab.get(PVS, "", &ns)["spec"], original["spec"]);

    // As if the first restore had been interrupted before its last step.
    lab.patch(PVS, "", &copy, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    backups.restore(&format!("--namespace-mappings {ns}:{copy}")).completed();
    assert_eq!(lab.get(PVS, "", &copy)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
}

#[test]
fn a_copy_gets_no_disk_of_its_originals_even_where_the_original_is_not() {
    let lab = Lab::shared();
    for mode in ["ReadWriteMany", "ReadOnlyMany"] {
        let (ns, backups) = bound(lab, "Retain", mode, json!({}));
        remove(lab, PVCS, &ns, "data");
        remove(lab, PVS, "", &ns);
        let copy = unique("copy");
        let warnings = backups.restore(&format!("--namespace-mappings {ns}:{copy}")).with(&["warning"]);
        assert!(matches!(&warnings[..], [only] if only.contains("the backup holds no data for it")), "{warnings:?}");
        assert!(lab.get(PVCS, &copy, "data")["spec"]["volumeName"].is_null() && lab.find(PVS, "", &ns).is_none());

        // An administrator has set the same share up here. The first copy must not be there to take it.
        remove(lab, PVCS, &copy, "data");
        add_volume(lab, &ns, &ns, "Retain", mode, json!({}));
        backups.restore(&format!("--namespace-mappings {ns}:{}", unique("copy"))).fails("its original's disk");
    }
}

#[test]
fn a_volume_that_nothing_needs_and_no_node_reaches_is_skipped() {
    let (lab, class) = (Lab::shared(), unique("dead"));
    let on_node = |name: &str, claim_ref: Value| {
        let term =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["gone"]}]});
        let spec = json!({
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": class, "claimRef": claim_ref,
            "local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        (PVS, object("v1", "PersistentVolume", "", &format!("{class}-{name}"), json!({"spec": spec})))
    };
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "storageClassName": class, "volumeName": format!("{class}-used"),
        "resources": {"requests": {"storage": "1Gi"}},
    });
    let pvc = (PVCS, object("v1", "PersistentVolumeClaim", &class, "data", json!({"spec": spec})));
    let volumes = [on_node("spare", Value::Null), on_node("used", json!({"namespace": class, "name": "data"})), pvc];
    let backups = BackupFolder::forged(lab, &volumes);
    backups.command("look", "--dry-run").ok().says("no restored PVC needs it, and no node here");
    backups.command("real", "").ok().says("-used: no node here matches");
    lab.get(PVS, "", &format!("{class}-used"));
    assert!(lab.find(PVS, "", &format!("{class}-spare")).is_none());
}

#[test]
fn what_would_start_without_a_refused_pvc_is_held_back_with_its_operator() {
    let lab = Lab::shared();
    let ns = lab.namespace("held");
    let group = format!("{ns}.example.com");
    let things = format!("things.{group}");
    lab.create(crd(&group));
    let thing = lab.create(object(&format!("{group}/v1"), "Thing", &ns, "db", json!({})));
    let owners = json!([{
        "apiVersion": thing["apiVersion"], "kind": "Thing", "name": "db", "uid": thing["metadata"]["uid"], "controller": true,
    }]);
    let pvc = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({
        "selector": {"matchLabels": {"app": "db"}}, "template": template("db"),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": pvc}],
    });
    lab.create(object(
        "apps/v1",
        "StatefulSet",
        &ns,
        "db",
        json!({"metadata": {"ownerReferences": owners}, "spec": spec}),
    ));
    lab.wait_for("statefulsets", &ns, "db", |db| db["status"]["replicas"] == 1);
    deploy(lab, &ns);
    let (backups, copy, rules) = (BackupFolder::of(lab, &ns), unique("copy"), lab.scratch().join("rules"));
    let rule = json!({"conditions": {"groupResource": PVCS}, "patches": [{"operation": "remove", "path": "/spec/accessModes"}]});
    std::fs::write(&rules, json!({"version": "v1", "resourceModifierRules": [rule]}).to_string()).unwrap();

    let mapped = format!("--namespace-mappings {ns}:{copy}");
    let restored = backups.restore_with(&mapped, |command| command.arg("--resource-modifier-file").arg(&rules));
    let failed = restored.fails("held back, since PVC data-db-0").with(&["failed"]);
    let failed: Vec<_> = failed.iter().filter_map(|line| line.split(':').next()).collect();
    assert_eq!(failed, [&format!("{PVCS}/data-db-0"), "pods/db-0", "statefulsets.apps/db", &format!("{things}/db")]);
    assert!(lab.list("statefulsets", &copy).is_empty() && lab.list(&things, &copy).is_empty());
    assert!(lab.find("deployments", &copy, "web").is_some());

    // An update would start a workload that has been stopped.
    let mut stopped = object("apps/v1", "StatefulSet", &copy, "db", json!({"spec": spec}));
    stopped["spec"]["replicas"] = 0.into();
    lab.create(stopped);
    lab.wait_for("statefulsets", &copy, "db", |db| db["status"]["observedGeneration"] == 1);
    let update = format!("{mapped} --existing-resource-policy update");
    let held = format!("statefulsets.apps/{copy}/db: it was held back");
    backups.restore_with(&update, |command| command.arg("--resource-modifier-file").arg(&rules)).fails(&held);
    assert_eq!(lab.get("statefulsets", &copy, "db")["spec"]["replicas"], 0);
    lab.delete("statefulsets", &copy, "db");
    wait_until("its revision to go", || lab.list("controllerrevisions", &copy).is_empty());

    backups.restore(&mapped).completed();
    let kinds = [PVCS, "pods", "statefulsets", &things];
    assert_same(&lab.contents(&copy, &kinds), &lab.contents(&ns, &kinds));
}
