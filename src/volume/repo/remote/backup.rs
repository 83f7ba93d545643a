//! Takes a snapshot of a remote volume: its listing is compared with the parent, and only what differs is fetched.
//!
//! A file that is moved meanwhile may be missed. So if any folder has changed, the volume is listed again, and what
//! was not met under any name brings on another pass.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustic_core::TreeId;
use rustic_core::repofile::{BlobType, Node, NodeType, SnapshotFile};
use rustix::fs::FileType;

use super::Remote;
use super::fetch::{Fetched, Wanted, fetch};
use super::listing::{Entries, Listing, Stat};
use super::probe::Probe;
use super::script::{SCRIPT_BYTES, Script};
use super::trees::ByPath;
use crate::volume::repo::backup::{PASSES, Taken, end_pass, next_pass};
use crate::volume::repo::contents::Contents;
use crate::volume::repo::file::FileSaver;
use crate::volume::repo::node::{WRITE_TIME, was_settled};
use crate::volume::repo::pack::Packer;
use crate::volume::repo::read::Parent;
use crate::volume::repo::renames::MAX_MISSED;
use crate::volume::repo::tags;
use crate::volume::repo::tally::Tally;
use crate::volume::repo::tree::{Nodes, TreeWriter};

/// The files and bytes of one `tar`, which a broken stream costs again.
const BATCH: (usize, u64) = (4096, 256 << 20);
/// Entries whose trees wait for a batch.
const WAITING: usize = 32_768;
/// A listing during which no folder has changed is proof. A busy volume never gives one, but to be missed a file would
/// then have to move during each of several: at least this many, and more while they take little time.
const SEARCHES: (usize, usize) = (3, 12);
const SEARCH_TIME: Duration = Duration::from_secs(3);

pub(in crate::volume::repo) fn take(
    mut contents: Contents,
    remote: &Remote,
    snapshot: &mut SnapshotFile,
    parent: Option<SnapshotFile>,
    tally: &Tally,
) -> Result<Taken> {
    let stop = contents.backend.stop.clone();
    let (probe, probed) = (Probe::take(remote, &stop)?, Instant::now());
    // The node's clock shows at least this.
    let node_time = || probe.time.checked_add(probed.elapsed()).unwrap_or(probe.time);
    let mut listed = node_time();
    // A write through `mmap` moves the time stamps only if its page is clean, so all pages are made so first.
    let is_flushed = !probe.is_in_memory && remote.check(&Script::new("sync -f ."), &stop, |_| Ok(())).is_ok();
    let flushed = is_flushed.then_some(probe.time);
    let parent = parent.filter(|_| is_flushed).and_then(|old| Some((old.tree, tags::streamed_until(&old)?)));
    let mut parent = parent.map_or(Parent::None, |(tree, began)| Parent::Backup { tree, began });
    let (mut listing, mut uploaded, mut passes) = (Listing::take(remote, &probe, &stop)?, 0, 0);
    let mut seen_before = HashSet::new();
    loop {
        tally.total.store(listing.bytes, Ordering::Relaxed);
        probe.views.iter().for_each(|name| tally.skip(name.as_ref()));
        let packer = Packer::new(&contents);
        let mut pass = Pass::new(remote, FileSaver { contents: &contents, packer: &packer, tally, flushed }, &parent);
        pass.vanished = listing.report(tally);
        let (tree, seen) = pass.read(&listing)?;
        let (Pass { inconsistent, vanished, .. }, seen) = (pass, HashSet::from_iter(seen));
        (uploaded, passes) = (uploaded + packer.finish()?, passes + 1);
        let (found_corrupt, root) = (end_pass(&contents, tally)?, listing.root);
        let (mut missed, mut may_have_missed) = (Vec::new(), false);
        if vanished || !was_settled(listing.folders_changed, probe.time, WRITE_TIME) {
            let (began, searching) = (listed, Instant::now());
            for search in 1..=SEARCHES.1 {
                let changed = listing.folders_changed;
                (listed, listing) = (node_time(), Listing::take(remote, &probe, &stop)?);
                // The inode of a file that is being written tells that it is not new, unless it has been used again.
                let found = unmet(&listing, &seen, began, |identity| passes == 1 || seen_before.contains(&identity))?;
                (missed, may_have_missed) = (found.0, may_have_missed || found.1);
                let is_enough = search >= SEARCHES.0 && searching.elapsed() > SEARCH_TIME;
                if !missed.is_empty() || listing.folders_changed == changed || is_enough || may_have_missed {
                    break;
                }
            }
        }
        // What took the place of a file that vanished may be new, and hold its data. A busy volume always has some.
        let is_behind = !missed.is_empty() || may_have_missed || (vanished && passes == 1);
        if !found_corrupt && (!is_behind || passes >= PASSES) {
            missed.iter().for_each(|path| tally.kept_moving(path));
            tags::set_owner(snapshot, root.uid, root.gid, root.mode);
            flushed.into_iter().for_each(|flushed| tags::set_streamed(snapshot, flushed));
            return Ok(Taken { contents, tree, uploaded });
        }
        seen_before = seen;
        (contents, parent) = (next_pass(contents, tally)?, Parent::Pass { tree, inconsistent });
    }
}

