//! Restores a snapshot into a volume, in two steps: all that can refuse, and then all that writes. Every call blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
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
use super::write::{Writer, bytes_to_write, identity};
use super::{Load, OldFiles};
use crate::threads::lock;

#[derive(Debug, thiserror::Error)]
#[error("the volume is not empty: it holds {}", .0.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", "))]
pub(in crate::volume) struct NotEmpty(Vec<OsString>);

/// A restore that has passed its checks, and has changed nothing yet.
pub(super) struct Prepared {
    root: Folder,
    snapshot: SnapshotFile,
}

pub(super) fn prepare(contents: &Contents, load: &Load, tally: &Tally) -> Result<Prepared> {
    let root = Folder::root(&load.folder).with_context(|| format!("cannot open {:?}", load.folder))?;
    let has_files = !refuse_old_files(&root, load)?.is_empty();
    let flags = rustix::fs::fstatvfs(&root.0).context("cannot examine the volume")?.f_flag;
    ensure!(!flags.contains(StatVfsMountFlags::RDONLY), "the volume is mounted read-only");
    let snapshot = contents.find_snapshot(&load.snapshot)?;
    // Nothing is deleted for a snapshot that could not take its place.
    if has_files && load.old_files == OldFiles::Replace {
        ensure_replaceable(contents, &root, snapshot.tree, load.sparse).context("the volume was left as it is")?;
    }
    tally.total.store(tags::bytes(&snapshot).unwrap_or_else(|| size(contents, snapshot.tree)), Ordering::Relaxed);
    Ok(Prepared { root, snapshot })
}

fn refuse_old_files(root: &Folder, load: &Load) -> Result<Vec<OsString>> {
    match target::old_entries(root).context("cannot list the volume")? {
        old if !old.is_empty() && load.old_files == OldFiles::Refuse => bail!(NotEmpty(old)),
        old => Ok(old),
    }
}

/// It is only for the progress, so damage is left for the restore to name.
fn size(contents: &Contents, tree: TreeId) -> u64 {
    let mut size = 0_u64;
    let add = |node: Node| {
        size = size.saturating_add(node.meta.size);
        Ok(())
    };
    contents.each_node(tree, add).ok();
    size
}

fn ensure_replaceable(contents: &Contents, root: &Folder, tree: TreeId, sparse: bool) -> Result<()> {
    let (block, folder) = (rustix::fs::fstatvfs(&root.0)?.f_frsize.max(1), root.0.metadata()?.blocks().min(8) * 512);
    let (mut needed, mut linked) = (Room::default(), HashSet::new());
    let measure = |node: &Node, bytes: u64| {
        if identity(node).is_none_or(|identity| linked.insert(identity)) {
            needed.bytes += if node.is_dir() { folder } else { bytes.next_multiple_of(block) };
            needed.inodes += 1;
        }
    };
    read_all(contents, tree, sparse, measure).context("the snapshot cannot be read")?;
    let room = target::room_when_empty(root).context("cannot measure the volume")?;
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
            let bytes = bytes_to_write(blob, sparse);
            lock(&known).insert(id, bytes as u32);
            Ok(())
        })?;
        let bytes = blobs.iter().filter_map(|id| lock(&known).get(id).copied()).map(u64::from).sum();
        node.content = Some(blobs);
        visit(&node, bytes);
        Ok(())
    })
}

impl Prepared {
    pub(super) fn write(self, contents: &Contents, load: &Load, tally: &Tally) -> Result<()> {
        let Self { root, snapshot } = self;
        // Time may have passed since the first look.
        if !refuse_old_files(&root, load)?.is_empty() {
            target::clear(&root, tally).context("cannot empty the volume")?;
        }
        let top = Root::of(&snapshot);
        let prepared = top.as_ref().map_or(Ok(()), |top| top.prepare(&root));
        Writer { contents, root: &root, sparse: load.sparse, tally }.write(snapshot.tree)?;
        if let Err(error) = top.map_or(Ok(()), |top| top.restore(&root)).and(prepared) {
            tally.fail(".".as_ref(), error);
        }
        // Network file systems report a full disk only now.
        rustix::fs::syncfs(&root.0).context("cannot flush the volume; it may be full")
    }
}
