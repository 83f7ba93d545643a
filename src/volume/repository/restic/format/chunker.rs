//! Cuts a file into blobs. Cuts follow the content, so an insertion changes only its own blob.

use std::io::{self, Read};

use fastcdc::v2020::{Normalization, StreamCDC};

use super::tree;

const MIN_BYTES: usize = 512 << 10;
const USUAL_BYTES: usize = 1 << 20;
pub(crate) const MAX_BYTES: usize = 2 << 20;

/// Gives the first `size` bytes of `content` as blobs, each with its offset.
pub(crate) fn cut(content: impl Read, size: u64, seed: u64) -> impl Iterator<Item = io::Result<(u64, Vec<u8>)>> {
    let content = content.take(size);
    if size <= MAX_BYTES as u64 {
        return Blobs::Small(cut_small(content, size as usize).into_iter());
    }
    let (content, level) = (Uninterrupted(content), Normalization::Level1);
    Blobs::Large(StreamCDC::with_level_and_seed(content, MIN_BYTES, USUAL_BYTES, MAX_BYTES, level, seed))
}

/// Cuts a file where it was cut before. One that is written in place then gets a new blob only where it has changed,
/// whereas cuts that follow the content take a blob or two to fall in step again.
pub(crate) fn cut_as_before(
    mut content: impl Read,
    lengths: &[u64],
) -> impl Iterator<Item = io::Result<(u64, Vec<u8>)>> {
    let mut end = 0;
    let read = move |length: &u64| {
        let (start, mut blob) = (end, Vec::with_capacity(*length as usize));
        end += content.by_ref().take(*length).read_to_end(&mut blob)? as u64;
        Ok((start, blob))
    };
    lengths.iter().map(read).take_while(|cut| !cut.as_ref().is_ok_and(|(_, blob)| blob.is_empty()))
}

/// A small file is one blob, unless it starts like a tree. Rustic's prune takes a file's blob and a tree with the same
/// bytes for duplicates and drops one of them, so such a file is cut after its first byte.
fn cut_small(mut content: impl Read, size: usize) -> Vec<io::Result<(u64, Vec<u8>)>> {
    let mut bytes = Vec::with_capacity(size);
    match content.read_to_end(&mut bytes) {
        Err(error) => vec![Err(error)],
        Ok(0) => Vec::new(),
        Ok(_) if bytes.starts_with(tree::START) => vec![Ok((0, bytes[..1].to_vec())), Ok((1, bytes[1..].to_vec()))],
        Ok(_) => vec![Ok((0, bytes))],
    }
}

enum Blobs<R: Read> {
    Small(std::vec::IntoIter<io::Result<(u64, Vec<u8>)>>),
    Large(StreamCDC<R>),
}

impl<R: Read> Iterator for Blobs<R> {
    type Item = io::Result<(u64, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Small(blobs) => blobs.next(),
            Self::Large(cuts) => cuts.next().map(|cut| Ok(cut.map(|cut| (cut.offset, cut.data))?)),
        }
    }
}

/// Repeats a read that a signal interrupted, which the chunker would take for a failure.
struct Uninterrupted<R>(R);

impl<R: Read> Read for Uninterrupted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                done => return done,
            }
        }
    }
}
