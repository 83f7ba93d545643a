//! Finds what is wrong with a repository, and which snapshots that hurts.
//!
//! A snapshot is whole only if each of its blobs has a copy in a pack that is in the store, at its recorded size, and
//! not known to be corrupt.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node, SnapshotFile};
use rustic_core::{Id, TreeId};

use crate::store::Damage;
use crate::volume::repository::restic::blobs::index::{Health, Listed, Pack};
use crate::volume::repository::restic::blobs::reader::{Opener, Reader, in_no_pack};
use crate::volume::repository::restic::format::files::id_of;
use crate::volume::repository::restic::format::tree::Nodes;
use crate::volume::repository::restic::storage::backend::{FileType, hex};
use crate::volume::repository::restic::storage::latest;
use crate::volume::repository::results::Findings;

/// What the snapshots use, and what they lack.
#[derive(Default)]
pub(crate) struct Usage {
    /// For each entry of the index, whether it is the best copy of a blob that a snapshot refers to.
    data: Vec<bool>,
    trees: Vec<bool>,
    snapshots: BTreeMap<String, Option<String>>,
    /// The volumes that have snapshots, by their names in [`latest`].
    pub volumes: HashSet<Id>,
    /// Snapshot files that cannot be read, so that what they use is not known.
    pub corrupt_snapshots: Vec<Id>,
    /// The same is true of what lies below a tree that cannot be read.
    pub has_unread_trees: bool,
}

/// What a folder lacks, at any depth.
#[derive(Clone, Default)]
struct Loss {
    entries: u64,
    /// The first of them, from that folder down, and the cause.
    first: Option<Box<(PathBuf, String)>>,
}

impl Loss {
    fn of(cause: String) -> Self {
        Self { entries: 1, first: Some(Box::new((PathBuf::new(), cause))) }
    }

    fn add(&mut self, name: impl FnOnce() -> PathBuf, other: &Self) {
        self.entries = self.entries.saturating_add(other.entries);
        if let (None, Some((path, cause))) = (&self.first, other.first.as_deref()) {
            self.first = Some(Box::new((name().join(path).components().collect(), cause.clone())));
        }
    }

    fn describe(&self) -> Option<String> {
        let (path, cause) = self.first.as_deref()?;
        let path = std::path::Path::new("/").join(path);
        Some(match self.entries - 1 {
            0 => format!("{path:?} is damaged: {cause}"),
            more => format!("{path:?} and {more} more files or folders are damaged: {cause}"),
        })
    }
}

/// `snapshots` must have been listed before the index was loaded.
pub(crate) fn check(reader: &Reader, snapshots: &[Id], read_data: bool) -> Result<Findings> {
    read_packs(reader, read_data)?;
    let (index, usage) = (&reader.index, Usage::find(reader, snapshots)?);
    let mut faults = index.faults();
    let mut unlisted = HashSet::new();
    for kind in [BlobType::Data, BlobType::Tree] {
        let used = index.entries(kind).iter().enumerate().filter(|(position, _)| usage.has(kind, *position));
        let packs = used.map(|(_, entry)| index.pack(entry));
        let is_unlisted = |pack: &&Pack| pack.listed != Listed::InUse && pack.health() == Health::Whole;
        unlisted.extend(packs.filter(is_unlisted).map(|pack| pack.id));
    }
    faults.extend((!unlisted.is_empty()).then(|| format!("the index lacks {} packs that are in use", unlisted.len())));
    faults.extend(usage.corrupt_snapshots.iter().map(|id| format!("snapshot file {id} is corrupt")));
    let packs = index.packs.iter().filter(|pack| pack.size.is_some()).count();
    Ok(Findings { faults, snapshots: usage.snapshots, packs, locked: Vec::new() })
}

/// Reads the packs that are recorded as corrupt, since somebody may have put a good copy back, or `all` of them.
pub(crate) fn read_packs(reader: &Reader, all: bool) -> Result<()> {
    let index = &reader.index;
    let is_due = |pack: &Pack| pack.health() == Health::Corrupt || (all && pack.health() == Health::Whole);
    if !index.packs.iter().any(is_due) {
        return Ok(());
    }
    let due = index.packs.par_iter().zip(index.by_pack()).filter(|(pack, blobs)| is_due(pack) && !blobs.is_empty());
    due.try_for_each_init(Opener::default, |opener, (pack, blobs)| {
        let mut is_whole = || {
            let bytes = reader.backend.get(FileType::Pack, &pack.id)?;
            let mut entries = blobs.iter().map(|(kind, position)| &index.entries(*kind)[*position]);
            let opens = entries.all(|entry| {
                let start = entry.offset as usize;
                bytes.get(start..start + entry.length as usize).unwrap_or_default().clone_into(&mut opener.stored);
                opener.open(&reader.key.cipher, entry)
            });
            anyhow::Ok(opens && id_of(&bytes) == pack.id)
        };
        // The first fault may be the connection's.
        match is_whole().and_then(|whole| Ok(whole || is_whole()?)) {
            // A prune has deleted it since the listing.
            Err(gone) if gone.is::<Damage>() && pack.listed != Listed::InUse => {}
            whole => pack.set_corrupt(!whole?),
        }
        Ok(())
    })
}

