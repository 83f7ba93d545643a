//! What `stat` says of an entry of a volume, and what its time stamps prove.

use std::fs;
use std::os::unix::fs::MetadataExt;

use jiff::{SignedDuration, Timestamp};
use rustix::fs::FileType;

/// Twice the longest tick of the kernel's clock.
pub(crate) const TICK: SignedDuration = SignedDuration::from_millis(20);
/// A write sets the time stamps before it copies its bytes. It is taken to be over this long after.
pub(crate) const WRITE_TIME: SignedDuration = SignedDuration::from_secs(1);
/// The clock of a file system that keeps only whole seconds may count in twos.
const COARSE_TICK: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stat {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub inode: u64,
    pub device: u64,
    pub links: u64,
    /// What a device file stands for.
    pub target_device: u64,
    pub mtime: Option<Timestamp>,
    pub ctime: Option<Timestamp>,
    /// Not every file system keeps a birth time, and BusyBox shows none.
    pub born: Option<Timestamp>,
}

impl Stat {
    pub fn of(stat: &fs::Metadata) -> Self {
        Self {
            mode: stat.mode(),
            uid: stat.uid(),
            gid: stat.gid(),
            size: stat.len(),
            inode: stat.ino(),
            device: stat.dev(),
            links: stat.nlink(),
            target_device: stat.rdev(),
            mtime: Timestamp::new(stat.mtime(), stat.mtime_nsec() as i32).ok(),
            ctime: Timestamp::new(stat.ctime(), stat.ctime_nsec() as i32).ok(),
            born: stat.created().ok().and_then(|born| born.try_into().ok()),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    /// Tells apart the inodes of a volume, which may span several file systems.
    pub fn id(&self) -> u64 {
        self.device.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.inode
    }
}

/// Whether a change after `moment` would have moved the change time. Within one tick of the clock it might not.
pub(crate) fn was_settled(changed: Option<Timestamp>, moment: Timestamp, margin: SignedDuration) -> bool {
    changed.is_some_and(|changed| {
        let tick = if changed.subsec_nanosecond() == 0 { COARSE_TICK } else { SignedDuration::ZERO };
        moment.duration_since(changed) > margin + tick
    })
}

/// Bytes and inodes of a file system.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Space {
    pub bytes: u64,
    pub inodes: u64,
}
