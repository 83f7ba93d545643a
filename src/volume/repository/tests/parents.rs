//! Which snapshot a copy builds on.

use rustic_core::repofile::SnapshotFile;

use super::*;
use crate::volume::repository::restic::format::files::decode_file;
use crate::volume::repository::restic::storage::backend::hex;

/// Saves the volume, checks that it comes back, and gives the new snapshot's ID and its parent's.
async fn save_on(repository: &Restic, volume: &TempDir) -> (String, Option<String>) {
    fs::write(volume.path().join("file"), noise(100)).unwrap();
    let snapshot = save(repository, volume.path()).await.unwrap();
    assert_same_files(volume.path(), restored(repository, &snapshot).await.path());
    let parent = parent_of(repository, &snapshot).await;
    (snapshot.id, parent)
}

async fn parent_of(repository: &Restic, snapshot: &NewSnapshot) -> Option<String> {
    let file = repository.storage.objects.get(&Path::from(format!("snapshots/{}", snapshot.id))).await.unwrap();
    let (id, file) = (snapshot.id.parse().unwrap(), file.bytes().await.unwrap().into());
    decode_file::<SnapshotFile>(&repository.key.cipher, &id, file).unwrap().parent.map(|parent| hex(&parent))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_copy_in_one_attempt_does_not_build_on_the_first() {
    let (repository, volume) = (repository(&Arc::new(InMemory::new())).await, TempDir::new().unwrap());
    let (mut ids, mut parents) = (Vec::new(), Vec::new());
    for attempt in ["monday", "monday", "tuesday", "tuesday"] {
        let (mount, tags) = (Mount::Local(volume.path().to_owned()), [(ATTEMPT_TAG.to_owned(), attempt.to_owned())]);
        let save = BackupOptions { mount, identity: "/data".to_owned(), tags: tags.into(), copies_ahead: false };
        let snapshot = repository.backup(save, Arc::default(), Box::pin(ready(Ok(())))).await.unwrap();
        parents.push(parent_of(&repository, &snapshot).await);
        ids.push(Some(snapshot.id));
    }
    assert_eq!(parents, [None, None, ids[1].clone(), ids[1].clone()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_reads_all_snapshots_only_if_its_volumes_latest_is_gone() {
    let store = Arc::new(InMemory::new());
    let (repository, volume, other) = (repository(&store).await, TempDir::new().unwrap(), TempDir::new().unwrap());
    let (first, none) = save_on(&repository, &volume).await;
    let record = stored(&store, "ark-latest").await.remove(0).location;
    let (others, none_either) = save_on(&repository, &other).await;
    assert_eq!((none, none_either), (None, None));
    let (second, parent) = save_on(&repository, &volume).await;
    assert_eq!(parent.as_ref(), Some(&first));

    store.put(&record, first.clone().into()).await.unwrap();
    let (third, parent) = save_on(&repository, &volume).await;
    assert_eq!(parent, Some(first), "a search would have found the second");

    forget(store.as_ref(), "repo", &third).await.unwrap();
    let (mut latest, parent) = save_on(&repository, &volume).await;
    assert_eq!(parent, Some(second));

    for wrong in [others, "garbage".to_owned(), String::new()] {
        store.put(&record, wrong.into()).await.unwrap();
        let (new, parent) = save_on(&repository, &volume).await;
        assert_eq!(parent, Some(std::mem::replace(&mut latest, new)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prune_forgets_the_volumes_that_have_no_snapshot_left() {
    let store = Arc::new(InMemory::new());
    let (repository, kept, gone) = (repository(&store).await, TempDir::new().unwrap(), TempDir::new().unwrap());
    let (first, _) = save_on(&repository, &kept).await;
    for volume in [&kept, &gone] {
        forget(store.as_ref(), "repo", &save_on(&repository, volume).await.0).await.unwrap();
    }
    assert!(repository.prune(Goal::Prune, jiff::Timestamp::now()).await.unwrap());
    assert_eq!(stored(&store, "ark-latest").await.len(), 1);
    assert_eq!(save_on(&repository, &kept).await.1, Some(first));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_written_in_place_uploads_one_blob_for_each_change_and_one_that_shifts_little_more() {
    let (repository, volume) = (repository(&Arc::new(InMemory::new())).await, TempDir::new().unwrap());
    let (path, mut content) = (volume.path().join("disk"), noise(12 << 20));
    let mut save_and_list = async |edit: &dyn Fn(&mut Vec<u8>)| {
        edit(&mut content);
        fs::write(&path, &content).unwrap();
        let snapshot = save(&repository, volume.path()).await.unwrap();
        assert_same_files(volume.path(), restored(&repository, &snapshot).await.path());
        let (opened, blobs) = (repository.snapshot(&snapshot.id).await.unwrap(), std::sync::Mutex::new(Vec::new()));
        let list = move || {
            let file = lookup::find(&*opened, "disk".as_ref())?;
            opened.read(&file, snapshot::WHOLE_FILE, &|start, _| {
                blobs.lock().unwrap().push(start);
                Ok(())
            })?;
            Ok(std::collections::BTreeSet::from_iter(blobs.into_inner().unwrap()))
        };
        (blocking(list).await.unwrap(), snapshot.uploaded)
    };
    let (cuts, _) = save_and_list(&|_| {}).await;
    let [start, end] = [2, 3].map(|nth| *cuts.iter().nth(nth).unwrap() as usize);
    let (same_cuts, uploaded) =
        save_and_list(&|content| content[start..end].copy_from_slice(&noise(end - start))).await;
    assert_eq!(same_cuts, cuts);
    assert!(uploaded < (end - start + 4096) as u64, "{uploaded}");
    let (_, uploaded) = save_and_list(&|content| content.insert(11 << 20, 7)).await;
    assert!(uploaded < 11 << 20, "{uploaded}");
}

#[tokio::test(flavor = "multi_thread")]
async fn backups_in_a_row_keep_a_prune_out_and_each_comes_back() {
    let store = Arc::new(InMemory::new());
    let (repository, volumes) = (repository(&store).await, [(); 3].map(|()| TempDir::new().unwrap()));
    let (earlier, _) = save_on(&repository, &volumes[2]).await;
    assert!(storage(&store).begin_backups(&["wrong".to_owned()]).await.is_err());
    assert!(repository.prune(Goal::Prune, jiff::Timestamp::now()).await.unwrap());
    let (passwords, mut snapshots) = ([crate::volume::repository::WELL_KNOWN_PASSWORD.to_owned()], Vec::new());
    let mut backups = storage(&store).begin_backups(&passwords).await.unwrap();
    for volume in &volumes {
        fs::write(volume.path().join("common"), "in each of them").unwrap();
        let (mount, identity) = (Mount::Local(volume.path().to_owned()), volume.path().display().to_string());
        let save = BackupOptions { mount, identity, tags: BTreeMap::new(), copies_ahead: false };
        snapshots.push(backups.take(save, Arc::default(), Box::pin(ready(Ok(())))).await.unwrap());
        assert!(!repository.prune(Goal::Prune, jiff::Timestamp::now()).await.unwrap());
    }
    backups.end().await;
    assert_eq!(parent_of(&repository, &snapshots[2]).await, Some(earlier));
    assert!(repository.prune(Goal::Prune, jiff::Timestamp::now()).await.unwrap());
    for (volume, snapshot) in volumes.iter().zip(&snapshots) {
        assert_same_files(volume.path(), restored(&repository, snapshot).await.path());
    }
}
