//! Volume data that Velero wrote, with restic and with Kopia.

use std::io::Read;
use std::os::unix::fs::MetadataExt;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::files::bucket_of;
use super::*;

/// The snapshot of `data-db-0` in the fixture `velero-1.18`.
const SNAPSHOT: &str = "104ef4b3af7b0910ee05c363bcb5faff";

fn direct(lab: &Lab, bucket: &Bucket, words: &str) -> Cmd {
    lab.cli(words).args(["--store", &bucket.url()])
}

fn under(bucket: &Bucket, folder: &str) -> Vec<String> {
    bucket.keys().into_iter().filter(|key| key.starts_with(folder)).collect()
}

/// Insists that a PVC holds what the fixtures' `data-db-0` held.
fn assert_has_the_shops_files(lab: &Lab, namespace: &str, claim: &str) {
    let folder = folder_of(lab, namespace, claim);
    let csv = fs::metadata(folder.join("orders/2026.csv")).unwrap();
    assert_eq!((csv.uid(), csv.gid(), csv.mode() & 0o7777), (999, 999, 0o640));
    assert_eq!(fs::read_link(folder.join("latest")).unwrap(), Path::new("orders/2026.csv"));
    assert_eq!(read(folder.join("latest")), (1..=20_000).map(|row| format!("{row}\n")).collect::<String>());
    assert_eq!(read(folder.join("a b.txt")), "hello\n");
    assert_eq!(["", "orders", "empty"].map(|path| fs::read_dir(folder.join(path)).unwrap().count()), [4, 1, 0]);
}

fn restore_through_a_mover(release: &str, repositories: &str) {
    Lab::node().add_default_disks(1);
    let (ark, ns) = (ark_with_processes(bucket_of(release)), unique("old"));
    let before = under(&ark.bucket, repositories);
    wait_until("the backup to be synced", || {
        ark.lab.find("backups", &ark.ns, "shop").is_some_and(|found| is_final(&found))
    });
    let spec = json!({"backupName": "shop", "includedResources": [PVCS], "namespaceMapping": {"shop": ns}});
    assert_phase(&ark.restore("old", spec), "Completed");
    assert_has_the_shops_files(&ark.lab, &ns, "data-db-0");
    assert_eq!(under(&ark.bucket, repositories), before);
}

#[test]
fn node_a_restic_volume_of_velero_is_restored() {
    restore_through_a_mover("velero-1.3", "restic/");
}

#[test]
fn node_a_kopia_volume_of_velero_is_restored() {
    restore_through_a_mover("velero-1.18", "kopia/");
}

#[test]
fn node_a_snapshot_that_velero_moved_is_restored() {
    let (lab, ark, ns) = (Lab::node(), ark_with_processes(bucket_of("velero-1.18-kopia")), unique("moved"));
    wait_until("the backup to be synced", || {
        lab.find("backups", &ark.ns, "moved").is_some_and(|found| is_final(&found))
    });
    let class = lab.storage_class();
    let labels = json!({"ark.heptio.com/plugin-config": "", "ark.heptio.com/change-storage-class": ""});
    let metadata = json!({"namespace": ark.ns, "name": "classes", "labels": labels});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"fast": class}}));
    let folder = lab.add_disk(&class).path;
    let spec = json!({
        "backupName": "moved", "labelSelector": {"matchLabels": {"claim": "home"}}, "namespaceMapping": {"depot": ns},
    });
    assert_phase(&ark.restore("moved", spec), "Completed");
    assert_eq!(read(folder.join("rows.csv")), (0..2000).map(|row| format!("{row}\n")).collect::<String>());
    assert_eq!(read(folder.join("link/er/leaf")), "leaf\n");
    let program = fs::metadata(folder.join("setuid")).unwrap();
    assert_eq!((program.uid(), program.gid(), program.mode() & 0o7777), (999, 998, 0o6755));
}

#[test]
fn damage_to_a_moved_block_volume_fails_only_its_own_backup() {
    let (lab, bucket) = (Lab::shared(), bucket_of("velero-1.18-kopia"));
    direct(lab, &bucket, "backup verify moved").ok().says("is whole");
    bucket.delete(&under(&bucket, "kopia/depot/p7581")[0]);
    direct(lab, &bucket, "backup verify moved").fails().says("depot/disk").says("p7581");
    direct(lab, &bucket, "backup verify tuesday").ok().says("is whole");
}

