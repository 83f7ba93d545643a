//! Reads the trees and file contents of an open repository.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{DataId, Id, IndexedFullStatus, OpenStatus, TreeId};
use sha2::{Digest, Sha256};
use zstd::bulk::Decompressor;

use super::backend::Backend;
use super::cipher::Cipher;
use super::explain;
use super::stretches::{Piece, stretches};
use crate::threads::lock;

/// Restic's blobs of file content have at most 8 MiB. This bounds what a damaged index can make Ark allocate.
const MAX_BLOB_BYTES: u32 = 64 << 20;

pub(super) struct Contents {
    repository: rustic_core::Repository<IndexedFullStatus>,
    pub(super) backend: Backend,
    pub(super) cipher: Cipher,
    idle: Mutex<Vec<Opener>>,
}

/// What opening a blob takes. It is used again, as fresh memory costs more than decrypting into it.
#[derive(Default)]
struct Opener {
    zstd: Decompressor<'static>,
    stored: Vec<u8>,
    expanded: Vec<u8>,
}

impl Contents {
    pub(super) fn load(repository: rustic_core::Repository<OpenStatus>, backend: Backend) -> Result<Self> {
        let (cipher, repository) = (Cipher::new(repository.key())?, repository.to_indexed().map_err(explain)?);
        Ok(Self { repository, backend, cipher, idle: Mutex::default() })
    }

    pub(super) fn has(&self, kind: BlobType, id: Id) -> bool {
        match kind {
            BlobType::Tree => self.repository.get_index_entry(&TreeId::from(id)).is_ok(),
            BlobType::Data => self.repository.get_index_entry(&DataId::from(id)).is_ok(),
        }
    }

    pub(super) fn nodes(&self, tree: &TreeId) -> Result<Vec<Node>> {
        Ok(self.repository.get_tree(tree).map_err(explain)?.nodes)
    }

    /// Hands over each blob of a file with its offset, several at once and roughly in order. Gives the file's size.
    pub(super) fn each_blob(&self, file: &Node, take: impl Fn(u64, &[u8]) -> Result<()> + Sync) -> Result<u64> {
        let (mut size, mut pieces) = (0, Vec::new());
        for &id in file.content.iter().flatten() {
            let listed =
                self.repository.get_index_entry(&id).ok().with_context(|| format!("blob {id} is in no index"))?;
            let (place, length) = (listed.location, listed.data_length());
            ensure!(place.length.max(length) <= MAX_BLOB_BYTES, "blob {id} is too large");
            let (pack, start, stored, compressed) =
                (*listed.pack, place.offset, place.length, place.uncompressed_length.is_some());
            pieces.push(Piece { id: *id, pack, start, stored, compressed, offset: size, length });
            size += u64::from(length);
        }
        match &stretches(&mut pieces)[..] {
            [only] => self.read_stretch(only, &take)?,
            many => many.iter().par_bridge().try_for_each(|pieces| self.read_stretch(pieces, &take))?,
        }
        Ok(size)
    }

    /// `rustic_core` can read blobs too, but asks for each by itself, sets up zstd anew and copies the blob five times.
    fn read_stretch(&self, pieces: &[Piece], take: &impl Fn(u64, &[u8]) -> Result<()>) -> Result<()> {
        let Some((first, last)) = pieces.first().zip(pieces.last()) else { return Ok(()) };
        let length = last.start - first.start + last.stored;
        let mut stretch = self.backend.stretch(&first.pack, first.start, length).map_err(explain)?;
        let mut opener = lock(&self.idle).pop().unwrap_or_default();
        for uses in pieces.chunk_by(|one, next| one.id == next.id) {
            stretch.next_into(uses[0].stored as usize, &mut opener.stored).map_err(explain)?;
            let blob = opener.open(&self.cipher, &uses[0])?;
            uses.iter().try_for_each(|piece| take(piece.offset, blob))?;
        }
        lock(&self.idle).push(opener);
        Ok(())
    }

    fn each_file(&self, root: TreeId, mut visit: impl FnMut(Node) -> Result<()>) -> Result<()> {
        let mut folders = vec![(PathBuf::from("/"), root)];
        while let Some((path, tree)) = folders.pop() {
            let at = |path: &Path| format!("at {path:?}");
            for node in self.nodes(&tree).with_context(|| at(&path))?.into_iter().rev() {
                let path = path.join(node.name());
                match node.subtree {
                    Some(subtree) => folders.push((path, subtree)),
                    None => visit(node).with_context(|| at(&path))?,
                }
            }
        }
        Ok(())
    }

    /// The size of a snapshot's files. It reads every tree and no content.
    pub(super) fn size(&self, root: TreeId) -> Result<u64> {
        let mut size = 0_u64;
        self.each_file(root, |file| {
            size = size.saturating_add(file.meta.size);
            Ok(())
        })?;
        Ok(size)
    }

    /// Reads every blob of a snapshot once, and checks it against its hash.
    pub(super) fn verify(&self, root: TreeId) -> Result<()> {
        let mut seen = HashSet::new();
        self.each_file(root, |mut file| {
            file.content.iter_mut().for_each(|blobs| blobs.retain(|id| seen.insert(*id)));
            self.each_blob(&file, |_, _| Ok(())).map(drop)
        })
    }
}

impl Opener {
    /// Decrypts, expands and checks the blob in `stored`.
    fn open(&mut self, cipher: &Cipher, piece: &Piece) -> Result<&[u8]> {
        let (id, length) = (piece.id, piece.length as usize);
        let mut blob = cipher.open(&mut self.stored).with_context(|| format!("blob {id} is damaged"))?;
        if piece.compressed {
            self.expanded.clear();
            self.expanded.reserve(length);
            self.zstd.decompress_to_buffer(blob, &mut self.expanded).map_err(|error| anyhow!("blob {id}: {error}"))?;
            blob = &self.expanded;
        }
        let is_intact = blob.len() == length && Id::new(Sha256::digest(blob).into()) == id;
        ensure!(is_intact, "blob {id} does not match its checksum");
        Ok(blob)
    }
}
