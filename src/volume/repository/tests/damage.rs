//! Repositories that lose files, or hold corrupt ones.

use jiff::SignedDuration;

use super::*;

async fn flip(store: &InMemory, path: &Path, at: usize) {
    let mut bytes = store.get(path).await.unwrap().bytes().await.unwrap().to_vec();
    let at = at % bytes.len();
    bytes[at] ^= 1;
    store.put(path, bytes.into()).await.unwrap();
}

async fn prune(repository: &Restic, in_days: i64) {
    let now = Timestamp::now() + SignedDuration::from_hours(24 * in_days);
    assert!(repository.prune(Goal::Prune, now).await.unwrap());
}

async fn small_volume() -> TempDir {
    let from = TempDir::new().unwrap();
    fs::create_dir(from.path().join("books")).unwrap();
    fs::write(from.path().join("books/accounts"), noise(50_000)).unwrap();
    settle().await;
    from
}

#[tokio::test(flavor = "multi_thread")]
async fn whichever_file_is_lost_or_cut_short_the_next_backup_restores_and_a_repair_ends_the_damage() {
    let (from, healthy) = (small_volume().await, Arc::default());
    let opened = repository(&healthy).await;
    let first = save(&opened, from.path()).await.unwrap();
    let files = [stored(&healthy, "data").await, stored(&healthy, "index").await].concat();
    for (file, is_lost) in files.iter().flat_map(|file| [(file, true), (file, false)]) {
        let store = Arc::new(healthy.fork());
        match is_lost {
            true => store.delete(&file.location).await.unwrap(),
            false => drop(
                store
                    .put(&file.location, store.get_range(&file.location, 0..file.size / 2).await.unwrap().into())
                    .await,
            ),
        }
        let repository = Restic { storage: storage(&store), ..opened.clone() };
        assert!(!repository.check(false).await.unwrap().faults.is_empty(), "{file:?}");
        let second = save(&repository, from.path()).await.unwrap();
        assert_same_files(restored(&repository, &second).await.path(), from.path());

        assert!(repository.prune(Goal::Repair, Timestamp::now()).await.unwrap());
        let Findings { faults, snapshots, .. } = repository.check(true).await.unwrap();
        assert!(faults.is_empty() && snapshots.values().all(Option::is_none), "{file:?}: {faults:?} {snapshots:?}");
        prune(&repository, 0).await;
        prune(&repository, 1).await;
        assert_same_files(restored(&repository, &first).await.path(), from.path());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_corrupt_pack_that_has_been_found_is_never_relied_on_again() {
    let (from, to, store) = (small_volume().await, TempDir::new().unwrap(), Arc::default());
    let repository = repository(&store).await;
    let snapshot = save(&repository, from.path()).await.unwrap();
    flip(&store, &packs(&store).await[0].location, 100).await;

    let (mut results, damaged) = repository.verify(vec![snapshot.id.clone()]).await.unwrap();
    assert!(damaged && format!("{:#}", results.remove(0).unwrap_err()).contains("accounts"));
    assert!(repository.check(false).await.unwrap().snapshots[&snapshot.id].is_some());
    fs::write(to.path().join("old"), "old").unwrap();
    assert!(load(&repository, &snapshot, to.path(), Replace).await.is_err());
    assert!(to.path().join("old").exists());

    let next = save(&repository, from.path()).await.unwrap();
    assert_same_files(restored(&repository, &next).await.path(), from.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_snapshot_gives_back_every_whole_file_and_names_the_others_even_after_a_prune() {
    let (from, store) = (small_volume().await, Arc::default());
    let repository = repository(&store).await;
    fs::write(from.path().join("notes"), noise(100)).unwrap();
    let snapshot = save(&repository, from.path()).await.unwrap();
    flip(&store, &packs(&store).await[0].location, 25_000).await;
    assert!(!repository.check(true).await.unwrap().faults.is_empty());
    for day in 0..3 {
        let to = TempDir::new().unwrap();
        let failed = load(&repository, &snapshot, to.path(), Refuse).await.unwrap();
        assert!(matches!(&failed[..], [only] if only.contains("books/accounts")), "{failed:?}");
        assert!(!to.path().join("books/accounts").exists());
        assert_eq!(fs::read(to.path().join("notes")).unwrap(), fs::read(from.path().join("notes")).unwrap());
        prune(&repository, day).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_folder_costs_no_other() {
    let (from, to, store) = (small_volume().await, TempDir::new().unwrap(), Arc::default());
    let repository = repository(&store).await;
    save(&repository, from.path()).await.unwrap();
    let first_trees = packs(&store).await.pop().unwrap().location;
    fs::write(from.path().join("new"), "only the top folder changes").unwrap();
    let second = save(&repository, from.path()).await.unwrap();
    store.delete(&first_trees).await.unwrap();

    let failed = load(&repository, &second, to.path(), Refuse).await.unwrap();
    assert!(matches!(&failed[..], [only] if only.contains("books")), "{failed:?}");
    assert!(to.path().join("new").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_deletes_nothing_while_a_tree_cannot_be_read() {
    let (from, healthy) = (small_volume().await, Arc::default());
    let opened = repository(&healthy).await;
    let snapshot = save(&opened, from.path()).await.unwrap();
    let [data, trees] = <[_; 2]>::try_from(packs(&healthy).await).unwrap().map(|pack| pack.location);
    for is_lost in [true, false] {
        let store = Arc::new(healthy.fork());
        let repository = Restic { storage: storage(&store), ..opened.clone() };
        match is_lost {
            true => store.delete(&trees).await.unwrap(),
            false => flip(&store, &trees, 20).await,
        }
        for day in 0..3 {
            prune(&repository, day).await;
        }
        assert!(store.head(&data).await.is_ok(), "the files below the tree are gone");

        store.put(&trees, healthy.get(&trees).await.unwrap().bytes().await.unwrap().into()).await.unwrap();
        assert_same_files(restored(&repository, &snapshot).await.path(), from.path());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_creators_share_one_key_and_a_stopped_copy_leaves_no_snapshot() {
    let (from, store) = (TempDir::new().unwrap(), Arc::default());
    let (first, second) = tokio::join!(repository(&store), repository(&store));
    assert_eq!(stored(&store, "keys").await.len(), 1);
    first.storage.stop.cancel();
    assert!(save(&first, from.path()).await.is_err());
    assert_eq!((stored(&store, "snapshots").await.len(), stored(&store, "ark-busy").await.len()), (0, 0));
    restored(&second, &save(&second, from.path()).await.unwrap()).await;
    assert!(storage(&store).open(&["other".to_owned()], true).await.err().unwrap().is::<WrongPassword>());
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_gives_way_to_a_backup_and_then_frees_forgotten_data() {
    let (from, store) = (small_volume().await, Arc::default());
    let repository = repository(&store).await;
    let snapshot = save(&repository, from.path()).await.unwrap();
    forget(store.as_ref(), "repo", &snapshot.id[..8]).await.unwrap();

    let backup = Lock::announce(repository.storage.objects.clone(), Purpose::Backup).await.unwrap();
    assert!(!repository.prune(Goal::Prune, Timestamp::now()).await.unwrap());
    backup.release().await;
    prune(&repository, 0).await;
    assert_eq!(packs(&store).await.len(), 2, "packs are only marked at first");
    prune(&repository, 1).await;
    assert_eq!(packs(&store).await.len(), 0);
}