/// The entries that a pass has not met and that are older than its listing, and whether a newer one `is_suspect`.
fn unmet(
    listing: &Listing,
    seen: &HashSet<u64>,
    began: Timestamp,
    is_suspect: impl Fn(u64) -> bool,
) -> Result<(Vec<PathBuf>, bool)> {
    let (mut missed, mut may_have_missed) = (Vec::new(), false);
    listing.each_entry(|path, stat| {
        if !seen.contains(&stat.identity()) && !path.as_os_str().is_empty() {
            let is_old = stat.mtime.is_none_or(|mtime| mtime < began);
            missed.extend((is_old && missed.len() < MAX_MISSED).then(|| path.to_owned()));
            may_have_missed |= is_suspect(stat.identity());
        }
        Ok(())
    })?;
    Ok((missed, may_have_missed))
}

/// The next thing to write. A folder's steps come together, after those of the folders below it.
enum Step {
    /// With its identity. A socket has no node.
    Met(u64, Option<Box<Node>>),
    /// The next of `Pass::wanted`.
    Fetched,
    Folder(PathBuf, Box<Stat>),
    /// With its tree in the parent.
    End(PathBuf, Option<TreeId>),
}

struct Pass<'a> {
    remote: &'a Remote,
    files: FileSaver<'a>,
    parent: &'a Parent,
    steps: Vec<Step>,
    wanted: Vec<Wanted>,
    /// The bytes of the wanted files, and of their paths.
    wanted_bytes: (u64, usize),
    tree: TreeWriter,
    /// The identities of all that is in `tree`, at any depth.
    met: Vec<u64>,
    /// The same for the trees that wait for the folder above them. If that has moved, they wait in vain.
    written: HashMap<PathBuf, (TreeId, Vec<u64>)>,
    inconsistent: HashSet<u64>,
    vanished: bool,
}

impl<'a> Pass<'a> {
    fn new(remote: &'a Remote, files: FileSaver<'a>, parent: &'a Parent) -> Self {
        let (steps, wanted, wanted_bytes, tree, met, written, inconsistent, vanished) = Default::default();
        Self { remote, files, parent, steps, wanted, wanted_bytes, tree, met, written, inconsistent, vanished }
    }

    fn read(&mut self, listing: &Listing) -> Result<(TreeId, Vec<u64>)> {
        let mut before = ByPath::new(self.files.contents, self.parent.tree());
        listing.each_folder(|path, entries| self.folder(path, entries, before.find(path)?))?;
        self.write()?;
        self.written.remove(Path::new("")).context("the volume is not a folder")
    }

