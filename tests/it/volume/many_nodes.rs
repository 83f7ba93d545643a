//! How many copies a backup has open. The nodes are only names, and no server starts a mover.

use super::*;

#[test]
fn a_backup_keeps_every_node_busy_up_to_its_limit() {
    let lab = Lab::shared();
    let (ark, ns) = (lab.ark(), lab.namespace("nodes"));
    // The crowded node's pods come first. They outnumber the limit, and would fill four shared movers.
    let nodes = std::iter::repeat_n("crowded".to_owned(), 50).chain((0..10).map(|n| format!("quiet-{n}")));
    for (number, node) in nodes.enumerate() {
        let name = format!("app-{number:02}");
        let mut app = pod(&ns, &name, json!([{"name": "data", "emptyDir": {}}]));
        app["spec"]["nodeName"] = node.into();
        lab.create(app);
        lab.patch_status("pods", &ns, &name, json!({"phase": "Running"}));
    }
    for (name, limit, expected) in [("wide", "20", 13), ("narrow", "5", 5)] {
        ark.create("Backup", name, json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true}));
        let mut runner = ark.runner("backup", name).env("ARK_MAX_MOVERS_PER_RUN", limit).spawn();
        let copies = || {
            let mut all = lab.list("podvolumebackups", &ark.ns);
            all.retain(|copy| copy["metadata"]["ownerReferences"][0]["name"] == name);
            all.retain(|copy| copy["spec"]["usesMoverOf"].is_null());
            all
        };
        wait_until("the copies to be asked for", || copies().len() >= expected);
        let asked = copies();
        lab.patch("backups", &ark.ns, name, json!({"spec": {"cancel": true}}));
        runner.wait();
        assert_phase(&ark.get("backups", name), "Cancelled");
        assert_eq!(asked.len(), expected);
        assert!(copies().iter().all(|copy| asked.iter().any(|old| old["metadata"]["uid"] == copy["metadata"]["uid"])));
        assert!(asked.iter().filter(|copy| copy["spec"]["node"] == "crowded").count() <= 3);
    }
    lab.request("DELETE", &lab.path("pods", &ns, ""), None);
}
