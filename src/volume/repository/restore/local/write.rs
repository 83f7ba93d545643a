//! Writes a snapshot into a volume.
//!
//! It goes folder by folder, replaces what is in its way without following it, and reports each file that it fails on.
//! The restore of `rustic_core` plans every file in memory, panics on a full disk and only logs failed changes of owner.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::iter::Peekable;
use std::os::unix::fs::{FileExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;
use rustix::fs::{Advice, CWD, Mode, fadvise};

use super::existing_files::is_closed_lost_and_found;
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::entry::{Entry, FileMetadata, HardLink, Kind};
use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::local::metadata::{Target, apply, is_refusal};
use crate::volume::repository::losses::{Cause, Loss};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restore::sparse::{HOLE, solid_parts};
use crate::volume::repository::snapshot::{Entries, Snapshot, WHOLE_FILE};

/// How much of a file is written between two calls of [`release_pages`].
const RELEASE_EVERY: u64 = 8 << 20;
/// The files and bytes that one thread takes at a time. The kernel creates the files of a folder one after another, so
/// threads get on best in different folders.
const BATCH: (usize, u64) = (1024, 2 << 20);

pub(crate) struct Writer<'a> {
    pub snapshot: &'a dyn Snapshot,
    pub root: &'a Folder,
    pub sparse: bool,
    pub progress: &'a Progress,
}

/// Where each hard-linked file was first written.
type Linked = HashMap<HardLink, PathBuf>;

/// A folder that is being filled.
struct OpenFolder {
    folder: Folder,
    path: PathBuf,
    /// Applied by the last thread to leave, since writing entries changes a folder's time. The root has none.
    meta: Option<FileMetadata>,
}

struct Level {
    open: Arc<OpenFolder>,
    entries: Peekable<Entries>,
}

impl Level {
    fn new(folder: Folder, path: &Path, meta: Option<FileMetadata>, entries: Entries) -> Self {
        Self { open: Arc::new(OpenFolder { folder, path: path.to_owned(), meta }), entries: entries.peekable() }
    }

    /// The next files, as long as no other name shares them.
    fn next_batch(&mut self) -> Vec<Entry> {
        let (mut files, mut bytes) = (Vec::new(), 0_u64);
        while files.len() < BATCH.0
            && bytes < BATCH.1
            && let Some(Ok(file)) = self.entries.next_if(|entry| entry.as_ref().is_ok_and(is_lone_file))
        {
            bytes = bytes.saturating_add(file.size);
            files.push(file);
        }
        files
    }
}

