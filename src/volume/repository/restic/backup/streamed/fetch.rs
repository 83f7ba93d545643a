//! Fetches files and symbolic links with `tar`, and stores their content as it was at one moment.
//!
//! As for a mover, time stamps that were old when the backup began and are the same after the read prove that.
//! The folders above it must not have been renamed either, since `tar` and `stat` each find the file by its path.
//! Otherwise the file is fetched again, until two reads agree.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustic_core::{DataId, Id};
use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use super::archive::{self, Archive, Reading, Request};
use super::blob_queue::BlobQueue;
use crate::api::clip;
use crate::volume::repository::restic::backup::saver::{Saver, max_reads};
use crate::volume::repository::restic::format::node::metadata_of;
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::listing::{STAT, means_gone, read_record};
use crate::volume::repository::shell::script::{SCRIPT_BYTES, Script, Session};
use crate::volume::repository::stat::Stat;

const READS: RangeInclusive<u64> = 4..=12;
/// `tar` ends at a file that shrinks or cannot be read to its end.
const FAILURES: u32 = 4;

pub(crate) enum Fetched {
    /// Not `consistent` if it never held still.
    Saved {
        node: Box<Node>,
        consistent: bool,
    },
    Gone,
    Failed(String),
}

/// An entry of the listing, and how far fetching it has come.
pub(crate) struct Wanted {
    pub path: PathBuf,
    /// As it was before the next read.
    pub stat: Stat,
    pub outcome: Option<Fetched>,
    /// It has differed from the listing.
    pub has_changed: bool,
    last: Option<Box<(Reading, Node)>>,
    reads: u64,
    failures: u32,
}

impl Wanted {
    pub fn new(path: PathBuf, stat: Stat) -> Self {
        Self { path, stat, outcome: None, has_changed: false, last: None, reads: 0, failures: 0 }
    }

    fn request(&self, saver: &Saver) -> Request<'_> {
        let last = self.last.as_ref().map(|last| &last.0);
        Request {
            path: &self.path,
            kind: self.stat.kind(),
            needs_digest: self.reads > 0 || !saver.is_settled(&self.stat),
            last,
        }
    }

    fn note_reading(&mut self, reading: Reading, after: Stat, path_held: bool, blobs: &[Id], saver: &Saver) {
        let (name, meta) = (self.path.file_name().unwrap_or_default(), metadata_of(&after));
        let node = match &reading.link {
            Some(target) => Node::new_node(name, NodeType::from_link(target), meta),
            None => Node {
                content: Some(blobs[reading.blobs.clone()].iter().map(|id| DataId::from(*id)).collect()),
                ..Node::new_node(name, NodeType::File, Metadata { size: reading.size, ..meta })
            },
        };
        let (is_link, is_same_file, is_unchanged) =
            (reading.link.is_some(), self.stat.id() == after.id(), self.stat == after);
        let is_proven =
            is_unchanged && path_held && (is_link || (saver.is_settled(&after) && after.size == reading.size));
        // A file that only grows: its start has held still since before the last read, which has its size of then.
        let agrees = |last: &Reading| reading.continues && (last.size == reading.size || last.continues);
        (self.stat, self.reads, self.has_changed) = (after, self.reads + 1, self.has_changed || !is_unchanged);
        let saved = |node, consistent| Some(Fetched::Saved { node: Box::new(node), consistent });
        match self.last.take() {
            _ if is_proven => self.outcome = saved(node, true),
            Some(last) if is_same_file && agrees(&last.0) => self.outcome = saved(Self::unproven(last.1), true),
            // A link is read in one step, so even one that is replaced all the time is whole.
            _ if self.reads >= max_reads(reading.size, READS) => self.outcome = saved(Self::unproven(node), is_link),
            _ => self.last = Some(Box::new((reading, node))),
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

    /// Only an entry that `tar` `has_tried` can be the one at which it ended.
    fn note_absence(&mut self, has_tried: bool, errors: &str) {
        let cause = self.error_in(errors).filter(|cause| !means_gone(cause));
        self.failures += u32::from(has_tried);
        let cause =
            cause.or_else(|| (self.failures >= FAILURES).then(|| errors.lines().last().unwrap_or("`tar` failed")));
        self.outcome = cause.map(|cause| Fetched::Failed(clip(&cause.escape_debug().to_string(), 200)));
    }
}

/// What one run of `tar` and `stat` has given.
struct Round {
    archive: Archive,
    /// Each entry as it was after `tar` had ended.
    after: Vec<Option<Stat>>,
    /// The folders above them that cannot have been renamed while it ran.
    unmoved_folders: HashSet<PathBuf>,
    stat_finished: bool,
}

fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

#[derive(Clone)]
pub(crate) struct Fetcher<'a> {
    pub shell: &'a Shell,
    pub saver: &'a Saver<'a>,
    pub queue: BlobQueue,
    pub stop: &'a CancellationToken,
}

