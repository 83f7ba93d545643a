//! Repositories that Kopia wrote. `tests/fixtures/README.md` says what each holds.

use std::ops::Range;
use std::sync::Mutex;

use sha2::{Digest, Sha256};

use super::streamed::BusyBox;
use super::*;
use crate::volume::repository::entry::{Entry, Kind};
use crate::volume::repository::snapshot::{WHOLE_FILE, Walk};

const PASSWORD: &str = "static-passw0rd";

fn fixture(path: &str) -> PathBuf {
    LocalPath::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

async fn open(folder: &str) -> (Arc<InMemory>, Arc<dyn Repository>) {
    let store = Arc::new(InMemory::new());
    for blob in fs::read_dir(fixture(folder)).unwrap().map(Result::unwrap) {
        let path = Path::from(format!("repo/{}", blob.file_name().display()));
        store.put(&path, fs::read(blob.path()).unwrap().into()).await.unwrap();
    }
    (store.clone(), storage(&store).open_kopia(&[PASSWORD.to_owned()]).await.unwrap())
}

/// By label, the ID of each snapshot and a line for each entry of the folder that it was taken of.
type Sources = BTreeMap<String, (String, Vec<String>)>;

fn sources(name: &str) -> Sources {
    let file = fs::File::open(fixture(&format!("kopia/{name}.txt.zst"))).unwrap();
    let text = String::from_utf8(zstd::decode_all(file).unwrap()).unwrap();
    let section = |section: &str| {
        let mut lines = section.lines();
        let (label, id) = lines.next().unwrap().split_once(' ').unwrap();
        (label.to_owned(), (id.to_owned(), lines.map(String::from).collect()))
    };
    text.split("# ").skip(1).map(section).collect()
}

fn bytes_of(snapshot: &dyn Snapshot, file: &Entry, range: Range<u64>) -> Vec<u8> {
    let parts = Mutex::new(BTreeMap::new());
    let keep = |start, bytes: &[u8]| {
        parts.lock().unwrap().insert(start, bytes.to_vec());
        Ok(())
    };
    assert_eq!(snapshot.read(file, range.clone(), &keep).unwrap(), file.size);
    let mut whole = Vec::new();
    for (start, bytes) in parts.into_inner().unwrap() {
        assert_eq!(start, range.start + whole.len() as u64);
        whole.extend_from_slice(&bytes);
    }
    whole
}

/// In the form of [`sources`].
async fn describe(repository: &dyn Repository, id: &str) -> Vec<String> {
    let snapshot = repository.snapshot(id).await.unwrap();
    let line = |snapshot: &dyn Snapshot, (path, entry): (PathBuf, Result<Entry>)| {
        let entry = entry.unwrap();
        let what = match &entry.kind {
            Kind::File => hex::encode(Sha256::digest(bytes_of(snapshot, &entry, WHOLE_FILE))),
            Kind::Symlink(target) => format!("->{}", target.display()),
            _ => "folder".to_owned(),
        };
        let [mode, uid, gid] = [entry.meta.permissions, entry.meta.uid, entry.meta.gid].map(Option::unwrap);
        format!("/{} {mode:o} {uid}:{gid} {} {what}", path.display(), entry.meta.modified.unwrap().as_nanosecond())
    };
    let lines = move || {
        let entries = Walk::new(&*snapshot, &[])?.chain([(PathBuf::new(), Ok(snapshot.root().clone()))]);
        let mut lines = Vec::from_iter(entries.map(|entry| line(&*snapshot, entry)));
        lines.sort();
        Ok(lines)
    };
    blocking(lines).await.unwrap()
}

async fn assert_reads(repository: &dyn Repository, sources: &Sources, labels: &[&str]) {
    for label in labels {
        let (id, lines) = &sources[*label];
        assert_eq!(describe(repository, id).await, *lines, "{label}");
    }
}

async fn fault(repository: &dyn Repository, id: &str) -> Option<anyhow::Error> {
    repository.verify(vec![id.to_owned()]).await.unwrap().0.remove(0).err()
}

async fn assert_damage(repository: &dyn Repository, id: &str, says: &str) {
    let error = fault(repository, id).await.unwrap();
    assert!(error.to_string().contains(says) && error.is::<Damage>(), "{error:#}");
}

/// Gives the files that were not restored.
async fn restore(repository: &dyn Repository, id: &str, mount: Mount) -> Vec<String> {
    let (snapshot, workload, progress) = (id.to_owned(), Workload::default(), Arc::<Progress>::default());
    let options = RestoreOptions { snapshot, mount, existing_files: Refuse, sparse: true, workload, only: Vec::new() };
    repository.restore(options, progress.clone(), Box::pin(ready(Ok(())))).await.unwrap();
    progress.report().named
}

/// Restores into a mounted folder and through a helper, and compares each with the folder that was saved.
async fn assert_restores(repository: &dyn Repository, (id, lines): &(String, Vec<String>)) {
    for is_streamed in [false, true] {
        let (to, helper) = (TempDir::new().unwrap(), BusyBox::new());
        let mount = if is_streamed { helper.mount(to.path()) } else { Mount::Local(to.path().into()) };
        assert_eq!(restore(repository, id, mount).await, [""; 0]);
        for line in lines {
            let [what, time, owner, mode, name] = Vec::from_iter(line.rsplitn(5, ' '))[..] else { panic!("{line}") };
            let path = to.path().join(&name[1..]);
            let stat = fs::symlink_metadata(&path).unwrap();
            // Only root can give files away, and a file that it is not given to loses setuid.
            if rustix::process::geteuid().is_root() {
                let found = format!("{:o} {}:{}", stat.mode() & 0o7777, stat.uid(), stat.gid());
                assert_eq!(found, format!("{mode} {owner}"), "{name}");
            }
            // A helper sets whole seconds, and the top folder is touched only if its owner or mode differs.
            if !is_streamed && name != "/" {
                assert_eq!((stat.mtime() * 1_000_000_000 + stat.mtime_nsec()).to_string(), time, "{name}");
            }
            let found = if stat.is_file() {
                fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
                hex::encode(Sha256::digest(fs::read(&path).unwrap()))
            } else {
                fs::read_link(&path).map_or("folder".into(), |target| format!("->{}", target.display()))
            };
            assert_eq!(found, what, "{name}");
        }
        assert_eq!(facts(to.path()).len(), lines.len());
    }
}

/// Reads a range of a block-mode snapshot.
async fn device_bytes(repository: &dyn Repository, id: &str, range: Range<u64>) -> Vec<u8> {
    let snapshot = repository.snapshot(id).await.unwrap();
    let read = move || {
        let [device] = &snapshot.list(snapshot.root())?.collect::<Result<Vec<_>>>()?[..] else { panic!() };
        assert_eq!(device.name, "device");
        Ok(bytes_of(&*snapshot, device, range))
    };
    blocking(read).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn veleros_backups_and_moved_snapshots_hold_what_went_in() {
    let ((_, repository), sources) = (open("velero-1.18-kopia/kopia/depot").await, sources("velero"));
    assert_reads(&*repository, &sources, &["monday", "tuesday", "home"]).await;
    assert_restores(&*repository, &sources["tuesday"]).await;
    assert_damage(&*repository, &sources["deleted"].0, "has been deleted").await;
    let (id, hash) = &sources["disk"];
    assert_eq!(hex::encode(Sha256::digest(device_bytes(&*repository, id, WHOLE_FILE).await)), hash[0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn format_1_is_read_with_each_compressor_that_is_known() {
    let ((_, repository), sources) = (open("kopia/format-1").await, sources("format-1"));
    assert_reads(&*repository, &sources, &["zstd", "gzip", "pgzip", "deflate-default"]).await;
    let error = fault(&*repository, &sources["s2-default"].0).await.unwrap();
    assert!(format!("{error:#}").contains("the compressor s2") && !error.is::<Damage>(), "{error:#}");
}

#[tokio::test(flavor = "multi_thread")]
async fn format_2_is_read_and_so_is_any_range_of_a_device() {
    let ((_, repository), sources) = (open("kopia/format-2").await, sources("format-2"));
    assert_reads(&*repository, &sources, &["small"]).await;
    let id = &sources["block"].0;
    assert_eq!(device_bytes(&*repository, id, 1..7).await, b"irst\0\0");
    let tail = device_bytes(&*repository, id, (200 << 20) - 300_004..u64::MAX).await;
    assert!(tail == [&vec![0; 300_000][..], b"last"].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn format_3_is_read_after_its_epochs_were_compacted() {
    let ((_, repository), sources) = (open("kopia/format-3").await, sources("format-3"));
    assert_reads(&*repository, &sources, &["first", "day-2", "day-5", "day-8", "large"]).await;
    assert_restores(&*repository, &sources["large"]).await;
    assert_damage(&*repository, &sources["deleted"].0, "has been deleted").await;
    assert_damage(&*repository, "0123", "snapshot 0123 is missing").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_cut_or_changed_blob_is_damage_and_nothing_is_written() {
    const SNAPSHOT: &str = "104ef4b3af7b0910ee05c363bcb5faff";
    let (store, repository) = open("velero-1.18/kopia/shop").await;
    assert!(fault(&*repository, SNAPSHOT).await.is_none());
    let blobs = stored(&store, "").await;
    let of_the_backup = Vec::from_iter(blobs.iter().filter(|blob| blob.location.as_ref().contains("-sc100b46e")));
    assert_eq!(of_the_backup.len(), 3, "its data, its metadata and its index");
    for object_store::ObjectMeta { location, .. } in of_the_backup {
        let intact = store.get(location).await.unwrap().bytes().await.unwrap();
        for damaged in
            [None, Some(Vec::new()), Some(intact[..99].to_vec()), Some(intact.iter().map(|it| !it).collect())]
        {
            match damaged {
                Some(damaged) => drop(store.put(location, damaged.into()).await.unwrap()),
                None => store.delete(location).await.unwrap(),
            }
            let error = fault(&*repository, SNAPSHOT).await.unwrap();
            let is_named =
                [location.filename().unwrap(), "is missing"].iter().any(|it| format!("{error:#}").contains(it));
            assert!(error.is::<Damage>() && is_named, "{location}: {error:#}");
        }
        store.put(location, intact.into()).await.unwrap();
    }

    // The largest blob holds the files and the link's target. The folders still come back.
    store.delete(&blobs[0].location).await.unwrap();
    let to = TempDir::new().unwrap();
    assert_eq!(restore(&*repository, SNAPSHOT, Mount::Local(to.path().into())).await.len(), 3);
    assert_eq!(Vec::from_iter(facts(to.path()).into_keys()), ["", "empty", "orders"].map(PathBuf::from));

    assert!(repository.prune(Goal::Prune, Timestamp::now()).await.is_err());
    assert!(storage(&store).open_kopia(&["other".to_owned()]).await.err().unwrap().is::<WrongPassword>());
    assert_eq!(stored(&store, "").await.len(), blobs.len() - 1);
}
