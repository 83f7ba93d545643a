//! Raw block volumes, on loop devices.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

use super::*;

const MIB: u64 = 1 << 20;

fn block_pvc(driver: &Driver, namespace: &str, mebibytes: u64, access: &str) -> PathBuf {
    let resources = json!({"requests": {"storage": format!("{mebibytes}Mi")}});
    driver.pvc(namespace, "raw", json!({"volumeMode": "Block", "resources": resources, "accessModes": [access]}));
    driver.device(namespace, "raw")
}

/// Starts the pod `app` as root, with the PVC `raw` at `/dev/raw` and with more `volumes`.
fn start_with_device(lab: &Lab, namespace: &str, volumes: Value) {
    let mut app = pod(namespace, "app", volumes);
    let spec = &mut app["spec"];
    spec["volumes"].as_array_mut().unwrap().push(json!({"name": "raw", "persistentVolumeClaim": {"claimName": "raw"}}));
    spec["containers"][0]["volumeDevices"] = json!([{"name": "raw", "devicePath": "/dev/raw"}]);
    spec["securityContext"] = json!({});
    lab.create(app);
    lab.wait_condition("pods", namespace, "app", "Ready");
}

fn sha256(path: &Path) -> String {
    let (mut file, mut hasher, mut buffer) = (File::open(path).unwrap(), Sha256::new(), vec![0; MIB as usize]);
    while let count @ 1.. = file.read(&mut buffer).unwrap() {
        hasher.update(&buffer[..count]);
    }
    hex::encode(hasher.finalize())
}

pub fn write_noise(path: &Path, at: u64, bytes: u64) {
    let place = format!("seek={at} count={bytes} iflag=count_bytes,fullblock oflag=seek_bytes conv=notrunc,fsync");
    Cmd::new("dd", &format!("if=/dev/urandom bs=1M {place}")).arg(format!("of={}", path.display())).ok();
}

fn with_mounted(lab: &Lab, device: &Path, work: impl FnOnce(&Path)) {
    let folder = lab.scratch();
    Cmd::new("mount", "-o noinit_itable").args([device, &folder]).ok();
    work(&folder);
    Cmd::new("umount", "").arg(&folder).ok();
}

/// A large device may outlast one wait, so this goes on for as long as the run shows life.
fn complete(ark: &Ark, kind: &str, name: &str, spec: Value) {
    let (plural, mut run) = (format!("{}s.ark.heptio.com", kind.to_lowercase()), ark.create(kind, name, spec));
    while !is_final(&run) {
        run = ark.lab.wait_for(&plural, &ark.ns, name, |now| *now != run);
    }
    assert_phase(&run, "Completed");
}

