//! The command lines that Velero's guides teach, with `ark` for `velero`: each works, or is refused with the reason.

use super::*;

/// Runs a line with a shell's quoting.
fn typed(ark: &Ark, line: &str) -> Cmd {
    let script = format!("exec \"$0\" --namespace {} {line}", ark.ns);
    ark.lab.command("sh", "-c").arg(script).arg(env!("CARGO_BIN_EXE_ark"))
}

/// Each line must make an object with the given spec, which the API server must then take with no field lost.
fn assert_creates(start: &str, cases: &[(&str, Value)]) {
    let ark = Lab::shared().ark();
    for (flags, spec) in cases {
        let object = typed(&ark, &format!("{start} {flags} -o json")).ok().json();
        assert_has(&object["spec"], spec);
        let plural = format!("{}s.ark.heptio.com", object["kind"].as_str().unwrap().to_lowercase());
        let path = ark.lab.path(&plural, &ark.ns, "") + "?dryRun=All&fieldValidation=Strict";
        let (code, response) = ark.lab.request("POST", &path, Some(&object));
        assert_eq!(code, 201, "{flags}: {response}");
    }
}

#[test]
fn backup_flags_set_the_fields_that_velero_sets() {
    let not_in = json!({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["cache"]}]});
    let either = json!([{"matchLabels": {"a": "1"}}, {"matchLabels": {"b": "2"}}]);
    assert_creates(
        "backup create b",
        &[
            ("--selector app=shop", json!({"labelSelector": {"matchLabels": {"app": "shop"}}})),
            ("--selector 'tier notin (cache)'", json!({"labelSelector": not_in})),
            ("--or-selector 'a=1 or b=2'", json!({"orLabelSelectors": either})),
            (
                "--include-namespaces=a,b --exclude-namespaces c",
                json!({"includedNamespaces": ["a", "b"], "excludedNamespaces": ["c"]}),
            ),
            (
                "--include-resources pods,jobs --exclude-resources secrets",
                json!({"includedResources": ["pods", "jobs"], "excludedResources": ["secrets"]}),
            ),
            ("--include-cluster-resources --ttl 24h0m0s", json!({"includeClusterResources": true, "ttl": "24h0m0s"})),
            (
                "--include-cluster-resources=false --snapshot-volumes=false",
                json!({"includeClusterResources": false, "snapshotVolumes": false}),
            ),
            (
                "--include-cluster-scoped-resources='*' --exclude-cluster-scoped-resources=nodes",
                json!({"includedClusterScopedResources": ["*"], "excludedClusterScopedResources": ["nodes"]}),
            ),
            (
                "--include-namespace-scoped-resources=jobs.batch --exclude-namespace-scoped-resources=pods",
                json!({"includedNamespaceScopedResources": ["jobs.batch"], "excludedNamespaceScopedResources": ["pods"]}),
            ),
            (
                "--ordered-resources 'pods=a/one,a/two;persistentvolumes=big,small'",
                json!({"orderedResources": {"pods": "a/one,a/two", "persistentvolumes": "big,small"}}),
            ),
            (
                "--csi-snapshot-timeout=15m --item-operation-timeout 2h",
                json!({"csiSnapshotTimeout": "15m0s", "itemOperationTimeout": "2h0m0s"}),
            ),
            ("--snapshot-move-data --data-mover velero", json!({"snapshotMoveData": true, "datamover": "velero"})),
            ("--default-volumes-to-fs-backup", json!({"defaultVolumesToFsBackup": true})),
            ("--resource-policies-configmap volumes", json!({"resourcePolicy": {"name": "volumes"}})),
            (
                "--storage-location far --volume-snapshot-locations east",
                json!({"storageLocation": "far", "volumeSnapshotLocations": ["east"]}),
            ),
        ],
    );
}

#[test]
fn restore_flags_set_the_fields_that_velero_sets() {
    let among = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["a", "b"]}]});
    assert_creates(
        "restore create r --from-backup=b",
        &[
            ("--namespace-mappings a:x,b:y", json!({"backupName": "b", "namespaceMapping": {"a": "x", "b": "y"}})),
            (
                "--include-namespaces a,b --exclude-resources jobs",
                json!({"includedNamespaces": ["a", "b"], "excludedResources": ["jobs"]}),
            ),
            (
                "--exclude-namespaces a --include-resources jobs",
                json!({"excludedNamespaces": ["a"], "includedResources": ["jobs"]}),
            ),
            (
                "--or-selector 'one in (a,b) or two in (a, b)'",
                json!({"orLabelSelectors": [among("one"), among("two")]}),
            ),
            (
                "--include-cluster-resources=false --restore-volumes=false",
                json!({"includeClusterResources": false, "restorePVs": false}),
            ),
            (
                "--preserve-nodeports --existing-resource-policy update",
                json!({"preserveNodePorts": true, "existingResourcePolicy": "update"}),
            ),
            (
                "--status-include-resources jobs --status-exclude-resources pods",
                json!({"restoreStatus": {"includedResources": ["jobs"], "excludedResources": ["pods"]}}),
            ),
            ("--resource-modifier-configmap patches", json!({"resourceModifier": {"name": "patches"}})),
            ("--write-sparse-files", json!({"uploaderConfig": {"writeSparseFiles": true}})),
        ],
    );
}

