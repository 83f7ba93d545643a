use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path as LocalPath;

use tempfile::TempDir;

use super::*;

fn repository(store: &Arc<InMemory>) -> Repository {
    Repository::new(store.clone(), "repo", "password".to_owned(), &CancellationToken::new())
}

fn noise(length: usize) -> Vec<u8> {
    (0..length.div_ceil(8)).flat_map(|_| rand::random::<u64>().to_le_bytes()).take(length).collect()
}

async fn save(repository: &Repository, folder: &LocalPath) -> Result<Snapshot> {
    repository.ensure().await?;
    let save = Save { folder: folder.to_owned(), identity: "/data".to_owned(), tags: BTreeMap::new() };
    repository.save(save, Arc::default()).await
}

async fn load(repository: &Repository, snapshot: &Snapshot, folder: &LocalPath, replace: bool) -> Result<Vec<String>> {
    let tally = Arc::<Tally>::default();
    let load = Load { snapshot: snapshot.id.clone(), folder: folder.to_owned(), replace, sparse: true };
    repository.load(load, tally.clone()).await?;
    Ok(tally.failures().1)
}

async fn packs(store: &InMemory) -> Vec<object_store::ObjectMeta> {
    let mut packs: Vec<_> = store.list(Some(&Path::from("repo/data"))).try_collect().await.unwrap();
    packs.sort_by_key(|pack| std::cmp::Reverse(pack.size));
    packs
}

