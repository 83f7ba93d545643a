//! Restic's index files, snapshot files and pack headers, as bytes.

use std::io::Read;
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustic_core::Id;
use rustic_core::repofile::BlobType;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::cipher::{Cipher, MARGIN};

/// The usual level, for the contents of large files.
pub(crate) const ZSTD_LEVEL: i32 = 3;
/// It shrinks restic's JSON and small files about as well, in two thirds of the time.
pub(crate) const QUICK_ZSTD_LEVEL: i32 = 1;
/// Opens a file that is not a pack, to say that zstd follows. Without it the file is plain JSON.
const COMPRESSED: u8 = 2;
/// Thirty times the largest index file that Ark or restic writes.
const MAX_JSON_BYTES: u64 = 256 << 20;
/// What a pack holds besides its blobs and their header entries: the header's nonce and tag, and its length.
pub(crate) const PACK_OVERHEAD: u64 = 2 * MARGIN as u64 + 4;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct IndexFile {
    pub packs: Vec<IndexedPack>,
    /// Rustic's addition, which restic passes over: packs that a later prune may delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packs_to_delete: Vec<IndexedPack>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct IndexedPack {
    pub id: Id,
    pub blobs: Vec<Blob>,
    /// In `packs_to_delete`, when it was put there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blob {
    #[serde(with = "super::json::id")]
    pub id: Id,
    #[serde(rename = "type")]
    pub kind: BlobType,
    pub offset: u32,
    pub length: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncompressed_length: Option<NonZeroU32>,
}

/// Blobs and files are named by their hash.
pub(crate) fn id_of(content: &[u8]) -> Id {
    Id::new(Sha256::digest(content).into())
}

pub(crate) fn encode_file(cipher: &Cipher, content: &impl Serialize) -> Result<Vec<u8>> {
    let mut compressed = zstd::bulk::compress(&serde_json::to_vec(content)?, QUICK_ZSTD_LEVEL)?;
    compressed.insert(0, COMPRESSED);
    cipher.seal(compressed)
}

/// `None` if it is not the file that was written under `id`.
pub(crate) fn decode_file<T: DeserializeOwned>(cipher: &Cipher, id: &Id, mut stored: Vec<u8>) -> Option<T> {
    (id_of(&stored) == *id).then_some(())?;
    match cipher.open(&mut stored)? {
        [COMPRESSED, compressed @ ..] => {
            let mut json = Vec::new();
            zstd::Decoder::with_buffer(compressed).ok()?.take(MAX_JSON_BYTES).read_to_end(&mut json).ok()?;
            serde_json::from_str(str::from_utf8(&json).ok()?).ok()
        }
        json => serde_json::from_slice(json).ok(),
    }
}

pub(crate) fn header_entry_bytes(compressed: bool) -> u64 {
    if compressed { 41 } else { 37 }
}

/// What ends a pack, so that a lost index can be rebuilt.
pub(crate) fn encode_header(cipher: &Cipher, blobs: &[Blob]) -> Result<Vec<u8>> {
    let mut header = Vec::new();
    for blob in blobs {
        header.push(u8::from(blob.kind == BlobType::Tree) + if blob.uncompressed_length.is_some() { 2 } else { 0 });
        header.extend(blob.length.to_le_bytes());
        header.extend(blob.uncompressed_length.into_iter().flat_map(|length| length.get().to_le_bytes()));
        header.extend(hex::decode_to_array::<_, 32>(blob.id.to_hex().as_str())?);
    }
    let mut sealed = cipher.seal(header)?;
    sealed.extend(u32::try_from(sealed.len()).context("a pack's header is too long")?.to_le_bytes());
    Ok(sealed)
}

/// `sealed` is the header without the length that follows it.
pub(crate) fn decode_header(cipher: &Cipher, mut sealed: Vec<u8>) -> Option<Vec<Blob>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    let (mut header, mut blobs, mut offset) = (cipher.open(&mut sealed)?, Vec::new(), 0_u32);
    while let Some([tag]) = take(&mut header) {
        let kind = if tag & 1 == 1 { BlobType::Tree } else { BlobType::Data };
        let length = u32::from_le_bytes(take(&mut header)?);
        let uncompressed_length = match tag {
            0 | 1 => None,
            2 | 3 => Some(NonZeroU32::new(u32::from_le_bytes(take(&mut header)?))?),
            _ => return None,
        };
        blobs.push(Blob { id: Id::new(take(&mut header)?), kind, offset, length, uncompressed_length });
        offset = offset.checked_add(length)?;
    }
    Some(blobs)
}
