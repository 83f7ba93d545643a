//! `sync`, `delete`, `verify` and `download`.

use super::*;

fn location(ark: &Ark) -> Value {
    ark.get("backupstoragelocations", "default")
}

#[test]
fn sync_mirrors_the_bucket_and_nothing_but_a_good_listing_removes_an_object() {
    let (source, namespace) = (Lab::shared().ark(), application(0));
    let long = "n".repeat(253);
    let original = source.backup("good", spec_of(&namespace));
    for name in ["corrupt", "gone", &long] {
        assert_completed(&source.backup(name, spec_of(&namespace)));
    }
    let ark = Lab::shared().ark_on(source.bucket.clone());
    patch_location(&ark, json!({"accessMode": "ReadOnly"}));
    ark.runner("sync", "default").ok();
    assert_eq!(names(&ark, "backups"), ["corrupt", "gone", "good", &long]);
    let mirror = ark.get("backups", "good");
    for field in ["phase", "attempt", "expiration", "progress", "archiveBytes"] {
        assert_eq!(mirror["status"][field], original["status"][field], "{field}");
    }
    ark.runner("backup", "good").fails();

    patch_location(&ark, json!({"objectStorage": {"bucket": "absent"}}));
    ark.runner("sync", "default").fails();
    assert_eq!(phase(&location(&ark)), "Unavailable");
    assert!(location(&ark)["status"]["message"].as_str().unwrap().contains("create the bucket"));
    assert_eq!(names(&ark, "backups").len(), 4);

    patch_location(&ark, json!({"objectStorage": {"bucket": ark.bucket.name}}));
    ark.bucket.corrupt("plugins/ark/backups/corrupt/backup.json");
    assert_eq!(delete(&source, json!({"backupName": "gone"})), "");
    let before = ark.bucket.keys();
    ark.runner("sync", "default").ok();
    assert_eq!(names(&ark, "backups"), ["corrupt", "good", &long]);
    assert_eq!(phase(&location(&ark)), "Available");
    assert!(location(&ark)["status"]["message"].as_str().unwrap().contains("backup corrupt"));
    assert_eq!(ark.bucket.keys(), before);

    // A damaged backup can still be deleted, with or without its object.
    source.lab.delete("backups.ark.heptio.com", &source.ns, "corrupt");
    assert_eq!(delete(&source, json!({"backupName": "corrupt"})), "");
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("corrupt")));
}

#[test]
fn a_keep_label_that_is_added_or_removed_later_reaches_every_cluster() {
    const KEEP: &str = "ark.heptio.com/keep";
    let first = Lab::shared().ark();
    assert_completed(&first.backup("b", spec_of(&application(0))));
    let [second, third] = [(); 2].map(|()| Lab::shared().ark_on(first.bucket.clone()));
    let kept_after_sync = |ark: &Ark| {
        ark.runner("sync", "default").ok();
        ark.get("backups", "b")["metadata"]["labels"][KEEP] == "true"
    };
    assert!(!kept_after_sync(&second));
    patch(&first, "backups", "b", json!({"metadata": {"labels": {KEEP: "true"}}}));
    assert_eq!([&first, &second, &third].map(kept_after_sync), [true; 3]);
    patch(&third, "backups", "b", json!({"metadata": {"labels": {KEEP: null}}}));
    assert_eq!([&third, &first].map(kept_after_sync), [false; 2]);
    assert_eq!(delete(&first, json!({"backupName": "b"})), "");
    assert_eq!(first.bucket.data_keys(), [""; 0]);
}

#[test]
fn sync_sweeps_a_dead_attempt_with_its_unfinished_upload() {
    let ark = Lab::shared().ark();
    let bucket = &ark.bucket;
    for (attempt, deadline) in [("dead", "2020-01-01T00:00:00Z"), ("live", "2999-01-01T00:00:00Z")] {
        bucket.put(&format!("plugins/ark/backups/b/{attempt}/attempt.json"), json!({"deadline": deadline}).to_string());
    }
    let archive = "plugins/ark/backups/b/dead/archive.tar.zst";
    let started = bucket.curl("POST", &format!("{}/{archive}?uploads=", bucket.name)).ok().stdout;
    let id = started.split("UploadId>").nth(1).unwrap().trim_end_matches("</");
    bucket.put(&format!("{archive}.upload"), id);
    let parts = || bucket.curl("GET", &format!("{}/{archive}?uploadId={id}", bucket.name));
    parts().ok();

    ark.runner("sync", "default").ok();
    assert_eq!(bucket.keys(), ["plugins/ark/backups/b/live/attempt.json"]);
    parts().fails().says("404");
    assert_eq!(names(&ark, "backups"), [""; 0]);
}

