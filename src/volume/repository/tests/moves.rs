//! Files that move at the worst moment of a copy, on volumes that never hold still.

use std::io::{Read, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::streamed::BusyBox;
use super::watched::{Request, Watched};
use super::*;
use crate::volume::repository::shell::deletions;
use crate::volume::repository::shell::probe::Probe;

const MARKER: &[u8] = b"this file exists throughout";
/// More than a pack holds, so that one is uploaded while the file is being read.
const LARGE_BYTES: usize = 19 << 20;

/// What happens to the file just before it is moved.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Nothing,
    Written,
    Replaced,
    /// It is written to, and a new file takes its old name.
    Rotated,
}

/// A volume that changes in the middle of each pass: after `early` has been listed, and before `late` is read.
struct Workload {
    root: TempDir,
    /// Takes the temporary files, since a reused inode number would earn the copy another pass.
    trash: TempDir,
    file: PathBuf,
    change: Change,
    /// The passes in which the file moves.
    moves_in: &'static [usize],
    pass: usize,
}

impl Workload {
    fn new(change: Change, moves_in: &'static [usize]) -> Self {
        let root = TempDir::new().unwrap();
        for folder in ["early", "late"] {
            fs::create_dir(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join("temp-0"), "temporary").unwrap();
        }
        let file = root.path().join("late/file");
        fs::write(&file, MARKER).unwrap();
        fs::File::open(&file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        Self { root, trash: TempDir::new().unwrap(), file, change, moves_in, pass: 0 }
    }

    fn replace(&self, path: &LocalPath, content: &[u8]) {
        let draft = self.root.path().join("draft");
        fs::write(&draft, content).and_then(|()| fs::rename(draft, path)).unwrap();
    }

    fn change_during_pass(&mut self) {
        self.pass += 1;
        let (root, pass, moves) = (self.root.path(), self.pass, self.moves_in.contains(&self.pass));
        if matches!(self.change, Change::Written | Change::Rotated) {
            fs::File::options().append(true).open(&self.file).unwrap().write_all(b".").unwrap();
        } else if self.change == Change::Replaced {
            self.replace(&self.file, MARKER);
        }
        if moves {
            let old = std::mem::replace(&mut self.file, root.join(format!("early/file-{pass}")));
            fs::rename(&old, &self.file).unwrap();
            if self.change == Change::Rotated {
                fs::write(old, "a new log").unwrap();
            }
        }
        // Other changes only have to keep the copy going until a later pass.
        if self.moves_in == [1] {
            return;
        }
        ["early", "late"].iter().for_each(|folder| next_temporary_file(&root.join(folder), pass, &self.trash));
    }

    /// Gives a mover a large file to read between `early` and `late`, of which the repository has no blob.
    fn renew_large_file(&self) {
        let mut content = vec![0; LARGE_BYTES];
        fs::File::open("/dev/urandom").unwrap().read_exact(&mut content).unwrap();
        self.replace(&self.root.path().join("large"), &content);
    }
}

fn next_temporary_file(folder: &LocalPath, pass: usize, trash: &TempDir) {
    fs::write(folder.join(format!("temp-{pass}")), "temporary").unwrap();
    fs::rename(folder.join(format!("temp-{}", pass - 1)), trash.path().join(rand::random::<u64>().to_string()))
        .unwrap();
}

/// How often the snapshot holds the file, and the errors of the copy.
async fn outcome(repository: &Restic, folder: &LocalPath, mount: Mount) -> (usize, Vec<String>) {
    let (snapshot, failed) = try_save_from(repository, folder, mount).await.unwrap();
    let files = facts(restored(repository, &snapshot).await.path());
    (files.values().filter(|file| file.content.starts_with(MARKER)).count(), failed)
}

/// The volume changes whenever the mover uploads a full pack.
async fn copy_with_mover(opened: &Restic, workload: Workload) -> (usize, Vec<String>) {
    workload.renew_large_file();
    let (folder, workload) = (workload.root.path().to_owned(), Mutex::new(workload));
    let store = Watched::new(move |request| {
        if matches!(request, Request::Put(bytes) if bytes >= 16 << 20) {
            let workload = &mut workload.lock().unwrap();
            workload.change_during_pass();
            // Once the file has moved for the last time, the copy may end.
            if workload.moves_in.iter().any(|pass| *pass > workload.pass) {
                workload.renew_large_file();
            }
        }
    });
    let storage = Storage::new(store, "repo", false, &CancellationToken::new());
    outcome(&Restic { storage, ..opened.clone() }, &folder, Mount::Local(folder.clone())).await
}

/// The volume changes between each listing and the `tar` that follows it.
async fn copy_with_helper(opened: &Restic, workload: Workload) -> (usize, Vec<String>) {
    let (folder, workload, is_listed) = (workload.root.path().to_owned(), Mutex::new(workload), AtomicBool::new(false));
    let shell = BusyBox::watching(move |script| {
        is_listed.fetch_or(script.contains("-depth"), Ordering::SeqCst);
        if script.contains("tar -c") && is_listed.swap(false, Ordering::SeqCst) {
            workload.lock().unwrap().change_during_pass();
        }
    });
    outcome(&Restic { storage: storage(&Arc::default()), ..opened.clone() }, &folder, shell.mount(&folder)).await
}

type Case = (Change, &'static [usize]);

#[track_caller]
fn assert_all_saved(cases: &[Case], outcomes: Vec<(usize, Vec<String>)>) {
    let wrong: Vec<_> =
        cases.iter().zip(outcomes).filter(|(_, (saved, failed))| *saved == 0 || !failed.is_empty()).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mover_saves_a_file_that_is_replaced_and_moved_in_any_pass() {
    let opened = repository(&Arc::default()).await;
    let cases: [Case; 4] =
        [(Change::Replaced, &[1]), (Change::Replaced, &[3]), (Change::Replaced, &[6]), (Change::Rotated, &[6])];
    let copies = cases.map(|(change, passes)| copy_with_mover(&opened, Workload::new(change, passes)));
    assert_all_saved(&cases, join_all(copies).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_helper_saves_a_file_that_is_written_and_moved_in_any_pass() {
    let opened = repository(&Arc::default()).await;
    let passes: [&[usize]; 5] = [&[1], &[2], &[1, 2], &[3], &[6]];
    let cases =
        [Change::Written, Change::Replaced, Change::Rotated].map(|change| passes.map(|passes| (change, passes)));
    let copies =
        cases.as_flattened().iter().map(|(change, passes)| copy_with_helper(&opened, Workload::new(*change, passes)));
    assert_all_saved(cases.as_flattened(), join_all(copies).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_only_moves_is_saved_once() {
    let workload = Workload::new(Change::Nothing, &[2]);
    assert_eq!(copy_with_helper(&repository(&Arc::default()).await, workload).await, (1, Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_escapes_every_pass_is_an_error() {
    let opened = repository(&Arc::default()).await;
    let copies = [Change::Nothing, Change::Written]
        .map(|change| copy_with_helper(&opened, Workload::new(change, &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10])));
    for (saved, failed) in join_all(copies).await {
        let is_named = |line: &String| line.starts_with("\"early/file-") && line.contains("it kept moving");
        assert!(saved == 0 && matches!(&failed[..], [only] if is_named(only)), "{failed:?}");
    }
}

fn is_watched(path: &LocalPath) -> bool {
    let mut processes = fs::read_dir("/proc").unwrap().flatten();
    processes.any(|process| fs::read_link(process.path().join("fd/4")).is_ok_and(|open| open == path))
}

#[test]
fn a_helper_tells_a_file_that_is_deleted_from_one_that_moves() {
    let root = TempDir::new().unwrap();
    let (shell, stop) =
        (Shell { exec: BusyBox::new(), folder: root.path().display().to_string() }, CancellationToken::new());
    let (probe, path) = (Probe::take(&shell, &stop).unwrap(), root.path().join("it's busy"));
    let is_seen_deleted = |seconds, change: &dyn Fn() -> std::io::Result<()>| {
        let inode = fs::File::create(&path).unwrap().metadata().unwrap().ino();
        std::thread::scope(|scope| {
            let watch = scope.spawn(|| deletions::watch(&shell, &probe, &[inode], Duration::from_secs(seconds), &stop));
            while !watch.is_finished() && !is_watched(&path) {
                std::thread::yield_now();
            }
            change().unwrap();
            watch.join().unwrap().unwrap().contains(&inode)
        })
    };
    assert!(is_seen_deleted(150, &|| fs::remove_file(&path)));
    assert!(!is_seen_deleted(0, &|| fs::rename(&path, root.path().join("elsewhere"))));
}

#[test]
fn a_helper_looks_again_for_a_temporary_file_that_it_could_not_open() {
    let (root, outside) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (shell, stop) =
        (Shell { exec: BusyBox::new(), folder: root.path().display().to_string() }, CancellationToken::new());
    let probe = Probe::take(&shell, &stop).unwrap();
    // Each comes into the volume only once the one before it is open, so no single `find` meets all three.
    let names = ["first", "second", "third"];
    let inodes = names.map(|name| fs::File::create(outside.path().join(name)).unwrap().metadata().unwrap().ino());
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| deletions::watch(&shell, &probe, &inodes, Duration::from_secs(150), &stop));
        for path in names.map(|name| root.path().join(name)) {
            fs::rename(outside.path().join(path.file_name().unwrap()), &path).unwrap();
            while !watch.is_finished() && !is_watched(&path) {
                std::thread::yield_now();
            }
            fs::remove_file(path).unwrap();
        }
        assert_eq!(watch.join().unwrap().unwrap(), inodes.into());
    });
}

/// A volume that never gives proof, since each pass ends with temporary files that it has not saved. `change` gets the
/// number of the pass, between its listing and its `tar`.
async fn stream_while(
    root: &LocalPath,
    change: impl Fn(&LocalPath, usize) + Send + Sync + 'static,
) -> (usize, Vec<String>) {
    let (folder, passes, is_listed) = (root.to_owned(), Mutex::new(0), AtomicBool::new(false));
    fs::write(root.join("temp-0"), "temporary").unwrap();
    let trash = TempDir::new().unwrap();
    let shell = BusyBox::watching(move |script| {
        is_listed.fetch_or(script.contains("-depth"), Ordering::SeqCst);
        if script.contains("tar -c") && is_listed.swap(false, Ordering::SeqCst) {
            let mut pass = passes.lock().unwrap();
            *pass += 1;
            change(&folder, *pass);
            next_temporary_file(&folder, *pass, &trash);
        }
    });
    outcome(&repository(&Arc::default()).await, root, shell.mount(root)).await
}

fn append(path: PathBuf) {
    fs::File::options().append(true).open(path).unwrap().write_all(b".").unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_rotates_onto_an_older_one_in_the_last_pass_is_saved() {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("log"), MARKER).unwrap();
    fs::write(root.path().join("log.1"), "older").unwrap();
    let rotate = |root: &LocalPath, pass| {
        ["log", "log.1"].iter().for_each(|name| append(root.join(name)));
        if pass == 6 {
            fs::rename(root.join("log.1"), root.join("log.2")).unwrap();
            fs::rename(root.join("log"), root.join("log.1")).unwrap();
            fs::write(root.join("log"), "a new log").unwrap();
        }
    };
    let (saved, failed) = stream_while(root.path(), rotate).await;
    assert!(saved > 0 && failed.is_empty(), "{saved}, {failed:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_that_leaves_a_file_under_its_old_name_in_the_last_pass_is_saved() {
    let root = TempDir::new().unwrap();
    fs::create_dir(root.path().join("spool")).unwrap();
    fs::write(root.path().join("spool/file"), MARKER).unwrap();
    let change = |root: &LocalPath, pass| {
        if pass <= 6 {
            append(root.join("spool/file"));
            fs::write(root.join(format!("spool/{pass}")), "new").unwrap();
        }
        if pass == 6 {
            fs::rename(root.join("spool"), root.join("moved")).unwrap();
            symlink("nowhere", root.join("spool")).unwrap();
        }
    };
    let (saved, failed) = stream_while(root.path(), change).await;
    assert!(saved > 0 && failed.is_empty(), "{saved}, {failed:?}");
}

/// Swaps two folders before the first `tar`, and back while that is blocked in the middle of a file.
struct SwapDuringTar(Arc<BusyBox>, Arc<dyn Fn() + Send + Sync>, Arc<AtomicBool>);

struct SwapBack(Box<dyn Read + Send>, usize, Arc<dyn Fn() + Send + Sync>, Arc<AtomicBool>);

impl Read for SwapBack {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.1 > 1 << 20 && !self.3.swap(true, Ordering::SeqCst) {
            self.2();
        }
        self.0.read(buffer).inspect(|count| self.1 += count)
    }
}

impl Exec for SwapDuringTar {
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)> {
        let (input, output) = self.0.start(command)?;
        Ok((input, Box::new(SwapBack(output, 0, self.1.clone(), self.2.clone()))))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_helper_is_not_fooled_by_folders_that_are_swapped_and_swapped_back() {
    let (root, spare) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let [own, other] = [&root, &spare].map(|outer| outer.path().join("current"));
    for (folder, content) in [(&own, [MARKER, &[1; 4 << 20]].concat()), (&other, vec![2; MARKER.len() + (4 << 20)])] {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("segment"), content).unwrap();
    }
    settle().await;
    let swap: Arc<dyn Fn() + Send + Sync> = Arc::new(move || {
        rustix::fs::renameat_with(rustix::fs::CWD, &own, rustix::fs::CWD, &other, rustix::fs::RenameFlags::EXCHANGE)
            .unwrap();
    });
    let (first_swap, is_swapped, is_back) = (swap.clone(), AtomicBool::new(false), Arc::new(AtomicBool::new(false)));
    let shell = BusyBox::watching(move |script| {
        if script.contains("tar -c") && !is_swapped.swap(true, Ordering::SeqCst) {
            first_swap();
        }
    });
    let exec = Arc::new(SwapDuringTar(shell, swap, is_back.clone()));
    let mount = Mount::Streamed(Shell { exec, folder: root.path().display().to_string() });
    assert_eq!(outcome(&repository(&Arc::default()).await, root.path(), mount).await, (1, Vec::new()));
    assert!(is_back.load(Ordering::SeqCst));
}

/// Makes and deletes temporary files and WAL segments, and rotates a log, until `stop` fires.
fn run_database(root: &LocalPath, stop: &CancellationToken) {
    let append = |path: &str| {
        let file = fs::File::options().append(true).create(true).open(root.join(path));
        file.and_then(|mut file| file.write_all(b"a record\n")).unwrap();
    };
    let mut rotated = Instant::now();
    for step in (1000_u64..).take_while(|_| !stop.is_cancelled()) {
        for path in [&format!("tmp/{step}"), &format!("wal/{}", step / 50), "log"] {
            append(path);
        }
        for path in [format!("tmp/{}", step - 3), format!("wal/{}", step / 50 - 4)] {
            fs::remove_file(root.join(path)).ok();
        }
        if rotated.elapsed() > Duration::from_millis(200) {
            for (old, new) in [("log.1", "log.2"), ("log", "log.1")] {
                fs::rename(root.join(old), root.join(new)).ok();
            }
            rotated = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_database_is_no_error() {
    let (repository, shell, root) = (repository(&Arc::default()).await, BusyBox::new(), TempDir::new().unwrap());
    ["tmp", "wal"].iter().for_each(|folder| fs::create_dir(root.path().join(folder)).unwrap());
    fs::write(root.path().join("table"), MARKER).unwrap();
    let stop = CancellationToken::new();
    let (folder, stopped, running) = (root.path().to_owned(), stop.clone(), stop.drop_guard());
    let database = std::thread::spawn(move || run_database(&folder, &stopped));
    settle().await;
    for mount in [Mount::Local(root.path().to_owned()), shell.mount(root.path())] {
        assert_eq!(outcome(&repository, root.path(), mount).await, (1, Vec::new()));
    }
    drop(running);
    database.join().unwrap();
}