impl Usage {
    /// Reads every tree of every snapshot, each once.
    pub fn find(reader: &Reader, snapshots: &[Id]) -> Result<Self> {
        let corrupt_packs = || reader.index.packs.iter().filter(|pack| pack.is_corrupt()).count();
        loop {
            let (known, usage) = (corrupt_packs(), Self::walk(reader, snapshots)?);
            // What was visited before a pack turned out corrupt has to be visited again.
            if corrupt_packs() == known {
                return Ok(usage);
            }
        }
    }

    fn walk(reader: &Reader, snapshots: &[Id]) -> Result<Self> {
        let [data, trees] = [BlobType::Data, BlobType::Tree].map(|kind| vec![false; reader.index.entries(kind).len()]);
        let mut usage = Self { data, trees, ..Self::default() };
        let volume = |found: &SnapshotFile| found.paths.iter().next().map(|path| latest::name_of(reader, path));
        let read = |id| reader.snapshot(id).map(|found| (found.tree, volume(&found)));
        let roots: Vec<_> = snapshots.par_iter().map(read).collect();
        let mut visited = HashMap::new();
        for (id, root) in snapshots.iter().zip(roots) {
            let damage = match root {
                Ok((root, volume)) => {
                    usage.volumes.extend(volume);
                    usage.visit_tree(reader, root, &mut visited)?.describe()
                }
                // Its backup has been deleted since the listing.
                Err(error) if error.is::<Damage>() && !reader.backend.list(FileType::Snapshot)?.contains_key(id) => {
                    continue;
                }
                Err(error) => {
                    usage.corrupt_snapshots.push(*id);
                    Some(error.downcast::<Damage>()?.0)
                }
            };
            usage.snapshots.insert(hex(id), damage);
        }
        Ok(usage)
    }

    pub fn has(&self, kind: BlobType, position: usize) -> bool {
        if kind == BlobType::Tree { self.trees[position] } else { self.data[position] }
    }

    /// Notes that a blob is in use, and gives its damage if it has any.
    fn note(&mut self, reader: &Reader, kind: BlobType, id: Id) -> Option<String> {
        let Some((position, entry)) = reader.index.best(kind, id) else { return Some(in_no_pack(id).0) };
        (if kind == BlobType::Tree { &mut self.trees } else { &mut self.data })[position] = true;
        reader.index.pack(entry).fault()
    }

    fn visit_tree(&mut self, reader: &Reader, root: TreeId, visited: &mut HashMap<TreeId, Loss>) -> Result<Loss> {
        if let Some(loss) = visited.get(&root) {
            return Ok(loss.clone());
        }
        let (mut level, mut above) = (self.enter(reader, root, PathBuf::new())?, Vec::<Level>::new());
        loop {
            let Some(node) = level.nodes.next().transpose()? else {
                visited.insert(level.tree, level.loss.clone());
                let Some(mut outer) = above.pop() else { return Ok(level.loss) };
                outer.loss.add(|| level.name, &level.loss);
                level = outer;
                continue;
            };
            let name = || PathBuf::from(node.name().into_owned());
            match node.subtree.map(|tree| (tree, visited.get(&tree))) {
                Some((_, Some(known))) => level.loss.add(name, known),
                Some((tree, None)) => above.push(std::mem::replace(&mut level, self.enter(reader, tree, name())?)),
                None => level.loss.add(name, &self.visit_file(reader, &node)),
            }
        }
    }

    fn visit_file(&mut self, reader: &Reader, file: &Node) -> Loss {
        let damage = file.content.iter().flatten().filter_map(|id| self.note(reader, BlobType::Data, **id));
        // Each blob must be noted, also after one that is damaged.
        damage.last().map(Loss::of).unwrap_or_default()
    }

    fn enter(&mut self, reader: &Reader, tree: TreeId, name: PathBuf) -> Result<Level> {
        let (nodes, unread) = match reader.nodes(&tree) {
            Ok(nodes) => (nodes, None),
            Err(error) => (Nodes::none(), Some(error.downcast::<Damage>()?.0)),
        };
        self.has_unread_trees |= unread.is_some();
        let loss = self.note(reader, BlobType::Tree, *tree).or(unread).map(Loss::of).unwrap_or_default();
        Ok(Level { tree, name, nodes, loss })
    }
}

struct Level {
    tree: TreeId,
    name: PathBuf,
    nodes: Nodes,
    loss: Loss,
}
