//! Where each blob is stored, and how far the pack that holds it can be trusted.
//!
//! The index files only say what was written. So loading them also lists the packs and the record of corrupt ones.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use jiff::Timestamp;
use rayon::prelude::*;
use rustic_core::Id;
use rustic_core::repofile::BlobType;

use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::restic::format::cipher::{Cipher, MARGIN};
use crate::volume::repository::restic::format::files::{self, Blob, IndexFile, IndexedPack};
use crate::volume::repository::restic::storage::backend::{Backend, FileType};

/// A prune replaces the index files, perhaps between their listing and their reading.
const LOAD_TRIES: usize = 5;
/// Far more than the header of a pack with the most blobs that restic allows.
const MAX_HEADER_BYTES: u64 = 32 << 20;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    Whole,
    Corrupt,
    WrongSize,
    Missing,
}

/// What the index files say of a pack, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Listed {
    InUse,
    Nowhere,
    ToDelete { since: Timestamp },
}

pub(crate) struct Pack {
    pub id: Id,
    pub listed: Listed,
    /// Its size in the store.
    pub size: Option<u64>,
    /// The size that follows from its blobs, if they are known.
    expected: Option<u64>,
    /// Whether the repository records it as corrupt.
    pub recorded: bool,
    /// Starts as `recorded`, and follows what this process reads.
    corrupt: AtomicBool,
}

impl Pack {
    pub fn health(&self) -> Health {
        match self.size {
            None => Health::Missing,
            Some(size) if self.expected.is_some_and(|expected| expected != size) => Health::WrongSize,
            Some(_) if self.is_corrupt() => Health::Corrupt,
            Some(_) => Health::Whole,
        }
    }

    pub fn is_corrupt(&self) -> bool {
        self.corrupt.load(Ordering::Relaxed)
    }

    pub fn set_corrupt(&self, corrupt: bool) {
        self.corrupt.store(corrupt, Ordering::Relaxed);
    }

    /// What is wrong with it, such as `pack 1f2e3d4c is missing`.
    pub fn fault(&self) -> Option<String> {
        let fault = match self.health() {
            Health::Whole => return None,
            Health::Corrupt => "is corrupt",
            Health::WrongSize if self.size < self.expected => "is truncated",
            Health::WrongSize => "has grown",
            Health::Missing => "is missing",
        };
        Some(format!("pack {} {fault}", self.id))
    }
}

/// One stored copy of a blob.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Entry {
    pub id: Id,
    /// Its pack's position in [`Index::packs`].
    pub pack: u32,
    pub offset: u32,
    pub length: u32,
    pub uncompressed_length: Option<NonZeroU32>,
}

impl Entry {
    pub fn content_length(&self) -> u32 {
        self.uncompressed_length.map_or(self.length.saturating_sub(2 * MARGIN as u32), NonZeroU32::get)
    }

    pub fn as_blob(&self, kind: BlobType) -> Blob {
        let Self { id, offset, length, uncompressed_length, .. } = *self;
        Blob { id, kind, offset, length, uncompressed_length }
    }
}

/// The blobs of one type.
#[derive(Default)]
struct Entries {
    all: Vec<Entry>,
    /// Where each bucket begins in `all`, and last its length. IDs are spread evenly, so this spares a search most of its
    /// steps, each of which would miss the processor's cache.
    starts: Vec<usize>,
}

impl Entries {
    fn sort(&mut self) {
        self.all.par_sort_unstable_by_key(|entry| (sort_key(entry.id), entry.pack, entry.offset));
        self.all.dedup();
        let mut starts = Vec::with_capacity(self.buckets() + 1);
        for (position, entry) in self.all.iter().enumerate() {
            starts.resize(self.bucket(entry.id) + 1, position);
        }
        starts.resize(self.buckets() + 1, self.all.len());
        self.starts = starts;
    }

    fn buckets(&self) -> usize {
        self.all.len() / 4 + 1
    }

    fn bucket(&self, id: Id) -> usize {
        ((u64::from(sort_key(id).0) * self.buckets() as u64) >> 32) as usize
    }

