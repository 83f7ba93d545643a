//! An owner, a forger and a new machine, each with a config folder, on one store in a folder.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::trust::Reason::{self, *};
use super::{KeyHome, SigningKey};
use crate::api::Backup;
use crate::archive::{Entry, ItemKey, generate_key};
use crate::store::commit_record::checksum;
use crate::store::{File, Options, Store};

struct World {
    folder: tempfile::TempDir,
    recipient: String,
}

impl World {
    fn new() -> Self {
        let (folder, key) = (tempfile::tempdir().unwrap(), generate_key());
        std::fs::write(folder.path().join("identity"), key.file).unwrap();
        Self { folder, recipient: key.recipient }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    fn plain(&self, machine: &str) -> Options {
        Options { config_dir: Some(self.path(machine)), no_encryption: true, ..Options::default() }
    }

    fn with_recipient(&self, machine: &str) -> Options {
        Options { recipients: vec![self.recipient.clone()], no_encryption: false, ..self.plain(machine) }
    }

    fn with_identity(&self, machine: &str) -> Options {
        Options { identity_files: vec![self.path("identity")], ..self.with_recipient(machine) }
    }

    async fn open(&self, options: &Options) -> Store {
        Store::from_url(self.path("bucket").to_str().unwrap(), options).await.unwrap()
    }

    /// With no config folder, it is what an Ark from before signing wrote.
    async fn write(&self, options: &Options, name: &str) {
        let store = self.open(options).await;
        let attempt = store.begin_backup(name, "a", Timestamp::now() + SignedDuration::from_mins(5)).await.unwrap();
        if options.config_dir.is_some() {
            store.begin_signing().await.unwrap();
        }
        let json = json!({"apiVersion": "v1", "metadata": {"name": name}}).to_string().into();
        let mut upload = attempt.archive().await.unwrap();
        upload.add(vec![Entry { key: ItemKey::new("namespaces", "", name), json }]).await.unwrap();
        upload.finish().await.unwrap();
        attempt.commit(&Backup::new(name, Default::default())).await.unwrap();
    }

    async fn write_unsigned(&self, name: &str) {
        self.write(&Options { no_encryption: true, ..Options::default() }, name).await;
    }

    /// Asked for alone and in a listing, which must agree.
    async fn reasons<const N: usize>(&self, options: &Options, names: [&str; N]) -> Vec<Reason> {
        let store = self.open(options).await;
        let (all, mut reasons) = (store.verdicts(&store.list_backups().await.unwrap()).await.unwrap(), Vec::new());
        for name in names {
            let verdict = store.verdict(&store.find_backup(name).await.unwrap().unwrap()).await.unwrap();
            assert_eq!(verdict, all[name]);
            reasons.push(verdict.reason);
        }
        reasons
    }

    /// Changes a record, and mends its checksum.
    fn edit(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let path = self.path(&format!("bucket/plugins/ark/backups/{name}/backup.json"));
        let mut record: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        edit(&mut record);
        record["checksum"] = checksum(&record).into();
        std::fs::write(path, record.to_string()).unwrap();
    }

    async fn public_key(&self, machine: &str) -> String {
        KeyHome::Folder(self.path(machine)).load().await.unwrap().unwrap().public()
    }
}

fn trusting(options: Options, key: &str) -> Options {
    Options { trusted_keys: vec![key.to_owned()], ..options }
}

#[tokio::test]
async fn the_owner_and_whoever_has_the_public_key_tell_and_a_new_machine_says_that_it_cannot() {
    let world = World::new();
    let (owner, new) = (world.plain("owner"), world.plain("new"));
    world.write_unsigned("old").await;
    assert_eq!(world.reasons(&owner, ["old"]).await, [CannotTell]);
    for name in ["good", "changed", "stripped"] {
        world.write(&owner, name).await;
    }
    world.write(&world.plain("forger"), "forged").await;
    world.write_unsigned("planted").await;
    world.edit("changed", |record| record["files"]["archive"]["size"] = 1.into());
    world.edit("stripped", |record| record["signature"] = Value::Null);

    let names = ["old", "good", "forged", "changed", "stripped", "planted"];
    let told = [Listed, Signed, UntrustedKey, WrongSignature, Unsigned, Unsigned];
    assert_eq!(world.reasons(&owner, names).await, told);
    assert_eq!(world.reasons(&trusting(new.clone(), &world.public_key("owner").await), names).await, told);
    let untold = [CannotTell, CannotTell, CannotTell, WrongSignature, Unsigned, Unsigned];
    assert_eq!(world.reasons(&new, names).await, untold);

    // Beginning to sign makes nothing pass that did not, and shuts out whoever comes later.
    world.write(&new, "resumed").await;
    world.write(&world.plain("latecomer"), "late").await;
    assert_eq!(world.reasons(&new, names).await, untold);
    assert_eq!(world.reasons(&new, ["resumed", "late"]).await, [Signed, UntrustedKey]);
}

#[tokio::test]
async fn listing_a_copy_for_velero_leaves_its_backup_listed() {
    let world = World::new();
    let owner = world.plain("owner");
    world.write_unsigned("old").await;
    world.write(&owner, "first").await;
    let copy = super::Listed { checksum: "of the copy".to_owned(), files: Vec::new() };
    world.open(&owner).await.list_copy("old", copy).await.unwrap();
    assert_eq!(world.reasons(&owner, ["old"]).await, [Listed]);
}

#[tokio::test]
async fn emptying_the_bucket_does_not_make_the_owner_list_what_is_planted() {
    let world = World::new();
    let owner = world.plain("owner");
    world.write_unsigned("old").await;
    world.write(&owner, "first").await;
    world.edit("old", |record| record["attempt"] = "b".into());
    assert_eq!(world.reasons(&owner, ["old"]).await, [Unsigned]);

    std::fs::remove_dir_all(world.path("bucket")).unwrap();
    world.write_unsigned("planted").await;
    assert_eq!(world.reasons(&owner, ["planted"]).await, [Unsigned]);

    // Nor does a list of the forger's, in the place of the owner's.
    let forger = world.plain("forger");
    world.write(&forger, "forged").await;
    let file = |key: String| world.path(&format!("bucket/{}", crate::store::layout::signer(&key)));
    std::fs::rename(file(world.public_key("forger").await), file(world.public_key("owner").await)).unwrap();
    let store = world.open(&owner).await;
    store.sign(&["forged".to_owned()]).await.unwrap();
    assert_eq!(world.reasons(&owner, ["planted", "forged"]).await, [Unsigned, Listed]);
}

#[tokio::test]
async fn the_identity_alone_tells_once_it_has_endorsed_the_key() {
    let world = World::new();
    let (owner, new) = (world.with_recipient("owner"), world.with_identity("new"));
    world.write(&owner, "before").await;
    world.write(&world.with_recipient("forger"), "forged").await;
    assert_eq!(world.reasons(&new, ["before", "forged"]).await, [CannotTell, CannotTell]);

    world.write(&world.with_identity("owner"), "endorsing").await;
    world.write(&owner, "after").await;
    let mut borrowed = Value::Null;
    world.edit("after", |record| borrowed = record["signature"]["endorsements"].clone());
    assert_eq!(borrowed.as_array().unwrap().len(), 1);
    world.edit("forged", |record| record["signature"]["endorsements"] = borrowed);
    assert_eq!(world.reasons(&new, ["before", "after", "forged"]).await, [Signed, Signed, UntrustedKey]);

    let other = SigningKey::generate().unwrap().public();
    assert_eq!(world.reasons(&trusting(new.clone(), &other), ["after"]).await, [UntrustedKey]);
    let insisting = trusting(new.clone(), &world.recipient);
    assert_eq!(world.reasons(&insisting, ["after"]).await, [Signed]);

    for name in ["before", "endorsing", "after"] {
        std::fs::remove_dir_all(world.path(&format!("bucket/plugins/ark/backups/{name}"))).unwrap();
    }
    assert_eq!(world.reasons(&new, ["forged"]).await, [UntrustedKey]);
    std::fs::remove_dir_all(world.path("bucket/plugins/ark/signers")).unwrap();
    assert_eq!(world.reasons(&new, ["forged"]).await, [CannotTell]);
    assert_eq!(world.reasons(&insisting, ["forged"]).await, [UntrustedKey]);
}

#[tokio::test]
async fn the_first_signed_backup_warns_of_those_that_trusted_keys_shut_out() {
    let world = World::new();
    world.write_unsigned("old").await;
    let owner = trusting(world.plain("owner"), &SigningKey::generate().unwrap().public());
    let warnings = world.open(&owner).await.begin_signing().await.unwrap();
    assert!(warnings.concat().contains("ark backup sign --all"), "{warnings:?}");
}

#[tokio::test]
async fn a_retired_key_stays_trusted_and_a_revoked_one_not_even_by_its_endorsement() {
    let world = World::new();
    let (owner, home) = (world.with_identity("owner"), KeyHome::Folder(world.path("owner")));
    for (name, revoke, expected) in [("a", false, Signed), ("b", true, UntrustedKey)] {
        world.write(&owner, name).await;
        let new = SigningKey::generate().unwrap();
        home.update(&|keyring| keyring.rotate(&new, revoke)).await.unwrap();
        assert_eq!(world.reasons(&owner, ["a", name]).await, [expected; 2]);
    }
    world.write(&owner, "c").await;
    assert_eq!(world.reasons(&owner, ["c"]).await, [Signed]);
}

#[test]
fn locations_with_one_bucket_name_on_two_servers_begin_signing_apart() {
    let [here, there] = ["https://here.example", "https://there.example"].map(|url| {
        let spec = json!({"provider": "aws", "objectStorage": {"bucket": "backups"}, "config": {"s3Url": url}});
        super::Setup::of_location(KeyHome::Nowhere, &serde_json::from_value(spec).unwrap())
    });
    assert_eq!(here.place, there.place);
    assert_ne!(here.bucket, there.bucket);
}

#[tokio::test]
async fn salvage_takes_nothing_from_an_archive_that_was_swapped() {
    let world = World::new();
    let owner = world.plain("owner");
    world.write(&owner, "good").await;
    world.write(&world.plain("forger"), "evil").await;
    let store = world.open(&owner).await;
    let found = store.find_backup("good").await.unwrap().unwrap();
    let held = store.verdict(&found).await.unwrap().hold(&found);
    for file in [File::Archive, File::Index] {
        let path = |name: &str| world.path(&format!("bucket/plugins/ark/backups/{name}/a/{}", file.name(false)));
        std::fs::copy(path("evil"), path("good")).unwrap();
        assert!(held.fetch(world.folder.path(), true).await.is_err(), "{file:?}");
    }
    assert_eq!(found.fetch(world.folder.path(), true).await.unwrap().keys().unwrap()[0].name, "evil");
}

#[tokio::test]
async fn without_a_place_for_a_key_a_backup_is_unsigned_only_where_it_would_still_restore() {
    let world = World::new();
    let homeless = Options { no_encryption: true, ..Options::default() };
    world.write_unsigned("old").await;
    assert!(world.open(&homeless).await.begin_signing().await.unwrap()[0].contains("not signed"));
    world.write(&world.plain("owner"), "signed").await;
    let error = world.open(&homeless).await.begin_signing().await.unwrap_err();
    assert!(error.to_string().contains("ARK_SIGNING_KEY"), "{error}");
}
