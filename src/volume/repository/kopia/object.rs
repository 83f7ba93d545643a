//! Objects: the bytes of a file, a link or a directory, in one content or in many. Every call blocks.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cipher::unsupported;
use super::contents::{Contents, decompress};
use super::id::ObjectId;
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::snapshot::Sink;

/// Twice the most that any of Kopia's splitters gives.
const MAX_PIECE_BYTES: u64 = 32 << 20;
/// Enough for a directory of five million entries, or for the pieces of a file of 50 TiB.
pub(super) const MAX_JSON_BYTES: u64 = 1 << 30;

/// A part of an object, which is a direct object itself.
#[derive(Clone, Copy, Deserialize)]
struct Piece {
    #[serde(default, rename = "s")]
    start: u64,
    #[serde(default, rename = "l")]
    length: u64,
    #[serde(rename = "o")]
    object: ObjectId,
}

/// Pieces that follow each other without a gap, from the object's first byte on.
#[derive(Deserialize)]
#[serde(try_from = "PieceList")]
pub(super) struct Pieces {
    pieces: Vec<Piece>,
    pub size: u64,
}

#[derive(Deserialize)]
struct PieceList {
    entries: Vec<Piece>,
}

impl TryFrom<PieceList> for Pieces {
    type Error = &'static str;

    fn try_from(PieceList { entries: pieces }: PieceList) -> Result<Self, Self::Error> {
        let next = |end: u64, piece: &Piece| end.checked_add(piece.length).filter(|_| piece.start == end);
        Ok(Self { size: pieces.iter().try_fold(0, next).ok_or("its pieces do not follow each other")?, pieces })
    }
}

impl Pieces {
    /// `size` is what the object's directory says of it.
    pub fn of(contents: &Contents, object: ObjectId, size: u64) -> Result<Self> {
        let whole = || Self { pieces: vec![Piece { start: 0, length: size, object }], size };
        let pieces = Self::listed(contents, object)?.unwrap_or_else(whole);
        ensure!(pieces.size == size, wrong_size(object, size));
        // No range leads to an empty piece, so nothing else would notice a file that only claims to be empty.
        pieces.pieces.iter().filter(|piece| piece.length == 0).try_for_each(|piece| piece.read(contents).map(drop))?;
        Ok(pieces)
    }

    /// `None` for a direct object.
    fn listed(contents: &Contents, object: ObjectId) -> Result<Option<Self>> {
        let list = object.indirection.checked_sub(1).map(|indirection| ObjectId { indirection, ..object });
        list.map(|list| parse(contents, list)).transpose()
    }

    /// Those that hold a byte of `range`.
    fn within(&self, range: &Range<u64>) -> &[Piece] {
        let first = self.pieces.partition_point(|piece| piece.start.saturating_add(piece.length) <= range.start);
        let end = self.pieces.partition_point(|piece| piece.start < range.end);
        self.pieces.get(first..end).unwrap_or_default()
    }

    fn is_repeated(&self, piece: &Piece) -> bool {
        let end = piece.start.saturating_add(piece.length).saturating_add(1);
        let neighbourhood = self.within(&(piece.start.saturating_sub(1)..end));
        neighbourhood.iter().any(|other| other.start != piece.start && other.object == piece.object)
    }

    /// Each thread holds one piece at a time. They take them in order, which keeps the writes close together.
    pub fn read(&self, contents: &Contents, range: &Range<u64>, sink: Sink) -> Result<()> {
        let (pieces, next) = (self.within(range), AtomicUsize::new(0));
        let hand_over = |piece: &Piece| {
            ensure!(!contents.blobs.stop.is_cancelled(), "the operation was stopped");
            let bytes = if self.is_repeated(piece) { piece.read_repeated(contents) } else { piece.read(contents) }?;
            let at = |position: u64| position.saturating_sub(piece.start).min(piece.length) as usize;
            sink(piece.start.max(range.start), bytes.get(at(range.start)..at(range.end)).unwrap_or_default())
        };
        (0..pieces.len().min(rayon::current_num_threads())).into_par_iter().try_for_each(|_| {
            while let Some(piece) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
                hand_over(piece).inspect_err(|_| next.store(pieces.len(), Ordering::Relaxed))?;
            }
            Ok(())
        })
    }
}

impl Piece {
    fn read(&self, contents: &Contents) -> Result<Bytes> {
        self.checked(read_direct(contents, self.object)?)
    }

    /// The lock is held meanwhile, so that threads which want the piece share one request.
    fn read_repeated(&self, contents: &Contents) -> Result<Bytes> {
        let mut last = lock(&contents.repeated);
        let known = last.take().filter(|(object, _)| *object == self.object).map(|(_, bytes)| bytes);
        let bytes = known.map_or_else(|| read_direct(contents, self.object), Ok)?;
        *last = Some((self.object, bytes.clone()));
        self.checked(bytes)
    }

    fn checked(&self, bytes: Bytes) -> Result<Bytes> {
        ensure!(bytes.len() as u64 == self.length, wrong_size(self.object, self.length));
        Ok(bytes)
    }
}

fn wrong_size(object: ObjectId, size: u64) -> Damage {
    Damage(format!("{} does not give the {size} bytes that are recorded for it", object.content))
}

pub(super) fn read_direct(contents: &Contents, object: ObjectId) -> Result<Bytes> {
    ensure!(object.indirection == 0, unsupported("an indirect object as a piece or a link"));
    let stored = contents.read(object.content, MAX_PIECE_BYTES)?;
    if object.is_compressed { decompress(object.content, &stored, MAX_PIECE_BYTES) } else { Ok(stored) }
}

/// Parses an object that holds JSON, with one piece of it in memory at a time.
pub(super) fn parse<T: DeserializeOwned>(contents: &Contents, object: ObjectId) -> Result<T> {
    let parsed = match Pieces::listed(contents, object)? {
        None => serde_json::from_slice(&read_direct(contents, object)?),
        Some(Pieces { pieces, size }) => {
            ensure!(size <= MAX_JSON_BYTES, unsupported(format_args!("a directory or list of pieces of {size} bytes")));
            let mut stream = Stream { contents, pieces: pieces.into_iter(), arrived: Bytes::new(), outcome: Ok(()) };
            let parsed = serde_json::from_reader(BufReader::new(&mut stream));
            stream.outcome?;
            parsed
        }
    };
    parsed.with_context(|| Damage(format!("{} is malformed", object.content)))
}

struct Stream<'a> {
    contents: &'a Contents,
    pieces: std::vec::IntoIter<Piece>,
    arrived: Bytes,
    /// Kept aside, or a store that does not respond would pass for malformed JSON.
    outcome: Result<()>,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.arrived.is_empty()
            && self.outcome.is_ok()
            && let Some(piece) = self.pieces.next()
        {
            self.outcome = piece.read(self.contents).map(|bytes| self.arrived = bytes);
        }
        (&mut self.arrived).reader().read(buffer)
    }
}
