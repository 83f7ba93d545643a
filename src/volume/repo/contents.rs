//! Reads the trees and file contents of an open repository.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use rustic_core::repofile::{BlobType, Node};
use rustic_core::{DataId, IndexedFullStatus, TreeId};
use sha2::{Digest, Sha256};

use super::explain;

/// Blobs of one file fetched at once, to hide the store's latency.
const BLOBS_IN_FLIGHT: usize = 4;

pub(super) struct Contents(pub(super) rustic_core::Repository<IndexedFullStatus>);

impl Contents {
    pub(super) fn nodes(&self, tree: &TreeId) -> Result<Vec<Node>> {
        Ok(self.0.get_tree(tree).map_err(explain)?.nodes)
    }

    fn blob(&self, id: &DataId) -> Result<Bytes> {
        let hex = id.to_hex();
        let blob = self.0.cat_blob(BlobType::Data, hex.as_str()).map_err(explain)?;
        ensure!(hex::encode(Sha256::digest(&blob)) == hex.as_str(), "blob {id} does not match its checksum");
        Ok(blob)
    }

    /// Hands over a file's content in order.
    pub(super) fn each_blob(&self, file: &Node, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        for batch in file.content.as_deref().unwrap_or_default().chunks(BLOBS_IN_FLIGHT) {
            if let [only] = batch {
                take(&self.blob(only)?)?;
                continue;
            }
            std::thread::scope(|scope| {
                let fetches: Vec<_> = batch.iter().map(|id| scope.spawn(|| self.blob(id))).collect();
                fetches.into_iter().try_for_each(|fetch| take(&fetch.join().map_err(|_| anyhow!("a read crashed"))??))
            })?;
        }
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
            self.each_blob(&file, |_| Ok(()))
        })
    }
}
