//! One pass over a streamed volume, which turns its listing into a snapshot's trees and blobs.
//!
//! One thread compares the listing with the parent, three batches are fetched at a time, and the caller's thread writes
//! the trees. So the helper need not wait while a command starts or a tree is stored.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::ScopedJoinHandle;

use anyhow::{Context, Result, anyhow};
use rustic_core::TreeId;
use rustic_core::repofile::{Node, NodeType};

use super::batches::{self, Batch, Step};
use super::blob_queue::BlobQueue;
use super::fetch::{Fetched, Fetcher, Wanted};
use crate::volume::repository::restic::backup::parent::Parent;
use crate::volume::repository::restic::backup::passes::Pass;
use crate::volume::repository::restic::backup::saver::Saver;
use crate::volume::repository::restic::backup::unsaved::FileKey;
use crate::volume::repository::restic::format::node::metadata_of;
use crate::volume::repository::restic::format::tree::TreeWriter;
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::listing::Listing;

/// Also says whether each file that it fetched was still as the listing has it.
pub(crate) fn read(shell: &Shell, listing: &Listing, saver: &Saver, parent: &Parent) -> Result<(Pass, bool)> {
    let (stop, mut trees) = (&saver.reader.backend.stop.child_token(), Trees::default());
    std::thread::scope(|scope| {
        // If a batch fails, the next one must not go on.
        let _stop_fetching = stop.clone().drop_guard();
        let (fetcher, (started, fetching)) =
            (Fetcher { shell, saver, stop, queue: BlobQueue::start(scope, saver) }, mpsc::sync_channel(1));
        let comparing = scope.spawn(move || {
            batches::for_each(listing, saver, parent, |mut batch| {
                let fetcher = fetcher.clone();
                let fetch = scope.spawn(move || fetcher.fetch(&mut batch.wanted).map(|()| batch));
                started.send(fetch).ok().context("the pass has ended")
            })
        });
        for batch in fetching {
            trees.write(saver, join(batch)?)?;
        }
        join(comparing)
    })?;
    let (tree, saved) = trees.written.remove(Path::new("")).context("the volume is not a folder")?;
    Ok((Pass { tree, saved, youngest: None, inconsistent: trees.inconsistent }, !trees.has_changed))
}

fn join<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked")))
}

#[derive(Default)]
struct Trees {
    /// That of the current folder.
    tree: TreeWriter,
    /// All that is in `tree`, at any depth.
    saved: Vec<FileKey>,
    /// The same for the trees that wait for the folder above them. If that has moved, they wait in vain.
    written: HashMap<PathBuf, (TreeId, Vec<FileKey>)>,
    inconsistent: HashSet<u64>,
    /// A file has changed or vanished since the listing.
    has_changed: bool,
}

impl Trees {
    fn write(&mut self, saver: &Saver, batch: Batch) -> Result<()> {
        let mut fetched = batch.wanted.into_iter();
        for step in batch.steps {
            match step {
                Step::Known(key, node) => {
                    self.saved.push(key);
                    node.map_or(Ok(()), |node| self.tree.append(&node))?;
                }
                Step::Fetched => self.add_fetched(saver, fetched.next().context("a file was not fetched")?)?,
                Step::Folder(path, stat) => {
                    let Some((tree, below)) = self.written.remove(&path) else { continue };
                    self.saved.extend(below.into_iter().chain([FileKey::of(&stat)]));
                    let node = Node::new_node(path.file_name().unwrap_or_default(), NodeType::Dir, metadata_of(&stat));
                    self.tree.append(&Node { subtree: Some(tree), ..node })?;
                }
                Step::End(path, proven) => {
                    let tree = saver.save_tree(take(&mut self.tree), proven)?;
                    self.written.insert(path, (tree, take(&mut self.saved)));
                }
            }
        }
        Ok(())
    }

    fn add_fetched(&mut self, saver: &Saver, file: Wanted) -> Result<()> {
        match file.outcome.unwrap_or(Fetched::Gone) {
            Fetched::Saved { node, consistent } => {
                if !consistent {
                    saver.progress.kept_changing(&file.path);
                    self.inconsistent.insert(file.stat.inode);
                }
                self.tree.append(&node)?;
            }
            Fetched::Failed(cause) => saver.progress.fail(&file.path, cause),
            Fetched::Gone => {
                self.has_changed = true;
                return Ok(());
            }
        }
        self.has_changed |= file.has_changed;
        self.saved.push(FileKey::of(&file.stat));
        Ok(())
    }
}
