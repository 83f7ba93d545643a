//! Reads a volume through a helper container.
//!
//! ```text
//! probe ── listing (find, stat) ── compare with the parent ── fetch what differs (tar, stat) ── trees
//! ```

mod archive;
mod batches;
mod blob_queue;
mod fetch;
mod pass;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rustic_core::repofile::SnapshotFile;
use tokio_util::sync::CancellationToken;

use super::parent::Parent;
use super::passes::{self, Pass, Source, Stored};
use super::saver::Saver;
use super::unsaved::Search;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::tags;
use crate::volume::repository::shell::deletions;
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::listing::Listing;
use crate::volume::repository::shell::probe::Probe;
use crate::volume::repository::shell::script::Script;
use crate::volume::repository::stat::{Stat, WRITE_TIME, was_settled};

pub(crate) fn copy(
    reader: Reader,
    shell: &Shell,
    snapshot: &mut SnapshotFile,
    parent: Option<SnapshotFile>,
    progress: &Progress,
) -> Result<Stored> {
    let stop = reader.backend.stop.clone();
    let (probe, probed) = (Probe::take(shell, &stop)?, Instant::now());
    // A write through `mmap` moves the time stamps only if its page is clean, so all pages are made so first.
    let is_flushed = !probe.is_in_memory && shell.check(&Script::new("sync -f ."), &stop, |_| Ok(())).is_ok();
    let flushed = is_flushed.then_some(probe.time);
    let parent = parent.filter(|_| is_flushed).and_then(|old| Some((old.tree, tags::streamed_until(&old)?)));
    let parent = parent.map_or(Parent::None, |(tree, began)| Parent::Backup { tree, began });

    let mut volume = Volume { shell, stop, probe, probed, flushed, root: None, folders_hash: 0, may_lack_files: true };
    let stored = passes::run(&mut volume, reader, parent, progress)?;
    volume.root.map_or(Ok(()), |root| tags::set_top_folder(snapshot, &root, None))?;
    flushed.into_iter().for_each(|flushed| tags::set_streamed(snapshot, flushed));
    Ok(stored)
}

struct Volume<'a> {
    shell: &'a Shell,
    stop: CancellationToken,
    probe: Probe,
    probed: Instant,
    flushed: Option<Timestamp>,
    root: Option<Stat>,
    /// That of the last listing.
    folders_hash: u64,
    /// False if no folder changed before the last pass had listed it, and each file was fetched as it was listed.
    may_lack_files: bool,
}

impl Source for Volume<'_> {
    fn now(&self) -> Timestamp {
        self.probe.time.checked_add(self.probed.elapsed()).unwrap_or(self.probe.time)
    }

    fn flushed(&self) -> Option<Timestamp> {
        self.flushed
    }

    fn read(&mut self, saver: &Saver, parent: &Parent) -> Result<Pass> {
        let (began, listing) = (self.now(), Listing::take(self.shell, &self.probe, &self.stop)?);
        saver.progress.set_total(listing.bytes);
        self.probe.views.iter().for_each(|name| saver.progress.skip(name.as_ref()));
        let vanished = listing.report(saver.progress);
        let (pass, is_as_listed) = pass::read(self.shell, &listing, saver, parent)?;
        self.may_lack_files = vanished || !is_as_listed || !was_settled(listing.folders_changed, began, WRITE_TIME);
        (self.root, self.folders_hash) = (Some(listing.root), listing.folders_hash);
        Ok(pass)
    }

    fn search(&mut self, search: &mut Search) -> Result<bool> {
        if !self.may_lack_files {
            return Ok(true);
        }
        let listing = Listing::take(self.shell, &self.probe, &self.stop)?;
        listing.each_folder(|path, folder, entries| {
            let is_unchanged = was_settled(folder.ctime, search.began, SignedDuration::ZERO);
            entries.iter().for_each(|(name, stat)| search.check(stat, is_unchanged, || path.join(name)));
            Ok(())
        })?;
        Ok(std::mem::replace(&mut self.folders_hash, listing.folders_hash) == listing.folders_hash)
    }

    fn watch_deletions(&self, inodes: &[u64], limit: Duration) -> Result<HashSet<u64>> {
        deletions::watch(self.shell, &self.probe, inodes, limit, &self.stop)
    }
}
