//! `archiveFormat: velero` and `ark backup export`.

use super::*;

fn direct(lab: &Lab, store: &str, words: &str) -> Cmd {
    lab.cli(words).args(["--store", store])
}

fn save(lab: &Lab, store: &str, ns: &str, name: &str) -> Cmd {
    direct(
        lab,
        store,
        &format!("backup create {name} --include-namespaces {ns} --include-resources configmaps,secrets"),
    )
}

/// The names of the files in a folder that Velero 1.18 wrote, and the file that marks it as Ark's.
fn veleros_layout(name: &str) -> Vec<String> {
    let files = std::fs::read_dir(repo("tests/fixtures/velero-1.18/backups/shop")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap().replace("shop", name));
    let mut keys: Vec<_> =
        files.chain(["ark-claim.json".into()]).map(|file| format!("backups/{name}/{file}")).collect();
    keys.sort();
    keys
}

#[test]
fn a_location_in_veleros_format_gets_a_copy_that_goes_with_its_backup() {
    let lab = Lab::shared();
    let (ark, app) = (lab.ark(), workload(lab));
    let format = json!({"spec": {"archiveFormat": "velero"}});
    lab.patch("backupstoragelocations.ark.heptio.com", &ark.ns, "default", format);
    let backup = ark.backup("b", small(&app));
    assert_eq!(phase(&backup), "Completed");
    assert_eq!(keys_under(&ark.bucket, "backups/"), veleros_layout("b"));
    let metadata: Value = serde_json::from_slice(&ark.bucket.get("backups/b/velero-backup.json")).unwrap();
    let status = json!({"phase": "Completed", "formatVersion": "1.1.0", "expiration": backup["status"]["expiration"]});
    assert_has(&metadata, &json!({"apiVersion": "velero.io/v1", "kind": "Backup", "status": status}));
    for version in ["", "v1-preferredversion/"] {
        let tar = Cmd::new("tar", &format!("xzO resources/configmaps/{version}namespaces/{app}/settings.json"));
        assert_eq!(tar.stdin(ark.bucket.get("backups/b/b.tar.gz")).ok().json()["data"]["colour"], "teal");
    }

    ark.create("DeleteBackupRequest", "gone", json!({"backupName": "b"}));
    ark.runner("delete", "gone").ok();
    assert_eq!(ark.bucket.data_keys(), [""; 0]);
}

#[test]
fn files_that_velero_wrote_are_never_replaced_or_removed() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    let (app, store) = (workload(lab), bucket.url() + "&archiveFormat=velero");

    // Velero has begun to upload a backup of the same name.
    bucket.put("backups/b/b-logs.gz", "Velero's");
    save(lab, &store, &app, "b").fails().says("holds files of another backup");
    assert_eq!(
        (bucket.keys(), bucket.get("backups/b/b-logs.gz")),
        (vec!["backups/b/b-logs.gz".into()], b"Velero's".into())
    );

    // Velero has written its own over a copy.
    save(lab, &store, &app, "shop").ok();
    add_veleros_backup(&bucket, |_| {});
    direct(lab, &store, "backup export shop").fails().says("already exists");
    direct(lab, &store, "backup delete shop --confirm").ok();
    assert_eq!(keys_under(&bucket, "backups/shop/"), veleros_layout("shop"));
    direct(lab, &store, "backup export shop").fails().says("another program wrote");
}

#[test]
fn an_export_can_be_resumed_and_outlives_its_backup() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    let (app, store, copy) = (workload(lab), bucket.url(), unique("copy"));
    save(lab, &store, &app, "b").arg("--no-encryption").ok();
    direct(lab, &store, "backup export b").ok().says("Exported");
    direct(lab, &store, "backup export b").ok().says("already");
    for lost in ["velero-backup.json", "b.tar.gz"] {
        bucket.delete(&format!("backups/b/{lost}"));
    }
    direct(lab, &store, "backup export --all").ok().says("Exported");

    direct(lab, &store, "backup delete b --confirm").ok();
    assert_eq!(bucket.data_keys(), veleros_layout("b"));
    direct(lab, &store, &format!("restore create --from-backup b --namespace-mappings {app}:{copy}")).ok();
    assert_eq!(lab.get("secrets", &copy, "settings")["data"], lab.get("secrets", &app, "settings")["data"]);
}

#[test]
fn an_encrypted_backup_is_written_in_the_clear_only_on_request() {
    let (lab, bucket) = (Lab::shared(), Bucket::create());
    let (app, scratch) = (workload(lab), lab.scratch());
    let (key, folder) = (scratch.join("key"), scratch.join("store"));
    let (key, folder) = (key.to_str().unwrap(), folder.to_str().unwrap());
    lab.cli("key generate -o").arg(key).ok();
    save(lab, folder, &app, "b").args(["--identity", key]).ok();

    let export = |flags: &str| direct(lab, folder, &format!("backup export b {flags} --to {}", bucket.url()));
    export(&format!("--identity {key}")).fails().says("--decrypt");
    export("--decrypt").fails().says("key");
    let both = bucket.url() + "&archiveFormat=velero";
    save(lab, &both, &app, "c").args(["--identity", key]).fails().says("cannot be combined with encryption");
    assert_eq!(bucket.keys(), [""; 0]);
    export(&format!("--identity {key} --decrypt")).ok();
    assert_eq!(bucket.keys(), veleros_layout("b"));
}