    /// The copies of a blob, with their positions.
    fn find(&self, id: Id) -> impl Iterator<Item = (usize, &Entry)> {
        let bucket = self.bucket(id);
        let (start, end) = self.starts.get(bucket..bucket + 2).map_or((0, 0), |bounds| (bounds[0], bounds[1]));
        let first = start + self.all[start..end].partition_point(|entry| sort_key(entry.id) < sort_key(id));
        (first..).zip(&self.all[first..end]).take_while(move |(_, entry)| entry.id == id)
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub packs: Vec<Pack>,
    data: Entries,
    trees: Entries,
    /// Every index file, and whether it could be read.
    pub files: BTreeMap<Id, bool>,
    /// Packs that are recorded as corrupt, and are neither stored nor listed.
    pub stale_records: Vec<Id>,
    positions: HashMap<Id, u32>,
}

impl Index {
    /// With `unlisted`, the headers of packs that no index file lists are read too. Their blobs outlast a lost index.
    pub fn load(backend: &Backend, cipher: &Cipher, unlisted: bool) -> Result<Self> {
        let mut index = Self::read_files(backend, cipher)?;
        if unlisted {
            index.read_headers(backend, cipher)?;
        }
        index.sort();
        Ok(index)
    }

    fn read_files(backend: &Backend, cipher: &Cipher) -> Result<Self> {
        for _ in 0..LOAD_TRIES {
            let (index, files) = (Mutex::new(Self::default()), backend.list(FileType::Index)?);
            let read = || {
                files.par_iter().try_for_each(|(id, _)| {
                    let file = files::decode_file::<IndexFile>(cipher, id, backend.get(FileType::Index, id)?.into());
                    lock(&index).add_file(*id, file);
                    anyhow::Ok(())
                })
            };
            // A pack is written before its index file, so these listings have to come after that of the files.
            let list = || rayon::join(|| backend.list(FileType::Pack), || backend.list(FileType::CorruptPack));
            match rayon::join(list, read) {
                (_, Err(gone)) if gone.is::<Damage>() => {}
                ((stored, corrupt), read) => {
                    read?;
                    let mut index = std::mem::take(&mut *lock(&index));
                    index.add_listings(stored?, corrupt?.into_keys());
                    return Ok(index);
                }
            }
        }
        bail!("the repository's index changed {LOAD_TRIES} times while it was read; try again")
    }

    fn add_listings(&mut self, stored: BTreeMap<Id, u64>, corrupt: impl Iterator<Item = Id>) {
        for (id, size) in stored {
            let position = self.position_of(id);
            self.packs[position].size = Some(size);
        }
        for id in corrupt {
            match self.positions.get(&id).map(|position| &mut self.packs[*position as usize]) {
                Some(pack) => (pack.recorded, pack.corrupt) = (true, true.into()),
                None => self.stale_records.push(id),
            }
        }
    }

    fn add_file(&mut self, id: Id, file: Option<IndexFile>) {
        self.files.insert(id, file.is_some());
        let IndexFile { packs, packs_to_delete } = file.unwrap_or_default();
        let to_delete = |pack: IndexedPack| (Listed::ToDelete { since: pack.time.unwrap_or(Timestamp::now()) }, pack);
        let in_use = packs.into_iter().map(|pack| (Listed::InUse, pack));
        for (listed, pack) in in_use.chain(packs_to_delete.into_iter().map(to_delete)) {
            let position = self.position_of(pack.id);
            // A prune that was interrupted leaves its own index files beside the old ones.
            let known = &mut self.packs[position].listed;
            *known = if *known == Listed::Nowhere { listed } else { listed.min(*known) };
            self.add_blobs(position, &pack.blobs);
        }
    }

    fn position_of(&mut self, id: Id) -> usize {
        let position = self.positions.entry(id).or_insert_with(|| {
            let (size, expected, recorded, corrupt) = Default::default();
            self.packs.push(Pack { id, listed: Listed::Nowhere, size, expected, recorded, corrupt });
            self.packs.len() as u32 - 1
        });
        *position as usize
    }

    fn add_blobs(&mut self, pack: usize, blobs: &[Blob]) {
        for &Blob { id, kind, offset, length, uncompressed_length } in blobs {
            let entries = if kind == BlobType::Tree { &mut self.trees } else { &mut self.data };
            entries.all.push(Entry { id, pack: pack as u32, offset, length, uncompressed_length });
            self.packs[pack].expected = Some(files::PACK_OVERHEAD);
        }
    }

    fn read_headers(&mut self, backend: &Backend, cipher: &Cipher) -> Result<()> {
        let unknown = self.packs.iter().enumerate().filter(|(_, pack)| pack.expected.is_none());
        let unknown: Vec<_> = unknown.filter_map(|(position, pack)| Some((position, pack.id, pack.size?))).collect();
        let index = Mutex::new(self);
        unknown.into_par_iter().try_for_each(|(position, id, size)| {
            match read_header(backend, cipher, &id, size) {
                Err(gone) if gone.is::<Damage>() => {}
                blobs => {
                    let blobs = blobs?.unwrap_or_default();
                    lock(&index).add_blobs(position, &blobs);
                }
            }
            Ok(())
        })
    }