impl Writer<'_> {
    /// One thread walks the snapshot and hands batches of files to the others, of which there must be some.
    pub fn write(&self) -> Result<()> {
        let entries = self
            .snapshot
            .list_as_stored(self.snapshot.root())
            .context("the list of the volume's top folder cannot be read")?;
        let top = Level::new(self.root.child(".".as_ref())?, "".as_ref(), None, entries);
        let (done, outcomes) = mpsc::channel();
        let mut running = 0;
        rayon::in_place_scope(|scope| {
            self.walk(top, |open, files| {
                if running == rayon::current_num_threads() {
                    outcomes.recv()??;
                    running -= 1;
                }
                running += 1;
                let done = done.clone();
                scope.spawn(move |_| {
                    // The walk waits for a result from each batch.
                    let written = catch_unwind(AssertUnwindSafe(|| self.write_files(open, &files)));
                    done.send(written.unwrap_or_else(|_| Err(anyhow!("a writing thread panicked")))).ok();
                });
                Ok(())
            })
        })?;
        outcomes.try_iter().collect()
    }

    fn walk(&self, top: Level, mut hand_out: impl FnMut(Arc<OpenFolder>, Vec<Entry>) -> Result<()>) -> Result<()> {
        let (mut stack, mut linked) = (vec![top], Linked::new());
        while let Some(level) = stack.last_mut() {
            let files = level.next_batch();
            if !files.is_empty() {
                hand_out(level.open.clone(), files)?;
            } else if let Some(entry) = level.entries.next().transpose()? {
                let path = level.open.path.join(&entry.name);
                let written = self.write_entry(&level.open.folder, &path, &entry, &mut linked);
                stack.extend(self.or_report(&path, written)?.flatten());
            } else if let Some(level) = stack.pop() {
                self.leave(level.open)?;
            }
        }
        Ok(())
    }

    /// Threads that have no batch of their own join in.
    fn write_files(&self, open: Arc<OpenFolder>, files: &[Entry]) -> Result<()> {
        files.par_iter().try_for_each(|entry| {
            let path = open.path.join(&entry.name);
            let written = entry.safe_name().and_then(|name| self.create_file(&open.folder, name, entry));
            self.or_report(&path, written.map(|losses| self.lose(&path, losses))).map(drop)
        })?;
        self.leave(open)
    }

    fn leave(&self, open: Arc<OpenFolder>) -> Result<()> {
        let Some(OpenFolder { folder, path, meta: Some(meta) }) = Arc::into_inner(open) else { return Ok(()) };
        let applied = apply(Target::Open(&folder.0), &meta).map(|losses| self.lose(&path, losses));
        self.or_report(&path, applied.map_err(Into::into)).map(drop)
    }

    fn lose(&self, path: &Path, losses: impl IntoIterator<Item = Loss>) {
        self.progress.lose(path, losses, Cause::Refused);
    }

    /// A failed file goes into the report, unless no other file could succeed either.
    fn or_report<T>(&self, path: &Path, result: Result<T>) -> Result<Option<T>> {
        if self.snapshot.stop().is_cancelled() {
            bail!("the copy was stopped");
        }
        let error = match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                let (done, total) = self.progress.bytes();
                bail!("the volume is full at {path:?}, after {done} of {total} bytes; restore into a larger volume")
            }
            _ => self.progress.fail(path, format_args!("{error:#}")),
        }
        self.progress.note_damage(error.is::<Damage>());
        Ok(None)
    }

    fn write_entry(&self, folder: &Folder, path: &Path, entry: &Entry, linked: &mut Linked) -> Result<Option<Level>> {
        if entry.kind == Kind::Folder {
            let target = folder.entry(entry.safe_name()?);
            if folder.is_storage_snapshot(&entry.name) {
                self.progress.skip(path);
                return Ok(None);
            }
            let mut entries = self.snapshot.list_as_stored(entry)?;
            if is_closed_lost_and_found(self.root, path.as_os_str()) {
                ensure!(entries.next().is_none(), "the volume has a folder of that name that the mover may not enter");
                return Ok(None);
            }
            if !fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir()) {
                remove(&target)?;
                fs::create_dir(&target)?;
            }
            return Ok(Some(Level::new(folder.child(&entry.name)?, path, Some(entry.meta.clone()), entries)));
        }
        let target = folder.entry(entry.safe_name()?);
        remove(&target)?;
        if let Some(first) = entry.hard_link.and_then(|link| linked.get(&link)) {
            match self.link(first, &target) {
                Err(error) if is_link_refusal(&error) => self.lose(path, [Loss::HardLink]),
                Err(error) => return Err(error.into()),
                Ok(()) => {
                    self.progress.add_bytes(entry.size);
                    return Ok(None);
                }
            }
        }
        let losses = self.create(folder, entry)?;
        if !losses.contains(&Loss::Special) {
            linked.extend(entry.hard_link.map(|link| (link, path.to_owned())));
        }
        self.lose(path, losses);
        Ok(None)
    }

    fn create(&self, folder: &Folder, entry: &Entry) -> Result<Vec<Loss>> {
        let target = &folder.entry(&entry.name);
        let special = |device| {
            let made = rustix::fs::mknodat(CWD, target, entry.kind.file_type(), Mode::RUSR, device);
            match made.map_err(io::Error::from) {
                Err(error) if is_refusal(&error) => Ok(vec![Loss::Special]),
                made => made.and_then(|()| apply(Target::Special(target), &entry.meta)),
            }
        };
        Ok(match &entry.kind {
            Kind::File => self.create_file(folder, &entry.name, entry)?,
            Kind::Symlink(destination) => {
                symlink(destination, target)?;
                apply(Target::Link(target), &entry.meta)?
            }
            Kind::BlockDevice(device) | Kind::CharacterDevice(device) => special(*device)?,
            Kind::Fifo => special(0)?,
            Kind::Folder | Kind::Socket => Vec::new(),
        })
    }

    fn create_file(&self, folder: &Folder, name: &OsStr, entry: &Entry) -> Result<Vec<Loss>> {
        let file = match folder.create(name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                remove(&folder.entry(name))?;
                folder.create(name)?
            }
            created => created?,
        };
        // A file cut short must not pass for the real one.
        self.fill(&file, entry).inspect_err(|_| drop(fs::remove_file(folder.entry(name))))?;
        Ok(apply(Target::Open(&file), &entry.meta)?)
    }

    fn fill(&self, file: &File, entry: &Entry) -> Result<()> {
        // The kernel takes one write to a file at a time, and spins while it waits. This lock sleeps.
        let written = Mutex::new(0);
        let size = self.snapshot.read(entry, WHOLE_FILE, &|start, bytes| {
            ensure!(!self.snapshot.stop().is_cancelled(), "the copy was stopped");
            for part in solid_parts(bytes, self.sparse) {
                let mut written = lock(&written);
                file.write_all_at(&bytes[part.clone()], start + part.start as u64)?;
                *written += part.len() as u64;
                if *written >= RELEASE_EVERY {
                    *written = 0;
                    drop(written);
                    release_pages(file);
                }
            }
            self.progress.add_bytes(bytes.len() as u64);
            Ok(())
        })?;
        // It may end in a hole.
        if self.sparse && size >= HOLE as u64 {
            file.set_len(size)?;
        }
        Ok(())
    }

    fn link(&self, first: &Path, target: &Path) -> io::Result<()> {
        let mut folder = self.root.child(".".as_ref())?;
        for name in first.parent().into_iter().flatten() {
            folder = folder.child(name)?;
        }
        fs::hard_link(folder.entry(first.file_name().unwrap_or_default()), target)
    }
}

/// Starts writing a file's dirty pages to the disk, and frees those that have arrived there since an earlier call.
///
/// Left to pile up, they would push the node's workloads out of its page cache, and stall the mover at its memory limit.
/// And a page that is used again costs a virtual machine a fraction of one that its host has yet to provide.
fn release_pages(file: &File) {
    fadvise(file, 0, None, Advice::DontNeed).ok();
}

/// A file system limits the names of a file, some to one.
fn is_link_refusal(error: &io::Error) -> bool {
    is_refusal(error) || matches!(error.kind(), io::ErrorKind::TooManyLinks | io::ErrorKind::CrossesDevices)
}

fn is_lone_file(entry: &Entry) -> bool {
    entry.kind == Kind::File && entry.hard_link.is_none()
}

/// Removes whatever is there. Neither call follows a link.
fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
