//! Buckets that other releases wrote.

use super::*;

/// Uploads a fixture under `prefix`, moving each file as `place` says.
pub(super) fn upload(bucket: &Bucket, fixture: &str, place: impl Fn(&str) -> String) {
    let root = repo("tests/fixtures").join(fixture);
    for file in files_under(&root) {
        bucket.put(&place(file.strip_prefix(&root).unwrap().to_str().unwrap()), std::fs::read(&file).unwrap());
    }
}

#[test]
fn old_layouts_are_synced_and_read_in_place_and_left_unchanged() {
    // Ark 0.10 is Ark 0.9's files under `backups/`.
    for (fixture, folder) in [("ark-0.9", ""), ("ark-0.9", "backups/"), ("velero-1.3", ""), ("velero-1.18", "")] {
        let ark = Lab::shared().ark();
        upload(&ark.bucket, fixture, |key| format!("{folder}{key}"));
        ark.bucket.put("backups/unfinished/velero-backup.json", r#"{"status": {"phase": "Finalizing"}}"#);
        let before = ark.bucket.keys();
        ark.runner("sync", "default").ok();
        assert_eq!(names(&ark, "backups"), ["shop"], "{fixture}");
        let backup = ark.get("backups", "shop");
        assert_completed(&backup);
        assert_eq!(backup["spec"]["includedNamespaces"], json!(["shop"]));
        assert_eq!(backup["metadata"]["labels"]["ark.heptio.com/foreign"], "true");

        direct(ark.bucket.url(), "backup cat shop services/shop/web").ok().says("web");
        direct(ark.bucket.url(), "backup logs shop").ok().says("level=info");
        assert!(delete(&ark, json!({"backupName": "shop"})).contains("Velero"));
        ark.runner("sync", "default").ok();
        assert_eq!((ark.get("backups", "shop"), ark.bucket.keys()), (backup, before));
    }
}

/// Never regenerate this fixture: it stands for the backups that users already have.
#[test]
fn format_version_1_stays_readable() {
    let store = repo("tests/fixtures/format-1");
    let with_key = |words: &str| direct(&store, words).arg("--identity").arg(store.join("test-only.key"));
    for name in ["plain", "encrypted"] {
        with_key(&format!("backup verify {name}")).ok().says("objects parse");
        with_key(&format!("backup cat {name} configmaps/sample/settings")).ok().says("hello");
        with_key(&format!("backup cat {name} configmaps/sample/{}", "n".repeat(253))).ok().says("long");
        with_key(&format!("backup logs {name} --results")).ok().says("settings");
    }
}
