//! A restore keeps to the namespace's rules, and its own rules must do something.

use super::*;

#[test]
fn a_quota_is_in_force_before_a_controller_makes_pods() {
    let (lab, ns, copy) = (Lab::shared(), Lab::shared().namespace("quota"), unique("copy"));
    lab.create(object("v1", "ResourceQuota", &ns, "small", json!({"spec": {"hard": {"pods": "2"}}})));
    lab.wait_for("resourcequotas", &ns, "small", |quota| quota["status"]["used"].is_object());
    let mut web = deployment(&ns, "web");
    web["spec"]["replicas"] = 5.into();
    lab.create(web);
    lab.wait_for("deployments", &ns, "web", |web| web["status"]["replicas"] == 2);
    Shelf::of(lab, &ns).restore(&format!("--namespace-mappings {ns}:{copy}")).completed();
    lab.wait_condition("deployments", &copy, "web", "ReplicaFailure");
    assert_eq!(lab.list("pods", &copy).len(), 2);
}

#[test]
fn a_modifier_names_a_type_as_a_filter_does_and_must_change_something() {
    let (lab, ns) = (Lab::shared(), Lab::shared().namespace("modified"));
    deploy(lab, &ns);
    let (shelf, file) = (Shelf::of(lab, &ns), lab.scratch().join("rules"));
    let restore = |conditions: Value, flags: &str| {
        let rule = json!({"conditions": conditions, "mergePatches": [{"patchData": {"spec": {"replicas": 0}}}]});
        let rules = format!("\u{feff}{}", json!({"version": "v1", "resourceModifierRules": [rule]}));
        std::fs::write(&file, Vec::from_iter(rules.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
        let copy = unique("copy");
        let flags = format!("--namespace-mappings {ns}:{copy} {flags}");
        (shelf.restore_with(&flags, |command| command.arg("--resource-modifier-file").arg(&file)), copy)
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