impl Fetcher<'_> {
    /// Gives each of `wanted` its outcome.
    pub fn fetch(&self, wanted: &mut [Wanted]) -> Result<()> {
        let steps = ["tar -c --no-recursion --numeric-owner -f -", STAT]
            .map(|command| Script::new(&format!(r#"{command} "$@""#)));
        let (progress, mut pending) = (self.saver.progress, Vec::from_iter(wanted));
        while !pending.is_empty() {
            pending.sort_by_key(|file| file.failures);
            let (requests, mut paths) =
                (Vec::from_iter(pending.iter().map(|file| file.request(self.saver))), Script::default());
            requests.iter().for_each(|request| _ = paths.path(request.path));
            let limit = paths.len() + SCRIPT_BYTES;
            for folder in BTreeSet::from_iter(requests.iter().flat_map(|request| folders_above(request.path))) {
                // A file whose folders do not fit is only read more often.
                if paths.len() < limit {
                    paths.path(folder);
                }
            }
            // Bytes count as done while they arrive, and in the end only those of the files that were saved.
            let mut arrived = 0;
            let (round, errors) = self.shell.run_on(&paths, &steps, self.stop, |session| {
                progress.remove_bytes(std::mem::take(&mut arrived));
                self.read_round(session, &requests, &mut arrived)
            })?;
            self.note_round(&mut pending, round, &errors);
            let saved = pending.iter().map(|file| match &file.outcome {
                Some(Fetched::Saved { node, .. }) => node.meta.size,
                _ => 0,
            });
            let saved = saved.fold(0, u64::saturating_add);
            progress.add_bytes(saved.saturating_sub(arrived));
            progress.remove_bytes(arrived.saturating_sub(saved));
            pending.retain(|file| file.outcome.is_none());
        }
        Ok(())
    }

    fn read_round(&self, session: &mut Session, requests: &[Request], arrived: &mut u64) -> Result<Round> {
        let seed = self.saver.reader.key.chunker_seed;
        let archive = archive::read(&mut *session, requests, seed, self.queue.sequence(), |bytes| {
            ensure!(!self.stop.is_cancelled(), "the copy was stopped");
            *arrived += bytes;
            self.saver.progress.add_bytes(bytes);
            self.saver.check()
        })?;
        session.end_step()?;
        let (positions, mut after, mut record) = (archive::positions(requests), vec![None; requests.len()], Vec::new());
        let mut unmoved_folders = HashSet::new();
        while let Some((path, stat)) = read_record(session, &mut record)? {
            positions.get(path.as_os_str()).into_iter().for_each(|position| after[*position] = Some(stat));
            // A rename moves a folder's change time alone, and a new entry both times.
            if stat.kind() == FileType::Directory && (self.saver.is_settled(&stat) || stat.ctime == stat.mtime) {
                unmoved_folders.insert(path.to_owned());
            }
        }
        Ok(Round { archive, after, unmoved_folders, stat_finished: session.end_step()? <= 1 })
    }

    fn note_round(&self, files: &mut [&mut Wanted], round: Round, errors: &str) {
        let Round { archive: Archive { readings, reached, blobs }, after, unmoved_folders, stat_finished } = round;
        let only_vanished = stat_finished && errors.lines().filter(|line| line.starts_with("stat: ")).all(means_gone);
        let mut has_tried = true;
        for (position, (file, (after, reading))) in files.iter_mut().zip(after.into_iter().zip(readings)).enumerate() {
            match (after, reading) {
                (Some(after), _) if after.kind() != file.stat.kind() => file.outcome = Some(Fetched::Gone),
                (None, _) if only_vanished || file.error_in(errors).is_some_and(means_gone) => {
                    file.outcome = Some(Fetched::Gone)
                }
                (None, _) => file.note_absence(true, errors),
                (Some(after), Some(reading)) => {
                    let path_held = folders_above(&file.path).all(|folder| unmoved_folders.contains(folder));
                    file.note_reading(reading, after, path_held, &blobs, self.saver);
                }
                (Some(_), None) => file.note_absence(has_tried, errors),
            }
            // `tar` ended at the first entry that it did not deliver and that no error explains.
            has_tried &= position < reached || file.outcome.is_some();
        }
    }
}
