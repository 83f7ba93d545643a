//! Reads the trees and file contents of an open repository.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{DataId, Id, IndexedFullStatus, OpenStatus, TreeId};
use sha2::{Digest, Sha256};

use super::explain;

pub(super) struct Contents(rustic_core::Repository<IndexedFullStatus>);

impl Contents {
    pub(super) fn load(repository: rustic_core::Repository<OpenStatus>) -> Result<Self> {
        repository.to_indexed().map(Self).map_err(explain)
    }

    pub(super) fn repository(&self) -> &rustic_core::Repository<IndexedFullStatus> {
        &self.0
    }

    pub(super) fn has(&self, kind: BlobType, id: Id) -> bool {
        match kind {
            BlobType::Tree => self.0.get_index_entry(&TreeId::from(id)).is_ok(),
            BlobType::Data => self.0.get_index_entry(&DataId::from(id)).is_ok(),
        }
    }

    pub(super) fn nodes(&self, tree: &TreeId) -> Result<Vec<Node>> {
        Ok(self.0.get_tree(tree).map_err(explain)?.nodes)
    }

    fn blob(&self, id: &DataId) -> Result<Bytes> {
        let blob = self.0.cat_blob(BlobType::Data, id.to_hex().as_str()).map_err(explain)?;
        ensure!(Id::new(Sha256::digest(&blob).into()) == **id, "blob {id} does not match its checksum");
        Ok(blob)
    }

    /// Hands over each blob of a file with its offset, several at once and roughly in order. Gives the file's size.
    pub(super) fn each_blob(&self, file: &Node, take: impl Fn(u64, &[u8]) -> Result<()> + Sync) -> Result<u64> {
        let (mut size, mut places) = (0, Vec::new());
        for id in file.content.iter().flatten() {
            let listed = self.0.get_index_entry(id).ok().with_context(|| format!("blob {id} is in no index"))?;
            places.push((id, size, listed.data_length()));
            size += u64::from(listed.data_length());
        }
        let fetch = |&(id, offset, length): &(&DataId, u64, u32)| {
            let blob = self.blob(id)?;
            ensure!(blob.len() == length as usize, "blob {id} is not as long as its index says");
            take(offset, &blob)
        };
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
