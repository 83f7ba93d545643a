//! A tenant's run has the tenant's rights, and the API server holds it to them.

use super::*;

const MODIFIERS: &str = "
version: v1
resourceModifierRules:
- conditions: {groupResource: configmaps, resourceNameRegex: ^settings$}
  patches: [{operation: replace, path: /data/colour, value: plum}]
- conditions: {groupResource: configmaps, resourceNameRegex: ^moved$}
  patches: [{operation: replace, path: /metadata/namespace, value: OTHER}]
- conditions: {groupResource: rolebindings.rbac.authorization.k8s.io, resourceNameRegex: ^reader$}
  patches: [{operation: replace, path: /roleRef/name, value: cluster-admin}]
";

#[test]
fn a_run_reads_and_writes_only_what_the_tenants_role_allows() {
    let ark = ark_for_tenants("");
    let (lab, team) = (&ark.lab, Team::enable(&ark, "shop", ""));
    let (ns, user, other) = (&team.ns, &team.user, lab.namespace("other"));
    let level = "pod-security.kubernetes.io/enforce";
    let enforce = |value: &str| lab.patch("namespaces", "", ns, json!({"metadata": {"labels": {level: value}}}));
    let quota = |services: &str| json!({"spec": {"hard": {"services": services}}});
    enforce("privileged");
    lab.create(binding(ns, "operator", "ClusterRole", "cluster-admin"));
    for name in ["removed", "lowered"] {
        lab.create(object("v1", "ResourceQuota", ns, name, quota("9")));
    }
    user.create(binding(ns, "reader", "ClusterRole", "view"));
    user.create(config_map(ns, "moved", "red"));
    let template = json!({"metadata": {"labels": {"app": "db"}}, "spec": stuck_pod(ns, "db")["spec"]});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "db"}}, "template": template});
    user.create(object("apps/v1", "StatefulSet", ns, "db", json!({"spec": spec})));
    wait_until("a revision", || !lab.list("controllerrevisions", ns).is_empty());
    assert_phase(&team.run("Backup", "b", json!({})), "Completed");

    // `admin` may write neither quotas nor revisions, and an ordinary restore needs neither.
    remove(user, "statefulsets", ns, "db");
    wait_until("the revision to go", || lab.list("controllerrevisions", ns).is_empty());
    let mut restore = json!({"backupName": "b", "existingResourcePolicy": "update"});
    assert_phase(&team.run("Restore", "ordinary", restore.clone()), "Completed");
    assert!(user.find("statefulsets", ns, "db").is_some());

    enforce("restricted");
    lab.patch("resourcequotas", ns, "lowered", quota("1"));
    let removed = [
        ("rolebindings", "operator"),
        ("rolebindings", "reader"),
        ("resourcequotas", "removed"),
        ("configmaps", "moved"),
    ];
    for (resource, name) in removed {
        remove(lab, resource, ns, name);
    }
    let rules = json!({"data": {"rules.yaml": MODIFIERS.replace("OTHER", &other)}});
    user.create(object("v1", "ConfigMap", ns, "rules", rules));
    restore["resourceModifier"] = json!({"kind": "configmap", "name": "rules"});
    let wider = team.run("Restore", "wider", restore);
    assert_phase(&wider, "PartiallyFailed");
    for item in ["operator", "reader", "removed", "lowered"] {
        assert_problem(&wider, &[&format!("/{ns}/{item}")]);
    }
    let results = team.cli("restore logs wider --results").ok().says(&format!("ark:tenant:{ns}"));
    let tells = |line: &str| line.contains("namespaces") && line.contains("leaves it as it is");
    assert!(results.stdout.lines().any(tells), "nothing is said of the namespace's label: {results}");
    assert_eq!(team.colour(), "plum", "the modifiers are read from the tenant's namespace");
    for (resource, name) in &removed[..3] {
        assert_eq!(lab.find(resource, ns, name), None);
    }
    assert_eq!(lab.find("configmaps", &other, "moved"), None);
    assert_eq!(lab.get("resourcequotas", ns, "lowered")["spec"]["hard"]["services"], "1");
    assert_eq!(lab.get("namespaces", "", ns)["metadata"]["labels"][level], "restricted");

    // With a role that has neither Secrets nor exec, a backup has neither.
    let narrow = Team::enable(&ark, "narrow", "--cluster-role view");
    lab.create(object("v1", "Secret", &narrow.ns, "password", json!({"stringData": {"a": "b"}})));
    let mut hooked = stuck_pod(&narrow.ns, "hooked");
    hooked["metadata"]["annotations"] = json!({"pre.hook.backup.ark.heptio.com/command": "true"});
    lab.create(hooked);
    lab.patch_status("pods", &narrow.ns, "hooked", json!({"phase": "Running"}));
    let backup = narrow.run("Backup", "b", json!({"includedResources": ["configmaps", "pods", "secrets"]}));
    assert_phase(&backup, "PartiallyFailed");
    assert_problem(&backup, &["/hooked", "forbidden", "pods/exec"]);
    assert_problem(&backup, &["secrets", "not saved"]);
    let saved = narrow.cli("backup ls b").ok().says("settings");
    assert!(!saved.stdout.contains("password"), "{saved}");
    lab.delete("namespaces", "", &narrow.ns);

    let server = lab.as_user(&format!("system:serviceaccount:{}:ark-server", ark.ns));
    for (resource, namespace) in [("secrets", ns), ("pods", ns), ("configmaps", ns), ("secrets", &ark.ns)] {
        for name in ["", "settings"] {
            let (code, reply) = server.request("GET", &lab.path(resource, namespace, name), None);
            assert_eq!(code, 403, "{reply}");
        }
    }
}
