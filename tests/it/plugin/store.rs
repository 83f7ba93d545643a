//! A location whose provider is a plugin.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn location(site: &Site, name: &str, provider: &str, config: Value) {
    let storage = json!({"bucket": "bucket", "prefix": "some/prefix"});
    let spec =
        json!({"provider": provider, "objectStorage": storage, "config": config, "encryption": {"disabled": true}});
    site.ark.create("BackupStorageLocation", name, spec);
}

#[test]
fn a_backup_lives_its_whole_life_in_a_plugins_store() {
    let (site, mut state) = (Site::new(), 1_u64);
    let bucket = site.data.join("bucket");
    std::fs::create_dir(&bucket).unwrap();
    location(&site, "folder", "example.com/folder", json!({"root": site.data}));
    // Enough that will not compress to outgrow both a part and a gRPC message.
    let mut noise = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 56) as u8
    };
    let contents: Vec<_> =
        (0..9).map(|_| BASE64_STANDARD.encode(Vec::from_iter((0..700_000).map(|_| noise())))).collect();
    for (index, content) in contents.iter().enumerate() {
        let metadata = json!({"name": format!("large-{index}"), "namespace": site.ns});
        site.lab.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": content}}));
    }

    site.runner("backup", "b", json!({"storageLocation": "folder"})).ok();
    assert!(site.ark.get("backups", "b")["status"]["archiveBytes"].as_u64().unwrap() > 5 << 20);
    site.lab.delete("backups.ark.heptio.com", &site.ark.ns, "b");
    site.runner("backup", "b", json!({"storageLocation": "folder"})).fails().says("already exists");
    site.lab.delete("backups.ark.heptio.com", &site.ark.ns, "b");
    site.with_plugins(site.ark.runner("sync", "folder")).ok();
    site.with_plugins(site.ark.runner("verify", "b")).ok();
    let read = site.with_plugins(site.ark.cli(&format!("backup cat b secrets/{}/large-8", site.ns))).ok();
    assert!(read.stdout.contains(&contents[8][..40]));

    let (copy, restore) = site.restorer("r", "b", json!({}));
    restore.ok();
    assert!(site.lab.get("secrets", &copy, "large-8")["data"]["a"] == contents[8]);
    site.runner("delete", "d", json!({"backupName": "b"})).ok();
    let left: Vec<_> = std::fs::read_dir(bucket).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert!(matches!(&left[..], [record] if record.to_string_lossy().contains("deleted")), "{left:?}");
    assert_eq!(site.ark.bucket.data_keys(), [""; 0]);
}

#[test]
fn a_store_that_cannot_be_opened_says_why() {
    let site = Site::new();
    for (name, provider, cause) in [
        ("absent", "example.com/absent", "only example.com/folder; add its image with `ark plugin add`"),
        ("bare", "example.com/folder", "plugin example.com/folder: the location needs the config key root"),
        ("typo", "folder", "a plugin's full name"),
    ] {
        location(&site, name, provider, json!({}));
        site.runner("backup", name, json!({"storageLocation": name})).fails().says(cause);
    }
}
