//! What Ark makes of a cluster from its objects alone. They would disturb other tests, and so are in a cluster of their
//! own, with no kubelet and no controllers.

use super::*;

const SCCS: &str = "securitycontextconstraints";
const SNAPSHOT_API: &str = "snapshot.storage.k8s.io/v1";
const HOME: &str = "heptio-ark";

#[test]
fn platform_conditions_are_named_before_a_backup_meets_them() {
    let lab = Lab::private_with(false, "");
    lab.cli("install --no-default-backup-location --helper-pull-secrets registry").ok();
    doctor(&lab).has("Platform", "ok", &[]).has("Volumes", "ok", &[]);
    let ns = lab.namespace("app");
    windows_and_full_nodes(&lab, &ns);
    pull_secrets(&lab, &ns);
    storage(&lab, &ns);
    the_scc(&lab);
}

/// No pod can start, so the checks that wait for one are given no time.
fn doctor(lab: &Lab) -> Findings {
    Findings::of(lab.cli("doctor --timeout 0s"))
}

fn add_node(lab: &Lab, name: &str, os: &str) {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/os": os, "kubernetes.io/hostname": name}});
    let status = json!({"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "10"}});
    lab.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
}

/// `source` goes into the spec of its PersistentVolume.
fn add_pvc(lab: &Lab, namespace: &str, name: &str, mut source: Value) {
    let (modes, size, bound) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}), json!({"phase": "Bound"}));
    let metadata = json!({"namespace": namespace, "name": name});
    json_patch::merge(&mut source, &json!({"accessModes": modes, "capacity": size, "claimRef": metadata}));
    lab.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": source}));
    let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    lab.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}));
    lab.patch_status("persistentvolumes", "", name, bound.clone());
    lab.patch_status("persistentvolumeclaims", namespace, name, bound);
}

