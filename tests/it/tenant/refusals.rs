//! Who may ask, and for what.

use super::*;

/// Specs that reach beyond the namespace or its limits, each with its kind and the field that is named.
fn reaching(ns: &str, other: &str) -> Vec<(&'static str, &'static str, Value)> {
    let elsewhere = json!({"kind": "configmap", "name": format!("{other}/rules")});
    let hooks =
        json!({"resources": [{"name": "h", "includedNamespaces": [other], "pre": [{"exec": {"command": ["id"]}}]}]});
    let daily = |more: &str, value: Value| json!({"schedule": "@daily", more: value});
    let of_b = |more: &str, value: Value| json!({"backupName": "b", more: value});
    vec![
        ("Backup", "includedNamespaces", json!({"includedNamespaces": [ns, other]})),
        ("Backup", "includedNamespaces", json!({"includedNamespaces": ["*"]})),
        ("Backup", "includeClusterResources", json!({"includeClusterResources": true})),
        ("Backup", "includedClusterScopedResources", json!({"includedClusterScopedResources": ["nodes"]})),
        ("Backup", "storageLocation", json!({"storageLocation": "another"})),
        ("Backup", "volumeSnapshotLocations", json!({"volumeSnapshotLocations": ["another"]})),
        ("Backup", "orderedResources", json!({"orderedResources": {"pods": format!("{other}/db")}})),
        ("Backup", "hooks", json!({"hooks": hooks})),
        ("Backup", "resourcePolicy", json!({"resourcePolicy": elsewhere})),
        ("Backup", "metadata.labels", json!({"metadata": {"labels": {"ark.heptio.com/tenant": other}}})),
        ("Backup", "job.nodeSelector", json!({"job": {"nodeSelector": {"role": "control-plane"}}})),
        ("Backup", "job.tolerations", json!({"job": {"tolerations": [{"operator": "Exists"}]}})),
        ("Backup", "job.priorityClassName", json!({"job": {"priorityClassName": "system-node-critical"}})),
        ("Backup", "job.resources", json!({"job": {"resources": {"limits": {"memory": "1Gi"}}}})),
        ("Backup", "job.timeout", json!({"job": {"timeout": "9999h"}})),
        ("Backup", "ttl", json!({"ttl": "49h"})),
        ("Restore", "includedNamespaces", of_b("includedNamespaces", json!([other]))),
        ("Restore", "includeClusterResources", of_b("includeClusterResources", json!(true))),
        ("Restore", "namespaceMapping", of_b("namespaceMapping", json!({ns: other}))),
        ("Restore", "overwriteClaims", of_b("overwriteClaims", json!([format!("{other}/data")]))),
        ("Restore", "files", of_b("files", json!([format!("{other}/data:rows")]))),
        ("Restore", "resourceModifier", of_b("resourceModifier", elsewhere.clone())),
        ("Restore", "allowUnsigned", of_b("allowUnsigned", json!(true))),
        ("RestoreTest", "additionalResources", of_b("additionalResources", json!(["jobs"]))),
        ("RestoreTest", "allowNetwork", of_b("allowNetwork", json!(true))),
        ("RestoreTest", "priorityClassName", of_b("priorityClassName", json!("system-node-critical"))),
        ("RestoreTest", "keep", of_b("keep", json!("25h"))),
        ("Schedule", "includedNamespaces", daily("template", json!({"includedNamespaces": [other]}))),
        ("Schedule", "ttl", daily("template", json!({"ttl": "49h"}))),
        ("Schedule", "retention", daily("retention", json!({"keepMonthly": 12}))),
        ("Schedule", "useOwnerReferencesInBackup", daily("useOwnerReferencesInBackup", json!(true))),
        ("Schedule", "every", daily("restoreTest", json!({"every": "1h"}))),
        ("Schedule", "schedule", json!({"schedule": "0,5 3 * * *"})),
        ("DownloadRequest", "kind", json!({"target": {"kind": "BackupStorageLocation", "name": "default"}})),
    ]
}

fn valid_spec(kind: &str) -> Value {
    match kind {
        "Backup" => json!({}),
        "Schedule" => json!({"schedule": "@daily"}),
        "DownloadRequest" => json!({"target": {"kind": "BackupContents", "name": "b"}}),
        _ => json!({"backupName": "b"}),
    }
}

