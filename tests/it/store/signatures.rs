//! Signed backups, and what somebody who can write to the bucket gets past a restore.

use sha2::{Digest, Sha256};

use super::formats::upload;
use super::*;

const BACKUPS: &str = "plugins/ark/backups";

/// Direct mode on a machine that has never seen the bucket.
fn elsewhere(bucket: &Bucket, words: &str) -> Cmd {
    direct(bucket.url(), words).env("HOME", scratch())
}

/// Copies a backup to another name, with an `edit` of its record and a checksum that fits.
fn copy_backup(bucket: &Bucket, from: &str, to: &str, edit: impl FnOnce(&mut Value)) {
    let (old, new) = (format!("{BACKUPS}/{from}/"), format!("{BACKUPS}/{to}/"));
    for key in bucket.keys().iter().filter(|key| key.starts_with(&old)) {
        bucket.put(&key.replace(&old, &new), bucket.get(key));
    }
    let mut record: Value = serde_json::from_slice(&bucket.get(&format!("{new}backup.json"))).unwrap();
    (record["name"], record["backup"]["metadata"]["name"]) = (to.into(), to.into());
    edit(&mut record);
    let mut covered = record.as_object().unwrap().clone();
    covered.retain(|key, _| key != "checksum" && key != "signature");
    record["checksum"] = hex::encode(Sha256::digest(Value::Object(covered).to_string())).into();
    bucket.put(&format!("{new}backup.json"), record.to_string());
}

/// Restores `source` under a new name, and gives that name with the Restore.
fn restore(ark: &Ark, source: &str, mut spec: Value) -> (String, Value) {
    let copy = unique("copy");
    spec["namespaceMapping"] = json!({source: copy});
    let restore = ark.restore(&copy, spec);
    (copy, restore)
}

#[track_caller]
fn assert_refused(ark: &Ark, source: &str, backup: &str, why: &str) {
    let (copy, refused) = restore(ark, source, json!({"backupName": backup}));
    assert!(phase(&refused) == "Failed" && refused["status"].to_string().contains(why), "{}", refused["status"]);
    assert_eq!(ark.lab.find("namespaces", "", &copy), None, "{backup} was written from");
}

#[track_caller]
fn assert_restores(ark: &Ark, source: &str, spec: Value, warning: Option<&str>) {
    let (copy, restored) = restore(ark, source, spec);
    assert_completed(&restored);
    let problems = &restored["status"]["problems"];
    assert!(warning.map_or(problems.is_null(), |text| problems.to_string().contains(text)), "{problems}");
    assert_eq!(ark.lab.get("configmaps", &copy, "settings")["data"]["motto"], MARKER);
}

fn reason(ark: &Ark, backup: &str) -> String {
    let conditions = ark.get("backups", backup)["status"]["conditions"].take();
    let trusted = conditions.as_array().unwrap().iter().find(|it| it["type"] == "Trusted");
    trusted.map_or("none", |it| it["reason"].as_str().unwrap()).to_owned()
}

