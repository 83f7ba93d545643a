//! Object lock and `--as-of` on MinIO. The guide's test has the volume data.

use jiff::Timestamp;

use super::*;

fn lock_status(ark: &Ark) -> Value {
    ark.get("backupstoragelocations", "default")["status"]["objectLock"].clone()
}

#[test]
fn a_store_without_versions_or_locks_is_refused() {
    let (ark, app) = (Lab::shared().ark(), application(0));
    ark.cli("backup-location set default --lock-mode governance").ok();
    ark.runner("sync", "default").fails().says("needs versioning and object lock");
    assert_eq!(phase(&ark.get("backupstoragelocations", "default")), "Unavailable");

    let (url, create) = (ark.bucket.url(), create_words("b", &app) + " --no-encryption --lock-mode compliance");
    direct(&url, "backup get --as-of 2020-01-01T00:00:00Z").fails().says("never had versioning");
    let versioning = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    ark.bucket.curl("PUT", &format!("{}?versioning=", ark.bucket.name)).args(["-d", versioning]).ok();
    for flag in ["--dry-run", ""] {
        direct(&url, &format!("{create} {flag}")).fails().says("needs versioning and object lock");
    }
    assert_eq!(ark.bucket.keys(), [] as [&str; 0]);

    direct(scratch(), &create).fails().says("need a versioned bucket");
    direct(&url, "backup get --as-of 2999-01-01T00:00:00Z").fails().says("in the future");
    direct(&url, "backup get --as-of 2020-01-01T00:00:00").fails().says("with its zone");
    direct(&url, "backup get --lock-period 1h").fails().says("--lock-mode");
    direct(&url, "backup get --lock-mode compliance --lock-period 0s").fails().says("ten years");
    ark.cli("backup get --as-of 2020-01-01T00:00:00Z").fails().says("backup-location set");
}

#[test]
fn locks_are_set_and_renewed_and_outlast_the_deletion_of_every_file() {
    let (ark, app) = (Lab::shared().ark_on(Bucket::with_object_lock()), application(0));
    let bucket = &ark.bucket;
    assert_completed(&ark.backup("earlier", spec_of(&app)));
    ark.cli("backup-location set default --lock-mode governance --lock-period 10h").ok();
    let backup = ark.backup("b", spec_of(&app));
    assert_completed(&backup);
    bucket.assert_locked("GOVERNANCE", 10);
    ark.cli("backup sign earlier --confirm").ok();
    assert!(bucket.keys().iter().any(|key| key.contains("/signers/")));
    bucket.assert_locked("GOVERNANCE", 10);
    let until = backup["status"]["lockedUntil"].as_str().unwrap();
    let refusal = delete(&ark, json!({"backupName": "b"}));
    assert!(refusal.contains(&format!("locked until {until}")), "{refusal}");
    assert!(delete(&ark, json!({"backupName": "earlier"})).contains("locked until"));
    direct(bucket.url(), "backup delete b --confirm").fails().says(&format!("locked until {until}"));

    ark.runner("sync", "default").ok();
    let first = lock_status(&ark);
    assert!(first["lockedUntil"].is_string(), "{first}");
    let whole = past_second();
    ark.runner("sync", "default").ok();
    assert_eq!(lock_status(&ark), first, "locks were renewed long before their time");

    // The version that the backup needs is renewed even if it was overwritten, or is hidden just then.
    let log = key_ending(bucket, "log.gz");
    bucket.delete(&log);
    let archive = key_ending(bucket, "archive.tar.zst");
    bucket.put(&archive, "pay");
    ark.cli("backup-location set default --lock-mode compliance --lock-period 20h").ok();
    ark.runner("sync", "default").ok();
    assert_ne!(lock_status(&ark), first);
    let (_, marker) = bucket.versions().into_iter().find(|(key, _)| *key == log).unwrap();
    bucket.curl("DELETE", &format!("{}/{log}?versionId={marker}", bucket.name)).ok();
    assert!(bucket.keys().contains(&log));
    let keys: Vec<_> = bucket.keys().into_iter().filter(|key| !key.contains("/damaged/")).collect();
    bucket.assert_locked("COMPLIANCE", 20);

    // Nor does a forged marker of deletion keep the alarm quiet.
    bucket.destroy_versions();
    keys.iter().filter(|key| key.contains("/backups/")).for_each(|key| bucket.delete(key));
    bucket.put("plugins/ark/backups/b/deleting", "");
    ark.runner("sync", "default").ok();
    let lost = ark.get("backups", "b");
    assert_eq!(phase(&lost), "Missing");
    let advice = regex::Regex::new("`ark (backup-location set default --as-of [^`]+Z)`").unwrap();
    let conditions = lost["status"]["conditions"].to_string();
    ark.cli(&advice.captures(&conditions).unwrap_or_else(|| panic!("{conditions}"))[1]).ok();

    let versions = bucket.versions();
    ark.runner("sync", "default").ok();
    assert_completed(&ark.get("backups", "b"));
    ark.runner("verify", "earlier").ok();
    ark.lab.delete("configmaps", &app, "settings");
    assert_completed(&ark.restore("r", json!({"backupName": "b"})));
    assert_eq!(ark.lab.get("configmaps", &app, "settings")["data"]["motto"], MARKER);
    assert!(ark.backup("refused", spec_of(&app))["status"].to_string().contains("--as-of none"));

    let past = |words: &str| direct(bucket.url(), &format!("{words} --as-of {whole}"));
    past("backup verify earlier").ok();
    past("backup delete b --confirm").fails().says("read-only");
    past(&create_words("new", &app)).fails().says("read-only");
    direct(bucket.url(), "backup describe b --as-of 2020-01-01T00:00:00Z").fails();
    assert_eq!(bucket.versions(), versions, "reading the past wrote to the bucket");

    ark.cli("backup-location set default --as-of none --lock-mode none").ok();
    let spec = &ark.get("backupstoragelocations", "default")["spec"];
    assert!(spec["asOf"].is_null() && spec["objectLock"].is_null(), "{spec}");
}

