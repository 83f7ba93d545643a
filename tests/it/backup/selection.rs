//! Filters, related items, and what cannot be read.

use super::*;

#[test]
fn a_selector_brings_what_the_selected_objects_need_and_nothing_else() {
    let ark = Lab::shared().ark();
    let ns = ark.lab.namespace("needs");
    ark.lab.apply(&format!(
        r#"
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{name: {ns}}}
value: 1
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {{name: {ns}}}
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata: {{name: {ns}, labels: {{disk: a}}}}
spec: {{capacity: {{storage: 1Gi}}, accessModes: [ReadWriteOnce], storageClassName: {ns}, hostPath: {{path: /nowhere}}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: data, namespace: {ns}}}
spec: {{accessModes: [ReadWriteOnce], storageClassName: {ns}, selector: {{matchLabels: {{disk: a}}}}, resources: {{requests: {{storage: 1Gi}}}}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{name: db, namespace: {ns}, labels: {{app: db}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{name: "{ns}:reader"}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: {ns}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{ns}:reader"}}
subjects: [{{kind: ServiceAccount, name: db, namespace: {ns}}}]
---
apiVersion: v1
kind: Pod
metadata: {{name: db, namespace: {ns}, labels: {{app: db}}}}
spec:
  serviceAccountName: db
  priorityClassName: {ns}
  schedulerName: nobody
  containers: [{{name: db, image: none}}]
  volumes: [{{name: a, persistentVolumeClaim: {{claimName: data}}}}, {{name: b, persistentVolumeClaim: {{claimName: gone}}}}]
"#
    ));
    ark.lab.create(config_map(&ns, "other", json!({"app": "web"})));
    ark.lab.create(config_map(&ns, "opted-out", json!({"app": "db", "velero.io/exclude-from-backup": "true"})));
    let mut dying = config_map(&ns, "dying", json!({"app": "db"}));
    dying["metadata"]["finalizers"] = json!(["example.com/hold"]);
    ark.lab.create(dying);
    ark.lab.delete("configmaps", &ns, "dying");
    ark.lab.wait_for("persistentvolumeclaims", &ns, "data", |pvc| phase(pvc) == "Bound");

    let mut spec =
        json!({"includedNamespaces": [ns], "labelSelector": {"matchLabels": {"app": "db"}}, "snapshotVolumes": false});
    assert_ended(&ark.backup("all", spec.clone()), "Completed", &["/gone: pods/"]);
    let objects = archived(&ark, "all");
    let expected = [
        format!("clusterrolebindings.rbac.authorization.k8s.io/{ns}"),
        format!("clusterroles.rbac.authorization.k8s.io/{ns}:reader"),
        format!("namespaces/{ns}"),
        "persistentvolumeclaims/data".into(),
        format!("persistentvolumes/{ns}"),
        "pods/db".into(),
        format!("priorityclasses.scheduling.k8s.io/{ns}"),
        "serviceaccounts/db".into(),
        format!("storageclasses.storage.k8s.io/{ns}"),
    ];
    assert_eq!(Vec::from_iter(objects.keys().cloned()), expected);
    assert_eq!(objects["persistentvolumeclaims/data"]["spec"]["selector"], Value::Null);

    spec["includeClusterResources"] = false.into();
    spec["excludedResources"] = json!(["sa"]);
    ark.backup("namespaced", spec);
    assert_eq!(names(&ark, "namespaced"), ["persistentvolumeclaims/data", "pods/db"]);
}

#[test]
fn globs_and_unions_select_across_many_namespaces_and_pages() {
    let ark = Lab::shared().ark();
    let team = unique("team");
    for n in 0..5 {
        let labels = json!({"ark.heptio.com/exclude-from-backup": (n == 4).to_string()});
        let namespace = format!("{team}-{n}");
        ark.lab.create(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}}),
        );
        ark.lab.create(config_map(&namespace, &format!("a{n}"), json!({"a": "1", "b": "1"})));
        ark.lab.create(config_map(&namespace, &format!("c{n}"), json!({"c": "1"})));
    }
    for n in 0..520 {
        ark.lab.create(config_map(&format!("{team}-0"), &format!("b{n}"), json!({"b": "1"})));
    }
    let backup = ark.backup(
        "teams",
        json!({
            "includedNamespaces": [format!("{team}-*"), format!("{team}typo*")],
            "excludedNamespaces": [format!("{team}-[3]")],
            "includedResources": ["CM"],
            "orLabelSelectors": [{"matchLabels": {"a": "1"}}, {"matchLabels": {"b": "1"}}],
            "orderedResources": {"configmaps": format!("{team}-2/a2")},
        }),
    );
    assert_ended(&backup, "Completed", &["matches no namespace"]);
    let (paged, rest): (Vec<_>, Vec<_>) =
        names(&ark, "teams").into_iter().partition(|name| name.starts_with("configmaps/b"));
    let namespaces = (0..3).map(|n| format!("namespaces/{team}-{n}"));
    assert_eq!(rest, Vec::from_iter((0..3).map(|n| format!("configmaps/a{n}")).chain(namespaces)));
    assert_eq!((paged.len(), &backup["status"]["progress"]["itemsBackedUp"]), (520, &json!(526)));
}

