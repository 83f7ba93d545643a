//! `kubectl ark`, `kubectl wait` and `kubectl explain`.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn kubectl_runs_and_completes_the_plugin() {
    let ark = Lab::shared().ark();
    let folder = ark.lab.scratch();
    symlink(env!("CARGO_BIN_EXE_ark"), folder.join("kubectl-ark")).unwrap();
    symlink(repo("scripts/kubectl_complete-ark"), folder.join("kubectl_complete-ark")).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let kubectl = |words: &str| ark.lab.kubectl(words).env("PATH", &path);

    kubectl(&format!("ark backup-location get -n {} --context lab", ark.ns)).ok().says(&ark.bucket.name);
    assert_eq!(kubectl(&format!("ark backup describe absent -n {}", ark.ns)).fails().status.code(), Some(1));
    let offered = |words: &str, last: &str| {
        let output = kubectl(&format!("__complete ark {words}")).arg(last).ok().stdout;
        output.lines().filter(|line| !line.starts_with(':')).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(offered("", "sched"), ["schedule"]);
    assert_eq!(offered("restore create", "--from-b"), ["--from-backup"]);
    assert!(offered("backup", "").contains(&"describe".to_owned()));
}

#[test]
fn kubectl_waits_for_success_and_for_failure() {
    let ark = Lab::shared().ark_with_server("");
    let (lab, app) = (&ark.lab, ark.lab.namespace("app"));
    let wait = |condition: &str, objects: &str| {
        let objects: Vec<_> = objects.split(' ').map(|object| object.replace('/', ".ark.heptio.com/")).collect();
        await_condition(lab, &ark.ns, condition, &objects.join(" "));
    };
    let metadata = json!({"name": "default", "namespace": ark.ns});
    lab.create(json!({"apiVersion": "ark.heptio.com/v1", "kind": "Config", "metadata": metadata}));
    ark.create("Schedule", "s", json!({"schedule": "@yearly"}));
    ark.create("Backup", "b", json!({"includedNamespaces": [app], "includedResources": ["serviceaccounts"]}));
    wait("Accepted", "config/default");
    wait("Available", "backupstoragelocation/default");
    wait("Ready", "schedule/s");
    wait("Completed", "backup/b");

    for (name, backup) in [("good", "b"), ("bad", "absent")] {
        ark.create("Restore", name, json!({"backupName": backup}));
        ark.create("DownloadRequest", name, json!({"target": {"kind": "BackupLog", "name": backup}}));
    }
    ark.create("DeleteBackupRequest", "bad", json!({"backupName": "absent"}));
    ark.create("PodVolumeBackup", "bad", json!({"cancel": true}));
    ark.create("PodVolumeRestore", "bad", json!({"cancel": true}));
    wait("Completed", "restore/good downloadrequest/good");
    let failed = "restore/bad downloadrequest/bad deletebackuprequest/bad podvolumebackup/bad podvolumerestore/bad";
    wait("Finished", failed);
    wait("Completed=False", failed);
    let conditions = ark.get("deletebackuprequests", "bad")["status"]["conditions"].to_string();
    assert!(conditions.contains("absent"), "{conditions}");
    ark.create("DeleteBackupRequest", "good", json!({"backupName": "b"}));
    wait("Completed", "deletebackuprequest/good");
}

/// The paths of the fields that have no description.
fn undescribed(schema: &Value, path: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        paths.extend(field["description"].as_str().is_none_or(str::is_empty).then(|| path.clone()));
        for inner in [field, &field["items"], &field["additionalProperties"]] {
            paths.extend(undescribed(inner, &path));
        }
    }
    paths
}

#[test]
fn kubectl_explains_every_kind_and_field() {
    let lab = Lab::shared();
    lab.install_crds();
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let explain = |path: &str| {
        // The API server publishes a schema a moment after it serves the kind.
        eventually(path, || {
            let output = lab.kubectl(&format!("explain --api-version ark.heptio.com/v1 {path}")).run();
            if output.status.success() { Ok(words(&output.stdout)) } else { Err(output.stderr) }
        })
    };
    for crd in ark::api::crds() {
        let (plural, schema) = (&crd.spec.names.plural, json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take());
        assert_eq!(undescribed(&schema, plural), [""; 0]);
        let (shown, about) = (explain(plural), words(schema["description"].as_str().unwrap()));
        assert!(shown.contains(&about) && !shown.contains("<no description>"), "{shown}");
    }
    assert!(explain("schedules.spec.retention").contains("keepDaily <integer> The newest of each of this many days"));
}
