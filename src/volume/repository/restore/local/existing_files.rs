//! What a volume holds before a restore: whether that is anything, how much space it takes, and its removal.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::volume::repository::local::folder::{Folder, has_snapshot_name};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::stat::Space;

/// A fresh ext4 file system has this folder, and its repair tool needs it.
const LOST_AND_FOUND: &str = "lost+found";

/// The first few entries that a fresh volume would not have.
pub(crate) fn first_entries(root: &Folder) -> io::Result<Vec<OsString>> {
    let is_empty = |name: &OsStr| root.child(name).and_then(|it| it.entries()).is_ok_and(|mut it| it.next().is_none());
    let is_fresh = |name: &OsString| {
        root.is_storage_snapshot(name)
            || is_closed_lost_and_found(root, name)
            || ((name == LOST_AND_FOUND || has_snapshot_name(name)) && is_empty(name))
    };
    let names = root.entries()?.map(|entry| Ok(entry?.file_name()));
    names.filter(|name| !name.as_ref().is_ok_and(is_fresh)).take(3).collect()
}

/// A share that exports a whole disk and squashes root has one that nobody can look into.
pub(crate) fn is_closed_lost_and_found(root: &Folder, name: &OsStr) -> bool {
    let look = || root.child(name)?.entries()?.next().transpose();
    name == LOST_AND_FOUND && look().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

pub(crate) fn free_space(root: &Folder) -> io::Result<Space> {
    let stat = rustix::fs::fstatvfs(&root.0)?;
    // A file system that has no fixed size, or no fixed number of inodes, says zero.
    Ok(Space {
        bytes: if stat.f_blocks == 0 { u64::MAX } else { stat.f_bavail.saturating_mul(stat.f_frsize) },
        inodes: if stat.f_files == 0 { u64::MAX } else { stat.f_favail },
    })
}

/// The space that the volume will have once it is emptied.
pub(crate) fn space_when_empty(root: &Folder) -> io::Result<Space> {
    let mut space = free_space(root)?;
    let (device, mut linked) = (root.0.metadata()?.dev(), HashSet::new());
    walk(root, |step| {
        if let Step::Entry { stat, .. } = step
            && stat.dev() == device
            && (stat.is_dir() || stat.nlink() == 1 || linked.insert(stat.ino()))
        {
            space.bytes = space.bytes.saturating_add(stat.blocks() * 512);
            space.inodes = space.inodes.saturating_add(1);
        }
    })?;
    Ok(space)
}

/// Removes all that it can. What stays is named once for each folder, at the outermost one.
pub(crate) fn clear(root: &Folder, progress: &Progress) -> io::Result<()> {
    let mut stuck: Option<PathBuf> = None;
    walk(root, |step| {
        let (folder, path, removed) = match step {
            Step::Skipped(path) => return progress.skip(path),
            // If that is refused, what cannot be removed is named.
            Step::Locked(outer, name) => return drop(outer.unlock(name)),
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
            return progress.skip(path);
        }
        // A folder that is not empty holds what has been named already, or a storage system's snapshots.
        let Err(error) = removed.or_else(|error| match error.kind() {
            io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        }) else {
            return;
        };
        if !stuck.as_ref().is_some_and(|stuck| path.starts_with(stuck) || stuck.starts_with(path)) {
            progress.fail(path, format_args!("it is not in the backup, and cannot be removed: {error}"));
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
    /// A folder that its owner may not empty, before it is entered.
    Locked(&'a Folder, &'a OsStr),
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
            Ok(_) if is_closed_lost_and_found(root, path.as_os_str()) => {}
            Ok(stat) if stat.is_dir() => {
                if stat.mode() & 0o700 != 0o700 {
                    visit(Step::Locked(folder, &name));
                }
                match enter(folder, &name) {
                    Ok(below) => stack.push((below, path, stat)),
                    Err(error) => visit(Step::Failed(&path, error)),
                }
            }
            Ok(stat) => visit(Step::Entry { path: &path, entry: &folder.entry(&name), stat: &stat }),
            Err(error) => visit(Step::Failed(&path, error)),
        }
    }
    Ok(())
}
