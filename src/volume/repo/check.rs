//! Finds what is wrong with a repository, and which snapshots that hurts.
//!
//! A snapshot is whole only if each of its blobs has a copy in a pack that is in the store, at its recorded size, and
//! not known to be corrupt.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{Id, TreeId};

use super::backend::{FileType, hex};
use super::contents::{Contents, Opener, in_no_pack};
use super::format::id_of;
use super::index::{Health, Listed, Pack};
use super::tree::Nodes;
use crate::store::Damage;

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// What a repair would put right.
    pub faults: Vec<String>,
    /// Every snapshot by its ID, with its damage if it has any.
    pub snapshots: BTreeMap<String, Option<String>>,
    pub packs: usize,
}

/// What the snapshots use, and what they lack.
pub(super) struct Usage {
    /// For each entry of the index, whether it is the best copy of a blob that a snapshot refers to.
    data: Vec<bool>,
    trees: Vec<bool>,
    snapshots: BTreeMap<String, Option<String>>,
    /// Snapshot files that cannot be read, so that what they use is not known.
    pub(super) corrupt_snapshots: Vec<Id>,
    /// The same is true of what lies below a tree that cannot be read.
    pub(super) has_unread_trees: bool,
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
pub(super) fn check(contents: &Contents, snapshots: &[Id], read_data: bool) -> Result<Findings> {
    read_packs(contents, read_data)?;
    let (index, usage) = (&contents.index, Usage::find(contents, snapshots)?);
    let mut faults = index.faults();
    let mut unlisted = HashSet::new();
    for kind in [BlobType::Data, BlobType::Tree] {
        let used = index.entries(kind).iter().enumerate().filter(|(place, _)| usage.has(kind, *place));
        let packs = used.map(|(_, entry)| index.pack(entry));
        let is_unlisted = |pack: &&Pack| pack.listed != Listed::InUse && pack.health() == Health::Whole;
        unlisted.extend(packs.filter(is_unlisted).map(|pack| pack.id));
    }
    faults.extend((!unlisted.is_empty()).then(|| format!("the index lacks {} packs that are in use", unlisted.len())));
    faults.extend(usage.corrupt_snapshots.iter().map(|id| format!("snapshot file {id} is corrupt")));
    let packs = index.packs.iter().filter(|pack| pack.size.is_some()).count();
    Ok(Findings { faults, snapshots: usage.snapshots, packs })
}

/// Reads the packs that are recorded as corrupt, since somebody may have put a good copy back, or `all` of them.
pub(super) fn read_packs(contents: &Contents, all: bool) -> Result<()> {
    let index = &contents.index;
    let is_due = |pack: &Pack| pack.health() == Health::Corrupt || (all && pack.health() == Health::Whole);
    if !index.packs.iter().any(is_due) {
        return Ok(());
    }
    let due = index.packs.par_iter().zip(index.by_pack()).filter(|(pack, blobs)| is_due(pack) && !blobs.is_empty());
    due.try_for_each_init(Opener::default, |opener, (pack, blobs)| {
        let mut is_whole = || {
            let bytes = contents.backend.get(FileType::Pack, &pack.id)?;
            let mut entries = blobs.iter().map(|(kind, place)| &index.entries(*kind)[*place]);
            let opens = entries.all(|entry| {
                let start = entry.offset as usize;
                bytes.get(start..start + entry.length as usize).unwrap_or_default().clone_into(&mut opener.stored);
                opener.open(&contents.key.cipher, entry)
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
    pub(super) fn find(contents: &Contents, snapshots: &[Id]) -> Result<Self> {
        let corrupt_packs = || contents.index.packs.iter().filter(|pack| pack.is_corrupt()).count();
        loop {
            let (known, usage) = (corrupt_packs(), Self::walk(contents, snapshots)?);
            // What was judged before a pack turned out corrupt has to be judged again.
            if corrupt_packs() == known {
                return Ok(usage);
            }
        }
    }

    fn walk(contents: &Contents, snapshots: &[Id]) -> Result<Self> {
        let [data, trees] =
            [BlobType::Data, BlobType::Tree].map(|kind| vec![false; contents.index.entries(kind).len()]);
        let mut usage =
            Self { data, trees, snapshots: BTreeMap::new(), corrupt_snapshots: Vec::new(), has_unread_trees: false };
        let roots: Vec<_> = snapshots.par_iter().map(|id| contents.snapshot(id).map(|found| found.tree)).collect();
        let mut judged = HashMap::new();
        for (id, root) in snapshots.iter().zip(roots) {
            let damage = match root {
                Ok(root) => usage.judge(contents, root, &mut judged)?.describe(),
                // Its backup has been deleted since the listing.
                Err(error) if error.is::<Damage>() && !contents.backend.list(FileType::Snapshot)?.contains_key(id) => {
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

    pub(super) fn has(&self, kind: BlobType, place: usize) -> bool {
        if kind == BlobType::Tree { self.trees[place] } else { self.data[place] }
    }

    /// Notes that a blob is in use, and gives its damage if it has any.
    fn note(&mut self, contents: &Contents, kind: BlobType, id: Id) -> Option<String> {
        let Some((place, entry)) = contents.index.best(kind, id) else { return Some(in_no_pack(id).0) };
        (if kind == BlobType::Tree { &mut self.trees } else { &mut self.data })[place] = true;
        contents.index.pack(entry).fault()
    }

    fn judge(&mut self, contents: &Contents, root: TreeId, judged: &mut HashMap<TreeId, Loss>) -> Result<Loss> {
        if let Some(loss) = judged.get(&root) {
            return Ok(loss.clone());
        }
        let (mut level, mut above) = (self.enter(contents, root, PathBuf::new())?, Vec::<Level>::new());
        loop {
            let Some(node) = level.nodes.next().transpose()? else {
                judged.insert(level.tree, level.loss.clone());
                let Some(mut outer) = above.pop() else { return Ok(level.loss) };
                outer.loss.add(|| level.name, &level.loss);
                level = outer;
                continue;
            };
            let name = || PathBuf::from(node.name().into_owned());
            match node.subtree.map(|tree| (tree, judged.get(&tree))) {
                Some((_, Some(known))) => level.loss.add(name, known),
                Some((tree, None)) => above.push(std::mem::replace(&mut level, self.enter(contents, tree, name())?)),
                None => level.loss.add(name, &self.judge_file(contents, &node)),
            }
        }
    }

    fn judge_file(&mut self, contents: &Contents, file: &Node) -> Loss {
        let damage = file.content.iter().flatten().filter_map(|id| self.note(contents, BlobType::Data, **id));
        // Each blob must be noted, also after one that is damaged.
        damage.last().map(Loss::of).unwrap_or_default()
    }

    fn enter(&mut self, contents: &Contents, tree: TreeId, name: PathBuf) -> Result<Level> {
        let (nodes, unread) = match contents.nodes(&tree) {
            Ok(nodes) => (nodes, None),
            Err(error) => (Nodes::none(), Some(error.downcast::<Damage>()?.0)),
        };
        self.has_unread_trees |= unread.is_some();
        let loss = self.note(contents, BlobType::Tree, *tree).or(unread).map(Loss::of).unwrap_or_default();
        Ok(Level { tree, name, nodes, loss })
    }
}

struct Level {
    tree: TreeId,
    name: PathBuf,
    nodes: Nodes,
    loss: Loss,
}
