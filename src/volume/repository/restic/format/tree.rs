//! A folder's entries as one blob of JSON. A large one is only ever in memory compressed, at a sixth of its size.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use rustic_core::Id;
use rustic_core::repofile::Node;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::files::QUICK_ZSTD_LEVEL;
use super::json::{read_node, write_node};

pub(crate) const START: &[u8] = br#"{"nodes":["#;
/// A tree that has grown past this is compressed as it is written.
const BUFFER_BYTES: usize = 1 << 20;
const MALFORMED: &str = "a folder's list of entries is malformed";

/// A tree's entries, in the order of their names.
pub(crate) struct Nodes(Box<dyn Iterator<Item = Result<Node>> + Send>);

impl Nodes {
    pub fn none() -> Self {
        Self(Box::new(std::iter::empty()))
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Entry(#[serde(deserialize_with = "read_node")] Node);
        #[derive(Deserialize)]
        struct Entries {
            #[serde(deserialize_with = "Option::deserialize")]
            nodes: Option<Vec<Entry>>,
        }
        // Checking all of the text at once is quicker than string by string.
        let tree: Entries = serde_json::from_str(str::from_utf8(json).context(MALFORMED)?).context(MALFORMED)?;
        Ok(Self(Box::new(tree.nodes.into_iter().flatten().map(|entry| Ok(entry.0)))))
    }

    /// Parses one entry at a time. Restic and Ark write no white space between them.
    pub fn stream(json: Box<dyn Read + Send>) -> Result<Self> {
        let (mut json, mut start) = (BufReader::new(json), [0; START.len()]);
        json.read_exact(&mut start).context(MALFORMED)?;
        ensure!(start == START, MALFORMED);
        let mut next = move || {
            match json.fill_buf()?.first() {
                Some(b']') => return Ok(None),
                Some(b',') => json.consume(1),
                _ => {}
            }
            read_node(&mut serde_json::Deserializer::from_reader(&mut json)).map(Some).context(MALFORMED)
        };
        let mut failed = false;
        let nodes = std::iter::from_fn(move || next().transpose());
        Ok(Self(Box::new(nodes.take_while(move |node| !std::mem::replace(&mut failed, node.is_err())))))
    }
}

impl Iterator for Nodes {
    type Item = Result<Node>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

/// Finds an entry by how its text starts, which in a large folder is many times quicker than parsing those before it.
/// `None` does not say that there is none: its name may be spelled with escapes.
pub(crate) fn search(mut json: impl Read, name: &OsStr) -> Result<Option<Node>> {
    let Some(text) = name.to_str() else { return Ok(None) };
    // Inside a JSON string these quotes would be escaped, and an extended attribute has no type.
    let (start, mut held) = (format!(r#"{{"name":"{text}","type":"#), Vec::new());
    while json.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut held)? > 0 {
        if let Some(at) = memchr::memmem::find(&held, start.as_bytes()) {
            let rest = BufReader::new((&held[at..]).chain(json));
            let node = read_node(&mut serde_json::Deserializer::from_reader(rest)).context(MALFORMED)?;
            return Ok(Some(node).filter(|node| node.name() == name));
        }
        held.drain(..held.len().saturating_sub(start.len()));
    }
    Ok(None)
}

#[derive(Default)]
pub(crate) struct TreeWriter {
    buffer: Vec<u8>,
    /// What has left the buffer.
    hasher: Sha256,
    length: usize,
    compressed: Option<zstd::Encoder<'static, Vec<u8>>>,
}

pub(crate) enum Tree {
    Plain(Vec<u8>),
    Compressed { id: Id, length: usize, content: Vec<u8> },
}

impl TreeWriter {
    pub fn append(&mut self, node: &Node) -> Result<()> {
        self.buffer.extend(if self.is_empty() { START } else { b"," });
        write_node(node, &mut self.buffer)?;
        if self.buffer.len() >= BUFFER_BYTES {
            self.compress()?;
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.length == 0 && self.buffer.is_empty()
    }

    fn compress(&mut self) -> Result<()> {
        let encoder = self.compressed.take().map_or_else(|| zstd::Encoder::new(Vec::new(), QUICK_ZSTD_LEVEL), Ok)?;
        self.compressed.insert(encoder).write_all(&self.buffer)?;
        self.hasher.update(&self.buffer);
        self.length += self.buffer.len();
        self.buffer.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Tree> {
        if self.is_empty() {
            self.buffer.extend(START);
        }
        self.buffer.extend(b"]}\n");
        if self.compressed.is_some() {
            self.compress()?;
        }
        let Some(encoder) = self.compressed else { return Ok(Tree::Plain(self.buffer)) };
        Ok(Tree::Compressed {
            id: Id::new(self.hasher.finalize().into()),
            length: self.length,
            content: encoder.finish()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use rustic_core::repofile::{Metadata, NodeType};

    use super::super::files::id_of;
    use super::*;

    #[test]
    fn a_large_tree_is_written_and_read_in_pieces() {
        let node = |n: u32| Node::new_node(format!("{n:0200}").as_ref(), NodeType::File, Metadata::default());
        let mut writer = TreeWriter::default();
        (0..12_000).for_each(|n| writer.append(&node(n)).unwrap());
        let Tree::Compressed { id, length, content } = writer.finish().unwrap() else { panic!("it is not compressed") };
        let json = zstd::decode_all(&content[..]).unwrap();
        assert_eq!((id, length), (id_of(&json), json.len()));
        let read = |json: &[u8]| Nodes::stream(Box::new(std::io::Cursor::new(json.to_vec()))).unwrap();
        assert!(read(&json).map(Result::unwrap).eq((0..12_000).map(node)));
        assert!(Nodes::parse(&json).unwrap().map(Result::unwrap).eq((0..12_000).map(node)));
        let search = |n: u32| search(&json[..], &node(n).name()).unwrap();
        let at_first_cut = (BUFFER_BYTES * 12_000 / length) as u32;
        assert!((at_first_cut - 1..=at_first_cut + 1).chain([0, 11_999]).all(|n| search(n) == Some(node(n))));
        assert_eq!(search(12_000), None);
        assert!(read(&json[..5000]).last().unwrap().is_err());
    }
}
