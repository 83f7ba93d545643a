//! Restores a snapshot into a remote volume, in two steps: all that can refuse, and then all that writes.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use rustic_core::repofile::{Metadata, Node, NodeType, SnapshotFile};
use tokio_util::sync::CancellationToken;

use super::Remote;
use super::listing::{Listing, Stat};
use super::probe::Probe;
use super::script::Script;
use super::send::Sender;
use super::trees::ByPath;
use crate::threads::lock;
use crate::volume::repo::contents::Contents;
use crate::volume::repo::folder::has_snapshot_name;
use crate::volume::repo::metadata::{restic_mode, unix_permissions};
use crate::volume::repo::restore::{NotEmpty, ensure_replaceable, size_of};
use crate::volume::repo::tags::Root;
use crate::volume::repo::tally::Tally;
use crate::volume::repo::target::Room;
use crate::volume::repo::{Load, OldFiles};

/// The bits of a restic mode that give an entry's type.
const TYPE_BITS: u32 = 1 << 31 | 1 << 27 | 1 << 26 | 1 << 25 | 1 << 21;

/// Gives the snapshot once the restore has passed its checks. It changes nothing.
pub(in crate::volume::repo) fn prepare(
    contents: &Contents,
    remote: &Remote,
    load: &Load,
    tally: &Tally,
) -> Result<SnapshotFile> {
    let probe = refuse_old_files(contents, remote, load)?;
    let snapshot = contents.find_snapshot(&load.snapshot)?;
    // Nothing is deleted for a snapshot that could not take its place.
    if !probe.old_entries.is_empty() && load.old_files == OldFiles::Replace {
        let room = room_when_empty(contents, remote, &probe).context("cannot measure the volume")?;
        let fits =
            ensure_replaceable(contents, snapshot.tree, load.sparse, (probe.block_bytes, probe.block_bytes), room);
        fits.context("the volume was left as it is")?;
    }
    tally.total.store(size_of(contents, &snapshot), Ordering::Relaxed);
    Ok(snapshot)
}

fn refuse_old_files(contents: &Contents, remote: &Remote, load: &Load) -> Result<Probe> {
    let probe = Probe::take(remote, &contents.backend.stop)?;
    if !probe.old_entries.is_empty() && load.old_files == OldFiles::Refuse {
        bail!(NotEmpty(probe.old_entries));
    }
    Ok(probe)
}

fn room_when_empty(contents: &Contents, remote: &Remote, probe: &Probe) -> Result<Room> {
    let script = Script::new("echo $(du -skx . | cut -f1) $(find . -xdev | wc -l)");
    let output = String::from_utf8(remote.check(&script, &contents.backend.stop, |_| Ok(()))?)?;
    let (kibibytes, entries) = output.trim().split_once(' ').context("`du` printed no size")?;
    let bytes = probe.free.bytes.saturating_add(kibibytes.parse::<u64>()?.saturating_mul(1024));
    Ok(Room { bytes, inodes: probe.free.inodes.saturating_add(entries.parse()?) })
}

pub(in crate::volume::repo) fn write(
    contents: &Contents,
    remote: &Remote,
    snapshot: &SnapshotFile,
    load: &Load,
    tally: &Tally,
) -> Result<()> {
    // Time may have passed since the first look.
    let (probe, stop) = (refuse_old_files(contents, remote, load)?, &contents.backend.stop);
    probe.views.iter().for_each(|name| tally.skip(name.as_ref()));
    let is_empty = probe.old_entries.is_empty() || clear(remote, &probe, stop)?;
    // In a file that could not be removed, what should be a hole would keep the old bytes.
    let (tree, sparse, failed) = (snapshot.tree, load.sparse && is_empty, Default::default());
    let sender = Sender { remote, contents, tree, skipped: &probe.views, sparse, tally, failed };
    sender.send_content()?;
    sender.send_metadata()?;
    let top = Root::of(snapshot).map(|top| top.meta);
    // Network file systems report a full disk only now.
    remote.check(set_top(top.as_ref()).text("sync -f ."), stop, |_| Ok(())).context("cannot flush the volume")?;
    compare(&sender, &probe, top)
}

