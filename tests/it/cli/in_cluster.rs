//! The commands that go through the cluster's objects.

use serde_json::json;

use super::{names, small_app};
use crate::support::*;

#[test]
fn a_backup_lives_its_whole_life_through_the_server() {
    let ark = Lab::shared().ark_with_server("");
    let app = small_app(&ark.lab);
    ark.cli(&format!("backup create shop --include-namespaces {app} --wait")).ok().says("Completed backup \"shop\"");
    ark.cli("backup create shop").fails().says("exists already");
    ark.cli("backup create b --storage-location defualt").fails().says("did you mean \"default\"?");
    ark.cli("backup create invalid --include-namespaces a --exclude-namespaces a --wait")
        .fails()
        .says("FailedValidation");
    ark.cli("backup logs invalid").fails().says("never ran");
    ark.cli("backup describe shpo").fails().says("did you mean \"shop\"?");
    ark.cli("backup describe shop --details").ok().says(&format!("secrets/{app}/database"));
    ark.cli("backup verify shop").ok();
    ark.cli("backup cancel shop").fails().says("too late");
    ark.cli("version").ok().says(", running in namespace");

    ark.lab.delete("secrets", &app, "database");
    ark.cli("restore create --from-backup shop --dry-run").ok().says(&format!("secrets/{app}/database"));
    assert!(ark.lab.find("secrets", &app, "database").is_none());
    ark.cli("restore create again --from-backup shop --wait").ok();
    assert!(ark.lab.find("secrets", &app, "database").is_some());
    assert_ne!(ark.cli("restore logs again").ok().stdout, "");
    ark.cli("restore delete again --confirm").ok();

    let archive = ark.bucket.keys().into_iter().find(|key| key.ends_with(".tar.zst")).unwrap();
    let mut bytes = ark.bucket.get(&archive);
    bytes[20] ^= 1;
    ark.bucket.put(&archive, bytes);
    ark.cli("backup verify shop").fails().says("failed verification");

    ark.cli("backup-location set default --access-mode ReadOnly").ok();
    ark.cli("backup delete shop --confirm").fails().says("read-only");
    ark.cli("backup-location set default --access-mode ReadWrite --wait").ok();
    ark.cli("backup delete shpo --confirm").fails().says("did you mean \"shop\"?");
    ark.cli("delete backups --all --confirm").ok();
    assert_eq!(names(&ark.cli("get backups -o json").ok().json()), [""; 0]);
    assert_eq!(names(&ark.cli("get restores -o json").ok().json()), [""; 0]);
    assert!(!ark.bucket.keys().contains(&archive));
}

#[test]
fn waiting_ends_with_the_run_however_that_ends() {
    let ark = Lab::shared().ark_with_server("");
    let app = small_app(&ark.lab);
    let start = |name: &str| {
        let waiter = ark.cli(&format!("backup create {name} --include-namespaces {app} --manual --wait")).spawn();
        waiter.wait_for_log("Created");
        waiter
    };
    let (mut by_hand, mut cancelled, mut deleted) = (start("by-hand"), start("cancelled"), start("deleted"));
    let mut follower = ark.cli("backup logs -f by-hand").spawn();
    ark.cli("status").ok().says("backup/by-hand");

    ark.runner("backup", "by-hand").ok();
    assert!(by_hand.wait().status.success());
    let log = follower.wait();
    assert!(log.status.success() && !log.stdout.is_empty(), "{log}");

    ark.cli("backup cancel cancelled").ok();
    assert!(!cancelled.wait().says("ended Cancelled").status.success());
    ark.lab.delete("backups.ark.heptio.com", &ark.ns, "deleted");
    assert!(!deleted.wait().status.success());
    ark.cli("backup create late --manual --wait --wait-timeout 1s").fails().says("waiting for backup \"late\"");
}

#[test]
fn locations_are_created_changed_and_checked() {
    let ark = Lab::shared().ark_with_server("");
    let config = format!("--config region=us-east-1,s3ForcePathStyle=true,s3Url={}", ark.bucket.endpoint);
    let create = |words: &str| {
        ark.cli(&format!(
            "backup-location create {words} --provider aws --credential cloud-credentials=cloud {config} --no-encryption --wait"
        ))
    };
    create(&format!("second --bucket {} --prefix two --default", ark.bucket.name)).ok().says("Available");
    let is_default = |name| ark.get("backupstoragelocations", name)["spec"]["default"] == true;
    assert!(is_default("second") && !is_default("default"));
    create("lost --bucket no-such-bucket").fails().says("Unavailable").says("no-such-bucket");
    ark.cli("backup-location get").ok().says("Unavailable");
    assert_eq!(names(&ark.cli("backup-location get --default -o json").ok().json()), ["second"]);

    ark.cli(&format!("backup-location set lost --bucket {} --prefix found --wait", ark.bucket.name)).ok();
    assert_eq!(ark.get("backupstoragelocations", "lost")["spec"]["objectStorage"]["prefix"], "found");
    ark.cli("backup-location set second --config s3ForcePathStyle= --backup-sync-period 0s").ok();
    let spec = &ark.get("backupstoragelocations", "second")["spec"];
    assert_eq!(spec["config"], json!({"region": "us-east-1", "s3Url": ark.bucket.endpoint}));
    assert_eq!(spec["backupSyncPeriod"], "0s");
    ark.cli("backup-location delete lost second --confirm").ok();
    assert_eq!(names(&ark.cli("get backup-locations -o json").ok().json()), ["default"]);

    ark.cli("snapshot-location create disks --provider csi").ok();
    ark.cli("snapshot-location set disks --config disks.example.com=fast").ok();
    ark.cli("snapshot-location get").ok().says("disks.example.com=fast");
    ark.cli("snapshot-location delete disks --confirm").ok();
    ark.cli("repo get").ok().says("No repos");
}

