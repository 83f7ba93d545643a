//! Volumes behind a shell, which is the real BusyBox.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use super::*;

pub(crate) struct BusyBox {
    commands: TempDir,
    /// The bytes that have passed, either way.
    passed: Arc<AtomicU64>,
    /// The stream ends when `passed` reaches this.
    break_at: Arc<AtomicU64>,
    watch: Watch,
}

/// Sees each script before it runs.
type Watch = Arc<dyn Fn(&str) + Send + Sync>;

/// The input of a command, which starts with its script.
struct Watched<W>(W, Option<Watch>);

impl<W: Write> Write for Watched<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.take().inspect(|watch| watch(&String::from_utf8_lossy(bytes)));
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Counted<T> {
    pipe: Option<T>,
    passed: Arc<AtomicU64>,
    break_at: Arc<AtomicU64>,
}

impl<T> Counted<T> {
    fn pass(&mut self, transfer: impl FnOnce(&mut T) -> io::Result<usize>) -> io::Result<usize> {
        if self.passed.load(Ordering::SeqCst) >= self.break_at.load(Ordering::SeqCst) {
            self.break_at.store(u64::MAX, Ordering::SeqCst);
            self.pipe = None;
        }
        let count = self.pipe.as_mut().map_or(Ok(0), transfer)?;
        self.passed.fetch_add(count as u64, Ordering::SeqCst);
        Ok(count)
    }
}

impl<T: Read> Read for Counted<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pass(|pipe| pipe.read(buffer))
    }
}

