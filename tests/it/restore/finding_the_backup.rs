//! How `ark-run restore` finds its backup, and where it leaves its results.

use super::*;

#[test]
fn a_new_cluster_restores_a_schedules_latest_before_any_sync_and_leaves_the_bucket_alone() {
    let lab = Lab::shared();
    let (old, ns) = (lab.ark(), lab.namespace("schedule"));
    lab.create(config_map(&ns, "settings", ""));
    for (name, namespaces) in
        [("nightly-1", json!([ns])), ("nightly-2", json!([ns])), ("nightly-3", json!([ns, "no-such"]))]
    {
        lab.patch("configmaps", &ns, "settings", json!({"data": {"key": name}}));
        let body = json!({"metadata": {"labels": {"ark.heptio.com/schedule-name": "nightly"}}, "spec": {"includedNamespaces": namespaces}});
        lab.create(object("ark.heptio.com/v1", "Backup", &old.ns, name, body));
        old.runner("backup", name).run();
    }
    assert_eq!(phase(&old.get("backups", "nightly-3")), "PartiallyFailed");
    lab.delete("configmaps", &ns, "settings");
    let (new, keys) = (lab.ark_on(old.bucket.clone()), old.bucket.keys());
    lab.patch("backupstoragelocations.ark.heptio.com", &new.ns, "default", json!({"spec": {"accessMode": "ReadOnly"}}));

    let restore = new.restore("latest", json!({"scheduleName": "nightly"}));
    assert_eq!((phase(&restore), &restore["spec"]["backupName"]), ("Completed", &json!("nightly-2")));
    assert_eq!(restore["status"]["outcomes"]["created"], 1);
    assert_eq!(lab.get("configmaps", &ns, "settings")["data"]["key"], "nightly-2");
    assert_eq!(new.bucket.keys(), keys);

    old.restore("partial", json!({"backupName": "nightly-3"}));
    let results = old.bucket.keys().into_iter().find(|key| key.contains("restores/partial") && key.contains("results"));
    assert!(gunzip(&old.bucket.get(&results.unwrap())).contains("nightly-3 is PartiallyFailed"));

    for (spec, cause) in [
        (json!({"backupName": "typo"}), "holds a backup typo"),
        (json!({"scheduleName": "weekly"}), "no Completed backup"),
    ] {
        let refused = new.restore(&unique("refused"), spec);
        assert!(refused["status"]["validationErrors"].to_string().contains(cause), "{}", refused["status"]);
    }
}
