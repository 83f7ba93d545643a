//! Sends a snapshot's entries to the helper, in batches that can each be sent again if the stream breaks.
//!
//! Small files travel in a `tar` archive. BusyBox's cannot leave holes or take up a file in its middle, so large ones
//! travel as pieces for `dd`. Links and the folders' metadata follow once all content is there.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rustic_core::TreeId;
use rustic_core::repofile::{Metadata, Node, NodeType};
use tar::{EntryType, Header};

use super::Remote;
use super::script::{SCRIPT_BYTES, Script};
use super::trees::Walk;
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repo::contents::Contents;
use crate::volume::repo::metadata::unix_permissions;
use crate::volume::repo::tally::Tally;
use crate::volume::repo::write::{identity, solid_parts};

const SMALL_FILE: u64 = 256 << 10;
/// The entries and bytes of one archive, which is held in memory.
const ARCHIVE: (usize, u64) = (4096, 4 << 20);
/// The blobs of one batch of large files.
const BLOBS: usize = 128;
/// Reads lines of an offset and a length, each followed by that many bytes, and writes them into a file.
const FILL: &str = r#"
fill() {
    mkdir -p "${1%/*}" && : >>"$1" || exit
    while read -r at bytes || exit; [ "$at" != end ]; do
        dd of="$1" bs=256k seek="$at" count="$bytes" iflag=fullblock,count_bytes oflag=seek_bytes conv=notrunc status=none || exit
    done
}
"#;

pub(super) struct Sender<'a> {
    pub(super) remote: &'a Remote,
    pub(super) contents: &'a Contents,
    pub(super) tree: TreeId,
    pub(super) skipped: &'a [OsString],
    pub(super) sparse: bool,
    pub(super) tally: &'a Tally,
    /// What the snapshot could not give, which the tally has named.
    pub(super) failed: Mutex<HashSet<PathBuf>>,
}

enum Batch {
    Archive(Vec<(PathBuf, Node)>),
    /// Each node has only some of its file's blobs, which start at that offset.
    Pieces(Vec<(PathBuf, Node, u64)>),
}

/// The first path of each hard-linked file.
type Linked = HashMap<(u64, u64, u64), PathBuf>;

fn first_name<'a>(linked: &'a mut Linked, path: &Path, node: &Node) -> Option<&'a PathBuf> {
    Some(&*linked.entry(identity(node)?).or_insert_with(|| path.to_owned())).filter(|first| *first != path)
}

/// An archive cannot hold a time before 1970.
fn fits_archive(node: &Node) -> bool {
    node.meta.size <= SMALL_FILE && seconds(&node.meta) >= 0
}

fn seconds(meta: &Metadata) -> i64 {
    meta.mtime.map_or(0, |time| time.as_nanosecond().div_euclid(1_000_000_000) as i64)
}

