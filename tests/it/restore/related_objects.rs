//! What an object needs is saved with it, and comes back with it.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[test]
fn a_binding_comes_back_however_it_names_its_account() {
    let (lab, ns) = (Lab::shared(), Lab::shared().namespace("bound"));
    let bindings =
        [("User", format!("system:serviceaccount:{ns}:default")), ("Group", format!("system:serviceaccounts:{ns}"))];
    let bindings = bindings.map(|(kind, subject)| {
        let grant =
            json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": kind, "name": subject}]});
        lab.create(object(RBAC, "ClusterRoleBinding", "", &unique("binding"), grant))
    });
    let backups = BackupFolder::of(lab, &ns);
    names(&bindings).iter().for_each(|name| lab.delete("clusterrolebindings", "", name));
    backups.restore("").completed();
    for (name, saved) in names(&bindings).into_iter().zip(&bindings) {
        assert_eq!(lab.get("clusterrolebindings", "", name)["subjects"], saved["subjects"]);
    }
}

#[test]
fn a_workload_with_no_pods_brings_its_unlabelled_pvc() {
    let (lab, ns, copy) = (Lab::shared(), Lab::shared().namespace("idle"), unique("copy"));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": {"requests": {"storage": "1Gi"}}});
    for name in ["data", "unrelated"] {
        lab.create(object("v1", "PersistentVolumeClaim", &ns, name, json!({"spec": spec})));
    }
    let mut idle = deployment(&ns, "web");
    (idle["metadata"]["labels"], idle["spec"]["replicas"]) = (json!({"app": "web"}), 0.into());
    idle["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    lab.create(idle);
    let backups = BackupFolder::new(lab);
    backups.backup(&format!("--include-namespaces {ns} --selector app=web"));
    backups.restore(&format!("--selector app=web --namespace-mappings {ns}:{copy}")).completed();
    assert_eq!(names(&lab.list("persistentvolumeclaims", &copy)), ["data"]);
}

#[test]
fn odd_json_neither_changes_on_the_way_nor_stops_a_diff() {
    let (lab, ns, copy) = (Lab::shared(), Lab::shared().namespace("odd"), unique("copy"));
    let group = format!("{ns}.example.com");
    lab.create(crd(&group));
    let thing = |name: &str, spec: Value| object(&format!("{group}/v1"), "Thing", &ns, name, json!({"spec": spec}));
    lab.wait_condition("customresourcedefinitions", "", &format!("things.{group}"), "Established");
    let send = |verb: &str, thing: Value| lab.kubectl(&format!("{verb} -f -")).stdin(thing.to_string()).ok();
    let raw = r#"{"$serde_json::private::RawValue":"1"}"#;
    send("create", thing("raw", json!({"$serde_json::private::RawValue": "1"})));
    send("create", thing("deep", json!({})));
    lab.create(config_map(&ns, "plain", "old"));
    let backups = BackupFolder::of(lab, &ns);
    lab.patch("configmaps", &ns, "plain", json!({"data": {"key": "new"}}));
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    send("create", thing("new", deep.clone()));
    lab.kubectl(&format!("-n {ns} patch things.{group} deep --type merge -p"))
        .arg(json!({"spec": deep}).to_string())
        .ok();
    backups.cli("backup diff first").ok().says("too deeply nested").says("1 added, 0 removed, 2 changed");

    backups.restore(&format!("--namespace-mappings {ns}:{copy}"));
    lab.kubectl(&format!("-n {copy} get things.{group} raw -o jsonpath={{.spec}}")).ok().says(raw);
}
