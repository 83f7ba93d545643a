//! One zstd frame of the archive: the unit of reading, and of damage.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Entry, Source, limits, sha256, tarball};

/// A frame is closed once it holds this much tar.
pub(super) const TARGET_BYTES: usize = 1 << 20;
/// A frame that was nearly full when it took the largest object, with room to spare. It bounds both of its sizes.
pub(super) const MAX_BYTES: u64 = limits::MAX_OBJECT_BYTES + 2 * TARGET_BYTES as u64;
/// The largest window that a frame may ask its decoder for: 8 MiB, well above what Ark writes.
const MAX_WINDOW_LOG: u32 = 23;

/// Where a frame lies in the decrypted stream, and what it holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Frame {
    pub resource: String,
    pub offset: u64,
    pub size: u64,
    pub tar_size: u64,
    pub sha256: String,
}

impl Frame {
    pub(super) fn read(&self, source: &Source) -> Result<Vec<Entry>> {
        let read = || {
            let stored = source.read_exact(self.offset, self.size)?;
            ensure!(sha256(&stored) == self.sha256, "its checksum does not match");
            decode(&stored, self.tar_size)
        };
        read().with_context(|| format!("the frame of {} at byte {}", self.resource, self.offset))
    }
}

/// The objects of one frame, which may expand to `limit` bytes.
pub(super) fn decode(stored: &[u8], limit: u64) -> Result<Vec<Entry>> {
    let mut tar = decoder(stored)?.take(limit);
    let mut entries = Vec::new();
    tarball::walk(&mut tar, |entry| {
        entries.push(entry);
        Ok(())
    })?;
    // zstd compares its checksum only on reaching the end.
    std::io::copy(&mut tar, &mut std::io::sink())?;
    ensure!(tar.into_inner().read(&mut [0])? == 0, "it expands past its limit of {limit} bytes");
    Ok(entries)
}

pub(super) fn decoder<R: Read>(input: R) -> Result<impl Read + use<R>> {
    let mut decoder = zstd::Decoder::new(input)?;
    decoder.window_log_max(MAX_WINDOW_LOG)?;
    Ok(decoder)
}

/// Refuses an object that breaks the archive's rules, by name.
pub(super) fn admit(entry: &Entry) -> Result<()> {
    limits::admit(entry).with_context(|| format!("object {:?}", entry.key.to_string()))
}
