//! What a backup saves, and what it says about the rest.

mod lifecycle;
mod point_in_time;
mod selection;

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::{Value, json};

use crate::support::*;

/// A stored file of a backup, whichever attempt wrote it.
pub fn stored(ark: &Ark, backup: &str, suffix: &str) -> Vec<u8> {
    let keys = ark.bucket.keys();
    let key = keys.iter().find(|key| key.contains(&format!("/{backup}/")) && key.ends_with(suffix));
    ark.bucket.get(key.unwrap_or_else(|| panic!("no {suffix} of {backup} in {keys:?}")))
}

pub fn stored_log(ark: &Ark, backup: &str) -> String {
    let mut log = String::new();
    flate2::read::MultiGzDecoder::new(&stored(ark, backup, "log.gz")[..]).read_to_string(&mut log).unwrap();
    log
}

/// The archive as plain `zstd` and `tar` see it, by `resource/name`. No object may be there twice.
fn archived(ark: &Ark, backup: &str) -> BTreeMap<String, Value> {
    let tar = zstd::decode_all(&stored(ark, backup, ".tar.zst")[..]).unwrap();
    let (mut objects, mut paths) = (BTreeMap::new(), std::collections::HashSet::new());
    for entry in tar::Archive::new(&tar[..]).entries().unwrap() {
        let entry = entry.unwrap();
        let path = entry.path().unwrap().to_str().unwrap().to_owned();
        let Some((resource, _)) = path.strip_prefix("resources/").and_then(|rest| rest.split_once('/')) else {
            continue;
        };
        let object: Value = serde_json::from_reader(entry).unwrap();
        assert!(object["apiVersion"].is_string() && object["kind"].is_string(), "{path}");
        objects.insert(format!("{resource}/{}", object["metadata"]["name"].as_str().unwrap()), object);
        assert!(paths.insert(path.clone()), "{path} is archived twice");
    }
    objects
}

fn names(ark: &Ark, backup: &str) -> Vec<String> {
    archived(ark, backup).into_keys().collect()
}

fn config_map(namespace: &str, name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace, "labels": labels}})
}

#[track_caller]
pub fn assert_ended(run: &Value, expected: &str, mentions: &[&str]) {
    let status = run["status"].to_string();
    assert_eq!(phase(run), expected, "{status}");
    for text in mentions {
        assert!(status.contains(text), "{text:?} is not in {status}");
    }
}