fn add_crd(lab: &Lab, group: &str, kind: &str, plural: &str, scope: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let (name, approval) = (format!("{plural}.{group}"), json!({"api-approved.kubernetes.io": "unapproved"}));
    lab.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": name, "annotations": approval},
        "spec": {
            "group": group, "names": {"kind": kind, "plural": plural}, "scope": scope,
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    lab.list(&name, "");
}

fn windows_and_full_nodes(lab: &Lab, ns: &str) {
    for (node, os, memory) in [("win", "windows", "1Mi"), ("full", "linux", "1000Mi")] {
        add_node(lab, node, os);
        add_pvc(lab, ns, node, json!({"hostPath": {"path": format!("/{node}")}}));
        let mut app = pod(ns, node, json!([mounting(node)]));
        app["spec"]["nodeName"] = node.into();
        app["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": memory}});
        lab.create(app);
        lab.patch_status("pods", ns, node, json!({"phase": "Running"}));
    }
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["win"]}]});
    add_pvc(
        lab,
        ns,
        "idle",
        json!({"local": {"path": "/idle"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
    );
    doctor(lab).has("Platform", "warning", &["Windows nodes", &format!("{ns}/idle"), &format!("{ns}/win")]).has(
        "Platform",
        "warning",
        &["too full", "full (memory)"],
    );

    lab.patch(
        "persistentvolumeclaims",
        ns,
        "full",
        json!({"metadata": {"labels": {"ark.heptio.com/exclude-from-backup": "true"}}}),
    );
    lab.delete("pods", ns, "full");
    let said = direct_backup(lab, "windows", ns, "").fails().text();
    for pvc in ["win", "idle"] {
        let is_about = |line: &str| line.contains(&format!("{ns}/{pvc}")) && line.contains("on the Windows node win");
        assert!(said.lines().any(is_about), "{said}");
    }
}

fn direct_backup(lab: &Lab, name: &str, namespace: &str, flags: &str) -> Cmd {
    let words = format!("backup create {name} --include-namespaces {namespace} --no-encryption {flags} --store");
    lab.cli(&words).arg(Bucket::create().url()).env("HOME", lab.scratch())
}

fn pull_secrets(lab: &Lab, ns: &str) {
    let other = lab.namespace("other");
    add_pvc(lab, &other, "share", json!({"nfs": {"server": "nfs.invalid", "path": "/"}}));
    lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": ns, "name": "registry"}}));
    doctor(lab).has("Platform", "warning", &[&format!("no Secret registry: {other}\"")]).has(
        "Volumes",
        "warning",
        &["owners", &format!("{other}/share")],
    );

    let _backup = direct_backup(lab, "pulled", &other, "--helper-pull-secrets one,two").spawn();
    let helper = eventually("a helper pod", || lab.list("pods", &other).pop().ok_or(()));
    assert_eq!(helper["spec"]["imagePullSecrets"], json!([{"name": "one"}, {"name": "two"}]));
}

fn storage(lab: &Lab, ns: &str) {
    let drivers = ["classless", "keyless", "lists", "silent", "vouches"];
    for driver in drivers {
        add_pvc(lab, ns, driver, json!({"csi": {"driver": driver, "volumeHandle": "a"}}));
    }
    doctor(lab).has("Volumes", "warning", &["no snapshot API"]);

    for (kind, plural, scope) in [
        ("VolumeSnapshot", "volumesnapshots", "Namespaced"),
        ("VolumeSnapshotContent", "volumesnapshotcontents", "Cluster"),
        ("VolumeSnapshotClass", "volumesnapshotclasses", "Cluster"),
    ] {
        add_crd(lab, "snapshot.storage.k8s.io", kind, plural, scope);
    }
    for driver in &drivers[1..] {
        let secret = if *driver == "keyless" { "absent" } else { "registry" };
        let parameters = json!({"csi.storage.k8s.io/snapshotter-secret-name": secret, "csi.storage.k8s.io/snapshotter-secret-namespace": ns});
        lab.create(json!({"apiVersion": SNAPSHOT_API, "kind": "VolumeSnapshotClass", "metadata": {"name": driver}, "driver": driver, "parameters": parameters}));
    }
    let register = |drivers: &[&str]| {
        let spec = json!({"drivers": Vec::from_iter(drivers.iter().map(|name| json!({"name": name, "nodeID": "a"})))});
        lab.create(
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "full"}, "spec": spec}),
        );
    };
    register(&drivers[..4]);
    doctor(lab)
        .has("Volumes", "warning", &["no VolumeSnapshotClass", "change: classless\""])
        .has("Volumes", "warning", &["keyless names the Secret", &format!("{ns}/absent")])
        .has("Volumes", "warning", &["no snapshot controller"])
        .has("Volumes", "warning", &["did not answer", "lists, silent"]);

    // The test answers for the snapshot controller and for three sidecars.
    lab.delete("csinodes", "", "full");
    register(&["lists", "silent", "vouches"]);
    // Without a Deployment, no check but this one waits.
    let elsewhere = format!("doctor -n {ns}");
    std::thread::scope(|scope| {
        let doctor = scope.spawn(|| Findings::of(lab.cli(&elsewhere)));
        let error = |message: &str| json!({"status": {"readyToUse": false, "error": {"message": message}}});
        let asked = eventually("four questions", || {
            let (snapshots, contents) = (lab.list("volumesnapshots", ns), lab.list("volumesnapshotcontents", ""));
            (snapshots.len() == 1 && contents.len() == 3).then_some(contents).ok_or(())
        });
        lab.patch("volumesnapshots", ns, "ark-doctor", error("VolumeSnapshotContent is missing"));
        for content in asked {
            let answer = match content["spec"]["driver"].as_str().unwrap() {
                "lists" => error("can not find snapshot for snapshotID a"),
                "silent" => error("failed to get credentials for snapshot content a"),
                _ => json!({"status": {"readyToUse": true}}),
            };
            lab.patch("volumesnapshotcontents", "", content["metadata"]["name"].as_str().unwrap(), answer);
        }
        let found = doctor.join().unwrap();
        found.has("Volumes", "warning", &["cannot say whether", "theirs: vouches\""]);
        found.has("Volumes", "warning", &["cannot look up", "deleted: silent (failed to get credentials"]);
        found.lacks("no snapshot controller").lacks("did not answer");
    });
    assert_eq!((lab.list("volumesnapshots", ""), lab.list("volumesnapshotcontents", "")), (vec![], vec![]));
}

fn the_scc(lab: &Lab) {
    add_crd(lab, "security.openshift.io", "SecurityContextConstraints", SCCS, "Cluster");
    let annotations = json!({"openshift.io/sa.scc.uid-range": "1000650000/10000"});
    // Without Ark's label the uninstall leaves the namespace, which no controller here would finish deleting.
    let metadata = json!({"annotations": annotations, "labels": {"app.kubernetes.io/name": null}});
    lab.patch("namespaces", "", HOME, json!({"metadata": metadata}));
    let refused = "OpenShift refuses movers";
    eventually("the API to be discovered", || {
        let said = lab.cli("doctor --timeout 0s").run().stdout;
        if said.contains(refused) { Ok(()) } else { Err(said) }
    });
    lab.cli("install").ok().says("SecurityContextConstraints/ark-mover-heptio-ark created");
    doctor(lab).lacks(refused);

    // An administrator may grant it through RBAC instead.
    lab.patch(SCCS, "", "ark-mover-heptio-ark", json!({"users": null}));
    doctor(lab).has("Platform", "warning", &[refused, "ark install"]);
    let rule = json!({"apiGroups": ["security.openshift.io"], "resources": [SCCS], "verbs": ["use"]});
    lab.patch("roles", HOME, "ark-mover", json!({"rules": [rule]}));
    wait_until("the role to be seen", || !lab.cli("doctor --timeout 0s").run().stdout.contains(refused));

    lab.cli("uninstall --confirm").ok();
    assert!(lab.list(SCCS, "").is_empty());
}
