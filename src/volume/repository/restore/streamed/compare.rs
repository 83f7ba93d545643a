//! Lists a restored volume and compares it with the snapshot, since `tar` says nothing of an owner that it could not set.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;

use super::send::{Sender, seconds};
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::entry::{Entry, FileMetadata, HardLink, Kind};
use crate::volume::repository::local::folder::has_snapshot_name;
use crate::volume::repository::losses::{Cause, Loss};
use crate::volume::repository::permissions::{differences, losses_of, mode_without_acl};
use crate::volume::repository::shell::folder_lookup::FolderLookup;
use crate::volume::repository::shell::listing::{FolderListing, Listing};
use crate::volume::repository::shell::probe::Probe;
use crate::volume::repository::snapshot::Entries;
use crate::volume::repository::stat::Stat;

/// The inode and the count of links that the last name of each hard-linked file has shown.
type Inodes = HashMap<HardLink, (u64, u64)>;

pub(crate) fn compare(sender: &Sender, probe: &Probe) -> Result<()> {
    let Sender { shell, snapshot, progress, .. } = sender;
    let (listing, top) = (Listing::take(shell, probe, snapshot.stop())?, snapshot.root());
    listing.report(progress);
    // To any other helper the top folder is the storage system's, and `fsGroup` has opened it to the workload.
    if probe.is_root && top.meta.permissions.is_some() {
        progress.lose(".".as_ref(), differences(&as_sent(&top.meta), &listing.root), Cause::Refused);
    }
    progress.lose(".".as_ref(), losses_of(top.meta.attribute_names()), Cause::Streamed);
    // A damaged folder has been reported already.
    let list = |folder: &Entry| match snapshot.list(folder) {
        Err(error) if error.is::<Damage>() => Ok(None),
        entries => entries.map(Some),
    };
    let mut folders = FolderLookup::new(Some(top.clone()), |folder: &Entry| {
        let subfolders = list(folder)?.into_iter().flatten().flatten().filter(|entry| entry.kind == Kind::Folder);
        Ok(HashMap::from_iter(subfolders.map(|entry| (entry.name.clone(), entry))))
    });
    let mut inodes = Inodes::new();
    listing.each_folder(|path, _, found| {
        let saved = folders.find(path)?.map_or(Ok(None), |folder| list(&folder))?;
        saved.map_or(Ok(()), |saved| compare_folder(sender, probe, path, saved, found, &mut inodes))
    })
}

fn compare_folder(
    sender: &Sender,
    probe: &Probe,
    folder: &Path,
    saved: Entries,
    found: FolderListing,
    inodes: &mut Inodes,
) -> Result<()> {
    let (progress, mut found) = (sender.progress, found.into_iter().peekable());
    let cause = if probe.is_root { Cause::Refused } else { Cause::NotRoot };
    let report_extra = |name: &OsStr| {
        let path = folder.join(name);
        if path != Path::new("lost+found") && !has_snapshot_name(path.as_os_str()) {
            progress.fail(&path, "it is not in the backup, and cannot be removed");
        }
    };
    for entry in saved {
        let entry = entry?;
        let path = folder.join(&entry.name);
        while let Some((name, _)) = found.next_if(|(name, _)| *name < entry.name) {
            report_extra(&name);
        }
        let is_left_out = lock(&sender.failed).contains(&path)
            || probe.views.iter().any(|name| path == *name)
            || (!probe.is_root && path == Path::new("lost+found"))
            || entry.kind == Kind::Socket;
        match found.next_if(|(name, _)| *name == entry.name) {
            _ if is_left_out => {}
            Some((_, stat)) if is_whole(&entry, &stat) => {
                progress.lose(&path, differences(&as_sent(&entry.meta), &stat), cause);
                progress.lose(&path, other_losses(&entry, &stat, inodes), Cause::Refused);
            }
            Some(_) => progress.fail(&path, "it has another type or size than in the backup"),
            None if matches!(entry.kind, Kind::BlockDevice(_) | Kind::CharacterDevice(_) | Kind::Fifo) => {
                progress.lose(&path, [Loss::Special], cause)
            }
            None => progress.fail(&path, "the helper pod could not create it"),
        }
    }
    found.for_each(|(name, _)| report_extra(&name));
    Ok(())
}

fn is_whole(saved: &Entry, found: &Stat) -> bool {
    saved.kind.file_type() == found.kind() && (saved.kind != Kind::File || saved.size == found.size)
}

/// What a stream leaves out is counted apart, and is not the volume's doing.
fn as_sent(saved: &FileMetadata) -> FileMetadata {
    FileMetadata { uid: saved.uid, gid: saved.gid, permissions: mode_without_acl(saved), ..FileMetadata::default() }
}

fn other_losses(saved: &Entry, found: &Stat, inodes: &mut Inodes) -> impl Iterator<Item = Loss> + use<> {
    let has_time = saved.kind != Kind::File
        || saved.meta.modified.is_none()
        || found.mtime.is_some_and(|time| time.as_second() == seconds(&saved.meta));
    // Some network file systems number each name apart, and others show an old count of links.
    let other = saved.hard_link.and_then(|link| inodes.insert(link, (found.inode, found.links)));
    let is_copy = other.is_some_and(|(inode, links)| inode != found.inode && links.min(found.links) == 1);
    (!has_time).then_some(Loss::Times).into_iter().chain(is_copy.then_some(Loss::HardLink))
}
