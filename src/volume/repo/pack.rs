//! Stores blobs in restic's packs, then their index, then the snapshot: nothing refers to what is not there yet.
//!
//! The archiver of `rustic_core` builds a Rabin table for each file and a zstd context for each blob, and passes each
//! blob through ten threads, which makes it several times slower than restic on small files. Here the thread that has
//! a blob compresses and encrypts it, and the one that fills a pack uploads it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustic_core::repofile::{BlobType, SnapshotFile};
use rustic_core::{FileType, Id};
use serde::Serialize;
use sha2::{Digest, Sha256};
use zstd::bulk::Compressor;

use super::contents::Contents;
use crate::threads::lock;

/// Each thread can be uploading one pack, so this sets a mover's memory.
const PACK_BYTES: usize = 16 << 20;
const PACK_BLOBS: usize = 10_000;
const INDEX_BLOBS: usize = 50_000;
/// What an interrupted copy had indexed, the next one need not upload.
const INDEX_EVERY: Duration = Duration::from_secs(60);
const LEVEL: i32 = 3;
/// Opens a file that is not a pack, to say that zstd follows.
const COMPRESSED: u8 = 2;

pub(super) struct Packer<'a> {
    contents: &'a Contents,
    compressors: Mutex<Vec<Compressor<'static>>>,
    /// Restic keeps trees and file contents in separate packs.
    trees: Mutex<Filling>,
    data: Mutex<Filling>,
    unindexed: Mutex<Unindexed>,
    uploaded: AtomicU64,
    /// A lost pack holds other threads' blobs too, so no snapshot may follow, whichever error those threads report.
    failure: OnceLock<String>,
}

#[derive(Default)]
struct Filling {
    /// Every blob of this type that the snapshot has added.
    added: HashSet<Id>,
    pack: Pack,
}

#[derive(Default)]
struct Pack {
    bytes: Vec<u8>,
    blobs: Vec<Blob>,
}

/// Packs that are in the store but in no index yet.
#[derive(Default, Serialize)]
struct Unindexed {
    packs: Vec<Stored>,
    #[serde(skip)]
    since: Option<Instant>,
}

impl Unindexed {
    /// Gives the packs once they are many, or have waited long.
    fn add(&mut self, pack: Stored, now: Instant) -> Option<Self> {
        self.packs.push(pack);
        let is_due = now - *self.since.get_or_insert(now) >= INDEX_EVERY
            || self.packs.iter().map(|pack| pack.blobs.len()).sum::<usize>() >= INDEX_BLOBS;
        is_due.then(|| std::mem::take(self))
    }
}

/// A pack in the store, as an index lists it.
#[derive(Serialize)]
struct Stored {
    id: Id,
    blobs: Vec<Blob>,
}

#[derive(Serialize)]
struct Blob {
    id: Id,
    #[serde(rename = "type")]
    kind: BlobType,
    offset: u32,
    length: u32,
    uncompressed_length: u32,
    #[serde(skip)]
    digest: [u8; 32],
}

impl<'a> Packer<'a> {
    pub(super) fn new(contents: &'a Contents) -> Self {
        let (compressors, trees, data, unindexed, uploaded, failure) = Default::default();
        Self { contents, compressors, trees, data, unindexed, uploaded, failure }
    }

    /// Stores a blob unless the repository has it.
    pub(super) fn add(&self, kind: BlobType, content: &[u8]) -> Result<Id> {
        self.try_add(kind, content).inspect_err(|error| drop(self.failure.set(format!("{error:#}"))))
    }

