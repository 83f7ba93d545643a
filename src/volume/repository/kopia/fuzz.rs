//! Forged repositories. Velero's default password is public, so whoever can write to the bucket can give every parser
//! here bytes that pass the cipher.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use bytes::BufMut;
use flate2::Compression;
use flate2::write::GzEncoder;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::blobs::Blobs;
use super::contents::Contents;
use super::format::Format;
use super::manifest::Manifests;
use super::snapshot::KopiaSnapshot;
use crate::store::Damage;
use crate::volume::repository::entry::Kind;
use crate::volume::repository::snapshot::{Snapshot, WHOLE_FILE, Walk};
use crate::volume::repository::storage::Storage;

/// The parts of the repository, in plain. Each content has its number for a hash, and the index comes last.
const MANIFEST: u8 = 0;
const ROOT: u8 = 1;
const LIST: u8 = 2;
const PLAIN: u8 = 3;
const COMPRESSED: u8 = 4;
const INDEX: u8 = 5;
const SETTINGS: u8 = 6;

fn id(part: u8) -> String {
    hex::encode([part; 16])
}

fn content(part: u8) -> Vec<u8> {
    let json = match part {
        MANIFEST => {
            let data = json!({"rootEntry": {"type": "d", "obj": id(ROOT)}, "stats": {"totalSize": 10}});
            json!({"entries": [{"id": "snap", "modified": "2026-01-01T00:00:00Z", "data": data}]})
        }
        ROOT => json!({"stream": "kopia:directory", "entries": [
            {"name": "file", "type": "f", "mode": "0644", "size": 10, "obj": format!("I{}", id(LIST))},
            {"name": "link", "mtime": "2026-01-01T00:00:00.5Z", "obj": id(PLAIN), "type": "s", "uid": 1},
        ]}),
        LIST => json!({"entries": [{"l": 5, "o": id(PLAIN)}, {"s": 5, "l": 5, "o": format!("Z{}", id(COMPRESSED))}]}),
        PLAIN => return b"hello".to_vec(),
        COMPRESSED => return [&[0, 0, 0x11, 1][..], &zstd::encode_all(&b"world"[..], 1).unwrap()].concat(),
        _ => json!({"format": {"version": 1, "encryption": "AES256-GCM-HMAC-SHA256", "masterKey": "AAAA"}}),
    };
    json.to_string().into()
}

/// Takes the length of each content in the pack `p`.
fn index(format: u8, lengths: &[u32]) -> Vec<u8> {
    let (count, mut offset) = (lengths.len() as u32, 0);
    let mut blob = vec![format, 17, 0, if format == 1 { 20 } else { 19 }];
    blob.put_u32(count);
    if format == 2 {
        blob.extend([0, 0, 0, 1, 1, 0, 0, 0, 9]);
    }
    for (part, length) in (0..).zip(lengths) {
        blob.put_u8(if part == MANIFEST { b'm' } else { 0 });
        blob.extend([part; 16]);
        if format == 1 {
            blob.extend([0, 0, 0, 0, 0, 9, 1, 1]);
            [8 + count * 37, offset, *length].into_iter().for_each(|number| blob.put_u32(number));
        } else {
            blob.put_u64(offset.into());
            blob.put_uint((*length).into(), 6);
            blob.extend([0; 5]);
        }
        offset += length;
    }
    if format == 2 {
        blob.put_u8(1);
        blob.put_u32(17 + count * 36 + 11);
        blob.extend([0; 6]);
    }
    blob.put_u8(b'p');
    blob
}

