//! A PVC that a plugin snapshots has its files copied too.

use super::*;

/// The example plugin's disks are files. The driver shows each as a volume with that one file.
#[test]
fn node_csi_a_restore_uses_the_disk_snapshot_if_it_can_and_else_the_files() {
    let (lab, mut ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, plugins, disks) = (lab.namespace("both"), lab.storage_class(), lab.scratch(), lab.scratch());
    let example = Path::new(env!("CARGO_BIN_EXE_ark")).with_file_name("examples/plugin");
    std::os::unix::fs::symlink(example, plugins.join("example")).unwrap();
    let serve = |ark: &mut Ark, plugins: &Path| {
        ark.server = None;
        let server = ark.server_command(0, "").arg("--plugin-dir").arg(plugins).env("EXAMPLE_DOCUMENTS", &disks);
        ark.server = Some(server.spawn());
    };
    ark.create("VolumeSnapshotLocation", "files", json!({"provider": "example.com/files", "config": {"root": disks}}));
    let root = disks.clone();
    let format = Box::new(move |id: &str, folder: &Path| drop(fs::copy(root.join(id), folder.join("table"))));
    Driver::on_nodes_only(lab, Options { name: Some("files.example.com"), format: Some(format), ..Options::default() });
    fs::write(disks.join("original"), "saved").unwrap();
    let (volume, csi) = (unique("disk"), json!({"driver": "files.example.com", "volumeHandle": "original"}));
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": class, "csi": csi});
    lab.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec}));
    pvc(lab, &ns, "data", &class, Some(&volume));
    start_app(lab, &ns);
    let snapshots = || {
        let files = fs::read_dir(&disks).unwrap().map(|file| file.unwrap().path());
        files.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("snapshot-")).collect::<Vec<_>>()
    };
    // Gives the Restore, and whether the PVC got a disk of the plugin's.
    let restore = |ark: &Ark, name: &str| {
        let copy = unique("copy");
        let restore = ark.restore(name, json!({"backupName": "b", "namespaceMapping": {&ns: copy}}));
        assert_phase(&restore, "Completed");
        assert_eq!(shell(lab, &copy, "app", "cat /data/table"), "saved", "{name}");
        let is_from_snapshot = lab.get(PVCS, &copy, "data")["spec"]["volumeName"].as_str().unwrap().starts_with("ark-");
        lab.clear_namespace(&copy);
        (restore, is_from_snapshot)
    };

    serve(&mut ark, &plugins);
    let backup = ark.backup("b", json!({"includedNamespaces": [ns]}));
    assert_phase(&backup, "Completed");
    let counts = &backup["status"]["volumes"];
    assert_eq!([&counts["diskSnapshotsCompleted"], &counts["fileCopiesCompleted"]], [1, 1], "{counts}");
    assert!(restore(&ark, "from-snapshot").1);

    let (snapshot, aside) = (snapshots().remove(0), disks.join("aside"));
    fs::rename(&snapshot, &aside).unwrap();
    lab.add_disk(&class);
    let (lost, is_from_snapshot) = restore(&ark, "snapshot-lost");
    assert_problem(&lost, &["it gets its file copy instead"]);
    assert!(!is_from_snapshot);
    fs::rename(&aside, &snapshot).unwrap();

    serve(&mut ark, &lab.scratch());
    lab.add_disk(&class);
    assert!(!restore(&ark, "no-plugin").1);

    serve(&mut ark, &plugins);
    ark.cli("backup delete b --confirm").ok();
    lab.wait_gone("backups", &ark.ns, "b");
    assert_eq!(snapshots(), Vec::<PathBuf>::new());
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("/snapshots/")));
    lab.clear_namespace(&ns);
}
