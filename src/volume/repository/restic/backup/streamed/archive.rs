//! Reads the output of one run of `tar`, and queues the files' blobs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustic_core::Id;
use rustix::fs::FileType;
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::blob_queue::BlobSequence;
use crate::volume::repository::restic::format::chunker::cut;
use crate::volume::repository::shell::listing::in_volume;

/// An entry that `tar` was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub path: &'a Path,
    pub kind: FileType,
    /// Its time stamps cannot show that it held still, so only another read can.
    pub needs_digest: bool,
    pub last: Option<&'a Reading>,
}

/// What `tar` gave for an entry.
#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub size: u64,
    /// Its part of [`Archive::blobs`].
    pub blobs: Range<usize>,
    pub link: Option<PathBuf>,
    digest: Option<[u8; 32]>,
    /// It starts with all that the read before it gave.
    pub continues: bool,
}

pub(crate) struct Archive {
    /// One for each request.
    pub readings: Vec<Option<Reading>>,
    /// How many of the requests `tar` got past.
    pub reached: usize,
    pub blobs: Vec<Id>,
}

/// The position of each request, by its path.
pub(crate) fn positions<'a>(requests: &[Request<'a>]) -> HashMap<&'a OsStr, usize> {
    requests.iter().enumerate().map(|(position, request)| (request.path.as_os_str(), position)).collect()
}

/// `on_blob` gets the size of each blob. An archive that is cut short is no error: what it lacks is asked for again.
pub(crate) fn read(
    output: impl Read,
    requests: &[Request],
    chunker_seed: u64,
    mut blobs: BlobSequence,
    mut on_blob: impl FnMut(u64) -> Result<()>,
) -> Result<Archive> {
    let positions = positions(requests);
    let position_of = |printed: &[u8]| positions.get(in_volume(printed).as_os_str()).copied();
    let (mut readings, mut reached, mut archive) =
        (vec![None::<Reading>; requests.len()], 0, tar::Archive::new(output));
    for mut entry in archive.entries()?.map_while(Result::ok) {
        let Some(position) = position_of(&entry.path_bytes()) else { continue };
        let (Request { kind, needs_digest, last, .. }, size) = (requests[position], entry.size());
        let link = entry.link_name_bytes().unwrap_or_default().into_owned();
        readings[position] = match (entry.header().entry_type(), kind) {
            (EntryType::Symlink, FileType::Symlink) => {
                Some(Reading { link: Some(OsStr::from_bytes(&link).into()), ..Reading::default() })
            }
            // Another name of a file that came earlier.
            (EntryType::Link, _) => position_of(&link).and_then(|first| readings[first].clone()).map(|first| Reading {
                continues: first.digest.is_some() && last.is_some_and(|last| last.digest == first.digest),
                ..first
            }),
            (EntryType::Regular, FileType::RegularFile) => {
                let (first, hasher, at) =
                    (blobs.count, needs_digest.then(Sha256::new), last.map_or(0, |last| last.size));
                let mut content = Hashing { content: &mut entry, hasher, read: 0, at, start: None };
                for blob in cut(&mut content, size, chunker_seed) {
                    let (_, blob) = blob?;
                    on_blob(blob.len() as u64)?;
                    blobs.add(blob)?;
                }
                if content.read < size {
                    break;
                }
                content.note_start();
                let continues = content.start.is_some() && last.is_some_and(|last| last.digest == content.start);
                let digest = content.hasher.map(|hasher| hasher.finalize().into());
                Some(Reading { size, blobs: first..blobs.count, link: None, digest, continues })
            }
            _ => None,
        };
        reached = position + 1;
    }
    Ok(Archive { readings, reached, blobs: blobs.finish()? })
}

/// Hashes what is read, and notes the hash of its first `at` bytes.
struct Hashing<R> {
    content: R,
    hasher: Option<Sha256>,
    read: u64,
    at: u64,
    start: Option<[u8; 32]>,
}

impl<R> Hashing<R> {
    fn note_start(&mut self) {
        if self.read == self.at {
            self.start = self.hasher.clone().map(|hasher| hasher.finalize().into());
        }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.note_start();
        let most = if self.read < self.at { self.at - self.read } else { u64::MAX };
        let count = (&mut self.content).take(most).read(buffer)?;
        self.hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        self.read += count as u64;
        Ok(count)
    }
}