impl<T: Write> Write for Counted<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.pass(|pipe| pipe.write(bytes))?;
        if count == 0 { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(count) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Exec for BusyBox {
    fn start(&self, command: &[String]) -> Result<(Box<dyn Write + Send>, Box<dyn Read + Send>)> {
        let mut shell = Command::new(self.commands.path().join(&command[0]));
        shell.args(&command[1..]).env("PATH", self.commands.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        // As in a namespace with many Services.
        shell.env("SERVICES", "x".repeat(64 << 10));
        let mut child: Child = shell.spawn()?;
        let (passed, break_at) = (self.passed.clone(), self.break_at.clone());
        let output = Counted { pipe: child.stdout.take(), passed: passed.clone(), break_at: break_at.clone() };
        let input = Counted { pipe: child.stdin.take(), passed, break_at };
        std::thread::spawn(move || child.wait());
        Ok((Box::new(Watched(input, Some(self.watch.clone()))), Box::new(output)))
    }
}

impl BusyBox {
    pub fn new() -> Arc<Self> {
        Self::watching(|_| {})
    }

    pub fn watching(watch: impl Fn(&str) + Send + Sync + 'static) -> Arc<Self> {
        let commands = TempDir::new().unwrap();
        let installed = Command::new("/bin/busybox").args(["--install", "-s"]).arg(commands.path()).status();
        assert!(installed.is_ok_and(|status| status.success()), "BusyBox is missing; run `make test`");
        Arc::new(Self { commands, passed: Arc::default(), break_at: Arc::new(u64::MAX.into()), watch: Arc::new(watch) })
    }

    pub fn mount(self: &Arc<Self>, folder: &LocalPath) -> Mount {
        Mount::Streamed(Shell { exec: self.clone(), folder: folder.display().to_string() })
    }

    pub fn device(self: &Arc<Self>, path: &LocalPath) -> Mount {
        let shell = Shell { exec: self.clone(), folder: "/".to_owned() };
        Mount::Device(Device { shell, path: path.display().to_string() })
    }

    /// The bytes that have passed since this was last asked.
    pub fn traffic(&self) -> u64 {
        self.passed.swap(0, Ordering::SeqCst)
    }

    pub fn break_after(&self, bytes: u64) {
        self.passed.store(0, Ordering::SeqCst);
        self.break_at.store(bytes, Ordering::SeqCst);
    }

    async fn save(self: &Arc<Self>, repository: &Restic, folder: &LocalPath) -> NewSnapshot {
        let (snapshot, failed) = try_save_from(repository, folder, self.mount(folder)).await.unwrap();
        assert_eq!(failed, [""; 0]);
        snapshot
    }

    async fn load(
        self: &Arc<Self>,
        repository: &Restic,
        snapshot: &NewSnapshot,
        to: &LocalPath,
        existing_files: ExistingFiles,
    ) -> Result<Vec<String>> {
        let (progress, snapshot) = (Arc::<Progress>::default(), snapshot.id.clone());
        repository
            .restore(
                RestoreOptions {
                    snapshot,
                    mount: self.mount(to),
                    existing_files,
                    sparse: true,
                    workload: Workload::default(),
                    only: Vec::new(),
                },
                progress.clone(),
                Box::pin(ready(Ok(()))),
            )
            .await?;
        assert_eq!(progress.report().losses.warning(), "");
        Ok(progress.report().named)
    }
}

/// The helper's clock is read in whole seconds.
async fn settle_for_helper() {
    settle().await;
    settle().await;
}

fn odd_volume() -> TempDir {
    let from = TempDir::new().unwrap();
    let at = |name: &[u8]| from.path().join(OsStr::from_bytes(name));
    let every_byte: Vec<u8> = (1..=255).filter(|byte| *byte != b'/').collect();
    let deep = [&every_byte[..], b"/", &every_byte[..]].concat();
    for folder in [&b"a/empty"[..], b"-rf", b"ends in a line\n", b".snapshot/mine", &every_byte] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    for (name, length) in [
        (&b"a/big"[..], 3_000_000),
        (b"-rf/$(id) `id` 'x' *", 10),
        (b"ends in a line\n/\n", 300_000),
        (b"..a", 0),
        (&deep, 600_000),
    ] {
        fs::write(at(name), noise(length)).unwrap();
    }
    fs::write(at(b"tree"), br#"{"nodes":[]}"#).unwrap();
    fs::hard_link(at(b"a/big"), at(b"twin")).unwrap();
    fs::hard_link(at(b"tree"), at(b"a/small twin")).unwrap();
    symlink("/etc", at(b"out")).unwrap();
    symlink(OsStr::from_bytes(&deep), at(b"-long")).unwrap();
    symlink("-n ../x", at(b"a/dangling")).unwrap();
    rustix::fs::mknodat(rustix::fs::CWD, at(b"pipe"), rustix::fs::FileType::Fifo, rustix::fs::Mode::RUSR, 0).unwrap();
    let sparse = fs::File::create(at(b"sparse")).unwrap();
    sparse.write_all_at(b"x", 1 << 20).unwrap();
    sparse.set_len(3 << 20).unwrap();
    sparse.set_modified(std::time::UNIX_EPOCH - std::time::Duration::from_secs(15)).unwrap();
    fs::File::open(at(b"a")).unwrap().set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(99)).unwrap();
    for (name, mode) in [(&b"twin"[..], 0o4750), (b"tree", 0o2755), (b"a/empty", 0o1555), (b"", 0o2710)] {
        fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
    }
    from
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_helper_saves_or_restores_is_what_a_mover_does() {
    let (from, shell, repository) = (odd_volume(), BusyBox::new(), repository(&Arc::default()).await);
    let by_helper = shell.save(&repository, from.path()).await;
    assert_same_files(restored(&repository, &by_helper).await.path(), from.path());

    let (by_mover, to) = (save(&repository, from.path()).await.unwrap(), TempDir::new().unwrap());
    assert!(by_mover.uploaded < 20_000, "they cut files alike");
    fs::create_dir_all(to.path().join("old/deep")).unwrap();
    let refusal = shell.load(&repository, &by_mover, to.path(), Refuse).await.unwrap_err();
    assert_eq!(refusal.to_string(), r#"the volume is not empty: it holds "old""#);
    assert_eq!(shell.load(&repository, &by_mover, to.path(), Replace).await.unwrap(), [""; 0]);
    assert_same_files(to.path(), from.path());
    let stat = |root: &TempDir, name: &LocalPath| fs::symlink_metadata(root.path().join(name)).unwrap();
    for path in facts(from.path()).keys().skip(1) {
        assert_eq!(stat(&to, path).mtime(), stat(&from, path).mtime(), "{path:?}");
    }
    assert_eq!([stat(&to, "twin".as_ref()).nlink(), stat(&to, "tree".as_ref()).nlink()], [2, 2]);
    assert!(stat(&to, "sparse".as_ref()).blocks() * 512 < 1 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_backup_fetches_only_what_has_changed() {
    let (from, shell, repository) = (TempDir::new().unwrap(), BusyBox::new(), repository(&Arc::default()).await);
    fs::create_dir_all(from.path().join("a/b")).unwrap();
    (0..20).for_each(|n| fs::write(from.path().join(format!("a/b/{n}")), noise(100_000)).unwrap());
    settle_for_helper().await;
    shell.save(&repository, from.path()).await;
    let changed = fs::File::options().write(true).open(from.path().join("a/b/7")).unwrap();
    let modified = changed.metadata().unwrap().modified().unwrap();
    changed.write_all_at(b"the same size and time", 5).and_then(|()| changed.set_modified(modified)).unwrap();
    settle_for_helper().await;
    shell.break_after(u64::MAX);
    let second = shell.save(&repository, from.path()).await;
    assert!((100_000..150_000).contains(&shell.passed.load(Ordering::SeqCst)));
    assert_same_files(restored(&repository, &second).await.path(), from.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn more_names_than_fit_one_command_are_saved_and_removed() {
    let (from, empty, shell) = (TempDir::new().unwrap(), TempDir::new().unwrap(), BusyBox::new());
    let repository = repository(&Arc::default()).await;
    (0..9000).for_each(|n| fs::write(from.path().join(format!("{n:0250}")), "").unwrap());
    settle_for_helper().await;
    let snapshot = shell.save(&repository, from.path()).await;
    assert_same_files(restored(&repository, &snapshot).await.path(), from.path());
    let nothing = shell.save(&repository, empty.path()).await;
    assert_eq!(shell.load(&repository, &nothing, from.path(), ExistingFiles::Replace).await.unwrap(), [""; 0]);
    assert_eq!(fs::read_dir(from.path()).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_breaks_anywhere_is_opened_again() {
    let (from, shell) = (odd_volume(), BusyBox::new());
    for bytes in [0, 2_500, 5_000, 12_000, 1_000_000, 4_000_000] {
        let (repository, to) = (repository(&Arc::default()).await, TempDir::new().unwrap());
        shell.break_after(bytes);
        let snapshot = shell.save(&repository, from.path()).await;
        assert_eq!(shell.break_at.load(Ordering::SeqCst), u64::MAX, "it did break");
        shell.break_after(bytes * 3 / 4);
        assert_eq!(shell.load(&repository, &snapshot, to.path(), Refuse).await.unwrap(), [""; 0]);
        assert_eq!(shell.break_at.load(Ordering::SeqCst), u64::MAX, "it did break");
        assert_same_files(to.path(), from.path());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_grows_is_whole_and_a_file_that_is_rewritten_is_named() {
    let (from, shell, repository) = (TempDir::new().unwrap(), BusyBox::new(), repository(&Arc::default()).await);
    let (mut log, hot) = ["log", "hot"].map(|name| fs::File::create(from.path().join(name)).unwrap()).into();
    let (stop, folder) = (CancellationToken::new(), from.path().to_owned());
    let writer = std::thread::spawn({
        let stop = stop.clone();
        move || {
            for n in (0_u64..).take_while(|_| !stop.is_cancelled()) {
                log.write_all(b"x").and_then(|()| hot.write_all_at(&n.to_le_bytes(), 0)).unwrap();
            }
        }
    });
    let (snapshot, failed) = try_save_from(&repository, &folder, shell.mount(&folder)).await.unwrap();
    stop.cancel();
    writer.join().unwrap();
    // If the writer is not scheduled between two reads, even that file has held still.
    assert!(failed.iter().all(|line| line.starts_with("\"hot\": it kept changing")), "{failed:?}");
    let saved = fs::read(restored(&repository, &snapshot).await.path().join("log")).unwrap();
    assert!(!saved.is_empty() && fs::read(folder.join("log")).unwrap().starts_with(&saved));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_copy_gives_a_helper_its_whole_files_and_names_the_others() {
    let (store, from, to, shell) = (Arc::default(), TempDir::new().unwrap(), TempDir::new().unwrap(), BusyBox::new());
    let repository = repository(&store).await;
    fs::write(from.path().join("large"), noise(2 << 20)).unwrap();
    fs::write(from.path().join("small"), noise(100)).unwrap();
    save(&repository, from.path()).await.unwrap();
    fs::write(from.path().join("whole"), "whole").unwrap();
    let snapshot = save(&repository, from.path()).await.unwrap();
    store.delete(&packs(&store).await[0].location).await.unwrap();
    let mut failed = shell.load(&repository, &snapshot, to.path(), Refuse).await.unwrap();
    failed.sort();
    assert_eq!(Vec::from_iter(failed.iter().map(|line| &line[..7])), ["\"large\"", "\"small\""]);
    assert_eq!(Vec::from_iter(facts(to.path()).into_keys().skip(1)), [PathBuf::from("whole")]);
}
