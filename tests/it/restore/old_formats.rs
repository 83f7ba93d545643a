//! Backups that Ark 0.9 and Velero wrote, and API versions that are no longer served.

use std::path::Path;

use super::*;

/// Every file under a folder, with its content.
fn files(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![(path.clone(), std::fs::read(path).unwrap())] })
        .collect()
}

#[test]
fn every_fixture_is_listed_and_restored_and_left_unchanged() {
    // With a node, the fixtures' PVCs would take the default disks that other tests have added for themselves.
    let lab = Lab::private();
    // The last one holds no CRD, and relies on the one that the others bring.
    for fixture in ["velero-1.18", "velero-1.3", "ark-0.9"] {
        let backups = BackupFolder { lab: lab.clone(), dir: repo("tests/fixtures").join(fixture) };
        let (before, ns) = (files(&backups.dir), unique("old"));
        backups.cli("backup ls shop").ok().says("roles.rbac.authorization.k8s.io/shop/shop:reader\n");
        let restore =
            format!("restore create --from-backup shop --namespace-mappings shop:{ns} --exclude-resources pv");
        // Volume data needs a node.
        backups.cli(&format!("{restore} --restore-volumes={}", fixture == "ark-0.9")).ok().says("data-db-0");
        assert_eq!(lab.get("coupons.shop.example.com", &ns, "winter")["spec"]["percent"], 12.5);
        assert_eq!(lab.get("configmaps", &ns, "settings")["data"]["greeting"], "Grüße, 世界");
        assert_eq!(lab.get("rolebindings", &ns, "shop:reader")["subjects"][0]["namespace"], ns);
        let pods = lab.list("pods", &ns);
        assert!(pods.len() == 3 && pods.iter().all(|pod| pod["metadata"]["ownerReferences"].is_array()), "{fixture}");
        assert!(files(&backups.dir) == before, "{fixture} was changed");
    }
}

#[test]
fn removed_versions_are_converted() {
    let lab = Lab::shared();
    let ns = unique("versions");
    let group = format!("{ns}.example.com");
    let old = |version: &str, kind: &str, spec: Value| object(version, kind, &ns, "old", json!({"spec": spec}));
    let mut job = template("job");
    job["spec"]["restartPolicy"] = "Never".into();
    let backend = |port: Value| json!({"serviceName": "web", "servicePort": port});
    let definition = json!({"spec": {
        "group": group, "version": "v1", "names": {"plural": "things", "kind": "Thing"},
        "validation": {"openAPIV3Schema": {"properties": {"spec": {"properties": {"size": {"type": "integer"}}}}}},
        "additionalPrinterColumns": [{"name": "Size", "type": "integer", "JSONPath": ".spec.size"}],
    }});
    let metrics = json!([
        {"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": 60}},
        {"type": "Pods", "pods": {"metricName": "load", "targetAverageValue": "5"}},
        {"type": "Object", "object": {"target": {"kind": "Service", "name": "web"}, "metricName": "hits", "targetValue": "9"}},
    ]);
    let scaled = json!({"apiVersion": "extensions/v1beta1", "kind": "Deployment", "name": "old"});
    let role = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let things = format!("things.{group}");
    let objects = [
        (
            "deployments.extensions",
            old(
                "extensions/v1beta1",
                "Deployment",
                json!({"replicas": 0, "template": template("a"), "rollbackTo": {}}),
            ),
        ),
        (
            "daemonsets.extensions",
            old("extensions/v1beta1", "DaemonSet", json!({"template": template("b"), "templateGeneration": 1})),
        ),
        ("statefulsets.apps", old("apps/v1beta1", "StatefulSet", json!({"replicas": 0, "template": template("c")}))),
        (
            "cronjobs.batch",
            old(
                "batch/v1beta1",
                "CronJob",
                json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": job}}}),
            ),
        ),
        (
            "poddisruptionbudgets.policy",
            old("policy/v1beta1", "PodDisruptionBudget", json!({"minAvailable": 1, "selector": {}})),
        ),
        (
            "ingresses.extensions",
            old(
                "extensions/v1beta1",
                "Ingress",
                json!({"backend": backend(json!(80)), "rules": [{"http": {"paths": [{"backend": backend(json!("http"))}]}}]}),
            ),
        ),
        (
            "horizontalpodautoscalers.autoscaling",
            old(
                "autoscaling/v2beta1",
                "HorizontalPodAutoscaler",
                json!({"maxReplicas": 3, "scaleTargetRef": scaled, "metrics": metrics}),
            ),
        ),
        ("roles.rbac.authorization.k8s.io", object("rbac.authorization.k8s.io/v1beta1", "Role", &ns, "old", role)),
        (
            "customresourcedefinitions.apiextensions.k8s.io",
            object("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "", &things, definition),
        ),
        (&things, old(&format!("{group}/v1"), "Thing", json!({"size": 1, "undeclared": {"deep": true}}))),
    ];
    let backups = BackupFolder::forged(lab, &objects);
    backups.cli("backup sign first --confirm").ok();
    let output = backups.command("old", "").ok();
    assert!(!output.text().contains("warning: "), "{output}");

    let spec = |resource| lab.get(resource, &ns, "old")["spec"].take();
    assert_eq!(spec("deployments")["selector"], json!({"matchLabels": {"app": "a"}}));
    assert_eq!(spec("daemonsets")["updateStrategy"]["type"], "OnDelete");
    assert_eq!(spec("poddisruptionbudgets"), json!({"minAvailable": 1}));
    assert_eq!(
        spec("ingresses")["rules"][0]["http"]["paths"][0]["backend"],
        json!({"service": {"name": "web", "port": {"name": "http"}}})
    );
    assert_eq!(spec("horizontalpodautoscalers")["scaleTargetRef"]["apiVersion"], "apps/v1");
    assert_eq!(
        spec("horizontalpodautoscalers")["metrics"][2]["object"]["target"],
        json!({"type": "Value", "value": "9"})
    );
    assert_eq!(spec(&things), json!({"size": 1, "undeclared": {"deep": true}}));

    // The defaults that this cluster has added are no difference.
    let again = backups.command("again", "--dry-run --existing-resource-policy update").ok();
    assert!(!again.stdout.contains("update"), "{again}");
    lab.clear_namespace(&ns);
}

