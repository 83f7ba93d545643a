//! The index: zstd-compressed JSON, one line for each frame that holds objects. It is only ever streamed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, ensure};
use memchr::memmem::Finder;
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
    let mut totals = limits::Totals::default();
    let mut text = Vec::new();
    while let Some(line) = next_line(&mut input, &mut text).context("the index cannot be used")? {
        totals.add(line.items.len() as u64, line.frame.tar_size)?;
        visit(line)?;
    }
    Ok(())
}

fn next_line(input: &mut impl BufRead, text: &mut Vec<u8>) -> Result<Option<Line>> {
    text.clear();
    if input.take(MAX_LINE_BYTES).read_until(b'\n', text)? == 0 {
        return Ok(None);
    }
    parse_line(text).map(Some)
}

fn parse_line(text: &[u8]) -> Result<Line> {
    let line: Line = serde_json::from_slice(text).map_err(|_| anyhow!("a line is malformed or too long"))?;
    line.check()?;
    Ok(line)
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
    let mut found = None;
    walk(index, |line| {
        if line.frame.resource == key.resource && line.keys().any(|listed| listed == *key) {
            found = Some(line);
        }
        Ok(())
    })?;
    let Some(line) = found else { return Ok(None) };
    Ok(line.read(archive)?.into_iter().find(|entry| entry.key == *key))
}

/// An archive's types, and the object that was looked for.
pub(crate) struct Lookup {
    pub resources: BTreeSet<String>,
    pub entry: Option<Entry>,
}

/// The object of this namespace and name in the type that `choose` picks from the archive's.
///
/// It is for searching many archives, so the names in a line are parsed only if its text holds the wanted ones.
pub(crate) fn look_up(
    index: &Source,
    archive: &Source,
    (namespace, name): (&str, &str),
    choose: impl FnOnce(&BTreeSet<String>) -> Option<String>,
) -> Result<Lookup> {
    let wanted = serde_json::to_vec(&(namespace, name))?;
    let (wanted, mut input) =
        (Finder::new(&wanted), BufReader::with_capacity(128 << 10, frame::decoder(index.open()?)?));
    let (mut resources, mut found, mut totals) = (BTreeSet::new(), BTreeMap::new(), limits::Totals::default());
    let (mut text, unusable) = (Vec::new(), "the index cannot be used");
    while input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text).context(unusable)? > 0 {
        totals.add(1, text.len() as u64)?;
        match frame_of(&text).filter(|_| wanted.find(&text).is_none()) {
            Some(frame) => resources.extend([frame.resource]),
            None => {
                let line = parse_line(&text).context(unusable)?;
                resources.insert(line.frame.resource.clone());
                if line.items.iter().any(|item| item.0 == namespace && item.1 == name) {
                    found.insert(line.frame.resource.clone(), line);
                }
            }
        }
        text.clear();
    }
    let entries = choose(&resources).and_then(|resource| found.get(&resource)).map(|line| line.read(archive));
    let is_wanted = |entry: &Entry| entry.key.namespace == namespace && entry.key.name == name;
    Ok(Lookup { entry: entries.transpose()?.into_iter().flatten().find(is_wanted), resources })
}

/// The start of a whole line in the compact form that Ark writes.
fn frame_of(line: &[u8]) -> Option<Frame> {
    let start = line.strip_suffix(b"]]}\n")?.strip_prefix(br#"{"frame":"#)?;
    Frame::deserialize(&mut serde_json::Deserializer::from_slice(start)).ok()
}
