//! Raw block volumes behind the real BusyBox. A file stands in for each device.

use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::NamedTempFile;

use super::ExistingFiles::Discard;
use super::streamed::BusyBox;
use super::*;

const MIB: usize = 1 << 20;

/// Zeros, apart from the pieces at their offsets.
fn device(size: usize, pieces: &[(usize, Vec<u8>)]) -> NamedTempFile {
    let device = NamedTempFile::new().unwrap();
    device.as_file().set_len(size as u64).unwrap();
    pieces.iter().for_each(|(at, bytes)| device.as_file().write_all_at(bytes, *at as u64).unwrap());
    device
}

async fn save_device(repository: &Restic, shell: &Arc<BusyBox>, from: &NamedTempFile) -> NewSnapshot {
    let (snapshot, failed) = try_save_from(repository, from.path(), shell.device(from.path())).await.unwrap();
    assert_eq!(failed, [""; 0]);
    snapshot
}

async fn fill(repository: &Restic, snapshot: &NewSnapshot, mount: Mount, existing_files: ExistingFiles) -> Result<()> {
    let (snapshot, workload) = (snapshot.id.clone(), Workload::default());
    let options = RestoreOptions { snapshot, mount, existing_files, sparse: true, workload, only: Vec::new() };
    repository.restore(options, Arc::default(), Box::pin(ready(Ok(())))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_zeros_nor_unchanged_blocks_are_sent_or_stored() {
    let (repository, shell) = (repository(&Arc::default()).await, BusyBox::new());
    // It spans two batches, and ends in a short blob.
    let size = 130 * MIB + 512;
    let from = device(size, &[(100, noise(MIB)), (127 * MIB, noise(2 * MIB)), (size - 1, vec![1])]);
    let first = save_device(&repository, &shell, &from).await;
    assert!(first.uploaded < (3 * MIB + 20_000) as u64 && shell.traffic() < 4 * MIB as u64);
    assert_eq!(save_device(&repository, &shell, &from).await.uploaded, 0);
    assert!(shell.traffic() < 100_000);

    from.as_file().write_all_at(&noise(4096), 128 << 20).unwrap();
    from.as_file().write_all_at(&[0], size as u64 - 1).unwrap();
    let changed = save_device(&repository, &shell, &from).await;
    assert!(changed.uploaded < 600_000 && shell.traffic() < 700_000);
    let to = device(size, &[]);
    fill(&repository, &changed, shell.device(to.path()), Refuse).await.unwrap();
    assert!(fs::read(&to).unwrap() == fs::read(&from).unwrap());
    assert!(shell.traffic() < 4 * MIB as u64 && to.as_file().metadata().unwrap().blocks() * 512 < 4 * MIB as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_is_written_only_if_the_image_fits_and_may_replace_what_it_holds() {
    let store = Arc::default();
    let (repository, shell) = (repository(&store).await, BusyBox::new());
    let (from, old) = (device(3 * MIB, &[(MIB, noise(100_000))]), noise(4 * MIB));
    let (snapshot, small, used) =
        (save_device(&repository, &shell, &from).await, device(MIB, &[]), device(0, &[(0, old.clone())]));
    let refusal = async |snapshot, to: &NamedTempFile, existing_files| {
        fill(&repository, snapshot, shell.device(to.path()), existing_files).await.unwrap_err()
    };
    assert!(refusal(&snapshot, &small, Discard).await.to_string().contains("3145728 bytes, and this one 1048576"));
    assert!(refusal(&snapshot, &used, Refuse).await.is::<NotEmpty>());
    let folder = TempDir::new().unwrap();
    let files = save(&repository, folder.path()).await.unwrap();
    assert!(refusal(&files, &used, Replace).await.to_string().contains("not the image of a device"));
    let pack = packs(&store).await.remove(0).location;
    let content = store.get(&pack).await.unwrap().bytes().await.unwrap();
    store.delete(&pack).await.unwrap();
    assert!(refusal(&snapshot, &used, Replace).await.is::<Damage>());
    assert!(fs::read(&used).unwrap() == old);

    store.put(&pack, content.into()).await.unwrap();
    fill(&repository, &snapshot, shell.device(used.path()), Replace).await.unwrap();
    assert!(fs::read(&used).unwrap() == [&fs::read(&from).unwrap(), &old[3 * MIB..]].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_stream_is_opened_again_and_a_lost_pack_is_stored_again() {
    let store = Arc::default();
    let (repository, shell) = (repository(&store).await, BusyBox::new());
    let (from, to) = (device(4 * MIB, &[(0, noise(3 * MIB))]), device(4 * MIB, &[]));
    save_device(&repository, &shell, &from).await;
    store.delete(&packs(&store).await[0].location).await.unwrap();
    shell.break_after(MIB as u64);
    let snapshot = save_device(&repository, &shell, &from).await;
    assert!(shell.traffic() > 4 * MIB as u64);
    shell.break_after(MIB as u64);
    fill(&repository, &snapshot, shell.device(to.path()), Refuse).await.unwrap();
    assert!(shell.traffic() > 4 * MIB as u64);
    assert!(fs::read(&to).unwrap() == fs::read(&from).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_that_changes_is_read_again_and_one_that_never_holds_still_is_reported() {
    let repository = repository(&Arc::default()).await;
    for (writes, is_reported) in [(2, false), (3, true)] {
        let (from, to, passes) = (device(2 * MIB, &[]), device(2 * MIB, &[]), AtomicUsize::new(0));
        let file = from.reopen().unwrap();
        let shell = BusyBox::watching(move |script| {
            if script.contains("hash_run") && passes.fetch_add(1, Ordering::SeqCst) < writes {
                file.write_all_at(&noise(100), MIB as u64).unwrap();
            }
        });
        let (snapshot, failed) = try_save_from(&repository, from.path(), shell.device(from.path())).await.unwrap();
        assert_eq!(failed.concat().contains("kept changing"), is_reported, "{failed:?}");
        fill(&repository, &snapshot, shell.device(to.path()), Refuse).await.unwrap();
        assert!(fs::read(&to).unwrap() == fs::read(&from).unwrap());
    }
}
