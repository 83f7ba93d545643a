//! A restore neither mixes a volume's files with the backup's, nor destroys them in vain.

use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};

use super::*;

const VOLUMES: &str = "persistentvolumes";

fn entries(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A folder that not even root can change, until this is dropped.
struct Immutable(fs::File, IFlags);

impl Immutable {
    fn new(path: &Path) -> Self {
        let folder = fs::File::open(path).unwrap();
        let flags = ioctl_getflags(&folder).unwrap();
        ioctl_setflags(&folder, flags | IFlags::IMMUTABLE).unwrap();
        Self(folder, flags)
    }
}

impl Drop for Immutable {
    fn drop(&mut self) {
        ioctl_setflags(&self.0, self.1).ok();
    }
}

#[test]
fn node_a_volume_that_holds_files_is_refused_until_it_is_named_unused_and_large_enough() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let ((ns, class, folder, spec), copy) = (one_pvc(lab), unique("copy"));
    fs::write(folder.join("table"), noise(300_000)).unwrap();
    start_app(lab, &ns);
    assert_phase(&ark.backup("b", spec), "Completed");
    let restore = |flags: &str| ark.cli(&format!("restore create {} --from-backup b {flags}", unique("restore")));

    // The PVC exists, so it is left alone, and that is said.
    let (overwrite, kept) = (format!("--overwrite-claims {ns}/data"), "its data was not restored");
    for mode in ["--wait", "--dry-run"] {
        restore(mode).ok().says(kept).says(&overwrite);
        restore(&format!("{mode} {overwrite}")).fails().says("pod app uses it");
    }

    // One that only has its name never held the data.
    let anew = lab.namespace("anew");
    idle_pvc(lab, &anew, "data", &lab.storage_class());
    let only_pvcs = format!("--wait --namespace-mappings {ns}:{anew} --include-resources persistentvolumeclaims");
    restore(&only_pvcs).fails().says("another PVC has its name").says(&format!("--overwrite-claims {anew}/data"));
    restore(&format!("{only_pvcs} --restore-volumes=false")).ok();

    let used = lab.add_disk(&class).path;
    lab.command("mount", "-t tmpfs -o size=64k tmpfs").arg(&used).ok();
    fs::write(used.join("log"), "newer").unwrap();
    let mapped = format!("--wait --namespace-mappings {ns}:{copy}");
    let overwrite = format!("{mapped} --overwrite-claims {copy}/data");
    restore(&mapped).fails().says(r#"it holds "log""#).says("held back");
    restore(&overwrite).fails().says("the backup needs").says("held back");
    assert_eq!(entries(&used), ["log"]);

    // A filer shows its snapshots in a folder that cannot be changed.
    lab.command("umount", "--lazy").arg(&used).ok();
    fs::write(used.join("log"), "newer").unwrap();
    fs::create_dir_all(used.join(".snapshot/hourly")).unwrap();
    let _snapshots = Immutable::new(&used.join(".snapshot"));
    restore(&overwrite).ok().says(".snapshot");
    assert_eq!(entries(&used), [".snapshot", "table"]);
    assert_eq!(shell(lab, &copy, "app", "md5sum /data/table"), shell(lab, &ns, "app", "md5sum /data/table"));
    ark.cli(&format!("backup create again --include-namespaces {copy} --default-volumes-to-fs-backup --wait")).ok();
    let saved = restic(&ark, &format!("plugins/ark/restic/{copy}"), "static-passw0rd", "ls latest").ok().says("/table");
    assert!(!saved.stdout.contains(".snapshot"), "{saved}");
    [ns, copy].iter().for_each(|namespace| lab.clear_namespace(namespace));
}

#[test]
fn node_a_pvc_has_one_writer_whose_users_are_checked_again_before_it_writes() {
    let (lab, mut ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let ((ns, class, folder, spec), copy) = (one_pvc(lab), unique("copy"));
    fs::write(folder.join("table"), "saved").unwrap();
    assert_phase(&ark.backup("b", spec), "Completed");
    ark.server = None;
    let start = |name: &str, spec: &Value| {
        ark.create("Restore", name, spec.clone());
        (ark.runner("restore", name).spawn(), await_copy(&ark, "podvolumerestores", name))
    };

    let (disk, spec) = (lab.add_disk(&class), json!({"backupName": "b", "namespaceMapping": {&ns: copy}}));
    let (mut first, mover) = start("first", &spec);
    assert_problem(&ark.restore("second", spec), &["/first is writing to it"]);
    ark.runner("volume-restore", &mover).ok();
    assert!(first.wait().status.success());
    assert_eq!(read(disk.path.join("table")), "saved");
    assert_eq!(lab.list("leases", &copy), Vec::<Value>::new());

    fs::write(folder.join("table"), "in use").unwrap();
    let (mut late, mover) = start("late", &json!({"backupName": "b", "overwriteClaims": [format!("{ns}/data")]}));
    start_app(lab, &ns);
    ark.runner("volume-restore", &mover).fails();
    late.wait();
    assert_problem(&ark.get("restores", "late"), &["pod app uses it"]);
    assert_eq!(read(folder.join("table")), "in use");
    lab.clear_namespace(&ns);
}

#[test]
fn node_a_static_volume_comes_back_whether_it_is_released_or_deleted() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let ns = lab.namespace("static");
    let disk = lab.add_static_disk(&ns, "data");
    pvc(lab, &ns, "data", "", Some(&disk.name));
    fs::write(disk.path.join("table"), "saved").unwrap();
    assert_phase(&ark.backup("b", json!({"includedNamespaces": [ns], "defaultVolumesToFsBackup": true})), "Completed");

    fs::write(disk.path.join("table"), "newer").unwrap();
    remove(lab, PVCS, &ns, "data");
    lab.wait_for(VOLUMES, "", &disk.name, |volume| phase(volume) == "Released");
    let released = ark.restore("released", json!({"backupName": "b"}));
    assert_phase(&released, "Completed");
    assert_problem(&released, &["whose files were kept", "--overwrite-claims"]);
    assert_eq!(read(folder_of(lab, &ns, "data").join("table")), "newer");

    remove(lab, PVCS, &ns, "data");
    remove(lab, VOLUMES, "", &disk.name);
    fs::remove_file(disk.path.join("table")).unwrap();
    assert_phase(&ark.restore("deleted", json!({"backupName": "b"})), "Completed");
    assert_eq!((folder_of(lab, &ns, "data"), read(disk.path.join("table"))), (disk.path, "saved".to_owned()));

    let copy = ark.restore("copy", json!({"backupName": "b", "namespaceMapping": {&ns: unique("copy")}}));
    assert_problem(&copy, &["create a PersistentVolume for it"]);
}

#[test]
fn node_a_half_filled_static_volume_is_not_taken_for_the_workloads_own_when_its_pvc_is_gone() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, content) = (lab.namespace("static"), noise(300_000));
    let disk = lab.add_static_disk(&ns, "data");
    pvc(lab, &ns, "data", "", Some(&disk.name));
    fs::write(disk.path.join("a"), "").unwrap();
    fs::write(disk.path.join("table"), &content).unwrap();
    assert_phase(&ark.backup("b", json!({"includedNamespaces": [ns]})), "Completed");
    let release = || {
        remove(lab, PVCS, &ns, "data");
        lab.wait_for(VOLUMES, "", &disk.name, |volume| phase(volume) == "Released");
    };
    let is_marked =
        || lab.get(VOLUMES, "", &disk.name)["metadata"]["annotations"]["ark.heptio.com/awaits-data"] == "failed";

    release();
    ["a", "table"].iter().for_each(|name| fs::remove_file(disk.path.join(name)).unwrap());
    let packs = ark.bucket.keys().into_iter().filter(|key| key.contains("/data/"));
    let (bytes, pack) = packs.map(|key| (ark.bucket.get(&key), key)).max_by_key(|(bytes, _)| bytes.len()).unwrap();
    ark.bucket.delete(&pack);
    assert_phase(&ark.restore("interrupted", json!({"backupName": "b"})), "PartiallyFailed");
    assert!(is_marked() && disk.path.join("a").exists());

    ark.bucket.put(&pack, bytes);
    release();
    let again = ark.restore("again", json!({"backupName": "b"}));
    assert_phase(&again, "PartiallyFailed");
    assert_problem(&again, &["it holds", "--overwrite-claims"]);
    let overwrite = json!({"backupName": "b", "overwriteClaims": [format!("{ns}/data")]});
    assert_phase(&ark.restore("overwrite", overwrite), "Completed");
    assert!(!is_marked() && fs::read(disk.path.join("table")).unwrap() == content);
}

#[test]
fn node_a_wait_for_a_volume_that_fails_quotes_the_kubelet() {
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let (ns, class, _, spec) = one_pvc(lab);
    assert_phase(&ark.backup("b", spec), "Completed");
    fs::remove_dir(lab.add_disk(&class).path).unwrap();
    let metadata =
        json!({"name": "r", "namespace": ark.ns, "annotations": {"ark.heptio.com/pod-volume-timeout": "15s"}});
    let spec = json!({"backupName": "b", "namespaceMapping": {&ns: unique("copy")}});
    lab.create(json!({"apiVersion": "ark.heptio.com/v1", "kind": "Restore", "metadata": metadata, "spec": spec}));
    assert_problem(&ark.wait_final("restores", "r"), &["FailedMount", "does not exist"]);
}
