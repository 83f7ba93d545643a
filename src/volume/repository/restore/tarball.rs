//! Writes a folder of a snapshot as a tar archive. Every call blocks.
//!
//! As in a download, it holds no owner, setuid bit, attribute or device. An entry that cannot be read ends it with an error.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use tar::{EntryType, Header};

use crate::volume::repository::entry::{Entry, Kind};
use crate::volume::repository::snapshot::{Snapshot, Walk, read_window, windows, with_true_size};

/// The first bytes of this many files are fetched at once.
const BATCH: usize = 128;

/// Each path in the archive starts with `name`.
pub(crate) fn write(snapshot: &dyn Snapshot, folder: &Entry, name: &Path, to: impl Write) -> Result<()> {
    let mut entries = Walk::under(snapshot, folder, &[])?.chain([(PathBuf::new(), Ok(folder.clone()))]).peekable();
    let mut archive = tar::Builder::new(to);
    while entries.peek().is_some() {
        let begin = |(path, entry): (PathBuf, Result<Entry>)| {
            let begun = entry.and_then(|entry| begin(snapshot, entry));
            Ok((name.join(&path), begun.with_context(|| format!("cannot read {path:?}"))?))
        };
        let batch: Vec<_> =
            Vec::from_iter(entries.by_ref().take(BATCH)).into_par_iter().map(begin).collect::<Result<_>>()?;
        for (path, (entry, start)) in batch {
            append(&mut archive, snapshot, &path, &entry, start).with_context(|| format!("cannot add {path:?}"))?;
        }
    }
    Ok(archive.into_inner()?.flush()?)
}

/// Gives a file its true size, and reads the first of its [`windows`].
fn begin(snapshot: &dyn Snapshot, entry: Entry) -> Result<(Entry, Vec<u8>)> {
    let entry = if entry.kind == Kind::File { with_true_size(snapshot, entry)? } else { Entry { size: 0, ..entry } };
    let start = windows(entry.size).next().map(|range| read_window(snapshot, &entry, range)).transpose()?;
    Ok((entry, start.unwrap_or_default()))
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    snapshot: &dyn Snapshot,
    path: &Path,
    entry: &Entry,
    start: Vec<u8>,
) -> Result<()> {
    let (kind, at_least) = match &entry.kind {
        Kind::File => (EntryType::Regular, 0o400),
        Kind::Folder => (EntryType::Directory, 0o700),
        Kind::Symlink(_) => (EntryType::Symlink, 0o777),
        _ => return Ok(()),
    };
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(entry.size);
    header.set_mode((entry.meta.permissions.unwrap_or(0o644) & 0o755) | at_least);
    header.set_mtime(entry.meta.modified.map_or(0, |time| time.as_second().max(0).unsigned_abs()));
    if let Kind::Symlink(target) = &entry.kind {
        return Ok(archive.append_link(&mut header, path, target)?);
    }
    // This writes the header alone, so that the content can follow piece by piece.
    archive.append_data(&mut header, path, io::empty())?;
    let to = archive.get_mut();
    to.write_all(&start)?;
    for range in windows(entry.size).skip(1) {
        to.write_all(&read_window(snapshot, entry, range)?)?;
    }
    Ok(to.write_all(&[0; 512][..(entry.size.next_multiple_of(512) - entry.size) as usize])?)
}
