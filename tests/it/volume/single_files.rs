//! `ark backup files` and `ark restore create --files`.

use std::os::unix::fs::{MetadataExt, chown};

use super::files::bucket_of;
use super::*;

fn names(listed: Output) -> Vec<String> {
    listed.json().as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_files_of_veleros_copies_are_read_without_a_cluster() {
    let lab = Lab::shared();
    let files = |bucket: &Bucket, words: &str| {
        lab.cli(&format!("backup files {words}")).args(["--store", &bucket.url()]).env("KUBECONFIG", "/absent")
    };
    for release in ["velero-1.3", "velero-1.18"] {
        let (bucket, to) = (bucket_of(release), lab.scratch());
        files(&bucket, "ls shop shop/data-db-0").ok().says("latest -> orders/2026.csv").says("orders/");
        assert_eq!(files(&bucket, "cat shop shop/data-db-0").arg("a b.txt").ok().stdout, "hello\n");
        assert_eq!(files(&bucket, "get shop shop/data-db-0 -o json").dir(&to).ok().json()["files"], 3);
        let rows: String = (1..=20_000).map(|row| format!("{row}\n")).collect();
        assert!(read(to.join("data-db-0/latest")) == rows);
    }
    let bucket = bucket_of("velero-1.18-kopia");
    files(&bucket, "ls moved").ok().says("depot/disk").says("block");
    files(&bucket, "ls moved depot/dsik").fails().says("did you mean \"depot/disk\"");
    let image = files(&bucket, "cat moved depot/disk").ok().stdout;
    assert!(image.len() == 16 << 20 && image.starts_with("first") && image.ends_with("last"));
}

/// The location is an encrypted PVC, which only a Job can read.
#[test]
fn node_a_deleted_file_is_found_read_and_put_back_under_a_running_pod() {
    let ark = Lab::node().ark_installed("--helper-image localhost/busybox:lab");
    let (lab, key) = (&ark.lab, ark.lab.scratch().join("key"));
    let (ns, class, folder, mut spec) = one_pvc(lab);
    let store = idle_pvc(lab, &ark.ns, "store", &class);
    let recipient = lab.cli("key generate -o").arg(&key).ok().stdout.trim().to_owned();
    lab.patch("secrets", &ark.ns, "cloud-credentials", json!({"stringData": {"identity": read(&key)}}));
    let encryption = json!({"recipients": [recipient], "identity": {"name": "cloud-credentials", "key": "identity"}});
    let location = json!({"provider": "filesystem", "objectStorage": {"bucket": "store"}, "encryption": encryption});
    ark.create("BackupStorageLocation", "disk", location);
    let photo = noise(3 << 20);
    fs::create_dir(folder.join("uploads")).unwrap();
    fs::write(folder.join("uploads/photo"), &photo).unwrap();
    chown(folder.join("uploads/photo"), Some(999), Some(998)).unwrap();
    ["app.ini", "other"].iter().for_each(|name| fs::write(folder.join(name), "saved").unwrap());
    let mut db = pod(&ns, "db", json!([]));
    db["metadata"]["annotations"] = json!({"k8up.io/backupcommand": "echo rows"});
    lab.create(db);
    start_app(lab, &ns);
    lab.wait_condition("pods", &ns, "db", "Ready");
    spec["storageLocation"] = "disk".into();
    assert_phase(&ark.backup("b", spec), "Completed");

    let to = lab.scratch();
    ark.cli(&format!("backup files get b {ns}/data uploads --to")).arg(&to).ok().says("Saved 1 file");
    assert!(fs::read(to.join("uploads/photo")).unwrap() == photo);
    assert_eq!(ark.cli(&format!("backup files cat b {ns}/db")).ok().stdout, "rows\n");
    ark.cli("backup logs b").ok().says("ended Completed");
    assert_eq!(lab.list("downloadrequests", &ark.ns), [json!(null); 0]);
    let direct = |words: &str| lab.cli(words).arg("--store").arg(&store).arg("--identity").arg(&key);
    assert_eq!(names(direct("backup files ls b -o json").ok()), [format!("{ns}/data"), format!("{ns}/db")]);
    assert_eq!(direct(&format!("backup files cat b {ns}/data app.ini -o json")).ok().json()["content"], "c2F2ZWQ=");

    let chosen = format!("restore create --from-backup b --files {ns}/data:uploads --files {ns}/data:/app.ini");
    lab.delete("pods", &ns, "db");
    for restore in [ark.cli(&format!("{chosen} --wait")), direct(&chosen)] {
        fs::remove_file(folder.join("uploads/photo")).unwrap();
        ["app.ini", "other", "uploads/new"].iter().for_each(|name| fs::write(folder.join(name), "live").unwrap());
        restore.ok();
        assert_eq!(shell(lab, &ns, "app", "cd /data; cat app.ini other uploads/new; ls -A | wc -l"), "savedlivelive3");
        let back = fs::metadata(folder.join("uploads/photo")).unwrap();
        assert!(fs::read(folder.join("uploads/photo")).unwrap() == photo && (back.uid(), back.gid()) == (999, 998));
    }
    fs::write(folder.join("app.ini"), "live").unwrap();
    direct(&format!("{chosen} --dry-run")).ok().says("would get");
    direct(&format!("{chosen} --files {ns}/data:absent")).fails().says("has no \"absent\"");
    assert_eq!((read(folder.join("app.ini")).as_str(), lab.find("pods", &ns, "db")), ("live", None));
    assert_no_helpers(&ark, &ns);
    lab.clear_namespace(&ns);
}