#[test]
fn schedule_and_location_flags_set_the_fields_that_velero_sets() {
    assert_creates(
        "schedule create s",
        &[
            ("--schedule='30 2 * * *' --ttl 48h", json!({"schedule": "30 2 * * *", "template": {"ttl": "48h0m0s"}})),
            ("--schedule @daily -l app=shop", json!({"template": {"labelSelector": {"matchLabels": {"app": "shop"}}}})),
            ("--schedule='@every 6h' --paused", json!({"schedule": "@every 6h", "paused": true})),
            ("--schedule='CRON_TZ=Europe/Oslo 0 4 * * *'", json!({"schedule": "CRON_TZ=Europe/Oslo 0 4 * * *"})),
            (
                "--schedule @hourly --use-owner-references-in-backup --skip-immediately",
                json!({"useOwnerReferencesInBackup": true, "skipImmediately": true}),
            ),
        ],
    );
    assert_creates(
        "backup-location create far --provider aws --bucket b --no-encryption",
        &[
            (
                "--config region=eu-north-1 --access-mode=ReadOnly",
                json!({"config": {"region": "eu-north-1"}, "accessMode": "ReadOnly"}),
            ),
            (
                "--prefix p --default --credential=keys=aws",
                json!({"default": true, "credential": {"name": "keys", "key": "aws"}}),
            ),
            (
                "--backup-sync-period 2m --validation-frequency 0s",
                json!({"backupSyncPeriod": "2m0s", "validationFrequency": "0s"}),
            ),
        ],
    );
    assert_creates(
        "snapshot-location create east --provider aws",
        &[("--config region=eu-north-1", json!({"provider": "aws", "config": {"region": "eu-north-1"}}))],
    );
}

#[test]
fn veleros_install_line_renders_an_installation() {
    let ark = Lab::shared().ark();
    let keys = ark.lab.scratch().join("keys");
    std::fs::write(&keys, ark.bucket.credentials()).unwrap();
    let line = format!(
        "install --provider aws --plugins example.com/velero-plugin-for-aws:v1 --bucket b --secret-file {} \
         --use-volume-snapshots=false --use-node-agent --default-volumes-to-fs-backup --no-encryption --dry-run -o json \
         --backup-location-config region=minio,s3ForcePathStyle=\"true\",s3Url=http://minio.example.com:9000",
        keys.display()
    );
    let objects = typed(&ark, &line).ok().json();
    let location = objects["items"].as_array().unwrap().iter().find(|item| item["kind"] == "BackupStorageLocation");
    assert_has(location.unwrap(), &json!({"spec": {"config": {"region": "minio", "s3ForcePathStyle": "true"}}}));
}

#[test]
fn what_ark_does_not_act_on_is_refused_with_the_reason() {
    let ark = Lab::shared().ark();
    for (line, reason) in [
        ("backup create b --parallel-files-upload 8", "sizes its work"),
        ("restore create --from-backup b --parallel-files-download 8", "sizes its work"),
        ("backup create b --from-schedule s --ttl 1h", "takes the whole spec"),
        ("schedule unpause s --skip-immediately", "never takes a backup at once"),
        (
            "backup-location create l --provider aws --bucket b --config checksumAlgorithm=SHA1",
            "checksumAlgorithm must be",
        ),
        ("install --dry-run --uploader-type kopia", "restic repositories"),
        ("install --dry-run --node-agent-pod-mem-limit 1Gi", "there is no node agent"),
        ("client config set namespace=backups", "ARK_NAMESPACE"),
        ("debug --backup b", "ark status"),
    ] {
        typed(&ark, line).fails().says(reason);
    }
}

/// Back up, lose the namespace, restore, schedule and clean up, as a first-time user of Velero is shown.
#[test]
fn the_first_session_of_a_velero_user_works() {
    let lab = Lab::shared();
    let (ark, app) = (lab.ark_with_server(""), workload(lab));
    let run = |line: &str| typed(&ark, line).ok();
    run(&format!("backup create first --include-namespaces {app} --selector app=shop --wait"));
    for line in ["backup get", "backup get first", "get backups", "backup describe first --details"] {
        run(line).says("Completed");
    }
    assert!(!run("backup logs first").stdout.is_empty());
    lab.delete_namespace(&app);

    let mode = |mode: &str| {
        let patch = format!(r#"{{"spec":{{"accessMode":"{mode}"}}}}"#);
        lab.kubectl(&format!(
            "patch -n {} backupstoragelocation.ark.heptio.com default --type merge -p {patch}",
            ark.ns
        ))
        .ok();
    };
    mode("ReadOnly");
    run("restore create --from-backup first");
    let restore = lab.list("restores.ark.heptio.com", &ark.ns)[0]["metadata"]["name"].as_str().unwrap().to_owned();
    assert_eq!(phase(&ark.wait_final("restores", &restore)), "Completed");
    assert_eq!(lab.get("configmaps", &app, "settings")["data"]["colour"], "teal");
    run("restore get").says(&restore);
    run(&format!("restore describe {restore}")).says("Completed");
    mode("ReadWrite");
    run("backup-location get").says("default");

    run(&format!(
        "schedule create leap --schedule='0 3 29 2 *' --include-namespaces {app} --include-resources secrets"
    ));
    run("backup create --from-schedule leap --wait").says("leap-");
    run("restore create again --from-schedule leap --wait");
    for line in ["restore logs again", "schedule pause leap", "schedule unpause leap", "schedule describe leap"] {
        run(line);
    }
    for line in ["restore delete again", "schedule delete leap", "backup delete --all"] {
        run(&format!("{line} --confirm"));
    }
    typed(&ark, "backup get first").fails();
    assert_eq!(keys_under(&ark.bucket, "plugins/ark/backups/"), [""; 0]);
}
