//! Sends a snapshot's entries to the helper, in batches that can each be sent again if the stream breaks.
//!
//! Small files travel in a `tar` archive. BusyBox's cannot leave holes or take up a file in its middle, so large ones
//! travel as pieces for `dd`. Links and the folders' metadata follow once all content is there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::io::Write;
use std::mem::take;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use tar::{EntryType, Header};

use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::entry::{Entry, FileMetadata, HardLink, Kind};
use crate::volume::repository::losses::Cause;
use crate::volume::repository::permissions::{SETGID, SETUID, losses_of, mode_without_acl};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restore::sparse::solid_parts;
use crate::volume::repository::shell::exec::Shell;
use crate::volume::repository::shell::script::{SCRIPT_BYTES, Script};
use crate::volume::repository::snapshot::{Snapshot, WHOLE_FILE, Walk};

const SMALL_FILE: u64 = 256 << 10;
/// The entries and bytes of one archive, which is held in memory.
const ARCHIVE: (usize, u64) = (4096, 4 << 20);
/// The pieces and bytes of one batch of large files.
const PIECES: (usize, u64) = (64, 128 << 20);
/// Reads lines of an offset and a length, each followed by that many bytes, and writes them into a file.
const FILL: &str = r#"
fill() {
    mkdir -p "${1%/*}" && : >>"$1" || exit
    while read -r at bytes || exit; [ "$at" != end ]; do
        dd of="$1" bs=256k seek="$at" count="$bytes" iflag=fullblock,count_bytes oflag=seek_bytes conv=notrunc status=none || exit
    done
}
"#;

pub(crate) struct Sender<'a> {
    pub shell: &'a Shell,
    pub snapshot: &'a dyn Snapshot,
    pub skipped: &'a [OsString],
    pub sparse: bool,
    pub is_root: bool,
    pub progress: &'a Progress,
    /// What the snapshot could not give, which the report names.
    pub failed: Mutex<HashSet<PathBuf>>,
}

enum Batch {
    Archive(Vec<(PathBuf, Entry)>),
    Pieces(Vec<Piece>),
}

/// A part of a large file.
type Piece = (PathBuf, Entry, Range<u64>);

/// The two batches that are being filled, each with its bytes.
#[derive(Default)]
struct Filling {
    archive: (Vec<(PathBuf, Entry)>, u64),
    pieces: (Vec<Piece>, u64),
}

impl Filling {
    /// Adds a file or a folder, and gives the batches that it has filled.
    fn add(&mut self, path: PathBuf, entry: Entry) -> Vec<Batch> {
        let mut full = Vec::new();
        if entry.kind == Kind::Folder || fits_archive(&entry) {
            self.archive.1 += entry.size;
            self.archive.0.push((path, entry));
            if self.archive.0.len() >= ARCHIVE.0 || self.archive.1 >= ARCHIVE.1 {
                full.push(Batch::Archive(take(&mut self.archive).0));
            }
            return full;
        }
        for start in (0..entry.size.max(1)).step_by(PIECES.1 as usize) {
            let end = entry.size.min(start.saturating_add(PIECES.1));
            self.pieces.1 += end - start;
            self.pieces.0.push((path.clone(), entry.clone(), start..end));
            if self.pieces.0.len() >= PIECES.0 || self.pieces.1 >= PIECES.1 {
                full.push(Batch::Pieces(take(&mut self.pieces).0));
            }
        }
        full
    }

    /// Gives the batches that hold anything.
    fn flush(&mut self) -> Vec<Batch> {
        let Self { archive: (archive, _), pieces: (pieces, _) } = take(self);
        let archive = (!archive.is_empty()).then_some(Batch::Archive(archive));
        archive.into_iter().chain((!pieces.is_empty()).then_some(Batch::Pieces(pieces))).collect()
    }
}

/// The first path of each hard-linked file.
type Linked = HashMap<HardLink, PathBuf>;

fn first_name<'a>(linked: &'a mut Linked, path: &Path, entry: &Entry) -> Option<&'a PathBuf> {
    Some(&*linked.entry(entry.hard_link?).or_insert_with(|| path.to_owned())).filter(|first| *first != path)
}

/// An archive cannot hold a time before 1970.
fn fits_archive(entry: &Entry) -> bool {
    entry.size <= SMALL_FILE && seconds(&entry.meta) >= 0
}

pub(crate) fn seconds(meta: &FileMetadata) -> i64 {
    meta.modified.map_or(0, |time| time.as_nanosecond().div_euclid(1_000_000_000) as i64)
}