#[test]
fn deletion_is_refused_where_it_would_do_harm() {
    let (ark, namespace) = (Lab::shared().ark(), application(0));
    assert_completed(&ark.backup("b", spec_of(&namespace)));
    let stored = ark.bucket.keys();
    ark.create("Backup", "waiting", json!({}));
    assert!(delete(&ark, json!({"backupName": "waiting"})).contains("ark backup cancel"));
    assert!(delete(&ark, json!({"backupName": "absent"})).contains("there is no Backup absent"));
    assert!(delete(&ark, json!({})).contains("exactly one"));
    patch_location(&ark, json!({"accessMode": "ReadOnly"}));
    assert!(delete(&ark, json!({"backupName": "b"})).contains("read-only"));
    patch_location(&ark, json!({"accessMode": "ReadWrite"}));
    ark.create("Restore", "reading", json!({"backupName": "b"}));
    assert!(delete(&ark, json!({"backupName": "b"})).contains("restore reading is reading"));
    assert_completed(&ark.get("backups", "b"));

    // Another cluster's Backup fails because the name is taken. Deleting that failure must spare the first one's data.
    let other = Lab::shared().ark_on(ark.bucket.clone());
    assert_eq!(phase(&other.backup("b", spec_of(&namespace))), "Failed");
    other.create("Restore", "of-the-stored-one", json!({"backupName": "b"}));
    assert_eq!(delete(&other, json!({"backupName": "b"})), "");
    assert_eq!(names(&other, "restores"), ["of-the-stored-one"]);
    assert_eq!((names(&other, "backups"), ark.bucket.keys()), (vec![], stored));
}

#[test]
fn a_deletion_that_crashed_is_finished_and_takes_the_restores_along() {
    let (ark, namespace) = (Lab::shared().ark(), application(0));
    assert_completed(&ark.backup("b", spec_of(&namespace)));
    for name in ["first", "second"] {
        assert_completed(&ark.restore(name, json!({"backupName": "b"})));
    }
    assert_eq!(delete(&ark, json!({"restoreName": "first"})), "");
    assert_eq!(names(&ark, "restores"), ["second"]);
    assert!(!ark.bucket.keys().iter().any(|key| key.contains("first")));

    ark.bucket.put("plugins/ark/backups/b/deleting", "");
    ark.bucket.delete("plugins/ark/backups/b/backup.json");
    ark.bucket.delete(&key_ending(&ark.bucket, "index.jsonl.zst"));
    patch(&ark, "backups", "b", json!({"metadata": {"finalizers": ["gc.ark.heptio.com"]}}));
    assert_eq!(delete(&ark, json!({"backupName": "b"})), "");
    assert_eq!([names(&ark, "backups"), names(&ark, "restores"), ark.bucket.data_keys()].concat(), [""; 0]);
}

#[test]
fn verify_notices_damage_to_any_file_and_salvage_restores_the_rest() {
    let (ark, namespace) = (Lab::shared().ark(), application(1));
    assert_completed(&ark.backup("b", spec_of(&namespace)));
    let verified = || {
        let output = ark.runner("verify", "b").run();
        let conditions = ark.get("backups", "b")["status"]["conditions"].take();
        let verified = conditions.as_array().unwrap().iter().find(|it| it["type"] == "Verified").unwrap().clone();
        assert_eq!(output.status.success(), verified["status"] == "True", "{output}");
        (output.status.success(), verified["message"].as_str().unwrap().to_owned())
    };
    for key in ark.bucket.keys() {
        let (intact, name) =
            (ark.bucket.get(&key), key.rsplit('/').next().unwrap().replace("backup.json", "commit record"));
        ark.bucket.corrupt(&key);
        assert!(matches!(verified(), (false, message) if message.contains(&name)), "{key}");
        ark.bucket.delete(&key);
        assert!(!verified().0, "{key}");
        ark.bucket.put(&key, intact);
    }
    assert!(matches!(verified(), (true, message) if message.contains("objects parse")));

    // The middle of the archive is the large Secret.
    ark.bucket.corrupt(&key_ending(&ark.bucket, "archive.tar.zst"));
    let copy = unique("copy");
    let mut spec = json!({"backupName": "b", "namespaceMapping": {&namespace: copy}});
    let refused = ark.restore("refused", spec.clone());
    assert!(refused["status"]["failureReason"].as_str().unwrap().contains("--salvage"), "{refused}");
    assert_eq!(ark.lab.find("namespaces", "", &copy), None);
    spec["salvage"] = true.into();
    let salvaged = ark.restore("salvaged", spec);
    assert_eq!(phase(&salvaged), "PartiallyFailed");
    assert!(salvaged["status"]["problems"].to_string().contains("noise-0"), "{salvaged}");
    assert_eq!(ark.lab.get("configmaps", &copy, "settings")["data"]["motto"], MARKER);
}

#[test]
fn a_download_that_cannot_be_had_says_why() {
    let ark = Lab::shared().ark();
    for (kind, cause) in [("BackupContents", "no BackupContents of absent"), ("BackupVolumeInfos", "is not supported")]
    {
        let name = unique("download");
        ark.create("DownloadRequest", &name, json!({"target": {"kind": kind, "name": "absent"}}));
        ark.runner("download", &name).fails().says(cause);
        let status = &ark.get("downloadrequests", &name)["status"];
        assert!(status["phase"] == "Processed" && status["errors"].to_string().contains(cause), "{status}");
    }
}

#[test]
fn node_the_job_serves_over_a_port_forward_when_the_signed_url_is_out_of_reach() {
    let (ark, namespace) = (Lab::node().ark_installed(""), application(2));
    patch_location(&ark, json!({"config": {"publicUrl": format!("http://127.0.0.1:{}", free_port())}}));
    assert_completed(&ark.backup("b", spec_of(&namespace)));
    let file = scratch().join("b.tar.zst");
    ark.cli("backup download b --output").arg(&file).ok();
    assert!(std::fs::read(file).unwrap() == ark.bucket.get(&key_ending(&ark.bucket, "archive.tar.zst")));
    assert_eq!(names(&ark, "downloadrequests"), [""; 0]);
}
