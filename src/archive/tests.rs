use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tar::{EntryType, Header};

use super::*;

pub(super) fn write(entries: &[Entry], keys: &Keys) -> (Vec<u8>, Vec<u8>) {
    let mut writer = Writer::new(keys.encrypt(Vec::new()).unwrap(), keys.encrypt(Vec::new()).unwrap()).unwrap();
    entries.iter().for_each(|entry| writer.add(entry).unwrap());
    let (archive, index) = writer.finish().unwrap();
    (archive.finish().unwrap(), index.finish().unwrap())
}

pub(super) fn source(bytes: Vec<u8>, keys: Option<&Keys>) -> Source {
    let keys = keys.filter(|keys| keys.encrypts()).cloned();
    Source::new(bytes.len() as u64, keys, move |offset, buffer| (&bytes[offset as usize..]).read(buffer))
}

/// An archive of these objects, for the tests of those that read one.
pub(crate) fn reader_of(entries: &[Entry]) -> Reader {
    let (archive, index) = write(entries, &Keys::default());
    Reader::open(source(archive, None), &source(index, None)).unwrap()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn key_pair() -> Keys {
    let mut keys = Keys::default();
    keys.add_identities(&generate_key().file).unwrap();
    keys.or_to_self()
}

fn entry(resource: &str, namespace: &str, name: &str, data: &str) -> Entry {
    let version = resource.split_once('.').map_or("v1".to_owned(), |(_, group)| format!("{group}/v1"));
    let json = json!({"apiVersion": version, "metadata": {"name": name, "namespace": namespace}, "data": data});
    Entry { key: ItemKey::new(resource, namespace, name), json: json.to_string().into() }
}

/// Six resources of one frame each, about 70 kB once compressed, so that frames straddle age's chunks.
fn bulky() -> Vec<Entry> {
    let noise = |seed: usize| (0..200).map(|i| sha256(format!("{seed}/{i}").as_bytes())).collect::<String>();
    (0..60).map(|i| entry(&format!("r{}.example.com", i % 6), "shop", &format!("n{i}"), &noise(i))).collect()
}

fn all(reader: &Reader) -> BTreeMap<ItemKey, Entry> {
    let entries = reader.resources().into_iter().flat_map(|(resource, _)| reader.entries(&resource));
    entries.map(Result::unwrap).map(|entry| (entry.key.clone(), entry)).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// One tar entry, with none of the checks that the tar crate's builder makes.
fn raw_entry(path: &str, kind: EntryType, size: u64, content: &[u8]) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn file(path: &str, content: &[u8]) -> Vec<u8> {
    raw_entry(path, EntryType::Regular, content.len() as u64, content)
}

fn open_gzip(stored: &[u8], salvage: bool) -> anyhow::Result<Reader> {
    Reader::open_gzip(stored, &std::env::temp_dir(), salvage)
}

/// Opens `tar` as the one frame of an archive whose index and hashes are in order.
fn open_framed(tar: &[u8]) -> anyhow::Result<Reader> {
    let stored = zstd::encode_all(tar, 1).unwrap();
    let frame =
        json!({"resource": "pods", "offset": 0, "size": stored.len(), "tarSize": tar.len(), "sha256": sha256(&stored)});
    let index = zstd::encode_all(json!({"frame": frame, "items": [["shop", "a"]]}).to_string().as_bytes(), 1).unwrap();
    Reader::open(source(stored, None), &source(index, None))
}

fn failure<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("it should be refused"))
}