#[tokio::test(flavor = "multi_thread")]
async fn files_come_back_with_their_metadata_and_links_are_not_followed() {
    let (from, to, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap(), TempDir::new().unwrap());
    let odd = OsStr::from_bytes(b"caf\xe9 \"\\\n");
    let content = noise(1_300_000);
    fs::create_dir_all(from.path().join("a/empty")).unwrap();
    fs::write(from.path().join("a/big"), &content).unwrap();
    fs::hard_link(from.path().join("a/big"), from.path().join("twin")).unwrap();
    fs::write(from.path().join(odd), "odd").unwrap();
    fs::set_permissions(from.path().join(odd), Permissions::from_mode(0o4750)).unwrap();
    fs::set_permissions(from.path(), Permissions::from_mode(0o2710)).unwrap();
    fs::write(outside.path().join("secret"), "outside").unwrap();
    symlink(outside.path(), from.path().join("out")).unwrap();
    let sparse = fs::File::create(from.path().join("sparse")).unwrap();
    sparse.write_all_at(b"x", 1 << 20).unwrap();
    sparse.set_len(3 << 20).unwrap();
    sparse.set_modified(std::time::UNIX_EPOCH - std::time::Duration::from_millis(1500)).unwrap();
    // In the way of the restore: links to the outside, under the names of a folder and of a file.
    symlink(outside.path(), to.path().join("a")).unwrap();
    symlink(outside.path().join("secret"), to.path().join("twin")).unwrap();

    let repository = repository(&Arc::default());
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert_eq!(load(&repository, &snapshot, to.path(), false).await.unwrap(), Vec::<String>::new());

    let stat = |root: &TempDir, name: &OsStr| fs::symlink_metadata(root.path().join(name)).unwrap();
    for name in ["a", "a/big", "a/empty", "twin", "out", "sparse"].map(OsStr::new).into_iter().chain([odd]) {
        let facts = |stat: fs::Metadata| (stat.mode(), stat.modified().unwrap(), stat.is_file().then_some(stat.len()));
        assert_eq!(facts(stat(&to, name)), facts(stat(&from, name)), "{name:?}");
    }
    assert_eq!(fs::read(to.path().join("twin")).unwrap(), content);
    assert_eq!(stat(&to, "twin".as_ref()).ino(), stat(&to, "a/big".as_ref()).ino());
    assert_eq!(fs::read(to.path().join("sparse")).unwrap(), fs::read(from.path().join("sparse")).unwrap());
    assert!(stat(&to, "sparse".as_ref()).blocks() * 512 < 1 << 20);
    assert_eq!(stat(&to, ".".as_ref()).mode() & 0o7777, 0o2710);
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
    assert_eq!(fs::read(outside.path().join("secret")).unwrap(), b"outside");
    assert_eq!(save(&repository, from.path()).await.unwrap().uploaded, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn folders_keep_their_times_although_many_threads_fill_them() {
    let (from, to) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let long_ago = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400);
    // More folders than threads, and one with several batches of files.
    let sizes = (0..20).map(|n| (n.to_string(), if n == 7 { 2100 } else { n }));
    for (name, count) in sizes.clone() {
        fs::create_dir(from.path().join(&name)).unwrap();
        (0..count).for_each(|n| fs::write(from.path().join(format!("{name}/{n}")), &name).unwrap());
        fs::File::open(from.path().join(name)).unwrap().set_modified(long_ago).unwrap();
    }
    // In the way of a file: a folder, and a link to a file that must stay as it is.
    fs::create_dir_all(to.path().join("2/0/deep")).unwrap();
    symlink(from.path().join("3/0"), to.path().join("2/1")).unwrap();

    let repository = repository(&Arc::default());
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert_eq!(load(&repository, &snapshot, to.path(), false).await.unwrap(), Vec::<String>::new());
    for (name, count) in sizes {
        assert_eq!(fs::metadata(to.path().join(&name)).unwrap().modified().unwrap(), long_ago, "{name}");
        (0..count).for_each(|n| assert_eq!(fs::read_to_string(to.path().join(format!("{name}/{n}"))).unwrap(), name));
    }
    assert_eq!(fs::read_to_string(from.path().join("3/0")).unwrap(), "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_snapshot_sees_every_change_and_uploads_little_else() {
    let (from, to, store) = (TempDir::new().unwrap(), TempDir::new().unwrap(), Arc::default());
    let mut files = BTreeMap::from([("large".to_owned(), noise(20 << 20)), ("empty".to_owned(), Vec::new())]);
    files.insert("repetitive".to_owned(), noise(3 << 20).repeat(3));
    files.insert("like-a-tree".to_owned(), b"{\"nodes\":[]}\n".to_vec());
    files.extend((0..600).map(|n| (format!("small-{n}"), noise(n))));
    let write = |name: &str, content: &[u8]| fs::write(from.path().join(name), content).unwrap();
    files.iter().for_each(|(name, content)| write(name, content));
    let repository = repository(&store);
    assert!(save(&repository, from.path()).await.unwrap().uploaded > 20 << 20);

    // The same size and modification time, as `rsync --times` leaves them.
    let disguised = from.path().join("small-300");
    let modified = fs::metadata(&disguised).unwrap().modified().unwrap();
    let shifted = [b"inserted", &files["large"][..]].concat();
    for (name, content) in [("large", shifted), ("small-300", noise(300)), ("small-30a", noise(9))] {
        write(name, &content);
        files.insert(name.to_owned(), content);
    }
    fs::File::open(disguised).unwrap().set_modified(modified).unwrap();
    fs::remove_file(from.path().join("small-4")).unwrap();
    files.remove("small-4");
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert!(snapshot.uploaded < 12 << 20, "{}", snapshot.uploaded);

    repository.check().await.unwrap();
    assert_eq!(load(&repository, &snapshot, to.path(), false).await.unwrap(), Vec::<String>::new());
    assert_eq!(fs::read_dir(to.path()).unwrap().count(), files.len());
    files.iter().for_each(|(name, content)| assert!(fs::read(to.path().join(name)).unwrap() == *content, "{name}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_that_cannot_be_read_back_is_neither_built_on_nor_restored_over_data() {
    let (from, store) = (TempDir::new().unwrap(), Arc::default());
    fs::create_dir(from.path().join("books")).unwrap();
    fs::write(from.path().join("books/ledger"), noise(50_000)).unwrap();
    let repository = repository(&store);
    save(&repository, from.path()).await.unwrap();
    let first_trees = packs(&store).await.pop().unwrap().location;
    fs::write(from.path().join("new"), "only the top folder changes").unwrap();
    let second = save(&repository, from.path()).await.unwrap();
    store.delete(&first_trees).await.unwrap();
    fs::write(from.path().join("new"), "and again").unwrap();

    assert!(load(&repository, &second, from.path(), false).await.is_err());
    assert_eq!(fs::read_to_string(from.path().join("new")).unwrap(), "and again");
    let refusal = save(&repository, from.path()).await.err().unwrap();
    assert!(refusal.to_string().contains(r#""books" is damaged"#), "{refusal:#}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_replaced_during_the_copy_comes_back_as_one_of_its_versions() {
    let (from, drafts, to) = (TempDir::new().unwrap(), TempDir::new().unwrap(), TempDir::new().unwrap());
    let versions = ["old", "a longer, newer one"];
    let replace = |n: usize| {
        fs::write(drafts.path().join("next"), versions[n / 300 % 2]).unwrap();
        fs::rename(drafts.path().join("next"), from.path().join((n % 300).to_string())).unwrap();
    };
    (0..300).for_each(replace);
    let repository = repository(&Arc::default());
    repository.ensure().await.unwrap();
    let saving = tokio::spawn({
        let (repository, folder) = (repository.clone(), from.path().to_owned());
        async move { save(&repository, &folder).await }
    });
    (300..).take_while(|_| !saving.is_finished()).for_each(replace);

    load(&repository, &saving.await.unwrap().unwrap(), to.path(), false).await.unwrap();
    for n in 0..300 {
        let content = fs::read_to_string(to.path().join(n.to_string())).unwrap();
        assert!(versions.contains(&content.as_str()), "{content:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_is_named_and_never_costs_the_files_in_place() {
    let (from, to, store) = (TempDir::new().unwrap(), TempDir::new().unwrap(), Arc::default());
    fs::write(from.path().join("ledger"), noise(50_000)).unwrap();
    fs::write(to.path().join("old"), "old").unwrap();
    let repository = repository(&store);
    let snapshot = save(&repository, from.path()).await.unwrap();
    let pack = packs(&store).await.remove(0).location;
    let mut bytes = store.get(&pack).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[100] ^= 1;
    store.put(&pack, bytes.into()).await.unwrap();

    let verdict = repository.verify(vec![snapshot.id.clone()]).await.unwrap().remove(0);
    assert!(format!("{:#}", verdict.unwrap_err()).contains("ledger"));
    assert!(load(&repository, &snapshot, to.path(), true).await.is_err());
    assert!(to.path().join("old").exists());
    assert!(load(&repository, &snapshot, to.path(), false).await.unwrap()[0].contains("ledger"));
    assert!(!to.path().join("ledger").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pack_that_ends_early_fails_its_file() {
    let (from, to, store) = (TempDir::new().unwrap(), TempDir::new().unwrap(), Arc::default());
    fs::write(from.path().join("ledger"), noise(3 << 20)).unwrap();
    let repository = repository(&store);
    let snapshot = save(&repository, from.path()).await.unwrap();
    let pack = packs(&store).await.remove(0).location;
    store.put(&pack, store.get_range(&pack, 0..5 << 19).await.unwrap().into()).await.unwrap();

    let failures = load(&repository, &snapshot, to.path(), false).await.unwrap();
    assert!(failures[0].contains("ledger") && failures[0].contains("truncated"), "{failures:?}");
    assert!(!to.path().join("ledger").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_creators_share_one_key_and_a_stopped_copy_leaves_no_snapshot() {
    let (from, store) = (TempDir::new().unwrap(), Arc::default());
    let (first, second) = (repository(&store), repository(&store));
    tokio::try_join!(first.ensure(), second.ensure()).unwrap();
    let count = async |folder: &str| store.list(Some(&Path::from(folder))).try_collect::<Vec<_>>().await.unwrap().len();
    assert_eq!(count("repo/keys").await, 1);
    first.stop.cancel();
    assert!(save(&first, from.path()).await.is_err());
    assert_eq!((count("repo/snapshots").await, count("repo/ark-busy").await), (0, 0));
    let stranger = Repository { password: "other".to_owned(), ..second };
    assert!(stranger.check().await.unwrap_err().is::<WrongPassword>());
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_gives_way_to_a_backup_and_then_frees_forgotten_data() {
    let (from, store) = (TempDir::new().unwrap(), Arc::default());
    fs::write(from.path().join("file"), noise(50_000)).unwrap();
    let repository = repository(&store);
    let snapshot = save(&repository, from.path()).await.unwrap();
    forget(store.as_ref(), "repo", &snapshot.id[..8]).await.unwrap();

    let backup = Turn::announce(repository.objects.clone(), Side::Backup).await.unwrap();
    assert!(!repository.prune().await.unwrap());
    backup.end().await;
    assert!(repository.prune().await.unwrap());
    assert_eq!(packs(&store).await.len(), 2, "packs are only marked at first");
    assert!(repository.prune_with(PruneOptions::default().keep_delete(jiff::Span::new())).await.unwrap());
    assert_eq!(packs(&store).await.len(), 0);
}