#[test]
fn node_csi_a_device_with_ext4_comes_back_bit_for_bit_and_a_small_change_uploads_little() {
    let mebibytes = if is_full_run() { 2048 } else { 128 };
    let (lab, ark) = (Lab::node(), ark_with_processes(Bucket::create()));
    let driver = Driver::start(lab, Options { binds_at_once: true, ..Options::default() });
    let (ns, copy, size) = (lab.namespace("block"), unique("copy"), mebibytes * MIB);
    // The driver rounds up, so the device is larger than its PVC asks for.
    let device = block_pvc(&driver, &ns, mebibytes - 1, "ReadWriteOnce");
    Cmd::new("mkfs.ext4", "-q").arg(&device).ok();
    let files = |folder: &Path| (0..4).map(|number| folder.join(number.to_string())).collect::<Vec<_>>();
    with_mounted(lab, &device, |folder| files(folder).iter().for_each(|file| write_noise(file, 0, size / 8)));
    driver.pvc(&ns, "data", json!({}));
    fs::write(driver.folder(&ns, "data").join("file"), "beside it").unwrap();
    start_with_device(lab, &ns, json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));

    let upload = |name: &str| {
        let (before, began) = (ark.bucket.keys(), std::time::Instant::now());
        complete(&ark, "Backup", name, json!({"includedNamespaces": [ns]}));
        let (took, new) = (began.elapsed(), ark.bucket.keys().into_iter().filter(|key| !before.contains(key)));
        let bytes: u64 = new.map(|key| ark.bucket.get(&key).len() as u64).sum();
        println!("backup {name} added {bytes} bytes for a device of {size}, in {took:?}");
        bytes
    };
    assert!(upload("first") < size * 51 / 100, "the half that is zeros takes no space");
    ark.cli("backup describe first").ok().says("raw: MovedSnapshot");
    with_mounted(lab, &device, |folder| files(folder).iter().for_each(|file| write_noise(file, 12_345, size / 400)));
    assert!(upload("changed") < size / 20);
    driver.assert_holds(2, 0);

    let (saved, dumped) = (sha256(&device), lab.scratch().join("image"));
    let dump = "dump --path /claims/raw latest /device --target";
    restic(&ark, &format!("plugins/ark/restic/{ns}"), "static-passw0rd", dump).arg(&dumped).ok();
    assert_eq!(sha256(&dumped), saved);
    fs::remove_file(dumped).unwrap();
    let began = std::time::Instant::now();
    complete(&ark, "Restore", "back", json!({"backupName": "changed", "namespaceMapping": {&ns: copy}}));
    println!("the restore took {:?}", began.elapsed());
    assert_eq!(sha256(&driver.device(&copy, "raw")), saved);
    assert_eq!(shell(lab, &copy, "app", "cat /data/file"), "beside it");
    assert_eq!(lab.get(PVCS, &copy, "raw")["spec"]["resources"]["requests"]["storage"], size.to_string());
    assert_eq!(lab.list("podvolumerestores", &ark.ns).len(), 1, "the files beside it still get a mover");
    assert_no_helpers(&ark, &copy);
    [ns, copy].iter().for_each(|namespace| lab.delete("namespaces", "", namespace));
    // The kubelet holds each mapped device through a loop device of its own, which would outlive the lab.
    driver.assert_holds(0, 0);
}

#[test]
fn node_csi_a_device_with_no_snapshot_is_copied_in_direct_mode_and_overwrites_a_larger_one() {
    let (lab, store) = (Lab::node(), Lab::node().scratch());
    let driver = Driver::start(lab, Options { binds_at_once: true, ..Options::default() });
    remove(lab, "volumesnapshotclasses", "", &driver.name);
    let (ns, other) = (lab.namespace("live"), lab.namespace("larger"));
    // No second pod may have it, so the helper joins the workload's.
    let device = block_pvc(&driver, &ns, 64, "ReadWriteOncePod");
    write_noise(&device, 3 * MIB + 7, 2 * MIB);
    start_with_device(lab, &ns, json!([]));
    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store);
    direct(&format!("backup create b --include-namespaces {ns}")).ok();
    direct("backup describe b").ok().says("raw: FileCopy");
    direct(&format!("restore create --from-backup b --overwrite-claims {ns}/raw")).fails().says("pod app uses it");

    let larger = block_pvc(&driver, &other, 128, "ReadWriteOnce");
    write_noise(&larger, 60 * MIB, 8 * MIB);
    let beyond = |device: &Path| {
        let mut bytes = vec![0; MIB as usize];
        File::open(device).unwrap().read_exact_at(&mut bytes, 64 * MIB).unwrap();
        bytes
    };
    let before = beyond(&larger);
    let restore = format!("restore create --from-backup b --namespace-mappings {ns}:{other} --include-resources pvc");
    direct(&format!("{restore} --overwrite-claims {other}/raw")).ok();
    Cmd::new("cmp", "--bytes 64M").args([&device, &larger]).ok();
    assert!(beyond(&larger) == before);
    [ns, other].iter().for_each(|namespace| lab.delete("namespaces", "", namespace));
    driver.assert_holds(0, 0);
}
