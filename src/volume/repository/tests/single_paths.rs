//! Reading, downloading and putting back single files and folders of a snapshot.

use super::streamed::BusyBox;
use super::*;
use crate::volume::repository::entry::{Entry, FileMetadata, Kind};
use crate::volume::repository::restore::download;
use crate::volume::repository::snapshot::{Entries, Sink};

const ODD: &str = "-it's \"odd\"\n*<&>";

fn write(root: &LocalPath, path: &str, content: &[u8]) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

/// A saved volume, and the content of its file `large`.
async fn saved(store: &Arc<InMemory>, large: usize) -> (Restic, NewSnapshot, TempDir, Vec<u8>) {
    let (repository, volume, large) = (repository(store).await, TempDir::new().unwrap(), noise(large));
    for path in ["top", "a/one", "a/two", "a/.hidden", "a/deep/three", "b/c/four", "b/five", &format!("a/{ODD}")] {
        write(volume.path(), path, path.as_bytes());
    }
    write(volume.path(), "a/empty", b"");
    write(volume.path(), "large", &large);
    symlink("one", volume.path().join("a/link")).unwrap();
    fs::set_permissions(volume.path().join("a/one"), Permissions::from_mode(0o640)).unwrap();
    let snapshot = save(&repository, volume.path()).await.unwrap();
    (repository, snapshot, volume, large)
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_listed_read_and_downloaded_and_damage_is_named() {
    let store = Arc::default();
    let (repository, snapshot, volume, large) = saved(&store, 17 << 20).await;
    let open = async || {
        VolumeFiles::new(repository.snapshot(&snapshot.id).await.unwrap(), CancellationToken::new().drop_guard())
    };
    let files = open().await;
    let read = async |path: &str| -> Result<Vec<u8>> {
        Ok(files.read(path.as_ref()).await?.1.try_collect::<Vec<_>>().await?.concat())
    };
    assert!(read("/large").await.unwrap() == large);
    assert_eq!(read("./a/empty").await.unwrap(), b"");
    assert_eq!(read(&format!("a/{ODD}")).await.unwrap(), format!("a/{ODD}").as_bytes());
    for (path, says) in
        [("a", "folder"), ("a/link", "link to"), ("a/link/x", "link to"), ("a/../top", ".."), ("z", "no")]
    {
        let error = format!("{:#}", read(path).await.unwrap_err());
        assert!(error.contains(says), "{path}: {error}");
    }
    let listed = files.list("b".as_ref()).await.unwrap();
    let listed = Vec::from_iter(listed.iter().map(|entry| (entry.name.as_str(), entry.kind)));
    assert_eq!(listed, [("c", FileKind::Folder), ("five", FileKind::File)]);

    let to = TempDir::new().unwrap();
    let downloaded = files.download("a".as_ref(), to.path().join("a"), |_| {}).await.unwrap();
    assert_eq!((downloaded.files, downloaded.failed), (7, vec![]));
    assert_same_files(&volume.path().join("a"), &to.path().join("a"));
    let again = files.download("top".as_ref(), to.path().join("a"), |_| {}).await.unwrap_err();
    assert!(again.to_string().contains("exists already"), "{again:#}");

    store.delete(&packs(&store).await[0].location).await.unwrap();
    let files = open().await;
    assert!(files.read("large".as_ref()).await.is_err_and(|error| error.is::<Damage>()));
    let downloaded = files.download("large".as_ref(), to.path().join("large"), |_| {}).await.unwrap();
    assert_eq!((downloaded.failed.len(), fs::read_dir(to.path()).unwrap().count()), (1, 1));
}

/// A snapshot that no backup would write. A folder's content is its entries, and each file holds one byte.
struct Forged(Entry, CancellationToken);

impl Snapshot for Forged {
    fn root(&self) -> &Entry {
        &self.0
    }

    fn size(&self) -> Option<u64> {
        None
    }

    fn list(&self, folder: &Entry) -> Result<Entries> {
        Ok(Box::new(folder.content.downcast_ref::<Vec<Entry>>().unwrap().clone().into_iter().map(Ok)))
    }

    fn read(&self, _: &Entry, _: std::ops::Range<u64>, sink: Sink) -> Result<u64> {
        sink(0, b"x").map(|()| 1)
    }

    fn record_damage(&self) -> bool {
        false
    }

    fn stop(&self) -> &CancellationToken {
        &self.1
    }
}

#[test]
fn a_download_stays_in_its_folder_whatever_names_and_links_it_holds() {
    let entry = |name: &str, kind: Kind, entries: Vec<Entry>| {
        let meta = FileMetadata { permissions: Some(0o6777), ..FileMetadata::default() };
        Entry { name: name.into(), kind, size: 1, meta, hard_link: None, content: Arc::new(entries) }
    };
    let file = |name: &str| entry(name, Kind::File, Vec::new());
    let home = TempDir::new().unwrap();
    let outside = home.path().join("outside");
    write(&outside, "kept", b"kept");
    let before = facts(&outside);
    let entries = vec![
        file("../../outside/new"),
        file(outside.join("absolute").to_str().unwrap()),
        entry("..", Kind::Folder, vec![file("new")]),
        entry("folder", Kind::Symlink(outside.clone()), Vec::new()),
        entry("folder", Kind::Folder, vec![file("new")]),
        entry("file", Kind::Symlink(outside.join("kept")), Vec::new()),
        entry("between", Kind::Folder, Vec::new()),
        file("file"),
        entry("disk", Kind::BlockDevice(0x800), Vec::new()),
        file("program"),
    ];
    let forged = Forged(entry("", Kind::Folder, entries), CancellationToken::new());
    let target = home.path().join("to/copy");
    let downloaded = download::run(&forged, forged.0.clone(), &target, &|_| {}).unwrap();
    assert_eq!((downloaded.failed.len(), downloaded.skipped.len()), (5, 1), "{downloaded:?}");
    assert_eq!(facts(&outside), before);
    let written = Vec::from_iter(facts(&home.path().join("to")).into_keys().map(|path| path.display().to_string()));
    assert_eq!(written, ["", "copy", "copy/between", "copy/file", "copy/folder", "copy/program"]);
    assert_eq!(fs::metadata(target.join("program")).unwrap().mode() & 0o7777, 0o755);
}

/// Gives the files that were not restored.
async fn put_back(repository: &Restic, snapshot: &NewSnapshot, mount: Mount, paths: &[&str]) -> Result<Vec<String>> {
    let (progress, only) = (Arc::<Progress>::default(), paths.iter().map(PathBuf::from).collect());
    let (snapshot, workload) = (snapshot.id.clone(), Workload::default());
    let options = RestoreOptions { snapshot, mount, existing_files: Refuse, sparse: true, workload, only };
    repository.restore(options, progress.clone(), Box::pin(ready(Ok(())))).await?;
    assert_eq!(progress.report().losses.warning(), "");
    Ok(progress.report().named)
}

#[tokio::test(flavor = "multi_thread")]
async fn chosen_files_go_back_and_no_others_are_touched() {
    for is_streamed in [false, true] {
        let (store, outside) = (Arc::default(), TempDir::new().unwrap());
        let (repository, snapshot, volume, _) = saved(&store, 1 << 20).await;
        let (live, saved) = (volume.path(), facts(volume.path()));
        let mount = if is_streamed { BusyBox::new().mount(live) } else { Mount::Local(live.to_owned()) };
        let put_back = async |paths: &[&str]| put_back(&repository, &snapshot, mount.clone(), paths).await;

        ["a/deep", "b"].iter().for_each(|path| fs::remove_dir_all(live.join(path)).unwrap());
        ["a/two", "a/link"].iter().for_each(|path| fs::remove_file(live.join(path)).unwrap());
        symlink(outside.path(), live.join("a/two")).unwrap();
        for path in ["top", "large", "a/one", "a/.hidden", "a/new", &format!("a/{ODD}"), ".ark-restoring/stale"] {
            write(live, path, b"live");
        }
        fs::set_permissions(live.join("a"), Permissions::from_mode(0o750)).unwrap();
        let mut expected = facts(live);
        assert!(put_back(&["a", "a/absent"]).await.is_err_and(|error| format!("{error:#}").contains("absent")));
        assert_eq!(facts(live), expected);

        assert_eq!(put_back(&["/a/", "a/one", "b/c/four", "large"]).await.unwrap(), [""; 0]);
        let is_kept = |path: &PathBuf| ["", "top", "a", "b/five"].iter().any(|kept| path == LocalPath::new(kept));
        expected.retain(|path, _| !path.starts_with(".ark-restoring"));
        expected.extend(saved.into_iter().filter(|(path, _)| !is_kept(path)));
        assert_eq!(Vec::from_iter(facts(live).keys()), Vec::from_iter(expected.keys()), "streamed: {is_streamed}");
        assert!(facts(live) == expected, "streamed: {is_streamed}");

        // Neither a folder nor a link to one gives way.
        fs::remove_dir_all(live.join("b")).unwrap();
        symlink(outside.path(), live.join("b")).unwrap();
        fs::remove_file(live.join("top")).unwrap();
        write(live, "top/mine", b"live");
        let (expected, mut failed) = (facts(live), put_back(&["/"]).await.unwrap());
        failed.sort();
        assert!(
            failed.len() == 2 && failed[0].starts_with("\"b\": only") && failed[1].starts_with("\"top\""),
            "{failed:?}"
        );
        assert!(facts(live) == expected && fs::read_dir(outside.path()).unwrap().count() == 0);

        write(live, "large", b"live");
        let expected = facts(live);
        store.delete(&packs(&store).await[0].location).await.unwrap();
        assert!(put_back(&["large"]).await.is_err_and(|error| error.is::<Damage>()));
        assert!(facts(live) == expected);
    }
}
