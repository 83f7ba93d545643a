//! Modifiers, and mappings of storage classes and images.

use super::*;

const RULES: &str = r#"
version: v1
resourceModifierRules:
- conditions: {groupResource: deployments.apps, resourceNameRegex: "^web$"}
  patches:
  - {operation: replace, path: /spec/replicas, value: "0"}
  - {operation: add, path: /spec/template/metadata/labels/version, value: "1.10"}
- conditions: {groupResource: "*.apps", matches: [{path: /spec/replicas, value: "2"}]}
  strategicPatches:
  - patchData: '{"spec": {"template": {"spec": {"containers": [{"name": "app", "env": [{"name": "A", "value": "1"}]}]}}}}'
- conditions: {groupResource: namespaces}
  mergePatches: [{patchData: "metadata: {labels: {restored: 'yes'}}"}]
"#;

fn settings(namespace: &str, name: &str, data: Value) -> Value {
    let labels = json!({"velero.io/plugin-config": "", format!("velero.io/{name}"): "RestoreItemAction"});
    object("v1", "ConfigMap", namespace, name, json!({"metadata": {"labels": labels}, "data": data}))
}

fn application(lab: &Lab) -> String {
    let ns = lab.namespace("change");
    lab.create(deployment(&ns, "web"));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "old", "resources": {"requests": {"storage": "1Gi"}}});
    lab.create(object("v1", "PersistentVolumeClaim", &ns, "data", json!({"spec": spec})));
    ns
}

#[track_caller]
fn assert_changed(lab: &Lab, namespace: &str, class: &str) {
    let spec = &lab.get("deployments", namespace, "web")["spec"];
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(
        json!([
            spec["replicas"],
            spec["template"]["metadata"]["labels"]["version"],
            container["image"],
            container["env"]
        ]),
        json!([0, "1.10", "new.io/app:1", [{"name": "A", "value": "1"}]])
    );
    assert_eq!(lab.get("persistentvolumeclaims", namespace, "data")["spec"]["storageClassName"], class);
    assert_eq!(lab.get("namespaces", "", namespace)["metadata"]["labels"]["restored"], "yes");
}

#[test]
fn veleros_config_maps_change_objects_on_the_way_in() {
    let lab = Lab::shared();
    let (ark, ns, copy, class) = (lab.ark(), application(lab), unique("copy"), lab.storage_class());
    assert_eq!(
        phase(&ark.backup("first", json!({"includedNamespaces": [ns], "includedResources": ["deploy", "pvc"]}))),
        "Completed"
    );
    lab.create(settings(&ark.ns, "change-storage-class", json!({"old": class})));
    lab.create(settings(&ark.ns, "change-image-name", json!({"any": "old.io,new.io"})));
    lab.create(config_map(&ark.ns, "rules", RULES));
    lab.create(config_map(&ark.ns, "broken", "version: v1\nresourceModifierRule: []"));
    let spec = |rules| json!({"backupName": "first", "namespaceMapping": {&ns: copy}, "resourceModifier": {"kind": "ConfigMap", "name": rules}});

    for (rules, cause) in [("broken", "unknown field"), ("absent", "no ConfigMap absent")] {
        let refused = ark.restore(rules, spec(rules));
        assert!(refused["status"]["validationErrors"].to_string().contains(cause), "{}", refused["status"]);
    }
    assert_eq!(phase(&ark.restore("good", spec("rules"))), "Completed");
    assert_changed(lab, &copy, &class);
}

#[test]
fn a_file_does_the_same_in_direct_mode_and_a_missing_class_is_named() {
    let lab = Lab::shared();
    let (ns, copy, class) = (application(lab), unique("copy"), lab.storage_class());
    let backups = BackupFolder::new(lab);
    backups.backup(&format!("--include-namespaces {ns} --include-resources deploy,pvc"));
    let file = lab.scratch().join("my changes.yaml");
    let restore = |class: &str| {
        let classes = settings("", "change-storage-class", json!({"old": class}));
        let images = settings("", "change-image-name", json!({"any": "old.io,new.io"}));
        std::fs::write(&file, format!("\u{feff}{RULES}---\n{classes}\n---\n{images}\n").replace('\n', "\r\n")).unwrap();
        backups
            .command(&unique("file"), &format!("--namespace-mappings {ns}:{copy}"))
            .arg("--resource-modifier-file")
            .arg(&file)
    };
    restore("no-such-class").fails().says("mapped to no-such-class, which does not exist");
    restore(&class).ok();
    assert_changed(lab, &copy, &class);
}

#[test]
fn a_modifier_names_a_type_as_a_filter_does_and_must_change_something() {
    let (lab, ns) = (Lab::shared(), Lab::shared().namespace("modified"));
    deploy(lab, &ns);
    let (backups, file) = (BackupFolder::of(lab, &ns), lab.scratch().join("rules"));
    let restore = |conditions: Value, flags: &str| {
        let rule = json!({"conditions": conditions, "mergePatches": [{"patchData": {"spec": {"replicas": 0}}}]});
        let rules = format!("\u{feff}{}", json!({"version": "v1", "resourceModifierRules": [rule]}));
        std::fs::write(&file, Vec::from_iter(rules.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
        let copy = unique("copy");
        let flags = format!("--namespace-mappings {ns}:{copy} {flags}");
        (backups.restore_with(&flags, |command| command.arg("--resource-modifier-file").arg(&file)), copy)
    };
    for name in ["deployments", "Deploy", "deployment.apps"] {
        let (restored, copy) = restore(json!({"groupResource": name}), "");
        restored.completed();
        assert_eq!(lab.get("deployments", &copy, "web")["spec"]["replicas"], 0, "{name}");
    }
    let (refused, copy) = restore(json!({"groupResource": "deplyments"}), "");
    refused.fails("groupResource deplyments is a type that neither");
    assert!(lab.find("namespaces", "", &copy).is_none());
    for flags in ["", "--dry-run"] {
        let (idle, _) = restore(json!({"groupResource": "deploy", "resourceNameRegex": "^wbe$"}), flags);
        idle.fails("rule 1 (groupResource deploy) changed no restored object");
    }
}
