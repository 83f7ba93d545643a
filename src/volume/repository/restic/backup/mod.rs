//! Takes a snapshot of a volume. Every call blocks.
//!
//! `passes` goes over the volume until it has all of its files. `local` and `streamed` are the two ways to read it.
//! `device` saves a raw block volume.

mod device;
mod local;
mod merge;
mod moving_files;
mod parent;
mod passes;
mod saver;
mod single_file;
mod streamed;
mod unsaved;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};
use rustic_core::repofile::{SnapshotFile, SnapshotId};

use self::passes::Stored;
use super::blobs::index::Index;
use super::blobs::reader::Reader;
use super::format::files::{encode_file, id_of};
use super::format::tags;
use super::storage::backend::{Backend, FileType, hex};
use super::storage::key::Key;
use super::storage::latest;
use crate::store::SigningKey;
use crate::volume::repository::options::{BackupOptions, Mount};
use crate::volume::repository::progress::Progress;
use crate::volume::repository::results::NewSnapshot;
use crate::volume::repository::single_file::NewFile;

/// The same for every mover, so that restic groups a volume's snapshots whichever node they came from.
const HOST: &str = "ark";

/// The newest snapshot of the same volume, of those that `key` has signed. An attempt copies a volume twice only if the
/// first copy lacks files, so the second takes the parent of the first.
fn find_parent(reader: &Reader, options: &BackupOptions, key: Option<&SigningKey>) -> Result<Option<SnapshotFile>> {
    let serves = |old: &SnapshotFile| {
        old.hostname == HOST
            && old.paths.iter().eq([&options.identity])
            && key.is_none_or(|key| tags::is_signed_by(old, key))
    };
    let attempt = options.tags.get(tags::ATTEMPT_TAG).map(String::as_str);
    Ok(match latest::find(reader, &options.identity, serves)? {
        Some(first) if attempt.is_some() && tags::attempt(&first) == attempt => {
            first.parent.and_then(|id| reader.snapshot(&id).ok()).filter(serves)
        }
        latest => latest,
    })
}

/// What a snapshot builds on.
pub(crate) struct Base {
    reader: Reader,
    parent_id: Option<SnapshotId>,
    /// The parent, or else what was copied ahead, which is in no snapshot file.
    newest: Option<SnapshotFile>,
    uploaded: u64,
}

/// Copies ahead if that is asked for. What has not changed by the time of [`take`] is then not read again.
///
/// The index is loaded unless there is a `known` one.
pub(crate) fn prepare(
    (backend, repository_key, known): (Backend, Arc<Key>, Option<Index>),
    options: &BackupOptions,
    key: Option<&SigningKey>,
    progress: &Progress,
) -> Result<Base> {
    let find_parent = |reader: &Reader| find_parent(reader, options, key);
    let (reader, parent) = match known {
        Some(index) => {
            let reader = Reader::new(backend, repository_key, index);
            find_parent(&reader).map(|parent| (reader, parent))?
        }
        None => Reader::load_while(backend, repository_key, false, find_parent)?,
    };
    let parent_id = parent.as_ref().map(|parent| parent.id);
    let folder = match &options.mount {
        Mount::Local(folder) if options.copies_ahead && local::can_copy_ahead(folder) => folder,
        _ => return Ok(Base { reader, parent_id, newest: parent, uploaded: 0 }),
    };
    let mut ahead = begin(&options.identity, &options.tags);
    let Stored { reader, tree, uploaded } = local::copy(reader, folder, &mut ahead, parent, true, progress)?;
    ahead.tree = tree;
    tags::set_bytes(&mut ahead, progress.bytes().0);
    Ok(Base { reader, parent_id, newest: Some(ahead), uploaded })
}

/// Gives the index back, for the next backup.
pub(crate) fn take(
    Base { reader, parent_id, newest: parent, uploaded }: Base,
    options: &BackupOptions,
    key: Option<&SigningKey>,
    progress: &Progress,
) -> Result<(NewSnapshot, Index)> {
    let mut snapshot = begin(&options.identity, &options.tags);
    snapshot.parent = parent_id;
    progress.start_again();
    let stored = match &options.mount {
        Mount::Local(folder) => local::copy(reader, folder, &mut snapshot, parent, false, progress)?,
        Mount::Streamed(shell) => streamed::copy(reader, shell, &mut snapshot, parent, progress)?,
        Mount::Device(source) => {
            device::copy(reader, source, options.tags.contains_key(tags::SNAPSHOT_TIME), progress)?
        }
    };
    finish(snapshot, Stored { uploaded: uploaded + stored.uploaded, ..stored }, key, progress)
}

pub(crate) fn take_file(reader: Reader, file: NewFile, progress: &Progress) -> Result<NewSnapshot> {
    let snapshot = begin(&file.identity, &file.tags);
    Ok(finish(snapshot, single_file::copy(reader, &file.name, file.content, progress)?, None, progress)?.0)
}

fn begin(identity: &str, tags: &BTreeMap<String, String>) -> SnapshotFile {
    let mut snapshot = SnapshotFile {
        time: Timestamp::now().to_zoned(TimeZone::UTC),
        hostname: HOST.to_owned(),
        program_version: format!("ark {}", crate::VERSION),
        ..SnapshotFile::default()
    };
    snapshot.paths.add(identity.to_owned());
    tags.iter().for_each(|(key, value)| snapshot.tags.add(format!("{key}={value}")));
    snapshot
}

fn finish(
    mut snapshot: SnapshotFile,
    stored: Stored,
    key: Option<&SigningKey>,
    progress: &Progress,
) -> Result<(NewSnapshot, Index)> {
    let (Stored { reader, tree, uploaded }, (bytes, _)) = (stored, progress.bytes());
    progress.set_total(bytes);
    snapshot.tree = tree;
    tags::set_bytes(&mut snapshot, bytes);
    if let Some(key) = key {
        tags::sign(&mut snapshot, key)?;
    }
    let file = encode_file(&reader.key.cipher, &snapshot)?;
    let id = id_of(&file);
    let record = || snapshot.paths.iter().for_each(|identity| latest::record(&reader, identity, &id));
    rayon::join(record, || reader.backend.put(FileType::Snapshot, &id, file)).1?;
    Ok((NewSnapshot { id: hex(&id), uploaded }, reader.index))
}
