//! Reads a checked archive by resource or by key, holding 16 bytes for each object and a few frames.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::frame::Frame;
use super::item::Fingerprint;
use super::{Entry, ItemKey, Source, index};
use crate::threads::on_all_cores;

/// How much tar is unpacked at a time when an archive is opened: about four frames.
const CHECKED_AT_ONCE: u64 = 4 << 20;

/// Every call blocks on the local copy.
#[derive(Clone)]
pub(crate) struct Reader(Arc<Inner>);

struct Inner {
    source: Source,
    contents: Contents,
    /// The frame of the last lookup. Lookups come in runs: PVC after PVC asks for its volume.
    recent: Mutex<Option<(u32, Vec<Entry>)>>,
}

/// What is known of an archive once it has been read through.
#[derive(Default)]
pub(super) struct Contents {
    frames: Vec<Frame>,
    /// Each object's frame, sorted for searching.
    frame_by_key: Vec<(Fingerprint, u32)>,
    counts: BTreeMap<String, u64>,
    pub lost: Vec<String>,
}

impl Contents {
    pub(super) fn add(&mut self, frame: Frame, entries: &[Entry]) {
        let number = self.frames.len() as u32;
        self.frame_by_key.extend(entries.iter().map(|entry| (entry.key.fingerprint(), number)));
        *self.counts.entry(frame.resource.clone()).or_default() += entries.len() as u64;
        self.frames.push(frame);
    }

    fn check_and_add(&mut self, lines: Vec<index::Line>, archive: &Source) -> Result<()> {
        let read: Vec<_> = on_all_cores(|| Ok(lines.par_iter().map(|line| line.read(archive)).collect()))?;
        for (line, entries) in lines.into_iter().zip(read) {
            self.add(line.frame, &entries?);
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn into_reader(mut self, source: Source) -> Result<Reader> {
        self.frame_by_key.sort_unstable();
        self.frame_by_key.shrink_to_fit();
        ensure!(self.frame_by_key.windows(2).all(|pair| pair[0].0 != pair[1].0), "the archive holds an object twice");
        Ok(Reader(Arc::new(Inner { source, contents: self, recent: Mutex::default() })))
    }
}

impl Reader {
    /// Reads the whole archive once, and refuses it for any flaw.
    pub(crate) fn open(archive: Source, index: &Source) -> Result<Self> {
        // The index alone shows an archive that is past the limits, without unpacking any of it.
        index::walk(index, |_| Ok(()))?;
        let mut contents = Contents::default();
        let mut lines = Vec::new();
        index::walk(index, |line| {
            lines.push(line);
            if lines.iter().map(|line| line.frame.tar_size).sum::<u64>() >= CHECKED_AT_ONCE {
                contents.check_and_add(std::mem::take(&mut lines), &archive)?;
            }
            Ok(())
        })?;
        contents.check_and_add(lines, &archive)?;
        contents.into_reader(archive)
    }

    /// Each resource with its number of objects, sorted by name.
    pub(crate) fn resources(&self) -> Vec<(String, u64)> {
        self.0.contents.counts.iter().map(|(resource, count)| (resource.clone(), *count)).collect()
    }

    /// The objects of one resource, in the order they were saved.
    pub(crate) fn entries(&self, resource: &str) -> impl Iterator<Item = Result<Entry>> + Send + use<> {
        let inner = self.0.clone();
        let frames = inner.contents.frames.iter().enumerate();
        let numbers: Vec<_> =
            frames.filter(|(_, frame)| frame.resource == resource).map(|(number, _)| number).collect();
        numbers.into_iter().flat_map(move |number| match inner.contents.frames[number].read(&inner.source) {
            Ok(entries) => entries.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    /// Every key, sorted. This reads the whole archive, so prefer an index where there is one.
    pub(crate) fn keys(&self) -> Result<Vec<ItemKey>> {
        let entries = self.0.contents.counts.keys().flat_map(|resource| self.entries(resource));
        let mut keys = entries.map(|entry| Ok(entry?.key)).collect::<Result<Vec<_>>>()?;
        keys.sort_unstable();
        Ok(keys)
    }

    pub(crate) fn get(&self, key: &ItemKey) -> Result<Option<Entry>> {
        let Some(number) = self.frame_of(key) else { return Ok(None) };
        let mut recent = crate::threads::lock(&self.0.recent);
        let entries = match recent.take() {
            Some((held, entries)) if held == number => entries,
            _ => self.0.contents.frames[number as usize].read(&self.0.source)?,
        };
        let found = entries.iter().find(|entry| entry.key == *key).cloned();
        *recent = Some((number, entries));
        Ok(found)
    }

    pub(crate) fn contains(&self, key: &ItemKey) -> Result<bool> {
        Ok(self.frame_of(key).is_some())
    }

    /// What salvage could not recover, one line for each loss. Empty for an intact archive.
    pub(crate) fn lost(&self) -> &[String] {
        &self.0.contents.lost
    }

    fn frame_of(&self, key: &ItemKey) -> Option<u32> {
        let frame_by_key = &self.0.contents.frame_by_key;
        frame_by_key.binary_search_by_key(&key.fingerprint(), |entry| entry.0).ok().map(|at| frame_by_key[at].1)
    }
}

#[cfg(test)]
impl Reader {
    pub(crate) fn from_entries(entries: Vec<Entry>) -> Result<Self> {
        let (archive, index) = super::tests::write(&entries, &super::Keys::default());
        Self::open(super::tests::source(archive, None), &super::tests::source(index, None))
    }
}
