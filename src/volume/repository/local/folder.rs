//! The folders of a volume, opened so that links cannot redirect them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::{Errno, retry_on_intr};

use crate::volume::repository::stat::Stat;

/// The most entries of one folder that a mover saves, restores and saves again within its default memory limit.
pub(crate) const MAX_ENTRIES: usize = 2_000_000;

/// Where storage systems show their snapshots: NetApp and Isilon, GPFS, ZFS, Synology, QNAP and Dell.
pub(crate) const SNAPSHOT_FOLDERS: [&str; 7] =
    [".snapshot", "~snapshot", ".snapshots", ".zfs", "#snapshot", "@Recently-Snapshot", ".ckpt"];
/// By the numbers that `statfs` gives them: NFS, CIFS, SMB2, GPFS and ZFS.
const SNAPSHOTTING_FILE_SYSTEMS: [u32; 5] = [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x4750_4653, 0x2fc1_2fc1];
/// Ext4, XFS, Btrfs, ZFS, F2FS, and overlayfs, which needs one of those to write to.
pub(crate) const DISK_FILE_SYSTEMS: [u32; 6] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x794c_7630];
/// Tmpfs, ramfs and hugetlbfs.
pub(crate) const MEMORY_FILE_SYSTEMS: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x9584_58f6];

/// An open folder. Its entries are reached through the descriptor, one name at a time and never through a link,
/// so a workload that swaps a folder for a link in mid-copy cannot lead the mover out of the volume.
pub(crate) struct Folder(pub File);

impl Folder {
    pub fn root(path: &Path) -> io::Result<Self> {
        open(CWD, path.as_os_str(), OFlags::DIRECTORY).map(Self)
    }

    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        open(&self.0, name, OFlags::DIRECTORY | OFlags::NOFOLLOW).map(Self)
    }

    /// Does not block, in case the file has just been replaced by a pipe.
    pub fn file(&self, name: &OsStr) -> io::Result<(File, Stat)> {
        let file = open(&self.0, name, OFlags::NOFOLLOW | OFlags::NONBLOCK)?;
        let found = file.metadata()?;
        if found.is_file() { Ok((file, Stat::of(&found))) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// Fails if anything has that name, even a link.
    pub fn create(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Lets the owner of a folder below this one empty it. On a share that squashes root, root is no more than that.
    pub fn unlock(&self, name: &OsStr) -> io::Result<()> {
        let folder = Self(open(&self.0, name, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW)?);
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(folder.stat()?.permissions() | 0o700))
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn entry(&self, name: &OsStr) -> PathBuf {
        self.path().join(name)
    }

    pub fn entries(&self) -> io::Result<fs::ReadDir> {
        fs::read_dir(self.entry(".".as_ref()))
    }

    pub fn names(&self) -> io::Result<Names> {
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        for entry in self.entries()? {
            if spans.len() == MAX_ENTRIES {
                let advice = "spread them over several folders, or save the volume with a CSI snapshot";
                return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries; {advice}")));
            }
            let start = bytes.len() as u32;
            bytes.extend(entry?.file_name().as_bytes());
            spans.push((start, bytes.len() as u32));
        }
        spans.sort_unstable_by_key(|(start, end)| &bytes[*start as usize..*end as usize]);
        // A name that is renamed over during the listing may be listed twice.
        spans.dedup_by_key(|(start, end)| &bytes[*start as usize..*end as usize]);
        Ok(Names { bytes, spans: spans.into_iter() })
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(Stat::of(&self.0.metadata()?))
    }

    fn is_on(&self, file_systems: &[u32]) -> bool {
        rustix::fs::fstatfs(&self.0).is_ok_and(|stat| file_systems.contains(&(stat.f_type as u32)))
    }

    /// There a write through `mmap` changes no time stamp.
    pub fn is_in_memory(&self) -> bool {
        self.is_on(&MEMORY_FILE_SYSTEMS)
    }

    /// Only this kernel writes to it, so its time stamps are never out of date.
    pub fn is_on_own_disk(&self) -> bool {
        self.is_on(&DISK_FILE_SYSTEMS)
    }

    /// Whether an entry is a storage system's view of its own snapshots. A plain folder of such a name is the user's.
    pub fn is_storage_snapshot(&self, name: &OsStr) -> bool {
        let is_view = |folder: Self| {
            // A filer shows each snapshot as another file system, or with the inode of the folder that it is of.
            let shows_snapshots = || match folder.entries().ok().map(|mut entries| entries.next()) {
                Some(Some(Ok(first))) => folder.child(&first.file_name()).is_ok_and(|first| {
                    self.is_unlike(&first) || first.numbers().map(|it| it.1) == self.numbers().map(|it| it.1)
                }),
                Some(None) => true,
                _ => false,
            };
            self.is_unlike(&folder) || (self.is_on(&SNAPSHOTTING_FILE_SYSTEMS) && shows_snapshots())
        };
        has_snapshot_name(name) && self.child(name).is_ok_and(is_view)
    }

    /// Its device and inode.
    fn numbers(&self) -> Option<(u64, u64)> {
        self.0.metadata().map(|stat| (stat.dev(), stat.ino())).ok()
    }

    /// Whether a folder below this one is mounted there, or is immutable.
    fn is_unlike(&self, below: &Self) -> bool {
        let stat = rustix::fs::statx(&below.0, "", AtFlags::EMPTY_PATH, StatxFlags::empty());
        let special = StatxAttributes::MOUNT_ROOT | StatxAttributes::IMMUTABLE;
        below.numbers().map(|it| it.0) != self.numbers().map(|it| it.0)
            || stat.is_ok_and(|stat| stat.stx_attributes.intersects(special))
    }
}

pub(crate) fn has_snapshot_name(name: &OsStr) -> bool {
    SNAPSHOT_FOLDERS.iter().any(|known| name == *known)
}

/// A folder's names, in the byte order that restic keeps trees in. There may be millions, so they share one buffer.
pub(crate) struct Names {
    bytes: Vec<u8>,
    spans: std::vec::IntoIter<(u32, u32)>,
}

impl Names {
    /// The next `count` of them.
    pub fn take(&mut self, count: usize) -> impl Iterator<Item = &OsStr> {
        let Self { bytes, spans } = self;
        spans.take(count).map(|(start, end)| OsStr::from_bytes(&bytes[start as usize..end as usize]))
    }

    pub fn is_empty(&self) -> bool {
        self.spans.len() == 0
    }
}

fn open(folder: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<File> {
    Ok(retry_on_intr(|| rustix::fs::openat(&folder, name, flags | OFlags::CLOEXEC, Mode::empty()))?.into())
}

/// Whether an entry has gone since it was listed, or something of another type has taken its name.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
        || matches!(Errno::from_io_error(error), Some(Errno::NOTDIR | Errno::LOOP | Errno::NXIO))
}