#[test]
fn what_cannot_be_converted_is_named_and_the_rest_is_restored() {
    let lab = Lab::shared();
    let ns = lab.namespace("removed");
    let slice = json!({"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"], "topology": {"zone": "a"}}]});
    let mut newer = config_map(&ns, "newer", "kept");
    newer["fromTheFuture"] = true.into();
    let objects = [
        ("podsecuritypolicies.policy", object("policy/v1beta1", "PodSecurityPolicy", "", "old", json!({}))),
        ("endpointslices.discovery.k8s.io", object("discovery.k8s.io/v1beta1", "EndpointSlice", &ns, "old", slice)),
        ("configmaps", newer),
    ];
    BackupFolder::forged(lab, &objects)
        .command("old", "")
        .fails()
        .says("serves no podsecuritypolicies.policy")
        .says("could not be converted from discovery.k8s.io/v1beta1")
        .says(r#"dropped what it does not know: unknown field "fromTheFuture""#);
    assert_eq!(lab.get("configmaps", &ns, "newer")["data"]["key"], "kept");
}

#[test]
fn arks_own_work_in_an_old_archive_is_not_replayed() {
    let lab = Lab::shared();
    lab.install_crds();
    let ns = lab.namespace("replay");
    let own = |kind: &str, spec: Value| object("ark.heptio.com/v1", kind, &ns, "old", json!({"spec": spec}));
    let objects = [
        ("backups.ark.heptio.com", own("Backup", json!({}))),
        ("restores.ark.heptio.com", own("Restore", json!({"backupName": "old"}))),
        ("schedules.ark.heptio.com", own("Schedule", json!({"schedule": "@daily", "template": {}}))),
        (
            "backupstoragelocations.ark.heptio.com",
            own("BackupStorageLocation", json!({"provider": "aws", "objectStorage": {"bucket": "b"}})),
        ),
    ];
    let backups = BackupFolder::forged(lab, &objects);
    backups.command("old", "").ok();
    assert!(lab.list("backups.ark.heptio.com", &ns).is_empty() && lab.list("restores.ark.heptio.com", &ns).is_empty());
    assert_eq!(lab.get("schedules.ark.heptio.com", &ns, "old")["spec"]["paused"], true);
    assert_eq!(lab.get("backupstoragelocations.ark.heptio.com", &ns, "old")["spec"]["accessMode"], "ReadOnly");

    lab.patch("schedules.ark.heptio.com", &ns, "old", json!({"spec": {"paused": false}}));
    backups.command("again", "--existing-resource-policy update").ok();
    assert_eq!(lab.get("schedules.ark.heptio.com", &ns, "old")["spec"]["paused"], false);
}
