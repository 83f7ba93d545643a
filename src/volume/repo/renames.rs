//! Finds the files that a pass over a live volume has missed because they were moved.
//!
//! A file that moves from a folder which the pass has yet to list into one that it has left shows up in neither. So
//! afterwards every folder whose change time has moved is listed again. A file there that is older than the pass, and
//! that the pass never met under any name, was missed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use super::folder::{Folder, is_gone};
use super::metadata::change_time;
use super::node::was_settled;

/// Twice the longest tick of the kernel's clock.
pub(super) const TICK: SignedDuration = SignedDuration::from_millis(20);
/// A search in which no folder changes is proof. A busy volume never gives one, but to be missed a file would then have
/// to move during each of this many.
const SEARCHES: usize = 8;
/// Enough to say what kind of file it is.
pub(super) const MAX_MISSED: usize = 1000;

/// What a pass has met.
#[derive(Default)]
pub(super) struct Seen {
    inodes: HashSet<u64>,
    folders: HashMap<u64, Listing>,
    /// An entry vanished before it was read, or turned up under two names.
    pub(super) disturbed: bool,
}

struct Listing {
    /// The folder's change time when it was listed, unless that was too recent to prove anything.
    changed: Option<Timestamp>,
    subfolders: Vec<OsString>,
}

/// Tells apart the files of a volume, which may span several file systems.
pub(super) fn identity(stat: &fs::Metadata) -> u64 {
    identity_of(stat.dev(), stat.ino())
}

pub(super) fn identity_of(device: u64, inode: u64) -> u64 {
    device.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ inode
}

/// A folder as it is just before its listing.
pub(super) struct Stamp {
    pub(super) stat: fs::Metadata,
    changed: Option<Timestamp>,
}

impl Stamp {
    pub(super) fn of(folder: &Folder) -> io::Result<Self> {
        let (now, stat) = (Timestamp::now(), folder.0.metadata()?);
        Ok(Self { changed: change_time(&stat).filter(|changed| was_settled(Some(*changed), now, TICK)), stat })
    }
}

impl Seen {
    pub(super) fn note(&mut self, stat: &fs::Metadata) {
        let is_new = self.inodes.insert(identity(stat));
        self.disturbed |= !is_new && (stat.is_dir() || stat.nlink() == 1);
    }

    pub(super) fn note_listing(&mut self, stamp: &Stamp, subfolders: Vec<OsString>) {
        self.folders.insert(identity(&stamp.stat), Listing { changed: stamp.changed, subfolders });
    }

    /// The paths of what existed at `started`, exists now, and was not met.
    pub(super) fn missed(&mut self, root: &Folder, started: Timestamp) -> io::Result<Vec<PathBuf>> {
        let mut missed = Vec::new();
        for _ in 0..SEARCHES {
            if !self.search(root, started, &mut missed)? || !missed.is_empty() {
                break;
            }
            std::thread::sleep(TICK.unsigned_abs());
        }
        Ok(missed)
    }

    /// Says whether any folder had to be listed again.
    fn search(&mut self, root: &Folder, started: Timestamp, missed: &mut Vec<PathBuf>) -> io::Result<bool> {
        let (top, mut listed) = (root.child(".".as_ref())?, false);
        let mut visit = |folder: &Folder, path: &Path| {
            let stamp = Stamp::of(folder)?;
            let id = identity(&stamp.stat);
            let is_current = |known: &&Listing| known.changed.is_some() && known.changed == change_time(&stamp.stat);
            if let Some(known) = self.folders.get(&id).filter(is_current) {
                return io::Result::Ok(known.subfolders.clone());
            }
            let subfolders = self.list_again(folder, &stamp.stat, started, |name| {
                missed.extend((missed.len() < MAX_MISSED).then(|| path.join(name)));
            })?;
            listed = true;
            self.note_listing(&stamp, subfolders.clone());
            Ok(subfolders)
        };
        let mut stack = vec![(visit(&top, "".as_ref())?, top, PathBuf::new())];
        let mut moved = false;
        while let Some((subfolders, outer, path)) = stack.last_mut() {
            let Some(name) = subfolders.pop() else {
                stack.pop();
                continue;
            };
            let path = path.join(&name);
            match outer.child(&name).and_then(|folder| Ok((visit(&folder, &path)?, folder, path))) {
                Ok(below) => stack.push(below),
                // The pass has reported a folder that cannot be read.
                Err(error) => moved |= is_gone(&error),
            }
        }
        Ok(listed || moved)
    }

    /// Gives the subfolders.
    fn list_again(
        &self,
        folder: &Folder,
        stat: &fs::Metadata,
        started: Timestamp,
        mut miss: impl FnMut(&OsString),
    ) -> io::Result<Vec<OsString>> {
        let mut subfolders = Vec::new();
        for entry in folder.entries()? {
            let entry = entry?;
            let is_met = self.inodes.contains(&identity_of(stat.dev(), entry.ino()));
            if is_met && entry.file_type().is_ok_and(|kind| !kind.is_dir()) {
                continue;
            }
            let (Ok(found), name) = (entry.metadata(), entry.file_name()) else { continue };
            if folder.is_storage_snapshot(&name) {
                continue;
            }
            if !self.inodes.contains(&identity(&found)) && existed_at(&found, started) {
                miss(&name);
            }
            subfolders.extend(found.is_dir().then_some(name));
        }
        Ok(subfolders)
    }
}

/// Where a file system keeps no birth time, the modification time is the next best.
fn existed_at(stat: &fs::Metadata, moment: Timestamp) -> bool {
    stat.created().or_else(|_| stat.modified()).is_ok_and(|born| born <= moment.into())
}
