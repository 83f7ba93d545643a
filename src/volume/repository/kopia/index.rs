//! The index, which says where each content is. It takes 36 bytes of memory for each.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Buf;

use super::id::ContentId;

#[derive(Clone, Copy, Debug)]
pub(super) struct Location {
    pub id: ContentId,
    /// Maintenance has marked it for removal. Until that happens it can be read.
    pub is_deleted: bool,
    pub is_compressed: bool,
    /// In seconds. A content that is moved or deleted gets a newer entry.
    written: u32,
    pub pack: u32,
    pub offset: u32,
    pub length: u32,
}

/// Gathers the entries of index blobs.
#[derive(Default)]
pub(super) struct Builder {
    locations: Vec<Location>,
    packs: Vec<Arc<str>>,
    pack_numbers: HashMap<Arc<str>, u32>,
}

pub(super) struct Index {
    /// Ordered by ID.
    locations: Vec<Location>,
    packs: Vec<Arc<str>>,
}

/// The top bit of an entry's offset.
const DELETED: u32 = 1 << 31;

impl Builder {
    /// Takes a decrypted index blob. `None` if it is malformed.
    ///
    /// All numbers are big-endian. A blob starts with its format, the sizes of a key and of a value, and the number of
    /// entries.
    pub fn add(&mut self, blob: &[u8]) -> Option<()> {
        let mut rest = blob;
        let (format, key_size) = (rest.try_get_u8().ok()?, usize::from(rest.try_get_u8().ok()?));
        let entry_size = key_size.checked_add(rest.try_get_u16().ok()?.into()).filter(|size| *size > 0)?;
        let count = rest.try_get_u32().ok()?;
        let tables = match format {
            1 => None,
            2 => Some(Tables::read(&mut rest, count, entry_size)?),
            _ => return None,
        };
        for entry in take(&mut rest, count, entry_size)?.chunks_exact(entry_size) {
            let (key, value) = entry.split_at_checked(key_size)?;
            let value = tables.as_ref().map_or_else(|| Value::of_format_1(value), |tables| tables.value(value))?;
            let Value { written, name_start, name_length, offset, length, is_compressed } = value;
            let pack = self.pack_number(blob.get(name_start as usize..)?.get(..usize::from(name_length))?)?;
            let (id, is_deleted, offset) = (ContentId::from_key(key)?, offset & DELETED != 0, offset & !DELETED);
            self.locations.push(Location { id, is_deleted, is_compressed, written, pack, offset, length });
        }
        Some(())
    }

    /// Refuses a name that could lead to anything but a blob of the repository.
    fn pack_number(&mut self, name: &[u8]) -> Option<u32> {
        let name = str::from_utf8(name).ok()?;
        if let Some(number) = self.pack_numbers.get(name) {
            return Some(*number);
        }
        let is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let (name, number) = (Arc::<str>::from(is_plain.then_some(name)?), self.packs.len().try_into().ok()?);
        self.packs.push(name.clone());
        self.pack_numbers.insert(name, number);
        Some(number)
    }

    /// Of two entries for a content it keeps the one that Kopia does, since maintenance deletes the other's pack.
    pub fn finish(self) -> Index {
        let Self { mut locations, packs, .. } = self;
        let rank = |location: &Location| (location.id, Reverse(location.written), location.is_deleted);
        let pack = |location: &Location| Reverse(packs.get(location.pack as usize));
        locations.sort_unstable_by(|one, other| rank(one).cmp(&rank(other)).then_with(|| pack(one).cmp(&pack(other))));
        locations.dedup_by_key(|location| location.id);
        locations.shrink_to_fit();
        Index { locations, packs }
    }
}

impl Index {
    /// With the name of its pack.
    pub fn find(&self, id: ContentId) -> Option<(&Location, &str)> {
        let location = self.locations.get(self.locations.binary_search_by_key(&id, |location| location.id).ok()?)?;
        Some((location, self.packs.get(location.pack as usize)?))
    }

