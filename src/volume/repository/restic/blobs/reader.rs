//! Reads the snapshots, trees and file contents of an open repository. Every call blocks.

use std::ffi::OsStr;
use std::io::{self, Cursor, Read};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail, ensure};
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node, SnapshotFile};
use rustic_core::{DataId, Id, TreeId};
use sha2::{Digest, Sha256};
use zstd::bulk::Decompressor;

use super::index::{Entry, Index};
use super::ranges::{Piece, ranges};
use crate::store::Damage;
use crate::threads::lock;
use crate::volume::repository::restic::format::cipher::{Cipher, MARGIN};
use crate::volume::repository::restic::format::files::{decode_file, id_of};
use crate::volume::repository::restic::format::tree::{self, Nodes};
use crate::volume::repository::restic::storage::backend::{Backend, FileType};
use crate::volume::repository::restic::storage::key::Key;
use crate::volume::repository::restic::storage::snapshot_files::check_snapshot_id;

/// A longer blob is never expanded in memory. Only the tree of a large folder is: file contents have at most 8 MiB.
const MAX_EXPANDED_BYTES: u32 = 16 << 20;

pub(crate) struct Reader {
    pub backend: Backend,
    pub key: Arc<Key>,
    pub index: Index,
    idle: Mutex<Vec<Opener>>,
}

/// What opening a blob takes. It is used again, as fresh memory costs more than decrypting into it.
#[derive(Default)]
pub(crate) struct Opener {
    zstd: Decompressor<'static>,
    pub stored: Vec<u8>,
    expanded: Vec<u8>,
}

impl Reader {
    /// For `unlisted`, see [`Index::load`].
    pub fn load(backend: Backend, key: Arc<Key>, unlisted: bool) -> Result<Self> {
        let index = Index::load(&backend, &key.cipher, unlisted)?;
        Ok(Self::new(backend, key, index))
    }