/// Stores the repository with `edit` applied to one part, and verifies it. Gives the size of its files.
fn forge(index_format: u8, edited: u8, edit: impl Fn(&mut Vec<u8>)) -> Result<u64> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    let finish = |part: u8, mut plain: Vec<u8>| {
        if part == edited {
            edit(&mut plain);
        }
        plain
    };
    let format = Arc::new(Format::parse(&finish(SETTINGS, content(SETTINGS)))?);
    let sealed = Vec::from_iter((0..INDEX).map(|part| {
        let mut plain = finish(part, content(part));
        if part == MANIFEST {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
            gzip.write_all(&plain).unwrap();
            plain = gzip.finish().unwrap();
        }
        format.cipher.seal(&[part; 16], plain)
    }));
    let index = finish(INDEX, index(index_format, &Vec::from_iter(sealed.iter().map(|it| it.len() as u32))));
    let storage = Storage::new(Arc::new(InMemory::new()), "", true, &CancellationToken::new());
    for (name, blob) in
        [("p".into(), sealed.concat()), (format!("n{}", id(INDEX)), format.cipher.seal(&[INDEX; 16], index))]
    {
        RUNTIME.block_on(storage.objects.put(&name.into(), blob.into()))?;
    }
    let contents = Arc::new(Contents::load(RUNTIME.block_on(async { Blobs::new(&storage) }), format)?);
    let snapshot = KopiaSnapshot::open(&contents, &Manifests::find(&contents, &["snap".into()])?, "snap")?;
    snapshot.verify()?;
    let mut total = 0;
    for file in Walk::new(&snapshot, &[])?.map(|(_, entry)| entry.unwrap()).filter(|it| it.kind == Kind::File) {
        let read = AtomicU64::new(0);
        let count = |_, bytes: &[u8]| {
            read.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            Ok(())
        };
        snapshot.read(&file, WHOLE_FILE, &count).unwrap();
        assert_eq!(read.into_inner(), file.size, "what passes verification is whole");
        total += file.size;
    }
    Ok(total)
}

#[test]
fn impossible_structures_are_damage() {
    assert_eq!([1, 2].map(|format| forge(format, ROOT, |_| {}).unwrap()), [10, 10]);
    let (list, link) = (format!("\"I{}\"", id(LIST)), format!("\"obj\":\"{}\",\"type\":\"s\"", id(PLAIN)));
    for (part, from, to, says) in [
        (ROOT, &*link, format!("\"obj\":\"{}\",\"type\":\"d\"", id(ROOT)), "folders deep"),
        (ROOT, &*list, format!("\"IIII{}\"", id(LIST)), "object ID is malformed"),
        (ROOT, "\"size\":10", "\"size\":11".into(), "the 11 bytes"),
        (ROOT, "\"size\":10", format!("\"size\":{}", u64::MAX), "impossible name or size"),
        (ROOT, "\"type\":\"s\"", "\"type\":\"f\"".into(), "the 0 bytes"),
        (ROOT, "\"type\":\"s\"", "\"type\":\"?\"".into(), "does not know"),
        (ROOT, "\"link\"", "\"file\"".into(), "several entries"),
        (LIST, "\"s\":5", "\"s\":6".into(), "do not follow each other"),
        (LIST, &*id(PLAIN), id(ROOT), "the 5 bytes"),
        (LIST, &*id(PLAIN), id(9), "is missing"),
    ] {
        let edit = |json: &mut Vec<u8>| *json = String::from_utf8_lossy(json).replacen(from, &to, 1).into();
        let error = forge(2, part, edit).expect_err(says);
        assert!(error.is::<Damage>() && format!("{error:#}").contains(says), "{says}: {error:#}");
    }
    let bomb = zstd::encode_all(&vec![0; 33 << 20][..], 1).unwrap();
    let error = forge(1, COMPRESSED, |stored| drop(stored.splice(4.., bomb.clone()))).unwrap_err();
    assert!(format!("{error:#}").contains("is larger than"), "{error:#}");
}

#[test]
fn a_repeated_piece_is_checked_against_each_of_its_lengths() {
    let list = |lengths: [u64; 2]| {
        let pieces = json!([{"l": lengths[0], "o": id(PLAIN)}, {"s": lengths[0], "l": lengths[1], "o": id(PLAIN)}]);
        forge(2, LIST, |list| *list = json!({"entries": pieces}).to_string().into())
    };
    assert_eq!(list([5, 5]).unwrap(), 10);
    assert!(list([4, 6]).unwrap_err().is::<Damage>());
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    /// Digits and letters keep JSON well-formed, so that they reach the checks behind the parser.
    #[test]
    fn a_mangled_part_is_refused_or_whole(
        index_format in 1..=2u8,
        part in prop_oneof![0..=SETTINGS, Just(INDEX)],
        edits in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), b'0'..=b'9', Just(b'I'), Just(0xff)]), 1..4),
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        let mangle = |plain: &mut Vec<u8>| {
            edits.iter().for_each(|(at, byte)| *at.get_mut(plain) = *byte);
            plain.truncate(cut.map_or(usize::MAX, |cut| cut.index(plain.len())));
        };
        if let Ok(size) = forge(index_format, part, mangle) {
            prop_assert!(size == 10 || part == ROOT || part == MANIFEST);
        }
    }
}
