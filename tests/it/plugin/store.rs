//! A location whose provider is a plugin.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn location(fixture: &Fixture, name: &str, provider: &str, config: Value) {
    let storage = json!({"bucket": "bucket", "prefix": "some/prefix"});
    let spec =
        json!({"provider": provider, "objectStorage": storage, "config": config, "encryption": {"disabled": true}});
    fixture.ark.create("BackupStorageLocation", name, spec);
}

#[test]
fn a_backup_lives_its_whole_life_in_a_plugins_store() {
    let (fixture, mut state) = (Fixture::new(), 1_u64);
    let bucket = fixture.data.join("bucket");
    std::fs::create_dir(&bucket).unwrap();
    location(&fixture, "folder", "example.com/folder", json!({"root": fixture.data}));
    // Enough that will not compress to outgrow both a part and a gRPC message.
    let mut noise = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 56) as u8
    };
    let contents: Vec<_> =
        (0..9).map(|_| BASE64_STANDARD.encode(Vec::from_iter((0..700_000).map(|_| noise())))).collect();
    for (index, content) in contents.iter().enumerate() {
        let metadata = json!({"name": format!("large-{index}"), "namespace": fixture.ns});
        fixture.lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": content}}));
    }

    fixture.runner("backup", "b", json!({"storageLocation": "folder"})).ok();
    assert!(fixture.ark.get("backups", "b")["status"]["archiveBytes"].as_u64().unwrap() > 5 << 20);
    fixture.lab.delete("backups.ark.heptio.com", &fixture.ark.ns, "b");
    fixture.runner("backup", "b", json!({"storageLocation": "folder"})).fails().says("already exists");
    fixture.lab.delete("backups.ark.heptio.com", &fixture.ark.ns, "b");
    fixture.with_plugins(fixture.ark.runner("sync", "folder")).ok();
    fixture.with_plugins(fixture.ark.runner("verify", "b")).ok();
    let read = fixture.with_plugins(fixture.ark.cli(&format!("backup cat b secrets/{}/large-8", fixture.ns))).ok();
    assert!(read.stdout.contains(&contents[8][..40]));

    let (copy, restore) = fixture.restore_runner("r", "b", json!({}));
    restore.ok();
    assert!(fixture.lab.get("secrets", &copy, "large-8")["data"]["a"] == contents[8]);
    fixture.runner("delete", "d", json!({"backupName": "b"})).ok();
    let left: Vec<_> = std::fs::read_dir(bucket).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert!(left.len() == 2 && left.iter().all(|marker| marker.to_string_lossy().contains("deleted")), "{left:?}");
    assert_eq!(fixture.ark.bucket.data_keys(), [""; 0]);
}

#[test]
fn a_store_that_cannot_be_opened_says_why() {
    let fixture = Fixture::new();
    for (name, provider, cause) in [
        ("absent", "example.com/absent", "only example.com/folder; add its image with `ark plugin add`"),
        ("bare", "example.com/folder", "plugin example.com/folder: the location needs the config key root"),
        ("typo", "folder", "a plugin's full name"),
    ] {
        location(&fixture, name, provider, json!({}));
        fixture.runner("backup", name, json!({"storageLocation": name})).fails().says(cause);
    }
}
