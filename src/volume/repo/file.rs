//! Saves the content of one file as it was at one moment, although it may be written to meanwhile.
//!
//! Time stamps that were old when the backup began and are the same after the read prove that. Otherwise the file is read once
//! more: bytes that are equal both times were so in between.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use fastcdc::v2020::{Normalization, StreamCDC};
use jiff::Timestamp;
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Metadata};
use rustic_core::{DataId, Id, TreeId};

use super::contents::Contents;
use super::format::id_of;
use super::metadata::{self, Target};
use super::node::{WRITE_TIME, is_same, was_settled};
use super::pack::Packer;
use super::tally::Tally;
use super::tree::{self, Tree, TreeWriter};

/// The least, usual and greatest size of a blob. Cuts follow the content, so an insertion changes only its own blob.
const CHUNK: (usize, usize, usize) = (512 << 10, 1 << 20, 2 << 20);
/// A larger file gets all threads to itself.
pub(super) const LARGE_FILE: u64 = 8 << 20;
/// How often a file that changes is read: until these bytes are used up, and between these bounds.
const REREAD_BYTES: u64 = 1 << 30;
const READS: (u64, u64) = (3, 30);

pub(super) struct FileSaver<'a> {
    pub(super) contents: &'a Contents,
    pub(super) packer: &'a Packer<'a>,
    pub(super) tally: &'a Tally,
    /// When the volume's pages were all made clean. A file that has not changed since cannot be written to unnoticed.
    pub(super) flushed: Option<Timestamp>,
}

pub(super) struct SavedFile {
    pub(super) meta: Metadata,
    pub(super) content: Vec<DataId>,
    /// False if the file never held still, so that this may be a state that it never had.
    pub(super) consistent: bool,
}

struct Chunk {
    offset: u64,
    length: usize,
    id: Id,
}

impl FileSaver<'_> {
    pub(super) fn save(&self, file: &File) -> Result<SavedFile> {
        let mut reads = 0;
        loop {
            let saved = self.read(file)?;
            reads += 1;
            if saved.consistent || reads >= (REREAD_BYTES / saved.meta.size.max(1)).clamp(READS.0, READS.1) {
                return Ok(saved);
            }
            self.tally.done.fetch_sub(saved.meta.size, Ordering::Relaxed);
        }
    }

    fn read(&self, file: &File) -> Result<SavedFile> {
        let before = metadata::of_stat(&file.metadata()?);
        // Reading stops at that size, or a log that grows faster than the upload would never end.
        let mut chunks = self.save_range(file, 0..before.size)?;
        let mut meta = metadata::read(Target::Open(file), &file.metadata()?)?;
        let end = |chunks: &[Chunk]| chunks.last().map_or(0, |last| last.offset + last.length as u64);
        let is_proven = is_same(&before, &meta)
            && self.flushed.is_some_and(|flushed| was_settled(before.ctime, flushed, WRITE_TIME));
        // A header may already count what was appended during the read.
        if end(&chunks) == before.size && meta.size > before.size {
            chunks.extend(self.save_range(file, before.size..meta.size)?);
        }
        let consistent = end(&chunks) == meta.size && (is_proven || self.reads_the_same(file, &chunks)?);
        meta.size = end(&chunks);
        Ok(SavedFile { meta, content: chunks.into_iter().map(|chunk| chunk.id.into()).collect(), consistent })
    }

    fn save_range(&self, mut file: &File, range: Range<u64>) -> Result<Vec<Chunk>> {
        let size = range.end - range.start;
        file.seek(SeekFrom::Start(range.start))?;
        let cuts = cut(file, size, self.contents.key.chunker_seed);
        let save = |cut: io::Result<(u64, Vec<u8>)>| {
            let (offset, blob) = cut?;
            self.save_chunk(range.start + offset, &blob)
        };
        let mut chunks: Vec<_> = match size > LARGE_FILE {
            true => cuts.par_bridge().map(save).collect::<Result<_>>()?,
            false => cuts.map(save).collect::<Result<_>>()?,
        };
        chunks.sort_unstable_by_key(|chunk| chunk.offset);
        Ok(chunks)
    }

    fn save_chunk(&self, offset: u64, content: &[u8]) -> Result<Chunk> {
        ensure!(!self.contents.backend.stop.is_cancelled(), "the copy was stopped");
        let id = id_of(content);
        self.packer.add(BlobType::Data, id, content)?;
        self.tally.done.fetch_add(content.len() as u64, Ordering::Relaxed);
        Ok(Chunk { offset, length: content.len(), id })
    }

    /// Stores a folder's tree. `proven` is one that has just been read.
    pub(super) fn save_tree(&self, tree: TreeWriter, proven: Option<TreeId>) -> Result<TreeId> {
        let (tree, Self { contents, packer, .. }) = (tree.finish()?, self);
        let id = match &tree {
            Tree::Plain(json) => id_of(json),
            Tree::Compressed { id, .. } => *id,
        };
        // A tree that the index lists is not stored again. Reading it finds out whether its pack is corrupt.
        if proven != Some(id.into()) && contents.index.has(BlobType::Tree, id) {
            contents.whole_tree(id.into())?;
        }
        match tree {
            Tree::Plain(json) => packer.add(BlobType::Tree, id, &json)?,
            Tree::Compressed { length, content, .. } => packer.add_with(BlobType::Tree, id, length, || Ok(content))?,
        }
        Ok(id.into())
    }

    fn reads_the_same(&self, file: &File, chunks: &[Chunk]) -> Result<bool> {
        let compare = |buffer: &mut Vec<u8>, chunk: &Chunk| {
            ensure!(!self.contents.backend.stop.is_cancelled(), "the copy was stopped");
            buffer.resize(chunk.length, 0);
            match file.read_exact_at(buffer, chunk.offset) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
                read => Ok(read.map(|()| id_of(buffer) == chunk.id)?),
            }
        };
        let differing = chunks.par_iter().map_init(Vec::new, compare).find_any(|same| !matches!(same, Ok(true)));
        differing.unwrap_or(Ok(true))
    }
}

/// Cuts the first `size` bytes of a file into blobs, each with its offset.
pub(super) fn cut(content: impl Read, size: u64, seed: u64) -> impl Iterator<Item = io::Result<(u64, Vec<u8>)>> {
    let (mut content, (least, usual, most)) = (content.take(size), CHUNK);
    let (mut whole, mut small) = (Vec::new(), Vec::new());
    if size <= least as u64 {
        whole.reserve_exact(size as usize);
        small.extend(content.read_to_end(&mut whole).err().map(Err));
        // Rustic's prune takes a file's blob and a tree with the same bytes for duplicates, and drops one of them.
        let first = if whole.starts_with(tree::START) { vec![whole.remove(0)] } else { Vec::new() };
        let parts = [(first.len() as u64, whole), (0, first)].into_iter().rev();
        small.extend(parts.filter(|(_, part)| !part.is_empty()).map(Ok));
    }
    let large = (size > least as u64).then(|| {
        StreamCDC::with_level_and_seed(Uninterrupted(content), least, usual, most, Normalization::Level1, seed)
    });
    let large = large.into_iter().flatten().map(|cut| Ok(cut.map(|cut| (cut.offset, cut.data))?));
    small.into_iter().chain(large)
}

/// Repeats a read that a signal interrupted, which the chunker would take for a failure.
struct Uninterrupted<R>(R);

impl<R: Read> Read for Uninterrupted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                done => return done,
            }
        }
    }
}
