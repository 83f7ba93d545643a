//! Hashes, compresses and uploads blobs on other threads, while archives go on arriving.

use std::sync::{Arc, Mutex, mpsc};
use std::thread::Scope;

use anyhow::{Context, Result, ensure};
use rustic_core::Id;

use crate::threads::lock;
use crate::volume::repository::restic::backup::saver::Saver;

const THREADS: usize = 3;
/// Groups that wait for a thread.
const QUEUED: usize = 12;
/// Waking a thread costs more than storing a small blob, so blobs travel in groups of this many, or of these bytes.
const GROUP: (usize, usize) = (256, 256 << 10);

/// The IDs of a group's blobs, after the number of its first.
type Saved = (usize, Result<Vec<Id>>);

struct Group {
    first: usize,
    blobs: Vec<Vec<u8>>,
    results: mpsc::Sender<Saved>,
}

/// Its threads end when its last clone is dropped.
#[derive(Clone)]
pub(crate) struct BlobQueue(mpsc::SyncSender<Group>);

impl BlobQueue {
    pub fn start<'scope>(scope: &'scope Scope<'scope, '_>, saver: &'scope Saver) -> Self {
        let (queue, queued) = mpsc::sync_channel::<Group>(QUEUED);
        let queued = Arc::new(Mutex::new(queued));
        for queued in std::iter::repeat_n(queued, THREADS) {
            scope.spawn(move || {
                let next = || lock(&queued).recv().ok();
                while let Some(Group { first, blobs, results }) = next() {
                    let ids =
                        saver.check().and_then(|()| blobs.into_iter().map(|blob| saver.save_blob(blob)).collect());
                    results.send((first, ids)).ok();
                }
            });
        }
        Self(queue)
    }

    pub fn sequence(&self) -> BlobSequence<'_> {
        BlobSequence { queue: self, count: 0, group: Vec::new(), group_bytes: 0, results: mpsc::channel() }
    }
}

/// Blobs whose IDs come back in the order in which they were added.
pub(crate) struct BlobSequence<'a> {
    queue: &'a BlobQueue,
    /// How many have been added.
    pub count: usize,
    group: Vec<Vec<u8>>,
    group_bytes: usize,
    results: (mpsc::Sender<Saved>, mpsc::Receiver<Saved>),
}

impl BlobSequence<'_> {
    pub fn add(&mut self, blob: Vec<u8>) -> Result<()> {
        (self.count, self.group_bytes) = (self.count + 1, self.group_bytes + blob.len());
        self.group.push(blob);
        if self.group.len() >= GROUP.0 || self.group_bytes >= GROUP.1 { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<()> {
        let blobs = std::mem::take(&mut self.group);
        self.group_bytes = 0;
        let group = Group { first: self.count - blobs.len(), blobs, results: self.results.0.clone() };
        self.queue.0.send(group).ok().context("the threads that store blobs have ended")
    }

    /// Waits until all are in a pack.
    pub fn finish(mut self) -> Result<Vec<Id>> {
        self.send()?;
        drop(self.results.0);
        let mut groups = Vec::from_iter(self.results.1);
        groups.sort_unstable_by_key(|(first, _)| *first);
        let ids = groups.into_iter().map(|(_, ids)| ids).collect::<Result<Vec<_>>>()?.concat();
        ensure!(ids.len() == self.count, "a thread that stores blobs has ended");
        Ok(ids)
    }
}
