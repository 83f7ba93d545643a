//! Restores a snapshot into a volume, in two steps: all that can refuse, and then all that writes. Every call blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};
use rustic_core::repofile::{Node, SnapshotFile};
use rustic_core::{Id, TreeId};
use rustix::fs::StatVfsMountFlags;

use super::contents::Contents;
use super::folder::Folder;
use super::tags::{self, Root};
use super::tally::Tally;
use super::target::{self, Room};
use super::write::{Writer, identity, solid_parts};
use super::{Load, Mount, OldFiles, remote};
use crate::threads::lock;

#[derive(Debug, thiserror::Error)]
#[error("the volume is not empty: it holds {}", .0.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", "))]
pub(in crate::volume) struct NotEmpty(pub(super) Vec<OsString>);

/// Gives the snapshot once the restore has passed its checks. It changes nothing.
pub(super) fn prepare(contents: &Contents, load: &Load, tally: &Tally) -> Result<SnapshotFile> {
    let root = match &load.mount {
        Mount::Local(folder) => open(folder)?,
        Mount::Remote(remote) => return remote::restore::prepare(contents, remote, load, tally),
    };
    let has_files = !refuse_old_files(&root, load)?.is_empty();
    let flags = rustix::fs::fstatvfs(&root.0).context("cannot examine the volume")?.f_flag;
    ensure!(!flags.contains(StatVfsMountFlags::RDONLY), "the volume is mounted read-only");
    let snapshot = contents.find_snapshot(&load.snapshot)?;
    // Nothing is deleted for a snapshot that could not take its place.
    if has_files && load.old_files == OldFiles::Replace {
        let sizes = (rustix::fs::fstatvfs(&root.0)?.f_frsize.max(1), root.0.metadata()?.blocks().min(8) * 512);
        let room = target::room_when_empty(&root).context("cannot measure the volume")?;
        ensure_replaceable(contents, snapshot.tree, load.sparse, sizes, room)
            .context("the volume was left as it is")?;
    }
    tally.total.store(size_of(contents, &snapshot), Ordering::Relaxed);
    Ok(snapshot)
}

fn open(folder: &Path) -> Result<Folder> {
    Folder::root(folder).with_context(|| format!("cannot open {folder:?}"))
}

fn refuse_old_files(root: &Folder, load: &Load) -> Result<Vec<OsString>> {
    match target::old_entries(root).context("cannot list the volume")? {
        old if !old.is_empty() && load.old_files == OldFiles::Refuse => bail!(NotEmpty(old)),
        old => Ok(old),
    }
}

/// It is only for the progress, so damage is left for the restore to name.
pub(super) fn size_of(contents: &Contents, snapshot: &SnapshotFile) -> u64 {
    if let Some(bytes) = tags::bytes(snapshot) {
        return bytes;
    }
    let mut size = 0_u64;
    let add = |node: Node| {
        size = size.saturating_add(node.meta.size);
        Ok(())
    };
    contents.each_node(snapshot.tree, add).ok();
    size
}

/// `block` and `folder` are the bytes that a block and an empty folder take on the volume.
pub(super) fn ensure_replaceable(
    contents: &Contents,
    tree: TreeId,
    sparse: bool,
    (block, folder): (u64, u64),
    room: Room,
) -> Result<()> {
    let (mut needed, mut linked) = (Room::default(), HashSet::new());
    let measure = |node: &Node, bytes: u64| {
        if identity(node).is_none_or(|identity| linked.insert(identity)) {
            needed.bytes += if node.is_dir() { folder } else { bytes.next_multiple_of(block) };
            needed.inodes += 1;
        }
    };
    read_all(contents, tree, sparse, measure).context("the snapshot cannot be read")?;
    let advice = "enlarge the volume, or restore into a new claim";
    ensure!(needed.bytes <= room.bytes, "the backup needs {} bytes, and {} fit; {advice}", needed.bytes, room.bytes);
    ensure!(needed.inodes <= room.inodes, "the backup has {} files, and {} fit; {advice}", needed.inodes, room.inodes);
    Ok(())
}

/// Reads each blob of a snapshot once and checks it against its hash. `visit` gets each entry with the bytes that
/// restoring it would write.
pub(super) fn read_all(
    contents: &Contents,
    tree: TreeId,
    sparse: bool,
    mut visit: impl FnMut(&Node, u64),
) -> Result<()> {
    let known = Mutex::new(HashMap::<Id, u32>::new());
    contents.each_node(tree, |mut node| {
        let blobs = node.content.take().unwrap_or_default();
        node.content = Some(blobs.iter().filter(|id| !lock(&known).contains_key(id)).copied().collect());
        contents.each_blob(&node, |id, _, blob| {
            let bytes = solid_parts(blob, sparse).iter().map(ExactSizeIterator::len).sum::<usize>();
            lock(&known).insert(id, bytes as u32);
            Ok(())
        })?;
        let bytes = blobs.iter().filter_map(|id| lock(&known).get(id).copied()).map(u64::from).sum();
        node.content = Some(blobs);
        visit(&node, bytes);
        Ok(())
    })
}

pub(super) fn write(contents: &Contents, snapshot: &SnapshotFile, load: &Load, tally: &Tally) -> Result<()> {
    let root = match &load.mount {
        Mount::Local(folder) => open(folder)?,
        Mount::Remote(remote) => return remote::restore::write(contents, remote, snapshot, load, tally),
    };
    // Time may have passed since the first look.
    if !refuse_old_files(&root, load)?.is_empty() {
        target::clear(&root, tally).context("cannot empty the volume")?;
    }
    let top = Root::of(snapshot);
    let prepared = top.as_ref().map_or(Ok(()), |top| top.prepare(&root));
    Writer { contents, root: &root, sparse: load.sparse, tally }.write(snapshot.tree)?;
    if let Err(error) = top.map_or(Ok(()), |top| top.restore(&root)).and(prepared) {
        tally.fail(".".as_ref(), error);
    }
    // Network file systems report a full disk only now.
    rustix::fs::syncfs(&root.0).context("cannot flush the volume; it may be full")
}