/// Turns the fixture into a backup by a data mover: each PVC names its DataUpload, which names the snapshot.
/// `pvcs` are each a name, a volume mode, a data mover and a phase.
fn bucket_with_moved_snapshots(class: &str, snapshot: &str, pvcs: &[(&str, &str, &str, &str)]) -> Bucket {
    let (bucket, mut tar) = (bucket_of("velero-1.18"), tar::Builder::new(GzEncoder::new(vec![], Compression::fast())));
    let mut add = |resource: &str, namespace: &str, name: &str, object: Value| {
        let (json, mut header) = (object.to_string(), tar::Header::new_gnu());
        header.set_size(json.len() as u64);
        let path = format!("resources/{resource}/namespaces/{namespace}/{name}.json");
        tar.append_data(&mut header, path, json.as_bytes()).unwrap();
    };
    for (name, mode, mover, phase) in pvcs {
        let annotations = json!({
            "velero.io/data-upload-name": format!("velero/shop-{name}"), "velero.io/volume-snapshot-name": "gone",
        });
        let spec = json!({
            "storageClassName": class, "volumeMode": mode, "volumeName": unique("gone"),
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
        });
        let metadata = json!({"namespace": "shop", "name": name, "annotations": annotations});
        let pvc = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec});
        add(PVCS, "shop", name, pvc);
        let upload = json!({
            "apiVersion": "velero.io/v2alpha1", "kind": "DataUpload",
            "metadata": {"namespace": "velero", "name": format!("shop-{name}")},
            "spec": {"sourceNamespace": "shop", "sourcePVC": name, "datamover": mover},
            "status": {"phase": phase, "snapshotID": snapshot, "message": "no room"},
        });
        add("datauploads.velero.io", "velero", &format!("shop-{name}"), upload);
    }
    bucket.put("backups/shop/shop.tar.gz", tar.into_inner().unwrap().finish().unwrap());
    ["podvolumebackups", "volumeinfo"].iter().for_each(|it| bucket.delete(&format!("backups/shop/shop-{it}.json.gz")));
    bucket
}

#[test]
fn node_a_moved_snapshot_is_restored_in_direct_mode_and_those_that_cannot_be_are_named() {
    let (lab, ns) = (Lab::node(), unique("moved"));
    let class = lab.storage_class();
    let pvcs = [
        ("files", "Filesystem", "", "Completed"),
        ("failed", "Filesystem", "", "Failed"),
        ("exotic", "Filesystem", "acme", "Completed"),
    ];
    let bucket = bucket_with_moved_snapshots(&class, SNAPSHOT, &pvcs);
    lab.add_disk(&class);
    direct(lab, &bucket, &format!("restore create --from-backup shop --namespace-mappings shop:{ns}"))
        .args(["--helper-image", "localhost/busybox:lab"])
        .fails()
        .says("its backup failed: no room")
        .says("by the data mover acme");
    assert_has_the_shops_files(lab, &ns, "files");
    assert_eq!(lab.list(PVCS, &ns).len(), 1, "no workload can start on an empty volume");
    lab.clear_namespace(&ns);
}

#[test]
fn node_csi_a_block_mode_snapshot_is_restored_onto_a_device() {
    let (lab, ns) = (Lab::node(), unique("moved"));
    let driver = Driver::start(lab, Options::default());
    let labels = Cmd::new("zstd", "-dc").arg(repo("tests/fixtures/kopia/format-2.txt.zst")).ok().stdout;
    let snapshot = labels.lines().find_map(|line| line.strip_prefix("# block ")).unwrap();
    let bucket = bucket_with_moved_snapshots(&driver.name, snapshot, &[("disk", "Block", "velero", "Completed")]);
    under(&bucket, "kopia/").iter().for_each(|blob| bucket.delete(blob));
    for blob in fs::read_dir(repo("tests/fixtures/kopia/format-2")).unwrap().map(Result::unwrap) {
        bucket.put(&format!("kopia/shop/{}", blob.file_name().display()), fs::read(blob.path()).unwrap());
    }
    direct(lab, &bucket, &format!("restore create --from-backup shop --namespace-mappings shop:{ns}")).ok();
    let (mut image, mut device) = (vec![0; 200 << 20], fs::File::open(driver.device(&ns, "disk")).unwrap());
    device.read_exact(&mut image).unwrap();
    assert!(image == [b"first", &vec![0; (200 << 20) - 9][..], b"last"].concat());
    lab.delete("namespaces", "", &ns);
    driver.assert_holds(0, 0);
}

#[test]
fn kopia_data_is_verified_and_outlives_its_backup() {
    let (lab, bucket) = (Lab::shared(), bucket_of("velero-1.18"));
    let blobs = under(&bucket, "kopia/");
    direct(lab, &bucket, "backup verify shop").env("ARK_REPOSITORY_PASSWORD", "tried first").ok().says("is whole");
    let pack = &under(&bucket, "kopia/shop/p")[0];
    bucket.corrupt(pack);
    direct(lab, &bucket, "backup verify shop").fails().says("data-db-0").says("orders/2026.csv").says("is corrupt");
    direct(lab, &bucket, "backup delete shop --foreign --confirm").ok().says("stays in kopia/shop");
    assert_eq!((under(&bucket, "kopia/"), under(&bucket, "backups/")), (blobs, vec![]));
}

#[test]
fn restic_data_is_verified_and_goes_with_its_backup() {
    let (lab, bucket) = (Lab::shared(), bucket_of("velero-1.3"));
    direct(lab, &bucket, "backup verify shop").ok().says("is whole");
    under(&bucket, "restic/shop/data/").iter().for_each(|pack| bucket.delete(pack));
    direct(lab, &bucket, "backup verify shop").fails().says("data-db-0");

    // This list is the only record of the snapshot, so the backup stays for as long as it cannot be read.
    let list = "backups/shop/shop-podvolumebackups.json.gz";
    let (intact, delete) = (bucket.get(list), "backup delete shop --foreign --confirm");
    bucket.put(list, "damaged");
    direct(lab, &bucket, delete).fails().says("podvolumebackups");
    assert_eq!(under(&bucket, "restic/shop/snapshots/").len(), 1);
    bucket.put(list, intact);
    direct(lab, &bucket, delete).ok();
    assert!(under(&bucket, "restic/shop/snapshots/").is_empty() && under(&bucket, "backups/").is_empty());
}
