//! What works, and what is refused, with no cluster at all.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

fn ark(words: &str) -> Cmd {
    Cmd::new(env!("CARGO_BIN_EXE_ark"), words).env("KUBECONFIG", "/nonexistent")
}

#[test]
fn veleros_backup_flags_reach_their_fields() {
    let backup = ark("create backup b -o json --include-namespaces a,b --include-namespaces c --exclude-resources pods \
        --include-cluster-resources=false --snapshot-volumes --snapshot-move-data=true --default-volumes-to-fs-backup \
        --ttl 1.5h --labels x=y --annotations p=q --storage-location s --volume-snapshot-locations v --data-mover velero \
        --ordered-resources pods=a/x,a/y;secrets=a/z --csi-snapshot-timeout 1m --item-operation-timeout 2m \
        --resource-policies-configmap m --point-in-time --job-memory 128Mi --job-timeout 1h --manual --wait=false -n velero")
    .args(["--or-selector", "a=b or c notin (d)"])
    .ok()
    .json();
    let memory = json!({"memory": "128Mi"});
    let expected = json!({
        "apiVersion": "ark.heptio.com/v1", "kind": "Backup",
        "metadata": {
            "name": "b", "namespace": "velero", "labels": {"x": "y"},
            "annotations": {"p": "q", "ark.heptio.com/manual": "true"},
        },
        "spec": {
            "includedNamespaces": ["a", "b", "c"], "excludedResources": ["pods"], "includeClusterResources": false,
            "snapshotVolumes": true, "snapshotMoveData": true, "defaultVolumesToFsBackup": true, "ttl": "1h30m0s",
            "storageLocation": "s", "volumeSnapshotLocations": ["v"], "datamover": "velero",
            "orderedResources": {"pods": "a/x,a/y", "secrets": "a/z"},
            "csiSnapshotTimeout": "1m0s", "itemOperationTimeout": "2m0s",
            "resourcePolicy": {"kind": "configmap", "name": "m"}, "consistency": "PointInTime",
            "job": {"resources": {"limits": memory, "requests": memory}, "timeout": "1h0m0s"},
            "orLabelSelectors": [
                {"matchLabels": {"a": "b"}},
                {"matchExpressions": [{"key": "c", "operator": "NotIn", "values": ["d"]}]},
            ],
        },
    });
    assert_eq!(backup, expected);
}

#[test]
fn veleros_restore_flags_reach_their_fields() {
    let restore = ark(
        "restore create r --from-schedule s -o json --namespace-mappings a:b,c:d --restore-volumes=false \
        --preserve-nodeports --existing-resource-policy Update --status-include-resources * -l a=b --write-sparse-files \
        --resource-modifier-configmap m --only secrets/a/* --overwrite-claims a/data --dry-run --salvage",
    );
    let expected = json!({
        "scheduleName": "s", "namespaceMapping": {"a": "b", "c": "d"}, "restorePVs": false, "preserveNodePorts": true,
        "existingResourcePolicy": "update", "restoreStatus": {"includedResources": ["*"]},
        "labelSelector": {"matchLabels": {"a": "b"}}, "uploaderConfig": {"writeSparseFiles": true},
        "resourceModifier": {"kind": "configmap", "name": "m"}, "includedItems": ["secrets/a/*"],
        "overwriteClaims": ["a/data"], "dryRun": true, "salvage": true,
    });
    assert_eq!(restore.ok().json()["spec"], expected);
}

#[test]
fn mistakes_are_named_before_any_cluster_is_asked() {
    for (words, complaint) in [
        ("backup create b --parallel-files-upload 4", "--parallel-files-upload"),
        ("restore create --from-backup b --parallel-files-download=4", "Ark does not support this flag"),
        ("client config set namespace=velero", "no `client` command"),
        ("get bakups", "'backup"),
        ("backup create b --include-namespace shop", "--include-namespaces"),
        ("backup create b --include-namespaces=", "empty entry"),
        ("backup create Shop", "lowercase"),
        ("backup create b --ttl 7d", "the largest unit is h"),
        ("backup create b --job-memory 1GB", "512Mi"),
        ("backup create b --from-schedule s --ttl 1h", "set ttl"),
        ("backup create b --recipient age1x", "--recipient goes with --store"),
        ("backup create b --store x --manual", "--manual"),
        ("backup create b --store x --wait --wait-timeout 1s", "--job-timeout"),
        ("backup delete b --store x --timeout 1s", "--store uses none"),
        ("backup delete", "--all"),
        ("restore create", "--from-backup"),
        ("restore create --from-backup b --namespace-mappings a=b", "a:b"),
        ("schedule create s --schedule @dayly", "@dayly"),
        ("schedule create s --schedule @daily --time-zone Mars/Olympus", "Mars/Olympus"),
        ("schedule get --store x", "--store does not apply"),
        ("backup-location create l --provider aws", "bucket"),
        ("backup get", "KUBECONFIG"),
    ] {
        let output = ark(words).fails().says(complaint);
        assert_eq!(output.stdout, "", "{output}");
    }
}

#[test]
fn a_generated_key_is_private_works_with_age_and_is_never_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let recipient = ark("key generate -o ark.key").dir(&dir).ok().stdout;
    let path = dir.path().join("ark.key");
    let key = std::fs::read(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let sealed = Cmd::new("age", &format!("--armor -r {recipient}")).stdin("hello").ok().stdout;
    assert_eq!(Cmd::new("age", "-d -i ark.key").dir(&dir).stdin(sealed).ok().stdout, "hello");
    assert_eq!(ark("key public ark.key").dir(&dir).ok().stdout, recipient);
    ark("key public absent.key").dir(&dir).fails().says("absent.key");
    ark("key generate -o ark.key").dir(&dir).fails().says("exists");
    assert_eq!(std::fs::read(&path).unwrap(), key);
}

#[test]
fn completion_and_version_need_no_cluster() {
    let script = ark("completion bash").ok().says("--include-namespaces").stdout;
    Cmd::new("bash", "-n").stdin(script).ok();
    ark("version").ok().says(ark::VERSION).says("cannot ask the cluster");
    assert_eq!(ark("version --client-only -o json").ok().json()["client"]["version"], ark::VERSION);
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let shell = |script: &str| Cmd::new("bash", "-o pipefail -c").arg(script).arg(env!("CARGO_BIN_EXE_ark"));
    assert_eq!(shell(r#""$0" completion bash | head -c 1"#).ok().stderr, "");
    shell(r#""$0" completion bash > /dev/full"#).fails().says("cannot write the output");
}
