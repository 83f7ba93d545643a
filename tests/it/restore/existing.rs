//! Restoring over objects that exist, for real and as a dry run.

use rustix::process::Signal;

use super::*;

fn versions(lab: &Lab, namespace: &str, resources: &[&str]) -> Vec<Value> {
    let objects = resources.iter().flat_map(|resource| lab.list(resource, namespace));
    objects.map(|object| json!([object["metadata"]["name"], object["metadata"]["resourceVersion"]])).collect()
}

fn secret(namespace: &str, value: &str, immutable: bool) -> Value {
    object("v1", "Secret", namespace, "db", json!({"immutable": immutable, "stringData": {"password": value}}))
}

#[test]
fn restoring_over_an_unchanged_application_writes_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("same");
    deploy(lab, &ns);
    lab.create(object(
        "v1",
        "Service",
        &ns,
        "web",
        json!({"spec": {"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80}]}}),
    ));
    // Enough of one type to be compared against a list.
    for number in 0..12 {
        lab.create(config_map(&ns, &format!("map-{number}"), "old"));
    }
    let backups = BackupFolder::of(lab, &ns);
    let kinds = ["configmaps", "services", "serviceaccounts", "pods"];
    let before = versions(lab, &ns, &kinds);
    for policy in ["none", "update", "recreate"] {
        assert_eq!(backups.restore(&format!("--existing-resource-policy {policy}")).completed().written(), [""; 0]);
    }
    assert_eq!(versions(lab, &ns, &kinds), before);

    lab.delete("configmaps", &ns, "map-1");
    lab.patch("configmaps", &ns, "map-2", json!({"data": {"key": "new"}}));
    let written = backups.restore("--existing-resource-policy update").completed().written();
    assert_eq!(written, ["configmaps/map-1", "configmaps/map-2: data.key"]);
}

#[test]
fn pods_that_a_running_controller_has_replaced_are_not_brought_back() {
    let lab = Lab::shared();
    let ns = lab.namespace("rolled");
    deploy(lab, &ns);
    let backups = BackupFolder::of(lab, &ns);
    let spec =
        json!({"revisionHistoryLimit": 0, "replicas": 0, "template": {"metadata": {"annotations": {"rolled": "yes"}}}});
    let old_set = names(&lab.list("replicasets", &ns))[0].to_owned();
    lab.patch("deployments", &ns, "web", json!({"spec": spec}));
    lab.wait_gone("replicasets", &ns, &old_set);
    wait_until("the old pods to go", || lab.list("pods", &ns).is_empty());

    let restored = backups.restore("");
    assert_eq!(restored.written(), [""; 0]);
    assert!(matches!(&restored.with(&["differs"])[..], [only] if only.starts_with("deployments.apps/web")));
}

#[test]
fn each_policy_goes_as_far_as_it_may() {
    let lab = Lab::shared();
    let ns = lab.namespace("policy");
    let pvc = |mode: &str| {
        let spec =
            json!({"accessModes": [mode], "storageClassName": "none", "resources": {"requests": {"storage": "1Gi"}}});
        object("v1", "PersistentVolumeClaim", &ns, "data", json!({"spec": spec}))
    };
    lab.create(config_map(&ns, "settings", "old"));
    let owner = lab.create(secret(&ns, "old", true));
    let owners =
        |owner: &Value| json!([{"apiVersion": "v1", "kind": "Secret", "name": "db", "uid": owner["metadata"]["uid"]}]);
    lab.create(object("v1", "ConfigMap", &ns, "dependent", json!({"metadata": {"ownerReferences": owners(&owner)}})));
    lab.create(pvc("ReadWriteOnce"));
    let backups = BackupFolder::of(lab, &ns);

    lab.patch("configmaps", &ns, "settings", json!({"data": {"key": "new", "added": "new"}}));
    lab.patch("configmaps", &ns, "dependent", json!({"metadata": {"ownerReferences": null}}));
    lab.delete("secrets", &ns, "db");
    let new_owner = lab.create(secret(&ns, "new", true));
    let dependent =
        lab.patch("configmaps", &ns, "dependent", json!({"metadata": {"ownerReferences": owners(&new_owner)}}));
    lab.delete("persistentvolumeclaims", &ns, "data");
    lab.wait_gone("persistentvolumeclaims", &ns, "data");
    let new_pvc = lab.create(pvc("ReadWriteMany"));

    let none = backups.restore("");
    assert!(none.output.status.success() && none.written().is_empty(), "{}", none.output);
    assert_eq!(none.with(&["differs"]).len(), 3);

    let update = backups.restore("--existing-resource-policy update").fails("recreate would replace it");
    assert_eq!(update.with(&["failed"]).len(), 2);
    assert_eq!(lab.get("configmaps", &ns, "settings")["data"], json!({"key": "old"}));

    let recreate = backups.restore("--existing-resource-policy recreate").fails("never deletes");
    assert_eq!(recreate.written(), ["secrets/db: data.password"]);
    let restored = lab.get("secrets", &ns, "db");
    assert_eq!(restored["data"], owner["data"]);
    let kept = lab.get("configmaps", &ns, "dependent");
    assert_eq!(
        (&kept["metadata"]["uid"], &kept["metadata"]["ownerReferences"]),
        (&dependent["metadata"]["uid"], &owners(&restored))
    );
    assert_eq!(lab.get("persistentvolumeclaims", &ns, "data")["metadata"]["uid"], new_pvc["metadata"]["uid"]);
}

#[test]
fn an_update_gives_a_custom_resource_its_nulls_and_empty_lists_back() {
    let lab = Lab::shared();
    let ns = lab.namespace("values");
    let group = format!("{ns}.example.com");
    let things = format!("things.{group}");
    lab.create(crd(&group));
    let spec = json!({"a/b": null, "tolerations": [], "sources": [{"tag": 1, "limits": null, "args": []}]});
    lab.create(object(&format!("{group}/v1"), "Thing", &ns, "app", json!({"spec": spec})));
    let backups = BackupFolder::of(lab, &ns);
    for drift in [json!({"a/b": null}), json!({"tolerations": null}), json!({"a/b": 1, "sources": [{"tag": 2}]})] {
        assert_ne!(lab.patch(&things, &ns, "app", json!({"spec": drift}))["spec"], spec);
        assert_eq!(backups.restore("--existing-resource-policy update").completed().written().len(), 1, "{drift}");
        assert_eq!(lab.get(&things, &ns, "app")["spec"], spec, "{drift}");
    }
    assert_eq!(backups.restore("--existing-resource-policy update").completed().written(), [""; 0]);
}

#[test]
fn the_default_roles_of_another_release_replace_this_ones_only_if_they_are_named() {
    let (lab, name) = (Lab::shared(), unique("controller"));
    let role = |verbs: Value| {
        let metadata = json!({"labels": {"kubernetes.io/bootstrapping": "rbac-defaults"}});
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]);
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &name, json!({"metadata": metadata, "rules": rules}))
    };
    let live = lab.create(role(json!(["list", "watch"])));
    let backups = BackupFolder::forged(lab, &[("clusterroles.rbac.authorization.k8s.io", role(json!(["list"])))]);
    backups.cli("backup sign first --confirm").ok();
    for policy in ["none", "update"] {
        let output = backups.command(policy, &format!("--existing-resource-policy {policy}")).ok();
        assert!(!output.text().contains("warning"), "{output}");
    }
    assert_eq!(lab.get("clusterroles", "", &name), live);
    backups.command("named", &format!("--existing-resource-policy update --only clusterroles/{name}")).ok();
    assert_eq!(lab.get("clusterroles", "", &name)["rules"][0]["verbs"], json!(["list"]));
}

