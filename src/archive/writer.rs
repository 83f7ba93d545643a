//! Turns objects into an archive and its index, holding only the frames that are still filling.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use anyhow::{Context, Result};

use super::frame::{Frame, TARGET_BYTES};
use super::index::Line;
use super::item::Fingerprint;
use super::tarball::{BLOCK, Run};
use super::{Entry, limits, path, sha256};

/// Under half the CPU time of level 3, and on JSON about as small.
const LEVEL: i32 = 1;
/// When resources interleave, the fullest frame is closed early to stay within this.
const MAX_OPEN_BYTES: usize = 3 * TARGET_BYTES;
/// Velero's name for the layout in which each object appears once.
const LAYOUT_VERSION: &[u8] = b"1\n";

pub(crate) struct Writer<A: Write, I: Write> {
    archive: A,
    index: zstd::Encoder<'static, I>,
    compressor: zstd::bulk::Compressor<'static>,
    offset: u64,
    open: BTreeMap<String, OpenFrame>,
    open_bytes: usize,
    seen: HashSet<Fingerprint>,
    totals: limits::Totals,
}

struct OpenFrame {
    tar: Run,
    items: Vec<(String, String)>,
}

impl<A: Write, I: Write> Writer<A, I> {
    pub(crate) fn new(archive: A, index: I) -> Result<Self> {
        let mut index = zstd::Encoder::new(index, 1)?;
        index.include_checksum(true)?;
        let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
        compressor.include_checksum(true)?;
        let (open, seen, totals) = Default::default();
        let mut writer = Self { archive, index, compressor, offset: 0, open, open_bytes: 0, seen, totals };
        let mut header = Run::new();
        header.append("metadata/version", LAYOUT_VERSION)?;
        writer.write_frame(header.bytes())?;
        Ok(writer)
    }

    /// Adds an object that has passed [`admit`](super::admit). Of two with one key, the first is kept.
    pub(crate) fn add(&mut self, entry: &Entry) -> Result<()> {
        let Entry { key, json } = entry;
        limits::check_key(key).and(limits::check_size(json.len() as u64)).with_context(|| key.to_string())?;
        if !self.seen.insert(key.fingerprint()) {
            return Ok(());
        }
        let empty = || OpenFrame { tar: Run::new(), items: Vec::new() };
        let frame = self.open.entry(key.resource.clone()).or_insert_with(empty);
        let before = frame.tar.bytes().len();
        frame.tar.append(&path::of(key), json)?;
        frame.items.push((key.namespace.clone(), key.name.clone()));
        let after = frame.tar.bytes().len();
        self.open_bytes += after - before;
        self.totals.add(1, (after - before) as u64)?;
        if after >= TARGET_BYTES || self.open_bytes > MAX_OPEN_BYTES {
            self.close_fullest()?;
        }
        Ok(())
    }

    /// Ends both streams. An archive that was dropped instead has no end marker and no index.
    pub(crate) fn finish(mut self) -> Result<(A, I)> {
        while let Some((resource, frame)) = self.open.pop_first() {
            self.close(resource, frame)?;
        }
        self.write_frame(&[0; 2 * BLOCK as usize])?;
        Ok((self.archive, self.index.finish()?))
    }

    fn close_fullest(&mut self) -> Result<()> {
        let fullest = self.open.iter().max_by_key(|(_, frame)| frame.tar.bytes().len()).map(|(name, _)| name.clone());
        match fullest.and_then(|resource| self.open.remove_entry(&resource)) {
            Some((resource, frame)) => self.close(resource, frame),
            None => Ok(()),
        }
    }

    fn close(&mut self, resource: String, OpenFrame { tar, items }: OpenFrame) -> Result<()> {
        let (tar, offset) = (tar.bytes(), self.offset);
        self.open_bytes -= tar.len();
        let stored = self.write_frame(tar)?;
        let (size, tar_size) = (stored.len() as u64, tar.len() as u64);
        let frame = Frame { resource, offset, size, tar_size, sha256: sha256(&stored) };
        let mut line = serde_json::to_vec(&Line { frame, items })?;
        line.push(b'\n');
        Ok(self.index.write_all(&line)?)
    }

    fn write_frame(&mut self, tar: &[u8]) -> Result<Vec<u8>> {
        let stored = self.compressor.compress(tar)?;
        self.archive.write_all(&stored)?;
        self.offset += stored.len() as u64;
        Ok(stored)
    }
}