impl Sender<'_> {
    pub(super) fn send_content(&self) -> Result<()> {
        let (mut walk, mut linked) = (Walk::new(self.contents, self.tree, self.skipped)?, Linked::new());
        let (mut small, mut small_bytes, mut large, mut blobs) = (Vec::new(), 0, Vec::new(), 0);
        let batches = std::iter::from_fn(|| {
            let Some((path, node)) = walk.next() else {
                let rest = [
                    (small.len(), Batch::Archive(small.split_off(0))),
                    (large.len(), Batch::Pieces(large.split_off(0))),
                ];
                let rest: Vec<_> =
                    rest.into_iter().filter(|(count, _)| *count > 0).map(|(_, batch)| Ok(batch)).collect();
                return (!rest.is_empty()).then_some(rest);
            };
            let node = match self.settle(&path, node) {
                Ok(Some(node)) if node.is_dir() || node.is_file() => node,
                other => return Some(other.err().map(Err).into_iter().collect()),
            };
            let mut full = Vec::new();
            if first_name(&mut linked, &path, &node).is_some() {
                self.tally.done.fetch_add(node.meta.size, Ordering::Relaxed);
            } else if node.is_dir() || fits_archive(&node) {
                small_bytes += node.meta.size;
                small.push((path, node));
                if small.len() >= ARCHIVE.0 || small_bytes >= ARCHIVE.1 {
                    full.push(Ok(Batch::Archive(std::mem::take(&mut small))));
                    small_bytes = 0;
                }
            } else {
                for (piece, offset) in self.pieces(node) {
                    blobs += piece.content.iter().flatten().count().max(2);
                    large.push((path.clone(), piece, offset));
                    if blobs >= BLOBS {
                        full.push(Ok(Batch::Pieces(std::mem::take(&mut large))));
                        blobs = 0;
                    }
                }
            }
            Some(full)
        });
        batches.flatten().par_bridge().try_for_each(|batch| match batch? {
            Batch::Archive(entries) => self.send_archive(&entries),
            Batch::Pieces(pieces) => self.send_pieces(&pieces),
        })
    }

    fn pieces(&self, mut node: Node) -> Vec<(Node, u64)> {
        let (blobs, mut offset) = (node.content.take().unwrap_or_default(), 0);
        let piece = |blobs: &[rustic_core::DataId]| {
            let start = offset;
            offset += blobs.iter().map(|id| self.contents.length_of(**id)).sum::<u64>();
            (Node { content: Some(blobs.to_vec()), ..node.clone() }, start)
        };
        blobs.chunks(BLOBS).chain(blobs.is_empty().then_some(&blobs[..])).map(piece).collect()
    }

    /// An entry that is damaged goes into the tally. Any other error ends the restore.
    fn settle<T>(&self, path: &Path, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<Damage>() => {
                self.tally.note_damage(true);
                if lock(&self.failed).insert(path.to_owned()) {
                    self.tally.fail(path, format_args!("{error:#}"));
                }
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn send_archive(&self, entries: &[(PathBuf, Node)]) -> Result<()> {
        let (mut archive, mut bytes) = (tar::Builder::new(Vec::new()), 0);
        for (path, node) in entries {
            let content = Mutex::new(vec![0; node.meta.size as usize]);
            let read = self.contents.each_blob(node, |_, start, blob| {
                let (content, start) = (&mut *lock(&content), start as usize);
                ensure!(start + blob.len() <= content.len(), Damage("it has more content than its size".to_owned()));
                content[start..][..blob.len()].copy_from_slice(blob);
                Ok(())
            });
            let Some(size) = self.settle(path, read)? else { continue };
            let mut header = header(node, size);
            if node.is_dir() {
                header.set_mode(0o700);
            }
            archive.append_data(&mut header, path, &lock(&content)[..size as usize])?;
            bytes += size;
        }
        self.extract(Script::default(), &archive.into_inner()?)?;
        self.tally.done.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Runs `script`, and then unpacks the archive.
    fn extract(&self, mut script: Script, archive: &[u8]) -> Result<()> {
        let take = format!("dd bs=256k count={} iflag=fullblock,count_bytes status=none", archive.len());
        script.text(&format!("\n{take} | tar -xp --numeric-owner -f -"));
        self.remote.check(&script, &self.contents.backend.stop, |session| Ok(session.write_all(archive)?)).map(drop)
    }

    fn send_pieces(&self, pieces: &[(PathBuf, Node, u64)]) -> Result<()> {
        let (mut script, counted) = (Script::new(FILL), Mutex::new(0));
        pieces.iter().for_each(|(path, ..)| _ = script.text("\nfill").path(path));
        let sent = self.remote.check(&script, &self.contents.backend.stop, |session| {
            self.tally.done.fetch_sub(std::mem::take(&mut *lock(&counted)), Ordering::Relaxed);
            let session = Mutex::new(session);
            for (path, node, offset) in pieces {
                let sent = self.contents.each_blob(node, |_, start, blob| {
                    let mut session = lock(&session);
                    for part in solid_parts(blob, self.sparse) {
                        writeln!(session, "{} {}", offset + start + part.start as u64, part.len())?;
                        session.write_all(&blob[part])?;
                    }
                    *lock(&counted) += blob.len() as u64;
                    self.tally.done.fetch_add(blob.len() as u64, Ordering::Relaxed);
                    Ok(())
                });
                self.settle(path, sent)?;
                writeln!(lock(&session), "end")?;
            }
            Ok(())
        });
        sent.map(drop)
    }

    /// What fails here is found by the comparison afterwards.
    pub(super) fn send_metadata(&self) -> Result<()> {
        let (mut script, mut folders, mut linked) = (Script::default(), tar::Builder::new(Vec::new()), Linked::new());
        for (path, node) in Walk::new(self.contents, self.tree, self.skipped)? {
            let Some(node) = self.settle(&path, node)? else { continue };
            self.tally.lose_attributes(!node.meta.extended_attributes.is_empty());
            if let Some(first) = first_name(&mut linked, &path, &node) {
                script.text("\nln -f").path(first).path(&path);
            } else if lock(&self.failed).contains(&path) {
                // A file cut short must not pass for the real one.
                script.text("\nrm -f").path(&path);
            } else if node.is_dir() {
                folders.append_data(&mut header(&node, 0), &path, &[][..])?;
            } else if !(node.is_file() && fits_archive(&node)) {
                finish_entry(&mut script, &path, &node);
            }
            if script.len() >= SCRIPT_BYTES || folders.get_ref().len() as u64 >= ARCHIVE.1 {
                let full = std::mem::replace(&mut folders, tar::Builder::new(Vec::new()));
                self.extract(std::mem::take(&mut script), &full.into_inner()?)?;
            }
        }
        self.extract(script, &folders.into_inner()?)
    }
}

fn header(node: &Node, size: u64) -> Header {
    let (mut header, meta) = (Header::new_gnu(), &node.meta);
    header.set_entry_type(if node.is_dir() { EntryType::Directory } else { EntryType::Regular });
    header.set_size(size);
    header.set_mode(meta.mode.map_or(0o700, unix_permissions));
    header.set_uid(meta.uid.unwrap_or_default().into());
    header.set_gid(meta.gid.unwrap_or_default().into());
    header.set_mtime(seconds(meta).max(0) as u64);
    header
}

/// Creates a link or a special file, or gives a large file its size, and sets the metadata. The owner goes first, as
/// changing it clears setuid bits.
fn finish_entry(script: &mut Script, path: &Path, node: &Node) {
    let numbers = |device: &u64| format!("{} {}", rustix::fs::major(*device as _), rustix::fs::minor(*device as _));
    let meta = &node.meta;
    match &node.node_type {
        NodeType::File => script.text(&format!("\ntruncate -s {}", meta.size)).path(path),
        NodeType::Symlink { .. } => script.text("\nln -sfn --").word(node.node_type.to_link()).path(path),
        NodeType::Dev { device } => script.text("\nmknod").path(path).text(" b ").text(&numbers(device)),
        NodeType::Chardev { device } => script.text("\nmknod").path(path).text(" c ").text(&numbers(device)),
        NodeType::Fifo => script.text("\nmkfifo").path(path),
        NodeType::Dir | NodeType::Socket => return,
    };
    script.text(&format!("\nchown -h {}:{}", meta.uid.unwrap_or_default(), meta.gid.unwrap_or_default())).path(path);
    if let Some(mode) = meta.mode.filter(|_| !node.is_symlink()) {
        script.text(&format!("\nchmod {:o}", unix_permissions(mode))).path(path);
    }
    script.text(&format!("\ntouch -ch -d @{}", seconds(meta))).path(path);
}
