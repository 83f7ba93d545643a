//! Manifests with the fields that Velero documents, changed only in group and namespace, and applied with kubectl.

use super::*;

const TEMPLATE: &str = "
    includedNamespaces: [APP]
    excludedNamespaces: [kube-system]
    includedResources: ['*']
    excludedResources: [events]
    includeClusterResources: null
    labelSelector: {matchLabels: {app: shop}}
    orderedResources: {configmaps: APP/settings}
    resourcePolicy: {kind: configmap, name: volumes}
    storageLocation: second
    snapshotVolumes: null
    snapshotMoveData: true
    datamover: velero
    defaultVolumesToFsBackup: true
    csiSnapshotTimeout: 5m
    itemOperationTimeout: 1h
    ttl: 72h0m0s
    metadata: {labels: {team: blue}}
    hooks:
      resources:
      - name: flush
        includedNamespaces: ['*']
        excludedNamespaces: [kube-system]
        includedResources: [pods]
        excludedResources: []
        labelSelector: {matchLabels: {app: db}}
        pre: [{exec: {container: db, command: [sync], onError: Fail, timeout: 20s}}]
        post:
";

const RESTORE: &str = "
    backupName: everything
    includedNamespaces: ['*']
    excludedNamespaces: [kube-system]
    includedResources: ['*']
    excludedResources: [jobs.batch]
    includeClusterResources: null
    orLabelSelectors: [{matchLabels: {app: shop}}, {matchLabels: {app: db}}]
    namespaceMapping: {APP: APP-copy}
    restoreStatus: {includedResources: [pods], excludedResources: []}
    restorePVs: true
    preserveNodePorts: true
    existingResourcePolicy: none
    resourceModifier: {kind: ConfigMap, name: recolour}
    itemOperationTimeout: 1h
    uploaderConfig: {writeSparseFiles: true}
    hooks:
      resources:
      - name: load
        includedNamespaces: [APP]
        includedResources: [pods]
        labelSelector: {matchLabels: {app: db}}
        postHooks:
        - init:
            timeout: 2m
            initContainers:
            - {name: unpack, image: busybox, command: [sh, -c, 'true'], volumeMounts: [{name: data, mountPath: /data}]}
        - exec: {container: db, command: [load], waitTimeout: 3m, execTimeout: 1m, onError: Continue, waitForReady: true}
";

/// Applies what would be a manifest of Velero's.
fn apply(ark: &Ark, kind: &str, name: &str, spec: &str) -> Cmd {
    let manifest =
        format!("apiVersion: velero.io/v1\nkind: {kind}\nmetadata: {{name: {name}, namespace: velero}}\nspec: {spec}");
    let moved = manifest.replacen("velero.io/v1", "ark.heptio.com/v1", 1);
    ark.lab.kubectl("apply -f -").stdin(moved.replacen("namespace: velero", &format!("namespace: {}", ark.ns), 1))
}

#[test]
fn manifests_with_veleros_fields_run() {
    let lab = Lab::shared();
    let (ark, app) = (lab.ark_with_server(""), workload(lab));
    let config_map = |name: &str, text: &str| {
        let metadata = json!({"name": name, "namespace": ark.ns});
        lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"any.yaml": text}}));
    };
    config_map("volumes", "version: v1\nvolumePolicies: [{conditions: {capacity: '1Gi,'}, action: {type: skip}}]");
    let rule =
        "{conditions: {groupResource: configmaps}, mergePatches: [{patchData: '{\"data\": {\"colour\": \"plum\"}}'}]}";
    config_map("recolour", &format!("version: v1\nresourceModifierRules: [{rule}]"));
    let mut location = ark.bucket.location_spec();
    let more = json!({
        "provider": "velero.io/aws", "objectStorage": {"prefix": "second"}, "config": {"profile": "default"},
        "accessMode": "ReadWrite", "backupSyncPeriod": "5m0s", "validationFrequency": "5m0s",
    });
    json_patch::merge(&mut location, &more);
    apply(&ark, "BackupStorageLocation", "second", &location.to_string()).ok();

    let template = TEMPLATE.replace("APP", &app);
    apply(&ark, "Backup", "everything", &template).ok();
    let backup = ark.wait_final("backups", "everything");
    assert_eq!(phase(&backup), "Completed", "{}", backup["status"]);
    assert!(!keys_under(&ark.bucket, "second/").is_empty());

    apply(&ark, "Restore", "everything", &RESTORE.replace("APP", &app)).ok();
    let restore = ark.wait_final("restores", "everything");
    let problems = restore["status"]["problems"].as_array().unwrap();
    assert!(matches!(&problems[..], [only] if only.to_string().contains("selects no pod")), "{}", restore["status"]);
    assert_eq!(lab.get("configmaps", &format!("{app}-copy"), "settings")["data"]["colour"], "plum");

    let own = "schedule: 0 3 29 2 *\n  paused: false\n  skipImmediately: false\n  useOwnerReferencesInBackup: false";
    apply(&ark, "Schedule", "leap", &format!("\n  {own}\n  template: {template}")).ok();
    lab.wait_for("schedules.ark.heptio.com", &ark.ns, "leap", |schedule| phase(schedule) == "Enabled");
    let disks = "{provider: aws, config: {region: eu-north-1}, credential: {name: cloud-credentials, key: cloud}}";
    apply(&ark, "VolumeSnapshotLocation", "disks", disks).ok();
}

#[test]
fn fields_that_ark_does_not_act_on_are_refused_with_the_reason() {
    let ark = Lab::shared().ark_with_server("");
    let selectors = "{labelSelector: {matchLabels: {a: b}}, orLabelSelectors: [{matchLabels: {c: d}}]}";
    for (kind, spec, reason) in [
        ("Backup", "{uploaderConfig: {parallelFilesUpload: 4}}", "parallelFilesUpload is not supported"),
        ("Backup", "{volumeGroupSnapshotLabelKey: a/b/c}", "must be a label key"),
        ("Backup", "{datamover: acme}", "only the built-in one"),
        ("Backup", selectors, "orLabelSelectors"),
        ("Restore", "{backupName: b, uploaderConfig: {parallelFilesDownload: 4}}", "parallelFilesDownload"),
        ("Restore", "{backupName: b, scheduleName: s}", "scheduleName"),
        ("Schedule", "{schedule: '@daily', template: {datamover: acme}}", "only the built-in one"),
    ] {
        let (name, resource) = (unique("refused"), format!("{}s.ark.heptio.com", kind.to_lowercase()));
        apply(&ark, kind, &name, spec).ok();
        let object = ark.lab.wait_for(&resource, &ark.ns, &name, |object| !matches!(phase(object), "" | "New"));
        assert_eq!(phase(&object), "FailedValidation", "{spec}");
        assert!(object["status"]["validationErrors"].to_string().contains(reason), "{spec}: {}", object["status"]);
    }
}
