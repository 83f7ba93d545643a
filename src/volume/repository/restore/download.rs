//! Saves a file or folder of a snapshot on the user's own machine. Every call blocks.
//!
//! The snapshot is not trusted. All is written into a new private folder, one checked name at a time, never through a
//! link and never over anything, and then renamed into place. No owner, setuid bit, attribute or device is made.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::Serialize;

use super::sparse::solid_parts;
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::entry::{Entry, FileMetadata, Kind};
use crate::volume::repository::local::folder::Folder;
use crate::volume::repository::snapshot::{Entries, Snapshot, WHOLE_FILE};

/// The files of one folder that the threads share at a time.
const BATCH: usize = 512;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Downloaded {
    /// Files and links.
    pub files: u64,
    pub bytes: u64,
    /// Devices, pipes and sockets, which have no content.
    pub skipped: Vec<String>,
    /// What was left out because it is damaged or cannot be written here, each with its cause.
    pub failed: Vec<String>,
}

struct Level {
    folder: Folder,
    path: PathBuf,
    meta: Option<FileMetadata>,
    entries: Entries,
}

struct Download<'a> {
    snapshot: &'a dyn Snapshot,
    count: &'a (dyn Fn(u64) + Sync),
    result: Mutex<Downloaded>,
}

/// `count` hears of the bytes as they are written.
pub(crate) fn run(
    snapshot: &dyn Snapshot,
    top: Entry,
    target: &Path,
    count: &(dyn Fn(u64) + Sync),
) -> Result<Downloaded> {
    let (outer, name) = target.parent().zip(target.file_name()).with_context(|| format!("{target:?} names no file"))?;
    let require_free = || {
        ensure!(
            fs::symlink_metadata(target).is_err(),
            "{target:?} exists already; remove it, or choose another folder"
        );
        Ok(())
    };
    require_free()?;
    let outer = Path::new(".").join(outer);
    let prepare = || {
        fs::create_dir_all(&outer)?;
        tempfile::Builder::new().prefix(".ark-partial-").permissions(Permissions::from_mode(0o700)).tempdir_in(&outer)
    };
    let partial = prepare().with_context(|| format!("cannot write to {outer:?}"))?;
    let entries: Entries = Box::new(std::iter::once(Ok(Entry { name: name.to_owned(), ..top })));
    let download = Download { snapshot, count, result: Mutex::default() };
    download.walk(Level { folder: Folder::root(partial.path())?, path: PathBuf::new(), meta: None, entries })?;
    let written = partial.path().join(name);
    if fs::symlink_metadata(&written).is_ok() {
        require_free()?;
        fs::rename(&written, target).with_context(|| format!("cannot write {target:?}"))?;
    }
    Ok(std::mem::take(&mut *lock(&download.result)))
}

impl Download<'_> {
    fn walk(&self, top: Level) -> Result<()> {
        let mut stack = vec![top];
        while let Some(Level { folder, path, meta, entries }) = stack.last_mut() {
            let (folder, path, mut files, mut next) = (&*folder, &*path, Vec::new(), None);
            while next.is_none() && files.len() < BATCH {
                match entries.next() {
                    Some(Ok(entry)) if entry.kind != Kind::Folder => files.push(entry),
                    other => next = Some(other),
                }
            }
            files.par_iter().try_for_each(|entry| {
                self.attempt(path, entry, |name, path| self.write(folder, name, path, entry)).map(drop)
            })?;
            match next {
                None => {}
                Some(Some(entry)) => {
                    let entry = entry.with_context(|| format!("cannot read the folder {path:?}"))?;
                    let entered = self.attempt(path, &entry, |name, path| self.enter(folder, name, path, &entry))?;
                    stack.extend(entered);
                }
                Some(None) => {
                    meta.iter().for_each(|meta| set_metadata(&folder.0, meta, 0o700));
                    stack.pop();
                }
            }
        }
        Ok(())
    }

    /// A fault of one entry goes into the result. One that would hit the others too ends the download.
    fn attempt<T>(
        &self,
        outer: &Path,
        entry: &Entry,
        work: impl FnOnce(&OsStr, &Path) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut path = outer.as_os_str().to_owned();
        path.push(if path.is_empty() { "" } else { "/" });
        path.push(&entry.name);
        let is_full =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let error = match entry.safe_name().map(|name| work(name, path.as_ref())) {
            Ok(Ok(done)) => return Ok(Some(done)),
            Ok(Err(error)) if !error.is::<Damage>() && error.downcast_ref().is_none_or(is_full) => {
                return Err(error.context(format!("cannot download {path:?}")));
            }
            Ok(Err(error)) | Err(error) => error,
        };
        lock(&self.result).failed.push(format!("{path:?}: {error:#}"));
        Ok(None)
    }

    fn enter(&self, outer: &Folder, name: &OsStr, path: &Path, entry: &Entry) -> Result<Level> {
        let entries = self.snapshot.list_as_stored(entry)?;
        fs::create_dir(outer.entry(name))?;
        Ok(Level { folder: outer.child(name)?, path: path.to_owned(), meta: Some(entry.meta.clone()), entries })
    }

    fn write(&self, folder: &Folder, name: &OsStr, path: &Path, entry: &Entry) -> Result<()> {
        let bytes = match &entry.kind {
            Kind::File => {
                let file = folder.create(name)?;
                // A file cut short must not pass for the real one.
                self.fill(&file, entry).inspect_err(|_| drop(fs::remove_file(folder.entry(name))))?
            }
            Kind::Symlink(destination) => symlink(destination, folder.entry(name)).map(|()| 0)?,
            _ => {
                lock(&self.result).skipped.push(format!("{path:?}"));
                return Ok(());
            }
        };
        let result = &mut *lock(&self.result);
        (result.files, result.bytes) = (result.files + 1, result.bytes + bytes);
        Ok(())
    }

    fn fill(&self, file: &File, entry: &Entry) -> Result<u64> {
        let size = self.snapshot.read(entry, WHOLE_FILE, &|start, bytes| {
            for part in solid_parts(bytes, true) {
                file.write_all_at(&bytes[part.clone()], start + part.start as u64)?;
            }
            (self.count)(bytes.len() as u64);
            Ok(())
        })?;
        // It may end in a hole.
        file.set_len(size)?;
        set_metadata(file, &entry.meta, 0o400);
        Ok(size)
    }
}

/// The user keeps the rights in `at_least`. A disk that holds no modes or times still takes the content.
fn set_metadata(file: &File, meta: &FileMetadata, at_least: u32) {
    if let Some(mode) = meta.permissions {
        file.set_permissions(Permissions::from_mode((mode & 0o755) | at_least)).ok();
    }
    if let Some(modified) = meta.modified {
        file.set_modified(modified.into()).ok();
    }
}
