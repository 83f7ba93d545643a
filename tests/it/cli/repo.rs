//! `ark repo prune`. `check` and `repair` are tested with the damage that they find, under `volume`.

use std::fs;

use serde_json::json;

use crate::support::*;
use crate::volume::{ark_with_processes, idle_pvc};

#[test]
fn node_a_prune_retires_the_data_of_a_deleted_backup_and_keeps_the_rest() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    ark.cli("repo prune").ok().says("No repos found");

    let (ns, class) = (lab.namespace("prune"), lab.storage_class());
    let folder = idle_pvc(lab, &ns, "data", &class);
    for name in ["old", "new"] {
        fs::write(folder.join("file"), name.repeat(1000 + usize::from(name == "new"))).unwrap();
        let backup = ark.backup(name, json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true}));
        assert_eq!(phase(&backup), "Completed", "{}", backup["status"]);
    }
    ark.cli("backup delete old --confirm").ok();
    let files_in = |folder: &str| {
        let prefix = format!("plugins/ark/restic/{ns}/{folder}/");
        Vec::from_iter(ark.bucket.keys().into_iter().filter(|key| key.starts_with(&prefix)))
    };
    let (index, packs) = (files_in("index"), files_in("data"));

    ark.cli(&format!("repo prune {ns}x")).fails().says(&format!("did you mean \"{ns}\"?"));
    ark.cli("backup-location set default --access-mode ReadOnly").ok();
    ark.cli(&format!("repo prune {ns}")).fails().says("read-only");
    assert_eq!(files_in("index"), index);

    ark.cli("backup-location set default --access-mode ReadWrite").ok();
    ark.cli(&format!("repo prune {ns}")).ok().says("1 snapshots");
    assert_ne!(files_in("index"), index);

    // Unused packs are only marked for deletion, and stay for a day however often it is pruned.
    ark.cli("repo prune --store").arg(ark.bucket.url()).ok().says("1 snapshots");
    let left = files_in("data");
    assert!(!packs.is_empty() && packs.iter().all(|pack| left.contains(pack)), "{packs:?} became {left:?}");
    ark.cli("repo check --read-data").ok().says("are whole");
    ark.cli("backup verify new").ok();
}