#[test]
fn nothing_is_deleted_for_a_replacement_that_would_be_refused() {
    let lab = Lab::shared();
    let ns = lab.namespace("replace");
    let live = lab.create(secret(&ns, "live", true));
    let backups = BackupFolder::forged(
        lab,
        &[("secrets", object("v1", "Secret", &ns, "db", json!({"data": {"bad key": "eA=="}})))],
    );
    backups.restore("--existing-resource-policy recreate").fails("so it was not deleted");
    assert_eq!(lab.get("secrets", &ns, "db"), live);
}

#[test]
fn a_workload_that_owns_a_pvc_is_not_recreated_until_it_lets_go() {
    let lab = Lab::shared();
    let ns = lab.namespace("owner");
    let uid = lab.create(deployment(&ns, "live"))["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid}]);
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": {"requests": {"storage": "1Gi"}}});
    lab.create(object(
        "v1",
        "PersistentVolumeClaim",
        &ns,
        "data",
        json!({"metadata": {"ownerReferences": owners}, "spec": spec}),
    ));
    let backups = BackupFolder::forged(lab, &[("deployments.apps", deployment(&ns, "saved"))]);

    backups.restore("--existing-resource-policy recreate").fails("PVC data would go with it");
    assert_eq!(lab.get("deployments", &ns, "web")["metadata"]["uid"], uid);

    lab.patch("persistentvolumeclaims", &ns, "data", json!({"metadata": {"ownerReferences": null}}));
    backups.command("again", "--existing-resource-policy recreate").ok();
    assert_eq!(lab.get("deployments", &ns, "web")["spec"]["selector"]["matchLabels"]["app"], "saved");
}

#[test]
fn recreating_a_workload_names_the_ephemeral_pvcs_that_go_with_its_pods() {
    let lab = Lab::shared();
    let ns = lab.namespace("ephemeral");
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": {"requests": {"storage": "1Gi"}}});
    let mut live = deployment(&ns, "live");
    live["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]);
    lab.create(live);
    wait_until("the pods' PVCs", || lab.list("persistentvolumeclaims", &ns).len() == 2);
    let pvcs = lab.list("persistentvolumeclaims", &ns);
    let warning = format!("ephemeral PVCs, which go with their pods: {}", names(&pvcs).join(", "));
    let backups = BackupFolder::forged(lab, &[("deployments.apps", deployment(&ns, "saved"))]);
    backups.command("look", "--existing-resource-policy recreate --dry-run").ok().says(&warning);

    // A pod may also own a PVC that is not one of its ephemeral volumes.
    let kept = json!({"metadata": {"ownerReferences": pvcs[0]["metadata"]["ownerReferences"]}, "spec": spec});
    lab.create(object("v1", "PersistentVolumeClaim", &ns, "kept", kept));
    backups.restore("--existing-resource-policy recreate").fails("PVC kept would go with it");

    lab.patch("persistentvolumeclaims", &ns, "kept", json!({"metadata": {"ownerReferences": null}}));
    backups.command("again", "--existing-resource-policy recreate").ok().says(&warning);
    assert_eq!(lab.get("deployments", &ns, "web")["spec"]["selector"]["matchLabels"]["app"], "saved");
}

#[test]
fn a_cancel_between_a_delete_and_its_create_is_reported() {
    let lab = Lab::shared();
    let ns = lab.namespace("gap");
    let mut held = secret(&ns, "live", true);
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    lab.create(held);
    let backups =
        BackupFolder::forged(lab, &[("secrets", object("v1", "Secret", &ns, "db", json!({"data": {"a": "eA=="}})))]);

    let mut restore = backups.command("gap", "--existing-resource-policy recreate").spawn();
    lab.wait_for("secrets", &ns, "db", |db| db["metadata"]["deletionTimestamp"].is_string());
    restore.signal(Signal::INT);
    restore.wait().says("Cancelled").says("stopped before it was created again");
    lab.patch("secrets", &ns, "db", json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_refused_patch_does_not_quote_the_secret() {
    let lab = Lab::shared();
    let ns = lab.namespace("quote");
    let live = lab.create(secret(&ns, "live-marker", false));
    let data = json!({"password": live["data"]["password"], "other": "plain-marker!"});
    let backups = BackupFolder::forged(lab, &[("secrets", object("v1", "Secret", &ns, "db", json!({"data": data})))]);
    let said = backups.command("quote", "--existing-resource-policy update").fails().says("illegal base64").text();
    assert!(!said.contains("marker") && !said.contains(data["password"].as_str().unwrap()), "{said}");
}

#[test]
fn allocated_ports_are_kept_on_request() {
    let lab = Lab::shared();
    let ns = lab.namespace("ports");
    let service = object(
        "v1",
        "Service",
        &ns,
        "web",
        json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30042}]}}),
    );
    let backups = BackupFolder::forged(lab, &[("services", service)]);
    for (flags, kept) in [("", false), ("--preserve-nodeports", true)] {
        backups.command(&unique("ports"), flags).ok();
        assert_eq!(lab.get("services", &ns, "web")["spec"]["ports"][0]["nodePort"] == 30042, kept);
        lab.delete("services", &ns, "web");
    }
}

