//! Locations with age recipients.

use std::os::unix::fs::MetadataExt;

use super::*;

/// A key file and its public key.
fn generate_key() -> (PathBuf, String) {
    let file = scratch().join("ark.key");
    let recipient = Lab::shared().cli("key generate --output").arg(&file).ok().stdout.trim().to_owned();
    (file, recipient)
}

#[test]
fn backing_up_needs_no_private_key_and_restoring_needs_a_right_one() {
    let (ark, namespace) = (Lab::shared().ark(), application(0));
    let ((_, old), (new_file, new), (wrong_file, _)) = (generate_key(), generate_key(), generate_key());
    patch_location(
        &ark,
        json!({"encryption": {"disabled": null, "recipients": [old, new], "identity": {"name": "age", "key": "key"}}}),
    );
    assert_completed(&ark.backup("b", spec_of(&namespace)));

    let copy = unique("copy");
    let spec = json!({"backupName": "b", "namespaceMapping": {&namespace: copy}});
    let refusal = |name: &str| ark.restore(name, spec.clone())["status"].to_string();
    assert!(refusal("no-key").contains("there is no Secret age"));
    ark.runner("verify", "b").fails().says("match their checksums, but the objects were not parsed");
    secret(&ark, "age", json!({"key": std::fs::read_to_string(wrong_file).unwrap()}));
    assert!(refusal("wrong-key").contains("the wrong one"));
    assert_eq!(ark.lab.find("namespaces", "", &copy), None);

    let from_windows = format!("\u{feff}{}", std::fs::read_to_string(&new_file).unwrap().replace('\n', "\r\n"));
    ark.lab.patch("secrets", &ark.ns, "age", json!({"stringData": {"key": from_windows}}));
    assert_completed(&ark.restore("right-key", spec));
    assert_eq!(ark.lab.get("configmaps", &copy, "settings")["data"]["motto"], MARKER);
    ark.runner("verify", "b").ok();

    for key in ark.bucket.keys() {
        let content = ark.bucket.get(&key);
        let readable = String::from_utf8_lossy(&content);
        assert!(
            key.ends_with("/backup.json")
                || key.contains("/signers/")
                || key.ends_with(".age") && readable.starts_with("age-encryption.org/v1"),
            "{key}"
        );
        assert!(!readable.contains(MARKER) && !readable.contains("settings"), "{key}");
    }
    ark.lab.delete("secrets", &ark.ns, "age");
    assert_eq!(delete(&ark, json!({"backupName": "b"})), "");
    assert_eq!(ark.bucket.data_keys(), [""; 0]);
}

#[test]
fn the_documented_recipe_recovers_objects_with_stock_tools() {
    let (namespace, folder, long) = (application(2), scratch(), "n".repeat(253));
    let metadata = json!({"name": long, "namespace": namespace});
    Lab::shared().create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    // The key comes from age itself, so the two agree in both directions.
    Cmd::new("age-keygen", "-o ark.key").dir(&folder).ok();
    let recipient = Cmd::new("age-keygen", "-y ark.key").dir(&folder).ok().stdout;
    direct(folder.join("bucket"), &format!("{} --recipient {recipient}", create_words("shop", &namespace))).ok();
    assert_eq!(std::fs::metadata(folder.join("bucket")).unwrap().mode() & 0o777, 0o700);
    direct(folder.join("bucket"), "backup ls shop").fails().says("--identity");

    let page = std::fs::read_to_string(repo("docs/reference/storage-format.md")).unwrap();
    let recipe = page.split("### Objects").nth(1).and_then(|rest| rest.split("```").nth(1)).unwrap();
    Cmd::new("bash", "-euo pipefail -c").arg(recipe.trim_start_matches("sh")).dir(&folder).ok();

    let files = files_under(&folder.join("resources/configmaps/namespaces").join(&namespace));
    let objects: Vec<Value> =
        files.iter().map(|file| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()).collect();
    assert!(objects.iter().any(|object| object["data"]["motto"] == MARKER));
    assert!(objects.iter().any(|object| object["metadata"]["name"] == long));
    assert_eq!(files_under(&folder.join("resources/secrets")).len(), 3);
}

#[test]
fn a_new_bucket_needs_a_choice_and_one_that_holds_backups_has_made_it() {
    let ark = Lab::shared().ark();
    let spec = json!({"includedNamespaces": [application(0)]});
    let config = format!("--config region=us-east-1,s3ForcePathStyle=true,s3Url={}", ark.bucket.endpoint);
    let create =
        || ark.cli(&format!("backup-location create again --provider aws --bucket {} {config}", ark.bucket.name));
    create().fails().says("ark key generate").says("--recipient").says("--no-encryption");
    patch_location(&ark, json!({"encryption": null}));
    let refused = ark.backup("refused", spec.clone());
    assert!(refused["status"]["failureReason"].to_string().contains("--no-encryption"), "{}", refused["status"]);
    ark.runner("sync", "default").fails().says("spec.encryption.disabled");
    assert_eq!(ark.bucket.keys(), [""; 0]);

    ark.cli("backup-location set default --no-encryption").ok();
    assert_completed(&ark.backup("chosen", spec.clone()));
    // This is how a location looks that an earlier Ark has been using.
    patch_location(&ark, json!({"encryption": null}));
    ark.runner("sync", "default").ok();
    assert_completed(&ark.backup("as-before", spec.clone()));
    create().ok();

    // The choice outlives the backups, until one is encrypted.
    let remove = |names: &str| direct(ark.bucket.url(), &format!("backup delete {names} --confirm")).ok();
    remove("chosen as-before");
    assert_completed(&ark.backup("after-expiry", spec.clone()));
    remove("after-expiry");
    patch_location(&ark, json!({"encryption": {"recipients": [generate_key().1]}}));
    assert_completed(&ark.backup("sealed", spec.clone()));
    // As a lifecycle rule would, which tells Ark nothing.
    ark.bucket.keys().iter().filter(|key| key.contains("/backups/sealed/")).for_each(|key| ark.bucket.delete(key));
    patch_location(&ark, json!({"encryption": null}));
    assert_eq!(phase(&ark.backup("forgotten", spec)), "Failed");
}
