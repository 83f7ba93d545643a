//! Fetches files and symbolic links with `tar`, and stores their content as it was at one moment.
//!
//! As for a mover, time stamps that were old when the backup began and are the same after the read prove that.
//! Otherwise the file is fetched again, until two reads agree.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, mpsc};

use anyhow::{Context, Result};
use rustic_core::repofile::{BlobType, Metadata, Node, NodeType};
use rustic_core::{DataId, Id};
use rustix::fs::FileType;
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::Remote;
use super::listing::{STAT, Stat, in_volume, means_gone, read_record};
use super::script::{Script, Session};
use crate::api::clip;
use crate::threads::lock;
use crate::volume::repo::file::{FileSaver, cut};
use crate::volume::repo::format::id_of;
use crate::volume::repo::node::{WRITE_TIME, was_settled};

const PACKERS: usize = 3;
/// Blobs that wait for a packer.
const QUEUED: usize = 16;
/// How often a file that changes is read: until these bytes are used up, and between these bounds.
const REREAD_BYTES: u64 = 1 << 30;
const READS: (u64, u64) = (4, 12);
/// `tar` ends at a file that shrinks or cannot be read to its end.
const FAILURES: u32 = 4;

pub(super) enum Fetched {
    /// Not `consistent` if it never held still.
    Saved {
        node: Box<Node>,
        consistent: bool,
    },
    Gone,
    Failed(String),
}

/// An entry of the listing, and how far fetching it has come.
pub(super) struct Wanted {
    pub(super) path: PathBuf,
    /// As it was before the next read.
    pub(super) stat: Stat,
    pub(super) outcome: Option<Fetched>,
    last: Option<(Reading, Node)>,
    reads: u64,
    failures: u32,
}

/// What one run of `tar` gave for an entry.
#[derive(Clone, Default)]
struct Reading {
    size: u64,
    /// By their numbers in this run.
    blobs: Range<usize>,
    link: Option<PathBuf>,
    /// Of a file that its time stamps cannot vouch for.
    digest: Option<[u8; 32]>,
    /// It starts with all that the read before it gave.
    continues: bool,
}

#[derive(Default)]
struct Round {
    readings: HashMap<PathBuf, Reading>,
    /// How many of the wanted entries `tar` got past.
    reached: usize,
    blobs: Vec<Id>,
    after: HashMap<PathBuf, Stat>,
    /// Whether `stat` ran to its end.
    is_described: bool,
}

impl Wanted {
    pub(super) fn new(path: PathBuf, stat: Stat) -> Self {
        Self { path, stat, outcome: None, last: None, reads: 0, failures: 0 }
    }

    fn is_settled(&self, files: &FileSaver) -> bool {
        files.flushed.is_some_and(|flushed| was_settled(self.stat.ctime, flushed, WRITE_TIME))
    }

    fn note_reading(&mut self, reading: &Reading, after: Stat, blobs: &[Id], files: &FileSaver) {
        let name = self.path.file_name().unwrap_or_default();
        let node = match &reading.link {
            Some(target) => Node::new_node(name, NodeType::from_link(target), after.meta()),
            None => Node {
                content: Some(blobs[reading.blobs.clone()].iter().map(|id| DataId::from(*id)).collect()),
                ..Node::new_node(name, NodeType::File, Metadata { size: reading.size, ..after.meta() })
            },
        };
        let is_proven =
            reading.link.is_some() || (self.is_settled(files) && self.stat == after && after.size == reading.size);
        // A file that only grows: its start has held still since before the last read, which has its size of then.
        let agrees = |(last, _): &(Reading, Node)| reading.continues && (last.size == reading.size || last.continues);
        let is_same_file = self.stat.identity() == after.identity();
        (self.stat, self.reads) = (after, self.reads + 1);
        let saved = |node, consistent| Some(Fetched::Saved { node: Box::new(node), consistent });
        match self.last.take() {
            _ if is_proven => self.outcome = saved(node, true),
            Some(last) if is_same_file && agrees(&last) => self.outcome = saved(Self::unproven(last.1), true),
            _ if self.reads >= (REREAD_BYTES / reading.size.max(1)).clamp(READS.0, READS.1) => {
                self.outcome = saved(Self::unproven(node), false);
            }
            _ => self.last = Some((reading.clone(), node)),
        }
    }

    /// Its time stamps were read after its content, so no later pass may go by them.
    fn unproven(mut node: Node) -> Node {
        node.meta.ctime = None;
        node
    }

    fn error_in<'a>(&self, errors: &'a str) -> Option<&'a str> {
        let path = format!("./{}", self.path.display());
        [format!("{path}': "), format!("{path}: ")].iter().find_map(|words| errors.split_once(words))?.1.lines().next()
    }

    /// `is_suspect` if `tar` has got to it.
    fn note_absence(&mut self, is_suspect: bool, errors: &str) {
        let cause = self.error_in(errors).filter(|cause| !means_gone(cause));
        self.failures += u32::from(is_suspect);
        let cause =
            cause.or_else(|| (self.failures >= FAILURES).then(|| errors.lines().last().unwrap_or("`tar` failed")));
        self.outcome = cause.map(|cause| Fetched::Failed(clip(&cause.escape_debug().to_string(), 200)));
    }
}