#[test]
fn versions_are_followed_across_the_pages_of_a_listing() {
    let bucket = Bucket::with_object_lock();
    // A page ends after 1000 entries, in the middle of a file's three.
    for key in (0..335).map(|number| format!("plugins/ark/backups/a/gone/{number}")) {
        bucket.put(&key, "1");
        bucket.put(&key, "2");
        bucket.delete(&key);
    }
    direct(bucket.url(), &(create_words("b", &application(0)) + " --no-encryption --lock-mode governance")).ok();
    bucket.assert_locked("GOVERNANCE", 720);
    let whole = past_second();
    bucket.delete("plugins/ark/backups/b/backup.json");
    let listed = direct(bucket.url(), &format!("backup get --as-of {whole}")).ok().says("Completed");
    assert!(!listed.stderr.contains("cannot read"), "{listed}");
}

#[test]
fn an_expired_backup_waits_for_its_lock_while_the_server_renews() {
    let (mut ark, app, port) = (Lab::shared().ark_on(Bucket::with_object_lock()), application(0), free_port());
    patch_location(&ark, json!({"objectLock": {"mode": "compliance", "period": "15s"}, "backupSyncPeriod": "0s"}));
    ark.server = Some(ark.server_command(port, "").spawn());
    let first = eventually("the first renewal", || Some(lock_status(&ark)).filter(Value::is_object).ok_or(()));
    let mut spec = spec_of(&app);
    spec["ttl"] = "1s".into();
    let backup = ark.backup("b", spec);
    assert_completed(&backup);
    let until: Timestamp = backup["status"]["lockedUntil"].as_str().unwrap().parse().unwrap();

    ark.lab.wait_gone("backups.ark.heptio.com", &ark.ns, "b");
    assert!(Timestamp::now() >= until, "it was deleted before {until}");
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("/backups/")), "{:?}", ark.bucket.keys());
    eventually("a renewal in the metrics", || {
        let status = lock_status(&ark);
        let until: Timestamp = status["lockedUntil"].as_str().unwrap().parse().unwrap();
        let metrics = Cmd::new("curl", &format!("-fsS http://127.0.0.1:{port}/metrics")).ok().stdout;
        let has = |name: &str, value: i64| {
            metrics.contains(&format!("ark_backup_location_{name}{{backup_location_name=\"default\"}} {value}\n"))
        };
        let is_shown = has("locked_until_timestamp", until.as_second()) && has("lock_period_seconds", 15);
        (status != first && is_shown).then_some(()).ok_or(status)
    });
}