    fn folder(&mut self, folder: &Path, entries: Entries, before: Option<(TreeId, Nodes)>) -> Result<()> {
        let (proven, before) = before.unzip();
        let mut before = before.into_iter().flatten().map_while(Result::ok).peekable();
        for (name, stat) in entries {
            while before.next_if(|old| *old.name() < *name).is_some() {}
            let step = self.step(folder, &name, stat, before.next_if(|old| *old.name() == *name));
            self.steps.push(step);
            let is_full =
                self.wanted.len() >= BATCH.0 || self.wanted_bytes.0 >= BATCH.1 || self.wanted_bytes.1 >= SCRIPT_BYTES;
            if is_full || self.wanted.is_empty() || self.steps.len() >= WAITING {
                self.write()?;
            }
        }
        self.steps.push(Step::End(folder.to_owned(), proven));
        Ok(())
    }

    fn step(&mut self, folder: &Path, name: &OsStr, stat: Stat, old: Option<Node>) -> Step {
        let (path, meta, device) = (folder.join(name), stat.meta(), stat.target_device);
        let special = |kind| Step::Met(stat.identity(), Some(Box::new(Node::new_node(name, kind, stat.meta()))));
        match stat.kind() {
            FileType::Directory => Step::Folder(path, Box::new(stat)),
            FileType::BlockDevice => special(NodeType::Dev { device }),
            FileType::CharacterDevice => special(NodeType::Chardev { device }),
            FileType::Fifo => special(NodeType::Fifo),
            // A socket means nothing without the process behind it.
            FileType::Socket | FileType::Unknown => Step::Met(stat.identity(), None),
            FileType::RegularFile | FileType::Symlink => {
                let is_stored = |old: &Node| {
                    old.content.iter().flatten().all(|id| self.files.contents.index.has(BlobType::Data, **id))
                };
                let serves =
                    |old: &Node| old.meta.mode == meta.mode && self.parent.serves(&meta, &old.meta, stat.identity());
                let Some(mut old) = old.filter(|old| serves(old) && is_stored(old)) else {
                    self.wanted_bytes.0 = self.wanted_bytes.0.saturating_add(meta.size);
                    self.wanted_bytes.1 += path.as_os_str().len();
                    self.wanted.push(Wanted::new(path, stat));
                    return Step::Fetched;
                };
                old.meta.device_id = meta.device_id;
                self.files.tally.done.fetch_add(meta.size, Ordering::Relaxed);
                Step::Met(stat.identity(), Some(Box::new(old)))
            }
        }
    }

    /// Fetches what is wanted, and takes the steps that have waited for it.
    fn write(&mut self) -> Result<()> {
        let (mut wanted, tally) = (std::mem::take(&mut self.wanted), self.files.tally);
        self.wanted_bytes = (0, 0);
        fetch(self.remote, &self.files, &mut wanted)?;
        let mut fetched = wanted.into_iter();
        for step in std::mem::take(&mut self.steps) {
            match step {
                Step::Met(identity, node) => {
                    self.met.push(identity);
                    node.map_or(Ok(()), |node| self.tree.append(&node))?;
                }
                Step::Folder(path, stat) => {
                    let Some((tree, below)) = self.written.remove(&path) else { continue };
                    self.met.extend(below.into_iter().chain([stat.identity()]));
                    let node = Node::new_node(path.file_name().unwrap_or_default(), NodeType::Dir, stat.meta());
                    self.tree.append(&Node { subtree: Some(tree), ..node })?;
                }
                Step::End(path, proven) => {
                    let tree = self.files.save_tree(std::mem::take(&mut self.tree), proven)?;
                    self.written.insert(path, (tree, std::mem::take(&mut self.met)));
                }
                Step::Fetched => {
                    let Wanted { path, stat, outcome, .. } = fetched.next().context("a file was not fetched")?;
                    match outcome.unwrap_or(Fetched::Gone) {
                        Fetched::Saved { node, consistent: true } => self.tree.append(&node)?,
                        Fetched::Saved { node, consistent: false } => {
                            tally.kept_changing(&path);
                            self.inconsistent.insert(stat.identity());
                            self.tree.append(&node)?;
                        }
                        Fetched::Failed(cause) => tally.fail(&path, cause),
                        Fetched::Gone => {
                            self.vanished = true;
                            continue;
                        }
                    }
                    self.met.push(stat.identity());
                }
            }
        }
        Ok(())
    }
}