/// Says whether the volume is empty now. What stays is named by the comparison.
fn clear(remote: &Remote, probe: &Probe, stop: &CancellationToken) -> Result<bool> {
    // Only root can empty a folder that is read-only.
    let unlock = if probe.is_root { "" } else { r#"find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; ; "# };
    let mut script = Script::new("export remove=");
    script.joined(format!(r#"{unlock}rm -rf "$@""#)).text("\n");
    for mut find in [
        probe.find_top_entries().text(" ! -name lost+found").clone(),
        Script::new("find lost+found -mindepth 1 -maxdepth 1"),
    ] {
        script.append(find.text(r#" -exec sh -c 'eval "$remove"' sh {} +"#)).text("\n");
    }
    remote.check(script.text("true"), stop, |_| Ok(()))?;
    Ok(Probe::take(remote, stop)?.old_entries.is_empty())
}

/// Touches the folder only where it differs: on many network shares nobody may change it.
fn set_top(top: Option<&Metadata>) -> Script {
    let Some(Metadata { uid: Some(uid), gid: Some(gid), mode: Some(mode), .. }) = top else { return Script::default() };
    let mode = unix_permissions(*mode);
    Script::new(&format!(
        "[ \"$(stat -c %u:%g .)\" = {uid}:{gid} ] || chown {uid}:{gid} .\n[ \"$(stat -c %a .)\" = {mode:o} ] || chmod 0{mode:04o} .\n"
    ))
}

/// `tar` says nothing of an owner that it could not set, so the volume is listed and compared with the snapshot.
fn compare(sender: &Sender, probe: &Probe, top: Option<Metadata>) -> Result<()> {
    let Sender { remote, contents, tally, .. } = sender;
    let listing = Listing::take(remote, probe, &contents.backend.stop)?;
    listing.report(tally);
    let judge = |path: &Path, saved: &Metadata, found: &Stat| {
        let is_link = found.kind() == rustix::fs::FileType::Symlink;
        let has_mode = is_link || saved.mode.is_none_or(|mode| mode == restic_mode(found.mode));
        match (saved.uid, saved.gid) {
            (uid, gid)
                if has_mode && uid.is_none_or(|uid| uid == found.uid) && gid.is_none_or(|gid| gid == found.gid) => {}
            _ if probe.is_root => tally.fail(path, "cannot set its owner or mode"),
            // The top folder is the storage system's, and `fsGroup` has opened it to the workload.
            _ if path == Path::new(".") => {}
            _ => tally.change_owner(),
        }
    };
    top.iter().for_each(|top| judge(".".as_ref(), top, &listing.root));
    tally.lose_attributes(top.is_some_and(|top| !top.extended_attributes.is_empty()));
    let mut saved = ByPath::new(contents, Some(sender.tree));
    listing.each_folder(|folder, entries| {
        let Some((_, nodes)) = saved.find(folder)? else { return Ok(()) };
        let mut entries = entries.into_iter().peekable();
        let extra = |name: &OsStr| {
            let path = folder.join(name);
            if path != Path::new("lost+found") && !has_snapshot_name(path.as_os_str()) {
                tally.fail(&path, "it is not in the backup, and cannot be removed");
            }
        };
        for node in nodes {
            let node = node?;
            let path = folder.join(node.name());
            while let Some((name, _)) = entries.next_if(|(name, _)| **name < *node.name()) {
                extra(&name);
            }
            let is_excused = lock(&sender.failed).contains(&path)
                || probe.views.iter().any(|name| path == *name)
                || (!probe.is_root && path == Path::new("lost+found"))
                || node.node_type == NodeType::Socket;
            match entries.next_if(|(name, _)| **name == *node.name()) {
                _ if is_excused => {}
                Some((_, found)) if is_whole(&node, &found) => judge(&path, &node.meta, &found),
                Some(_) => tally.fail(&path, "it has another type or size than in the backup"),
                None => tally.fail(&path, "the helper pod could not create it"),
            }
        }
        entries.for_each(|(name, _)| extra(&name));
        Ok(())
    })
}

fn is_whole(saved: &Node, found: &Stat) -> bool {
    saved.meta.mode.is_none_or(|mode| mode & TYPE_BITS == restic_mode(found.mode) & TYPE_BITS)
        && (!saved.is_file() || saved.meta.size == found.size)
}