/// Gives each of `wanted` its outcome.
pub(super) fn fetch(remote: &Remote, files: &FileSaver, wanted: &mut [Wanted]) -> Result<()> {
    let before = files.tally.done.load(Ordering::Relaxed);
    loop {
        let saved = wanted
            .iter()
            .map(|it| if let Some(Fetched::Saved { node, .. }) = &it.outcome { node.meta.size } else { 0 });
        let done = saved.fold(before, u64::saturating_add);
        files.tally.done.store(done, Ordering::Relaxed);
        let mut open: Vec<_> = wanted.iter_mut().filter(|it| it.outcome.is_none()).collect();
        if open.is_empty() {
            return Ok(());
        }
        open.sort_by_key(|it| it.failures);
        let steps = ["tar -c --no-recursion --numeric-owner -f -", STAT].map(|command| {
            let mut script = Script::new(command);
            open.iter().for_each(|it| _ = script.path(&it.path));
            script
        });
        let (round, errors) = remote.run(&steps, &files.contents.backend.stop, |session| {
            files.tally.done.store(done, Ordering::Relaxed);
            read_round(session, files, &open)
        })?;
        let only_vanished =
            round.is_described && errors.lines().filter(|line| line.starts_with("stat: ")).all(means_gone);
        let mut suspects = round.reached + 1;
        for (place, entry) in open.into_iter().enumerate() {
            match (round.after.get(&entry.path), round.readings.get(&entry.path)) {
                (Some(after), _) if after.kind() != entry.stat.kind() => entry.outcome = Some(Fetched::Gone),
                (None, _) if only_vanished || entry.error_in(&errors).is_some_and(means_gone) => {
                    entry.outcome = Some(Fetched::Gone);
                }
                (None, _) => entry.note_absence(true, &errors),
                (Some(after), Some(reading)) => entry.note_reading(reading, *after, &round.blobs, files),
                (Some(_), None) => entry.note_absence(place < suspects, &errors),
            }
            suspects += usize::from(place + 1 == suspects && place >= round.reached && entry.outcome.is_some());
        }
    }
}

fn read_round(session: &mut Session, files: &FileSaver, open: &[&mut Wanted]) -> Result<Round> {
    let (queue, queued) = mpsc::sync_channel::<(usize, Vec<u8>)>(QUEUED);
    let (queued, ids) = (Mutex::new(queued), Mutex::new(Vec::new()));
    let next = || lock(&queued).recv().ok();
    let mut round = std::thread::scope(|scope| {
        for _ in 0..PACKERS {
            scope.spawn(|| {
                while let Some((number, blob)) = next() {
                    let id = id_of(&blob);
                    // The packer keeps its first failure.
                    files.packer.check().and_then(|()| files.packer.add(BlobType::Data, id, &blob)).ok();
                    lock(&ids).push((number, id));
                }
            });
        }
        read_archive(session, files, open, queue)
    })?;
    files.packer.check()?;
    let ids = &mut *lock(&ids);
    ids.sort_unstable();
    round.blobs = ids.iter().map(|(_, id)| *id).collect();
    session.end_step()?;
    let mut record = Vec::new();
    while let Some((path, stat)) = read_record(session, &mut record)? {
        round.after.insert(path.to_owned(), stat);
    }
    round.is_described = session.end_step()? <= 1;
    Ok(round)
}

/// An archive that is cut short is no error here: what it lacks is asked for again.
fn read_archive(
    session: &mut Session,
    files: &FileSaver,
    open: &[&mut Wanted],
    queue: mpsc::SyncSender<(usize, Vec<u8>)>,
) -> Result<Round> {
    let places: HashMap<_, _> = open.iter().enumerate().map(|(place, it)| (it.path.as_path(), place)).collect();
    let (mut round, mut count, mut archive) = (Round::default(), 0, tar::Archive::new(session));
    for mut entry in archive.entries()?.map_while(Result::ok) {
        let Some(&place) = places.get(in_volume(&entry.path_bytes())) else { continue };
        let (wanted, size, first) = (&open[place], entry.size(), count);
        let link = entry.link_name_bytes().unwrap_or_default().into_owned();
        let reading = match (entry.header().entry_type(), wanted.stat.kind()) {
            (EntryType::Symlink, FileType::Symlink) => {
                Some(Reading { link: Some(Path::new(OsStr::from_bytes(&link)).to_owned()), ..Reading::default() })
            }
            // Another name of a file that came earlier.
            (EntryType::Link, _) => round.readings.get(in_volume(&link)).cloned().map(|first| Reading {
                continues: first.digest.is_some()
                    && wanted.last.as_ref().is_some_and(|last| last.0.digest == first.digest),
                ..first
            }),
            (EntryType::Regular, FileType::RegularFile) => {
                let last = wanted.last.as_ref().map(|(last, _)| last);
                let hasher = (!wanted.is_settled(files)).then(Sha256::new);
                let mut content =
                    Hashing { content: &mut entry, hasher, read: 0, at: last.map_or(0, |it| it.size), start: None };
                for blob in cut(&mut content, size, files.contents.key.chunker_seed) {
                    let (_, blob) = blob?;
                    files.packer.check()?;
                    files.tally.done.fetch_add(blob.len() as u64, Ordering::Relaxed);
                    queue.send((count, blob)).ok().context("a packer has ended")?;
                    count += 1;
                }
                if content.read < size {
                    break;
                }
                content.note_start();
                let continues = content.start.is_some() && last.is_some_and(|last| last.digest == content.start);
                let digest = content.hasher.map(|hasher| hasher.finalize().into());
                Some(Reading { size, blobs: first..count, link: None, digest, continues })
            }
            _ => None,
        };
        round.reached = place + 1;
        round.readings.extend(reading.map(|reading| (wanted.path.clone(), reading)));
    }
    Ok(round)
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
