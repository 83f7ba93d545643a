//! Lists and reads a Kopia snapshot. Every call blocks.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::contents::Contents;
use super::directory::{Directory, MAX_PATH_BYTES, Record, RecordKind};
use super::id::ObjectId;
use super::manifest::Manifests;
use super::object::{self, Pieces};
use crate::store::Damage;
use crate::volume::repository::entry::{Entry, Kind};
use crate::volume::repository::shell::device::IMAGE;
use crate::volume::repository::snapshot::{Entries, Sink, Snapshot, WHOLE_FILE, Walk};

/// Kopia opens files by their whole paths, so it saves nothing deeper. This also ends a folder that contains itself.
const MAX_DEPTH: usize = MAX_PATH_BYTES / 2;

pub(super) struct KopiaSnapshot {
    contents: Arc<Contents>,
    root: Entry,
    size: u64,
}

enum Content {
    Folder {
        object: ObjectId,
        depth: usize,
    },
    /// Its pieces are looked up once, however many ranges are read.
    File {
        object: ObjectId,
        pieces: OnceLock<Pieces>,
    },
    Link,
    /// Listed as a file that fails when it is read, so that a restore names it and goes on with the others.
    Damaged(String),
}

impl KopiaSnapshot {
    pub fn open(contents: &Arc<Contents>, manifests: &Manifests, id: &str) -> Result<Self> {
        let (root, size) = manifests.root(contents, id)?;
        Ok(Self { root: entry_of(contents, root, 0)?, size, contents: contents.clone() })
    }

    /// Reads all of it, which authenticates every byte. An error names the path that it was met at.
    pub fn verify(&self) -> Result<()> {
        Walk::new(self, &[])?.par_bridge().try_for_each(|(path, entry)| {
            let read = entry.and_then(|entry| match entry.kind {
                Kind::File => self.read(&entry, WHOLE_FILE, &|_, _| Ok(())).map(drop),
                _ => Ok(()),
            });
            read.with_context(|| format!("at {:?}", Path::new("/").join(path)))
        })
    }

    fn entries(&self, folder: &Entry, reorder: impl FnOnce(&mut [Record])) -> Result<Entries> {
        let Some(&Content::Folder { object, depth }) = folder.content.downcast_ref() else {
            bail!("it is not a folder")
        };
        ensure!(depth < MAX_DEPTH, Damage(format!("it lies more than {MAX_DEPTH} folders deep")));
        let Directory(mut records) = object::parse(&self.contents, object)?;
        // Velero saves a block device as one file, whose name is the device's whole path.
        if let (0, [only]) = (depth, &mut records[..])
            && only.kind == RecordKind::File
            && only.name.starts_with('/')
        {
            only.name = IMAGE.into();
        }
        reorder(&mut records);
        let contents = self.contents.clone();
        Ok(Box::new(records.into_iter().map(move |record| entry_of(&contents, &record, depth + 1))))
    }
}

impl Snapshot for KopiaSnapshot {
    fn root(&self) -> &Entry {
        &self.root
    }

    fn size(&self) -> Option<u64> {
        Some(self.size)
    }

    fn list(&self, folder: &Entry) -> Result<Entries> {
        self.entries(folder, |_| {})
    }

    /// Kopia stores a folder's entries in the order that the file system lists them, which is as good as random.
    fn list_as_stored(&self, folder: &Entry) -> Result<Entries> {
        let place = |record: &Record| {
            let location = self.contents.index.find(record.object.content);
            (record.kind != RecordKind::File, location.map(|(location, _)| (location.pack, location.offset)))
        };
        self.entries(folder, |records| records.sort_by_cached_key(place))
    }

    fn read(&self, file: &Entry, range: Range<u64>, sink: Sink) -> Result<u64> {
        let pieces = match file.content.downcast_ref() {
            Some(Content::File { object, pieces }) => match pieces.get() {
                Some(pieces) => pieces,
                None => {
                    let found = Pieces::of(&self.contents, *object, file.size)?;
                    pieces.get_or_init(|| found)
                }
            },
            Some(Content::Damaged(damage)) => bail!(Damage(damage.clone())),
            _ => bail!("it is not a file"),
        };
        pieces.read(&self.contents, &range, sink)?;
        Ok(pieces.size)
    }

    fn record_damage(&self) -> bool {
        self.contents.index_damage.is_some()
    }

    fn stop(&self) -> &CancellationToken {
        &self.contents.blobs.stop
    }
}

fn entry_of(contents: &Contents, record: &Record, depth: usize) -> Result<Entry> {
    let object = record.object;
    let damaged = |damage: &str| (Kind::File, 0, Content::Damaged(damage.to_owned()));
    let (kind, size, content) = match record.kind {
        RecordKind::Directory => (Kind::Folder, 0, Content::Folder { object, depth }),
        RecordKind::File => (Kind::File, record.size, Content::File { object, pieces: OnceLock::new() }),
        RecordKind::Symlink => match link_target(contents, object) {
            Err(error) if error.is::<Damage>() => damaged(&error.to_string()),
            target => (Kind::Symlink(target?), 0, Content::Link),
        },
        RecordKind::Ambiguous => damaged("Kopia saved several entries under this name; theirs were not UTF-8"),
        RecordKind::Unknown => damaged("the snapshot gives it a type that Ark does not know"),
    };
    let (name, meta) = (record.name.as_ref().into(), record.metadata());
    Ok(Entry { name, kind, size, meta, hard_link: None, content: Arc::new(content) })
}

fn link_target(contents: &Contents, object: ObjectId) -> Result<PathBuf> {
    let target = object::read_direct(contents, object)?;
    ensure!(target.len() <= MAX_PATH_BYTES && !target.contains(&0), Damage("its target is not a path".to_owned()));
    Ok(OsStr::from_bytes(&target).into())
}
