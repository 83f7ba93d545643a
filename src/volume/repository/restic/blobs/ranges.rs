//! Groups the blobs of a file into ranges of packs, so that one request fetches several.

use super::index::Entry;

/// A response stays open while its blobs are written, and a file of a few ranges still keeps several threads busy.
const RANGE_BYTES: u32 = 8 << 20;

/// One use of a blob in a file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Piece {
    pub entry: Entry,
    /// Its position in the file.
    pub offset: u64,
}

/// In each range a piece is the same blob as the one before, or lies right behind it. The ranges come in the order of
/// the file, which keeps it in one run on the disk.
pub(crate) fn ranges(pieces: &mut [Piece]) -> Vec<&[Piece]> {
    pieces.sort_unstable_by_key(|piece| (piece.entry.pack, piece.entry.offset, piece.offset));
    let part = |entry: &Entry| (entry.pack, entry.offset / RANGE_BYTES);
    let (mut ranges, mut start, mut is_repeated) = (Vec::new(), 0, false);
    for (at, Piece { entry: one, .. }) in pieces.iter().enumerate() {
        let next = pieces.get(at + 1).map(|piece| &piece.entry);
        let is_used_again = next.is_some_and(|next| next.id == one.id);
        let adjoins = |next: &Entry| part(one) == part(next) && one.offset.checked_add(one.length) == Some(next.offset);
        // Writing a blob that fills gigabytes takes longer than a store keeps the rest of its response waiting.
        if !is_used_again && (is_repeated || !next.is_some_and(adjoins)) {
            ranges.push(&pieces[start..=at]);
            start = at + 1;
        }
        is_repeated = is_used_again;
    }
    ranges.sort_unstable_by_key(|range| range[0].offset);
    ranges
}

#[cfg(test)]
mod tests {
    use rustic_core::Id;

    use super::*;

    #[test]
    fn neighbours_in_a_pack_share_a_request_which_a_repeated_blob_ends() {
        // Each piece is given by its pack and by the mebibyte at which it lies there.
        let file = [(9, 1), (9, 0), (9, 2), (1, 3), (9, 1), (9, 4), (9, 7), (9, 8), (9, 6)];
        let piece = |(offset, (pack, at)): (u64, (u8, u8))| {
            let (id, pack, at) = (Id::new([pack * 10 + at; 32]), pack.into(), u32::from(at) << 20);
            Piece { entry: Entry { id, pack, offset: at, length: 1 << 20, uncompressed_length: None }, offset }
        };
        let mut pieces: Vec<_> = (0..).zip(file).map(piece).collect();
        let offsets = |range: &[Piece]| range.iter().map(|piece| piece.offset).collect::<Vec<_>>();
        let found: Vec<_> = ranges(&mut pieces).into_iter().map(offsets).collect();
        assert_eq!(found, [vec![1, 0, 4], vec![2], vec![3], vec![5], vec![7], vec![8, 6]]);
    }
}
