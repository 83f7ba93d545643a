//! Reads the trees and file contents of an open repository.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::BytesMut;
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{DataId, FileType, Id, IndexedFullStatus, OpenStatus, ReadBackend, TreeId};
use sha2::{Digest, Sha256};
use zstd::bulk::Decompressor;

use super::backend::Backend;
use super::cipher::Cipher;
use super::explain;
use crate::threads::lock;

/// Restic's blobs of file content have at most 8 MiB. This bounds what a damaged index can make Ark allocate.
const MAX_BLOB_BYTES: u32 = 64 << 20;

pub(super) struct Contents {
    repository: rustic_core::Repository<IndexedFullStatus>,
    pub(super) backend: Backend,
    pub(super) cipher: Cipher,
    decompressors: Mutex<Vec<Decompressor<'static>>>,
}

impl Contents {
    pub(super) fn load(repository: rustic_core::Repository<OpenStatus>, backend: Backend) -> Result<Self> {
        let (cipher, repository) = (Cipher::new(repository.key())?, repository.to_indexed().map_err(explain)?);
        Ok(Self { repository, backend, cipher, decompressors: Mutex::default() })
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

    /// `rustic_core` can read a blob too, but sets up zstd anew and copies the blob five times.
    fn with_blob(&self, id: &DataId, take: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let listed = self.repository.get_index_entry(id).map_err(explain)?;
        let (place, length) = (listed.location, listed.data_length());
        ensure!(place.length.max(length) <= MAX_BLOB_BYTES, "blob {id} is too large");
        let stored = self.backend.read_partial(FileType::Pack, &listed.pack, false, place.offset, place.length);
        let mut stored = BytesMut::from(stored.map_err(explain)?);
        let mut blob = self.cipher.open(&mut stored).with_context(|| format!("blob {id} is damaged"))?;
        let expanded;
        if place.uncompressed_length.is_some() {
            let idle = lock(&self.decompressors).pop();
            let mut decompressor = idle.map_or_else(Decompressor::new, Ok)?;
            expanded = decompressor.decompress(blob, length as usize).map_err(|error| anyhow!("blob {id}: {error}"))?;
            lock(&self.decompressors).push(decompressor);
            blob = &expanded;
        }
        let is_intact = blob.len() == length as usize && Id::new(Sha256::digest(blob).into()) == **id;
        ensure!(is_intact, "blob {id} does not match its checksum");
        take(blob)
    }

    /// Hands over each blob of a file with its offset, several at once and roughly in order. Gives the file's size.
    pub(super) fn each_blob(&self, file: &Node, take: impl Fn(u64, &[u8]) -> Result<()> + Sync) -> Result<u64> {
        let (mut size, mut places) = (0, Vec::new());
        for id in file.content.iter().flatten() {
            let listed =
                self.repository.get_index_entry(id).ok().with_context(|| format!("blob {id} is in no index"))?;
            places.push((id, size));
            size += u64::from(listed.data_length());
        }
        let fetch = |&(id, offset): &(&DataId, u64)| self.with_blob(id, |blob| take(offset, blob));
        match places.len() {
            0 | 1 => places.iter().try_for_each(fetch)?,
            _ => places.iter().par_bridge().try_for_each(fetch)?,
        }
        Ok(size)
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
