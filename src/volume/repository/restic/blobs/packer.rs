//! Compresses and encrypts blobs, and gathers them in restic's packs.
//!
//! The archiver of `rustic_core` builds a Rabin table for each file and a zstd context for each blob, and passes each
//! blob through ten threads, which makes it several times slower than restic on small files. Here the thread that has
//! a blob compresses and encrypts it.

use std::num::NonZeroU32;
use std::sync::Mutex;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustic_core::Id;
use rustic_core::repofile::BlobType;
use zstd::bulk::Compressor;

use super::id_set::IdSet;
use super::reader::Reader;
use super::uploads::{Pack, Uploads};
use crate::threads::lock;
use crate::volume::repository::restic::format::cipher::MARGIN;
use crate::volume::repository::restic::format::files::{self, Blob};

/// A thread spends much of its time waiting for the store, and holds a pack meanwhile.
pub(crate) const PACK_THREADS: usize = 4;
/// Each thread, and one more, can be uploading a pack, so this sets a mover's memory.
const PACK_BYTES: usize = 16 << 20;
const PACK_BLOBS: usize = 10_000;
/// Of a large blob, this many pieces of this size are compressed first, to see whether the rest is worth it.
const SAMPLE: (usize, usize) = (16, 1 << 10);
const SAMPLED_FROM: usize = 256 << 10;
const SMALL: usize = 4 << 10;

pub(crate) struct Packer<'a> {
    reader: &'a Reader,
    compressors: Mutex<Vec<Compressor<'static>>>,
    /// Restic keeps trees and file contents in separate packs.
    trees: Mutex<Filling>,
    data: Mutex<Filling>,
    uploads: Uploads,
}

#[derive(Default)]
struct Filling {
    /// Every blob of this type that has been added.
    added: IdSet,
    pack: Pack,
}

impl<'a> Packer<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        let (compressors, trees, data) = Default::default();
        Self { reader, compressors, trees, data, uploads: Uploads::new(reader) }
    }

    /// Stores a blob unless the repository has it. `id` is its hash.
    pub fn add(&self, kind: BlobType, id: Id, content: Vec<u8>) -> Result<()> {
        self.unless_stored(kind, id, || match self.compress(kind, &content)? {
            Some(compressed) => self.store(kind, id, compressed, Some(as_length(content.len())?)),
            None => self.store(kind, id, content, None),
        })
    }

    /// The same for a blob that expands to `length` bytes.
    pub fn add_compressed(&self, kind: BlobType, id: Id, length: usize, compressed: Vec<u8>) -> Result<()> {
        self.unless_stored(kind, id, || self.store(kind, id, compressed, Some(as_length(length)?)))
    }

    fn unless_stored(&self, kind: BlobType, id: Id, store: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.reader.index.has(kind, id) || !lock(self.filling(kind)).added.insert(id) {
            return Ok(());
        }
        store().inspect_err(|error| self.uploads.fail(error))
    }

    /// Stores a blob whether or not the repository has it.
    pub fn store(
        &self,
        kind: BlobType,
        id: Id,
        mut bytes: Vec<u8>,
        uncompressed_length: Option<NonZeroU32>,
    ) -> Result<()> {
        let cipher = &self.reader.key.cipher;
        let blob = Blob { id, kind, offset: 0, length: (bytes.len() + 2 * MARGIN).try_into()?, uncompressed_length };
        if bytes.len() >= PACK_BYTES {
            return self.uploads.put(Pack { bytes: cipher.seal(bytes)?, blobs: vec![blob] });
        }
        let [nonce, tag] = cipher.encrypt(&mut bytes)?;
        let full = {
            let pack = &mut lock(self.filling(kind)).pack;
            // Growing by doubling would copy it, and end at twice its size. Pages cost nothing until they are written.
            if pack.bytes.is_empty() {
                pack.bytes.reserve_exact(PACK_BYTES + PACK_BYTES / 4);
            }
            pack.blobs.push(Blob { offset: pack.bytes.len().try_into()?, ..blob });
            [&nonce[..], &bytes, &tag].into_iter().for_each(|part| pack.bytes.extend_from_slice(part));
            (pack.bytes.len() >= PACK_BYTES || pack.blobs.len() >= PACK_BLOBS).then(|| std::mem::take(pack))
        };
        drop(bytes);
        full.map_or(Ok(()), |pack| self.uploads.put_soon(pack))
    }

    fn filling(&self, kind: BlobType) -> &Mutex<Filling> {
        if kind == BlobType::Tree { &self.trees } else { &self.data }
    }

    /// Fails once any thread has failed to store a blob.
    pub fn check(&self) -> Result<()> {
        self.uploads.check()
    }

    /// Stores and indexes what is left. Gives the bytes of all the packs that were uploaded.
    pub fn finish(self) -> Result<u64> {
        self.check()?;
        [&self.data, &self.trees].into_par_iter().try_for_each(|filling| {
            let pack = std::mem::take(&mut lock(filling).pack);
            if pack.blobs.is_empty() { Ok(()) } else { self.uploads.put(pack) }
        })?;
        self.uploads.finish()
    }

    /// `None` if it is to be stored as it is.
    fn compress(&self, kind: BlobType, content: &[u8]) -> Result<Option<Vec<u8>>> {
        let idle = lock(&self.compressors).pop();
        let (mut compressor, is_quick) = (idle.unwrap_or_default(), kind == BlobType::Tree || content.len() < SMALL);
        compressor.set_compression_level(if is_quick { files::QUICK_ZSTD_LEVEL } else { files::ZSTD_LEVEL })?;
        let compressed = may_shrink(&mut compressor, content)?.then(|| compressor.compress(content)).transpose()?;
        lock(&self.compressors).push(compressor);
        Ok(compressed.filter(|compressed| compressed.len() < content.len()))
    }
}

/// Media and archives, which fill most large volumes, do not.
fn may_shrink(compressor: &mut Compressor, content: &[u8]) -> Result<bool> {
    if content.len() < SAMPLED_FROM {
        return Ok(true);
    }
    let pieces = content.chunks_exact(content.len() / SAMPLE.0).map(|part| &part[..SAMPLE.1]);
    let sample = pieces.collect::<Vec<_>>().concat();
    Ok(compressor.compress(&sample)?.len() < sample.len())
}

fn as_length(bytes: usize) -> Result<NonZeroU32> {
    u32::try_from(bytes).ok().and_then(NonZeroU32::new).context("a folder's list of entries is past 4 GiB")
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn a_blob_is_compressed_if_even_a_sixteenth_of_it_shrinks() {
        let noise: Vec<u8> = (0..1_u32 << 15).flat_map(|n| Sha256::digest(n.to_le_bytes())).collect();
        let mut compressor = Compressor::new(files::ZSTD_LEVEL).unwrap();
        assert!(!may_shrink(&mut compressor, &noise).unwrap());
        for start in [0, 12_345, 500_000, noise.len() * 15 / 16] {
            let mut mixed = noise.clone();
            mixed[start..][..noise.len() / 16].fill(b'x');
            assert!(may_shrink(&mut compressor, &mixed).unwrap(), "{start}");
        }
    }
}