#[test]
fn a_forged_a_renamed_and_an_unsigned_backup_are_refused_and_displace_nothing() {
    let (mut ark, app) = (Lab::shared().ark(), application(0));
    let nightly = "ark.heptio.com/schedule-name";
    let mut spec = spec_of(&app);
    (spec["ttl"], spec["metadata"]) = ("1s".into(), json!({"labels": {nightly: "nightly"}}));
    assert_completed(&ark.backup("good", spec.clone()));
    let key = ark.cli("key show").ok().stdout.trim().to_owned();
    assert_eq!(reason(&ark, "good"), "Signed");

    let forge = format!("{} --ttl 1s --labels {nightly}=nightly", create_words("later", &app));
    elsewhere(&ark.bucket, &forge).ok();
    copy_backup(&ark.bucket, "good", "renamed", |_| {});
    copy_backup(&ark.bucket, "good", "stripped", |record| record["signature"] = Value::Null);
    assert_refused(&ark, &app, "later", "is not trusted");
    assert_refused(&ark, &app, "renamed", "signature is wrong");
    assert_refused(&ark, &app, "stripped", "--allow-unsigned");
    ark.create("RestoreTest", "forged", json!({"backupName": "later"}));
    ark.runner("test", "forged").fails();
    let status = ark.get("restoretests", "forged")["status"].take();
    assert!(status.to_string().contains("is not trusted"), "{status}");
    assert!(status["result"].is_null() && status["namespaces"].is_null(), "{status}");
    assert_restores(&ark, &app, json!({"backupName": "good"}), None);
    // Nor does a location that holds only a refused backup get in the way.
    let mut second = ark.get("backupstoragelocations", "default")["spec"].take();
    (second["default"], second["objectStorage"]["prefix"]) = (false.into(), "second".into());
    for key in ark.bucket.keys().iter().filter(|key| key.contains("/renamed/")) {
        ark.bucket.put(&format!("second/{key}"), ark.bucket.get(key));
    }
    ark.create("BackupStorageLocation", "second", second);
    assert_restores(&ark, &app, json!({"scheduleName": "nightly"}), Some("passed over as it is not trusted"));
    ark.lab.delete("backupstoragelocations.ark.heptio.com", &ark.ns, "second");
    assert_restores(&ark, &app, json!({"backupName": "stripped", "allowUnsigned": true}), Some("not signed"));

    ark.runner("sync", "default").ok();
    let reasons = ["good", "later", "renamed", "stripped"].map(|name| reason(&ark, name));
    assert_eq!(reasons, ["Signed", "UntrustedKey", "WrongSignature", "Unsigned"]);
    assert_eq!(ark.get("backupstoragelocations", "default")["status"]["signing"]["key"], key);
    ark.cli("backup-location get").ok().says(&key);
    ark.cli("backup get later").ok().says("Untrusted").says("--trusted-key");
    ark.cli("backup describe good").ok().says(&format!("signed by {key}"));
    ark.cli("status").fails().says("backup/renamed");
    ark.runner("verify", "later").fails().says("would refuse");

    // A new cluster has no key to go by until it is given one.
    let new = Lab::shared().ark_on(ark.bucket.clone());
    let stored = ark.bucket.keys();
    new.cli("backup-location set default --access-mode ReadOnly").ok();
    assert_restores(&new, &app, json!({"backupName": "good"}), Some(&format!("is yours: its signer is {key}")));
    new.cli("backup-location set default --trusted-key nonsense").fails().says("trusted key 1");
    new.cli(&format!("backup-location set default --trusted-key {key}")).ok();
    assert_restores(&new, &app, json!({"backupName": "good"}), None);
    assert_refused(&new, &app, "later", "is not trusted");
    assert_eq!((ark.bucket.keys(), new.lab.find("secrets", &new.ns, "ark-signing-key")), (stored, None));

    // Once another backup has expired, retention has been through them all.
    ark.server = Some(ark.server_command(0, "").spawn());
    spec["metadata"] = json!({});
    ark.create("Backup", "brief", spec);
    ark.lab.wait_gone("backups.ark.heptio.com", &ark.ns, "brief");
    assert_eq!(names(&ark, "backups"), ["good", "later", "renamed", "stripped"]);
}

#[test]
fn direct_mode_shares_the_servers_key_which_no_backup_holds_and_which_can_be_rotated() {
    let (ark, app) = (Lab::shared().ark(), application(0));
    let spec = json!({"includedNamespaces": [&app, &ark.ns], "includedResources": ["configmaps", "secrets"]});
    assert_completed(&ark.backup("served", spec));
    let listed = elsewhere(&ark.bucket, "backup ls served").ok().says("password");
    assert!(!listed.stdout.contains("ark-signing-key"), "{listed}");

    let beside = |words: &str| elsewhere(&ark.bucket, words).args(["--namespace", &ark.ns]);
    beside(&create_words("direct", &app)).ok();
    let old = ark.cli("key show").ok().stdout.trim().to_owned();
    ark.cli("key rotate").ok();
    let new = ark.cli("key show").ok().stdout.trim().to_owned();
    assert_ne!(old, new);
    assert_restores(&ark, &app, json!({"backupName": "direct"}), None);
    let preview = format!("restore create --from-backup served --include-namespaces {app} --dry-run");
    assert!(!beside(&preview).ok().text().contains("cannot tell"));
    assert_completed(&ark.backup("rotated", spec_of(&app)));
    beside("backup verify rotated").ok().says(&format!("signed by {new}"));

    ark.cli("key rotate --revoke").ok();
    assert_refused(&ark, &app, "direct", &old);
    ark.runner("sync", "default").ok();
    ark.cli("backup sign --all --confirm").ok().says("to sign it, name it");
    ark.cli("backup sign direct").fails().says("--confirm");
    ark.cli("backup sign direct --confirm").ok();
    assert_restores(&ark, &app, json!({"backupName": "direct"}), None);
    assert_refused(&ark, &app, "rotated", &new);
    ark.lab.patch("secrets", &ark.ns, "ark-signing-key", json!({"data": {"signing-key.json": "eA=="}}));
    assert_restores(&ark, &app, json!({"backupName": "direct", "allowUnsigned": true}), Some("cannot be checked"));

    // A machine that keeps no files is given a key.
    let (store, home) = (scratch(), scratch());
    let show = |flags: &str| direct(&store, &format!("key show {flags}")).env("HOME", &home).ok().stdout;
    let given = direct(&store, &create_words("b", &app)).env("HOME", "/dev/null");
    given.env("ARK_SIGNING_KEY", show("--private")).ok();
    direct(&store, "backup verify b").env("HOME", &home).ok().says(&format!("signed by {}", show("").trim()));
}