#[test]
fn an_unknown_type_warns_beside_a_known_one_and_is_an_error_alone() {
    let ark = Lab::shared().ark();
    let ns = ark.lab.namespace("typo");
    let spec = |types: &[&str]| json!({"includedNamespaces": [ns], "includedResources": types});
    assert_ended(&ark.backup("beside", spec(&["secrts", "cm"])), "Completed", &["matches no type"]);
    let problems = ["error: none of the included resources exists", "matches no type"];
    assert_ended(&ark.backup("alone", spec(&["secrts"])), "PartiallyFailed", &problems);
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_saved() {
    let lab = Lab::private_with(false, "");
    let ark = lab.ark();
    let ns = lab.namespace("partial");
    lab.create(config_map(&ns, "kept", json!({})));
    let dead_api = |group: &str| {
        let service = json!({"namespace": ns, "name": "nobody"});
        let spec = json!({"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service});
        let metadata = json!({"name": format!("v1.{group}")});
        lab.create(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec}));
        wait_until("discovery to show the API", || lab.request("GET", "/apis", None).1.to_string().contains(group));
    };
    let spec = json!({"includedNamespaces": [ns]});

    dead_api("metrics.k8s.io");
    assert_ended(&ark.backup("metrics", spec.clone()), "Completed", &["warning: the API metrics.k8s.io/v1"]);
    dead_api("dead.example.com");
    let backup = ark.backup("dead", json!({"includedNamespaces": [ns, "nowhere"]}));
    assert_ended(
        &backup,
        "PartiallyFailed",
        &["error: the API dead.example.com/v1", "namespaces/nowhere: it does not exist"],
    );
    assert!(names(&ark, "dead").contains(&"configmaps/kept".to_owned()));

    // Somebody who may read ConfigMaps in one namespace, and run Ark's objects.
    for (namespace, resources) in [(&ns, "configmaps,namespaces"), (&ark.ns, "*.ark.heptio.com,secrets")] {
        lab.kubectl(&format!("create role limited -n {namespace} --verb=* --resource={resources}")).ok();
        lab.kubectl(&format!("create rolebinding limited -n {namespace} --role=limited --user=limited")).ok();
    }
    let kubeconfig = lab.scratch().join("kubeconfig");
    let admin = std::fs::read_to_string(lab.kubeconfig()).unwrap();
    std::fs::write(&kubeconfig, admin + "      as: limited\n").unwrap();
    ark.create(
        "Backup",
        "limited",
        json!({"includedNamespaces": [ns], "includedResources": ["configmaps", "secrets"]}),
    );
    lab.runner(&format!("backup {}/limited", ark.ns)).env("KUBECONFIG", &kubeconfig).fails();
    assert_ended(&ark.get("backups", "limited"), "PartiallyFailed", &["secrets in namespace", "forbidden"]);
    assert_eq!(names(&ark, "limited"), ["configmaps/kept".to_owned(), format!("namespaces/{ns}")]);
}

#[test]
fn keys_and_runs_are_left_out_of_a_backup_of_arks_own_namespace() {
    let ark = Lab::shared().ark();
    let secret = |name: &str| {
        let metadata = json!({"name": name, "namespace": ark.ns});
        ark.lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"k": "v"}}));
    };
    ["second-key", "unrelated"].into_iter().for_each(secret);
    let mut location = ark.bucket.location_spec();
    location["credential"] = json!({"name": "second-key", "key": "k"});
    ark.create("BackupStorageLocation", "second", location);

    ark.backup("own", json!({"includedNamespaces": [ark.ns], "includedResources": ["secrets", "*.ark.heptio.com"]}));
    let locations = ["default", "second"].map(|name| format!("backupstoragelocations.ark.heptio.com/{name}"));
    assert_eq!(
        names(&ark, "own"),
        [&locations[..], &[format!("namespaces/{}", ark.ns), "secrets/unrelated".into()]].concat()
    );
}
