//! Stores blobs in restic's packs, and then their index: nothing refers to what is not there yet.
//!
//! The archiver of `rustic_core` builds a Rabin table for each file and a zstd context for each blob, and passes each
//! blob through ten threads, which makes it several times slower than restic on small files. Here the thread that has
//! a blob compresses and encrypts it, and the one that fills a pack uploads it.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustic_core::Id;
use rustic_core::repofile::BlobType;
use serde::Serialize;
use zstd::bulk::Compressor;

use super::reader::Reader;
use crate::threads::lock;
use crate::volume::repository::restic::format::files::{self, Blob, IndexFile, IndexedPack, id_of};
use crate::volume::repository::restic::storage::backend::FileType;

/// Each thread can be uploading one pack, so this sets a mover's memory.
const PACK_BYTES: usize = 16 << 20;
const PACK_BLOBS: usize = 10_000;
pub(crate) const INDEX_BLOBS: usize = 50_000;
/// What an interrupted copy had indexed, the next one need not upload.
const INDEX_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Packer<'a> {
    reader: &'a Reader,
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
    /// Every blob of this type that has been added.
    added: HashSet<Id>,
    pack: Pack,
}

#[derive(Default)]
struct Pack {
    bytes: Vec<u8>,
    blobs: Vec<Blob>,
}

/// Packs that are in the store but in no index yet.
#[derive(Default)]
struct Unindexed {
    file: IndexFile,
    since: Option<Instant>,
}

impl Unindexed {
    /// Gives the packs once they are many, or have waited long.
    fn add(&mut self, pack: IndexedPack, now: Instant) -> Option<IndexFile> {
        self.file.packs.push(pack);
        let is_due = now - *self.since.get_or_insert(now) >= INDEX_EVERY
            || self.file.packs.iter().map(|pack| pack.blobs.len()).sum::<usize>() >= INDEX_BLOBS;
        is_due.then(|| std::mem::take(self).file)
    }
}

impl<'a> Packer<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        let (compressors, trees, data, unindexed, uploaded, failure) = Default::default();
        Self { reader, compressors, trees, data, unindexed, uploaded, failure }
    }

    /// Stores a blob unless the repository has it. `id` is its hash.
    pub fn add(&self, kind: BlobType, id: Id, content: &[u8]) -> Result<()> {
        self.add_with(kind, id, content.len(), || self.compress(content))
    }

    /// The same for a blob that expands to `length` bytes.
    pub fn add_with(
        &self,
        kind: BlobType,
        id: Id,
        length: usize,
        compress: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<()> {
        if self.reader.index.has(kind, id) || !lock(self.filling(kind)).added.insert(id) {
            return Ok(());
        }
        let store = || {
            let length = u32::try_from(length).ok().and_then(NonZeroU32::new);
            self.store(kind, id, compress()?, Some(length.context("a folder's list of entries is past 4 GiB")?))
        };
        store().inspect_err(|error| drop(self.failure.set(format!("{error:#}"))))
    }

    /// Stores a blob whether or not the repository has it.
    pub fn store(&self, kind: BlobType, id: Id, plain: Vec<u8>, uncompressed_length: Option<NonZeroU32>) -> Result<()> {
        let sealed = self.reader.key.cipher.seal(plain)?;
        let blob = Blob { id, kind, offset: 0, length: sealed.len().try_into()?, uncompressed_length };
        if sealed.len() >= PACK_BYTES {
            return self.upload(Pack { bytes: sealed, blobs: vec![blob] });
        }
        let full = {
            let pack = &mut lock(self.filling(kind)).pack;
            // Growing by doubling would copy it, and end at twice its size. Pages cost nothing until they are written.
            if pack.bytes.is_empty() {
                pack.bytes.reserve_exact(PACK_BYTES + PACK_BYTES / 4);
            }
            pack.blobs.push(Blob { offset: pack.bytes.len().try_into()?, ..blob });
            pack.bytes.extend_from_slice(&sealed);
            (pack.bytes.len() >= PACK_BYTES || pack.blobs.len() >= PACK_BLOBS).then(|| std::mem::take(pack))
        };
        drop(sealed);
        full.map_or(Ok(()), |pack| self.upload(pack))
    }

    fn filling(&self, kind: BlobType) -> &Mutex<Filling> {
        if kind == BlobType::Tree { &self.trees } else { &self.data }
    }

    /// Fails once any thread has failed to store a blob.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| bail!("{failure}"))
    }

    /// Stores and indexes what is left. Gives the bytes of all the packs that were uploaded.
    pub fn finish(self) -> Result<u64> {
        self.check()?;
        for filling in [&self.data, &self.trees] {
            let pack = std::mem::take(&mut lock(filling).pack);
            if !pack.blobs.is_empty() {
                self.upload(pack)?;
            }
        }
        let rest = std::mem::take(&mut lock(&self.unindexed).file);
        if !rest.packs.is_empty() {
            put_file(self.reader, FileType::Index, &rest)?;
        }
        Ok(self.uploaded.into_inner())
    }

    fn upload(&self, Pack { mut bytes, blobs }: Pack) -> Result<()> {
        let header = files::encode_header(&self.reader.key.cipher, &blobs)?;
        bytes.reserve_exact(header.len());
        bytes.extend(header);
        self.uploaded.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        let id = id_of(&bytes);
        self.reader.backend.put(FileType::Pack, &id, bytes)?;
        let due = lock(&self.unindexed).add(IndexedPack { id, blobs, time: None }, Instant::now());
        due.map_or(Ok(()), |index| put_file(self.reader, FileType::Index, &index).map(drop))
    }

    fn compress(&self, content: &[u8]) -> Result<Vec<u8>> {
        let idle = lock(&self.compressors).pop();
        let mut compressor = idle.map_or_else(|| Compressor::new(files::ZSTD_LEVEL), Ok)?;
        let compressed = compressor.compress(content)?;
        lock(&self.compressors).push(compressor);
        Ok(compressed)
    }
}

/// Stores an index file or a snapshot.
pub(crate) fn put_file(reader: &Reader, kind: FileType, content: &impl Serialize) -> Result<Id> {
    let bytes = files::encode_file(&reader.key.cipher, content)?;
    let id = id_of(&bytes);
    reader.backend.put(kind, &id, bytes).map(|()| id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_copy_indexes_its_packs_as_it_goes() {
        let (mut waiting, start) = (Unindexed::default(), Instant::now());
        let pack = || IndexedPack { id: Id::default(), blobs: Vec::new(), time: None };
        let mut add = |after| waiting.add(pack(), start + after);
        let due = [0, 30, 60, 90].map(|seconds| add(Duration::from_secs(seconds)).map(|index| index.packs.len()));
        assert_eq!(due, [None, None, Some(3), None]);
    }
}