#[test]
fn backups_from_before_signing_are_listed_once_and_as_they_were() {
    let (ark, app) = (Lab::shared().ark(), application(0));
    upload(&ark.bucket, "velero-1.18", str::to_owned);
    upload(&ark.bucket, "format-1", str::to_owned);
    assert_completed(&ark.backup("first", spec_of(&app)));
    upload(&ark.bucket, "velero-1.3", |key| key.replace("shop", "planted"));
    assert_completed(&ark.backup("second", spec_of(&app)));
    ark.runner("sync", "default").ok();
    assert_eq!(["plain", "shop", "planted"].map(|name| reason(&ark, name)), ["Listed", "Listed", "Unsigned"]);

    for (backup, source) in [("plain", "sample"), ("shop", "shop")] {
        let (copy, restored) =
            restore(&ark, source, json!({"backupName": backup, "includedResources": ["configmaps"]}));
        assert!(phase(&restored) == "Completed" && restored["status"]["warnings"].is_null(), "{restored}");
        ark.lab.get("configmaps", &copy, "settings");
    }
    assert_refused(&ark, "shop", "planted", "not signed");
    for (file, why) in [("-podvolumebackups.json.gz", "is damaged"), (".tar.gz", "has changed since it was signed")] {
        let swapped = ark.bucket.get(&format!("backups/planted/planted{file}"));
        ark.bucket.put(&format!("backups/shop/shop{file}"), swapped);
        assert_refused(&ark, "shop", "shop", why);
    }
}

/// Never regenerate this fixture: it stands for the backups that users already have.
#[test]
fn the_stored_form_of_signatures_endorsements_and_lists_stays_valid() {
    let (store, identity) = (repo("tests/fixtures/format-1-signed"), repo("tests/fixtures/format-1/test-only.key"));
    let verify = |name: &str| direct(&store, &format!("backup verify {name}")).arg("--identity").arg(&identity).ok();
    verify("signed").says("it is signed by ed25519:");
    verify("plain").says("on a list that is signed by ed25519:");
    direct(&store, "backup describe signed").ok().says("cannot tell");
}

#[test]
fn node_the_identity_alone_tells_a_forgery_and_swapped_volume_data_is_refused() {
    let (lab, key) = (Lab::node(), Lab::node().scratch().join("ark.key"));
    let recipient = lab.cli("key generate -o").arg(&key).ok().stdout.trim().to_owned();
    let (ark, app, class) =
        (lab.ark_installed(&format!("--recipient {recipient}")), application(0), lab.storage_class());
    let folder = crate::volume::idle_pvc(lab, &app, "data", &class);
    let snapshots = || Vec::from_iter(ark.bucket.keys().into_iter().filter(|key| key.contains("/snapshots/")));
    std::fs::write(folder.join("ledger"), "ours").unwrap();
    ark.cli(&format!("backup create good --include-namespaces {app} --wait")).ok();
    let ours = snapshots().pop().unwrap();
    std::fs::write(folder.join("ledger"), "theirs").unwrap();
    elsewhere(&ark.bucket, &format!("backup create forged --include-namespaces {app} --recipient {recipient}")).ok();
    let theirs = snapshots().into_iter().find(|key| *key != ours).unwrap();

    // The cluster that made the backup has never had the identity, and this machine has nothing else.
    let copy = unique("copy");
    let recover = |backup: &str| {
        let words = format!("restore create --from-backup {backup} --namespace-mappings {app}:{copy}");
        elsewhere(&ark.bucket, &words).arg("--identity").arg(&key)
    };
    recover("forged").fails().says("is not trusted");
    let intact = ark.bucket.get(&ours);
    ark.bucket.put(&ours, ark.bucket.get(&theirs));
    recover("good").fails().says(&format!("the snapshot of PVC {app}/data was replaced"));
    assert_eq!(lab.find("namespaces", "", &copy), None);

    secret(&ark, "age", json!({"key": std::fs::read_to_string(&key).unwrap()}));
    ark.cli("backup-location set default --identity-secret age=key").ok();
    assert_refused(&ark, &app, "forged", "is not trusted");
    assert_refused(&ark, &app, "good", "its volume data is not what was signed");

    ark.bucket.put(&ours, intact);
    let disk = lab.add_disk(&class).path;
    let recovered = recover("good").ok();
    assert!(!recovered.text().contains("warning"), "{recovered}");
    assert_eq!(std::fs::read_to_string(disk.join("ledger")).unwrap(), "ours");

    // It could as well have named the snapshot of the good backup.
    elsewhere(&ark.bucket, "backup delete forged --confirm")
        .arg("--identity")
        .arg(&key)
        .ok()
        .says("its snapshots will stay");
    assert!(snapshots().contains(&theirs));
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("/backups/forged/")));
}
