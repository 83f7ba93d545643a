//! Groups the blobs of a file into stretches of packs, so that one request fetches several.

use rustic_core::Id;

/// A reply stays open while its blobs are written, and a file of a few stretches still keeps several threads busy.
const STRETCH_BYTES: u64 = 8 << 20;

/// One use of a blob in a file.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Piece {
    pub(super) id: Id,
    pub(super) pack: Id,
    /// Its place and size in the pack.
    pub(super) start: u32,
    pub(super) stored: u32,
    pub(super) compressed: bool,
    /// Its place and size in the file.
    pub(super) offset: u64,
    pub(super) length: u32,
}

/// In each stretch a piece is the same blob as the one before, or lies right behind it. The stretches come in the
/// order of the file, which keeps it in one run on the disk.
pub(super) fn stretches(pieces: &mut [Piece]) -> Vec<&[Piece]> {
    pieces.sort_unstable_by_key(|piece| (piece.pack, piece.start, piece.offset));
    let part = |piece: &Piece| (piece.pack, u64::from(piece.start) / STRETCH_BYTES);
    let (mut stretches, mut start, mut is_repeated) = (Vec::new(), 0, false);
    for (at, one) in pieces.iter().enumerate() {
        let next = pieces.get(at + 1);
        let is_used_again = next.is_some_and(|next| next.id == one.id);
        let adjoins = |next: &Piece| part(one) == part(next) && one.start.checked_add(one.stored) == Some(next.start);
        // Writing a blob that fills gigabytes takes longer than a store keeps the rest of its reply waiting.
        if !is_used_again && (is_repeated || !next.is_some_and(adjoins)) {
            stretches.push(&pieces[start..=at]);
            start = at + 1;
        }
        is_repeated = is_used_again;
    }
    stretches.sort_unstable_by_key(|stretch| stretch[0].offset);
    stretches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_in_a_pack_share_a_request_which_a_repeated_blob_ends() {
        // Each piece is given by its pack and by the mebibyte at which it lies there.
        let file = [(9, 1), (9, 0), (9, 2), (1, 3), (9, 1), (9, 4), (9, 7), (9, 8), (9, 6)];
        let piece = |(offset, (pack, at)): (u64, (u8, u8))| Piece {
            id: Id::new([pack * 10 + at; 32]),
            pack: Id::new([pack; 32]),
            start: u32::from(at) << 20,
            stored: 1 << 20,
            compressed: false,
            offset,
            length: 1,
        };
        let mut pieces: Vec<_> = (0..).zip(file).map(piece).collect();
        let offsets = |stretch: &[Piece]| stretch.iter().map(|piece| piece.offset).collect::<Vec<_>>();
        let found: Vec<_> = stretches(&mut pieces).into_iter().map(offsets).collect();
        assert_eq!(found, [vec![1, 0, 4], vec![2], vec![3], vec![5], vec![7], vec![8, 6]]);
    }
}
