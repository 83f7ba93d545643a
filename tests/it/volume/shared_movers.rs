//! Small volumes on one node share a mover.

use super::*;

/// The pod `app` with a PVC for each name, which holds that name. Gives their folders.
fn app_with(lab: &Lab, namespace: &str, class: &str, names: &[&str], node: Option<&Value>) -> Vec<PathBuf> {
    let folders = Vec::from_iter(names.iter().map(|name| idle_pvc(lab, namespace, name, class)));
    folders.iter().zip(names).for_each(|(folder, name)| fs::write(folder.join("name"), name).unwrap());
    let volumes = names.iter().map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    let mut app = pod(namespace, "app", volumes.collect());
    app["spec"]["nodeName"] = node.cloned().into();
    lab.create(app);
    lab.wait_condition("pods", namespace, "app", "Ready");
    folders
}

/// Each copy's volume, and whether it had a mover to itself.
fn copies(ark: &Ark, plural: &str) -> Vec<(String, bool)> {
    let describe = |copy: &Value| {
        assert_eq!(phase(copy), "Completed", "{copy:#}");
        let spec = &copy["spec"];
        (
            spec["volume"].as_str().unwrap().to_owned(),
            spec["usesMoverOf"].is_null() && spec["sharesMoverWith"].is_null(),
        )
    };
    let mut copies = Vec::from_iter(ark.lab.list(plural, &ark.ns).iter().map(describe));
    copies.sort();
    copies
}

/// How many copies had a mover to themselves, and how many there are.
fn count_alone(ark: &Ark, plural: &str) -> (usize, usize) {
    let copies = copies(ark, plural);
    (copies.iter().filter(|(_, is_alone)| *is_alone).count(), copies.len())
}

/// Starts a run without the server. Gives its runner, and the first, second and last copy of its shared mover.
fn start_by_hand(ark: &Ark, kind: &str, spec: Value) -> (Process, [String; 3]) {
    let (lab, word) = (&ark.lab, kind.to_lowercase());
    ark.create(kind, "by-hand", spec);
    let manual = json!({"metadata": {"annotations": {"ark.heptio.com/manual": "true"}}});
    lab.patch(&format!("{word}s"), &ark.ns, "by-hand", manual);
    let runner = ark.runner(&word, "by-hand").spawn();
    let last = eventually("a shared mover to be asked for", || {
        let copies = lab.list(&format!("podvolume{word}s"), &ark.ns);
        copies.into_iter().find(|copy| copy["spec"]["sharesMoverWith"].is_array()).ok_or("none yet")
    });
    let shared = &last["spec"]["sharesMoverWith"];
    (runner, [&shared[0], &shared[1], &last["metadata"]].map(|copy| copy["name"].as_str().unwrap().to_owned()))
}

/// Reads it with real restic, which needs no further pod.
fn saved_name(ark: &Ark, namespace: &str, volume: &str) -> String {
    let words = format!("dump --tag volume={volume} latest /name");
    restic(ark, &format!("plugins/ark/restic/{namespace}"), "static-passw0rd", &words).ok().stdout
}

#[test]
fn node_small_volumes_of_two_namespaces_share_a_job_and_a_large_one_gets_its_own() {
    let lab = Lab::node();
    let (ark, class) = (lab.ark_installed(""), lab.storage_class());
    let [one, other] = ["one", "other"].map(|name| lab.namespace(name));
    let folders = app_with(lab, &one, &class, &["a", "b", "large"], None);
    app_with(lab, &other, &class, &["c", "d"], Some(&lab.get("pods", &one, "app")["spec"]["nodeName"]));
    fs::File::create(folders[2].join("zeros")).unwrap().set_len(129 << 20).unwrap();

    let backup = ark.backup("b", json!({"includedNamespaces": [one, other]}));
    assert_phase(&backup, "Completed");
    let expected = [("a", false), ("b", false), ("c", false), ("d", false), ("large", true)];
    assert_eq!(copies(&ark, "podvolumebackups"), expected.map(|(volume, is_alone)| (volume.to_owned(), is_alone)));
    for (namespace, volume) in [(&one, "a"), (&one, "b"), (&one, "large"), (&other, "c"), (&other, "d")] {
        assert_eq!(saved_name(&ark, namespace, volume), volume);
    }
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("ark-busy")));
    assert_no_helpers(&ark, &one);

    let (copy, _disks) = (unique("copy"), [(); 3].map(|()| lab.add_disk(&class)));
    let spec = json!({"backupName": "b", "includedNamespaces": [one], "namespaceMapping": {&one: copy}});
    assert_phase(&ark.restore("r", spec), "Completed");
    assert_eq!(count_alone(&ark, "podvolumerestores"), (1, 3));
    ["a", "b", "large"].iter().for_each(|name| assert_eq!(read(folder_of(lab, &copy, name).join("name")), *name));
    assert_no_helpers(&ark, &copy);
    [one, other, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_what_a_shared_mover_leaves_undone_is_copied_by_others() {
    let lab = Lab::node();
    let (mut ark, ns, names) = (lab.ark(), lab.namespace("shared"), ["a", "b", "c", "d"]);
    let (class, killed) = (lab.storage_class(), json!({"phase": "Failed", "message": "OOMKilled"}));
    app_with(lab, &ns, &class, &names, None);
    let (mut runner, [first, second, last]) = start_by_hand(&ark, "Backup", json!({"includedNamespaces": [ns]}));
    // As a mover leaves them that has saved the first, and died in the second.
    ark.runner("volume-backup", &first).ok();
    lab.patch_status("podvolumebackups", &ark.ns, &second, json!({"phase": "InProgress", "attempt": "dead"}));
    lab.patch_status("podvolumebackups", &ark.ns, &last, killed.clone());
    ark.server = Some(ark.server_command(0, "").spawn());
    runner.wait();
    assert_phase(&ark.get("backups", "by-hand"), "Completed");
    assert_eq!(count_alone(&ark, "podvolumebackups"), (3, 4));

    // The volume that a restore's mover dies in may be half written. It waits for the next restore.
    ark.server = None;
    let (copy, _disks) = (unique("copy"), names.map(|_| lab.add_disk(&class)));
    let spec = json!({"backupName": "by-hand", "namespaceMapping": {&ns: copy}});
    let (mut runner, [first, second, last]) = start_by_hand(&ark, "Restore", spec.clone());
    ark.runner("volume-restore", &first).ok();
    let prepared = json!({"phase": "InProgress", "attempt": "dead", "prepared": true});
    lab.patch_status("podvolumerestores", &ark.ns, &second, prepared);
    lab.wait_for("podvolumerestores", &ark.ns, &second, |copy| copy["spec"]["paused"] != true);
    lab.patch_status("podvolumerestores", &ark.ns, &last, killed);
    ark.server = Some(ark.server_command(0, "").spawn());
    runner.wait();
    let restore = ark.get("restores", "by-hand");
    assert_phase(&restore, "PartiallyFailed");
    assert_problem(&restore, &[&format!("{copy}/b"), "OOMKilled"]);
    assert_problem(&restore, &["held back"]);
    let restored =
        || names.map(|name| fs::read_to_string(folder_of(lab, &copy, name).join("name")).unwrap_or_default());
    assert_eq!(restored(), ["a", "", "c", "d"]);
    assert_phase(&ark.restore("again", spec), "Completed");
    assert_eq!(restored(), names);
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}
