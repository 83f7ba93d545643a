//! What reading and writing a volume share: folders that links cannot redirect, modes, and the tally.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{Mode, OFlags};

use crate::threads::lock;

/// The label belongs to the mount it was made for; on another it would lock the workload out.
pub(super) const SELINUX_LABEL: &str = "security.selinux";

/// An open folder. Its entries are reached through the descriptor, one name at a time and never through a link,
/// so a workload that swaps a folder for a link in mid-copy cannot lead the mover out of the volume.
pub(super) struct Folder(pub(super) File);

impl Folder {
    pub(super) fn root(path: &Path) -> io::Result<Self> {
        open(path, OFlags::DIRECTORY).map(Self)
    }

    pub(super) fn child(&self, name: &OsStr) -> io::Result<Self> {
        open(&self.entry(name), OFlags::DIRECTORY | OFlags::NOFOLLOW).map(Self)
    }

    /// Does not block, in case the file has just been replaced by a pipe.
    pub(super) fn file(&self, name: &OsStr) -> io::Result<File> {
        let file = open(&self.entry(name), OFlags::NOFOLLOW | OFlags::NONBLOCK)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is no longer a regular file")) }
    }

    /// Fails if anything has that name, even a link.
    pub(super) fn create(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub(super) fn entry(&self, name: &OsStr) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(name)
    }

    /// In the byte order that restic keeps trees in.
    pub(super) fn names(&self) -> io::Result<Vec<std::ffi::OsString>> {
        let entries = std::fs::read_dir(self.entry(".".as_ref()))?;
        let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }
}

fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(flags.bits().cast_signed()).open(path)
}

/// Setuid, setgid and sticky: the Unix bit, and the bit of Go's `FileMode`, which restic stores.
const SPECIAL_BITS: [(u32, u32); 3] = [(0o4000, 1 << 23), (0o2000, 1 << 22), (0o1000, 1 << 20)];

pub(super) fn restic_mode(unix: u32) -> u32 {
    let kind = match unix & 0o170_000 {
        0o040_000 => 1 << 31,
        0o120_000 => 1 << 27,
        0o060_000 => 1 << 26,
        0o020_000 => 1 << 26 | 1 << 21,
        0o010_000 => 1 << 25,
        _ => 0,
    };
    SPECIAL_BITS.iter().filter(|(bit, _)| unix & bit != 0).fold(kind | unix & 0o777, |mode, (_, go)| mode | go)
}

pub(super) fn unix_permissions(restic: u32) -> u32 {
    SPECIAL_BITS.iter().filter(|(_, go)| restic & go != 0).fold(restic & 0o777, |mode, (bit, _)| mode | bit)
}

/// Progress of a copy and the files it failed on, shared with whoever reports them.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(super) total: AtomicU64,
    pub(super) done: AtomicU64,
    failures: Mutex<(u64, Vec<String>)>,
}

impl Tally {
    /// The names travel in a status, which must stay small. The mover's log has them all.
    const NAMED: usize = 20;

    pub(super) fn fail(&self, path: &Path, cause: impl Display) {
        // Debug formatting escapes control characters and bytes that are not UTF-8.
        let line = format!("{path:?}: {cause}");
        tracing::error!("{line}");
        let mut failures = lock(&self.failures);
        failures.0 += 1;
        if failures.1.len() < Self::NAMED {
            failures.1.push(line);
        }
    }

    /// Bytes done, and bytes in all.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        let done = self.done.load(Ordering::Relaxed);
        (done, self.total.load(Ordering::Relaxed).max(done))
    }

    /// How many files failed, and the first of them with their causes.
    pub(crate) fn failures(&self) -> (u64, Vec<String>) {
        lock(&self.failures).clone()
    }
}
