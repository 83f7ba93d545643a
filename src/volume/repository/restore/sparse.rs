//! Finds the runs of zeros that a restore leaves as holes.

use std::ops::Range;

/// Zeros are left as a hole only in whole blocks of this size.
pub(crate) const HOLE: usize = 64 << 10;
static ZEROS: [u8; HOLE] = [0; HOLE];

/// The parts of some bytes of a file that are written. The rest is left as holes.
pub(crate) fn solid_parts(bytes: &[u8], sparse: bool) -> Vec<Range<usize>> {
    let mut parts = Vec::<Range<usize>>::new();
    for (number, block) in bytes.chunks(HOLE).enumerate().filter(|(_, block)| !(sparse && *block == ZEROS)) {
        let start = number * HOLE;
        match parts.last_mut().filter(|last| last.end == start) {
            Some(last) => last.end += block.len(),
            None => parts.push(start..start + block.len()),
        }
    }
    parts
}