#[test]
fn a_dry_run_shows_the_plan_and_writes_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("preview");
    for name in ["changed", "deleted", "same"] {
        lab.create(config_map(&ns, name, "old"));
    }
    lab.create(secret(&ns, "old-marker", false));
    lab.create(object("v1", "Pod", &ns, "refused", template("refused")));
    lab.create(object("v1", "Event", &ns, "noise", json!({"involvedObject": {"namespace": ns}})));
    lab.wait_for("configmaps", &ns, "kube-root-ca.crt", |_| true);
    let backups = BackupFolder::of(lab, &ns);
    lab.patch("configmaps", &ns, "changed", json!({"data": {"key": "new"}}));
    lab.patch("secrets", &ns, "db", json!({"stringData": {"password": "new-marker"}}));
    lab.delete("configmaps", &ns, "deleted");
    lab.delete("pods", &ns, "refused");
    lab.patch(
        "namespaces",
        "",
        &ns,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let kinds = ["configmaps", "secrets", "pods"];
    let before = versions(lab, &ns, &kinds);

    let plan = backups.command("look", "--dry-run --existing-resource-policy update").fails();
    for line in [
        format!("+ create    configmaps/{ns}/deleted\n"),
        format!("  unchanged configmaps/{ns}/same\n"),
        format!("  skipped   configmaps/{ns}/kube-root-ca.crt"),
        format!("~ update    configmaps/{ns}/changed\n      data.key\n        - \"new\"\n        + \"old\"\n"),
        format!("~ update    secrets/{ns}/db\n      data.password\n        - \"(hidden)\"\n        + \"(hidden)\"\n"),
        "  skipped   events: 1  (it describes the old cluster)\n".to_owned(),
        format!("! rejected  pods/{ns}/refused"),
    ] {
        assert!(plan.stdout.contains(&line), "expected {line:?} in {plan}");
    }
    assert_eq!(versions(lab, &ns, &kinds), before);
    assert!(!backups.dir.join("plugins/ark/restores").exists());

    let copy = unique("copy");
    let elsewhere = backups.command("look", &format!("--dry-run --namespace-mappings {ns}:{copy}"));
    elsewhere
        .env("CLICOLOR_FORCE", "1")
        .ok()
        .says(&format!("not checked: namespaces/{copy} does not exist yet"))
        .says("\u{1b}[32m+ create");
    assert!(lab.find("namespaces", "", &copy).is_none());
}