fn any_entry() -> impl Strategy<Value = Entry> {
    let resource = prop::sample::select(vec!["pods", "namespaces", "roles.rbac.authorization.k8s.io"]);
    let namespace = prop::sample::select(vec!["", "shop", "cluster", "namespaces"]);
    let name = prop_oneof!["[a-z:.]{3,20}", "a[^/%]{0,30}", "[a-c.]{245,260}", "é{120,130}", "[.]{3,120}"];
    (resource, namespace, name, ".{0,200}")
        .prop_map(|(resource, namespace, name, data)| entry(resource, namespace, &name, &data))
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_objects_survive_the_round_trip(entries in prop::collection::vec(any_entry(), 0..30), encrypt: bool) {
        let keys = if encrypt { key_pair() } else { Keys::default() };
        let (archive, index) = write(&entries, &keys);
        let index = source(index, Some(&keys));
        let reader = Reader::open(source(archive, Some(&keys)), &index).unwrap();
        let first_of_each: BTreeMap<_, _> = entries.iter().rev().map(|entry| (entry.key.clone(), entry.clone())).collect();
        prop_assert_eq!(&all(&reader), &first_of_each);
        prop_assert_eq!(list_keys(&index).unwrap(), first_of_each.keys().cloned().collect::<Vec<_>>());
        for (key, entry) in first_of_each {
            prop_assert!(path::of(&key).split('/').all(|part| part.len() <= 255));
            prop_assert_eq!(reader.get(&key).unwrap(), Some(entry));
        }
        prop_assert!(!reader.contains(&ItemKey::new("pods", "shop", "no such pod")).unwrap());
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_mangled_tar_is_refused_or_sound(edits in prop::collection::vec((0..2048usize, any::<u8>()), 1..6), cut in 1..4096usize) {
        let long = entry("pods", "shop", &"b".repeat(253), "x");
        let mut run = tarball::Run::new();
        run.append(&path::of(&long.key), &long.json).unwrap();
        let mut tar = run.bytes().to_vec();
        for (at, byte) in edits {
            let at = at % tar.len();
            tar[at] = byte;
        }
        tar.truncate(cut);
        if let Ok(reader) = open_gzip(&gzip(&tar), false) {
            prop_assert!(all(&reader).values().all(|entry| admit(entry).is_ok()));
        }
    }

    #[test]
    fn noise_is_never_an_index_or_a_key(bytes in prop::collection::vec(any::<u8>(), 1..200)) {
        prop_assert!(list_keys(&source(zstd::encode_all(&bytes[..], 1).unwrap(), None)).is_err());
        prop_assert!(Keys::default().add_identities(&String::from_utf8_lossy(&bytes)).is_err());
    }
}

#[test]
fn frames_stay_near_their_target_however_resources_interleave() {
    let data = "x".repeat(50_000);
    let entries: Vec<_> = (0..200).map(|i| entry(&format!("r{}", i % 5), "shop", &format!("n{i}"), &data)).collect();
    let (archive, index) = write(&entries, &Keys::default());
    let index = source(index, None);
    index::walk(&index, |line| {
        assert!(line.frame.tar_size < 1_110_000);
        Ok(())
    })
    .unwrap();
    let reader = Reader::open(source(archive, None), &index).unwrap();
    let saved: Vec<_> = entries.into_iter().filter(|entry| entry.key.resource == "r3").collect();
    assert_eq!(reader.entries("r3").map(Result::unwrap).collect::<Vec<_>>(), saved);
}

#[test]
fn one_object_is_read_from_its_own_frame() {
    let entries = bulky();
    let (archive, index) = write(&entries, &Keys::default());
    let (size, read) = (archive.len(), Arc::new(AtomicUsize::new(0)));
    let counter = read.clone();
    let counted = Source::new(size as u64, None, move |offset, buffer| {
        (&archive[offset as usize..]).read(buffer).inspect(|count| _ = counter.fetch_add(*count, Ordering::Relaxed))
    });
    assert_eq!(find_item(&source(index, None), &counted, &entries[33].key).unwrap().as_ref(), Some(&entries[33]));
    assert!(read.load(Ordering::Relaxed) < size / 5);
}

#[test]
fn damage_is_refused_and_salvage_keeps_the_rest() {
    let entries = bulky();
    for keys in [Keys::default(), key_pair()] {
        let (archive, index) = write(&entries, &keys);
        let index = source(index, Some(&keys));
        let mut flipped = archive.clone();
        flipped[archive.len() * 5 / 12] ^= 1;
        for damaged in [flipped, archive[..archive.len() * 3 / 4].to_vec()] {
            let damaged = || source(damaged.clone(), Some(&keys));
            assert!(Reader::open(damaged(), &index).is_err());

            let salvaged = Reader::salvage(damaged(), Some(&index)).unwrap();
            let kept = all(&salvaged);
            assert!((30..60).contains(&kept.len()), "kept {}", kept.len());
            for entry in &entries {
                assert_ne!(kept.get(&entry.key) == Some(entry), salvaged.lost().contains(&entry.key.to_string()));
            }

            let scanned = Reader::salvage(damaged(), None).unwrap();
            assert_eq!((all(&scanned), scanned.lost().len()), (kept, 1));
        }
        let without_index = Reader::salvage(source(archive, Some(&keys)), None).unwrap();
        assert_eq!((all(&without_index).len(), without_index.lost().len()), (60, 0));
    }
}

#[test]
fn hostile_entries_are_refused_in_both_formats() {
    let (path, pod) = ("resources/pods/namespaces/shop/a.json", entry("pods", "shop", "a", "").json);
    let deep = format!(r#"{{"apiVersion":"v1","metadata":{{"name":"a"}},"x":{}{}}}"#, "[".repeat(120), "]".repeat(120));
    assert!(open_framed(&file(path, &pod)).is_ok());
    for (tar, cause) in [
        (file("resources/pods/../../../a.json", &pod), "contains \"..\""),
        (file("/resources/pods/namespaces/shop/a.json", &pod), "absolute"),
        (file("resources/pods/namespaces/shop/...json", &pod), "not an object name"),
        (file("etc/passwd", &pod), "not part of a backup's layout"),
        (raw_entry(path, EntryType::Symlink, 0, b""), "a link"),
        (raw_entry(path, EntryType::Link, 0, b""), "a link"),
        (raw_entry(path, EntryType::Fifo, 0, b""), "not a regular file"),
        (raw_entry(path, EntryType::Regular, 1 << 32, b""), "limit of 16 MiB"),
        (raw_entry("././@LongLink", EntryType::GNULongName, 1 << 32, &[b'a'; 200_000]), "limit of 64 KiB"),
        (file(path, deep.as_bytes()), "limit of 120 levels"),
        (file(path, &entry("pods", "kube-system", "a", "").json), "disagrees with its path"),
        (file(path, &entry("pods", "shop", "b", "").json), "disagrees with its path"),
        (file(path, &entry("roles.rbac.authorization.k8s.io", "shop", "a", "").json), "disagrees with its path"),
        (file(path, b"{\"apiVersion\": hunter2"), "not valid JSON"),
        (file(path, br#"{"apiVersion":"v1","metadata":"hunter2"}"#), "not a Kubernetes object"),
    ] {
        for message in [failure(open_gzip(&gzip(&tar), false)), failure(open_framed(&tar))] {
            assert!(message.contains(cause) && !message.contains("hunter2"), "expected {cause:?} in {message:?}");
        }
    }
}

#[test]
fn an_index_past_the_limits_is_refused_before_any_frame_is_read() {
    let frame = json!({"resource": "pods", "offset": 0, "size": 9, "tarSize": 16 << 20, "sha256": sha256(b"")});
    let lines = format!("{}\n", json!({"frame": frame, "items": [["shop", "a"]]})).repeat(4097);
    let index = source(zstd::encode_all(lines.as_bytes(), 1).unwrap(), None);
    assert!(failure(Reader::open(source(Vec::new(), None), &index)).contains("limit of 64 GiB"));
    assert!(failure(limits::Totals::default().add(limits::MAX_ENTRIES + 1, 0)).contains("limit of 2000000 objects"));
}

#[test]
fn the_deepest_object_admitted_can_be_parsed() {
    let (open, close) = ("[".repeat(limits::MAX_DEPTH - 1), "]".repeat(limits::MAX_DEPTH - 1));
    let json = format!(r#"{{"apiVersion":"v1","metadata":{{"name":"a"}},"x":{open}"\"[[["{close}}}"#);
    assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok());
    admit(&Entry { key: ItemKey::new("pods", "", "a"), json: json.into() }).unwrap();
}

#[test]
fn a_velero_archive_gives_each_object_once_and_its_checksum_is_checked() {
    let (a, b) = (entry("pods", "shop", "a", ""), entry("namespaces", "", "shop", ""));
    let tar = [
        file("metadata/version", b"1.1.0\n"),
        raw_entry("./resources/", EntryType::Directory, 0, b""),
        file("resources/pods/namespaces/shop/a.json", &a.json),
        file("resources/pods/v1-preferredversion/namespaces/shop/a.json", &a.json),
        file("./resources/namespaces/cluster/shop.json", &b.json),
        file("resources/namespaces/v1-preferredversion/cluster/shop.json", &b.json),
        vec![0; 1024],
    ];
    let mut stored = gzip(&tar.concat());
    assert_eq!(all(&open_gzip(&stored, false).unwrap()).into_values().collect::<Vec<_>>(), [b, a]);
    let checksum = stored.len() - 8;
    stored[checksum] ^= 1;
    assert!(open_gzip(&stored, false).is_err());
    assert_eq!(open_gzip(&stored, true).unwrap().lost().len(), 1);
}

#[test]
fn any_one_recipient_can_decrypt_and_other_keys_are_named_as_wrong() {
    let (old, new, mut both) = (key_pair(), key_pair(), Keys::default());
    [&old, &new].iter().for_each(|keys| both.add_recipient(&keys.recipients()[0]).unwrap());
    let (archive, _) = write(&[], &both);
    assert!(old.decrypt(&archive[..]).is_ok() && new.decrypt(&archive[..]).is_ok());
    assert!(failure(key_pair().decrypt(&archive[..])).contains("the wrong one"));
    assert!(failure(both.decrypt(&archive[..])).contains("no private key was given"));
}

#[test]
fn a_key_in_the_wrong_place_is_named_but_never_quoted() {
    let key = generate_key();
    let private = key.file.lines().last().unwrap();
    let message = failure(Keys::default().add_recipient(private));
    assert!(message.contains("is a private key") && !message.contains(private));
    assert!(failure(Keys::default().add_identities(&key.recipient)).contains("line 1 is a public key"));
    assert!(!failure(Keys::default().add_identities(&private[..60])).contains(&private[20..40]));
}

#[test]
fn post_quantum_keys_work_but_do_not_mix_with_others() {
    use age::secrecy::ExposeSecret;
    let mut keys = Keys::default();
    keys.add_identities(age::pq::Identity::generate().to_string().expose_secret()).unwrap();
    let mut keys = keys.or_to_self();
    let (archive, index) = write(&[entry("pods", "shop", "a", "")], &keys);
    assert_eq!(all(&Reader::open(source(archive, Some(&keys)), &source(index, Some(&keys))).unwrap()).len(), 1);
    assert!(failure(keys.add_recipient(&generate_key().recipient)).contains("does not mix"));
}
