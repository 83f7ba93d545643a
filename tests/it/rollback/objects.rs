//! What a rollback changes, leaves and refuses, where no pod has to run.

use super::*;

#[test]
fn only_what_the_backup_covered_is_rolled_back_and_only_after_a_safety_backup() {
    let ark = Lab::shared().ark_with_server("");
    let (lab, ns) = (&ark.lab, &ark.lab.namespace("app"));
    let create = |mut object: Value, metadata: Value| {
        json_patch::merge(&mut object["metadata"], &metadata);
        lab.create(object)
    };
    let ours = json!({"labels": {"team": "a", "kustomize.toolkit.fluxcd.io/name": "apps"}});
    let settings = create(config_map(ns, "settings", "green"), ours.clone());
    ark.cli(&format!("backup create good --include-namespaces {ns} --include-resources cm -l team=a --wait")).ok();

    lab.patch("configmaps", ns, "settings", json!({"data": {"colour": "red"}}));
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "settings", "uid": settings["metadata"]["uid"]});
    create(config_map(ns, "stray", "red"), ours.clone());
    create(config_map(ns, "owned", "red"), json!({"labels": {"team": "a"}, "ownerReferences": [owner]}));
    create(config_map(ns, "theirs", "red"), json!({}));
    create(object("v1", "Secret", ns, "new", json!({})), ours);
    let state = || {
        let colour = lab.get("configmaps", ns, "settings")["data"]["colour"].clone();
        let others = ["stray", "owned", "theirs"].map(|name| lab.find("configmaps", ns, name).is_some());
        json!([colour, others, lab.find("secrets", ns, "new").is_some(), lab.find("leases", ns, "ark-rollback")])
    };
    let untouched = json!(["red", [true, true, true], true, null]);
    let rollback = |flags: &str| ark.cli(&format!("rollback {ns} {flags}"));

    rollback("--to godo").fails().says("did you mean \"good\"?");
    rollback("--to 2020-01-01").fails().says("no good backup");
    rollback("--to good -o json").fails().says("--confirm");
    rollback("--to good").fails().says("data.colour").says("--prune removes them").says("pass --confirm");
    let preview = rollback("--to 0s --prune --dry-run -o json").ok().says("Flux's Kustomization").json();
    let of = |outcome: &str| {
        let records = preview["plan"].as_array().unwrap().iter().filter(|record| record["outcome"] == outcome);
        Value::from_iter(records.map(|record| record["name"].clone()))
    };
    assert_eq!(json!([preview["backup"], of("updated"), of("pruned")]), json!(["good", ["settings"], ["stray"]]));
    assert_eq!(state(), untouched);

    ark.cli("backup-location set default --access-mode ReadOnly").ok();
    rollback("--to good --prune --confirm").fails().says("no safety backup can be taken");
    assert_eq!(state(), untouched);

    ark.cli("backup-location set default --access-mode ReadWrite --wait").ok();
    rollback("--to good --prune --confirm").ok().says("To undo");
    assert_eq!(state(), json!(["green", [false, true, true], true, null]));
}

#[test]
fn a_rollback_that_cannot_be_made_safe_changes_nothing() {
    let (lab, store) = (Lab::shared(), Lab::shared().scratch());
    let ns = &lab.namespace("app");
    let cli = |words: &str| lab.cli(&format!("{words} --store {}", store.display()));
    let colour = || lab.get("configmaps", ns, "settings")["data"]["colour"].clone();
    lab.create(config_map(ns, "settings", "green"));
    cli(&format!("backup create good --include-namespaces {ns}")).ok();
    cli(&format!("rollback {} --to good --prune --confirm", lab.namespace("other"))).fails().says("holds nothing of");

    let excluded = |value: Value| json!({"labels": {"ark.heptio.com/exclude-from-backup": value}});
    lab.patch("configmaps", ns, "settings", json!({"metadata": excluded("true".into()), "data": {"colour": "red"}}));
    let rollback = || cli(&format!("rollback {ns} --to good --prune --confirm"));
    rollback().fails().says("the safety backup would lack it");
    lab.patch("configmaps", ns, "settings", json!({"metadata": excluded(Value::Null)}));

    let record = store.join("plugins/ark/backups/good/backup.json");
    let signed = fs::read(&record).unwrap();
    let mut stripped: Value = serde_json::from_slice(&signed).unwrap();
    stripped.as_object_mut().unwrap().remove("signature").unwrap();
    fs::write(&record, stripped.to_string()).unwrap();
    rollback().fails().says("is refused");
    rollback().args(["--allow-unsigned", "--dry-run"]).ok().says("data.colour");
    fs::write(&record, signed).unwrap();

    // With a key that nobody here has, a safety backup would be of no use.
    let stranger = lab.cli("key generate -o ark.key").dir(lab.scratch()).ok().stdout;
    rollback().args(["--recipient", stranger.trim()]).fails().says("nothing was changed: cannot read safety backup");

    // A new PVC that an operator's pod needs.
    lab.bound_pvc(ns, "data");
    let mut operated = object("v1", "Pod", ns, "db", template("db", Some("data")));
    let owner =
        json!({"apiVersion": "db.example.com/v1", "kind": "Cluster", "name": "db", "uid": "1", "controller": true});
    operated["metadata"]["ownerReferences"] = json!([owner]);
    operated["spec"]["nodeSelector"] = json!({"no": "node"});
    lab.create(operated);
    cli(&format!("rollback {ns} --to good --prune --dry-run")).ok().says("it is not pruned: pods/");

    // A safety backup that is not Completed: the PVC's files cannot be read, since its helper pod is refused.
    lab.delete("pods", ns, "db");
    lab.create(object("v1", "ResourceQuota", ns, "no-pods", json!({"spec": {"hard": {"pods": "0"}}})));
    lab.wait_for("resourcequotas", ns, "no-pods", |quota| quota["status"]["used"]["pods"] == "0");
    rollback()
        .arg("--no-encryption")
        .env("ARK_RESTIC_TIMEOUT", "2s")
        .fails()
        .says("nothing was changed: safety backup")
        .says("PartiallyFailed");
    assert_eq!(colour(), "red");
    assert!(
        lab.find("persistentvolumeclaims", ns, "data").is_some() && lab.find("leases", ns, "ark-rollback").is_none()
    );
}

#[test]
fn an_object_with_an_operators_finalizer_is_not_recreated() {
    let (lab, store) = (Lab::shared(), Lab::shared().scratch());
    let (ns, group) = (&lab.namespace("app"), format!("{}.example.com", unique("db")));
    let cli = |words: &str| lab.cli(&format!("{words} --store {}", store.display()));
    let size = json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": {"size": size}}}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"plural": "ledgers", "kind": "Ledger"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    });
    let ledgers = &format!("ledgers.{group}");
    let metadata = json!({"name": ledgers});
    lab.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec,
    }));
    lab.wait_condition("customresourcedefinitions", "", ledgers, "Established");
    lab.create(object(&format!("{group}/v1"), "Ledger", ns, "main", json!({"spec": {"size": 1}})));
    cli(&format!("backup create good --include-namespaces {ns} --include-resources {ledgers}")).ok();

    let grown = json!({"metadata": {"finalizers": ["example.com/drop"]}, "spec": {"size": 2}});
    let grown = lab.patch(ledgers, ns, "main", grown);
    cli(&format!("rollback {ns} --to good --confirm")).fails().says("its operator may delete data");
    assert_eq!(lab.get(ledgers, ns, "main"), grown);
    lab.patch(ledgers, ns, "main", json!({"metadata": {"finalizers": null}}));
}
