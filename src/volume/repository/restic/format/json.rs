//! The JSON of a tree's entries and of IDs, which a volume of small files has by the million.
//!
//! The types of `rustic_core` take over twice as long to read: a node is buffered twice for its flattened parts, and an ID
//! is spelled digit by digit. They also write times in the machine's zone, so the same folder would get different trees.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::tz::Offset;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustic_core::{DataId, Id};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// For `#[serde(with)]`.
pub(super) mod id {
    use super::*;

    pub fn serialize<S: Serializer>(id: &Id, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(id.to_hex().as_str())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Id, D::Error> {
        #[derive(Deserialize)]
        struct Digits<'a>(#[serde(borrow)] Cow<'a, str>);
        hex::decode_to_array(&*Digits::deserialize(from)?.0).map(Id::new).map_err(Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
struct BlobId(#[serde(with = "id")] Id);

#[derive(Deserialize)]
struct Time(Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0.display_with_offset(Offset::UTC))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    File,
    Dir,
    Symlink,
    Dev,
    Chardev,
    Fifo,
    Socket,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// A node, with its fields in the order that rustic writes. `A` is the type of an extended attribute, which has no name
/// outside `rustic_core`.
#[derive(Serialize, Deserialize)]
struct Fields<'a, A: Clone> {
    name: Cow<'a, str>,
    r#type: Type,
    #[serde(skip_serializing_if = "Option::is_none")]
    linktarget: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    linktarget_raw: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtime: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    atime: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ctime: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "is_zero")]
    inode: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    device_id: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    size: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    links: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    extended_attributes: Option<Cow<'a, [A]>>,
    content: Option<Vec<BlobId>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subtree: Option<BlobId>,
}

pub(super) fn write_node(node: &Node, to: &mut Vec<u8>) -> serde_json::Result<()> {
    let (meta, mut link, mut number) = (&node.meta, None, None);
    let r#type = match &node.node_type {
        NodeType::File => Type::File,
        NodeType::Dir => Type::Dir,
        NodeType::Symlink { linktarget, linktarget_raw } => {
            link = Some((linktarget, linktarget_raw));
            Type::Symlink
        }
        NodeType::Dev { device } => {
            number = Some(*device);
            Type::Dev
        }
        NodeType::Chardev { device } => {
            number = Some(*device);
            Type::Chardev
        }
        NodeType::Fifo => Type::Fifo,
        NodeType::Socket => Type::Socket,
    };
    let fields = Fields {
        name: node.name.as_str().into(),
        r#type,
        linktarget: link.map(|(text, _)| text.into()),
        linktarget_raw: link.and_then(|(_, raw)| raw.as_ref()).map(|raw| BASE64_STANDARD.encode(raw)),
        device: number,
        mode: meta.mode,
        mtime: meta.mtime.map(Time),
        atime: meta.atime.map(Time),
        ctime: meta.ctime.map(Time),
        uid: meta.uid,
        gid: meta.gid,
        user: meta.user.as_ref().map(Cow::from),
        group: meta.group.as_ref().map(Cow::from),
        inode: meta.inode,
        device_id: meta.device_id,
        size: meta.size,
        links: meta.links,
        extended_attributes: Some(Cow::from(&meta.extended_attributes)).filter(|all| !all.is_empty()),
        content: node.content.as_ref().map(|ids| ids.iter().map(|id| BlobId(**id)).collect()),
        subtree: node.subtree.map(|tree| BlobId(*tree)),
    };
    serde_json::to_writer(to, &fields)
}

pub(super) fn read_node<'de, D: Deserializer<'de>>(from: D) -> Result<Node, D::Error> {
    let fields = Fields::deserialize(from)?;
    let device = fields.device.unwrap_or_default();
    let node_type = match fields.r#type {
        Type::File => NodeType::File,
        Type::Dir => NodeType::Dir,
        Type::Symlink => NodeType::Symlink {
            linktarget: fields.linktarget.ok_or_else(|| Error::missing_field("linktarget"))?.into_owned(),
            linktarget_raw: fields
                .linktarget_raw
                .map(|raw| BASE64_STANDARD.decode(raw).map_err(Error::custom))
                .transpose()?,
        },
        Type::Dev => NodeType::Dev { device },
        Type::Chardev => NodeType::Chardev { device },
        Type::Fifo => NodeType::Fifo,
        Type::Socket => NodeType::Socket,
    };
    let meta = Metadata {
        mode: fields.mode,
        mtime: fields.mtime.map(|time| time.0),
        atime: fields.atime.map(|time| time.0),
        ctime: fields.ctime.map(|time| time.0),
        uid: fields.uid,
        gid: fields.gid,
        user: fields.user.map(Cow::into_owned),
        group: fields.group.map(Cow::into_owned),
        inode: fields.inode,
        device_id: fields.device_id,
        size: fields.size,
        links: fields.links,
        extended_attributes: fields.extended_attributes.unwrap_or_default().into_owned(),
    };
    let content = fields.content.map(|ids| ids.into_iter().map(|id| DataId::from(id.0)).collect());
    Ok(Node { name: fields.name.into_owned(), node_type, meta, content, subtree: fields.subtree.map(|id| id.0.into()) })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_kind_of_node_is_read_as_rustic_reads_it_and_written_back() {
        let (time, id) = ("2026-01-02T03:04:05.0067+00:00", "0a".repeat(32));
        let all = json!({
            "name": "a \\\"b\\\"", "type": "file", "mode": 420, "mtime": time, "atime": time, "ctime": time, "uid": 0,
            "gid": 7, "user": "root", "group": "lp", "inode": 1, "device_id": 2, "size": 3, "links": 4,
            "extended_attributes": [{"name": "user.a", "value": "AAE="}], "content": [id, id],
        });
        for node in [
            all,
            json!({"name": "empty", "type": "file", "content": []}),
            json!({"name": "d", "type": "dir", "content": null, "subtree": id}),
            json!({"name": "l", "type": "symlink", "linktarget": "to", "content": null}),
            json!({"name": "l", "type": "symlink", "linktarget": "\u{fffd}", "linktarget_raw": "/w==", "content": null}),
            json!({"name": "b", "type": "dev", "device": 2049, "content": null}),
            json!({"name": "c", "type": "chardev", "device": 0, "content": null}),
            json!({"name": "p", "type": "fifo", "content": null}),
            json!({"name": "s", "type": "socket", "content": null}),
        ] {
            let (read, mut written) = (read_node(&node).unwrap(), Vec::new());
            assert_eq!(read, Node::deserialize(&node).unwrap());
            write_node(&read, &mut written).unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), node);
        }
    }

    /// Another spelling would store every tree of an existing repository once more.
    #[test]
    fn a_node_in_any_zone_is_written_in_one_way() {
        let from_restic = json!({
            "name": "f", "type": "file", "mtime": "2026-01-02T04:04:05.5+01:00", "uid": 1, "inode": 2, "size": 0,
            "generic_attributes": {}, "content": null,
        });
        let mut written = Vec::new();
        write_node(&read_node(from_restic).unwrap(), &mut written).unwrap();
        let expected =
            r#"{"name":"f","type":"file","mtime":"2026-01-02T03:04:05.5+00:00","uid":1,"inode":2,"content":null}"#;
        assert_eq!(String::from_utf8(written).unwrap(), expected);
        for wrong in [json!({"name": "l", "type": "symlink"}), json!({"name": "f", "type": "file", "content": ["0a"]})]
        {
            assert!(read_node(wrong).is_err());
        }
    }
}