#[test]
fn a_schedule_covers_its_namespaces_unless_paused() {
    let ark = Lab::shared().ark_with_server("");
    let app = small_app(&ark.lab);
    let is_covered =
        || !ark.cli("status -o json").ok().json()["uncoveredNamespaces"].as_array().unwrap().contains(&json!(app));
    assert!(!is_covered());
    let create =
        format!("schedule create rare --include-namespaces {app} --keep-last 3 --time-zone Asia/Tokyo --schedule");
    ark.cli(&create).arg("0 3 29 2 *").ok().says("-02-28T18:00:00Z");
    assert!(is_covered());

    ark.cli("backup create --from-schedule rare --wait").ok();
    assert_eq!(ark.cli("status -o json").ok().json()["schedules"][0]["recent"], json!(["Completed"]));
    ark.cli("schedule describe rare").ok().says("last=3").says("rare-2");

    ark.cli("schedule pause --all").ok();
    ark.cli("get schedules").ok().says("Paused");
    assert!(!is_covered());
    ark.cli("schedule unpause rare").ok().says("next backup");
    ark.cli("schedule delete rare --confirm").ok();
    assert_eq!(names(&ark.cli("backup get -o json").ok().json()).len(), 1);
}

#[test]
fn a_schedule_shows_the_pvcs_with_data_of_its_newest_stored_backup() {
    let ark = Lab::shared().ark();
    for name in ["nightly", "no-backups", "no-pvcs"] {
        ark.create("Schedule", name, json!({"schedule": "@daily"}));
    }
    for (name, schedule, day, phase, with_data, total) in [
        ("older", "nightly", 1, "Completed", 1, 3),
        ("newest-stored", "nightly", 2, "PartiallyFailed", 2, 3),
        ("not-stored", "nightly", 3, "Failed", 3, 3),
        ("objects-only", "no-pvcs", 4, "Completed", 0, 0),
    ] {
        ark.create("Backup", name, json!({}));
        let labels = json!({"ark.heptio.com/schedule-name": schedule});
        ark.lab.patch("backups.ark.heptio.com", &ark.ns, name, json!({"metadata": {"labels": labels}}));
        let (started, pvcs) = (format!("2026-01-0{day}T00:00:00Z"), json!({"withData": with_data, "total": total}));
        let status = json!({"phase": phase, "startTimestamp": started, "claims": pvcs});
        ark.lab.patch_status("backups.ark.heptio.com", &ark.ns, name, status);
    }
    let table = ark.cli("schedule get").ok().stdout;
    let column: Vec<_> = table.lines().map(|row| row.rsplit("   ").next().unwrap().trim()).collect();
    assert_eq!(column, ["PVCS WITH DATA", "2/3", "<none>", "<none>"], "{table}");
}

#[test]
fn text_in_objects_cannot_drive_the_terminal() {
    let ark = Lab::shared().ark();
    let hostile = "\u{1b}]0;owned\u{7}\u{9b}2J\r\u{202e}";
    ark.create("Backup", "b", json!({"storageLocation": hostile, "includedNamespaces": [hostile]}));
    ark.lab.patch("backups.ark.heptio.com", &ark.ns, "b", json!({"metadata": {"annotations": {"note": hostile}}}));
    let status = json!({"phase": "FailedValidation", "validationErrors": [hostile], "problems": [hostile]});
    ark.lab.patch_status("backups.ark.heptio.com", &ark.ns, "b", status);
    ark.lab.patch_status("backupstoragelocations.ark.heptio.com", &ark.ns, "default", json!({"message": hostile}));
    for words in [
        "backup get",
        "backup get -o json",
        "backup get -o yaml",
        "backup describe",
        "backup logs b",
        "bsl get",
        "status",
    ] {
        let text = ark.cli(words).run().says("owned").text();
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\r', '\u{202e}']), "`ark {words}` printed {text:?}");
    }
}

#[test]
fn node_logs_follow_the_jobs_pod_and_version_finds_the_server() {
    let ark = Lab::node().ark_installed("");
    let app = small_app(&ark.lab);
    let server = &ark.cli("version -o json").ok().json()["server"];
    assert_eq!((&server["running"], &server["image"]), (&json!(true), &json!(IMAGE)));

    // A hook holds the backup open until the test has seen its log arrive.
    ark.lab.create(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "blocker", "namespace": app, "annotations": {
            "pre.hook.backup.velero.io/command": r#"["sh", "-c", "until [ -e /open ]; do sleep 0.2; done"]"#,
            "pre.hook.backup.velero.io/timeout": "3m",
        }},
        "spec": {"containers": [{"name": "main", "image": "localhost/busybox:lab", "command": ["sleep", "3600"]}]},
    }));
    ark.lab.wait_condition("pods", &app, "blocker", "Ready");
    ark.cli(&format!("backup create shop --include-namespaces {app} --job-memory 200Mi")).ok();
    let mut follower = ark.cli("backup logs -f shop").spawn();
    follower.wait_for_log("backup started");
    ark.cli("backup logs shop").ok().says("backup started");
    assert!(follower.running());
    ark.lab.kubectl(&format!("-n {app} exec blocker -- touch /open")).ok();
    assert!(follower.wait().says("ended Completed").status.success());
    ark.lab.delete("pods", &app, "blocker");
}
