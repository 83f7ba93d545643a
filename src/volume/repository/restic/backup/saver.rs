//! Stores the blobs and trees of one pass over a volume.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{Id, TreeId};

use crate::volume::repository::progress::Progress;
use crate::volume::repository::restic::blobs::packer::Packer;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::files::id_of;
use crate::volume::repository::restic::format::tree::{Tree, TreeWriter};
use crate::volume::repository::stat::{Stat, WRITE_TIME, was_settled};

/// A file that changes is read again until these bytes are used up.
const REREAD_BYTES: u64 = 1 << 30;

/// How often a file of `size` is read before it counts as never holding still.
pub(crate) fn max_reads(size: u64, bounds: RangeInclusive<u64>) -> u64 {
    (REREAD_BYTES / size.max(1)).clamp(*bounds.start(), *bounds.end())
}

pub(crate) struct Saver<'a> {
    pub reader: &'a Reader,
    pub progress: &'a Progress,
    /// The pass only saves a later one work, so no file is read twice.
    pub is_ahead: bool,
    packer: Packer<'a>,
    /// When the volume's pages were all made clean.
    flushed: Option<Timestamp>,
}

impl<'a> Saver<'a> {
    pub fn new(reader: &'a Reader, progress: &'a Progress, flushed: Option<Timestamp>) -> Self {
        Self { reader, progress, is_ahead: false, packer: Packer::new(reader), flushed }
    }

    /// Whether a file has not changed since before the flush, so that any write to it would move its time stamps.
    pub fn is_settled(&self, file: &Stat) -> bool {
        self.flushed.is_some_and(|flushed| was_settled(file.ctime, flushed, WRITE_TIME))
    }

    /// Whether the repository holds all of a node's blobs.
    pub fn has_content(&self, node: &Node) -> bool {
        node.content.iter().flatten().all(|id| self.reader.index.has(BlobType::Data, **id))
    }

    /// Fails once the copy has been stopped, or any thread has failed to store a blob.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.reader.backend.stop.is_cancelled(), "the copy was stopped");
        self.packer.check()
    }

    pub fn save_blob(&self, content: Vec<u8>) -> Result<Id> {
        let id = id_of(&content);
        self.packer.add(BlobType::Data, id, content).map(|()| id)
    }

    /// Stores a folder's tree. `proven` is one that has just been read.
    pub fn save_tree(&self, tree: TreeWriter, proven: Option<TreeId>) -> Result<TreeId> {
        let (tree, Self { reader, packer, .. }) = (tree.finish()?, self);
        let id = match &tree {
            Tree::Plain(json) => id_of(json),
            Tree::Compressed { id, .. } => *id,
        };
        // A tree that the index lists is not stored again. Reading it finds out whether its pack is corrupt.
        if proven != Some(id.into()) && reader.index.has(BlobType::Tree, id) {
            reader.whole_tree(id.into())?;
        }
        match tree {
            Tree::Plain(json) => packer.add(BlobType::Tree, id, json)?,
            Tree::Compressed { length, content, .. } => packer.add_compressed(BlobType::Tree, id, length, content)?,
        }
        Ok(id.into())
    }

    /// Stores and indexes what is left. Gives the bytes that were uploaded.
    pub fn finish(self) -> Result<u64> {
        self.packer.finish()
    }
}
