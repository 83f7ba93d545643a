//! Recovers the intact frames of a damaged archive, and says what was lost.

use anyhow::{Result, ensure};

use super::frame::{self, Frame};
use super::random_access::CHUNK;
use super::reader::Contents;
use super::{Entry, Reader, Source, index, limits, sha256};

/// How every zstd frame starts.
const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

impl Reader {
    /// Without a usable `index`, frames are found by their first bytes and proved by zstd's own checksum.
    pub(crate) fn salvage(archive: Source, index: Option<&Source>) -> Result<Self> {
        // A wrong key or a broken header leaves nothing to salvage, and should be named.
        archive.open()?;
        let contents = match index.and_then(|index| by_index(&archive, index).ok()) {
            Some(contents) => contents,
            None => by_scanning(&archive)?,
        };
        ensure!(!contents.is_empty() || contents.lost.is_empty(), "no part of the archive is intact");
        contents.into_reader(archive)
    }
}

fn by_index(archive: &Source, index: &Source) -> Result<Contents> {
    let mut contents = Contents::default();
    index::walk(index, |line| {
        match line.read(archive) {
            Ok(entries) => contents.add(line.frame, &entries),
            Err(_) => contents.lost.extend(line.keys().map(|key| key.to_string())),
        }
        Ok(())
    })?;
    Ok(contents)
}

fn by_scanning(archive: &Source) -> Result<Contents> {
    let mut contents = Contents::default();
    let mut totals = limits::Totals::default();
    let (mut intact_to, mut search_from, mut ended) = (0, 0, false);
    while let Some(offset) = next_magic(archive, search_from) {
        let Some((stored, entries)) = frame_at(archive, offset) else {
            search_from = offset + 1;
            continue;
        };
        if offset > intact_to {
            contents.lost.push(format!("the objects in bytes {intact_to} to {offset}, unnamed as the index is lost"));
        }
        let size = stored.len() as u64;
        (intact_to, search_from) = (offset + size, offset + size);
        // Only the first frame and the last hold no object.
        ended = entries.is_empty() && offset > 0;
        totals.add(entries.len() as u64, entries.iter().map(|entry| entry.json.len() as u64).sum())?;
        if let Some(first) = entries.first() {
            let resource = first.key.resource.clone();
            contents
                .add(Frame { resource, offset, size, tar_size: frame::MAX_BYTES, sha256: sha256(&stored) }, &entries);
        }
    }
    if !ended {
        contents.lost.push(format!("any objects from byte {intact_to} on, unnamed as the index is lost"));
    }
    Ok(contents)
}

fn next_magic(archive: &Source, mut offset: u64) -> Option<u64> {
    while offset < archive.stored_size() {
        let to_chunk_end = CHUNK - offset % CHUNK;
        let bytes = archive.read_intact(offset, to_chunk_end + MAGIC.len() as u64 - 1);
        if let Some(at) = bytes.windows(MAGIC.len()).position(|window| window == MAGIC) {
            return Some(offset + at as u64);
        }
        offset += to_chunk_end;
    }
    None
}

/// The sound frame that starts at `offset`, if there is one.
fn frame_at(archive: &Source, offset: u64) -> Option<(Vec<u8>, Vec<Entry>)> {
    let stored = [CHUNK, 2 * frame::TARGET_BYTES as u64, frame::MAX_BYTES].into_iter().find_map(|window| {
        let mut bytes = archive.read_intact(offset, window);
        bytes.truncate(zstd::zstd_safe::find_frame_compressed_size(&bytes).ok()?);
        Some(bytes)
    })?;
    let entries = frame::decode(&stored, frame::MAX_BYTES).ok()?;
    let sound = |entry: &Entry| entry.key.resource == entries[0].key.resource && limits::admit(entry).is_ok();
    entries.iter().all(sound).then_some((stored, entries))
}
