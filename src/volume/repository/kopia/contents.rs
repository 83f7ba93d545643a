//! Finds, decrypts and decompresses contents. Every call blocks.

use std::io::Read;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use rayon::prelude::*;

use super::blobs::Blobs;
use super::cipher::{OVERHEAD, unsupported};
use super::format::Format;
use super::id::{ContentId, ObjectId};
use super::index::{Builder, Index};
use super::index_blobs;
use crate::store::Damage;
use crate::threads::lock;

/// Kopia starts another index blob at a little over half of this.
const MAX_INDEX_BLOB_BYTES: u64 = 1 << 30;

pub(super) struct Contents {
    pub blobs: Blobs,
    format: Arc<Format>,
    pub index: Index,
    /// The damage to an index blob. What the other blobs list can still be read.
    pub index_damage: Option<String>,
    /// The last piece that a file had twice in a row. Kopia saves a run of zeros, however long, as one piece repeated.
    pub repeated: Mutex<Option<(ObjectId, Bytes)>>,
}

impl Contents {
    pub fn load(blobs: Blobs, format: Arc<Format>) -> Result<Self> {
        let names = if format.has_epochs { index_blobs::current(&blobs.list("x")?) } else { blobs.list("n")? };
        let (index, damage) = (Mutex::new(Builder::default()), Mutex::new(None));
        let add = |name: &String| {
            let sealed = blobs.get(name, MAX_INDEX_BLOB_BYTES)?;
            let plain = index_blobs::hash_of(name).and_then(|hash| format.cipher.open(&hash, sealed));
            let added = plain.and_then(|plain| lock(&index).add(&plain));
            added.with_context(|| Damage(format!("index blob {name} is corrupt")))
        };
        names.par_iter().try_for_each(|name| match add(name) {
            Err(error) if error.is::<Damage>() => {
                *lock(&damage) = Some(error.to_string());
                Ok(())
            }
            added => added,
        })?;
        let (index, index_damage) = (std::mem::take(&mut *lock(&index)).finish(), lock(&damage).take());
        Ok(Self { blobs, format, index, index_damage, repeated: Mutex::default() })
    }

    /// The error for something that the index should have led to.
    pub fn missing(&self, what: impl std::fmt::Display) -> Damage {
        let cause = self.index_damage.as_ref().map(|damage| format!(", and {damage}")).unwrap_or_default();
        Damage(format!("{what} is missing{cause}"))
    }

    /// A content of more than `limit` bytes counts as damaged.
    pub fn read(&self, id: ContentId, limit: u64) -> Result<Bytes> {
        ensure!(!self.blobs.stop.is_cancelled(), "the operation was stopped");
        let (location, pack) = self.index.find(id).with_context(|| self.missing(id))?;
        ensure!(u64::from(location.length).saturating_sub(OVERHEAD) <= limit, too_large(id, limit));
        let sealed = self.blobs.get_range(pack, location.offset, location.length)?;
        let plain = self.format.cipher.open(&id.hash, sealed).with_context(|| Damage(format!("{pack} is corrupt")))?;
        if location.is_compressed { decompress(id, &plain, limit) } else { Ok(plain) }
    }
}

/// The data starts with four bytes that name the compressor, the last of which is only its level.
pub(super) fn decompress(id: ContentId, compressed: &[u8], limit: u64) -> Result<Bytes> {
    let corrupt = || Damage(format!("{id} cannot be decompressed"));
    let (header, data) = compressed.split_first_chunk().with_context(corrupt)?;
    let decoder: Box<dyn Read> = match *header {
        [0, 0, 0x10 | 0x13, _] => Box::new(MultiGzDecoder::new(data)),
        [0, 0, 0x11, _] => Box::new(zstd::Decoder::with_buffer(data)?),
        [0, 0, 0x15, _] => Box::new(DeflateDecoder::new(data)),
        [0, 0, 0x12, _] => bail!(unsupported("the compressor s2")),
        [0, 0, 0x14, _] => bail!(unsupported("the compressor lz4")),
        other => bail!(unsupported(format_args!("the compressor {:#x}", u32::from_be_bytes(other)))),
    };
    let mut plain = Vec::new();
    decoder.take(limit.saturating_add(1)).read_to_end(&mut plain).with_context(corrupt)?;
    ensure!(plain.len() as u64 <= limit, too_large(id, limit));
    Ok(plain.into())
}

fn too_large(id: ContentId, limit: u64) -> Damage {
    Damage(format!("{id} is larger than {limit} bytes"))
}
