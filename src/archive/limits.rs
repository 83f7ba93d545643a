//! What an archive may hold. Writer and reader share these rules, so whatever was saved can be read back.

use std::borrow::Cow;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::{Entry, ItemKey};

/// etcd takes 1.5 MiB by default, and JSON escapes can multiply that by six.
pub(super) const MAX_OBJECT_BYTES: u64 = 16 << 20;
/// Just under the depth at which `serde_json` stops. The largest published CRDs nest about a third as deep.
pub(super) const MAX_DEPTH: usize = 120;
pub(super) const MAX_ENTRIES: u64 = 2_000_000;
/// Eight times the largest database that etcd recommends.
pub(super) const MAX_TOTAL_BYTES: u64 = 64 << 30;
/// RBAC puts no limit of its own on names.
const MAX_NAME_BYTES: usize = 16 << 10;

/// Counts entries and decompressed bytes against their limits.
#[derive(Default)]
pub(super) struct Totals {
    entries: u64,
    bytes: u64,
}

impl Totals {
    pub(super) fn add(&mut self, entries: u64, bytes: u64) -> Result<()> {
        self.entries = self.entries.saturating_add(entries);
        self.bytes = self.bytes.saturating_add(bytes);
        ensure!(self.entries <= MAX_ENTRIES, "the archive holds more than the limit of {MAX_ENTRIES} objects");
        ensure!(self.bytes <= MAX_TOTAL_BYTES, "the archive expands past the limit of {} GiB", MAX_TOTAL_BYTES >> 30);
        Ok(())
    }
}

/// Checks that an object may be in an archive: it is JSON, within the limits, and is the object that its key names.
pub(crate) fn admit(entry: &Entry) -> Result<()> {
    admit_checked(entry)?;
    let Entry { key, json } = entry;
    let Head { api_version, metadata } = Head::parse(json)?;
    let namespace = metadata.namespace.unwrap_or_default();
    ensure!(
        metadata.name == key.name && namespace == key.namespace,
        "the content disagrees with its path: it names {:?} in namespace {namespace:?}",
        metadata.name
    );
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    ensure!(
        group == key.resource.split_once('.').map_or("", |(_, group)| group),
        "the content disagrees with its path: its apiVersion is {api_version:?}"
    );
    Ok(())
}

/// What is left of [`admit`] for JSON whose syntax, names and API group have been checked on its way here.
pub(crate) fn admit_checked(Entry { key, json }: &Entry) -> Result<()> {
    check_key(key)?;
    check_size(json.len() as u64)?;
    ensure!(!nests_too_deep(json), "the object nests deeper than the limit of {MAX_DEPTH} levels");
    Ok(())
}

pub(super) fn check_size(bytes: u64) -> Result<()> {
    let limit = MAX_OBJECT_BYTES >> 20;
    ensure!(bytes <= MAX_OBJECT_BYTES, "the object's {bytes} bytes are past the limit of {limit} MiB");
    Ok(())
}

/// Every part of a key ends up as one segment of a tar path and of an API URL.
pub(super) fn check_key(key: &ItemKey) -> Result<()> {
    let is_segment = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['/', '%']);
    let is_dns_name = |part: &str| {
        is_segment(part) && part.len() <= 255 && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    };
    ensure!(is_dns_name(&key.resource), "{:?} is not a resource name", key.resource);
    ensure!(key.namespace.is_empty() || is_dns_name(&key.namespace), "{:?} is not a namespace name", key.namespace);
    ensure!(key.name.len() <= MAX_NAME_BYTES, "the name is past the limit of {} KiB", MAX_NAME_BYTES >> 10);
    ensure!(is_segment(&key.name), "{:?} is not an object name", key.name);
    Ok(())
}

/// The fields that say which object a document is.
#[derive(Deserialize)]
pub(super) struct Head<'a> {
    #[serde(borrow, rename = "apiVersion")]
    api_version: Cow<'a, str>,
    pub metadata: Names,
}

#[derive(Deserialize)]
pub(super) struct Names {
    pub name: String,
    namespace: Option<String>,
}

impl<'a> Head<'a> {
    /// Checks the syntax of the whole document. The parser's own message is left out, as it can quote a Secret.
    pub(super) fn parse(json: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(json).map_err(|error| {
            if error.is_data() {
                anyhow!("the content is not a Kubernetes object with one apiVersion and one metadata.name")
            } else {
                anyhow!("the content is not valid JSON (line {}, column {})", error.line(), error.column())
            }
        })
    }
}

fn nests_too_deep(json: &[u8]) -> bool {
    // Most objects have too few brackets for it, and counting them is many times quicker than following strings.
    if memchr::memchr2_iter(b'{', b'[', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut at) = (0usize, false, 0);
    while at < json.len() {
        match json[at] {
            b'\\' => at += 1,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string && depth == MAX_DEPTH => return true,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    false
}
