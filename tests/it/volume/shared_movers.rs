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
fn copies(ark: &Ark) -> Vec<(String, bool)> {
    let describe = |copy: &Value| {
        assert_eq!(phase(copy), "Completed", "{copy:#}");
        let spec = &copy["spec"];
        (
            spec["volume"].as_str().unwrap().to_owned(),
            spec["usesMoverOf"].is_null() && spec["sharesMoverWith"].is_null(),
        )
    };
    let mut copies = Vec::from_iter(ark.lab.list("podvolumebackups", &ark.ns).iter().map(describe));
    copies.sort();
    copies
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
    assert_eq!(copies(&ark), expected.map(|(volume, is_alone)| (volume.to_owned(), is_alone)));
    for (namespace, volume) in [(&one, "a"), (&one, "b"), (&one, "large"), (&other, "c"), (&other, "d")] {
        assert_eq!(saved_name(&ark, namespace, volume), volume);
    }
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("ark-busy")));
    assert_no_helpers(&ark, &one);
    [one, other].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_what_a_shared_mover_leaves_undone_is_copied_by_others() {
    let lab = Lab::node();
    let (mut ark, ns, names) = (lab.ark(), lab.namespace("shared"), ["a", "b", "c", "d"]);
    app_with(lab, &ns, &lab.storage_class(), &names, None);
    ark.create("Backup", "b", json!({"includedNamespaces": [ns]}));
    lab.patch("backups", &ark.ns, "b", json!({"metadata": {"annotations": {"ark.heptio.com/manual": "true"}}}));
    let mut runner = ark.runner("backup", "b").spawn();
    let last = eventually("a shared mover to be asked for", || {
        let copies = lab.list("podvolumebackups", &ark.ns);
        copies.into_iter().find(|copy| copy["spec"]["sharesMoverWith"].is_array()).ok_or("none yet")
    });
    // As a mover leaves them that has saved the first, and died in the second.
    let [first, second] = [0, 1].map(|nth| last["spec"]["sharesMoverWith"][nth]["name"].as_str().unwrap());
    ark.runner("volume-backup", first).ok();
    lab.patch_status("podvolumebackups", &ark.ns, second, json!({"phase": "InProgress", "attempt": "dead"}));
    let killed = json!({"phase": "Failed", "message": "OOMKilled"});
    lab.patch_status("podvolumebackups", &ark.ns, last["metadata"]["name"].as_str().unwrap(), killed);
    ark.server = Some(ark.server_command(0, "").spawn());
    runner.wait();

    assert_phase(&ark.get("backups", "b"), "Completed");
    assert_eq!(copies(&ark).iter().filter(|(_, is_alone)| *is_alone).count(), 3);
    names.iter().for_each(|name| assert_eq!(saved_name(&ark, &ns, name), *name));
    lab.clear_namespace(&ns);
}
