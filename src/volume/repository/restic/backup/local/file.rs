//! Saves the content of one file as it was at one moment, although it may be written to meanwhile.
//!
//! Time stamps that were old when the backup began and are the same after the read prove that. Otherwise the file is read once
//! more: bytes that are equal both times were so in between.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rayon::prelude::*;
use rustic_core::repofile::{Metadata, Node};
use rustic_core::{DataId, Id};

use crate::volume::repository::local::metadata::Target;
use crate::volume::repository::restic::backup::saver::{Saver, max_reads};
use crate::volume::repository::restic::format::chunker::{cut, cut_as_before};
use crate::volume::repository::restic::format::files::id_of;
use crate::volume::repository::restic::format::node::{is_same, metadata_of, metadata_with};
use crate::volume::repository::stat::Stat;

/// A larger file gets all threads to itself.
pub(crate) const LARGE_FILE: u64 = 8 << 20;
const READS: RangeInclusive<u64> = 3..=30;

pub(crate) struct SavedFile {
    pub meta: Metadata,
    pub content: Vec<DataId>,
    /// False if the file never held still, so that this may be a state that it never had.
    pub consistent: bool,
}

struct Chunk {
    offset: u64,
    length: usize,
    id: Id,
}

/// `stat` is the file as it was just now, and `parent` what the last snapshot has under its name.
pub(crate) fn save(saver: &Saver, file: &File, mut stat: Stat, parent: Option<&Node>) -> Result<SavedFile> {
    let mut reads = 0;
    loop {
        let saved = read(saver, file, stat, parent)?;
        reads += 1;
        if saved.consistent || reads >= max_reads(saved.meta.size, READS) {
            return Ok(saved);
        }
        saver.progress.remove_bytes(saved.meta.size);
        stat = Stat::of(&file.metadata()?);
    }
}

fn read(saver: &Saver, mut file: &File, before: Stat, parent: Option<&Node>) -> Result<SavedFile> {
    // Reading stops at that size, or a log that grows faster than the upload would never end.
    let mut chunks = match parent.and_then(|old| lengths_if_in_place(saver, old, &before)) {
        Some(lengths) => {
            file.rewind()?;
            save_blobs(saver, cut_as_before(file, &lengths), 0..before.size)?
        }
        None => save_range(saver, file, 0..before.size)?,
    };
    let mut meta = metadata_with(&Stat::of(&file.metadata()?), Target::Open(file).attributes()?)?;
    let end = |chunks: &[Chunk]| chunks.last().map_or(0, |last| last.offset + last.length as u64);
    let is_proven = is_same(&metadata_of(&before), &meta) && saver.is_settled(&before);
    // A header may already count what was appended during the read.
    if end(&chunks) == before.size && meta.size > before.size {
        chunks.extend(save_range(saver, file, before.size..meta.size)?);
    }
    if saver.is_ahead && !(is_proven && end(&chunks) == meta.size) {
        // Without a change time it matches no file, so the next pass reads it again, and finds most of its blobs stored.
        meta.ctime = None;
    }
    let consistent =
        saver.is_ahead || (end(&chunks) == meta.size && (is_proven || reads_the_same(saver, file, &chunks)?));
    meta.size = end(&chunks);
    Ok(SavedFile { meta, content: chunks.into_iter().map(|chunk| chunk.id.into()).collect(), consistent })
}

/// The lengths of a file's old blobs, if it has kept its inode and size as a database's or a virtual disk's does.
fn lengths_if_in_place(saver: &Saver, old: &Node, now: &Stat) -> Option<Vec<u64>> {
    let blobs = old.content.as_ref().filter(|_| old.meta.inode == now.inode)?;
    let length = |blob: &DataId| saver.reader.length_of(*blob).ok().filter(|length| (1..=LARGE_FILE).contains(length));
    blobs.iter().map(length).collect::<Option<Vec<_>>>().filter(|lengths| lengths.iter().sum::<u64>() == now.size)
}

fn save_range(saver: &Saver, mut file: &File, range: Range<u64>) -> Result<Vec<Chunk>> {
    file.seek(SeekFrom::Start(range.start))?;
    save_blobs(saver, cut(file, range.end - range.start, saver.reader.key.chunker_seed), range)
}

fn save_blobs(
    saver: &Saver,
    cuts: impl Iterator<Item = io::Result<(u64, Vec<u8>)>> + Send,
    range: Range<u64>,
) -> Result<Vec<Chunk>> {
    let save = |cut: io::Result<(u64, Vec<u8>)>| {
        let (offset, blob) = cut?;
        saver.check()?;
        let (length, id) = (blob.len(), saver.save_blob(blob)?);
        saver.progress.add_bytes(length as u64);
        Ok(Chunk { offset: range.start + offset, length, id })
    };
    let mut chunks: Vec<_> = match range.end - range.start > LARGE_FILE {
        true => cuts.par_bridge().map(save).collect::<Result<_>>()?,
        false => cuts.map(save).collect::<Result<_>>()?,
    };
    chunks.sort_unstable_by_key(|chunk| chunk.offset);
    Ok(chunks)
}

fn reads_the_same(saver: &Saver, file: &File, chunks: &[Chunk]) -> Result<bool> {
    let compare = |buffer: &mut Vec<u8>, chunk: &Chunk| {
        saver.check()?;
        buffer.resize(chunk.length, 0);
        match file.read_exact_at(buffer, chunk.offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => Ok(read.map(|()| id_of(buffer) == chunk.id)?),
        }
    };
    let differing = chunks.par_iter().map_init(Vec::new, compare).find_any(|same| !matches!(same, Ok(true)));
    differing.unwrap_or(Ok(true))
}