#[test]
fn users_specs_and_namespaces_that_reach_too_far_are_told_why() {
    let ark = ark_for_tenants("");
    let lab = &ark.lab;
    let team =
        Team::enable(&ark, "shop", "--max-backups 1 --max-ttl 48h --min-schedule-interval 6h --job-memory 256Mi");
    let ns = &team.ns;
    let outsider = Team::join(lab, &lab.namespace("outside"), "ClusterRole", "admin");
    outsider.create("Backup", "b", json!({}));
    outsider.create("Schedule", "s", json!({"schedule": "@daily"}));
    let within = json!({"includedResources": ["configmaps"], "job": {"resources": {"limits": {"memory": "128Mi"}}}});
    let backup = team.run("Backup", "b", within);
    assert_phase(&backup, "Completed");
    assert_eq!(backup["spec"]["ttl"], "48h0m0s", "the default TTL yields to the limit");

    let cases = reaching(ns, &outsider.ns);
    for (number, (kind, _, spec)) in cases.iter().enumerate() {
        team.create(kind, &format!("case-{number}"), spec.clone());
    }
    for (number, (kind, field, spec)) in cases.iter().enumerate() {
        let errors = refusal(&team.ended(kind, &format!("case-{number}")));
        assert!(errors.contains(field), "{kind} {spec} does not name {field}: {errors}");
    }
    assert_eq!(names(lab, BACKUPS, &ark.ns), [team.full("b")]);
    for resource in [RESTORES, SCHEDULES, DOWNLOADS, "restoretests.ark.heptio.com"] {
        assert_eq!(names(lab, resource, &ark.ns), [""; 0]);
    }
    let one_more = refusal(&team.run("Backup", "second", json!({})));
    assert!(one_more.contains("limits.backups"), "{one_more}");

    team.cli("backup delete case-0 --confirm").ok();
    assert_eq!(lab.find(BACKUPS, ns, "case-0"), None, "a refused object has no copy, and can still be deleted");
    lab.patch(BACKUPS, &ark.ns, &team.full("b"), json!({"metadata": {"labels": {"ark.heptio.com/keep": "true"}}}));
    team.cli("backup delete b --confirm").fails().says("an admin has marked");

    // A schedule that an edit has stopped is still the admin's to see, and so to be alerted of.
    team.create("Schedule", "s", json!({"schedule": "@yearly"}));
    for (line, wanted) in [("@yearly", "Enabled"), ("@hourly", "FailedValidation"), ("@monthly", "Enabled")] {
        team.user.patch(SCHEDULES, ns, "s", json!({"spec": {"schedule": line}}));
        team.user.wait_for(SCHEDULES, ns, "s", |it| phase(it) == wanted);
        assert_eq!(phase(&ark.get("schedules", &team.full("s"))), wanted);
    }
    ark.cli(&format!("schedule pause {}", team.full("s"))).fails().says(&format!("-n {ns}"));

    // A tenant can change neither its limits nor a status, and sees nothing of Ark's namespace.
    for path in [lab.path(TENANTS, ns, ns), lab.path(TENANTS, &ark.ns, ns), lab.path(BACKUPS, ns, "b") + "/status"] {
        assert_eq!(team.user.request("PATCH", &path, Some(&json!({}))).0, 403, "{path}");
    }
    assert_eq!([BACKUPS, "secrets", "pods"].map(|resource| team.lists(resource, &ark.ns)), [403; 3]);

    let kinds = ["Backup", "Restore", "RestoreTest", "Schedule", "DeleteBackupRequest", "DownloadRequest"];
    let (editor, viewer) = (Team::join(lab, ns, "ClusterRole", "edit"), Team::join(lab, ns, "ClusterRole", "view"));
    assert_eq!(kinds.map(|kind| editor.try_create(kind, &valid_spec(kind)).0), [201; 6]);
    assert_eq!(kinds.map(|kind| viewer.try_create(kind, &valid_spec(kind)).0), [403; 6]);
    assert_eq!(viewer.lists(DOWNLOADS, ns), 403);
    viewer.cli("backup get b").ok().says("Completed");

    // Ark's kinds would give each of these users what it lacks. The wildcard takes in their status too.
    for (role, has) in [("no-exec", "secrets"), ("no-secrets", "pods/exec")] {
        let rules = json!([
            {"apiGroups": ["ark.heptio.com"], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": [has], "verbs": ["*"]},
        ]);
        lab.create(object(RBAC, "Role", ns, role, json!({"rules": rules})));
        let partial = Team::join(lab, ns, "Role", role);
        for kind in kinds {
            partial.await_denial(kind, &valid_spec(kind), "read Secrets");
        }
    }

    let advice = format!("ark tenant enable {}", outsider.ns);
    assert!(refusal(&outsider.ended("Backup", "b")).contains(&advice));
    let told = lab.wait_for(SCHEDULES, &outsider.ns, "s", |it| it["status"].to_string().contains("NotEnabled"));
    assert!(told["status"].to_string().contains(&advice), "{told}");
}
