//! `ark history`.

use super::*;

/// The events of a history, each with its backup and the number of later ones that found the same.
fn events(history: &Value) -> Vec<String> {
    let show = |version: &Value| {
        let (backup, same) = (version["backup"].as_str().unwrap_or("live"), version["sameIn"].as_array().unwrap());
        format!("{backup} {} {}", version["event"].as_str().unwrap(), same.len())
    };
    history["versions"].as_array().unwrap().iter().map(show).collect()
}

#[test]
fn an_objects_history_is_the_same_from_the_store_and_through_a_job() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    let (ns, key) = (small_app(lab), lab.scratch().join("key"));
    lab.cli("key generate -o").arg(&key).ok();
    let direct = |words: &str| lab.cli(words).args(["--store", &bucket.url(), "--identity"]).arg(&key);
    let back_up = |name: &str, types: &str| {
        direct(&format!("backup create {name} --include-namespaces {ns} --include-resources {types}")).ok()
    };
    back_up("b1", "cm,secrets");
    back_up("b2", "secrets");
    lab.patch("configmaps", &ns, "settings", json!({"data": {"colour": "blue"}}));
    lab.patch("secrets", &ns, "database", json!({"stringData": {"password": "swordfish"}}));
    back_up("b3", "cm,secrets");
    lab.delete("configmaps", &ns, "settings");
    back_up("b4", "cm,secrets");
    let metadata = json!({"name": "settings", "namespace": ns});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": "green"}}));

    let (settings, secret) = (format!("history cm/{ns}/settings"), format!("history secret/{ns}/database"));
    let expected = ["b1 appeared 0", "b3 changed 0", "b4 vanished 0", "live appeared 0"];
    let history = direct(&format!("{settings} -o json")).ok().json();
    assert_eq!(events(&history), expected);
    assert_eq!(history["versions"][3]["changes"], json!([{"path": "data.colour", "old": "blue", "new": "green"}]));
    direct(&settings).env("CLICOLOR_FORCE", "1").ok().says("\u{1b}[31m- \"red\"").says("\u{1b}[32m+ \"blue\"");
    let hidden = direct(&format!("{secret} -o json")).ok();
    assert_eq!(events(&hidden.json()), ["b1 appeared 1", "b3 changed 1", "live unchanged 0"]);
    assert!(!["hunter2", "aHVudGVy", "swordfish", "c3dvcmRm"].iter().any(|it| hidden.text().contains(it)), "{hidden}");
    direct(&format!("{secret} --show-secrets")).ok().says("- \"hunter2\"").says("+ \"swordfish\"");
    let alone = direct(&format!("{settings} -o json")).env("KUBECONFIG", "/absent").ok().says("live object is not");
    assert_eq!(events(&alone.json()), expected[..3]);
    direct(&format!("history cm/{ns}/absent")).fails().says("4 backups");
    direct("history deploy/web").fails().says("deploy/NAMESPACE/web");
    assert_eq!(events(&direct(&format!("{settings} --from-schedule other -o json")).ok().json()), ["live appeared 0"]);
    lab.cli(&settings).args(["--store", &bucket.url()]).fails().says("--identity");

    // This user may read no Secret, so one Job relays all four backups.
    let mut ark = lab.ark_on(bucket.clone());
    ark.server = Some(ark.server_command(0, "").spawn());
    let rules = json!([{"apiGroups": ["ark.heptio.com"], "resources": ["*"], "verbs": ["*"]}]);
    let (metadata, rbac) = (json!({"name": "reader", "namespace": ark.ns}), "rbac.authorization.k8s.io/v1");
    lab.create(json!({"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": rules}));
    lab.kubectl(&format!("-n {} create rolebinding reader --role reader --user {ns}", ark.ns)).ok();
    let mut config: Value = serde_saphyr::from_str(&std::fs::read_to_string(lab.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = ns.as_str().into();
    let kubeconfig = lab.scratch().join("kubeconfig");
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    wait_until("the sync", || lab.list("backups", &ark.ns).iter().filter(|it| is_final(it)).count() == 4);
    let relayed = || ark.cli(&format!("{settings} -o json --identity")).arg(&key).env("KUBECONFIG", &kubeconfig);
    assert_eq!(events(&relayed().ok().says("forbidden").json()), expected[..3]);
    let launches = |ark: &Ark| {
        let events = lab.list("events", &ark.ns).into_iter();
        events.filter(|it| it["involvedObject"]["kind"] == "DownloadRequest" && it["reason"] == "Launched").count()
    };
    wait_until("one Job to have been launched", || launches(&ark) == 1);
    assert_eq!(lab.list("downloadrequests", &ark.ns), [json!(null); 0]);

    // What a lost backup would have shown is not passed over in silence.
    bucket.corrupt(bucket.keys().iter().find(|key| key.contains("/b3/") && key.contains("index")).unwrap());
    assert_eq!(events(&relayed().fails().says("\"b3\" is left out").json()), ["b1 appeared 0", "b4 vanished 0"]);
}