impl Sender<'_> {
    pub fn send_content(&self) -> Result<()> {
        let (mut walk, mut linked, mut filling) =
            (Walk::new(self.snapshot, self.skipped)?, Linked::new(), Filling::default());
        let batches = std::iter::from_fn(|| {
            let Some((path, entry)) = walk.next() else {
                return Some(filling.flush()).filter(|rest| !rest.is_empty()).map(Ok);
            };
            Some(self.or_report(&path, entry).map(|entry| match entry {
                Some(entry) if first_name(&mut linked, &path, &entry).is_some() => {
                    self.progress.add_bytes(entry.size);
                    Vec::new()
                }
                Some(entry) if matches!(entry.kind, Kind::File | Kind::Folder) => filling.add(path, entry),
                _ => Vec::new(),
            }))
        });
        let batches = batches.flat_map(|full: Result<Vec<Batch>>| match full {
            Ok(full) => full.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        batches.par_bridge().try_for_each(|batch| match batch? {
            Batch::Archive(entries) => self.send_archive(&entries),
            Batch::Pieces(pieces) => self.send_pieces(&pieces),
        })
    }

    /// An entry that is damaged goes into the report. Any other error ends the restore.
    fn or_report<T>(&self, path: &Path, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<Damage>() => {
                self.progress.note_damage(true);
                if lock(&self.failed).insert(path.to_owned()) {
                    self.progress.fail(path, format_args!("{error:#}"));
                }
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn send_archive(&self, entries: &[(PathBuf, Entry)]) -> Result<()> {
        let (mut archive, mut bytes) = (tar::Builder::new(Vec::new()), 0);
        for (path, entry) in entries {
            let content = if entry.kind == Kind::Folder { Ok(Vec::new()) } else { self.read_small_file(entry) };
            let Some(content) = self.or_report(path, content)? else { continue };
            let mut header = header(entry, content.len() as u64);
            if entry.kind == Kind::Folder {
                header.set_mode(0o700);
            }
            archive.append_data(&mut header, path, &content[..])?;
            bytes += content.len() as u64;
        }
        self.extract(Script::default(), &archive.into_inner()?, &Script::default())?;
        self.progress.add_bytes(bytes);
        Ok(())
    }

    fn read_small_file(&self, file: &Entry) -> Result<Vec<u8>> {
        let content = Mutex::new(vec![0; file.size as usize]);
        let size = self.snapshot.read(file, WHOLE_FILE, &|start, bytes| {
            let (content, start) = (&mut *lock(&content), start as usize);
            ensure!(start + bytes.len() <= content.len(), Damage("it has more content than its size".to_owned()));
            content[start..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        })?;
        let mut content = take(&mut *lock(&content));
        content.truncate(size as usize);
        Ok(content)
    }

    /// Runs `script`, unpacks the archive, and runs `after`.
    fn extract(&self, mut script: Script, archive: &[u8], after: &Script) -> Result<()> {
        let input = format!("dd bs=256k count={} iflag=fullblock,count_bytes status=none", archive.len());
        script.text(&format!("\n{input} | tar -xp --numeric-owner -f - || exit")).append(after).text("\ntrue");
        self.shell.check(&script, self.snapshot.stop(), |session| Ok(session.write_all(archive)?)).map(drop)
    }

    fn send_pieces(&self, pieces: &[Piece]) -> Result<()> {
        let (mut script, counted) = (Script::new(FILL), Mutex::new(0));
        pieces.iter().for_each(|(path, ..)| _ = script.text("\nfill").path(path));
        let sent = self.shell.check(&script, self.snapshot.stop(), |session| {
            self.progress.remove_bytes(take(&mut *lock(&counted)));
            let session = Mutex::new(session);
            for (path, entry, range) in pieces {
                let sent = self.snapshot.read(entry, range.clone(), &|start, bytes| {
                    let mut session = lock(&session);
                    for part in solid_parts(bytes, self.sparse) {
                        writeln!(session, "{} {}", start + part.start as u64, part.len())?;
                        session.write_all(&bytes[part])?;
                    }
                    *lock(&counted) += bytes.len() as u64;
                    self.progress.add_bytes(bytes.len() as u64);
                    Ok(())
                });
                self.or_report(path, sent)?;
                writeln!(lock(&session), "end")?;
            }
            Ok(())
        });
        sent.map(drop)
    }

    /// What fails here is found by the comparison afterwards.
    pub fn send_metadata(&self) -> Result<()> {
        let (mut script, mut folders, mut linked) = (Script::default(), tar::Builder::new(Vec::new()), Linked::new());
        let mut special_bits = SpecialBits::default();
        for (path, entry) in Walk::new(self.snapshot, self.skipped)? {
            let Some(entry) = self.or_report(&path, entry)? else { continue };
            self.progress.lose(&path, losses_of(entry.meta.attribute_names()), Cause::Streamed);
            if let Some(first) = first_name(&mut linked, &path, &entry) {
                script.text("\nln -f").path(first).path(&path).text(" || cp -a").path(first).path(&path);
            } else if lock(&self.failed).contains(&path) {
                // A file cut short must not pass for the real one.
                script.text("\nrm -f").path(&path);
            } else if entry.kind == Kind::Folder {
                folders.append_data(&mut header(&entry, 0), &path, &[][..])?;
            } else if !(entry.kind == Kind::File && fits_archive(&entry)) {
                finish_entry(&mut script, &path, &entry);
            }
            if !self.is_root && matches!(entry.kind, Kind::File | Kind::Folder) {
                special_bits.add_plain(&path, &entry.meta);
            }
            special_bits.add(&path, &entry.meta);
            if script.len() + special_bits.len() >= SCRIPT_BYTES || folders.get_ref().len() as u64 >= ARCHIVE.1 {
                let full = std::mem::replace(&mut folders, tar::Builder::new(Vec::new()));
                self.extract(take(&mut script), &full.into_inner()?, &take(&mut special_bits).script())?;
            }
        }
        self.extract(script, &folders.into_inner()?, &special_bits.script())
    }
}

/// `tar` would set setuid and setgid even where it could not set the owner.
fn plain_mode(meta: &FileMetadata) -> Option<u32> {
    mode_without_acl(meta).map(|mode| mode & !(SETUID | SETGID))
}

/// The paths that are to get setuid or setgid, by the `find` expression that sets it if they have the right owner or
/// group. Under `fsGroup` that is every folder, so they share their commands.
#[derive(Default)]
struct SpecialBits(BTreeMap<String, Script>);

impl SpecialBits {
    fn add(&mut self, path: &Path, meta: &FileMetadata) {
        for (bit, test, id, change) in [(SETUID, "-user", meta.uid, "u+s"), (SETGID, "-group", meta.gid, "g+s")] {
            if let Some(id) = id.filter(|_| meta.permissions.is_some_and(|mode| mode & bit != 0)) {
                self.0.entry(format!("{test} {id} -exec chmod {change} {{}} +")).or_default().path(path);
            }
        }
    }

    /// BusyBox's `tar` sets modes only as root. These expressions sort, and so run, before those of the special bits.
    fn add_plain(&mut self, path: &Path, meta: &FileMetadata) {
        if let Some(mode) = plain_mode(meta) {
            self.0.entry(format!("-exec chmod {mode:o} {{}} +")).or_default().path(path);
        }
    }

    fn len(&self) -> usize {
        self.0.values().map(Script::len).sum()
    }

    fn script(&self) -> Script {
        let mut script = Script::default();
        for (expression, paths) in &self.0 {
            script.text("\nfind").append(paths).text(" -maxdepth 0 ! -type l ").text(expression);
        }
        script
    }
}

fn header(entry: &Entry, size: u64) -> Header {
    let (mut header, meta) = (Header::new_gnu(), &entry.meta);
    header.set_entry_type(if entry.kind == Kind::Folder { EntryType::Directory } else { EntryType::Regular });
    header.set_size(size);
    header.set_mode(plain_mode(meta).unwrap_or(0o700));
    header.set_uid(meta.uid.unwrap_or_default().into());
    header.set_gid(meta.gid.unwrap_or_default().into());
    header.set_mtime(seconds(meta).max(0) as u64);
    header
}

/// Creates a link or a special file, or gives a large file its size, and sets the metadata.
fn finish_entry(script: &mut Script, path: &Path, entry: &Entry) {
    let numbers = |device: &u64| format!("{} {}", rustix::fs::major(*device as _), rustix::fs::minor(*device as _));
    let meta = &entry.meta;
    match &entry.kind {
        Kind::File => script.text(&format!("\ntruncate -s {}", entry.size)).path(path),
        Kind::Symlink(destination) => script.text("\nln -sfn --").word(destination).path(path),
        Kind::BlockDevice(device) => script.text("\nmknod").path(path).text(" b ").text(&numbers(device)),
        Kind::CharacterDevice(device) => script.text("\nmknod").path(path).text(" c ").text(&numbers(device)),
        Kind::Fifo => script.text("\nmkfifo").path(path),
        Kind::Folder | Kind::Socket => return,
    };
    script.text(&format!("\nchown -h {}:{}", meta.uid.unwrap_or_default(), meta.gid.unwrap_or_default())).path(path);
    if let Some(mode) = plain_mode(meta).filter(|_| !matches!(entry.kind, Kind::Symlink(_))) {
        script.text(&format!("\nchmod {mode:o}")).path(path);
    }
    script.text(&format!("\ntouch -ch -d @{}", seconds(meta))).path(path);
}