    fn sort(&mut self) {
        for entries in [&mut self.data, &mut self.trees] {
            entries.sort();
            for entry in &entries.all {
                let bytes = u64::from(entry.length) + files::header_entry_bytes(entry.uncompressed_length.is_some());
                self.packs[entry.pack as usize].expected.iter_mut().for_each(|expected| *expected += bytes);
            }
        }
    }

    fn of_type(&self, kind: BlobType) -> &Entries {
        if kind == BlobType::Tree { &self.trees } else { &self.data }
    }

    pub fn entries(&self, kind: BlobType) -> &[Entry] {
        &self.of_type(kind).all
    }

    pub fn pack(&self, entry: &Entry) -> &Pack {
        &self.packs[entry.pack as usize]
    }

    /// Every copy of a blob, with its position in [`Index::entries`].
    pub fn copies(&self, kind: BlobType, id: Id) -> impl Iterator<Item = (usize, &Entry)> {
        self.of_type(kind).find(id)
    }

    /// The copy to read first.
    pub fn best(&self, kind: BlobType, id: Id) -> Option<(usize, &Entry)> {
        self.copies(kind, id).min_by_key(|(_, entry)| {
            let pack = self.pack(entry);
            (pack.health(), pack.listed, pack.id)
        })
    }

    /// Whether a new snapshot may refer to the blob without storing it again.
    pub fn has(&self, kind: BlobType, id: Id) -> bool {
        let is_sound = |pack: &Pack| pack.listed == Listed::InUse && pack.health() == Health::Whole;
        self.copies(kind, id).any(|(_, entry)| is_sound(self.pack(entry)))
    }

    /// What a repair would put right: damaged packs that are still listed as in use, and damaged index files.
    pub fn faults(&self) -> Vec<String> {
        let packs = self.packs.iter().filter(|pack| pack.listed == Listed::InUse).filter_map(Pack::fault);
        let unreadable = self.files.iter().filter(|(_, readable)| !**readable);
        packs.chain(unreadable.map(|(id, _)| format!("index file {id} is corrupt"))).collect()
    }

    /// The blobs of each pack, in the order in which they lie in it.
    pub fn by_pack(&self) -> Vec<Vec<(BlobType, usize)>> {
        let mut packs = vec![Vec::new(); self.packs.len()];
        for kind in [BlobType::Data, BlobType::Tree] {
            for (position, entry) in self.entries(kind).iter().enumerate() {
                packs[entry.pack as usize].push((kind, position));
            }
        }
        packs.iter_mut().for_each(|blobs| blobs.sort_unstable_by_key(|(kind, at)| self.entries(*kind)[*at].offset));
        packs
    }
}

/// A number is quicker to compare than an ID, and nearly always decides.
pub(super) fn sort_key(id: Id) -> (u32, Id) {
    (id.as_u32(), id)
}

/// `None` if the pack does not end in a header.
fn read_header(backend: &Backend, cipher: &Cipher, id: &Id, size: u64) -> Result<Option<Vec<Blob>>> {
    let Some(end) = size.checked_sub(4) else { return Ok(None) };
    let length = backend.get_range(id, end, 4)?.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes).into());
    if length == 0 || length > end.min(MAX_HEADER_BYTES) {
        return Ok(None);
    }
    Ok(files::decode_header(cipher, backend.get_range(id, end - length, length)?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_copy_of_every_blob_is_found_and_no_other() {
        let id = |n: u32| if n < 2 { Id::new([0xff * n as u8; 32]) } else { files::id_of(&n.to_le_bytes()) };
        for count in [0, 1, 2, 3, 50, 1000] {
            let copy = |n, pack| Entry { id: id(n), pack, offset: 0, length: 1, uncompressed_length: None };
            let all = (0..count).flat_map(|n| (0..=n % 3).map(move |pack| copy(n, pack))).collect();
            let mut entries = Entries { all, ..Entries::default() };
            entries.sort();
            for n in 0..count + 20 {
                let found = entries.find(id(n)).inspect(|(at, entry)| assert_eq!(entries.all[*at], **entry));
                assert_eq!(found.count() as u32, if n < count { n % 3 + 1 } else { 0 }, "{n} of {count}");
            }
        }
    }
}
