//! The index: zstd-compressed JSON, one line for each frame that holds objects. It is only ever streamed.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::frame::{self, Frame};
use super::{Entry, ItemKey, Source, limits, tarball};

/// A frame's names are a small part of its objects.
const MAX_LINE_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Line {
    pub frame: Frame,
    /// The namespace and true name of each object, in the frame's order.
    pub items: Vec<(String, String)>,
}

impl Line {
    pub(super) fn keys(&self) -> impl Iterator<Item = ItemKey> {
        self.items.iter().map(|(namespace, name)| ItemKey::new(&self.frame.resource, namespace, name))
    }

    /// The frame's objects, once they have proved to be the ones listed and fit to restore.
    pub(super) fn read(&self, source: &Source) -> Result<Vec<Entry>> {
        let entries = self.frame.read(source)?;
        entries.iter().try_for_each(frame::admit)?;
        ensure!(
            self.keys().eq(entries.iter().map(|entry| entry.key.clone())),
            "the frame at byte {} does not hold what the index lists",
            self.frame.offset
        );
        Ok(entries)
    }

    fn check(&self) -> Result<()> {
        let Frame { size, tar_size, sha256, .. } = &self.frame;
        ensure!(*size.max(tar_size) <= frame::MAX_BYTES, "a frame is past the limit of {} MiB", frame::MAX_BYTES >> 20);
        ensure!(!self.items.is_empty() && sha256.len() == 64, "a line is malformed");
        ensure!(self.items.len() as u64 * tarball::BLOCK <= *tar_size, "a frame lists more objects than fit in it");
        self.keys().try_for_each(|key| limits::check_key(&key))
    }
}

/// Hands each line of an index to `visit`.
pub(super) fn walk(index: &Source, mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let mut input = BufReader::new(frame::decoder(index.open()?)?);
    let mut tally = limits::Tally::default();
    let mut text = Vec::new();
    while let Some(line) = next_line(&mut input, &mut text).context("the index cannot be used")? {
        tally.add(line.items.len() as u64, line.frame.tar_size)?;
        visit(line)?;
    }
    Ok(())
}

fn next_line(input: &mut impl BufRead, text: &mut Vec<u8>) -> Result<Option<Line>> {
    text.clear();
    if input.take(MAX_LINE_BYTES).read_until(b'\n', text)? == 0 {
        return Ok(None);
    }
    let line: Line = serde_json::from_slice(text).map_err(|_| anyhow!("a line is malformed or too long"))?;
    line.check()?;
    Ok(Some(line))
}

/// Every key in an archive, sorted, from its index alone.
pub(crate) fn list_keys(index: &Source) -> Result<Vec<ItemKey>> {
    let mut keys = Vec::new();
    walk(index, |line| {
        keys.extend(line.keys());
        Ok(())
    })?;
    keys.sort_unstable();
    Ok(keys)
}

/// One object, read from the only frame that holds it.
pub(crate) fn find_item(index: &Source, archive: &Source, key: &ItemKey) -> Result<Option<Entry>> {
    let mut holder = None;
    walk(index, |line| {
        if line.frame.resource == key.resource && line.keys().any(|listed| listed == *key) {
            holder = Some(line);
        }
        Ok(())
    })?;
    let Some(line) = holder else { return Ok(None) };
    Ok(line.read(archive)?.into_iter().find(|entry| entry.key == *key))
}