    fn try_add(&self, kind: BlobType, content: &[u8]) -> Result<Id> {
        let digest: [u8; 32] = Sha256::digest(content).into();
        let (id, filling) = (Id::new(digest), if kind == BlobType::Tree { &self.trees } else { &self.data });
        if self.contents.has(kind, id) || !lock(filling).added.insert(id) {
            return Ok(id);
        }
        let (sealed, uncompressed_length) =
            (self.contents.cipher.seal(self.compress(content)?)?, content.len().try_into()?);
        let full = {
            let pack = &mut lock(filling).pack;
            let offset = pack.bytes.len().try_into()?;
            // Growing by doubling would copy it, and end at twice its size. Pages cost nothing until they are written.
            if offset == 0 {
                pack.bytes.reserve_exact(PACK_BYTES + PACK_BYTES / 4);
            }
            let length = sealed.append_to(&mut pack.bytes)?;
            pack.blobs.push(Blob { id, kind, offset, length, uncompressed_length, digest });
            (pack.bytes.len() >= PACK_BYTES || pack.blobs.len() >= PACK_BLOBS).then(|| std::mem::take(pack))
        };
        drop(sealed);
        full.map_or(Ok(()), |pack| self.upload(pack))?;
        Ok(id)
    }

    /// Gives the snapshot's ID, and the bytes of packs that were uploaded for it.
    pub(super) fn finish(self, snapshot: &SnapshotFile) -> Result<(Id, u64)> {
        if let Some(failure) = self.failure.get() {
            bail!("{failure}");
        }
        for filling in [&self.data, &self.trees] {
            let pack = std::mem::take(&mut lock(filling).pack);
            if !pack.blobs.is_empty() {
                self.upload(pack)?;
            }
        }
        let rest = std::mem::take(&mut *lock(&self.unindexed));
        if !rest.packs.is_empty() {
            self.put_json(FileType::Index, &rest)?;
        }
        Ok((self.put_json(FileType::Snapshot, snapshot)?, self.uploaded.into_inner()))
    }

    fn upload(&self, Pack { mut bytes, blobs }: Pack) -> Result<()> {
        let length = self.contents.cipher.seal(header(&blobs))?.append_to(&mut bytes)?;
        bytes.extend(length.to_le_bytes());
        self.uploaded.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        let id = self.put(FileType::Pack, bytes)?;
        let due = lock(&self.unindexed).add(Stored { id, blobs }, Instant::now());
        due.map_or(Ok(()), |index| self.put_json(FileType::Index, &index).map(drop))
    }

    fn put_json(&self, kind: FileType, content: &impl Serialize) -> Result<Id> {
        let mut compressed = self.compress(&serde_json::to_vec(content)?)?;
        compressed.insert(0, COMPRESSED);
        let mut bytes = Vec::new();
        self.contents.cipher.seal(compressed)?.append_to(&mut bytes)?;
        self.put(kind, bytes)
    }

    fn put(&self, kind: FileType, bytes: Vec<u8>) -> Result<Id> {
        let id = Id::new(Sha256::digest(&bytes).into());
        self.contents.backend.put(kind, &id, bytes.into()).map_err(super::explain)?;
        Ok(id)
    }

    fn compress(&self, content: &[u8]) -> Result<Vec<u8>> {
        let idle = lock(&self.compressors).pop();
        let mut compressor = idle.map_or_else(|| Compressor::new(LEVEL), Ok)?;
        let compressed = compressor.compress(content)?;
        lock(&self.compressors).push(compressor);
        Ok(compressed)
    }
}

/// What ends a pack, so that a lost index can be rebuilt.
fn header(blobs: &[Blob]) -> Vec<u8> {
    let mut header = Vec::new();
    for blob in blobs {
        // Types 0 and 1 are the same two, uncompressed.
        header.push(if blob.kind == BlobType::Tree { 3 } else { 2 });
        header.extend(blob.length.to_le_bytes());
        header.extend(blob.uncompressed_length.to_le_bytes());
        header.extend(blob.digest);
    }
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_copy_indexes_its_packs_as_it_goes() {
        let (mut waiting, start) = (Unindexed::default(), Instant::now());
        let mut add = |after| waiting.add(Stored { id: Id::default(), blobs: Vec::new() }, start + after);
        let due = [0, 30, 60, 90].map(|seconds| add(Duration::from_secs(seconds)).map(|index| index.packs.len()));
        assert_eq!(due, [None, None, Some(3), None]);
    }
}