    /// The same, and meanwhile runs `read`, which can read snapshot files but no blob.
    pub fn load_while<T: Send>(
        backend: Backend,
        key: Arc<Key>,
        unlisted: bool,
        read: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<(Self, T)> {
        let early = Self::new(backend.clone(), key.clone(), Index::default());
        let (reader, read) = rayon::join(|| Self::load(backend, key, unlisted), || read(&early));
        Ok((reader?, read?))
    }

    pub fn new(backend: Backend, key: Arc<Key>, index: Index) -> Self {
        Self { backend, key, index, idle: Mutex::default() }
    }

    pub fn snapshot(&self, id: &Id) -> Result<SnapshotFile> {
        let read = || anyhow::Ok(decode_file(&self.key.cipher, id, self.backend.get(FileType::Snapshot, id)?.into()));
        // The first fault may be the connection's.
        let decoded: Option<SnapshotFile> = read()?.map_or_else(read, |whole| Ok(Some(whole)))?;
        let snapshot = decoded.ok_or_else(|| Damage(format!("snapshot file {id} is corrupt")))?;
        Ok(SnapshotFile { id: (*id).into(), ..snapshot })
    }

    /// Velero recorded only the first eight digits of an ID.
    pub fn find_snapshot(&self, id: &str) -> Result<SnapshotFile> {
        check_snapshot_id(id)?;
        if let Ok(id) = id.parse() {
            return self.snapshot(&id);
        }
        let mut all = self.backend.list(FileType::Snapshot)?.into_keys();
        let mut next = || all.find(|other| other.to_hex().as_str().starts_with(id));
        match (next(), next()) {
            (Some(only), None) => self.snapshot(&only),
            (None, _) => bail!(Damage(format!("snapshot {id} is missing"))),
            _ => bail!("several snapshots start with {id}"),
        }
    }

    /// The best copy of a blob, unless not even that one is in the store.
    fn locate(&self, kind: BlobType, id: Id) -> Result<&Entry> {
        let (_, best) = self.index.best(kind, id).ok_or_else(|| in_no_pack(id))?;
        let mut copies = std::iter::once(best).chain(self.index.copies(kind, id).map(|(_, entry)| entry));
        copies.find(|entry| self.is_stored(entry)).ok_or_else(|| self.damage(best))
    }

    fn is_stored(&self, entry: &Entry) -> bool {
        self.index.pack(entry).size.is_some_and(|size| u64::from(entry.offset) + u64::from(entry.length) <= size)
    }

    fn damage(&self, entry: &Entry) -> anyhow::Error {
        anyhow!(Damage(self.index.pack(entry).fault().unwrap_or_else(|| format!("blob {} is corrupt", entry.id))))
    }

    /// Reads one blob into `opener`, and gives the copy that it came from.
    pub fn read_blob(&self, kind: BlobType, id: Id, opener: &mut Opener) -> Result<Entry> {
        let entry = self.locate(kind, id)?;
        let mut stream = self.backend.stream(&self.index.pack(entry).id, entry.offset, entry.length)?;
        stream.next_into(entry.length as usize, &mut opener.stored)?;
        self.open(kind, entry, opener)
    }

    /// Opens what was read for `entry`. If that fails it reads each copy afresh, as the fault may have been the
    /// connection's, and notes the packs that are corrupt.
    fn open(&self, kind: BlobType, entry: &Entry, opener: &mut Opener) -> Result<Entry> {
        if opener.open(&self.key.cipher, entry) {
            return Ok(*entry);
        }
        let others = self.index.copies(kind, entry.id).map(|(_, copy)| copy).filter(|copy| *copy != entry);
        for copy in std::iter::once(entry).chain(others).filter(|copy| self.is_stored(copy)) {
            let pack = self.index.pack(copy);
            opener.stored = self.backend.get_range(&pack.id, copy.offset.into(), copy.length.into())?.into();
            if opener.open(&self.key.cipher, copy) {
                return Ok(*copy);
            }
            pack.set_corrupt(true);
        }
        Err(self.damage(entry))
    }

    /// The entries of a folder. The tree has been checked against its hash by the time this returns.
    pub fn nodes(&self, tree: &TreeId) -> Result<Nodes> {
        let mut opener = lock(&self.idle).pop().unwrap_or_default();
        let entry = self.read_blob(BlobType::Tree, **tree, &mut opener)?;
        if entry.content_length() > MAX_EXPANDED_BYTES {
            return Nodes::stream(opener.into_reader(&entry)?);
        }
        let nodes = Nodes::parse(opener.content(&entry));
        lock(&self.idle).push(opener);
        nodes
    }

    /// One entry of a folder, without parsing the others. For what `None` means, see [`tree::search`].
    pub fn search(&self, tree: &TreeId, name: &OsStr) -> Result<Option<Node>> {
        let mut opener = Opener::default();
        let entry = self.read_blob(BlobType::Tree, **tree, &mut opener)?;
        tree::search(opener.into_reader(&entry)?, name)
    }

    /// The entries of a folder, or `None` if its tree is damaged.
    pub fn whole_tree(&self, tree: TreeId) -> Result<Option<(TreeId, Nodes)>> {
        match self.nodes(&tree) {
            Err(error) if error.is::<Damage>() => Ok(None),
            nodes => Ok(Some((tree, nodes?))),
        }
    }

    /// The size of what a blob of a file holds.
    pub fn length_of(&self, blob: DataId) -> Result<u64> {
        Ok(self.locate(BlobType::Data, *blob)?.content_length().into())
    }

    /// Hands over each of a run of blobs with its offset in the run, several at once and roughly in order. Gives the
    /// size of the run.
    pub fn each_blob(&self, blobs: &[DataId], take: impl Fn(u64, &[u8]) -> Result<()> + Sync) -> Result<u64> {
        let (mut size, mut pieces) = (0, Vec::new());
        for id in blobs {
            let entry = *self.locate(BlobType::Data, **id)?;
            ensure!(entry.content_length() <= MAX_EXPANDED_BYTES, "blob {id} is too large");
            pieces.push(Piece { entry, offset: size });
            size += u64::from(entry.content_length());
        }
        match &ranges(&mut pieces)[..] {
            [only] => self.read_range(only, &take)?,
            many => many.iter().par_bridge().try_for_each(|pieces| self.read_range(pieces, &take))?,
        }
        Ok(size)
    }

    fn read_range(&self, pieces: &[Piece], take: &impl Fn(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (Some(Piece { entry: first, .. }), Some(Piece { entry: last, .. })) = (pieces.first(), pieces.last())
        else {
            return Ok(());
        };
        let length = last.offset - first.offset + last.length;
        let mut stream = self.backend.stream(&self.index.pack(first).id, first.offset, length)?;
        let mut opener = lock(&self.idle).pop().unwrap_or_default();
        for uses in pieces.chunk_by(|one, next| one.entry.id == next.entry.id) {
            stream.next_into(uses[0].entry.length as usize, &mut opener.stored)?;
            let entry = self.open(BlobType::Data, &uses[0].entry, &mut opener)?;
            uses.iter().try_for_each(|piece| take(piece.offset, opener.content(&entry)))?;
        }
        lock(&self.idle).push(opener);
        Ok(())
    }

    /// Brings the repository's record of corrupt packs up to date with what this process has read.
    pub fn record_corrupt_packs(&self) -> Result<()> {
        for pack in &self.index.packs {
            match (pack.recorded, pack.is_corrupt()) {
                (false, true) => self.backend.put(FileType::CorruptPack, &pack.id, Vec::new())?,
                (true, false) => self.backend.delete(FileType::CorruptPack, &pack.id)?,
                _ => {}
            }
        }
        Ok(())
    }
}

pub(crate) fn in_no_pack(blob: Id) -> Damage {
    Damage(format!("blob {blob} is in no pack"))
}

impl Opener {
    /// Decrypts and expands the blob in `stored`, and says whether it is the one that was written.
    pub fn open(&mut self, cipher: &Cipher, entry: &Entry) -> bool {
        let Some(plain) = cipher.open(&mut self.stored) else { return false };
        let Some(length) = entry.uncompressed_length else { return id_of(plain) == entry.id };
        self.expanded.clear();
        if length.get() > MAX_EXPANDED_BYTES {
            return hash_expanded(plain, length.get()).is_ok_and(|id| id == entry.id);
        }
        self.expanded.reserve(length.get() as usize);
        let expanded = self.zstd.decompress_to_buffer(plain, &mut self.expanded);
        expanded.is_ok_and(|bytes| bytes == length.get() as usize) && id_of(&self.expanded) == entry.id
    }

    /// The blob that was opened, decrypted and still compressed.
    pub fn plain(&self) -> &[u8] {
        &self.stored[MARGIN..self.stored.len() - MARGIN]
    }

    fn content(&self, entry: &Entry) -> &[u8] {
        if entry.uncompressed_length.is_some() { &self.expanded } else { self.plain() }
    }

    fn into_reader(self, entry: &Entry) -> Result<Box<dyn Read + Send>> {
        let length = self.plain().len() as u64;
        let mut stored = Cursor::new(self.stored);
        stored.set_position(MARGIN as u64);
        Ok(match entry.uncompressed_length {
            Some(_) => Box::new(zstd::Decoder::with_buffer(stored.take(length))?),
            None => Box::new(stored.take(length)),
        })
    }
}

fn hash_expanded(compressed: &[u8], length: u32) -> io::Result<Id> {
    let mut content = zstd::Decoder::with_buffer(compressed)?.take(u64::from(length) + 1);
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 128 << 10]);
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(Id::new(hasher.finalize().into()))
}
