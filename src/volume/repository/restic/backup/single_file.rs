//! Stores a stream as the only file of a snapshot, as `restic backup --stdin` does. Every call blocks.

use anyhow::Result;
use jiff::Timestamp;
use rayon::prelude::*;
use rustic_core::repofile::{Metadata, Node, NodeType};

use super::passes::Stored;
use super::saver::Saver;
use crate::volume::repository::progress::Progress;
use crate::volume::repository::restic::blobs::reader::Reader;
use crate::volume::repository::restic::format::chunker::cut;
use crate::volume::repository::restic::format::tree::TreeWriter;
use crate::volume::repository::single_file::Pieces;

pub(super) fn copy(reader: Reader, name: &str, content: Pieces, progress: &Progress) -> Result<Stored> {
    let saver = Saver::new(&reader, progress, None);
    let save = |blob: std::io::Result<(u64, Vec<u8>)>| {
        let (offset, bytes) = blob?;
        saver.check()?;
        progress.add_bytes(bytes.len() as u64);
        Ok((offset, saver.save_blob(bytes)?))
    };
    let mut blobs =
        cut(content, u64::MAX, reader.key.chunker_seed).par_bridge().map(save).collect::<Result<Vec<_>>>()?;
    blobs.sort_unstable_by_key(|(offset, _)| *offset);

    let (now, (size, _)) = (Some(Timestamp::now()), progress.bytes());
    let meta = Metadata { mode: Some(0o600), mtime: now, atime: now, ctime: now, size, ..Metadata::default() };
    let content = Some(blobs.into_iter().map(|(_, id)| id.into()).collect());
    let mut tree = TreeWriter::default();
    tree.append(&Node { content, ..Node::new_node(name.as_ref(), NodeType::File, meta) })?;
    let (tree, uploaded) = (saver.save_tree(tree, None)?, saver.finish()?);
    progress.note_damage(!reader.index.faults().is_empty());
    Ok(Stored { reader, tree, uploaded })
}
