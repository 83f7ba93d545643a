//! What a volume holds before a restore: whether that is anything, how much room it takes, and its removal.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::folder::{Folder, has_snapshot_name};
use super::tally::Tally;

/// A fresh ext4 file system has this folder, and its repair tool needs it.
const LOST_AND_FOUND: &str = "lost+found";

/// The first few entries that a fresh volume would not have.
pub(super) fn old_entries(root: &Folder) -> io::Result<Vec<OsString>> {
    let is_empty = |name: &OsStr| root.child(name).and_then(|it| it.entries()).is_ok_and(|mut it| it.next().is_none());
    let is_fresh = |name: &OsString| {
        root.is_storage_snapshot(name) || ((name == LOST_AND_FOUND || has_snapshot_name(name)) && is_empty(name))
    };
    let names = root.entries()?.map(|entry| Ok(entry?.file_name()));
    names.filter(|name| !name.as_ref().is_ok_and(is_fresh)).take(3).collect()
}

/// Bytes and inodes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Room {
    pub(super) bytes: u64,
    pub(super) inodes: u64,
}

/// The room that the volume will have once it is emptied.
pub(super) fn room_when_empty(root: &Folder) -> io::Result<Room> {
    let stat = rustix::fs::fstatvfs(&root.0)?;
    // A file system that has no fixed size, or no fixed number of inodes, says zero.
    let mut room = Room {
        bytes: if stat.f_blocks == 0 { u64::MAX } else { stat.f_bavail.saturating_mul(stat.f_frsize) },
        inodes: if stat.f_files == 0 { u64::MAX } else { stat.f_favail },
    };
    let (device, mut linked) = (root.0.metadata()?.dev(), HashSet::new());
    walk(root, |step| {
        if let Step::Entry { stat, .. } = step
            && stat.dev() == device
            && (stat.is_dir() || stat.nlink() == 1 || linked.insert(stat.ino()))
        {
            room.bytes = room.bytes.saturating_add(stat.blocks() * 512);
            room.inodes = room.inodes.saturating_add(1);
        }
    })?;
    Ok(room)
}

/// Removes all that it can. What stays is named once for each folder, at the outermost one.
pub(super) fn clear(root: &Folder, tally: &Tally) -> io::Result<()> {
    let mut stuck: Option<PathBuf> = None;
    walk(root, |step| {
        let (folder, path, removed) = match step {
            Step::Skipped(path) => return tally.skip(path),
            Step::Failed(path, error) => (path, path, Err(error)),
            Step::Entry { path, .. } if path == Path::new(LOST_AND_FOUND) => return,
            Step::Entry { path, entry, stat } => {
                let removed = if stat.is_dir() { fs::remove_dir(entry) } else { fs::remove_file(entry) };
                (path.parent().filter(|_| !stat.is_dir()).unwrap_or(path), path, removed)
            }
        };
        // The kubelet's bind mount shows what is mounted below a volume as an empty folder that cannot be removed.
        let is_mount_point = removed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy);
        if is_mount_point && path.file_name().is_some_and(has_snapshot_name) {
            return tally.skip(path);
        }
        // A folder that is not empty holds what has been named already, or a storage system's snapshots.
        let Err(error) = removed.or_else(|error| match error.kind() {
            io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        }) else {
            return;
        };
        if !stuck.as_ref().is_some_and(|stuck| path.starts_with(stuck) || stuck.starts_with(path)) {
            tally.fail(path, format_args!("it is not in the backup, and cannot be removed: {error}"));
            stuck = Some(if folder.as_os_str().is_empty() { path } else { folder }.to_owned());
        }
    })
}

enum Step<'a> {
    /// A folder comes after what it holds. `entry` leads to it without following a link.
    Entry {
        path: &'a Path,
        entry: &'a Path,
        stat: &'a fs::Metadata,
    },
    /// A storage system's snapshots.
    Skipped(&'a Path),
    Failed(&'a Path, io::Error),
}

fn walk(root: &Folder, mut visit: impl FnMut(Step)) -> io::Result<()> {
    let enter = |outer: &Folder, name: &OsStr| outer.child(name).and_then(|folder| Ok((folder.entries()?, folder)));
    let mut stack = vec![(enter(root, ".".as_ref())?, PathBuf::new(), root.0.metadata()?)];
    while let Some(((entries, folder), outer, _)) = stack.last_mut() {
        let Some(entry) = entries.next().transpose()? else {
            if let (Some((_, path, stat)), Some(((_, outer), ..))) = (stack.pop(), stack.last()) {
                visit(Step::Entry {
                    path: &path,
                    entry: &outer.entry(path.file_name().unwrap_or_default()),
                    stat: &stat,
                });
            }
            continue;
        };
        let name = entry.file_name();
        let path = outer.join(&name);
        match entry.metadata() {
            Ok(_) if folder.is_storage_snapshot(&name) => visit(Step::Skipped(&path)),
            Ok(stat) if stat.is_dir() => match enter(folder, &name) {
                Ok(below) => stack.push((below, path, stat)),
                Err(error) => visit(Step::Failed(&path, error)),
            },
            Ok(stat) => visit(Step::Entry { path: &path, entry: &folder.entry(&name), stat: &stat }),
            Err(error) => visit(Step::Failed(&path, error)),
        }
    }
    Ok(())
}
