//! Lists and reads a restic snapshot. Every call blocks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use rustic_core::repofile::{BlobType, Node, NodeType};
use rustic_core::{DataId, TreeId};
use tokio_util::sync::CancellationToken;

use super::blobs::reader::Reader;
use super::format::chunker::MAX_BYTES;
use super::format::node::file_metadata;
use super::format::tags;
use super::storage::backend::Backend;
use super::storage::key::Key;
use crate::volume::repository::entry::{Entry, HardLink, Kind};
use crate::volume::repository::snapshot::{Entries, Sink, Snapshot, WHOLE_FILE, first_named};

pub(crate) struct ResticSnapshot {
    reader: Reader,
    root: Entry,
    size: Option<u64>,
    read_only: bool,
}

/// The content of a file's entry. That of a folder's is its `TreeId`.
struct Blobs {
    ids: Vec<DataId>,
    /// Where each starts, and last the file's size. They are worked out once, however many ranges are read.
    offsets: OnceLock<Vec<u64>>,
}

impl ResticSnapshot {
    pub fn open(backend: Backend, key: Arc<Key>, id: &str, read_only: bool) -> Result<Self> {
        let (reader, file) = Reader::load_while(backend, key, true, |reader| reader.find_snapshot(id))?;
        let top = Node { node_type: NodeType::Dir, subtree: Some(file.tree), ..Node::default() };
        let root = Entry { meta: tags::top_folder(&file).unwrap_or_default(), ..entry_of(top) };
        Ok(Self { reader, root, size: tags::bytes(&file), read_only })
    }

    fn offsets<'a>(&self, blobs: &'a Blobs) -> Result<&'a [u64]> {
        if let Some(offsets) = blobs.offsets.get() {
            return Ok(offsets);
        }
        let (mut offsets, mut end) = (vec![0], 0);
        for id in &blobs.ids {
            end += self.reader.length_of(*id)?;
            offsets.push(end);
        }
        Ok(blobs.offsets.get_or_init(|| offsets))
    }
}

impl Snapshot for ResticSnapshot {
    fn root(&self) -> &Entry {
        &self.root
    }

    fn size(&self) -> Option<u64> {
        self.size
    }

    fn has_small_pieces(&self) -> bool {
        self.reader.index.entries(BlobType::Data).iter().all(|blob| blob.content_length() as usize <= MAX_BYTES)
    }

    fn list(&self, folder: &Entry) -> Result<Entries> {
        let tree = folder.content.downcast_ref::<TreeId>().context("the snapshot lacks its entries")?;
        Ok(Box::new(self.reader.nodes(tree)?.map(|node| node.map(entry_of))))
    }

    fn find(&self, folder: &Entry, name: &OsStr) -> Result<Option<Entry>> {
        let tree = folder.content.downcast_ref::<TreeId>().context("the snapshot lacks its entries")?;
        match self.reader.search(tree, name)? {
            Some(node) => Ok(Some(entry_of(node))),
            None => first_named(self.list(folder)?, name),
        }
    }

    fn read(&self, file: &Entry, range: Range<u64>, sink: Sink) -> Result<u64> {
        let blobs = file.content.downcast_ref::<Blobs>().context("it is not a file")?;
        if range == WHOLE_FILE {
            return self.reader.each_blob(&blobs.ids, sink);
        }
        let (offsets, count) = (self.offsets(blobs)?, blobs.ids.len());
        let first = offsets[1..].partition_point(|end| *end <= range.start);
        let end = offsets[..count].partition_point(|start| *start < range.end).max(first);
        self.reader.each_blob(&blobs.ids[first..end], |offset, blob| {
            let start = offsets[first] + offset;
            let within = |position: u64| position.saturating_sub(start).min(blob.len() as u64) as usize;
            sink(start.max(range.start), blob.get(within(range.start)..within(range.end)).unwrap_or_default())
        })?;
        Ok(offsets[count])
    }

    fn record_damage(&self) -> bool {
        record_damage(&self.reader, self.read_only)
    }

    fn stop(&self) -> &CancellationToken {
        &self.reader.backend.stop
    }
}

fn entry_of(node: Node) -> Entry {
    let kind = match &node.node_type {
        NodeType::File => Kind::File,
        NodeType::Dir => Kind::Folder,
        NodeType::Symlink { .. } => Kind::Symlink(node.node_type.to_link().to_owned()),
        NodeType::Dev { device } => Kind::BlockDevice(*device),
        NodeType::Chardev { device } => Kind::CharacterDevice(*device),
        NodeType::Fifo => Kind::Fifo,
        NodeType::Socket => Kind::Socket,
    };
    let hard_link = (node.meta.links > 1 && node.meta.inode != 0 && !node.is_dir()).then(|| {
        let mut content = DefaultHasher::new();
        (&node.content, node.node_type.to_string()).hash(&mut content);
        HardLink { device: node.meta.device_id, inode: node.meta.inode, content_hash: content.finish() }
    });
    Entry {
        name: node.name().into_owned(),
        size: node.meta.size,
        hard_link,
        content: match node.subtree.filter(|_| kind == Kind::Folder) {
            Some(tree) => Arc::new(tree),
            None => Arc::new(Blobs { ids: node.content.unwrap_or_default(), offsets: OnceLock::new() }),
        },
        meta: file_metadata(node.meta),
        kind,
    }
}

/// Reads each blob of a snapshot once, which checks it against its hash. An error names the path that it was met at.
pub(crate) fn verify(reader: &Reader, id: &str) -> Result<()> {
    let at = |path: &Path| format!("at {path:?}");
    let (mut folders, mut read) = (vec![(PathBuf::from("/"), reader.find_snapshot(id)?.tree)], HashSet::new());
    while let Some((folder, tree)) = folders.pop() {
        for node in reader.nodes(&tree).with_context(|| at(&folder))? {
            let node = node.with_context(|| at(&folder))?;
            let path = folder.join(node.name());
            let unread: Vec<_> = node.content.into_iter().flatten().filter(|id| read.insert(*id)).collect();
            reader.each_blob(&unread, |_, _| Ok(())).with_context(|| at(&path))?;
            folders.extend(node.subtree.map(|subtree| (path, subtree)));
        }
    }
    Ok(())
}

/// Records the packs that turned out corrupt, and says whether the repository has any damage. A store that takes no
/// writes must not hide what was found.
pub(crate) fn record_damage(reader: &Reader, read_only: bool) -> bool {
    if !read_only && let Err(error) = reader.record_corrupt_packs() {
        tracing::warn!("cannot record which packs are corrupt: {error:#}");
    }
    !reader.index.faults().is_empty()
}
