//! The copy is the volume.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::*;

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

    let repository = repository(&Arc::default()).await;
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert_eq!(load(&repository, &snapshot, to.path(), Replace).await.unwrap(), Vec::<String>::new());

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

    let repository = repository(&Arc::default()).await;
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert_eq!(load(&repository, &snapshot, to.path(), Replace).await.unwrap(), Vec::<String>::new());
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
    let repository = repository(&store).await;
    settle().await;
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

    assert_eq!(repository.check(true).await.unwrap().faults, [""; 0]);
    assert_eq!(load(&repository, &snapshot, to.path(), Refuse).await.unwrap(), Vec::<String>::new());
    assert_eq!(fs::read_dir(to.path()).unwrap().count(), files.len());
    files.iter().for_each(|(name, content)| assert!(fs::read(to.path().join(name)).unwrap() == *content, "{name}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn swapped_folders_are_told_apart_although_sizes_and_times_are_equal() {
    let (from, repository) = (TempDir::new().unwrap(), repository(&Arc::default()).await);
    let at = |path: &str| from.path().join(path);
    ["blue", "green"].iter().for_each(|side| fs::create_dir(at(side)).unwrap());
    let change_time = |path| fs::metadata(at(path)).map(|stat| (stat.ctime(), stat.ctime_nsec())).ok();
    // The kernel's clock moves in ticks, so two quick changes mostly get the same time.
    for _ in 0..1000 {
        for (path, content) in [("blue/conf", "1"), ("green/conf", "2")] {
            fs::write(at(path), content).unwrap();
            fs::File::open(at(path)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        if change_time("blue/conf") == change_time("green/conf") {
            break;
        }
    }
    settle().await;
    save(&repository, from.path()).await.unwrap();
    [("blue", "spare"), ("green", "blue"), ("spare", "green")]
        .iter()
        .for_each(|(old, new)| fs::rename(at(old), at(new)).unwrap());
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert_same_files(restored(&repository, &snapshot).await.path(), from.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_through_mmap_is_saved_in_memory_and_on_disk() {
    const WRITER: &str = "import mmap, sys
file = open(sys.argv[1], 'r+b')
pages = mmap.mmap(file.fileno(), 0)
for line in sys.stdin.buffer:
    pages[:3] = line[:3]
    print(flush=True)";
    let repository = repository(&Arc::default()).await;
    for from in [TempDir::new_in("/dev/shm").unwrap(), TempDir::new().unwrap()] {
        fs::write(from.path().join("table"), "nil").unwrap();
        let mut writer = Command::new("python3");
        writer.args(["-c", WRITER]).arg(from.path().join("table")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut writer = writer.spawn().unwrap();
        let mut replies = BufReader::new(writer.stdout.take().unwrap()).lines();
        for content in ["one", "two"] {
            writeln!(writer.stdin.as_ref().unwrap(), "{content}").unwrap();
            replies.next().unwrap().unwrap();
            settle().await;
            let to = restored(&repository, &save(&repository, from.path()).await.unwrap()).await;
            assert_eq!(fs::read_to_string(to.path().join("table")).unwrap(), content, "{from:?}");
        }
        writer.wait().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_top_folder_keeps_its_acls_and_every_attribute_keeps_its_name() {
    let (from, repository) = (TempDir::new().unwrap(), repository(&Arc::default()).await);
    fs::write(from.path().join("file"), "").unwrap();
    // The owner and user 999 may do all, the group and others nothing.
    let entries = [(1_u16, 7_u16, u32::MAX), (2, 7, 999), (4, 0, u32::MAX), (0x10, 7, u32::MAX), (0x20, 0, u32::MAX)];
    let entries =
        entries.map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    let acl = [&2_u32.to_le_bytes()[..], &entries.concat()].concat();
    let set = |path: &str, name: &[u8], value: &[u8]| {
        rustix::fs::setxattr(from.path().join(path), name, value, XattrFlags::empty()).unwrap()
    };
    set("", b"system.posix_acl_access", &acl);
    set("", b"system.posix_acl_default", &acl);
    for path in ["", "file"] {
        set(path, b"user.caf\xe9", b"\xff,=");
        set(path, b"user.ark-hex.00", b"looks like an encoded name");
    }
    let snapshot = save(&repository, from.path()).await.unwrap();
    assert_same_files(restored(&repository, &snapshot).await.path(), from.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn any_range_of_a_file_can_be_read() {
    let (from, repository, content) = (TempDir::new().unwrap(), repository(&Arc::default()).await, noise(5 << 20));
    fs::write(from.path().join("file"), &content).unwrap();
    let snapshot = repository.snapshot(&save(&repository, from.path()).await.unwrap().id).await.unwrap();
    let read_ranges = move || {
        let (file, size) = (snapshot.list(snapshot.root())?.next().unwrap()?, content.len());
        for range in [0..0, 0..1, 700_000..4_000_000, size - 1..size + 9, size..size + 1, size + 5..size + 6] {
            let pieces = std::sync::Mutex::new(BTreeMap::new());
            let sink = |offset, bytes: &[u8]| {
                pieces.lock().unwrap().insert(offset as usize, bytes.to_vec());
                Ok(())
            };
            assert_eq!(snapshot.read(&file, range.start as u64..range.end as u64, &sink)?, size as u64);
            let pieces = pieces.into_inner().unwrap();
            assert!(pieces.iter().all(|(offset, bytes)| content[*offset..].starts_with(bytes)), "{range:?}");
            assert!(
                pieces.into_values().flatten().eq(content.iter().copied().take(range.end).skip(range.start)),
                "{range:?}"
            );
        }
        Ok(())
    };
    blocking(read_ranges).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_made_ahead_stores_the_data_early_and_leaves_no_trace_in_the_snapshot() {
    let (store, from) = (Arc::new(InMemory::new()), TempDir::new_in("/var/tmp").unwrap());
    let (repository, file) = (repository(&store).await, |name: &str| from.path().join(name));
    fs::write(file("still"), noise(3 << 20)).unwrap();
    ["rewritten", "removed"].iter().for_each(|name| fs::write(file(name), "old").unwrap());
    settle().await;
    fs::write(file("hot"), "old").unwrap();

    let stored_bytes = async || packs(&store).await.iter().map(|pack| pack.size).sum::<u64>();
    let mut ahead = 0;
    let pre_hook = async {
        ahead = stored_bytes().await;
        assert_eq!(stored(&store, "snapshots").await.len(), 0);
        ["rewritten", "hot", "added"].iter().for_each(|name| fs::write(file(name), "new").unwrap());
        Ok(fs::remove_file(file("removed"))?)
    };
    let (mount, progress) = (Mount::Local(from.path().to_owned()), Arc::<Progress>::default());
    let options = BackupOptions { mount, identity: "data".to_owned(), tags: BTreeMap::new(), copies_ahead: true };
    let snapshot = repository.backup(options, progress.clone(), Box::pin(pre_hook)).await.unwrap();

    assert!(ahead > 3 << 20 && stored_bytes().await - ahead < 4096, "{ahead} bytes were stored ahead");
    assert_eq!(snapshot.uploaded, stored_bytes().await);
    assert_eq!((progress.bytes().0, progress.report().failed), ((3 << 20) + 9, 0));
    assert_same_files(from.path(), restored(&repository, &snapshot).await.path());
}