    /// The contents of one kind that are not deleted.
    pub fn with_prefix(&self, prefix: u8) -> Vec<ContentId> {
        let found = self.locations.iter().filter(|location| location.id.prefix == prefix && !location.is_deleted);
        found.map(|location| location.id).collect()
    }
}

/// What an entry of either format says. The name of its pack is elsewhere in the blob.
struct Value {
    written: u32,
    name_start: u32,
    name_length: u8,
    offset: u32,
    length: u32,
    is_compressed: bool,
}

impl Value {
    fn of_format_1(mut value: &[u8]) -> Option<Self> {
        let (written, _version) = (value.try_get_uint(6).ok()?, value.try_get_u8().ok()?);
        Some(Self {
            written: written.try_into().ok()?,
            name_length: value.try_get_u8().ok()?,
            name_start: value.try_get_u32().ok()?,
            offset: value.try_get_u32().ok()?,
            length: value.try_get_u32().ok()?,
            is_compressed: false,
        })
    }
}

/// What the entries of format 2 refer to by number. Both tables follow the entries.
struct Tables<'a> {
    base_time: u32,
    /// The length and the start of each name.
    packs: &'a [[u8; 5]],
    /// Each starts with the ID of a compressor, or with zeros.
    encodings: &'a [[u8; 6]],
}

impl<'a> Tables<'a> {
    /// Takes the rest of the header from `rest`.
    fn read(rest: &mut &'a [u8], entries: u32, entry_size: usize) -> Option<Self> {
        let (packs, encodings) = (rest.try_get_u32().ok()?, rest.try_get_u8().ok()?);
        let base_time = rest.try_get_u32().ok()?;
        let mut ahead = *rest;
        take(&mut ahead, entries, entry_size)?;
        let packs = take(&mut ahead, packs, 5)?.as_chunks().0;
        Some(Self { base_time, packs, encodings: take(&mut ahead, encodings.into(), 6)?.as_chunks().0 })
    }

    fn value(&self, mut value: &[u8]) -> Option<Value> {
        let (age, offset) = (value.try_get_u32().ok()?, value.try_get_u32().ok()?);
        let (_plain_length, length) = (value.try_get_uint(3).ok()?, value.try_get_uint(3).ok()?);
        let pack = value.try_get_u16().ok()?;
        // A blob has these last bytes only if one of its entries needs them.
        let [encoding, high_pack, high_lengths] = [0, 1, 2].map(|at| value.get(at).copied().unwrap_or_default());
        let [name_length, name_start @ ..] = *self.packs.get((usize::from(high_pack) << 16) | usize::from(pack))?;
        Some(Value {
            written: self.base_time.checked_add(age)?,
            name_start: u32::from_be_bytes(name_start),
            name_length,
            offset,
            length: (u32::from(high_lengths & 0xf) << 24) | u32::try_from(length).ok()?,
            is_compressed: !self.encodings.get(usize::from(encoding))?.starts_with(&[0; 4]),
        })
    }
}

fn take<'a>(rest: &mut &'a [u8], count: u32, size: usize) -> Option<&'a [u8]> {
    rest.split_off(..size.checked_mul(count.try_into().ok()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_entry_wins_then_a_live_one_and_then_the_last_pack_by_name() {
        let id = ContentId { prefix: 0, hash: [1; 16] };
        let mut entries = [(1, false, "p9"), (2, true, "p8"), (2, false, "p1"), (2, false, "p2")];
        for _ in 0..entries.len() {
            let mut builder = Builder::default();
            for (written, is_deleted, pack) in entries {
                let (pack, offset, length) = (builder.pack_number(pack.as_bytes()).unwrap(), 0, 0);
                builder.locations.push(Location {
                    id,
                    is_deleted,
                    is_compressed: false,
                    written,
                    pack,
                    offset,
                    length,
                });
            }
            assert_eq!(builder.finish().find(id).unwrap().1, "p2");
            entries.rotate_left(1);
        }
    }
}
